import numpy as np
import pytest
from helpers.numpy_layers import apply_layer, max_pool, randomize_weights, relu, sample_normal
from safetensors.numpy import save_file

from paddleseg_ext.models.backbones import resnet
from paddleseg_ext.utils.errors import UserError

import paddle  # isort: skip


@pytest.fixture(scope="module")
def original():
    return randomize_weights(resnet.TimmResNet18())


@pytest.fixture(scope="module")
def timm_file(original, tmp_path_factory):
    arrays = {
        key.replace("._mean", ".running_mean").replace("._variance", ".running_var"): value.numpy()
        for key, value in original.state_dict().items()
    }
    assert {"layer2.0.downsample.1.running_var", "layer4.1.conv2.weight"} < arrays.keys()
    path = tmp_path_factory.mktemp("权重") / "model.safetensors"
    save_file(arrays | {"fc.weight": sample_normal(10, 512), "bn1.num_batches_tracked": np.array(7)}, path)
    return path


@pytest.fixture
def hub(monkeypatch, timm_file):
    """Mock a hub with one model, and return the list of requested ids."""
    requested_ids = []

    def download_file(repo_id, filename):
        requested_ids.append(repo_id)
        if (repo_id, filename) != ("timm/resnet18.a1_in1k", "model.safetensors"):
            raise OSError("no route to host\nA second line.")
        return str(timm_file)

    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", download_file)
    return requested_ids


# torchvision's published counts, which include the 1000-class layer.
@pytest.mark.parametrize(
    ("depth", "count"), [(18, 11689512), (34, 21797672), (50, 25557032), (101, 44549160), (152, 60192808)]
)
def test_parameter_count_and_feature_shapes(depth, count):
    model = getattr(resnet, f"TimmResNet{depth}")()
    trained = sum(np.prod(p.shape) for p in model.parameters() if not p.stop_gradient)
    assert trained + 1000 * (model.feat_channels[-1] + 1) == count
    shapes = [list(x.shape[1:3]) for x in model(paddle.zeros([1, 3, 64, 32]))]
    assert shapes == [
        [channels, 64 // stride] for channels, stride in zip(model.feat_channels, model.feat_strides, strict=True)
    ]


def test_features_match_reference(original):
    x = sample_normal(1, 3, 21, 19)
    actual = original(paddle.to_tensor(x))
    y = relu(apply_layer(original.bn1, apply_layer(original.conv1, x)))
    np.testing.assert_allclose(actual[0].numpy(), y, atol=1e-4)
    y = max_pool(y, 2)
    for block in (*original.layer1, *original.layer2):
        y = relu(
            apply_layer(block.bn2, apply_layer(block.conv2, relu(apply_layer(block.bn1, apply_layer(block.conv1, y)))))
            + apply_layer(block.downsample, y)
        )
    np.testing.assert_allclose(actual[2].numpy(), y, rtol=1e-4, atol=1e-4)


def test_file_directory_and_hub_id_load_every_weight(original, timm_file, hub):
    for source in (str(timm_file), timm_file.parent, "timm/resnet18.a1_in1k"):
        loaded = resnet.TimmResNet18(pretrained=source).state_dict()
        assert all(np.array_equal(loaded[key].numpy(), value.numpy()) for key, value in original.state_dict().items())
    assert hub == ["timm/resnet18.a1_in1k"]


def test_single_channel_stem_averages_rgb_kernels(original, timm_file):
    stem = resnet.TimmResNet18(in_channels=1, pretrained=timm_file).conv1.weight.numpy()
    np.testing.assert_allclose(stem[:, 0], original.conv1.weight.numpy().mean(1))


def test_mismatched_weights_are_rejected(timm_file):
    with pytest.raises(UserError, match=r"model.safetensors do not fit TimmResNet34.*missing"):
        resnet.TimmResNet34(pretrained=timm_file)
    with pytest.raises(UserError, match="1 or 3 input channels"):
        resnet.TimmResNet18(in_channels=4, pretrained=timm_file)


def test_weights_of_deeper_network_are_rejected(tmp_path):
    save_file({k: v.numpy() for k, v in resnet.TimmResNet34().state_dict().items()}, tmp_path / "r34.safetensors")
    with pytest.raises(UserError, match="unknown"):
        resnet.TimmResNet18(pretrained=tmp_path / "r34.safetensors")


def test_truncated_file_error_names_file(timm_file, tmp_path):
    (tmp_path / "truncated.safetensors").write_bytes(timm_file.read_bytes()[:50_000])
    with pytest.raises(UserError, match=r"truncated.safetensors is not a valid"):
        resnet.TimmResNet18(pretrained=tmp_path / "truncated.safetensors")


def test_missing_path_is_not_sent_to_hub(hub):
    with pytest.raises(UserError, match="does not exist"):
        resnet.TimmResNet18(pretrained="weights/resnet.safetensors")
    assert hub == []


def test_download_error_names_alternatives(hub):
    with pytest.raises(UserError, match=r"timm/other.*no route to host\. .*`pretrained=.FILE.`.*`pretrained=.none.`"):
        resnet.TimmResNet18(pretrained="timm/other")


@pytest.mark.both_paddles
def test_frozen_levels_and_statistics_are_unchanged_by_training(timm_file):
    backbone = resnet.TimmResNet18(pretrained=timm_file, frozen_levels=2, frozen_statistics=True)
    backbone = paddle.nn.SyncBatchNorm.convert_sync_batchnorm(backbone)
    before = {key: value.numpy() for key, value in backbone.state_dict().items()}
    backbone.train()
    backbone(paddle.to_tensor(sample_normal(2, 3, 64, 64)))[-1].mean().backward()
    paddle.optimizer.Adam(parameters=backbone.parameters()).step()
    changed = {key for key, value in backbone.state_dict().items() if not np.array_equal(value.numpy(), before[key])}
    trained_keys = {key for key in before if key.startswith(("layer2", "layer3", "layer4"))}
    assert changed == {key for key in trained_keys if key.endswith(("weight", "bias"))}
