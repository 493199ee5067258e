"""Planning a new or a resumed run: its directory, config and data, before a model is built."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import paddle

from paddleseg_ext.data.layouts import DatasetDirectory, Sample
from paddleseg_ext.data.sample import write_sample_dataset
from paddleseg_ext.data.specification import has_second_sensor
from paddleseg_ext.data.training_frames import (
    compute_frame_digests,
    exclude_training_frames,
    read_training_frames,
    select_training_samples,
)
from paddleseg_ext.evaluation.scoring import compute_split_fingerprint
from paddleseg_ext.runs.run_directory import RunDirectory
from paddleseg_ext.runs.schema import Recipe, RunMetadata, TrainingOptions
from paddleseg_ext.training.config.accessors import get_channel_count, has_dataset
from paddleseg_ext.training.config.dataset_blocks import open_config_dataset, replace_dataset_root
from paddleseg_ext.training.config.fitting import check_aspect_ratios
from paddleseg_ext.training.config.load import Config, UserKeys, find_config, load_config
from paddleseg_ext.training.config.pretrained import apply_pretrained
from paddleseg_ext.training.config.recipe import apply_recipe, find_user_keys
from paddleseg_ext.training.config.resolve import resolve_resumed_config, resolve_training_config
from paddleseg_ext.training.config.resolved import ResolvedConfig
from paddleseg_ext.training.sampler import MAX_SAMPLES
from paddleseg_ext.training.trained_model import find_training_frames
from paddleseg_ext.utils.errors import UserError
from paddleseg_ext.utils.files import create_numbered_directory, remove_path
from paddleseg_ext.utils.logs import collect_warnings

logger = logging.getLogger(__name__)

_MIN_LABELLED_RATIO = 0.5  # Labelled samples for each model-labelled one.


@dataclass(frozen=True, kw_only=True)
class Plan:
    """The inputs of a run.

    Attributes:
        dataset: The dataset, without ``training_frames`` in its other splits.
        fine_tune: The weights that initialize the whole model, or None.
        training_frames: The digests of the frames that the run and the model that it fine-tunes are trained on.
        dataset_warnings: The warnings that were logged while the dataset was opened.
        model_labelled_samples: Further training samples, whose masks are a teacher's.
        teacher_metrics: That teacher's metrics on the val split, or None.
    """

    run: RunDirectory
    config: ResolvedConfig
    dataset: DatasetDirectory
    recipe: Recipe
    options: TrainingOptions
    fine_tune: str | None
    is_resumed: bool
    train_samples: list[Sample]
    training_frames: frozenset[str]
    dataset_warnings: Sequence[str]
    model_labelled_samples: Sequence[Sample] = ()
    teacher_metrics: Mapping[str, Any] | None = None

    @property
    def seed(self) -> int:
        return self.recipe.seed or 0

    @property
    def to_static_training(self) -> bool:
        return self.options.to_static_training or self.config.to_static_training

    def list_epoch_samples(self) -> list[Sample]:
        """Return the samples of one epoch, in which the labelled ones repeat if a teacher's outnumber them."""
        repeat_count = max(1, round(_MIN_LABELLED_RATIO * len(self.model_labelled_samples) / len(self.train_samples)))
        return [*self.train_samples * repeat_count, *self.model_labelled_samples]

    def make_metadata(self, check_warnings: Sequence[str]) -> RunMetadata:
        """Return the content of ``run.json``, with the warnings of the dataset check."""
        return RunMetadata(
            recipe=replace(self.recipe, seed=self.seed),
            options=self.options,
            fine_tune=self.fine_tune,
            train_fingerprint=compute_split_fingerprint(self.dataset.get_split("train")),
            train_frames=len(self.train_samples),
            processes=paddle.distributed.get_world_size(),
            data_notes=list(dict.fromkeys([*self.dataset_warnings, *check_warnings])),
        )


