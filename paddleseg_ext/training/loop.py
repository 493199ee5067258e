"""Running PaddleSeg's trainer, which has no callbacks, with a hook after each step."""

import tempfile
import threading
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import paddle
from paddle import Tensor

from paddleseg_ext.data.preprocess import Preprocess
from paddleseg_ext.optimizers.fused import fuse_optimizer
from paddleseg_ext.training.device_input import DeviceNormalizer
from paddleseg_ext.training.sampler import ResumableSampler
from paddleseg_ext.upstream.child_signal import scope_child_signal_handler
from paddleseg_ext.upstream.data_loader import close_loaders
from paddleseg_ext.upstream.paddleseg_patches import trainer
from paddleseg_ext.utils.errors import UserError

_NEVER = 1 << 60  # An iteration count that no run reaches.


class _StopTraining(Exception):
    """Exits the trainer before it saves or evaluates anything."""


class _UnreadLoss:
    """Stands in for the loss in the trainer, which would wait for the device to read it into a log that is disabled."""

    def __init__(self, loss: Tensor) -> None:
        self.backward = loss.backward

    def __radd__(self, _zero: int) -> "_UnreadLoss":
        return self

    def __float__(self) -> float:
        return 0.0

    def numpy(self) -> np.ndarray:
        return np.zeros(1)


class _HookedModel(paddle.nn.Layer):
    """Wraps the model. The trainer calls ``loss_computation`` in each step, and ``clear_gradients`` at its end."""

    def __init__(
        self,
        model: paddle.nn.Layer,
        after_step: Callable[[Tensor], bool],
        on_batch: Callable[[float], None],
        *,
        preprocess: Preprocess | None,
        needs_loss_tensor: bool,
    ) -> None:
        super().__init__()
        self.model = model
        self.after_step = after_step
        self.on_batch = on_batch
        self.normalizer = DeviceNormalizer(preprocess) if preprocess else None
        self.needs_loss_tensor = needs_loss_tensor
        self.step_tensors: dict[str, Tensor] = {}  # As attributes, tensors would become buffers, which AMP casts.
        self.step_end_time: float | None = None
        self.parameter_list = list(model.parameters())
        self.is_in_step = False
        # Freeing the gradients lowers peak memory, but distributed training keeps them in fixed buffers.
        self.keeps_gradients = paddle.distributed.get_world_size() > 1

    def __call__(self, images: Tensor) -> list[Tensor]:
        """Run ``forward`` on a batch from the loader. ``to_static`` compiles only ``forward``."""
        if self.step_end_time is not None:
            self.on_batch(time.perf_counter() - self.step_end_time)
        self.step_tensors["img"] = self.normalizer(images) if self.normalizer else images
        return super().__call__(self.step_tensors["img"])

    def forward(self, images: Tensor) -> list[Tensor]:
        return self.model(images)

    def loss_computation(self, logits: list[Tensor], losses: dict[str, Any], data: dict[str, Tensor]) -> list[Any]:
        self.is_in_step = True
        if hasattr(self.model, "loss_computation"):
            loss_terms = self.model.loss_computation(logits, losses, data | {"img": self.step_tensors["img"]})
        elif len(logits) != len(losses["coef"]):
            raise UserError(
                f"The model has {len(logits)} outputs, and the config's loss.coef has {len(losses['coef'])} values. "
                "Give one for each output."
            )
        else:
            edges = data["edge"].astype("int64") if "edge" in data else None
            loss_terms = trainer.loss_computation(logits, data["label"].astype("int64"), edges, losses)
        loss = sum(loss_terms[1:], loss_terms[0])
        self.step_tensors["loss"] = loss.detach()
        return [loss if self.needs_loss_tensor else _UnreadLoss(loss)]

    def clear_gradients(self) -> None:
        for parameter in self.parameter_list:
            if parameter.trainable:
                parameter.clear_gradient(self.keeps_gradients)
        if not self.after_step(self.step_tensors["loss"]):
            raise _StopTraining
        self.is_in_step = False
        self.step_end_time = time.perf_counter()


def run_trainer(
    model: paddle.nn.Layer,
    samples: ResumableSampler,
    after_step: Callable[[Tensor], bool],
    *,
    on_error: Callable[[], None] = lambda: None,
    on_batch: Callable[[float], None] = lambda _seconds: None,
    preprocess: Preprocess | None = None,
    **arguments: Any,
) -> None:
    """Run ``paddleseg.core.train`` until ``after_step`` returns False.

    Args:
        model: The network to train.
        samples: The samples of all remaining steps.
        after_step: Called with each step's loss, which is still on the device. It returns whether to continue.
        on_error: Called before an error propagates that left the weights consistent, such as a missing file.
        on_batch: Called with the seconds of waiting for each batch but the first.
        preprocess: The normalization of the images, if ``samples`` leaves it to the device.
        arguments: Further arguments of ``paddleseg.core.train``.

    Raises:
        UserError: If a sample cannot be read, or a batch exceeds the device's memory.
    """
    optimizer = arguments["optimizer"]
    fuse_optimizer(optimizer)
    # AMP's scaler and this scheduler read from the device in every step in any case.
    is_plateau_schedule = isinstance(optimizer._learning_rate, paddle.optimizer.lr.ReduceOnPlateau)
    needs_loss_tensor = arguments.get("precision") == "fp16" or is_plateau_schedule
    wrapper = _HookedModel(model, after_step, on_batch, preprocess=preprocess, needs_loss_tensor=needs_loss_tensor)
    previous_excepthook = threading.excepthook
    threading.excepthook = lambda failure: None if samples.error_message else previous_excepthook(failure)
    try:
        with scope_child_signal_handler():
            trainer.train(
                wrapper,
                samples,
                val_dataset=None,
                save_dir=tempfile.gettempdir(),  # It saves nothing, but would delete a file of this name.
                iters=_NEVER,
                save_interval=_NEVER,
                log_iters=_NEVER,
                **arguments,
            )
    except _StopTraining:
        pass
    except Exception as error:
        if not wrapper.is_in_step:
            on_error()
        if isinstance(error, MemoryError):  # Paddle raises it for a GPU too.
            raise UserError(
                f"A batch of {arguments['batch_size']} does not fit the memory of {paddle.get_device()}. Lower "
                '`batch_size` or `crop_size`; on a GPU, `precision="fp16"` also needs less.'
            ) from None
        if samples.error_message and not wrapper.is_in_step:
            raise UserError(samples.error_message) from None
        raise
    finally:
        close_loaders(samples)
        threading.excepthook = previous_excepthook
