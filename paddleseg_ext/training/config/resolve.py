"""The sequences of steps that resolve a config: for a new run, for a resumed run, and for inference."""

import logging
from collections.abc import Sequence
from pathlib import Path

from paddleseg_ext.data.layouts import DatasetDirectory, Sample
from paddleseg_ext.data.scale import FIELD_OF_VIEW
from paddleseg_ext.data.sensors import SENSOR_KEYS
from paddleseg_ext.runs.run_directory import RunDirectory
from paddleseg_ext.runs.schema import Recipe
from paddleseg_ext.training.config.accessors import get_channel_count, get_class_names, get_specification, has_dataset
from paddleseg_ext.training.config.crop_limit import limit_crop
from paddleseg_ext.training.config.dataset_blocks import (
    DATASET_BLOCKS,
    DATASET_METADATA_KEYS,
    apply_dataset_specification,
    open_config_dataset,
    replace_dataset_metadata,
    replace_dataset_root,
)
from paddleseg_ext.training.config.fitting import apply_scale_keys, fit_to_data, has_scale_keys, replace_scale
from paddleseg_ext.training.config.load import (
    Config,
    UserKeys,
    apply_opts,
    check_config_structure,
    check_opts_hold,
    load_config,
    merge_configs,
    omit_keys,
)
from paddleseg_ext.training.config.named_datasets import check_named_dataset_files, convert_named_datasets
from paddleseg_ext.training.config.pretrained import replace_pretrained
from paddleseg_ext.training.config.recipe import convert_epochs_to_iters, find_user_keys, select_sensors
from paddleseg_ext.training.config.resolved import ResolvedConfig
from paddleseg_ext.utils.errors import UserError

logger = logging.getLogger(__name__)

_SCALE_KEYS = ("fit_to_data", "scale_mode", "input_size", "scale_factor")


def resolve_training_config(
    config: Config, recipe: Recipe, dataset: DatasetDirectory, train_samples: Sequence[Sample], process_count: int
) -> ResolvedConfig:
    """Resolve the config of a new run for its dataset.

    Args:
        config: The config with ``recipe`` applied, which refers to ``dataset``.
        recipe: The arguments of ``train``. No step changes a value that they set.
        dataset: Gives the classes and the value ranges.
        train_samples: Give the frame sizes and the length of an epoch.
        process_count: The number of training processes.
    """
    user_keys = find_user_keys(recipe)
    config = apply_dataset_specification(config, dataset, recipe.bit_depth)
    config = fit_to_data(config, train_samples, user_keys)
    config = limit_crop(config, train_samples, user_keys)
    config = convert_epochs_to_iters(config, len(train_samples), process_count)
    check_opts_hold(config, recipe.opts or ())
    return ResolvedConfig(config)


def resolve_resumed_config(run: RunDirectory, data: str | None) -> ResolvedConfig:
    """Return the stored config of ``run``. ``data`` is its dataset's new location, if that has moved."""
    config = run.read_config()
    check_config_structure(config, run.config_path)
    block = config["train_dataset"]
    if data and Path(data).resolve() != Path(block["dataset_root"]):
        config = replace_dataset_root(config, Path(data).resolve())
        config = replace_dataset_metadata(config, **{key: block.get(key) for key in DATASET_METADATA_KEYS})
    elif not has_dataset(config):
        raise UserError(f"The run's dataset is no longer at {block['dataset_root']}. Pass its location as `data`.")
    return ResolvedConfig(config)


