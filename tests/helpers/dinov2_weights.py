"""Generated weights with the names and shapes of Hugging Face's DINOv2 files."""

import zlib

import numpy as np


def generate_dinov2_weights(channels, depth):
    shapes = {
        "embeddings.cls_token": (1, 1, channels),
        "embeddings.mask_token": (1, channels),
        "embeddings.position_embeddings": (1, 1370, channels),
    }
    layers = {"embeddings.patch_embeddings.projection": (channels, 3, 14, 14), "layernorm": (channels,)}
    for index in range(depth):
        prefix = f"encoder.layer.{index}"
        shapes |= {f"{prefix}.layer_scale{number}.lambda1": (channels,) for number in (1, 2)}
        layers |= {f"{prefix}.norm{number}": (channels,) for number in (1, 2)}
        for name in ("attention.query", "attention.key", "attention.value", "output.dense"):
            layers[f"{prefix}.attention.{name}"] = (channels, channels)
        layers |= {f"{prefix}.mlp.fc1": (4 * channels, channels), f"{prefix}.mlp.fc2": (channels, 4 * channels)}
    for name, shape in layers.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    weights = {}
    for key, shape in shapes.items():
        scale = np.prod(shape[1:]) ** -0.5 if key.endswith("weight") else 0.5
        weights[key] = np.random.RandomState(zlib.crc32(key.encode())).normal(0, scale, shape).astype(np.float32)
    return weights
