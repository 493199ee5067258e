"""Dataset layouts: the class names and each split's files in a dataset directory."""

import logging
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, Field, ValidationError

from paddleseg_ext.data.class_file import CLASS_FILES, DRAWN_CLASSES_FILE, is_background, read_class_file
from paddleseg_ext.data.images import is_image
from paddleseg_ext.data.lists import read_class_names, read_rows
from paddleseg_ext.data.paddleseg_layouts import (
    CITYSCAPES_CLASSES,
    PASCAL_VOC_CLASSES,
    PairReader,
    find_cityscapes_splits,
    find_pascal_voc_splits,
)
from paddleseg_ext.data.registration.rig import Rig
from paddleseg_ext.utils.errors import UserError, suggest_name
from paddleseg_ext.utils.files import check_format_version, read_json, read_lines

logger = logging.getLogger(__name__)

DATASET_FILE = "dataset.json"  # Written by `convert`, and optional.
DATASET_FORMAT_VERSION = 1
RIG_DATASET_FORMAT_VERSION = 2  # Of a dataset with a rig, which a reader of version 1 would take for aligned pairs.

MFNET_CLASSES = ("unlabeled", "car", "person", "bike", "curve", "car_stop", "guardrail", "color_cone", "bump")
PST900_CLASSES = ("background", "fire_extinguisher", "backpack", "hand_drill", "survivor")
FMB_CLASSES = (
    *("background", "road", "sidewalk", "building", "lamp", "sign", "vegetation", "sky"),
    *("person", "car", "truck", "bus", "motorcycle", "bicycle", "pole"),
)
# Name, classes, and the directories of RGB, second sensor and masks under each split's directory.
_DIRECTORY_LAYOUTS = (
    ("PST900", PST900_CLASSES, ("rgb", "thermal", "labels")),
    ("PST900", PST900_CLASSES, ("rgb", "thermal_raw", "labels")),
    ("MSRS", MFNET_CLASSES, ("vi", "ir", "Segmentation_labels")),
    ("FMB", FMB_CLASSES, ("Visible", "Infrared", "Label")),
)
_PADDLESEG_LAYOUTS = (
    ("Cityscapes", CITYSCAPES_CLASSES, find_cityscapes_splits),
    ("Pascal VOC", PASCAL_VOC_CLASSES, find_pascal_voc_splits),
)
TIMES_OF_DAY = ("day", "night")
_SPLITS = ("train", "val", "test")
_LIST_NAME = re.compile(r"(train|val|test)(?:_list)?\.txt|((?:val|test)_.+)\.txt", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Sample:
    """The files of one labelled frame. A four-channel ``image`` holds the second sensor itself."""

    image: Path
    mask: Path
    second: Path | None = None


class _DatasetMetadata(BaseModel):
    """The schema of ``dataset.json``."""

    format_version: int
    seed: int | None = None
    ratio: list[float] | None = None
    source_255: Literal["foreground", "ignore"] | None = None
    bit_depth: int | None = Field(None, ge=8, le=16)
    rig: dict[str, Any] | None = None
    source_classes: list[str] | None = None
    class_map: dict[str, str] | None = None


@dataclass
class DatasetDirectory:
    """A dataset on disk. Each split's list is read on first use."""

    root: Path
    layout: str
    class_names: tuple[str, ...] | None
    readers: dict[str, Callable[[], list[Sample]]] = field(default_factory=dict, repr=False)
    read_list: Callable[[Path], list[Sample]] | None = field(default=None, repr=False)
    excluded_counts: dict[str, int] = field(default_factory=dict)
    """For each split, how many frames are left out because the model was trained on them."""
    has_implicit_val: bool = False

    @property
    def split_names(self) -> list[str]:
        """The splits: train, val and test first, then the others in alphabetical order."""
        standard_names = [name for name in _SPLITS if name in self.readers]
        return standard_names + sorted(self.readers.keys() - set(_SPLITS))

    def get_split(self, name: str) -> list[Sample]:
        """Return the samples of the split ``name``.

        Raises:
            UserError: If the split does not exist, is empty, or has an invalid list.
        """
        if name not in self.readers and self.read_list and (self.root / f"{name}.txt").is_file():
            self.readers[name] = cache(partial(self.read_list, self.root / f"{name}.txt"))
        if name not in self.readers:
            raise UserError(f"{self.root} has no split '{name}' ({name}.txt). {suggest_name(name, self.readers)}")
        if not (samples := self.readers[name]()):
            raise UserError(f"The split '{name}' of {self.root} lists no frames. Add some, or delete {name}.txt.")
        return samples

    def get_time_of_day_samples(self, split: str, time: str) -> list[Sample]:
        """Return the samples of ``split`` at ``time``, one of ``TIMES_OF_DAY``, by a list or by their file names."""
        if f"{split}_{time}" in self.readers:
            return self.get_split(f"{split}_{time}")
        has_time_suffixes = self.layout in ("MFNet", "MSRS") and split in _SPLITS
        return _select_time_of_day(time, partial(self.get_split, split)) if has_time_suffixes else []


def open_dataset(root: Path, lists: Mapping[str, Path] | None = None) -> DatasetDirectory:
    """Open a dataset in the list layout, or in that of MFNet, PST900, MSRS, FMB, Cityscapes or Pascal VOC.

    Args:
        root: The dataset directory.
        lists: List files by split name, which override ``root/SPLIT.txt``.

    Returns:
        The dataset. If it has train and no val, ``split_validation_set`` provides one.

    Raises:
        UserError: If ``root`` has none of these layouts, or an invalid ``labels.txt`` or ``dataset.json``.
    """
    if not root.is_dir():
        raise UserError(f"The dataset directory {root} does not exist. Correct the path.")
    read_dataset_metadata(root)
    list_paths = _find_list_files(root) | dict(lists or {})
    dataset = _open_list_layout(root, list_paths) if list_paths else _open_directory_layout(root)
    if class_file := _find_class_file(root):
        dataset.class_names = read_class_names(class_file)
    for name in [name for name in dataset.readers if name.rpartition("_")[2] in TIMES_OF_DAY]:
        if name in list_paths and not read_lines(list_paths[name]):  # A set that is all day or all night.
            del dataset.readers[name]
    if "train" in dataset.readers and "val" not in dataset.readers:
        get_train_and_val = cache(partial(split_validation_set, root, dataset.readers["train"]))
        dataset.readers |= {"train": lambda: get_train_and_val()[0], "val": lambda: get_train_and_val()[1]}
        dataset.has_implicit_val = True
    return dataset


def read_dataset_metadata(root: Path) -> dict[str, Any]:
    """Return the validated contents of ``root/dataset.json``, or an empty dict if ``convert`` did not write one.

    Raises:
        UserError: If the file has a later format version or an invalid value.
    """
    path = root / DATASET_FILE
    metadata = read_json(path) if path.is_file() else None
    if not isinstance(metadata, dict) or "format_version" not in metadata:
        return {}
    check_format_version(metadata["format_version"], RIG_DATASET_FORMAT_VERSION, path)
    try:
        return _DatasetMetadata.model_validate(metadata).model_dump(exclude_unset=True)
    except ValidationError as error:
        detail = error.errors()[0]
        raise UserError(
            f"{path} has an invalid {detail['loc'][0]}: {detail['msg']}, got {detail['input']!r}. Correct the value."
        ) from None


def read_dataset_rig(root: Path) -> Rig | None:
    """Return the rig in ``root/dataset.json``, or None if the dataset's sensors are aligned.

    Raises:
        UserError: If the file or its rig is invalid.
    """
    values = read_dataset_metadata(root).get("rig")
    return None if values is None else Rig.from_dict(values, root / DATASET_FILE)


def sample_evenly[Item](items: Sequence[Item], count: int) -> list[Item]:
    """Return ``min(count, len(items))`` evenly spaced elements of ``items``, starting at index 0."""
    count = min(count, len(items))
    return [items[index * len(items) // count] for index in range(count)]


def index_images_by_stem(directory: Path) -> dict[str, Path]:
    """Return the images directly in ``directory`` by stem, sorted.

    Raises:
        UserError: If two images have the same stem.
    """
    paths: dict[str, Path] = {}
    for path in sorted(filter(is_image, directory.iterdir())):
        if paths.setdefault(path.stem, path) != path:
            raise UserError(f"{paths[path.stem]} and {path} differ only in their suffix. Remove or rename one.")
    return paths


def parse_time_suffix(image: Path) -> str | None:
    """Return the time of day in one of MFNet's and MSRS's file names, such as 00001D and 00002N."""
    match = re.fullmatch(r"\d+([DN])(_flip)?", image.stem)
    return {"D": "day", "N": "night"}[match[1]] if match else None


def _find_class_file(root: Path) -> Path | None:
    """Return ``labels.txt``, or else another tool's class file, unless that may omit the masks' background."""
    paths = (root / name for name in ("labels.txt", *CLASS_FILES))
    path = next(filter(Path.is_file, paths), None)
    if path is None or path.name != DRAWN_CLASSES_FILE:
        return path
    class_file = read_class_file(path)
    if class_file.has_ids or any(map(is_background, class_file.names)):
        return path
    logger.warning(
        "%s has no ids and no background, so it is not read. If its first class has the id 0, rename it to labels.txt.",
        path,
    )
    return None


def _find_list_files(root: Path) -> dict[str, Path]:
    """Return each split's list file. Of two for one split, such as train.txt and train_list.txt, the first by name."""
    list_paths = {}
    for path in sorted(root.iterdir(), reverse=True):
        if match := _LIST_NAME.fullmatch(path.name):
            split = match[1].lower() if match[1] else match[2]
            list_paths[split] = path
    return list_paths


def _open_list_layout(root: Path, lists: Mapping[str, Path]) -> DatasetDirectory:
    first_lines = read_lines(lists.get("train") or lists.get("val") or lists[min(lists)])[:1]
    has_bare_names = any("." not in line for _, line in first_lines)
    is_mfnet = has_bare_names and (root / "images").is_dir() and (root / "labels").is_dir()
    dataset = DatasetDirectory(root, "MFNet", MFNET_CLASSES) if is_mfnet else DatasetDirectory(root, "list", None)
    read_list = partial(_read_bare_names if is_mfnet else _read_list, root)
    dataset.read_list = read_list
    dataset.readers = {name: cache(partial(read_list, path)) for name, path in lists.items()}
    return dataset


def _read_list(root: Path, path: Path) -> list[Sample]:
    samples = []
    for line_number, files in read_rows(path, root):
        if len(files) not in (2, 3):
            noun = "file" if len(files) == 1 else "files"
            raise UserError(
                f"{path}, line {line_number} names {len(files)} {noun}. "
                "Write 'image mask' or 'image second_image mask'."
            )
        samples.append(Sample(files[0], files[-1], files[1] if len(files) == 3 else None))
    return samples


def _read_bare_names(root: Path, path: Path) -> list[Sample]:
    image_directory = root / "images"
    mask_directory = root / "labels"
    image_files = index_images_by_stem(image_directory)
    mask_files = index_images_by_stem(mask_directory)
    listed_names = [name for _, name in read_lines(path)]
    names = [name for name in listed_names if name in image_files or not name.endswith("_flip")]
    if len(names) < len(listed_names):
        logger.warning(
            f"{path.name} lists {len(listed_names) - len(names)} '_flip' names that have no file. They are left out."
        )
    return [
        Sample(
            image_files.get(name, image_directory / f"{name}.png"), mask_files.get(name, mask_directory / f"{name}.png")
        )
        for name in names
    ]


def _open_directory_layout(root: Path) -> DatasetDirectory:
    for layout, class_names, subdirectories in _DIRECTORY_LAYOUTS:
        readers: dict[str, Callable[[], list[Sample]]] = {
            split: cache(partial(_read_directories, *(root / split / subdirectory for subdirectory in subdirectories)))
            for split in _SPLITS
            if all((root / split / subdirectory).is_dir() for subdirectory in subdirectories)
        }
        if layout == "MSRS" and "test" in readers:
            times = set(map(parse_time_suffix, (root / "test" / subdirectories[0]).iterdir()))
            for time in filter(times.__contains__, TIMES_OF_DAY):
                readers[f"test_{time}"] = partial(_select_time_of_day, time, readers["test"])
        if readers:
            return DatasetDirectory(root, layout, class_names, readers)
    for layout, layout_classes, find_splits in _PADDLESEG_LAYOUTS:
        readers = {split: cache(partial(_read_pairs, list_pairs)) for split, list_pairs in find_splits(root).items()}
        if readers:
            return DatasetDirectory(root, layout, layout_classes, readers)
    raise UserError(
        f"{root} is not a dataset: it has no train.txt or val.txt, and is not laid out as PST900, MSRS, FMB, "
        "Cityscapes or Pascal VOC. Make one from annotations or directories of images and masks with "
        "`paddleseg-ext convert`."
    )


def _read_pairs(list_pairs: PairReader) -> list[Sample]:
    return [Sample(image, mask) for image, mask in list_pairs()]


def _read_directories(image_directory: Path, second_directory: Path, mask_directory: Path) -> list[Sample]:
    second_files = index_images_by_stem(second_directory)
    mask_files = index_images_by_stem(mask_directory)
    return [
        Sample(
            path,
            mask_files.get(stem, mask_directory / f"{stem}.png"),
            second_files.get(stem, second_directory / path.name),
        )
        for stem, path in index_images_by_stem(image_directory).items()
    ]


def _select_time_of_day(time: str, read_samples: Callable[[], list[Sample]]) -> list[Sample]:
    return [sample for sample in read_samples() if parse_time_suffix(sample.image) == time]


def split_validation_set(root: Path, read_train: Callable[[], list[Sample]]) -> tuple[list[Sample], list[Sample]]:
    """Hold out a tenth of train as val, in blocks of consecutive names so that a video's frames mostly stay together.

    Args:
        root: The dataset directory, for messages.
        read_train: Returns the training samples.

    Returns:
        The remaining training samples and the validation samples, which depend on the image paths alone.

    Raises:
        UserError: If there are fewer than two images.
    """
    samples = read_train()
    image_paths = sorted({sample.image for sample in samples})
    if len(image_paths) < 2:
        raise UserError(f"{root} has no val split and too few frames to set one aside. Add val.txt.")
    blocks = np.array_split(np.arange(len(image_paths)), min(len(image_paths), 50))
    val_block_indices = np.random.RandomState(0).permutation(len(blocks))[: max(1, round(len(blocks) / 10))]
    val_paths = {image_paths[index] for block_index in val_block_indices for index in blocks[block_index]}
    val_samples = [sample for sample in samples if sample.image in val_paths]
    logger.warning(
        f"{root} has no val split, so {len(val_samples)} of its {len(samples)} training frames are set aside as val, "
        "the same ones while train stays the same."
    )
    return [sample for sample in samples if sample.image not in val_paths], val_samples
