"""Frame numbers, timestamps and container integrity of a video, from one demuxing pass without decoding."""

import os
import struct
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import numpy as np

from paddleseg_ext.data.images import Array
from paddleseg_ext.utils.errors import UserError

if TYPE_CHECKING:
    from av import Packet, VideoStream
    from av.container import InputContainer

_DECODE_TIMESTAMP_FORMATS = ("avi", "asf")  # These store no presentation timestamps.
# A capture may start between two keyframes, and timestamps restart where captures were concatenated.
_STREAM_FORMATS = ("mpegts", "mpeg")
_RESYNCHRONIZING_FORMATS = ("matroska,webm", "flv")  # The demuxer skips damaged bytes without an error.
_MAX_PACKET_OVERHEAD = 256  # Bytes of container headers between two consecutive packets of those formats.
_MAX_REORDER_DEPTH = 4
_HEADER_SIZE = 65_536
_MATROSKA_SEGMENT_ID = bytes.fromhex("18538067")
_ASF_FILE_PROPERTIES_GUID = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")


@dataclass(frozen=True, kw_only=True)
class VideoIndex:
    """The frames that a container holds, decodable or not."""

    times: Array
    """Each frame's seconds from frame 0, in presentation order."""
    frame_interval: float
    """The median of the seconds between two frames."""
    frame_indices: Array
    """For each packet in decode order, its index into ``times``; -1 if an edit list hides it."""
    has_presentation_order: bool
    """False if the decoder reorders frames and the container has no timestamps for that order."""
    first_keyframe_packet: int
    keyframe_packets: Array
    """The positions in decode order of the packets at which decoding can start."""
    damaged_frames: frozenset[int]
    """The indices of frames at which the demuxer met damaged data."""
    is_truncated: bool

    @property
    def duration(self) -> float:
        return float(self.times[-1]) + self.frame_interval

    @property
    def has_constant_rate(self) -> bool:
        return bool(np.all(np.abs(np.diff(self.times) - self.frame_interval) < self.frame_interval / 2))


def build_video_index(path: Path, container: "InputContainer", packets: "Iterable[Packet | None]") -> VideoIndex:
    """Index the first video stream of ``container``, given the ``packets`` of all its streams; None is a read error.

    Raises:
        UserError: The stream has no frames.
    """
    stream = container.streams.video[0]
    format_name = container.format.name
    records: list[tuple[int | None, int | None, bool, bool, bool, bool]] = []
    end_time = 0.0
    end_position = None
    follows_gap = False
    read_error_positions = []
    for packet in packets:
        if packet is None:
            read_error_positions.append(max(0, len(records) - 1))
            continue
        if packet.pts is not None:
            end_time = max(end_time, (packet.pts + (packet.duration or 0)) * float(packet.time_base))
        if format_name in _RESYNCHRONIZING_FORMATS and packet.pos is not None:
            follows_gap |= end_position is not None and packet.pos - end_position > _MAX_PACKET_OVERHEAD
            end_position = max(packet.pos, end_position or 0) + packet.size  # Laced packets share one position.
        if packet.stream_index == stream.index:
            records.append(
                (packet.pts, packet.dts, packet.is_discard, packet.is_keyframe, packet.is_corrupt, follows_gap)
            )
            follows_gap = False
    table = np.array(records, dtype=np.float64).reshape(-1, 6).T  # None becomes NaN.
    pts, dts = table[:2] * float(stream.time_base)
    is_hidden, is_keyframe, is_corrupt, is_after_gap = table[2:].astype(bool)
    if is_hidden.all():
        raise UserError(f"{path} holds no frames. Replace the file.")

    is_corrupt[read_error_positions] = True
    first_keyframe_packet = int(is_keyframe.argmax())
    nominal_interval = 1 / float(stream.guessed_rate or stream.average_rate or 25)
    has_pts = format_name not in _DECODE_TIMESTAMP_FORMATS and not np.isnan(pts).any()
    timestamps = pts if has_pts else _fill_missing_timestamps(dts, nominal_interval)
    if format_name in _STREAM_FORMATS:
        restarts = np.flatnonzero(np.diff(dts) < -2 * nominal_interval) + 1
        timestamps = _join_segments(np.split(timestamps, restarts), nominal_interval)
        for restart in restarts:  # The continuity counter restarts too, which flags the intact packets before it.
            is_corrupt[max(0, restart - 2) : restart] = False
    else:
        is_corrupt[:first_keyframe_packet] = True
    order = np.argsort(timestamps, kind="stable")
    order = order[~is_hidden[order]]
    frame_indices = np.full(len(records), -1)
    frame_indices[order] = np.arange(len(order))
    times = timestamps[order] - timestamps[order[0]]
    frame_interval = float(np.median(np.diff(times))) if len(times) > 1 else 0.0
    if frame_interval == 0:
        times = np.arange(len(times)) * nominal_interval
        frame_interval = nominal_interval

    # Unread bytes alone may be padding, and a timestamp jump alone a variable frame rate.
    intervals = np.diff(times, prepend=0)
    is_damaged = is_corrupt[order]
    for index in np.flatnonzero(is_after_gap[order]):
        is_damaged[index] |= intervals[max(0, index - _MAX_REORDER_DEPTH) : index + 1].max() > 1.5 * frame_interval
    return VideoIndex(
        times=times,
        frame_interval=frame_interval,
        frame_indices=frame_indices,
        has_presentation_order=has_pts or not stream.codec_context.has_b_frames,
        first_keyframe_packet=first_keyframe_packet,
        keyframe_packets=np.union1d(np.flatnonzero(is_keyframe), [first_keyframe_packet]),
        damaged_frames=frozenset(np.flatnonzero(is_damaged).tolist()),
        is_truncated=_is_truncated(path, container, end_time + max(1.0, 2 * intervals.max())),
    )