def resolve_inference_config(
    weights: Path | None, config_name: str | None, opts: Sequence[str], data: Path | None, source: str
) -> ResolvedConfig:
    """Resolve the config for loading ``weights``, or for random weights if that is None.

    Args:
        weights: A weights file, inside or outside a run directory.
        config_name: A config file or a shipped config's name. By default the run's config.
        opts: Changes to the config, each as ``key=value``.
        data: For weights outside a run directory, the dataset that gives the classes.
        source: Names the config in errors.
    """
    run = None if weights is None else RunDirectory.find_containing(weights)
    if config_name is not None:
        config = load_config(config_name)
    elif run is not None:
        config = run.read_config()
    else:
        raise UserError(f"{weights} is not part of a run directory. Pass its config as `config`.")
    check_config_structure(config, source)
    if run is None:
        config = _apply_dataset(_convert_datasets(apply_opts(config, opts), data, source), data, source)
    elif config_name is None:
        config = apply_opts(config, opts)
    else:
        config = _inherit_from_run(_convert_datasets(config, data, source), run.read_config(), opts)
    return ResolvedConfig(_resolve_scale(replace_pretrained(config, None), weights, source))


def _convert_datasets(config: Config, data: Path | None, source: str) -> Config:
    """Return a config without named dataset types, and without a ``dataset_root`` that only such a type can read."""
    converted = convert_named_datasets(config, source)
    if data is None:
        try:
            check_named_dataset_files(config, source)
        except UserError as error:  # Prediction and export need no dataset.
            logger.warning("The config's dataset is not used. %s", error)
            for block in DATASET_BLOCKS:
                converted[block].pop("dataset_root", None)
    return converted


def _inherit_from_run(config: Config, run_config: Config, opts: Sequence[str]) -> Config:
    """Return ``config`` with ``opts``, and with the sensors, scale and dataset metadata that a run resolved."""
    config = select_sensors(config, second_sensor=get_channel_count(run_config) == 4)
    if any(config.get(key) for key in _SCALE_KEYS):
        val_transforms = {"val_dataset": {"transforms": run_config["val_dataset"]["transforms"]}}
        config = merge_configs(omit_keys(config, *_SCALE_KEYS), val_transforms)
        config = replace_scale(config, get_specification(run_config).preprocess.scale)
    config = apply_opts(config, opts)
    block = run_config["train_dataset"]
    if not has_dataset(config):
        config = replace_dataset_root(config, Path(block["dataset_root"]))
    return replace_dataset_metadata(config, **{key: block.get(key) for key in (*DATASET_METADATA_KEYS, "img_channels")})


def _apply_dataset(config: Config, data: Path | None, source: str) -> Config:
    """Return a config with the specification of ``data``, or of the config's own dataset if that exists."""
    class_names = get_class_names(config)
    if data is not None:
        sensor_keys = [f"{block}.{key}" for block in DATASET_BLOCKS for key in SENSOR_KEYS]
        config = replace_dataset_metadata(replace_dataset_root(config, data, keep=sensor_keys), class_names=class_names)
    if has_dataset(config):
        return apply_dataset_specification(config, open_config_dataset(config, source))
    return replace_dataset_metadata(config, class_names=class_names)


def _resolve_scale(config: Config, weights: Path | None, source: str) -> Config:
    """Return a config with a complete scale. Only a run's own config, without ``opts``, always has one."""
    is_scale_stated = has_scale_keys(config)
    config = apply_scale_keys(config)
    if weights is None:  # Random weights are only benchmarked, at the frame's own size.
        return config
    if config.get("fit_to_data") and not is_scale_stated:
        raise UserError(
            f"{source} chooses its frame size from the training data, and {weights} is outside its run directory. "
            "Pass the run's config.yml as `config`, or add fit_to_data=null to `opts` if the frames were not resized."
        )
    scale = get_specification(config).preprocess.scale
    if scale.mode is None or scale.size or scale.tile_size:
        return config
    if has_dataset(config):
        dataset = open_config_dataset(config, source)
        return fit_to_data(config, dataset.get_split(dataset.split_names[0]), UserKeys())
    if scale.mode == FIELD_OF_VIEW:
        raise UserError(
            f"{source} has scale_mode: field_of_view, and neither a run directory nor a dataset gives the size that "
            f"{weights} was trained at. Pass its dataset as `data`, or add input_size=WIDTH,HEIGHT to `opts`, or "
            "scale_mode=null for no resize."
        )
    return config
