"""Dataset blocks whose ``type`` names one dataset, such as ``Cityscapes``, in place of the generic ``Dataset``."""

import copy
from pathlib import Path
from typing import Any

from paddleseg import datasets
from paddleseg.cvlibs import manager

from paddleseg_ext.data.layouts import open_dataset
from paddleseg_ext.data.paddleseg_layouts import CITYSCAPES_CLASSES, PASCAL_VOC_CLASSES
from paddleseg_ext.training.config.dataset_blocks import DATASET_BLOCKS
from paddleseg_ext.training.config.load import Config
from paddleseg_ext.utils.errors import UserError, suggest_name

_CLASS_NAMES = {"Cityscapes": CITYSCAPES_CLASSES, "PascalVOC": PASCAL_VOC_CLASSES}
_ALTERNATIVES = "Pass the output of `paddleseg-ext convert` as `data`, or use `paddleseg-ext run`."


def convert_named_datasets(config: Config, source: object) -> Config:
    """Return a config in which ``Dataset`` replaces each named type, with that type's classes and channel count.

    Raises:
        UserError: If a type is not registered, or does not state its number of classes.
    """
    config = copy.deepcopy(config)
    for key, block in _list_named_blocks(config):
        dataset_class = _get_dataset_class(block, key, source)
        block.setdefault("num_classes", dataset_class.NUM_CLASSES)
        block.setdefault("img_channels", dataset_class.IMG_CHANNELS)
        block.setdefault("ignore_index", dataset_class.IGNORE_INDEX)
        if block["type"] in _CLASS_NAMES:
            block.setdefault("class_names", list(_CLASS_NAMES[block["type"]]))
        block |= {"type": "Dataset", "mode": key.removesuffix("_dataset")}
    return config


def check_named_dataset_files(config: Config, source: object) -> None:
    """Check that ``Dataset`` reads the same files in the same way as each named type whose ``dataset_root`` exists.

    Raises:
        UserError: If the type has a reader of its own, or lists other files.
    """
    for key, block in _list_named_blocks(config):
        root = block.get("dataset_root")
        if root is None or not Path(root).is_dir():  # PaddleSeg's classes would start a download.
            continue
        dataset_class = _get_dataset_class(block, key, source)
        location = f"{source}: {key}.type {block['type']}"
        if dataset_class.__getitem__ is not datasets.Dataset.__getitem__:
            raise UserError(f"{location} changes the images or masks of {root} as it reads them. {_ALTERNATIVES}")
        arguments: Config = {name: value for name, value in block.items() if name != "type"} | {"transforms": []}
        try:
            file_list = dataset_class(**arguments).file_list
        except (OSError, RuntimeError, TypeError, ValueError) as error:
            raise UserError(f"{location} cannot read {root}: {error}") from None
        split = key.removesuffix("_dataset")
        expected = {(Path(image), Path(mask or "")) for image, mask in file_list}
        actual = {(sample.image, sample.mask) for sample in open_dataset(Path(root)).get_split(split)}
        if actual != expected:
            raise UserError(
                f"{location} lists {len(expected)} frames, which are not the {len(actual)} of the {split} split of "
                f"{root}. Pass that directory as `data` to use its splits, or use PaddleSeg's tools with "
                "`paddleseg-ext run`."
            )


def _list_named_blocks(config: Config) -> list[tuple[str, Config]]:
    return [(key, config[key]) for key in DATASET_BLOCKS if config[key].get("type", "Dataset") != "Dataset"]


def _get_dataset_class(block: Config, key: str, source: object) -> Any:
    registry = manager.DATASETS.components_dict
    name = str(block["type"])
    if name not in registry:
        raise UserError(f"{source}: {key}.type is '{name}', which is not registered. {suggest_name(name, registry)}")
    for attribute in ("NUM_CLASSES", "IMG_CHANNELS", "IGNORE_INDEX"):
        if not hasattr(registry[name], attribute):
            raise UserError(f"{source}: {key}.type {name} has no {attribute}, which PaddleSeg requires. Add it.")
    return registry[name]
