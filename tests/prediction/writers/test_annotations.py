import json

import numpy as np
import pytest
from helpers.data_files import save_image
from helpers.prediction_files import read_pixels
from helpers.video_files import write_video
from PIL import Image
from pycocotools.coco import COCO

from paddleseg_ext import convert_dataset
from paddleseg_ext.cli import main
from paddleseg_ext.data.layouts import open_dataset
from paddleseg_ext.data.specification import measure_specification
from paddleseg_ext.prediction.active_learning import select_frames_to_label

parametrize_formats = pytest.mark.parametrize("annotation_format", ["coco", "labelme"])


def convert_annotations(tmp_path):
    """Convert the annotations, and return the class names, and the frame and mask of each stem."""
    flags = ["--save_dir", str(tmp_path / "data"), "--unlabelled", "background", "--model_labelled", "keep"]
    assert main(["convert", str(tmp_path / "out/annotations"), *flags]) == 0
    dataset = open_dataset(tmp_path / "data")
    reader = measure_specification(dataset)
    samples = [sample for name in dataset.split_names for sample in dataset.readers[name]()]
    return dataset.class_names, {sample.image.stem: reader.read_sample(sample) for sample in samples}


@parametrize_formats
def test_convert_round_trip_reproduces_masks(predict, frames, draw, tmp_path, annotation_format):
    draw(frames / "thermal" / "clear.png", (0, 0, 96, 20, 2, 250))
    assert predict(frames, "--annotations", annotation_format) == 0
    names, samples = convert_annotations(tmp_path)
    assert names == ("background", "裂纹", "=1+1")
    for stem, name in {"钢轨_1": "钢轨 1", "clear": "clear", "_thermal_clear_": "thermal/clear"}.items():
        frame, mask = samples.get(stem) or samples[name]
        assert np.array_equal(frame, read_pixels(frames / f"{name}.png"))
        assert (mask == read_pixels(tmp_path / f"out/pseudo_color_prediction/{name}.png")).mean() >= 0.99


@parametrize_formats
@pytest.mark.parametrize("deletes_shapes", [False, True])
def test_convert_takes_only_the_edited_frames(predict, frames, tmp_path, annotation_format, deletes_shapes):
    assert predict(frames, "--annotations", annotation_format) == 0
    source = tmp_path / "out/annotations"
    arguments = ["convert", str(source), "--save_dir", str(tmp_path / "data")]
    assert main([*arguments, "--unlabelled", "background"]) == 1

    path = max(source.rglob("*.json"))
    content = json.loads(path.read_bytes())
    shapes = content["shapes" if annotation_format == "labelme" else "annotations"]
    if deletes_shapes:
        shapes.clear()
    else:
        shapes[0]["points" if annotation_format == "labelme" else "segmentation"][0][0] += 1
    path.write_text(json.dumps(content))
    assert main([*arguments, "--model_labelled", "skip"]) == 0
    (mask,) = (tmp_path / "data/masks").iterdir()
    assert mask.stem == "钢轨 1"
    assert np.unique(read_pixels(mask)).tolist() == ([0] if deletes_shapes else [0, 1, 2])


def test_coco_layout_and_attributes_match_cvat(predict, frames, tmp_path):
    assert predict(frames, "--annotations", "coco") == 0
    root = tmp_path / "out/annotations"
    coco = COCO(root / "annotations/instances_default.json")
    assert {key: category["name"] for key, category in coco.cats.items()} == {1: "裂纹", 2: "=1+1"}
    for image in coco.imgs.values():
        assert (root / "images/default" / image["file_name"]).read_bytes() == (frames / image["file_name"]).read_bytes()
    assert (len(coco.imgs), len(coco.anns)) == (2, 2)
    for annotation in coco.anns.values():
        assert coco.annToMask(annotation).sum() == annotation["area"]
        assert annotation["attributes"] == {"source": "auto", "model-labelled": True}
    assert coco.annToMask(coco.anns[1])[28, [16, 32]].tolist() == [1, 0]


def test_labelme_files_are_flagged_and_written_for_empty_frames(predict, frames, tmp_path):
    assert predict(frames, "--annotations", "labelme") == 0
    empty, full = (json.loads(path.read_bytes()) for path in sorted((tmp_path / "out/annotations").glob("*.json")))
    assert (empty["shapes"], empty["imagePath"], empty["flags"]) == ([], "clear.png", {"model-labelled": True})
    assert [shape["description"].split(",")[0] for shape in full["shapes"]] == ["model-labelled"] * 2


@parametrize_formats
def test_second_predict_preserves_edited_annotations(predict, frames, tmp_path, capsys, annotation_format):
    assert predict(frames, "--annotations", "labelme") == 0
    corrected = tmp_path / "out/annotations/clear.json"
    corrected.write_text("corrected")
    assert predict(frames, "--annotations", annotation_format) == 1
    assert "may hold your corrections" in capsys.readouterr().err
    assert predict(frames, "--regions") == 1
    assert corrected.read_text() == "corrected"


def test_annotation_copies_under_image_path_are_not_predicted(predict, frames, tmp_path):
    assert predict(tmp_path, "--annotations", "coco") == 0
    assert predict(tmp_path, "--regions") == 0
    assert (tmp_path / "out/summary.csv").read_bytes().count(b"\n") == 3


