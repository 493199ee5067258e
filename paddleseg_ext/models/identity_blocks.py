"""Completing the weights of a stock PP-LiteSeg with strip pooling and coordinate attention that change no output."""

from collections.abc import Mapping

import numpy as np
from paddle import nn

from paddleseg_ext.data.images import Array
from paddleseg_ext.models.layers.coordinate_attention import AttentionFusion, CoordinateAttention
from paddleseg_ext.models.layers.strip_pooling import PoolingPyramid, StripPooling

__all__ = ["add_identity_blocks"]

_GATE_VALUE = 0.5  # sigmoid(0), where its gradient is largest.
_UNPOOLED_BRANCH_SCALE = 1e-4  # At exactly 0, the branch's ReLU would pass no gradient.


def add_identity_blocks(model: nn.Layer, state: Mapping[str, Array]) -> dict[str, Array]:
    """Return ``state`` with weights for each strip pooling and coordinate attention of ``model`` that it lacks.

    Each new gate is the constant 1/2, and the next batch norm's statistics are scaled to cancel that factor. The model
    then computes the function that ``state`` was trained for, and every new layer receives a gradient.
    """
    completed = dict(state)
    for name, layer in model.named_sublayers():
        if isinstance(layer, PoolingPyramid) and isinstance(layer.strip, StripPooling):
            blocks = ["strip", "projection"]
            gates = ["strip.gate"]
            factor = _GATE_VALUE
        elif isinstance(layer, AttentionFusion) and isinstance(layer.low_attention, CoordinateAttention):
            blocks = ["low_attention", "high_attention"]
            gates = [f"{block}.{gate}" for block in blocks for gate in ("row_gate", "column_gate")]
            factor = _GATE_VALUE**2
        else:
            continue
        new_state = {key: value.numpy() for key, value in layer.state_dict().items() if key.split(".")[0] in blocks}
        if any(f"{name}.{key}" in state for key in new_state):
            continue
        for key, value in new_state.items():
            if key.rpartition(".")[0] in gates:
                value = np.zeros_like(value)
            elif key == "projection._batch_norm.weight":
                value = np.full_like(value, _UNPOOLED_BRANCH_SCALE)
            completed[f"{name}.{key}"] = value
        completed |= _cancel_input_factor(state, f"{name}.conv_out", factor, layer.conv_out._batch_norm._epsilon)
    return completed


def _cancel_input_factor(state: Mapping[str, Array], name: str, factor: float, epsilon: float) -> dict[str, Array]:
    """Return the entries with which the ``ConvBNReLU`` at ``name`` maps ``factor * x`` to its former output for ``x``.

    Dividing the kernel by ``factor`` would multiply its effective learning rate under SGD by ``factor²``.
    """
    scaled_keys = (f"{name}._conv.bias", f"{name}._batch_norm._mean")
    entries = {key: state[key] * factor for key in scaled_keys if key in state}
    variance_key = f"{name}._batch_norm._variance"
    if variance_key in state:
        entries[variance_key] = np.maximum((state[variance_key] + epsilon) * factor**2 - epsilon, 0)
    return entries
