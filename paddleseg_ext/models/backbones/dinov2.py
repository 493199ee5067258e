"""DINOv2 (Oquab et al., 2023), a self-supervised vision transformer, with the weights of ``facebook/dinov2-*``."""

import re
from pathlib import Path
from typing import ClassVar

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle import Tensor, nn

from paddleseg_ext.models.backbones.timm_weights import read_hub_weights
from paddleseg_ext.models.weights import StateDict, load_weights
from paddleseg_ext.utils.errors import UserError

__all__ = ["DINOV2S", "DINOv2", "DINOv2Base", "DINOv2Small"]

_PATCH_SIZE = 14
_POSITION_GRID_SIDE = 37
_LEVEL_COUNT = 3
_HEAD_CHANNELS = 64
_NORM_EPSILON = 1e-6
_KEY_PATTERNS = {
    r"^embeddings\.(patch_embeddings\.)?": "",
    r"^encoder\.layer": "blocks",
    r"attention\.attention": "attention",
    r"output\.dense": "output",
    r"mlp\.|\.lambda1": "",
}


class SelfAttention(nn.Layer):
    """Multi-head self-attention over N×tokens×channels."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.head_count = channels // _HEAD_CHANNELS
        self.query = nn.Linear(channels, channels)
        self.key = nn.Linear(channels, channels)
        self.value = nn.Linear(channels, channels)
        self.output = nn.Linear(channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        query = self._split_heads(self.query(x) * _HEAD_CHANNELS**-0.5)
        weights = F.softmax(paddle.matmul(query, self._split_heads(self.key(x)), transpose_y=True))
        attended = paddle.matmul(weights, self._split_heads(self.value(x)))
        return self.output(attended.transpose([0, 2, 1, 3]).reshape([0, 0, self.head_count * _HEAD_CHANNELS]))

    def _split_heads(self, x: Tensor) -> Tensor:
        return x.reshape([0, 0, self.head_count, _HEAD_CHANNELS]).transpose([0, 2, 1, 3])


class TransformerBlock(nn.Layer):
    """A pre-norm transformer block with LayerScale."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        ones = nn.initializer.Constant(1)
        self.norm1 = nn.LayerNorm(channels, _NORM_EPSILON)
        self.attention = SelfAttention(channels)
        self.layer_scale1 = self.create_parameter([channels], default_initializer=ones)
        self.norm2 = nn.LayerNorm(channels, _NORM_EPSILON)
        self.fc1 = nn.Linear(channels, 4 * channels)
        self.fc2 = nn.Linear(4 * channels, channels)
        self.layer_scale2 = self.create_parameter([channels], default_initializer=ones)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.attention(self.norm1(x)) * self.layer_scale1
        return x + self.fc2(F.gelu(self.fc1(self.norm2(x)))) * self.layer_scale2


