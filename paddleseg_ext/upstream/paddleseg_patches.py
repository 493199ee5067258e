"""Patches of PaddleSeg's trainer, optimizers, backbones and metrics, and the list of all its patches."""

import importlib
import inspect
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import paddle
from paddle import Tensor, nn
from paddleseg import core
from paddleseg.models.backbones.cae import CAE
from paddleseg.models.backbones.vision_transformer import VisionTransformer
from paddleseg.optimizers.optimizer import BaseOptimizer
from paddleseg.utils import metrics

from paddleseg_ext.upstream.log import suppress_paddleseg_log
from paddleseg_ext.upstream.losses import patch_cross_entropy_loss, patch_ohem_loss
from paddleseg_ext.upstream.patching import apply_patch, replace_attributes
from paddleseg_ext.upstream.transforms import patch_random_padding_crop, patch_scale_padding
from paddleseg_ext.upstream.type_promotion import patch_flow_warp, patch_loss_type_promotion, patch_point_selection

trainer = importlib.import_module("paddleseg.core.train")  # As an attribute, this name is the function.


def patch_loss_logging() -> None:
    """Give each loss the shape ``[1]``. The trainer's log step indexes it, and Paddle's losses are 0-D."""

    def compute_losses(upstream: Callable[..., list[Tensor]], *args: Any, **kwargs: Any) -> list[Tensor]:
        return [loss.reshape([1]) for loss in upstream(*args, **kwargs)]

    def probe_loss_shape() -> bool:
        values = paddle.ones([2])
        (loss,) = trainer.loss_computation([values], values, None, {"types": [paddle.dot], "coef": [1]})
        return loss.shape == [1]

    apply_patch(trainer, "loss_computation", compute_losses, probe_loss_shape)


class _SteppingGradScaler(paddle.amp.GradScaler):
    """A scaler whose ``minimize`` calls the optimizer's ``step``, which accepts parameter groups."""

    def minimize(self, optimizer: Any, _scaled_loss: Tensor) -> None:
        self.step(optimizer)
        self.update()


