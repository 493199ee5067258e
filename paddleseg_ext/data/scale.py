"""The mapping from a frame's size to the network's input size."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from paddleseg_ext.data.images import Array, resize_image
from paddleseg_ext.utils.errors import UserError, suggest_name

FIELD_OF_VIEW = "field_of_view"
PIXEL_SIZE = "pixel_size"
SCALE_MODES = (FIELD_OF_VIEW, PIXEL_SIZE)
MAX_ASPECT_RATIO_CHANGE = 2
_DEFAULT_PADDING_VALUE = 127.5

Size = tuple[int, int]
"""A width and a height."""


@dataclass(frozen=True, kw_only=True)
class Scale:
    """How a frame's size maps to the network's input size. At most one of the five resizes is set.

    Attributes:
        mode: ``field_of_view``: a frame is the same view at any resolution, and is resized to ``size``.
            ``pixel_size``: a pixel has a fixed physical size, so frames are resized by ``factor`` and tiled.
            None: PaddleSeg's behaviour, which is the resize of the val transforms, if they have one.
        size: Resize to this width and height.
        long_side: Resize the longer side to this length.
        short_side: Resize the shorter side to this length.
        factor: Multiply both sides by this.
        bounds: Resize to the largest size of the frame's aspect ratio that fits in these sides, in either orientation.
        size_divisor: Round the sides that ``bounds`` gives up to multiples of this.
        padded_size: Pad a smaller resized frame to this size, on the right and at the bottom. Only without ``mode``.
        padding_value: The value of those pixels, from 0 to 255.
        tile_size: Under ``pixel_size``, the largest input. A larger resized frame runs as overlapping tiles.
    """

    mode: str | None = None
    size: Size | None = None
    long_side: int | None = None
    short_side: int | None = None
    factor: float | None = None
    bounds: Size | None = None
    size_divisor: int = 1
    padded_size: Size | None = None
    padding_value: float = _DEFAULT_PADDING_VALUE
    tile_size: Size | None = None

    @classmethod
    def from_transforms(
        cls,
        transforms: Sequence[Mapping[str, Any]],
        *,
        mode: str | None = None,
        tile_size: Sequence[int] | None = None,
    ) -> Self:
        """Build it from PaddleSeg's transforms: at most one resize, then at most one ``Padding``."""
        if mode not in (None, *SCALE_MODES):
            raise UserError(f"scale_mode is {mode!r}. {suggest_name(mode, SCALE_MODES)}")
        fields: dict[str, Any]
        resizes = [dict(transform) for transform in transforms]
        padding_fields = _parse_padding(resizes.pop(), mode) if resizes and resizes[-1].get("type") == "Padding" else {}
        match resizes:
            case []:
                fields = {}
            case [{"type": "Resize", **arguments}] if arguments.pop("interp", "LINEAR") == "LINEAR":
                fields = _parse_resize(arguments)
            case [{"type": "ResizeByLong", "long_size": int(length), **other_keys}] if not other_keys:
                fields = {"long_side": length}
            case [{"type": "ResizeByShort", "short_size": int(length), **other_keys}] if not other_keys:
                fields = {"short_side": length}
            case [{"type": "ResizeStepScaling", "min_scale_factor": low, "max_scale_factor": high}] if low == high:
                fields = {"factor": parse_factor(low, "min_scale_factor")}
            case _:
                raise UserError(
                    f"val_dataset.transforms holds {list(transforms)}, which an export could not repeat. Use a "
                    "bilinear Resize, ResizeByLong (long_size), ResizeByShort (short_size) or ResizeStepScaling with "
                    "equal min_scale_factor and max_scale_factor, then at most one Padding."
                )
        if mode == PIXEL_SIZE and fields.keys() - {"factor"}:
            raise UserError(
                f"scale_mode: pixel_size resizes every frame by one factor, and val_dataset.transforms holds "
                f"{transforms[0]['type']}. Use scale_factor in its place, or set scale_mode to field_of_view or null."
            )
        if tile_size is not None and mode == PIXEL_SIZE:
            fields["tile_size"] = parse_size(tile_size, "tile_size")
        return cls(mode=mode, **fields, **padding_fields)

    def to_transforms(self) -> list[dict[str, Any]]:
        """Return the resize and the padding as PaddleSeg's transforms."""
        transforms = self._list_resize_transforms()
        if self.padded_size:
            padding = {"target_size": list(self.padded_size), "im_padding_value": self.padding_value}
            transforms.append({"type": "Padding", **padding})
        return transforms

    def _list_resize_transforms(self) -> list[dict[str, Any]]:
        if self.bounds:
            arguments = {"target_size": list(self.bounds), "keep_ratio": True, "size_divisor": self.size_divisor}
            return [{"type": "Resize", **arguments}]
        if self.size:
            return [{"type": "Resize", "target_size": list(self.size)}]
        if self.long_side:
            return [{"type": "ResizeByLong", "long_size": self.long_side}]
        if self.short_side:
            return [{"type": "ResizeByShort", "short_size": self.short_side}]
        if self.factor:
            return [{"type": "ResizeStepScaling", "min_scale_factor": self.factor, "max_scale_factor": self.factor}]
        return []

    def get_input_size(self, width: int, height: int) -> Size:
        """Return the size to which a frame of ``width`` × ``height`` is resized, before any tiling or padding.

        Raises:
            UserError: Under ``field_of_view``, the aspect ratio is more than twice off the trained one.
        """
        if self.size:
            aspect_change = (width / height) / (self.size[0] / self.size[1])
            if self.mode == FIELD_OF_VIEW and max(aspect_change, 1 / aspect_change) > MAX_ASPECT_RATIO_CHANGE:
                raise UserError(
                    f"A frame of {width}×{height} is not the view of the model's {format_size(self.size)}: their "
                    f"aspect ratios differ by more than a factor of {MAX_ASPECT_RATIO_CHANGE}, and the model has "
                    "scale_mode: field_of_view. For strips and patches train with scale_mode: pixel_size, as "
                    "quick/inspection does."
                )
            return self.size
        factor = self.factor or 1.0
        if self.long_side:
            factor = self.long_side / max(width, height)
        elif self.short_side:
            factor = self.short_side / min(width, height)
        elif self.bounds:
            factor = min(max(self.bounds) / max(width, height), min(self.bounds) / min(width, height))
        return _round_up((max(1, round(width * factor)), max(1, round(height * factor))), self.size_divisor)

    def get_padded_size(self, width: int, height: int) -> Size:
        """Return the size of a resized frame of ``width`` × ``height`` after padding."""
        padded_width, padded_height = self.padded_size or (width, height)
        return max(width, padded_width), max(height, padded_height)

    def pad_frame(self, frame: Array) -> Array:
        """Pad a resized ``frame`` to ``padded_size``. One that needs no padding is returned itself."""
        height, width = frame.shape[:2]
        padded_width, padded_height = self.get_padded_size(width, height)
        if (padded_width, padded_height) == (width, height):
            return frame
        value = self.padding_value if frame.dtype.kind == "f" else round(self.padding_value)
        return np.pad(frame, [(0, padded_height - height), (0, padded_width - width), (0, 0)], constant_values=value)

    def resize_frame(self, frame: Array, size: Size | None = None) -> Array:
        """Resize ``frame`` to ``size``, by default its input size.

        The resize is bilinear. With a ``mode``, a side is first halved while it is at least twice too long, so that
        the result does not depend on the camera's resolution through aliasing.
        """
        height, width = frame.shape[:2]
        size = size or self.get_input_size(width, height)
        while self.mode and (width >= 2 * size[0] or height >= 2 * size[1]):
            if width >= 2 * size[0]:
                width //= 2
            if height >= 2 * size[1]:
                height //= 2
            frame = resize_image(frame, (width, height))
        return resize_image(frame, size)


