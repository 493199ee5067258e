"""The files that ``predict`` reads, each with its second sensor's file and a unique name for its results."""

import logging
import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from paddleseg_ext.data.convert.roles import MASK, RGB, SECOND, ImageFile, assign_roles, split_stem
from paddleseg_ext.data.images import IMAGE_SUFFIXES, VIDEO_SUFFIXES, is_image, read_image
from paddleseg_ext.data.layouts import sample_evenly
from paddleseg_ext.data.lists import read_rows
from paddleseg_ext.data.pairing import match_files
from paddleseg_ext.data.sensors import has_fourth_channel
from paddleseg_ext.deploy.streams.sources import LiveSource, SourceLike, parse_sources
from paddleseg_ext.prediction.result_files import MASKS, OVERLAYS, is_annotation_directory, is_prediction_directory
from paddleseg_ext.utils.errors import UserError, format_truncated_list
from paddleseg_ext.utils.files import list_files
from paddleseg_ext.utils.unique_names import casefold_name, make_unique_names

logger = logging.getLogger(__name__)

_LIST_SUFFIXES = (".txt", ".list", ".lst", ".csv", "")
_PROBED_FRAME_COUNT = 5
_LIVE_NAME = "live"


class PredictionInput(NamedTuple):
    """One image, video or live source to predict.

    Attributes:
        image: The RGB or four-channel file. For a live source, its ``name``.
        second: The second sensor's file.
        name: The relative path of its results, without their suffix.
        error: Why it cannot be predicted. It is reported in turn, so that the other inputs are still predicted.
        live: The camera or the stream that takes the place of ``image``.
        second_live: The same for ``second``.
    """

    image: Path
    second: Path | None
    name: str
    error: UserError | None = None
    live: LiveSource | None = None
    second_live: LiveSource | None = None

    @property
    def label(self) -> str:
        """Its name in tables and messages. It has no credentials."""
        return str(self.live or self.image)

    @property
    def is_video(self) -> bool:
        """Whether it is a sequence of frames: a video file or a live source."""
        return self.live is not None or _has_video_suffix(self.image)


def is_video(path: Path) -> bool:
    """Return whether ``path`` is a file with a video suffix."""
    return _has_video_suffix(path) and path.is_file()


def find_inputs(image_path: SourceLike, second_path: SourceLike | None) -> list[PredictionInput]:
    """List the inputs of ``predict``. A directory's search skips earlier output of ``predict``.

    Args:
        image_path: An image, a video, a directory of either, a list of images, or a live source.
        second_path: The same for the second sensor. A directory is paired by name, and a list by order.

    Raises:
        UserError: A path is missing, has an unknown type or holds no images, or the two paths do not correspond.
    """
    first, second = parse_sources(image_path, second_path)
    if isinstance(first, LiveSource):
        assert not isinstance(second, Path)
        return [PredictionInput(Path(_LIVE_NAME), None, _LIVE_NAME, live=first, second_live=second)]
    assert not isinstance(second, LiveSource)
    inputs = _find_file_inputs(first, second)
    for path in list_input_files(inputs):
        if _has_video_suffix(path) != inputs[0].is_video:
            raise UserError(f"Only one of {inputs[0].image} and {path} is a video. Pass only videos or only images.")
    return inputs


def _find_file_inputs(image_path: Path, second_path: Path | None) -> list[PredictionInput]:
    rows = _list_rows(image_path)
    images = [row[0] for row in rows]
    root = image_path if image_path.is_dir() else None
    if second_path is not None and second_path.is_dir():
        if root is not None and root.samefile(second_path):
            rgb_files, second_files = _split_by_sensor(root, images)
        else:
            rgb_files, second_files = _index_separate_directories(images, root, second_path)
        return _pair_by_name(rgb_files, second_files, root, second_path)

    second_paths: list[Path | None]
    if second_path is None:
        second_paths = [row[1] if len(row) == 3 else None for row in rows]  # Two columns are an image and its mask.
    else:
        second_paths = [row[0] for row in _list_rows(second_path)]
        if len(second_paths) != len(images):
            raise UserError(
                f"{image_path} gives {len(images)} images and {second_path} gives {len(second_paths)}. "
                "Pass one second image for each, in the same order, or a directory of files with the same names."
            )
    pairs = list(dict.fromkeys(zip(images, second_paths, strict=True)))
    names = _make_result_names([image for image, _ in pairs], root)
    return [PredictionInput(image, second, name) for (image, second), name in zip(pairs, names, strict=True)]


