"""Downloading weights, reading them without running pickled code, and loading them strictly."""

import hashlib
import pickle
import sys
import tarfile
import zipfile
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import IO, Any
from urllib.parse import parse_qs, urlsplit

import numpy as np
from paddle import nn
from paddleseg.utils import seg_env

from paddleseg_ext.data.images import Array
from paddleseg_ext.utils.errors import UserError
from paddleseg_ext.utils.files import atomic_write

__all__ = [
    "StateDict",
    "download_weights",
    "list_required_shapes",
    "load_pretrained",
    "load_weights",
    "read_paddle_pickle",
    "read_weights",
]

StateDict = dict[str, Array]

_DOWNLOAD_RETRY_COUNT = 2
_DOWNLOAD_TIMEOUT_SECONDS = 20
_ARRAY_BUILDERS = {
    *((f"numpy.{core}.multiarray", name) for core in ("core", "_core") for name in ("_reconstruct", "scalar")),
    ("numpy", "ndarray"),
    ("numpy", "dtype"),
    ("collections", "OrderedDict"),
    ("_codecs", "encode"),
    ("builtins", "tuple"),
    ("__builtin__", "tuple"),
}
# PaddleSeg's PP-LiteSeg stores the 1 of its ``1 - attention`` as a frozen parameter, and its published weights lack it.
_STORED_CONSTANT = "._scale"


class _ArrayUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in _ARRAY_BUILDERS:
            raise pickle.UnpicklingError(f"it would run {module}.{name}, and only plain arrays are loaded")
        return super().find_class(module.replace("numpy._core", "numpy.core"), name)


def read_paddle_pickle(path: Path) -> dict[str, Any]:
    """Read a dictionary that ``paddle.save`` wrote, with its tensors as NumPy arrays.

    Args:
        path: The file, or a tar or ZIP archive that contains one ``.pdparams`` file or one ``model.pdparams``.

    Raises:
        UserError: If the file is missing or corrupt, or would construct anything but arrays.
    """
    try:
        with path.open("rb") as stream:
            if stream.peek(1)[:1] == pickle.PROTO or not (tarfile.is_tarfile(path) or zipfile.is_zipfile(path)):
                return _unpickle_arrays(stream)
        if not tarfile.is_tarfile(path):
            with zipfile.ZipFile(path) as zip_archive:
                return _unpickle_arrays(zip_archive.open(_select_weights_member(zip_archive.namelist())))
        with tarfile.open(path) as archive:
            file_names = [member.name for member in archive if member.isfile()]
            member_stream = archive.extractfile(_select_weights_member(file_names))
            assert member_stream is not None  # A regular file has one.
            return _unpickle_arrays(member_stream)
    except FileNotFoundError:
        raise UserError(f"The weights file {path} does not exist. Correct the path.") from None
    except Exception as error:  # A damaged pickle raises errors of many types.
        raise UserError(f"{path} is not a valid Paddle weights file ({error}). Replace it.") from None


def read_weights(source: str | Path) -> StateDict:
    """Return the arrays of a ``.pdparams`` file by key.

    Args:
        source: A path, or a URL for ``download_weights``.

    Raises:
        UserError: If the file cannot be downloaded or read.
    """
    path = download_weights(str(source)) if str(source).startswith(("http://", "https://")) else Path(source)
    return {key: value for key, value in read_paddle_pickle(path).items() if isinstance(value, np.ndarray)}


def list_required_shapes(layer: nn.Layer) -> dict[str, tuple[int, ...]]:
    """Return the shape of each parameter and buffer of ``layer`` by key, without the constants."""
    return {key: tuple(value.shape) for key, value in layer.state_dict().items() if not key.endswith(_STORED_CONSTANT)}


