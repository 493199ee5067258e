"""No run is lost: interruptions, full disks, divergence and a second process."""

import errno
import multiprocessing
import os
import pickle
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import paddleseg_ext.plugin  # noqa: F401  isort: skip
import paddle

from paddleseg_ext.cli import main
from paddleseg_ext.models.weights import read_weights
from paddleseg_ext.runs.run_directory import RunDirectory
from paddleseg_ext.utils.files import read_json, write_json

REPOSITORY = Path(__file__).parents[2]


def make_signal_action(signal_number=signal.SIGINT):
    return lambda: signal.raise_signal(signal_number)


def have_same_weights(first, second):
    expected = read_weights(first)
    actual = read_weights(second)
    return all(np.array_equal(expected[key], actual[key]) for key in expected)


def read_all_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.mark.both_paddles
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_signal_saves_checkpoint_and_printed_command_resumes_exactly(
    train, run, at_step, tmp_path, capsys, signal_number
):
    flags = ["--seed", 3, "--use_ema", "--save_interval", 4]
    assert train(*flags, "--save_dir", tmp_path / "uninterrupted") == 0
    at_step(5, make_signal_action(signal_number))
    assert train(*flags) == 128 + signal_number
    command = shlex.split(capsys.readouterr().out.splitlines()[-1], posix=os.name != "nt")
    assert (run / "iter_5").is_dir()
    assert main([*(word.strip('"') for word in command[1:]), "--save_interval", "6", "--log_iters", "5"]) == 0
    for name in ("model.pdparams", "ema_model.pdparams"):
        assert have_same_weights(tmp_path / "uninterrupted" / "iter_12" / name, run / "iter_12" / name)
    assert train("--seed", 4, "--save_dir", tmp_path / "other") == 0
    assert not have_same_weights(tmp_path / "other" / "iter_12" / "model.pdparams", run / "iter_12" / "model.pdparams")


@pytest.mark.skipif(sys.platform != "linux", reason="Paddle has loader processes on Linux only")
def test_sigterm_to_all_processes_saves_checkpoint(train, run, at_step):
    def signal_all_processes():
        for worker in multiprocessing.active_children():
            worker.terminate()
        time.sleep(0.3)  # A worker that died would raise in this process now.
        signal.raise_signal(signal.SIGTERM)

    at_step(5, signal_all_processes)
    assert train("--num_workers", 2, "--iters", 100) == 128 + signal.SIGTERM
    assert (run / "iter_5").is_dir()
    assert not multiprocessing.active_children()


def test_resume_keeps_best_score(train, run, at_step):
    at_step(4, make_signal_action())
    train("--save_interval", 4)
    state = read_json(run / "iter_4" / "state.json")
    classes = [scores | {"iou": 0.99} for scores in state["best"]["classes"]]
    write_json(run / "iter_4" / "state.json", state | {"best": state["best"] | {"classes": classes}})
    assert train("--resume_model", run) == 0
    assert have_same_weights(run / "iter_4" / "model.pdparams", run / "best_model" / "model.pdparams")


def test_resume_completes_interrupted_save(train, run, capsys):
    train()
    shutil.rmtree(run / "best_model")
    (run / "metrics.json").unlink()
    assert train("--resume_model", run) == 0
    assert "already finished" in capsys.readouterr().out
    assert have_same_weights(run / "iter_12" / "model.pdparams", run / "best_model" / "model.pdparams")
    assert read_json(run / "metrics.json")["iter"] == 12


def test_resume_skips_damaged_checkpoint(train, run, tmp_path, capsys):
    train("--save_interval", 4)
    expected_weights = shutil.copy(run / "iter_12" / "model.pdparams", tmp_path)
    (run / "iter_12" / "model.pdopt").write_bytes(b"")
    assert train("--resume_model", run) == 0
    out = capsys.readouterr().out
    assert "iter_12 is damaged" in out
    assert "from iter 8" in out
    assert have_same_weights(expected_weights, run / "iter_12" / "model.pdparams")


def test_resume_rejects_different_recipe_or_older_checkpoint(train, run, at_step, capsys):
    at_step(5, make_signal_action())
    train("--save_interval", 4)
    before = read_all_files(run)
    assert train("--resume_model", run, "--batch_size", 2) == 1
    assert "--batch_size 2 differs" in capsys.readouterr().err
    assert train("--resume_model", run / "iter_4") == 1
    assert "not the newest" in capsys.readouterr().err
    assert read_all_files(run) == before
    assert train("--resume_model", run / "iter_5", "--batch_size", 4) == 0


def test_missing_training_file_loses_no_steps(
    train, with_tiny, run, sample_data, at_step, tmp_path, capsys, monkeypatch
):
    monkeypatch.setattr("paddleseg_ext.training.loader_resources._MAX_CACHE_BYTES", 0)
    data = shutil.copytree(sample_data, tmp_path / "data")
    at_step(3, lambda: data.rename(tmp_path / "moved"))
    assert train("--data", data, "--iters", 40) == 1
    assert "does not exist" in capsys.readouterr().err
    assert 3 <= read_json(RunDirectory(run).list_checkpoints()[-1] / "state.json")["step"] < 40
    assert with_tiny("train", "--resume_model", run) == 1
    assert "--data" in capsys.readouterr().err
    assert with_tiny("train", "--resume_model", run, "--data", tmp_path / "moved") == 0


