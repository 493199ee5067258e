"""Executing a plan: build the components, check the data, and train into the run directory."""

import logging
import signal
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import paddle

from paddleseg_ext.data.frame_source import get_source_options
from paddleseg_ext.data.images import read_image_size
from paddleseg_ext.evaluation.metrics_file import Metrics
from paddleseg_ext.evaluation.scoring import compute_split_fingerprint
from paddleseg_ext.runs.schema import History
from paddleseg_ext.training.callbacks.base import Callback
from paddleseg_ext.training.callbacks.checkpoint import TrainingState, name_parameters, publish_best
from paddleseg_ext.training.callbacks.progress import ProgressLogger
from paddleseg_ext.training.callbacks.report import write_run_report
from paddleseg_ext.training.callbacks.training_callback import TrainingCallback
from paddleseg_ext.training.callbacks.validation import Validator
from paddleseg_ext.training.config.build import Builder
from paddleseg_ext.training.config.pretrained import replace_pretrained
from paddleseg_ext.training.data_check import check_training_data
from paddleseg_ext.training.dataset import SampleDataset
from paddleseg_ext.training.distillation.stages import add_model_labels
from paddleseg_ext.training.fine_tuning import load_fine_tuning_weights
from paddleseg_ext.training.loader_resources import choose_worker_count
from paddleseg_ext.training.loop import run_trainer
from paddleseg_ext.training.plan import Plan
from paddleseg_ext.training.result import TrainingInterrupted, TrainingResult
from paddleseg_ext.training.sampler import ResumableSampler
from paddleseg_ext.training.time_limit import apply_time_limit
from paddleseg_ext.training.trained_model import TrainedModel, load_trained
from paddleseg_ext.upstream.master_weights import make_master_weights

logger = logging.getLogger(__name__)


def execute_plan(plan: Plan, callbacks: Sequence[Callback] = ()) -> TrainingResult:
    """Train on the current device. With several processes, that of rank 0 checks, evaluates and writes.

    Raises:
        UserError: If the config or the dataset is invalid, or the loss diverges.
        TrainingInterrupted: If a signal stopped the run.
    """
    signal_number = None
    with paddle.utils.unique_name.guard(), ExitStack() as stack:  # The optimizer's names count from 0 in every run.
        if _is_main_process():
            stack.enter_context(plan.run.acquire_lock())
            if not plan.is_resumed:
                plan.run.check_available()
        if plan.recipe.unlabelled_data or plan.recipe.teacher:
            plan = _prepare_student(plan)
        plan = apply_time_limit(plan)
        builder, state = _build_state(plan)
        damaged_checkpoints = state.restore_newest(plan.run) if plan.is_resumed else []
        if not state.history.finished:
            signal_number = _train_model(plan, builder, state, damaged_checkpoints, callbacks)
        elif _is_main_process():
            publish_best(plan.run, state.history)
            write_run_report(plan, state)
            logger.info("%s is already finished. To train on from its weights, use `pretrained`.", plan.run.root)
    result = _make_result(plan, state.history)
    if _is_main_process():
        for callback in callbacks:
            callback.on_train_end(result)
    if signal_number is not None or not result.finished:  # The signal may have reached only another process.
        raise TrainingInterrupted(result, signal_number or signal.SIGINT)
    return result


def _is_main_process() -> bool:
    return paddle.distributed.get_rank() == 0


def _prepare_student(plan: Plan) -> Plan:
    try:
        return add_model_labels(plan, execute_plan)
    except TrainingInterrupted as interruption:  # In the teacher's run, which resuming the student's continues.
        result = replace(interruption.result, directory=plan.run.root, step=0, finished=False)
        raise TrainingInterrupted(result, interruption.signal_number) from None


def _build_state(plan: Plan) -> tuple[Builder, TrainingState]:
    config = plan.config.to_dict()
    if plan.is_resumed and plan.run.list_checkpoints():
        config = replace_pretrained(config, None)
    paddle.seed(plan.seed)
    np.random.seed(plan.seed)
    builder = Builder(config, plan.run.config_path if plan.is_resumed else plan.recipe.config)
    model = builder.build("model")
    if paddle.distributed.get_world_size() > 1 and paddle.get_device().startswith("gpu"):
        paddle.nn.SyncBatchNorm.convert_sync_batchnorm(model)  # In place, below the top layer.
    name_parameters(model)
    needs_copy = plan.options.precision == "fp16" or plan.to_static_training
    return builder, TrainingState(model, builder.build("optimizer"), use_ema=plan.config.use_ema, needs_copy=needs_copy)


