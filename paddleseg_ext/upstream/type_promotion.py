"""Patches of the PaddleSeg layers that mix float, integer and boolean tensors, which Paddle 3 rejects."""

import math
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import paddle
import paddle.nn.functional as F
from paddle import Tensor
from paddleseg.cvlibs import manager
from paddleseg.models.decoupled_segnet import SqueezeBodyEdge
from paddleseg.models.pointrend import PointHead
from paddleseg.models.sfnet import AlignedModule

from paddleseg_ext.upstream.patching import apply_patch, replace_attributes

_OPERATORS = ("__add__", "__sub__", "__mul__", "__truediv__")
# The first two have faster patches of their own, and the third only calls other losses.
_EXCLUDED_LOSSES = ("CrossEntropyLoss", "OhemCrossEntropyLoss", "MixedLoss")


def patch_loss_type_promotion() -> None:
    """Make the arithmetic in PaddleSeg's losses promote booleans to integers, and both to floats."""
    operators = {name: _add_promotion(getattr(Tensor, name)) for name in _OPERATORS}

    def compute_loss(upstream: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        with replace_attributes(Tensor, **operators):
            return upstream(*args, **kwargs)

    def probe_promotion(loss_class: Any) -> bool:
        return hasattr(loss_class.forward, "unpatched") or float(paddle.to_tensor([1]) * paddle.to_tensor([0.5])) == 0.5

    for name, loss_class in manager.LOSSES.components_dict.items():
        if loss_class.__module__.startswith("paddleseg.") and name not in _EXCLUDED_LOSSES:
            apply_patch(loss_class, "forward", compute_loss, partial(probe_promotion, loss_class))


def patch_flow_warp() -> None:
    """Make SFNet and DecoupledSegNet divide their flow by a float size."""
    for layer_class in (AlignedModule, SqueezeBodyEdge):
        _patch_traced_method(layer_class, "flow_warp", _warp_features, partial(_probe_flow_warp, layer_class))


def patch_point_selection() -> None:
    """Make PointRend select its points for inference without concatenating int32 with int64."""
    _patch_traced_method(PointHead, "get_points_test", _select_points, _probe_point_selection)


def _patch_traced_method(owner: Any, name: str, replacement: Callable[..., Any], probe: Callable[[], bool]) -> None:
    """Call ``apply_patch``, and keep ``to_static`` from converting the original's source in the patch's place."""
    apply_patch(owner, name, replacement, probe)
    if hasattr(getattr(owner, name), "unpatched"):
        paddle.jit.not_to_static(getattr(owner, name))


def _add_promotion(operator: Callable[[Tensor, Any], Tensor]) -> Callable[[Tensor, Any], Tensor]:
    def apply_operator(left: Tensor, right: Any) -> Tensor:
        if isinstance(right, Tensor) and left.dtype != right.dtype:
            dtype = max(left, right, key=_get_promotion_rank).dtype
            return operator(left.astype(dtype), right.astype(dtype))
        return operator(left, right)

    return apply_operator


def _get_promotion_rank(tensor: Tensor) -> tuple[bool, bool, int]:
    return tensor.is_floating_point(), tensor.dtype != paddle.bool, tensor.element_size()


def _warp_features(_upstream: object, _layer: object, features: Tensor, flow: Tensor, size: Tensor) -> Tensor:
    """Sample ``features`` on a regular grid of ``size``, a height and a width, that ``flow`` displaces."""
    height, width = size[0], size[1]
    x = paddle.linspace(-1.0, 1.0, width).reshape([1, 1, -1]) + flow[:, 0] / width.astype("float32")
    y = paddle.linspace(-1.0, 1.0, height).reshape([1, -1, 1]) + flow[:, 1] / height.astype("float32")
    return F.grid_sample(features, paddle.stack([x, y], axis=3))


def _probe_flow_warp(layer_class: Any) -> bool:
    features = paddle.to_tensor([[[[0.0, 1.0], [2.0, 3.0]]]])
    warped = layer_class.flow_warp(None, features, paddle.ones([1, 2, 2, 2]), paddle.shape(features)[2:])
    return math.isclose(float(warped[0, 0, 0, 0]), 0.75, rel_tol=1e-5)


def _select_points(
    _upstream: object, layer: Any, logits: Tensor, compute_uncertainty: Callable[[Tensor], Tensor]
) -> tuple[Tensor, Tensor]:
    """Return the N×P flat indices of the most uncertain pixels, and their N×P×2 centers as x and y from 0 to 1."""
    shape = paddle.shape(logits).astype("int64")
    height, width = shape[2], shape[3]
    point_count = paddle.minimum(height * width, layer.subdivision_num_points.astype("int64"))
    _, indices = paddle.topk(compute_uncertainty(logits).flatten(1), point_count.astype("int32"), axis=1)
    x = ((indices % width).astype("float32") + 0.5) / width.astype("float32")
    y = ((indices // width).astype("float32") + 0.5) / height.astype("float32")
    return indices, paddle.stack([x, y], axis=2)


def _probe_point_selection() -> bool:
    layer = SimpleNamespace(subdivision_num_points=paddle.to_tensor(1, "int32"))
    indices, points = PointHead.get_points_test(layer, paddle.to_tensor([[[[0.0, 1.0]]]]), paddle.abs)
    return indices.tolist() == [[1]] and points.tolist() == [[[0.75, 0.5]]]
