"""Write a DAFNet run and its logits to the working directory. ``PYTHONPATH`` must name a checkout of commit adc88e0."""

import shutil
from pathlib import Path

import numpy as np
from paddleseg_ext.training.trained import load_trained

from paddleseg_ext.cli import main

import paddle  # isort: skip

TRAIN_COMMAND = (
    "train --config rail_dafnet --sample --iters 30 --crop_size 64 48 --save_dir /tmp/dafnet --no-use_vdl "
    "--opts model.channels=[4,4,4,4]"
)

if __name__ == "__main__":
    main(TRAIN_COMMAND.split())
    Path("run/best_model").mkdir(parents=True)
    for name in ("config.yml", "run.json", "best_model/model.pdparams"):
        shutil.copy(Path("/tmp/dafnet", name), Path("run", name))
    images = np.random.RandomState(0).uniform(-1, 1, (1, 4, 112, 400)).astype(np.float32)
    np.save("logits.npy", load_trained(Path("run")).model(paddle.to_tensor(images))[0].numpy()[..., ::7, ::7])
