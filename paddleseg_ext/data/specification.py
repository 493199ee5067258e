"""The specification of a dataset: what its frames and masks mean, decided once and carried into runs and exports."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from pathlib import Path
from typing import Any, Self

import numpy as np

from paddleseg_ext.data.class_mapping import ClassMapping
from paddleseg_ext.data.images import Array, DecodedImage, apply_exif_orientation, decode_image, read_image
from paddleseg_ext.data.layouts import DatasetDirectory, Sample, read_dataset_metadata, read_dataset_rig, sample_evenly
from paddleseg_ext.data.lists import check_class_names
from paddleseg_ext.data.masks import IGNORE_INDEX, is_255_foreground, read_mask
from paddleseg_ext.data.preprocess import Preprocess
from paddleseg_ext.data.raw_values import is_full_scale
from paddleseg_ext.data.registration.rig import Rig, RigLike
from paddleseg_ext.data.sensors import SensorFormat, has_fourth_channel, measure_sensor_format
from paddleseg_ext.utils.errors import UserError

logger = logging.getLogger(__name__)

_SENSOR_VOTE_COUNT = 5


@dataclass(frozen=True, kw_only=True)
class DatasetSpecification:
    """A dataset's classes, channels, value ranges, rig and scale. Configs and ``deploy.yaml`` store its keys.

    Attributes:
        class_names: In the order of the ids.
        preprocess: The conversion from raw values to the network's input.
        foreground_255: Whether 255 in a mask is class 1, instead of the ignore value.
        source_classes: If classes are merged, each class of the masks in order of id, with its one of ``class_names``.
    """

    class_names: tuple[str, ...]
    preprocess: Preprocess = field(default_factory=Preprocess)
    foreground_255: bool = False
    source_classes: tuple[tuple[str, str], ...] = ()

    @property
    def num_classes(self) -> int:
        return len(self.class_names)

    @property
    def channels(self) -> int:
        return self.preprocess.channels

    @property
    def mask_class_names(self) -> tuple[str, ...]:
        """The classes of the mask files, before any are merged."""
        return tuple(name for name, _ in self.source_classes) or self.class_names

    @property
    def merged_ids(self) -> list[int]:
        """The class id of each of ``source_classes``."""
        return [self.class_names.index(target) for _, target in self.source_classes]

    @classmethod
    def from_dict(cls, values: Mapping[str, Any], source: object) -> Self:
        """Build it from the keys of ``to_dict``, ignoring others. ``source`` names ``values`` in messages."""
        return cls(
            class_names=check_class_names([str(name) for name in values["class_names"]], source),
            preprocess=Preprocess.from_dict(values),
            foreground_255=bool(values.get("foreground_255")),
            source_classes=tuple((name, target) for name, target in values.get("source_classes") or ()),
        )

    def to_dict(self) -> dict[str, Any]:
        """Return YAML-safe values under the names that configs use."""
        merged = {"source_classes": list(map(list, self.source_classes))} if self.source_classes else {}
        return {
            "class_names": list(self.class_names),
            **merged,
            "foreground_255": self.foreground_255,
            **self.preprocess.to_dict(),
        }

    def read_sample(self, sample: Sample) -> tuple[Array, Array]:
        """Read a sample's frame and its mask, both at the frame's own size."""
        decoded = decode_image(sample.image)
        frame = self.preprocess.sensors.read_frame(sample.image, sample.second, decoded=decoded)
        mask = read_mask(sample.mask, len(self.mask_class_names), foreground_255=self.foreground_255)
        if self.source_classes:
            lookup_table = np.full(256, IGNORE_INDEX, np.uint8)
            lookup_table[: len(self.source_classes)] = self.merged_ids
            mask = lookup_table[mask]
        return frame, align_mask(mask, decoded, sample.mask, sample.image)

    def merge_classes(self, mapping: ClassMapping) -> Self:
        """Return the specification of the merged classes, which reads the same masks.

        Raises:
            UserError: If ``mapping`` has an unknown class, or leaves fewer than two.
        """
        if not mapping:
            return self
        mapping.check_names(self.class_names)
        return replace(
            self,
            class_names=check_class_names(mapping.map_names(self.class_names), "The result of `map`"),
            source_classes=tuple((name, mapping.get_target(name)) for name in self.class_names),
        )

    def with_bit_depth(self, bit_depth: int | None) -> Self:
        """Return the specification for a first sensor of ``bit_depth`` bits. None changes nothing."""
        if bit_depth is None:
            return self
        return self._with_sensors(self.preprocess.sensors.with_bit_depth(bit_depth))

    def with_rig(self, rig: RigLike | None) -> Self:
        """Return the specification for the cameras of ``rig``, a ``Rig`` or its file. None changes nothing."""
        return self if rig is None else self._with_sensors(self.preprocess.sensors.with_rig(rig))

    def replace_rig(self, rig: Rig | None) -> Self:
        """Return the specification with ``rig``, where None stands for aligned sensors."""
        return self._with_sensors(replace(self.preprocess.sensors, rig=rig))

    def _with_sensors(self, sensors: SensorFormat) -> Self:
        return replace(self, preprocess=replace(self.preprocess, sensors=sensors))

    def check_classes(self, dataset: DatasetDirectory) -> None:
        """Raise a ``UserError`` if the class names of ``dataset`` are neither these nor those before merging."""
        if dataset.class_names == self.class_names:
            return
        names = zip_longest(dataset.class_names or self.mask_class_names, self.mask_class_names)
        for index, (dataset_name, model_name) in enumerate(names):
            if dataset_name != model_name:
                raise UserError(
                    f"The classes of {dataset.root} differ from the model's: id {index} is {dataset_name!r} in the "
                    f"dataset and {model_name!r} in the model. Use a dataset whose labels.txt lists: "
                    f"{', '.join(self.mask_class_names)}."
                )

    def adapt_to(self, dataset: DatasetDirectory, bit_depth: int | None = None) -> Self:
        """Return the specification that reads another dataset's files as frames and ids of this one.

        Args:
            dataset: The other dataset.
            bit_depth: Its first sensor's. By default the stored one, unless this specification has a measured range.
        """
        adapted = replace(self, source_classes=()) if dataset.class_names == self.class_names else self
        adapted = replace(adapted, foreground_255=decide_foreground_255(dataset, len(adapted.mask_class_names)))
        if self.channels == 4:
            adapted = adapted.replace_rig(read_dataset_rig(dataset.root))
        image_range = self.preprocess.sensors.image_range
        if bit_depth is None and (image_range is None or is_full_scale(image_range)):
            bit_depth = read_dataset_metadata(dataset.root).get("bit_depth")
        return adapted.with_bit_depth(bit_depth)


def measure_specification(
    dataset: DatasetDirectory, stated: Mapping[str, Any] | None = None, *, bit_depth: int | None = None
) -> DatasetSpecification:
    """Decide a dataset's specification from its files.

    Args:
        dataset: Its own class names take precedence over stated ones.
        stated: Keys of ``DatasetSpecification.to_dict`` that are already decided. None stands for undecided.
        bit_depth: The first sensor's. By default the one that ``convert`` stored, or else measured.

    Raises:
        UserError: If there are no class names, or a stated value is invalid.
    """
    values = {key: value for key, value in (stated or {}).items() if value is not None}
    if dataset.class_names is not None:
        values["class_names"] = dataset.class_names
    if "class_names" not in values:
        raise UserError(
            f"{dataset.root} has no labels.txt. Write its class names there, one a line, in the order of the ids."
        )
    if "img_channels" not in values:
        values["img_channels"] = 4 if has_second_sensor(dataset) else 3
    if "foreground_255" not in values:
        values["foreground_255"] = decide_foreground_255(dataset, len(values["class_names"]))
    if bit_depth is None and "image_range" not in values:
        bit_depth = read_dataset_metadata(dataset.root).get("bit_depth")
    if "rig" not in values and (rig := read_dataset_rig(dataset.root)):
        values["rig"] = rig.to_dict()
    samples = list(_iterate_samples(dataset, ["train"])) or list(_iterate_samples(dataset, dataset.split_names))
    files = [(sample.image, sample.second) for sample in samples]
    sensors = measure_sensor_format(files, channels=values["img_channels"], bit_depth=bit_depth, stated=values)
    return DatasetSpecification.from_dict(values | sensors.to_dict(), dataset.root)


def align_mask(mask: Array, decoded: DecodedImage, mask_path: Path, image_path: Path) -> Array:
    """Return ``mask`` in the orientation of the image after its EXIF orientation is applied.

    Raises:
        UserError: If its size matches neither the stored nor the oriented image.
    """
    stored_shape = decoded.pixels.shape[:2]
    oriented_shape = stored_shape[::-1] if decoded.orientation >= 5 else stored_shape
    if mask.shape == oriented_shape:
        return mask
    if mask.shape == stored_shape:  # Labelled in a tool that ignores EXIF.
        return apply_exif_orientation(mask, decoded.orientation)
    raise UserError(
        f"{mask_path} is {mask.shape[1]}×{mask.shape[0]}, but its image {image_path} is "
        f"{oriented_shape[1]}×{oriented_shape[0]}. Export the mask at the image's size."
    )


def has_second_sensor(dataset: DatasetDirectory) -> bool:
    """Return whether a list names second files, or most images have a fourth channel other than an opaque alpha."""
    samples = list(_iterate_samples(dataset, dataset.split_names))
    if any(sample.second for sample in samples):
        return True
    votes = []
    for sample in sample_evenly(samples, _SENSOR_VOTE_COUNT):
        with suppress(UserError):
            votes.append(has_fourth_channel(read_image(sample.image)))
    return sum(votes) > len(votes) / 2


def decide_foreground_255(dataset: DatasetDirectory, num_classes: int) -> bool:
    """Return whether 255 is class 1 in the masks of ``dataset``, and log a warning if it is."""
    mask_paths = (sample.mask for sample in _iterate_samples(dataset, dataset.split_names))
    is_foreground = is_255_foreground(mask_paths, num_classes)
    if is_foreground:
        logger.warning("There are two classes and no mask holds a 1, so 255 is read as the foreground, class 1.")
    return is_foreground


def _iterate_samples(dataset: DatasetDirectory, splits: Sequence[str]) -> Iterator[Sample]:
    """Yield the samples of ``splits``, skipping an invalid list. The caller that needs that split reports it."""
    for name in splits:
        with suppress(UserError):
            yield from dataset.get_split(name)
