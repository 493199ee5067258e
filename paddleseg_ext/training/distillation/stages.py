"""The resumable stages before a student's first step: choose frames, train the teacher, label them, score it."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import paddle

from paddleseg_ext.data.layouts import Sample
from paddleseg_ext.data.specification import DatasetSpecification
from paddleseg_ext.data.training_frames import compute_frame_digests, exclude_training_frames
from paddleseg_ext.evaluation.evaluate import describe_model, evaluate
from paddleseg_ext.evaluation.scoring import compute_split_fingerprint
from paddleseg_ext.runs.run_directory import RunDirectory
from paddleseg_ext.training.config.fitting import check_aspect_ratios
from paddleseg_ext.training.distillation.model_labels import ModelLabels, write_teacher_masks
from paddleseg_ext.training.distillation.teacher import (
    find_teacher_run,
    load_teacher,
    make_teacher_config,
    train_teacher,
)
from paddleseg_ext.training.plan import Plan
from paddleseg_ext.training.time_limit import apply_time_limit
from paddleseg_ext.training.trained_model import TrainedModel
from paddleseg_ext.training.unlabelled_frames import UnlabelledFrame, extract_unlabelled_frames
from paddleseg_ext.utils.errors import UserError
from paddleseg_ext.utils.files import read_json, remove_path, write_json, write_yaml

logger = logging.getLogger(__name__)

_CROPS_PER_FRAME = 12  # How often the student sees a frame. Labelling one costs about as much as five of its crops.
_MIN_FRAME_COUNT = 32
_MAX_FRAME_COUNT = 5000

TeacherLoader = Callable[[], tuple[TrainedModel, DatasetSpecification]]


def add_model_labels(plan: Plan, execute_plan: Callable[[Plan], object]) -> Plan:
    """Complete each unfinished stage, and return the plan with the model-labelled samples and the teacher's scores.

    Args:
        plan: A plan whose recipe has ``unlabelled_data`` or ``teacher``. The caller holds its directory's lock.
        execute_plan: Trains the teacher's plan.

    Raises:
        UserError: If the teacher or the unlabelled data is invalid, or the directory holds an earlier teacher.
    """
    if paddle.distributed.get_world_size() > 1:
        raise UserError("`unlabelled_data` and `teacher` train in one process. Start `train` without the launcher.")
    run = plan.run
    labels = ModelLabels(run.model_labelled_directory)
    has_own_teacher = run.teacher_config_path.is_file() if plan.is_resumed else find_teacher_run(plan) is None
    teacher_path = run.teacher_directory if has_own_teacher else Path(str(plan.recipe.teacher))
    get_teacher = cache(partial(load_teacher, teacher_path, plan))
    if not plan.is_resumed:
        plan = _start_run(plan, labels, None if has_own_teacher else get_teacher)
    if not labels.index_path.is_file():
        _choose_frames(plan, labels)
    samples = labels.read_samples()
    digests = frozenset(compute_frame_digests(samples))
    if run.list_checkpoints() and not digests <= plan.training_frames:
        raise UserError(
            f"Frames that {labels.index_path} lists have changed or moved, so the run cannot be resumed. Restore "
            f"them, or start a new run with `teacher` {teacher_path}."
        )
    if has_own_teacher:
        train_teacher(plan, execute_plan)
    if missing := [sample for sample in samples if not sample.mask.is_file()]:
        logger.info("The teacher labels %d frames into %s.", len(missing), labels.root)
        teacher, specification = get_teacher()
        write_teacher_masks(missing, teacher.create_segmenter(), specification.preprocess.sensors)
    return replace(
        plan,
        training_frames=plan.training_frames | digests,
        model_labelled_samples=samples,
        teacher_metrics=_evaluate_teacher(plan, labels, get_teacher) if plan.options.do_eval else None,
    )


def _start_run(plan: Plan, labels: ModelLabels, get_given_teacher: TeacherLoader | None) -> Plan:
    """Write the files from which the run can be resumed before it has a checkpoint."""
    run = plan.run
    paths = [run.teacher_config_path, run.teacher_directory, labels.root]
    if RunDirectory(run.teacher_directory).list_checkpoints():
        raise UserError(
            f"{run.root} already holds a teacher. Continue the run with `resume_model`, or choose another `save_dir`."
        )
    if not run.exists and any(path.exists() for path in paths):
        raise UserError(f"{run.root} holds files that a run would overwrite. Choose another `save_dir`.")
    teacher_config = None
    if get_given_teacher is None:
        teacher_config = make_teacher_config(plan)
    elif teacher_frames := get_given_teacher()[0].get_dataset_reference().training_frames:
        dataset = exclude_training_frames(plan.dataset, teacher_frames)
        plan = replace(plan, dataset=dataset, training_frames=plan.training_frames | teacher_frames)
    plan = apply_time_limit(plan)
    for path in paths:
        remove_path(path)
    run.write_metadata(plan.make_metadata(()), plan.config.to_dict(), plan.training_frames)
    if teacher_config is not None:
        write_yaml(run.teacher_config_path, teacher_config)
    return plan


def _choose_frames(plan: Plan, labels: ModelLabels) -> None:
    specification = plan.config.specification
    frames: Sequence[UnlabelledFrame]
    if plan.recipe.unlabelled_data:
        count = plan.config.iters * plan.config.batch_size // _CROPS_PER_FRAME
        remove_path(labels.frame_directory)
        frames = extract_unlabelled_frames(
            [Path(path) for path in plan.recipe.unlabelled_data],
            plan.dataset,
            specification,
            count=min(max(count, _MIN_FRAME_COUNT), _MAX_FRAME_COUNT),
            output_directory=labels.frame_directory,
        )
    else:
        frames = [
            UnlabelledFrame(image=sample.image, second=sample.second, origin="train") for sample in plan.train_samples
        ]
    check_aspect_ratios(specification.preprocess.scale, [Sample(frame.image, frame.image) for frame in frames])
    labels.write_index(frames)


def _evaluate_teacher(plan: Plan, labels: ModelLabels, get_teacher: TeacherLoader) -> dict[str, Any]:
    """Return the teacher's metrics on the student's val split. They are computed once for each version of it."""
    path = labels.teacher_metrics_path
    fingerprint = compute_split_fingerprint(plan.dataset.get_split("val"))
    if not path.is_file() or read_json(path)["data"]["fingerprint"] != fingerprint:
        teacher, specification = get_teacher()
        segmenter = teacher.create_segmenter()
        model = describe_model(segmenter, [Path(str(teacher.weights))])
        write_json(path, evaluate(segmenter, plan.dataset, "val", specification, model=model).metrics)
    metrics: dict[str, Any] = read_json(path)
    logger.info("The teacher's mIoU on val is %.2f.", 100 * metrics["miou"])
    return metrics
