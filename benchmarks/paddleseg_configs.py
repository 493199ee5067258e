"""Count the configs in a directory of PaddleSeg's that work with this package's commands.

    python benchmarks/paddleseg_configs.py PaddleSeg/configs --results output/paddleseg_configs.jsonl

Every config is loaded and checked, and its model, losses and optimizer are built. Then one config of each combination
of model, loss and transform types, the one with the fewest parameters, trains a step, is evaluated and is exported.
That runs on generated frames, with the config's sizes reduced and without pretrained weights. An interrupted sweep
continues from the results file.
"""

import argparse
import gc
import json
import logging
import multiprocessing
import re
import tempfile
import time
import traceback
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from pathlib import Path
from typing import Any

import paddleseg_ext.plugin  # isort: skip
import paddleseg_ext.export.exporter  # isort: skip  # Imported once, for all children.
import paddleseg_ext.training.train  # isort: skip
import numpy as np
import paddle

from paddleseg_ext import evaluate, export_model, train
from paddleseg_ext.data.masks import read_mask, write_mask
from paddleseg_ext.data.palette import make_palette
from paddleseg_ext.data.sample import CLASS_NAMES, write_sample_dataset
from paddleseg_ext.runs.schema import Recipe
from paddleseg_ext.training.config.accessors import get_class_names, get_specification
from paddleseg_ext.training.config.build import Builder
from paddleseg_ext.training.config.dataset_blocks import replace_dataset_metadata
from paddleseg_ext.training.config.load import Config, iterate_components, load_config
from paddleseg_ext.training.config.pretrained import replace_pretrained
from paddleseg_ext.training.config.recipe import apply_recipe
from paddleseg_ext.upstream.patching import replace_attributes
from paddleseg_ext.utils.errors import UserError
from paddleseg_ext.utils.files import write_yaml

Result = dict[str, Any]
Stage = Callable[[Path, Result], None]

FORK = multiprocessing.get_context("fork")  # A child starts with Paddle imported.
STAGES = ("load", "build", "train", "val", "export")
SIZE_KEYS = ("crop_size", "target_size", "stride")
SIDE_KEYS = ("short_size", "long_size")


def build_config(path: Path, result: Result) -> None:
    """Load and check the config, and build its components with constant weights, which is fast."""
    config = replace_pretrained(apply_recipe(Recipe(config=str(path), data="unused")), None)
    config = replace_dataset_metadata(config, class_names=get_class_names(config))
    get_specification(config)
    result["passed"].append("load")
    parts = [config["loss"], config["train_dataset"]["transforms"], config["val_dataset"]["transforms"]]
    types = {component["type"] for _, component in iterate_components(parts)}
    result["combination"] = " ".join([config["model"]["type"], *sorted(types)])
    zeros = paddle.nn.initializer.Constant(0)
    with replace_attributes(paddle.nn.initializer.Initializer, __call__=lambda _, *args: zeros.forward(*args)):
        builder = Builder(config, path.name)
        result["parameters"] = sum(int(np.prod(weight.shape)) for weight in builder.build("model").parameters())
        builder.build("loss")
        builder.build("optimizer")
    result["passed"].append("build")


def run_config(path: Path, result: Result, export_format: str, last_stage: str, side: int) -> None:
    """Train a step, then evaluate and export the weights file with the config, outside its run directory."""
    result["passed"] = ["load", "build"]
    config = load_config(path)
    class_count = len(get_class_names(apply_recipe(Recipe(config=str(path), data="unused"))))
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        data = directory / "data"
        write_dataset(data, class_count, side)
        reduced_path = directory / path.name
        write_yaml(reduced_path, reduce_sizes(config, side))
        run = directory / "run"
        options: dict[str, Any] = {"iters": 1, "batch_size": 2, "do_eval": False, "use_vdl": False}
        train(reduced_path, data=data, save_dir=run, pretrained="none", device="cpu", **options)
        result["passed"].append("train")
        if last_stage == "train":
            return
        weights = (run / "iter_1/model.pdparams").rename(directory / "model.pdparams")
        evaluate(weights, config=reduced_path, data=data, save_dir=directory / "val", device="cpu")
        result["passed"].append("val")
        if last_stage == "val":
            return
        options = {"config": reduced_path, "format": export_format, "save_dir": directory / "export"}
        try:
            export_model(weights, **options)
        except UserError as error:
            result["needs_input_shape"] = str(error)
            export_model(weights, input_shape=[1, 3, side, side], **options)
        result["passed"].append("export")


def reduce_sizes(config: Config, side: int) -> Config:
    """Set each size of the transforms and the sliding windows to ``side``, in place. Val pads beyond that."""
    blocks = [*config["train_dataset"]["transforms"], *config["val_dataset"]["transforms"]]
    for block in [*blocks, config.get("test_config", {})]:
        block_side = side + 32 if block.get("type") == "Padding" else side
        block |= {key: [block_side, block_side] for key in SIZE_KEYS if key in block}
        block |= {key: side for key in SIDE_KEYS if key in block}
    for _, loss in iterate_components(config["loss"]):
        loss |= {key: side for key in ("min_kept", "min_K") if key in loss}
    return config


