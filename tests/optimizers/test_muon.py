import signal

import numpy as np
import paddle
import pytest
from paddle import nn

import paddleseg_ext.plugin  # noqa: F401  isort: skip
from paddleseg_ext.optimizers.muon import Muon, orthogonalize
from paddleseg_ext.training.config.build import Builder
from paddleseg_ext.training.config.load import load_config
from paddleseg_ext.training.config.pretrained import replace_pretrained
from paddleseg_ext.training.trained_model import load_trained
from paddleseg_ext.upstream import accelerator

pytestmark = pytest.mark.both_paddles


def orthogonalize_by_svd(matrix):
    """Apply the iteration's polynomial to each singular value, and keep the singular vectors."""
    left, values, right = np.linalg.svd(matrix.astype(np.float64), full_matrices=False)
    values /= np.linalg.norm(values)
    for _ in range(5):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    return left * values @ right


@pytest.mark.parametrize("shape", [(16, 144), (64, 16), (32, 32)])
@pytest.mark.parametrize("scale", [1e-7, 1e3])
def test_orthogonalize_matches_svd_at_any_scale(shape, scale):
    matrix = (np.random.default_rng(0).standard_normal(shape) * scale).astype(np.float32)
    result = orthogonalize(paddle.to_tensor(matrix)).numpy()
    np.testing.assert_allclose(result, orthogonalize_by_svd(matrix), atol=1e-4)
    assert 0.6 < np.median(np.linalg.svd(result, compute_uv=False)) < 1.2


def test_orthogonalize_keeps_zero_matrix():
    assert not orthogonalize(paddle.zeros([16, 32])).numpy().any()


def build_network():
    paddle.seed(0)
    widths = {"stem": (3, 16), "backbone": (16, 16), "slow": (16, 16), "neck": (16, 24), "conv_out": (24, 20)}
    return nn.Sequential(*((name, nn.Conv2D(*pair, 3, padding=1)) for name, pair in widths.items()))


def apply_gradients(optimizer, model, gradients):
    sum((weight * paddle.to_tensor(gradients[name])).sum() for name, weight in model.named_parameters()).backward()
    optimizer.step()
    optimizer.clear_grad()


@pytest.mark.parametrize("is_accelerator", [False, True])
def test_wide_kernels_use_muon_and_other_weights_use_adamw(monkeypatch, is_accelerator):
    monkeypatch.setattr(accelerator, "is_accelerator", lambda: is_accelerator)
    muon_model = build_network()
    adamw_model = build_network()
    rng = np.random.default_rng(0)
    groups = [{"name": "slow", "lr_mult": 0.1, "weight_decay_mult": 3.0}]
    schedule = paddle.optimizer.lr.ExponentialDecay(0.05, 0.5)
    muon = Muon(weight_decay=0.2, custom_cfg=groups)(muon_model, schedule)
    adamw = Muon.__base__(weight_decay=0.2, custom_cfg=groups)(adamw_model, schedule)
    kernels = {"slow.weight": (0.1, 0.6), "neck.weight": (1, 0.2)}
    expected = {name: muon_model.state_dict()[name].numpy() for name in kernels}
    momenta = dict.fromkeys(kernels, 0)
    for step in range(3):
        gradients = {
            name: rng.standard_normal(weight.shape, np.float32) for name, weight in muon_model.named_parameters()
        }
        apply_gradients(muon, muon_model, gradients)
        apply_gradients(adamw, adamw_model, gradients)
        schedule.step()
        for name, (rate_multiplier, decay) in kernels.items():
            rate = 0.05 * 0.5**step * rate_multiplier
            gradient = gradients[name]
            momenta[name] = 0.9 * momenta[name] + gradient
            direction = orthogonalize_by_svd((gradient + 0.9 * momenta[name]).reshape(len(gradient), -1)).reshape(
                gradient.shape
            )
            expected[name] = expected[name] * (1 - rate * decay) - rate * 0.4 * np.sqrt(16 * 9) * direction
    for name, weight in muon_model.state_dict().items():
        np.testing.assert_allclose(
            weight.numpy(), expected.get(name, adamw_model.state_dict()[name].numpy()), atol=1e-5
        )