@parametrize_formats
@pytest.mark.parametrize("separate", [False, True])
def test_second_sensor_is_copied_to_annotations(predict, thermal_export, draw, tmp_path, annotation_format, separate):
    thermal = np.zeros((64, 96), np.uint8)
    for index in range(3):
        thermal[8 * index : 40, 16:64] = 250 - index
        frame = np.dstack([draw(tmp_path / f"rgb/{index}.png", (0, 0, 8 + 20 * index, 8, 1, 250)), thermal])
        (tmp_path / "ir").mkdir(exist_ok=True)
        Image.fromarray(thermal if separate else frame).save(tmp_path / f"{'ir' if separate else 'rgb'}/{index}.png")
    flags = ["--second_path", tmp_path / "ir"] if separate else []
    assert predict(tmp_path / "rgb", "--annotations", annotation_format, *flags, model=thermal_export) == 0
    assert "RGBA" not in {Image.open(path).mode for path in (tmp_path / "out/annotations").rglob("*.png")}
    converted_frame, mask = convert_annotations(tmp_path)[1]["2"]
    assert np.array_equal(converted_frame, frame)
    assert mask[30, 40] == 3


def test_exif_orientation_is_applied_to_saved_image(predict, draw, tmp_path):
    image = Image.fromarray(draw(None, (0, 0, 32, 16, 1, 250)))
    exif = Image.Exif()
    exif[0x0112] = 6
    image.save(tmp_path / "photo.jpg", exif=exif)
    assert predict(tmp_path / "photo.jpg", "--annotations", "labelme") == 0
    (shape,) = json.loads((tmp_path / "out/annotations/photo.json").read_bytes())["shapes"]
    x, y = np.mean(shape["points"], axis=0).astype(int)
    assert read_pixels(tmp_path / "out/annotations/photo.png")[y, x].argmax() == 1


def test_pick_selects_most_uncertain_frame_and_skips_its_duplicates(predict, draw, tmp_path):
    for name in "abc":
        draw(tmp_path / f"frames/{name}.png", (0, 0, 48, 64, 1, 30))
    draw(tmp_path / "frames/other.png", (48, 0, 96, 64, 2, 80))
    draw(tmp_path / "frames/sure.png")
    assert predict(tmp_path / "frames", "--annotations", "labelme", "--pick", 2) == 0
    assert sorted(path.stem for path in (tmp_path / "out/annotations").glob("*.json")) == ["a", "other"]


def test_pick_returns_each_frame_once_when_count_exceeds_frames():
    assert sorted(select_frames_to_label([0, 0, 0], np.ones((3, 4)), [1, 1, 1], 10)) == [0, 1, 2]


def test_pick_prefers_typical_sharp_frames_of_uncertain_scenes_to_outliers():
    descriptors = np.array([[0.0], [1], [1], [2], [10], [11], [12], [15], [5], [5], [5], [5]])
    uncertainties = [0.3, 0.3, 0.3, 0.3, 0.2, 0.4, 0.1, 0.1, 0, 0, 0, 0]
    sharpness = [1, 0.3, *[1] * 10]
    assert {2, 5} <= set(select_frames_to_label(uncertainties, descriptors, sharpness, 3))


@pytest.mark.parametrize(("flags", "count"), [((), 6), (("--pick", 2), 2)])
def test_video_frames_are_saved_as_images(predict, video, tmp_path, flags, count):
    assert predict(video, "--annotations", "labelme", *flags) == 0
    files = sorted((tmp_path / "out/annotations").glob("ride_*.json"))
    assert len(files) == count
    for file, shapes in ((files[0], 0), (files[-1], 1)):
        assert len(json.loads(file.read_bytes())["shapes"]) == shapes
        assert read_pixels(file.with_suffix(".png"))[32, 32].argmax() == shapes


@parametrize_formats
@pytest.mark.parametrize("is_video", [False, True])
def test_convert_takes_the_raw_values_of_a_wide_frame(predict, make_export, tmp_path, annotation_format, is_video):
    raw = np.add.outer(np.arange(64), 9 * np.arange(96)).astype(np.uint16) + 7000
    path = tmp_path / ("raw.mkv" if is_video else "raw.png")
    if is_video:
        write_video(str(path), [raw + 5, raw], input_format="gray16le", pixel_format="gray16le")
    else:
        Image.fromarray(raw).save(path)
    export = make_export(image_range=(7000, 8000))
    assert predict(path, "--annotations", annotation_format, model=export) == 0
    stem = "raw_000001" if is_video else "raw"
    viewable_directory = tmp_path / "out/annotations" / ("images/default" if annotation_format == "coco" else "")
    assert read_pixels(viewable_directory / f"{stem}.png").dtype == np.uint8
    mask = 2 * np.eye(64, 96, dtype=np.uint8)
    Image.fromarray(mask).save(save_image(tmp_path / "first/images/a.png", raw[::-1]).parent / "a_mask.png")
    root = tmp_path / "data"
    convert_dataset(tmp_path / "first", save_dir=root, labels=tmp_path / "out/annotations/labels.txt")
    options = {"append": True, "unlabelled": "background", "model_labelled": "keep"}
    convert_dataset(tmp_path / "out/annotations", save_dir=root, **options)
    np.testing.assert_array_equal(read_pixels(root / f"added_1/images/{stem}.png"), raw, strict=True)
