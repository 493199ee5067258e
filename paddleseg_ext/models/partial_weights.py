"""Loading the ``pretrained`` argument of PaddleSeg's components, whose published weights cover only some layers."""

import logging
import math
import re
from collections.abc import Mapping, Sequence

import paddle
from paddle import nn

from paddleseg_ext.data.images import Array
from paddleseg_ext.models.weights import list_required_shapes, load_weights, read_weights

__all__ = ["load_partial_weights"]

logger = logging.getLogger(__name__)

_LISTED_LAYER_COUNT = 5


def load_partial_weights(layer: nn.Layer, source: str, class_count: int | None = None) -> None:
    """Load the weights in ``source``. The layers that they do not cover keep their initial values, and are logged.

    ImageNet weights lack a model's head and the layers that a backbone adds for segmentation, and weights from another
    dataset have other classifiers. A vision transformer's position embedding is resized, as in PaddleSeg.

    Args:
        layer: One of PaddleSeg's models or backbones.
        source: A path or a URL.
        class_count: The ``num_classes`` of ``layer``, if it is a model.

    Raises:
        UserError: If the weights are those of another architecture, depth or width.
    """
    state = read_weights(source)
    shapes = list_required_shapes(layer)
    if hasattr(layer, "resize_pos_embed") and "pos_embed" in state:
        state["pos_embed"] = _resize_position_embedding(layer, state["pos_embed"])
    skipped_keys = _select_skipped_keys(shapes, state, class_count)
    load_weights(layer, state, source, skipped_keys=set(skipped_keys), allow_unexpected_keys=True)
    layer_names = list(dict.fromkeys(key.rpartition(".")[0] or key for key in skipped_keys))
    if layer_names:
        logger.warning(
            "%s has no weights for %d layers of %s, which start from their initial values. The first: %s.",
            source,
            len(layer_names),
            type(layer).__name__,
            ", ".join(layer_names[:_LISTED_LAYER_COUNT]),
        )


def _select_skipped_keys(
    shapes: Mapping[str, tuple[int, ...]], state: Mapping[str, Array], class_count: int | None
) -> list[str]:
    """Return the keys of ``shapes`` that ``state`` does not cover and need not cover.

    That is none if under half of the smaller of the two matches the other. It is never a key that differs from a
    matching one only in its numbers, as the additional blocks of a deeper network do.
    """
    matching_keys = {key for key, shape in shapes.items() if key in state and state[key].shape == shape}
    if not matching_keys or 2 * len(matching_keys) < min(len(shapes), len(state)):
        return []
    matching_patterns = set(map(_mask_numbers, matching_keys))
    skipped_keys = []
    for key, shape in shapes.items():
        is_classifier = key in state and _differs_in_class_axis(shape, state[key].shape, class_count)
        if is_classifier or _mask_numbers(key) not in matching_patterns:
            skipped_keys.append(key)
    return skipped_keys


def _mask_numbers(key: str) -> str:
    return re.sub(r"\d+", "#", key)


def _differs_in_class_axis(shape: Sequence[int], stored_shape: Sequence[int], class_count: int | None) -> bool:
    return {side for side, stored_side in zip(shape, stored_shape, strict=False) if side != stored_side} == {
        class_count
    }


def _resize_position_embedding(layer: nn.Layer, embedding: Array) -> Array:
    """Resize a 1×(1+side²)×C ``embedding`` to the patch grid of ``layer``. Any other shape is returned unchanged."""
    side = math.isqrt(embedding.shape[1] - 1)
    if embedding.shape[1] == layer.pos_embed.shape[1] or embedding.shape[1] != 1 + side**2:
        return embedding
    tensor = paddle.to_tensor(embedding, "float32")
    return layer.resize_pos_embed(tensor, (side, side), (layer.pos_h, layer.pos_w)).numpy()
