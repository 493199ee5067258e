"""Every HTML page of the product in Chromium, at a desktop's and a phone's width."""

import os
import shutil
from pathlib import Path

import pytest
from helpers.data_files import make_dataset, make_smooth_image, save_image
from helpers.rendered_roads import RoadShape, render_roads
from helpers.road_files import CAMERA, SIZE, render_road_image
from helpers.training_fixtures import TINY_CONFIG, TINY_MODEL

import paddleseg_ext as pse
from paddleseg_ext.evaluation.report import page as page_module
from paddleseg_ext.utils.files import read_yaml, write_yaml

sync_api = pytest.importorskip("playwright.sync_api")
pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on PATH")

LONG_NAME = "a_name_without_any_line_break_opportunity_" * 2
CLASS_NAMES = ["background", "road", LONG_NAME]
CHROMIUM_FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
TEMPLATE_HEADINGS = {
    "dataset.html": ("check/report.html", "Errors"),
    "defects.html": ("predict/defects.html", "Worst first"),
    "scores.html": ("run/report.html", "Training"),
    "teacher.html": ("run/report.html", "Student and teacher"),
    "day_night.html": ("val/report.html", "Day and night"),
    "regions.html": ("val/report.html", "Missed defects"),
    "road.html": ("val/report.html", "Largest offset errors"),
    "robustness.html": ("val/report.html", "Robustness"),
}
FIND_CLIPPED_TABLES = "boxes => boxes.filter(box => box.scrollWidth > box.clientWidth).map(box => box.innerText)"
FIND_BROKEN_IMAGES = (
    "images => images.filter(image => !image.naturalWidth || !image.clientWidth).map(image => image.alt)"
)


def write_road_dataset(root):
    """Write frames whose predictions miss an obstacle and misplace the road."""
    lines = []
    for index in range(4):
        name = f"{LONG_NAME}{index}.png"
        mask = render_roads([RoadShape()], CAMERA, SIZE)
        mask[20:60, 40:90] = 2
        save_image(root / "images" / name, render_road_image([RoadShape(lateral_offset=index / 5)]))
        save_image(root / "masks" / name, mask)
        lines.append(f"images/{name} masks/{name}\n")
    for name, selected in (
        ("val", lines),
        ("val_day", lines[:2]),
        ("val_night", lines[2:]),
        ("labels", ["\n".join(CLASS_NAMES)]),
    ):
        (root / f"{name}.txt").write_text("".join(selected), encoding="utf-8")
    return root


@pytest.fixture(scope="module")
def output_directory(tmp_path_factory, make_export, sample_data):
    directory = tmp_path_factory.mktemp("pages")
    export = make_export()
    write_yaml(export / "deploy.yaml", read_yaml(export / "deploy.yaml") | {"class_names": CLASS_NAMES})
    data = write_road_dataset(directory / LONG_NAME)
    options = {"regions": True, "road": ["road"], "camera": CAMERA, "backend": "onnxruntime"}
    pse.evaluate(export, data=data, save_dir=directory / "val", robustness=True, **options)
    pse.predict(export, data / "images", save_dir=directory / "predict", **options)
    damaged = make_dataset(
        directory / "damaged", names=CLASS_NAMES, frame=lambda index: make_smooth_image(index, channels=4)
    )
    (damaged / "masks/0.png").unlink()
    pse.check_dataset(damaged, save_dir=directory / "check")
    training_options = {"teacher": TINY_CONFIG, "log_iters": 2, "save_interval": 4}
    pse.train(TINY_CONFIG, imports=[TINY_MODEL], data=sample_data, save_dir=directory / "run", **training_options)
    return directory


@pytest.fixture(scope="module")
def browser():
    with sync_api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=CHROMIUM_FLAGS)


def test_every_template_is_covered():
    names = {path.name for path in (Path(page_module.__file__).parent / "templates").iterdir()}
    assert names - {"base.html", "macros.html"} == TEMPLATE_HEADINGS.keys()


@pytest.mark.parametrize("width", [1280, 360])
@pytest.mark.parametrize("name", sorted({name for name, _ in TEMPLATE_HEADINGS.values()}))
def test_page_has_no_overflow_console_error_or_broken_image(browser, output_directory, name, width):
    messages = []
    with browser.new_context(viewport={"width": width, "height": 800}, offline=True) as context:
        page = context.new_page()
        page.on("console", lambda message: messages.append(message.text))
        page.goto((output_directory / name).as_uri())
        if screenshot_directory := os.environ.get("PADDLESEG_EXT_SCREENSHOTS"):
            page.screenshot(path=Path(screenshot_directory, f"{Path(name).parent}-{width}.png"), full_page=True)
        expected_headings = {heading for path, heading in TEMPLATE_HEADINGS.values() if path == name}
        assert expected_headings <= set(page.locator("h2, h3").all_inner_texts())
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.locator(".scroll:not(:has(.matrix))").evaluate_all(FIND_CLIPPED_TABLES) == []
        assert page.locator("img").count()
        assert page.locator("img").evaluate_all(FIND_BROKEN_IMAGES) == []
    assert messages == []
