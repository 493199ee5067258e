"""``experiment``: train a paper's ablations over several seeds, and compare them."""

import argparse
from pathlib import Path

import paddleseg_ext
from paddleseg_ext.cli.arguments import add_import_argument, parse_non_negative_int, reject_unsupported_arguments
from paddleseg_ext.cli.train import add_training_arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paper", choices=["rural", "rural_r18", "emffnet", "emffnet_r18", "dafnet", "duoliteseg"])
    parser.add_argument("--seeds", nargs="+", type=parse_non_negative_int, default=[0, 1, 2], help="default: 0 1 2")
    parser.add_argument("--only", nargs="+", default=[], metavar="CONFIG", help="some of the configs, such as rural_sp")
    parser.add_argument("--add", nargs="+", default=[], metavar="CONFIG", help="further configs, such as your own")
    add_import_argument(parser)
    parser.add_argument("--split", default="val", help="the split on which the runs are compared (default: val)")
    parser.add_argument("--robustness", action="store_true", help="as in `val`; always on for dafnet")
    parser.add_argument("--save_dir", type=Path, help="default: output/experiment-PAPER; repeat the command to resume")
    parser.add_argument("--opts", nargs="+", metavar="KEY=VALUE", help="change config values, such as batch_size=8")
    parser.add_argument("--device", help="cpu, gpu or gpu:N (default: the GPU if there is one)")
    add_training_arguments(parser)


def run(args: argparse.Namespace) -> int:
    from paddleseg_ext.training.result import TrainingInterrupted

    reject_unsupported_arguments(args)
    vars(args).pop("repeats")
    try:
        result = paddleseg_ext.run_experiment(**vars(args))
    except TrainingInterrupted as interruption:
        print(f"Stopped and saved at iter {interruption.result.step}. To resume the experiment, repeat its command.")
        return 128 + interruption.signal_number
    print(f"\n{result.comparison.table}\n\nWrote {result.table_path}")
    return 0
