"""Opening a model's dataset, and scoring the frames of a split."""

import hashlib
import logging
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from tqdm import tqdm

from paddleseg_ext.data.images import Array, read_image_size
from paddleseg_ext.data.layouts import DatasetDirectory, Sample, open_dataset
from paddleseg_ext.data.registration.rig import Rig
from paddleseg_ext.data.specification import DatasetSpecification
from paddleseg_ext.data.training_frames import exclude_training_frames, read_training_frames
from paddleseg_ext.deploy.manifest import Manifest
from paddleseg_ext.evaluation.metrics import Scores, compute_confusion_matrix
from paddleseg_ext.utils.errors import UserError
from paddleseg_ext.utils.parallel import count_available_cores, map_in_order

logger = logging.getLogger(__name__)

_SAMPLED_BYTE_COUNT = 4096
_MAX_DECODING_THREADS = 4


class ScoredFrame(NamedTuple):
    """One evaluated frame, as a ``Section`` receives it.

    Attributes:
        sample: The paths of its files.
        frame: The H×W×channels image.
        truth: The H×W ground-truth class ids, with 255 for ignored pixels.
        predicted: The H×W predicted class ids.
        confusion: The frame's confusion matrix. Rows are ground truth.
    """

    sample: Sample
    frame: Array
    truth: Array
    predicted: Array
    confusion: Array


def score_frames(
    iterate_labels: Callable[[Iterable[Array]], Iterator[Array]],
    samples: Sequence[Sample],
    specification: DatasetSpecification,
    num_classes: int,
) -> Iterator[ScoredFrame]:
    """Yield each sample with its prediction, at the frame's own size. Frames are decoded ahead in threads.

    ``iterate_labels`` maps the frames to their class ids, as ``Segmenter.iterate_labels`` does, and may read ahead.
    """
    pending: deque[tuple[Array, Array]] = deque()

    def read_frames() -> Iterator[Array]:
        thread_count = min(_MAX_DECODING_THREADS, count_available_cores())
        for frame, ground_truth in map_in_order(specification.read_sample, samples, thread_count):
            pending.append((frame, ground_truth))
            yield frame

    predictions = tqdm(iterate_labels(read_frames()), "Scoring", len(samples), leave=False, disable=None, unit="frame")
    for sample, predicted in zip(samples, predictions, strict=True):
        frame, ground_truth = pending.popleft()
        confusion = compute_confusion_matrix(ground_truth, predicted, num_classes)
        yield ScoredFrame(sample, frame, ground_truth, predicted, confusion)


def score_samples(
    predict_labels: Callable[[Array], Array],
    samples: Sequence[Sample],
    specification: DatasetSpecification,
    class_names: Sequence[str],
) -> Scores:
    """Return the scores of ``predict_labels`` from one confusion matrix over all ``samples``."""
    confusion = np.zeros((len(class_names), len(class_names)), np.int64)
    for scored in score_frames(partial(map, predict_labels), samples, specification, len(class_names)):
        confusion += scored.confusion
    return Scores.from_confusion(confusion, class_names)


@dataclass(frozen=True, kw_only=True)
class DatasetReference:
    """The dataset that a run or an export records.

    Attributes:
        root: The dataset's directory at training time.
        lists: The list file of each split that does not use the default one.
        training_frames: The digests of the frames that the model was trained on, or None if they are unknown.
        has_train_changed: Whether the training split is known to differ from the one that the model was trained on.
        has_other_rig: Whether the model was exported for other cameras than the dataset's.
        rig: The dataset's rig, if ``has_other_rig``.
    """

    root: Path | None = None
    lists: Mapping[str, Path] = field(default_factory=dict)
    training_frames: frozenset[str] | None = None
    has_train_changed: bool = False
    has_other_rig: bool = False
    rig: Rig | None = None

    @property
    def exists(self) -> bool:
        """Whether the dataset is on this machine."""
        return self.root is not None and self.root.is_dir()

    @classmethod
    def from_export(cls, directory: Path, manifest: Manifest) -> Self:
        """Read the reference from the export in ``directory``."""
        stored = manifest.data or {}
        return cls(
            root=Path(stored["root"]) if "root" in stored else None,
            lists={split: Path(path) for split, path in stored.get("lists", {}).items()},
            training_frames=read_training_frames(directory),
            has_other_rig="rig" in stored,
            rig=Rig.from_dict(stored["rig"], directory) if stored.get("rig") else None,
        )

    def open_dataset(
        self, specification: DatasetSpecification, root: Path | None = None, bit_depth: int | None = None
    ) -> tuple[DatasetDirectory, DatasetSpecification]:
        """Open a dataset for scoring the model of ``specification``.

        Args:
            specification: The model's specification.
            root: A dataset directory to use in place of the model's own.
            bit_depth: The first sensor's in ``root``. By default the one that the dataset stores.

        Returns:
            The dataset without the model's training frames in its other splits, and the specification that reads it.

        Raises:
            ValueError: If the dataset is missing or has other classes, or its val split cannot be reproduced.
        """
        if root is not None:
            dataset = open_dataset(root)
        elif self.root is None:
            raise UserError("The model records no dataset. Pass a dataset directory as `data`.")
        elif self.exists:
            dataset = open_dataset(self.root, self.lists)
        else:
            raise UserError(f"The model's dataset, {self.root}, is not on this machine. Pass its directory as `data`.")
        specification.check_classes(dataset)
        if root is not None:
            specification = specification.adapt_to(dataset, bit_depth)
        elif self.has_other_rig:
            specification = specification.replace_rig(self.rig)
        if self.training_frames is None and dataset.has_implicit_val:
            if self.has_train_changed and dataset.root.resolve() == self.root:
                raise UserError(
                    f"The val split of {dataset.root} is drawn from train, which has changed since a run that did not "
                    "record its training frames. Write a val.txt of frames that the model was not trained on."
                )
            logger.warning("The model does not record its training frames, so val may hold some of them.")
        return exclude_training_frames(dataset, self.training_frames or ()), specification


def compute_split_fingerprint(samples: Sequence[Sample]) -> str:
    """Hash each mask and a sample of each image's bytes. The result depends on neither paths nor order."""
    digests = (
        hashlib.sha256(
            sample.mask.read_bytes() + _read_byte_sample(sample.image) + _read_byte_sample(sample.second)
        ).digest()
        for sample in samples
    )
    return hashlib.sha256(b"".join(sorted(digests))).hexdigest()[:16]


def describe_split(name: str, samples: Sequence[Sample]) -> dict[str, Any]:
    """Return the split's part of the ``data`` entry of ``metrics.json``."""
    return {
        "split": name,
        "frames": len(samples),
        "frame_size": list(read_image_size(samples[0].image)),
        "fingerprint": compute_split_fingerprint(samples),
    }


def _read_byte_sample(image: Path | None) -> bytes:
    """Return the file's size and some bytes from its middle. The size alone is equal for uncompressed images."""
    if image is None or not image.is_file():  # An RGB model reads no second file.
        return b""
    with image.open("rb") as stream:
        size = stream.seek(0, os.SEEK_END)
        stream.seek(size // 2)
        return str(size).encode() + stream.read(_SAMPLED_BYTE_COUNT)
