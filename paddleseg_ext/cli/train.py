"""``train``: train a model into a run directory."""

import argparse
import os
import shlex
import subprocess
from pathlib import Path
from typing import TYPE_CHECKING

import paddleseg_ext
from paddleseg_ext.cli.arguments import (
    add_bit_depth_argument,
    add_config_arguments,
    add_unsupported_arguments,
    parse_non_negative_int,
    parse_positive_float,
    parse_positive_int,
    reject_unsupported_arguments,
)

if TYPE_CHECKING:
    from paddleseg_ext.training.result import TrainingResult


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser)
    parser.add_argument("--save_dir", type=Path, help="the run directory (default: output/CONFIG)")
    parser.add_argument("--resume_model", type=Path, metavar="RUN", help="continue this run from its newest checkpoint")
    parser.add_argument("--seed", type=parse_non_negative_int, help="default: 0")
    parser.add_argument(
        "--unlabelled_data", nargs="+", type=Path, metavar="PATH", help="videos and images for a teacher to label"
    )
    parser.add_argument(
        "--teacher", metavar="RUN|CONFIG", help="default with --unlabelled_data: quick/accurate, trained first"
    )
    add_training_arguments(parser)


def add_training_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the flags that ``experiment`` passes on to each of its runs."""
    recipe_group = parser.add_argument_group("recipe")
    add_bit_depth_argument(recipe_group)
    add_recipe = recipe_group.add_argument
    add_recipe("--data", metavar="DIR", help="use this dataset, and take the classes from it")
    add_recipe("--sample", action="store_true", default=None, help="a short run on generated scenes, with no download")
    add_recipe(
        "--pretrained", metavar="PATH|none", help="backbone weights (a file or timm/NAME), or a run to fine-tune"
    )
    add_recipe("--iters", type=parse_positive_int)
    add_recipe("--epochs", type=parse_positive_float, help="passes over the training split, in place of --iters")
    add_recipe("--batch_size", type=parse_positive_int, help="for each process")
    add_recipe("--learning_rate", type=parse_positive_float)
    add_recipe("--crop_size", nargs=2, type=parse_positive_int, metavar=("W", "H"))
    add_recipe("--use_ema", action="store_true", default=None, help="evaluate a moving average of the weights")

    add_option = parser.add_argument_group("options, which may change on resuming").add_argument
    add_option(
        "--save_interval", type=parse_positive_int, help="default: a fifth of the run, from 200 to 1000 iterations"
    )
    add_option("--log_iters", type=parse_positive_int, help="default: 10")
    add_option("--keep_checkpoint_max", type=parse_non_negative_int, help="default: 5; 0 keeps all")
    add_option(
        "--early_stop_intervals", type=parse_positive_int, help="stop after this many evaluations without improvement"
    )
    add_option("--do_eval", action=argparse.BooleanOptionalAction, help="evaluate each checkpoint (default: on)")
    add_option("--use_vdl", action=argparse.BooleanOptionalAction, help="write VisualDL logs (default: on)")
    add_option(
        "--num_workers",
        type=parse_non_negative_int,
        help="processes that load data (default: 0 on a CPU, up to 8 on a GPU)",
    )
    add_option("--precision", choices=["fp32", "fp16"], help="fp16 is AMP")
    add_option("--amp_level", choices=["O1", "O2"])
    add_option("--profiler_options", help="as in PaddleSeg")
    add_option("--to_static_training", action="store_true", default=None, help="as in PaddleSeg")
    add_option(
        "--repeats",
        type=parse_positive_int,
        help="accepted for compatibility with PaddleSeg; it has no effect",
    )
    add_unsupported_arguments(parser)


def run(args: argparse.Namespace) -> int:
    from paddleseg_ext.training.result import TrainingInterrupted

    reject_unsupported_arguments(args)
    vars(args).pop("repeats")
    exit_status = 0
    try:
        result = paddleseg_ext.train(**vars(args))
    except TrainingInterrupted as interruption:
        result = interruption.result
        exit_status = 128 + interruption.signal_number
    if result.rank > 0:
        return 0
    import_flags = [word for path in args.imports for word in ("--import", str(path))]
    if not result.finished:
        print(f"Stopped and saved at iter {result.step}. To resume:")
        print(f"  {_format_command('train', '--resume_model', str(result.directory), *import_flags)}")
        return exit_status
    _print_summary(result, import_flags)
    return 0


def _print_summary(result: "TrainingResult", import_flags: list[str]) -> None:
    if result.metrics is not None:
        print(f"\nThe best model on val:\n{result.metrics.format_summary()}")
    report = result.directory / "report.html"
    if report.is_file():
        print(f"Report: {report}")
    if result.best_step is None:
        print(f"Finished at iter {result.step}; the last weights are kept. Next:")
    else:
        print(f"Finished at iter {result.step}; best_model is that of iter {result.best_step}. Next:")
    model_flags = ["--model_path", str(result.directory), *import_flags]
    image_flags = ["--image_path", "IMAGES"]
    if result.requires_second_path:
        image_flags += ["--second_path", "SECOND_IMAGES"]
    print(f"  {_format_command('predict', *model_flags, *image_flags)}")
    print(f"  {_format_command('export', *model_flags, '--format', 'onnx')}")


def _format_command(*arguments: str) -> str:
    """Return a ``paddleseg-ext`` command line, quoted for the platform's shell."""
    command = ["paddleseg-ext", *arguments]
    return subprocess.list2cmdline(command) if os.name == "nt" else shlex.join(command)
