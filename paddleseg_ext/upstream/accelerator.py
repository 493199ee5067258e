"""The choice between code for a CPU and code for an accelerator. Tests replace it to run the latter on a CPU."""

import paddle


def is_accelerator() -> bool:
    """Return whether the current device queues kernels, so that launches and reads cost more than arithmetic."""
    return paddle.get_device() != "cpu"
