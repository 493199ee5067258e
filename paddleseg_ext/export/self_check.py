"""Comparing an export with its checkpoint."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from paddleseg_ext.data.images import Array, resize_image
from paddleseg_ext.deploy.backends.onnx_runtime import OnnxRuntime
from paddleseg_ext.deploy.backends.runtime import Runtime
from paddleseg_ext.deploy.exported_model import ExportedModel
from paddleseg_ext.deploy.manifest import OUTPUT_NAMES
from paddleseg_ext.deploy.segmenter import Network, Segmenter
from paddleseg_ext.deploy.upsample import compute_argmax, upsample_labels, upsample_logits
from paddleseg_ext.utils.errors import UserError

MIN_EQUAL_PIXELS = 0.999
MAX_LOGIT_ERROR = 0.005  # Of the logits' range. A model that gives one class everywhere passes on labels alone.
_MIN_EQUAL_PIXELS_OF_ONE_FRAME = 0.996
_MAX_SIDE = 1344


def check_export(export: ExportedModel, segmenter: Segmenter, frames: Sequence[Array]) -> dict[str, Any]:
    """Compare the logits, the graph's full-size output and the whole prediction pipeline with the checkpoint's.

    Args:
        export: The export to verify.
        segmenter: The checkpoint.
        frames: At least one frame.

    Returns:
        The ``self_check`` entry of ``deploy.yaml``.

    Raises:
        UserError: If the labels or the logits differ by more than the tolerances.
    """
    full_runtime = export.network
    if export.manifest.format == "onnx":
        full_runtime = OnnxRuntime(export.directory, export.manifest, threads=export.threads, all_outputs=True)
    results = [
        _check_outputs(export.network, full_runtime, segmenter.network, frames, size)
        for size in _select_check_sizes(export, segmenter.network, frames[0])
    ]
    return {
        "frames": len(frames),
        "backends": sorted({export.network.name, full_runtime.name}),
        "sizes": results,
        "prediction": _check_prediction(export, segmenter, frames[0]),
    }


def _check_outputs(
    runtime: Runtime, full_runtime: Runtime, checkpoint: Network, frames: Sequence[Array], size: tuple[int, int]
) -> dict[str, Any]:
    """Compare the logits of ``runtime`` and the full-size output of ``full_runtime`` at one input size."""
    output_name = OUTPUT_NAMES[runtime.manifest.output_op]
    equal_fractions = np.zeros(2)
    logit_error = 0.0
    for frame in frames:
        resized = resize_image(frame, size)
        expected_logits = checkpoint.compute_logits(resized)
        actual_logits = runtime.compute_logits(resized)
        if not np.isfinite(expected_logits).all():
            raise UserError("The checkpoint's logits are NaN or infinite. Export an earlier checkpoint.")
        expected_labels = upsample_labels(expected_logits, size)
        full_output = full_runtime.run(full_runtime.make_batch(resized), output_name)[0]
        graph_labels = full_output if full_output.ndim == 2 else compute_argmax(upsample_logits(full_output, size))
        upsampled_labels = upsample_labels(np.nan_to_num(actual_logits), size)
        equal_fractions += [
            np.mean(labels == expected_labels) / len(frames) for labels in (upsampled_labels, graph_labels)
        ]
        _, height, width = expected_logits.shape
        difference = upsample_logits(actual_logits, (width, height)) - expected_logits
        logit_error = np.maximum(logit_error, np.abs(difference).max() / max(np.ptp(expected_logits), 1e-30))
    equal_fraction = float(equal_fractions.min())
    if equal_fraction < MIN_EQUAL_PIXELS or np.isnan(logit_error) or logit_error > MAX_LOGIT_ERROR:
        raise UserError(
            f"The export differs from the checkpoint at {size[0]}×{size[1]}: {equal_fraction:.3%} of the pixels are "
            f"equal ({MIN_EQUAL_PIXELS:.1%} are needed) and its logits are off by {logit_error:.2%} of their range "
            f"({MAX_LOGIT_ERROR:.1%} is allowed). No model was written. A layer does not convert exactly: try "
            "the other `format`, or a fixed `input_shape`."
        )
    return {"size": list(size), "equal_pixels": round(equal_fraction, 6), "logit_error": float(f"{logit_error:.2g}")}


def _check_prediction(export: ExportedModel, segmenter: Segmenter, frame: Array) -> dict[str, Any]:
    """Compare the labels of one frame of the camera's size, resize and tiling included."""
    size = export.manifest.frame_size or (frame.shape[1], frame.shape[0])
    if tile_size := segmenter.preprocess.scale.tile_size:  # 3×3 tiles cover every kind of seam.
        factor = segmenter.preprocess.scale.factor or 1
        size = min(size[0], round(3 * tile_size[0] / factor)), min(size[1], round(3 * tile_size[1] / factor))
    elif export.manifest.size is None and max(export.preprocess.get_input_size(*size)) > _MAX_SIDE:
        size = min(size[0], _MAX_SIDE), min(size[1], _MAX_SIDE)
        size = export.preprocess.scale.size or size
    frame = resize_image(frame, size)
    equal_fraction = float(np.mean(export.predict_labels(frame) == segmenter.predict_labels(frame)))
    if equal_fraction < _MIN_EQUAL_PIXELS_OF_ONE_FRAME:
        raise UserError(
            f"On a frame of {size[0]}×{size[1]}, only {equal_fraction:.3%} of the export's labels equal the "
            "checkpoint's. No model was written. Export without `input_shape`."
        )
    return {"frame_size": list(size), "equal_pixels": round(equal_fraction, 6)}


def _select_check_sizes(export: ExportedModel, checkpoint: Network, frame: Array) -> list[tuple[int, int]]:
    """Return the fixed size, or else the data's own and a smaller one that is not a multiple of 32."""
    if export.manifest.size:
        return [export.manifest.size]
    width, height = export.get_network_size(frame.shape[1], frame.shape[0])
    downscale_factor = max(width, height) / _MAX_SIDE
    if downscale_factor > 1:
        width, height = (max(64, round(side / downscale_factor / 32) * 32) for side in (width, height))
    for remainder in (13, 16, 64):  # Some PaddleSeg networks take only multiples of 16 or 32.
        second_size = max(64, width * 3 // 128 * 32) + remainder, max(64, height * 3 // 128 * 32) + remainder
        try:
            checkpoint.compute_logits(resize_image(frame, second_size))
        except (ValueError, RuntimeError):
            continue
        if second_size != (width, height):
            return [(width, height), second_size]
    raise UserError("The checkpoint runs at one input size only. Pass that size with `input_shape`.")
