"""``train`` with ``unlabelled_data`` and ``teacher``."""

import shutil
import signal

import numpy as np
import pytest
from helpers.data_files import save_image, write_text_file
from helpers.doc_inputs import make_scene, make_unlabelled_scene, write_dataset, write_unlabelled_images
from helpers.training_fixtures import TINY_CONFIG, TINY_MODEL
from helpers.video_files import write_video
from PIL import Image

import paddleseg_ext as pse
from paddleseg_ext.models.weights import read_weights
from paddleseg_ext.training.result import TrainingInterrupted
from paddleseg_ext.utils.errors import UserError
from paddleseg_ext.utils.files import read_json


def train_tiny(**arguments):
    if "resume_model" not in arguments:
        arguments = {"config": TINY_CONFIG, "batch_size": 2, "use_vdl": False} | arguments
    return pse.train(imports=[TINY_MODEL], **arguments)


def read_all_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def assert_same_weights(first_run, second_run):
    first, second = (read_weights(run / "iter_12" / "model.pdparams") for run in (first_run, second_run))
    np.testing.assert_equal(first, second)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("distillation")
    write_dataset(root / "data")
    write_unlabelled_images(root / "frames")
    write_video(str(root / "drive.mp4"), [make_unlabelled_scene(seed) for seed in range(3)])
    return root


@pytest.fixture(scope="module")
def arguments(root):
    return {"data": root / "data", "unlabelled_data": [root / "frames", root / "drive.mp4"], "teacher": TINY_CONFIG}


@pytest.fixture(scope="module")
def student(root, arguments):
    dataset_files = read_all_files(root / "data")
    result = train_tiny(**arguments, save_dir=root / "student")
    assert read_all_files(root / "data") == dataset_files
    return result


def test_masks_are_the_teachers_predictions(student):
    labels = student.directory / "model_labelled"
    frames = read_json(labels / "frames.json")["frames"]
    assert len(frames) == 6
    teacher = pse.load_model(student.directory / "teacher", imports=[TINY_MODEL])
    for frame, mask_path in zip(frames, sorted((labels / "masks").glob("*.model-labelled.png")), strict=True):
        expected = teacher(np.array(Image.open(labels / frame["image"])))
        assert len(np.unique(expected)) == 2
        np.testing.assert_array_equal(np.array(Image.open(mask_path)), expected)


def test_pairs_reach_a_two_sensor_teacher(run, tmp_path):
    write_dataset(tmp_path / "data", second_sensor=True)
    write_unlabelled_images(tmp_path / "pairs" / "rgb")
    for path in (tmp_path / "pairs" / "rgb").iterdir():
        save_image(tmp_path / "pairs" / "thermal" / path.name, np.array(Image.open(path))[..., 1])
    config = write_text_file(
        tmp_path / "two_sensors.yml",
        f"_base_: {TINY_CONFIG}\nmodel: {{in_channels: 4}}\n"
        "train_dataset: &block {img_channels: 4, transforms: [{type: Normalize, mean: [0.5], std: [0.5]}]}\n"
        "val_dataset: *block",
    )
    train_tiny(config=config, teacher=config, data=tmp_path / "data", unlabelled_data=tmp_path / "pairs", save_dir=run)
    frame = read_json(run / "model_labelled" / "frames.json")["frames"][0]
    rgb, thermal = (np.array(Image.open(frame[key])) for key in ("image", "second"))
    expected = pse.load_model(run / "teacher", imports=[TINY_MODEL])(rgb, thermal)
    np.testing.assert_array_equal(Image.open(run / "model_labelled" / "masks" / "00000.model-labelled.png"), expected)


def test_report_has_the_teachers_val_score(student, tmp_path):
    expected = pse.evaluate(student.directory / "teacher", imports=[TINY_MODEL], save_dir=tmp_path)
    assert student.metrics["teacher"]["miou"] == expected.miou
    assert student.metrics["teacher"]["model_labelled_frames"] == 6
    assert "Student and teacher" in (student.directory / "report.html").read_text(encoding="utf-8")


