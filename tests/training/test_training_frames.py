"""No model is scored on frames that it was trained on, and rare classes do not choose ``best_model``."""

import shutil

import pytest

import paddleseg_ext.plugin  # noqa: F401  isort: skip
from paddleseg_ext.training.callbacks.validation import compute_selection_score
from paddleseg_ext.utils.files import read_json


@pytest.fixture
def data(sample_data, tmp_path):
    return shutil.copytree(sample_data, tmp_path / "data")


def read_list(data, split):
    return (data / f"{split}.txt").read_text().splitlines(keepends=True)


@pytest.mark.parametrize("use_export", [False, True])
def test_val_excludes_renamed_training_frames(train, with_tiny, run, data, tmp_path, capsys, use_export):
    assert train("--data", data) == 0
    model_path = run
    if use_export:
        model_path = tmp_path / "export"
        assert with_tiny("export", "--model_path", run, "--format", "onnx", "--save_dir", model_path) == 0
    shutil.copy(data / "images/train_000.jpg", data / "images/renamed.jpg")
    training_lines = ["images/renamed.jpg labels/train_000.png\n", *read_list(data, "train")[1:3]]
    (data / "test.txt").write_text("".join(training_lines + read_list(data, "val")))
    assert with_tiny("val", "--model_path", model_path, "--split", "test") == 0
    metrics = read_json(model_path / "test/metrics.json")
    assert (metrics["data"]["frames"], metrics["data"]["excluded_training_frames"]) == (4, 3)
    assert metrics["miou"] == pytest.approx(read_json(run / "metrics.json")["miou"], abs=1e-3)

    (data / "test.txt").write_text("".join(training_lines))
    assert with_tiny("val", "--model_path", model_path, "--split", "test") == 1
    assert "trained on all 3 frames" in capsys.readouterr().err
    assert with_tiny("val", "--model_path", model_path, "--split", "train") == 0


def test_frame_in_both_lists_is_not_trained_on(train, run, data, tmp_path):
    assert train("--data", data, "--save_dir", tmp_path / "clean") == 0
    (data / "train.txt").write_text("".join(read_list(data, "train") + read_list(data, "val")[:2]))
    assert train("--data", data) == 0
    assert read_json(run / "metrics.json")["confusion"] == read_json(tmp_path / "clean/metrics.json")["confusion"]
    assert "also in val or test, left out: 2" in (run / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("format_version", [1, 2])
def test_fine_tuned_run_inherits_training_frames(train, run, data, tmp_path, sample_data, format_version):
    assert train("--data", sample_data, "--save_dir", tmp_path / "first") == 0
    if format_version == 1:
        (tmp_path / "first/training_frames.txt").unlink()
    train_lines = read_list(data, "train")
    (data / "train.txt").write_text("".join(train_lines[2:]))
    (data / "val.txt").write_text("".join(read_list(data, "val") + train_lines[:2]))
    assert train("--data", data, "--pretrained", tmp_path / "first") == 0
    assert read_json(run / "metrics.json")["data"]["frames"] == 4
    assert "trained on, left out: 2 of 6" in (run / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("directory", ["images", "labels"])
def test_resume_on_changed_data_is_rejected(train, with_tiny, run, data, capsys, directory):
    assert train("--data", data, "--save_interval", 6) == 0
    shutil.rmtree(run / "iter_12")
    first, second = sorted((data / directory).glob("train_*"))[:2]
    shutil.copy(first, second)
    assert with_tiny("train", "--resume_model", run) == 1
    assert "--pretrained" in capsys.readouterr().err
    assert not (run / "iter_12").exists()


def make_metrics(*classes):
    return {
        "data": {"frames": 20},
        "classes": [{"iou": iou, "pixels": pixels} for iou, pixels, _ in classes],
        "class_frames": [frame_count for _, _, frame_count in classes],
    }


def test_selection_score_ignores_rare_classes():
    metrics = make_metrics((0.9, 10**6, 20), (0.5, 5000, 6), (1.0, 188, 3), (1.0, 9000, 1), (None, 0, 0))
    assert compute_selection_score(metrics) == pytest.approx(0.7)


def test_background_alone_gives_no_selection_score():
    assert compute_selection_score(make_metrics((0.99, 10**6, 20), (0.5, 188, 3))) is None


def test_summary_names_best_iteration(train, run, capsys):
    assert train("--save_interval", 4) == 0
    assert f"best_model is that of iter {read_json(run / 'metrics.json')['iter']}" in capsys.readouterr().out
