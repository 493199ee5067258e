"""What keeps a GPU busy. ``is_accelerator`` is replaced, so that its code runs on the CPU."""

import signal
from types import SimpleNamespace

import numpy as np
import paddle
import pytest
from helpers.model_configs import MODEL_CONFIGS
from visualdl import LogReader

import paddleseg_ext.plugin  # noqa: F401  isort: skip
from paddleseg_ext.data import training_frames
from paddleseg_ext.data.layouts import open_dataset
from paddleseg_ext.data.specification import measure_specification
from paddleseg_ext.models.weights import read_weights
from paddleseg_ext.runs.run_directory import RunDirectory
from paddleseg_ext.training import dataset, loader_resources, loop, plan
from paddleseg_ext.training.callbacks.training_callback import TrainingCallback
from paddleseg_ext.training.device_input import DeviceNormalizer
from paddleseg_ext.upstream import accelerator
from paddleseg_ext.utils.files import read_json

from paddleseg.cvlibs import manager  # isort: skip
from paddleseg.transforms import Normalize  # isort: skip


@pytest.fixture
def as_accelerator(monkeypatch):
    monkeypatch.setattr(accelerator, "is_accelerator", lambda: True)
    monkeypatch.setattr(loader_resources, "count_available_cores", lambda: 3)


@pytest.mark.both_paddles
def test_workers_and_deferred_reads_change_neither_weights_nor_losses(train, run, tmp_path, request, capsys):
    flags = ["--use_ema", "--log_iters", 5, "--no-do_eval"]
    assert train(*flags, "--save_dir", tmp_path / "cpu") == 0
    request.getfixturevalue("as_accelerator")
    assert train(*flags) == 0
    assert "Loader processes: 2" in capsys.readouterr().out
    actual, expected = (directory / "iter_12" for directory in (run, tmp_path / "cpu"))
    assert read_json(actual / "state.json")["losses"] == read_json(expected / "state.json")["losses"]
    for name in ("model.pdparams", "ema_model.pdparams"):
        np.testing.assert_equal(read_weights(actual / name), read_weights(expected / name))


def test_no_tensor_is_read_between_logged_steps(as_accelerator, train, monkeypatch):
    read_steps = set()
    position = SimpleNamespace(step=0)
    handle_step_end = TrainingCallback.handle_step_end

    def record_step(handler, loss):
        position.step += 1
        return handle_step_end(handler, loss)

    for name in ("numpy", "item", "__float__", "__int__", "__bool__"):
        read = getattr(paddle.Tensor, name)
        monkeypatch.setattr(paddle.Tensor, name, lambda *args, read=read: read_steps.add(position.step) or read(*args))
    monkeypatch.setattr(TrainingCallback, "handle_step_end", record_step)
    loss = "loss.types=[{type: FastLovaszSoftmaxLoss}]"
    assert train("--use_ema", "--log_iters", 5, "--num_workers", 0, "--no-do_eval", "--opts", loss) == 0
    assert read_steps == {0, 5, 10, 12}


@pytest.mark.parametrize("is_interrupted", [False, True])
def test_unread_nan_loss_is_never_saved(as_accelerator, train, run, at_step, monkeypatch, capsys, is_interrupted):
    handle_step_end = TrainingCallback.handle_step_end

    def replace_sixth_loss(handler, loss):  # The weights stay finite, as when AMP skips the step.
        return handle_step_end(handler, loss * np.nan if handler.state.history.step == 5 else loss)

    monkeypatch.setattr(TrainingCallback, "handle_step_end", replace_sixth_loss)
    if is_interrupted:
        at_step(7, lambda: signal.raise_signal(signal.SIGINT))
    assert train("--save_interval", 4, "--log_iters", 100, "--num_workers", 0, "--no-do_eval") == 1
    assert "infinite at iter 6," in capsys.readouterr().err
    assert [path.name for path in RunDirectory(run).list_checkpoints()] == ["iter_4"]


def test_log_has_data_wait_and_each_class_iou(train, run, monkeypatch, capsys):
    clock = iter(np.arange(0, 100, 0.25))
    monkeypatch.setattr(loop, "time", SimpleNamespace(perf_counter=lambda: next(clock)))
    selections = []
    for module in (plan, dataset):
        monkeypatch.setattr(
            module,
            "select_training_samples",
            lambda data: selections.append(data) or training_frames.select_training_samples(data),
        )
    assert train() == 0
    assert len(selections) == 1
    assert "data wait 0.250 s" in capsys.readouterr().out
    reader = LogReader(file_path=str(next(run.glob("vdlrecords.*.log"))))
    classes = read_json(run / "metrics.json")["classes"]
    expected = {f"IoU/{index} {each['name']}": each["iou"] for index, each in enumerate(classes) if each["pixels"]}
    assert {tag: reader.get_data("scalar", tag)[-1].value for tag in expected} == pytest.approx(expected)


def test_device_normalization_matches_paddleseg(sample_data):
    directory = open_dataset(sample_data)
    specification = measure_specification(directory, {"img_channels": 3})
    samples = directory.get_split("train")
    normalize = Normalize([0.4, 0.5, 0.6], [0.1, 0.2, 0.3])
    items = dataset.SampleDataset(samples, specification, [normalize], normalize=False, source_options={})
    image = items[0]["img"]
    assert image.dtype == np.uint8
    actual = DeviceNormalizer(items.preprocess)(paddle.to_tensor(image[None])).numpy()[0]
    expected = normalize({"img": specification.read_sample(samples[0])[0]})["img"].transpose(2, 0, 1)
    np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("core_count", "process_count", "free_megabytes", "expected"),
    [(1, 1, 1000, 0), (6, 1, 1000, 5), (64, 1, 1000, 8), (8, 2, 1000, 3), (64, 1, 64, 3), (64, 1, 10, 0)],
)
def test_worker_count_follows_cores_and_shared_memory(
    as_accelerator, monkeypatch, core_count, process_count, free_megabytes, expected
):
    monkeypatch.setattr(loader_resources, "count_available_cores", lambda: core_count)
    monkeypatch.setattr(loader_resources.shutil, "disk_usage", lambda _: SimpleNamespace(free=free_megabytes * 10**6))
    monkeypatch.setenv("PADDLE_LOCAL_SIZE", str(process_count))
    assert loader_resources.choose_worker_count([{"img": np.zeros(10**6, np.uint8)}], batch_size=4) == expected


@pytest.mark.parametrize(
    ("membership", "limit_file"),
    [("0::/job/step", "job/memory.max"), ("4:memory:/docker/id", "memory/memory.limit_in_bytes")],
)
def test_cache_respects_memory_limit_of_cgroup(tmp_path, monkeypatch, membership, limit_file):
    for name, text in {"cgroup": membership, "memory.max": "max", limit_file: "4000000"}.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n", encoding="utf-8")
    monkeypatch.setattr(loader_resources, "_CGROUP_MEMBERSHIPS", tmp_path / "cgroup")
    monkeypatch.setattr(loader_resources, "_CGROUP_ROOT", tmp_path)
    assert loader_resources.choose_cache_bytes() == 1_000_000


def test_gpu_tests_cover_every_registered_network():
    networks = {
        name
        for name, component in manager.MODELS.components_dict.items()
        if component.__module__.startswith("paddleseg_ext.") and hasattr(component, "coarse_logits")
    }
    assert networks == set(MODEL_CONFIGS)
