"""The files of Cityscapes and Pascal VOC, in the directories that PaddleSeg's dataset classes read."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from paddleseg_ext.utils.files import read_lines

CITYSCAPES_CLASSES = (
    *("road", "sidewalk", "building", "wall", "fence", "pole", "traffic light", "traffic sign", "vegetation"),
    *("terrain", "sky", "person", "rider", "car", "truck", "bus", "train", "motorcycle", "bicycle"),
)
PASCAL_VOC_CLASSES = (
    *("background", "aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow"),
    *("diningtable", "dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa", "train", "tvmonitor"),
)
_CITYSCAPES_MASK_SUFFIX = "_gtFine_labelTrainIds.png"

PairReader = Callable[[], list[tuple[Path, Path]]]
"""Lists the image and the mask of each frame of a split."""


def find_cityscapes_splits(root: Path) -> dict[str, PairReader]:
    """Return a reader for each of train and val that has masks of train ids. The masks of test are not public."""
    return {
        split: partial(_list_cityscapes_pairs, root, split)
        for split in ("train", "val")
        if any((root / "gtFine" / split).glob(f"*/*{_CITYSCAPES_MASK_SUFFIX}"))
    }


def find_pascal_voc_splits(root: Path) -> dict[str, PairReader]:
    """Return a reader for each of train and val in ``root/VOC2012``. Train includes ``aug.txt``, if that exists."""
    return {
        split: partial(_list_pascal_voc_pairs, root / "VOC2012", split)
        for split in ("train", "val")
        if (root / "VOC2012/ImageSets/Segmentation" / f"{split}.txt").is_file()
    }


def _list_cityscapes_pairs(root: Path, split: str) -> list[tuple[Path, Path]]:
    pairs = []
    for image in sorted((root / "leftImg8bit" / split).glob("*/*_leftImg8bit.png")):
        mask_name = image.name.removesuffix("_leftImg8bit.png") + _CITYSCAPES_MASK_SUFFIX
        pairs.append((image, root / "gtFine" / split / image.parent.name / mask_name))
    return pairs


def _list_pascal_voc_pairs(directory: Path, split: str) -> list[tuple[Path, Path]]:
    list_directory = directory / "ImageSets/Segmentation"
    mask_directories = {list_directory / f"{split}.txt": directory / "SegmentationClass"}
    if split == "train" and (list_directory / "aug.txt").is_file():
        mask_directories[list_directory / "aug.txt"] = directory / "SegmentationClassAug"
    return [
        (directory / "JPEGImages" / f"{name}.jpg", mask_directory / f"{name}.png")
        for list_path, mask_directory in mask_directories.items()
        for _, name in read_lines(list_path)
    ]
