"""The teacher of a run: another run, or a config that is trained into the student's directory first."""

import logging
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

from paddleseg_ext.data.specification import DatasetSpecification
from paddleseg_ext.runs.run_directory import RunDirectory
from paddleseg_ext.runs.schema import Recipe
from paddleseg_ext.training.config.dataset_blocks import DATASET_BLOCKS, DATASET_METADATA_KEYS, PATH_KEYS
from paddleseg_ext.training.config.load import find_config, list_shipped_configs, load_config
from paddleseg_ext.training.plan import Plan, plan_new_run, plan_resumed_run
from paddleseg_ext.training.trained_model import TrainedModel, load_trained
from paddleseg_ext.utils.errors import UserError
from paddleseg_ext.utils.files import read_yaml, write_yaml

logger = logging.getLogger(__name__)

DEFAULT_TEACHER = "quick/accurate"


def find_teacher_run(plan: Plan) -> Path | None:
    """Return the run that the recipe gives as its teacher, or None if the teacher is a config.

    Raises:
        UserError: If ``teacher`` is neither.
    """
    teacher = plan.recipe.teacher or DEFAULT_TEACHER
    if RunDirectory.find_containing(Path(teacher)):
        return Path(teacher)
    if teacher in list_shipped_configs() or Path(teacher).suffix in (".yml", ".yaml"):
        return None
    raise UserError(f"`teacher` must be a run directory or a config, such as {DEFAULT_TEACHER}, got {teacher}.")


def make_teacher_config(plan: Plan) -> dict[str, Any]:
    """Return a config that extends the teacher's with the student's scale mode, and trains no longer than it."""
    name = plan.recipe.teacher or DEFAULT_TEACHER
    base = load_config(name)
    student = plan.config.to_dict()
    config: dict[str, Any] = {"_base_": name if name in list_shipped_configs() else str(find_config(name).resolve())}
    if student.get("scale_mode"):
        config["scale_mode"] = student["scale_mode"]
    if "epochs" not in base:
        config["iters"] = min(plan.config.iters, int(base.get("iters", plan.config.iters)))
    config["max_minutes"] = student.get("max_minutes", base.get("max_minutes"))
    return config


def train_teacher(plan: Plan, execute_plan: Callable[[Plan], object]) -> None:
    """Train or resume the run in ``plan.run.teacher_directory``, on the student's training split.

    It is not evaluated, so no checkpoint is chosen on val and the teacher's val score is unbiased.
    """
    run = RunDirectory(plan.run.teacher_directory)
    if (run.read_history() or {}).get("finished"):
        return
    logger.info("Training the teacher.")
    options = asdict(plan.options) | {"do_eval": False, "early_stop_intervals": None, "keep_checkpoint_max": 1}
    if run.list_checkpoints():
        execute_plan(plan_resumed_run(run.root, Recipe(data=str(plan.dataset.root)), options, None))
        return
    student = plan.config.to_dict()
    keys = ["type", *PATH_KEYS, *DATASET_METADATA_KEYS]
    if plan.config.channel_count != 4:  # Otherwise the teacher's config decides whether it uses the second sensor.
        keys.append("img_channels")
    dataset_blocks = {block: {key: student[block].get(key) for key in keys} for block in DATASET_BLOCKS}
    write_yaml(plan.run.teacher_config_path, read_yaml(plan.run.teacher_config_path) | dataset_blocks)
    execute_plan(plan_new_run(Recipe(config=str(plan.run.teacher_config_path), seed=plan.seed), options, run.root))


def load_teacher(path: Path, plan: Plan) -> tuple[TrainedModel, DatasetSpecification]:
    """Load the run at ``path``, with the specification by which it reads the student's dataset.

    Raises:
        UserError: If its classes differ from the student's, or it needs a sensor that the student does not read.
    """
    teacher = load_trained(path)
    if teacher.class_names != tuple(plan.config.class_names):
        raise UserError(
            f"The classes of `teacher` {path} are {', '.join(teacher.class_names)}, and those of the dataset are "
            f"{', '.join(plan.config.class_names)}. Use a teacher with the same classes, or omit `teacher`."
        )
    specification = teacher.specification
    if specification.channels == 4 and plan.config.channel_count != 4:
        raise UserError(f"`teacher` {path} needs a second sensor, which {plan.recipe.config} does not read.")
    if teacher.config.dataset_reference.root != plan.dataset.root.resolve():
        specification = specification.adapt_to(plan.dataset)
    return teacher, specification
