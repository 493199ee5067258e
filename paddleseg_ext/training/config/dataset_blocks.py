"""A config's ``train_dataset`` and ``val_dataset`` blocks: the dataset that they refer to, and its metadata."""

import copy
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from paddleseg_ext.data.layouts import DatasetDirectory, open_dataset
from paddleseg_ext.data.sensors import SENSOR_KEYS
from paddleseg_ext.data.specification import measure_specification
from paddleseg_ext.evaluation.scoring import DatasetReference
from paddleseg_ext.training.config.accessors import get_channel_count, get_class_names
from paddleseg_ext.training.config.load import Config, iterate_components
from paddleseg_ext.training.dataset import SUPPORTED_ARGUMENTS
from paddleseg_ext.utils.errors import UserError

DATASET_BLOCKS = ("train_dataset", "val_dataset")
DATASET_METADATA_KEYS = ("class_names", *SENSOR_KEYS, "foreground_255")
PATH_KEYS = ("dataset_root", "train_path", "val_path", "test_path")


def get_dataset_reference(config: Config) -> DatasetReference:
    """Return the root and the list files of the config's dataset."""
    root = config["train_dataset"].get("dataset_root")
    lists = {
        split: Path(path)
        for block in DATASET_BLOCKS
        for split in ("train", "val", "test")
        if (path := config[block].get(f"{split}_path"))
    }
    return DatasetReference(root=None if root is None else Path(root), lists=lists)


def open_config_dataset(config: Config, source: object) -> DatasetDirectory:
    """Check the dataset blocks and open the dataset that they refer to. ``source`` names the config in errors."""
    reference = get_dataset_reference(config)
    if reference.root is None:
        raise UserError(f"{source} has no train_dataset.dataset_root. Add it, or pass `data`.")
    check_dataset_blocks(config, source)
    return open_dataset(reference.root, reference.lists)


def check_dataset_blocks(config: Config, source: object) -> None:
    """Raise a ``UserError`` for dataset settings that only PaddleSeg's own tools support."""
    for block in DATASET_BLOCKS:
        for key, supported_values in {"type": ("Dataset",), **SUPPORTED_ARGUMENTS}.items():
            value = config[block].get(key, supported_values[0])
            if value not in supported_values:
                raise UserError(
                    f"{source}: {block}.{key} must be {' or '.join(map(repr, supported_values))}, got {value!r}. "
                    "Change it, or use PaddleSeg's own tools through `paddleseg-ext run`."
                )
    if Path(config["val_dataset"].get("dataset_root", "")) != Path(config["train_dataset"]["dataset_root"]):
        raise UserError(f"{source}: train_dataset and val_dataset have different dataset_root. Use one directory.")


def replace_dataset_root(config: Config, root: Path, keep: Collection[str] = ()) -> Config:
    """Return a config for the dataset at ``root``, without the previous dataset's paths and metadata.

    Args:
        config: The config to copy.
        root: The new ``dataset_root``.
        keep: Dotted keys, such as ``train_dataset.class_names``, whose values stay.
    """
    config = copy.deepcopy(config)
    for block in DATASET_BLOCKS:
        removed_keys = {key for key in (*PATH_KEYS, *DATASET_METADATA_KEYS) if f"{block}.{key}" not in keep}
        remaining = {key: value for key, value in config[block].items() if key not in removed_keys}
        mode = block.removesuffix("_dataset")
        config[block] = remaining | {"type": "Dataset", "dataset_root": str(root), "mode": mode}
    return config


def replace_dataset_metadata(config: Config, *, class_names: Sequence[str], **metadata: Any) -> Config:
    """Return a config with ``class_names``, their count, and each value of ``metadata`` that is not None."""
    config = copy.deepcopy(config)
    values = {key: value for key, value in metadata.items() if value is not None}
    for block in DATASET_BLOCKS:
        config[block] |= {"num_classes": len(class_names), "class_names": list(class_names), **values}
    config["model"]["num_classes"] = len(class_names)
    for _, component in iterate_components([config["loss"], config["train_dataset"]["transforms"]]):
        if "num_classes" in component:
            component["num_classes"] = len(class_names)
    return config


def apply_dataset_specification(config: Config, dataset: DatasetDirectory, bit_depth: int | None = None) -> Config:
    """Return a config with the measured specification of ``dataset``, and with absolute dataset paths."""
    channel_count = get_channel_count(config)
    stated = {key: config["train_dataset"].get(key) for key in DATASET_METADATA_KEYS}
    stated |= {"img_channels": channel_count, "class_names": dataset.class_names or get_class_names(config)}
    measured = measure_specification(dataset, stated, bit_depth=bit_depth).to_dict()
    metadata = {key: value for key, value in measured.items() if key in DATASET_METADATA_KEYS}
    config = replace_dataset_metadata(config, **metadata, img_channels=channel_count)
    for block in DATASET_BLOCKS:
        config[block] |= {key: str(Path(config[block][key]).resolve()) for key in PATH_KEYS if config[block].get(key)}
    return config
