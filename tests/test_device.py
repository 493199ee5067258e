"""The parts of GPU training that a CPU can test: AMP state, SyncBN conversion, loader processes and device errors."""

import shutil
from unittest import mock

import numpy as np
import pytest

import paddleseg_ext.plugin  # noqa: F401  isort: skip
import paddle
from paddle import nn
from paddle.amp.auto_cast import amp_initialize
from paddleseg.optimizers.optimizer import BaseOptimizer

from paddleseg_ext import device
from paddleseg_ext.models.backbones.resnet import TimmResNet18
from paddleseg_ext.models.weights import read_weights
from paddleseg_ext.runs.run_directory import OPTIMIZER, WEIGHTS, RunDirectory
from paddleseg_ext.training import loop as hook
from paddleseg_ext.training.callbacks.checkpoint import TrainingState, name_parameters
from paddleseg_ext.upstream.master_weights import make_master_weights
from paddleseg_ext.utils.errors import UserError
from paddleseg_ext.utils.files import write_yaml

pytestmark = pytest.mark.both_paddles


def test_amp_updates_parameter_groups_like_float32(train, tiny_flags, run, tmp_path, monkeypatch):
    monkeypatch.setattr(paddle.amp.grad_scaler, "_dygraph_tracer", mock.Mock())  # The loss is scaled as on a GPU.
    groups = {"custom_cfg": [{"name": "body", "lr_mult": 0.1}]}
    write_yaml(tmp_path / "groups.yml", {"_base_": tiny_flags[tiny_flags.index("--config") + 1], "optimizer": groups})
    flags = ["--config", tmp_path / "groups.yml", "--device", "cpu", "--iters", 3, "--no-do_eval"]
    assert train(*flags, "--save_dir", tmp_path / "plain") == 0
    assert train(*flags, "--precision", "fp16") == 0
    plain, actual = (read_weights(directory / "iter_3" / WEIGHTS) for directory in (tmp_path / "plain", run))
    np.testing.assert_allclose(actual["body.0.weight"], plain["body.0.weight"], atol=1e-6)
    if hasattr(hook.trainer.train, "unpatched"):
        monkeypatch.setattr(hook.trainer, "train", hook.trainer.train.unpatched)
        with pytest.raises((TypeError, ValueError), match="dict"):
            train(*flags, "--precision", "fp16", "--save_dir", tmp_path / "stock")


def test_amp_skips_step_with_gradient_overflow(train, run, monkeypatch):
    monkeypatch.setattr(paddle.amp.grad_scaler, "_dygraph_tracer", mock.Mock())
    scale = paddle.amp.GradScaler.scale
    factors = iter([1, np.inf, 1])
    monkeypatch.setattr(paddle.amp.GradScaler, "scale", lambda self, loss: scale(self, loss) * next(factors))
    assert train("--device", "cpu", "--precision", "fp16", "--iters", 3, "--save_interval", 1, "--no-do_eval") == 0
    first, second, third = (read_weights(run / f"iter_{step}" / WEIGHTS)["body.0.weight"] for step in (1, 2, 3))
    assert np.array_equal(first, second)
    assert not np.array_equal(second, third)


def test_frozen_first_parameter_group_is_omitted():
    model = nn.Sequential(("backbone", nn.Linear(2, 2)), ("head", nn.Linear(2, 2)))
    for weight in model.backbone.parameters():
        weight.trainable = False
    factory = BaseOptimizer(custom_cfg=[{"name": "backbone", "lr_mult": 0.1}])
    (group,) = paddle.optimizer.SGD(parameters=factory._collect_params(model))._param_groups
    assert [weight.name for weight in group["params"]] == [weight.name for weight in model.head.parameters()]
    with pytest.raises(IndexError):
        paddle.optimizer.SGD(parameters=BaseOptimizer._collect_params.unpatched(factory, model))


def test_sync_batch_norm_conversion_preserves_weights_and_frozen_flags():
    model = TimmResNet18(frozen_levels=2)
    before = [(name, id(weight), weight.trainable) for name, weight in model.named_parameters()]
    nn.SyncBatchNorm.convert_sync_batchnorm(model)
    assert [(name, id(weight), weight.trainable) for name, weight in model.named_parameters()] == before
    assert isinstance(model.layer4[0].bn2, nn.SyncBatchNorm)
    norm = nn.BatchNorm2D(2, weight_attr=nn.initializer.Constant(0))
    with pytest.raises(AttributeError, match="name"):
        nn.SyncBatchNorm.convert_sync_batchnorm.unpatched(nn.SyncBatchNorm, norm)


