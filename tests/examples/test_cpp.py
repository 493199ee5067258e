"""examples/cpp, built with the commands of the docs, against ``Predictor``."""

import os
import re
import subprocess
from pathlib import Path

import cv2
import numpy as np
import pytest
from helpers.rigs import RGB_SIZE, SECOND_SIZE, make_rig

from paddleseg_ext.data.registration.lens import Lens
from paddleseg_ext.data.scale import Scale
from paddleseg_ext.deploy import Predictor

REPOSITORY = Path(__file__).parents[2]
RAW_RANGE = (7000.0, 9000.0)
VIEW = Scale(mode="field_of_view", size=(64, 48))
LENSES = {
    "rgb_lens": Lens(
        camera_matrix=((150, 0, 97), (0, 152, 70), (0, 0, 1)), distortion_coefficients=(-0.2, 0.05, 0.003, -0.002, 1e-5)
    ),
    "second_lens": Lens(
        camera_matrix=((110, 0, 58), (0, 110, 49), (0, 0, 1)),
        distortion_coefficients=(-0.15, 0.02, 0, 0.004, 0.01, 0.03, 0.01, 0.002, 0.003, 0, -0.003, 0.001),
    ),
}

pytestmark = pytest.mark.skipif(
    "ONNXRUNTIME_ROOT" not in os.environ,
    reason="needs CMake, OpenCV's C++ libraries and onnxruntime's in $ONNXRUNTIME_ROOT: see docs/deployment.md",
)


