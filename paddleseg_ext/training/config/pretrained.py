"""The ``pretrained`` argument: weights for the backbones, or a whole model to fine-tune."""

import copy
from pathlib import Path

from paddleseg_ext.models.weights import read_weights
from paddleseg_ext.runs.run_directory import find_weights
from paddleseg_ext.training.config.load import Config, UserKeys, iterate_components


def apply_pretrained(config: Config, pretrained: str, user_keys: UserKeys) -> tuple[Config, str | None]:
    """Decide whether ``pretrained`` initializes the backbones or the whole model.

    Args:
        config: The config to copy.
        pretrained: A weights file, a run or checkpoint directory, a URL, ``timm/NAME`` or ``none``.
        user_keys: The keys to keep.

    Returns:
        A config with the backbone weights or with none, and the whole model's weights or None.
    """
    config = replace_pretrained(config, None)
    if pretrained.lower() == "none":
        return _unfreeze_backbones(config, user_keys), None
    # Another owner's id is indistinguishable from a mistyped run directory, which must not start a download.
    is_hub_id = pretrained.startswith(("timm/", "facebook/dinov2")) and not Path(pretrained).exists()
    if not is_hub_id and "://" not in pretrained:
        pretrained = str(find_weights(Path(pretrained)).resolve())
    prefixes = tuple(f"{path}." for path, _ in iterate_components(config["model"]) if path.endswith("backbone"))
    is_safetensors = is_hub_id or pretrained.lower().endswith(".safetensors")
    if not prefixes or (not is_safetensors and any(key.startswith(prefixes) for key in read_weights(pretrained))):
        return config, pretrained
    return replace_pretrained(config, pretrained), None


def replace_pretrained(config: Config, backbone_weights: str | None) -> Config:
    """Return a config in which every backbone loads ``backbone_weights`` and no other component loads weights."""
    config = copy.deepcopy(config)
    for path, block in iterate_components(config["model"]):
        is_backbone = path.endswith("backbone")
        if "pretrained" in block or (is_backbone and backbone_weights):
            block["pretrained"] = backbone_weights if is_backbone else None
    return config


def _unfreeze_backbones(config: Config, user_keys: UserKeys) -> Config:
    """Return a config that freezes no randomly initialized layers, unless ``opts`` asks for that."""
    config = copy.deepcopy(config)
    for _, block in iterate_components(config["model"]):
        for key in ("frozen_levels", "frozen_statistics"):
            if not user_keys.has_option(key):
                block.pop(key, None)
    return config
