"""The ``frames`` command."""

import argparse
from pathlib import Path

import paddleseg_ext
from paddleseg_ext.cli.arguments import parse_positive_int


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    paths_help = "videos or directories of frames; name a pair as in drive_rgb.mp4 drive_thermal.mp4"
    add("paths", type=Path, nargs="+", metavar="VIDEO", help=paths_help)
    add("--pick", type=parse_positive_int, required=True, metavar="N", help="the number of frames")
    add("--save_dir", type=Path, metavar="DIR", help="a new directory (default: output/frames, output/frames-2, ...)")
    add("--rig", type=Path, metavar="FILE", help="the rig.yaml whose time offset pairs two videos")
    pretrained_help = "a copy of MobileNetV3-Large's model.safetensors (default: downloaded)"
    add("--pretrained", default=argparse.SUPPRESS, metavar="FILE", help=pretrained_help)
    add("--device", help="cpu, gpu or gpu:N (default: the GPU if there is one)")


def run(args: argparse.Namespace) -> None:
    result = paddleseg_ext.select_frames(**vars(args))
    noun = "frame" if len(result.frames) == 1 else "frames"
    print(f"Wrote {len(result.frames)} {noun} to {result.directory}")
