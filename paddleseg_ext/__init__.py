"""A PaddleSeg plugin for road, field and rail cameras. Each function of the API is imported on first use."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from paddleseg_ext.api.benchmark_model import benchmark_model
    from paddleseg_ext.api.check_dataset import check_dataset
    from paddleseg_ext.api.compare_runs import compare_runs
    from paddleseg_ext.api.convert_dataset import convert_dataset
    from paddleseg_ext.api.evaluate import evaluate
    from paddleseg_ext.api.export_model import export_model
    from paddleseg_ext.api.load_model import load_model
    from paddleseg_ext.api.predict import predict
    from paddleseg_ext.api.register_sensors import register_sensors
    from paddleseg_ext.api.run_experiment import run_experiment
    from paddleseg_ext.api.select_frames import select_frames
    from paddleseg_ext.api.train import train
    from paddleseg_ext.training.callbacks.base import Callback

__version__ = "0.1.0"
__all__ = [
    "Callback",
    "benchmark_model",
    "check_dataset",
    "compare_runs",
    "convert_dataset",
    "evaluate",
    "export_model",
    "load_model",
    "predict",
    "register_sensors",
    "run_experiment",
    "select_frames",
    "train",
]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = "training.callbacks.base" if name == "Callback" else f"api.{name}"
    return getattr(importlib.import_module(f"{__name__}.{module}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
