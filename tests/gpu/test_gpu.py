"""``pytest -m gpu``. With ``PADDLESEG_EXT_TEST_DEVICE=cpu`` the same code runs on a CPU, which tests these tests."""

import functools
import os
import shutil
import socket
import subprocess
import sys

import numpy as np
import pytest
from helpers.model_configs import MODEL_CONFIGS
from helpers.numpy_layers import sample_normal

from paddleseg_ext import load_model
from paddleseg_ext.cli import main
from paddleseg_ext.data.sample import draw_scene, write_sample_dataset
from paddleseg_ext.deploy.backends.onnx_runtime import import_onnxruntime
from paddleseg_ext.device import count_gpus, select_device
from paddleseg_ext.models.weights import read_weights
from paddleseg_ext.optimizers.fused import fuse_optimizer
from paddleseg_ext.optimizers.muon import Muon
from paddleseg_ext.training.callbacks.checkpoint import name_parameters
from paddleseg_ext.training.config.accessors import get_channel_count
from paddleseg_ext.training.config.build import Builder
from paddleseg_ext.training.config.load import load_config
from paddleseg_ext.training.trained_model import load_trained
from paddleseg_ext.upstream.paddleseg_patches import trainer
from paddleseg_ext.utils.files import read_json, write_yaml

import paddle  # isort: skip
from paddleseg.optimizers import optimizer as upstream  # isort: skip

DEVICE = os.environ.get("PADDLESEG_EXT_TEST_DEVICE", "gpu")
PRECISIONS = {"fp32": ["--precision", "fp32"]} | {
    level: ["--precision", "fp16", "--amp_level", level] for level in ("O1", "O2")
}

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(
        DEVICE != "cpu" and not count_gpus(), reason="Paddle sees no GPU; `paddleseg-ext doctor` says why"
    ),
]
each_model = pytest.mark.parametrize("name", MODEL_CONFIGS)


@pytest.fixture(scope="module", autouse=True)
def without_tf32():
    """Disable TF32. Recent GPUs round float32 products to 10 bits, which would mask differences from the CPU."""
    core = paddle.base.core
    original_device = paddle.get_device()
    libraries = ("cublas", "cudnn") if paddle.device.is_compiled_with_cuda() else ()
    switches = {library: getattr(core, f"get_{library}_switch")() for library in libraries}
    for library in switches:
        getattr(core, f"set_{library}_switch")(False)
    yield
    for library, value in switches.items():
        getattr(core, f"set_{library}_switch")(value)
    paddle.set_device(original_device)


@pytest.fixture(scope="module")
def get_train_flags(tmp_path_factory):
    """A function that returns the ``train`` arguments for ten steps of a model, as small as ``--sample`` makes it."""

    @functools.cache
    def build_flags(name):
        directory = tmp_path_factory.mktemp(name)
        config = load_config(MODEL_CONFIGS[name])
        write_sample_dataset(directory / "data", channels=get_channel_count(config), train=8, val=2, size=(96, 64))
        write_yaml(
            directory / "small.yml", {"_base_": MODEL_CONFIGS[name], "model": config.get("sample", {}).get("model", {})}
        )
        fixed = (
            "--pretrained none --iters 10 --save_interval 5 --log_iters 1 --use_ema --batch_size 4 --crop_size 64 64"
        )
        return ["train", "--config", str(directory / "small.yml"), "--data", str(directory / "data"), *fixed.split()]

    return build_flags


@pytest.fixture(scope="module")
def get_run(get_train_flags, tmp_path_factory):
    @functools.cache
    def train_model(name, precision):
        directory = tmp_path_factory.mktemp(f"{name}-{precision}")
        options = ["--device", DEVICE, "--save_dir", str(directory), *PRECISIONS[precision]]
        assert main([*get_train_flags(name), *options]) == 0
        return directory

    return train_model


def read_losses(run):
    return dict(read_json(run / "iter_10" / "state.json")["losses"])


def assert_kernels_changed(run):
    """AMP skips each step whose gradients overflow, so check that the kernels changed."""
    before, after = (read_weights(run / f"iter_{step}" / "model.pdparams") for step in (5, 10))
    assert all(weight.dtype == np.float32 and np.isfinite(weight).all() for weight in after.values())
    assert any(not np.array_equal(before[key], after[key]) for key in after if after[key].ndim == 4)


def compute_loss_and_gradient(run, device):
    select_device(device)
    trained = load_trained(run)
    model = trained.model
    losses = Builder(trained.config.to_dict(), run).build("loss")
    model.train()
    for layer in model.sublayers():
        if isinstance(layer, paddle.nn.Dropout | paddle.nn.Dropout2D):
            layer.eval()
    labels = np.random.default_rng(0).choice([0, 1, 2, 255], (4, 4, 6)).repeat(16, 1).repeat(16, 2).astype("int64")
    logits = model(paddle.to_tensor(sample_normal(4, trained.preprocess.channels, 64, 96)))
    loss = sum(trainer.loss_computation(logits, paddle.to_tensor(labels), None, losses))
    loss.backward()
    return float(loss), np.concatenate([p.grad.numpy().ravel() for p in model.parameters() if p.grad is not None])


