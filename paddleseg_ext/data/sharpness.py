"""Detection of frames with motion blur or defocus."""

from collections.abc import Sequence

import cv2
import numpy as np

from paddleseg_ext.data.images import Array

_MAX_SIDE = 640
_WINDOW_RADIUS = 10
_MIN_RELATIVE_SHARPNESS = 0.7


def compute_sharpness(frame: Array) -> float:
    """Return the RMS of the second derivative over that of the first, along the image axis where this is lower.

    The ratio does not depend on the contrast, and motion blur lowers it along one axis alone. A flat frame has 0.
    """
    gray = cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY)
    factor = _MAX_SIDE / max(gray.shape)
    if factor < 1:
        size = [max(1, round(side * factor)) for side in (gray.shape[1], gray.shape[0])]
        gray = cv2.resize(gray, size, interpolation=cv2.INTER_AREA)
    smoothed = cv2.GaussianBlur(gray.astype(np.float32), (3, 3), 0)  # Sensor noise is no detail.
    ratios = []
    for axis in (0, 1):
        first = np.diff(smoothed, axis=axis)
        second = np.diff(first, axis=axis)
        ratios.append(np.linalg.norm(second) / (np.linalg.norm(first) + 1e-3))
    return float(min(ratios))


def find_blurred_frames(sharpness: Sequence[float]) -> Array:
    """Return whether each frame is much less sharp than the frames around it, given their sharpness in order.

    A flat frame has no edges, so it is not blurred.
    """
    values = np.array(sharpness)
    padded = np.pad(values, _WINDOW_RADIUS, mode="symmetric")
    windows = np.lib.stride_tricks.sliding_window_view(padded, 2 * _WINDOW_RADIUS + 1)
    return (values > 0) & (values <= _MIN_RELATIVE_SHARPNESS * np.percentile(windows, 75, axis=1))
