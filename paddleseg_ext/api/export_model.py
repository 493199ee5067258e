"""``export_model``: a checkpoint as a verified graph for Paddle Inference or ONNX runtimes."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal

from paddleseg_ext.api._components import load_plugin
from paddleseg_ext.api._model import open_model
from paddleseg_ext.api._parameters import (
    BitDepth,
    Fraction,
    NonNegativeInt,
    PathLike,
    RigArgument,
    to_path,
    validate_arguments,
)
from paddleseg_ext.data.class_mapping import ClassMapping
from paddleseg_ext.deploy.exported_model import ExportedModel
from paddleseg_ext.deploy.manifest import find_export
from paddleseg_ext.deploy.segmenter import RegionFilter
from paddleseg_ext.utils.errors import UserError
from paddleseg_ext.utils.output_directory import resolve_output_directory


@validate_arguments
def export_model(
    model_path: PathLike | None,
    *,
    format: Literal["paddle", "onnx"] | None = None,
    save_dir: PathLike | None = None,
    precision: Literal["fp32", "fp16"] = "fp32",
    int8: bool = False,
    data: PathLike | None = None,
    input_shape: Sequence[int] | None = None,
    output_op: Literal["argmax", "softmax", "none", "logits"] = "argmax",
    map: Mapping[str, str | Sequence[str]] | None = None,
    for_fd: bool = False,
    min_area: NonNegativeInt = 0,
    threshold: Fraction | None = None,
    target_recall: Fraction | None = None,
    config: PathLike | None = None,
    opts: Sequence[str] | None = None,
    imports: Sequence[PathLike] = (),
    device: str = "cpu",
    bit_depth: BitDepth | None = None,
    rig: RigArgument | None = None,
) -> Path:
    """Export a trained model, and verify the export against its checkpoint.

    Args:
        model_path: A run directory, a checkpoint directory, or a ``.pdparams`` file.
        format: ``paddle`` for Paddle Inference, or ``onnx``. By default ``paddle``, unless another argument needs ONNX.
        save_dir: A new or empty directory, or an earlier export to replace. By default ``output/inference_model``,
            numbered if that exists.
        precision: ``fp16`` makes an ONNX model that GPUs run in float16. It may lose at most 0.5 points of mIoU on the
            val split.
        int8: Whether to quantize the ONNX model for CPUs. It may lose at most 0.5 points of mIoU on the val split.
        data: The dataset for the self-check and the calibration. By default the run's. Without one, the self-check
            runs on generated scenes; ``int8``, ``precision="fp16"`` and ``target_recall`` need one.
        input_shape: The camera's frames as N, C, H, W, where -1 leaves a dimension dynamic. By default N, H and W are.
        output_op: What the first output holds: class ids, probabilities, or logits (``none``). ``logits`` makes the
            plain ONNX graph for NPU converters, from a normalized float input of ``input_shape`` to the coarse logits.
        map: The classes to merge, by their new name, such as ``{"drivable": ["asphalt", "paved"]}``. A merged class
            has the sum of its members' probabilities.
        for_fd: Whether to give the files of a Paddle export FastDeploy's names.
        min_area: The export's default minimum area of a region, in pixels.
        threshold: The export's default minimum confidence of a region.
        target_recall: Store the highest ``threshold`` that finds this fraction of the val split's defects.
        config: For a ``.pdparams`` file outside its run: a config file or a shipped config's name.
        opts: Changes to the config, each as ``key=value``.
        imports: Python files that register components of your own.
        device: Where the checkpoint runs. A GPU's TF32 arithmetic is too coarse a reference for the self-check.
        bit_depth: The first sensor's, where it differs from that of the training frames.
        rig: The ``rig.yaml`` or ``Rig`` of the cameras that the export is for, in place of the training frames'.

    Returns:
        The export directory. Its ``deploy.yaml`` holds the results of the self-check and of a change of precision.

    Raises:
        ValueError: If an argument is invalid, the model cannot be converted, or the export fails its self-check.
            ``save_dir`` is then unchanged.
    """
    format = _resolve_format(format, precision=precision, int8=int8, output_op=output_op)
    if output_op == "logits" and (input_shape is None or -1 in input_shape):
        raise UserError(
            f'`output_op="logits"` makes a fixed-size graph, and `input_shape` is {input_shape or "not set"}. '
            "Pass all of N C H W, such as 1 3 720 1280."
        )
    if for_fd and format != "paddle":
        raise UserError('`for_fd=True` names the files of a Paddle model. Use it with `format="paddle"`.')
    if target_recall is not None and threshold is not None:
        raise UserError("`target_recall` determines `threshold`. Pass only one of them.")
    if model_path is None:
        raise UserError("Pass `model_path`: a run directory, or a .pdparams file with `config`.")
    if find_export(Path(model_path)):
        raise UserError(f"{model_path} is an export already. Pass the run directory as `model_path`.")
    class_mapping = ClassMapping.from_arguments(map)
    load_plugin(imports)
    from paddleseg_ext.export.exporter import write_export
    from paddleseg_ext.training.random_state import preserve_random_state

    with preserve_random_state():  # Building the model draws initial weights.
        model = open_model(model_path, config=config, opts=opts, data=to_path(data), device=device, bit_depth=bit_depth)
        assert not isinstance(model.source, ExportedModel)
        with resolve_output_directory(to_path(save_dir), "inference_model") as directory:
            write_export(
                model.source.merge_classes(class_mapping),
                directory,
                format=format,
                input_shape=input_shape,
                output_op=output_op,
                precision=precision,
                int8=int8,
                for_fastdeploy=for_fd,
                data=to_path(data),
                region_filter=RegionFilter().override(min_area=min_area, threshold=threshold),
                target_recall=target_recall,
                rig=rig,
            )
    return directory


def _resolve_format(
    format: Literal["paddle", "onnx"] | None, *, precision: str, int8: bool, output_op: str
) -> Literal["paddle", "onnx"]:
    """Return ``format`` or its default, after checking the arguments that only ONNX has."""
    onnx_arguments = []
    if int8:
        onnx_arguments.append("`int8=True`")
    if precision == "fp16":
        onnx_arguments.append('`precision="fp16"`')
    if output_op == "logits":
        onnx_arguments.append('`output_op="logits"`')
    if not onnx_arguments:
        return format or "paddle"
    if format == "paddle":
        raise UserError(f'{onnx_arguments[0]} makes an ONNX model. Omit `format="paddle"`.')
    if int8 and len(onnx_arguments) > 1:
        raise UserError(f"`int8=True` is for CPUs, and {onnx_arguments[1]} for other devices. Pass only one of them.")
    return "onnx"
