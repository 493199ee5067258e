"""The rig's stored form, and the warp in ``make_frame``."""

import json
from unittest import mock

import cv2
import numpy as np
import pytest
from helpers.rigs import HOMOGRAPHY, RGB_SIZE, SECOND_SIZE, make_rig

from paddleseg_ext.data.layouts import open_dataset
from paddleseg_ext.data.preprocess import Preprocess
from paddleseg_ext.data.registration.lens import Lens
from paddleseg_ext.data.registration.rig import load_rig
from paddleseg_ext.data.sensors import SensorFormat
from paddleseg_ext.data.specification import DatasetSpecification, measure_specification
from paddleseg_ext.deploy.manifest import Manifest, read_manifest
from paddleseg_ext.utils.errors import UserError
from paddleseg_ext.utils.files import read_yaml, write_yaml

LENS = Lens(camera_matrix=((90, 0, 60), (0, 90, 48), (0, 0, 1)), distortion_coefficients=(-0.2, 0.03, 0.002, 0, 0))


def warp_coordinate(rig, axis, rgb_size=RGB_SIZE, second_size=SECOND_SIZE):
    """Return the second frame's coordinate that each RGB pixel reads, or -1 outside the overlap."""
    ramp = np.indices(second_size[::-1], np.float32)[1 - axis] + 1
    sensors = SensorFormat(channels=4, second_range=(0, 3 * 255), rig=rig)
    rgb = np.zeros((*rgb_size[::-1], 3), np.uint8)
    return 3 * sensors.make_frame(rgb, ramp[..., None], sources=("rgb", "second"))[..., 3] - 1


@pytest.mark.parametrize(("rgb_scale", "second_scale"), [(1, 1), (2, 1), (0.5, 2)])
@pytest.mark.parametrize("axis", [0, 1])
def test_warp_reads_inverse_homography_at_any_resolution(axis, rgb_scale, second_scale):
    rgb_size = tuple(int(side * rgb_scale) for side in RGB_SIZE)
    second_size = np.multiply(SECOND_SIZE, second_scale)
    pixels = np.indices(rgb_size[::-1], float)[::-1].transpose(1, 2, 0)
    positions = cv2.perspectiveTransform((pixels + 0.5) / rgb_scale - 0.5, np.linalg.inv(HOMOGRAPHY))
    positions = (positions + 0.5) * second_scale - 0.5
    is_seen = ((positions >= -0.5) & (positions <= second_size - 0.5)).all(axis=2)
    expected = np.where(is_seen, positions.clip(0, second_size - 1)[..., axis], -1)
    actual = warp_coordinate(make_rig(), axis, rgb_size, tuple(second_size))
    np.testing.assert_allclose(actual, expected, atol=0.03)


@pytest.mark.parametrize(("second_size", "expected_warp_width"), [((250, 200), 640), ((640, 512), 872)])
def test_large_frame_is_warped_at_second_sensor_resolution(second_size, expected_warp_width):
    homography = np.array([[1.0, -0.6, 70], [0.6, 1.0, -10], [0, 0, 1]])  # It enlarges by 1.166.
    pixels = np.indices((1440, 1920), float)[::-1].transpose(1, 2, 0)
    positions = cv2.perspectiveTransform((pixels + 0.5) / 10 - 0.5, np.linalg.inv(homography))
    positions = (positions + 0.5) * second_size[0] / SECOND_SIZE[0] - 0.5
    with mock.patch("cv2.remap", wraps=cv2.remap) as remap:
        actual = warp_coordinate(make_rig(homography), 0, (1920, 1440), second_size)
    assert remap.call_args.args[1].shape[1] == pytest.approx(expected_warp_width, rel=0.01)
    distances = np.minimum(positions + 0.5, np.subtract(second_size, 0.5) - positions).min(axis=2)
    is_interior = np.pad(distances[2:-2, 2:-2] > 2, 2)
    np.testing.assert_allclose(actual[is_interior], positions[is_interior][:, 0], atol=0.04)
    assert (actual[distances < -2] == -1).all()


@pytest.mark.parametrize("axis", [0, 1])
def test_second_lens_matches_opencv_undistortion_map(axis):
    matrix = np.array(LENS.camera_matrix, float)
    coefficients = np.array(LENS.distortion_coefficients)
    expected = cv2.initUndistortRectifyMap(matrix, coefficients, None, matrix, SECOND_SIZE, cv2.CV_32FC1)[axis]
    rig = make_rig(np.eye(3), rgb_size=SECOND_SIZE, second_lens=LENS)
    np.testing.assert_allclose(warp_coordinate(rig, axis, SECOND_SIZE), expected, atol=0.06)