def attach_second_sensor(inputs: list[PredictionInput], image_path: Path) -> list[PredictionInput]:
    """Return the inputs of a two-sensor model without ``second_path``. A directory may hold both sensors' files.

    Raises:
        UserError: There are several inputs, and none has a second sensor.
    """
    if image_path.is_dir():
        files = assign_roles(image_path, [source.image for source in inputs], ())
        has_second_files = any(file.role == SECOND for file in files)
        if has_second_files and not any(map(_has_both_sensors, sample_evenly(inputs, _PROBED_FRAME_COUNT))):
            return find_inputs(image_path, image_path)
    if len(inputs) > 1 and not any(map(_has_both_sensors, inputs)):
        raise UserError(
            f"The model needs a second sensor, and no file of {image_path} has one. "
            "Pass their directory or list as `second_path`."
        )
    return inputs


def list_input_files(inputs: Sequence[PredictionInput]) -> list[Path]:
    """Return the files of both sensors."""
    return [path for source in inputs if not source.live for path in (source.image, source.second) if path is not None]


def reject_predictions(inputs: Sequence[PredictionInput]) -> None:
    """Raise ``UserError`` if one of ``inputs`` is a mask or an overlay that ``predict`` wrote."""
    for directory in dict.fromkeys(path.parent for path in list_input_files(inputs)):
        if is_prediction_directory(directory):
            raise UserError(
                f"{directory} holds masks or overlays that predict wrote. Pass the original frames as input."
            )


def make_flat_stems(inputs: Sequence[PredictionInput], *, has_second_sensor: bool) -> dict[str, str]:
    """Map each input's name to a unique stem that includes its directories.

    ``convert`` infers roles from directory names, and from a word such as ``_ir`` at either end of a stem. A stem
    from which it would infer a wrong role is enclosed in underscores.
    """
    names = sorted((source.name for source in inputs), key=lambda name: "/" in name)
    flat_stems = [re.sub(r"[/\\\ud800-\udfff]", "_", name).lstrip(".") or "frame" for name in names]
    key_counts = Counter(split_stem(stem)[0] for stem in flat_stems)
    stems = []
    for stem in flat_stems:
        key, role = split_stem(stem)
        is_ambiguous = role is not None and (key_counts[key] > 1 or (has_second_sensor and role != RGB))
        stems.append(f"_{stem}_" if is_ambiguous else stem)
    return dict(zip(names, make_unique_names(stems), strict=True))