def create_training_state(optimizer):
    model = nn.Sequential(nn.Conv2D(1, 2, 3), nn.BatchNorm2D(2))
    name_parameters(model)
    return TrainingState(model, optimizer(0.1, parameters=model.parameters()), use_ema=False, needs_copy=True)


def enter_level_o2(state):
    """Do what ``amp.decorate`` and the first step do on a GPU, except the update, which has no CPU kernel."""
    amp_initialize([state.model], "float16", None)
    state.optimizer._multi_precision = True
    state.optimizer.helper = paddle.base.layer_helper.LayerHelper("optimizer")
    block = paddle.static.default_main_program().global_block()
    state.optimizer._create_accumulators(block, [weight for weight in state.model.parameters() if weight.trainable])


@pytest.mark.parametrize("optimizer", [paddle.optimizer.Momentum, paddle.optimizer.Adam])
def test_checkpoint_is_identical_at_amp_level_o2(optimizer, tmp_path):
    with paddle.utils.unique_name.guard():
        plain = create_training_state(optimizer)
        plain.model(paddle.randn([2, 1, 5, 5])).abs().mean().backward()
        plain.optimizer.step()
        checkpoint = plain.save(RunDirectory(tmp_path))
        expected = plain.get_checkpoint_contents()
    with paddle.utils.unique_name.guard():
        state = create_training_state(optimizer)
        state.restore(checkpoint)
        make_master_weights(state.model, state.optimizer)
        enter_level_o2(state)
    assert state.model[0].weight.dtype == paddle.float16
    np.testing.assert_equal(state.get_checkpoint_contents(), expected)
    assert expected[OPTIMIZER]

    state.optimizer._master_weights["0.weight"].scale_(2)  # As a step does.
    state.update_evaluation_model()
    np.testing.assert_array_equal(state.evaluation_model[0].weight.numpy(), 2 * expected[WEIGHTS]["0.weight"])

    with paddle.utils.unique_name.guard():
        unpatched_state = create_training_state(optimizer)
        unpatched_state.restore(checkpoint)
        with pytest.raises(AssertionError, match="should in state dict"):
            enter_level_o2(unpatched_state)


def test_loader_process_error_names_missing_file(train, run, sample_data, at_step, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("paddleseg_ext.training.loader_resources._MAX_CACHE_BYTES", 0)
    data = shutil.copytree(sample_data, tmp_path / "数据")
    at_step(3, lambda: data.rename(tmp_path / "moved"))
    assert train("--data", data, "--iters", 60, "--num_workers", 2) == 1
    assert str(data) in capsys.readouterr().err
    assert RunDirectory(run).list_checkpoints()


def test_out_of_memory_error_names_flags(train, monkeypatch, capsys):
    def raise_memory_error(*_):
        raise MemoryError("ResourceExhaustedError")

    monkeypatch.setattr(hook._HookedModel, "forward", raise_memory_error)
    assert train() == 1
    assert "--batch_size" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "processes", "cause"), [("gpu:2", 1, "gpu:0, gpu:1"), ("GPU:x", 1, "no such"), ("gpu:1", 2, "--devices")]
)
def test_invalid_gpu_name_is_rejected(name, processes, cause, monkeypatch):
    monkeypatch.setattr(device, "count_gpus", lambda: 2)
    monkeypatch.setattr(paddle.distributed, "get_world_size", lambda: processes)
    with pytest.raises(UserError, match=cause):
        device.select_device(name)


def test_gpu_check_rejects_errors_and_wrong_results(monkeypatch):
    def raise_cudnn_error(*_):
        raise RuntimeError("Cannot load cudnn shared library")

    device.check_gpu_computes()
    for convolve, cause in ((lambda x, _: 0 * x, "wrong results"), (raise_cudnn_error, "Cannot load cudnn")):
        monkeypatch.setattr(device.F, "conv2d", convolve)
        with pytest.raises(UserError, match=cause):
            device.check_gpu_computes()
