"""Relating frames by file name and appearance: augmented copies, and neighbors in a video."""

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from paddleseg_ext.data.duplicates import Fingerprint
from paddleseg_ext.data.images import Array
from paddleseg_ext.data.layouts import sample_evenly

TRAIN = 0
VAL = 1
TEST = 2
SPLIT_NAMES = ("train", "val", "test")

_SPLIT_IDS = {"train": TRAIN, "training": TRAIN, "val": VAL, "valid": VAL, "validation": VAL, "test": TEST}
_ROBOFLOW_SUFFIX = re.compile(r"(_(jpe?g|png|bmp|tiff?|webp))?\.rf\.[0-9a-z]+$", re.IGNORECASE)
_MIN_NEIGHBOR_CORRELATION = 0.85  # Independent NEU-Seg images reach 0.82; adjacent RTK frames have a median of 0.92.
_MIN_NEIGHBOR_GAIN = 0.5
_FULL_GAIN_CORRELATION = 1.02
_REFERENCE_COUNT = 16


class FrameName(NamedTuple):
    """A file stem, split at its last number."""

    pattern: str
    number: int


class _Placement(NamedTuple):
    """The indices of a new frame and of the two held-out frames whose numbers enclose its own."""

    frame: int
    closer_end: int
    farther_end: int


class FrameSimilarity:
    """Correlations between the thumbnails of a set of frames.

    Row and column means are subtracted first, because unrelated frames share a horizon or a lighting gradient.

    Args:
        fingerprints: One for each frame.
        reference_indices: A frame's baseline is its median correlation with a sample of the frames at these indices.
    """

    def __init__(self, fingerprints: Sequence[Fingerprint], reference_indices: Sequence[int]) -> None:
        pixels = np.frombuffer(b"".join(fingerprint.thumbnail for fingerprint in fingerprints), np.uint8)
        thumbnails = pixels.reshape(-1, 16, 16).astype(np.float32)
        thumbnails -= thumbnails.mean(axis=1, keepdims=True)
        thumbnails -= thumbnails.mean(axis=2, keepdims=True)
        self._vectors = thumbnails.reshape(-1, 256)
        self._vectors /= np.linalg.norm(self._vectors, axis=1, keepdims=True) + 1e-3
        references = self._vectors[sample_evenly(reference_indices, _REFERENCE_COUNT)]
        self._baselines = np.median(self._vectors @ references.T, axis=1)

    def compute_correlation(self, index: int, other: int) -> float:
        """Return the correlation of two frames, from -1 to 1."""
        return float(self._vectors[index] @ self._vectors[other])

    def compute_correlations(self, index: int, others: slice) -> Array:
        """Return the correlation of frame ``index`` with each of the frames ``others``."""
        return self._vectors[others] @ self._vectors[index]

    def compute_gain(self, index: int, other: int) -> float:
        """Return the correlation on a scale from 0, the baseline of frame ``index``, to about 1.

        All frames of a fixed camera correlate strongly, so their gain is near 0.
        """
        baseline = float(self._baselines[index])
        return (self.compute_correlation(index, other) - baseline) / (_FULL_GAIN_CORRELATION - baseline)

    def are_neighbors(self, index: int, other: int) -> bool:
        """Return whether two frames are as similar as adjacent frames of a video."""
        return self.compute_correlation(index, other) >= self.get_neighbor_threshold(index)

    def get_neighbor_threshold(self, index: int) -> float:
        """Return the lowest correlation of a neighbor of frame ``index``."""
        baseline = float(self._baselines[index])
        return max(_MIN_NEIGHBOR_CORRELATION, baseline + _MIN_NEIGHBOR_GAIN * (_FULL_GAIN_CORRELATION - baseline))


def parse_split_name(name: str) -> int | None:
    """Return the split id for a name such as ``val`` or ``Train2017``, or None."""
    return _SPLIT_IDS.get(name.casefold().rstrip("0123456789"))


def parse_frame_name(image: Path) -> FrameName:
    """Parse the stem of ``image``, without an augmentation suffix. A stem with no digits has the number 0."""
    stem = _strip_augmentation_suffix(image.stem)
    match = re.fullmatch(r"(.*?)(\d+)(\D*)", stem, re.DOTALL)
    return FrameName(f"{match[1]}/{match[3]}", int(match[2])) if match else FrameName(stem, 0)


