"""Each check passes with the patches. Where a patch was applied, the same check fails on PaddleSeg's own code."""

import numpy as np
import pytest

import paddleseg_ext.plugin  # noqa: F401  isort: skip
import paddle
from paddleseg.models import losses
from paddleseg.transforms import transforms
from paddleseg.utils import metrics
from scipy.special import log_softmax

from paddleseg_ext.upstream.paddleseg_patches import trainer

pytestmark = pytest.mark.both_paddles

rng = np.random.default_rng(0)
LOGITS = rng.normal(size=(1, 3, 8, 8)).astype("float32")
LABELS = rng.integers(0, 3, (1, 8, 8))
NLL = -np.take_along_axis(log_softmax(LOGITS, axis=1), LABELS[:, None], axis=1)[:, 0]


class SingleSampleDataset(paddle.io.Dataset):
    def __len__(self):
        return 1

    def __getitem__(self, index):
        return {"img": LOGITS[0], "label": LABELS[0]}


class SingleConvModel(paddle.nn.Conv2D):
    def forward(self, x):
        return [super().forward(x)]


def check_trainer_logging(tmp_path):
    model = SingleConvModel(3, 3, 1)
    optimizer = paddle.optimizer.SGD(0.1, parameters=model.parameters())
    loss = {"types": [losses.CrossEntropyLoss()], "coef": [1]}
    settings = {"iters": 1, "batch_size": 1, "log_iters": 1, "save_dir": str(tmp_path)}
    trainer.train(model, SingleSampleDataset(), optimizer=optimizer, losses=loss, **settings)
    assert (tmp_path / "iter_1" / "model.pdparams").is_file()


def check_class_areas(_):
    areas = metrics.calculate_area(paddle.to_tensor([[[0, 1, 1, 1]]]), paddle.to_tensor([[[0, 0, 1, 255]]]), 2)
    assert [area.tolist() for area in areas] == [[1, 1], [1, 2], [2, 1]]


def check_cross_entropy(_):
    for weight in (None, [1.0, 2.0, 3.0]):
        loss = losses.CrossEntropyLoss(weight=weight)(paddle.to_tensor(LOGITS), paddle.to_tensor(LABELS))
        assert float(loss) == pytest.approx(np.average(NLL, weights=np.array(weight or [1, 1, 1])[LABELS]), rel=1e-5)


def check_ohem_selection(_):
    loss = losses.OhemCrossEntropyLoss(min_kept=4)(paddle.to_tensor(LOGITS), paddle.to_tensor(LABELS))
    assert float(loss) == pytest.approx(NLL[np.exp(-NLL) < 0.7].mean(), rel=1e-4)


def check_image_and_label_crop(_):
    data = {"img": np.dstack([LABELS[0] * 10.0] * 3), "label": LABELS[0], "gt_fields": ["label"]}
    data = transforms.RandomPaddingCrop((6, 6), category_max_ratio=0.9)(data)
    np.testing.assert_array_equal(data["img"], np.dstack([data["label"] * 10.0] * 3))


def check_label_class_ids(_):
    data = {"img": np.zeros((8, 8, 3)), "label": LABELS[0] * 9, "gt_fields": ["label"]}
    assert set(np.unique(transforms.ScalePadding((20, 20))(data)["label"])) == {0, 9, 18}


def check_padding_and_interpolation(_):
    label = np.array([[0], [9], [18]], np.uint8)
    data = transforms.ScalePadding((6, 6))({"img": np.zeros((3, 1, 3)), "label": label, "gt_fields": ["label"]})
    expected = np.array([[255, 0, 255], [255, 9, 255], [255, 18, 255]]).repeat(2, 0).repeat(2, 1)
    np.testing.assert_array_equal(data["label"], expected)


def check_top_k_cross_entropy(_):
    weights = np.array([1.0, 2.0, 3.0])
    loss = losses.CrossEntropyLoss(weight=weights, top_k_percent_pixels=0.25)
    largest = np.argsort(-(NLL * weights[LABELS]).ravel())[:16]
    expected = np.average(NLL.ravel()[largest], weights=weights[LABELS].ravel()[largest])
    assert float(loss(paddle.to_tensor(LOGITS), paddle.to_tensor(LABELS))) == pytest.approx(expected, rel=1e-5)


def check_sync_batch_norm(_):
    expected = (LOGITS - LOGITS.mean(axis=(2, 3), keepdims=True)) / LOGITS.std(axis=(2, 3), keepdims=True)
    np.testing.assert_allclose(paddle.nn.SyncBatchNorm(3)(paddle.to_tensor(LOGITS)), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("check", "owner", "name"),
    [
        (check_trainer_logging, trainer, "loss_computation"),
        (check_sync_batch_norm, paddle.nn.SyncBatchNorm, "forward"),
        (check_class_areas, metrics, "calculate_area"),
        (check_cross_entropy, losses.CrossEntropyLoss, "_post_process_loss"),
        (check_top_k_cross_entropy, losses.CrossEntropyLoss, "_post_process_loss"),
        (check_padding_and_interpolation, transforms.ScalePadding, "__call__"),
        (check_ohem_selection, losses.OhemCrossEntropyLoss, "forward"),
        (check_image_and_label_crop, transforms.RandomPaddingCrop, "__call__"),
        (check_label_class_ids, transforms.ScalePadding, "__call__"),
    ],
)
def test_patch_removes_upstream_fault(check, owner, name, tmp_path, monkeypatch):
    check(tmp_path)
    original = getattr(getattr(owner, name), "unpatched", None)
    if original is not None:
        monkeypatch.setattr(owner, name, original)
        with pytest.raises((AssertionError, IndexError, RuntimeError, TypeError, ValueError)):
            check(tmp_path)
