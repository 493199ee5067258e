"""Batches, the device's argmax and banded convolutions, against one frame at a time on the host."""

import numpy as np
import paddle
import pytest
from paddle import nn

import paddleseg_ext.plugin  # noqa: F401  isort: skip
from paddleseg_ext.data.preprocess import Preprocess
from paddleseg_ext.deploy.segmenter import Segmenter
from paddleseg_ext.models.base import SegmentationNetwork
from paddleseg_ext.training import paddle_segmenter
from paddleseg_ext.training.paddle_segmenter import PaddleNetwork, PaddleSegmenter
from paddleseg_ext.upstream import accelerator, convolution
from paddleseg_ext.utils.errors import UserError

pytestmark = pytest.mark.both_paddles


class StridedNetwork(SegmentationNetwork):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2D(3, 5, 7, stride=4, padding=3)
        self.batch_sizes = []

    def coarse_logits(self, x):
        self.batch_sizes.append(len(x))
        return [self.conv(x)]


def make_segmenter(segmenter_class):
    paddle.seed(0)
    network = PaddleNetwork(StridedNetwork(), Preprocess())
    return segmenter_class(network, class_names="abcde", preprocess=Preprocess(), tile=64)


@pytest.mark.parametrize("is_accelerator", [False, True])
def test_batched_frames_and_tiles_match_single_ones(monkeypatch, is_accelerator):
    monkeypatch.setattr(accelerator, "is_accelerator", lambda: is_accelerator)
    for name in ("_CPU_BATCH_PIXELS", "_ACCELERATOR_BATCH_PIXELS"):
        monkeypatch.setattr(paddle_segmenter, name, 4 * 64 * 64)
    rng = np.random.default_rng(0)
    shapes = [(40, 50), (40, 50), (64, 64), (100, 150), (33, 21)]  # The fourth has six tiles.
    frames = [rng.integers(256, size=(*shape, 3), dtype=np.uint8) for shape in shapes]
    segmenter = make_segmenter(PaddleSegmenter)
    actual = list(segmenter.iterate_labels(frames))
    assert segmenter.network.model.batch_sizes == [2, 4, 3, 1]
    for labels, expected in zip(actual, make_segmenter(Segmenter).iterate_labels(frames), strict=True):
        assert labels.dtype == np.uint8
        assert np.mean(labels == expected) > 0.999


def test_nan_logits_are_refused_on_accelerator(monkeypatch):
    monkeypatch.setattr(accelerator, "is_accelerator", lambda: True)
    with pytest.raises(UserError, match="NaN or infinite"):
        make_segmenter(PaddleSegmenter).predict_labels(np.full((8, 8, 3), np.nan, np.float32))


@pytest.mark.parametrize(
    "arguments",
    [
        {"kernel_size": 3, "padding": 1},
        {"kernel_size": 3, "padding": "same"},
        {"kernel_size": 3, "padding": 1, "stride": 2, "groups": 2},
        {"kernel_size": 7, "padding": 3, "stride": 2},
        {"kernel_size": (3, 5), "padding": (4, 0), "dilation": (4, 1)},
        {"kernel_size": 4, "stride": 4},
    ],
)
def test_convolution_in_bands_matches_whole(monkeypatch, arguments):
    monkeypatch.setattr(convolution, "_MIN_IMAGE_PIXELS", 0)
    monkeypatch.setattr(convolution, "_MAX_UNFOLDED_SIZE", 2000)
    model = nn.Sequential(nn.Conv2D(4, 6, **arguments))
    images = paddle.rand([2, 4, 37, 23])
    expected = model(images).numpy()
    band_heights = []
    conv2d = nn.functional.conv2d
    monkeypatch.setattr(nn.functional, "conv2d", lambda x, *args: band_heights.append(x.shape[2]) or conv2d(x, *args))
    with convolution.limit_convolution_memory(model, images):
        np.testing.assert_allclose(model(images).numpy(), expected, atol=1e-5)
    assert max(band_heights) < 24
    assert "forward" not in vars(model[0])
