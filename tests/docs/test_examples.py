"""The examples of the documentation, run as written on generated inputs, with a tiny network and few iterations."""

import json
import re
import shlex
import shutil
import socket
from pathlib import Path

import numpy as np
import pytest
from helpers.doc_inputs import INPUT_FACTORIES, make_scene, mark_as_reviewed
from helpers.doc_pages import REPOSITORY, parse_commands, read_code_blocks, read_commands, save_named_block
from helpers.rendered_roads import RoadShape
from helpers.rigs import HOMOGRAPHY, compute_corner_error, make_moving_pairs, make_raw_pairs
from helpers.road_files import write_road_cvat_export, write_road_video
from helpers.training_fixtures import TINY_CONFIG, TINY_MODEL
from helpers.video_files import write_video

import paddleseg_ext
from paddleseg_ext.cli import main
from paddleseg_ext.deploy import Predictor
from paddleseg_ext.utils.files import read_json, read_yaml

TINY_OPTS = ["model={type: TinyNet}", "loss={types: [{type: CrossEntropyLoss}], coef: [1]}", "optimizer={type: AdamW}"]


@pytest.fixture(autouse=True)
def offline_workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("an example tried to download"))


@pytest.fixture
def tiny_training(monkeypatch):
    """Make ``train`` replace the config's network by the tiny one, and shorten its schedule."""
    train = paddleseg_ext.train
    from paddleseg_ext.api._components import load_plugin

    load_plugin([TINY_MODEL])

    def train_tiny(config=None, **arguments):
        if not arguments.get("resume_model"):
            arguments |= {"iters": 40, "batch_size": 2, "crop_size": (48, 32), "learning_rate": 0.05, "use_vdl": False}
            arguments["opts"] = [*(arguments.get("opts") or ()), *TINY_OPTS]
            if arguments.get("unlabelled_data") and not arguments.get("teacher"):
                arguments["teacher"] = TINY_CONFIG
        return train(config, **arguments)

    monkeypatch.setattr(paddleseg_ext, "train", train_tiny, raising=False)


def create_inputs(words):
    """Create each input that ``words`` name and that does not exist yet."""
    for previous, word in zip(["", *words], words, strict=False):
        name = word.rstrip("/")
        if previous != "--save_dir" and name in INPUT_FACTORIES and not Path(name).exists():
            INPUT_FACTORIES[name](Path(name))


def run_page(name, extra_train_flags=(), *, variables=(), label_directory=mark_as_reviewed):
    """Run a page's commands and Python, and return the number of commands and blocks that ran."""
    rgb, thermal, mask = make_scene(0)
    namespace = {"rgb": rgb, "thermal": thermal, "mask": mask, **dict(variables)}
    count = 0
    for language, text in read_code_blocks(REPOSITORY / name):
        if save_named_block(text):
            continue
        if language == "python":
            create_inputs([word for word in text.split('"')[1::2] if f'save_dir="{word}"' not in text])
            exec(text, namespace)
            count += 1
        if text.startswith("labelme "):
            label_directory(Path(text.split()[1]))
        for words in parse_commands(text) if language == "bash" else ():
            if words[0] == "run":  # PaddleSeg's scripts are not in its wheel.
                continue
            if words[0] == "convert" and "--append" not in words:  # A page may show alternatives for one directory.
                shutil.rmtree(words[words.index("--save_dir") + 1], ignore_errors=True)
            if words[0] == "train" and "--save_dir" not in words and "--resume_model" not in words:
                create_inputs(get_default_dataset(words))
            create_inputs(words)
            extra_flags = extra_train_flags if words[0] == "train" else ()
            if words[0] == "benchmark" and "--config" in words:
                extra_flags = ["--runs", "1", "--input_shape", "1", "4", "64", "64"]
            assert main([*words, *extra_flags]) == 0, shlex.join(words)
            count += 1
    return count


