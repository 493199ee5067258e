"""Costs of training and evaluation in CPU time, kernel counts and memory, which need no idle machine.

    python benchmarks/training_cost.py loader --data datasets/mfnet
    python benchmarks/training_cost.py launches --data datasets/rural --as_accelerator
    python benchmarks/training_cost.py robustness --model_path output/inspection
    python benchmarks/training_cost.py memory

Each uses one thread. To measure another commit, put its checkout in PYTHONPATH. Linux only.
"""

import argparse
import importlib
import logging
import resource
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any
from unittest import mock

import cv2
import numpy as np
from PIL import Image

import paddleseg_ext
import paddleseg_ext.plugin
from paddleseg_ext.data.layouts import open_dataset, sample_evenly
from paddleseg_ext.data.sensors import read_frame
from paddleseg_ext.device import select_device
from paddleseg_ext.evaluation.robustness import RobustnessSection
from paddleseg_ext.evaluation.scoring import ScoredFrame
from paddleseg_ext.training.callbacks.base import Callback, TrainingContext
from paddleseg_ext.training.trained_model import load_trained

import paddle  # isort: skip
from paddle.io.dataloader.collate import default_collate_fn  # isort: skip

# Each paper's frame size and file format.
RECIPES = {
    "rural_ppliteseg_sp_ca": ((1280, 720), 3, "jpg"),
    "mfnet_emffnet": ((640, 480), 4, "png"),
    "rail_dafnet": ((1344, 784), 4, "png"),
}
SMALL_ENCODERS = ["model.rgb_backbone.type=TimmResNet18", "model.second_backbone.type=TimmResNet18"]
FRAME_COUNT = 8
VIEW_KERNELS = {"flatten", "reshape", "transpose", "squeeze", "unsqueeze"}


class Measured(Exception):
    """Ends a run when its measurement is complete."""


def train_until_measured(config: str, data: Path, **arguments: Any) -> None:
    with tempfile.TemporaryDirectory() as directory, suppress(Measured):
        options = {"pretrained": "none", "iters": 100, "do_eval": False, "use_vdl": False, "device": "cpu"}
        paddleseg_ext.train(config, data=data, save_dir=directory, **options, **arguments)


def write_resized_dataset(source: Path, target: Path, size: tuple[int, int], channels: int, suffix: str) -> None:
    dataset = open_dataset(source)
    lines = []
    for index, sample in enumerate(sample_evenly(dataset.get_split("train"), FRAME_COUNT + 1)):
        frame = cv2.resize(read_frame(sample.image, sample.second, channels=4), size)
        Image.fromarray(frame[..., :channels]).save(target / f"{index}.{suffix}", quality=95, compress_level=1)
        Image.open(sample.mask).resize(size, Image.Resampling.NEAREST).save(target / f"{index}_mask.png")
        lines.append(f"{index}.{suffix} {index}_mask.png")
    for name, content in {"train": lines[1:], "val": lines[:1], "labels": dataset.class_names}.items():
        (target / f"{name}.txt").write_text("\n".join(content), encoding="utf-8")


def measure_loader(args: argparse.Namespace) -> None:
    """Print the batches that one core loads in a second, after the first epoch. `data` needs two sensors."""

    def time_batches(_model: object, samples: Any, *_: object, batch_size: int, **__: object) -> None:
        for index in np.argsort(samples.positions)[:FRAME_COUNT]:
            samples[index]
        batches = np.argsort(samples.positions)[FRAME_COUNT:].reshape(-1, batch_size)[:8]
        start = time.process_time()
        for batch in batches:
            default_collate_fn([samples[index] for index in batch])
        print(f"| {config} | {len(batches) / (time.process_time() - start):.1f} |", flush=True)
        raise Measured

    print("| Config | Batches a CPU second |\n|---|---|")
    for config in args.configs:
        module = importlib.import_module("paddleseg_ext.training.train")
        with tempfile.TemporaryDirectory() as directory, mock.patch.object(module, "run_trainer", time_batches):
            write_resized_dataset(args.data, Path(directory), *RECIPES[config])
            train_until_measured(config, Path(directory), opts=SMALL_ENCODERS if "emffnet" in config else None)


def count_kernels(event: Any) -> Counter[str]:
    """Count the kernels below a profiler's ``event``, outside the forward and backward passes."""
    event_type = str(event.type).removeprefix("TracerEventType.")
    if event_type in ("Forward", "Backward"):
        return Counter()
    if event_type == "DygraphKernelLaunch":
        return Counter([event.name.split()[0]])
    return sum(map(count_kernels, event.children_node), Counter())


class KernelCounter(Callback):
    """Profiles the third step, and prints its kernels."""

    def __init__(self) -> None:
        self.profiler = paddle.profiler.Profiler(on_trace_ready=lambda _: None)

    def on_step_end(self, context: TrainingContext, loss: float) -> None:
        if context.step == 2:
            self.profiler.start()
        if context.step == 3:
            self.profiler.stop()
            counts = sum(map(count_kernels, self.profiler.profiler_result.get_data().values()), Counter())
            view_count = sum(counts.pop(name, 0) for name in VIEW_KERNELS)
            print(f"{counts.total()} kernels, and {view_count} views that launch none: {dict(counts.most_common())}")
            raise Measured


def measure_launches(args: argparse.Namespace) -> None:
    """Print the kernels of a step of quick/rural outside forward and backward."""
    if args.as_accelerator:
        mock.patch("paddleseg_ext.upstream.accelerator.is_accelerator", return_value=True).start()
    train_until_measured("quick/rural", args.data, crop_size=(64, 64), num_workers=0, callbacks=[KernelCounter()])


def measure_robustness(args: argparse.Namespace) -> None:
    """Print the CPU time of all the conditions for one val frame."""
    trained = load_trained(args.model_path)
    dataset, specification = trained.open_data(args.data)
    section = RobustnessSection(trained.create_segmenter())
    durations = []
    for sample in sample_evenly(dataset.get_split("val"), 4):
        frame, mask = specification.read_sample(sample)
        start = time.process_time()
        section.add(ScoredFrame(sample, frame, mask, mask, np.zeros(0)))
        durations.append(time.process_time() - start)
    print(f"{np.median(durations):.2f} CPU seconds for each frame")


def measure_memory(args: argparse.Namespace) -> None:
    """Print the peak memory for a 4K frame that runs whole, through a checkpoint or else rural_ppliteseg_sp_ca."""
    trained = load_trained(args.model_path, None if args.model_path else "rural_ppliteseg_sp_ca")
    frame = np.zeros((2160, 3840, 3), np.uint8)
    start = time.process_time()
    trained.create_segmenter().network.compute_logits(frame)
    peak_megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10
    print(f"{peak_megabytes:.0f} MB, {time.process_time() - start:.1f} CPU seconds")


def main() -> None:
    measurements = (measure_loader, measure_launches, measure_robustness, measure_memory)
    functions = {function.__name__.removeprefix("measure_"): function for function in measurements}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("benchmark", choices=functions)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--configs", nargs="+", choices=RECIPES, default=list(RECIPES), help="for loader")
    parser.add_argument("--model_path", type=Path)
    parser.add_argument("--as_accelerator", action="store_true", help="run the code for a GPU on the CPU")
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    select_device("cpu", threads=1)
    cv2.setNumThreads(1)
    functions[args.benchmark](args)


if __name__ == "__main__":
    main()
