"""Predictions as a directory that CVAT or LabelMe opens, and that ``convert`` reads back."""

import json
import shutil
from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np

from paddleseg_ext import __version__
from paddleseg_ext.data.class_file import format_class_file
from paddleseg_ext.data.convert.coco import compute_coco_digest
from paddleseg_ext.data.convert.labelme import compute_labelme_digest
from paddleseg_ext.data.convert.model_labels import DIGEST_KEY, REVIEW_FLAG
from paddleseg_ext.data.convert.raw_frames import RAW_DIRECTORY
from paddleseg_ext.data.convert.writer import save_lossless
from paddleseg_ext.data.images import Array, decode_image, to_display_pixels
from paddleseg_ext.data.registration.warp import unwarp_second
from paddleseg_ext.deploy.regions import polygons
from paddleseg_ext.deploy.regions.detection import Detection, get_background_id
from paddleseg_ext.deploy.segmenter import Segmenter
from paddleseg_ext.prediction.inputs import PredictionInput, make_flat_stems
from paddleseg_ext.prediction.writers.masks import Prediction

_COPIED_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp")
_LABELME_VERSION = "5.5.0"  # Of the file format. Older releases of LabelMe warn without one.


class AnnotationWriter(ABC):
    """Creates and fills ``directory``. Several threads may call ``add_frame``. Call ``write_metadata`` last."""

    image_subdirectory = Path()
    second_subdirectory = Path("second")

    def __init__(self, directory: Path, inputs: Sequence[PredictionInput], segmenter: Segmenter) -> None:
        self.directory = directory
        self.class_names = segmenter.class_names
        self.preprocess = segmenter.preprocess
        self._stems = make_flat_stems(inputs, has_second_sensor=self.preprocess.channels == 4)
        (directory / self.image_subdirectory).mkdir(parents=True)
        if self.preprocess.channels == 4:
            (directory / self.second_subdirectory).mkdir(parents=True)
        self.image_names: list[str] = []
        self._raw_video_stems: dict[Path, dict[int, str]] = {}

    def add_frame(self, prediction: Prediction, detection: Detection) -> None:
        """Write the frame's image files, and record its polygons."""
        stem = self._stems[prediction.source.name]
        if prediction.frame_index is None:
            name = self._copy_files(prediction, stem)
        else:
            stem += f"_{prediction.frame_index:06d}"
            name = self._save_frame(prediction.frame, stem)
            image_range = self.preprocess.sensors.image_range
            if image_range and prediction.source.live:  # It cannot be read again.
                colors = prediction.frame[..., :3]
                colors = colors[..., :1] if (colors == colors[..., :1]).all() else colors
                save_lossless(_restore_raw_values(colors, image_range), self._get_raw_stem(stem))
            elif image_range:
                self._raw_video_stems.setdefault(prediction.source.image, {})[prediction.frame_index] = stem
        self._add_polygons(stem, name, detection)
        self.image_names.append(name)

    def write_metadata(self) -> None:
        """Write the raw frames of videos, and the files that describe all frames."""
        for path, stems in self._raw_video_stems.items():
            self._save_raw_video_frames(path, stems)
        (self.directory / "labels.txt").write_text(format_class_file(self.class_names), encoding="utf-8")

    @abstractmethod
    def _add_polygons(self, stem: str, name: str, detection: Detection) -> None:
        """Record the polygons of the image that was copied as ``name``."""

    def _copy_files(self, prediction: Prediction, stem: str) -> str:
        """Copy both sensors' files, and return the image's new name.

        An image that tools might display differently from the model's input is saved as an oriented RGB PNG.
        One of more than 8 bits is also copied to ``RAW_DIRECTORY``, where ``convert`` takes it from.
        """
        image_path = prediction.source.image
        second_path = prediction.source.second
        decoded = decode_image(image_path)
        pixels = to_display_pixels(decoded)
        if self.preprocess.channels == 4 and second_path is None:
            save_lossless(pixels[..., 3], self.directory / self.second_subdirectory / stem)
        elif self.preprocess.channels == 4 and second_path is not None:
            shutil.copyfile(
                second_path, self.directory / self.second_subdirectory / f"{stem}{second_path.suffix.lower()}"
            )
        if pixels.dtype != np.uint8:
            shutil.copyfile(image_path, f"{self._get_raw_stem(stem)}{image_path.suffix.lower()}")
        needs_no_conversion = decoded.orientation == 1 and pixels.dtype == np.uint8 and pixels.shape[2] in (1, 3)
        if needs_no_conversion and image_path.suffix.lower() in _COPIED_SUFFIXES:
            name = f"{stem}{image_path.suffix.lower()}"
            shutil.copyfile(image_path, self.directory / self.image_subdirectory / name)
            return name
        return self._save_frame(prediction.frame[..., :3], stem)

    def _save_frame(self, frame: Array, stem: str) -> str:
        """Save ``frame`` losslessly, with a fourth channel in its own file, and return the RGB file's name."""
        if frame.shape[2] == 4:
            channel = frame[..., 3]
            if rig := self.preprocess.sensors.rig:  # A dataset holds raw frames, and warps them again.
                channel = unwarp_second(channel, rig)
            if second_range := self.preprocess.sensors.second_range:  # Restore the video's raw values.
                channel = _restore_raw_values(channel, second_range)
            save_lossless(channel, self.directory / self.second_subdirectory / stem)
        return save_lossless(
            np.ascontiguousarray(frame[..., :3], np.uint8), self.directory / self.image_subdirectory / stem
        ).name

    def _save_raw_video_frames(self, path: Path, stems: dict[int, str]) -> None:
        """Decode the video ``path`` again, and save the frames with the numbers in ``stems`` unscaled."""
        from paddleseg_ext.data.video import Video

        last_number = max(stems)
        for frame in takewhile(lambda frame: frame.number <= last_number, Video(path).decode_frames()):
            if frame.number in stems and frame.pixels.dtype != np.uint8:
                save_lossless(frame.pixels, self._get_raw_stem(stems[frame.number]))

    def _get_raw_stem(self, stem: str) -> Path:
        (self.directory / RAW_DIRECTORY).mkdir(exist_ok=True)
        return self.directory / RAW_DIRECTORY / stem


