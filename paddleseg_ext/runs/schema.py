"""The schemas of a run's ``run.json`` and of a checkpoint's ``state.json``. Field names are the stored keys."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import NonNegativeInt, PositiveInt, TypeAdapter, ValidationError
from pydantic.functional_validators import AfterValidator

from paddleseg_ext.evaluation.metrics_file import Metrics
from paddleseg_ext.utils.errors import UserError


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """The arguments of ``train`` that determine the final weights. None keeps the config's value."""

    config: str | None = None
    data: str | None = None
    sample: bool | None = None
    pretrained: str | None = None
    iters: int | None = None
    epochs: float | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    crop_size: Sequence[int] | None = None
    opts: Sequence[str] | None = None
    seed: int | None = None
    use_ema: bool | None = None
    bit_depth: int | None = None
    unlabelled_data: Sequence[str] | None = None
    teacher: str | None = None


@dataclass(frozen=True, kw_only=True)
class TrainingOptions:
    """The arguments of ``train`` that may change when a run is resumed."""

    save_interval: PositiveInt | None = None
    log_iters: PositiveInt = 10
    keep_checkpoint_max: NonNegativeInt = 5
    early_stop_intervals: PositiveInt | None = None
    do_eval: bool = True
    use_vdl: bool = True
    num_workers: NonNegativeInt | None = None
    precision: str = "fp32"
    amp_level: str = "O1"
    profiler_options: str | None = None
    to_static_training: bool = False


@dataclass(frozen=True, kw_only=True)
class RunMetadata:
    """The content of ``run.json``, without its version keys.

    Attributes:
        fine_tune: The weights from which the whole model was initialized.
        train_fingerprint: The fingerprint of the dataset's training split.
        train_frames: The number of frames that were trained on. Format version 1 does not store it.
        processes: The number of training processes.
        data_notes: The dataset's warnings, for the report.
    """

    recipe: Recipe
    options: TrainingOptions
    fine_tune: str | None
    train_fingerprint: str
    train_frames: int | None = None
    processes: PositiveInt
    data_notes: Sequence[str] = ()

    def __post_init__(self) -> None:
        if self.recipe.config is None:
            raise ValueError("recipe.config is missing")


def _check_metrics(content: dict[str, Any]) -> dict[str, Any]:
    if Metrics.from_dict(content).iter is None:
        raise ValueError("iter is missing")
    return content


@dataclass(kw_only=True)
class History:
    """The content of ``state.json``.

    Attributes:
        step: The number of completed iterations.
        best: The content of the best model's ``metrics.json``.
        losses: The step and the mean loss of each logging interval.
        mious: The step and the val mIoU of each evaluation.
    """

    step: NonNegativeInt
    finished: bool
    best: Annotated[dict[str, Any], AfterValidator(_check_metrics)] | None
    evaluations_since_best: NonNegativeInt
    losses: list[tuple[int, float]]
    mious: list[tuple[int, float]]


def validate_content[Schema](schema: type[Schema], content: object, path: Path) -> Schema:
    """Convert ``content``, the parsed JSON file at ``path``, to ``schema``.

    Raises:
        UserError: If a key is missing or has an invalid value.
    """
    try:
        return TypeAdapter(schema).validate_python(content)
    except ValidationError as error:
        detail = error.errors()[0]
        key = ".".join(map(str, detail["loc"])) or "the top level"
        raise UserError(f"{path} is damaged at {key}: {detail['msg']}. Restore the file from a backup.") from None
