"""Train or score stock PP-LiteSeg-T with PaddleSeg's own losses, transforms, trainer and evaluation.

Only the crashes are repaired. ``training_speed.py`` runs this as its baseline.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import numpy  # noqa: F401  Paddle 2.6.2 crashes unless NumPy loads first.
import yaml


def stock_config(data: Path, crop_size: list[int], iters: int) -> dict[str, Any]:
    """PaddleSeg's Cityscapes recipe for PP-LiteSeg-T, with the rural recipe's scales and optimiser."""
    classes = len((data / "labels.txt").read_text(encoding="utf-8").splitlines())
    dataset = {"type": "Dataset", "dataset_root": str(data), "num_classes": classes}
    augment = [
        {"type": "ResizeStepScaling", "min_scale_factor": 0.5, "max_scale_factor": 2.0, "scale_step_size": 0.25},
        {"type": "RandomPaddingCrop", "crop_size": crop_size},
        {"type": "RandomHorizontalFlip"},
        {"type": "RandomDistort"},
    ]
    normalise = [{"type": "Normalize"}]
    ohem = {"type": "OhemCrossEntropyLoss", "min_kept": 4 * crop_size[0] * crop_size[1] // 16}
    return {
        "batch_size": 4,
        "iters": iters,
        "train_dataset": dataset
        | {"mode": "train", "train_path": str(data / "train.txt"), "transforms": augment + normalise},
        "val_dataset": dataset | {"mode": "val", "val_path": str(data / "val.txt"), "transforms": normalise},
        "optimizer": {"type": "SGD", "momentum": 0.9, "weight_decay": 5e-5},
        "lr_scheduler": {"type": "PolynomialDecay", "learning_rate": 0.01, "end_lr": 0, "power": 0.9},
        "loss": {"types": [ohem], "coef": [1, 1, 1]},
        "model": {
            "type": "PPLiteSeg",
            "num_classes": classes,
            "backbone": {"type": "STDC1"},
            "arm_out_chs": [32, 64, 128],
            "seg_head_inter_chs": [32, 64, 64],
        },
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", choices=["train", "val"])
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--num_workers", type=int, default=0)
    parser.add_argument("--log_iters", type=int, default=1)
    parser.add_argument("--crop_size", nargs=2, type=int, default=[320, 256])
    parser.add_argument("--iters", type=int, default=10)
    parser.add_argument("--cpu_repairs", action="store_true", help="also give stock our MKL and allocator settings")
    args = parser.parse_args()
    if args.cpu_repairs:
        from paddleseg_ext.upstream import cpu

        cpu.use_wide_mkl_kernels()
        cpu.disable_malloc_trim()

    import paddle
    from paddleseg.core import evaluate, train
    from paddleseg.cvlibs import Config, SegBuilder

    from paddleseg_ext.upstream.paddleseg_patches import PATCHES

    for repair in PATCHES:
        repair()
    paddle.set_device(args.device)
    paddle.base.core.set_num_threads(args.threads)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "stock.yml"
        path.write_text(yaml.safe_dump(stock_config(args.data, args.crop_size, args.iters)), encoding="utf-8")
        built = SegBuilder(Config(str(path)))
        if args.work == "val":
            evaluate(built.model, built.val_dataset, num_workers=args.num_workers)
        else:
            settings = {"iters": args.iters, "batch_size": 4, "log_iters": args.log_iters, "save_dir": directory}
            settings["num_workers"] = args.num_workers
            train(built.model, built.train_dataset, optimizer=built.optimizer, losses=built.loss, **settings)


if __name__ == "__main__":
    main()