def group_augmented_copies(images: Sequence[Path]) -> list[list[int]]:
    """Group the indices of copies of one original: Roboflow's ``NAME_jpg.rf.HASH``, and ``NAME`` with ``NAME_flip``."""
    groups = defaultdict(list)
    for index, image in enumerate(images):
        directory = None if _ROBOFLOW_SUFFIX.search(image.stem) else image.parent
        groups[directory, _strip_augmentation_suffix(image.stem)].append(index)
    return [group for group in groups.values() if len({images[index].stem for index in group}) > 1]


def find_video_neighbors(images: Sequence[Path], fingerprints: Sequence[Fingerprint]) -> Iterator[tuple[int, int]]:
    """Yield index pairs of frames that are adjacent by name and look like adjacent video frames. Pairs may repeat."""
    if not images:
        return
    indices = range(len(images))
    similarity = FrameSimilarity(fingerprints, indices)
    names = [parse_frame_name(image) for image in images]
    directories = [[part for part in image.parts[:-1] if parse_split_name(part) is None] for image in images]
    # A directory may hold a whole video or only a part of one, so both orders are searched.
    by_name = sorted(indices, key=lambda index: names[index])
    by_directory = sorted(by_name, key=lambda index: directories[index])
    for order in (by_name, by_directory):
        yield from (pair for pair in pairwise(order) if similarity.are_neighbors(*pair))


def find_interleaved_frames(
    images: Sequence[Path], fingerprints: Sequence[Fingerprint], is_held_out: Sequence[bool], candidates: Sequence[int]
) -> set[int]:
    """Find the new frames that lie between two val or test frames of one sequence.

    The frame numbers give the position. Appearance must confirm it, because different videos share file names.

    Args:
        images: The dataset's frames, followed by the new frames.
        fingerprints: One for each of ``images``.
        is_held_out: For each of the dataset's frames, whether it is in val or test.
        candidates: The indices of the new frames to test.

    Returns:
        The subset of ``candidates`` that would leak held-out content into train.
    """
    names = [parse_frame_name(image) for image in images]
    similarity = FrameSimilarity(fingerprints, range(len(is_held_out)))
    order = sorted(candidates, key=lambda index: names[index].number)
    numbers = [names[index].number for index in order]

    placements = defaultdict(list)  # By run of held-out frames and new sequence.
    for run_id, before, after in _find_held_out_gaps(names, is_held_out):
        start = bisect_right(numbers, names[before].number)
        stop = bisect_left(numbers, names[after].number)
        for index in order[start:stop]:
            ranked = sorted((before, after), key=partial(similarity.compute_correlation, index), reverse=True)
            placements[run_id, images[index].parent, names[index].pattern].append(_Placement(index, *ranked))

    interleaved: set[int] = set()
    for group in placements.values():
        has_same_pattern = names[group[0].frame].pattern == names[group[0].closer_end].pattern
        if _is_same_sequence(group, similarity, has_same_pattern=has_same_pattern):
            interleaved.update(placement.frame for placement in group)
    return interleaved


def _is_same_sequence(placements: Sequence[_Placement], similarity: FrameSimilarity, *, has_same_pattern: bool) -> bool:
    pairs = [(placement.frame, placement.closer_end) for placement in placements]
    correlations = np.array([similarity.compute_correlation(*pair) for pair in pairs])
    end_correlations = [
        similarity.compute_correlation(placement.closer_end, placement.farther_end) for placement in placements
    ]
    # A frame inside a gap resembles the closer end at least as much as the two ends resemble each other.
    if np.median(correlations - end_correlations) < -0.05:
        return False
    if not has_same_pattern:  # Another tool may have extracted them, but only strong evidence counts.
        return bool(np.mean([similarity.are_neighbors(*pair) for pair in pairs]) >= 0.5)
    # The threshold falls with the standard error of the mean gain, which is low in a sparsely sampled video.
    min_gain = 0.1 + 0.4 / np.sqrt(len(pairs))
    mean_gain = np.mean([similarity.compute_gain(*pair) for pair in pairs])
    return bool(mean_gain >= min_gain or np.median(correlations) >= _MIN_NEIGHBOR_CORRELATION)


def _find_held_out_gaps(names: Sequence[FrameName], is_held_out: Sequence[bool]) -> Iterator[tuple[int, int, int]]:
    """Yield (run id, index, next index) for held-out frames of one name pattern with no training frame between them."""
    run_id = 0
    for before, after in pairwise(sorted(range(len(is_held_out)), key=lambda index: names[index])):
        if is_held_out[before] and is_held_out[after] and names[before].pattern == names[after].pattern:
            yield run_id, before, after
        else:
            run_id += 1


def _strip_augmentation_suffix(stem: str) -> str:
    return _ROBOFLOW_SUFFIX.sub("", stem).removesuffix("_flip")
