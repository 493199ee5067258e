"""Register random simulated rigs of an aligned two-sensor dataset, and measure what a rig costs a model.

python benchmarks/registration_accuracy.py corners DATASET [--suffix D] [--rigs 20]
python benchmarks/registration_accuracy.py miou DATASET MODEL [--split val] [--rigs 3]
python benchmarks/registration_accuracy.py speed DATASET [MODEL]
"""

import argparse
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import cv2
import numpy as np

import paddleseg_ext as pse
from paddleseg_ext.data.images import Array
from paddleseg_ext.data.layouts import Sample, open_dataset, sample_evenly
from paddleseg_ext.data.masks import IGNORE_INDEX, read_mask
from paddleseg_ext.data.registration.estimate import CameraPair, UndeterminedError, estimate_rig
from paddleseg_ext.data.registration.geometry import Size, get_corners, make_resize_matrix, transform_points
from paddleseg_ext.data.registration.pairs import ImagePair, reduce_rgb, reduce_second
from paddleseg_ext.data.registration.rig import Rig
from paddleseg_ext.data.registration.warp import compute_overlap_mask
from paddleseg_ext.data.sensors import read_frame
from paddleseg_ext.evaluation.metrics import Scores, compute_confusion_matrix

SIZE = (640, 480)
SECOND_SIZES = ((640, 480), (640, 512), (640, 360), (384, 288), (320, 256), (160, 120))
PAIR_COUNT = 30

type Pair = tuple[Array, Array]


def read_pair(sample: Sample) -> Pair:
    frame = cv2.resize(read_frame(sample.image, sample.second, channels=4), SIZE, interpolation=cv2.INTER_AREA)
    return frame[..., :3].copy(), frame[..., 3].copy()


def read_registration_pairs(data: Path, suffix: str = "") -> list[Pair]:
    samples = [sample for sample in open_dataset(data).get_split("train") if sample.image.stem.endswith(suffix)]
    unflipped = [sample for sample in samples if not sample.image.stem.endswith("_flip")]
    return [read_pair(sample) for sample in sample_evenly(unflipped, PAIR_COUNT)]


def draw_rigs(count: int, seed: int) -> Iterator[tuple[Array, Size]]:
    """Yield matrices from a simulated sensor's pixels to aligned pixels: zoom 0.7 to 1.6, 60 pixels, 5 degrees."""
    rng = np.random.default_rng(seed)
    for _ in range(count):
        size = SECOND_SIZES[rng.integers(len(SECOND_SIZES))]
        scale = SIZE[0] / size[0] / rng.uniform(0.7, 1.6)
        matrix = np.eye(3)
        matrix[:2] = cv2.getRotationMatrix2D((0, 0), rng.uniform(-5, 5), scale)
        matrix[:2, 2] = np.divide(SIZE, 2) + rng.uniform(-60, 60, 2) - matrix[:2, :2] @ np.divide(size, 2)
        yield matrix, size


def simulate_sensor(pairs: list[Pair], matrix: Array, size: Size) -> list[Pair]:
    """Return the pairs with the simulated sensor's raw frames, which are black where they see beyond the dataset's."""
    factor = SIZE[0] // size[0]
    large_size = size[0] * factor, size[1] * factor
    inverse = np.linalg.inv(matrix @ make_resize_matrix(large_size, size))
    return [
        (rgb, cv2.resize(cv2.warpPerspective(second, inverse, large_size), size, interpolation=cv2.INTER_AREA))
        for rgb, second in pairs
    ]


def register_pairs(pairs: list[Pair]) -> Rig:
    reduced = [ImagePair(reduce_rgb(rgb, "RGB"), reduce_second(second, "second")) for rgb, second in pairs]
    return estimate_rig(reduced, CameraPair.from_pairs(reduced))


def measure_corners(args: argparse.Namespace) -> None:
    pairs = read_registration_pairs(args.data, args.suffix)
    reference = np.array(register_pairs(pairs).homography)
    corners = get_corners(SIZE)
    errors = []
    for matrix, size in draw_rigs(args.rigs, args.seed):
        try:
            rig = register_pairs(simulate_sensor(pairs, matrix, size))
        except UndeterminedError as error:
            print(f"{size}: refused: {error}")
            errors.append([np.inf, np.inf])
            continue
        actual = rig.homography @ np.linalg.inv(matrix)
        overlap_corners = transform_points(matrix, get_corners(size)).clip(0, corners[2])
        errors.append(
            [
                np.linalg.norm(transform_points(actual, points) - transform_points(reference, points), axis=1).mean()
                for points in (overlap_corners, corners)
            ]
        )
        print(f"{size}: overlap {rig.overlap:.2f}, confidence {rig.confidence:.2f}, errors {np.round(errors[-1], 2)}")
    for name, values in zip(("overlap", "RGB frame"), np.transpose(errors), strict=True):
        print(
            f"Corners of the {name}: median {np.median(values):.2f}, maximum {values.max():.2f} pixels; "
            f"within 3: {np.sum(values <= 3)}, within 1: {np.sum(values <= 1)}, of {len(values)}"
        )


