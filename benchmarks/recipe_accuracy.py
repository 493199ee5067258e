"""Train a recipe for a fixed time, score its last weights, and print every result in ``--save_dir``. Linux and macOS.

Finished runs are not repeated, and an interrupted one starts again. Arguments after ``--`` go to ``train``. To give a
run one core, start this script under ``taskset``.
"""

import argparse
import json
import os
import resource
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

RESULT_FILE = "benchmark.json"


def run_command(arguments: Sequence[object], checkout: Path | None, log_path: Path) -> None:
    """Run ``paddleseg-ext`` from ``checkout``, or else from the installed package."""
    environment = os.environ | ({"PYTHONPATH": str(checkout.resolve())} if checkout else {})
    command = [sys.executable, "-P", "-m", "paddleseg_ext", *map(str, arguments)]
    with log_path.open("a", encoding="utf-8") as log:
        subprocess.run(command, env=environment, stdout=log, stderr=subprocess.STDOUT, check=True)


def get_child_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure_recipe(options: argparse.Namespace, seed: int) -> None:
    """Train and score one run, unless its result exists."""
    name = options.name or options.config.replace("/", "_")
    budget = f"{options.iters}iters" if options.iters else f"{options.minutes:g}min"
    directory = options.save_dir / f"{options.data.name}-{name}-{budget}-seed{seed}"
    if (directory / RESULT_FILE).exists():
        return
    if directory.exists():
        shutil.rmtree(directory)
    directory.mkdir(parents=True)
    run, log_path = directory / "run", directory / "log.txt"
    arguments = ["train", "--config", options.config, "--data", options.data, "--seed", seed, "--save_dir", run]
    arguments += ["--no-do_eval", "--no-use_vdl", *options.train_arguments]
    length = f"iters={options.iters}" if options.iters else f"max_minutes={options.minutes}"
    arguments += ["--opts", length, *options.opts]
    start_seconds = get_child_cpu_seconds()
    run_command(arguments, options.checkout, log_path)
    minutes = (get_child_cpu_seconds() - start_seconds) / 60
    scores = directory / "scores"
    run_command(
        ["val", "--model_path", run, "--split", options.split, "--save_dir", scores], options.checkout, log_path
    )
    result = {
        "data": options.data.name,
        "split": options.split,
        "recipe": name,
        "seed": seed,
        "iterations": max(int(path.name.removeprefix("iter_")) for path in run.glob("iter_*")),
        "CPU minutes": round(minutes, 1),
        "mIoU": round(100 * json.loads((scores / "metrics.json").read_text(encoding="utf-8"))["miou"], 1),
    }
    (directory / RESULT_FILE).write_text(json.dumps(result), encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config", required=True)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--save_dir", type=Path, default=Path("output/recipe_accuracy"))
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--iters", type=int, help="in place of --minutes, for a machine that is not idle")
    parser.add_argument("--split", default="val")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--name", help="the row's name (default: the config's)")
    parser.add_argument("--checkout", type=Path, help="another commit's working tree, to run in place of this one")
    parser.add_argument("--opts", nargs="+", default=[], metavar="KEY=VALUE")
    parser.add_argument("train_arguments", nargs="*")
    options = parser.parse_args()
    for seed in options.seeds:
        measure_recipe(options, seed)
    for index, path in enumerate(sorted(options.save_dir.glob(f"*/{RESULT_FILE}"))):
        result = json.loads(path.read_text(encoding="utf-8"))
        if index == 0:
            print("|", " | ".join(result), "|\n|" + "---|" * len(result))
        print("|", " | ".join(map(str, result.values())), "|")


if __name__ == "__main__":
    main()
