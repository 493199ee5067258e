"""The work after each training step: logging, EMA, the user's callbacks, checkpoints, evaluation and stopping."""

import math
import signal
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import paddle

from paddleseg_ext.evaluation.metrics_file import Metrics
from paddleseg_ext.training.callbacks.base import Callback, TrainingContext
from paddleseg_ext.training.callbacks.checkpoint import TrainingState, publish_best
from paddleseg_ext.training.callbacks.progress import ProgressLogger
from paddleseg_ext.training.callbacks.validation import ValidationResult, Validator, compute_selection_score
from paddleseg_ext.training.plan import Plan
from paddleseg_ext.upstream import accelerator
from paddleseg_ext.utils.errors import UserError

_MAX_UNREAD_STEPS = 20


class TrainingCallback:
    """The built-in handler of each step, which also calls the user's ``callbacks``.

    Args:
        plan: The run's plan.
        state: The state that the trainer updates.
        validator: None disables evaluation.
        progress: None in every process but that of rank 0, which alone evaluates and writes.
        callbacks: The user's callbacks.

    Attributes:
        signal_number: The signal that requested a stop, or None.
        best_result: The evaluation of the best model, if this process performed it.
    """

    def __init__(
        self,
        plan: Plan,
        state: TrainingState,
        *,
        validator: Validator | None,
        progress: ProgressLogger | None,
        callbacks: Sequence[Callback],
    ) -> None:
        self.run = plan.run
        self.options = plan.options
        self.iters = plan.config.iters
        self.seed = plan.seed
        self.state = state
        self.validator = validator
        self.progress = progress
        self.callbacks = callbacks
        self.save_interval = plan.options.save_interval or min(1000, max(200, math.ceil(self.iters / 5)))
        self.saved_step = state.history.step
        self.signal_number: int | None = None
        self.best_result: ValidationResult | None = None
        self.is_stop_requested = False
        self.unread_losses: list[paddle.Tensor] = []

    def seed_next_step(self) -> None:
        """Seed Paddle from the step, so that dropout does not depend on where the run was resumed."""
        paddle.seed(hash((self.seed, self.state.history.step, paddle.distributed.get_rank())) % 2**31)

    def record_data_wait(self, seconds: float) -> None:
        """Add the time for which a step waited for its batch to the log."""
        if self.progress:
            self.progress.add_data_wait(seconds)

    def handle_step_end(self, loss: paddle.Tensor) -> bool:
        """Process a completed step, and return whether to continue.

        Raises:
            UserError: If the losses are read at this step, and one is not finite in any process.
        """
        history = self.state.history
        history.step += 1
        self.unread_losses.append(loss)
        if self.progress and self.state.use_ema:
            self.state.update_average()
        is_interrupted = False
        if self._is_read_due():
            is_interrupted = self._process_losses()
        if self.callbacks:
            (self.is_stop_requested,) = _reduce_any(self.is_stop_requested)
        should_evaluate = self._is_checkpoint_due() or self.is_stop_requested
        if should_evaluate and self.progress and not self.state.use_ema:
            self.state.update_evaluation_model()
        if should_evaluate or is_interrupted:
            self.save_checkpoint(evaluate=should_evaluate)
        if should_evaluate:
            (history.finished,) = _reduce_any(history.finished)
        self.seed_next_step()
        return not (history.finished or is_interrupted)

    def save_checkpoint(self, *, evaluate: bool) -> None:
        """Save the current step unless it is saved. Evaluation follows, so that its failure loses no steps."""
        history = self.state.history
        if self.progress is None:
            return
        if history.step != self.saved_step:
            diverged_step = self._find_diverged_step(self._read_losses())
            if diverged_step or not self.state.has_finite_weights():
                raise self._make_divergence_error(diverged_step)
            self.state.save(self.run)
            self.saved_step = history.step
        if evaluate:
            if self.validator:
                self._evaluate_checkpoint(self.validator, self.progress)
            if history.step == self.iters or self.is_stop_requested:
                history.finished = True
            self.state.save_history(self.run)  # It records the best step, so a resumed run can complete the rest.
            publish_best(self.run, history)
        self.run.prune_checkpoints(self.options.keep_checkpoint_max)

    def complete_last_save(self) -> None:
        """On resuming, evaluate the newest checkpoint if the run ended before its scheduled evaluation."""
        history = self.state.history
        is_pending = history.step == self.iters or history.step not in dict(history.mious)
        if history.step > 0 and self._is_checkpoint_due() and is_pending:
            self.save_checkpoint(evaluate=True)

    @contextmanager
    def handle_stop_signals(self) -> Iterator[None]:
        """Make SIGINT and SIGTERM stop the run after the current step, with a checkpoint.

        Only the main thread can handle signals. A handler that was not installed from Python cannot be restored, so
        it is not replaced.
        """

        def record_signal(signal_number: int, _frame: object) -> None:
            self.signal_number = signal_number

        previous_handlers = {}
        if threading.current_thread() is threading.main_thread():
            for signal_number in (signal.SIGINT, signal.SIGTERM):
                if signal.getsignal(signal_number) is not None:
                    previous_handlers[signal_number] = signal.signal(signal_number, record_signal)
        try:
            yield
        finally:
            for signal_number, handler in previous_handlers.items():
                signal.signal(signal_number, handler)

    def _is_read_due(self) -> bool:
        """Return whether to read the losses now, which makes an accelerator finish its queue. All processes agree."""
        step = self.state.history.step
        is_alone_and_interrupted = self.signal_number is not None and paddle.distributed.get_world_size() == 1
        return (
            not accelerator.is_accelerator()
            or bool(self.callbacks)
            or step % self.options.log_iters == 0
            or len(self.unread_losses) >= _MAX_UNREAD_STEPS
            or self._is_checkpoint_due()
            or is_alone_and_interrupted
        )

    def _read_losses(self) -> list[float]:
        """Return the losses of the steps since the last read, with one transfer from the device."""
        losses, self.unread_losses = self.unread_losses, []
        return paddle.stack(losses).astype("float32").numpy().ravel().tolist() if losses else []

    def _find_diverged_step(self, losses: Sequence[float]) -> int | None:
        """Return the first step whose loss is not finite, given the ``losses`` that end at the current step."""
        first_step = self.state.history.step - len(losses) + 1
        return next((step for step, loss in enumerate(losses, first_step) if not math.isfinite(loss)), None)

    def _process_losses(self) -> bool:
        """Read, check and log the losses. Return whether any process has received a signal."""
        history = self.state.history
        losses = self._read_losses()
        diverged_step = self._find_diverged_step(losses)
        has_diverged, is_interrupted = _reduce_any(diverged_step is not None, self.signal_number is not None)
        if has_diverged:
            raise self._make_divergence_error(diverged_step)
        if self.progress:
            mean_loss = self.progress.log_steps(history.step, losses, self.state.optimizer.get_lr())
            if mean_loss is not None:
                history.losses.append((history.step, round(mean_loss, 5)))
            self._notify_step_end(losses[-1])
        return is_interrupted

    def _is_checkpoint_due(self) -> bool:
        step = self.state.history.step
        return step == self.iters or step % self.save_interval == 0

    def _evaluate_checkpoint(self, validator: Validator, progress: ProgressLogger) -> None:
        history = self.state.history
        with self.state.enter_evaluation_mode():
            result = validator.run_evaluation()
        metrics = result.get_metrics(history.step)
        self._notify_evaluation_end(metrics)
        score = compute_selection_score(metrics)
        is_best = history.best is None or score is None or score > (compute_selection_score(history.best) or 0)
        history.mious.append((history.step, result.evaluation.scores.miou))
        history.evaluations_since_best = 0 if is_best else history.evaluations_since_best + 1
        if is_best:
            history.best = metrics
            self.best_result = result
        progress.log_evaluation(history.step, result.evaluation.scores, result.previews, is_best=is_best)
        if history.evaluations_since_best >= (self.options.early_stop_intervals or math.inf):
            history.finished = True

    def _notify_step_end(self, loss: float) -> None:
        for callback in self.callbacks:
            with self._open_context() as context:
                callback.on_step_end(context, loss)

    def _notify_evaluation_end(self, metrics: dict[str, object]) -> None:
        for callback in self.callbacks:
            with self._open_context() as context:
                callback.on_evaluation_end(context, Metrics.from_dict(metrics))

    @contextmanager
    def _open_context(self) -> Iterator[TrainingContext]:
        """Yield the context for a user's hook. Record its stop request, or save the step if it raises."""
        context = TrainingContext(
            directory=self.run.root,
            step=self.state.history.step,
            iters=self.iters,
            learning_rate=self.state.optimizer.get_lr(),
            stop_requested=self.is_stop_requested,
        )
        try:
            yield context
        except BaseException:
            self.save_checkpoint(evaluate=False)
            raise
        self.is_stop_requested = context.stop_requested

    def _make_divergence_error(self, step: int | None) -> UserError:
        outcome = f"iter_{self.saved_step} is the last good checkpoint" if self.saved_step else "nothing was saved"
        fix = "Train again with a lower `learning_rate`"
        if self.options.precision == "fp16":
            fix += ', or resume with `precision="fp32"`, as float16 overflows early'
        return UserError(
            f"The loss or the weights became NaN or infinite at iter {step or self.state.history.step}, so "
            f"{self.run.root} stopped; {outcome}. {fix}."
        )


def _reduce_any(*flags: bool) -> tuple[bool, ...]:
    """Return, for each of ``flags``, whether it is true in any process."""
    if paddle.distributed.get_world_size() == 1:
        return flags
    counts = paddle.to_tensor(flags).astype("int32")
    paddle.distributed.all_reduce(counts)
    return tuple(bool(count) for count in counts.numpy())
