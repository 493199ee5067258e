"""Selecting the frames that represent a pool, by greedy facility location."""

import heapq

import numpy as np

from paddleseg_ext.data.images import Array
from paddleseg_ext.data.layouts import sample_evenly

_MIN_POOL_LIMIT = 2000
_POOL_FRAMES_PER_SELECTED_FRAME = 2


def sample_pool(frame_count: int, count: int) -> Array:
    """Return the evenly spaced indices among which to select ``count`` frames, which takes quadratic time."""
    size = min(frame_count, max(_MIN_POOL_LIMIT, _POOL_FRAMES_PER_SELECTED_FRAME * count))
    return np.array(sample_evenly(range(frame_count), size))


def select_representatives(
    features: Array, count: int, *, is_blurred: Array, weights: Array | None = None
) -> list[int]:
    """Return the indices of ``min(count, N)`` frames, best first.

    Each one most reduces the weighted sum of the distances from every sharp frame to its nearest selected frame.

    Args:
        features: N×D.
        count: The maximum number of frames.
        is_blurred: N booleans. These frames are selected last.
        weights: N positive numbers. By default all are equal.
    """
    weights = np.ones(len(features)) if weights is None else weights
    selected: list[int] = []
    for indices in (np.flatnonzero(~is_blurred), np.flatnonzero(is_blurred)):
        if len(indices) and len(selected) < count:
            selected += indices[
                _minimize_distances(features[indices], weights[indices], count - len(selected))
            ].tolist()
    return selected


def _minimize_distances(features: Array, weights: Array, count: int) -> list[int]:
    vectors = (features - weights @ features / weights.sum()).astype(np.float32)
    squared_norms = np.einsum("ij,ij->i", vectors, vectors)

    def compute_distances(index: int) -> Array:
        return np.sqrt(np.maximum(squared_norms + squared_norms[index] - 2 * (vectors @ vectors[index]), 0))

    selected = [int(squared_norms.argmin())]
    min_distances = compute_distances(selected[0])
    # A frame's gain only falls, so its last value is an upper bound, and most frames need no update.
    heap = [(-np.inf, index) for index in range(len(vectors)) if index != selected[0]]
    while heap and len(selected) < count:
        _, index = heapq.heappop(heap)
        distances = np.minimum(min_distances, compute_distances(index))
        entry = (float((distances - min_distances) @ weights), index)
        if heap and entry > heap[0]:
            heapq.heappush(heap, entry)
        else:
            selected.append(index)
            min_distances = distances
    return selected
