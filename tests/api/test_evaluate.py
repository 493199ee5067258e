import logging

import cv2
import numpy as np
import pytest
from helpers.data_files import make_dataset, make_smooth_image
from helpers.html_page import Page
from helpers.striped_dataset import make_striped_dataset

import paddleseg_ext as pse
from paddleseg_ext.evaluation.metrics_file import Metrics
from paddleseg_ext.utils.files import read_json


class ErrorCountSection:
    def __init__(self, key="errors", result_type=int):
        self.key = key
        self.result_type = result_type
        self.error_count = 0

    def add(self, scored):
        self.error_count += np.count_nonzero(scored.truth != scored.predicted)

    def result(self, scores):
        return {"pixels": self.result_type(self.error_count)}

    def text(self, result):
        return f"<script>{result['pixels']} wrong pixels"


@pytest.fixture
def arguments(rgb_export, tmp_path):
    data = make_striped_dataset(tmp_path / "data")
    return {"model_path": str(rgb_export), "data": str(data), "save_dir": tmp_path / "out", "backend": "onnxruntime"}


def test_evaluate_returns_content_of_metrics_file_and_prints_nothing(arguments, tmp_path, capsys):
    metrics = pse.evaluate(**arguments)
    stored = read_json(tmp_path / "out/metrics.json")
    assert metrics.to_dict() == stored
    assert metrics.miou == stored["miou"]
    assert metrics.classes[1].name == "绿色"
    assert metrics.classes[1].iou == pytest.approx(11 / 12, abs=0.04)
    assert metrics.data.frames == 12
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize("key", ["errors", "scores"])  # scores.html is also the name of a template.
def test_user_section_is_stored_and_its_text_is_escaped_in_report(arguments, tmp_path, key):
    metrics = pse.evaluate(**arguments, sections=[ErrorCountSection(key)])
    expected = np.sum(metrics.confusion) - np.trace(metrics.confusion)
    assert metrics[key] == {"pixels": expected}
    assert getattr(metrics, key) == {"pixels": expected}
    assert f"{expected} wrong pixels" in metrics.format_summary()
    page = Page(tmp_path / "out/report.html")
    assert f"<script>{expected} wrong pixels" in page.text
    assert "script" not in page.tags


@pytest.mark.parametrize("keys", [["miou"], ["model"], ["iter"], ["robustness"], ["twice", "twice"], [""]])
def test_conflicting_section_key_is_rejected(arguments, tmp_path, keys):
    with pytest.raises(ValueError, match=f"`sections`.*'{keys[0]}'|'{keys[0]}'.*`sections`"):
        pse.evaluate(**arguments, sections=[ErrorCountSection(key) for key in keys])
    assert not (tmp_path / "out").exists()


def test_unserializable_section_result_keeps_earlier_result(arguments, tmp_path):
    earlier = pse.evaluate(**arguments, regions=True)
    with pytest.raises(ValueError, match=r"'errors'.*JSON"):
        pse.evaluate(**arguments, sections=[ErrorCountSection(result_type=np.int64)])
    assert read_json(tmp_path / "out/metrics.json") == earlier.to_dict()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"min_area": 3}, "`min_area` has no effect alone"),
        ({"regions": True, "threshold": 2}, "`threshold` is invalid.*got 2"),
        ({"regions": True, "threshold": 0.5, "target_recall": 0.5}, "`target_recall` selects the threshold"),
        ({"scales": [0.5]}, "`scales` has no effect alone"),
        ({"sections": [object()]}, "`sections` is invalid"),
    ],
)
def test_invalid_arguments_are_rejected_by_name(arguments, changes, message):
    with pytest.raises(ValueError, match=message):
        pse.evaluate(**arguments, **changes)


def test_dataset_warning_is_logged_and_shown_in_report(arguments, tmp_path, caplog):
    (tmp_path / "data/val_night.txt").write_text("not a list\n", encoding="utf-8")
    with caplog.at_level(logging.WARNING):
        pse.evaluate(**arguments)
    assert "There are no scores by night" in caplog.text
    assert "There are no scores by night" in Page(tmp_path / "out/report.html").text


def test_metrics_from_dict_names_invalid_key(arguments):
    content = pse.evaluate(**arguments).to_dict()
    content["classes"][1]["iou"] = "high"
    with pytest.raises(ValueError, match=r"classes\.1\.iou"):
        Metrics.from_dict(content)


class BrightnessSection(ErrorCountSection):
    def add(self, scored):
        self.maximum = int(scored.frame.max())

    def result(self, scores):
        return {"pixels": self.maximum}


@pytest.mark.parametrize(
    ("model_maximum", "bit_depth", "expected"), [(4095, None, 255), (4095, 12, 64), (4095, 11, 127), (2046, None, 128)]
)
def test_dataset_bit_depth_applies_unless_stated_or_measured(make_export, tmp_path, model_maximum, bit_depth, expected):
    root = make_dataset(tmp_path / "data", names=("red", "绿色", "blue"))
    for path in (root / "images").iterdir():
        pixels = np.rint(make_smooth_image(int(path.stem)) / 255 * 1023).astype(np.uint16)
        pixels[0, 0] = 1023
        path.write_bytes(cv2.imencode(".png", pixels)[1])
    (root / "dataset.json").write_text('{"format_version": 1, "bit_depth": 10}')
    section = BrightnessSection()
    pse.evaluate(make_export(image_range=(0, model_maximum)), data=root, bit_depth=bit_depth, sections=[section])
    assert section.maximum == pytest.approx(expected, abs=0.6)
