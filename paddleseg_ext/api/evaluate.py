"""``evaluate``: score a model on a split, and write ``metrics.json`` with its report."""

import json
import logging
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from paddleseg_ext.api._model import OpenModel, make_test_config, open_model
from paddleseg_ext.api._parameters import (
    BitDepth,
    Fraction,
    NonNegativeInt,
    PathLike,
    PositiveFloat,
    PositiveInt,
    RigArgument,
    Size,
    to_path,
    validate_arguments,
)
from paddleseg_ext.api._regions import check_dependent_arguments, resolve_region_filter
from paddleseg_ext.api._road import RoadClasses, resolve_camera, resolve_road_options
from paddleseg_ext.data.images import read_image_size
from paddleseg_ext.deploy.exported_model import ExportedModel
from paddleseg_ext.deploy.road.camera import Camera
from paddleseg_ext.evaluation.alignment import AlignmentCallback
from paddleseg_ext.evaluation.day_night import make_day_night_sections
from paddleseg_ext.evaluation.defects import DefectSection
from paddleseg_ext.evaluation.evaluate import Section, check_sections, describe_model
from paddleseg_ext.evaluation.evaluate import evaluate as evaluate_split
from paddleseg_ext.evaluation.metrics_file import METRICS_FILE, Metrics
from paddleseg_ext.evaluation.report.examples import Examples
from paddleseg_ext.evaluation.report.page import REPORT_FILE
from paddleseg_ext.evaluation.results_directory import archive_earlier_metrics, write_evaluation
from paddleseg_ext.evaluation.road import RoadSection
from paddleseg_ext.evaluation.robustness import RobustnessSection
from paddleseg_ext.runs.run_directory import RunDirectory
from paddleseg_ext.utils.errors import UserError
from paddleseg_ext.utils.logs import collect_warnings

logger = logging.getLogger(__name__)

_DEFAULT_OUTPUT_DIRECTORY = Path("output")