def make_noise(size, channels=3, low=0, high=256, dtype=np.uint8):
    """Return seeded noise in 2×2 blocks, on which any other resize, tile or warp changes many labels."""
    width, height = size
    values = np.random.default_rng([width, channels]).uniform(low, high, (height // 2 + 1, width // 2 + 1, channels))
    return values.repeat(2, 0).repeat(2, 1)[:height, :width].astype(dtype).squeeze()


def make_raw(low, high, dtype=np.uint16, size=RGB_SIZE, holes=0):
    """Return a raw band with a stripe of the value ``holes``."""
    band = make_noise(size, 1, low, high, dtype)
    band[:9] = holes
    return band


RGB = make_noise(RGB_SIZE)
GRAY = make_noise(RGB_SIZE, 1)
CASES = {
    "no_resize": ({}, [make_noise((75, 50))]),
    "gray_camera": ({"channels": 4}, [GRAY, GRAY[::-1]]),
    "plain_resize": ({"scale": Scale(size=(64, 48))}, [make_noise((301, 203))]),
    "long_side": ({"scale": Scale(long_side=90)}, [make_noise((301, 203))]),
    "short_side": ({"scale": Scale(short_side=90)}, [make_noise((301, 203))]),
    "antialiased_resize": ({"scale": VIEW}, [make_noise((541, 303))]),
    "tiles": ({"scale": Scale(mode="pixel_size", factor=0.45, tile_size=(64, 48))}, [make_noise((501, 333))]),
    "tiles_of_large_frame": ({}, [make_noise((4400, 2020))]),
    "fixed_graph_padding": (
        {"scale": Scale(mode="pixel_size", tile_size=(64, 48)), "size": (64, 48), "batch": 2},
        [make_noise((203, 10))],
    ),
    "float16": ({"fp16": {"miou": 1}}, [RGB]),
    "softmax_output": ({"output_op": "softmax"}, [RGB]),
    "fourth_channel": ({"channels": 4, "scale": VIEW}, [make_noise(RGB_SIZE, 4)]),
    "smaller_second_saved_as_color": ({"channels": 4}, [RGB, np.dstack([GRAY[::2, ::2]] * 3)]),
    "12_bit_image": ({"channels": 4, "image_range": (0, 4095)}, [make_noise(RGB_SIZE, 3, 0, 4096, np.uint16), GRAY]),
    "drifted_first_sensor": ({"channels": 4, "image_range": RAW_RANGE}, [make_raw(7900, 9600), GRAY[::-1]]),
    "raw_second": ({"channels": 4, "second_range": RAW_RANGE, "scale": VIEW}, [RGB, make_raw(7100, 8900)]),
    "upward_drift": ({"channels": 4, "second_range": RAW_RANGE}, [RGB, make_raw(8200, 9900, size=(640, 480))]),
    "downward_drift": ({"channels": 4, "second_range": RAW_RANGE}, [RGB, make_raw(5000, 8000, holes=65535)]),
    "float_nodata": ({"channels": 4, "second_range": (-5, 40)}, [RGB, make_raw(10, 50, np.float32, holes=np.nan)]),
    "rig": ({"channels": 4, "rig": make_rig()}, [RGB, make_noise(SECOND_SIZE, 1)]),
    "rig_on_large_frame": ({"channels": 4, "rig": make_rig()}, [make_noise((1440, 1080)), make_noise((640, 512), 1)]),
    "rig_with_lenses_at_other_resolutions": (
        {"channels": 4, "rig": make_rig(**LENSES), "second_range": RAW_RANGE},
        [make_noise((384, 288)), make_raw(7500, 9500, size=(60, 48))],
    ),
}


@pytest.fixture(scope="module")
def program(tmp_path_factory, rgb_export):
    """The executable, after the page's block has built it and run it once."""
    directory = tmp_path_factory.mktemp("cpp")
    (directory / "output").mkdir()
    (directory / "output/export").symlink_to(rgb_export)
    (directory / "examples").symlink_to(REPOSITORY / "examples")
    cv2.imwrite(str(directory / "frame.png"), RGB)
    page = (REPOSITORY / "docs/deployment.md").read_text(encoding="utf-8")
    (script,) = re.findall(r"```bash\n(cmake .*?)```", page, re.DOTALL)
    subprocess.run(["bash", "-ec", script], cwd=directory, check=True)
    assert (directory / "mask.png").is_file()
    return directory / "build/cpp/segment"


def run_program(program, export, images, directory, *options):
    paths = [directory / f"{index}.{'tif' if image.dtype.kind == 'f' else 'png'}" for index, image in enumerate(images)]
    for path, image in zip(paths, images, strict=True):
        cv2.imwrite(str(path), image)
    command = [program, *options, export / "model.onnx", *paths, directory / "mask.png"]
    return subprocess.run(command, capture_output=True, encoding="utf-8", check=False)


@pytest.mark.parametrize("case", CASES)
def test_masks_match_predictor(program, make_export, tmp_path, case):
    fields, images = CASES[case]
    export = make_export(**fields)
    result = run_program(program, export, images, tmp_path)
    assert result.returncode == 0, result.stderr
    assert '["red", "绿色", "blue"' in result.stdout
    expected = Predictor(export, backend="onnxruntime", bgr=True)(*images)
    assert np.bincount(expected.ravel()).max() < 0.9 * expected.size
    actual = cv2.imread(str(tmp_path / "mask.png"), cv2.IMREAD_UNCHANGED)
    assert np.mean(actual == expected) >= 0.998


@pytest.mark.parametrize(
    ("fields", "images", "message"),
    [
        ({"scale": VIEW}, [make_noise((300, 50))], "300x50 is not the view"),
        ({"channels": 4}, [RGB], "needs a second sensor"),
        ({"channels": 4}, [np.dstack([RGB, np.full_like(GRAY, 255)])], "needs a second sensor"),
        ({}, [RGB, GRAY], "takes no second sensor"),
        ({"channels": 4}, [RGB, RGB], "false color"),
        ({"channels": 4}, [RGB, GRAY[:50]], "another aspect than the RGB image"),
        ({"channels": 4, "rig": make_rig()}, [RGB, GRAY], "another aspect than the rig's second_size"),
        ({}, [RGB.astype(np.uint16)], "CV_16UC3.*8 bits"),
        ({"image_range": (0, 1023)}, [RGB.astype(np.uint16) * 16], "spans 16 to 4080.*0 to 1023"),
        ({"channels": 4, "second_range": RAW_RANGE}, [RGB, GRAY], "CV_8UC1.*7000 to 9000"),
        ({"channels": 4, "second_range": RAW_RANGE}, [RGB, make_raw(29000, 31000)], "spans 29"),
        ({"test_config": {"aug_eval": True, "flip_horizontal": True}}, [RGB], "no test-time augmentation"),
        ({"scale": Scale(padded_size=(256, 256))}, [RGB], "no Padding"),
    ],
)
def test_invalid_input_writes_no_mask(program, make_export, tmp_path, fields, images, message):
    result = run_program(program, make_export(**fields), images, tmp_path)
    assert result.returncode == 1
    assert re.search(message, result.stderr), result.stderr
    assert not (tmp_path / "mask.png").exists()


def test_export_without_metadata_is_rejected(program, tmp_path):
    result = run_program(program, REPOSITORY / "tests/stored/version_1/rgb/export", [RGB], tmp_path)
    assert "Export the run again" in result.stderr


def test_existing_file_is_not_overwritten(program, rgb_export, tmp_path):
    (tmp_path / "mask.png").write_bytes(b"second sensor")
    assert run_program(program, rgb_export, [RGB], tmp_path).returncode == 1
    assert (tmp_path / "mask.png").read_bytes() == b"second sensor"


def test_unknown_backend_is_rejected(program, rgb_export, tmp_path):
    assert "got gpu" in run_program(program, rgb_export, [RGB], tmp_path, "--backend", "gpu").stderr
