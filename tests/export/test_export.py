import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
import yaml
from helpers.tensorrt_table import find_tensorrt_violations
from PIL import Image

from paddleseg_ext.cli import main


def run_command(command, model, *flags):
    return main([command, "--model_path", *map(str, (model, *flags))])


def evaluate_miou(model, directory):
    assert run_command("val", model, "--save_dir", directory) == 0
    return json.loads((directory / "metrics.json").read_text(encoding="utf-8"))["miou"]


@pytest.fixture(scope="module", params=["onnx", "paddle"])
def export(request, trained_run, tmp_path_factory):
    directory = tmp_path_factory.mktemp("exports") / request.param
    assert run_command("export", trained_run, "--format", request.param, "--save_dir", directory) == 0
    return directory


@pytest.mark.both_paddles
def test_export_passes_self_check_and_matches_checkpoint_miou(export, trained_run, tmp_path):
    stored = yaml.safe_load((export / "deploy.yaml").read_text(encoding="utf-8"))
    first, second = stored["self_check"]["sizes"]
    assert first["size"] == [128, 96]
    assert all(side % 32 for side in second["size"])
    assert min(first["equal_pixels"], second["equal_pixels"]) >= 0.999
    assert len(stored["class_names"]) == len(stored["palette"]) > 2
    assert (export / stored["Deploy"]["model"]).is_file()
    assert evaluate_miou(export, tmp_path / "export") == pytest.approx(
        evaluate_miou(trained_run, tmp_path / "run"), abs=0.0005
    )


def test_exported_files_match_predict_on_plain_runtime(export, trained_run, sample_data, tmp_path):
    image = sample_data / (sample_data / "val.txt").read_text(encoding="utf-8").split()[0]
    assert run_command("predict", trained_run, "--image_path", image, "--save_dir", tmp_path) == 0
    if export.name == "onnx":
        from paddleseg_ext.deploy.backends.onnx_runtime import create_cpu_session

        model = onnx.load(export / "model.onnx")
        operators = {node.op_type for node in model.graph.node}
        assert "BatchNormalization" not in operators
        assert find_tensorrt_violations(model) == []
        assert "scale" not in {tensor.name for tensor in model.graph.initializer}
        labels = create_cpu_session(model).run(None, {"image": np.asarray(Image.open(image))[None]})[0]
    else:
        import paddle
        from paddleseg.deploy.infer import DeployConfig

        deploy = DeployConfig(str(export / "deploy.yaml"))
        config = paddle.inference.Config(deploy.model, deploy.params)
        config.enable_memory_optim()
        predictor = paddle.inference.create_predictor(config)
        predictor.get_input_handle("x").copy_from_cpu(np.array([deploy.transforms({"img": str(image)})["img"]]))
        predictor.run()
        labels = predictor.get_output_handle(predictor.get_output_names()[0]).copy_to_cpu()
    assert labels.dtype == np.int32
    assert np.mean(labels[0] == Image.open(tmp_path / "pseudo_color_prediction" / f"{image.stem}.png")) > 0.999


def test_int8_export_requires_data_when_dataset_is_missing(trained_run, tmp_path, capsys):
    copied_run = tmp_path / "run"
    shutil.copytree(trained_run, copied_run, ignore=shutil.ignore_patterns("iter_*"))
    config = yaml.safe_load((copied_run / "config.yml").read_text(encoding="utf-8"))
    config["train_dataset"]["dataset_root"] = str(tmp_path / "missing")
    (copied_run / "config.yml").write_text(yaml.safe_dump(config), encoding="utf-8")
    assert run_command("export", copied_run, "--int8", "--save_dir", tmp_path / "out") == 1
    assert "--data" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--int8 --format paddle", "makes an ONNX model"),
        ("--for_fd --format onnx", "--format paddle"),
        ("--input_shape 1 4 64 64", "3 channels"),
        ("--input_shape 1 3 -1 64", "both"),
        ("--save_dir .", "is not an export"),
    ],
)
def test_invalid_flags_write_nothing(trained_run, tmp_path, monkeypatch, capsys, flags, message):
    monkeypatch.chdir(tmp_path)
    Path("notes.txt").touch()
    assert run_command("export", trained_run, *flags.split()) == 1
    assert message in capsys.readouterr().err
    assert [path.name for path in Path().rglob("*") if path.is_file()] == ["notes.txt"]


def test_benchmark_accepts_config_without_weights(tmp_path):
    flags = "--config rural_ppliteseg_sp_ca --opts train_dataset.dataset_root=none --input_shape 1 3 64 128 --runs 1"
    assert main(["benchmark", *flags.split(), "--save_dir", str(tmp_path)]) == 0
    report = json.loads((tmp_path / "benchmark.json").read_text(encoding="utf-8"))
    assert report["parameters"] == pytest.approx(8.30e6, rel=0.002)
    assert report["multiply_accumulates"] > 1e8
