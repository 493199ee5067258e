"""A model's frames from live sources or video files. Import this module lazily: ``av`` is an optional dependency."""

import itertools
import logging
import threading
import time
from collections.abc import Callable, Generator
from contextlib import ExitStack, closing
from typing import NamedTuple

from paddleseg_ext.data.images import Array
from paddleseg_ext.data.registration.rig import Rig
from paddleseg_ext.data.sensor_faults import drop_sensor
from paddleseg_ext.data.sensors import SensorFormat
from paddleseg_ext.data.video import Video
from paddleseg_ext.data.video_frames import compute_pairing_tolerance, read_frames
from paddleseg_ext.deploy.streams.reader import LiveFrame, LiveReader
from paddleseg_ext.deploy.streams.sources import LiveSource
from paddleseg_ext.utils.parallel import map_in_order

logger = logging.getLogger(__name__)

_SECOND_HISTORY_LENGTH = 16
_MAX_LIVE_OFFSET_SECONDS = 1.0


class StreamFrame(NamedTuple):
    """A frame for the network. ``StreamResult`` describes the other attributes."""

    pixels: Array
    frame_index: int
    timestamp: float
    start_time: float
    """When its latency starts, on the clock of ``time.monotonic``."""
    dropped_count: int = 0
    is_second_stalled: bool = False


def read_file_frames(
    video: Video, second: Video | None, sensors: SensorFormat, *, frame_stride: int
) -> Generator[StreamFrame]:
    """Yield the frames of ``read_frames``, which a thread decodes ahead. Its errors follow the frames before them."""
    with (
        closing(read_frames(video, second, sensors, frame_stride=frame_stride)) as frames,
        closing(map_in_order(lambda _: next(frames, None), itertools.count(), threads=1)) as prefetched,  # type: ignore[type-var]
    ):
        for frame in prefetched:
            if frame is None:
                return
            yield StreamFrame(frame.pixels, frame.number, frame.seconds, time.monotonic())


def read_live_frames(
    source: LiveSource,
    second_source: LiveSource | None,
    sensors: SensorFormat,
    *,
    frame_stride: int,
    timeout: float,
    warm_up: Callable[[Array], object],
    stop: threading.Event,
) -> Generator[StreamFrame]:
    """Yield the newest frame of ``source`` at each request, with the nearest in time of ``second_source``.

    Args:
        source: The first sensor.
        second_source: The second sensor. While it is stalled its channel is 0, as under ``SensorDropout``.
        sensors: The model's format. By its rig's time offset, the earlier source is held back.
        frame_stride: The minimum difference between consecutive frame indices.
        timeout: The maximum seconds without a frame of ``source``.
        warm_up: Called with one frame, which is not yielded, before the first.
        stop: The frames end when it is set.

    Raises:
        UserError: If a source cannot be opened, does not suit ``sensors``, or ``timeout`` expires.
    """
    time_offset = _get_live_time_offset(sensors.rig) if second_source else 0.0
    with ExitStack() as stack:
        is_16_bit = sensors.channels == 1 and sensors.image_range is not None
        reader = stack.enter_context(LiveReader(source, delay=max(0.0, time_offset), is_16_bit=is_16_bit))
        second_reader = None
        if second_source is not None:
            second_reader = stack.enter_context(
                LiveReader(
                    second_source,
                    history_length=_SECOND_HISTORY_LENGTH,
                    delay=max(0.0, -time_offset),
                    is_16_bit=sensors.second_range is not None,
                )
            )
            second_reader.wait_for_frame(0, timeout, stop)
        frame = reader.wait_for_frame(0, timeout, stop)
        if frame is None:
            return
        warm_up(_make_frame(frame, reader, second_reader, sensors, time_offset)[0])

        unix_offset = time.time() - time.monotonic()
        first_number = None
        min_number = frame.number + 1
        was_stalled = False
        while frame := reader.wait_for_frame(min_number, timeout, stop):
            if first_number is None:
                first_number = frame.number
                min_number = frame.number
            pixels, is_stalled = _make_frame(frame, reader, second_reader, sensors, time_offset)
            if is_stalled and not was_stalled:
                logger.warning("The second sensor %s has stalled. Continuing with RGB alone.", second_source)
            elif was_stalled and not is_stalled:
                logger.info("The second sensor %s has resumed.", second_source)
            was_stalled = is_stalled
            yield StreamFrame(
                pixels,
                frame_index=frame.number - first_number,
                timestamp=frame.capture_time + unix_offset,
                start_time=frame.capture_time,
                dropped_count=frame.number - min_number,
                is_second_stalled=is_stalled,
            )
            min_number = frame.number + frame_stride


def _get_live_time_offset(rig: Rig | None) -> float:
    """Return the seconds by which the second live source lags the first."""
    if rig is None or not rig.time_offset:
        return 0.0
    if abs(rig.time_offset) > _MAX_LIVE_OFFSET_SECONDS:
        logger.warning(
            "The rig's time_offset of %+.2f s is over %g s, so it comes from the recordings' start times and not from "
            "the cameras' delays. The live sources are paired without it.",
            rig.time_offset,
            _MAX_LIVE_OFFSET_SECONDS,
        )
        return 0.0
    logger.info("Pairing the live sources with the rig's time_offset of %+.3f s.", rig.time_offset)
    return rig.time_offset


def _make_frame(
    frame: LiveFrame, reader: LiveReader, second_reader: LiveReader | None, sensors: SensorFormat, time_offset: float
) -> tuple[Array, bool]:
    """Return the model's frame, and whether the second sensor is stalled."""
    if second_reader is None:
        return sensors.make_frame(frame.convert_pixels(), sources=(reader.source, None)), False
    second_time = frame.capture_time + time_offset
    second = second_reader.find_nearest_frame(second_time)
    sources = (reader.source, second_reader.source)
    pixels = sensors.make_frame(frame.convert_pixels(), second.convert_pixels(), sources=sources)
    interval = second_reader.estimate_frame_interval()
    if abs(second.capture_time - second_time) > compute_pairing_tolerance(interval, interval):
        return drop_sensor(pixels, "second"), True
    return pixels, False
