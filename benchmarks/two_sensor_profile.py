"""Where EMFFNet's and DAFNet's time goes on a CPU.

python benchmarks/two_sensor_profile.py step emffnet_r18    # fractions of a training step, by operator and by loss
python benchmarks/two_sensor_profile.py scaling             # DAFNet's time and memory at 784×1344 and ten times that
"""

import argparse
import multiprocessing
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor

import psutil

from paddleseg_ext import plugin
from paddleseg_ext.models.backbones import resnet
from paddleseg_ext.upstream import cpu

import paddle  # isort: skip

CLASSES = 9
MODELS = {
    "emffnet": lambda: plugin.EMFFNet(CLASSES, resnet.TimmResNet152(), resnet.TimmResNet152(in_channels=1)),
    "emffnet_r18": lambda: plugin.EMFFNet(
        CLASSES, resnet.TimmResNet18(), resnet.TimmResNet18(in_channels=1), channels=32
    ),
    "dafnet": lambda: plugin.DAFNet(CLASSES, detail_stages=[4]),
}


def measure_seconds(function: Callable[[], object], repeats: int) -> float:
    """Return the minimum time of ``repeats`` calls."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)


def measure_operator_seconds(function: Callable[[], object]) -> Counter[str]:
    """Return the time of each kind of kernel in one call, forward and backward together."""
    profiler = paddle.profiler.Profiler(targets=[paddle.profiler.ProfilerTarget.CPU], on_trace_ready=lambda _: None)
    with profiler:
        function()
    totals: Counter[str] = Counter()
    events = list(profiler.profiler_result.get_data().values())
    while events:
        event = events.pop()
        if event.name.endswith((" compute", " kernel launch")):
            totals[event.name.split()[0].removesuffix("_grad")] += (event.end_ns - event.start_ns) / 1e9
        else:
            events += event.children_node
    return totals


def profile_step(name: str, batch: int, width: int, height: int) -> None:
    cpu.disable_malloc_trim()
    model = MODELS[name]()
    losses = [plugin.FastLovaszSoftmaxLoss(), plugin.ForegroundLoss(), plugin.BoundaryLoss()]
    if name == "dafnet":
        losses = [plugin.manager.LOSSES["CrossEntropyLoss"]()]
    optimizer = paddle.optimizer.AdamW(parameters=model.parameters())
    x, labels = paddle.randn([batch, 4, height, width]), paddle.randint(0, CLASSES, [batch, height, width])

    def run_step() -> None:
        sum(loss(logits, labels) for loss, logits in zip(losses, model(x), strict=True)).backward()
        optimizer.step()
        optimizer.clear_grad()

    step_seconds = measure_seconds(run_step, 3)
    print(f"{name}, {batch}×{height}×{width}, Paddle {paddle.__version__}: {step_seconds:.2f} s a step")
    for operator, seconds in measure_operator_seconds(run_step).most_common(14):
        print(f"  {operator:32}{seconds / step_seconds:6.1%}")
    for loss, output in zip(losses, model(x), strict=True):
        logits = output.detach()
        logits.stop_gradient = False
        seconds = measure_seconds(lambda loss=loss, logits=logits: loss(logits, labels).backward(), 2)
        print(f"  all of {type(loss).__name__:25}{seconds / step_seconds:6.1%}")


def predict_once(width: int, height: int) -> tuple[float, int]:
    """In a new process: the seconds that a frame takes, and the process's peak memory in bytes."""
    cpu.disable_malloc_trim()
    model = MODELS["dafnet"]()
    model.eval()
    x = paddle.randn([1, 4, height, width])
    with paddle.no_grad():
        seconds = measure_seconds(lambda: model(x)[0].argmax(axis=1), 2)
    if psutil.WINDOWS:
        return seconds, psutil.Process().memory_info().peak_wset
    import resource

    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if psutil.MACOS else 1024)


def profile_scaling() -> None:
    for width, height in ((64, 64), (1344, 784), (4250, 2480)):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            seconds, peak = pool.submit(predict_once, width, height).result()
        print(f"dafnet, {height}×{width}, Paddle {paddle.__version__}: {seconds:.2f} s, peak {peak / 1e9:.2f} GB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)
    step = commands.add_parser("step")
    step.add_argument("models", nargs="+", choices=MODELS)
    step.add_argument("--batch_size", type=int, default=2)
    step.add_argument("--crop_size", type=int, nargs=2, default=(320, 240), metavar=("W", "H"))
    commands.add_parser("scaling")
    args = parser.parse_args()
    if args.command == "scaling":
        profile_scaling()
    else:
        for name in args.models:
            profile_step(name, args.batch_size, *args.crop_size)


if __name__ == "__main__":
    main()
