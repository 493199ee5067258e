import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from paddleseg_ext.cli import COMMANDS, install, main
from paddleseg_ext.utils.files import read_json

REPOSITORY = Path(__file__).parents[2]


def test_help_imports_no_heavy_library():
    program = """
import contextlib, sys
from paddleseg_ext.cli import COMMANDS, main
for command in COMMANDS:
    with contextlib.suppress(SystemExit):
        main([command, "--help"])
print({"paddle", "cv2", "numpy", "onnxruntime"} & sys.modules.keys())
"""
    assert subprocess.check_output([sys.executable, "-c", program], encoding="utf-8").endswith("set()\n")


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_has_tool_script(command):
    usage = subprocess.check_output(
        [sys.executable, REPOSITORY / "tools" / f"{command}.py", "--help"], encoding="utf-8"
    )
    assert usage.startswith(f"usage: paddleseg-ext {command}")


def test_missing_dependency_error_names_extra():
    program = "import sys; sys.modules['paddle'] = None; from paddleseg_ext.cli import main; sys.exit(main(['train']))"
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, encoding="utf-8")
    assert result.returncode == 1
    assert '".[cpu]"' in result.stderr
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize(
    ("python", "missing", "expects_version_advice"), [(12, "paddle", False), (15, "paddleseg", True), (14, "av", False)]
)
def test_install_advice_names_supported_python(monkeypatch, python, missing, expects_version_advice):
    monkeypatch.setattr(install, "sys", SimpleNamespace(version_info=(3, python, 1)))
    assert ("Python 3.12" in install.get_install_advice(ModuleNotFoundError(name=missing))) == expects_version_advice


def test_missing_requested_gpu_is_error(monkeypatch, capsys):
    monkeypatch.setattr("paddleseg_ext.device.count_gpus", lambda: 0)
    assert main(["train", "--device", "gpu"]) == 1
    assert "sees no GPU" in capsys.readouterr().err


@pytest.mark.both_paddles
def test_run_loads_plugin_and_forwards_arguments(trained_run, tmp_path, monkeypatch, capsys):
    (tmp_path / "score.py").write_text(
        """
import sys
from paddleseg.core import evaluate
from paddleseg.cvlibs import Config, SegBuilder
from paddleseg.utils import load_entire_model
if __name__ == "__main__":
    builder = SegBuilder(Config(sys.argv[2] + "/config.yml"))
    load_entire_model(builder.model, sys.argv[2] + "/best_model/model.pdparams")
    print(evaluate(builder.model, builder.val_dataset)[0])
""",
        encoding="utf-8",
    )
    monkeypatch.setattr(sys, "argv", [])
    assert main(["run", str(tmp_path / "score.py"), "--run", str(trained_run)]) == 0
    expected_miou = read_json(trained_run / "metrics.json")["miou"]
    assert float(capsys.readouterr().out.splitlines()[-1]) == pytest.approx(expected_miou, abs=1e-3)
