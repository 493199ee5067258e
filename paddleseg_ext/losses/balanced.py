"""Cross-entropy that gives rare classes more weight, and EMFFNet's two auxiliary losses."""

import paddle
import paddle.nn.functional as F
from paddle import Tensor, nn

from paddleseg_ext.losses.pixelwise import compute_pixel_cross_entropy
from paddleseg_ext.utils.errors import UserError

__all__ = ["BalancedCrossEntropyLoss", "BoundaryLoss", "ForegroundLoss"]

_BOUNDARY_WINDOW = 5
_CLASS_ID_LIMIT = 2.0**20


class BalancedCrossEntropyLoss(nn.Layer):
    """Cross-entropy with each class weighted by 1 / ln(``offset`` + its fraction of the batch's labeled pixels).

    Maps N×C×H×W logits and N×H×W labels to a scalar.

    Args:
        offset (float | None): Greater than 1. A higher value makes the class weights more uniform, and None makes them
            equal.
        ignore_index (int): The label of pixels that do not contribute.

    Raises:
        UserError: If ``offset`` is not greater than 1.
    """

    def __init__(self, *, offset: float | None = 1.02, ignore_index: int = 255) -> None:
        super().__init__()
        if offset is not None and not offset > 1:
            raise UserError(f"{type(self).__name__}'s offset must be greater than 1, got {offset}.")
        self.offset = offset
        self.ignore_index = ignore_index

    def compute_targets(self, labels: Tensor, valid_mask: Tensor) -> Tensor:
        """Return the N×H×W target classes, from labels that are 0 where ``valid_mask`` is 0."""
        return labels

    def forward(self, logits: Tensor, labels: Tensor) -> Tensor:
        batch_size, class_count, height, width = logits.shape
        labels = labels.reshape([batch_size, height, width]).astype("int64")
        valid_mask = (labels != self.ignore_index).astype("int64")
        with paddle.amp.auto_cast(enable=False):
            targets = self.compute_targets(labels * valid_mask, valid_mask)
            losses, _ = compute_pixel_cross_entropy(logits, targets, ignore_index=-1)
            weights = valid_mask.flatten().astype("float32")
            if self.offset is not None:
                one_hot = F.one_hot(targets.flatten(), class_count)
                pixel_counts = paddle.matmul(weights, one_hot)
                class_weights = 1 / paddle.log(self.offset + pixel_counts / pixel_counts.sum().clip(min=1))
                weights = paddle.matmul(one_hot, class_weights) * weights
            return (losses * weights).sum() / weights.sum().clip(min=1)


class ForegroundLoss(BalancedCrossEntropyLoss):
    """``BalancedCrossEntropyLoss`` for N×2×H×W logits that separate class 0 from all other classes."""

    def compute_targets(self, labels: Tensor, valid_mask: Tensor) -> Tensor:
        return (labels != 0).astype("int64")


class BoundaryLoss(BalancedCrossEntropyLoss):
    """``BalancedCrossEntropyLoss`` for N×2×H×W logits that mark the pixels whose 5×5 window contains several classes.

    Ignored pixels do not count as a class.
    """

    def compute_targets(self, labels: Tensor, valid_mask: Tensor) -> Tensor:
        class_ids = labels.astype("float32")
        # One max pool gives each window's maximum id, and its minimum id as the maximum of the reversed ids.
        extrema = paddle.stack([class_ids, (_CLASS_ID_LIMIT - class_ids) * valid_mask.astype("float32")], axis=1)
        for window in ((_BOUNDARY_WINDOW, 1), (1, _BOUNDARY_WINDOW)):
            extrema = F.max_pool2d(extrema, window, 1, [side // 2 for side in window])
        maximum, reversed_minimum = paddle.unbind(extrema, axis=1)
        return (maximum > _CLASS_ID_LIMIT - reversed_minimum).astype("int64")