def get_default_dataset(words):
    from paddleseg_ext.training.config.load import load_config

    if "--data" in words or "--sample" in words:
        return []
    return [load_config(words[words.index("--config") + 1])["train_dataset"]["dataset_root"]]


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "datasets/README.md",
        "docs/api.md",
        "docs/convert.md",
        "docs/dafnet.md",
        "docs/data.md",
        "docs/deployment.md",
        "docs/emffnet.md",
        "docs/evaluation.md",
        "docs/guide-cvat.md",
        "docs/guide-inspection.md",
        "docs/guide-labelling.md",
        "docs/predict.md",
        "docs/quick-recipes.md",
        "docs/regions.md",
        "docs/teacher.md",
        "docs/training.md",
    ],
)
def test_page_examples_succeed(page, tiny_training):
    assert run_page(page) > 0


def test_custom_model_and_loss_train_and_export():
    flags = shlex.split("--pretrained none --iters 2 --crop_size 64 64 --batch_size 2")
    assert run_page("docs/architecture.md", flags) == 2
    assert read_json(Path("output/my_net/metrics.json"))["iter"] == 2
    assert Path("output/inference_model/model.onnx").is_file()


def test_custom_fusion_block_joins_experiment(monkeypatch):
    from safetensors.numpy import save_file

    from paddleseg_ext.plugin import manager

    weights = manager.BACKBONES["TimmResNet18"]().state_dict()
    requested_ids = set()
    save_file({key: value.numpy() for key, value in weights.items()}, "hub.safetensors")
    monkeypatch.setattr(
        "huggingface_hub.try_to_load_from_cache", lambda name, _: requested_ids.add(name) or "hub.safetensors"
    )
    for _, text in read_code_blocks(REPOSITORY / "docs/emffnet.md"):
        save_named_block(text)
    (command,) = (words for words in read_commands(REPOSITORY / "docs/experiments.md") if "--add" in words)
    flags = "--sample --split val --seeds 0 --only mine --iters 1 --crop_size 64 64 --batch_size 2"
    assert main(command + flags.split()) == 0
    assert requested_ids == {"timm/resnet18.a1_in1k"}
    assert "mine" in next(Path("output").glob("*/results.md")).read_text(encoding="utf-8")


def test_tractor_guide_prints_offset_of_rendered_road(tiny_training, monkeypatch, capsys):
    write_road_cvat_export(Path("cvat_export.zip"), [RoadShape(index / 6 - 1, 6 - index) for index in range(12)])
    write_road_video(Path("drive.mp4"), [RoadShape(lateral_offset=-1.5, heading=-4)] * 3)
    stream = Predictor.stream
    monkeypatch.setattr(Predictor, "stream", lambda predictor, url: stream(predictor, "drive.mp4"))
    assert run_page("docs/guide-tractor.md") == 7
    commands = re.findall(r"^offset (\S+) m, heading (\S+) degrees$", capsys.readouterr().out, re.MULTILINE)
    assert [float(offset) for offset, _ in commands] == pytest.approx([-1.5] * 3, abs=0.1)
    assert [float(heading) for _, heading in commands] == pytest.approx([-4] * 3, abs=1)
    Path("output/track-onnx").rename("output/export")
    assert run_page("docs/road.md") == 4


def test_two_camera_guide_carries_rig_from_videos_to_export(tiny_training, capsys):
    def label_images(directory):
        shapes = [{"label": "road", "points": [[20, 70], [170, 140]], "shape_type": "rectangle"}]
        for path in directory.glob("*.png"):
            content = {"shapes": shapes, "imagePath": path.name, "imageHeight": 144, "imageWidth": 192}
            path.with_suffix(".json").write_text(json.dumps(content))

    rgb_frames, thermal_frames = zip(*make_moving_pairs(19), strict=True)
    write_video("rgb.mp4", rgb_frames[3:])
    write_video("thermal.mp4", [np.dstack([frame] * 3) for frame in thermal_frames])
    pairs = make_raw_pairs(4)
    variables = {"raw_rgb": pairs[0][0], "raw_thermal": pairs[0][1], "recent_pairs": pairs}
    assert run_page("docs/guide-two-cameras.md", variables=variables, label_directory=label_images) == 8
    manifest = read_yaml(Path("output/two_cameras/deploy.yaml"))
    assert compute_corner_error(manifest["homography"], HOMOGRAPHY) < 0.5
    assert manifest["time_offset"] == pytest.approx(0.3)
    assert re.search(r"^aligned 0\.", capsys.readouterr().out, re.MULTILINE)
