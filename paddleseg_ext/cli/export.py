"""``export``: write a checked model for Paddle Inference or as ONNX."""

import argparse
from pathlib import Path

import paddleseg_ext
from paddleseg_ext.cli.arguments import parse_non_negative_int
from paddleseg_ext.cli.class_map import add_map_argument
from paddleseg_ext.cli.model import add_model_arguments, add_rig_argument


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    add_rig_argument(parser)
    parser.set_defaults(device="cpu")  # A GPU's TF32 is too coarse a reference for the self-check.
    parser.add_argument("--save_dir", type=Path, help="default: output/inference_model, numbered if that exists")
    parser.add_argument("--format", choices=("paddle", "onnx"), help="default: paddle, unless another flag needs onnx")
    parser.add_argument(
        "--precision", choices=("fp32", "fp16"), default="fp32", help="fp16 makes an ONNX model for GPUs"
    )
    parser.add_argument("--int8", action="store_true", help="quantize the ONNX model, for CPUs")
    parser.add_argument("--data", type=Path, help="the dataset to check on (default: the one that the run used)")
    parser.add_argument(
        "--input_shape", nargs="+", type=int, help="the camera's frames as N C H W, such as 1 3 720 1280"
    )
    parser.add_argument(
        "--output_op",
        choices=("argmax", "softmax", "none", "logits"),
        default="argmax",
        help="what the first output holds; logits, with --input_shape, is the plain ONNX graph for NPU converters",
    )
    add_map_argument(parser)
    parser.add_argument("--for_fd", action="store_true", help="give the files FastDeploy's names")
    regions = parser.add_argument_group("defaults for regions, stored in the export")
    regions.add_argument(
        "--min_area", type=parse_non_negative_int, default=0, metavar="PIXELS", help="drop smaller regions"
    )
    regions.add_argument("--threshold", type=float, help="drop regions of a lower confidence, 0 to 1")
    regions.add_argument(
        "--target_recall",
        type=float,
        metavar="FRACTION",
        help="the threshold that finds this fraction of val's defects",
    )


def run(args: argparse.Namespace) -> None:
    from paddleseg_ext.deploy.manifest import read_manifest

    directory = paddleseg_ext.export_model(**vars(args))
    manifest = read_manifest(directory)
    for result in (manifest.self_check or {})["sizes"]:
        width, height = result["size"]
        print(f"Self-check at {width}×{height}: {result['equal_pixels']:.4%} of pixels equal")
    if int8 := manifest.int8:
        print(
            f"INT8: {100 * int8['miou']:.2f} mIoU on val, against {100 * int8['float_miou']:.2f} in float32; "
            f"{int8['int8_convolutions']} of {int8['convolutions']} convolutions are quantized"
        )
    if fp16 := manifest.fp16:
        print(
            f"float16: {100 * fp16['miou']:.2f} mIoU on val, against {100 * fp16['float_miou']:.2f} in float32; "
            f"{fp16['equal_pixels']:.4%} of pixels equal"
        )
    print(f"Wrote {directory}")
