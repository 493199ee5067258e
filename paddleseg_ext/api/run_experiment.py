"""``run_experiment``: train a paper's ablations over several seeds, and compare them."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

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
from paddleseg_ext.api.compare_runs import Comparison, compare_runs
from paddleseg_ext.api.evaluate import evaluate
from paddleseg_ext.api.train import train
from paddleseg_ext.runs.results import read_entry
from paddleseg_ext.utils.errors import UserError
from paddleseg_ext.utils.files import write_text

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ExperimentResult:
    """The result of ``run_experiment``.

    Attributes:
        directory: The experiment's directory.
        run_directories: The runs, in training order.
        comparison: Their scores and costs.
        table_path: The ``results.md`` that holds ``comparison.table``.
    """

    directory: Path
    run_directories: list[Path]
    comparison: Comparison
    table_path: Path


@validate_arguments
def run_experiment(
    paper: Literal["rural", "rural_r18", "emffnet", "emffnet_r18", "dafnet", "duoliteseg"],
    *,
    seeds: Annotated[Sequence[NonNegativeInt], Field(min_length=1)] = (0, 1, 2),
    only: Sequence[str] = (),
    add: Sequence[str | Path] = (),
    split: str = "val",
    robustness: bool = False,
    save_dir: PathLike | None = None,
    data: str | Path | None = None,
    opts: Sequence[str] | None = None,
    imports: Sequence[PathLike] = (),
    device: str | None = None,
    sample: bool | None = None,
    pretrained: str | Path | None = None,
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
) -> ExperimentResult:
    """Train each config of a paper with each seed, evaluate the runs, and write their table to ``results.md``.

    Repeating the call resumes the experiment. The arguments from ``data`` on are those of ``train``, and apply to
    every run.

    Args:
        paper: The paper whose ablations and baselines are trained. With ``_r18``, its main comparison on an ImageNet
            ResNet-18, with a recipe that a CPU can train.
        seeds: The random seeds.
        only: The names of the paper's configs to train, such as ``rural_sp``. By default all.
        add: Further configs, as files or shipped configs' names.
        split: The split on which the runs are compared.
        robustness: Also score corrupted frames and sensor faults. It is always on for ``dafnet``.
        save_dir: The experiment's directory. By default ``output/experiment-PAPER``.

    Returns:
        The run directories and their comparison.

    Raises:
        ValueError: If an argument is invalid or differs from that of a started run, or a run fails.
        KeyboardInterrupt: After SIGINT (Ctrl-C) or SIGTERM, once the current training step is saved.
    """
    if iters and epochs:
        raise UserError(f"Pass `iters` or `epochs`, not both; got {iters} and {epochs}.")
    load_plugin(imports)
    from paddleseg_ext.api._experiment_plan import has_checkpoint, plan_trials
    from paddleseg_ext.runs.schema import Recipe

    directory = to_path(save_dir) or Path("output", f"experiment-{paper}")
    robustness = robustness or paper == "dafnet"
    recipe = Recipe(
        data=None if data is None else str(data),
        sample=sample or None,
        pretrained=None if pretrained is None else str(pretrained),
        iters=iters,
        epochs=epochs,
        batch_size=batch_size,
        learning_rate=learning_rate,
        crop_size=None if crop_size is None else list(crop_size),
        opts=list(opts) if opts else None,
        use_ema=use_ema,
        bit_depth=bit_depth,
    )
    trials = plan_trials(paper, recipe, directory, only=only, added=list(map(str, add)), seeds=seeds, split=split)
    for number, trial in enumerate(trials, 1):
        run_directory = trial.run.root
        logger.info("Run %d of %d: %s", number, len(trials), run_directory)
        train(
            **asdict(trial.recipe),
            save_dir=run_directory,
            resume_model=run_directory if has_checkpoint(trial.run) else None,
            device=device,
            save_interval=save_interval,
            log_iters=log_iters,
            keep_checkpoint_max=keep_checkpoint_max,
            early_stop_intervals=early_stop_intervals,
            do_eval=do_eval,
            use_vdl=use_vdl,
            num_workers=num_workers,
            precision=precision,
            amp_level=amp_level,
            profiler_options=profiler_options,
            to_static_training=to_static_training,
        )
        if not _has_metrics(run_directory, split, robustness=robustness):
            metrics = evaluate(run_directory, split=split, data=data, device=device, robustness=robustness)
            logger.info("mIoU %.2f", 100 * metrics.miou)
    run_directories = [trial.run.root for trial in trials]
    comparison = compare_runs(run_directories, split=split, device=device)
    table_path = directory / "results.md"
    write_text(table_path, f"{comparison.table}\n")
    return ExperimentResult(directory, run_directories, comparison, table_path)


def _has_metrics(run_directory: Path, split: str, *, robustness: bool) -> bool:
    """Return whether the run's current weights have the required metrics on ``split``."""
    try:
        metrics = read_entry(run_directory, split).metrics
    except UserError:
        return False
    return "robustness" in metrics or not robustness
