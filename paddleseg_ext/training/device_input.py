"""Frames travel to the device as they are stored, and are normalized there. 8-bit ones take a quarter of the bytes."""

import cv2
import numpy as np
import paddle
from paddle import Tensor

from paddleseg_ext.data.images import Array
from paddleseg_ext.data.preprocess import Preprocess


def split_channels(frame: Array, channel_count: int) -> Array:
    """Return the first ``channel_count`` channels of an H×W×C ``frame`` as a contiguous C×H×W array."""
    planes = np.empty((frame.shape[2], *frame.shape[:2]), frame.dtype)
    cv2.split(frame, list(planes))
    return planes[:channel_count]


class DeviceNormalizer:
    """``Preprocess.normalize`` for N×C×H×W images on the current device."""

    def __init__(self, preprocess: Preprocess) -> None:
        scale, offset = preprocess.get_affine_parameters()
        self.scale = paddle.to_tensor(scale.reshape(-1, 1, 1))
        self.offset = paddle.to_tensor(offset.reshape(-1, 1, 1))

    def __call__(self, images: Tensor) -> Tensor:
        with paddle.amp.auto_cast(enable=False):
            return images.astype("float32") * self.scale + self.offset