class DINOv2(nn.Layer):
    """An encoder with three levels, after each third of its blocks, all at a stride of 14.

    An image is first resized to the nearest multiples of 14, so that the levels cover all of it. Time and memory of
    the attention grow with the square of its area.

    Args:
        in_channels (int): Must be 3.
        pretrained (str | Path, optional): A Hugging Face id, or a copy of its ``model.safetensors``.
        frozen_levels (int): How many levels, from the first on, keep their weights. They need no backward pass.
        level_depth (int): The number of blocks in a level. The pretrained weights have 4.
    """

    channels: ClassVar[int]

    def __init__(
        self,
        *,
        in_channels: int = 3,
        pretrained: str | Path | None = None,
        frozen_levels: int = 0,
        level_depth: int = 4,
    ) -> None:
        super().__init__()
        if in_channels != 3:
            raise UserError(f"{type(self).__name__}'s in_channels must be 3, got {in_channels!r}.")
        if frozen_levels not in range(_LEVEL_COUNT + 1):
            raise UserError(f"frozen_levels must be an integer from 0 to {_LEVEL_COUNT}, got {frozen_levels!r}.")
        self.level_depth = level_depth
        self.feat_channels = [self.channels] * _LEVEL_COUNT
        normal = nn.initializer.Normal(std=0.02)
        self.projection = nn.Conv2D(3, self.channels, _PATCH_SIZE, _PATCH_SIZE)
        self.cls_token = self.create_parameter([1, 1, self.channels], default_initializer=normal)
        self.position_embeddings = self.create_parameter(
            [1, 1 + _POSITION_GRID_SIDE**2, self.channels], default_initializer=normal
        )
        self.blocks = nn.LayerList([TransformerBlock(self.channels) for _ in range(_LEVEL_COUNT * self.level_depth)])
        self.layernorm = nn.LayerNorm(self.channels, _NORM_EPSILON)
        if frozen_levels:
            frozen_blocks = self.blocks[: frozen_levels * self.level_depth]
            embeddings = [self.cls_token, self.position_embeddings, *self.projection.parameters()]
            for weight in [*embeddings, *frozen_blocks.parameters()]:
                weight.trainable = False
        if pretrained is not None:
            load_weights(self, _convert_weights(read_hub_weights(pretrained)), pretrained)

    def forward(self, x: Tensor, level_count: int = 3) -> list[Tensor]:
        """Map N×3×H×W images to the first ``level_count`` levels, each N×channels×round(H/14)×round(W/14)."""
        size = x.shape[2:] if paddle.in_dynamic_mode() else [paddle.shape(x)[2], paddle.shape(x)[3]]
        rows, columns = (_count_patches(side) for side in size)
        x = F.interpolate(x, [rows * _PATCH_SIZE, columns * _PATCH_SIZE], mode="bilinear")
        patches = (self.projection(x) + self._interpolate_positions(rows, columns)).flatten(2).transpose([0, 2, 1])
        class_token = paddle.zeros_like(patches[:, :1]) + self.cls_token + self.position_embeddings[:, :1]
        tokens = paddle.concat([class_token, patches], axis=1)
        levels = []
        for index in range(level_count * self.level_depth):
            tokens = self.blocks[index](tokens)
            if (index + 1) % self.level_depth == 0:
                features = self.layernorm(tokens)[:, 1:].transpose([0, 2, 1])
                levels.append(features.reshape([0, self.channels, rows, columns]))
        return levels

    def _interpolate_positions(self, rows: int | Tensor, columns: int | Tensor) -> Tensor:
        grid = self.position_embeddings[0, 1:].t().reshape([self.channels, _POSITION_GRID_SIDE, _POSITION_GRID_SIDE])
        horizontal = paddle.matmul(grid, _compute_bicubic_weights(columns))
        return paddle.matmul(horizontal.transpose([0, 2, 1]), _compute_bicubic_weights(rows)).transpose([0, 2, 1])


class DINOv2Small(DINOv2):
    """``facebook/dinov2-small``."""

    channels = 384


class DINOv2Base(DINOv2):
    """``facebook/dinov2-base``."""

    channels = 768


def _count_patches(side: int | Tensor) -> int | Tensor:
    """Return ``side`` / 14, rounded, and at least 1."""
    count = (side + _PATCH_SIZE // 2) // _PATCH_SIZE
    return max(count, 1) if isinstance(count, int) else paddle.maximum(count, paddle.ones_like(count))


def _compute_bicubic_weights(length: int | Tensor) -> Tensor:
    """Return the 37×length matrix of PyTorch's bicubic resize, which TensorRT's table of operators lacks."""
    steps = paddle.arange(length, dtype="int32").astype("float32")
    centers = (steps + 0.5) * _POSITION_GRID_SIDE / (steps.max() + 1) - 0.5
    taps = np.arange(-2, _POSITION_GRID_SIDE + 2)
    distances = (paddle.assign(taps.astype(np.float32)[:, None]) - centers).abs()
    near = distances.clip(0, 1)
    far = distances.clip(1, 2)
    weights = (1.25 * near - 2.25) * near * near + 1 - 0.75 * (far - 1) * (far - 2) * (far - 2)  # Keys' kernel.
    replicate_border = np.eye(_POSITION_GRID_SIDE, dtype=np.float32)[:, taps.clip(0, _POSITION_GRID_SIDE - 1)]
    return paddle.matmul(paddle.assign(replicate_border), weights)


def _convert_weights(state: StateDict) -> StateDict:
    """Rename the weights of Transformers' ``Dinov2Model``, and transpose those of its linear layers."""
    converted = {}
    for key, value in state.items():
        for pattern, replacement in _KEY_PATTERNS.items():
            key = re.sub(pattern, replacement, key)
        if key != "mask_token":
            converted[key] = np.ascontiguousarray(value.T) if value.ndim == 2 else value
    return converted


DINOV2S = [DINOv2Small, DINOv2Base]
