"""Building a model's frames from one video, or from two that are paired by timestamp. Import this module lazily."""

import logging
from collections.abc import Collection, Generator, Iterator
from contextlib import closing

import numpy as np

from paddleseg_ext.data.images import Array
from paddleseg_ext.data.registration.rig import Rig
from paddleseg_ext.data.sensors import SensorFormat
from paddleseg_ext.data.video import TimedFrame, Video
from paddleseg_ext.utils.errors import UserError

logger = logging.getLogger(__name__)

_NO_MATCH = -1
_TOLERANCE_INTERVALS = 1.5
_MIN_TOLERANCE_SECONDS = 0.25  # A few dropped frames are ordinary.


def read_frames(
    video: Video, second: Video | None, sensors: SensorFormat, *, frame_stride: int = 1
) -> Generator[TimedFrame]:
    """Yield a frame for each decodable frame of ``video`` that has a match in ``second``, if that is given.

    Only frames whose number is a multiple of ``frame_stride`` count. If the rig of ``sensors`` has a time offset, it is
    applied, and the frames before the start and after the end of ``second`` are skipped with a warning.

    Raises:
        UserError: Before the first frame, if the videos cannot be paired. After the last, if a video is truncated or
            damaged, or if frames had no match.
    """
    unmatched_numbers = []
    frames = video.decode_frames(frame_stride)
    time_offset = sensors.rig.time_offset if sensors.rig else None
    pairs = ((frame, None) for frame in frames) if second is None else _pair_frames(frames, video, second, time_offset)
    sources = (video.path, second.path if second else None)
    for frame, second_pixels in pairs:
        if second is not None and second_pixels is None:
            unmatched_numbers.append(frame.number)
        else:
            yield frame._replace(pixels=sensors.make_frame(frame.pixels, second_pixels, sources=sources))
    messages = video.describe_errors()
    if second is not None:
        messages += second.describe_errors()
        if unmatched_numbers:
            first = unmatched_numbers[0]
            messages.append(
                f"{second.path} has no decodable frame at the time of {len(unmatched_numbers)} of the frames of "
                f"{video.path}, first of frame {first} ({video.index.times[first]:.2f} s). Those were skipped."
            )
    if messages:
        raise UserError(" ".join(messages))


def read_selected_pairs(
    video: Video, second: Video | None, numbers: Collection[int], rig: Rig | None
) -> Iterator[tuple[TimedFrame, Array | None]]:
    """Yield the intact frames ``numbers`` of ``video`` in order, each with the raw pixels of its match in ``second``.

    They are paired as by ``read_frames``. A frame with no match is skipped.
    """
    frames = video.decode_selected_frames(numbers)
    if second is None:
        yield from ((frame, None) for frame in frames)
        return
    pairs = _pair_frames(frames, video, second, rig.time_offset if rig else None, numbers)
    yield from ((frame, second_pixels) for frame, second_pixels in pairs if second_pixels is not None)


def compute_pairing_tolerance(max_interval: float, second_interval: float) -> float:
    """Return the largest time difference of a pair, from the longer and the second sensor's frame interval."""
    return max(_TOLERANCE_INTERVALS * max_interval + second_interval, _MIN_TOLERANCE_SECONDS)


def get_second_times(video: Video, second: Video) -> Array:
    """Return the times of the frames of ``second``, which are those of ``video`` if one trigger drove both cameras."""
    is_truncated = video.index.is_truncated or second.index.is_truncated
    has_constant_rates = video.index.has_constant_rate and second.index.has_constant_rate
    if len(video.index.times) == len(second.index.times) and has_constant_rates and not is_truncated:
        return video.index.times  # A raw sensor's stated rate is often arbitrary.
    return second.index.times


def _pair_frames(
    frames: Iterator[TimedFrame],
    video: Video,
    second: Video,
    time_offset: float | None,
    numbers: Collection[int] | None = None,
) -> Iterator[tuple[TimedFrame, Array | None]]:
    """Yield each of the ``frames`` of ``video`` with the pixels of its match in ``second``, or None.

    With the ``numbers`` of the frames, only their matches are decoded.
    """
    matches = _match_frame_numbers(video, second, time_offset)
    if time_offset is not None:
        is_covered = _find_covered_frames(video, second, time_offset)
        frames = (frame for frame in frames if is_covered[frame.number])
    if numbers is None:
        second_frames = second.decode_frames()
    else:
        second_frames = second.decode_selected_frames({int(matches[number]) for number in numbers} - {_NO_MATCH})
    with closing(second_frames):
        second_frame = next(second_frames, None)
        for frame in frames:
            match = matches[frame.number]
            while second_frame is not None and second_frame.number < match:
                second_frame = next(second_frames, None)
            if second_frame is not None and second_frame.number == match:
                yield frame, second_frame.pixels
            else:
                yield frame, None


def _find_covered_frames(video: Video, second: Video, time_offset: float) -> Array:
    """Return whether ``second`` was recording at each frame of ``video``, and log a warning if not at all of them."""
    second_times = get_second_times(video, second)
    interval = second_times[-1] / max(len(second_times) - 1, 1)
    times = video.index.times + time_offset
    is_covered = (times >= -interval / 2) & (times < second_times[-1] + 0.99 * interval)
    if not is_covered.any():
        raise UserError(f"{video.path} and {second.path} do not overlap at the rig's time_offset of {time_offset:g} s.")
    if not is_covered.all():
        logger.warning(
            "At the rig's time_offset of %g s, %d frames of %s are before the start or after the end of %s. They are "
            "skipped.",
            time_offset,
            np.count_nonzero(~is_covered),
            video.path,
            second.path,
        )
    return is_covered


def _match_frame_numbers(video: Video, second: Video, time_offset: float | None) -> Array:
    """Return the number of the matching frame of ``second`` for each frame of ``video``, or ``_NO_MATCH``."""
    times = video.index.times + (time_offset or 0)
    second_times = get_second_times(video, second)
    shorter, longer = sorted((video.index, second.index), key=lambda index: index.duration)
    max_interval = max(shorter.frame_interval, longer.frame_interval)
    has_other_duration = longer.duration - shorter.duration > _TOLERANCE_INTERVALS * max_interval
    is_synchronized = time_offset is not None or second_times is video.index.times
    if has_other_duration and not is_synchronized and not shorter.is_truncated:
        raise UserError(
            f"{video.path} has {len(times)} frames in {video.index.duration:.2f} s, and {second.path} has "
            f"{len(second_times)} in {second.index.duration:.2f} s. Cut the two to the same start and end, or "
            "measure their time offset with `paddleseg-ext register`."
        )
    matches = np.searchsorted((second_times[1:] + second_times[:-1]) / 2, times)
    tolerance = compute_pairing_tolerance(max_interval, second.index.frame_interval)
    matches[np.abs(second_times[matches] - times) > tolerance] = _NO_MATCH
    if second.index.is_truncated:
        matches[times > second_times[-1] + second.index.frame_interval / 2] = _NO_MATCH
    return matches
