"""Separate scores for day and night frames, where the dataset lists them."""

import logging
from typing import Any

from paddleseg_ext.data.layouts import TIMES_OF_DAY, DatasetDirectory, Sample
from paddleseg_ext.data.specification import DatasetSpecification
from paddleseg_ext.deploy.segmenter import Segmenter
from paddleseg_ext.evaluation.evaluate import BuiltInSection, ConfusionMatrixAccumulator, Section
from paddleseg_ext.evaluation.metrics import Scores, format_score, format_text_table
from paddleseg_ext.evaluation.scoring import ScoredFrame, score_frames
from paddleseg_ext.utils.errors import UserError

logger = logging.getLogger(__name__)

_MEAN_LABELS = {"miou": "mIoU", "miou_all_classes": "mIoU, absent classes as 0", "macc": "mAcc"}


class DayNightSection(BuiltInSection):
    """Scores subsets of a split separately.

    Args:
        segmenter: The model, for the frames of a subset that the split does not list.
        specification: Reads those frames.
        subsets: The samples of each time of day.
    """

    key = "day_night"

    def __init__(
        self, segmenter: Segmenter, specification: DatasetSpecification, subsets: dict[str, list[Sample]]
    ) -> None:
        self.segmenter = segmenter
        self.specification = specification
        self._pending = {name: dict.fromkeys(samples) for name, samples in subsets.items()}
        self._accumulators = {name: ConfusionMatrixAccumulator(segmenter.class_names) for name in subsets}

    def add(self, scored: ScoredFrame) -> None:
        for name, pending in self._pending.items():
            if scored.sample in pending:
                del pending[scored.sample]
                self._accumulators[name].add(scored)

    def result(self, scores: Scores) -> dict[str, Any]:
        for pending in self._pending.values():  # Frames that the split does not list.
            for scored in score_frames(
                self.segmenter.iterate_labels, list(pending), self.specification, len(scores.classes)
            ):
                self.add(scored)
        return {
            name: {"frames": len(accumulator.frame_counts), **accumulator.to_json()}
            for name, accumulator in self._accumulators.items()
            if accumulator.confusion.any()
        }

    def text(self, result: dict[str, Any]) -> str:
        subsets = result.values()
        rows = [["frames", *(str(subset["frames"]) for subset in subsets)]]
        for key, label in _MEAN_LABELS.items():
            rows.append([label, *(format_score(subset[key]) for subset in subsets)])
        for index, name in enumerate(self.segmenter.class_names):
            if any(subset["classes"][index]["pixels"] for subset in subsets):
                rows.append([f"IoU of {name}", *(format_score(subset["classes"][index]["iou"]) for subset in subsets)])
        return format_text_table(["", *result], rows)


def make_day_night_sections(
    segmenter: Segmenter, dataset: DatasetDirectory, split: str, specification: DatasetSpecification
) -> list[Section]:
    """Return a list of one ``DayNightSection``, or an empty list if ``split`` has no day or night subset.

    A subset whose list cannot be read is skipped with a warning.
    """
    subsets = {}
    for time_of_day in TIMES_OF_DAY:
        try:
            if samples := dataset.get_time_of_day_samples(split, time_of_day):
                subsets[time_of_day] = samples
        except UserError as error:
            logger.warning("There are no scores by %s. %s", time_of_day, error)
    return [DayNightSection(segmenter, specification, subsets)] if subsets else []
