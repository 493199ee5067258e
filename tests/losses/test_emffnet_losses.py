"""Lovász-softmax and the balanced, foreground and boundary losses against their definitions."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from paddleseg_ext.plugin import BalancedCrossEntropyLoss, BoundaryLoss, FastLovaszSoftmaxLoss, ForegroundLoss
from paddleseg_ext.training.config.build import Builder
from paddleseg_ext.training.config.load import load_config
from paddleseg_ext.upstream import accelerator

import paddle  # isort: skip
from paddleseg.models.losses import LovaszSoftmaxLoss  # isort: skip

pytestmark = pytest.mark.both_paddles

LOSS_CLASSES = [FastLovaszSoftmaxLoss, BalancedCrossEntropyLoss, ForegroundLoss, BoundaryLoss]


@st.composite
def draw_batch(draw, output_channels=None):
    """Draw logits and blocky labels, with some classes absent and some pixels ignored."""
    rng = np.random.default_rng(draw(st.integers(0, 10**6)))
    class_count, n, height, width = (draw(st.integers(*span)) for span in ((2, 6), (1, 3), (1, 14), (1, 14)))
    labels = rng.integers(class_count, size=(n, 3, 3)).repeat(5, 1).repeat(5, 2)[:, :height, :width]
    labels = np.where(rng.random(labels.shape) < draw(st.sampled_from([0, 0.3])), 255, labels)
    labels[0, 0, 0] = 1
    return 2 * rng.standard_normal((n, output_channels or class_count, height, width), np.float32), labels


def compute_value_and_gradient(loss, logits, labels):
    logits = paddle.to_tensor(logits, stop_gradient=False)
    value = loss(logits, paddle.to_tensor(labels))
    value.backward()
    return float(value), logits.grad.numpy()


def compute_valid_probabilities(logits, labels):
    probabilities = np.exp(logits.astype(np.float64)).transpose(0, 2, 3, 1)[labels != 255]
    return probabilities / probabilities.sum(1, keepdims=True)


def compute_reference_lovasz(logits, labels):
    probabilities = compute_valid_probabilities(logits, labels)
    labels = labels[labels != 255]
    losses = []
    for class_id in np.unique(labels):
        errors = np.abs((labels == class_id) - probabilities[:, class_id])
        order = np.argsort(-errors)
        foreground = (labels == class_id)[order]
        jaccard = 1 - (foreground.sum() - foreground.cumsum()) / (foreground.sum() + (~foreground).cumsum())
        losses.append(errors[order] @ np.diff(jaccard, prepend=0))
    return np.mean(losses)


def compute_reference_balanced_loss(logits, targets, labels):
    targets = targets[labels != 255].astype(int)
    weights = 1 / np.log(1.02 + np.bincount(targets) / targets.size)
    return np.average(
        -np.log(compute_valid_probabilities(logits, labels)[range(targets.size), targets]), weights=weights[targets]
    )


def compute_reference_boundary(labels):
    result = np.zeros(labels.shape, bool)
    for n, y, x in np.ndindex(labels.shape):
        result[n, y, x] = len(set(labels[n, max(0, y - 2) : y + 3, max(0, x - 2) : x + 3].flat) - {255}) > 1
    return result


@given(draw_batch())
def test_lovasz_matches_reference(batch):
    assert compute_value_and_gradient(FastLovaszSoftmaxLoss(), *batch)[0] == pytest.approx(
        compute_reference_lovasz(*batch), rel=1e-4, abs=1e-6
    )


@pytest.mark.parametrize("is_accelerator", [False, True])
@pytest.mark.parametrize("confidence", [0, 4, 12])
def test_lovasz_gradient_matches_paddleseg(monkeypatch, is_accelerator, confidence):
    monkeypatch.setattr(accelerator, "is_accelerator", lambda: is_accelerator)
    rng = np.random.default_rng(0)
    labels = rng.choice([0, 1, 3, 255], (2, 40, 50), p=[0.8, 0.1, 0.01, 0.09])
    logits = 2 * rng.standard_normal((2, 5, 40, 50)) + confidence * (labels[:, None] == np.arange(5)[:, None, None])
    batch = logits.astype(np.float32), labels
    actual, expected = (
        compute_value_and_gradient(loss(), *batch)[1] for loss in (FastLovaszSoftmaxLoss, LovaszSoftmaxLoss)
    )
    assert np.linalg.norm(actual - expected) < 0.01 * np.linalg.norm(expected)


def test_lovasz_of_nan_logits_is_nan():
    logits = paddle.full([1, 3, 4, 4], np.nan)
    assert np.isnan(float(FastLovaszSoftmaxLoss()(logits, paddle.zeros([1, 4, 4], "int64"))))


def test_lovasz_keeps_precision_on_full_frame():
    rng = np.random.default_rng(0)
    batch = rng.standard_normal((1, 2, 480, 640), np.float32), (rng.random((1, 480, 640)) < 0.01).astype(np.int64)
    assert compute_value_and_gradient(FastLovaszSoftmaxLoss(), *batch)[0] == pytest.approx(
        compute_reference_lovasz(*batch), rel=1e-4
    )


@given(draw_batch())
def test_balanced_loss_matches_reference(batch):
    logits, labels = batch
    assert compute_value_and_gradient(BalancedCrossEntropyLoss(), *batch)[0] == pytest.approx(
        compute_reference_balanced_loss(logits, labels, labels), abs=1e-4
    )


@given(draw_batch(output_channels=2))
def test_foreground_and_boundary_losses_match_reference(batch):
    logits, labels = batch
    for loss, targets in ((ForegroundLoss(), labels != 0), (BoundaryLoss(), compute_reference_boundary(labels))):
        assert compute_value_and_gradient(loss, *batch)[0] == pytest.approx(
            compute_reference_balanced_loss(logits, targets, labels), abs=1e-4
        )


def test_paper_recipe_has_unweighted_auxiliary_losses():
    _, *losses = Builder(load_config("mfnet_emffnet"), "mfnet_emffnet").build("loss")["types"]
    logits = np.random.default_rng(0).standard_normal((1, 2, 16, 16), np.float32)
    labels = np.zeros((1, 16, 16), np.int64)
    labels[0, :3, :3] = 2
    labels[0, -1] = 255
    log_probabilities = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
    for loss, targets in zip(losses, (labels != 0, compute_reference_boundary(labels)), strict=True):
        expected = -np.where(targets, log_probabilities[:, 1], log_probabilities[:, 0])[labels != 255].mean()
        assert compute_value_and_gradient(loss, logits, labels)[0] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("loss", LOSS_CLASSES)
@pytest.mark.parametrize("ignore_index", [255, 0, -100])
def test_ignored_pixels_give_zero_loss_and_gradient(loss, ignore_index):
    logits = np.random.default_rng(0).standard_normal((2, 2, 6, 6), np.float32)
    labels = np.full((2, 6, 6), ignore_index)
    value, gradient = compute_value_and_gradient(loss(ignore_index=ignore_index), logits, labels)
    assert value == 0
    assert not gradient.any()
    labels[:, :3] = 1
    gradient = compute_value_and_gradient(loss(ignore_index=ignore_index), logits, labels)[1]
    assert gradient[:, :, :3].all()
    assert not gradient[:, :, 3:].any()


@pytest.mark.parametrize("loss", LOSS_CLASSES)
def test_half_precision_logits_give_float32_loss(loss):
    logits = np.random.default_rng(0).normal(0, 30, (1, 2, 8, 8)).astype(np.float16)
    labels = paddle.to_tensor(np.tri(8, dtype=np.int64)[None])
    half, full = (loss()(paddle.to_tensor(x), labels) for x in (logits, logits.astype(np.float32)))
    assert half.dtype == paddle.float32
    assert float(half) == float(full) < np.inf
