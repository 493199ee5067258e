"""ImageNet weights from timm's safetensors files, without PyTorch."""

import re
from pathlib import Path

from paddle import nn
from safetensors import SafetensorError
from safetensors.numpy import load_file

from paddleseg_ext.models.hub import download_hub_file
from paddleseg_ext.models.weights import StateDict, load_weights
from paddleseg_ext.utils.errors import UserError

__all__ = ["load_timm_weights", "read_hub_weights"]

_HUB_ID = re.compile(r"\w[\w-]*/[\w.-]+")
_FILE_SUFFIXES = {".safetensors", ".pdparams", ".pth", ".pt", ".bin"}
_HUB_FILE = "model.safetensors"


def load_timm_weights(
    backbone: nn.Layer,
    source: str | Path,
    *,
    grayscale_stem_key: str | None = None,
    classifier_prefixes: tuple[str, ...] = (),
) -> None:
    """Load timm weights into a backbone whose layers have timm's names.

    Args:
        backbone: The layer to update.
        source: A Hugging Face id, a safetensors file, or a directory that contains ``model.safetensors``.
        grayscale_stem_key: The key of a convolution weight whose RGB kernels are averaged into one channel.
        classifier_prefixes: Keys that start with one of these are not loaded.

    Raises:
        UserError: If the file cannot be downloaded or read, or a key or shape differs.
    """
    state = read_hub_weights(source)
    state = {key: value for key, value in state.items() if not key.startswith(classifier_prefixes)}
    if grayscale_stem_key in state:
        state[grayscale_stem_key] = state[grayscale_stem_key].mean(axis=1, keepdims=True)
    load_weights(backbone, state, source)


def read_hub_weights(source: str | Path) -> StateDict:
    """Return the arrays of a Hugging Face id, a safetensors file, or a directory that has ``model.safetensors``."""
    return _read_safetensors(_resolve_weights_path(source))


def _resolve_weights_path(source: str | Path) -> Path:
    """Return the local path of ``source``, downloading it if it is a Hugging Face id."""
    path = Path(source).expanduser()
    if path.exists() or path.suffix in _FILE_SUFFIXES or not _HUB_ID.fullmatch(str(source)):
        return path / _HUB_FILE if path.is_dir() else path
    try:
        return download_hub_file(str(source), _HUB_FILE)
    except ModuleNotFoundError:
        raise
    except Exception as error:  # The client passes on its HTTP library's errors, which differ between its releases.
        cause = str(error).partition("\n")[0].rstrip(".") or type(error).__name__
        raise UserError(
            f"Cannot download the pretrained weights {source} from Hugging Face: {cause}. Set HF_ENDPOINT to a "
            f"mirror, download its {_HUB_FILE} elsewhere and pass "
            '`pretrained="FILE"`, or train from scratch with `pretrained="none"`.'
        ) from None


def _read_safetensors(path: Path) -> StateDict:
    """Return the arrays under Paddle's names."""
    if not path.is_file():
        raise UserError(f"The weights file {path} does not exist. Correct the path.")
    try:
        arrays = load_file(path)
    except (SafetensorError, OSError, TypeError) as error:
        raise UserError(
            f"{path} is not a valid safetensors file of floats ({error}). Use the {_HUB_FILE} of a timm model."
        ) from None
    return {
        key.replace("running_mean", "_mean").replace("running_var", "_variance"): value
        for key, value in arrays.items()
        if not key.endswith("num_batches_tracked")
    }
