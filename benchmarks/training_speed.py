"""Time ``train`` and ``val`` beside stock PP-LiteSeg-T, as whole commands, in one run. Linux and macOS.

Give ``--python`` once for each environment, such as one with Paddle 3 and one with 2.6.2.
With ``--configs``, time a training iteration of each of these configs instead.
The device is the GPU if Paddle sees one.
"""

import argparse
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from PIL import Image

from paddleseg_ext.data.layouts import open_dataset
from paddleseg_ext.utils.parallel import count_available_cores

STOCK = str(Path(__file__).with_name("stock_paddleseg.py"))
ITERATION = re.compile(r"^iter \d+/|\[TRAIN\]")
WARM_UP = 2  # Log lines.
STOCK_GPU_WORKERS = 8
ENVIRONMENT_QUERY = "import numpy, paddle; print(paddle.__version__, paddle.get_device().partition(':')[0])"


@dataclass(frozen=True)
class Environment:
    python: str
    version: str
    device: str

    @property
    def log_iters(self) -> int:
        """The iterations between log lines. Each line makes a GPU finish its queue."""
        return 1 if self.device == "cpu" else 20

    def get_schedule_flags(self, iters: int | None) -> list[str]:
        return ["--iters", str(iters or 12 * self.log_iters), "--log_iters", str(self.log_iters)]


def inspect_environment(python: str, device: str | None) -> Environment:
    version, default_device = subprocess.check_output([python, "-c", ENVIRONMENT_QUERY], encoding="utf-8").split()[-2:]
    return Environment(python, version, device or default_device)


@dataclass(frozen=True)
class Timing:
    seconds: float
    peak_mb: float


def measure_command(command: list[str], *, log_iters: int | None) -> Timing:
    """Return an iteration's median time, or without ``log_iters`` the whole time, and the peak resident memory."""
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, encoding="utf-8")
    lines = [(time.perf_counter(), line) for line in process.stdout or ()]
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    if status:
        sys.exit(f"{' '.join(command)} failed:\n{''.join(line for _, line in lines[-20:])}")
    if log_iters:
        ends = [timestamp for timestamp, line in lines if ITERATION.search(line)][WARM_UP - 1 :]
        seconds = statistics.median(later - earlier for earlier, later in pairwise(ends)) / log_iters
    return Timing(seconds, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10))


def write_720p_split(source: Path, target: Path, frames: int) -> None:
    """A val split of ``source``'s val frames, resized to 1280×720."""
    dataset = open_dataset(source)
    samples = dataset.get_split("val")
    target.mkdir()
    for index in range(frames):
        sample = samples[index * len(samples) // frames]
        Image.open(sample.image).convert("RGB").resize((1280, 720)).save(target / f"{index}.jpg", quality=95)
        Image.open(sample.mask).resize((1280, 720), Image.Resampling.NEAREST).save(target / f"{index}.png")
    (target / "val.txt").write_text("".join(f"{i}.jpg {i}.png\n" for i in range(frames)), encoding="utf-8")
    (target / "labels.txt").write_text("\n".join(dataset.class_names or ()), encoding="utf-8")


def compare_with_stock(environment: Environment, ours: list[str], stock: list[str], *, cpu_repairs: bool) -> None:
    device_flags = ["--device", environment.device]
    log_iters = environment.log_iters if ours[0] == "train" else None
    command = [environment.python, "-m", "paddleseg_ext", *ours, *device_flags]
    rows = {"ours": measure_command(command, log_iters=log_iters)}
    cores = count_available_cores()
    if environment.device == "cpu":
        variants = {f"stock, threads={count}": ["--threads", str(count)] for count in sorted({1, cores})}
        if cpu_repairs:
            variants[f"stock with our CPU repairs, threads={cores}"] = ["--threads", str(cores), "--cpu_repairs"]
    else:
        worker_counts = (0, min(cores, STOCK_GPU_WORKERS))
        variants = {f"stock, num_workers={count}": ["--num_workers", str(count)] for count in worker_counts}
    for name, flags in variants.items():
        rows[name] = measure_command([environment.python, STOCK, *stock, *device_flags, *flags], log_iters=log_iters)
    version = f"{environment.version}, {environment.device}"
    for name, timing in rows.items():
        ratio = timing.seconds / rows["ours"].seconds
        print(
            f"| {ours[0]} | {version} | {name} | {timing.seconds:.3f} | {ratio:.2f} | {timing.peak_mb:.0f} |",
            flush=True,
        )


def compare_configs(environment: Environment, configs: list[str], data: Path, iters: int | None) -> None:
    """Print the time of an iteration of each config, with its own crop size, batch size and pretrained weights."""
    print("| Config | Seconds | Time ÷ the first's | Peak MB |\n|---|---|---|---|")
    timings = []
    for config in configs:
        with tempfile.TemporaryDirectory() as directory:
            command = [environment.python, "-m", "paddleseg_ext", "train", "--config", config, "--data", str(data)]
            command += [*environment.get_schedule_flags(iters), "--device", environment.device]
            command += ["--no-do_eval", "--save_dir", directory]
            timings.append(measure_command(command, log_iters=environment.log_iters))
        ratio = timings[-1].seconds / timings[0].seconds
        print(f"| {config} | {timings[-1].seconds:.3f} | {ratio:.2f} | {timings[-1].peak_mb:.0f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="an RGB dataset in the list layout")
    parser.add_argument("--python", action="append", help="default: this interpreter")
    parser.add_argument("--crop_size", nargs=2, default=["320", "256"], metavar=("W", "H"))
    parser.add_argument("--iters", type=int, help="default: 12 on a CPU, 240 on a GPU")
    parser.add_argument("--device", choices=["cpu", "gpu"])
    parser.add_argument("--frames", type=int, default=30, help="for val; 0 skips it")
    parser.add_argument("--cpu_repairs", action="store_true", help="add stock with our MKL and allocator settings")
    parser.add_argument("--configs", nargs="+", help="compare these configs with each other, and not with stock")
    args = parser.parse_args()
    environments = [inspect_environment(python, args.device) for python in args.python or [sys.executable]]
    if args.configs:
        for environment in environments:
            compare_configs(environment, args.configs, args.data, args.iters)
        return

    print("| Work | Paddle | Program | Seconds | Time ÷ ours | Peak MB |\n|---|---|---|---|---|---|")
    recipe = ["--config", "rural_ppliteseg_sp_ca", "--pretrained", "none", "--learning_rate", "0.01", "--no-do_eval"]
    recipe += ["--opts", "scale_mode=null"]  # As in stock, val's frames then run at their own size.
    for environment in environments:
        shared = ["train", "--data", str(args.data), "--crop_size", *args.crop_size]
        shared += environment.get_schedule_flags(args.iters)
        with tempfile.TemporaryDirectory() as directory:
            run, large = Path(directory) / "run", Path(directory) / "720p"
            ours = [*shared, *recipe, "--save_dir", str(run)]
            compare_with_stock(environment, ours, shared, cpu_repairs=args.cpu_repairs)
            if args.frames:
                write_720p_split(args.data, large, args.frames)
                val = ["val", "--data", str(large)]
                compare_with_stock(environment, [*val, "--model_path", str(run)], val, cpu_repairs=args.cpu_repairs)


if __name__ == "__main__":
    main()
