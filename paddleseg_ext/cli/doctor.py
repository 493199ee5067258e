"""``doctor``: versions, devices and what to install."""

import argparse
import ctypes
import importlib.util
import platform
import sys
from importlib import metadata

from paddleseg_ext import __version__
from paddleseg_ext.api._components import load_plugin
from paddleseg_ext.cli.install import get_extra_advice, get_install_advice
from paddleseg_ext.utils.errors import UserError
from paddleseg_ext.utils.gpu_packages import get_gpu_advice, is_installed, supports_onnxruntime_gpu
from paddleseg_ext.utils.gpus import Gpu, list_gpus

_PACKAGES = (
    "numpy",
    "opencv-python",
    "opencv-python-headless",
    "opencv-contrib-python-headless",
    "paddlepaddle",
    "paddlepaddle-gpu",
    "paddleseg",
    "paddle2onnx",
    "onnxruntime",
    "onnxruntime-gpu",
    "openvino",
    "av",
)
_CONFLICTING_PACKAGES = (("paddlepaddle", "paddlepaddle-gpu"), ("onnxruntime", "onnxruntime-gpu"))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Exits with 1 where something that is installed does not work."


def run(args: argparse.Namespace) -> int:
    print(f"paddleseg_ext {__version__}, Python {platform.python_version()}, {platform.platform()}")
    versions = {name: metadata.version(name) for name in _PACKAGES if is_installed(name)}
    for name, version in versions.items():
        print(f"  {name} {version}")
    gpus = list_gpus()
    print(f"NVIDIA GPUs: {', '.join(map(str, gpus)) or 'none'}")

    problems = [
        f"{first} and {second} overwrite each other. Uninstall both, then install one."
        for first, second in _CONFLICTING_PACKAGES
        if first in versions and second in versions
    ]
    try:
        importlib.import_module("cv2")
        problems += _check_training(gpus, versions)
        problems += _check_deployment(gpus, versions)
    except (ImportError, OSError) as error:
        problems.append(get_install_advice(error) or f"An installed package does not load: {error}")
    for problem in problems:
        print(f"Problem: {problem}")
    if not problems:
        print("No problems found.")
    return 1 if problems else 0


def _check_training(gpus: list[Gpu], versions: dict[str, str]) -> list[str]:
    """Return the problems of training. Paddle takes seconds to import, so only a GPU build's check does that."""
    for name in ("paddle", "paddleseg"):
        if importlib.util.find_spec(name) is None:
            advice = get_extra_advice(name)
            if gpus and sys.version_info < (3, 13):
                advice = f"For the {gpus[0].name}: {get_gpu_advice(gpus[0])}"
            print(f"Training: {name} is not installed. {advice}")
            return []
    problems = []
    if "paddlepaddle" not in versions:
        problems += _check_paddle_device()
    elif gpus:
        problems.append(f"This CPU build of Paddle cannot use the {gpus[0].name}. {get_gpu_advice(gpus[0])}")
    else:
        _load_paddle_extension()
        print("Training device: cpu")
    paddle_version = versions.get("paddlepaddle") or versions.get("paddlepaddle-gpu", "")
    on_paddle_2 = paddle_version.startswith("2.")
    if "paddle2onnx" in versions and versions["paddle2onnx"].startswith("1.") != on_paddle_2:
        expected_version = "1.3.1" if on_paddle_2 else "2.1.0"
        problems.append(
            f"paddle2onnx does not match Paddle {paddle_version}. Run pip install paddle2onnx=={expected_version}."
        )
    return problems


def _load_paddle_extension() -> None:
    """Load Paddle's native library on Linux, which raises ``OSError`` if a system library is missing."""
    if sys.platform == "linux":
        ctypes.CDLL(str(metadata.distribution("paddlepaddle").locate_file("paddle/base/libpaddle.so")))


def _check_paddle_device() -> list[str]:
    load_plugin()
    from paddleseg_ext.device import select_device

    try:
        print(f"Training device: {select_device(None, allow_cpu_fallback=False)}")
    except UserError as error:
        return [str(error)]
    return []


def _check_deployment(gpus: list[Gpu], versions: dict[str, str]) -> list[str]:
    if not versions.keys() & {"onnxruntime", "onnxruntime-gpu", "openvino"}:
        extra = "deploy-gpu" if gpus and supports_onnxruntime_gpu(gpus[0]) else "deploy"
        print(f'Deployment: no runtime is installed. In the checkout, run pip install ".[{extra}]".')
    if not gpus or "onnxruntime-gpu" not in versions:
        return []
    import onnx.parser

    from paddleseg_ext.deploy.backends.gpu_runtime import create_gpu_session

    model = '<ir_version: 8, opset_import: ["" : 14]> probe (float[1] x) => (float[1] y) { y = Relu(x) }'
    try:
        create_gpu_session(onnx.parser.parse_model(model).SerializeToString(), "cuda")
    except UserError as error:
        if supports_onnxruntime_gpu(gpus[0]):
            return [str(error)]
        return [f"PyPI's onnxruntime-gpu needs compute capability 7.5 and driver 580 or later, got the {gpus[0]}."]
    print("Deployment device: gpu")
    return []
