"""A Paddle model as a ``Segmenter``, which runs frames and tiles in batches."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle import Tensor

from paddleseg_ext.data.images import Array
from paddleseg_ext.data.preprocess import Preprocess
from paddleseg_ext.data.scale import Size
from paddleseg_ext.deploy.segmenter import Segmenter
from paddleseg_ext.deploy.tiles import Tile
from paddleseg_ext.deploy.upsample import upsample_labels
from paddleseg_ext.models.base import compute_main_logits
from paddleseg_ext.training.device_input import DeviceNormalizer, split_channels
from paddleseg_ext.upstream import accelerator
from paddleseg_ext.upstream.convolution import limit_convolution_memory

_CPU_BATCH_PIXELS = 1 << 18
_ACCELERATOR_BATCH_PIXELS = 1 << 20
_MAX_SOURCE_PIXELS = 1 << 24  # Of a batch's frames before resizing, which the caller holds until they are labeled.
_MAX_DEVICE_LOGITS = 1 << 27  # Larger upsampled logits would crowd the device's memory. The host never forms them.


@dataclass(frozen=True)
class PaddleNetwork:
    """A ``Network`` on Paddle's current device."""

    model: paddle.nn.Layer
    preprocess: Preprocess

    def compute_logits(self, frame: Array) -> Array:
        return self._compute_batch_logits([frame]).numpy()[0]

    def predict_batch(self, frames: Sequence[Array], sizes: Sequence[Size]) -> list[Array]:
        """Return the uint8 class ids of resized ``frames`` of one shape, each at its width and height in ``sizes``.

        Raises:
            UserError: If a logit is not finite.
        """
        batch = self._compute_batch_logits(frames)
        fits_device = batch.shape[1] * max(width * height for width, height in sizes) <= _MAX_DEVICE_LOGITS
        if not (accelerator.is_accelerator() and fits_device and paddle.isfinite(batch).all()):
            return list(map(upsample_labels, batch.numpy(), sizes))
        labels = []
        for logits, (width, height) in zip(paddle.split(batch, len(frames)), sizes, strict=True):
            upsampled = F.interpolate(logits, [height, width], mode="bilinear")
            labels.append(upsampled.argmax(axis=1, dtype="int32").astype("uint8"))
        return [each.numpy()[0] for each in labels]

    def _compute_batch_logits(self, frames: Sequence[Array]) -> Tensor:
        images = paddle.to_tensor(np.stack([split_channels(frame, self.preprocess.channels) for frame in frames]))
        with paddle.no_grad(), limit_convolution_memory(self.model, images):
            return compute_main_logits(self.model, DeviceNormalizer(self.preprocess)(images))


class _TileInput(NamedTuple):
    """A resized tile, with its ``size`` in the frame, and whether it ``is_last`` in a frame of ``frame_shape``."""

    image: Array
    tile: Tile
    size: Size
    frame_shape: tuple[int, ...]
    is_last: bool


class PaddleSegmenter(Segmenter):
    """A ``Segmenter`` of a ``PaddleNetwork``. On an accelerator, only the class ids return to the host."""

    network: PaddleNetwork

    def predict_labels(self, frame: Array) -> Array:
        return next(self.iterate_labels([frame]))

    def iterate_labels(self, frames: Iterable[Array]) -> Iterator[Array]:
        if not self.is_plain:
            yield from map(super().predict_labels, frames)
            return
        labels = None
        for batch in _group_into_batches(self._iterate_inputs(frames)):
            results = self.network.predict_batch([each.image for each in batch], [each.size for each in batch])
            for tile_input, tile_labels in zip(batch, results, strict=True):
                if labels is None:
                    labels = np.empty(tile_input.frame_shape, np.uint8)
                labels[tile_input.tile.target] = tile_labels[tile_input.tile.crop]
                if tile_input.is_last:
                    yield labels
                    labels = None

    def _iterate_inputs(self, frames: Iterable[Array]) -> Iterator[_TileInput]:
        for frame in frames:
            tile_count = len(self.get_tiles(frame.shape[1], frame.shape[0]))
            for number, (tile, image, size) in enumerate(self._iterate_tile_images(frame), 1):
                yield _TileInput(image, tile, size, frame.shape[:2], number == tile_count)


def _group_into_batches(inputs: Iterable[_TileInput]) -> Iterator[list[_TileInput]]:
    """Yield consecutive ``inputs`` of one shape, as many at a time as the pixel limits allow."""
    max_pixels = _ACCELERATOR_BATCH_PIXELS if accelerator.is_accelerator() else _CPU_BATCH_PIXELS
    batch: list[_TileInput] = []
    for tile_input in inputs:
        if batch and tile_input.image.shape != batch[0].image.shape:
            yield batch
            batch = []
        batch.append(tile_input)
        height, width = tile_input.image.shape[:2]
        source_pixels = sum(each.size[0] * each.size[1] for each in batch)
        if (len(batch) + 1) * width * height > max_pixels or source_pixels >= _MAX_SOURCE_PIXELS:
            yield batch
            batch = []
    if batch:
        yield batch