def load_weights(
    layer: nn.Layer,
    state: Mapping[str, Array],
    source: object,
    *,
    skipped_keys: Collection[str] = (),
    allow_unexpected_keys: bool = False,
) -> None:
    """Copy ``state`` into the parameters and buffers of ``layer``.

    Args:
        layer: The layer to update. It is unchanged on an error.
        state: Arrays by ``state_dict`` key.
        source: The origin of ``state``, for the error message.
        skipped_keys: Keys of ``layer`` that keep their current values.
        allow_unexpected_keys: Whether ``state`` may have keys that ``layer`` lacks, such as an ImageNet classifier's.

    Raises:
        UserError: If a key is missing or unknown, or a shape differs.
    """
    layer_state = layer.state_dict()
    shapes = {key: shape for key, shape in list_required_shapes(layer).items() if key not in skipped_keys}
    mismatches = {
        "missing": [key for key in shapes if key not in state],
        "of another shape": [
            f"{key} is {state[key].shape}, not {shape}"
            for key, shape in shapes.items()
            if key in state and state[key].shape != shape
        ],
    }
    if not allow_unexpected_keys:
        mismatches["unknown"] = [key for key in state if key not in layer_state and not key.endswith(_STORED_CONSTANT)]
    if any(mismatches.values()):
        summary = "; ".join(f"{len(keys)} {kind} (first: {keys[0]})" for kind, keys in mismatches.items() if keys)
        raise UserError(
            f"The weights in {source} do not fit {type(layer).__name__}: {summary}. "
            "Use the config and classes that they were trained with, or other weights."
        )
    for key, value in layer_state.items():
        if key in state and key not in skipped_keys:
            value.set_value(state[key].astype(value.numpy().dtype, copy=False))


def load_pretrained(layer: nn.Layer, source: str | None, *, allow_unexpected_keys: bool = False) -> None:
    """Load a component's ``pretrained`` argument, a path, a URL or None, into ``layer`` with ``load_weights``."""
    if source is not None:
        load_weights(layer, read_weights(source), source, allow_unexpected_keys=allow_unexpected_keys)


def download_weights(url: str) -> Path:
    """Download a weights file into PaddleSeg's cache, unless it is already there.

    Args:
        url: An HTTP or HTTPS URL. If it ends in ``#sha256=HEX``, the file must have that checksum.

    Returns:
        The path of the cached file.

    Raises:
        UserError: If three attempts fail or give another checksum, or the response is not a weights file. Nothing
            is cached then.
    """
    import pooch  # Imported here to keep the plugin's import fast.

    path = Path(seg_env.PRETRAINED_MODEL_HOME) / f"{hashlib.sha256(url.encode()).hexdigest()[:16]}.weights"
    checksum = parse_qs(urlsplit(url).fragment, keep_blank_values=True).get("sha256", [None])[0]
    if path.exists() and (checksum is None or pooch.file_hash(str(path)) == checksum.lower()):
        return path
    downloader = pooch.HTTPDownloader(progressbar=sys.stderr.isatty(), timeout=_DOWNLOAD_TIMEOUT_SECONDS)
    try:
        with atomic_write(path) as partial:
            registry = pooch.Pooch(
                partial.parent,
                base_url="",
                registry={partial.name: checksum},
                urls={partial.name: url},
                retry_if_failed=_DOWNLOAD_RETRY_COUNT,
            )
            registry.fetch(partial.name, downloader=downloader)
            read_paddle_pickle(partial)
    except (OSError, ValueError) as error:
        cause = "the response is not a valid weights file" if isinstance(error, UserError) else str(error).rstrip(".")
        raise UserError(
            f"Cannot download the pretrained weights from {url}: {cause}. Download the file elsewhere and pass "
            '`pretrained="FILE"`, or train from scratch with `pretrained="none"`.'
        ) from None
    return path


def _select_weights_member(names: Sequence[str]) -> str:
    """Return the only ``.pdparams`` file of an archive's ``names``, or else the one that PaddleSeg reads."""
    weights_names = [name for name in names if name.endswith(".pdparams") and PurePosixPath(name).name[0] != "."]
    candidates = [name for name in weights_names if PurePosixPath(name).name == "model.pdparams"] or weights_names
    if len(candidates) != 1:
        raise ValueError(f"the archive contains {len(weights_names)} .pdparams files, expected 1")
    return candidates[0]


def _unpickle_arrays(stream: IO[bytes]) -> dict[str, Any]:
    content = _ArrayUnpickler(stream, encoding="latin1").load()
    # Paddle stores a tensor either as an array or as a pair of its name and an array.
    return {key: value[-1] if isinstance(value, tuple) else value for key, value in content.items()}
