"""Initializing a whole model from trained weights, whose classes may differ."""

from pathlib import Path

import paddle

from paddleseg_ext.models.identity_blocks import add_identity_blocks
from paddleseg_ext.models.weights import load_weights, read_weights
from paddleseg_ext.runs.run_directory import RunDirectory
from paddleseg_ext.training.config.build import Builder
from paddleseg_ext.training.config.dataset_blocks import replace_dataset_metadata
from paddleseg_ext.training.config.resolved import ResolvedConfig
from paddleseg_ext.utils.errors import UserError


def load_fine_tuning_weights(model: paddle.nn.Layer, config: ResolvedConfig, weights: str) -> list[str]:
    """Load ``weights`` into ``model``. If the classes differ, the layers that depend on them keep their initial values.

    Returns:
        The names of the layers that were not loaded.

    Raises:
        UserError: If the weights do not match the model.
    """
    state = add_identity_blocks(model, read_weights(weights))
    model_state = model.state_dict()
    class_keys = _find_class_dependent_keys(model, config)
    classes_differ = any(key in state and list(state[key].shape) != list(model_state[key].shape) for key in class_keys)
    if run := RunDirectory.find_containing(Path(weights)):
        parent_config = ResolvedConfig(run.read_config())
        if parent_config.channel_count != config.channel_count:
            raise UserError(f"{run.root} was trained on {parent_config.channel_count} channels. Use its config.yml.")
        classes_differ = parent_config.class_names != config.class_names
    skipped_keys = class_keys if classes_differ else []
    load_weights(model, state, weights, skipped_keys=skipped_keys)
    return list(dict.fromkeys(key.rpartition(".")[0] for key in skipped_keys))


def _find_class_dependent_keys(model: paddle.nn.Layer, config: ResolvedConfig) -> list[str]:
    """Return the state keys whose shape changes with the number of classes."""
    extended_config = replace_dataset_metadata(config.to_dict(), class_names=[*config.class_names, ""])
    with paddle.utils.unique_name.guard():
        extended_state = Builder(extended_config, "The config").build("model").state_dict()
    return [key for key, value in model.state_dict().items() if list(value.shape) != list(extended_state[key].shape)]
