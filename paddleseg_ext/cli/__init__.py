"""The ``paddleseg-ext`` command.

Each command is a module here with ``add_arguments(parser)`` and ``run(args)``, which calls one function of
the API with the parsed arguments as keywords, prints its result, and returns the exit status or None. The API loads
lazily, so that ``--help`` answers at once.
"""

import argparse
import importlib
import io
import sys
import warnings
from collections.abc import Sequence

from paddleseg_ext import __version__
from paddleseg_ext.cli.install import get_install_advice
from paddleseg_ext.cli.messages import format_parameters_as_flags, log_to_terminal
from paddleseg_ext.utils.errors import UserError

COMMANDS = {
    "train": "Train a model.",
    "val": "Score a checkpoint or an export on a split of a dataset.",
    "predict": "Write masks and overlays for images or a video.",
    "export": "Export a checkpoint for Paddle Inference or as ONNX.",
    "frames": "Write the frames of videos to label first, with no trained model.",
    "convert": "Turn annotations or directories of images and masks into a dataset.",
    "register": "Align a second sensor to the RGB camera, from their own frames.",
    "check": "Read every file of a dataset and report its errors.",
    "compare": "Print a table of runs, with the spread over their seeds.",
    "experiment": "Train a paper's ablations over several seeds, and compare them.",
    "benchmark": "Measure a model's size, latency and memory.",
    "doctor": "Show versions and devices, and what to install.",
    "run": "Run an unmodified PaddleSeg script with the plugin loaded.",
}


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else list(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):  # Help or a class name may be outside the code page.
        sys.stdout.reconfigure(errors="backslashreplace", line_buffering=True)
    parser, flags = build_parser()
    arguments = vars(parser.parse_args(argv))
    run_command, debug = arguments.pop("run"), arguments.pop("debug", False)
    warnings.filterwarnings("ignore", category=SyntaxWarning, module=".*-packages")  # PaddleSeg's.
    try:
        with log_to_terminal(flags):
            return run_command(argparse.Namespace(**arguments)) or 0
    except (UserError, OSError, ImportError) as error:
        message = get_install_advice(error) if isinstance(error, ImportError) else str(error)
        if debug or message is None:
            raise
        print(f"error: {format_parameters_as_flags(message, flags)}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        if debug:
            raise
        return 130


def build_parser() -> tuple[argparse.ArgumentParser, dict[str, str]]:
    """Return the parser, and the flag of each keyword of any command."""
    debug = argparse.ArgumentParser(prog="", add_help=False)
    debug.add_argument("--debug", action="store_true", default=argparse.SUPPRESS, help="show an error's traceback")
    parser = argparse.ArgumentParser(
        prog="paddleseg-ext", description="From labelled frames to an exported model.", parents=[debug]
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    flags: dict[str, str] = {}
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary, parents=[debug])
        module = importlib.import_module(f"paddleseg_ext.cli.{name}")
        module.add_arguments(command)
        command.set_defaults(run=module.run)
        flags |= {action.dest: action.option_strings[0] for action in command._actions if action.option_strings}
    for name in flags.keys() & COMMANDS.keys():  # In a message, `train` is the command.
        del flags[name]
    return parser, flags
