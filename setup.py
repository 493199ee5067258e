"""Packages and extras. Everything else is in pyproject.toml."""

from setuptools import find_packages, setup

# The extras are flat lists: where one names another, pip meets their limits late and backtracks for many minutes.
DEPLOY = [
    "av>=19.2",
    "onnx",
    "openvino>=2026.4",
    "openvino-telemetry>=2026.5",  # Earlier releases may ignore the variable that turns it off.
    "platformdirs",
    "psutil",
]
TRAIN = [
    "numpy<2",  # PaddleSeg 2.8.0 pins an OpenCV built for NumPy 1.
    "onnx>=1.16.1,<=1.17.0",  # As paddle2onnx 2.1.0 demands.
    "paddleseg>=2.8.0",
    "psutil",
    # PaddleSeg brings opencv-python, which needs libGL, and both write the same files. pip installs packages of equal
    # depth from Z to A, so this one, unlike opencv-python-headless, comes last and stays. .ci/run checks that.
    "opencv-contrib-python-headless<=4.6.0; sys_platform == 'linux'",
    "protobuf<7",  # Paddle 2.6.2's launcher fails on 7.
    "huggingface_hub>=2",
    "ml_dtypes",  # onnxruntime's quantiser imports it without declaring it.
    "pooch",
    "pysocks",  # SOCKS proxies for pooch.
    "safetensors",
    "setuptools",
    "socksio",  # SOCKS proxies for huggingface_hub.
    "visualdl",
]
# Paddle comes first, so that on a Python without its wheels pip stops at once and does not compile NumPy 1.
CPU = ["paddlepaddle>=3.3.1,<3.4", "paddle2onnx==2.1.0", *TRAIN, "onnxruntime"]
# paddlepaddle-gpu 2.6.2 is built for CUDA 11.8 and cuDNN 8, and bundles neither. See upstream/cuda_libraries.py.
CUDA = [
    "nvidia-cublas-cu11>=11.11; sys_platform == 'linux'",
    "nvidia-cuda-nvrtc-cu11>=11.8; sys_platform == 'linux'",
    "nvidia-cudnn-cu11>=8.9,<9; sys_platform == 'linux'",
    "nvidia-curand-cu11>=10.3; sys_platform == 'linux'",
    "nvidia-cusolver-cu11>=11.4.1; sys_platform == 'linux'",
    "nvidia-cusparse-cu11>=11.7.5; sys_platform == 'linux'",
    "nvidia-nccl-cu11>=2.21; sys_platform == 'linux'",
]
CHECKS = ["hypothesis", "pytest", "pytest-timeout", "pytest-xdist", "scikit-image", "scikit-learn"]
LINTERS = ["import-linter", "mypy", "ruff", "types-PyYAML", "types-tabulate"]

setup(
    packages=[*find_packages(include=["paddleseg_ext*"]), "paddleseg_ext.configs"],
    package_dir={"paddleseg_ext.configs": "configs"},
    package_data={"": ["py.typed", "templates/*"], "paddleseg_ext.configs": ["**/*.yml"]},
    extras_require={
        "deploy": [*DEPLOY, "onnxruntime"],
        "deploy-gpu": [*DEPLOY, "onnxruntime-gpu[cuda,cudnn]"],
        "train": TRAIN,
        "cpu": CPU,
        "gpu": ["paddlepaddle-gpu==2.6.2", "paddle2onnx==1.3.1", *TRAIN, *CUDA],
        "test": CHECKS,
        "dev": [*CPU, *DEPLOY, *CHECKS, *LINTERS, "playwright"],
    },
)