def test_padded_batch_matches_separate_matrices(monkeypatch):
    results = []
    for is_accelerator in (False, True):
        monkeypatch.setattr(accelerator, "is_accelerator", lambda value=is_accelerator: value)
        paddle.seed(0)
        model = nn.Sequential(nn.Conv2D(17, 50, 1), nn.Conv2D(50, 19, 3), nn.Conv2D(19, 19, 1))
        rng = np.random.default_rng(0)
        gradients = {name: rng.standard_normal(weight.shape, np.float32) for name, weight in model.named_parameters()}
        apply_gradients(Muon()(model, 0.1), model, gradients)
        results.append(np.concatenate([weight.numpy().ravel() for weight in model.parameters()]))
    np.testing.assert_allclose(results[1], results[0], atol=1e-5)


def test_master_weights_accumulate_steps_below_float16_precision():
    results = []
    for dtype in ("float32", "float16"):
        model = build_network().neck
        model.bias.trainable = False
        model.weight.set_value(np.ones(model.weight.shape, np.float32))
        model.to(dtype=dtype)
        optimizer = Muon(weight_decay=0.0)(model, 1e-4)
        optimizer._multi_precision = True  # As ``amp.decorate`` sets it at level O2.
        gradient = paddle.to_tensor(np.random.default_rng(0).integers(-8, 8, model.weight.shape).astype(np.float32))
        for _ in range(50):
            (model.weight.astype("float32") * gradient).sum().backward()
            optimizer.step()
            optimizer.clear_grad(set_to_zero=False)
        results.append(model.weight.numpy())
    np.testing.assert_array_equal(optimizer._master_weights[model.weight.name].numpy(), results[0])
    np.testing.assert_allclose(results[1], results[0], atol=2**-10)  # Paddle 2.6.2's cast on a CPU rounds down.
    assert (results[1] != 1).mean() > 0.5


def test_step_with_gradient_overflow_is_skipped():
    model = build_network()
    optimizer = Muon()(model, 0.1)
    optimizer._set_auxiliary_var("found_inf", paddle.to_tensor([True]))  # As AMP's scaler does.
    apply_gradients(optimizer, model, {name: np.float32("inf") for name, _ in model.named_parameters()})
    np.testing.assert_array_equal(model.neck.weight.numpy(), build_network().neck.weight.numpy())


def test_resumed_run_ends_with_same_weights(train, run, tmp_path, at_step):
    flags = ["--config", "quick/rural", "--pretrained", "none", "--iters", 3, "--crop_size", 64, 48, "--no-do_eval"]
    assert train(*flags, "--save_dir", tmp_path / "whole") == 0
    at_step(2, lambda: signal.raise_signal(signal.SIGINT))
    assert train(*flags) != 0
    assert train(*flags, "--resume_model", run) == 0
    first, second = (load_trained(root / "iter_3").model.state_dict() for root in (run, tmp_path / "whole"))
    assert all((first[key] == second[key]).all() for key in first)


@pytest.mark.parametrize(
    ("change", "expected_message"),
    [
        ("optimizer.adamw_for=backbone", "[backbone]"),
        ("optimizer.momentum=0.9", "has no key"),
        ("optimizer.weigth_decay=0.1", "weight_decay"),
    ],
)
def test_invalid_key_error_names_key_and_fix(train, capsys, change, expected_message):
    assert train("--opts", "optimizer.type=Muon", change) == 1
    message = capsys.readouterr().err
    assert change.partition(".")[2].partition("=")[0] in message
    assert expected_message in message


@pytest.mark.parametrize(
    ("config_name", "decoder_weight", "classifier_weight"),
    [
        ("quick/rural", "decoder.blocks.1.0.weight", "head.weight"),
        ("mfnet_duoliteseg", "decoder.arm_list.0.conv_out._conv.weight", "head.conv_out.weight"),
    ],
)
def test_muon_updates_decoder_convolutions_but_not_classifier(config_name, decoder_weight, classifier_weight):
    config = load_config(config_name)
    config = replace_pretrained(config, None)
    builder = Builder(config, config_name)
    names = {weight.name: name for name, weight in builder.build("model").named_parameters()}
    muon_names = {names[kernel] for kernel in builder.build("optimizer")._finish_update.__self__.muon_weight_names}
    assert decoder_weight in muon_names
    assert classifier_weight in names.values()
    assert classifier_weight not in muon_names
