"""Writing predictions with region tables, annotations or both."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from paddleseg_ext.data.images import Array
from paddleseg_ext.data.sharpness import compute_sharpness
from paddleseg_ext.deploy.regions.detection import Detection, PixelSize, Region, detect_regions
from paddleseg_ext.deploy.segmenter import Segmenter
from paddleseg_ext.prediction.active_learning import compute_descriptor, select_frames_to_label
from paddleseg_ext.prediction.inputs import PredictionInput
from paddleseg_ext.prediction.positions import Positions
from paddleseg_ext.prediction.result_files import ANNOTATIONS, PICKED_FILE, write_annotations_marker
from paddleseg_ext.prediction.writers.annotations import WRITERS, AnnotationWriter
from paddleseg_ext.prediction.writers.defect_list import DefectList
from paddleseg_ext.prediction.writers.masks import OutputOptions, Prediction, PredictionWriter, get_overlay_stride
from paddleseg_ext.prediction.writers.region_numbers import draw_region_numbers
from paddleseg_ext.prediction.writers.tables import RegionTables
from paddleseg_ext.utils.errors import UserError
from paddleseg_ext.utils.files import atomic_write
from paddleseg_ext.utils.spreadsheet import open_table


@dataclass(frozen=True, kw_only=True)
class RegionOptions:
    """The resolved values of ``predict``'s parameters of the same names."""

    regions: bool = False
    min_area: int = 0
    threshold: float = 0
    mm_per_pixel: PixelSize = None
    annotations: str | None = None
    pick: int | None = None
    positions: Positions = field(default_factory=Positions)


@dataclass(frozen=True, kw_only=True)
class _RegionPrediction(Prediction):
    detection: Detection
    regions: Sequence[Region]


class _Candidate(NamedTuple):
    """A frame that active learning may select."""

    source: PredictionInput
    frame_index: int | None
    uncertainty: float
    descriptor: Array
    sharpness: float


