"""The optimizer ``Muon`` (Jordan et al., 2024), with which new convolutions learn in far fewer steps than by AdamW."""

import math
from collections.abc import Collection, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import paddle
from paddle import Tensor, nn
from paddleseg.optimizers import optimizer as upstream

from paddleseg_ext.optimizers.flat_layout import FlatLayout
from paddleseg_ext.optimizers.fused import FusedStep, WeightBucket
from paddleseg_ext.upstream import accelerator
from paddleseg_ext.utils.errors import UserError

__all__ = ["Muon", "orthogonalize"]

_MIN_CHANNELS = 16  # Stems, gates and depthwise kernels have fewer.
_STEP_SIZE = 0.4  # A step's root mean square, in learning rates, if it were exactly orthogonal.
_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)
_NEWTON_SCHULZ_STEPS = 5
_MAX_BATCH_SIZE = 1 << 24  # Elements. Beyond it, the padding costs a GPU more than separate launches.


class Muon(upstream.AdamW):
    """Muon for wide convolutions and AdamW for all other weights, with AdamW's arguments. ``beta1`` is the momentum.

    From `Muon: An optimizer for hidden layers in neural networks <https://kellerjordan.github.io/posts/muon/>`_.

    Args:
        adamw_for (Sequence[str]): A weight whose name contains any of these uses AdamW. The defaults are the encoders,
            whose large kernels are slow to orthogonalize, and the layer that computes the logits.

    Raises:
        UserError: If ``adamw_for`` is not a list of strings.
    """

    def __init__(
        self,
        *,
        adamw_for: Sequence[str] = ("backbone", "conv_out.weight"),
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        weight_decay: float = 0.01,
        lazy_mode: bool = False,
        grad_clip_cfg: dict[str, Any] | None = None,
        custom_cfg: list[dict[str, Any]] | None = None,
    ) -> None:
        super().__init__(beta1, beta2, epsilon, weight_decay, lazy_mode, grad_clip_cfg, custom_cfg)
        if not isinstance(adamw_for, list | tuple) or not all(isinstance(substring, str) for substring in adamw_for):
            raise UserError(f"Muon's adamw_for must be a list of names, such as [backbone], got {adamw_for!r}.")
        self.adamw_for = adamw_for

    def __call__(self, model: nn.Layer, lr: Any) -> paddle.optimizer.Optimizer:
        """Build the Paddle optimizer for ``model`` with the learning rate or scheduler ``lr``."""
        muon_weight_names = {
            weight.name
            for name, weight in model.named_parameters()
            if weight.ndim == 4
            and min(weight.shape[:2]) >= _MIN_CHANNELS
            and not any(substring in name for substring in self.adamw_for)
        }
        optimizer = super().__call__(model, lr)
        _MuonStep(optimizer, muon_weight_names).install()
        return optimizer