def test_student_learns_a_class_from_the_teachers_masks_alone(root, student, tmp_path):
    data = shutil.copytree(root / "data", tmp_path / "data")
    for seed in range(8):  # The training masks ignore the road.
        save_image(data / "masks" / f"{7 * seed}.png", make_scene(seed)[2] * np.uint8(255))
    options = {"data": data, "iters": 40, "opts": ["train_dataset.foreground_255=false"]}
    alone = train_tiny(**options, save_dir=tmp_path / "alone")
    taught = train_tiny(**options, teacher=student.directory / "teacher", save_dir=tmp_path / "taught")
    assert alone.metrics.classes[1].iou < 0.1
    assert taught.metrics.classes[1].iou > 0.7


def test_given_teacher_gives_the_same_student(arguments, student, run):
    train_tiny(**arguments | {"teacher": student.directory / "teacher"}, save_dir=run)
    assert not (run / "teacher").exists()
    assert_same_weights(run, student.directory)


def test_run_resumes_exactly_in_each_stage_after_moving(arguments, student, run, at_step, tmp_path):
    at_step(5, lambda: signal.raise_signal(signal.SIGINT))
    with pytest.raises(TrainingInterrupted) as interruption:
        train_tiny(**arguments, save_dir=run)
    assert interruption.value.result.directory == run
    assert (run / "teacher" / "iter_5").is_dir()
    with pytest.raises(UserError, match="already holds a teacher"):
        train_tiny(**arguments, save_dir=run)

    at_step(3, lambda: signal.raise_signal(signal.SIGINT))
    with pytest.raises(TrainingInterrupted):
        train_tiny(resume_model=run)
    assert (run / "iter_3").is_dir()
    moved = run.rename(tmp_path / "moved")
    next((moved / "model_labelled" / "masks").iterdir()).unlink()
    assert train_tiny(resume_model=moved).metrics["teacher"]["miou"] == student.metrics["teacher"]["miou"]
    assert_same_weights(moved, student.directory)


def test_resuming_refuses_changed_unlabelled_images(root, student, run, at_step, tmp_path):
    frames = shutil.copytree(root / "frames", tmp_path / "frames")
    at_step(3, lambda: signal.raise_signal(signal.SIGINT))
    with pytest.raises(TrainingInterrupted):
        train_tiny(data=root / "data", unlabelled_data=frames, teacher=student.directory / "teacher", save_dir=run)
    save_image(next(frames.iterdir()), make_scene(5000)[0])
    with pytest.raises(UserError, match="changed or moved"):
        train_tiny(resume_model=run)


def test_val_leaves_out_the_frames_that_the_teacher_was_trained_on(root, student, run, tmp_path):
    data = shutil.copytree(root / "data", tmp_path / "data")
    first_row, *other_rows = (data / "train.txt").read_text().splitlines()
    (data / "train.txt").write_text("\n".join(other_rows))
    (data / "val.txt").write_text((data / "val.txt").read_text() + "\n" + first_row)
    metrics = train_tiny(data=data, teacher=student.directory / "teacher", save_dir=run).metrics
    assert metrics.data.frames == 2
    assert metrics.data.excluded_training_frames == 1


def test_teacher_with_other_classes_is_refused(sample_data, student, run):
    with pytest.raises(UserError, match="classes of `teacher`"):
        train_tiny(data=sample_data, teacher=student.directory / "teacher", save_dir=run)


@pytest.mark.parametrize("changes", [{"teacher": "output/typo"}, {"unlabelled_data": ["typo.mp4"]}])
def test_mistyped_path_is_refused_before_the_teacher_trains(arguments, changes, run):
    with pytest.raises(UserError, match="typo"):
        train_tiny(**arguments | changes, save_dir=run)
    assert not (run / "teacher").exists()


def test_existing_directory_named_teacher_is_kept(arguments, run):
    save_image(run / "teacher" / "photo.png", make_scene(0)[0])
    with pytest.raises(UserError, match="would overwrite"):
        train_tiny(**arguments, save_dir=run)
    assert (run / "teacher" / "photo.png").is_file()
