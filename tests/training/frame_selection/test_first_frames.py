import csv
import json
from pathlib import Path

import numpy as np
import pytest
from helpers.selection_inputs import HEIGHT, WIDTH, load_pixel_encoder, make_drive, make_scene
from helpers.video_files import write_video

import paddleseg_ext
from paddleseg_ext.cli import main
from paddleseg_ext.data.images import read_image
from paddleseg_ext.data.layouts import open_dataset
from paddleseg_ext.data.sequences import parse_frame_name
from paddleseg_ext.training.frame_selection import first_frames
from paddleseg_ext.training.frame_selection.sources import find_sources


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def write_frames(monkeypatch):
    monkeypatch.setattr(first_frames, "load_encoder", load_pixel_encoder)
    return lambda paths, count: first_frames.write_first_frames(
        find_sources(list(map(Path, paths))), count, Path("out"), None, ""
    )


def convert_frames(frames):
    """Label ``frames`` as LabelMe does, convert them, and return the train and the val samples."""
    for frame in frames:
        shapes = [{"label": "road", "points": [[5, 5], [50, 50]], "shape_type": "rectangle"}]
        content = {"shapes": shapes, "imagePath": frame.image.name, "imageHeight": HEIGHT, "imageWidth": WIDTH}
        frame.image.with_suffix(".json").write_text(json.dumps(content))
    dataset = open_dataset(paddleseg_ext.convert_dataset("out", save_dir="data", ratio=(3, 1, 0)).directory)
    return dataset.get_split("train"), dataset.get_split("val")


def test_convert_keeps_each_videos_frames_in_one_split(write_frames):
    paths = [Path(directory, "drive.mkv") for directory in "abcd"]
    for seed, path in enumerate(paths):
        path.parent.mkdir()
        write_video(str(path), make_drive(seed, 3))
    train, val = convert_frames(write_frames(paths, 20))
    assert len(train) == 9
    assert len({parse_frame_name(sample.image).pattern for sample in val}) == 1
    assert sorted(parse_frame_name(sample.image).number for sample in val) == [0, 1, 2]


@pytest.mark.parametrize("names", [["thermal.mkv"], ["rgb.mkv", "thermal.mkv"]])
def test_raw_values_reach_the_dataset(write_frames, names):
    scenes = [make_scene(seed) for seed in range(6)]
    thermal = [scene[..., 0].astype(np.uint16) * 10 + 7000 for scene in scenes]
    write_video("rgb.mkv", scenes)
    write_video("thermal.mkv", thermal, input_format="gray16le", pixel_format="gray16le")
    frames = write_frames(names, 4)
    assert {read_image(frame.image).dtype for frame in frames} == {np.dtype(np.uint8)}
    train, val = convert_frames(frames)
    assert len(train + val) == 4
    for sample in train + val:
        expected = thermal[parse_frame_name(sample.image).number]
        assert np.array_equal(read_image(sample.second or sample.image)[..., 0], expected)


@pytest.mark.both_paddles
def test_command_ranks_distinct_frames_and_never_overwrites(capsys):
    plugin = pytest.importorskip("paddleseg_ext.plugin")
    import paddle
    from safetensors.numpy import save_file

    paddle.seed(0)
    weights = plugin.manager.BACKBONES["TimmMobileNetV3Large"]().state_dict()
    save_file({key: value.numpy() for key, value in weights.items()}, "weights.safetensors")
    scenes = [make_scene(0), make_scene(1)]
    write_video("drive.mkv", [scenes[0]] * 5 + [scenes[1]])
    command = ["frames", "drive.mkv", "--pick", "2", "--pretrained", "weights.safetensors", "--save_dir", "out"]
    assert main(command) == 0
    with Path("out/picked.csv").open(encoding="utf-8-sig") as stream:
        rows = list(csv.DictReader(stream))
    assert np.array_equal([read_image(Path("out", row["image"])) for row in rows], scenes)
    assert (rows[1]["image"], rows[1]["frame"]) == ("drive_000005.png", "5")
    assert main(command) == 1
    assert "may hold labels. Give a new --save_dir" in capsys.readouterr().err