def _has_video_suffix(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


def _has_both_sensors(source: PredictionInput) -> bool:
    if source.is_video:
        return source.second is not None
    try:
        return source.second is not None or has_fourth_channel(read_image(source.image))
    except UserError:  # Predicting the image raises this error again.
        return False


def _list_rows(path: Path) -> list[list[Path]]:
    """Return the rows of a list file, or a row of one column for each image or video in ``path``."""
    if not path.exists():
        raise UserError(f"{path} does not exist. Correct the path.")
    if path.is_dir():
        rows = [[image] for image in _find_media_files(path)]
    elif path.suffix.lower() in IMAGE_SUFFIXES or _has_video_suffix(path):
        rows = [[path]]
    elif path.suffix.lower() in _LIST_SUFFIXES:
        rows = [files for _, files in read_rows(path, path.parent)]
    else:
        raise UserError(
            f"{path} is not an image ({', '.join(IMAGE_SUFFIXES)}), a video ({', '.join(VIDEO_SUFFIXES)}), "
            "a list (.txt) or a directory. Pass one of those."
        )
    if not rows:
        raise UserError(
            f"{path} holds no images ({', '.join(IMAGE_SUFFIXES)}) and no videos, other than output of predict. "
            "Correct the path."
        )
    return rows


def _find_media_files(root: Path) -> list[Path]:
    """Return the sorted images under ``root``, or else its videos, without the output of ``predict``.

    ``root`` itself may be a directory of annotations: the user then asks for their image copies.
    """

    @cache
    def is_output(directory: Path) -> bool:
        if directory == root:
            return False
        return is_annotation_directory(directory) or is_prediction_directory(directory) or is_output(directory.parent)

    files = sorted(path for path in list_files(root, (MASKS, OVERLAYS)) if not is_output(path.parent))
    images = [path for path in files if is_image(path)]
    videos = [path for path in files if _has_video_suffix(path)]
    if images and videos:
        logger.warning(
            "%s holds images, so its videos are skipped: %s. Move them to a directory of their own.",
            root,
            format_truncated_list(video.name for video in videos),
        )
    return images or videos


def _split_by_sensor(directory: Path, paths: list[Path]) -> tuple[list[ImageFile], list[ImageFile]]:
    """Return the RGB files and the second sensor's files among ``paths``, with the roles that ``convert`` assigns."""
    files = list(assign_roles(directory, paths, ()))
    rgb_files = sorted(file for file in files if file.role == RGB)
    if not rgb_files:
        raise UserError(f"{directory} holds no RGB images. Pass their directory as `image_path`.")
    return rgb_files, [file for file in files if file.role == SECOND]


def _index_separate_directories(
    images: list[Path], root: Path | None, second_directory: Path
) -> tuple[list[ImageFile], list[ImageFile]]:
    """Key both sensors' files by subdirectory, and by stem without a role word such as ``_rgb`` or ``_th``."""
    root = root or _find_common_directory(images)
    rgb_files = []
    for path in dict.fromkeys(images):
        key, _ = split_stem(path.stem)
        context = _make_relative(path, root).parent.parts
        rgb_files.append(ImageFile(path, root or Path(path.anchor), RGB, key, context))
    resolved_images = {path.resolve() for path in images}
    second_files = []
    for (path,) in _list_rows(second_directory):
        key, role = split_stem(path.stem)
        if role != MASK and path.resolve() not in resolved_images:
            context = path.parent.relative_to(second_directory).parts
            second_files.append(ImageFile(path, second_directory, SECOND, key, context))
    return rgb_files, second_files


def _pair_by_name(
    rgb_files: Sequence[ImageFile], second_files: Iterable[ImageFile], root: Path | None, second_directory: Path
) -> list[PredictionInput]:
    images = [file.path for file in rgb_files]
    names = _make_result_names(images, root)
    inputs = []
    for image, name, matches in zip(images, names, match_files(rgb_files, second_files), strict=True):
        if len(matches) == 1:
            inputs.append(PredictionInput(image, matches[0], name))
            continue
        if matches:
            message = f"{matches[0]} and {matches[1]} both match {image}. Move one away."
        else:
            message = f"{image} has no second image of that name in {second_directory}. Add it, or move the image away."
        inputs.append(PredictionInput(image, None, name, UserError(message)))
    return inputs


def _make_result_names(images: list[Path], root: Path | None) -> list[str]:
    """Return each path relative to ``root``, without its suffix. Colliding names keep it, and are then numbered."""
    root = root or _find_common_directory(images)
    paths = [PurePosixPath(*_make_relative(image, root).parts) for image in images]
    names = [str(path.with_suffix("")) for path in paths]
    counts = Counter(map(casefold_name, names))
    colliding_indices = [index for index, name in enumerate(names) if counts[casefold_name(name)] > 1]
    reserved_names = [name for name, count in counts.items() if count == 1]
    unique_names = make_unique_names([str(paths[index]) for index in colliding_indices], reserved_names)
    for index, name in zip(colliding_indices, unique_names, strict=True):
        names[index] = name
    return names


def _find_common_directory(images: list[Path]) -> Path | None:
    """Return the deepest directory that contains all of ``images``, or None if they are on several Windows drives."""
    directories = [_make_absolute(image).parent for image in images]
    if len({directory.anchor for directory in directories}) != 1:
        return None
    return Path(os.path.commonpath(directories))


def _make_relative(path: Path, root: Path | None) -> Path:
    absolute_path = _make_absolute(path)
    return absolute_path.relative_to(_make_absolute(root) if root else absolute_path.anchor)


def _make_absolute(path: Path) -> Path:
    return Path(os.path.normpath(path.absolute()))  # Symbolic links are not resolved: they may point outside the root.
