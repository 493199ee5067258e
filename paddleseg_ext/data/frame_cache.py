"""A cache of decoded frames, which forked loader processes share."""

import math
import mmap
import multiprocessing
import os
import threading
from collections.abc import Hashable, Iterable

import numpy as np

from paddleseg_ext.data.images import Array

_ENTRY = np.dtype([("offset", np.int64), ("shape", np.int64, 3), ("dtype", "S4")])
_ALIGNMENT = 64


class FrameCache:
    """Keeps the first frames that are stored, with their masks, until ``capacity`` bytes are used.

    The memory is an anonymous shared mapping. It is allocated as it fills, and ``/dev/shm`` does not limit it.

    Args:
        keys: Every key that may be stored.
        capacity: The maximum number of bytes, at least 1.
    """

    def __init__(self, keys: Iterable[Hashable], capacity: int) -> None:
        self._indices = {key: index for index, key in enumerate(dict.fromkeys(keys))}
        self._data = _allocate_shared(capacity, np.dtype(np.uint8))
        self._entries = _allocate_shared(max(1, len(self._indices)), _ENTRY)
        self._used_bytes = _allocate_shared(1, np.dtype(np.int64))
        self._lock = multiprocessing.get_context("fork").Lock() if hasattr(os, "fork") else threading.Lock()

    def get(self, key: Hashable) -> tuple[Array, Array] | None:
        """Return read-only views of the H×W×C frame and the H×W uint8 mask of ``key``, or None if it has none."""
        with self._lock:
            offset, shape, dtype = self._entries[self._indices[key]].copy()
        if not dtype:
            return None
        frame, mask = self._get_views(int(offset), tuple(shape.tolist()), np.dtype(dtype.decode()))
        frame.flags.writeable = False
        mask.flags.writeable = False
        return frame, mask

    def put(self, key: Hashable, frame: Array, mask: Array) -> None:
        """Store copies of ``frame`` and ``mask``, unless ``key`` is stored or they do not fit."""
        index = self._indices[key]
        byte_count = frame.nbytes + mask.nbytes
        with self._lock:
            offset = math.ceil(self._used_bytes[0] / _ALIGNMENT) * _ALIGNMENT
            if self._entries[index]["dtype"] or offset + byte_count > len(self._data):
                return
            self._used_bytes[0] = offset + byte_count
            for view, array in zip(self._get_views(offset, frame.shape, frame.dtype), (frame, mask), strict=True):
                view[...] = array
            self._entries[index] = offset, frame.shape, frame.dtype.str

    def _get_views(self, offset: int, shape: tuple[int, ...], dtype: np.dtype) -> tuple[Array, Array]:
        frame: Array = np.ndarray(shape, dtype, self._data.data, offset)
        return frame, np.ndarray(shape[:2], np.uint8, self._data.data, offset + frame.nbytes)


def _allocate_shared(length: int, dtype: np.dtype) -> Array:
    return np.frombuffer(mmap.mmap(-1, length * dtype.itemsize), dtype)
