"""Finding the candidates that a dataset already holds, or that would leak its val and test frames into training."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from paddleseg_ext.data.duplicates import Fingerprint, find_copies
from paddleseg_ext.data.images import Array
from paddleseg_ext.data.sequences import FrameSimilarity, find_interleaved_frames
from paddleseg_ext.training.frame_selection.features import FrameSummary

_MARGIN_SECONDS = 1.0
_MAX_GAP_SECONDS = 10.0
_MIN_COPY_CORRELATION = 0.99


class DatasetFrame(NamedTuple):
    """A labelled frame. ``is_held_out`` is true in every split but train."""

    image: Path
    fingerprint: Fingerprint
    is_held_out: bool


class Overlap(NamedTuple):
    """For each candidate, whether it is or neighbors a held-out frame, and whether it is a training frame."""

    is_held_out: Array
    is_labelled: Array


def find_overlap(summaries: Sequence[FrameSummary], frames: Sequence[DatasetFrame]) -> Overlap:
    """Compare the candidates, in order of sequence and time, with a dataset's ``frames``.

    A candidate neighbors a held-out frame if any of these holds:

    - It looks like an adjacent video frame, and is more similar to it than every training frame is. The second
      condition spares scenes that all look alike, such as those of a fixed camera.
    - It is within ``_MARGIN_SECONDS`` of the held-out frame's best match in a video or in consecutive image files.
    - It lies between two such matches at most ``_MAX_GAP_SECONDS`` apart, with no training frame between them.
    - Its name and appearance put it between two held-out frames, as for ``convert --append``.
    """
    frames = sorted(frames, key=lambda frame: frame.is_held_out)
    frame_count = len(frames)
    fingerprints = [frame.fingerprint for frame in frames] + [summary.fingerprint for summary in summaries]
    similarity = FrameSimilarity(fingerprints, range(frame_count))
    candidate_indices = np.arange(frame_count, len(fingerprints))
    train_slice = slice(sum(not frame.is_held_out for frame in frames))
    overlap = Overlap(np.zeros(len(summaries), bool), np.zeros(len(summaries), bool))
    anchors: dict[int, bool] = {}  # For the best match of a dataset frame, whether that frame is held out.
    copies = find_copies(fingerprints[:frame_count], fingerprints[frame_count:])
    for index, (frame, is_copy) in enumerate(zip(frames, copies, strict=True)):
        correlations = similarity.compute_correlations(index, slice(frame_count, None))
        is_similar = correlations >= similarity.get_neighbor_threshold(index)
        is_match = is_copy | (is_similar & (correlations >= _MIN_COPY_CORRELATION))
        if frame.is_held_out:
            is_match |= is_similar & (
                correlations > similarity.compute_correlations(index, train_slice).max(initial=-1)
            )
            overlap.is_held_out[is_match] = True
        else:
            overlap.is_labelled[is_match] = True
        if is_match.any():
            best = int(np.where(is_match, correlations, -np.inf).argmax())
            anchors[best] = anchors.get(best, False) or frame.is_held_out

    sequences = defaultdict(list)
    for index, summary in enumerate(summaries):
        sequences[summary.candidate.sequence].append(index)
    for indices in sequences.values():
        are_adjacent = [similarity.are_neighbors(*pair) for pair in pairwise(candidate_indices[indices])]
        if summaries[indices[0]].candidate.frame_index is not None or 2 * sum(are_adjacent) > len(are_adjacent):
            times = np.array([summaries[index].candidate.seconds for index in indices])
            timed_anchors = [
                (summaries[index].candidate.seconds, anchors[index]) for index in indices if index in anchors
            ]
            overlap.is_held_out[indices] |= _find_held_out_times(times, timed_anchors)

    images = [frame.image for frame in frames]
    for candidate, *_ in summaries:
        images.append(candidate.source.image.with_stem(candidate.make_stem(candidate.source.image.stem)))
    is_held_out = [frame.is_held_out for frame in frames]
    for index in find_interleaved_frames(images, fingerprints, is_held_out, candidate_indices.tolist()):
        overlap.is_held_out[index - frame_count] = True
    return overlap


def _find_held_out_times(times: Array, anchors: Sequence[tuple[float, bool]]) -> Array:
    """Return which ``times`` are near or between held-out frames, given each anchor's time and whether it is one."""
    is_excluded = np.zeros(len(times), bool)
    for time, is_held_out in anchors:
        if is_held_out:
            is_excluded |= np.abs(times - time) <= _MARGIN_SECONDS
    for (start, is_start_held_out), (end, is_end_held_out) in pairwise(anchors):
        if is_start_held_out and is_end_held_out and end - start <= _MAX_GAP_SECONDS:
            is_excluded |= (times > start) & (times < end)
    return is_excluded
