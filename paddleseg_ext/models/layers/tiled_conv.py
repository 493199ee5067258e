"""A 3×3 convolution whose time per pixel on a CPU does not depend on the map's size.

Paddle's CPU kernel unfolds the whole input into one buffer of nine times its size. For a large map that buffer takes
gigabytes, and its page faults take as long as the arithmetic. The buffer of a tile stays in the cache.
"""

import paddle
from paddle import Tensor, nn
from paddleseg.models.layers import SyncBatchNorm

from paddleseg_ext.models.layers.ops import is_on_cpu

__all__ = ["TiledConv", "tiled_conv_bn_relu"]

_TILE_HEIGHT = 48  # In output pixels.
_TILE_WIDTH = 192


class TiledConv(nn.Conv2D):
    """A 3×3 convolution with a padding of 1 and no bias, computed tile by tile for inference on a CPU."""

    def __init__(self, in_channels: int, out_channels: int, *, stride: int = 1) -> None:
        super().__init__(in_channels, out_channels, 3, stride, 1, bias_attr=False)
        self.stride = stride

    def forward(self, x: Tensor) -> Tensor:
        if self.training or not is_on_cpu(x):  # Each tile's backward pass would allocate a gradient of the whole map.
            return nn.Conv2D.forward(self, x)  # Paddle 2.6.2 cannot trace super() in a branch.
        column_tiles = _split_axis(x.shape[3], _TILE_WIDTH, self.stride)
        bands = []
        for input_rows, output_rows in _split_axis(x.shape[2], _TILE_HEIGHT, self.stride):
            tiles = []
            for input_columns, output_columns in column_tiles:
                tile = super().forward(_crop_features(x, input_rows, input_columns))
                tiles.append(_crop_features(tile, output_rows, output_columns))
            bands.append(paddle.concat(tiles, axis=3))
        return paddle.concat(bands, axis=2)


def tiled_conv_bn_relu(in_channels: int, out_channels: int, *, stride: int = 1) -> nn.Layer:
    """Build ``TiledConv`` followed by batch norm and ReLU."""
    return nn.Sequential(TiledConv(in_channels, out_channels, stride=stride), SyncBatchNorm(out_channels), nn.ReLU())


def _crop_features(x: Tensor, rows: slice, columns: slice) -> Tensor:
    """Return ``x[:, :, rows, columns]``. Indexing gives a strided view, which Paddle copies several times slower."""
    top, bottom, _ = rows.indices(x.shape[2])
    left, right, _ = columns.indices(x.shape[3])
    return paddle.crop(x, [*x.shape[:2], bottom - top, right - left], [0, 0, top, left])


def _split_axis(input_length: int, tile_length: int, stride: int) -> list[tuple[slice, slice]]:
    """Return each tile's slice of the input, which overlaps its neighbors, and the valid slice of its output."""
    tiles = []
    for start in range(0, input_length, tile_length * stride):
        overlap = min(start, 1)  # One output pixel, which reads the tile's zero padding.
        input_slice = slice(start - overlap * stride, start + tile_length * stride + 1)
        tiles.append((input_slice, slice(overlap, overlap + tile_length)))
    return tiles