def parse_size(value: object, name: str) -> Size:
    """Validate the config value ``name`` as a width and a height."""
    match value:
        case [int(width), int(height)] if width > 0 and height > 0:
            return width, height
    raise UserError(f"{name} must be [width, height], both integers above 0, got {value!r}.")


def parse_factor(value: object, name: str) -> float:
    """Validate the config value ``name`` as a resize factor."""
    if not isinstance(value, int | float) or not 0 < value < math.inf:
        raise UserError(f"{name} must be a number above 0, got {value!r}.")
    return float(value)


def format_size(size: Sequence[int]) -> str:
    """Return a width and a height as ``W×H``."""
    return f"{size[0]}×{size[1]}"


def _round_up(size: Size, divisor: int) -> Size:
    return math.ceil(size[0] / divisor) * divisor, math.ceil(size[1] / divisor) * divisor


def _parse_resize(arguments: Mapping[Any, Any]) -> dict[str, Any]:
    """Return the fields of ``Scale`` for the arguments of PaddleSeg's ``Resize``."""
    _check_argument_names("Resize", arguments, ("target_size", "keep_ratio", "size_divisor"))
    size = parse_size(arguments.get("target_size", (512, 512)), "target_size")
    divisor = arguments.get("size_divisor") or 1
    if not isinstance(divisor, int) or divisor < 1:
        raise UserError(f"size_divisor must be an integer above 0, got {divisor!r}.")
    if arguments.get("keep_ratio"):
        return {"bounds": size, "size_divisor": divisor}
    return {"size": _round_up(size, divisor)}


def _parse_padding(transform: Mapping[str, Any], mode: str | None) -> dict[str, Any]:
    """Return the fields of ``Scale`` for PaddleSeg's ``Padding``. Evaluation does not pad the mask."""
    _check_argument_names("Padding", transform, ("type", "target_size", "im_padding_value", "label_padding_value"))
    if mode is not None:
        raise UserError(f"val_dataset.transforms holds Padding, and scale_mode is {mode}. Remove either.")
    value = transform.get("im_padding_value", _DEFAULT_PADDING_VALUE)
    if not isinstance(value, int | float) or not 0 <= value <= 255:
        raise UserError(f"im_padding_value must be a number from 0 to 255, got {value!r}.")
    return {"padded_size": parse_size(transform.get("target_size"), "target_size"), "padding_value": value}


def _check_argument_names(transform_type: str, arguments: Mapping[str, Any], names: Sequence[str]) -> None:
    for name in arguments:
        if name not in names:
            raise UserError(f"The val transform {transform_type} has no key '{name}'. {suggest_name(name, names)}")
