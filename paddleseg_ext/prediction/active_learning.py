"""Active learning: selecting the frames to label, by uncertainty, diversity and sharpness."""

from collections.abc import Sequence

import cv2
import numpy as np

from paddleseg_ext.data.coreset import sample_pool, select_representatives
from paddleseg_ext.data.images import Array
from paddleseg_ext.data.sharpness import find_blurred_frames

_THUMBNAIL_SIZE = (8, 8)
_SUBSAMPLED_SIZE = (96, 96)  # Bounds the cost of the area interpolation.
_MIN_UNCERTAINTY = 1e-6  # Frames with no uncertainty are still ranked by distance.


def compute_descriptor(frame: Array, class_fractions: Array) -> Array:
    """Return a float32 feature vector: a thumbnail of ``frame``, and the area fraction of each class."""
    subsampled = cv2.resize(frame, _SUBSAMPLED_SIZE, interpolation=cv2.INTER_LINEAR).astype(np.float32)
    thumbnail = cv2.resize(subsampled, _THUMBNAIL_SIZE, interpolation=cv2.INTER_AREA).ravel() / 255
    return np.concatenate([thumbnail / np.sqrt(thumbnail.size), np.sqrt(class_fractions) / 2]).astype(np.float32)


def select_frames_to_label(
    uncertainties: Sequence[float], descriptors: Sequence[Array], sharpness: Sequence[float], count: int
) -> list[int]:
    """Select the sharp frames that best represent all frames, each weighted by its uncertainty.

    Args:
        uncertainties: One for each frame, in order of time.
        descriptors: One result of ``compute_descriptor`` for each frame.
        sharpness: One result of ``compute_sharpness`` for each frame.
        count: The maximum number of frames.

    Returns:
        Frame indices, best first.
    """
    indices = sample_pool(len(uncertainties), count)
    selected = select_representatives(
        np.array([descriptors[index] for index in indices]),
        count,
        is_blurred=find_blurred_frames([sharpness[index] for index in indices]),
        weights=np.maximum(uncertainties, _MIN_UNCERTAINTY)[indices],
    )
    return list(map(int, indices[selected]))
