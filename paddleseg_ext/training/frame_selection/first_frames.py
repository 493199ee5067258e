"""The frames to label first, as a directory that a labelling tool opens and that ``convert`` reads back."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from paddleseg_ext.data.convert.raw_frames import RAW_DIRECTORY
from paddleseg_ext.data.convert.writer import save_lossless
from paddleseg_ext.data.images import Array, read_image
from paddleseg_ext.data.registration.geometry import get_size
from paddleseg_ext.data.registration.rig import Rig
from paddleseg_ext.data.sensors import has_fourth_channel, make_preview
from paddleseg_ext.prediction.inputs import PredictionInput, make_flat_stems
from paddleseg_ext.prediction.result_files import PICKED_FILE
from paddleseg_ext.training.frame_selection.candidates import RawFrame, read_candidates, sample_candidates
from paddleseg_ext.training.frame_selection.features import load_encoder, rank_candidates, summarize_candidates
from paddleseg_ext.utils.spreadsheet import open_table

_SECOND_DIRECTORY = "second"


@dataclass(frozen=True)
class SelectedFrame:
    """One frame that ``select_frames`` wrote.

    Attributes:
        image: The 8-bit RGB file to label.
        second: The second sensor's raw file.
        source: The video or the image that it is from.
        frame_index: Its index in the video. None for an image.
    """

    image: Path
    second: Path | None
    source: Path
    frame_index: int | None


def write_first_frames(
    sources: Sequence[PredictionInput], count: int, directory: Path, rig: Rig | None, encoder_weights: str | Path
) -> list[SelectedFrame]:
    """Select up to ``count`` frames, write them and their ranks to ``directory``, and return them best first.

    Raises:
        UserError: If a file is unreadable, or only some frames have a second sensor.
    """
    has_second_sensor = any(source.second for source in sources) or (
        not sources[0].is_video and has_fourth_channel(read_image(sources[0].image))
    )
    candidates = sample_candidates(sources, count)
    encoder = load_encoder(encoder_weights) if len(candidates) > count else None
    make_frame = partial(_make_preview_frame, has_second_sensor=has_second_sensor)
    summaries = summarize_candidates(candidates, make_frame, rig, encoder)
    selected = rank_candidates(summaries, np.arange(len(summaries)), count)

    stems = make_flat_stems(sources, has_second_sensor=has_second_sensor)
    frames = {}
    for raw_frame in read_candidates(selected, rig):
        candidate = raw_frame.candidate
        stem = candidate.make_stem(stems[candidate.source.name])
        frames[candidate] = _save_frame(raw_frame, directory, stem, has_second_sensor=has_second_sensor)
    ranked_frames = [frames[candidate] for candidate in selected if candidate in frames]
    with open_table(directory / PICKED_FILE, ["rank", "image", "file", "frame"]) as add_row:
        for rank, frame in enumerate(ranked_frames, 1):
            add_row([rank, frame.image.name, str(frame.source), frame.frame_index])
    return ranked_frames


def _make_preview_frame(raw_frame: RawFrame, *, has_second_sensor: bool) -> Array:
    """Return the frame with each sensor scaled by its own values, since no dataset states a range yet."""
    source = raw_frame.candidate.source
    rgb = make_preview(raw_frame.pixels, source.image)
    if not has_second_sensor:
        return rgb
    second = cv2.cvtColor(make_preview(raw_frame.get_second_sensor(), source.second), cv2.COLOR_RGB2GRAY)
    return np.dstack([rgb, cv2.resize(second, get_size(rgb))])


def _save_frame(raw_frame: RawFrame, directory: Path, stem: str, *, has_second_sensor: bool) -> SelectedFrame:
    """Save an 8-bit image to label, and in subdirectories the raw values that ``convert`` takes."""

    def save_image(pixels: Array, subdirectory: str = "") -> Path:
        (directory / subdirectory).mkdir(parents=True, exist_ok=True)
        return save_lossless(pixels, directory / subdirectory / stem)

    candidate, pixels, _ = raw_frame
    image = save_image(make_preview(pixels, candidate.source.image))
    if pixels.dtype != np.uint8:
        save_image(pixels, RAW_DIRECTORY)
    second = save_image(raw_frame.get_second_sensor(), _SECOND_DIRECTORY) if has_second_sensor else None
    return SelectedFrame(image, second, candidate.source.image, candidate.frame_index)
