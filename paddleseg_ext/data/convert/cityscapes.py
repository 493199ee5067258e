"""Cityscapes' file names and classes. Each image has several masks, of which one holds class ids."""

import re
from collections.abc import Sequence
from pathlib import Path

from paddleseg_ext.data.class_file import IGNORE_NAME
from paddleseg_ext.data.convert.classes import ClassList
from paddleseg_ext.data.convert.roles import MASK, OTHER, RGB, ImageFile
from paddleseg_ext.data.paddleseg_layouts import CITYSCAPES_CLASSES

_MASK_STEM = re.compile(r"(?P<frame>.+)_(?P<quality>gtFine|gtCoarse)_(?P<kind>\w+)")
_IMAGE_SUFFIX = "_leftImg8bit"
_KINDS = ("labelTrainIds", "labelIds")  # In order of preference.
_LABEL_ID_COUNT = 34
# The 19 evaluated classes in the order of their train ids, each with its label id, from cityscapesScripts.
_LABEL_IDS = dict(zip(CITYSCAPES_CLASSES, (7, 8, 11, 12, 13, 17, *range(19, 29), 31, 32, 33), strict=True))
_NAME_BY_LABEL_ID = dict.fromkeys([*range(_LABEL_ID_COUNT), 255], IGNORE_NAME) | {
    label_id: name for name, label_id in _LABEL_IDS.items()
}
_CLASS_LISTS = {
    "labelTrainIds": ClassList(Path("Cityscapes' train ids"), tuple(_LABEL_IDS), {}, has_fixed_ids=True),
    "labelIds": ClassList(
        Path("Cityscapes' label ids"),
        tuple(_LABEL_IDS),
        {(label_id, label_id, label_id): name for label_id, name in _NAME_BY_LABEL_ID.items()},
        has_fixed_ids=True,
    ),
}


def assign_cityscapes_roles(files: Sequence[ImageFile]) -> list[ImageFile]:
    """Key Cityscapes' images and masks by their frame, and keep only the best mask of ids for each frame."""
    matches = [_MASK_STEM.fullmatch(file.path.stem) if "_gt" in file.path.name else None for file in files]
    if not any(matches):
        return list(files)
    best_ranks: dict[tuple[Path, str], tuple[bool, int]] = {}
    for file, match in zip(files, matches, strict=True):
        if match and (rank := _rank_mask(match)):
            best_ranks[file.root, match["frame"]] = min(rank, best_ranks.get((file.root, match["frame"]), rank))
    result = []
    for file, match in zip(files, matches, strict=True):
        if match is None and file.path.stem.endswith(_IMAGE_SUFFIX):
            result.append(file._replace(role=RGB, key=file.path.stem.removesuffix(_IMAGE_SUFFIX), context=()))
        elif match is None:
            result.append(file)
        elif (file.root, match["frame"]) not in best_ranks:
            result.append(file._replace(role=OTHER) if match["kind"].startswith("instance") else file)
        elif _rank_mask(match) == best_ranks[file.root, match["frame"]]:
            result.append(file._replace(role=MASK, key=match["frame"], context=()))
    return result


def get_cityscapes_classes(mask: Path) -> ClassList | None:
    """Return the 19 evaluated classes if ``mask`` has a Cityscapes name. Other label ids are ignored."""
    match = _MASK_STEM.fullmatch(mask.stem)
    return _CLASS_LISTS.get(match["kind"]) if match else None


def _rank_mask(match: re.Match[str]) -> tuple[bool, int] | None:
    """Return a key that is lowest for the preferred mask of a frame, or None for one that holds no class ids."""
    return (match["quality"] != "gtFine", _KINDS.index(match["kind"])) if match["kind"] in _KINDS else None
