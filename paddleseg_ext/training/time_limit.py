"""A config's ``max_minutes``: on a slow CPU the whole schedule is shortened, so that the run still ends in time."""

import logging
import math
import time
from collections.abc import Sequence
from dataclasses import replace
from statistics import mean

import numpy as np
import paddle

from paddleseg_ext.data.frame_source import FrameSource, get_source_options
from paddleseg_ext.data.images import read_image_size
from paddleseg_ext.data.layouts import Sample, sample_evenly
from paddleseg_ext.training.config.build import Builder
from paddleseg_ext.training.config.pretrained import replace_pretrained
from paddleseg_ext.training.config.resolved import ResolvedConfig
from paddleseg_ext.training.loader_resources import choose_cache_bytes
from paddleseg_ext.training.loop import run_trainer
from paddleseg_ext.training.plan import Plan
from paddleseg_ext.training.sampler import ResumableSampler
from paddleseg_ext.utils.errors import UserError
from paddleseg_ext.utils.parallel import count_available_cores

logger = logging.getLogger(__name__)

_WARMUP_STEP_COUNT = 2
_TIMED_STEP_COUNT = 5
_TIMED_FRAME_COUNT = 3
_SAFETY_FACTOR = 1.2  # For augmentation, EMA, checkpoints and variation in the machine's speed.
_EVALUATION_COUNT = 5
_FORWARD_FRACTION = 0.5  # Of a training step's time.
_READS_PER_TRAIN_FRAME = 2  # The dataset check, and the first epoch.
_READS_PER_VAL_FRAME = 2  # Upsampling and scoring a frame at its own size cost about as much as reading it.
_MIN_TRAINING_FRACTION = 0.5  # Of max_minutes, however long the checks and evaluations take.


def apply_time_limit(plan: Plan) -> Plan:
    """Return a plan whose config has no ``max_minutes``, and no more ``iters`` than fit into that time."""
    config = plan.config.to_dict()
    minutes = config.pop("max_minutes", None)
    if minutes is not None and (not isinstance(minutes, int | float) or not 0 < minutes < math.inf):
        raise UserError(f"max_minutes must be a number above 0, got {minutes!r}.")
    # Several processes would each measure another number of iterations.
    if minutes is not None and paddle.get_device() == "cpu" and paddle.distributed.get_world_size() == 1:
        step_seconds, overhead_seconds = _estimate_durations(plan)
        training_seconds = max(minutes * 60 - overhead_seconds, minutes * 60 * _MIN_TRAINING_FRACTION)
        if training_seconds / step_seconds < plan.config.iters:
            config["iters"] = math.ceil(training_seconds / step_seconds)
            logger.info(
                "A step takes up to %.2f s here, so %d of the config's %d iterations fit into its %s minutes. "
                "Set `iters` to train without a time limit.",
                step_seconds,
                config["iters"],
                plan.config.iters,
                minutes,
            )
    return replace(plan, config=ResolvedConfig(config))


def _estimate_durations(plan: Plan) -> tuple[float, float]:
    """Return the seconds of one step, and the total seconds of the dataset check and the evaluations."""
    config = plan.config
    preprocess = config.specification.preprocess
    core_count = count_available_cores()
    width, height = config.crop_size or preprocess.get_input_size(*read_image_size(plan.train_samples[0].image))
    compute_seconds = _measure_step_seconds(config, plan.recipe.config, width, height) * _SAFETY_FACTOR
    read_seconds, reads_per_sample = _measure_read_cost(config, plan.train_samples)
    overhead_seconds = _READS_PER_TRAIN_FRAME * len(plan.train_samples) * read_seconds / core_count
    if plan.options.do_eval:
        val_samples = plan.dataset.get_split("val")
        val_pixel_count = math.prod(preprocess.get_input_size(*read_image_size(val_samples[0].image)))
        batches_per_frame = val_pixel_count / (config.batch_size * width * height)
        frame_seconds = _FORWARD_FRACTION * batches_per_frame * compute_seconds + _READS_PER_VAL_FRAME * read_seconds
        overhead_seconds += _EVALUATION_COUNT * len(val_samples) * frame_seconds
    load_seconds = config.batch_size * reads_per_sample * read_seconds  # In one thread, concurrent with the steps.
    return max(load_seconds, compute_seconds + load_seconds / core_count), overhead_seconds


def _measure_read_cost(config: ResolvedConfig, samples: Sequence[Sample]) -> tuple[float, float]:
    """Return the seconds to read a frame, and the expected number of cache misses for each training sample."""
    options = get_source_options(config.to_dict()["train_dataset"])
    source = FrameSource(sample_evenly(samples, _TIMED_FRAME_COUNT), config.specification, **options)
    start_time = time.perf_counter()
    try:
        frame_bytes = [sum(array.nbytes for array in source.read(index)) for index in range(len(source.samples))]
    except UserError:  # The dataset check reports it, along with every other error.
        return 0, 0
    miss_rate = max(0, 1 - choose_cache_bytes() / (mean(frame_bytes) * len(samples)))
    return (time.perf_counter() - start_time) / len(frame_bytes), miss_rate * (1 + source.rare_pastes)


def _measure_step_seconds(config: ResolvedConfig, source: object, width: int, height: int) -> float:
    """Return the median duration of a step, measured on a temporary model with random input."""
    rng = np.random.default_rng(0)
    sample = {
        "img": rng.standard_normal((config.channel_count, height, width), np.float32),
        "label": rng.integers(len(config.class_names), size=(height, width), dtype=np.uint8),
    }
    step_count = _WARMUP_STEP_COUNT + _TIMED_STEP_COUNT
    end_times: list[float] = []

    def record_end_time(_loss: paddle.Tensor) -> bool:
        end_times.append(time.perf_counter())
        return len(end_times) < step_count

    with paddle.utils.unique_name.guard():
        builder = Builder(replace_pretrained(config.to_dict(), None), source)
        run_trainer(
            builder.build("model"),
            ResumableSampler([sample], batch_size=config.batch_size, start=0, stop=step_count, seed=0),
            record_end_time,
            optimizer=builder.build("optimizer"),
            losses=builder.build("loss"),
            batch_size=config.batch_size,
        )
    return float(np.median(np.diff(end_times)[-_TIMED_STEP_COUNT:]))
