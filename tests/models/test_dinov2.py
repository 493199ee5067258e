"""DINOv2, against values that Transformers computed."""

import numpy as np
import pytest
from helpers.dinov2_weights import generate_dinov2_weights
from safetensors.numpy import save_file

import paddleseg_ext.plugin  # noqa: F401
from paddleseg_ext.models.backbones.dinov2 import DINOV2S, DINOv2Base, DINOv2Small
from paddleseg_ext.models.dinofpn import DinoFPN
from paddleseg_ext.utils.errors import UserError

import paddle  # isort: skip

pytestmark = pytest.mark.both_paddles

IMAGES = np.random.RandomState(0).normal(size=(2, 3, 70, 98)).astype(np.float32)
# project_features of the layer-normalized hidden states of Dinov2Model (Transformers 5.27.1) with three blocks.
EXPECTED_PROJECTIONS = {DINOv2Small: [-0.83971, -0.96325, -1.5133], DINOv2Base: [0.41112, -0.50629, -0.7969]}


def project_features(features):
    return (features * np.random.RandomState(1).normal(size=features.shape)).sum() / features.size**0.5


@pytest.mark.parametrize("backbone_type", DINOV2S)
def test_features_equal_transformers(backbone_type, tmp_path):
    save_file(generate_dinov2_weights(backbone_type.channels, 3), tmp_path / "model.safetensors")
    levels = backbone_type(pretrained=tmp_path, level_depth=1)(paddle.to_tensor(IMAGES))
    assert [level.shape for level in levels] == [[2, backbone_type.channels, 5, 7]] * 3
    projections = [project_features(level.numpy()) for level in levels]
    assert projections == pytest.approx(EXPECTED_PROJECTIONS[backbone_type], abs=1e-4)


def test_weights_of_another_width_raise_user_error(tmp_path):
    save_file(generate_dinov2_weights(64, 3), tmp_path / "model.safetensors")
    with pytest.raises(UserError, match="DINOv2Small"):
        DINOv2Small(pretrained=tmp_path, level_depth=1)


def test_only_unfrozen_blocks_and_the_norm_get_gradients():
    backbone = DINOv2Small(frozen_levels=2, level_depth=1)
    sum((level**3).mean() for level in backbone(paddle.to_tensor(IMAGES))).backward()
    names = [name for name, weight in backbone.named_parameters() if weight.grad is not None]
    assert {".".join(name.split(".")[:2]) for name in names} == {"blocks.2", "layernorm.weight", "layernorm.bias"}


@pytest.mark.parametrize(("size", "expected"), [((1, 6), [1, 1]), ((20, 21), [1, 2]), ((224, 256), [16, 18])])
def test_grid_is_size_divided_by_14_and_rounded(size, expected):
    (level,) = DINOv2Small(level_depth=1)(paddle.zeros([1, 3, *size]), level_count=1)
    assert level.shape[2:] == expected


def test_second_sensor_reaches_the_output_through_the_transformer():
    paddle.seed(0)
    model = DinoFPN(3, DINOv2Small(level_depth=1), in_channels=4)
    model.eval()
    stem = model.fine_detail[0][0].weight
    stem.set_value(np.zeros(stem.shape, np.float32))
    images = np.concatenate([IMAGES, IMAGES[:, :1]], axis=1)
    before = model(paddle.to_tensor(images))[0].numpy()
    images[:, 3] *= -1
    assert np.abs(model(paddle.to_tensor(images))[0].numpy() - before).mean() > 0.01 * np.abs(before).mean()
