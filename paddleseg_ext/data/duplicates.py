"""Detection of duplicate frames, including copies that were re-encoded or resized."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from paddleseg_ext.data.images import Array

_WINDOW_SIZE = 24  # Each frame is compared with this many successors in each ordering, so the time is linear.
_CHUNK_SIZE = 512
_MAX_RELATIVE_ERROR = 0.04  # The RMS difference of two thumbnails, as a fraction of the standard deviation.
_MAX_PIXEL_ERROR = 6  # In gray levels, so that a small defect distinguishes two frames of a fixed camera.


class Fingerprint(NamedTuple):
    """A hash of a frame at 96×96 pixels, and its 16×16 grayscale thumbnail."""

    digest: bytes
    thumbnail: bytes


def compute_fingerprint(frame: Array) -> Fingerprint:
    """Summarize an H×W×3 or H×W×4 frame in 272 bytes."""
    resized = cv2.resize(frame, (96, 96), interpolation=cv2.INTER_LINEAR)
    thumbnail = cv2.resize(cv2.cvtColor(resized, cv2.COLOR_RGB2GRAY), (16, 16), interpolation=cv2.INTER_AREA)
    return Fingerprint(hashlib.sha256(resized).digest()[:16], thumbnail.astype(np.uint8).tobytes())


def find_duplicate_pairs(fingerprints: Sequence[Fingerprint]) -> Iterator[tuple[int, int]]:
    """Yield index pairs that connect the copies of each frame. Pairs may repeat."""
    first_indices: dict[bytes, int] = {}
    for index, (digest, _) in enumerate(fingerprints):
        if first_indices.setdefault(digest, index) != index:
            yield first_indices[digest], index
    distinct_indices = np.array(list(first_indices.values()), int)
    thumbnails = _stack_thumbnails(fingerprints[index] for index in distinct_indices)
    for half in (slice(0, 128), slice(128, 256)):  # Copies are adjacent when sorted by either half's brightness.
        order = np.argsort(thumbnails[:, half].sum(axis=1), kind="stable")
        for start in range(0, len(order), _CHUNK_SIZE):
            chunk = order[start : start + _CHUNK_SIZE + _WINDOW_SIZE]
            frame_indices = distinct_indices[chunk].tolist()
            for first, second in _find_similar_rows(thumbnails[chunk].astype(np.float32)):
                yield frame_indices[first], frame_indices[second]


def find_copies(originals: Sequence[Fingerprint], others: Sequence[Fingerprint]) -> Iterator[Array]:
    """For each of ``originals``, yield whether each of ``others`` is a copy of it."""
    digests = np.array([fingerprint.digest for fingerprint in others])
    thumbnails = _stack_thumbnails(others).astype(np.float32)
    brightness = thumbnails.mean(axis=1)
    for original in originals:
        thumbnail = _stack_thumbnails([original]).astype(np.float32)
        is_copy = digests == np.array(original.digest, digests.dtype)
        indices = np.flatnonzero(np.abs(brightness - thumbnail.mean()) <= _MAX_PIXEL_ERROR)
        is_copy[indices[_find_small_differences(thumbnails[indices] - thumbnail, thumbnail.var())]] = True
        yield is_copy


def _stack_thumbnails(fingerprints: Iterable[Fingerprint]) -> Array:
    return np.frombuffer(b"".join(fingerprint.thumbnail for fingerprint in fingerprints), np.uint8).reshape(-1, 256)


def _find_small_differences(differences: Array, variances: Array) -> Array:
    """Return the rows of N×256 ``differences`` that re-encoding explains, given the thumbnails' ``variances``."""
    squared_errors = np.einsum("ij,ij->i", differences, differences)
    indices = np.flatnonzero(squared_errors < variances * (256 * _MAX_RELATIVE_ERROR**2))
    return indices[np.abs(differences[indices]).max(axis=1) <= _MAX_PIXEL_ERROR]


def _find_similar_rows(thumbnails: Array) -> Iterator[tuple[int, int]]:
    """Yield the index pairs of N×256 ``thumbnails`` that are similar and at most ``_WINDOW_SIZE`` rows apart."""
    variances = thumbnails.var(axis=1)
    for offset in range(1, min(_WINDOW_SIZE + 1, len(thumbnails))):
        differences = thumbnails[offset:] - thumbnails[:-offset]
        for index in _find_small_differences(differences, variances[offset:]).tolist():
            yield index, index + offset
