import tracemalloc

import numpy as np
import pytest

from paddleseg_ext.data.preprocess import Preprocess
from paddleseg_ext.data.scale import Scale
from paddleseg_ext.data.sensors import SensorFormat
from paddleseg_ext.deploy import segmenter as segmenter_module
from paddleseg_ext.deploy.segmenter import RegionFilter, Segmenter
from paddleseg_ext.evaluation.cost import make_smooth_frame
from paddleseg_ext.utils.errors import UserError


class ChannelNetwork:
    """Each pixel's logits are its own channels."""

    def __init__(self):
        self.max_input_side = 0

    def compute_logits(self, frame):
        self.max_input_side = max(self.max_input_side, *frame.shape[:2])
        return np.ascontiguousarray(frame.transpose(2, 0, 1), np.float32) / 32


def make_segmenter(preprocess=None, **options):
    return Segmenter(ChannelNetwork(), class_names="rgb", preprocess=preprocess or Preprocess(), **options)


@pytest.mark.parametrize("channels", [3, 4])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"scales": [0.75, 1.0, 1.5], "flip_horizontal": True, "flip_vertical": True},
        {"is_slide": True, "crop_size": [40, 32], "stride": [24, 20]},
        {"is_slide": True, "crop_size": [200, 32], "stride": [100, 32], "scales": [0.5, 1.25], "flip_vertical": True},
    ],
)
def test_augmentation_matches_paddleseg_inference(channels, settings):
    pytest.importorskip("paddleseg_ext.plugin")
    import paddle
    from paddleseg.core import infer

    from paddleseg_ext.models.base import SegmentationNetwork
    from paddleseg_ext.training.paddle_segmenter import PaddleNetwork

    class StridedNetwork(SegmentationNetwork):
        def __init__(self):
            super().__init__()
            self.conv = paddle.nn.Conv2D(channels, 5, 7, stride=4, padding=3)

        def coarse_logits(self, x):
            return [self.conv(x)]

    paddle.seed(0)
    model = StridedNetwork()
    preprocess = Preprocess(sensors=SensorFormat(channels=channels), mean=(0.4,) * channels, std=(0.3,) * channels)
    frame = make_smooth_frame((93, 61), channels).astype(np.float32)
    segmenter = Segmenter(
        PaddleNetwork(model, preprocess),
        class_names="abcde",
        preprocess=preprocess,
        test_config=settings | {"aug_eval": "scales" in settings},
    )
    upstream_inference = infer.aug_inference if "scales" in settings else infer.inference
    with paddle.no_grad():
        labels, logits = upstream_inference(
            model, paddle.to_tensor(preprocess.normalize(frame)[None]), trans_info=[], **settings
        )
    assert np.mean(segmenter.predict_labels(frame) == labels.numpy()[0, 0]) > 0.999
    expected = paddle.nn.functional.softmax(logits, axis=1).numpy()[0]
    np.testing.assert_allclose(segmenter.predict_probabilities(frame), expected, atol=1e-4)


def test_tiled_results_match_untiled_results():
    frame = make_smooth_frame((300, 170), 3)
    untiled = make_segmenter()
    tiled = make_segmenter(tile=64)
    np.testing.assert_array_equal(tiled.predict_labels(frame), frame.argmax(axis=2))
    np.testing.assert_allclose(tiled.predict_probabilities(frame), untiled.predict_probabilities(frame), atol=1e-6)
    assert tiled.network.max_input_side == 64


def test_tile_size_applies_after_resize():
    frame = make_smooth_frame((800, 400), 3)
    segmenter = make_segmenter(Preprocess(scale=Scale(short_side=200)), tile=64)
    assert np.mean(segmenter.predict_labels(frame) == frame.argmax(axis=2)) > 0.98
    assert segmenter.network.max_input_side == 64


def test_peak_memory_of_tiled_frame_is_close_to_output_size(monkeypatch):
    monkeypatch.setattr(segmenter_module, "MAX_WHOLE_PIXELS", 100_000)
    monkeypatch.setattr(segmenter_module, "TILE_SIDE", 128)
    frame = make_smooth_frame((128, 20_000), 3)
    tracemalloc.start()
    labels = make_segmenter().predict_labels(frame)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.3 * labels.nbytes
    np.testing.assert_array_equal(labels, frame.argmax(axis=2))


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"is_slide": True}, "crop_size"),
        ({"is_slide": True, "crop_size": [8, 8], "stride": [9, 8]}, "gaps"),
        ({"aug_eval": True, "scales": [0]}, "scales"),
        ({"aug_evl": True}, "Did you mean 'aug_eval'"),
        ({"use_multilabel": True}, "one class"),
    ],
)
def test_segmenter_rejects_invalid_test_config(config, message):
    with pytest.raises(UserError, match=message):
        make_segmenter(test_config=config)


def test_region_filter_override_keeps_value_only_for_none():
    region_filter = RegionFilter(min_area=9, threshold=0.5)
    assert region_filter.override(min_area=0) == RegionFilter(min_area=0, threshold=0.5)
    assert region_filter.override(threshold=0) == RegionFilter(min_area=9, threshold=0)
