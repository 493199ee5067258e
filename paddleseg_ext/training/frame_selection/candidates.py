"""A bounded, evenly spaced sample of the sources' frames, and the reading of their raw pixels."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from paddleseg_ext.data.coreset import sample_pool
from paddleseg_ext.data.images import Array, read_image
from paddleseg_ext.data.registration.rig import Rig
from paddleseg_ext.data.sensors import has_fourth_channel
from paddleseg_ext.data.sequences import parse_frame_name
from paddleseg_ext.data.video_index import VideoIndex
from paddleseg_ext.prediction.inputs import PredictionInput
from paddleseg_ext.utils.errors import UserError
from paddleseg_ext.utils.parallel import map_in_order

if TYPE_CHECKING:
    from paddleseg_ext.data.video import Video

logger = logging.getLogger(__name__)

_FILE_INTERVAL = 0.5  # The seconds that are assumed between two consecutive image files.


class Candidate(NamedTuple):
    """A frame that may be selected.

    Attributes:
        source: Its video or image.
        frame_index: Its index in the video. None for an image.
        sequence: Its video, or its directory joined with the pattern of its file name.
        seconds: Its time in ``sequence``.
        videos: Each sensor's indexed video. Empty for an image.
    """

    source: PredictionInput
    frame_index: int | None
    sequence: Path
    seconds: float
    videos: "tuple[Video, ...]" = ()

    @property
    def origin(self) -> str:
        """Its file, and its index in a video."""
        return str(self.source.image) if self.frame_index is None else f"{self.source.image}, frame {self.frame_index}"

    def make_stem(self, source_stem: str) -> str:
        """Return the stem of its image file, as ``predict --annotations`` names it, given that of its source."""
        return source_stem if self.frame_index is None else f"{source_stem}_{self.frame_index:06d}"


class RawFrame(NamedTuple):
    """A candidate with each sensor's H×W×C values, neither scaled nor warped."""

    candidate: Candidate
    pixels: Array
    second_pixels: Array | None

    def get_second_sensor(self) -> Array:
        """Return ``second_pixels``, or else the fourth channel of ``pixels``. Raise a ``UserError`` with neither."""
        if self.second_pixels is not None:
            return self.second_pixels
        if not has_fourth_channel(self.pixels):
            raise UserError(
                f"Expected two sensors, and {self.candidate.source.image} has no second file. Give both sensors' files "
                "under one name, with a word such as 'thermal' or 'nir' in the second's name or directory: "
                "drive_rgb.mp4 and drive_thermal.mp4, or rgb/ and thermal/."
            )
        return self.pixels[..., 3:]


def sample_candidates(sources: Sequence[PredictionInput], count: int) -> list[Candidate]:
    """Return the frames among which to select ``count``, ordered by sequence and time. Their number is bounded."""
    images = _list_image_candidates([source for source in sources if not source.is_video])
    videos = {source: _open_videos(source) for source in sources if source.is_video}
    total = len(images) + sum(len(video.index.times) for video, *_ in videos.values())
    positions = sample_pool(total, count)
    candidates = [images[position] for position in positions[positions < len(images)]]
    start = len(images)
    for source, sensor_videos in videos.items():
        video_index = sensor_videos[0].index
        stop = start + len(video_index.times)
        indices = positions[(positions >= start) & (positions < stop)] - start
        for index in _move_to_keyframes(indices, video_index, max_distance=(total // len(positions) - 1) // 2):
            candidates.append(Candidate(source, index, source.image, float(video_index.times[index]), sensor_videos))
        start = stop
    if total > len(positions):
        logger.info("Examining %d of the %d frames.", len(candidates), total)
    return candidates


def read_candidates(candidates: Sequence[Candidate], rig: Rig | None) -> Iterator[RawFrame]:
    """Yield the images among ``candidates`` in order, and then each video's decodable frames in order of time.

    Args:
        candidates: The frames to read.
        rig: Its time offset pairs the frames of two videos.
    """
    by_videos: dict[tuple[Video, ...], dict[int, Candidate]] = defaultdict(dict)
    for candidate in candidates:
        if candidate.frame_index is not None:
            by_videos[candidate.videos][candidate.frame_index] = candidate
    yield from map_in_order(_read_images, (candidate for candidate in candidates if candidate.frame_index is None))
    for (video, *others), by_index in by_videos.items():
        from paddleseg_ext.data.video_frames import read_selected_pairs

        for frame, second_pixels in read_selected_pairs(video, others[0] if others else None, by_index, rig):
            yield RawFrame(by_index[frame.number], frame.pixels, second_pixels)


def log_video_errors(candidates: Sequence[Candidate]) -> None:
    """Log a warning for each truncated video, and for each in which ``read_candidates`` met damaged data."""
    for video in dict.fromkeys(video for candidate in candidates for video in candidate.videos):
        for message in video.describe_errors():
            logger.warning("%s", message)


def _read_images(candidate: Candidate) -> RawFrame:
    source = candidate.source
    return RawFrame(candidate, read_image(source.image), read_image(source.second) if source.second else None)


def _open_videos(source: PredictionInput) -> "tuple[Video, ...]":
    from paddleseg_ext.data.video import Video

    return tuple(Video(path) for path in (source.image, source.second) if path)


def _move_to_keyframes(indices: Array, video_index: VideoIndex, *, max_distance: int) -> list[int]:
    """Replace each frame index by that of a keyframe within ``max_distance``, which is decoded from one packet."""
    keyframes = np.sort(video_index.frame_indices[video_index.keyframe_packets])
    nearest = keyframes[np.searchsorted((keyframes[1:] + keyframes[:-1]) / 2, indices)]
    is_near = (np.abs(nearest - indices) <= max_distance) & (nearest >= 0)
    return list(map(int, np.where(is_near, nearest, indices)))


def _list_image_candidates(sources: Sequence[PredictionInput]) -> list[Candidate]:
    sequences = defaultdict(list)
    for source in sorted(sources, key=lambda source: parse_frame_name(source.image)):
        sequences[source.image.parent / parse_frame_name(source.image).pattern.replace("/", "#")].append(source)
    return [
        Candidate(source, None, sequence, index * _FILE_INTERVAL)
        for sequence in sorted(sequences)
        for index, source in enumerate(sequences[sequence])
    ]
