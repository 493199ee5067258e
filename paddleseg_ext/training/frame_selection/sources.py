"""The videos and image files behind the paths that a user gives, each with its second sensor's file."""

import os
from collections.abc import Sequence
from pathlib import Path

from paddleseg_ext.data.convert.roles import RGB, SECOND, assign_roles
from paddleseg_ext.data.pairing import match_files
from paddleseg_ext.prediction.inputs import PredictionInput, find_inputs, reject_predictions
from paddleseg_ext.utils.errors import UserError
from paddleseg_ext.utils.unique_names import make_unique_names


def find_sources(paths: Sequence[Path]) -> list[PredictionInput]:
    """List the videos and images in ``paths``, each once and with a unique name, sorted by path.

    Files are paired by name across all of ``paths``, as ``convert`` pairs them. An image's mask is no source.

    Args:
        paths: Videos, images, directories of either, or lists of images.

    Raises:
        UserError: If a path is missing or holds no frames, or several second files match one image.
    """
    if not paths:
        raise UserError("Expected at least one video or directory of frames, got none.")
    absolute_paths = [Path(os.path.normpath(path.absolute())) for path in paths]
    sources = {source.image: source for path in absolute_paths for source in find_inputs(path, None)}
    reject_predictions(list(sources.values()))
    for anchor in {path.anchor for path in sources}:
        unpaired = [path for path, source in sources.items() if source.second is None and path.anchor == anchor]
        if unpaired:
            _pair_files(sources, unpaired)
    ordered = [sources[path] for path in sorted(sources)]
    names = make_unique_names(source.name for source in ordered)
    return [source._replace(name=name) for source, name in zip(ordered, names, strict=True)]


def _pair_files(sources: dict[Path, PredictionInput], paths: Sequence[Path]) -> None:
    """Attach each second sensor's file among ``paths`` to its image in ``sources``, and remove it and the masks."""
    root = Path(os.path.commonpath([path.parent for path in paths]))
    files = list(assign_roles(root, paths, ()))
    rgb_files = [file for file in files if file.role == RGB]
    second_files = [file for file in files if file.role == SECOND]
    for file, matches in zip(rgb_files, match_files(rgb_files, second_files), strict=True):
        if len(matches) > 1:
            raise UserError(f"{matches[0]} and {matches[1]} both match {file.path}. Move one away.")
        if matches:
            source = sources[file.path]
            if sources.pop(matches[0], source).is_video != source.is_video:
                raise UserError(f"Only one of {file.path} and {matches[0]} is a video. Give two videos or two images.")
            sources[file.path] = source._replace(second=matches[0])
    # A directory such as to_label/ has a mask keyword too, so only a file that belongs to an image is a mask.
    masks = [file for file in files if file.role not in (RGB, SECOND)]
    for file, matches in zip(masks, match_files(masks, rgb_files, allow_nested=True), strict=True):
        if matches:
            del sources[file.path]