class RegionWriter(PredictionWriter):
    """Adds region tables and annotations. Regions that the filter drops are background in every file.

    Predict inside ``with writer.open_outputs():``.

    Attributes:
        error_message: Why frames are missing, after ``open_outputs`` has kept a partial result.
    """

    def __init__(
        self,
        segmenter: Segmenter,
        directory: Path,
        inputs: Sequence[PredictionInput],
        options: RegionOptions,
        output_options: OutputOptions | None = None,
    ) -> None:
        super().__init__(segmenter, directory, output_options)
        self.inputs = inputs
        self.options = options
        self.is_video = inputs[0].is_video
        self.tables: RegionTables | None = None
        self.annotations: AnnotationWriter | None = None
        self.defects = DefectList(segmenter.class_names, options.positions)
        self.error_message: str | None = None
        self._frame_count = 0
        self._candidates: list[_Candidate] = []

    @contextmanager
    def open_outputs(self) -> Iterator[None]:
        """Open the tables and the annotations, and commit them when the block ends.

        After at least one frame, a ``UserError`` commits the other frames' results, and a ``KeyboardInterrupt``
        commits the tables but no annotations. Either is then raised again.
        """
        deferred_error: BaseException | None = None
        with ExitStack() as stack:
            if self.options.regions:
                self.tables = RegionTables(
                    stack,
                    self.directory,
                    self.inputs,
                    self.segmenter.class_names,
                    is_video=self.is_video,
                    has_pixel_size=self.options.mm_per_pixel is not None,
                    positions=self.options.positions,
                )
            try:
                with self._open_annotations():
                    try:
                        yield
                    except UserError as error:
                        if not self._frame_count:
                            raise
                        deferred_error = error
            except (UserError, KeyboardInterrupt) as error:
                if not self._frame_count:
                    raise
                deferred_error = error
            if self.tables:
                self.tables.add_skipped_inputs()
        if deferred_error:
            self.error_message = str(deferred_error) or "The command was interrupted before the last frame."
            raise deferred_error

    def _segment_frame(
        self, source: PredictionInput, frame: Array, frame_index: int | None, timestamp: float
    ) -> Prediction:
        """Segment ``frame``, and record its regions."""
        uncertainties: list[float] | None = [] if self.options.pick else None
        detection = self._detect_regions(frame, uncertainties)
        regions = detection.measure_regions(self.options.mm_per_pixel) if self.tables else []
        probabilities = self.segmenter.predict_probabilities(frame) if self.output_options.save_probabilities else None
        prediction = _RegionPrediction(
            source,
            frame,
            detection.labels,
            frame_index,
            timestamp,
            detection=detection,
            regions=regions,
            probabilities=probabilities,
        )
        if self.tables:
            self.tables.add_frame(prediction, regions)
            self.defects.add_frame(prediction, detection.components, regions)
        if uncertainties:
            components = detection.components
            class_areas = np.bincount(components.classes, components.areas, len(self.segmenter.class_names))
            descriptor = compute_descriptor(frame, class_areas / detection.labels.size)
            uncertainty = float(np.mean(uncertainties))
            self._candidates.append(_Candidate(source, frame_index, uncertainty, descriptor, compute_sharpness(frame)))
        self._frame_count += 1
        return prediction

    def write_image(self, prediction: Prediction) -> None:
        """Write the mask, the overlay and the annotations."""
        super().write_image(prediction)
        self._annotate_frame(prediction)

    def render_video_frame(self, prediction: Prediction) -> Array:
        """Write the annotations, and return the overlay."""
        self._annotate_frame(prediction)
        return super().render_video_frame(prediction)

    def _draw_overlay(self, prediction: Prediction, legend_class_ids: Iterable[int]) -> Array:
        overlay = super()._draw_overlay(prediction, legend_class_ids)
        if isinstance(prediction, _RegionPrediction):
            stride = get_overlay_stride(prediction.labels)
            height, width = prediction.labels.shape
            without_legend = overlay[: math.ceil(height / stride), : math.ceil(width / stride)]
            draw_region_numbers(without_legend, prediction.regions, self.segmenter.palette, stride)
        return overlay

    def _detect_regions(self, frame: Array, uncertainties: list[float] | None = None) -> Detection:
        detection = detect_regions(self.segmenter, frame, uncertainties)
        return detection.filter_regions(min_area=self.options.min_area, threshold=self.options.threshold)

    def _annotate_frame(self, prediction: Prediction) -> None:
        if self.annotations and not self.options.pick and isinstance(prediction, _RegionPrediction):
            self.annotations.add_frame(prediction, prediction.detection)

    @contextmanager
    def _open_annotations(self) -> Iterator[None]:
        if self.options.annotations is None:
            yield
            return
        directory = self.directory / ANNOTATIONS
        with atomic_write(directory) as temporary_directory:
            self.annotations = WRITERS[self.options.annotations](temporary_directory, self.inputs, self.segmenter)
            yield
            if self.options.pick:
                self._annotate_selected_frames(self.annotations, self.options.pick)
            self.annotations.write_metadata()
            write_annotations_marker(temporary_directory)
            if directory.exists():
                directory.rmdir()

    def _annotate_selected_frames(self, annotations: AnnotationWriter, count: int) -> None:
        """Select ``count`` frames, then read and predict them again, so that no frame is held in memory."""
        uncertainties = [candidate.uncertainty for candidate in self._candidates]
        descriptors = [candidate.descriptor for candidate in self._candidates]
        sharpness = [candidate.sharpness for candidate in self._candidates]
        indices = select_frames_to_label(uncertainties, descriptors, sharpness, count)
        selected = [self._candidates[index] for index in indices]
        for candidate, frame in self._read_frames(selected):
            detection = self._detect_regions(frame)
            annotations.add_frame(
                Prediction(candidate.source, frame, detection.labels, candidate.frame_index), detection
            )
        frame_columns = ["frame"] if self.is_video else []
        with open_table(annotations.directory / PICKED_FILE, ["rank", "file", *frame_columns, "doubt"]) as add_row:
            for rank, candidate in enumerate(selected, 1):
                frame_cells = [candidate.frame_index] if self.is_video else []
                add_row([rank, str(candidate.source.image), *frame_cells, round(candidate.uncertainty, 5)])

    def _read_frames(self, candidates: Sequence[_Candidate]) -> Iterator[tuple[_Candidate, Array]]:
        preprocess = self.segmenter.preprocess
        if not self.is_video:
            for candidate in candidates:
                yield candidate, preprocess.read(candidate.source.image, candidate.source.second)
            return
        from paddleseg_ext.data.video import Video
        from paddleseg_ext.data.video_frames import read_frames

        candidates_by_video: dict[PredictionInput, dict[int | None, _Candidate]] = {}
        for candidate in candidates:
            candidates_by_video.setdefault(candidate.source, {})[candidate.frame_index] = candidate
        for source, remaining in candidates_by_video.items():
            second = Video(source.second) if source.second else None
            for frame in read_frames(Video(source.image), second, preprocess.sensors):
                if frame.number in remaining:
                    yield remaining.pop(frame.number), frame.pixels
                if not remaining:  # Reading to the end of a corrupt video would raise its error again.
                    break
