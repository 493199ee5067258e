"""The packages that fit a GPU. ``tools/launch.py`` imports this module, so it uses the standard library alone."""

from __future__ import annotations

import platform
from dataclasses import dataclass
from importlib import metadata

from paddleseg_ext.utils.gpus import Gpu

__all__ = [
    "PYPI_BUILD",
    "PaddleBuild",
    "get_gpu_advice",
    "get_install_arguments",
    "is_installed",
    "select_build",
    "supports_onnxruntime_gpu",
]


@dataclass(frozen=True)
class PaddleBuild:
    """A build of paddlepaddle-gpu. ``index`` is its directory on Paddle's package index, or None for PyPI."""

    index: str | None
    min_capability: tuple[int, int]
    max_capability: tuple[int, int]
    min_driver_version: int

    def has_kernels(self, capability: tuple[int, int]) -> bool:
        """Return whether the build runs on a GPU of the compute capability ``capability``."""
        return self.min_capability <= capability <= self.max_capability


PYPI_BUILD = PaddleBuild(None, (6, 1), (8, 9), 450)
_INDEX_BUILDS = (
    PaddleBuild("cu118", (6, 1), (8, 9), 450),
    PaddleBuild("cu126", (7, 5), (9, 0), 550),
    PaddleBuild("cu129", (7, 5), (12, 9), 570),
)
_INDEX_URL = "https://www.paddlepaddle.org.cn/packages/stable/{index}/paddlepaddle-gpu/"


def select_build(gpu: Gpu) -> PaddleBuild | None:
    """Return the first build that has kernels for ``gpu``, whatever its driver's version, or None."""
    if gpu.compute_capability is None or not _is_x86():
        return None
    builds = (PYPI_BUILD, *_INDEX_BUILDS) if platform.system() == "Linux" else _INDEX_BUILDS
    return next((build for build in builds if build.has_kernels(gpu.compute_capability)), None)


def supports_onnxruntime_gpu(gpu: Gpu) -> bool:
    """Return whether PyPI's onnxruntime-gpu, which is built for CUDA 13, runs on ``gpu``."""
    if gpu.compute_capability is None or gpu.driver_version is None:
        return False
    return _is_x86() and gpu.compute_capability >= (7, 5) and gpu.driver_version >= 580


def get_install_arguments(build: PaddleBuild, gpu: Gpu) -> list[str]:
    """Return the arguments of ``pip install``, in the checkout, for training with ``build`` and for deployment."""
    deploy_extra = "deploy-gpu" if supports_onnxruntime_gpu(gpu) else "deploy"
    if build.index is None:
        return [f".[gpu,{deploy_extra}]"]
    url = _INDEX_URL.format(index=build.index)
    return [f".[train,{deploy_extra}]", "paddlepaddle-gpu==3.3.1", "paddle2onnx==2.1.0", "--find-links", url]


def get_gpu_advice(gpu: Gpu) -> str:
    """Return what makes Paddle train on ``gpu``. An install command is alone on its line."""
    if gpu.driver_version is None:
        return (
            "nvidia-smi does not report it. Install or update NVIDIA's driver and reboot, or start the container "
            "with --gpus all. Then `paddleseg-ext doctor` prints the install command."
        )
    build = select_build(gpu)
    if build is None:
        return "Paddle publishes no build for it."
    project, *arguments = get_install_arguments(build, gpu)
    command = " ".join(["pip install", f'"{project}"', *arguments])
    other_runtime = "onnxruntime" if supports_onnxruntime_gpu(gpu) else "onnxruntime-gpu"
    if conflicts := [name for name in ("paddlepaddle", "paddlepaddle-gpu", other_runtime) if is_installed(name)]:
        command = f"pip uninstall -y {' '.join(conflicts)} && {command}"
    if gpu.driver_version < build.min_driver_version:
        return f"Update the driver to {build.min_driver_version} or later. Then, in the checkout, run:\n  {command}"
    return f"In the checkout, run:\n  {command}"


def is_installed(distribution: str) -> bool:
    """Return whether the package ``distribution`` is installed."""
    return any(metadata.distributions(name=distribution))


def _is_x86() -> bool:
    return platform.machine().lower() in ("x86_64", "amd64")
