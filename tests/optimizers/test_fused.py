"""The fused step against Paddle's own, which updates each weight alone."""

import numpy as np
import paddle
import pytest
from paddle import nn

import paddleseg_ext.plugin  # noqa: F401  isort: skip
from paddleseg.optimizers import optimizer as upstream

from paddleseg_ext.optimizers.fused import fuse_optimizer
from paddleseg_ext.training.callbacks.checkpoint import TrainingState, name_parameters

pytestmark = pytest.mark.both_paddles

GROUPS = [{"name": "0.", "lr_mult": 0.1, "weight_decay_mult": 3.0}]
each_optimizer = pytest.mark.parametrize("name", ["SGD", "Momentum", "Adam", "AdamW"])


def build_state(name, *, is_fused, groups=None):
    paddle.seed(0)
    attributes = paddle.ParamAttr(learning_rate=0.5, regularizer=paddle.regularizer.L2Decay(1e-7))
    model = nn.Sequential(nn.Conv2D(3, 5, 3), nn.BatchNorm2D(5), nn.Conv2D(5, 7, 1, weight_attr=attributes))
    name_parameters(model)
    clipping = {"name": "ClipGradByNorm", "clip_norm": 2.0}
    optimizer = getattr(upstream, name)(weight_decay=0.1, custom_cfg=groups, grad_clip_cfg=clipping)(model, 0.05)
    if is_fused:
        fuse_optimizer(optimizer)
    return TrainingState(model, optimizer, use_ema=True, needs_copy=False)


def run_steps(state, steps):
    """Apply random gradients. At step 2, the last bias has none."""
    with paddle.utils.unique_name.guard():
        for step in steps:
            rng = np.random.default_rng(step)
            weights = [weight for weight in state.model.parameters() if not weight.stop_gradient]
            weights = weights[:-1] if step == 2 else weights
            sum((w * paddle.to_tensor(rng.standard_normal(w.shape, np.float32))).sum() for w in weights).backward()
            state.optimizer.step()
            state.optimizer.clear_grad(set_to_zero=False)


def assert_equal_checkpoints(actual, expected):
    for file_name, contents in expected.get_checkpoint_contents().items():
        actual_contents = actual.get_checkpoint_contents()[file_name]
        assert actual_contents.keys() == contents.keys()
        for key, value in contents.items():
            np.testing.assert_allclose(actual_contents[key], value, atol=1e-6, err_msg=key)


@each_optimizer
@pytest.mark.parametrize("groups", [None, GROUPS])
def test_weights_and_state_match_unfused_optimizer(name, groups):
    fused, unfused = (build_state(name, is_fused=is_fused, groups=groups) for is_fused in (True, False))
    for state in (fused, unfused):
        run_steps(state, range(5))
    assert_equal_checkpoints(fused, unfused)
    assert fused.model[0].weight._is_shared_buffer_with(fused.model[0].bias)


@each_optimizer
def test_state_of_unfused_optimizer_resumes(name):
    fused, unfused = (build_state(name, is_fused=is_fused) for is_fused in (True, False))
    run_steps(unfused, range(3))
    contents = unfused.get_checkpoint_contents()
    fused.model.set_state_dict(contents["model.pdparams"])
    fused.optimizer.set_state_dict(contents["model.pdopt"])
    for state in (fused, unfused):
        run_steps(state, range(3, 5))
    assert_equal_checkpoints(fused, unfused)


def test_weight_with_new_memory_is_still_updated():
    fused, unfused = (build_state("AdamW", is_fused=is_fused) for is_fused in (True, False))
    for state in (fused, unfused):
        run_steps(state, [0])
        paddle.ones([5])._share_buffer_to(state.model[0].bias)
        run_steps(state, [1])
    assert_equal_checkpoints(fused, unfused)


def test_average_matches_definition():
    state = build_state("Momentum", is_fused=True)
    expected = {name: weight.numpy() for name, weight in state.model.state_dict().items()}
    for step in range(1, 5):
        run_steps(state, [step])
        state.model(paddle.rand([2, 3, 4, 4]))  # Changes the batch norm's statistics.
        state.history.step = step
        state.update_average()
        decay = (1 + step) / (10 + step)
        for name, weight in state.model.state_dict().items():
            expected[name] = decay * expected[name] + (1 - decay) * weight.numpy()
        for name, average in state.get_checkpoint_contents()["ema_model.pdparams"].items():
            np.testing.assert_allclose(average, expected[name], atol=1e-6)


@pytest.mark.skipif(paddle.__version__.startswith("2."), reason="its arrays do not expose their allocation size")
def test_checkpoint_arrays_do_not_retain_whole_vectors():
    state = build_state("Momentum", is_fused=True)
    run_steps(state, [0])
    arrays = state.get_checkpoint_contents()["model.pdparams"].values()
    assert [array.base._holder_size() for array in arrays] == [array.nbytes for array in arrays]
