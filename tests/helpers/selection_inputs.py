"""Scenes, drives and datasets for the tests of frame selection."""

import cv2
import numpy as np

from helpers.data_files import save_image, write_text_file
from paddleseg_ext.data.layouts import open_dataset

WIDTH = 96
HEIGHT = 64


def make_scene(seed, width=WIDTH):
    """Return random colored patches with a fine texture."""
    rng = np.random.default_rng(seed)
    patches = cv2.resize(rng.uniform(40, 215, (4, width // 16, 3)), (width, HEIGHT), interpolation=cv2.INTER_CUBIC)
    return (patches + rng.normal(0, 8, (HEIGHT, width, 1))).clip(0, 255).astype(np.uint8)


def make_drive(seed, count):
    """Return the frames of a camera that pans by two pixels a frame."""
    panorama = make_scene(seed, WIDTH + 2 * count)
    return [panorama[:, 2 * index : 2 * index + WIDTH].copy() for index in range(count)]


def write_dataset(root, train, val, make_second=None):
    """Write and open a dataset of these frames. ``make_second`` maps a frame to its second sensor's image."""
    write_text_file(root / "labels.txt", "field\nroad\n")
    for split, frames in (("train", train), ("val", val)):
        rows = []
        for index, frame in enumerate(frames):
            images = {"images": frame, "masks": np.zeros(frame.shape[:2], np.uint8)}
            if make_second:
                images = {"images": frame, "second": make_second(frame), "masks": images["masks"]}
            names = [f"{directory}/{split}_{index}.png" for directory in images]
            for name, pixels in zip(names, images.values(), strict=True):
                save_image(root / name, pixels)
            rows.append(" ".join(names))
        write_text_file(root / f"{split}.txt", "\n".join(rows))
    return open_dataset(root)


def load_pixel_encoder(_weights):
    """Replace the pretrained encoder with one whose features are 4×4 pixels."""

    def encode_thumbnails(thumbnails):
        return np.array(
            [cv2.resize(image, (4, 4), interpolation=cv2.INTER_AREA).ravel() for image in thumbnails], float
        )

    return encode_thumbnails
