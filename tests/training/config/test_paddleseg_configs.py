"""Each kind of config that PaddleSeg ships, as a config of our own with a tiny network."""

import shutil
from pathlib import Path

import numpy as np
import paddle
import pytest
from helpers.data_files import make_block_mask, make_smooth_image, save_image, write_text_file
from helpers.training_fixtures import TINY_MODEL
from paddleseg import cvlibs
from paddleseg.core import infer
from paddleseg.models import PPLiteSeg
from paddleseg.models.backbones import STDC1
from paddleseg.transforms import Compose

import paddleseg_ext as pse
import paddleseg_ext.plugin
from paddleseg_ext.api._components import load_plugin
from paddleseg_ext.deploy.manifest import read_manifest
from paddleseg_ext.export.static import save_static
from paddleseg_ext.models.weights import read_weights
from paddleseg_ext.runs.schema import Recipe
from paddleseg_ext.training.config.dataset_blocks import replace_dataset_metadata
from paddleseg_ext.training.config.load import load_config
from paddleseg_ext.training.config.recipe import apply_recipe
from paddleseg_ext.utils.errors import UserError
from paddleseg_ext.utils.files import read_yaml, write_yaml

NORMALIZE = {"type": "Normalize"}
PADDING = {"type": "Padding", "target_size": [80, 64], "im_padding_value": 200}
KEEP_RATIO = {"type": "Resize", "target_size": [256, 40], "keep_ratio": True, "size_divisor": 16}


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    load_plugin([TINY_MODEL])


def write_config(dataset_type="Cityscapes", *, train_mode="train", val_transforms=(), **changes):
    dataset = {"type": dataset_type, "dataset_root": "data"}
    crop = {"type": "RandomPaddingCrop", "crop_size": [32, 32]}
    config = {
        "batch_size": 2,
        "iters": 1,
        "train_dataset": dataset | {"mode": train_mode, "transforms": [crop, NORMALIZE]},
        "val_dataset": dataset | {"mode": "val", "transforms": [*val_transforms, NORMALIZE]},
        "optimizer": {"type": "SGD", "momentum": 0.9},
        "lr_scheduler": {"type": "PolynomialDecay", "learning_rate": 0.01},
        "loss": {"types": [{"type": "CrossEntropyLoss"}], "coef": [1]},
        "model": {"type": "TinyNet"},
    }
    write_yaml(Path("config.yml"), config | changes)
    return "config.yml"


def save_upstream_model(config):
    """Build the model with PaddleSeg's own builder, save it as ``model.pdparams``, and return the builder."""
    paddle.seed(0)
    builder = cvlibs.SegBuilder(cvlibs.Config(config))
    builder.model.eval()
    paddle.save(builder.model.state_dict(), "model.pdparams")
    return builder


def write_frame(index, image_path, mask_path):
    save_image(Path("data", image_path), make_smooth_image(index))
    save_image(Path("data", mask_path), make_block_mask(1, 2 + index))


def write_cityscapes():
    for index, split in enumerate(["train", "train", "train", "val"]):
        stem = f"{split}/ulm/ulm_{index}"
        write_frame(index, f"leftImg8bit/{stem}_leftImg8bit.png", f"gtFine/{stem}_gtFine_labelTrainIds.png")


def write_pascal_voc():
    for split, indices in {"train": [0], "aug": [1, 2], "val": [3]}.items():
        write_text_file(Path(f"data/VOC2012/ImageSets/Segmentation/{split}.txt"), "\n".join(map(str, indices)))
        mask_directory = "SegmentationClassAug" if split == "aug" else "SegmentationClass"
        for index in indices:
            write_frame(index, f"VOC2012/JPEGImages/{index}.jpg", f"VOC2012/{mask_directory}/{index}.png")


@pytest.mark.parametrize(
    ("dataset_type", "train_mode", "write_dataset", "class_count", "class_name"),
    [
        ("Cityscapes", "train", write_cityscapes, 19, "sidewalk"),
        ("PascalVOC", "trainaug", write_pascal_voc, 21, "aeroplane"),
    ],
)
def test_named_dataset_trains_and_evaluates(dataset_type, train_mode, write_dataset, class_count, class_name):
    write_dataset()
    config = write_config(dataset_type, train_mode=train_mode, val_transforms=[PADDING])
    run = pse.train(config, save_dir="run", use_vdl=False)
    assert read_yaml(run.directory / "run.json")["train_frames"] == 3
    weights = shutil.copy(run.directory / "best_model/model.pdparams", "model.pdparams")
    metrics = pse.evaluate(weights, config=config)
    assert len(metrics.classes) == class_count
    assert metrics.classes[1].name == class_name
    assert metrics.classes[1].pixels == 16 * 8
    assert metrics.miou == run.metrics.miou


def test_named_dataset_with_other_files_is_rejected():
    write_pascal_voc()
    with pytest.raises(UserError, match="lists 1 frames, which are not the 3"):
        pse.train(write_config("PascalVOC"))


