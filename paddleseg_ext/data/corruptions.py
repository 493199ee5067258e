"""Five image corruptions, for training and for measuring robustness. They do not change masks."""

from abc import abstractmethod
from typing import ClassVar

import cv2
import numpy as np

from paddleseg_ext.data.augment import Transform
from paddleseg_ext.data.images import Array
from paddleseg_ext.utils.errors import UserError, suggest_name

__all__ = [
    "CORRUPTIONS",
    "BlurredPatch",
    "Corruption",
    "GaussianBlur",
    "GaussianNoise",
    "NoisePatch",
    "RectangleOcclusion",
]

_CHANNELS = {"rgb": slice(0, 3), "second": slice(3, 4), "both": slice(0, 4)}
_MAX_PATCH_FRACTION = 0.2
_MAX_NOISE_SIGMA = 50
_MAX_BLUR_SIGMA_FRACTION = 0.01
_PATCH_SIGMA_FRACTION = 0.1
_MAX_DIRECT_SIGMA = 8


class Corruption(Transform):
    """Corrupts a frame at random. Subclasses implement ``corrupt_region``.

    Args:
        prob: The probability of applying the corruption.
        strength: From 0, which is the identity, to 1. Sizes are relative to the frame's.
        sensor: ``rgb``, ``second`` or ``both``.
    """

    in_patch: ClassVar[bool] = False
    """Whether it applies to one random rectangle, 20% of the frame at strength 1, instead of the whole frame."""

    def __init__(self, *, prob: float = 0.5, strength: float = 0.5, sensor: str = "rgb") -> None:
        name = type(self).__name__
        if not all(isinstance(value, int | float) and 0 <= value <= 1 for value in (prob, strength)):
            raise UserError(f"{name} has prob {prob!r} and strength {strength!r}. Give each a number from 0 to 1.")
        if sensor not in _CHANNELS:
            raise UserError(f"{name} has no sensor '{sensor}'. {suggest_name(sensor, _CHANNELS)}")
        self.prob = prob
        self.strength = strength
        self.sensor = sensor

    @abstractmethod
    def corrupt_region(self, region: Array, rng: np.random.Generator) -> Array:
        """Return the corrupted values of an H×W×C ``region`` on the scale of 0 to 255."""

    def apply(self, frame: Array, masks: list[Array], rng: np.random.Generator) -> tuple[Array, list[Array]]:
        if self.sensor == "second" and frame.shape[2] < 4:
            raise UserError(f"{type(self).__name__} has sensor: second, and the frames are RGB. Use sensor: rgb.")
        if rng.random() >= self.prob or self.strength == 0:
            return frame, masks
        frame = frame.copy()
        region = frame[..., _CHANNELS[self.sensor]]
        if self.in_patch:
            region = region[self._sample_patch(frame.shape[0], frame.shape[1], rng)]
        region[:] = self.corrupt_region(np.ascontiguousarray(region), rng).reshape(region.shape)
        return frame, masks

    def _sample_patch(self, height: int, width: int, rng: np.random.Generator) -> tuple[slice, slice]:
        side_fraction = np.sqrt(_MAX_PATCH_FRACTION * self.strength)
        stretch = 2 ** rng.uniform(-0.5, 0.5)
        patch_height = max(1, round(height * side_fraction * stretch))
        patch_width = max(1, round(width * side_fraction / stretch))
        top = rng.integers(height - patch_height + 1)
        left = rng.integers(width - patch_width + 1)
        return slice(top, top + patch_height), slice(left, left + patch_width)


class RectangleOcclusion(Corruption):
    """A black rectangle."""

    in_patch = True

    def corrupt_region(self, region: Array, rng: np.random.Generator) -> Array:
        return np.zeros_like(region)


class BlurredPatch(Corruption):
    """A rectangle blurred by a Gaussian whose σ is a tenth of its shorter side."""

    in_patch = True

    def corrupt_region(self, region: Array, rng: np.random.Generator) -> Array:
        return _apply_gaussian_blur(region, _PATCH_SIGMA_FRACTION)


class NoisePatch(Corruption):
    """A rectangle of uniform noise."""

    in_patch = True

    def corrupt_region(self, region: Array, rng: np.random.Generator) -> Array:
        return rng.integers(256, size=region.shape, dtype=np.uint8)


class GaussianNoise(Corruption):
    """Additive noise whose σ is 50 of 255 levels at strength 1."""

    def corrupt_region(self, region: Array, rng: np.random.Generator) -> Array:
        cv2.setRNGSeed(int(rng.integers(2**31)))  # OpenCV's generator is several times faster than NumPy's.
        rows = region.reshape(len(region), -1)
        noise = np.empty(rows.shape, np.float32)
        cv2.randn(noise, 0, _MAX_NOISE_SIGMA * self.strength)
        if region.dtype == np.uint8:
            return cv2.add(rows, noise, dtype=cv2.CV_8U)
        noisy = region + noise.reshape(region.shape)
        return noisy.clip(np.minimum(region, 0), np.maximum(region, 255))  # A scaled sensor may exceed 0 to 255.


class GaussianBlur(Corruption):
    """A blur whose σ is 1% of the frame's shorter side at strength 1."""

    def corrupt_region(self, region: Array, rng: np.random.Generator) -> Array:
        return _apply_gaussian_blur(region, _MAX_BLUR_SIGMA_FRACTION * self.strength)


CORRUPTIONS = [RectangleOcclusion, BlurredPatch, NoisePatch, GaussianNoise, GaussianBlur]


def _apply_gaussian_blur(image: Array, sigma_fraction: float) -> Array:
    """Blur with σ = ``sigma_fraction`` × the shorter side. A large σ uses a downscaled copy, for linear time."""
    height, width = image.shape[:2]
    sigma = sigma_fraction * min(height, width)
    if sigma <= _MAX_DIRECT_SIGMA:
        return cv2.GaussianBlur(image, (0, 0), sigma)
    scale = _MAX_DIRECT_SIGMA / sigma
    downscaled = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    return cv2.resize(cv2.GaussianBlur(downscaled, (0, 0), _MAX_DIRECT_SIGMA), (width, height))
