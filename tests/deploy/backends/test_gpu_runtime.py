"""The GPU back ends, with onnxruntime's CPU session as a substitute for the GPU's."""

import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest

from paddleseg_ext.cli import doctor
from paddleseg_ext.deploy import Predictor
from paddleseg_ext.deploy.backends import gpu_runtime
from paddleseg_ext.deploy.backends.onnx_runtime import import_onnxruntime
from paddleseg_ext.utils.errors import UserError
from paddleseg_ext.utils.gpus import Gpu

CUDA = "CUDAExecutionProvider"
TENSORRT = "TensorrtExecutionProvider"


def build_engine(settings):
    """Return whether TensorRT's provider would build an engine. Its file name does not depend on the weights."""
    if not settings.get("trt_engine_cache_enable"):
        return True
    path = Path(settings["trt_engine_cache_path"], "graph.engine")
    if not path.exists():
        path.write_bytes(b"engine")
        return True
    if path.read_bytes() != b"engine":
        raise RuntimeError("TensorRT EP could not deserialize engine from cache")
    return False


def is_engine_built_at_start(export):
    return Predictor(export, backend="tensorrt").segmenter.network._session.has_built_engine


def copy_with_weight(export, directory, value):
    """Copy ``export``, and set one weight of the copy to ``value``."""
    shutil.copytree(export, directory)
    model = onnx.load_from_string((directory / "model.onnx").read_bytes())
    (kernel,) = model.graph.initializer
    weights = onnx.numpy_helper.to_array(kernel).copy()
    weights[1, 1, 0, 0] = value
    kernel.CopyFrom(onnx.numpy_helper.from_array(weights, kernel.name))
    (directory / "model.onnx").write_bytes(model.SerializeToString())
    return directory


@pytest.fixture
def working_providers(monkeypatch, tmp_path):
    """onnxruntime-gpu lists both providers, whatever is installed. Those added to this set also start."""
    runtime = import_onnxruntime()
    working_providers = set()

    class Session(runtime.InferenceSession):
        def __init__(self, model, options, providers, **_):
            super().__init__(model, options, ["CPUExecutionProvider"])
            self.started = [provider[0] for provider in providers if provider[0] in working_providers]
            self.has_built_engine = TENSORRT in self.started and build_engine(dict(providers)[TENSORRT])

        def get_providers(self):
            return [*self.started, "CPUExecutionProvider"]

    def preload_dlls():
        if not working_providers:
            print("Failed to load libcudnn\nPlease")

    monkeypatch.setattr("platformdirs.user_cache_path", lambda *_, **__: tmp_path / "cache")
    monkeypatch.setattr(runtime, "get_available_providers", lambda: [TENSORRT, CUDA, "CPUExecutionProvider"])
    monkeypatch.setattr(runtime, "InferenceSession", Session)
    monkeypatch.setattr(runtime, "preload_dlls", preload_dlls, raising=False)
    return working_providers


def test_tensorrt_is_default_only_for_fixed_size(working_providers, make_export, rgb_export):
    working_providers.update((CUDA, TENSORRT))
    assert Predictor(rgb_export).backend == Predictor(rgb_export, device="gpu").backend == "cuda"
    assert Predictor(rgb_export, backend="tensorrt").backend == "tensorrt"
    assert Predictor(make_export(batch=1, size=(96, 48))).backend == "tensorrt"


def test_tensorrt_reuses_engine_only_for_same_weights(working_providers, rgb_export, tmp_path):
    working_providers.update((CUDA, TENSORRT))
    assert is_engine_built_at_start(rgb_export)
    assert not is_engine_built_at_start(shutil.copytree(rgb_export, tmp_path / "moved"))
    assert is_engine_built_at_start(copy_with_weight(rgb_export, tmp_path / "retrained", 0.5))


def test_tensorrt_rebuilds_truncated_engine(working_providers, rgb_export, tmp_path, caplog):
    working_providers.update((CUDA, TENSORRT))
    Predictor(rgb_export, backend="tensorrt")
    (engine,) = tmp_path.rglob("*.engine")
    engine.write_bytes(b"eng")
    assert is_engine_built_at_start(rgb_export)
    assert "builds it again" in caplog.text
    assert not is_engine_built_at_start(rgb_export)


def test_tensorrt_warns_and_starts_without_writable_cache(working_providers, rgb_export, tmp_path, caplog):
    working_providers.update((CUDA, TENSORRT))
    (tmp_path / "cache").touch()
    assert is_engine_built_at_start(rgb_export)
    assert "is not writable" in caplog.text


def test_cpu_fallback_logs_one_warning_with_cause(working_providers, rgb_export, caplog, capsys):
    assert Predictor(rgb_export).backend == "openvino"
    (message,) = caplog.messages
    assert "libcudnn" in message
    assert "on the CPU" in message
    assert not capsys.readouterr().out


def test_doctor_checks_cuda_backend(working_providers):
    arguments = [Gpu("NVIDIA L4", (8, 9), 580)], {"onnxruntime-gpu": "1.32.0"}
    assert "libcudnn" in doctor._check_deployment(*arguments)[0]
    working_providers.add(CUDA)
    assert doctor._check_deployment(*arguments) == []


@pytest.mark.parametrize(
    ("backend", "fields", "on_gpu"),
    [
        ("cuda", {}, True),
        ("cuda", {"size": (48, 16), "batch": 2}, True),
        ("cuda", {"output_op": "softmax"}, False),
        ("tensorrt", {"size": (70, 50)}, True),
        ("tensorrt", {"size": (48, 16)}, False),
        ("cuda", {"fp16": {"miou": 1}}, True),
        ("tensorrt", {"fp16": {"miou": 1}}, True),
    ],
)
def test_gpu_labels_match_cpu_labels(working_providers, make_export, backend, fields, on_gpu):
    working_providers.update((CUDA, TENSORRT))
    export = make_export(**fields)
    frame = np.random.default_rng(0).integers(0, 256, (50, 70, 3), np.uint8)
    gpu = Predictor(export, backend=backend)
    cpu = Predictor(export, backend="openvino")
    np.testing.assert_allclose(
        gpu.probabilities(frame), cpu.probabilities(frame), atol=2e-3 if "fp16" in fields else 1e-5
    )
    if on_gpu:
        gpu.segmenter.network.compute_logits = None  # The CPU path would call it.
    labels = gpu(frame)
    assert labels.dtype == np.uint8
    assert np.mean(labels == cpu(frame)) > 0.999


def test_logits_above_memory_limit_are_upsampled_on_cpu(working_providers, rgb_export, stripes, monkeypatch):
    working_providers.add(CUDA)
    image, expected = stripes
    predictor = Predictor(rgb_export)
    session = predictor.segmenter.network._session
    run_session = session.run
    requested_outputs = []

    def record_outputs(outputs, inputs):
        requested_outputs.append(outputs)
        return run_session(outputs, inputs)

    monkeypatch.setattr(session, "run", record_outputs)
    for limit in (image.size, image.size - 1):
        monkeypatch.setattr(gpu_runtime, "_MAX_FULL_LOGITS", limit)
        np.testing.assert_array_equal(predictor(image), expected)
    assert requested_outputs == [["labels", "logit_sum"], ["logits"]]


@pytest.mark.parametrize("backend", ["cuda", "tensorrt"])
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_non_finite_logits_raise(working_providers, rgb_export, stripes, tmp_path, backend, value):
    working_providers.update((CUDA, TENSORRT))
    export = copy_with_weight(rgb_export, tmp_path / "export", value)
    with pytest.raises(UserError, match="NaN or infinite"):
        Predictor(export, backend=backend)(stripes[0] + 1)