def measure_miou(args: argparse.Namespace) -> None:
    model = pse.load_model(args.model, imports=args.imports)
    class_count = len(model.class_names)
    samples = open_dataset(args.data).get_split(args.split)
    pairs = [read_pair(sample) for sample in samples]
    masks = [read_mask(sample.mask, class_count) for sample in samples]
    masks = [cv2.resize(mask, SIZE, interpolation=cv2.INTER_NEAREST_EXACT) for mask in masks]
    registration_pairs = read_registration_pairs(args.data)
    aligned_labels = [model(*pair) for pair in pairs]

    def compute_miou(labels: list[Array], overlap_mask: Array) -> float:
        confusion = sum(
            compute_confusion_matrix(
                np.where(overlap_mask, mask, IGNORE_INDEX).astype(np.uint8), predicted, class_count
            )
            for mask, predicted in zip(masks, labels, strict=True)
        )
        return 100 * Scores.from_confusion(confusion, model.class_names).miou

    for matrix, size in draw_rigs(args.rigs, args.seed):
        rig = register_pairs(simulate_sensor(registration_pairs, matrix, size))
        raw_pairs = simulate_sensor(pairs, matrix, size)
        rig_model = pse.load_model(args.model, imports=args.imports, rig=rig)
        overlap_mask = compute_overlap_mask(rig, SIZE)
        aligned = compute_miou(aligned_labels, overlap_mask)
        registered = compute_miou([rig_model(*pair) for pair in raw_pairs], overlap_mask)
        stretched = compute_miou([model(rgb, cv2.resize(second, SIZE)) for rgb, second in raw_pairs], overlap_mask)
        print(
            f"{size}, overlap {rig.overlap:.2f}: aligned {aligned:.2f}, registered {registered:.2f}, "
            f"unregistered {stretched:.2f}"
        )


def measure_seconds(function: Callable[[], object], repeats: int) -> Array:
    """Return the median wall-clock and CPU seconds of a call."""
    durations = []
    for _ in range(repeats):
        start = np.array([time.perf_counter(), time.process_time()])
        function()
        durations.append([time.perf_counter(), time.process_time()] - start)
    return np.median(durations, axis=0)


def measure_speed(args: argparse.Namespace) -> None:
    pairs = read_registration_pairs(args.data)
    matrix = np.array([[1.7, -0.06, 60], [0.06, 1.7, 10], [0, 0, 1]])
    raw_pairs = simulate_sensor(pairs, matrix, (320, 256))
    with tempfile.TemporaryDirectory() as name:
        directories = [Path(name, "rgb"), Path(name, "second")]
        for directory, images in zip(directories, zip(*raw_pairs, strict=True), strict=True):
            directory.mkdir()
            for index, image in enumerate(images):
                cv2.imwrite(str(directory / f"{index}.png"), image)
        path = Path(name, "rig.yaml")
        seconds = measure_seconds(lambda: pse.register_sensors(*directories, save_path=path), 1)
        print("register_sensors on {} pairs: {:.1f} s ({:.1f} s of CPU)".format(len(pairs), *seconds))
        if args.model is None:
            return
        model = pse.load_model(args.model, imports=args.imports)
        rig_model = pse.load_model(args.model, imports=args.imports, rig=path)
    second = cv2.resize(raw_pairs[0][1], (640, 512))
    for size in (SIZE, (1440, 1080), (2880, 2160)):
        rgb = cv2.resize(pairs[0][0], size)
        calls = (partial(model, rgb, pairs[0][1]), partial(rig_model, rgb, second))
        rounds = [[measure_seconds(call, 3) for call in calls] for _ in range(7)]
        milliseconds = 1000 * np.median(rounds, axis=0).T
        for clock, (aligned, registered) in zip(("wall-clock", "CPU"), milliseconds, strict=True):
            print(
                f"{size[0]}×{size[1]}, {clock} ms a frame: aligned {aligned:.2f}, with a rig {registered:.2f}, "
                f"{registered / aligned - 1:+.1%}"
            )


def main() -> None:
    measurements = {"corners": measure_corners, "miou": measure_miou, "speed": measure_speed}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measurement", choices=measurements)
    parser.add_argument("data", type=Path, help="a dataset of aligned 8-bit pairs")
    parser.add_argument("model", type=Path, nargs="?", help="a run or an export that takes both sensors")
    parser.add_argument("--suffix", default="", help="use the frames whose names end in this, such as MFNet's D or N")
    parser.add_argument("--import", dest="imports", nargs="+", default=[], help="files that define the model")
    parser.add_argument("--split", default="val")
    parser.add_argument("--rigs", type=int, default=20)
    parser.add_argument("--seed", type=int, default=200)
    args = parser.parse_args()
    measurements[args.measurement](args)


if __name__ == "__main__":
    main()
