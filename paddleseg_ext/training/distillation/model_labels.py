"""A run's ``model_labelled`` directory: the frames that its teacher labels, their masks, and the teacher's scores."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tqdm import tqdm

from paddleseg_ext.data.layouts import Sample
from paddleseg_ext.data.masks import write_mask
from paddleseg_ext.data.sensors import SensorFormat
from paddleseg_ext.deploy.segmenter import Segmenter
from paddleseg_ext.runs.schema import validate_content
from paddleseg_ext.training.unlabelled_frames import UnlabelledFrame
from paddleseg_ext.utils.files import atomic_write, read_json, write_json
from paddleseg_ext.utils.parallel import map_in_order


@dataclass(frozen=True)
class ModelLabels:
    """The directory ``root``. Each file is written atomically, so that labelling resumes where it stopped."""

    root: Path

    @property
    def frame_directory(self) -> Path:
        return self.root / "frames"

    @property
    def index_path(self) -> Path:
        return self.root / "frames.json"

    @property
    def teacher_metrics_path(self) -> Path:
        return self.root / "teacher_metrics.json"

    def write_index(self, frames: Sequence[UnlabelledFrame]) -> None:
        """List ``frames`` in ``frames.json``. Paths inside ``root`` are stored relative to it, so a run can move."""
        rows = [
            {
                "image": self._format_path(frame.image),
                "second": self._format_path(frame.second) if frame.second else None,
                "origin": frame.origin,
            }
            for frame in frames
        ]
        write_json(self.index_path, {"labels": "model-labelled", "frames": rows})

    def read_samples(self) -> list[Sample]:
        """Return the listed frames, each with the path of its mask, which may not exist yet."""
        frames = validate_content(_Index, read_json(self.index_path), self.index_path).frames
        return [
            Sample(
                image=self.root / frame.image,
                mask=self.root / "masks" / f"{index:05}.model-labelled.png",
                second=self.root / frame.second if frame.second else None,
            )
            for index, frame in enumerate(frames)
        ]

    def _format_path(self, path: Path) -> str:
        path = path.absolute()
        root = self.root.absolute()
        return (path.relative_to(root) if path.is_relative_to(root) else path).as_posix()


@dataclass(frozen=True)
class _Index:
    frames: list[UnlabelledFrame]


def write_teacher_masks(samples: Sequence[Sample], teacher: Segmenter, sensors: SensorFormat) -> None:
    """Write the mask of each of ``samples``, whose frames ``sensors`` reads for ``teacher``."""
    frames = map_in_order(lambda sample: sensors.read_frame(sample.image, sample.second), samples)
    progress = tqdm(samples, "Labelling frames", unit="frame", leave=False, disable=None)
    for sample, frame in zip(progress, frames, strict=True):
        with atomic_write(sample.mask) as partial_path:
            write_mask(partial_path, teacher.predict_labels(frame), teacher.palette)
