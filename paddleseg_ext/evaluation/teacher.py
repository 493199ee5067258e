"""The scores of a run's teacher, beside the student's."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from paddleseg_ext.evaluation.evaluate import BuiltInSection
from paddleseg_ext.evaluation.metrics import Scores, format_score
from paddleseg_ext.evaluation.scoring import ScoredFrame


@dataclass
class TeacherSection(BuiltInSection):
    """Reports ``teacher_metrics``, which are from the evaluated split, and the counts of training frames."""

    teacher_metrics: Mapping[str, Any]
    labelled_count: int
    model_labelled_count: int
    key: str = "teacher"

    def add(self, scored: ScoredFrame) -> None:
        """Do nothing: the teacher was evaluated before the student was trained."""

    def result(self, scores: Scores) -> dict[str, Any]:
        return {
            "path": self.teacher_metrics["model"]["path"],
            "labelled_frames": self.labelled_count,
            "model_labelled_frames": self.model_labelled_count,
            **{key: self.teacher_metrics[key] for key in ("miou", "miou_interval", "macc", "classes")},
        }

    def text(self, result: dict[str, Any]) -> str:
        return f"The teacher's mIoU: {format_score(result['miou'])}"
