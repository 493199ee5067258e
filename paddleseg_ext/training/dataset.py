"""The component ``Dataset``: PaddleSeg's interface, with this package's layouts, readers and second sensor."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import paddle
from paddleseg import datasets
from paddleseg.transforms import Normalize, functional

from paddleseg_ext.data.augment import Transform
from paddleseg_ext.data.frame_source import FrameSource
from paddleseg_ext.data.layouts import Sample, open_dataset
from paddleseg_ext.data.masks import IGNORE_INDEX
from paddleseg_ext.data.preprocess import Preprocess
from paddleseg_ext.data.specification import DatasetSpecification, measure_specification
from paddleseg_ext.data.training_frames import select_training_samples
from paddleseg_ext.training.device_input import split_channels
from paddleseg_ext.training.loader_resources import choose_cache_bytes
from paddleseg_ext.utils.errors import UserError

__all__ = ["Dataset", "SampleDataset"]

Data = dict[str, Any]

# With any other value of these arguments, the constructor returns an instance of PaddleSeg's own class.
SUPPORTED_ARGUMENTS = {"mode": ("train", "val"), "img_channels": (3, 1, 4), "ignore_index": (IGNORE_INDEX,)}
_COLOR_TRANSFORMS = ("RandomDistort", "RandomBlur", "RandomNoise")
_EIGHT_BIT_TRANSFORMS = ("RandomAffine", "ScalePadding")


class SampleDataset(paddle.io.Dataset):
    """The items of ``samples`` in PaddleSeg's format.

    Args:
        samples: The samples of one epoch. One may occur several times.
        specification: The specification with which they are read.
        transforms: PaddleSeg's transforms or this package's.
        mode: ``train`` also transforms the labels, and caches the decoded frames.
        edge: Whether a training item has the ``edge`` map of its label.
        normalize: With False, a final ``Normalize`` is left to the caller, and 8-bit images stay uint8.
        source_options: Keyword arguments of ``FrameSource``.

    Attributes:
        preprocess: Holds the final ``Normalize``, or is None if the transforms end otherwise.
    """

    def __init__(
        self,
        samples: Sequence[Sample],
        specification: DatasetSpecification,
        transforms: Sequence[Callable[[Data], Data]],
        *,
        mode: str = "train",
        edge: bool = False,
        normalize: bool = True,
        source_options: Mapping[str, Any],
    ) -> None:
        super().__init__()
        self.file_list = list(samples)
        self.specification = specification
        self.mode = mode
        self.edge = edge
        self.normalize = normalize
        self.num_classes = specification.num_classes
        self.ignore_index = IGNORE_INDEX
        cache_bytes = choose_cache_bytes() if mode == "train" else 0
        self.source = FrameSource(self.file_list, specification, cache_bytes=cache_bytes, **source_options)
        self.transform_list = list(transforms)
        self.preprocess: Preprocess | None = None
        if self.transform_list and type(self.transform_list[-1]) is Normalize:
            last_transform: Any = self.transform_list.pop()
            mean = tuple(np.ravel(last_transform.mean).tolist())
            std = tuple(np.ravel(last_transform.std).tolist())
            self.preprocess = replace(self.specification.preprocess, mean=mean, std=std)
        for name in map(_get_upstream_name, self.transform_list):
            if specification.channels == 4 and name in _EIGHT_BIT_TRANSFORMS:
                raise UserError(f"The transform {name} corrupts the second sensor. Use RandomScaleCrop in its place.")

    def __len__(self) -> int:
        return len(self.file_list)

    def __getitem__(self, index: int) -> Data:
        frame, mask = self.source(index)
        is_training = self.mode == "train"
        data: Data = {"img": frame, "label": mask, "trans_info": [], "gt_fields": ["label"] if is_training else []}
        for transform in self.transform_list:
            data = apply_transform(transform, data)
        if self.preprocess and self.normalize:
            image = self.preprocess.normalize(data["img"])
        else:
            image = split_channels(data["img"], self.specification.channels)
        if not is_training:
            return data | {"img": image, "label": mask[None].copy()}
        item = {key: value for key, value in data.items() if key not in ("trans_info", "gt_fields")} | {"img": image}
        if self.edge:
            item["edge"] = functional.mask_to_binary_edge(data["label"], radius=2, num_classes=self.num_classes)
        return item


class Dataset(SampleDataset):
    """A dataset with PaddleSeg's arguments. ``img_channels: 4`` reads a second sensor, and list paths are optional.

    Args:
        class_names: For a dataset that has no ``labels.txt``.
        image_range, second_range: The raw values of a wide first or second sensor that become 0 and 255. By default
            measured on the training split.
        rig: The keys of a ``rig.yaml``. By default those of the dataset's ``dataset.json``.
        foreground_255: Whether 255 is class 1 instead of the ignore value. By default decided from the masks.
        frame_size, frame_factor, short_side, rare_frames, rare_pastes: For training; see ``FrameSource``.
    """

    def __init__(
        self,
        mode: str,
        dataset_root: str,
        transforms: Sequence[Callable[[Data], Data]],
        num_classes: int,
        img_channels: int = 3,
        train_path: str | None = None,
        val_path: str | None = None,
        test_path: str | None = None,
        separator: str = " ",
        ignore_index: int = IGNORE_INDEX,
        edge: bool = False,
        class_names: Sequence[str] | None = None,
        image_range: Sequence[float] | None = None,
        second_range: Sequence[float] | None = None,
        foreground_255: bool | None = None,
        frame_size: Sequence[int] | None = None,
        frame_factor: float | None = None,
        short_side: int | None = None,
        rare_frames: float = 0.0,
        rare_pastes: float = 0.0,
        rig: Mapping[str, Any] | None = None,
    ) -> None:
        lists = {split: Path(path) for split, path in (("train", train_path), ("val", val_path)) if path}
        dataset = open_dataset(Path(dataset_root), lists)
        samples = select_training_samples(dataset) if mode == "train" else dataset.get_split(mode)
        stated = {
            "class_names": class_names or range(num_classes),
            "img_channels": img_channels,
            "image_range": image_range,
            "second_range": second_range,
            "rig": rig,
            "foreground_255": foreground_255,
        }
        specification = measure_specification(replace(dataset, class_names=None), stated)
        options: dict[str, Any] = {
            "frame_size": frame_size,
            "frame_factor": frame_factor,
            "short_side": short_side,
            "rare_frames": rare_frames,
            "rare_pastes": rare_pastes,
        }
        if mode != "train" and any(options.values()):
            raise UserError(f"{', '.join(options)} would change the metrics. Keep them in train_dataset.")
        super().__init__(samples, specification, transforms, mode=mode, edge=edge, source_options=options)
        self.num_classes = num_classes

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        if any(kwargs.get(key, values[0]) not in values for key, values in SUPPORTED_ARGUMENTS.items()):
            return datasets.Dataset(*args, **kwargs)
        return super().__new__(cls)


def _get_upstream_name(transform: object) -> str | None:
    """Return the class name of one of PaddleSeg's own transforms, or None for any other."""
    return type(transform).__name__ if type(transform).__module__.startswith("paddleseg.") else None


def apply_transform(transform: Callable[[Data], Data], data: Data) -> Data:
    """Apply ``transform`` to ``data``. Any but a ``Transform`` gets float32, and PaddleSeg's color transforms RGB."""
    if isinstance(transform, Transform):
        return transform(data)
    frame = data["img"].astype(np.float32)
    if frame.shape[2] == 4 and _get_upstream_name(transform) in _COLOR_TRANSFORMS:
        frame[..., :3] = transform(data | {"img": frame[..., :3].copy()})["img"]
        return data | {"img": frame}
    return transform(data | {"img": frame, "label": data["label"].copy()})  # Some modify the cached mask.
