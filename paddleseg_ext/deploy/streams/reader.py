"""Decoding a live source on a thread. Import this module lazily: ``av`` is an optional dependency."""

import logging
import math
import ssl
import statistics
import threading
import time
from collections import deque
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple, Self

import av
from av.container import InputContainer

from paddleseg_ext.data.images import Array
from paddleseg_ext.data.video import PixelConverter, configure_low_delay, is_damaged
from paddleseg_ext.deploy.streams.sources import CAMERA, URL_PROTOCOLS, LiveSource
from paddleseg_ext.utils.errors import UserError

logger = logging.getLogger(__name__)

MAX_AGE_SECONDS = 2.0
"""An older frame is never used, and a connection that lags by more is reopened to discard its backlog."""

_IO_TIMEOUT_SECONDS = 5.0
_MIN_BACKOFF_SECONDS = 0.1
_MAX_BACKOFF_SECONDS = 2.0
_POLL_SECONDS = 0.1
_MAX_CLOCK_DRIFT = 1e-3
_INTERVAL_WINDOW = 16
# No playlist format: it would make FFmpeg open further URLs. mov is listed so that an MP4 is named as a recording.
_HTTP_FORMATS = "mpjpeg,mpegts,flv,matroska,mov"


class LiveFrame(NamedTuple):
    """A decoded frame. Only the frames that are used are converted to pixels."""

    number: int
    """The count of earlier frames from this source, through reconnections."""
    capture_time: float
    """On the clock of ``time.monotonic``."""
    decoded: av.VideoFrame
    converter: PixelConverter

    def convert_pixels(self) -> Array:
        """Return the H×W×channels pixels, as for a file's frame."""
        return self.converter.convert(self.decoded)


class CaptureClock:
    """Maps one connection's timestamps to the local clock, taking the least delayed frame to have no delay."""

    def __init__(self) -> None:
        self._offset = math.inf
        self._last_arrival_time = 0.0

    def estimate_capture_time(self, stream_time: float, arrival_time: float) -> float:
        """Return the capture time of a frame with the timestamp ``stream_time``. It is at most ``arrival_time``."""
        max_drift = _MAX_CLOCK_DRIFT * (arrival_time - self._last_arrival_time)
        self._offset = min(self._offset + max_drift, arrival_time - stream_time)
        self._last_arrival_time = arrival_time
        return stream_time + self._offset


