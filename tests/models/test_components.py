"""The networks' components are selected in YAML, and work in PaddleSeg's own networks."""

import numpy as np
import pytest
import yaml

from paddleseg_ext import plugin
from paddleseg_ext.cli import main
from paddleseg_ext.data.sample import write_sample_dataset
from paddleseg_ext.export.counts import count_macs, count_parameters
from paddleseg_ext.models.weights import read_weights
from paddleseg_ext.training.config.build import Builder
from paddleseg_ext.training.config.load import load_config, merge_configs
from paddleseg_ext.training.config.pretrained import replace_pretrained
from paddleseg_ext.utils.errors import UserError

import paddle  # isort: skip

MAFM = "MultiScaleAttentionFusion"
CFWF = "CrossModalWeightedFusion"
ADD = "AdditiveFusion"
SMALL_EMFFNET = load_config("mfnet_emffnet")["sample"]["model"]
CUSTOM_BLOCK_SOURCE = """
from paddle import nn
from paddleseg.cvlibs import manager

@manager.MODELS.add_component
class ProductFusion(nn.Layer):
    def __init__(self, in_channels, out_channels, size=1):
        super().__init__()
        self.custom = nn.Conv2D(in_channels, out_channels, size, padding=size // 2)

    def forward(self, rgb, second):
        return self.custom(rgb * second)
"""


def build_model(name, **model):
    config = merge_configs(
        load_config(name), {"model": merge_configs(SMALL_EMFFNET if "emffnet" in name else {}, model)}
    )
    config = replace_pretrained(config, None)
    return Builder(config, name).build("model")


def train_two_steps(directory, config_text, channels, *flags):
    """Train the config ``config_text`` for two steps and return the weights."""
    write_sample_dataset(directory / "data", channels=channels, train=8, val=4, size=(96, 64))
    (directory / "custom.yml").write_text(config_text, encoding="utf-8")
    arguments = [
        "--config",
        directory / "custom.yml",
        "--data",
        directory / "data",
        "--save_dir",
        directory / "run",
        *flags,
    ]
    assert main(["train", *map(str, arguments), "--iters", "2", "--crop_size", "64", "64", "--pretrained", "none"]) == 0
    return read_weights(directory / "run" / "best_model" / "model.pdparams")


@pytest.mark.parametrize(
    ("name", "blocks"),
    [
        ("mfnet_emffnet", [MAFM] * 2 + [CFWF] * 3),
        ("ablations/emffnet_add", [ADD] * 5),
        ("ablations/emffnet_r18_add", [ADD] * 5),
        ("ablations/emffnet_mafm", [MAFM] * 5),
        ("ablations/emffnet_cfwf", [CFWF] * 5),
    ],
)
def test_emffnet_ablation_configs_select_fusion_blocks(name, blocks):
    assert [type(block).__name__ for block in build_model(name).fusions] == blocks


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("rail_dafnet", [4, 1, 2]),
        ("ablations/dafnet_plain", [0, 0, 0]),
        ("ablations/dafnet_plain_corruptions", [0, 0, 0]),
        ("ablations/dafnet_bafm", [4, 0, 0]),
        ("ablations/dafnet_sdem", [0, 1, 0]),
        ("ablations/dafnet_kiem", [0, 0, 2]),
    ],
)
def test_dafnet_ablation_configs_select_modules(name, counts):
    layer_types = [type(layer).__name__ for layer in build_model(name).sublayers()]
    modules = ("BimodalAdaptiveFusion", "SpatialDetailExtraction", "KeyInformationEnhancement")
    assert list(map(layer_types.count, modules)) == counts


def test_dafnet_size_matches_paper():
    model = build_model("rail_dafnet")
    model.eval()
    assert count_parameters(model, 4) == pytest.approx(1.38e6, rel=0.01)
    assert 15e9 < count_macs(model, 4, (1344, 784)) <= 18e9


@pytest.mark.parametrize("name", ["mfnet_emffnet", "rail_dafnet"])
def test_config_replaces_head(name):
    model = build_model(name, head={"type": "ConvHead", "channels": 5})
    model.eval()
    assert model.head.conv_out.weight.shape[1] == 5
    assert model(paddle.zeros([1, 4, 20, 30]))[0].shape == [1, load_config(name)["model"]["num_classes"], 20, 30]


def test_custom_fusion_block_trains_at_any_level(tmp_path, monkeypatch):
    monkeypatch.setattr(plugin.manager.MODELS, "_components_dict", dict(plugin.manager.MODELS.components_dict))
    (tmp_path / "my_block.py").write_text(CUSTOM_BLOCK_SOURCE, encoding="utf-8")
    with_arguments = {"type": "ProductFusion", "in_channels": 512, "out_channels": 32, "size": 3}
    model = SMALL_EMFFNET | {"fusions": ["ProductFusion", MAFM, ADD, CFWF, with_arguments]}
    config_text = yaml.safe_dump({"_base_": "mfnet_emffnet", "model": model})
    weights = train_two_steps(tmp_path, config_text, 4, "--import", tmp_path / "my_block.py")
    assert weights["fusions.0.custom.weight"].shape == (32, 64, 1, 1)
    assert weights["fusions.4.custom.weight"].shape == (32, 512, 3, 3)
    assert weights["fusions.0.custom.bias"].any()  # It starts at 0.


def test_upstream_model_trains_with_plugin_backbone_and_loss(tmp_path):
    config_text = """
_base_: rural_ppliteseg_sp_ca
model: {_inherited_: false, type: FCN, num_classes: 18, channels: 16, backbone: {type: TimmResNet18}}
loss: {types: [{type: FastLovaszSoftmaxLoss}], coef: [1]}
"""
    learned = train_two_steps(tmp_path, config_text, 3)["backbone.layer1.0.bn2.weight"]  # It starts at 0.
    assert learned.any()
    assert np.isfinite(learned).all()


@pytest.mark.parametrize(
    ("name", "model", "message"),
    [
        ("mfnet_emffnet", {"fusions": [ADD] * 4}, "5 levels"),
        ("mfnet_emffnet", {"fusions": ["AditiveFusion"] * 5}, "Did you mean 'AdditiveFusion'.*`imports`"),
        ("mfnet_emffnet", {"fusions": ["LinearHead"] * 5}, r"cannot be built as LinearHead\(in_channels"),
        ("mfnet_emffnet", {"second_backbone": {"in_channels": 3}}, "second_backbone takes 3.*in_channels: 1"),
        ("mfnet_emffnet", {"second_backbone": {"type": "TimmResNet50"}}, "same widths"),
        ("rail_dafnet", {"channels": [16, 32]}, "four widths"),
    ],
)
def test_invalid_model_config_raises_user_error(name, model, message):
    with pytest.raises(UserError, match=message):
        build_model(name, **model)


def test_two_sensor_model_rejects_three_channels():
    with pytest.raises(UserError, match="img_channels: 4"):
        plugin.DAFNet(2, in_channels=3)