def test_named_dataset_with_own_reader_predicts_and_does_not_train():
    Path("data").mkdir()
    config = write_config("ADE20K")
    save_upstream_model(config)
    assert len(pse.load_model("model.pdparams", config=config).class_names) == 150
    with pytest.raises(UserError, match="ADE20K changes the images or masks"):
        pse.train(config)


@pytest.mark.parametrize("val_transforms", [[PADDING], [KEEP_RATIO], [KEEP_RATIO, PADDING]])
def test_prediction_without_dataset_matches_paddleseg(val_transforms):
    config = write_config(val_transforms=val_transforms)
    builder = save_upstream_model(config)
    rgb = make_smooth_image(0, (50, 37))
    data = Compose(builder.val_transforms, to_rgb=False)({"img": rgb.astype(np.float32)})
    _, logits = infer.inference(builder.model, paddle.to_tensor(data["img"][None]), data["trans_info"])
    actual = pse.load_model("model.pdparams", config=config).probabilities(rgb)
    np.testing.assert_allclose(actual, paddle.nn.functional.softmax(logits[0], axis=0), atol=2e-3)


@pytest.mark.parametrize(("input_shape", "graph_size"), [(None, None), ([1, 3, 37, 50], (80, 64))])
def test_export_without_dataset_checks_generated_scenes(input_shape, graph_size):
    config = write_config(val_transforms=[KEEP_RATIO, PADDING])
    save_upstream_model(config)
    directory = pse.export_model("model.pdparams", config=config, input_shape=input_shape)
    manifest = read_manifest(directory)
    assert manifest.self_check["source"] == "generated scenes"
    assert manifest.size == graph_size
    rgb = make_smooth_image(0, (50, 37))
    assert np.mean(pse.load_model(directory)(rgb) == pse.load_model("model.pdparams", config=config)(rgb)) > 0.999
    with pytest.raises(UserError, match="Pass a dataset directory as `data`"):
        pse.evaluate(directory)


def test_inference_config_opens_graph_under_paddleseg_name():
    config = write_config()
    model = save_upstream_model(config).model
    graph, params = save_static(model, Path("model").resolve(), [1, 3, 8, 8])
    assert paddle.inference.Config(str(graph.with_suffix(".pdmodel")), str(params)).prog_file() == str(graph)


def test_model_with_fixed_parameter_names_loads_twice():
    config = write_config(model={"type": "FCN", "backbone": {"type": "ShuffleNetV2_x0_25"}})
    with paddle.utils.unique_name.guard():
        save_upstream_model(config)
    first, second = (pse.load_model("model.pdparams", config=config)(make_smooth_image(0)) for _ in range(2))
    np.testing.assert_array_equal(first, second)


def test_int8_export_without_dataset_is_rejected():
    config = write_config()
    save_upstream_model(config)
    with pytest.raises(UserError, match="not on this machine"):
        pse.export_model("model.pdparams", config=config, int8=True)


def test_repeated_key_with_same_value_is_accepted():
    path = write_text_file(Path("config.yml"), "loss:\n" + "  types:\n    - type: DiceLoss\n" * 2 + "  coef: [1, 1]")
    assert load_config(path) == {"loss": {"types": [{"type": "DiceLoss"}], "coef": [1, 1]}}


def test_legacy_schedule_block_is_ignored_and_number_is_rejected():
    config = apply_recipe(Recipe(config=write_config(learning_rate={"value": 0.5})))
    assert config["lr_scheduler"]["learning_rate"] == 0.01
    with pytest.raises(UserError, match="unknown key 'learning_rate'"):
        apply_recipe(Recipe(config=write_config(learning_rate=0.5)))


def test_loss_class_count_follows_dataset():
    config = load_config(write_config(loss={"types": [{"type": "MaskFormerLoss", "num_classes": 150}], "coef": [1]}))
    assert replace_dataset_metadata(config, class_names=["a", "b"])["loss"]["types"][0]["num_classes"] == 2


def test_stock_ppliteseg_checkpoint_initializes_rural_model(sample_data):
    upstream_model = PPLiteSeg(19, STDC1(), arm_out_chs=[32, 64, 128], seg_head_inter_chs=[32, 64, 64])
    state = {key: value for key, value in upstream_model.state_dict().items() if not key.endswith("._scale")}
    paddle.save(state, "model.pdparams")
    options = {"iters": 1, "batch_size": 2, "crop_size": (64, 64), "learning_rate": 1e-12, "use_vdl": False}
    run = pse.train("rural_ppliteseg_sp_ca", data=sample_data, pretrained="model.pdparams", do_eval=False, **options)
    trained = read_weights(run.directory / "iter_1/model.pdparams")
    key = "ppseg_head.arm_list.0.conv_out._conv.weight"
    np.testing.assert_allclose(trained[key], state[key], atol=1e-6)
    np.testing.assert_allclose(trained["ppseg_head.cm.strip.gate.weight"], 0, atol=1e-6)
    assert len(trained["seg_heads.0.conv_out.weight"]) == 6
