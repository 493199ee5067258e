"""Decoding a video as a player shows it. Import this module lazily: ``av`` is an optional dependency."""

import logging
import math
import re
from collections import deque
from collections.abc import Collection, Generator, Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import av
import cv2
import numpy as np
from av.container import InputContainer
from av.video.reformatter import VideoReformatter

from paddleseg_ext.data.images import Array, check_pixel_limit
from paddleseg_ext.data.video_index import build_video_index
from paddleseg_ext.utils.errors import UserError

logger = logging.getLogger(__name__)

# Code points of ITU-T H.273.
_BT709 = 1
_UNSPECIFIED = 2
_BT601 = 6
# Containers that hold their own frames. FFmpeg would also follow a playlist, whatever its file is called.
_CONTAINER_OPTIONS = {"format_whitelist": "mov,matroska,avi,mpegts,mpeg,asf,flv"}
# An H.264 sequence parameter set, in Annex B or avcC form, with a High profile, id 0 and chroma_format_idc 0.
_MONOCHROME_H264_SPS = re.compile(rb"(\0\0\x01|^\x01.{7})[\x27\x47\x67][\x64\x6e\x7a\xf4]..[\xc0-\xff]", re.DOTALL)
# These decoders can drop a damaged frame without an error. Other codecs have valid packets that yield no frame.
_ONE_FRAME_PER_PACKET_CODECS = ("h264", "hevc")

type _NumberedFrame = tuple[int, av.VideoFrame]


class TimedFrame(NamedTuple):
    number: int
    """The position in the file from 0, in presentation order. Frames that cannot be decoded count too."""
    seconds: float
    """The timestamp, relative to frame 0."""
    pixels: Array


def get_default_colorspace(width: int, height: int) -> int:
    """Return the H.273 matrix that players assume for untagged YUV of this size: BT.709 for HD, else BT.601."""
    return _BT709 if width >= 1280 or height > 576 else _BT601


class PixelConverter:
    """Turns the decoded frames of ``stream`` into pixels, on one thread at a time. ``source`` names it in messages."""

    def __init__(self, stream: av.VideoStream, source: object) -> None:
        self._source = source
        self._reformatter = VideoReformatter()
        self._sample_aspect_ratio = float(stream.sample_aspect_ratio or 1)
        codec = stream.codec_context
        is_h264 = codec.codec.canonical_name == "h264"
        self._is_monochrome = is_h264 and bool(_MONOCHROME_H264_SPS.search(codec.extradata or b""))

    def convert(self, frame: av.VideoFrame) -> Array:
        """Return upright, square pixels: H×W×1 for grey video, and H×W×3 RGB otherwise.

        Grey and RGB formats of more than 8 bits keep their raw values; YUV becomes uint8.
        """
        pixels = _convert_pixels(frame, self._sample_aspect_ratio, self._is_monochrome, self._reformatter, self._source)
        return _orient_pixels(pixels, frame, self._source)


def is_damaged(frame: av.VideoFrame) -> bool:
    """Return whether the decoder found errors in ``frame``, which it may have concealed."""
    return bool(frame.is_corrupt or frame.decode_error_flags)


def configure_low_delay(codec: av.VideoCodecContext) -> None:
    """Make ``codec`` return each frame as early as possible, and flag damaged ones. Frame threads would delay both."""
    codec.thread_type = "SLICE"
    if codec.codec.canonical_name == "h264":
        codec.thread_count = 1  # With slice threads FFmpeg neither conceals nor flags damaged macroblocks.


