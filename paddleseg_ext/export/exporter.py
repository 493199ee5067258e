"""Exporting a trained model."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from paddleseg_ext.data.layouts import DatasetDirectory, sample_evenly
from paddleseg_ext.data.registration.rig import RigLike
from paddleseg_ext.data.scale import PIXEL_SIZE, Scale
from paddleseg_ext.data.specification import DatasetSpecification
from paddleseg_ext.data.training_frames import write_training_frames
from paddleseg_ext.deploy.augmentation import TestTimeAugmentation
from paddleseg_ext.deploy.exported_model import ExportedModel
from paddleseg_ext.deploy.manifest import MANIFEST_FILE, Manifest, parse_input_shape
from paddleseg_ext.deploy.segmenter import RegionFilter
from paddleseg_ext.evaluation.defects import DefectSection
from paddleseg_ext.evaluation.evaluate import evaluate
from paddleseg_ext.export.check_frames import generate_check_frames, read_check_frames
from paddleseg_ext.export.counts import count_parameters
from paddleseg_ext.export.directory import FASTDEPLOY_FILE, open_export_directory
from paddleseg_ext.export.paddle_runtime import PaddleExportedModel
from paddleseg_ext.export.self_check import check_export
from paddleseg_ext.export.static import save_static
from paddleseg_ext.training.trained_model import TrainedModel
from paddleseg_ext.utils.errors import UserError
from paddleseg_ext.utils.files import write_yaml

logger = logging.getLogger(__name__)

_CALIBRATION_FRAME_COUNT = 100


def write_export(
    trained: TrainedModel,
    save_dir: Path,
    *,
    format: str = "onnx",
    input_shape: Sequence[int] | None = None,
    output_op: str = "argmax",
    precision: str = "fp32",
    int8: bool = False,
    for_fastdeploy: bool = False,
    data: Path | None = None,
    region_filter: RegionFilter | None = None,
    target_recall: float | None = None,
    rig: RigLike | None = None,
) -> Manifest:
    """Write the model and ``deploy.yaml`` to ``save_dir``, once the model has passed its self-check.

    The keywords are those of ``export_model``, which validates them. ``for_fastdeploy`` is its ``for_fd``, and
    ``region_filter`` its ``min_area`` and ``threshold``.

    Returns:
        The content of ``deploy.yaml``.

    Raises:
        UserError: If the model cannot be converted, or fails a check. ``save_dir`` is then unchanged.
    """
    manifest = _create_manifest(trained, format, input_shape, output_op)
    manifest = replace(
        manifest, specification=manifest.specification.with_rig(rig), region_filter=region_filter or RegionFilter()
    )
    reference = trained.get_dataset_reference()
    needs_labels = int8 or precision == "fp16" or target_recall is not None
    if data is not None or needs_labels or reference.exists:
        dataset, specification = trained.open_data(data)
        frames, frame_source = read_check_frames(dataset, specification)
        lists = {} if data else {split: str(path.resolve()) for split, path in reference.lists.items()}
        stored_data: dict[str, object] = {"root": str(dataset.root.resolve()), "lists": lists}
        if rig is not None:
            stored_data["rig"] = specification.preprocess.sensors.to_dict().get("rig")
        manifest = replace(
            manifest,
            specification=replace(manifest.specification, foreground_255=specification.foreground_255),
            data=stored_data,
        )
    else:
        frames, frame_source = generate_check_frames(manifest, trained.config.crop_size)
    frame_size = manifest.frame_size or (frames[0].shape[1], frames[0].shape[0])
    logger.info("%s", trained.create_segmenter().describe_input(*frame_size))
    logger.info("Self-check on %d %s", len(frames), frame_source)
    if int8:
        calibration_samples = sample_evenly(dataset.get_split("train"), _CALIBRATION_FRAME_COUNT)
    if int8 or precision == "fp16":
        val_samples = dataset.get_split("val")
    with open_export_directory(save_dir) as directory:
        if format == "paddle":
            prefix = directory / (Path(FASTDEPLOY_FILE).stem if for_fastdeploy else "model")
            graph, params = save_static(trained.model, prefix, manifest.input_shape, output_op)
            manifest = replace(manifest, model=graph.name, params=params.name)
        else:
            from paddleseg_ext.export.full_size import append_full_size_output
            from paddleseg_ext.export.onnx_graph import build_frame_graph

            network = build_frame_graph(trained.model, manifest)
            (directory / manifest.model).write_bytes(append_full_size_output(network, manifest).SerializeToString())
        write_yaml(directory / MANIFEST_FILE, manifest.to_dict())
        model_class = PaddleExportedModel if format == "paddle" else ExportedModel
        export = model_class(directory, device="cpu")
        self_check = check_export(export, trained.create_segmenter(), frames)
        manifest = replace(manifest, self_check={"source": frame_source, **self_check})
        if int8:
            from paddleseg_ext.export.int8 import quantize_export

            int8_result = quantize_export(network, export, calibration_samples, val_samples, specification)
            manifest = replace(manifest, int8=int8_result)
        if precision == "fp16":
            from paddleseg_ext.export.fp16 import convert_export_to_float16

            manifest = replace(manifest, fp16=convert_export_to_float16(network, export, val_samples, specification))
            write_yaml(directory / MANIFEST_FILE, manifest.to_dict())
        if target_recall is not None:
            export = model_class(directory, device="cpu")  # An INT8 or float16 model has other confidences.
            threshold = _find_threshold(export, dataset, specification, manifest.region_filter.min_area, target_recall)
            manifest = replace(manifest, region_filter=manifest.region_filter.override(threshold=threshold))
        if reference.training_frames is not None:
            write_training_frames(directory, reference.training_frames)
        manifest = replace(manifest, checksums=manifest.compute_checksums(directory))
        write_yaml(directory / MANIFEST_FILE, manifest.to_dict())
        if for_fastdeploy:
            write_yaml(directory / FASTDEPLOY_FILE, manifest.to_dict())
    return manifest


def _create_manifest(trained: TrainedModel, format: str, input_shape: Sequence[int] | None, output_op: str) -> Manifest:
    """Return the manifest as far as it is known before the conversion."""
    preprocess = trained.preprocess
    augmentation = TestTimeAugmentation.from_config(trained.test_config)
    batch, frame_size = parse_input_shape(input_shape, preprocess.channels)
    size = frame_size
    if frame_size and augmentation.window is None:
        scale = preprocess.scale
        if scale.mode == PIXEL_SIZE:
            size = trained.create_segmenter().get_network_size(*frame_size)
            scale = replace(scale, tile_size=size)
        else:
            input_size = scale.get_input_size(*frame_size)
            size = scale.get_padded_size(*input_size)
            scale = Scale(
                mode=scale.mode, size=input_size, padded_size=scale.padded_size, padding_value=scale.padding_value
            )
        preprocess = replace(preprocess, scale=scale)
    manifest = Manifest(
        format=format,
        model="model.onnx",
        specification=replace(trained.specification, preprocess=preprocess),
        test_config=trained.test_config,
        batch=batch,
        size=size,
        frame_size=frame_size if augmentation.window is None else None,
        output_op=output_op,
        parameters=count_parameters(trained.model, preprocess.channels),
    )
    manifest.check_augmentation(augmentation)
    return manifest


def _find_threshold(
    export: ExportedModel,
    dataset: DatasetDirectory,
    specification: DatasetSpecification,
    min_area: int,
    target_recall: float,
) -> float:
    """Return the highest confidence threshold at which ``export`` finds ``target_recall`` of the defects of val."""
    defects = DefectSection(export, specification, min_area=min_area, target_recall=target_recall)
    metrics = evaluate(export, dataset, "val", specification, sections=[defects], labels=defects.predict_labels).metrics
    result = metrics[defects.key]
    if result["target"]["threshold"] is None:
        raise UserError(f"{defects.format_recall_summary(result)} No model was written. Lower `target_recall`.")
    logger.info("%s", defects.format_recall_summary(result))
    return result["target"]["threshold"]
