"""Loading, resolving and building configs."""

import copy

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import paddleseg_ext.plugin  # noqa: F401  isort: skip
import paddle
from paddleseg import datasets
from paddleseg.cvlibs.config import parse_from_yaml
from paddleseg.transforms import Normalize, Resize

from paddleseg_ext.cli import main
from paddleseg_ext.data import sensor_faults
from paddleseg_ext.data.sample import write_sample_dataset
from paddleseg_ext.runs.schema import Recipe
from paddleseg_ext.training.config.build import Builder
from paddleseg_ext.training.config.dataset_blocks import (
    apply_dataset_specification,
    open_config_dataset,
    replace_dataset_root,
)
from paddleseg_ext.training.config.load import list_shipped_configs, load_config
from paddleseg_ext.training.config.pretrained import replace_pretrained
from paddleseg_ext.training.config.recipe import apply_recipe
from paddleseg_ext.training.config.resolve import resolve_training_config
from paddleseg_ext.training.dataset import Dataset, apply_transform
from paddleseg_ext.training.loop import run_trainer
from paddleseg_ext.training.sampler import ResumableSampler

RURAL = "rural_ppliteseg_sp_ca"


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    root = tmp_path_factory.mktemp("pairs") / "data"
    write_sample_dataset(root, channels=4, train=2, val=1, size=(64, 64))
    return root


@pytest.mark.parametrize("name", list_shipped_configs())
def test_shipped_config_builds_and_trains_one_step(name, scenes):
    assert load_config(name) == parse_from_yaml(str(list_shipped_configs()[name]))
    config = apply_recipe(Recipe(config=name, crop_size=[64, 64], batch_size=2))
    config = replace_dataset_root(config, scenes)
    config = apply_dataset_specification(config, open_config_dataset(config, name))
    config = replace_pretrained(config, None)
    builder = Builder(config, name)
    losses = []
    model = builder.build("model")
    before = [weight.numpy() for weight in model.parameters()[-12:] if weight.trainable]
    samples = ResumableSampler(builder.build("train_dataset"), batch_size=2, start=0, stop=1, seed=0)
    run_trainer(
        model, samples, losses.append, optimizer=builder.build("optimizer"), losses=builder.build("loss"), batch_size=2
    )
    after = [weight.numpy() for weight in model.parameters()[-12:] if weight.trainable]
    assert len(losses) == 1
    assert 0 < losses[0] < np.inf
    assert any(not np.array_equal(*pair) for pair in zip(before, after, strict=True))


def list_shipped_transforms():
    steps = (step for name in list_shipped_configs() for step in load_config(name)["train_dataset"]["transforms"])
    steps = (step | {"sensor": "rgb"} if "sensor" in step else step for step in steps)
    upstream = [{"type": "RandomDistort", "hue_prob": 1}, {"type": "RandomPaddingCrop", "crop_size": [40, 30]}]
    excluded = {"Normalize", *vars(sensor_faults)}  # Sensor faults misalign by design, and have their own tests.
    return [
        *{(step["type"], "focus" in step): step for step in steps if step["type"] not in excluded}.values(),
        *upstream,
    ]


@pytest.mark.parametrize("step", list_shipped_transforms(), ids=lambda step: step["type"])
def test_geometric_transforms_keep_alignment_and_color_transforms_change_only_rgb(step):
    transform = Builder(load_config(RURAL), RURAL).build_component(step)
    mask = np.random.default_rng(0).integers(0, 4, (4, 5), np.uint8).repeat(24, 0).repeat(24, 1)

    @given(seed=st.integers(0, 999), fraction=st.sampled_from([0, 0.25]))
    def check_alignment(seed, fraction):
        frame = np.dstack([mask * 50 + 30] * 4)
        frame = frame + np.float32([0, 0, 0, fraction]) if fraction else frame
        np.random.seed(seed)
        data = apply_transform(
            transform, {"img": frame.copy(), "label": mask, "gt_fields": ["label"], "trans_info": []}
        )
        valid_mask = data["label"] != 255
        is_aligned = np.abs(data["img"] - (data["label"] * 50.0 + 30)[..., None] - [0, 0, 0, fraction]) < 0.01
        if np.array_equal(data["label"], mask):
            assert np.array_equal(data["img"][..., 3], frame[..., 3])
        else:
            assert is_aligned.all(axis=2)[valid_mask].mean() > 0.75  # The rest are the blocks' interpolated edges.

    check_alignment()


def test_min_kept_option_is_not_scaled():
    recipe = Recipe(config=RURAL, opts=["loss.types.0.min_kept=131072"], crop_size=[320, 256], batch_size=2)
    assert apply_recipe(recipe)["loss"]["types"][0]["min_kept"] == 131072