class LiveReader:
    """Keeps the newest frames of ``source``, and reconnects with exponential back-off. It runs inside ``with``.

    Args:
        source: The camera or the stream.
        history_length: The number of frames to keep, besides those that ``delay`` holds back.
        delay: The seconds after its capture for which ``wait_for_frame`` holds a frame back.
        is_16_bit: Whether to ask a camera for 16-bit grey.
    """

    def __init__(
        self, source: LiveSource, *, history_length: int = 1, delay: float = 0.0, is_16_bit: bool = False
    ) -> None:
        self.source = source
        self._is_16_bit = is_16_bit
        self._history_length = history_length
        self._delay = delay
        self._frames: deque[LiveFrame] = deque()
        self._capture_times: deque[float] = deque(maxlen=_INTERVAL_WINDOW)
        self._frame_count = 0
        self._last_arrival_time = 0.0
        self._disconnect_reason: str | None = None
        self._error: Exception | None = None
        self._condition = threading.Condition()
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._run_thread, name=f"LiveReader {source}", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        self._thread.join(2 * _IO_TIMEOUT_SECONDS)  # Video4Linux ignores FFmpeg's timeout.

    def wait_for_frame(self, min_number: int, timeout: float, stop: threading.Event) -> LiveFrame | None:
        """Return the newest frame once its number is at least ``min_number``, or None once ``stop`` is set.

        Raises:
            UserError: If the first connection failed, or no frame arrived for ``timeout`` seconds.
        """
        start_time = time.monotonic()
        max_age = MAX_AGE_SECONDS + self._delay
        with self._condition:
            while not stop.is_set():
                if self._error is not None:
                    raise self._error
                now = time.monotonic()
                newest = self._get_newest_frame()
                if newest and newest.number >= min_number and now - newest.capture_time <= max_age:
                    if not self._delay:
                        self._await_imminent_frame(now)
                    return self._get_newest_frame()
                if now - max(start_time, self._last_arrival_time) > timeout:
                    reason = self._disconnect_reason or "no intact keyframe arrived"
                    raise UserError(
                        f"{self.source} gave no frame for {timeout:g} s ({reason}). "
                        "Check the camera and its connection, or raise `timeout`."
                    )
                self._condition.wait(_POLL_SECONDS)
        return None

    def find_nearest_frame(self, capture_time: float) -> LiveFrame:
        """Return the kept frame that was captured nearest to ``capture_time``. Call ``wait_for_frame`` first."""
        with self._condition:
            if self._error is not None:
                raise self._error
            return min(self._frames, key=lambda frame: abs(frame.capture_time - capture_time))

    def estimate_frame_interval(self) -> float:
        """Return the median of the recent intervals between frames, in seconds. It is 0 before the second frame."""
        with self._condition:
            intervals = [later - earlier for earlier, later in pairwise(self._capture_times)]
        return statistics.median_low(intervals) if intervals else 0.0

    def _get_newest_frame(self) -> LiveFrame | None:
        """Return the newest frame that is at least ``delay`` old."""
        max_capture_time = time.monotonic() - self._delay
        return next((frame for frame in reversed(self._frames) if frame.capture_time <= max_capture_time), None)

    def _await_imminent_frame(self, now: float) -> None:
        """Wait for the next frame if it is due within half an interval, which makes the result a whole one newer."""
        interval = self.estimate_frame_interval()
        if interval / 2 < now - self._last_arrival_time < 1.5 * interval:
            self._condition.wait(self._last_arrival_time + 1.5 * interval - now)

    def _run_thread(self) -> None:
        try:
            self._read_until_closed()
        except Exception as error:  # The consumer's thread raises it.
            with self._condition:
                self._error = error
                self._condition.notify_all()

    def _read_until_closed(self) -> None:
        backoff = _MIN_BACKOFF_SECONDS
        while True:
            reason = self._read_connection()
            if self._closed.is_set():
                return
            if not self._frames:
                message = f"{self.source} cannot be read ({reason}). Check its address, its credentials and the camera."
                if self.source.uses_tls:
                    message += " To trust a self-signed certificate, set SSL_CERT_FILE to its file."
                raise UserError(message)
            if self._disconnect_reason is None:
                logger.warning("Lost %s (%s). Reconnecting.", self.source, reason)
                backoff = _MIN_BACKOFF_SECONDS
            self._disconnect_reason = reason
            if self._closed.wait(backoff):
                return
            backoff = min(2 * backoff, _MAX_BACKOFF_SECONDS)

    def _read_connection(self) -> str:
        """Connect, store frames until the connection ends, and return the cause.

        FFmpeg's exceptions and log records quote the URL, so neither leaves this method.
        """
        try:
            with av.logging.Capture() as log_records, self._open_container() as container:
                if not container.streams.video:
                    return "it has no video"
                if container.duration and container.duration > 0:
                    return "it is a recording, which would lose frames: download it and pass the file"
                stream = container.streams.video[0]
                if stream.codec_context is None:
                    return "its codec has no decoder"
                converter = PixelConverter(stream, self.source)
                has_timestamps = container.format.name != "mpjpeg"  # That demuxer assumes 25 frames a second.
                clock = CaptureClock()
                for frame, receive_time in self._decode_intact_frames(container, log_records):
                    arrival_time = time.monotonic()
                    capture_time = receive_time
                    if has_timestamps and frame.time is not None:
                        capture_time = clock.estimate_capture_time(frame.time, receive_time)
                    if arrival_time - capture_time > MAX_AGE_SECONDS:
                        return f"its frames are over {MAX_AGE_SECONDS:g} s late"
                    self._store_frame(frame, converter, capture_time, arrival_time)
        except av.ExitError:
            return f"no data for {_IO_TIMEOUT_SECONDS:g} s"
        except av.FFmpegError as error:
            return str(error.strerror)
        return "the stream ended"

    def _open_container(self) -> InputContainer:
        # With genpts the demuxer reads ahead. The defaults would analyze up to 5 s of the stream first.
        options = {"fflags": "-genpts", "analyzeduration": "100000", "fpsprobesize": "0"}
        format_name = None
        if self.source.scheme == CAMERA:
            format_name = "v4l2"
            if self._is_16_bit:
                options["input_format"] = "gray16le"
        else:
            options["protocol_whitelist"] = URL_PROTOCOLS[self.source.scheme]
            if self.source.uses_tls:
                options["tls_verify"] = "1"
                if ca_file := ssl.get_default_verify_paths().cafile:  # PyAV's GnuTLS knows only Red Hat's path.
                    options["ca_file"] = ca_file
            if self.source.scheme.startswith("rtsp"):
                format_name = "rtsp"
                options |= {"rtsp_transport": "tcp", "allowed_media_types": "video"}
            else:
                options["format_whitelist"] = _HTTP_FORMATS
        return av.open(self.source.address, "r", format_name, container_options=options, timeout=_IO_TIMEOUT_SECONDS)

    def _decode_intact_frames(
        self, container: InputContainer, log_records: list[tuple[int, str, str]]
    ) -> Iterator[tuple[av.VideoFrame, float]]:
        """Yield each frame with the time at which its packet began to arrive.

        From a damaged frame to the next keyframe none is yielded: the decoder would fill in the missing pixels.
        """
        stream = container.streams.video[0]
        configure_low_delay(stream.codec_context)
        # FFmpeg finds the end of such a packet only at the start of the next one.
        is_one_packet_late = container.format.name == "rtsp" and stream.codec_context.name in ("h264", "hevc")
        demux_time = time.monotonic()
        needs_keyframe = True
        for packet in container.demux(stream):
            previous_demux_time = demux_time
            demux_time = time.monotonic()
            receive_time = previous_demux_time if is_one_packet_late else demux_time
            log_records.clear()
            if self._closed.is_set() or not packet.size:
                return
            if packet.is_corrupt or (needs_keyframe and not packet.is_keyframe):
                needs_keyframe = True
                self._frame_count += 1
                continue
            try:
                frames = stream.codec_context.decode(packet)
            except av.FFmpegError:
                needs_keyframe = True
                self._frame_count += 1
                continue
            needs_keyframe = any(map(is_damaged, frames))
            if needs_keyframe:
                self._frame_count += len(frames)
            else:
                yield from ((frame, receive_time) for frame in frames)

    def _store_frame(
        self, frame: av.VideoFrame, converter: PixelConverter, capture_time: float, arrival_time: float
    ) -> None:
        if self._disconnect_reason is not None:
            self._disconnect_reason = None
            logger.info("Reconnected to %s.", self.source)
        with self._condition:
            if self._capture_times:  # The clock's offset falls while a new connection's backlog is read.
                capture_time = max(capture_time, self._capture_times[-1] + 1e-6)
            self._capture_times.append(capture_time)
            self._frames.append(LiveFrame(self._frame_count, capture_time, frame, converter))
            while (
                len(self._frames) > self._history_length
                and self._frames[self._history_length].capture_time <= time.monotonic() - self._delay
            ):
                self._frames.popleft()
            self._frame_count += 1
            self._last_arrival_time = arrival_time
            self._condition.notify_all()
