"""An export as a ``Segmenter``."""

import os
from pathlib import Path

from paddleseg_ext.data.images import Array
from paddleseg_ext.deploy.backends.runtime import Runtime
from paddleseg_ext.deploy.backends.selection import open_runtime
from paddleseg_ext.deploy.manifest import MANIFEST_FILE, find_export, read_manifest
from paddleseg_ext.deploy.segmenter import Segmenter
from paddleseg_ext.utils.errors import UserError
from paddleseg_ext.utils.parallel import count_available_cores

_MAX_THREADS = 1024


class ExportedModel(Segmenter):
    """An ONNX export on one back end. The arguments and the errors are those of ``Predictor``."""

    network: Runtime

    def __init__(
        self,
        directory: str | os.PathLike[str],
        *,
        backend: str | None = None,
        device: str | None = None,
        threads: int | None = None,
        bit_depth: int | None = None,
    ) -> None:
        export_directory = find_export(Path(directory))
        if export_directory is None:
            raise UserError(
                f"{directory} is not an export: it has no {MANIFEST_FILE}. Make one with `paddleseg-ext export`."
            )
        if threads is not None and not 1 <= threads <= _MAX_THREADS:
            raise UserError(f"`threads` must be from 1 to {_MAX_THREADS}, got {threads}.")
        self.directory = export_directory
        self.manifest = read_manifest(export_directory)
        self.threads = threads or count_available_cores()
        self.specification = self.manifest.specification.with_bit_depth(bit_depth)
        super().__init__(
            self._open_runtime(backend, device),
            class_names=self.manifest.class_names,
            preprocess=self.specification.preprocess,
            test_config=self.manifest.test_config,
        )
        self.region_filter = self.manifest.region_filter

    @property
    def backend(self) -> str:
        return self.network.name

    def predict_labels(self, frame: Array) -> Array:
        """Return H×W uint8 class ids. Without tiles, padding or augmentation, the back end may upsample them."""
        size = frame.shape[1], frame.shape[0]
        input_size = self.preprocess.get_input_size(*size)
        if self.is_plain and self._get_tile_size(*input_size) is None:
            return self.network.predict_labels(self.preprocess.scale.resize_frame(frame, input_size), size)
        return super().predict_labels(frame)

    def _open_runtime(self, backend: str | None, device: str | None) -> Runtime:
        if self.manifest.format != "onnx":
            raise UserError(
                f"{self.directory} is an export for Paddle Inference, and Predictor runs without Paddle. "
                'Export with `format="onnx"`, or open it with `paddleseg_ext.load_model`.'
            )
        return open_runtime(self.directory, self.manifest, backend=backend, device=device, threads=self.threads)
