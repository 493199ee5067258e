"""What to install when an import fails."""

import sys

_PADDLE = 'pip install ".[cpu]", or for an NVIDIA GPU the command that `paddleseg-ext doctor` prints'
_TRAIN = f'{_PADDLE}, or ".[train]" beside a Paddle of your own'
_DEPLOY = 'pip install ".[deploy]", or ".[deploy-gpu]" for an NVIDIA GPU'
_EXTRAS = {
    **dict.fromkeys(("paddle", "paddle2onnx"), _PADDLE),
    **dict.fromkeys(("paddleseg", "visualdl", "ml_dtypes", "safetensors", "huggingface_hub", "pooch"), _TRAIN),
    **dict.fromkeys(("onnx", "onnxruntime", "openvino", "av", "psutil"), _DEPLOY),
}


def get_install_advice(error: ImportError | OSError) -> str | None:
    """Return the cause and the fix of ``error``, or None if the cause is unknown."""
    if "libGL" in str(error) or "libgthread" in str(error):
        from importlib import metadata

        pin = "==4.5.5.64" if metadata.version("numpy").startswith("1.") else ""
        return (
            f"The installed OpenCV needs a desktop library that this machine lacks ({error}). Install its server "
            f"build over it: pip install --force-reinstall --no-deps opencv-contrib-python-headless{pin}"
        )
    if "libgomp" in str(error):
        return f"Paddle needs OpenMP, which this machine lacks ({error}). On Debian or Ubuntu: apt install libgomp1"
    if "multiarray" in str(error):
        return 'The installed OpenCV was built for NumPy 1. Install that: pip install "numpy<2"'
    if isinstance(error, ModuleNotFoundError) and error.name in _EXTRAS:
        return f"This command needs {error.name}, which is not installed. {get_extra_advice(error.name)}"
    return None


def get_extra_advice(module: str) -> str:
    """Return how to install the extra that has ``module``."""
    command = _EXTRAS[module]
    if command != _DEPLOY and sys.version_info >= (3, 13):
        return f"Training needs Python 3.12. In an environment of that version, run {command}."
    return f"In the checkout, run {command}."
