"""Several tensors in one vector, so that one kernel processes them all."""

import math
from collections.abc import Sequence
from itertools import accumulate

import paddle
from paddle import Tensor

__all__ = ["FlatLayout"]

_ALIGNMENT = 128  # Elements. cuBLAS and cuDNN expect the 256-byte alignment of an allocation, in float16 too.


class FlatLayout:
    """The aligned positions of tensors of ``shapes`` in one vector.

    Attributes:
        offsets: The index of each tensor's first element.
        size: The vector's length, including padding.
    """

    def __init__(self, shapes: Sequence[Sequence[int]]) -> None:
        self.shapes = [list(shape) for shape in shapes]
        self.sizes = [math.prod(shape) for shape in shapes]
        self._padding_sizes = [-size % _ALIGNMENT for size in self.sizes]
        *self.offsets, self.size = accumulate(map(sum, zip(self.sizes, self._padding_sizes, strict=True)), initial=0)
        self._paddings: dict[tuple[int, paddle.dtype], Tensor] = {}

    def concatenate(self, tensors: Sequence[Tensor]) -> Tensor:
        """Copy ``tensors``, which have one dtype, into a new vector with one kernel. The padding is 0."""
        parts = []
        for tensor, padding_size in zip(tensors, self._padding_sizes, strict=True):
            parts.append(tensor if tensor.ndim == 1 else tensor.flatten())
            if padding_size:
                parts.append(self._get_padding(padding_size, tensor.dtype))
        return paddle.concat(parts)

    def split(self, vector: Tensor) -> list[Tensor]:
        """Return a view of ``vector`` for each tensor, in its shape."""
        views = []
        for offset, size, shape in zip(self.offsets, self.sizes, self.shapes, strict=True):
            view = vector._slice(offset, offset + size)
            view.get_tensor()._set_dims(shape)
            views.append(view)
        return views

    def alias(self, tensors: Sequence[Tensor]) -> Tensor:
        """Move ``tensors`` into a new vector, and return it. An in-place change of the vector then changes them."""
        vector = self.concatenate(tensors)
        for view, tensor in zip(self.split(vector), tensors, strict=True):
            view._share_buffer_to(tensor)  # As in Paddle's own ``tensor_fusion_helper``.
        return vector

    def _get_padding(self, size: int, dtype: paddle.dtype) -> Tensor:
        if (size, dtype) not in self._paddings:
            self._paddings[size, dtype] = paddle.zeros([size], dtype)
        return self._paddings[size, dtype]
