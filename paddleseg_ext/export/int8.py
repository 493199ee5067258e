"""Quantizing an ONNX export with onnxruntime's quantizer, within a limit on the loss of mIoU."""

import copy
import logging
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from tqdm import tqdm

from paddleseg_ext.data.images import Array
from paddleseg_ext.data.layouts import Sample, sample_evenly
from paddleseg_ext.data.specification import DatasetSpecification
from paddleseg_ext.deploy.backends.onnx_runtime import create_cpu_session
from paddleseg_ext.deploy.exported_model import ExportedModel
from paddleseg_ext.evaluation.cost import Product, find_products
from paddleseg_ext.evaluation.scoring import score_samples
from paddleseg_ext.export.equalization import equalize_input_channels
from paddleseg_ext.export.full_size import append_full_size_output
from paddleseg_ext.export.graph_edits import prune_to_logits
from paddleseg_ext.upstream.windows_paths import create_ascii_temporary_directory
from paddleseg_ext.utils.errors import UserError
from paddleseg_ext.utils.parallel import map_with_progress

MAX_MIOU_LOSS = 0.005
_MIN_INT8_FRACTION = 0.25  # With less of the arithmetic in INT8, the model would be no faster.
_MAX_GROUPS = 40
_PROBE_FRAME_COUNT = 4
_MAX_CROP_SIZE = (1344, 1344)


class _CalibrationReader:
    """onnxruntime's ``CalibrationDataReader`` protocol over an iterator of input batches."""

    def __init__(self, batches: Iterator[Array]) -> None:
        self._batches = batches

    def get_next(self) -> dict[str, Array] | None:
        batch = next(self._batches, None)
        return None if batch is None else {"image": batch}


def quantize_export(
    network: onnx.ModelProto,
    export: ExportedModel,
    train: Sequence[Sample],
    val: Sequence[Sample],
    specification: DatasetSpecification,
) -> dict[str, Any]:
    """Replace the model file of ``export`` with one that has as many INT8 convolutions as ``MAX_MIOU_LOSS`` allows.

    Args:
        network: The float graph from ``build_frame_graph``.
        export: The float export.
        train: The samples that give the activation ranges and each layer's sensitivity.
        val: The samples whose mIoU decides how many layers stay in float.
        specification: Reads the samples.

    Returns:
        The ``int8`` entry of ``deploy.yaml``.

    Raises:
        UserError: If no model with enough INT8 arithmetic stays within ``MAX_MIOU_LOSS``.
    """

    def read_batch(sample: Sample) -> Array:
        scale = export.preprocess.scale
        frame = scale.pad_frame(scale.resize_frame(specification.read_sample(sample)[0]))
        width, height = (
            export.manifest.size or export.augmentation.window or export.preprocess.scale.tile_size or _MAX_CROP_SIZE
        )
        top = max(0, frame.shape[0] - height) // 2
        left = max(0, frame.shape[1] - width) // 2
        return export.network.make_batch(frame[top : top + height, left : left + width])

    probes = [read_batch(sample) for sample in sample_evenly(train, _PROBE_FRAME_COUNT)]
    products = find_products(network, probes[0].shape)
    macs = {product.name: product.macs for product in products if _is_worth_quantizing(product)}
    float_miou = score_samples(export.predict_labels, val, specification, export.class_names).miou
    quantized = network
    if macs:
        equalized = equalize_input_channels(network, macs, map_with_progress(read_batch, train, "Equalizing"))
        quantized = _quantize_convolutions(equalized, macs, map_with_progress(read_batch, train, "Calibrating"))
    best_miou = -math.inf
    for int8_names in _iterate_candidate_sets(network, quantized, macs, probes):
        int8_fraction = sum(macs[name] for name in int8_names) / sum(product.macs for product in products)
        if int8_fraction < _MIN_INT8_FRACTION:
            break
        model = append_full_size_output(_build_mixed_precision_model(network, quantized, int8_names), export.manifest)
        export.network.model_file.write_bytes(model.SerializeToString())
        candidate = ExportedModel(export.directory, backend=export.backend, threads=export.threads)
        miou = score_samples(candidate.predict_labels, val, specification, export.class_names).miou
        if float_miou - miou <= MAX_MIOU_LOSS:
            return {
                "float_miou": round(float_miou, 5),
                "miou": round(miou, 5),
                "val_frames": len(val),
                "calibration_frames": len(train),
                "backend": candidate.backend,
                "convolutions": sum(product.op_type == "Conv" for product in products),
                "int8_convolutions": len(int8_names),
                "int8_share_of_arithmetic": round(int8_fraction, 3),
            }
        best_miou = max(best_miou, miou)
    reason = "too little of this model is convolutions"
    if best_miou > -math.inf:
        reason = (
            f"it scores at best {100 * best_miou:.2f} mIoU on val against {100 * float_miou:.2f} in float32, "
            f"a loss above {100 * MAX_MIOU_LOSS:g}, even with the most sensitive layers in float"
        )
    raise UserError(f"No INT8 model was written: {reason}. Export without `int8=True`.")


