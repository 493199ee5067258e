"""The processes and the memory that loading may use on this machine."""

import logging
import os
import shutil
import sys
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from paddleseg_ext.upstream import accelerator
from paddleseg_ext.utils.parallel import count_available_cores

logger = logging.getLogger(__name__)

_MAX_WORKERS = 8
_BATCHES_PER_WORKER = 5  # Two in the workers' queue, two in the reader's, and one in progress.
_SHARED_MEMORY_DIRECTORY = "/dev/shm"
_CACHE_MEMORY_FRACTION = 0.25
_MAX_CACHE_BYTES = 16 << 30
_CGROUP_MEMBERSHIPS = Path("/proc/self/cgroup")
_CGROUP_ROOT = Path("/sys/fs/cgroup")


def choose_worker_count(samples: Any, batch_size: int) -> int:
    """Return the number of loader processes for the dataset ``samples``.

    A CPU's cores are busy with the network, so it gets none. An accelerator gets one for each spare core, at most 8,
    and no more than the shared memory through which they pass their batches allows. Paddle has them on Linux only.
    """
    if not accelerator.is_accelerator() or sys.platform != "linux":
        return 0
    process_count = _count_local_processes()
    worker_count = min(_MAX_WORKERS, max(0, count_available_cores() // process_count - 1))
    batch_bytes = batch_size * sum(np.asarray(value).nbytes for value in samples[0].values())
    worker_bytes = _BATCHES_PER_WORKER * batch_bytes * process_count
    free_bytes = shutil.disk_usage(_SHARED_MEMORY_DIRECTORY).free
    if worker_count * worker_bytes > free_bytes:
        logger.warning(
            "%s has %d MiB free, and %d loader processes need %d MiB. Enlarge it, as Docker's --shm-size does.",
            _SHARED_MEMORY_DIRECTORY,
            free_bytes >> 20,
            worker_count,
            worker_count * worker_bytes >> 20,
        )
        worker_count = free_bytes // worker_bytes
    logger.info("Loader processes: %d", worker_count)
    return worker_count


def choose_cache_bytes() -> int:
    """Return the frame cache's capacity: this process's part of a quarter of the available memory, at most 16 GiB."""
    memory_bytes = min([psutil.virtual_memory().available, *_read_cgroup_limits()])
    return min(_MAX_CACHE_BYTES, int(memory_bytes * _CACHE_MEMORY_FRACTION / _count_local_processes()))


def _count_local_processes() -> int:
    return int(os.environ.get("PADDLE_LOCAL_SIZE", "1"))


def _read_cgroup_limits() -> list[int]:
    """Return the memory limits of the container or the scheduler's job, in cgroups of version 1 or 2."""
    if not _CGROUP_MEMBERSHIPS.exists():
        return []
    paths = []
    for line in _CGROUP_MEMBERSHIPS.read_text(encoding="utf-8").splitlines():
        _, controller, name = line.split(":", 2)
        group = Path(name.lstrip("/"))
        for directory in (group, *group.parents):
            paths += [_CGROUP_ROOT / controller / directory / file for file in ("memory.max", "memory.limit_in_bytes")]
    limits = [path.read_text(encoding="utf-8").strip() for path in paths if os.access(path, os.R_OK)]
    return [int(limit) for limit in limits if limit.isdecimal()]