def write_dataset(root: Path, class_count: int, side: int) -> None:
    write_sample_dataset(root, train=2, val=1, size=(side, side))
    for path in (root / "labels").iterdir():
        write_mask(path, read_mask(path, len(CLASS_NAMES)) % min(class_count, 255), make_palette(class_count))
    (root / "labels.txt").write_text("".join(f"class_{index}\n" for index in range(class_count)), encoding="utf-8")


def record_stages(function: Stage, path: Path, result: Result) -> Result:
    """Call ``function``, and return ``result`` with the stages that passed, any error and the CPU time."""
    try:
        function(path, result)
    except (Exception, SystemExit) as error:  # ViT-Adapter calls exit() if its custom operator is missing.
        result["error"] = " ".join(f"{type(error).__name__}: {error}".split())
        result["traceback"] = traceback.format_exc()
    return result | {"cpu_seconds": round(time.process_time(), 1)}


def run_in_child(function: Stage, path: Path, result: Result) -> Result:
    """Run ``record_stages`` in a forked process, which frees its memory and may crash."""
    with ProcessPoolExecutor(1, FORK) as executor:
        try:
            return executor.submit(record_stages, function, path, result).result()
        except BrokenProcessPool:
            return result | {"error": "The process crashed."}


def list_configs(directory: Path) -> list[str]:
    """Return the YAML files outside ``_base_``, relative to ``directory``."""
    paths = (path.relative_to(directory) for path in sorted(directory.rglob("*.y*ml")))
    return [path.as_posix() for path in paths if "_base_" not in path.parts]


def select_representatives(results: dict[str, Result]) -> list[str]:
    """Return the config with the fewest parameters of each combination: each model type first, by size."""
    built = [result for result in results.values() if "build" in result["passed"]]
    by_combination: dict[str, str] = {}
    by_model: dict[str, str] = {}
    for result in sorted(built, key=lambda result: (result["parameters"], result["config"])):
        by_combination.setdefault(result["combination"], result["config"])
        by_model.setdefault(result["combination"].split()[0], result["config"])
    return list(dict.fromkeys([*by_model.values(), *by_combination.values()]))


def print_summary(results: dict[str, Result]) -> None:
    for name, result in results.items():
        if "error" in result:
            print(f"{name}: {STAGES[len(result['passed'])]} failed: {result['error'][:300]}")
        elif "needs_input_shape" in result:
            print(f"{name}: exports only with `input_shape`")
    for index, stage in enumerate(STAGES):
        passed_count = sum(stage in result["passed"] for result in results.values())
        failed_count = sum("error" in result and len(result["passed"]) == index for result in results.values())
        print(f"{stage}: {passed_count} of {passed_count + failed_count} tried")
    for stage, verb in (("val", "train and evaluate"), ("export", "train, evaluate and export")):
        working = {result["combination"] for result in results.values() if stage in result["passed"]}
        count = sum("error" not in result and result["combination"] in working for result in results.values())
        print(f"{count} of {len(results)} configs {verb}, themselves or through a config of their combination.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directory", type=Path, help="such as PaddleSeg/configs")
    parser.add_argument("--results", type=Path, default=Path("output/paddleseg_configs.jsonl"))
    parser.add_argument("--format", choices=("paddle", "onnx"), default="paddle", help="of the exports")
    parser.add_argument("--last_stage", choices=STAGES[1:], default="export")
    parser.add_argument("--side", type=int, default=64, help="of the frames and the crops, in pixels")
    parser.add_argument("--all", action="store_true", help="run every config, not one of each combination")
    parser.add_argument("--match", default="", help="run only the configs whose path matches this regular expression")
    parser.add_argument("--workers", type=int, default=1, help="the number of configs that run at once")
    parser.add_argument("--retry", action="store_true", help="run the configs that failed again")
    args = parser.parse_args()
    logging.getLogger(paddleseg_ext.__name__).setLevel(logging.ERROR)

    gc.freeze()  # Or each child scans, and so copies, the imported modules.
    args.results.parent.mkdir(parents=True, exist_ok=True)
    args.results.touch()
    results = {result["config"]: result for result in map(json.loads, args.results.read_text().splitlines())}

    def run_configs(function: Stage, pending: list[Result]) -> None:
        with ProcessPoolExecutor(args.workers, FORK) as executor:
            futures = [
                executor.submit(run_in_child, function, args.directory / result["config"], result)
                for result in pending
                if re.search(args.match, result["config"])
            ]
            for future in as_completed(futures):
                result = future.result()
                results[result["config"]] = result
                with args.results.open("a") as stream:
                    stream.write(json.dumps(result) + "\n")

    completed = {name for name, result in results.items() if not (args.retry and "error" in result)}
    names = [name for name in list_configs(args.directory) if name not in completed]
    run_configs(build_config, [{"config": name, "passed": []} for name in names])
    selected = [results[name] for name in (list(results) if args.all else select_representatives(results))]
    pending = [result for result in selected if args.last_stage not in result["passed"] and "error" not in result]
    run_configs(partial(run_config, export_format=args.format, last_stage=args.last_stage, side=args.side), pending)
    print_summary(results)


if __name__ == "__main__":
    main()