def patch_amp_parameter_groups() -> None:
    """Make AMP work with ``custom_cfg``. The trainer calls ``minimize``, which fails on parameter groups."""

    def run_trainer(upstream: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        with replace_attributes(paddle.amp, GradScaler=_SteppingGradScaler):
            return upstream(*args, **kwargs)

    def probe_scaler_use() -> bool:
        """Check that the trainer does not call ``minimize``, or calls it on the ``paddle.amp.GradScaler`` set here."""
        names = set(inspect.unwrap(trainer.train).__code__.co_names)
        return "minimize" not in names or (hasattr(trainer.train, "unpatched") and {"amp", "GradScaler"} <= names)

    apply_patch(trainer, "train", run_trainer, probe_scaler_use)
    core.train = trainer.train


def patch_empty_parameter_groups() -> None:
    """Omit empty ``custom_cfg`` groups, such as a frozen backbone's. An optimizer rejects an empty first group."""

    def collect_parameters(upstream: Callable[..., list[Any]], factory: Any, model: nn.Layer) -> list[Any]:
        groups = upstream(factory, model)
        return [group for group in groups if group["params"]] if factory.custom_cfg else groups

    def probe_groups() -> bool:
        with suppress_paddleseg_log():
            groups = BaseOptimizer(custom_cfg=[{"name": "backbone"}])._collect_params(nn.BatchNorm2D(1))
        return [len(group["params"]) for group in groups] == [2]

    apply_patch(BaseOptimizer, "_collect_params", collect_parameters, probe_groups)


def patch_sync_batch_norm_conversion() -> None:
    """Make the conversion to SyncBN accept any ``weight_attr``, and skip a norm that has ``use_global_stats``.

    Upstream requires a ``ParamAttr``, and unfreezes the statistics.
    """

    def convert_layer(upstream: Callable[..., nn.Layer], cls: type, layer: nn.Layer) -> nn.Layer:
        if isinstance(layer, nn.layer.norm._BatchNormBase):
            if layer._use_global_stats:
                return layer
            layer._weight_attr = paddle.ParamAttr._to_attr(layer._weight_attr)
            layer._bias_attr = paddle.ParamAttr._to_attr(layer._bias_attr)
        return upstream(cls, layer)

    def probe_conversion() -> bool:
        model = nn.Sequential(
            nn.BatchNorm2D(1, weight_attr=nn.initializer.Constant(0)), nn.BatchNorm2D(1, use_global_stats=True)
        )
        converted = nn.SyncBatchNorm.convert_sync_batchnorm(model)
        return [type(layer) for layer in converted] == [nn.SyncBatchNorm, nn.BatchNorm2D]

    apply_patch(nn.SyncBatchNorm, "convert_sync_batchnorm", convert_layer, probe_conversion)


def patch_sync_batch_norm_on_cpu() -> None:
    """Make SyncBN, which has no CPU kernel, a plain batch norm there. ``UPerNetCAE`` uses it on every device."""

    def normalize(upstream: Callable[..., Tensor], layer: Any, x: Tensor) -> Tensor:
        if paddle.get_device() != "cpu":
            return upstream(layer, x)
        parameters = layer._mean, layer._variance, layer.weight, layer.bias
        return nn.functional.batch_norm(
            x, *parameters, layer.training, layer._momentum, layer._epsilon, layer._data_format
        )

    def probe_normalization() -> bool:
        return nn.SyncBatchNorm(1)(paddle.to_tensor([[[[0.0, 4.0]]]])).round().flatten().tolist() == [-1, 1]

    apply_patch(nn.SyncBatchNorm, "forward", normalize, probe_normalization)


def patch_transformer_initialization() -> None:
    """Make the ViT and CAE backbones build with ``pretrained=None``. Upstream opens that as a path."""

    def initialize_weights(upstream: Callable[..., None], backbone: Any) -> None:
        if backbone.pretrained is not None:
            upstream(backbone)

    def probe_initialization(backbone_class: Any) -> bool:
        with suppress_paddleseg_log():
            backbone_class.init_weight(SimpleNamespace(pretrained=None))
        return True

    for backbone_class in (VisionTransformer, CAE):
        apply_patch(backbone_class, "init_weight", initialize_weights, partial(probe_initialization, backbone_class))


def patch_calculate_area() -> None:
    """Make ``metrics.calculate_area`` work with 0-D sums. Upstream concatenates them, so every evaluation fails."""

    def probe_areas() -> bool:
        prediction = paddle.to_tensor([[[0, 1, 1, 1]]], "int64")
        label = paddle.to_tensor([[[0, 0, 1, 255]]], "int64")
        return [area.tolist() for area in metrics.calculate_area(prediction, label, 2)] == [[1, 1], [1, 2], [2, 1]]

    apply_patch(metrics, "calculate_area", _count_class_areas, probe_areas)


def _count_class_areas(
    _upstream: object, pred: Tensor, label: Tensor, num_classes: int, ignore_index: int = 255
) -> tuple[Tensor, ...]:
    """Return each class's pixel count in the intersection, in ``pred`` and in ``label`` (N×H×W or N×1×H×W)."""
    pred = pred.squeeze(1) if pred.ndim == 4 else pred
    label = label.squeeze(1) if label.ndim == 4 else label
    if pred.shape != label.shape:
        raise ValueError(f"`pred` and `label` must have the same shape, got {pred.shape} and {label.shape}.")
    valid_mask = label != ignore_index
    counts = []
    for class_id in range(num_classes):
        predicted = (pred == class_id) & valid_mask
        labeled = label == class_id
        counts.append([mask.astype("int64").sum() for mask in (predicted & labeled, predicted, labeled)])
    return tuple(paddle.stack(column) for column in zip(*counts, strict=True))


PATCHES = (
    patch_loss_logging,
    patch_amp_parameter_groups,
    patch_empty_parameter_groups,
    patch_sync_batch_norm_conversion,
    patch_sync_batch_norm_on_cpu,
    patch_transformer_initialization,
    patch_calculate_area,
    patch_cross_entropy_loss,
    patch_ohem_loss,
    patch_loss_type_promotion,
    patch_flow_warp,
    patch_point_selection,
    patch_random_padding_crop,
    patch_scale_padding,
)
