"""Loading, caching and class-balanced sampling of training frames, before the transforms."""

from collections.abc import Mapping, Sequence
from typing import Any

import cv2
import numpy as np

from paddleseg_ext.data.frame_cache import FrameCache
from paddleseg_ext.data.images import Array
from paddleseg_ext.data.layouts import Sample
from paddleseg_ext.data.masks import count_ids, read_mask
from paddleseg_ext.data.rare_classes import RareClassSampler, paste_class
from paddleseg_ext.data.scale import FIELD_OF_VIEW, PIXEL_SIZE, Scale, parse_factor, parse_size
from paddleseg_ext.data.specification import DatasetSpecification
from paddleseg_ext.utils.errors import UserError
from paddleseg_ext.utils.parallel import map_with_progress

_MAX_PASTES = 10
FRAME_SOURCE_KEYS = ("frame_size", "frame_factor", "short_side", "rare_frames", "rare_pastes")


class FrameSource:
    """Maps an index to a frame and its mask.

    Args:
        samples: The training samples.
        specification: The specification with which they are read.
        frame_size: Resize each frame to this width and height.
        frame_factor: Resize each frame by this factor.
        short_side: Resize each frame to this shorter side.
        rare_frames: The probability that a frame is replaced by one from class-balanced sampling.
        rare_pastes: The mean number of copy-paste augmentations with a rare class for each frame.
        cache_bytes: The memory for decoded and resized frames.
    """

    def __init__(
        self,
        samples: Sequence[Sample],
        specification: DatasetSpecification,
        *,
        frame_size: Sequence[int] | None = None,
        frame_factor: float | None = None,
        short_side: int | None = None,
        rare_frames: float = 0.0,
        rare_pastes: float = 0.0,
        cache_bytes: int = 0,
    ) -> None:
        for name, value, maximum in (("rare_frames", rare_frames, 1), ("rare_pastes", rare_pastes, _MAX_PASTES)):
            if not isinstance(value, int | float) or not 0 <= value <= maximum:
                raise UserError(f"The dataset has {name}: {value!r}. Make it a number from 0 to {maximum}.")
        self.samples = samples
        self.specification = specification
        self.scale = make_frame_scale(frame_size=frame_size, frame_factor=frame_factor, short_side=short_side)
        self.rare_frames = rare_frames
        self.rare_pastes = rare_pastes
        self.sampler = None
        if rare_frames or rare_pastes:
            fractions = np.array(list(map_with_progress(self._compute_class_fractions, samples, "Counting classes")))
            self.sampler = RareClassSampler(fractions) if fractions.any() else None
        self.cache = FrameCache(samples, cache_bytes) if cache_bytes else None

    def __call__(self, index: int) -> tuple[Array, Array]:
        if self.sampler is None:
            return self.read(index)
        rng = np.random.default_rng(np.random.randint(2**31))  # PaddleSeg seeds the global generator.
        if rng.random() < self.rare_frames:
            index, _ = self.sampler.sample_frame(rng)
        frame, mask = self.read(index)
        paste_count = rng.poisson(self.rare_pastes) if self.sampler.is_rare.any() else 0
        for _ in range(paste_count):
            source_index, class_id = self.sampler.sample_frame(rng, rare_only=True)
            frame, mask = paste_class(frame, mask, self.read(source_index), class_id, rng)
        return frame, mask

    def read(self, index: int) -> tuple[Array, Array]:
        """Return the resized frame and mask, without sampling or pasting. The caller must not modify the arrays."""
        sample = self.samples[index]
        if self.cache and (cached := self.cache.get(sample)):
            return cached
        frame, mask = self.specification.read_sample(sample)
        height, width = mask.shape
        size = self.scale.get_input_size(width, height)
        if size != (width, height):
            frame = self.scale.resize_frame(frame, size)
            mask = cv2.resize(mask, size, interpolation=cv2.INTER_NEAREST_EXACT)
        if self.cache:
            self.cache.put(sample, frame, mask)
        return frame, mask

    def _compute_class_fractions(self, sample: Sample) -> Array:
        try:
            mask = read_mask(
                sample.mask, self.specification.num_classes, foreground_255=self.specification.foreground_255
            )
        except UserError:  # The dataset check reports it, along with every other error.
            return np.zeros(self.specification.num_classes)
        return count_ids(mask)[: self.specification.num_classes] / mask.size


def get_source_options(block: Mapping[str, Any]) -> dict[str, Any]:
    """Return the arguments of ``FrameSource`` that a config's dataset ``block`` sets."""
    return {key: value for key, value in block.items() if key in FRAME_SOURCE_KEYS}


def make_frame_scale(*, frame_size: Sequence[int] | None, frame_factor: float | None, short_side: int | None) -> Scale:
    """Return the resize of training frames that these keys of a dataset block specify. The first one set applies."""
    if frame_size is not None:
        return Scale(mode=FIELD_OF_VIEW, size=parse_size(frame_size, "frame_size"))
    if frame_factor is not None:
        return Scale(mode=PIXEL_SIZE, factor=parse_factor(frame_factor, "frame_factor"))
    if short_side is not None and (type(short_side) is not int or short_side < 1):
        raise UserError(f"The dataset has short_side: {short_side!r}. Make it a whole number of pixels.")
    return Scale(short_side=short_side)
