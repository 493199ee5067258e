"""Compare `frames` and `predict --pick` with evenly spaced frames, by the mIoU of two cheap classifiers.

    python benchmarks/frame_selection.py DATASET --split val

The pool is the dataset's train split, in order of name. A linear discriminant and a nearest-neighbor classifier stand
in for training, on the frozen features of an ImageNet ResNet-18. The first also stands in for the model of `predict`.
"""

import argparse
import re
from functools import cached_property
from itertools import product
from pathlib import Path

import cv2
import numpy as np

from paddleseg_ext.data.coreset import select_representatives
from paddleseg_ext.data.images import Array
from paddleseg_ext.data.layouts import Sample, open_dataset
from paddleseg_ext.data.sharpness import compute_sharpness, find_blurred_frames
from paddleseg_ext.data.specification import DatasetSpecification, measure_specification
from paddleseg_ext.prediction.active_learning import compute_descriptor, select_frames_to_label
from paddleseg_ext.training.frame_selection.features import ENCODER_WEIGHTS, load_encoder, make_thumbnail

INPUT_SIZE = (256, 192)
GRID_SIZE = (32, 24)
SCORED_CELLS = slice(None, None, 5)  # Bounds the cost of the nearest-neighbor search.
COMPONENT_COUNT = 64
COUNTS = (10, 20, 40)
FIRST_ROUND_COUNT = 10
STOP_COUNT = 5
BLURRED_FRACTION = 0.2


class Frame:
    """What the selectors see of a frame, and the classifier's features and labels on a grid."""

    def __init__(self, pixels: Array, mask: Array, cells: Array, embedding: Array, num_classes: int) -> None:
        self.thumbnail = make_thumbnail(pixels)
        self.sharpness = compute_sharpness(pixels)
        self.embedding = embedding
        self.cells = cells
        self.labels = cv2.resize(mask, GRID_SIZE, interpolation=cv2.INTER_NEAREST_EXACT).ravel()
        one_hot = np.equal.outer(np.arange(num_classes), self.labels).astype(np.float32)
        self.class_counts = one_hot.sum(axis=1)
        self.class_sums = one_hot @ cells

    @cached_property
    def gram_matrix(self) -> Array:
        cells = self.cells[self.labels < len(self.class_counts)]
        return cells.T @ cells