def _fill_missing_timestamps(timestamps: Array, interval: float) -> Array:
    """Replace each NaN by a value that continues its neighbours at ``interval``."""
    positions = np.arange(len(timestamps))
    is_known = ~np.isnan(timestamps)
    nominal = positions * interval
    if not is_known.any():
        return nominal
    return nominal + np.interp(positions, positions[is_known], (timestamps - nominal)[is_known])


def _join_segments(segments: list[Array], interval: float) -> Array:
    """Concatenate timestamps, shifting each segment to start one ``interval`` after the previous one."""
    for index in range(1, len(segments)):
        segments[index] = segments[index] - segments[index].min() + segments[index - 1].max() + interval
    return np.concatenate(segments)


def _is_truncated(path: Path, container: "InputContainer", max_duration: float) -> bool:
    """Return whether the header states more bytes than the file has, or more seconds than ``max_duration``."""
    stream: VideoStream = container.streams.video[0]
    file_size = path.stat().st_size
    if container.format.name.startswith("mov"):
        return any(entry.pos + entry.size > file_size for entry in stream.index_entries)
    stated_size = _read_stated_size(path, container.format.name)
    # FFmpeg estimates a duration for a recording that was never finalized, and then sets ``stream.duration`` too.
    has_stated_duration = stated_size > 0 or (container.format.name in ("matroska,webm", "flv") and not stream.duration)
    return stated_size > file_size or (has_stated_duration and (container.duration or 0) / 1e6 > max_duration)


def _read_stated_size(path: Path, format_name: str) -> int:
    """Return the file size in the header, which FFmpeg does not expose, or 0 if there is none."""
    with path.open("rb") as file:
        header = file.read(_HEADER_SIZE).ljust(_HEADER_SIZE + 128, b"\0")
        match format_name:
            case "matroska,webm":
                return _parse_matroska_size(header)
            case "asf":
                offset = header.find(_ASF_FILE_PROPERTIES_GUID)
                size, flags = struct.unpack_from("<40xQ40xI", header, max(offset, 0))
                is_broadcast = flags & 1
                return 0 if is_broadcast or offset < 0 else int(size)
            case "avi":
                return _read_riff_size(file)
    return 0


def _parse_matroska_size(header: bytes) -> int:
    """Return the end of the Segment element, whose size is an EBML variable-length integer; all ones is unknown."""
    offset = header.find(_MATROSKA_SEGMENT_ID) + len(_MATROSKA_SEGMENT_ID)
    length = 9 - header[offset].bit_length()
    unknown_size = (1 << 7 * length) - 1
    size = int.from_bytes(header[offset : offset + length]) & unknown_size
    return 0 if size in (0, unknown_size) else offset + length + size


def _read_riff_size(file: BinaryIO) -> int:
    """Return the end of the last RIFF chunk. An AVI has one for each gigabyte."""
    end = file.seek(0, os.SEEK_SET)
    while file.read(4) == b"RIFF":
        size = int.from_bytes(file.read(4), "little")
        if size in (0, 0xFFFFFFFF):
            return 0
        end = file.seek(size, os.SEEK_CUR)
    return end