class _MuonStep(FusedStep):
    """Stores the momentum in AdamW's first moment, so groups, clipping, AMP and checkpoints work unchanged."""

    def __init__(self, optimizer: paddle.optimizer.AdamW, muon_weight_names: Collection[str]) -> None:
        super().__init__(optimizer)
        self.muon_weight_names = muon_weight_names
        self.batches: WeakKeyDictionary[FlatLayout, _PaddedBatch] = WeakKeyDictionary()

    def get_bucket_key(self, weight: Tensor) -> tuple[Any, ...]:
        return weight.name in self.muon_weight_names, super().get_bucket_key(weight)

    def update_bucket(self, block: Any, bucket: WeightBucket, gradient: Tensor, group: dict[str, Any] | None) -> None:
        weight = bucket.weight
        if weight.name not in self.muon_weight_names:
            super().update_bucket(block, bucket, gradient, group)
            return
        optimizer = self.optimizer
        if group is not None:
            optimizer._update_param_group(group)
        gradient = gradient.astype("float32")
        beta = float(optimizer._beta1)
        momentum = bucket.accumulators[optimizer._moment1_acc_str][weight.name].scale_(beta).add_(gradient)
        direction = self._compute_direction(bucket.layout, gradient + momentum * beta)
        learning_rate = optimizer.get_lr() * weight.optimize_attr["learning_rate"]
        bucket.master_weight.scale_(1 - learning_rate * optimizer._weight_decay)
        bucket.master_weight.add_(direction.scale_(-learning_rate * _STEP_SIZE))
        if bucket.master_weight is not weight:
            paddle.assign(bucket.master_weight.astype(weight.dtype), weight)

    def _compute_direction(self, layout: FlatLayout, update: Tensor) -> Tensor:
        """Orthogonalize each kernel in the vector ``update``, and scale it to a root mean square of 1."""
        if not accelerator.is_accelerator() or math.prod(_get_batch_shape(layout)) > _MAX_BATCH_SIZE:
            matrices = [kernel.flatten(1) for kernel in layout.split(update)]
            return layout.concatenate([orthogonalize(matrix) * math.sqrt(max(matrix.shape)) for matrix in matrices])
        if layout not in self.batches:
            self.batches[layout] = _PaddedBatch(layout)
        return self.batches[layout].compute_direction(update)


class _PaddedBatch:
    """The kernels of ``layout`` as one batch of wide matrices. Padding with zeros changes no singular value."""

    def __init__(self, layout: FlatLayout) -> None:
        self.shape = _get_batch_shape(layout)
        vector_indices = np.zeros(self.shape, np.int32)
        valid_mask = np.zeros(self.shape, bool)
        scales = np.zeros(layout.size, np.float32)
        for index, (offset, size, shape) in enumerate(zip(layout.offsets, layout.sizes, layout.shapes, strict=True)):
            matrix = np.arange(offset, offset + size).reshape(shape[0], -1)
            row_count, column_count = sorted(matrix.shape)
            vector_indices[index, :row_count, :column_count] = matrix if len(matrix) == row_count else matrix.T
            valid_mask[index, :row_count, :column_count] = True
            scales[offset : offset + size] = math.sqrt(column_count)
        batch_indices = np.zeros(layout.size, np.int32)
        batch_indices[vector_indices[valid_mask]] = np.flatnonzero(valid_mask)
        self.vector_indices = paddle.to_tensor(vector_indices.ravel())
        self.batch_indices = paddle.to_tensor(batch_indices)
        self.valid_mask = paddle.to_tensor(valid_mask.astype(np.float32))
        self.scales = paddle.to_tensor(scales)

    def compute_direction(self, update: Tensor) -> Tensor:
        matrices = paddle.gather(update, self.vector_indices).reshape(self.shape) * self.valid_mask
        return paddle.gather(orthogonalize(matrices).flatten(), self.batch_indices) * self.scales


def _get_batch_shape(layout: FlatLayout) -> list[int]:
    """Return the number of kernels, and the largest short side and long side of their matrices."""
    sides = [sorted((shape[0], math.prod(shape[1:]))) for shape in layout.shapes]
    return [len(sides), *np.max(sides, axis=0).tolist()]


def orthogonalize(matrix: Tensor) -> Tensor:
    """Return ``matrix``, or a batch of wide matrices, with the singular values moved towards 1 by Newton–Schulz."""
    if matrix.ndim == 2 and matrix.shape[0] > matrix.shape[1]:
        return orthogonalize(matrix.t()).t()
    linear, cubic, quintic = _NEWTON_SCHULZ_COEFFICIENTS
    identity = paddle.eye(matrix.shape[-2])
    linear_term = identity * linear
    cubic_term = identity * cubic
    x = matrix * (matrix.square().sum(axis=[-2, -1], keepdim=True) + 1e-24).rsqrt()
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = paddle.matmul(x, x, transpose_y=True)
        x = paddle.matmul(paddle.matmul(gram * quintic + cubic_term, gram) + linear_term, x)
    return x
