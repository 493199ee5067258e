"""Runs in an environment with the extra ``gpu``, with or without a GPU."""

import ctypes
from pathlib import Path

import pytest

import paddleseg_ext.plugin  # noqa: F401  isort: skip
import paddle

from paddleseg_ext.upstream.cuda_libraries import is_pypi_gpu_build

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not is_pypi_gpu_build(), reason="needs the extra gpu")]


@pytest.mark.parametrize(
    ("library", "function"),
    [
        ("CUDNN", "cudnnConvolutionBackwardFilter"),
        ("Cublas", "cublasSgemm_v2"),
        ("CublasLt", "cublasLtMatmul"),
        ("Curand", "curandCreateGenerator"),
        ("Cusolver", "cusolverDnCreate"),
        ("Cusparse", "cusparseCreate"),
        ("NVRTC", "nvrtcVersion"),
        ("NCCL", "ncclAllReduce"),
    ],
)
def test_paddle_loader_opens_library(library, function):
    name = f"Get{library}DsoHandle"
    get_handle = ctypes.CDLL(str(Path(paddle.__file__).parent / "libs/libphi.so"))[
        f"_ZN3phi7dynload{len(name)}{name}Ev"
    ]
    get_handle.restype = ctypes.c_void_p
    handle = get_handle()
    assert handle
    assert hasattr(ctypes.CDLL(None, handle=handle), function)


def test_cudnn_loads_its_sublibraries():
    assert paddle.get_cudnn_version() // 100 == 89
    cudnn = ctypes.CDLL("libcudnn.so.8")
    assert (cudnn.cudnnOpsTrainVersionCheck(), cudnn.cudnnCnnTrainVersionCheck()) == (0, 0)
