"""Opening whatever ``model_path`` names: a run, a checkpoint, or an export of either format."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from paddleseg_ext.api._components import load_plugin
from paddleseg_ext.data.layouts import DatasetDirectory
from paddleseg_ext.data.specification import DatasetSpecification
from paddleseg_ext.deploy.exported_model import ExportedModel
from paddleseg_ext.deploy.manifest import find_export, read_manifest
from paddleseg_ext.deploy.segmenter import Segmenter
from paddleseg_ext.evaluation.scoring import DatasetReference
from paddleseg_ext.utils.errors import UserError

if TYPE_CHECKING:
    from paddleseg_ext.training.trained_model import TrainedModel

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class OpenModel:
    """A model that is ready for frames.

    Attributes:
        segmenter: Maps frames to labels.
        source: The export or the checkpoint behind it.
        bit_depth: The first sensor's, if the caller stated it.
    """

    segmenter: Segmenter
    source: "ExportedModel | TrainedModel"
    bit_depth: int | None = None

    @property
    def backend(self) -> str:
        return self.source.backend if isinstance(self.source, ExportedModel) else "checkpoint"

    @property
    def files(self) -> list[Path]:
        """The files that hold the weights. Random weights have none."""
        if isinstance(self.source, ExportedModel):
            return [self.source.directory / name for name in self.source.manifest.files]
        return [self.source.weights] if self.source.weights else []

    def open_dataset(self, data: Path | None) -> tuple[DatasetDirectory, DatasetSpecification]:
        """Open ``data``, or else the model's own dataset, without the frames that the model was trained on."""
        if isinstance(self.source, ExportedModel):
            reference = DatasetReference.from_export(self.source.directory, self.source.manifest)
            return reference.open_dataset(self.source.specification, data, self.bit_depth)
        return self.source.open_data(data)


def open_model(
    model_path: str | Path | None,
    *,
    config: str | Path | None = None,
    opts: Sequence[str] | None = None,
    imports: Sequence[str | Path] = (),
    data: Path | None = None,
    device: str | None = None,
    backend: str | None = None,
    threads: int | None = None,
    bit_depth: int | None = None,
    test_config: Mapping[str, Any] | None = None,
    allow_untrained: bool = False,
) -> OpenModel:
    """Load a model, and log its weights and its device. An ONNX export needs no Paddle.

    Args:
        test_config: Changes to the model's own, from ``make_test_config``.
        allow_untrained: Whether ``config`` alone may give a model with random weights.
    """
    if model_path is None and not (allow_untrained and config):
        raise UserError("Pass `model_path`: a run directory, an export, or a .pdparams file with `config`.")
    path = None if model_path is None else Path(model_path)
    source: ExportedModel | TrainedModel
    if path is not None and (directory := find_export(path)):
        if config or opts:
            raise UserError(f"{directory} is an export, which carries its own settings. Omit `config` and `opts`.")
        source = _open_export(directory, backend=backend, device=device, threads=threads, bit_depth=bit_depth)
        source.test_config = {**source.test_config, **(test_config or {})}
        source.manifest.check_augmentation(source.augmentation)
        return OpenModel(source, source, bit_depth)
    if backend not in (None, "paddle"):
        raise UserError('A checkpoint runs on Paddle. For another `backend`, export it with `format="onnx"`.')
    load_plugin(imports)
    from paddleseg_ext.device import select_device
    from paddleseg_ext.training.trained_model import load_trained

    logger.info("Device: %s", select_device(device, threads))
    source = replace(load_trained(path, None if config is None else str(config), opts, data), bit_depth=bit_depth)
    logger.info("Weights: %s", source.weights or "random")
    segmenter = source.create_segmenter()
    segmenter.test_config = {**segmenter.test_config, **(test_config or {})}
    return OpenModel(segmenter, source, bit_depth)


def make_test_config(
    *,
    augment: bool,
    augment_name: str,
    scales: Sequence[float] | None,
    flip_horizontal: bool,
    flip_vertical: bool,
    is_slide: bool,
    crop_size: Sequence[int] | None,
    stride: Sequence[int] | None,
) -> dict[str, Any]:
    """Return the ``test_config`` values for test-time augmentation and sliding windows.

    Args:
        augment_name: The caller's name for ``augment``, ``aug_eval`` or ``aug_pred``.
    """
    augmentation = {"scales": list(scales or [1.0]), "flip_horizontal": flip_horizontal, "flip_vertical": flip_vertical}
    windows = {"crop_size": crop_size and list(crop_size), "stride": stride and list(stride)}
    test_config: dict[str, Any] = {}
    for key, name, enabled, values in (
        ("aug_eval", augment_name, augment, augmentation),
        ("is_slide", "is_slide", is_slide, windows),
    ):
        if enabled:
            test_config |= {key: True, **values}
        elif changed := [parameter for parameter, value in values.items() if value not in (None, False, [1.0])]:
            raise UserError(f"`{changed[0]}` has no effect alone. Add `{name}`.")
    return test_config


def _open_export(
    directory: Path, *, backend: str | None, device: str | None, threads: int | None, bit_depth: int | None
) -> ExportedModel:
    model_class = ExportedModel
    if read_manifest(directory).format == "paddle":
        load_plugin()
        from paddleseg_ext.device import select_device
        from paddleseg_ext.export.paddle_runtime import PaddleExportedModel

        select_device(device)
        model_class = PaddleExportedModel
    model = model_class(directory, backend=backend, device=device, threads=threads, bit_depth=bit_depth)
    logger.info("Export: %s, %s", directory, model.manifest.precision)
    logger.info("Back end: %s (%d %s)", model.backend, model.threads, "thread" if model.threads == 1 else "threads")
    return model
