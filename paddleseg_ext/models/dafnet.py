"""DAFNet: rail surface defects from RGB and near-infrared images (Luo et al., 2025)."""

from collections.abc import Sequence
from itertools import pairwise
from math import prod

import paddle
from paddle import Tensor, nn

from paddleseg_ext.models.base import SegmentationNetwork
from paddleseg_ext.models.heads.classifiers import Head, LinearHead
from paddleseg_ext.models.layers.defect_blocks import (
    BimodalAdaptiveFusion,
    KeyInformationEnhancement,
    SpatialDetailExtraction,
)
from paddleseg_ext.models.layers.ops import resize_like
from paddleseg_ext.models.layers.sensors import require_two_sensors, split_sensors
from paddleseg_ext.models.layers.tiled_conv import tiled_conv_bn_relu
from paddleseg_ext.models.weights import load_pretrained
from paddleseg_ext.utils.errors import UserError

__all__ = ["DAFNet"]


class DAFNet(SegmentationNetwork):
    """Two small encoders fused at each of four stages, at strides 2 to 16, and three decoder layers.

    From Luo et al., "Research on rail surface defect segmentation based on bimodal fusion", Journal of East China
    Jiaotong University 42(1), 52–60, 2025. See docs/citations.md.

    Maps N×4×H×W images to a list of one N×num_classes×H×W tensor of logits.

    Args:
        num_classes (int): The number of classes.
        in_channels (int): Must be 4: RGB and the second sensor.
        channels (Sequence[int]): The channel count of each of the four stages.
        adaptive_fusion (bool): Whether to fuse the sensors' features with BAFM. Otherwise they are added.
        spatial_detail (bool): Whether to apply SDEM to ``detail_stages``.
        detail_stages (Sequence[int]): The stages, from 1 to 4, whose fused features pass through SDEM before the
            decoder reads them. The shipped configs set ``[4]``, which gives the paper's Eq. 14 and its size.
        key_information (bool): Whether to apply KIEM in the first two decoder layers.
        head (Head | None): The factory of the output layer. Defaults to a 1×1 convolution.
        pretrained (str | None): A path or URL of weights for the whole model.

    Raises:
        UserError: If ``in_channels`` or ``len(channels)`` is not 4, ``detail_stages`` is invalid, or the weights
            do not fit.
    """

    def __init__(
        self,
        num_classes: int,
        *,
        in_channels: int = 4,
        channels: Sequence[int] = (16, 24, 56, 160),
        adaptive_fusion: bool = True,
        spatial_detail: bool = True,
        detail_stages: Sequence[int] = (2, 3, 4),  # The stages of stored runs whose config omits this argument.
        key_information: bool = True,
        head: Head | None = None,
        pretrained: str | None = None,
    ) -> None:
        super().__init__()
        require_two_sensors(self, in_channels)
        if not isinstance(channels, Sequence) or len(channels) != 4:
            raise UserError(f"model.channels must list four widths, one for each DAFNet stage, got {channels}.")
        if not isinstance(detail_stages, Sequence) or any(stage not in (1, 2, 3, 4) for stage in detail_stages):
            raise UserError(f"model.detail_stages must list stages from 1 to 4, got {detail_stages!r}.")
        c1, c2, c3, c4 = channels
        self.rgb_stages = _build_encoder(3, channels)
        self.second_stages = _build_encoder(1, channels)
        self.fusions = nn.LayerList([BimodalAdaptiveFusion(width) if adaptive_fusion else _Sum() for width in channels])
        self.details = nn.LayerList(
            SpatialDetailExtraction(width) if spatial_detail and stage in detail_stages else nn.Identity()
            for stage, width in enumerate(channels, 1)
        )
        self.decoder = nn.LayerList(
            [tiled_conv_bn_relu(c4, c3), tiled_conv_bn_relu(2 * c3, c2), tiled_conv_bn_relu(2 * c2, c1)]
        )
        self.attention = nn.LayerList(
            [KeyInformationEnhancement(2 * width) if key_information else nn.Identity() for width in (c3, c2)]
        )
        _initialize_kernels(self)
        self.head = (head or LinearHead())(c1, num_classes)
        load_pretrained(self, pretrained)

    def coarse_logits(self, x: Tensor) -> list[Tensor]:
        rgb, second = split_sensors(self, x)
        fused = []
        for stage in range(4):
            rgb = self.rgb_stages[stage](rgb)
            second = self.second_stages[stage](second)
            fused.append(self.details[stage](self.fusions[stage](rgb, second)))
        y = fused[3]
        for index in range(2):
            skip = fused[2 - index]
            y = self.decoder[index](resize_like(y, skip))
            y = self.attention[index](paddle.concat([y, skip], axis=1))
        return [self.head(self.decoder[2](resize_like(y, fused[0])) + fused[0])]


class _Sum(nn.Layer):
    def forward(self, rgb: Tensor, second: Tensor) -> Tensor:
        return rgb + second


def _initialize_kernels(model: nn.Layer) -> None:
    """Draw every kernel that does not start at zero from PyTorch's default distribution, which the paper used.

    Paddle's default has six times the variance. Before a batch norm, that divides SGD's effective learning rate by six.
    """
    for layer in model.sublayers():
        if isinstance(layer, nn.Conv2D) and layer.weight.numpy().any():
            bound = prod(layer.weight.shape[1:]) ** -0.5
            layer.weight.set_value(paddle.uniform(layer.weight.shape, min=-bound, max=bound))


def _build_encoder(in_channels: int, channels: Sequence[int]) -> nn.LayerList:
    stages = nn.LayerList()
    for input_width, width in pairwise([in_channels, *channels]):
        stages.append(nn.Sequential(tiled_conv_bn_relu(input_width, width, stride=2), tiled_conv_bn_relu(width, width)))
    return stages
