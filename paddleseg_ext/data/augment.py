"""Random training transforms. Geometric ones apply to both sensors and the masks, and photometric ones to RGB only."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np

from paddleseg_ext.data.images import Array
from paddleseg_ext.data.masks import IGNORE_INDEX, run_length_encode
from paddleseg_ext.utils.errors import UserError

__all__ = ["RandomColorJitter", "RandomFlip", "RandomScaleCrop", "Transform"]

_PAD_VALUE = 128
_MIN_MEAN_ROWS = 64  # A frame's mean is taken over at least this many evenly spaced rows.


class Transform(ABC):
    """A PaddleSeg transform that preserves a frame's channel count and dtype. Subclasses implement ``apply``."""

    @abstractmethod
    def apply(self, frame: Array, masks: list[Array], rng: np.random.Generator) -> tuple[Array, list[Array]]:
        """Transform a frame and its masks, without modifying the arguments.

        Args:
            frame: An H×W×3 or H×W×4 array on a scale of 0 to 255, uint8 or float32.
            masks: H×W arrays of class ids. The list may be empty.
            rng: The source of every random draw.

        Returns:
            The transformed frame and masks.
        """

    def __call__(self, data: dict[str, Any]) -> dict[str, Any]:
        keys = data.get("gt_fields", [])
        rng = np.random.default_rng(np.random.randint(2**31))  # PaddleSeg seeds the global generator.
        frame, masks = self.apply(data["img"], [data[key] for key in keys], rng)
        return {**data, "img": frame, **dict(zip(keys, masks, strict=True))}


class RandomScaleCrop(Transform):
    """Scales by a random factor, takes a random crop, and pads it where the scaled frame is smaller.

    This is PaddleSeg's ``ResizeStepScaling`` and ``RandomPaddingCrop`` in one step, computed for the crop only.

    Args:
        crop_size: The output's width and height.
        min_scale: The minimum scale factor.
        max_scale: The maximum scale factor.
        focus: If set, the crop contains a randomly drawn pixel. With this probability the pixel belongs to one of the
            mask's classes, weighted by the inverse square root of its area, and otherwise it is uniform. None draws
            the crop's position uniformly, as PaddleSeg does, which undersamples the frame's border.
    """

    def __init__(
        self, *, crop_size: Sequence[int], min_scale: float = 0.5, max_scale: float = 2.0, focus: float | None = None
    ) -> None:
        if len(crop_size) != 2 or min(crop_size) < 1 or not 0 < min_scale <= max_scale:
            raise UserError(
                "RandomScaleCrop needs crop_size: [width, height] and 0 < min_scale <= max_scale, got "
                f"{crop_size}, {min_scale} and {max_scale}."
            )
        self.crop_size = (crop_size[0], crop_size[1])
        self.min_scale = min_scale
        self.max_scale = max_scale
        self.focus = focus

    def apply(self, frame: Array, masks: list[Array], rng: np.random.Generator) -> tuple[Array, list[Array]]:
        scale = rng.uniform(self.min_scale, self.max_scale)
        focus_x, focus_y = (None, None) if self.focus is None else self._sample_focus_point(frame, masks, rng)
        columns = _sample_crop_axis(frame.shape[1], self.crop_size[0], scale, focus_x, rng)
        rows = _sample_crop_axis(frame.shape[0], self.crop_size[1], scale, focus_y, rng)
        window = frame[rows.window, columns.window]
        if scale != 1:
            window = cv2.resize(window, None, fx=columns.scale, fy=rows.scale)
        crop = self._pad_to_crop_size(window[rows.crop, columns.crop], _PAD_VALUE)
        # Selecting rows of the transpose is several times faster than selecting columns.
        transposed_masks = [cv2.transpose(mask[rows.window, columns.window]) for mask in masks]
        cropped_masks = [cv2.transpose(mask[columns.nearest])[rows.nearest] for mask in transposed_masks]
        return crop, [self._pad_to_crop_size(mask, IGNORE_INDEX) for mask in cropped_masks]

    def _sample_focus_point(self, frame: Array, masks: list[Array], rng: np.random.Generator) -> tuple[int, int]:
        """Draw the x and y of a pixel that the crop must contain."""
        if masks and rng.random() < (self.focus or 0):
            values, lengths = run_length_encode(masks[0].ravel())  # A strip has far fewer runs than pixels.
            counts = np.bincount(values, lengths, 256)[:IGNORE_INDEX]
            class_ids = np.flatnonzero(counts)
            if class_ids.size:
                weights = counts[class_ids] ** -0.5
                is_selected = values == rng.choice(class_ids, p=weights / weights.sum())
                class_ends = lengths[is_selected].cumsum()
                mask_ends = lengths.cumsum()[is_selected]
                rank = rng.integers(class_ends[-1])
                run = np.searchsorted(class_ends, rank, side="right")
                y, x = divmod(int(mask_ends[run] - class_ends[run] + rank), frame.shape[1])
                return x, y
        return int(rng.integers(frame.shape[1])), int(rng.integers(frame.shape[0]))

    def _pad_to_crop_size(self, image: Array, value: int) -> Array:
        right = self.crop_size[0] - image.shape[1]
        bottom = self.crop_size[1] - image.shape[0]
        return cv2.copyMakeBorder(image, 0, bottom, 0, right, cv2.BORDER_CONSTANT, value=(value,) * 4)


