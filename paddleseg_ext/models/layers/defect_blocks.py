"""DAFNet's three modules. Equation numbers are those of Luo et al."""

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle import Tensor, nn
from paddleseg.models.layers import SyncBatchNorm

from paddleseg_ext.models.layers.convs import DepthwiseConv, conv, conv_bn_relu
from paddleseg_ext.models.layers.ops import (
    adaptive_avg_pool,
    adaptive_max_pool,
    broadcast_like,
    channel_mean_max,
    max_pool,
    resize_like,
)

__all__ = ["BimodalAdaptiveFusion", "KeyInformationEnhancement", "SpatialDetailExtraction"]

_SOBEL_KERNELS = (
    ((-1, 0, 1), (-2, 0, 2), (-1, 0, 1)),
    ((0, 1, 2), (-1, 0, 1), (-2, -1, 0)),
    ((1, 2, 1), (0, 0, 0), (-1, -2, -1)),
    ((2, 1, 0), (1, 0, -1), (0, -1, -2)),
)
_KEY_BINS = 16
_PROJECTION_GAIN = 4  # Cancels the two gates of 1/2 that BAFM starts with.


class BimodalAdaptiveFusion(nn.Layer):
    """A gated mix of two N×C×H×W maps, scaled by channel and spatial attention. BAFM, Eq. 1–10.

    It starts as the sum of the two projected maps, with every gate at 1/2. Random gates multiply the features by noise.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        hidden_channels = max(8, channels // 4)
        self.merge = conv(2 * channels, channels)
        self.squeeze = conv(channels, hidden_channels)
        self.expand = conv(hidden_channels, channels)
        self.spatial = conv(2, 1, 7)
        # It has one value per image and channel, which batch statistics would turn into ±1 in a batch of 2.
        self.channel_norm = nn.BatchNorm2D(channels, use_global_stats=True)
        self.spatial_norm = SyncBatchNorm(channels)
        self.rgb_project = conv_bn_relu(channels, channels)
        self.second_project = conv_bn_relu(channels, channels)
        self.share = conv(2 * channels, channels)
        for layer in (self.channel_norm, self.spatial_norm, self.share):
            layer.weight.set_value(paddle.zeros_like(layer.weight))
        for _, norm, _ in (self.rgb_project, self.second_project):
            norm.weight.set_value(paddle.full_like(norm.weight, _PROJECTION_GAIN))

    def forward(self, rgb: Tensor, second: Tensor) -> Tensor:
        return self._compute_attention(rgb, second) * self._mix_sensors(rgb, second)

    def _compute_attention(self, rgb: Tensor, second: Tensor) -> Tensor:
        merged = self.merge(paddle.concat([rgb, second], axis=1))
        squeezed = self.squeeze(merged)
        pooled = F.relu(adaptive_avg_pool(squeezed, 1)) + F.relu(adaptive_max_pool(squeezed, 1))
        channel_logits = self.channel_norm(self.expand(pooled))
        spatial_logits = self.spatial_norm(merged + broadcast_like(self.spatial(channel_mean_max(merged)), merged))
        return F.sigmoid(spatial_logits + channel_logits)

    def _mix_sensors(self, rgb: Tensor, second: Tensor) -> Tensor:
        rgb = self.rgb_project(rgb)
        second = self.second_project(second)
        rgb_weight = F.sigmoid(self.share(paddle.concat([rgb, second], axis=1)))
        return second + rgb_weight * (rgb - second)


class SpatialDetailExtraction(nn.Layer):
    """Separable convolutions of three sizes, Sobel filters in four directions and a max pool. SDEM. Keeps N×C×H×W."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.scales = nn.LayerList(
            [nn.Sequential(DepthwiseConv(channels, size), conv(channels, channels)) for size in (3, 5, 7)]
        )
        sobel = np.tile(np.array(_SOBEL_KERNELS, np.float32)[:, None] / 4, (channels, 1, 1, 1))  # A unit step gives 1.
        self.register_buffer("sobel", paddle.to_tensor(sobel))
        self.merge = conv_bn_relu(8 * channels, channels)
        self.channels = channels

    def forward(self, x: Tensor) -> Tensor:
        edges = F.conv2d(x, self.sobel, padding=1, groups=self.channels)
        return self.merge(paddle.concat([scale(x) for scale in self.scales] + [edges, max_pool(x, stride=1)], axis=1))


class KeyInformationEnhancement(nn.Layer):
    """Non-local attention. KIEM, Eq. 11–15. Keeps the N×C×H×W of its input, the concatenation of Eq. 14.

    Keys and values are pooled to a fixed grid, so that time and memory grow linearly with pixels.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.inner = channels // 2
        self.query = conv(channels, self.inner)
        self.key = conv(channels, self.inner)
        self.value = conv(channels, self.inner)
        self.embed = nn.Conv2D(self.inner, channels, 1, weight_attr=nn.initializer.Constant(0), bias_attr=False)
        self.norm = SyncBatchNorm(channels)
        self.project = conv_bn_relu(channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        queries = max_pool(self.query(x), stride=2)
        keys = adaptive_max_pool(self.key(x), _KEY_BINS).flatten(2) * self.inner**-0.5
        values = adaptive_max_pool(self.value(x), _KEY_BINS).flatten(2)
        attention = F.softmax(paddle.matmul(queries.flatten(2), keys, transpose_x=True))
        shape = queries.shape if paddle.in_dynamic_mode() else [0, 0, paddle.shape(queries)[2], -1]
        context = paddle.matmul(values, attention, transpose_y=True).reshape(shape)
        return x + self.project(self.norm(resize_like(self.embed(context), x) + x))
