"""``train``: train a model into a run directory."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from paddleseg_ext.api._components import load_plugin
from paddleseg_ext.api._parameters import (
    BitDepth,
    NonNegativeInt,
    PathLike,
    PositiveFloat,
    PositiveInt,
    Size,
    to_path,
    validate_arguments,
)
from paddleseg_ext.runs.schema import Recipe
from paddleseg_ext.training.callbacks.base import Callback
from paddleseg_ext.training.result import TrainingResult
from paddleseg_ext.utils.errors import UserError

logger = logging.getLogger(__name__)


@validate_arguments
def train(
    config: str | Path | None = None,
    *,
    data: str | Path | None = None,
    save_dir: PathLike | None = None,
    resume_model: PathLike | None = None,
    opts: Sequence[str] | None = None,
    imports: Sequence[PathLike] = (),
    device: str | None = None,
    seed: NonNegativeInt | None = None,
    sample: bool | None = None,
    pretrained: str | Path | None = None,
    unlabelled_data: PathLike | Sequence[PathLike] | None = None,
    teacher: str | Path | None = None,
    iters: PositiveInt | None = None,
    epochs: PositiveFloat | None = None,
    batch_size: PositiveInt | None = None,
    learning_rate: PositiveFloat | None = None,
    crop_size: Size | None = None,
    use_ema: bool | None = None,
    bit_depth: BitDepth | None = None,
    save_interval: PositiveInt | None = None,
    log_iters: PositiveInt | None = None,
    keep_checkpoint_max: NonNegativeInt | None = None,
    early_stop_intervals: PositiveInt | None = None,
    do_eval: bool | None = None,
    use_vdl: bool | None = None,
    num_workers: NonNegativeInt | None = None,
    precision: Literal["fp32", "fp16"] | None = None,
    amp_level: Literal["O1", "O2"] | None = None,
    profiler_options: str | None = None,
    to_static_training: bool | None = None,
    callbacks: Sequence[Callback] = (),
) -> TrainingResult:
    """Train a model into a run directory, or resume a run.

    An argument that is None keeps the value of the config or of the resumed run. Only ``data``, ``device`` and the
    arguments from ``save_interval`` on may change on resuming.

    Args:
        config: A config file, or a shipped config's name such as ``quick/rural``.
        data: The dataset directory, which also gives the classes. By default the config's.
        save_dir: The run directory. By default ``output/CONFIG``.
        resume_model: A run directory to continue from its newest checkpoint.
        opts: Changes to the config, each as ``key=value``.
        imports: Python files that register components of your own.
        device: ``cpu``, ``gpu`` or ``gpu:N``. By default the GPU, if there is one.
        seed: Determines the initial weights, the sample order and the augmentation. By default 0.
        sample: Whether to run a short schedule on generated scenes, with no download.
        pretrained: Backbone weights (a file, a URL or ``timm/NAME``), a run to fine-tune, or ``"none"``.
        unlabelled_data: Videos and image directories. A teacher labels a varied choice of their frames, which join
            the training frames.
        teacher: A run, or a config to train first. With ``unlabelled_data`` it is ``quick/accurate`` by default.
            Without, it labels the training frames.
        iters: The number of iterations.
        epochs: The number of passes over the training split, in place of ``iters``.
        batch_size: The batch size of each process.
        learning_rate: The base learning rate.
        crop_size: The width and height of the training crops.
        use_ema: Whether to evaluate and keep an exponential moving average of the weights.
        bit_depth: The first sensor's, in 16-bit files.
        save_interval: The iterations between checkpoints. By default a fifth of the run, from 200 to 1000.
        log_iters: The iterations between logged losses. By default 10.
        keep_checkpoint_max: The number of checkpoints to keep. By default 5; 0 keeps all.
        early_stop_intervals: Stop after this many evaluations without improvement.
        do_eval: Whether to evaluate each checkpoint on the val split. By default true.
        use_vdl: Whether to write VisualDL logs. By default true.
        num_workers: The number of data loader processes. 0 loads in one thread. By default 0 on a CPU, and on a GPU
            one for each spare core, at most 8.
        precision: ``fp16`` enables automatic mixed precision. By default ``fp32``.
        amp_level: Paddle's mixed precision level. By default ``O1``.
        profiler_options: As in PaddleSeg.
        to_static_training: As in PaddleSeg.
        callbacks: Instances of ``Callback`` subclasses, whose hooks are called in this order.

    Returns:
        The run directory, the best model's metrics on the val split, and the step that was reached.

    Raises:
        ValueError: If an argument, the config or the dataset is invalid, or the loss diverges.
        KeyboardInterrupt: After SIGINT (Ctrl-C) or SIGTERM, once the current step is saved. It is a
            ``TrainingInterrupted``, whose ``result`` describes the run.
    """
    if iters and epochs:
        raise UserError(f"Pass `iters` or `epochs`, not both; got {iters} and {epochs}.")
    load_plugin(imports)
    from paddleseg_ext.device import select_device
    from paddleseg_ext.training.plan import plan_new_run, plan_resumed_run
    from paddleseg_ext.training.random_state import preserve_random_state
    from paddleseg_ext.training.train import execute_plan

    if isinstance(unlabelled_data, str | Path):
        unlabelled_data = [unlabelled_data]
    recipe = Recipe(
        config=None if config is None else str(config),
        data=None if data is None else str(data),
        sample=sample or None,
        pretrained=None if pretrained is None else str(pretrained),
        iters=iters,
        epochs=epochs,
        batch_size=batch_size,
        learning_rate=learning_rate,
        crop_size=None if crop_size is None else list(crop_size),
        opts=list(opts) if opts else None,
        seed=seed,
        use_ema=use_ema,
        bit_depth=bit_depth,
        unlabelled_data=[str(Path(path).absolute()) for path in unlabelled_data] if unlabelled_data else None,
        teacher=None if teacher is None else str(Path(teacher).absolute() if Path(teacher).exists() else teacher),
    )
    options = {
        "save_interval": save_interval,
        "log_iters": log_iters,
        "keep_checkpoint_max": keep_checkpoint_max,
        "early_stop_intervals": early_stop_intervals,
        "do_eval": do_eval,
        "use_vdl": use_vdl,
        "num_workers": num_workers,
        "precision": precision,
        "amp_level": amp_level,
        "profiler_options": profiler_options,
        "to_static_training": to_static_training,
    }
    overrides = {name: value for name, value in options.items() if value is not None}
    logger.info("Device: %s", select_device(device, allow_cpu_fallback=False))
    with preserve_random_state():
        if resume_model is None:
            plan = plan_new_run(recipe, overrides, to_path(save_dir))
        else:
            plan = plan_resumed_run(Path(resume_model), recipe, overrides, to_path(save_dir))
        return execute_plan(plan, callbacks)