def test_equal_lenses_cancel():
    rig = make_rig(np.eye(3), rgb_size=SECOND_SIZE, rgb_lens=LENS, second_lens=LENS)
    np.testing.assert_allclose(warp_coordinate(rig, 0, SECOND_SIZE), np.indices(SECOND_SIZE[::-1])[1], atol=0.06)


def test_distortion_does_not_fold_distant_pixels_into_frame():
    lens = Lens(camera_matrix=LENS.camera_matrix, distortion_coefficients=(-0.15, 0, 0, 0))
    rig = make_rig(np.array([[0.3, 0, 78], [0, 0.3, 58], [0, 0, 1]]), second_lens=lens)
    actual = warp_coordinate(rig, 0)
    assert actual[72, 96] == pytest.approx(60, abs=0.2)
    assert (actual[:, :60] == -1).all()


def test_fourth_channel_is_warped():
    frame = np.random.default_rng(0).integers(1, 255, (144, 192, 4), np.uint8)
    rig = make_rig(np.array([[1, 0, 5], [0, 1, 0], [0, 0, 1]]), second_size=RGB_SIZE)
    actual = SensorFormat(channels=4, rig=rig).make_frame(frame, sources=("frame", None))
    np.testing.assert_array_equal(actual[..., :3], frame[..., :3])
    np.testing.assert_array_equal(actual[..., 3], np.pad(frame[:, :-5, 3], ((0, 0), (5, 0))))


@pytest.mark.parametrize(
    ("sizes", "message"),
    [(((144, 144), SECOND_SIZE), "rgb is 144×144.*192×144"), ((RGB_SIZE, RGB_SIZE), "second is 192×144.*120×96")],
)
def test_frame_of_another_aspect_is_rejected(sizes, message):
    with pytest.raises(UserError, match=message):
        warp_coordinate(make_rig(), 0, *sizes)


def test_rig_round_trips_through_rig_file_and_manifest(tmp_path):
    rig = make_rig(overlap=0.6, confidence=0.9, time_offset=-0.25, second_lens=LENS)
    rig.save(tmp_path / "rig.yaml")
    assert load_rig(tmp_path / "rig.yaml") == rig
    preprocess = Preprocess(sensors=SensorFormat(channels=4, rig=rig))
    specification = DatasetSpecification(class_names=("a", "b"), preprocess=preprocess)
    manifest = Manifest(format="onnx", model="model.onnx", specification=specification, parameters=1)
    write_yaml(tmp_path / "deploy.yaml", manifest.to_dict())
    assert read_manifest(tmp_path).preprocess.sensors.rig == rig
    for name in ("rig.yaml", "deploy.yaml"):
        assert read_yaml(tmp_path / name)["homography"] == HOMOGRAPHY.tolist()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"homography": [[1, 0, 0], [2, 0, 0], [0, 0, 1]]}, "invertible"),
        ({"homography": [[1, 0, 0], [0, 1, 0], [-0.1, 0, 1]]}, "infinity"),
        ({"homography": [[1, 0], [0, 1]]}, "homography"),
        ({"rgb_size": [0, 10]}, "rgb_size"),
        ({"time_offset": float("nan")}, "time_offset"),
        ({"time_ofset": 1}, "time_ofset"),
        ({"format_version": 2}, "format version 2"),
    ],
)
def test_invalid_rig_file_is_rejected(tmp_path, changes, message):
    write_yaml(tmp_path / "rig.yaml", make_rig().to_dict() | changes)
    with pytest.raises(UserError, match=f"rig.yaml.*{message}"):
        load_rig(tmp_path / "rig.yaml")


def test_specification_takes_rig_of_dataset(tmp_path):
    (tmp_path / "labels.txt").write_text("a\nb\nc\n")
    for split in ("train", "val"):
        (tmp_path / f"{split}.txt").write_text("rgb.png second.png mask.png\n")
    aligned = measure_specification(open_dataset(tmp_path))
    (tmp_path / "dataset.json").write_text(json.dumps({"format_version": 2, "rig": make_rig().to_dict()}))
    dataset = open_dataset(tmp_path)
    assert aligned.preprocess.sensors.rig is None
    assert measure_specification(dataset).preprocess.sensors.rig == make_rig()
    assert aligned.adapt_to(dataset).preprocess.sensors.rig == make_rig()
    assert measure_specification(dataset, {"img_channels": 3}).preprocess.sensors.rig is None
