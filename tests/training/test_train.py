"""The behavior and the output files of the ``train`` command."""

import shutil

import numpy as np
import pytest
from helpers.training_fixtures import TINY_CONFIG
from PIL import Image
from sklearn.metrics import confusion_matrix

import paddleseg_ext.plugin  # noqa: F401  isort: skip
import paddle
from visualdl import LogReader

from paddleseg_ext.cli import main
from paddleseg_ext.data.layouts import open_dataset
from paddleseg_ext.data.sample import CLASS_NAMES, write_sample_dataset
from paddleseg_ext.models.weights import read_weights
from paddleseg_ext.training.config.crop_limit import limit_crop
from paddleseg_ext.training.config.load import UserKeys
from paddleseg_ext.training.paddle_segmenter import PaddleSegmenter
from paddleseg_ext.utils.files import read_json, read_yaml


@pytest.mark.both_paddles
def test_run_directory_contents(train, run, capsys):
    assert train("--save_interval", 3, "--keep_checkpoint_max", 2, "--log_iters", 4) == 0
    output = capsys.readouterr().out
    assert "Device: " in output
    assert "iter 8/12  loss" in output
    assert all(name in output for name in CLASS_NAMES)
    assert sorted(path.name for path in run.glob("iter_*")) == ["iter_12", "iter_9"]
    assert read_json(run / "run.json")["format_version"] == 2
    config = read_yaml(run / "config.yml")
    assert config["model"]["num_classes"] == 6
    assert config["train_dataset"]["class_names"] == list(CLASS_NAMES)

    log = LogReader(file_path=str(next(run.glob("vdlrecords*"))))
    assert [point.id for point in log.get_data("scalar", "Train/loss")] == [4, 8, 12]
    best = max(point.value for point in log.get_data("scalar", "Evaluate/mIoU"))
    assert read_json(run / "metrics.json")["miou"] == pytest.approx(best)
    assert log.get_tags()["image"]
    assert len(list((run / "predictions").glob("*.jpg"))) == 4
    assert "classifier.weight" in paddle.load(str(run / "best_model" / "model.pdparams"))


@pytest.mark.both_paddles
def test_val_matches_training_metrics_and_predicted_masks(trained_run, sample_data, tmp_path):
    assert main(["val", "--model_path", str(trained_run), "--save_dir", str(tmp_path)]) == 0
    metrics = read_json(tmp_path / "metrics.json")
    assert metrics["confusion"] == read_json(trained_run / "metrics.json")["confusion"]
    assert metrics["miou"] > 0.2

    images = sample_data / "images"
    assert (
        main(["predict", "--model_path", str(trained_run), "--image_path", str(images), "--save_dir", str(tmp_path)])
        == 0
    )
    ground_truth, predicted = (
        np.ravel([Image.open(path) for path in sorted(directory.glob("val_*.png"))])
        for directory in (sample_data / "labels", tmp_path / "pseudo_color_prediction")
    )
    # val runs the frames as one batch, whose float rounding can break a near tie differently.
    np.testing.assert_allclose(metrics["confusion"], confusion_matrix(ground_truth, predicted, labels=range(6)), atol=2)


def test_val_accepts_standalone_weights_with_config_and_only_val_split(trained_run, sample_data, tmp_path, capsys):
    weights = shutil.copy(trained_run / "best_model" / "model.pdparams", tmp_path)
    data = shutil.copytree(sample_data, tmp_path / "data", ignore=shutil.ignore_patterns("train*"))
    flags = ["val", "--model_path", weights, "--save_dir", str(tmp_path)]
    assert main(flags) == 1
    assert "--config" in capsys.readouterr().err
    assert main([*flags, "--config", "rural_ppliteseg_sp_ca"]) == 1
    assert "--data" in capsys.readouterr().err
    assert main([*flags, "--config", "rural_ppliteseg_sp_ca", "--opts", "scale_mode=null"]) == 1
    assert "do not fit" in capsys.readouterr().err
    assert main([*flags, "--config", "rural_ppliteseg_sp_ca", "--data", str(data)]) == 0
    assert read_json(tmp_path / "metrics.json")["miou"] == read_json(trained_run / "metrics.json")["miou"]


