import json

import numpy as np
import onnx
import pytest
from helpers.rigs import HOMOGRAPHY, make_raw_pairs, make_rig, write_labelled_pairs
from helpers.training_fixtures import TINY_MODEL

import paddleseg_ext as pse
from paddleseg_ext.deploy import Predictor
from paddleseg_ext.utils.files import read_json


def test_export_stores_given_rig_and_scores_its_dataset_with_the_original(train, with_tiny, run, tmp_path):
    source = write_labelled_pairs(tmp_path / "source", make_raw_pairs(4))
    data = pse.convert_dataset(source, save_dir=tmp_path / "data", rig=make_rig()).directory
    assert train("--data", data, "--opts", "train_dataset.img_channels=4", "val_dataset.img_channels=4") == 0
    rig = make_rig(HOMOGRAPHY, second_size=(160, 90))
    rig.save(tmp_path / "rig.yaml")
    export = tmp_path / "export"
    flags = ["--format", "onnx", "--rig", tmp_path / "rig.yaml", "--save_dir", export]
    assert with_tiny("export", "--model_path", run, *flags) == 0

    ((rgb, second),) = make_raw_pairs(1, size=(160, 90))
    expected = pse.load_model(run, imports=[TINY_MODEL], rig=rig).probabilities(rgb, second)
    np.testing.assert_allclose(Predictor(export, backend="onnxruntime").probabilities(rgb, second), expected, atol=1e-3)
    metadata = {entry.key: entry.value for entry in onnx.load(export / "model.onnx").metadata_props}
    assert json.loads(metadata["preprocess"])["rig"]["second_size"] == [160, 90]
    expected_miou = read_json(run / "metrics.json")["miou"]
    assert pse.evaluate(export, backend="onnxruntime").miou == pytest.approx(expected_miou, abs=1e-3)