class RandomFlip(Transform):
    """Flips the frame and its masks at random.

    Args:
        horizontal: The probability of a left-right flip.
        vertical: The probability of a top-bottom flip.
    """

    def __init__(self, *, horizontal: float = 0.5, vertical: float = 0.0) -> None:
        self.horizontal = horizontal
        self.vertical = vertical

    def apply(self, frame: Array, masks: list[Array], rng: np.random.Generator) -> tuple[Array, list[Array]]:
        for flip_code, probability in ((1, self.horizontal), (0, self.vertical)):
            if rng.random() < probability:
                frame = cv2.flip(frame, flip_code)
                masks = [cv2.flip(mask, flip_code) for mask in masks]
        return frame, masks


class RandomColorJitter(Transform):
    """Changes the RGB channels' brightness, contrast, saturation and hue at random, as one affine transform.

    Args:
        brightness: The maximum relative change of the brightness.
        contrast: The maximum relative change of the contrast.
        saturation: The maximum relative change of the saturation.
        hue: The maximum rotation about the gray axis, in degrees.
        prob: The probability of each of the four changes.
    """

    def __init__(
        self,
        *,
        brightness: float = 0.5,
        contrast: float = 0.5,
        saturation: float = 0.5,
        hue: float = 18,
        prob: float = 0.5,
    ) -> None:
        self.limits = np.array([brightness, contrast, saturation, np.deg2rad(hue)])
        self.prob = prob

    def apply(self, frame: Array, masks: list[Array], rng: np.random.Generator) -> tuple[Array, list[Array]]:
        brightness, contrast, saturation, hue = rng.uniform(-self.limits, self.limits) * (rng.random(4) < self.prob)
        if not (brightness or contrast or saturation or hue):
            return frame, masks
        luma = np.array([0.299, 0.587, 0.114])
        gain = (1 + brightness) * (1 + contrast)
        offset = 0.0
        if contrast:
            row_step = max(1, len(frame) // _MIN_MEAN_ROWS)
            offset = -(1 + brightness) * contrast * (luma @ cv2.mean(frame[::row_step])[:3])
        rgb = cv2.cvtColor(frame, cv2.COLOR_RGBA2RGB) if frame.shape[2] == 4 else frame  # Four are not vectorized.
        if saturation or hue:
            hue_rotation = cv2.Rodrigues(np.full(3, hue / np.sqrt(3)))[0]
            color_matrix = hue_rotation @ ((1 + saturation) * np.eye(3) - saturation * luma)
            jittered = cv2.transform(rgb, np.column_stack([gain * color_matrix, np.full(3, offset)]))
        else:
            jittered = cv2.addWeighted(rgb, gain, rgb, 0, offset)
        if frame.shape[2] == 4:
            jittered = cv2.cvtColor(jittered, cv2.COLOR_RGB2RGBA)
            jittered[..., 3] = frame[..., 3]
        if frame.dtype != np.uint8:
            jittered = jittered.clip(0, 255)
        return jittered, masks


class _CropAxis(NamedTuple):
    """One axis of a crop: the source's ``window`` is resized by ``scale``, and ``crop`` is a slice of the result.

    ``nearest`` holds the index in ``window`` of each pixel of the crop.
    """

    window: slice
    scale: float
    crop: slice
    nearest: Array


def _sample_crop_axis(
    length: int, crop_length: int, scale: float, focus: int | None, rng: np.random.Generator
) -> _CropAxis:
    """Draw a crop of at most ``crop_length`` scaled pixels that contains the source index ``focus``."""
    scale = max(scale, 1 / length)
    scaled_length = round(length * scale)
    max_start = max(0, scaled_length - crop_length)
    if focus is None:
        start = int(rng.integers(max_start + 1))
    else:
        start = min(max(round((focus + 0.5) * scale - rng.uniform(0.15, 0.85) * crop_length), 0), max_start)
    count = min(crop_length, scaled_length)
    window_start = max(0, math.floor(start / scale) - 1)  # One more pixel on each side, for the interpolation.
    window_stop = min(length, math.ceil((start + count) / scale) + 1)
    offset = min(round(start - window_start * scale), round((window_stop - window_start) * scale) - count)
    nearest = ((np.arange(offset, offset + count) + 0.5) / scale).astype(np.intp)
    return _CropAxis(
        slice(window_start, window_stop),
        scale,
        slice(offset, offset + count),
        nearest.clip(max=window_stop - window_start - 1),
    )
