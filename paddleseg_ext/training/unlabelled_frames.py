"""The frames of a user's unlabelled videos and directories that a teacher model labels."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from paddleseg_ext.data.convert.writer import save_lossless
from paddleseg_ext.data.duplicates import compute_fingerprint
from paddleseg_ext.data.images import Array
from paddleseg_ext.data.layouts import DatasetDirectory, Sample
from paddleseg_ext.data.sensors import SensorFormat
from paddleseg_ext.data.specification import DatasetSpecification, has_second_sensor
from paddleseg_ext.prediction.inputs import PredictionInput
from paddleseg_ext.training.frame_selection.candidates import Candidate, RawFrame, read_candidates, sample_candidates
from paddleseg_ext.training.frame_selection.features import (
    ENCODER_WEIGHTS,
    FrameSummary,
    is_gray,
    load_encoder,
    make_thumbnail,
    rank_candidates,
    summarize_candidates,
)
from paddleseg_ext.training.frame_selection.leakage import DatasetFrame, find_overlap
from paddleseg_ext.training.frame_selection.sources import find_sources
from paddleseg_ext.utils.errors import UserError, format_truncated_list
from paddleseg_ext.utils.parallel import map_with_progress

__all__ = ["UnlabelledFrame", "extract_unlabelled_frames"]

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class UnlabelledFrame:
    """The raw files of one frame, which the dataset's specification reads as it does a ``Sample``.

    Attributes:
        image: The first sensor's file. Its fourth channel is the second sensor if ``second`` is None.
        second: The second sensor's file.
        origin: The user's file, and the frame's index in a video.
    """

    image: Path
    second: Path | None
    origin: str


def extract_unlabelled_frames(
    paths: Sequence[Path],
    dataset: DatasetDirectory,
    specification: DatasetSpecification,
    *,
    count: int,
    output_directory: Path,
    encoder_weights: str | Path = ENCODER_WEIGHTS,
) -> list[UnlabelledFrame]:
    """Select up to ``count`` sharp, diverse frames that are not in ``dataset`` and neighbor no val or test frame.

    Args:
        paths: Videos, images, directories of either, or lists of images. Two sensors' files are paired by name.
        dataset: The labelled frames.
        specification: That of ``dataset``.
        count: The maximum number of frames. If no more are left, all are returned.
        output_directory: Receives the selected video frames. Image files stay where they are.
        encoder_weights: MobileNetV3's, as a Hugging Face id or a file. Not loaded for at most ``count`` frames.

    Returns:
        The image files, then the video frames, each in order of name and time. The same arguments give the same frames.

    Raises:
        UserError: If a file is unreadable, the sensors differ from the dataset's, or no frame is left.
    """
    sensors = specification.preprocess.sensors
    candidates = sample_candidates(_match_sensors(find_sources(paths), dataset, sensors), count)
    encoder = load_encoder(encoder_weights) if len(candidates) > count else None

    def make_frame(raw_frame: RawFrame) -> Array:
        source = raw_frame.candidate.source
        second_pixels = raw_frame.get_second_sensor() if sensors.channels == 4 else None
        return sensors.make_frame(
            raw_frame.pixels, second_pixels, sources=(source.image, source.second or source.image)
        )

    summaries = summarize_candidates(candidates, make_frame, sensors.rig, encoder)
    frames, are_gray = _summarize_dataset(dataset, sensors)
    _check_colors(summaries, are_gray, dataset)
    overlap = find_overlap(summaries, frames)
    remaining = np.flatnonzero(~overlap.is_held_out & ~overlap.is_labelled)
    held_out_count = int(overlap.is_held_out.sum())
    counts = (
        f"Of {len(summaries)} unlabelled frames, {held_out_count} are or neighbor val and test frames, and "
        f"{len(summaries) - len(remaining) - held_out_count} are labelled training frames."
    )
    if not len(remaining):
        raise UserError(f"{counts} None is left in {format_truncated_list(paths)}. Give other recordings.")
    selected = rank_candidates(summaries, remaining, count)
    logger.info("%s Selected %d of the others.", counts, len(selected))
    selected.sort(key=lambda candidate: (candidate.sequence, candidate.seconds))
    return _store_frames(selected, sensors, output_directory)


def _match_sensors(
    sources: list[PredictionInput], dataset: DatasetDirectory, sensors: SensorFormat
) -> list[PredictionInput]:
    """Return ``sources`` without the second files that the model does not read, unless the dataset has none."""
    pair = next((source for source in sources if source.second), None)
    if sensors.channels == 4 or pair is None:
        return sources
    if not has_second_sensor(dataset):
        raise UserError(
            f"{pair.second} is a second sensor's file for {pair.image}, and {dataset.root} has one sensor. "
            "Give only the files of that sensor."
        )
    return [source._replace(second=None) for source in sources]


def _summarize_dataset(dataset: DatasetDirectory, sensors: SensorFormat) -> tuple[list[DatasetFrame], set[bool]]:
    """Return the frames of every split, and the values that ``is_gray`` takes on them."""
    held_out = [sample for name in dataset.split_names if name != "train" for sample in dataset.get_split(name)]
    is_held_out = dict.fromkeys(dataset.get_split("train"), False) | dict.fromkeys(held_out, True)

    def summarize_sample(sample: Sample) -> tuple[DatasetFrame, bool]:
        thumbnail = make_thumbnail(sensors.read_frame(sample.image, sample.second))
        return DatasetFrame(sample.image, compute_fingerprint(thumbnail), is_held_out[sample]), is_gray(thumbnail)

    results = list(map_with_progress(summarize_sample, list(is_held_out), "Identifying frames"))
    return [frame for frame, _ in results], {gray for _, gray in results}


def _check_colors(summaries: Sequence[FrameSummary], dataset_are_gray: set[bool], dataset: DatasetDirectory) -> None:
    """Raise a ``UserError`` if a whole video or directory is gray and the whole dataset in color, or the reverse."""
    are_gray = defaultdict(set)
    for summary in summaries:
        source = summary.candidate.source
        are_gray[source.image if source.is_video else source.image.parent].add(summary.is_gray)
    for path, values in are_gray.items():
        if values.isdisjoint(dataset_are_gray):
            actual, expected = ("gray", "in color") if True in values else ("in color", "gray")
            raise UserError(
                f"The frames of {path} are {actual}, and those of {dataset.root} are {expected}. Give recordings of "
                "the dataset's sensor."
            )


def _store_frames(candidates: Sequence[Candidate], sensors: SensorFormat, directory: Path) -> list[UnlabelledFrame]:
    """Return the files of ``candidates``, after saving the video frames among them in ``directory``."""
    frames = [
        UnlabelledFrame(candidate.source.image, candidate.source.second, candidate.origin)
        for candidate in candidates
        if candidate.frame_index is None
    ]
    video_frames = [candidate for candidate in candidates if candidate.frame_index is not None]
    for index, (candidate, pixels, second_pixels) in enumerate(read_candidates(video_frames, sensors.rig)):
        directory.mkdir(parents=True, exist_ok=True)
        image = save_lossless(pixels, directory / f"{index:06d}")
        second = None if second_pixels is None else save_lossless(second_pixels, directory / f"{index:06d}_second")
        frames.append(UnlabelledFrame(image, second, candidate.origin))
    return frames
