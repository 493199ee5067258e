import os
import signal
from pathlib import Path

import numpy  # noqa: F401  Paddle 2.6.2 crashes unless NumPy loads first.
import pytest
from hypothesis import settings

pytest_plugins = ["helpers.export_fixtures", "helpers.region_fixtures", "helpers.training_fixtures"]

if "PYTEST_XDIST_WORKER" in os.environ:  # The workers share the cores.
    os.environ.setdefault("OMP_NUM_THREADS", "1")

signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits an ignored SIGINT.

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    """Hide the GPUs unless ``-m gpu`` asks for them: the other tests expect the CPU."""
    if "gpu" not in config.option.markexpr:
        os.environ["CUDA_VISIBLE_DEVICES"] = "-1"


@pytest.fixture(scope="session")
def real_data():
    """The folder of real datasets. Tests that use it carry the ``real_data`` marker."""
    folder = Path(os.environ.get("PADDLESEG_EXT_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip(f"no real data in {folder}; set PADDLESEG_EXT_DATA")
    return folder


@pytest.fixture(scope="session")
def sample_data(tmp_path_factory):
    """A small RGB dataset of generated scenes in the list layout. Do not change it."""
    from paddleseg_ext.data.sample import write_sample_dataset

    root = tmp_path_factory.mktemp("scenes") / "data"
    write_sample_dataset(root, train=12, val=4, size=(128, 96))
    return root


@pytest.fixture(scope="session")
def trained_run(tmp_path_factory, sample_data):
    """The run folder of the rural model after 40 steps on ``sample_data``. Do not change its checkpoints."""
    pytest.importorskip("paddleseg_ext.plugin")
    from paddleseg_ext.cli import main

    run = tmp_path_factory.mktemp("trained") / "run"
    flags = "--config rural_ppliteseg_sp_ca --pretrained none --iters 40 --learning_rate 0.02 --crop_size 96 64"
    assert main(["train", *flags.split(), "--data", str(sample_data), "--save_dir", str(run)]) == 0
    return run
