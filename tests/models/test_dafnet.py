"""DAFNet's initialization, tiled convolution, recipe and stored runs."""

from pathlib import Path

import cv2
import numpy as np
import pytest
from helpers.numpy_layers import apply_layer, assert_layer_output, convolve, randomize_weights, sample_normal

from paddleseg_ext.models.dafnet import DAFNet
from paddleseg_ext.models.layers import tiled_conv
from paddleseg_ext.models.layers.defect_blocks import BimodalAdaptiveFusion
from paddleseg_ext.plugin import manager
from paddleseg_ext.training.config.load import load_config
from paddleseg_ext.training.config.recipe import convert_epochs_to_iters
from paddleseg_ext.training.trained_model import load_trained
from paddleseg_ext.utils.errors import UserError

import paddle  # isort: skip

pytestmark = pytest.mark.both_paddles

STORED = Path(__file__).parent / "stored_dafnet"


def draw_threshold_batch(rng, batch_size):
    """Draw smooth random images, and labels that are 1 where the second sensor exceeds 0.5."""
    grids = rng.uniform(-1, 1, (batch_size, 4, 4, 4)).astype(np.float32)
    images = np.stack([cv2.resize(grid, (32, 32), interpolation=cv2.INTER_CUBIC) for grid in grids])
    return paddle.to_tensor(images.transpose(0, 3, 1, 2)), (images[..., 3] > 0.5).astype(np.int64)


def test_dafnet_learns_threshold_on_second_sensor_with_paper_optimizer():
    paddle.seed(0)
    rng = np.random.default_rng(0)
    model = DAFNet(2, channels=(16, 16, 16, 16))
    optimizer = paddle.optimizer.Momentum(5e-4, 0.9, parameters=model.parameters())
    for _ in range(80):
        images, labels = draw_threshold_batch(rng, 2)
        paddle.nn.functional.cross_entropy(
            model(images)[0].transpose([0, 2, 3, 1]), paddle.to_tensor(labels)
        ).backward()
        optimizer.step()
        optimizer.clear_grad()
    model.eval()
    images, labels = draw_threshold_batch(rng, 16)
    predictions = model(images)[0].numpy().argmax(axis=1)
    iou = (predictions & labels).sum() / (predictions | labels).sum()
    assert iou > 0.5


def test_bafm_starts_as_sum_of_normalized_projections():
    block = BimodalAdaptiveFusion(6)
    block.eval()
    rgb, second = sample_normal(2, 2, 6, 9, 11)
    projections = [apply_layer(block.rgb_project[0], rgb), apply_layer(block.second_project[0], second)]
    assert_layer_output(block, [rgb, second], np.maximum(projections, 0).sum(axis=0))


@pytest.mark.parametrize("batch_size", [1, 2])
def test_bafm_channel_norm_is_equal_in_training_and_evaluation(batch_size):
    norm = randomize_weights(BimodalAdaptiveFusion(6)).channel_norm
    norm.train()
    pooled = sample_normal(batch_size, 6, 1, 1)
    assert_layer_output(norm, [pooled], apply_layer(norm, pooled))


def test_kiem_reads_bafm_output_in_shipped_config():
    model = load_trained(None, "rail_dafnet").model
    fused = []
    attention_inputs = []
    for fusion in model.fusions:
        fusion.register_forward_post_hook(lambda _layer, _inputs, output: fused.append(output.numpy()))
    for attention in model.attention:
        attention.register_forward_pre_hook(lambda _layer, inputs: attention_inputs.append(inputs[0].numpy()))
    model(paddle.to_tensor(sample_normal(1, 4, 32, 32)))
    for attention_input, expected in zip(attention_inputs, [fused[2], fused[1]], strict=True):
        np.testing.assert_array_equal(np.split(attention_input, 2, axis=1)[1], expected)


@pytest.mark.parametrize("stages", [4, [0], [5]])
def test_invalid_detail_stages_are_rejected(stages):
    with pytest.raises(UserError, match="detail_stages must list stages from 1 to 4"):
        DAFNet(2, detail_stages=stages)


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("size", [(1, 1), (6, 8), (7, 9), (14, 19)])
def test_tiled_conv_matches_whole_convolution(monkeypatch, stride, size):
    monkeypatch.setattr(tiled_conv, "_TILE_HEIGHT", 3)
    monkeypatch.setattr(tiled_conv, "_TILE_WIDTH", 4)
    layer = randomize_weights(tiled_conv.TiledConv(3, 5, stride=stride))
    x = sample_normal(2, 3, *size)
    assert_layer_output(layer, [x], convolve(x, layer.weight.numpy(), stride))


def test_recipe_has_paper_step_count():
    assert convert_epochs_to_iters(load_config("rail_dafnet"), 436, 1)["iters"] == 120 * 1744 // 4


@pytest.mark.parametrize("name", ["rail_dafnet", "ablations/dafnet_corruptions"])
def test_recipe_changes_brightness_and_adds_noise_on_both_sensors(name):
    blocks = load_config(name)["train_dataset"]["transforms"][1:-1]  # Without the crop and Normalize.
    transforms = [manager.TRANSFORMS[block.pop("type")](**block) for block in blocks]
    rng = np.random.default_rng(0)
    frames = []
    for _ in range(40):
        frame = np.full((16, 16, 4), 128, np.uint8)
        for transform in transforms:
            frame, _ = transform.apply(frame, [], rng)
        frames.append(frame)
    assert np.mean(frames, axis=(1, 2)).std(axis=0).min() > 8
    assert np.std(frames, axis=(1, 2)).max(axis=0).min() > 8


def test_released_run_gives_stored_logits():
    images = np.random.RandomState(0).uniform(-1, 1, (1, 4, 112, 400)).astype(np.float32)  # Several tiles each way.
    (logits,) = load_trained(STORED / "run").model(paddle.to_tensor(images))
    np.testing.assert_allclose(logits.numpy()[..., ::7, ::7], np.load(STORED / "logits.npy"), atol=1e-4)