def test_val_rejects_different_classes(trained_run, sample_data, tmp_path, capsys):
    data = shutil.copytree(sample_data, tmp_path / "data")
    (data / "labels.txt").write_text("\n".join(reversed(CLASS_NAMES)), encoding="utf-8")
    assert main(["val", "--model_path", str(trained_run), "--data", str(data)]) == 1
    assert "id 0 is 'person' in the dataset and 'field' in the model" in capsys.readouterr().err


def test_sample_runs_use_numbered_directories(with_tiny, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    flags = ["--config", TINY_CONFIG, "--sample", "--iters", 2]
    assert with_tiny("train", *flags) == 0
    assert "generated" in capsys.readouterr().out
    before = {path: path.stat().st_mtime_ns for path in (tmp_path / "output" / "tiny-sample-1").rglob("*")}
    assert with_tiny("train", *flags) == 0
    assert before == {path: path.stat().st_mtime_ns for path in (tmp_path / "output" / "tiny-sample-1").rglob("*")}
    moved = (tmp_path / "output" / "tiny-sample-2").rename(tmp_path / "moved")
    assert with_tiny("val", "--model_path", moved) == 0
    assert (moved / "val" / "metrics.json").is_file()


def test_missing_dataset_error_lists_alternatives(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["train", "--config", "rural_ppliteseg_sp_ca"]) == 1
    error = capsys.readouterr().err
    assert all(alternative in error for alternative in ("--sample", "--data", "datasets/rural"))
    assert not list(tmp_path.iterdir())


def test_dataset_error_stops_run_before_first_step(train, sample_data, run, tmp_path, capsys):
    data = shutil.copytree(sample_data, tmp_path / "data")
    Image.new("L", (128, 96), 77).save(data / "labels" / "val_003.png")
    assert train("--data", data) == 1
    error = capsys.readouterr().err
    assert "val_003.png" in error
    assert "77" in error
    assert not (run / "run.json").exists()


def test_epochs_with_batch_larger_than_dataset(train, run):
    assert train("--batch_size", 20, "--epochs", 5) == 0
    assert read_yaml(run / "config.yml")["iters"] == 3
    assert (run / "iter_3").is_dir()


@pytest.mark.both_paddles
@pytest.mark.parametrize(
    "flags", [["--num_workers", 2], ["--precision", "fp16", "--amp_level", "O2"], ["--to_static_training"]]
)
def test_execution_options_do_not_change_weights(train, run, tmp_path, flags):
    if flags[0] == "--precision" and paddle.device.is_compiled_with_cuda():
        pytest.skip("on a GPU, AMP changes the rounding")
    assert train("--save_dir", tmp_path / "plain") == 0
    assert train(*flags) == 0
    plain, actual = (read_weights(directory / "iter_12" / "model.pdparams") for directory in (tmp_path / "plain", run))
    np.testing.assert_allclose(actual["classifier.weight"], plain["classifier.weight"], atol=1e-4)


def test_early_stopping(train, run):
    assert train("--iters", 200, "--save_interval", 1, "--early_stop_intervals", 2) == 0
    last_step = max(int(path.name.removeprefix("iter_")) for path in run.glob("iter_*"))
    assert last_step == read_json(run / "metrics.json")["iter"] + 2 < 200


def test_ema_matches_formula_and_is_saved_as_best_model(train, run):
    assert train("--use_ema", "--iters", 7, "--save_interval", 1) == 0
    previous_average, average, current = (
        read_weights(run / name)["classifier.weight"]
        for name in ("iter_6/ema_model.pdparams", "iter_7/ema_model.pdparams", "iter_7/model.pdparams")
    )
    np.testing.assert_allclose(average, 8 / 17 * previous_average + 9 / 17 * current, atol=1e-6)
    best = run / f"iter_{read_json(run / 'metrics.json')['iter']}" / "ema_model.pdparams"
    assert (run / "best_model" / "model.pdparams").read_bytes() == best.read_bytes()


@pytest.mark.parametrize("names", [CLASS_NAMES, CLASS_NAMES[::-1], (*CLASS_NAMES, "cow")])
def test_fine_tuning_reinitializes_only_class_dependent_layers(train, run, sample_data, tmp_path, capsys, names):
    data = shutil.copytree(sample_data, tmp_path / "data")
    (data / "labels.txt").write_text("\n".join(names), encoding="utf-8")
    assert train("--save_dir", tmp_path / "first") == 0
    zero_rate_flags = ["--iters", 1, "--opts", "lr_scheduler.warmup_start_lr=0"]
    assert train("--data", data, "--pretrained", tmp_path / "first", *zero_rate_flags) == 0
    assert f"Reinitialized layers: {'none' if names == CLASS_NAMES else 'classifier'}." in capsys.readouterr().out
    first, tuned = (
        read_weights(directory / "best_model" / "model.pdparams") for directory in (tmp_path / "first", run)
    )
    assert np.array_equal(first["body.0.weight"], tuned["body.0.weight"])
    assert np.array_equal(first["classifier.weight"], tuned["classifier.weight"][:6]) == (names == CLASS_NAMES)


def test_second_sensor_range_is_stored_with_run(train, with_tiny, run, tmp_path):
    data = tmp_path / "pairs"
    write_sample_dataset(data, channels=4, train=6, val=2, size=(64, 48))
    for path in (data / "thermal").iterdir():
        Image.fromarray(np.asarray(Image.open(path)).astype(np.uint16) + 7000).save(path)
    assert train("--data", data, "--opts", "train_dataset.img_channels=4", "val_dataset.img_channels=4") == 0
    low, high = read_yaml(run / "config.yml")["val_dataset"]["second_range"]
    assert 7000 <= low < 7030
    assert 7200 < high <= 7255
    (data / "train.txt").unlink()
    assert with_tiny("val", "--model_path", run, "--data", data) == 0
    assert read_json(run / "val" / "metrics.json")["confusion"] == read_json(run / "metrics.json")["confusion"]


def test_each_val_frame_is_segmented_once_and_resume_writes_same_report(train, run, monkeypatch):
    calls = []
    iterate_labels = PaddleSegmenter.iterate_labels

    def record_frames(self, frames):
        return iterate_labels(self, (calls.append(1) or frame for frame in frames))

    monkeypatch.setattr(PaddleSegmenter, "iterate_labels", record_frames)
    assert train("--save_interval", 6) == 0
    assert len(calls) == 2 * 4
    metrics = read_json(run / "metrics.json")
    page = (run / "report.html").read_bytes()
    (run / "report.html").unlink()
    assert train("--resume_model", run) == 0
    assert read_json(run / "metrics.json") == metrics
    assert (run / "report.html").read_bytes() == page


def test_crop_is_limited_to_scaled_frame_size(sample_data):
    samples = open_dataset(sample_data).get_split("train")  # 128×96
    for requested, expected, min_kept in (([1024, 128], [256, 128], 250), ([200, 150], [200, 150], 1000)):
        step = {"type": "RandomScaleCrop", "crop_size": requested, "max_scale": 2}
        loss = {"type": "A", "min_kept": 1000}
        config = limit_crop({"train_dataset": {"transforms": [step]}, "loss": {"types": [loss]}}, samples, UserKeys())
        assert config["train_dataset"]["transforms"][0]["crop_size"] == expected
        assert config["loss"]["types"][0]["min_kept"] == min_kept
