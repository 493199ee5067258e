"""The pipeline from a frame to labels, which checkpoints and exports share."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from paddleseg_ext.data.images import Array
from paddleseg_ext.data.palette import make_palette
from paddleseg_ext.data.preprocess import Preprocess
from paddleseg_ext.data.registration.rig import RigLike
from paddleseg_ext.data.scale import Size, format_size
from paddleseg_ext.deploy import tiles
from paddleseg_ext.deploy.augmentation import TestTimeAugmentation
from paddleseg_ext.deploy.upsample import upsample_in_chunks, upsample_labels, upsample_logits
from paddleseg_ext.utils.errors import UserError

MAX_WHOLE_PIXELS = 4096 * 2160
TILE_SIDE = 2048
_MIN_TILE_SIDE = 64
_MAX_SLIDING_LOGITS = 1 << 28  # Sliding windows bound the network's memory, but their sum is held at full size.


class Network(Protocol):
    """A checkpoint's model or an export's graph."""

    def compute_logits(self, frame: Array) -> Array:
        """Return C×h×w float32 for an H×W×channels frame, resized but not normalized. h×w may be coarser than H×W."""
        ...


@dataclass(frozen=True, kw_only=True)
class RegionFilter:
    """Regions below ``min_area`` pixels or a confidence of ``threshold`` are dropped."""

    min_area: int = 0
    threshold: float = 0.0

    def override(self, *, min_area: int | None = None, threshold: float | None = None) -> "RegionFilter":
        """Return a copy with the given limits. None keeps the current value."""
        return RegionFilter(
            min_area=self.min_area if min_area is None else min_area,
            threshold=self.threshold if threshold is None else threshold,
        )


class Segmenter:
    """A network with its classes and preprocessing.

    Args:
        network: Maps a resized frame to logits.
        class_names: In the order of the ids.
        preprocess: The path from raw values to the network's input.
        test_config: The PaddleSeg config's block of that name.
        tile: A resized frame with a longer side runs as overlapping tiles. By default the limit is the scale's
            ``tile_size``, or without that an area of ``MAX_WHOLE_PIXELS``.

    Raises:
        UserError: If ``tile`` or ``test_config`` is invalid.
    """

    def __init__(
        self,
        network: Network,
        *,
        class_names: Sequence[str],
        preprocess: Preprocess,
        test_config: Mapping[str, Any] | None = None,
        tile: int | None = None,
    ) -> None:
        self.network = network
        self.class_names = tuple(class_names)
        self.palette = make_palette(len(class_names))
        self.preprocess = preprocess
        self.test_config = test_config or {}
        self.tile = tile
        self.region_filter = RegionFilter()

    @property
    def tile(self) -> int | None:
        return self._tile

    @tile.setter
    def tile(self, tile: int | None) -> None:
        if tile is not None and tile < _MIN_TILE_SIDE:
            raise UserError(f"`tile` must be at least {_MIN_TILE_SIDE}, got {tile}.")
        self._tile = tile

    @property
    def test_config(self) -> Mapping[str, Any]:
        return self._test_config

    @test_config.setter
    def test_config(self, config: Mapping[str, Any]) -> None:
        self.augmentation = TestTimeAugmentation.from_config(config)
        self._test_config = dict(config)

    @property
    def is_plain(self) -> bool:
        """Whether the network runs once on each resized frame or tile, without padding or test-time augmentation."""
        return self.augmentation.is_plain and self.preprocess.scale.padded_size is None

    def set_rig(self, rig: RigLike | None) -> None:
        """Make frames with ``rig``, a ``Rig`` or its file, in place of the model's own. None changes nothing."""
        if rig is not None:
            self.preprocess = replace(self.preprocess, sensors=self.preprocess.sensors.with_rig(rig))

    def describe_input(self, width: int, height: int) -> str:
        """Return a line that gives the size at which the network sees a frame of ``width`` × ``height``."""
        size = self.preprocess.get_input_size(width, height)
        description = f"Network input: {format_size(size)} for frames of {width}×{height}"
        if self._get_tile_size(*size):
            tile_size = format_size(self.get_network_size(width, height))
            description += f", in tiles of {tile_size}"
        elif (padded_size := self.preprocess.scale.get_padded_size(*size)) != size:
            description += f", padded to {format_size(padded_size)}"
        return f"{description} (scale_mode: {self.preprocess.scale.mode or 'none'})"

    def get_network_size(self, width: int, height: int) -> Size:
        """Return the size of one input of the network: the resized frame's, or one tile's."""
        size = self.preprocess.get_input_size(width, height)
        tile_size = self._get_tile_size(*size) or size
        return min(size[0], tile_size[0]), min(size[1], tile_size[1])

    def predict_labels(self, frame: Array) -> Array:
        """Return the H×W uint8 class ids of an H×W×channels ``frame``."""
        return self._stitch_tiles(frame, upsample_labels)

    def iterate_labels(self, frames: Iterable[Array]) -> Iterator[Array]:
        """Yield ``predict_labels`` of each of ``frames``. A subclass may read ahead, to run them in batches."""
        return map(self.predict_labels, frames)

    def predict_probabilities(self, frame: Array) -> Array:
        """Return the classes×H×W float32 softmax of an H×W×channels ``frame``."""
        return self._stitch_tiles(frame, _upsample_probabilities)

    def get_tiles(self, width: int, height: int) -> list[tiles.Tile]:
        """Return the tiles of a frame of this size, in its own pixels. A frame that runs whole is one tile."""
        input_width, input_height = self.preprocess.get_input_size(width, height)
        tile_width, tile_height = self.get_network_size(width, height)
        size = max(1, round(tile_width * width / input_width)), max(1, round(tile_height * height / input_height))
        return tiles.split_into_tiles(width, height, size)

    def iterate_tile_logits(self, frame: Array) -> Iterator[tuple[tiles.Tile, Array, tuple[int, int]]]:
        """Yield each tile of ``frame``, with its logits and the size to upsample them to."""
        for tile, image, size in self._iterate_tile_images(frame):
            yield tile, self._compute_logits(image, pad=size == (frame.shape[1], frame.shape[0])), size

    def _iterate_tile_images(self, frame: Array) -> Iterator[tuple[tiles.Tile, Array, tuple[int, int]]]:
        """Yield each tile of ``frame``, with its resized pixels and its size in the frame."""
        height, width = frame.shape[:2]
        network_size = self.get_network_size(width, height)
        for tile in self.get_tiles(width, height):
            crop = np.ascontiguousarray(frame[tile.source])
            yield tile, self.preprocess.scale.resize_frame(crop, network_size), (crop.shape[1], crop.shape[0])

    def _compute_logits(self, frame: Array, *, pad: bool) -> Array:
        """Return the logits of a resized ``frame``, with test-time augmentation and without those of the padding."""
        padded = self.preprocess.scale.pad_frame(frame) if pad else frame
        logits = self.augmentation.compute_logits(self.network.compute_logits, padded)
        if padded is frame:
            return logits
        height, width = frame.shape[:2]
        return np.ascontiguousarray(upsample_logits(logits, (padded.shape[1], padded.shape[0]))[:, :height, :width])

    def _stitch_tiles(self, frame: Array, postprocess: Callable[[Array, Size], Array]) -> Array:
        """Join the tiles' results. ``postprocess`` maps logits and a size to an array that ends in that size."""
        height, width = frame.shape[:2]
        output: Any = None
        for tile, logits, size in self.iterate_tile_logits(frame):
            tile_output = postprocess(logits, size)
            if size == (width, height):
                return tile_output
            if output is None:
                output = np.empty((*tile_output.shape[:-2], height, width), tile_output.dtype)
            output[..., *tile.target] = tile_output[..., *tile.crop]
        return output

    def _get_tile_size(self, width: int, height: int) -> Size | None:
        """Return the tile size for a resized frame of this size, or None if it needs no tiling."""
        limit = self.preprocess.scale.tile_size if self.augmentation.window is None else None
        if self.tile is not None:
            limit = self.tile, self.tile
        if limit is not None:
            return limit if width > limit[0] or height > limit[1] else None
        if self.augmentation.window is None:
            return (TILE_SIDE, TILE_SIDE) if width * height > MAX_WHOLE_PIXELS else None
        side = max(TILE_SIDE, *self.augmentation.window)
        is_within_limit = width * height <= max(MAX_WHOLE_PIXELS, _MAX_SLIDING_LOGITS // len(self.class_names))
        return None if is_within_limit else (side, side)


def _upsample_probabilities(logits: Array, size: Size) -> Array:
    """Return the softmax of ``logits`` upsampled to ``size``, without holding those at full size."""
    width, height = size
    probabilities = np.empty((len(logits), height, width), np.float32)
    for rows, chunk in upsample_in_chunks(logits, size):
        chunk -= chunk.max(axis=0)
        np.exp(chunk, out=chunk)
        np.divide(chunk, chunk.sum(axis=0), out=probabilities[:, rows])
    return probabilities