def test_crop_size_and_batch_size_scale_min_kept(tmp_path):
    path = tmp_path / "own.yml"
    path.write_text(f"_base_: {RURAL}\nloss: {{types: [{{type: OhemCrossEntropyLoss, min_kept: 131072}}]}}\n")
    config = apply_recipe(Recipe(config=str(path), crop_size=[320, 256], batch_size=2))
    assert config["loss"]["types"][0]["min_kept"] == 2 * 320 * 256 // 16
    assert config["train_dataset"]["transforms"][0]["crop_size"] == [320, 256]


def test_config_with_bom_and_crlf(tmp_path):
    text = f"\ufeff# 配置\r\n_base_: {RURAL}\r\noptimizer:\r\n  weight_decay: 5e-4\r\n"
    (tmp_path / "my config.YML").write_bytes(text.encode())
    expected = apply_recipe(Recipe(config=RURAL, opts=["optimizer.weight_decay=0.0005"]))
    assert apply_recipe(Recipe(config=str(tmp_path / "my config.YML"))) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("batchsize: 2", "Did you mean 'batch_size'?"),
        ("model: {strip_poling: false}", "Did you mean 'strip_pooling'?"),
        ("model: {type: PPLiteSegSPC}", "Did you mean 'PPLiteSegSPCA'?"),
        ("model: {backbone: {in_chanels: 3}}", "in_chanels"),
        ("lr_scheduler: {learning_rat: 1}", "Did you mean 'learning_rate'?"),
        ("loss: {coefs: [1]}", "Did you mean 'coef'?"),
        ("loss: {coef: [1, 1]}", "3 outputs"),
        ("test_config: {is_slid: true}", "Did you mean 'is_slide'?"),
        ("iters: many", "whole number"),
        ("iters: 1000000000", "at most 100,000,000 samples"),
        ("iters: 1\niters: 2", "stands twice"),
        ("model:\n\ttype: X", "not valid YAML"),
        ("model: {arm_out_chs: [8]}", "got 3, 1 and 3"),
        ("iters: !!python/object/apply:os.mkdir [made]", "not valid YAML"),
        (
            "model: {backbone: {type: ViT_small_patch16_224, norm_layer: \"__import__('os').mkdir('made')\"}}",
            "run as code",
        ),
    ],
)
def test_invalid_config_error_names_cause(text, message, sample_data, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.yml").write_text(f"_base_: {RURAL}\n{text}\n", encoding="utf-8")
    flags = ["--config", "mine.yml", "--data", str(sample_data), "--pretrained", "none", "--crop_size", "32", "32"]
    assert main(["train", *flags]) == 1
    assert message in capsys.readouterr().err
    assert not (tmp_path / "made").exists()


def test_each_epoch_is_new_permutation():
    samples = ResumableSampler(np.arange(6), batch_size=4, start=0, stop=3, seed=0)
    indices = [
        samples[index] for batch in paddle.io.DistributedBatchSampler(samples, 4, shuffle=True) for index in batch
    ]
    assert sorted(indices[:6]) == sorted(indices[6:]) == list(range(6))
    assert indices[:6] != indices[6:]


def test_dataset_matches_paddleseg_dataset(sample_data):
    arguments = {
        "dataset_root": str(sample_data),
        "val_path": str(sample_data / "val.txt"),
        "num_classes": 6,
        "mode": "val",
    }
    actual, upstream = (
        dataset_class(transforms=[Resize((50, 40)), Normalize()], **arguments)[1]
        for dataset_class in (Dataset, datasets.Dataset)
    )
    np.testing.assert_allclose(actual["img"], upstream["img"], atol=0.05)  # Two JPEG decoders.
    assert np.array_equal(actual["label"], upstream["label"])
    assert actual["trans_info"] == upstream["trans_info"]
    assert type(Dataset(transforms=[], ignore_index=0, **arguments)) is datasets.Dataset


def test_resolution_changes_neither_its_input_nor_its_result(scenes):
    recipe = Recipe(config="quick/rural", epochs=3)
    config = replace_dataset_root(apply_recipe(recipe), scenes)
    original = copy.deepcopy(config)
    dataset = open_config_dataset(config, recipe.config)
    resolved = resolve_training_config(config, recipe, dataset, dataset.get_split("train"), process_count=1)
    assert config == original
    assert resolved.crop_size == (64, 64)
    resolved.to_dict()["train_dataset"]["transforms"][0]["crop_size"][0] = 1
    assert resolved.crop_size == (64, 64)
