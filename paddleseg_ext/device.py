"""Device selection."""

import logging
import os

import paddle
import paddle.nn.functional as F

from paddleseg_ext.upstream import cpu
from paddleseg_ext.upstream.cuda_libraries import is_pypi_gpu_build
from paddleseg_ext.utils.errors import UserError
from paddleseg_ext.utils.gpu_packages import PYPI_BUILD, get_gpu_advice
from paddleseg_ext.utils.gpus import list_gpus

__all__ = ["check_gpu_computes", "count_gpus", "select_device"]

logger = logging.getLogger(__name__)


def count_gpus() -> int:
    """Return the number of CUDA devices that Paddle can use."""
    return int(paddle.device.cuda.device_count()) if paddle.device.is_compiled_with_cuda() else 0


def select_device(requested: str | None, threads: int | None = None, *, allow_cpu_fallback: bool = True) -> str:
    """Set Paddle's current device.

    Args:
        requested: A device name such as ``"cpu"``, ``"gpu"`` or ``"gpu:1"``. None selects the GPU if there is one.
        threads: The number of CPU threads. Defaults to ``OMP_NUM_THREADS``, or else to the available cores.
        allow_cpu_fallback: What None does on a machine whose NVIDIA GPU Paddle does not see: select the CPU with a
            warning, or raise.

    Returns:
        A description, such as ``"cpu (4 threads)"``.

    Raises:
        UserError: If the device does not exist or cannot compute.
    """
    if requested is None and not count_gpus() and list_gpus():
        message = _describe_gpu_failure("it sees no GPU")
        if not allow_cpu_fallback:
            raise UserError(message)
        logger.warning("Running on the CPU. %s", message)
    device = (requested or ("gpu" if count_gpus() else "cpu")).lower()
    if device.startswith("gpu"):
        _check_gpu_name(device)
    try:
        paddle.set_device(device)
    except ValueError as error:
        raise UserError(f'`device="{device}"`: {error}') from None
    device_type, _, index = paddle.get_device().partition(":")
    if device_type == "gpu":
        check_gpu_computes()
        return f"gpu:{index} ({paddle.device.cuda.get_device_name(int(index))})"
    if device_type != "cpu":
        return paddle.get_device()
    cpu.disable_malloc_trim()
    threads = cpu.use_all_cores(int(os.environ.get("PADDLE_LOCAL_SIZE", "1")), threads)
    return "cpu (1 thread)" if threads == 1 else f"cpu ({threads} threads)"


def check_gpu_computes() -> None:
    """Run a convolution and a matrix product on the current device, and verify the result.

    Paddle loads cuDNN and cuBLAS at their first use, and a build that predates the GPU may compute zeros.

    Raises:
        UserError: If an operator fails or the result is wrong.
    """
    try:
        features = F.conv2d(paddle.ones([1, 2, 4, 4]), paddle.ones([2, 2, 3, 3]))
        if float(paddle.matmul(features, features).mean()) == 2 * 18**2:
            return
        cause = "it gives wrong results"
    except (RuntimeError, OSError, ValueError, MemoryError) as error:
        cause = " ".join(str(error).split())[:400]
    raise UserError(_describe_gpu_failure(cause))


def _describe_gpu_failure(cause: str, gpu_index: int = 0) -> str:
    """Return a message with ``cause`` and the install command that fits the GPU."""
    gpus = list_gpus()
    if not gpus:
        return f'Paddle {paddle.__version__} cannot use a GPU: {cause}. Pass `device="cpu"`.'
    gpu = gpus[min(gpu_index, len(gpus) - 1)]
    if not paddle.device.is_compiled_with_cuda():
        cause = "it is a CPU build"
    return (
        f"Paddle {paddle.__version__} cannot use the {gpu}: {cause}. {get_gpu_advice(gpu)}\n"
        'To use the CPU, pass `device="cpu"`.'
    )


def _check_gpu_name(device: str) -> None:
    """Raise ``UserError`` unless ``device`` names a usable GPU. Paddle aborts the process on one that is absent."""
    gpu_count = count_gpus()
    if not gpu_count:
        raise UserError(_describe_gpu_failure("it sees no GPU"))
    names = ["gpu", *(f"gpu:{index}" for index in range(gpu_count))]
    if device not in names:
        raise UserError(f'`device="{device}"`: there is no such GPU. Pass one of {", ".join(names)}.')
    if device != "gpu" and paddle.distributed.get_world_size() > 1:
        raise UserError(
            f'`device="{device}"` would put every process on one GPU. Pass --devices to the launcher instead.'
        )
    gpu_index = int(device.partition(":")[2] or 0)
    if is_pypi_gpu_build() and not PYPI_BUILD.has_kernels(tuple(paddle.device.cuda.get_device_capability(gpu_index))):
        raise UserError(_describe_gpu_failure("it has no kernels for this GPU", gpu_index))
