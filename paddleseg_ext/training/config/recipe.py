"""Applying the arguments of ``train`` to a config, before the dataset is known."""

import copy
import logging
import math
from collections.abc import Sequence

from paddleseg_ext.runs.schema import Recipe
from paddleseg_ext.training.config.accessors import get_crop_size
from paddleseg_ext.training.config.load import (
    Config,
    UserKeys,
    apply_opts,
    check_config_structure,
    has_legacy_schedule,
    iterate_components,
    list_user_file_keys,
    load_config,
    merge_configs,
    omit_keys,
)
from paddleseg_ext.training.config.named_datasets import check_named_dataset_files, convert_named_datasets
from paddleseg_ext.utils.errors import UserError

logger = logging.getLogger(__name__)

_ARGUMENT_KEYS = ("iters", "epochs", "batch_size", "crop_size", "use_ema")
_LENGTH_KEYS = frozenset({"iters", "epochs"})


def find_user_keys(recipe: Recipe) -> UserKeys:
    """Return the config keys that the recipe's arguments, ``opts`` and own config files set."""
    option_keys = {option.partition("=")[0] for option in recipe.opts or ()}
    argument_keys = {key for key in _ARGUMENT_KEYS if getattr(recipe, key) is not None}
    return UserKeys(frozenset(option_keys | argument_keys), list_user_file_keys(str(recipe.config)))


def apply_recipe(recipe: Recipe, *, second_sensor: bool = False) -> Config:
    """Load the recipe's config, and return it with every argument applied.

    Args:
        recipe: The arguments of ``train``.
        second_sensor: Whether to merge in the config's ``second_sensor`` block.

    Raises:
        UserError: If the config is missing or invalid.
    """
    if recipe.config is None:
        raise UserError('Pass `config`, such as `config="rural_ppliteseg_sp_ca"`, or `resume_model`.')
    config = load_config(recipe.config)
    check_config_structure(config, recipe.config)
    user_keys = find_user_keys(recipe)
    config = select_sensors(config, second_sensor=second_sensor)
    base_config = _select_schedule(config, user_keys, sample=bool(recipe.sample))
    config = apply_opts(base_config, recipe.opts or ())
    config |= {key: getattr(recipe, key) for key in _ARGUMENT_KEYS if getattr(recipe, key) is not None}
    check_config_structure(config, recipe.config)
    if config.get("distill_loss"):
        raise UserError(
            f"{recipe.config} has distill_loss, which only PaddleSeg's distillation script reads. Remove it, or run "
            "that script with `paddleseg-ext run`."
        )
    if has_legacy_schedule(config):
        logger.warning("%s: as in PaddleSeg, lr_scheduler applies and the learning_rate block does not.", recipe.config)
        del config["learning_rate"]
    if not (recipe.data or recipe.sample):
        check_named_dataset_files(config, recipe.config)
    config = convert_named_datasets(config, recipe.config)
    if recipe.learning_rate is not None:
        config["lr_scheduler"]["learning_rate"] = recipe.learning_rate
    crop_size = config.pop("crop_size", None)
    if not crop_size:
        return config
    config = _replace_crop_size(config, list(crop_size))
    base_crop_size = get_crop_size(base_config)
    if base_crop_size is None or user_keys.has_option("min_kept"):
        return config
    pixel_ratio = config["batch_size"] * math.prod(crop_size) / (base_config["batch_size"] * math.prod(base_crop_size))
    return scale_min_kept(config, pixel_ratio)


def select_sensors(config: Config, *, second_sensor: bool) -> Config:
    """Return the config without its ``second_sensor`` block, which is merged in if ``second_sensor`` is true.

    If that block names another type of model, none of the first model's arguments are kept.
    """
    changes = config.get("second_sensor", {}) if second_sensor else {}
    model_type = config["model"].get("type")
    if changes.get("model", {}).get("type", model_type) != model_type:
        config = omit_keys(config, "model")
    return merge_configs(omit_keys(config, "second_sensor"), changes)


def scale_min_kept(config: Config, factor: float) -> Config:
    """Return a config in which each OHEM loss's ``min_kept``, a pixel count, is multiplied by ``factor``."""
    config = copy.deepcopy(config)
    for _, loss in iterate_components(config["loss"]):
        if isinstance(loss.get("min_kept"), int):
            loss["min_kept"] = round(loss["min_kept"] * factor)
    return config


def convert_epochs_to_iters(config: Config, frame_count: int, process_count: int) -> Config:
    """Return a config in which ``iters`` replaces ``epochs``, for ``frame_count`` training frames."""
    epochs = config.get("epochs")
    config = omit_keys(config, "epochs")
    if epochs is None:
        return config
    if not isinstance(epochs, int | float) or not 0 < epochs < math.inf:
        raise UserError(f"epochs must be a number above 0, got {epochs!r}.")
    return config | {"iters": math.ceil(epochs * frame_count / (config["batch_size"] * process_count))}


def _select_schedule(config: Config, user_keys: UserKeys, *, sample: bool) -> Config:
    """Return the config without its ``sample`` block, and without the length keys that the user's override."""
    sample_block = config.get("sample", {"iters": 300})
    config = omit_keys(config, "sample")
    if sample:
        config = merge_configs(omit_keys(config, "epochs"), sample_block)
    if "iters" in user_keys.options or ("iters" in user_keys and "epochs" not in user_keys):
        config = omit_keys(config, "epochs")
    is_length_in_file = _LENGTH_KEYS & user_keys.files and "max_minutes" not in user_keys
    if _LENGTH_KEYS & user_keys.options or is_length_in_file or sample:
        config = omit_keys(config, "max_minutes")
    return config


def _replace_crop_size(config: Config, size: Sequence[int]) -> Config:
    """Return a config whose training transforms crop to ``size``. A crop is inserted if there is none."""
    transforms = list(config["train_dataset"]["transforms"])
    if get_crop_size(config) is None:
        transforms.insert(-1, {"type": "RandomScaleCrop", "crop_size": size, "min_scale": 1, "max_scale": 1})
    transforms = [
        transform | {"crop_size": size} if "crop_size" in transform else transform for transform in transforms
    ]
    return merge_configs(config, {"train_dataset": {"transforms": transforms}})