def _is_worth_quantizing(product: Product) -> bool:
    """Exclude attention gates: they have pooled inputs or at most two output channels, and are cheap and sensitive."""
    return product.op_type == "Conv" and product.output_shape[1] > 2 and min(product.output_shape[2:]) > 1


def _quantize_convolutions(
    network: onnx.ModelProto, names: Collection[str], batches: Iterator[Array]
) -> onnx.ModelProto:
    from onnxruntime import quantization

    with create_ascii_temporary_directory() as directory:
        source = Path(directory, "float.onnx")
        target = Path(directory, "int8.onnx")
        onnx.save(network, source)
        disabled_level = logging.root.manager.disable
        logging.disable(logging.WARNING)  # The quantizer advises preprocessing, which was done already.
        try:
            quantization.quantize_static(
                source,
                target,
                _CalibrationReader(batches),
                quant_format=quantization.QuantFormat.QDQ,
                op_types_to_quantize=["Conv"],
                nodes_to_quantize=list(names),
                per_channel=True,
                reduce_range=True,  # With 8-bit weights, sums saturate on a CPU without VNNI.
                activation_type=quantization.QuantType.QUInt8,
                weight_type=quantization.QuantType.QInt8,
                extra_options={
                    "OpTypesToExcludeOutputQuantization": ["Conv"],
                    "QuantizeBias": False,
                    "CalibMovingAverage": True,  # The mean of the frames' ranges is robust to an outlier frame.
                },
            )
        finally:
            logging.disable(disabled_level)
        return onnx.load(target)


def _build_mixed_precision_model(
    network: onnx.ModelProto, quantized: onnx.ModelProto, int8_names: Collection[str]
) -> onnx.ModelProto:
    """Return ``quantized`` with every convolution outside ``int8_names`` restored to float."""
    float_nodes = {node.name: node for node in network.graph.node}
    quantized_inputs = {float_nodes[name].input[0] for name in int8_names}
    nodes = [copy.deepcopy(node) for node in quantized.graph.node]
    for node in nodes:
        if node.name in float_nodes and node.name not in int8_names:
            for index, name in enumerate(float_nodes[node.name].input):
                if node.op_type == "Conv" or name not in quantized_inputs:
                    node.input[index] = name
    nodes, constants = prune_to_logits(nodes, [*network.graph.initializer, *quantized.graph.initializer])
    model = copy.deepcopy(network)
    for field, content in ((model.graph.node, nodes), (model.graph.initializer, constants)):
        del field[:]
        field.extend(content)
    return model


def _iterate_candidate_sets(
    network: onnx.ModelProto, quantized: onnx.ModelProto, macs: Mapping[str, int], probes: Sequence[Array]
) -> Iterator[set[str]]:
    """Yield shrinking sets of convolutions to quantize, dropping those with the largest logit error per MAC first."""
    yield set(macs)

    def run_probes(int8_names: Collection[str]) -> list[Array]:
        session = create_cpu_session(_build_mixed_precision_model(network, quantized, int8_names))
        return [session.run(None, {"image": probe})[0] for probe in probes]

    def compute_sensitivity(group: list[str]) -> float:
        pairs = zip(run_probes(group), float_logits, strict=True)
        squared_error = sum(float(np.mean((actual - expected) ** 2)) for actual, expected in pairs)
        return squared_error / sum(macs[name] for name in group)

    float_logits = run_probes(())
    groups = [group.tolist() for group in np.array_split(list(macs), min(len(macs), _MAX_GROUPS))]
    progress = tqdm(groups, "Finding sensitive layers", leave=False, disable=None)
    order = np.argsort([compute_sensitivity(group) for group in progress])[::-1]
    float_group_count = 1
    while float_group_count < len(groups):
        yield {name for index in order[float_group_count:] for name in groups[index]}
        float_group_count += max(1, float_group_count // 2)