def _train_model(
    plan: Plan, builder: Builder, state: TrainingState, damaged_checkpoints: list[Path], callbacks: Sequence[Callback]
) -> int | None:
    """Train an unfinished run from its current step. Return the signal that stopped it, or None."""
    run = plan.run
    start = state.history.step
    if plan.fine_tune and start == 0:
        skipped_layers = load_fine_tuning_weights(state.model, plan.config, plan.fine_tune)
        state.evaluation_model.set_state_dict(state.model.state_dict())
        logger.info("Fine-tuning %s. Reinitialized layers: %s.", plan.fine_tune, ", ".join(skipped_layers) or "none")
    losses = builder.build("loss")
    dataset = _build_dataset(plan, builder)
    segmenter = TrainedModel(state.evaluation_model, plan.config).create_segmenter()
    specification = plan.config.specification
    specification.check_classes(plan.dataset)
    validator = Validator(segmenter, plan.dataset, specification) if plan.options.do_eval else None
    with ExitStack() as stack:
        progress = None
        if _is_main_process():
            metadata = plan.make_metadata(check_training_data(plan))
            logger.info("%s", segmenter.describe_input(*read_image_size(plan.train_samples[0].image)))
            run.write_metadata(metadata, plan.config.to_dict(), plan.training_frames)
            run.archive_damaged_checkpoints(damaged_checkpoints)
            _reconcile_best_model(plan, state.history, validator, has_damage=bool(damaged_checkpoints))
            if plan.is_resumed:
                logger.info("Resuming %s from iter %d.", run.root, start)
            else:
                logger.info("Training into %s", run.root)
            options = plan.options
            progress = ProgressLogger(
                run.root, start=start, stop=plan.config.iters, log_iters=options.log_iters, use_vdl=options.use_vdl
            )
            stack.enter_context(closing(progress))
        handler = TrainingCallback(plan, state, validator=validator, progress=progress, callbacks=callbacks)
        handler.complete_last_save()
        if start < plan.config.iters and not state.history.finished:
            _run_steps(plan, handler, dataset, losses)
    if _is_main_process() and handler.signal_number is None:
        write_run_report(plan, state, handler.best_result)
    return handler.signal_number


def _build_dataset(plan: Plan, builder: Builder) -> SampleDataset:
    block = plan.config.to_dict()["train_dataset"]
    return SampleDataset(
        plan.list_epoch_samples(),
        plan.config.specification,
        builder.build("train_transforms"),
        edge=bool(block.get("edge")),
        normalize=False,
        source_options=get_source_options(block),
    )


def _run_steps(plan: Plan, handler: TrainingCallback, dataset: SampleDataset, losses: dict[str, Any]) -> None:
    state = handler.state
    batch_size = plan.config.batch_size
    samples = ResumableSampler(
        dataset, batch_size=batch_size, start=state.history.step, stop=plan.config.iters, seed=plan.seed
    )
    amp_level = _select_amp_level(plan)
    if amp_level == "O2":
        make_master_weights(state.model, state.optimizer)
    worker_count = plan.options.num_workers
    if worker_count is None:
        worker_count = choose_worker_count(samples, batch_size)
    handler.seed_next_step()
    with handler.handle_stop_signals():
        run_trainer(
            state.model,
            samples,
            handler.handle_step_end,
            on_error=lambda: handler.save_checkpoint(evaluate=False),
            on_batch=handler.record_data_wait,
            preprocess=dataset.preprocess,
            optimizer=state.optimizer,
            losses=losses,
            batch_size=batch_size,
            num_workers=worker_count,
            precision=plan.options.precision,
            amp_level=amp_level,
            profiler_options=plan.options.profiler_options,
            to_static_training=plan.to_static_training,
        )


def _reconcile_best_model(plan: Plan, history: History, validator: Validator | None, *, has_damage: bool) -> None:
    """Complete an interrupted save, and evaluate ``best_model`` again if its stored metrics may be stale."""
    best = history.best
    if not (has_damage and plan.run.best_weights.exists()):
        publish_best(plan.run, history)
    if validator is None or not plan.run.best_weights.exists():
        return
    if has_damage or best is None:
        best_step = -1  # Unknown: best_model may come from a damaged checkpoint.
    elif best["data"]["fingerprint"] != compute_split_fingerprint(validator.samples):
        best_step = best["iter"]
    else:
        return
    best_validator = replace(validator, segmenter=load_trained(plan.run.root).create_segmenter())
    history.best = best_validator.run_evaluation().get_metrics(best_step)


def _select_amp_level(plan: Plan) -> str:
    if plan.options.precision != "fp16":
        return "O1"
    if paddle.get_device() == "cpu":
        logger.warning('Paddle has no float16 kernels for the CPU, so `precision="fp16"` computes in float32 here.')
        return "O1"  # O2 would still cast the weights.
    return plan.options.amp_level


def _make_result(plan: Plan, history: History) -> TrainingResult:
    metrics = None if history.best is None else Metrics.from_dict(history.best)
    return TrainingResult(
        directory=plan.run.root,
        metrics=metrics,
        step=history.step,
        best_step=None if metrics is None else metrics.iter,
        finished=history.finished,
        requires_second_path=plan.config.channel_count == 4 and plan.train_samples[0].second is not None,
        rank=paddle.distributed.get_rank(),
    )
