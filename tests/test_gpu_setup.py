"""Detection of GPUs and the install command for each, with a script in place of ``nvidia-smi``."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import pytest

from paddleseg_ext.cli import main
from paddleseg_ext.utils import gpu_packages, gpus
from paddleseg_ext.utils.gpus import Gpu, list_gpus

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="nvidia-smi is imitated by a shell script")

T4 = "0, GPU-aaaa, 7.5, 535.104.05, Tesla T4"
H100 = "1, GPU-bbbb, 9.0, 580.65.06, NVIDIA H100 80GB HBM3"
PADDLE_3 = "paddlepaddle-gpu==3.3.1 paddle2onnx==2.1.0 --find-links https://www.paddlepaddle.org.cn/packages/stable"


@pytest.fixture
def set_driver_output(tmp_path, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setattr(gpus, "_PCI_DEVICES", tmp_path / "pci")
    monkeypatch.setattr(gpu_packages.platform, "machine", lambda: "x86_64")

    def write_script(*lines):
        script = tmp_path / "nvidia-smi"
        script.write_text("#!/bin/sh\n" + "".join(f"echo '{line}'\n" for line in lines), encoding="utf-8")
        script.chmod(0o755)

    return write_script


@pytest.mark.parametrize(
    ("visible", "expected_drivers"),
    [(None, [535, 580]), ("1,0", [580, 535]), ("GPU-bb", [580]), ("", []), ("-1", []), ("MIG-c", [535, 580])],
)
def test_gpus_follow_cuda_visible_devices(set_driver_output, monkeypatch, visible, expected_drivers):
    set_driver_output(T4, H100)
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert [gpu.driver_version for gpu in list_gpus()] == expected_drivers


def test_gpu_without_driver_is_found_on_pci_bus(set_driver_output, tmp_path):
    set_driver_output("Failed to initialize NVML: Driver/library version mismatch")
    assert list_gpus() == []
    for name, vendor, pci_class in (
        ("a", "0x8086", "0x030000"),
        ("b", "0x10de", "0x030200"),
        ("c", "0x10de", "0x040300"),
    ):
        (tmp_path / "pci" / name).mkdir(parents=True)
        (tmp_path / "pci" / name / "vendor").write_text(vendor, encoding="utf-8")
        (tmp_path / "pci" / name / "class").write_text(pci_class, encoding="utf-8")
    assert list_gpus() == [Gpu("NVIDIA GPU at b")]
    assert "driver" in gpu_packages.get_gpu_advice(list_gpus()[0])


@pytest.mark.parametrize(
    ("system", "capability", "driver", "expected"),
    [
        ("Linux", (6, 1), 580, '  pip install ".[gpu,deploy]"'),
        ("Linux", (7, 5), 535, '  pip install ".[gpu,deploy]"'),
        ("Linux", (8, 9), 580, '  pip install ".[gpu,deploy-gpu]"'),
        ("Linux", (9, 0), 565, f'  pip install ".[train,deploy]" {PADDLE_3}/cu126/'),
        ("Linux", (9, 0), 535, "Update the driver to 550"),
        ("Linux", (12, 0), 580, f'  pip install ".[train,deploy-gpu]" {PADDLE_3}/cu129/'),
        ("Windows", (8, 6), 560, f'  pip install ".[train,deploy]" {PADDLE_3}/cu118/'),
        ("Linux", (5, 2), 550, "no build"),
    ],
)
def test_advice_fits_card_and_driver(monkeypatch, system, capability, driver, expected):
    monkeypatch.setattr(gpu_packages.platform, "system", lambda: system)
    monkeypatch.setattr(gpu_packages.platform, "machine", lambda: "x86_64")
    monkeypatch.setattr(gpu_packages, "is_installed", lambda _: False)
    assert expected in gpu_packages.get_gpu_advice(Gpu("card", capability, driver))


@pytest.mark.skipif(not gpu_packages.is_installed("paddlepaddle"), reason="needs the CPU build of Paddle")
def test_doctor_and_train_print_same_command_for_unusable_gpu(set_driver_output, train, run, capsys, caplog):
    from paddleseg_ext.device import select_device

    set_driver_output(H100)
    command = (
        f'\n  pip uninstall -y paddlepaddle onnxruntime && pip install ".[train,deploy-gpu]" {PADDLE_3}'
        "/cu126/paddlepaddle-gpu/\n"
    )
    assert main(["doctor"]) == 1
    assert command in capsys.readouterr().out
    assert train() == 1
    assert command in capsys.readouterr().err
    assert not run.exists()
    assert select_device(None).startswith("cpu")
    assert "Running on the CPU" in caplog.text
    assert train("--device", "cpu", "--iters", 1, "--no-do_eval") == 0


@pytest.mark.skipif(not gpu_packages.is_installed("paddlepaddle"), reason="needs the CPU build of Paddle")
def test_doctor_does_not_import_cpu_paddle():
    program = "import sys; from paddleseg_ext.cli import main; main(['doctor']); print('paddle' in sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", program], encoding="utf-8")
    assert output.endswith("Training device: cpu\nNo problems found.\nFalse\n")


@pytest.mark.parametrize(
    ("rows", "installed", "expected_projects"),
    [
        ([], None, [".[dev]"]),
        ([T4], None, [".[gpu,deploy]", ".[train,test]"]),
        ([T4], "paddlepaddle", [".[dev]"]),
        ([], "paddlepaddle_gpu", [".[train,test]"]),
    ],
)
def test_launcher_installs_one_paddle(set_driver_output, tmp_path, monkeypatch, rows, installed, expected_projects):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    spec = importlib.util.spec_from_file_location("launch", Path(__file__).parents[1] / "tools" / "launch.py")
    launch = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(launch)
    site_packages = tmp_path / "venv/lib/python3.12/site-packages"
    site_packages.mkdir(parents=True)
    (tmp_path / "venv/pyvenv.cfg").touch()
    if installed:
        (site_packages / f"{installed}-1.dist-info").mkdir()
    uv = tmp_path / "uv"
    uv.write_text(
        f'#!/bin/sh\necho "$7" >> "$0.log"\n'
        f'case "$7" in *gpu,*) mkdir "{site_packages}/paddlepaddle_gpu-1.dist-info"; esac',
        encoding="utf-8",
    )
    uv.chmod(0o755)
    set_driver_output(*rows)
    launch.install_environment(tmp_path / "venv")
    assert (tmp_path / "uv.log").read_text(encoding="utf-8").split() == expected_projects
