"""The frames of an export's self-check: a dataset's, or generated ones where there is no dataset."""

from collections.abc import Sequence

import numpy as np

from paddleseg_ext.data.images import Array, resize_image
from paddleseg_ext.data.layouts import DatasetDirectory, sample_evenly
from paddleseg_ext.data.sample import draw_scene
from paddleseg_ext.data.specification import DatasetSpecification
from paddleseg_ext.deploy.manifest import Manifest

_FRAME_COUNT = 4
_SCENE_SIZE = (512, 384)


def read_check_frames(dataset: DatasetDirectory, specification: DatasetSpecification) -> tuple[list[Array], str]:
    """Return evenly spaced frames of val, or else of the first split, and a description of them."""
    split = "val" if "val" in dataset.split_names else dataset.split_names[0]
    samples = sample_evenly(dataset.get_split(split), _FRAME_COUNT)
    return [specification.read_sample(sample)[0] for sample in samples], f"{split} frames of {dataset.root}"


def generate_check_frames(manifest: Manifest, crop_size: Sequence[int] | None) -> tuple[list[Array], str]:
    """Return synthetic road scenes of the camera's size, the input size or else ``crop_size``, and a description."""
    width, height = manifest.frame_size or manifest.preprocess.scale.size or crop_size or _SCENE_SIZE
    frames = []
    for seed in range(_FRAME_COUNT):
        rgb, thermal, _ = draw_scene(np.random.default_rng(seed), _SCENE_SIZE, hide_people=False)
        frame = np.dstack([rgb, thermal]) if manifest.preprocess.channels == 4 else rgb
        frames.append(resize_image(frame, (width, height)))
    return frames, "generated scenes"
