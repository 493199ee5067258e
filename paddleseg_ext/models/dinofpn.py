"""DinoFPN, the network of ``quick/accurate``, for one sensor or two."""

from collections.abc import Sequence

import paddle
from paddle import Tensor, nn

from paddleseg_ext.models.backbones.dinov2 import DINOv2
from paddleseg_ext.models.base import SegmentationNetwork
from paddleseg_ext.models.heads.classifiers import Head, LinearHead
from paddleseg_ext.models.heads.fpn_decoder import FPNDecoder
from paddleseg_ext.models.layers.convs import conv_bn_relu
from paddleseg_ext.models.layers.sensors import split_sensors
from paddleseg_ext.models.weights import load_pretrained
from paddleseg_ext.utils.errors import UserError

__all__ = ["DinoFPN"]

_DETAIL_CHANNELS = (16, 24, 48)  # At strides 2, 4 and 8.


class DinoFPN(SegmentationNetwork):
    """DINOv2's last two levels for the classes, a thin convolutional path for the boundaries, and an ``FPNDecoder``.

    A second sensor enters the thin path as a fourth channel. It also passes, as a gray image, through the first two
    levels of the same DINOv2. This design has no paper of its own.

    Args:
        num_classes (int): The number of classes.
        rgb_backbone (DINOv2): The transformer.
        in_channels (int): 3, or 4 with a second sensor.
        decoder_channels (Sequence[int]): The decoder's widths at strides 4, 8 and 14.
        head (Head, optional): By default a ``LinearHead``.
        pretrained (str, optional): A path or URL of weights for the whole model.
    """

    def __init__(
        self,
        num_classes: int,
        rgb_backbone: DINOv2,
        *,
        in_channels: int = 3,
        decoder_channels: Sequence[int] = (48, 96, 192),
        head: Head | None = None,
        pretrained: str | None = None,
    ) -> None:
        super().__init__()
        if not isinstance(rgb_backbone, DINOv2):
            raise UserError(f"DinoFPN's rgb_backbone must be a DINOv2, got {type(rgb_backbone).__name__}.")
        if in_channels not in (3, 4) or len(decoder_channels) != 3:
            raise UserError(
                "DinoFPN takes 3 or 4 in_channels and three decoder_channels, "
                f"got {in_channels} and {list(decoder_channels)}."
            )
        self.has_second_sensor = in_channels == 4
        self.rgb_backbone = rgb_backbone
        stem_width, fine_width, coarse_width = _DETAIL_CHANNELS
        self.fine_detail = nn.Sequential(
            conv_bn_relu(in_channels, stem_width, 3, stride=2), conv_bn_relu(stem_width, fine_width, 3, stride=2)
        )
        self.coarse_detail = conv_bn_relu(fine_width, coarse_width, 3, stride=2)
        semantic_width = rgb_backbone.channels * (3 if self.has_second_sensor else 2)
        self.decoder = FPNDecoder([fine_width, coarse_width, semantic_width], decoder_channels)
        self.head = (head or LinearHead())(decoder_channels[0], num_classes)
        load_pretrained(self, pretrained)

    def coarse_logits(self, x: Tensor) -> list[Tensor]:
        if self.has_second_sensor:
            rgb, second = split_sensors(self, x)
            second_levels = self.rgb_backbone(paddle.concat([second] * 3, axis=1), level_count=2)
            levels = [*self.rgb_backbone(rgb)[1:], second_levels[-1]]
        else:
            levels = self.rgb_backbone(x)[1:]
        fine = self.fine_detail(x)
        return [self.head(self.decoder([fine, self.coarse_detail(fine), paddle.concat(levels, axis=1)])[0])]
