"""The preprocessing of a network's input. Training, ``deploy.yaml`` and exported graphs derive from it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np

from paddleseg_ext.data.images import Array
from paddleseg_ext.data.scale import Scale
from paddleseg_ext.data.sensors import SensorFormat
from paddleseg_ext.utils.errors import UserError


@dataclass(frozen=True, kw_only=True)
class Preprocess:
    """Converts raw values to a frame, optionally resizes it, and computes ``(frame / 255 - mean) / std``."""

    sensors: SensorFormat = field(default_factory=SensorFormat)
    scale: Scale = field(default_factory=Scale)
    mean: tuple[float, ...] = (0.5,)
    std: tuple[float, ...] = (0.5,)

    def __post_init__(self) -> None:
        for name in ("mean", "std"):
            object.__setattr__(self, name, _expand_to_channels(getattr(self, name), self.channels))

    @property
    def channels(self) -> int:
        """The network's input channels. With 1, a frame is grey repeated three times."""
        return self.sensors.channels

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Self:
        """Build it from the keys of ``to_dict``. ``transforms`` is those of ``Scale``, then ``Normalize``."""
        transforms = values.get("transforms", [{"type": "Normalize"}])
        if not transforms or transforms[-1].get("type") != "Normalize":
            raise UserError(
                f"val_dataset.transforms is {list(transforms)}, which an export could not repeat. "
                "Use Normalize, after at most one resize and one Padding."
            )
        return cls(
            sensors=SensorFormat.from_dict(values, channels=values.get("img_channels", 3)),
            scale=Scale.from_transforms(
                transforms[:-1], mode=values.get("scale_mode"), tile_size=values.get("tile_size")
            ),
            mean=tuple(transforms[-1].get("mean", [0.5])),
            std=tuple(transforms[-1].get("std", [0.5])),
        )

    def to_dict(self) -> dict[str, Any]:
        """Return YAML-safe values under the names that configs use."""
        values = {"img_channels": self.channels, **self.sensors.to_dict(), "transforms": self.to_transforms()}
        if self.scale.mode is not None:
            values["scale_mode"] = self.scale.mode
        if self.scale.tile_size is not None:
            values["tile_size"] = list(self.scale.tile_size)
        return values

    def to_transforms(self) -> list[dict[str, Any]]:
        """Return the resize, the padding and the normalisation in the form that PaddleSeg's tools read."""
        return [*self.scale.to_transforms(), {"type": "Normalize", "mean": list(self.mean), "std": list(self.std)}]

    def read(self, image: Path, second: Path | None = None) -> Array:
        """Read the frame in one file or two, without resizing it."""
        return self.sensors.read_frame(image, second)

    def get_input_size(self, width: int, height: int) -> tuple[int, int]:
        """Return the network's input width and height for a frame of ``width`` × ``height``."""
        return self.scale.get_input_size(width, height)

    def get_affine_parameters(self) -> tuple[Array, Array]:
        """Return the per-channel ``scale`` and ``offset`` for which normalization is ``frame * scale + offset``."""
        mean = np.array(self.mean)
        std = np.array(self.std)
        return (1 / (255 * std)).astype(np.float32), (-mean / std).astype(np.float32)

    def normalize(self, frame: Array) -> Array:
        """Return the normalized C×H×W float32 tensor of an H×W×C frame."""
        scale, offset = self.get_affine_parameters()
        tensor = frame[..., : self.channels].transpose(2, 0, 1).astype(np.float32, order="C")
        tensor *= scale[:, None, None]
        tensor += offset[:, None, None]
        return tensor


def _expand_to_channels(values: Sequence[float], channels: int) -> tuple[float, ...]:
    """Return one value for each channel. A one-channel network takes the mean of RGB's values."""
    if channels == 1 and len(values) == 3:
        return (round(math.fsum(values) / 3, 6),)
    if len(values) not in (1, channels):
        raise UserError(f"Normalize has {len(values)} values for {channels} channels. Give 1 or {channels}.")
    return tuple(float(value) for value in values) * (channels // len(values))
