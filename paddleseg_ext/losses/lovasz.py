"""The Lovász-softmax loss (Berman et al., 2018), a convex surrogate of 1 - mIoU."""

import paddle
import paddle.nn.functional as F
from paddle import Tensor, nn

from paddleseg_ext.upstream import accelerator

__all__ = ["FastLovaszSoftmaxLoss"]

_BIN_COUNT = 2048  # For errors from 0 to 1.


class FastLovaszSoftmaxLoss(nn.Layer):
    """PaddleSeg's ``LovaszSoftmaxLoss`` over the classes present in the batch, for all classes at once.

    From `The Lovász-Softmax loss <https://arxiv.org/abs/1705.08790>`_. Maps N×C×H×W logits and N×H×W labels to a
    scalar, without a host synchronization. A batch with no labeled pixel gives 0.

    The errors are ranked by a histogram, whose work spreads over a whole GPU. Paddle's sort gives each class one block.
    Errors in one bin share their gradient, and the value is within 1/2048 of the sorted one.

    Args:
        ignore_index (int): The label of pixels that do not contribute.
    """

    def __init__(self, *, ignore_index: int = 255) -> None:
        super().__init__()
        self.ignore_index = ignore_index

    def forward(self, logits: Tensor, labels: Tensor) -> Tensor:
        class_count = logits.shape[1]
        labels = labels.flatten().astype("int64")
        with paddle.amp.auto_cast(enable=False):
            probabilities = F.softmax(logits.astype("float32").transpose([0, 2, 3, 1]).reshape([-1, class_count]))
            valid_mask = labels != self.ignore_index
            one_hot = F.one_hot(labels * valid_mask.astype("int64"), class_count)
            valid_mask = valid_mask.astype("float32")
            # Positive in a pixel's own class and negative in the others. At 0, an ignored pixel ranks last.
            errors = (one_hot - probabilities) * valid_mask.unsqueeze(1)
            bin_indices = _compute_bin_indices(errors.detach())
            histograms = _count_indices(bin_indices, class_count * 2 * _BIN_COUNT).reshape([class_count, -1])
            pixel_counts = paddle.matmul(valid_mask, one_hot).unsqueeze(1)
            gradient = paddle.gather(_compute_lovasz_gradient(histograms, pixel_counts).flatten(), bin_indices)
            present_class_count = pixel_counts.clip(max=1).sum()
            return (errors.flatten() * gradient).sum() / present_class_count.clip(min=1)


def _compute_bin_indices(errors: Tensor) -> Tensor:
    """Return the flat index of each of the P×C ``errors`` in C histograms, which span -1 to 1."""
    bin_indices = paddle.scale(errors, _BIN_COUNT, _BIN_COUNT).astype("int32")
    bin_indices = bin_indices.clip(0, 2 * _BIN_COUNT - 1)  # After the cast, so that NaN gets a valid index too.
    # ``arange`` would copy its bounds between the host and the device.
    offsets = (paddle.ones([errors.shape[1]], "int32").cumsum(dtype="int32") - 1) * (2 * _BIN_COUNT)
    return (bin_indices + offsets).flatten()


def _count_indices(indices: Tensor, length: int) -> Tensor:
    """Return how often each of ``range(length)`` occurs in ``indices``, in float32."""
    if accelerator.is_accelerator():  # There ``bincount`` reads the largest index back to the host.
        return paddle.index_add(paddle.zeros([length]), indices, 0, paddle.ones(indices.shape))
    return paddle.bincount(indices, minlength=length).astype("float32")


def _compute_lovasz_gradient(histograms: Tensor, pixel_counts: Tensor) -> Tensor:
    """Return the IoU decrease that a wrong pixel of each bin causes, with its error's sign. 0 for an absent class.

    It is the mean over a bin's two orders, foreground first and background first. The closed form keeps its precision
    where the difference of two IoUs, a millionth apart, would not.
    """
    background, foreground = paddle.split(histograms, 2, axis=1)
    foreground = foreground.flip(1)  # Both now start at the largest error.
    union_after = background.cumsum(axis=1) + pixel_counts
    inverse_union_before = (union_after - background).clip(min=1).reciprocal()
    inverse_union_after = union_after.clip(min=1).reciprocal()
    intersection_after = pixel_counts - foreground.cumsum(axis=1)  # Ignored pixels make the last bin's negative.
    mean_intersection = ((intersection_after + foreground).clip(min=0) + intersection_after.clip(min=0)) * 0.5
    background_gradient = -mean_intersection * inverse_union_before * inverse_union_after
    foreground_gradient = (inverse_union_before + inverse_union_after) * (pixel_counts.clip(max=1) * 0.5)
    return paddle.concat([background_gradient, foreground_gradient.flip(1)], axis=1)