class Video:
    """The first video stream of a file."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._open_container() as container:
            self.index = build_video_index(path, container, _demux_packets(container))
            stated_rate = container.streams.video[0].guessed_rate
        self.rate = Fraction(1 / self.index.frame_interval).limit_denominator(100_000)
        if stated_rate and math.isclose(stated_rate, self.rate, rel_tol=0.1):  # Timestamps are rounded.
            self.rate = Fraction(stated_rate.numerator, stated_rate.denominator)
        self._damaged_frames = set(self.index.damaged_frames)

    def decode_frames(self, frame_stride: int = 1) -> Generator[TimedFrame]:
        """Yield every decodable frame whose number is a multiple of ``frame_stride``, converted by ``PixelConverter``.

        Afterwards ``describe_errors`` reports the damage.
        """
        first_number = max(0, int(self.index.frame_indices[self.index.first_keyframe_packet]))
        if first_number:
            logger.warning("%s has no keyframe before frame %d, so decoding starts there.", self.path, first_number)
        # Frame threads report an error late, and lose intact frames near it. So they decode only up to the first
        # irregularity, and a second pass without them gives the remaining frames.
        next_number = first_number
        for decode in (self._decode_intact_prefix, self._decode_tracking_damage):
            if next_number == len(self.index.times):
                return
            with self._open_container() as container:
                converter = PixelConverter(container.streams.video[0], self.path)
                for number, frame in decode(container, first_number):
                    if number >= next_number and number % frame_stride == 0:
                        yield TimedFrame(number, float(self.index.times[number]), converter.convert(frame))
                    next_number = max(next_number, number + 1)

    def decode_selected_frames(self, numbers: Collection[int]) -> Generator[TimedFrame]:
        """Yield the intact frames of ``numbers`` in order. Only the packets from each one's keyframe on are decoded."""
        selected = set(numbers)
        if not self.index.has_presentation_order:  # The number of a packet's frame is unknown until all are decoded.
            yield from (frame for frame in self.decode_frames() if frame.number in selected)
            return
        with self._open_container() as container:
            stream = container.streams.video[0]
            converter = PixelConverter(stream, self.path)
            configure_low_delay(stream.codec_context)
            is_needed = self._find_needed_packets(selected)
            has_artifacts = False
            for number, frame in self._decode_packets(container, self._damaged_frames, is_needed):
                has_artifacts = is_damaged(frame) or (has_artifacts and not frame.key_frame)
                if number in selected and has_artifacts:
                    self._damaged_frames.add(number)
                elif number in selected:
                    yield TimedFrame(number, float(self.index.times[number]), converter.convert(frame))

    def _find_needed_packets(self, numbers: Collection[int]) -> Array:
        """Return whether each packet is needed to decode the frames ``numbers``."""
        packet_numbers = self.index.frame_indices
        keyframe_packets = self.index.keyframe_packets
        is_needed = np.zeros(len(packet_numbers), bool)
        for position in np.flatnonzero(np.isin(packet_numbers, list(numbers))):
            keyframe = np.searchsorted(keyframe_packets, position, side="right") - 1
            if packet_numbers[keyframe_packets[keyframe]] > packet_numbers[position]:  # It refers to the previous GOP.
                keyframe -= 1
            if keyframe >= 0:
                is_needed[keyframe_packets[keyframe] : position + 1] = True
        return is_needed

    def describe_errors(self) -> list[str]:
        """Return one message for truncation and one for the damage found so far; none for an intact file."""
        messages = []
        if self.index.is_truncated:
            messages.append(
                f"{self.path} is truncated: it ends after {len(self.index.times)} frames ({self.index.duration:.2f} s),"
                " and its header states more. Copy it again."
            )
        if self._damaged_frames:
            first = min(self._damaged_frames)
            messages.append(
                f"{self.path} has damaged data in {len(self._damaged_frames)} of {len(self.index.times)} frames, first "
                f"in frame {first} ({self.index.times[first]:.2f} s). Undecodable frames were skipped, and frames up "
                "to the next keyframe may have artifacts. Copy it again."
            )
        return messages

    def _decode_intact_prefix(self, container: InputContainer, first_number: int) -> Iterator[_NumberedFrame]:
        """Decode with frame threads, up to the first frame that is missing or damaged."""
        if not self.index.has_presentation_order:  # Numbering such frames depends on the decoder's delay.
            return
        container.streams.video[0].codec_context.thread_type = "FRAME"
        rejected_numbers: set[int] = set()
        expected_number = first_number
        for number, frame in self._decode_packets(container, rejected_numbers):
            if number < first_number:
                continue
            if number != expected_number or rejected_numbers or is_damaged(frame):
                return
            yield number, frame
            expected_number += 1

    def _decode_tracking_damage(self, container: InputContainer, first_number: int) -> Iterator[_NumberedFrame]:
        """Yield every decodable frame in order, and record the damaged and the missing ones."""
        codec = container.streams.video[0].codec_context
        configure_low_delay(codec)
        has_frame_per_packet = codec.codec.canonical_name in _ONE_FRAME_PER_PACKET_CODECS
        next_number = first_number
        for number, frame in self._decode_packets(container, self._damaged_frames):
            if number < next_number:
                if number >= first_number:
                    self._damaged_frames.add(number)
                continue
            has_frame_per_packet &= not frame.interlaced_frame  # Each field may be a packet.
            if has_frame_per_packet:
                self._damaged_frames.update(range(next_number, number))
            if is_damaged(frame):
                self._damaged_frames.add(number)
            next_number = number + 1
            yield number, frame
        if has_frame_per_packet:
            self._damaged_frames.update(range(next_number, len(self.index.times)))

    def _decode_packets(
        self, container: InputContainer, rejected_numbers: set[int], is_needed: Array | None = None
    ) -> Iterator[_NumberedFrame]:
        """Yield each decoded frame with its number. The packets that the decoder rejects join ``rejected_numbers``.

        With ``is_needed``, which has a value for each packet, the other packets are skipped.
        """
        stream = container.streams.video[0]
        codec = stream.codec_context
        pending_numbers: deque[int] = deque()

        def assign_frame_numbers(frames: list[av.VideoFrame]) -> Iterator[_NumberedFrame]:
            if self.index.has_presentation_order:
                yield from ((frame.pts, frame) for frame in frames if frame.pts is not None)
                return
            while len(pending_numbers) > codec.reorder_depth + len(frames):  # A packet yielded no frame.
                pending_numbers.popleft()
            yield from ((pending_numbers.popleft(), frame) for frame in frames if pending_numbers)

        def drain_decoder(last_number: int) -> Iterator[_NumberedFrame]:
            try:
                yield from assign_frame_numbers(codec.decode(None))
            except av.FFmpegError:
                rejected_numbers.add(last_number)
            codec.flush_buffers()

        packets = (packet for packet in _demux_packets(container) if packet and packet.stream_index == stream.index)
        for position, (number, packet) in enumerate(zip(self.index.frame_indices.tolist(), packets, strict=False)):
            if position < self.index.first_keyframe_packet:
                continue
            if is_needed is not None and not is_needed[position]:
                if position and is_needed[position - 1]:
                    yield from drain_decoder(max(number, 0))
                continue
            packet.pts = number  # The decoder copies it to the frame, through any reordering.
            try:
                frames = codec.decode(packet)
            except av.FFmpegError:
                rejected_numbers.add(max(number, 0))
                continue
            if not self.index.has_presentation_order:
                pending_numbers.append(number)
            yield from assign_frame_numbers(frames)
        yield from drain_decoder(len(self.index.times) - 1)

    @contextmanager
    def _open_container(self) -> Iterator[InputContainer]:
        try:
            with self.path.open("rb") as file, av.open(file, "r", container_options=_CONTAINER_OPTIONS) as container:
                if not container.streams.video:
                    raise UserError(f"{self.path} holds no video stream. Give a video.")
                yield container
        except (av.FFmpegError, OSError) as error:
            raise UserError(f"{self.path} cannot be read as a video ({error.strerror}). Replace the file.") from None