class FrameReader:
    """Reads samples, and runs both encoders on them."""

    def __init__(self, specification: DatasetSpecification) -> None:
        from paddleseg_ext.plugin import manager

        self.specification = specification
        self.encoder = load_encoder(ENCODER_WEIGHTS)
        self.resnet = manager.BACKBONES["TimmResNet18"](pretrained="timm/resnet18.tv_in1k")
        self.resnet.eval()

    def read_frame(self, sample: Sample, *, blur: bool = False) -> Frame:
        import paddle

        pixels, mask = self.specification.read_sample(sample)
        if blur:
            pixels = cv2.blur(pixels, (pixels.shape[1] // 40, 1))
        resized = cv2.resize(pixels[..., :3], INPUT_SIZE, interpolation=cv2.INTER_AREA).astype(np.float32)
        levels = [paddle.to_tensor((resized.transpose(2, 0, 1)[np.newaxis] - 114) / 58)]
        with paddle.no_grad():
            for index in range(4):
                levels.append(self.resnet.forward_level(index, levels[-1]))
        grids = [cv2.resize(level.numpy()[0].transpose(1, 2, 0), GRID_SIZE) for level in levels[-2:]]
        cells = np.dstack(grids).reshape(GRID_SIZE[0] * GRID_SIZE[1], -1)
        return Frame(pixels, mask, cells, self.encoder([make_thumbnail(pixels)])[0], self.specification.num_classes)


class LinearDiscriminant:
    """Gaussian classes with one shrunk covariance."""

    def __init__(self, frames: list[Frame]) -> None:
        counts = sum(frame.class_counts for frame in frames)
        means = sum(frame.class_sums for frame in frames) / np.maximum(counts, 1)[:, np.newaxis]
        covariance = (sum(frame.gram_matrix for frame in frames) - (means.T * counts) @ means) / counts.sum()
        covariance += 0.05 * covariance.diagonal().mean() * np.eye(len(covariance))
        self.weights = np.linalg.solve(covariance, means.T).astype(np.float32)
        self.biases = np.log(np.maximum(counts, 1)) - np.einsum("cd,dc->c", means, self.weights) / 2
        self.biases[counts == 0] = -np.inf

    def compute_logits(self, frame: Frame) -> Array:
        return frame.cells @ self.weights + self.biases


class NearestNeighbor:
    """Gives each scored cell of ``test`` the label of the most similar cell in a subset of ``frames``."""

    def __init__(self, frames: list[Frame], test: list[Frame]) -> None:
        cells = np.concatenate([frame.cells[SCORED_CELLS] for frame in frames[::4]])
        mean = cells.mean(axis=0)
        components = np.linalg.eigh(np.cov(cells.T))[1][:, -COMPONENT_COUNT:].astype(np.float32)

        def project_cells(cells: Array) -> Array:
            projected = (cells - mean) @ components
            return projected / np.linalg.norm(projected, axis=1, keepdims=True)

        queries = project_cells(np.concatenate([frame.cells[SCORED_CELLS] for frame in test]))
        self.matches = {}
        for frame in frames:
            keys = project_cells(frame.cells).T
            best = np.concatenate([(chunk @ keys).argmax(axis=1) for chunk in np.array_split(queries, 128)])
            self.matches[frame] = np.einsum("nd,nd->n", queries, keys.T[best]), frame.labels[best]

    def predict_labels(self, train: list[Frame]) -> Array:
        similarities, labels = map(np.array, zip(*(self.matches[frame] for frame in train), strict=True))
        return np.take_along_axis(labels, similarities.argmax(axis=0)[np.newaxis], axis=0)[0]


class Scorer:
    """Scores a choice of training frames on ``test`` with each classifier."""

    def __init__(self, frames: list[Frame], test: list[Frame]) -> None:
        self.test = test
        self.nearest_neighbor = NearestNeighbor(frames, test)

    def __call__(self, train: list[Frame]) -> tuple[float, float]:
        model = LinearDiscriminant(train)
        class_count = len(model.biases)
        labels = np.array([frame.labels for frame in self.test], int)
        predicted = np.concatenate([model.compute_logits(frame).argmax(axis=1) for frame in self.test])
        return (
            compute_miou(labels.ravel(), predicted, class_count),
            compute_miou(labels[:, SCORED_CELLS].ravel(), self.nearest_neighbor.predict_labels(train), class_count),
        )


def compute_miou(labels: Array, predicted: Array, class_count: int) -> float:
    """Return the mIoU in percent over the classes in ``labels``."""
    indices = (labels * class_count + predicted)[labels < class_count]
    confusion = np.bincount(indices, minlength=class_count**2).reshape(class_count, class_count)
    unions = confusion.sum(axis=0) + confusion.sum(axis=1) - confusion.diagonal()
    is_present = confusion.sum(axis=1) > 0
    return 100 * float(np.mean(confusion.diagonal()[is_present] / unions[is_present]))


def make_pool(
    frames: list[Frame], blurred: dict[int, Frame], rng: np.random.Generator, *, is_video: bool
) -> list[Frame]:
    """Return a random 80% of ``frames``. A simulated video has the ``blurred`` ones, and stops for half its time."""
    indices = np.sort(rng.permutation(len(frames))[: len(frames) * 4 // 5])
    if not is_video:
        return [frames[index] for index in indices]
    stops = rng.choice([index for index in indices if index not in blurred], STOP_COUNT, replace=False)
    repeats = np.where(np.isin(indices, stops), 1 + len(indices) // STOP_COUNT, 1)
    return [blurred.get(index, frames[index]) for index in np.repeat(indices, repeats)]


def select_evenly(pool_size: int, count: int, rng: np.random.Generator) -> list[int]:
    return ((np.arange(count) + rng.random()) * pool_size / count).astype(int).tolist()


def select_by_features(pool: list[Frame], count: int) -> list[Frame]:
    is_blurred = find_blurred_frames([frame.sharpness for frame in pool])
    features = np.array([frame.embedding for frame in pool])
    return [pool[index] for index in select_representatives(features, count, is_blurred=is_blurred)]


def select_by_model(pool: list[Frame], count: int, model: LinearDiscriminant) -> list[Frame]:
    uncertainties = []
    descriptors = []
    for frame in pool:
        logits = model.compute_logits(frame)
        max_probabilities = 1 / np.exp(logits - logits.max(axis=1, keepdims=True)).sum(axis=1)
        uncertainties.append(1 - max_probabilities.mean())
        class_fractions = np.bincount(logits.argmax(axis=1), minlength=logits.shape[1]) / len(logits)
        descriptors.append(compute_descriptor(frame.thumbnail, class_fractions))
    sharpness = [frame.sharpness for frame in pool]
    return [pool[index] for index in select_frames_to_label(uncertainties, descriptors, sharpness, count)]


def score_selectors(pool: list[Frame], scorer: Scorer, rng: np.random.Generator) -> dict[str, Array]:
    """Return each selector's mIoUs, indexed by count, by evenly spaced or selected frames, and by classifier."""
    first_indices = select_evenly(len(pool), FIRST_ROUND_COUNT, rng)
    first_round = [pool[index] for index in first_indices]
    remaining = [frame for index, frame in enumerate(pool) if index not in first_indices]
    picked = select_by_model(remaining, max(COUNTS), LinearDiscriminant(first_round))

    def score_round(labelled: list[Frame], frames: list[Frame], ranked: list[Frame]) -> Array:
        scores = []
        for count in COUNTS:
            even = [frames[index] for index in select_evenly(len(frames), count, rng)]
            scores.append([scorer(labelled + even), scorer(labelled + ranked[:count])])
        return np.array(scores)

    return {
        "frames": score_round([], pool, select_by_features(pool, max(COUNTS))),
        "predict --pick": score_round(first_round, remaining, picked),
    }


def read_splits(root: Path, split: str) -> tuple[list[Frame], dict[int, Frame], list[Frame]]:
    """Return the training frames in order of their names' numbers, blurred copies of some by index, and ``split``."""
    dataset = open_dataset(root)
    reader = FrameReader(measure_specification(dataset))
    samples = sorted(
        dataset.get_split("train"), key=lambda sample: list(map(int, re.findall(r"\d+", sample.image.stem)))
    )
    blurred_indices = np.flatnonzero(np.random.default_rng(0).random(len(samples)) < BLURRED_FRACTION)
    blurred = {index: reader.read_frame(samples[index], blur=True) for index in blurred_indices}
    return list(map(reader.read_frame, samples)), blurred, list(map(reader.read_frame, dataset.get_split(split)))


def print_table(frames: list[Frame], blurred: dict[int, Frame], scorer: Scorer, seed_count: int) -> None:
    print("All {} frames: linear {:.1f}, nearest neighbor {:.1f}".format(len(frames), *scorer(frames)))
    print(f"| Pool | Selector | Classifier | Even at {COUNTS} | Gain | Mean gain ± SE | SD of even, selected |")
    for pool_name in ("published", "video"):
        trials = []
        for seed in range(seed_count):
            rng = np.random.default_rng(seed)
            trials.append(score_selectors(make_pool(frames, blurred, rng, is_video=pool_name == "video"), scorer, rng))
        for name, (index, classifier) in product(trials[0], enumerate(("linear", "nearest"))):
            even, selected = np.array([trial[name][..., index] for trial in trials]).transpose(2, 0, 1)
            gains = selected - even
            cells = [
                ", ".join(f"{value:.1f}" for value in even.mean(axis=0)),
                ", ".join(f"{value:+.1f}" for value in gains.mean(axis=0)),
                f"{gains.mean():+.1f} ± {gains.mean(axis=1).std(ddof=1) / np.sqrt(seed_count):.1f}",
                ", ".join(f"{scores.std(axis=0, ddof=1).mean():.1f}" for scores in (even, selected)),
            ]
            print(f"| {pool_name} | {name} | {classifier} | {' | '.join(cells)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("--split", default="val", help="the split to score")
    parser.add_argument("--seeds", type=int, default=20, help="the number of random pools")
    args = parser.parse_args()
    frames, blurred, test = read_splits(args.dataset, args.split)
    print_table(frames, blurred, Scorer([*frames, *blurred.values()], test), args.seeds)


if __name__ == "__main__":
    main()