def test_missing_val_file_at_last_step_loses_no_steps(train, run, sample_data, at_step, tmp_path):
    data = shutil.copytree(sample_data, tmp_path / "data")
    at_step(12, lambda: (data / "labels" / "val_001.png").unlink())
    assert train("--data", data) == 1
    assert (run / "iter_12").is_dir()
    shutil.copy(sample_data / "labels" / "val_001.png", data / "labels")
    assert train("--data", data, "--resume_model", run) == 0
    assert read_json(run / "metrics.json")["iter"] == 12
    assert read_json(run / "iter_12" / "state.json")["finished"]


@pytest.mark.parametrize(("module", "writer"), [(pickle, "dump"), (shutil, "copyfile")])
def test_full_disk_preserves_last_checkpoint_and_best_model(train, run, at_step, monkeypatch, capsys, module, writer):
    def raise_disk_full(_, target, **options):
        if writer == "dump":
            target.write(b"\x80")
        else:
            target.write_bytes(b"\x80")
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        at_step(3, lambda: patch.setattr(module, writer, raise_disk_full))
        assert train("--save_interval", 2, "--keep_checkpoint_max", 1) == 1
    assert "No space left" in capsys.readouterr().err
    assert read_weights(run / "best_model" / "model.pdparams")
    assert not list(run.rglob("*.partial"))
    assert train("--resume_model", run) == 0


def test_nan_loss_stops_run_and_keeps_last_finite_checkpoint(train, run, capsys):
    schedule = "lr_scheduler={type: PiecewiseDecay, boundaries: [4], values: [0.01, 1e38]}"
    assert train("--save_interval", 2, "--opts", schedule) == 1
    assert "iter_4 is the last good checkpoint" in capsys.readouterr().err
    newest = RunDirectory(run).list_checkpoints()[-1]
    assert newest.name == "iter_4"
    assert all(np.isfinite(weight).all() for weight in read_weights(newest / "model.pdparams").values())


def test_existing_files_are_not_overwritten(train, run, tmp_path, capsys):
    train()
    (tmp_path / "file").write_text("notes", encoding="utf-8")
    (tmp_path / "upstream" / "iter_100").mkdir(parents=True)
    before = read_all_files(tmp_path)
    assert train() == 1
    assert "--resume_model" in capsys.readouterr().err
    assert train("--save_dir", tmp_path / "file") == 1
    assert train("--save_dir", tmp_path / "upstream") == 1
    assert read_all_files(tmp_path) == before


def test_locked_run_directory_is_rejected(train, run, capsys):
    lock_script = (
        "import filelock, sys; lock = filelock.FileLock(sys.argv[1]); lock.acquire(); print(flush=True); input()"
    )
    run.mkdir()
    with subprocess.Popen(
        [sys.executable, "-c", lock_script, run / ".lock"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as other:
        other.stdout.readline()
        assert train() == 1
        assert "Another process" in capsys.readouterr().err
        other.kill()
    assert train() == 0


def test_newer_format_version_is_rejected(train, with_tiny, run, capsys):
    train()
    write_json(run / "run.json", read_json(run / "run.json") | {"format_version": 99})
    assert with_tiny("val", "--model_path", run) == 1
    assert "Upgrade" in capsys.readouterr().err


def test_sigkill_loses_no_checkpoint():
    script = [sys.executable, REPOSITORY / "benchmarks" / "kill_runs.py", "--kills", "2"]
    assert "Nothing was lost in 2 kills" in subprocess.check_output(script, text=True)


@pytest.mark.both_paddles
@pytest.mark.skipif(sys.platform != "linux" or paddle.device.is_compiled_with_cuda(), reason="for CPU builds on Linux")
def test_distributed_training_writes_one_run(tiny_flags, run, tmp_path, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)  # The launcher takes any value, even -1, for a GPU.
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    launch = [sys.executable, "-m", "paddle.distributed.launch", "--nproc_per_node", "2", "--host", "127.0.0.1"]
    launch += ["--master", f"127.0.0.1:{port}", "--log_dir", tmp_path / "log"]
    flags = [*tiny_flags[1:], "--device", "cpu", "--epochs", "4", "--save_interval", "3"]
    subprocess.run([*launch, REPOSITORY / "tools" / "train.py", *flags], check=True)
    assert read_json(run / "run.json")["processes"] == 2
    assert [path.name for path in RunDirectory(run).list_checkpoints()] == ["iter_3", "iter_6"]
    assert len(list(run.glob("vdlrecords*"))) == 1
    assert [
        "val mIoU" in path.read_text(encoding="utf-8") for path in sorted((tmp_path / "log").glob("workerlog.*"))
    ] == [True, False]
