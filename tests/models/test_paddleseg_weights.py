"""Weights in the forms that PaddleSeg publishes."""

import pickle
import zipfile

import numpy as np
import pytest

import paddleseg_ext.plugin  # noqa: F401  isort: skip
import paddle
import paddle.nn.functional as F
from paddle import nn
from paddleseg.models import PPLiteSeg
from paddleseg.models.backbones.vision_transformer import VisionTransformer

from paddleseg_ext.models.partial_weights import load_partial_weights
from paddleseg_ext.models.ppliteseg_spca import PPLiteSegSPCA
from paddleseg_ext.models.weights import load_weights, read_weights
from paddleseg_ext.utils.errors import UserError

DECODER = {"backbone_indices": [0, 1], "cm_out_ch": 16, "arm_out_chs": [8, 16], "seg_head_inter_chs": [8, 8]}
IMAGES = np.random.default_rng(0).normal(size=(4, 3, 32, 48)).astype("float32")


class TwoLevelBackbone(nn.Layer):
    feat_channels = (8, 16)

    def __init__(self):
        super().__init__()
        self.fine = nn.Conv2D(3, 8, 4, stride=4)
        self.coarse = nn.Conv2D(8, 16, 2, stride=2)

    def forward(self, x):
        fine = self.fine(x)
        return [fine, self.coarse(fine)]


def save_state(path, layer):
    """Save the weights without ``_scale``, as in PaddleSeg's published PP-LiteSeg files."""
    state = {key: value.numpy() for key, value in layer.state_dict().items() if not key.endswith("._scale")}
    path.write_bytes(pickle.dumps(state))
    return str(path)


@pytest.fixture
def upstream_model():
    """A stock PP-LiteSeg whose batch norm statistics have left their initial values."""
    paddle.seed(0)
    model = PPLiteSeg(3, TwoLevelBackbone(), **DECODER)
    for _ in range(10):
        model(paddle.to_tensor(IMAGES))
    model.eval()
    return model


def compute_logits(model):
    return model(paddle.to_tensor(IMAGES))[0].numpy()


def test_ppliteseg_weights_without_scale_constant_load(upstream_model, tmp_path):
    model = PPLiteSeg(3, TwoLevelBackbone(), **DECODER)
    load_weights(model, read_weights(save_state(tmp_path / "model.pdparams", upstream_model)), "published")
    model.eval()
    np.testing.assert_array_equal(compute_logits(model), compute_logits(upstream_model))


@pytest.mark.parametrize("mode", ["eval", "train"])
def test_spca_from_stock_weights_gives_stock_logits(upstream_model, tmp_path, mode):
    weights = save_state(tmp_path / "model.pdparams", upstream_model)
    model = PPLiteSegSPCA(3, TwoLevelBackbone(), pretrained=weights, **DECODER)
    for network in (model, upstream_model):
        getattr(network, mode)()
    expected = compute_logits(upstream_model)
    np.testing.assert_allclose(compute_logits(model), expected, atol=1e-3 * np.ptp(expected))


def test_every_identity_block_weight_trains(upstream_model, tmp_path):
    weights = save_state(tmp_path / "model.pdparams", upstream_model)
    model = PPLiteSegSPCA(3, TwoLevelBackbone(), pretrained=weights, **DECODER)
    stored = read_weights(weights)
    new_weights = {key: value for key, value in model.named_parameters() if key not in stored and value.trainable}
    optimizer = paddle.optimizer.SGD(0.1, parameters=model.parameters())
    for _ in range(2):  # The first step moves the gates from 0, and the second reaches the layers before them.
        optimizer.clear_grad()
        model(paddle.to_tensor(IMAGES))[0].square().mean().backward()
        optimizer.step()
    assert len(new_weights) > 20
    assert [key for key, value in new_weights.items() if not value.grad.numpy().any()] == []


@pytest.mark.parametrize(
    "names", [["a/weights.pdparams", "__MACOSX/a/._weights.pdparams"], ["model.pdparams", "b.pdparams"]]
)
def test_zip_archive_is_read(tmp_path, names):
    with zipfile.ZipFile(tmp_path / "weights.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for index, name in enumerate(names):
            archive.writestr(name, pickle.dumps({"weight": np.full(2, index + 1)}))
    assert read_weights(tmp_path / "weights.zip")["weight"].tolist() == [1, 1]


def make_network(depth=3, class_count=None, width=4):
    network = nn.Layer()
    network.blocks = nn.LayerList([nn.Conv2D(width, width, 1) for _ in range(depth)])
    if class_count:
        network.head = nn.Sequential(nn.Conv2D(width, width, 1), nn.Conv2D(width, class_count, 1))
    return network


@pytest.mark.parametrize(("stored_class_count", "skipped_layers"), [(None, "head.0, head.1."), (19, "head.1.")])
def test_partial_weights_load_and_name_other_layers(tmp_path, caplog, stored_class_count, skipped_layers):
    stored = make_network(class_count=stored_class_count)
    network = make_network(class_count=5)
    load_partial_weights(network, save_state(tmp_path / "model.pdparams", stored), 5)
    np.testing.assert_array_equal(network.blocks[2].weight, stored.blocks[2].weight)
    assert f"The first: {skipped_layers}" in caplog.text


@pytest.mark.parametrize(("arguments", "message"), [({"depth": 2}, "2 missing"), ({"width": 8}, "6 of another shape")])
def test_partial_weights_of_another_network_are_rejected(tmp_path, arguments, message):
    with pytest.raises(UserError, match=message):
        load_partial_weights(make_network(), save_state(tmp_path / "model.pdparams", make_network(**arguments)))


@pytest.mark.both_paddles
def test_vit_builds_without_weights_and_resizes_position_embedding(tmp_path):
    stored, backbone = (VisionTransformer(side, 8, embed_dim=8, depth=1, num_heads=1) for side in (16, 32))
    load_partial_weights(backbone, save_state(tmp_path / "model.pdparams", stored))
    grid = stored.pos_embed[0, 1:].T.reshape([1, 8, 2, 2])
    expected = F.interpolate(grid, (4, 4), mode="bicubic").reshape([8, 16]).T
    np.testing.assert_allclose(backbone.pos_embed[0, 1:], expected, atol=1e-6)
