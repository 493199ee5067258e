import logging
from pathlib import Path

import cv2
import numpy as np
import pytest
from helpers.data_files import save_image
from helpers.selection_inputs import load_pixel_encoder, make_drive, make_scene, write_dataset
from helpers.video_files import write_video

from paddleseg_ext.data import coreset
from paddleseg_ext.data.images import read_image
from paddleseg_ext.data.specification import measure_specification
from paddleseg_ext.training import unlabelled_frames
from paddleseg_ext.training.frame_selection import candidates
from paddleseg_ext.utils.errors import UserError

TRAIN = [make_scene(seed) for seed in range(100, 106)]
VAL = [make_scene(200)]


@pytest.fixture(autouse=True)
def offline_workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(unlabelled_frames, "load_encoder", load_pixel_encoder)


def extract_frames(dataset, *paths, count=1000, stated=None):
    return unlabelled_frames.extract_unlabelled_frames(
        list(map(Path, paths)),
        dataset,
        measure_specification(dataset, stated),
        count=count,
        output_directory=Path("out"),
    )


def get_frame_indices(frames):
    return [int(frame.origin.rpartition("frame ")[2]) for frame in frames]


def make_thermal(frame):
    return frame[::2, ::2, 0].astype(np.uint16) * 10 + 7000


def test_selection_takes_one_sharp_frame_of_each_scene_despite_long_stop():
    scenes = [make_scene(seed) for seed in range(4)]
    blurred = [cv2.blur(scene, (9, 1)) for scene in scenes]
    write_video("drive.mkv", [scenes[0]] * 40 + [image for pair in zip(blurred, scenes, strict=True) for image in pair])
    frames = extract_frames(write_dataset(Path("data"), TRAIN, VAL), "drive.mkv", count=4)
    assert np.array_equal([read_image(frame.image) for frame in frames], scenes)


def test_video_loses_val_frames_their_margin_and_the_gap_between_them(caplog):
    drive = make_drive(0, 160)
    resized = [cv2.resize(drive[index], (144, 96)) for index in (40, 80)]
    val = [cv2.imdecode(cv2.imencode(".jpg", frame)[1], cv2.IMREAD_COLOR) for frame in resized]
    dataset = write_dataset(Path("data"), [*TRAIN, drive[130]], val)
    write_video("drive.mkv", drive, rate=8)
    with caplog.at_level(logging.INFO):
        frames = extract_frames(dataset, "drive.mkv")
    assert get_frame_indices(frames) == [*range(32), *range(89, 130), *range(131, 160)]
    assert "Of 160 unlabelled frames, 57 are or neighbor val and test frames, and 1 are labelled" in caplog.text


def test_training_frame_between_val_frames_keeps_the_gap():
    drive = make_drive(0, 100)
    dataset = write_dataset(Path("data"), [*TRAIN, drive[50]], [drive[20], drive[80]])
    write_video("drive.mkv", drive, rate=8)
    assert set(get_frame_indices(extract_frames(dataset, "drive.mkv"))) >= {*range(29, 50), *range(51, 72)}


@pytest.mark.parametrize(("is_consecutive", "expected"), [(True, {8, 9, 10, 11, 12}), (False, {10})])
def test_adjacent_files_are_neighbors_only_in_consecutive_frames(is_consecutive, expected):
    images = make_drive(0, 20) if is_consecutive else [make_scene(seed) for seed in range(20)]
    paths = [save_image(Path(f"to_label/{index}.png").absolute(), image) for index, image in enumerate(images)]
    frames = extract_frames(write_dataset(Path("data"), TRAIN, [images[10]]), "to_label")
    assert [frame.image for frame in frames] == [path for index, path in enumerate(paths) if index not in expected]
    assert not Path("out").exists()


def test_fixed_camera_keeps_frames_that_differ_by_a_defect():
    images = [make_scene(0) for _ in range(16)]
    for index, image in enumerate(images):
        image[index // 4 * 16 : index // 4 * 16 + 4, index % 4 * 24 : index % 4 * 24 + 4] //= 2
    for index, image in enumerate(images[6:]):
        save_image(Path(f"parts/{index}.png"), image)
    frames = extract_frames(write_dataset(Path("data"), images[:5], images[5:7]), "parts")
    assert [int(frame.image.stem) for frame in frames] == list(range(1, 10))


@pytest.mark.parametrize("paths", [["rgb/a.mkv", "thermal/a.mkv"], ["in/a_ir.mkv", "in/a_rgb.mkv"]])
@pytest.mark.parametrize("as_directories", [False, True])
def test_video_pairs_keep_raw_values(paths, as_directories):
    scenes = [make_scene(seed) for seed in range(3)]
    for path in map(Path, paths):
        path.parent.mkdir(exist_ok=True)
        if "rgb" in str(path):
            write_video(str(path), scenes)
        else:
            write_video(str(path), list(map(make_thermal, scenes)), input_format="gray16le", pixel_format="gray16le")
    dataset = write_dataset(Path("data"), TRAIN, VAL, make_thermal)
    frames = extract_frames(dataset, *(Path(path).parent if as_directories else path for path in paths))
    assert np.array_equal([read_image(frame.image) for frame in frames], scenes)
    assert np.array_equal([read_image(frame.second)[..., 0] for frame in frames], list(map(make_thermal, scenes)))


def test_directory_of_pairs_is_read_without_its_masks():
    write_dataset(Path("other"), [make_scene(0)], [make_scene(1)], make_thermal)
    dataset = write_dataset(Path("data"), TRAIN, VAL, make_thermal)
    names = ("train_0.png", "val_0.png")
    expected = [(Path("other/images", name).absolute(), Path("other/second", name).absolute()) for name in names]
    assert [(frame.image, frame.second) for frame in extract_frames(dataset, "other")] == expected
    assert [frame.second for frame in extract_frames(dataset, "other", stated={"img_channels": 3})] == [None, None]


@pytest.mark.parametrize(
    ("make_second", "images", "message"),
    [
        (make_thermal, {"a.png": make_scene(0)}, "a.png has no second file"),
        (None, {"a.png": make_scene(0), "a_nir.png": make_scene(0)[..., 0]}, "data has one sensor"),
        (None, {"a.png": make_scene(0)[..., 0]}, "are gray, and those of data are in color"),
        (None, {"a.png": VAL[0], "b.png": TRAIN[0]}, "None is left"),
    ],
)
def test_unusable_frames_are_refused(make_second, images, message):
    for name, image in images.items():
        save_image(Path("in", name), image)
    with pytest.raises(UserError, match=message):
        extract_frames(write_dataset(Path("data"), TRAIN, VAL, make_second), "in")


def test_candidates_are_bounded_and_prefer_keyframes(monkeypatch):  # FFV1 has one every 12 frames.
    monkeypatch.setattr(coreset, "_MIN_POOL_LIMIT", 6)
    write_video("a.mkv", make_drive(0, 40))
    write_video("b.mkv", make_drive(1, 20))
    sampled = candidates.sample_candidates(unlabelled_frames.find_sources([Path("b.mkv"), Path("a.mkv")]), 2)
    stems = [candidate.make_stem(candidate.source.name) for candidate in sampled]
    assert stems == ["a_000000", "a_000012", "a_000024", "a_000030", "b_000000", "b_000012"]
