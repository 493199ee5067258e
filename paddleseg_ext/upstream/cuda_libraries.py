"""Make PyPI's paddlepaddle-gpu 2.6.2 load CUDA from NVIDIA's pip packages, which the extra ``gpu`` installs.

Paddle opens unversioned names such as ``libcudnn.so``, and the packages have only ``libcudnn.so.8``. Its flags for
the libraries' directories are exposed neither to Python nor to the environment.
"""

import atexit
import ctypes
import shutil
import sys
import tempfile
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path

import paddle

from paddleseg_ext.utils.gpu_packages import is_installed

__all__ = ["is_pypi_gpu_build", "patch_cuda_library_paths"]

_PACKAGES = [
    f"nvidia-{name}-cu11" for name in ("cublas", "cuda-nvrtc", "cudnn", "curand", "cusolver", "cusparse", "nccl")
]
# paddle::flags::SetFlagValue(const std::string&, const std::string&)
_SET_FLAG_SYMBOL = "_ZN6paddle5flags12SetFlagValueERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEES8_"


class _StdString(ctypes.Structure):
    """The layout of libstdc++'s ``std::string``, to pass as a const reference."""

    _fields_ = (("data", ctypes.c_char_p), ("size", ctypes.c_size_t), ("capacity", ctypes.c_size_t * 2))


def is_pypi_gpu_build() -> bool:
    """Return whether Paddle is PyPI's GPU build. Those of Paddle's index have a suffix such as ``.post120``."""
    return is_installed("paddlepaddle-gpu") and metadata.version("paddlepaddle-gpu") == "2.6.2"


def patch_cuda_library_paths() -> None:
    """Point Paddle at a temporary directory of links to the libraries. Any that is missing comes from the system."""
    if sys.platform != "linux" or not is_pypi_gpu_build():
        return
    files = [file for name in _PACKAGES if is_installed(name) for file in metadata.files(name) or ()]
    if not files:
        return
    directory = Path(tempfile.mkdtemp(prefix="paddleseg_ext-cuda-"))
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    _link_libraries([Path(file.locate()) for file in files if ".so." in file.name], directory)
    set_flag = ctypes.CDLL(str(Path(paddle.__file__).parent / "libs" / "libphi.so"))[_SET_FLAG_SYMBOL]
    for flag in (b"cuda_dir", b"cudnn_dir", b"nccl_dir"):
        set_flag(*(ctypes.byref(_StdString(text, len(text))) for text in (flag, bytes(directory))))


def _link_libraries(libraries: Iterable[Path], directory: Path) -> None:
    """Link each library into ``directory`` under its own name, by which others need it, and without its version."""
    for library in libraries:
        (directory / library.name).symlink_to(library)
        (directory / f"{library.name.partition('.so.')[0]}.so").symlink_to(library)
