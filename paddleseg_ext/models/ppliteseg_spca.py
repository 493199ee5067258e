"""Improved PP-LiteSeg for rural roads (Cao et al., 2025)."""

from collections.abc import Sequence

from paddle import Tensor, nn

from paddleseg_ext.models.base import SegmentationNetwork
from paddleseg_ext.models.heads.classifiers import ConvHead, Head
from paddleseg_ext.models.heads.lite_decoder import LiteDecoder
from paddleseg_ext.models.identity_blocks import add_identity_blocks
from paddleseg_ext.models.weights import load_weights, read_weights
from paddleseg_ext.utils.errors import UserError

__all__ = ["PPLiteSegSPCA"]


class PPLiteSegSPCA(SegmentationNetwork):
    """PP-LiteSeg with strip pooling (SP) in its pyramid and coordinate attention (CA) in its fusions.

    From Cao et al., "Rural road recognition based on semantic segmentation", 2025 (see docs/citations.md), which
    extends `PP-LiteSeg: A Superior Real-Time Semantic Segmentation Model <https://arxiv.org/abs/2204.02681>`_.
    With both disabled it equals PaddleSeg's ``PPLiteSeg``, and loads its weights. Shared arguments have its names.

    Maps N×C×H×W images to a list of N×num_classes×H×W logits: one tensor, or in training one for each head.

    Args:
        num_classes (int): The number of classes.
        backbone (nn.Layer): An encoder that has ``feat_channels``.
        strip_pooling (bool): Whether the pooling pyramid uses strip pooling.
        coordinate_attention (bool): Whether the decoder's fusions use coordinate attention.
        backbone_indices (Sequence[int]): The encoder levels to decode, fine to coarse.
        cm_bin_sizes (Sequence[int]): The output size of each of the pyramid's pooling branches.
        cm_out_ch (int): The pyramid's channel count.
        arm_out_chs (Sequence[int]): Each level's channel count in the decoder.
        seg_head_inter_chs (Sequence[int]): Each level's channel count in the default head. Coarse levels that it
            omits get no head.
        lateral_size (int): The kernel size of the convolution from each encoder level to the decoder.
        head (Head | None): The factory of every level's output layer. Defaults to ``ConvHead``.
        pretrained (str | None): A path or URL of weights for the whole model, or for a stock ``PPLiteSeg``.

    Raises:
        UserError: If the lengths of the per-level arguments disagree, or the weights do not fit.
    """

    def __init__(
        self,
        num_classes: int,
        backbone: nn.Layer,
        *,
        strip_pooling: bool = True,
        coordinate_attention: bool = True,
        backbone_indices: Sequence[int] = (2, 3, 4),
        cm_bin_sizes: Sequence[int] = (1, 2, 4),
        cm_out_ch: int = 128,
        arm_out_chs: Sequence[int] = (32, 64, 128),
        seg_head_inter_chs: Sequence[int] = (32, 64, 64),
        lateral_size: int = 3,
        head: Head | None = None,
        pretrained: str | None = None,
    ) -> None:
        super().__init__()
        heads: list[Head] = [head or ConvHead(channels=width) for width in seg_head_inter_chs]
        if not len(backbone_indices) == len(arm_out_chs) >= len(heads) > 0:
            raise UserError(
                "Expected len(backbone_indices) == len(arm_out_chs) >= len(seg_head_inter_chs) > 0, "
                f"got {len(backbone_indices)}, {len(arm_out_chs)} and {len(heads)}."
            )
        self.backbone = backbone
        self.backbone_indices = tuple(backbone_indices)
        self.ppseg_head = LiteDecoder(
            [backbone.feat_channels[index] for index in backbone_indices],
            arm_out_chs,
            context_channels=cm_out_ch,
            bin_sizes=cm_bin_sizes,
            strip_pooling=strip_pooling,
            coordinate_attention=coordinate_attention,
            lateral_size=lateral_size,
        )
        self.seg_heads = nn.LayerList(
            [build_head(width, num_classes) for build_head, width in zip(heads, arm_out_chs, strict=False)]
        )
        if pretrained is not None:
            load_weights(self, add_identity_blocks(self, read_weights(pretrained)), pretrained)

    def coarse_logits(self, x: Tensor) -> list[Tensor]:
        features = self.backbone(x)
        features = [features[index] for index in self.backbone_indices]  # Frees the large levels that are not decoded.
        decoded = self.ppseg_head(features)
        output_count = len(self.seg_heads) if self.training else 1
        return [self.seg_heads[level](decoded[level]) for level in range(output_count)]
