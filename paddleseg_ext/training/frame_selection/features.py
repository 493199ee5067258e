"""What frame selection measures in each frame: a fingerprint, the sharpness, and a pretrained encoder's features."""

from collections.abc import Callable, Sequence
from itertools import batched
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from tqdm import tqdm

from paddleseg_ext.data.coreset import select_representatives
from paddleseg_ext.data.duplicates import Fingerprint, compute_fingerprint
from paddleseg_ext.data.images import Array
from paddleseg_ext.data.registration.rig import Rig
from paddleseg_ext.data.sharpness import compute_sharpness, find_blurred_frames
from paddleseg_ext.training.frame_selection.candidates import Candidate, RawFrame, log_video_errors, read_candidates
from paddleseg_ext.utils.errors import UserError, format_truncated_list

ENCODER_WEIGHTS = "timm/mobilenetv3_large_100.ra_in1k"

_THUMBNAIL_SIZE = (160, 128)
_BATCH_SIZE = 16
_GRID_SIZE = 2  # Pooling over a grid preserves the layout of the scene.
_IMAGENET_MEAN = np.array([123.675, 116.28, 103.53], np.float32)
_IMAGENET_STD = np.array([58.395, 57.12, 57.375], np.float32)

type Encoder = Callable[[Sequence[Array]], Array]


class FrameSummary(NamedTuple):
    """The measurements of one candidate. ``features`` is empty if there was no encoder."""

    candidate: Candidate
    fingerprint: Fingerprint
    sharpness: float
    is_gray: bool
    features: Array


def make_thumbnail(frame: Array) -> Array:
    """Return an H×W×3 or H×W×4 frame as uint8 at the encoder's input size, without aliasing."""
    return cv2.resize(frame, _THUMBNAIL_SIZE, interpolation=cv2.INTER_AREA).astype(np.uint8)


def is_gray(thumbnail: Array) -> bool:
    """Return whether the color channels are equal, within the error of a lossy codec."""
    return bool(np.ptp(thumbnail[..., :3], axis=2).max() <= 8)


def load_encoder(weights: str | Path) -> Encoder:
    """Return a function from N thumbnails to N×D features: a MobileNetV3's last two levels, for each sensor."""
    import paddle

    from paddleseg_ext.models.backbones.mobilenet import TimmMobileNetV3Large
    from paddleseg_ext.training.random_state import preserve_random_state

    with preserve_random_state():
        backbone = TimmMobileNetV3Large(pretrained=weights)
    backbone.eval()

    def encode_images(images: Array) -> list[Array]:
        normalized = ((images - _IMAGENET_MEAN) / _IMAGENET_STD).transpose(0, 3, 1, 2)
        with paddle.no_grad():
            levels = backbone(paddle.to_tensor(np.ascontiguousarray(normalized)))[-2:]
            pooled = [paddle.nn.functional.adaptive_avg_pool2d(level, _GRID_SIZE).numpy() for level in levels]
        vectors = [level.reshape(len(images), -1) for level in pooled]
        return [vector / np.linalg.norm(vector, axis=1, keepdims=True) for vector in vectors]

    def encode_thumbnails(thumbnails: Sequence[Array]) -> Array:
        batch = np.stack(thumbnails)
        features = encode_images(batch[..., :3])
        if batch.shape[3] == 4:
            features += encode_images(batch[..., 3:])
        return np.concatenate(features, axis=1)

    return encode_thumbnails


def summarize_candidates(
    candidates: Sequence[Candidate], make_frame: Callable[[RawFrame], Array], rig: Rig | None, encoder: Encoder | None
) -> list[FrameSummary]:
    """Measure each decodable one of ``candidates``. No frame stays in memory.

    Args:
        candidates: The result of ``sample_candidates``.
        make_frame: Converts raw values to H×W×3 or H×W×4 on a scale of 0 to 255.
        rig: Its time offset pairs the frames of two videos.
        encoder: The result of ``load_encoder``, or None if no features are needed.

    Raises:
        UserError: If an image is unreadable, or no frame can be decoded.
    """

    def reduce_frame(raw_frame: RawFrame) -> tuple[Candidate, float, Array]:
        frame = make_frame(raw_frame)
        return raw_frame.candidate, compute_sharpness(frame), make_thumbnail(frame)

    summaries = []
    raw_frames = tqdm(
        read_candidates(candidates, rig), "Examining frames", len(candidates), unit="frame", leave=False, disable=None
    )
    for batch in batched(map(reduce_frame, raw_frames), _BATCH_SIZE):
        features = encoder([thumbnail for _, _, thumbnail in batch]) if encoder else np.empty((len(batch), 0))
        for (candidate, sharpness, thumbnail), vector in zip(batch, features, strict=True):
            summaries.append(
                FrameSummary(candidate, compute_fingerprint(thumbnail), sharpness, is_gray(thumbnail), vector)
            )
    log_video_errors(candidates)
    if not summaries:
        paths = dict.fromkeys(candidate.source.image for candidate in candidates)
        raise UserError(f"No frame of {format_truncated_list(paths)} can be decoded. Replace the files.")
    return summaries


def rank_candidates(summaries: Sequence[FrameSummary], indices: Array, count: int) -> list[Candidate]:
    """Return the best ``count`` of the ``summaries`` at ``indices``, best first. All are the context for sharpness."""
    is_blurred = find_blurred_frames([summary.sharpness for summary in summaries])[indices]
    features = np.array([summaries[index].features for index in indices])
    ranked_indices = indices[select_representatives(features, count, is_blurred=is_blurred)]
    return [summaries[index].candidate for index in ranked_indices]
