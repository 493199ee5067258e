"""A bound on the memory of Paddle's CPU convolution, which copies the whole input once for each kernel position."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import paddle
import paddle.nn.functional as F
from paddle import Tensor, nn

_MAX_UNFOLDED_SIZE = 1 << 24  # Elements.
_MIN_IMAGE_PIXELS = 1 << 20


@contextmanager
def limit_convolution_memory(model: nn.Layer, images: Tensor) -> Iterator[None]:
    """Make the plain ``Conv2D`` layers of ``model`` convolve in bands of rows, if ``images`` are large and on a CPU."""
    layers = []
    if images.place.is_cpu_place() and math.prod(images.shape[2:]) > _MIN_IMAGE_PIXELS:
        layers = [layer for layer in model.sublayers() if type(layer) is nn.Conv2D and _get_zero_padding(layer)]
    for layer in layers:
        vars(layer)["forward"] = partial(_convolve_in_bands, layer)
    try:
        yield
    finally:
        for layer in layers:
            vars(layer).pop("forward", None)


def _get_zero_padding(layer: nn.Conv2D) -> list[int]:
    """Return the rows and the columns of zeros on each side of the input, or nothing if it is padded otherwise."""
    if (layer._padding_mode, layer._data_format) != ("zeros", "NCHW"):
        return []
    if layer._padding_algorithm == "EXPLICIT" and len(layer._updated_padding) == 2:
        return layer._updated_padding
    kernel_size = layer.weight.shape[2:]
    is_centered = {*layer._stride, *layer._dilation} == {1} and all(side % 2 for side in kernel_size)
    return [side // 2 for side in kernel_size] if layer._padding_algorithm == "SAME" and is_centered else []


def _convolve_in_bands(layer: nn.Conv2D, x: Tensor) -> Tensor:
    height, width = x.shape[2:]
    row_stride, column_stride = layer._stride
    row_padding, column_padding = _get_zero_padding(layer)
    kernel_height = (layer.weight.shape[2] - 1) * layer._dilation[0] + 1
    output_height = (height + 2 * row_padding - kernel_height) // row_stride + 1
    band_height = max(1, _MAX_UNFOLDED_SIZE * column_stride // (math.prod(layer.weight.shape[1:]) * width))
    if band_height >= output_height or kernel_height <= max(1, row_padding):
        return nn.Conv2D.forward(layer, x)
    bands = []
    for first_row in range(0, output_height, band_height):
        last_row = min(first_row + band_height, output_height) - 1
        top = first_row * row_stride - row_padding
        bottom = last_row * row_stride - row_padding + kernel_height
        padding = [max(0, -top), max(0, bottom - height), column_padding, column_padding]
        rows = x[:, :, max(0, top) : bottom]
        bands.append(F.conv2d(rows, layer.weight, layer.bias, layer._stride, padding, layer._dilation, layer._groups))
    return paddle.concat(bands, axis=2)
