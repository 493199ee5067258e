"""The training state, and saving and restoring it as a checkpoint."""

import copy
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import paddle

from paddleseg_ext.evaluation.metrics_file import METRICS_FILE
from paddleseg_ext.models.weights import load_weights, read_paddle_pickle, read_weights
from paddleseg_ext.optimizers.flat_layout import FlatLayout
from paddleseg_ext.runs.run_directory import (
    EMA_WEIGHTS,
    OPTIMIZER,
    STATE,
    WEIGHTS,
    RunDirectory,
    read_checkpoint_history,
)
from paddleseg_ext.runs.schema import History
from paddleseg_ext.upstream.master_weights import get_full_precision_state
from paddleseg_ext.utils.errors import UserError
from paddleseg_ext.utils.files import write_json

logger = logging.getLogger(__name__)

_EMA_DECAY = 0.999


class TrainingState:
    """The model, its optimizer and the history.

    Args:
        model: The network that is trained.
        optimizer: Its optimizer.
        use_ema: Whether to keep an exponential moving average of the weights.
        needs_copy: Whether the trainer will cast or compile ``model``, so that evaluation needs a copy.

    Attributes:
        evaluation_model: A float32 copy of the network in either of these cases, and otherwise ``model``.
    """

    def __init__(self, model: paddle.nn.Layer, optimizer: Any, *, use_ema: bool, needs_copy: bool) -> None:
        self.model = model
        self.optimizer = optimizer
        self.use_ema = use_ema
        self.evaluation_model = copy.deepcopy(model) if use_ema or needs_copy else model
        self.history = History(step=0, finished=False, best=None, evaluations_since_best=0, losses=[], mious=[])
        self._weights = model.state_dict()  # After the trainer's cast, state_dict() returns rounded copies.
        self._evaluation_weights = self.evaluation_model.state_dict()
        self._averaged_names = [name for name, weight in self._weights.items() if weight.dtype == paddle.float32]
        self._layout = FlatLayout([self._weights[name].shape for name in self._averaged_names])
        self._average: paddle.Tensor | None = None  # Until the first step, the evaluation copy holds the average.

    def get_weights(self) -> dict[str, paddle.Tensor]:
        """Return the model's state, in float32 at every AMP level."""
        return {name: get_full_precision_state(weight, self.optimizer) for name, weight in self._weights.items()}

    def update_average(self) -> None:
        """Move the average of the weights by one EMA step, with a warmed-up decay."""
        step = self.history.step
        update_rate = 1 - min(_EMA_DECAY, (1 + step) / (10 + step))
        with paddle.no_grad():
            if self._average is None:
                self._average = self._concatenate_averaged(self._evaluation_weights)
            current = self._concatenate_averaged(self.get_weights())
            self._average.scale_(1 - update_rate).add_(current.scale_(update_rate))

    def update_evaluation_model(self) -> None:
        """Copy the average into the evaluation copy, or without EMA the model's weights."""
        if self.evaluation_model is self.model or (self.use_ema and self._average is None):
            return
        weights = self.get_weights()
        if self._average is not None:
            weights.update(zip(self._averaged_names, self._layout.split(self._average), strict=True))
        with paddle.no_grad():
            for name, weight in weights.items():
                paddle.assign(weight, self._evaluation_weights[name])

    def _concatenate_averaged(self, weights: dict[str, paddle.Tensor]) -> paddle.Tensor:
        return self._layout.concatenate([weights[name] for name in self._averaged_names])

    @contextmanager
    def enter_evaluation_mode(self) -> Iterator[None]:
        """Put the evaluation network in evaluation mode, and the model back in training mode afterwards."""
        self.evaluation_model.eval()
        try:
            yield
        finally:
            self.model.train()

    def get_checkpoint_contents(self) -> dict[str, Any]:
        """Return the content of each pickled checkpoint file, by name."""
        optimizer_state = {key: value for key, value in self.optimizer.state_dict().items() if key != "master_weights"}
        contents = {WEIGHTS: self.get_weights(), OPTIMIZER: optimizer_state}
        if self.use_ema:
            self.update_evaluation_model()
            contents[EMA_WEIGHTS] = self.evaluation_model.state_dict()
        return _convert_to_numpy(contents)

    def has_finite_weights(self) -> bool:
        """Return whether no weight is NaN or infinite."""
        return all(np.isfinite(_convert_to_numpy(weight)).all() for weight in self._weights.values())

    def save(self, run: RunDirectory) -> Path:
        """Write the current step's checkpoint, and return its directory."""
        return run.save_checkpoint(self.history.step, self.get_checkpoint_contents(), asdict(self.history))

    def save_history(self, run: RunDirectory) -> None:
        """Rewrite the ``state.json`` of the current step's checkpoint."""
        write_json(run.get_checkpoint_path(self.history.step) / STATE, asdict(self.history))

    def restore(self, checkpoint: Path) -> None:
        """Load ``checkpoint``. Every file is read before any state changes."""
        history = read_checkpoint_history(checkpoint)
        weights = read_weights(checkpoint / WEIGHTS)
        optimizer_state = read_paddle_pickle(checkpoint / OPTIMIZER)
        evaluation_weights = read_weights(checkpoint / EMA_WEIGHTS) if self.use_ema else weights
        load_weights(self.model, weights, checkpoint / WEIGHTS)
        load_weights(self.evaluation_model, evaluation_weights, checkpoint)
        self.optimizer.set_state_dict(optimizer_state)
        self.history = history
        self._average = None

    def restore_newest(self, run: RunDirectory) -> list[Path]:
        """Load the newest valid checkpoint of ``run``, if it has checkpoints.

        Returns:
            The newer checkpoints, which are damaged.

        Raises:
            UserError: If the run has saved weights but no valid checkpoint.
        """
        damaged: list[Path] = []
        for checkpoint in reversed(run.list_checkpoints()):
            try:
                self.restore(checkpoint)
                return damaged
            except UserError as error:
                logger.warning("%s is damaged: %s", checkpoint.name, error)
                damaged.append(checkpoint)
        if damaged or run.best_weights.exists():
            raise UserError(f"{run.root} has no valid checkpoint. Start a new run from it with `pretrained`.")
        return damaged


def name_parameters(model: paddle.nn.Layer) -> None:
    """Name each parameter by its path. The optimizer's state keys then do not depend on layers built earlier."""
    for name, parameter in model.named_parameters():
        parameter.name = name


def publish_best(run: RunDirectory, history: History) -> None:
    """Update ``best_model`` and ``metrics.json`` from the newest checkpoint. This is idempotent."""
    if history.best is None:
        return
    if history.best["iter"] == history.step:
        run.promote_checkpoint(run.get_checkpoint_path(history.step))
    write_json(run.root / METRICS_FILE, history.best)


def _convert_to_numpy(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _convert_to_numpy(child) for key, child in value.items()}
    # ``numpy()`` of a view copies and retains its whole allocation, which holds every weight of a fused optimizer.
    return value.detach().clone().numpy() if isinstance(value, paddle.Tensor) else value