def plan_new_run(recipe: Recipe, overrides: Mapping[str, Any], save_dir: Path | None) -> Plan:
    """Resolve the config of a new run, and open its dataset.

    Args:
        recipe: The arguments that determine the weights.
        overrides: The ``TrainingOptions`` that were passed.
        save_dir: The run directory. By default one in ``output``, named after the config.

    Raises:
        UserError: If the config or the dataset is invalid, or the run directory is in use.
    """
    config = apply_recipe(recipe)
    user_keys = find_user_keys(recipe)
    options = TrainingOptions(**overrides)
    process_count = paddle.distributed.get_world_size()
    _check_dataset_source(config, recipe, process_count)
    if _should_use_second_sensor(config, recipe, user_keys):
        config = apply_recipe(recipe, second_sensor=True)
    fine_tune = None
    if recipe.pretrained or (recipe.sample and not user_keys.has_option("pretrained")):
        config, fine_tune = apply_pretrained(config, recipe.pretrained or "none", user_keys)
    parent_run = RunDirectory.find_containing(Path(fine_tune)) if fine_tune else None
    inherited_frames = find_training_frames(parent_run) if parent_run else None
    if parent_run and inherited_frames is None:
        logger.warning("%s does not record its training frames, so val may hold some of them.", parent_run.root)

    run = _choose_run_directory(recipe, save_dir)
    if recipe.sample:
        _generate_sample_data(run, get_channel_count(config))
    root = run.sample_data if recipe.sample else recipe.data
    if root:
        config = replace_dataset_root(config, Path(root), keep=user_keys.options)
    with collect_warnings() as dataset_warnings:
        dataset = open_config_dataset(config, recipe.config)
        if root and dataset.class_names is None and not user_keys.has_option("class_names"):
            raise UserError(f"{root} has no labels.txt. Write its class names there, one a line, ordered by id.")
        train_samples = select_training_samples(dataset)
        resolved_config = resolve_training_config(config, recipe, dataset, train_samples, process_count)
        dataset = exclude_training_frames(dataset, inherited_frames or frozenset())
        val_samples = dataset.get_split("val") if options.do_eval else []
    check_aspect_ratios(resolved_config.specification.preprocess.scale, [*train_samples, *val_samples])
    sample_count = resolved_config.iters * resolved_config.batch_size * process_count
    if sample_count > MAX_SAMPLES:
        raise UserError(
            f"A run takes at most {MAX_SAMPLES:,} samples (iters × batch size), got {sample_count:,}. Lower `iters`."
        )
    return Plan(
        run=run,
        config=resolved_config,
        dataset=dataset,
        recipe=recipe,
        options=options,
        fine_tune=fine_tune,
        is_resumed=False,
        train_samples=train_samples,
        training_frames=frozenset(compute_frame_digests(train_samples)).union(inherited_frames or ()),
        dataset_warnings=dataset_warnings,
    )


def plan_resumed_run(path: Path, recipe: Recipe, overrides: Mapping[str, Any], save_dir: Path | None) -> Plan:
    """Load the config of a run to resume, and check that its training data is unchanged.

    Args:
        path: The run directory, or its newest checkpoint.
        recipe: May repeat the stored recipe. Its ``data`` may give the dataset's new location.
        overrides: The ``TrainingOptions`` that replace the stored ones.
        save_dir: None, or the run directory.

    Raises:
        UserError: If the run cannot continue exactly as it started.
    """
    run = _find_resumable_run(path, save_dir)
    metadata = run.read_metadata()
    options = replace(metadata.options, **overrides)
    config = resolve_resumed_config(run, recipe.data)
    _check_same_recipe(recipe, metadata.recipe, config, run)
    if metadata.processes != paddle.distributed.get_world_size():
        raise UserError(f"{run.root} was trained in {metadata.processes} process(es). Resume it with as many.")
    with collect_warnings() as dataset_warnings:
        dataset = open_config_dataset(config.to_dict(), run.config_path)
        train_samples = select_training_samples(dataset)
        current_frames = frozenset(compute_frame_digests(train_samples))
        training_frames = read_training_frames(run.root) or current_frames
        if (
            compute_split_fingerprint(dataset.get_split("train")) != metadata.train_fingerprint
            or not current_frames <= training_frames
            or metadata.train_frames not in (None, len(train_samples))
        ):
            raise UserError(
                f"The training frames or masks of {dataset.root} are not those of {run.root}, so it cannot be "
                f"resumed. Restore them, or start a new run from its weights with `pretrained` {run.root}."
            )
        dataset = exclude_training_frames(dataset, training_frames)
        if options.do_eval:
            dataset.get_split("val")  # A split is read, and its warnings are logged, on first use.
    return Plan(
        run=run,
        config=config,
        dataset=dataset,
        recipe=metadata.recipe,
        options=options,
        fine_tune=metadata.fine_tune,
        is_resumed=True,
        train_samples=train_samples,
        training_frames=training_frames,
        dataset_warnings=dataset_warnings,
    )