def _demux_packets(container: InputContainer) -> Iterator[av.Packet | None]:
    """Yield the non-empty packets of all streams, and None for each read error. Stop at two errors in a row."""
    has_advanced = True
    while has_advanced:
        has_advanced = False
        try:
            for packet in container.demux():
                if packet.size:
                    has_advanced = True
                    yield packet
            return
        except av.FFmpegError as error:
            has_advanced |= isinstance(error, BlockingIOError)  # The demuxer is still searching for a sync byte.
            yield None


def _convert_pixels(
    frame: av.VideoFrame, sample_aspect_ratio: float, is_monochrome: bool, reformatter: VideoReformatter, source: object
) -> Array:
    """Return H×W×channels with square pixels."""
    width = max(1, round(frame.width * sample_aspect_ratio))
    height = frame.height
    check_pixel_limit(max(width, frame.width), height, source)
    format_name = frame.format.name
    is_high_bit_depth = frame.format.components[0].bits > 8
    if format_name.startswith("gray") or (is_high_bit_depth and format_name.startswith(("gbr", "rgb48", "rgba64"))):
        pixels = frame.to_ndarray()
    elif is_high_bit_depth and is_monochrome:  # The H.264 decoder returns grey as YUV with neutral chroma planes.
        pixels = np.frombuffer(frame.planes[0], np.uint16).reshape(-1, frame.planes[0].line_size // 2)
        pixels = pixels[:height, : frame.width]
    else:
        if frame.colorspace == _UNSPECIFIED:
            frame.colorspace = get_default_colorspace(frame.width, frame.height)
        return reformatter.reformat(frame, width, height, "rgb24").to_ndarray()
    if width != frame.width:  # Interpolation would mix no-data values with measurements.
        pixels = cv2.resize(pixels, (width, height), interpolation=cv2.INTER_NEAREST)
    return np.atleast_3d(pixels)[..., :3].copy()  # The decoder still predicts later frames from this buffer.


def _orient_pixels(pixels: Array, frame: av.VideoFrame, source: object) -> Array:
    """Apply the display matrix of ``frame``, which maps (x, y) to (a·x + c·y, b·x + d·y)."""
    side_data = frame.side_data.get("DISPLAYMATRIX")
    if side_data is None:
        return np.ascontiguousarray(pixels)
    a, b, _, c, d = np.frombuffer(bytes(side_data), np.int32)[:5].tolist()
    if min(abs(a), abs(b)) > 0.02 * max(abs(a), abs(b)):
        raise UserError(
            f"{source} has a display rotation of {frame.rotation}°, and only multiples of 90° are supported. "
            "Re-encode it with ffmpeg, which applies the rotation."
        )
    x_scale = a
    y_scale = d
    if abs(b) > abs(a):
        pixels = pixels.swapaxes(0, 1)
        x_scale = c
        y_scale = b
    if x_scale < 0:
        pixels = pixels[:, ::-1]
    if y_scale < 0:
        pixels = pixels[::-1]
    return np.ascontiguousarray(pixels)