@validate_arguments
def evaluate(
    model_path: PathLike | None,
    *,
    split: str = "val",
    data: PathLike | None = None,
    save_dir: PathLike | None = None,
    config: PathLike | None = None,
    opts: Sequence[str] | None = None,
    imports: Sequence[PathLike] = (),
    device: str | None = None,
    backend: str | None = None,
    threads: PositiveInt | None = None,
    bit_depth: BitDepth | None = None,
    rig: RigArgument | None = None,
    robustness: bool = False,
    regions: bool = False,
    min_area: NonNegativeInt | None = None,
    threshold: Fraction | None = None,
    target_recall: Fraction | None = None,
    road: RoadClasses | None = None,
    camera: Camera | PathLike | None = None,
    road_width: PositiveFloat | None = None,
    aug_eval: bool = False,
    scales: Sequence[PositiveFloat] = (1.0,),
    flip_horizontal: bool = False,
    flip_vertical: bool = False,
    is_slide: bool = False,
    crop_size: Size | None = None,
    stride: Size | None = None,
    sections: Sequence[Section] = (),
) -> Metrics:
    """Score a run, a checkpoint or an export on a split, and write ``metrics.json`` and ``report.html``.

    A different result in the output directory is moved to its subdirectory ``earlier-N``.

    Args:
        model_path: A run directory, an export directory, or a ``.pdparams`` file.
        split: The split's name, such as ``val``, ``test`` or ``test_day``.
        data: A dataset directory. By default the one that the model was trained on.
        save_dir: The output directory. By default one named after ``split``, in the model's directory.
        config: For a ``.pdparams`` file outside its run: a config file or a shipped config's name.
        opts: Changes to the config, each as ``key=value``.
        imports: Python files that register components of your own.
        device: ``cpu``, ``gpu`` or ``gpu:N``. By default the GPU, if there is one.
        backend: For an ONNX export: ``tensorrt``, ``cuda``, ``openvino`` or ``onnxruntime``.
        threads: The CPU threads for the network. By default one for each core.
        bit_depth: The first sensor's, where it differs from that of the training frames.
        rig: The cameras' ``rig.yaml`` or ``Rig``, where they differ from those of the dataset.
        robustness: Also score corrupted frames and sensor faults.
        regions: Also count found defects, missed defects and false positives.
        min_area: With ``regions``: drop predicted regions of fewer pixels. By default the export's value, or 0.
        threshold: With ``regions``: drop predicted regions of lower confidence. By default the export's value, or 0.
        target_recall: With ``regions``: select the highest threshold that finds this fraction of the defects.
        road: The drivable classes, as names or ids. Also score the road's offset and heading. Needs ``camera``.
        camera: With ``road``: a ``Camera`` or its YAML file, for measurements in meters and degrees.
        road_width: With ``camera``: the width in meters to assume where only one edge is usable.
        aug_eval: Use test-time augmentation over ``scales`` and the flips.
        scales: With ``aug_eval``: the resize factors.
        flip_horizontal: With ``aug_eval``: also evaluate the horizontally flipped frame.
        flip_vertical: With ``aug_eval``: also evaluate the vertically flipped frame.
        is_slide: Use sliding-window inference.
        crop_size: With ``is_slide``: the window's width and height.
        stride: With ``is_slide``: the window's horizontal and vertical step.
        sections: Measurements of your own. Each result is stored under its section's ``key``.

    Returns:
        The content of ``metrics.json``.

    Raises:
        ValueError: If an argument is invalid, or the model or the dataset cannot be read.
    """
    _check_region_arguments(regions, split, min_area=min_area, threshold=threshold, target_recall=target_recall)
    check_sections(sections)
    camera = resolve_camera(road, camera, road_width)
    if road is not None and camera is None:
        raise UserError("`road` scores errors in meters and degrees. Add `camera`.")
    if save_dir is not None and RunDirectory(Path(save_dir)).exists:
        raise UserError(f"{save_dir} is a run directory, with metrics of its own. Omit `save_dir`, or change it.")
    test_config = make_test_config(
        augment=aug_eval,
        augment_name="aug_eval",
        scales=scales,
        flip_horizontal=flip_horizontal,
        flip_vertical=flip_vertical,
        is_slide=is_slide,
        crop_size=crop_size,
        stride=stride,
    )
    model = open_model(
        model_path,
        config=config,
        opts=opts,
        imports=imports,
        data=to_path(data),
        device=device,
        backend=backend,
        threads=threads,
        bit_depth=bit_depth,
        test_config=test_config,
    )
    assert model_path is not None  # open_model refuses None.
    segmenter = model.segmenter
    with collect_warnings() as warnings:
        dataset, specification = model.open_dataset(to_path(data))
        specification = specification.with_rig(rig)
        samples = dataset.get_split(split)
        built_in_sections = make_day_night_sections(segmenter, dataset, split, specification)
    model_directory, history = _find_model_directory(model, Path(model_path))
    output_directory = to_path(save_dir) or (model_directory or _DEFAULT_OUTPUT_DIRECTORY) / split
    output_directory.mkdir(parents=True, exist_ok=True)  # An unwritable path fails before the evaluation.

    if road is not None:
        road_options = resolve_road_options(road, camera, road_width, segmenter.class_names)
        built_in_sections.append(RoadSection(road_options, segmenter.class_names))
    if robustness:
        built_in_sections.append(RobustnessSection(segmenter))
    predict_labels = None
    if regions:
        region_filter = resolve_region_filter(
            segmenter, min_area=min_area, threshold=threshold, target_recall=target_recall
        )
        defect_section = DefectSection(segmenter, specification, **asdict(region_filter), target_recall=target_recall)
        built_in_sections.append(defect_section)
        predict_labels = defect_section.predict_labels
    logger.info("Data: %s, %s, %d %s", dataset.root, split, len(samples), "frame" if len(samples) == 1 else "frames")
    logger.info("%s", segmenter.describe_input(*read_image_size(samples[0].image)))
    examples = Examples(segmenter.class_names, len(samples))
    alignment_callback = AlignmentCallback()
    evaluation = evaluate_split(
        segmenter,
        dataset,
        split,
        specification,
        model=describe_model(segmenter, model.files, model.backend),
        sections=[*built_in_sections, *sections],
        callbacks=[examples, alignment_callback],
        labels=predict_labels,
    )
    with collect_warnings() as alignment_warnings:
        alignment_callback.monitor.warn_if_misaligned()
    warnings += alignment_warnings
    _check_serializable({section.key: evaluation.metrics[section.key] for section in sections})

    if archive := archive_earlier_metrics(output_directory, evaluation.metrics):
        logger.info(
            "%s held a result of other weights, data or settings. That is now in %s.", output_directory, archive
        )
    title = (model_directory or Path(model_path)).resolve().name
    write_evaluation(output_directory, evaluation, examples, title=title, history=history, warnings=warnings)
    logger.info("Wrote %s and %s", output_directory / METRICS_FILE, output_directory / REPORT_FILE)
    section_texts = [section.text(evaluation.metrics[section.key]) for section in evaluation.sections]
    return Metrics.from_dict(evaluation.metrics, section_texts=section_texts)


def _check_region_arguments(
    regions: bool, split: str, *, min_area: int | None, threshold: float | None, target_recall: float | None
) -> None:
    arguments = {"min_area": min_area, "threshold": threshold, "target_recall": target_recall}
    check_dependent_arguments(arguments, {"regions": regions})
    if target_recall is not None and threshold is not None:
        raise UserError("`target_recall` selects the threshold. Omit it or `threshold`.")
    if target_recall is not None and split.startswith("test"):
        raise UserError(
            f"A threshold that is selected on {split} would bias its score there. "
            f"Run `target_recall` on val, and then score {split} with the `threshold` that it gives."
        )


def _check_serializable(results: dict[str, Any]) -> None:
    """Refuse a section's result that JSON cannot hold, before an earlier result is archived."""
    for key, result in results.items():
        try:
            json.dumps(result, allow_nan=False)
        except (TypeError, ValueError) as error:
            raise UserError(
                f"The result of the section {key!r} in `sections` cannot be written as JSON: {error}. "
                "Return finite Python numbers, strings, lists and dicts."
            ) from None


def _find_model_directory(model: OpenModel, model_path: Path) -> tuple[Path | None, dict[str, Any] | None]:
    """Return the directory that holds the model's results, and the history of its run. Either may be None.

    A checkpoint's results go to its run, because old checkpoints are deleted.
    """
    if isinstance(model.source, ExportedModel):
        return model.source.directory, None
    if run := RunDirectory.find_containing(model.files[0]):
        return run.root, run.read_history()
    return (model_path if model_path.is_dir() else None), None
