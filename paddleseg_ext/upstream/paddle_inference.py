"""Patches of Paddle Inference on Paddle 3."""

from pathlib import Path
from typing import Any

import paddle
import paddle.inference

from paddleseg_ext.upstream.patching import PatchError


def patch_inference_config() -> None:
    """Replace ``paddle.inference.Config`` with a subclass that disables oneDNN and skips ``enable_memory_optim``.

    With a ``.json`` model, ``enable_memory_optim`` fails, and oneDNN, which is on by default, crashes on a resize.
    PaddleSeg's deploy script triggers both. The executor frees tensors by itself, so the first is not needed.
    The subclass also opens ``model.json`` for a missing ``model.pdmodel``, which PaddleSeg's export script names.

    Raises:
        PatchError: If oneDNN stays enabled.
    """
    upstream = paddle.inference.Config
    if hasattr(upstream, "unpatched") or not hasattr(upstream, "disable_onednn"):
        return

    class Config(upstream):  # type: ignore[misc, valid-type]
        unpatched = upstream

        def __init__(self, *args: Any) -> None:
            if len(args) == 2 and Path(args[0]).suffix == ".pdmodel" and not Path(args[0]).exists():
                args = (str(Path(args[0]).with_suffix(".json")), *args[1:])
            super().__init__(*args)
            self.disable_onednn()

        def enable_memory_optim(self, *args: Any, **kwargs: Any) -> None:
            if Path(self.prog_file()).suffix != ".json":
                super().enable_memory_optim(*args, **kwargs)

    if Config().onednn_enabled():
        raise PatchError(
            f"Cannot disable oneDNN in Paddle Inference {paddle.__version__}. Install the versions in docs/install.md."
        )
    paddle.inference.Config = Config
