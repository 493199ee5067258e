"""PaddleSeg's layers that mix float and integer tensors."""

from types import SimpleNamespace

import numpy as np
import pytest

import paddleseg_ext.plugin  # noqa: F401  isort: skip
import paddle
from paddleseg.models import losses
from paddleseg.models.decoupled_segnet import SqueezeBodyEdge
from paddleseg.models.pointrend import PointHead
from paddleseg.models.sfnet import AlignedModule
from scipy.ndimage import map_coordinates
from scipy.special import log_softmax, softmax

pytestmark = pytest.mark.both_paddles

rng = np.random.default_rng(0)
LOGITS = rng.normal(size=(1, 3, 4, 6)).astype("float32")


@pytest.mark.parametrize("layer_class", [AlignedModule, SqueezeBodyEdge])
def test_flow_warp_matches_scipy(layer_class):
    flow = rng.normal(size=(1, 2, 4, 6)).astype("float32")
    features = paddle.to_tensor(LOGITS)
    actual = layer_class.flow_warp(None, features, paddle.to_tensor(flow), size=paddle.shape(features)[2:])
    rows, columns = np.mgrid[:4, :6]
    coordinates = [rows + flow[0, 1] / 4 * 3 / 2, columns + flow[0, 0] / 6 * 5 / 2]
    expected = map_coordinates(LOGITS[0, 0], coordinates, order=1, mode="grid-constant")
    np.testing.assert_allclose(actual[0, 0], expected, atol=1e-5)


def test_point_loss_is_mean_cross_entropy():
    logits = paddle.to_tensor(LOGITS.reshape(1, 3, 24))
    loss = losses.PointCrossEntropyLoss()([logits, paddle.full([1, 24, 2], 0.5)], paddle.full([1, 4, 6], 2, "int64"))
    assert float(loss) == pytest.approx(-log_softmax(LOGITS, axis=1)[0, 2].mean(), rel=1e-5)


def test_boundary_loss_keeps_fractions_and_restores_operators():
    multiply = paddle.Tensor.__mul__
    loss = losses.RelaxBoundaryLoss()(paddle.to_tensor(LOGITS), paddle.ones([1, 4, 6], "int64"))
    assert float(loss) == pytest.approx(-np.log(softmax(LOGITS, axis=1)[0, 1]).sum() / 25, rel=1e-5)
    assert paddle.Tensor.__mul__ is multiply


@pytest.mark.parametrize("point_count", [5, 100])
def test_point_selection_matches_numpy(point_count):
    layer = SimpleNamespace(subdivision_num_points=paddle.to_tensor(point_count, "int32"))
    indices, points = PointHead.get_points_test(layer, paddle.to_tensor(LOGITS), lambda logits: logits[:, :1])
    expected = np.argsort(-LOGITS[0, 0].ravel())[:point_count]
    rows, columns = np.unravel_index(expected, (4, 6))
    np.testing.assert_array_equal(indices[0], expected)
    np.testing.assert_allclose(points[0], np.stack([(columns + 0.5) / 6, (rows + 0.5) / 4], axis=1), rtol=1e-6)
