"""The values that the quick configs derive from the dataset and the machine's speed."""

import shutil
from types import SimpleNamespace

import pytest
from helpers.training_fixtures import TINY_CONFIG
from PIL import Image

import paddleseg_ext.plugin  # noqa: F401  isort: skip
from paddleseg_ext.data.layouts import Sample
from paddleseg_ext.data.sample import write_sample_dataset
from paddleseg_ext.data.specification import DatasetSpecification
from paddleseg_ext.training import loader_resources, loop, time_limit
from paddleseg_ext.training.config.accessors import get_specification
from paddleseg_ext.training.config.fitting import fit_to_data
from paddleseg_ext.training.config.load import UserKeys, load_config
from paddleseg_ext.training.config.pretrained import apply_pretrained
from paddleseg_ext.training.trained_model import load_trained
from paddleseg_ext.utils.errors import UserError
from paddleseg_ext.utils.files import read_yaml

CROP = {"type": "RandomScaleCrop", "crop_size": [256, 192], "min_scale": 0.75, "max_scale": 1.5}


def fit_config(tmp_path, size, *, user_keys=()):
    Image.new("1", size).save(tmp_path / "frame.png")
    config = load_config("quick/rural") | {"batch_size": 4, "fit_to_data": {"frame_pixels": 120_000}}
    config["train_dataset"]["transforms"][0] = dict(CROP)
    samples = [Sample(image=tmp_path / "frame.png", mask=tmp_path / "unread.png")]
    config = fit_to_data(config, samples, UserKeys(frozenset(user_keys)))
    crop = config["train_dataset"]["transforms"][0]
    return config, crop, get_specification(config).preprocess.get_input_size(*size)


@pytest.mark.parametrize(
    ("size", "expected_size", "crop_size", "batch"),
    [
        ((352, 288), (352, 288), [256, 192], 4),
        ((97, 65), (97, 65), [96, 64], 32),
        ((480, 360), (400, 300), [256, 192], 4),
        ((4000, 3000), (400, 300), [256, 192], 4),
        ((768, 20_000), (192, 5000), [192, 192], 5),
    ],
)
def test_training_scale_range_is_relative_to_input_size(tmp_path, size, expected_size, crop_size, batch):
    config, crop, input_size = fit_config(tmp_path, size)
    assert (input_size, crop["crop_size"], config["batch_size"]) == (expected_size, crop_size, batch)
    short_side = min(config["train_dataset"]["frame_size"])
    assert short_side <= min(size)
    assert [short_side * crop[key] / min(expected_size) for key in ("min_scale", "max_scale")] == pytest.approx(
        [0.75, 1.5], abs=0.01
    )


def test_user_keys_override_fitted_values(tmp_path):
    config, crop, _ = fit_config(tmp_path, (97, 65), user_keys=["batch_size"])
    assert (crop["crop_size"], config["batch_size"]) == ([96, 64], 4)
    config, crop, _ = fit_config(tmp_path, (97, 65), user_keys=["crop_size"])
    assert (crop["crop_size"], config["batch_size"]) == ([256, 192], 4)


def test_shipped_config_inherits_input_size_from_run(train, run, tmp_path):
    flags = ["--config", "quick/rural", "--pretrained", "none", "--iters", 1, "--crop_size", 64, 48]
    assert train(*flags, "--opts", "fit_to_data.frame_pixels=5000") == 0
    input_size = load_trained(run).preprocess.scale.size
    assert max(input_size) < 100
    assert load_trained(run / "best_model" / "model.pdparams", "quick/rural").preprocess.scale.size == input_size
    standalone_weights = shutil.copy(run / "best_model" / "model.pdparams", tmp_path)
    with pytest.raises(UserError, match="is outside its run directory"):
        load_trained(tmp_path / standalone_weights, "quick/rural")
    assert load_trained(tmp_path / standalone_weights, str(run / "config.yml")).preprocess.scale.size == input_size


@pytest.mark.parametrize("channels", [3, 4])
def test_rgb_model_warns_of_unused_second_sensor(train, tmp_path, capsys, channels):
    write_sample_dataset(tmp_path / "scenes", channels=channels, train=2, val=1, size=(64, 64))
    assert train("--data", tmp_path / "scenes", "--iters", 1) == 0
    assert ("reads RGB alone" in capsys.readouterr().out) == (channels == 4)


def test_random_weights_are_not_frozen():
    config, _ = apply_pretrained(load_config("quick/rural"), "none", UserKeys())
    assert config["model"]["backbone"] == {"type": "TimmMobileNetV3Large", "pretrained": None}


def test_mistyped_run_directory_is_not_downloaded():
    with pytest.raises(UserError, match="frist does not exist"):
        apply_pretrained(load_config("quick/rural"), "output/frist", UserKeys())


@pytest.fixture
def train_timed(train, run, monkeypatch):
    """Trains with ``max_minutes: 1`` on a fake clock, which each step and each frame read advance by given seconds."""
    config = run.with_name("timed.yml")
    config.write_text(f"_base_: {TINY_CONFIG}\nmax_minutes: 1")
    clock = SimpleNamespace(now=0, perf_counter=lambda: clock.now)
    monkeypatch.setattr(time_limit, "time", clock)
    monkeypatch.setattr(time_limit, "count_available_cores", lambda: 1)

    def add_delay(seconds, owner, name):
        method = getattr(owner, name)

        def call_with_delay(*args):
            clock.now += seconds
            return method(*args)

        monkeypatch.setattr(owner, name, call_with_delay)

    def train_timed(*flags, step, read=0):
        add_delay(step, loop._HookedModel, "forward")
        add_delay(read, DatasetSpecification, "read_sample")
        assert train("--no-do_eval", "--config", config, *flags) == 0
        return read_yaml(run / "config.yml"), clock.now

    return train_timed


@pytest.mark.parametrize(("seconds", "flags", "iters"), [(11, [], 5), (1, [], 12), (11, ["--iters", 7], 7)])
def test_time_limit_shortens_schedule(train_timed, run, capsys, seconds, flags, iters):
    config, _ = train_timed(*flags, step=seconds)
    assert config["iters"] == iters
    assert "max_minutes" not in config
    assert (run / f"iter_{iters}").is_dir()
    assert ("iterations fit into" in capsys.readouterr().out) == (iters == 5)


@pytest.mark.parametrize("cache_bytes", [1, 1 << 30])
def test_time_limit_accounts_for_slow_reads(train_timed, tmp_path, monkeypatch, cache_bytes):
    write_sample_dataset(tmp_path / "scenes", channels=3, train=20, val=1, size=(64, 64))
    monkeypatch.setattr(loader_resources, "_MAX_CACHE_BYTES", cache_bytes)
    opts = ["--opts", "iters=1000", "max_minutes=1", "batch_size=4", "train_dataset.rare_frames=0.25"]
    _, seconds = train_timed("--data", tmp_path / "scenes", *opts, step=0.5, read=0.5)
    assert 40 < seconds < 70  # Timing the machine, and what the loader reads ahead, come on top of the minute.


def test_time_measurement_does_not_change_weights(train, run, tmp_path):
    assert train("--opts", "max_minutes=1000") == 0
    assert train("--save_dir", tmp_path / "untimed") == 0
    first, second = (load_trained(root).model.state_dict() for root in (run, tmp_path / "untimed"))
    assert all((first[key] == second[key]).all() for key in first)