class LabelMeWriter(AnnotationWriter):
    """Writes a JSON file beside each image."""

    def _add_polygons(self, stem: str, name: str, detection: Detection) -> None:
        components = detection.components
        outlines = polygons.extract_polygons(components, polygons.LABELME)
        shapes = [
            {
                "label": self.class_names[class_id],
                "points": points.tolist(),
                "group_id": None,
                "description": f"{REVIEW_FLAG}, confidence {confidence:.2f}",
                "shape_type": "polygon",
                "flags": {},
            }
            for (points, _), class_id, confidence in zip(
                outlines, components.classes, detection.confidences, strict=True
            )
        ]
        height, width = components.shape
        content = {
            "version": _LABELME_VERSION,
            "flags": {REVIEW_FLAG: True},
            "shapes": shapes,
            "imagePath": name,
            DIGEST_KEY: compute_labelme_digest(shapes),
            "imageData": None,
            "imageHeight": height,
            "imageWidth": width,
        }
        _write_json(self.directory / f"{stem}.json", content)


class CocoWriter(AnnotationWriter):
    """Writes the layout that CVAT imports as "COCO 1.0". Category ids start at 1: CVAT reads 0 as no class."""

    image_subdirectory = Path("images", "default")
    second_subdirectory = Path("second", "default")

    def __init__(self, directory: Path, inputs: Sequence[PredictionInput], segmenter: Segmenter) -> None:
        super().__init__(directory, inputs, segmenter)
        foreground_ids = (
            index for index in range(len(self.class_names)) if index != get_background_id(self.class_names)
        )
        self._category_ids = {class_id: category_id for category_id, class_id in enumerate(foreground_ids, 1)}
        self._frames: dict[str, tuple[tuple[int, int], list[dict[str, Any]]]] = {}

    def _add_polygons(self, stem: str, name: str, detection: Detection) -> None:
        components = detection.components
        outlines = polygons.extract_polygons(components, polygons.COCO)
        shapes = [
            {
                "category_id": self._category_ids[class_id],
                "segmentation": [points.ravel().tolist()],
                "area": area,
                "bbox": [*points.min(axis=0).tolist(), *np.ptp(points, axis=0).tolist()],
                "iscrowd": 0,
                "score": confidence,
                "attributes": {"source": "auto", REVIEW_FLAG: True},  # CVAT shows a shape of this source as a model's.
            }
            for (points, area), class_id, confidence in zip(
                outlines, components.classes.tolist(), detection.confidences.tolist(), strict=True
            )
        ]
        self._frames[name] = components.shape, shapes

    def write_metadata(self) -> None:
        """Write the class list and the COCO file."""
        super().write_metadata()
        images: list[dict[str, Any]] = []
        annotations: list[dict[str, Any]] = []
        for image_id, name in enumerate(sorted(self._frames), 1):
            (height, width), shapes = self._frames.pop(name)
            images.append({"id": image_id, "file_name": name, "width": width, "height": height})
            images[-1][DIGEST_KEY] = compute_coco_digest(shapes)
            for shape in shapes:
                annotations.append({"id": len(annotations) + 1, "image_id": image_id, **shape})
        content = {
            "info": {"description": f"{REVIEW_FLAG} by paddleseg_ext {__version__}"},
            "licenses": [],
            "categories": [
                {"id": category_id, "name": self.class_names[class_id], "supercategory": ""}
                for class_id, category_id in self._category_ids.items()
            ],
            "images": images,
            "annotations": annotations,
        }
        (self.directory / "annotations").mkdir()
        _write_json(self.directory / "annotations" / "instances_default.json", content)


WRITERS = {"coco": CocoWriter, "labelme": LabelMeWriter}


def _restore_raw_values(pixels: Array, value_range: tuple[float, float]) -> Array:
    """Invert the scaling of ``value_range`` to 8 bits."""
    low, high = value_range
    return np.rint(low + pixels * ((high - low) / 255)).clip(0, 65535).astype(np.uint16)


def _write_json(path: Path, content: dict[str, Any]) -> None:
    """Write ASCII, since pycocotools and older LabelMe releases read in the system's encoding."""
    path.write_text(json.dumps(content), encoding="utf-8")
