"""A single pass over a split, which computes everything in ``metrics.json`` and the report."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import numpy as np

from paddleseg_ext.data.images import Array
from paddleseg_ext.data.layouts import DatasetDirectory
from paddleseg_ext.data.specification import DatasetSpecification
from paddleseg_ext.deploy.segmenter import Segmenter
from paddleseg_ext.evaluation.bootstrap import compute_miou_interval
from paddleseg_ext.evaluation.metrics import GROUND_TRUTH, Scores, count_class_pixels
from paddleseg_ext.evaluation.metrics_file import FORMAT_VERSION, Metrics
from paddleseg_ext.evaluation.scoring import ScoredFrame, describe_split, score_frames
from paddleseg_ext.utils.errors import UserError

__all__ = [
    "BuiltInSection",
    "ConfusionMatrixAccumulator",
    "Evaluation",
    "EvaluationCallback",
    "ScoredFrame",
    "Scores",
    "Section",
    "check_sections",
    "compute_weights_fingerprint",
    "describe_model",
    "evaluate",
    "format_path",
]

_BUILT_IN_SECTION_KEYS = ("day_night", "regions", "road", "robustness")
_READ_CHUNK_SIZE = 1 << 20


@runtime_checkable
class EvaluationCallback(Protocol):
    """Receives each evaluated frame."""

    def add(self, scored: ScoredFrame) -> None:
        """Process one frame. Frames arrive in the split's order. Do not modify the arrays, or retain all of them."""
        ...


@runtime_checkable
class Section(EvaluationCallback, Protocol):
    """A measurement. ``metrics.json`` stores its ``result`` under ``key``; the report shows its ``text``."""

    key: str

    def result(self, scores: Scores) -> Any:
        """Return a JSON-serializable result. It is called once, after the last frame, with the split's ``scores``."""
        ...

    def text(self, result: Any) -> str:
        """Format ``result`` as plain text."""
        ...


class BuiltInSection:
    """The base class of the package's own sections, which the report renders with the template ``KEY.html``."""


@dataclass(frozen=True)
class Evaluation:
    """The result of ``evaluate``.

    Attributes:
        scores: The scores of the whole split.
        metrics: The content of ``metrics.json``.
        sections: The sections whose results ``metrics`` holds.
    """

    scores: Scores
    metrics: dict[str, Any]
    sections: Sequence[Section]


class ConfusionMatrixAccumulator:
    """Sums the frames' confusion matrices, and keeps each frame's class pixel counts for the bootstrap."""

    def __init__(self, class_names: Sequence[str]) -> None:
        self.class_names = class_names
        self.confusion = np.zeros((len(class_names), len(class_names)), np.int64)
        self.frame_counts: list[Array] = []

    def add(self, scored: ScoredFrame) -> None:
        """Accumulate one frame."""
        self.confusion += scored.confusion
        self.frame_counts.append(count_class_pixels(scored.confusion))

    def compute_scores(self) -> Scores:
        """Return the scores of the frames added so far."""
        return Scores.from_confusion(self.confusion, self.class_names)

    def to_json(self) -> dict[str, Any]:
        """Return the scores with ``miou_interval`` and ``class_frames``, as ``metrics.json`` stores them."""
        counts = np.stack(self.frame_counts)
        return {
            **self.compute_scores().to_json(),
            "miou_interval": compute_miou_interval(counts),
            "class_frames": (counts[:, GROUND_TRUTH] > 0).sum(axis=0).tolist(),
        }


def evaluate(
    segmenter: Segmenter,
    dataset: DatasetDirectory,
    split: str,
    specification: DatasetSpecification,
    *,
    model: dict[str, Any] | None = None,
    sections: Sequence[Section] = (),
    callbacks: Sequence[EvaluationCallback] = (),
    labels: Callable[[Array], Array] | None = None,
) -> Evaluation:
    """Evaluate ``segmenter`` on a split, decoding each frame once. Nothing is written.

    Args:
        segmenter: The model.
        dataset: The dataset that holds the split.
        split: The split's name.
        specification: Reads the split's frames and masks.
        model: The result of ``describe_model``, stored under ``model``.
        sections: Additional measurements.
        callbacks: Further receivers of each frame, which add nothing to the metrics.
        labels: Maps a frame to class ids, in place of ``segmenter``. Each frame reaches the sections before the next
            is labeled.

    Returns:
        The scores and the content of ``metrics.json``.

    Raises:
        ValueError: If a section's key is taken, or the split has no labeled pixel.
    """
    check_sections(sections)
    samples = dataset.get_split(split)
    accumulator = ConfusionMatrixAccumulator(segmenter.class_names)
    iterate_labels = partial(map, labels) if labels else segmenter.iterate_labels
    for scored in score_frames(iterate_labels, samples, specification, len(segmenter.class_names)):
        for callback in (accumulator, *sections, *callbacks):
            callback.add(scored)
    scores = accumulator.compute_scores()
    data = {"root": format_path(dataset.root.resolve()), **describe_split(split, samples)}
    data["input_size"] = list(segmenter.preprocess.get_input_size(*data["frame_size"]))
    data["input_description"] = segmenter.describe_input(*data["frame_size"])
    data["excluded_training_frames"] = dataset.excluded_counts.get(split, 0)
    metrics: dict[str, Any] = {"format_version": FORMAT_VERSION}
    if model is not None:
        metrics["model"] = model
    metrics["data"] = data
    metrics.update(accumulator.to_json())
    for section in sections:
        metrics[section.key] = section.result(scores)
    return Evaluation(scores, metrics, sections)


def check_sections(sections: Sequence[Section]) -> None:
    """Check that each section has a key of its own.

    Raises:
        ValueError: If a key is no string, is one that ``metrics.json`` defines, or occurs twice.
    """
    reserved_keys = {*Metrics.model_fields, *_BUILT_IN_SECTION_KEYS}
    seen_keys = set()
    for section in sections:
        if not isinstance(section.key, str) or not section.key:
            raise UserError(f"Each key in `sections` must be a non-empty string, got {section.key!r}.")
        if section.key in reserved_keys and not isinstance(section, BuiltInSection):
            raise UserError(f"The key {section.key!r} in `sections` is reserved by metrics.json. Choose another key.")
        if section.key in seen_keys:
            raise UserError(f"The key {section.key!r} occurs twice in `sections`. Give each section its own key.")
        seen_keys.add(section.key)


def describe_model(segmenter: Segmenter, files: Sequence[Path], backend: str = "checkpoint") -> dict[str, Any]:
    """Return the ``model`` entry of ``metrics.json``: the weights in ``files`` and their inference settings."""
    description: dict[str, Any] = {}
    if tile_size := segmenter.preprocess.scale.tile_size:
        description["tile_size"] = list(tile_size)
    return description | {
        "path": format_path(files[0].resolve()),
        "fingerprint": compute_weights_fingerprint(files),
        "backend": backend,
        "transforms": segmenter.preprocess.to_transforms(),
        "test_config": {} if segmenter.augmentation.is_plain else dict(segmenter.test_config),
    }


def compute_weights_fingerprint(files: Sequence[Path]) -> str:
    """Return the first 16 hexadecimal digits of the SHA-256 of the concatenated ``files``."""
    digest = hashlib.sha256()
    for path in files:
        with path.open("rb") as stream:
            while chunk := stream.read(_READ_CHUNK_SIZE):
                digest.update(chunk)
    return digest.hexdigest()[:16]


def format_path(path: Path) -> str:
    """Return ``path`` as a string that UTF-8 can encode. A file name need not be valid Unicode."""
    return str(path).encode(errors="replace").decode()
