"""Scores under image corruptions, low light and sensor faults."""

from collections.abc import Callable
from functools import partial
from statistics import fmean
from typing import Any, Literal, NamedTuple

import numpy as np

from paddleseg_ext.data import corruptions
from paddleseg_ext.data.images import Array
from paddleseg_ext.data.sensor_faults import drop_sensor, freeze_second_sensor, shift_second_sensor
from paddleseg_ext.deploy.segmenter import Segmenter
from paddleseg_ext.evaluation.evaluate import BuiltInSection
from paddleseg_ext.evaluation.metrics import Scores, compute_confusion_matrix, format_score, format_text_table
from paddleseg_ext.evaluation.scoring import ScoredFrame

_CORRUPTIONS: dict[str, type[corruptions.Corruption]] = {
    "rectangle_occlusion": corruptions.RectangleOcclusion,
    "blurred_patch": corruptions.BlurredPatch,
    "noise_patch": corruptions.NoisePatch,
    "gaussian_noise": corruptions.GaussianNoise,
    "gaussian_blur": corruptions.GaussianBlur,
}
_STRENGTHS = {"light": 1 / 3, "medium": 2 / 3, "strong": 1.0}
_EXPOSURES = {"light": 1 / 2, "medium": 1 / 4, "strong": 1 / 8}
_READ_NOISE_STD = 2  # On the scale of 0 to 255.
_SHIFT_PIXELS = (2, 4, 8)


class Condition(NamedTuple):
    """One perturbation at one level. ``transform`` returns a modified copy of a frame."""

    name: str
    level: str
    transform: Callable[[Array, np.random.Generator], Array]


def make_conditions(channel_count: int) -> list[Condition]:
    """Return the conditions for frames of ``channel_count`` channels. Four channels add the sensor faults."""
    conditions = []
    for name, corruption_class in _CORRUPTIONS.items():
        for level, strength in _STRENGTHS.items():
            corruption = corruption_class(prob=1, strength=strength)
            conditions.append(Condition(name, level, partial(_apply_corruption, corruption)))
    for level, exposure in _EXPOSURES.items():
        conditions.append(Condition("low_light", level, partial(_apply_low_light, exposure)))
    if channel_count == 4:
        conditions.append(Condition("dead_sensor", "rgb", partial(_apply_dead_sensor, "rgb")))
        conditions.append(Condition("dead_sensor", "second", partial(_apply_dead_sensor, "second")))
        conditions.append(Condition("frozen_sensor", "second", _FrozenSensor()))
        for pixels in _SHIFT_PIXELS:
            conditions.append(Condition("second_shifted", f"{pixels} px", partial(_apply_shift, pixels)))
    return conditions


class RobustnessSection(BuiltInSection):
    """Segments each frame again under every condition. The frame's index in the split is the random seed."""

    key = "robustness"

    def __init__(self, segmenter: Segmenter) -> None:
        self.segmenter = segmenter
        self.conditions = make_conditions(segmenter.preprocess.channels)
        class_count = len(segmenter.class_names)
        self._confusions = np.zeros((len(self.conditions), class_count, class_count), np.int64)
        self._frame_index = 0

    def add(self, scored: ScoredFrame) -> None:
        frames = (each.transform(scored.frame, np.random.default_rng(self._frame_index)) for each in self.conditions)
        for predicted, confusion in zip(self.segmenter.iterate_labels(frames), self._confusions, strict=True):
            confusion += compute_confusion_matrix(scored.truth, predicted, len(confusion))
        self._frame_index += 1

    def result(self, scores: Scores) -> dict[str, Any]:
        rows: list[dict[str, Any]] = []
        for condition, confusion in zip(self.conditions, self._confusions, strict=True):
            perturbed = Scores.from_confusion(confusion, self.segmenter.class_names)
            rows.append(
                {
                    "name": condition.name,
                    "level": condition.level,
                    "miou": perturbed.miou,
                    "macc": perturbed.macc,
                    "miou_loss": scores.miou - perturbed.miou,
                    "macc_loss": scores.macc - perturbed.macc,
                    "ious": [class_scores.iou for class_scores in perturbed.classes],
                }
            )
        corruption_rows = [row for row in rows if row["name"] in _CORRUPTIONS]
        return {
            "mean_miou_loss": fmean(row["miou_loss"] for row in corruption_rows),
            "mean_macc_loss": fmean(row["macc_loss"] for row in corruption_rows),
            "conditions": rows,
        }

    def text(self, result: dict[str, Any]) -> str:
        rows = [
            [
                f"{row['name'].replace('_', ' ')}, {row['level']}",
                format_score(row["miou"]),
                f"{-100 * row['miou_loss']:+z.2f}",
                format_score(row["macc"]),
            ]
            for row in result["conditions"]
        ]
        table = format_text_table(["condition", "mIoU", "change", "mAcc"], rows)
        miou_loss = format_score(result["mean_miou_loss"])
        macc_loss = format_score(result["mean_macc_loss"])
        return f"{table}\nMean loss over the five corruptions: {miou_loss} mIoU, {macc_loss} mAcc"


def _apply_corruption(corruption: corruptions.Corruption, frame: Array, rng: np.random.Generator) -> Array:
    corrupted, _ = corruption.apply(frame, [], rng)
    return corrupted


def _apply_low_light(exposure: float, frame: Array, rng: np.random.Generator) -> Array:
    """Scale the RGB channels by ``exposure``, and add read noise of constant variance."""
    rgb = rng.standard_normal((*frame.shape[:2], 3), dtype=np.float32)
    rgb *= _READ_NOISE_STD
    rgb += frame[..., :3] * np.float32(exposure)
    frame = frame.copy()
    frame[..., :3] = rgb.clip(0, 255, out=rgb).round(out=rgb)
    return frame


def _apply_dead_sensor(sensor: Literal["rgb", "second"], frame: Array, _: np.random.Generator) -> Array:
    return drop_sensor(frame, sensor)


def _apply_shift(pixels: int, frame: Array, _: np.random.Generator) -> Array:
    return shift_second_sensor(frame, pixels)


class _FrozenSensor:
    """Replaces the second sensor's image with that of the first frame."""

    def __init__(self) -> None:
        self._first_image: Array | None = None

    def __call__(self, frame: Array, _: np.random.Generator) -> Array:
        if self._first_image is None:
            self._first_image = frame[..., 3].copy()
        return freeze_second_sensor(frame, self._first_image)
