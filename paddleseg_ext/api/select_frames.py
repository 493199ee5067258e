"""``select_frames``: write the frames of videos to label first, with no trained model."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from paddleseg_ext.api._components import load_plugin
from paddleseg_ext.api._parameters import PathLike, PositiveInt, RigArgument, to_path, validate_arguments
from paddleseg_ext.data.registration.rig import load_rig
from paddleseg_ext.training.frame_selection.features import ENCODER_WEIGHTS
from paddleseg_ext.training.frame_selection.first_frames import SelectedFrame, write_first_frames
from paddleseg_ext.training.frame_selection.sources import find_sources
from paddleseg_ext.utils.errors import UserError
from paddleseg_ext.utils.output_directory import resolve_output_directory

__all__ = ["FrameSelectionResult", "select_frames"]


@dataclass(frozen=True)
class FrameSelectionResult:
    """What ``select_frames`` wrote.

    Attributes:
        directory: The directory to open in a labelling tool.
        frames: Best first. Each has its ``image`` and ``second`` file, its ``source`` and its ``frame_index``.
    """

    directory: Path
    frames: tuple[SelectedFrame, ...]


@validate_arguments
def select_frames(
    paths: PathLike | Sequence[PathLike],
    *,
    pick: PositiveInt,
    save_dir: PathLike | None = None,
    rig: RigArgument | None = None,
    pretrained: str | Path = ENCODER_WEIGHTS,
    device: str | None = None,
) -> FrameSelectionResult:
    """Write the sharp frames that best represent ``paths``, by the features of an ImageNet encoder.

    Args:
        paths: Videos, images, directories of either, or lists of images. Two sensors' files are paired by name, as in
            ``drive_rgb.mp4`` and ``drive_thermal.mp4``.
        pick: The number of frames. If there are no more, all are written.
        save_dir: A new or empty directory. By default the first unused of ``output/frames``, ``output/frames-2``, ….
        rig: The cameras' ``rig.yaml`` or ``Rig``, whose time offset pairs the frames of two videos.
        pretrained: The weights of timm's MobileNetV3-Large: a Hugging Face id, or a copy of its ``model.safetensors``.
        device: ``cpu``, ``gpu`` or ``gpu:N``. By default the GPU, if there is one.

    Returns:
        The directory and its frames. The same arguments give the same frames.

    Raises:
        ValueError: If ``save_dir`` holds files, a file is unreadable, or only some frames have a second sensor.
    """
    sources = find_sources([Path(path) for path in ([paths] if isinstance(paths, str | Path) else paths)])
    loaded_rig = None if rig is None else load_rig(rig)
    with resolve_output_directory(to_path(save_dir), "frames") as directory:
        if directory.exists() and (directory.is_file() or any(directory.iterdir())):
            raise UserError(f"{directory} exists, and may hold labels. Give a new `save_dir`.")
        load_plugin()
        from paddleseg_ext.device import select_device

        select_device(device)
        frames = write_first_frames(sources, pick, directory, loaded_rig, pretrained)
    return FrameSelectionResult(directory, tuple(frames))
