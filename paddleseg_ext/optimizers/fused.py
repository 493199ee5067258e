"""An optimizer step that updates many weights with each kernel. Paddle's own launches a kernel for each weight."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import paddle
from paddle import Tensor
from paddle.base.framework import EagerParamBase

from paddleseg_ext.optimizers.flat_layout import FlatLayout
from paddleseg_ext.upstream.patching import replace_attributes

__all__ = ["FusedStep", "WeightBucket", "fuse_optimizer"]

_ELEMENTWISE_OPTIMIZERS = (
    paddle.optimizer.SGD,
    paddle.optimizer.Momentum,
    paddle.optimizer.Adam,
    paddle.optimizer.AdamW,
)
_STEP_COUNTERS = ("beta1_pow_acc", "beta2_pow_acc")


def fuse_optimizer(optimizer: Any) -> None:
    """Give SGD, Momentum, Adam or AdamW a ``FusedStep``. Any other optimizer may treat each weight as a whole."""
    has_weight_callbacks = getattr(optimizer, "_lr_ratio", None) or getattr(optimizer, "_apply_decay_param_fun", None)
    is_fused = "_finish_update" in vars(optimizer)
    if type(optimizer) in _ELEMENTWISE_OPTIMIZERS and not has_weight_callbacks and not is_fused:
        FusedStep(optimizer).install()


class WeightBucket:
    """Weights with equal hyperparameters, which become views of one vector. So does their state in ``optimizer``.

    Attributes:
        weight: The vector, with the name and the hyperparameters of the first of ``weights``.
        master_weight: Its float32 version at AMP level O2, and otherwise ``weight``.
        accumulators: The vectors of the optimizer's state, in the form of Paddle's ``_accumulators``.
    """

    def __init__(self, optimizer: Any, weights: Sequence[Tensor]) -> None:
        self.weights = weights
        self.layout = FlatLayout([weight.shape for weight in weights])
        self.weight = EagerParamBase([self.layout.size], weights[0].dtype, name=weights[0].name)
        self.layout.alias(weights)._share_buffer_to(self.weight)
        self.weight.optimize_attr = weights[0].optimize_attr
        self.weight.regularizer = weights[0].regularizer
        self.master_weight = self.weight
        if self.weight.dtype != paddle.float32 and self.weight.name in optimizer._master_weights:
            self.master_weight = self.layout.alias([optimizer._master_weights[weight.name] for weight in weights])
            self.master_weight.name = self.weight.name
        self.accumulators = {}
        for name in optimizer._accumulators:
            states = [optimizer._get_accumulator_master(name, weight) for weight in weights]
            vector = _alias_scalars(states) if name in _STEP_COUNTERS else self.layout.alias(states)
            self.accumulators[name] = {self.weight.name: vector}

    def is_aliased(self) -> bool:
        """Return whether every weight is still a view of the vector. A cast, for example, gives it new memory."""
        return all(weight._is_shared_buffer_with(self.weight) for weight in self.weights)


class FusedStep:
    """Collects the weights that ``optimizer`` would update one by one, and updates each ``WeightBucket`` as one.

    Clipping, parameter groups, AMP's skipped steps and the keys of the state are still the optimizer's own.
    """

    def __init__(self, optimizer: Any) -> None:
        self.optimizer = optimizer
        self._update_weight = optimizer._append_optimize_op
        self._gradients: dict[str, Tensor] = {}
        self._weights: list[Tensor] = []
        self._group: dict[str, Any] | None = None
        self._buckets: dict[tuple[str, ...], list[WeightBucket]] = {}

    def install(self) -> None:
        """Replace the optimizer's hooks for one weight and for the end of a parameter group."""
        self.optimizer._append_optimize_op = self._collect_gradient
        self.optimizer._finish_update = self._update_buckets

    def get_bucket_key(self, weight: Tensor) -> tuple[Any, ...]:
        """Return a value that is equal for the weights of a parameter group that can share a kernel."""
        counters = [
            float(self.optimizer._get_accumulator_master(name, weight))
            for name in _STEP_COUNTERS
            if name in self.optimizer._accumulators
        ]
        regularization = type(weight.regularizer), getattr(weight.regularizer, "_coeff", None)
        return weight.dtype, weight.optimize_attr["learning_rate"], *regularization, *counters

    def update_bucket(self, block: Any, bucket: WeightBucket, gradient: Tensor, group: dict[str, Any] | None) -> None:
        """Apply the optimizer's kernel to ``bucket``, with the options of the parameter ``group`` if there is one."""
        pair = bucket.weight, gradient
        master_weights = {bucket.weight.name: bucket.master_weight}
        with replace_attributes(self.optimizer, _accumulators=bucket.accumulators, _master_weights=master_weights):
            self._update_weight(block, pair if group is None else group | {"params": pair})

    def _collect_gradient(self, block: Any, pair_or_group: Any) -> None:
        self._group = pair_or_group if isinstance(pair_or_group, dict) else None
        weight, gradient = pair_or_group if self._group is None else self._group["params"]
        if gradient.is_dense():
            self._weights.append(weight)
            self._gradients[weight.name] = gradient
        else:
            self._update_weight(block, pair_or_group)

    def _update_buckets(self, block: Any, _parameters_and_gradients: object) -> None:
        weights, gradients, group = self._weights, self._gradients, self._group
        self._weights, self._gradients, self._group = [], {}, None
        for bucket in self._get_buckets(weights):
            gradient = bucket.layout.concatenate([gradients[weight.name] for weight in bucket.weights])
            self.update_bucket(block, bucket, gradient, group)

    def _get_buckets(self, weights: list[Tensor]) -> list[WeightBucket]:
        """Return the buckets of ``weights``. They are rebuilt when another set of weights has gradients."""
        names = tuple(weight.name for weight in weights)
        if names not in self._buckets or not all(bucket.is_aliased() for bucket in self._buckets[names]):
            self._buckets = {key: buckets for key, buckets in self._buckets.items() if set(names).isdisjoint(key)}
            partition = defaultdict(list)
            for weight in weights:
                partition[self.get_bucket_key(weight)].append(weight)
            self._buckets[names] = [WeightBucket(self.optimizer, members) for members in partition.values()]
        return self._buckets[names]


def _alias_scalars(scalars: Sequence[Tensor]) -> Tensor:
    """Make equal ``scalars`` views of one new tensor on the same device, and return it."""
    shared = paddle.to_tensor(scalars[0].numpy(), place=scalars[0].place)
    for scalar in scalars:
        shared._share_buffer_to(scalar)
    return shared