@each_model
def test_training_step_matches_cpu(name, get_run):
    run = get_run(name, "fp32")
    assert_kernels_changed(run)
    (loss, gradient), (expected_loss, expected) = (compute_loss_and_gradient(run, device) for device in (DEVICE, "cpu"))
    assert loss == pytest.approx(expected_loss, rel=1e-2)
    assert np.linalg.norm(gradient - expected) < 0.1 * np.linalg.norm(expected)


@each_model
@pytest.mark.parametrize("level", ["O1", "O2"])
def test_amp_matches_initial_loss_and_updates_weights(name, level, get_run):
    assert read_losses(get_run(name, level))[1] == pytest.approx(read_losses(get_run(name, "fp32"))[1], rel=0.1)
    assert_kernels_changed(get_run(name, level))


@pytest.mark.parametrize(("first", "second"), [("O2", "O2"), ("O2", "fp32"), ("fp32", "O2")])
def test_run_resumes_at_any_precision(first, second, get_run, tmp_path):
    complete_run = get_run("DAFNet", first)
    run = shutil.copytree(complete_run, tmp_path / "run", ignore=shutil.ignore_patterns("iter_10", "best_model"))
    assert main(["train", "--resume_model", str(run), "--device", DEVICE, *PRECISIONS[second]]) == 0
    assert read_losses(run)[6] == pytest.approx(read_losses(complete_run)[6], rel=0.1)
    assert_kernels_changed(run)


@each_model
def test_batched_labels_match_cpu(name, get_run):
    frames = [np.dstack(draw_scene(np.random.default_rng(seed), (131, 97), hide_people=False)[:2]) for seed in range(3)]
    run = get_run(name, "fp32")
    select_device("cpu")
    reference = load_trained(run).create_segmenter()
    frames = [np.ascontiguousarray(frame[..., : reference.preprocess.channels]) for frame in frames]
    expected = [reference.predict_probabilities(frame).argmax(axis=0) for frame in frames]
    select_device(DEVICE)
    actual = list(load_trained(run).create_segmenter().iterate_labels(frames))
    assert np.mean(np.equal(actual, expected)) > 0.95


@pytest.mark.parametrize("optimizer_class", [upstream.Momentum, upstream.AdamW, Muon])
def test_fused_optimizer_matches_cpu(optimizer_class):
    states = []
    for device in ("cpu", DEVICE):
        select_device(device)
        model = paddle.nn.Sequential(paddle.nn.Conv2D(17, 50, 1), paddle.nn.Conv2D(50, 19, 3))
        name_parameters(model)
        model.set_state_dict({weight.name: sample_normal(*weight.shape) for weight in model.parameters()})
        optimizer = optimizer_class(weight_decay=0.1)(model, 0.05)
        fuse_optimizer(optimizer)
        with paddle.utils.unique_name.guard():
            for _ in range(3):
                sum(weight.sin().sum() for weight in model.parameters()).backward()
                optimizer.step()
                optimizer.clear_grad()
        states.append({key: value.numpy() for key, value in (model.state_dict() | optimizer.state_dict()).items()})
    for key, expected in states[0].items():
        np.testing.assert_allclose(states[1][key], expected, atol=1e-3, err_msg=key)


@each_model
@pytest.mark.parametrize("format", ["paddle", "onnx"])
def test_export_matches_checkpoint(name, format, get_run, tmp_path):
    providers = import_onnxruntime().get_available_providers()
    if (format, DEVICE) == ("onnx", "gpu") and "CUDAExecutionProvider" not in providers:
        pytest.skip('onnxruntime-gpu is not installed; the extra "deploy-gpu" has it')
    run = get_run(name, "fp32")
    assert main(["export", "--model_path", str(run), "--format", format, "--save_dir", str(tmp_path)]) == 0
    select_device("cpu")
    checkpoint = load_trained(run).create_segmenter()
    rgb, thermal, _ = draw_scene(np.random.default_rng(0), (131, 97), hide_people=False)
    frame = np.ascontiguousarray(np.dstack([rgb, thermal])[..., : checkpoint.preprocess.channels])
    expected = checkpoint.network.compute_logits(frame)
    labels = checkpoint.predict_labels(frame)
    select_device(DEVICE)
    export = load_model(tmp_path, device=DEVICE)
    np.testing.assert_allclose(export.segmenter.network.compute_logits(frame), expected, atol=0.02 * np.ptp(expected))
    assert np.mean(export(frame) == labels) > 0.95


@pytest.mark.skipif(sys.platform != "linux", reason="Paddle trains in several processes on Linux only")
@pytest.mark.skipif(DEVICE != "cpu" and count_gpus() < 2, reason="SyncBN needs two GPUs")
@each_model
def test_two_processes_train_with_amp(name, get_train_flags, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    launch = [sys.executable, "-m", "paddle.distributed.launch", "--host", "127.0.0.1", "--master", f"127.0.0.1:{port}"]
    launch += ["--log_dir", tmp_path / "log", *(["--nproc_per_node", "2"] if DEVICE == "cpu" else ["--devices", "0,1"])]
    script = tmp_path / "command.py"
    script.write_text("from paddleseg_ext.cli import main\nraise SystemExit(main())\n", encoding="utf-8")
    options = ["--device", DEVICE, "--save_dir", tmp_path / "run", *PRECISIONS["O1"]]
    subprocess.run([*launch, script, *get_train_flags(name), *options], check=True)
    assert read_json(tmp_path / "run" / "run.json")["processes"] == 2
    assert_kernels_changed(tmp_path / "run")