def _check_dataset_source(config: Config, recipe: Recipe, process_count: int) -> None:
    if recipe.sample and (recipe.data or process_count > 1):
        raise UserError(
            "`sample` trains on generated scenes in one process. Omit `sample`, or `data` and the launcher."
        )
    if not (recipe.sample or recipe.data or has_dataset(config)):
        raise UserError(
            f"There is no dataset at {config['train_dataset'].get('dataset_root')}. Put yours there, pass its "
            "directory as `data`, or try the model on generated scenes with `sample=True`."
        )


def _should_use_second_sensor(config: Config, recipe: Recipe, user_keys: UserKeys) -> bool:
    """Return whether the config has a ``second_sensor`` block that applies to the recipe's dataset."""
    if "second_sensor" not in load_config(str(recipe.config)):
        return False
    if "train_dataset.img_channels" in user_keys or recipe.sample:
        return get_channel_count(config) == 4
    if recipe.data:
        config = replace_dataset_root(config, Path(recipe.data))
    return has_second_sensor(open_config_dataset(config, recipe.config))


def _choose_run_directory(recipe: Recipe, save_dir: Path | None) -> RunDirectory:
    if save_dir is None:
        save_dir = Path("output") / find_config(str(recipe.config)).stem
        if recipe.sample:
            save_dir = create_numbered_directory(Path(f"{save_dir}-sample"))
    run = RunDirectory(save_dir)
    if paddle.distributed.get_rank() == 0:
        run.check_available()
    return run


def _generate_sample_data(run: RunDirectory, channel_count: int) -> None:
    if run.sample_data.exists() and not run.exists:
        raise UserError(f"{run.sample_data} exists, and is not part of a run. Choose another `save_dir`.")
    with run.acquire_lock():
        run.check_available()
        remove_path(run.sample_data)
        write_sample_dataset(run.sample_data, channels=max(3, channel_count))
    logger.info("The scenes in %s are generated: their scores say nothing about real roads.", run.sample_data)


def _find_resumable_run(path: Path, save_dir: Path | None) -> RunDirectory:
    run = RunDirectory.find_containing(path)
    if run is None:
        raise UserError(f"`resume_model` {path} is not a run directory. To start from its weights, use `pretrained`.")
    if path != run.root and path not in run.list_checkpoints()[-1:]:
        raise UserError(
            f"{path} is not the newest checkpoint, and resuming from it would overwrite later ones. "
            f"Pass `resume_model` {run.root}, or start a new run from it with `pretrained`."
        )
    if save_dir is not None and save_dir.resolve() != run.root.resolve():
        raise UserError(f"A resumed run continues in its own directory, {run.root}. Omit `save_dir`.")
    return run


def _check_same_recipe(requested: Recipe, stored: Recipe, config: ResolvedConfig, run: RunDirectory) -> None:
    """Raise a ``UserError`` for an argument that equals neither the stored argument nor the config's value."""
    config_values = config.to_dict() | {"learning_rate": config.learning_rate}
    for name, value in asdict(requested).items():
        stored_value = getattr(stored, name)
        if name == "config" and value and Path(value).stem in (Path(stored_value).stem, "config"):
            continue
        if name != "data" and value not in (None, stored_value, config_values.get(name)):
            raise UserError(
                f"`{name}` {value} differs from the recipe of {run.root}. Omit it to resume, or start a new run "
                "from these weights with `pretrained`."
            )
