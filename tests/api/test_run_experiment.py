import inspect

import pytest
from helpers.training_fixtures import HELPERS_DIRECTORY

import paddleseg_ext as pse
from paddleseg_ext.api._components import load_plugin
from paddleseg_ext.utils.files import read_json

pytest.importorskip("paddleseg_ext.plugin")


def test_run_experiment_trains_and_compares(monkeypatch, sample_data, tmp_path):
    from paddleseg_ext.api._experiment_plan import EXPERIMENTS

    load_plugin([HELPERS_DIRECTORY / "tiny_model.py"])
    monkeypatch.setitem(EXPERIMENTS, "rural", (str(HELPERS_DIRECTORY / "tiny.yml"),))
    result = pse.run_experiment("rural", seeds=[3], data=sample_data, iters=2, use_vdl=False, save_dir=tmp_path)
    assert result.run_directories == [tmp_path / "tiny-seed3"]
    (row,) = result.comparison.rows
    assert row.seeds == [3]
    assert row.compute_mean_std("miou").mean == 100 * read_json(tmp_path / "tiny-seed3/metrics.json")["miou"]
    assert result.table_path.read_text(encoding="utf-8") == f"{result.comparison.table}\n"


def test_run_experiment_accepts_every_shared_training_argument():
    missing = inspect.signature(pse.train).parameters.keys() - inspect.signature(pse.run_experiment).parameters.keys()
    assert missing == {"config", "seed", "resume_model", "callbacks", "unlabelled_data", "teacher"}


def test_run_experiment_rejects_unknown_config(tmp_path):
    with pytest.raises(ValueError, match='`only="rural_spp"` is not part of the rural experiment'):
        pse.run_experiment("rural", only=["rural_spp"], save_dir=tmp_path)
