"""The order and the augmentation of the training samples, as a function of the seed and the step alone."""

import mmap
import random
from functools import lru_cache
from typing import Any

import numpy as np
import paddle

from paddleseg_ext.data.images import Array
from paddleseg_ext.upstream.data_loader import prepare_worker
from paddleseg_ext.utils.errors import UserError

MAX_SAMPLES = 100_000_000  # The trainer's sampler holds a list of them all.
_ERROR_BUFFER_SIZE = 4096


class ResumableSampler(paddle.io.Dataset):
    """All the samples of the steps from ``start`` to ``stop``, as one epoch for PaddleSeg's trainer.

    The trainer's sampler ignores the seed, replays its first epoch on resuming, and yields nothing where the batch is
    larger than the dataset. This class inverts that sampler's permutation, and shuffles each epoch itself.
    """

    def __init__(self, dataset: Any, *, batch_size: int, start: int, stop: int, seed: int) -> None:
        super().__init__()
        self.dataset = dataset
        self.seed = seed
        self._error_buffer = mmap.mmap(-1, _ERROR_BUFFER_SIZE)  # Shared with the loader's forked processes.
        process_count = paddle.distributed.get_world_size()
        rank = paddle.distributed.get_rank()
        self.positions = np.zeros((stop - start) * batch_size * process_count, np.int64)
        sampler = paddle.io.DistributedBatchSampler(self, batch_size=batch_size, shuffle=True, drop_last=True)
        for step, batch in enumerate(sampler, start):
            self.positions[batch] = (step * process_count + rank) * batch_size + np.arange(batch_size)

    @property
    def error_message(self) -> str:
        """The message of a ``UserError`` in the loader's thread or processes, which Paddle does not propagate."""
        return self._error_buffer[:].rstrip(b"\0").decode(errors="replace")

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, index: int) -> dict[str, Any]:
        prepare_worker()
        position = int(self.positions[index])
        epoch, offset = divmod(position, len(self.dataset))
        seed = int(np.random.SeedSequence([self.seed, position]).generate_state(1)[0])
        random.seed(seed)  # Transforms draw from the two global generators.
        np.random.seed(seed)
        try:
            return self.dataset[int(_get_epoch_permutation(len(self.dataset), self.seed, epoch)[offset])]
        except UserError as error:
            message = str(error).encode(errors="replace")[:_ERROR_BUFFER_SIZE]
            self._error_buffer[:] = message.ljust(_ERROR_BUFFER_SIZE, b"\0")
            raise


@lru_cache(maxsize=2)
def _get_epoch_permutation(count: int, seed: int, epoch: int) -> Array:
    return np.random.default_rng([seed, epoch, count]).permutation(count)
