"""Patches of Paddle's data loader, which otherwise hangs, leaks or aborts a run."""

import os
import signal
import threading
from collections.abc import Callable
from functools import cache
from typing import Any

import cv2
from paddle.io.dataloader import dataloader_iter, get_worker_info

from paddleseg_ext.upstream.cpu import disable_malloc_trim
from paddleseg_ext.upstream.patching import apply_patch

_GRACE_PERIOD_SECONDS = 10


def patch_loader_error_propagation() -> None:
    """Close the loader's queue when a dataset raises. Upstream ends only the thread, and the trainer blocks forever."""
    iterator_class = dataloader_iter._DataLoaderIterSingleProcess

    def load_batches(upstream: Callable[..., None], iterator: Any, *args: Any) -> None:
        try:
            upstream(iterator, *args)
        except BaseException:
            iterator._exit_thread_unexpectedly()
            raise

    def probe_thread_loop() -> bool:
        """Check that the loader's thread runs the patched method, and that the method that closes the queue exists."""
        return (
            hasattr(iterator_class._thread_loop, "unpatched")
            and "_thread_loop" in iterator_class._init_thread.__code__.co_names
            and hasattr(iterator_class, "_exit_thread_unexpectedly")
        )

    apply_patch(iterator_class, "_thread_loop", load_batches, probe_thread_loop)


def prepare_worker() -> None:
    """Give a loader process one thread, reused memory, and a grace period on SIGTERM. Call this from a dataset.

    Schedulers signal every process of a job. A killed worker raises an error in the trainer, even during a save.
    """
    if get_worker_info() is not None:
        _configure_process(os.getpid())


@cache
def _configure_process(_process_id: int) -> None:
    """Apply the settings of ``prepare_worker``, once for each process."""
    cv2.setNumThreads(0)  # Any other value would wait for the parent's threads, which a fork does not copy.
    disable_malloc_trim()
    signal.signal(signal.SIGTERM, lambda *_: threading.Timer(_GRACE_PERIOD_SECONDS, os._exit, [0]).start())


def close_loaders(dataset: object) -> None:
    """Shut down every loader of ``dataset``. One abandoned in mid-epoch is never collected: its thread holds it."""
    for thread in threading.enumerate():
        iterator: Any = getattr(getattr(thread, "_target", None), "__self__", None)
        if isinstance(iterator, dataloader_iter._DataLoaderIterBase) and iterator._dataset is dataset:
            iterator._try_shutdown_all()
