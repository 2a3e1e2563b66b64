"""DINOv2 (Oquab and others, 2023): a vision transformer on patches of 14 × 14 pixels."""

import itertools
import math
from typing import Any

import numpy as np

from downslope._checks import Array
from downslope.backbones.parts import Architecture, Pooled, Weights, convolved

_PATCH = 14
_HEAD_WIDTH = 64
_EPSILON = 1e-6
_CUBIC = -0.75  # the slope at 1 of the cubic kernel with which PyTorch interpolates
_SIDE = 196  # 224 gains under a point of accuracy, for a third more time.
_PROJECTION = "embeddings.patch_embeddings.projection"


def _forward(images: Any, weights: Weights) -> list[Pooled]:
    """The class token, and the mean of the patches' tokens."""
    kernel, bias = weights[f"{_PROJECTION}.weight"], weights[f"{_PROJECTION}.bias"]
    patches = convolved(images, kernel, bias, _PATCH, 0).transpose(0, 2, 3, 1)
    _, down, across, width = patches.shape
    x = patches.reshape(-1, down * across, width)
    class_token = np.full_like(x[:, :1], 0) + weights["embeddings.cls_token"]
    x = np.concatenate([class_token, x], axis=1)
    x = x + _positions(weights["embeddings.position_embeddings"][0], down, across)
    for number in itertools.count():
        x, attention = _block(x, weights, f"encoder.layer.{number}")
        if f"encoder.layer.{number + 1}.norm1.weight" not in weights:
            break
    x = _normalized(x, weights, "layernorm")
    summary, grid = x[:, 0], x[:, 1:].reshape(patches.shape)
    # The class token has no place, so each patch gets the share of attention that it paid there.
    paid = attention[:, :, 0, 1:].mean(axis=1).reshape(-1, down, across, 1)
    shares = paid / paid.mean(axis=(1, 2), keepdims=True)
    return [
        Pooled(summary, shares * summary[:, None, None]),
        Pooled(grid.mean(axis=(1, 2)), grid),
    ]


def _block(x: Any, weights: Weights, name: str) -> tuple[Any, Any]:
    """The tokens after one block, and its rows × heads × tokens × tokens of attention."""
    inputs, heads = _normalized(x, weights, f"{name}.norm1"), (*x.shape[:2], -1, _HEAD_WIDTH)
    query, key, value = (
        _dense(inputs, weights, f"{name}.attention.attention.{part}", scale).reshape(heads)
        for part, scale in (("query", _HEAD_WIDTH**-0.5), ("key", 1), ("value", 1))
    )
    scores = query.transpose(0, 2, 1, 3) @ key.transpose(0, 2, 3, 1)
    attention = scores.emit("Softmax", [scores], scores.example)
    mixed = (attention @ value.transpose(0, 2, 1, 3)).transpose(0, 2, 1, 3).reshape(x.shape)
    first, second = (weights[f"{name}.layer_scale{number}.lambda1"] for number in (1, 2))
    x = x + _dense(mixed, weights, f"{name}.attention.output.dense", first)
    hidden = _dense(_normalized(x, weights, f"{name}.norm2"), weights, f"{name}.mlp.fc1")
    hidden = hidden.emit("Gelu", [hidden], hidden.example)
    return x + _dense(hidden, weights, f"{name}.mlp.fc2", second), attention


def _dense(x: Any, weights: Weights, name: str, scale: Array | float = 1) -> Any:
    """The outputs' `scale` goes into the weights, where it costs no time."""
    return x @ (weights[f"{name}.weight"].T * scale) + weights[f"{name}.bias"] * scale


def _normalized(x: Any, weights: Weights, name: str) -> Any:
    operands = [x, weights[f"{name}.weight"], weights[f"{name}.bias"]]
    return x.emit("LayerNormalization", operands, x.example, epsilon=_EPSILON)


def _positions(learned: Array, down: int, across: int) -> Array:
    """The class token's embedding, then those of a square grid, interpolated to this one."""
    side = math.isqrt(len(learned) - 1)
    lines = _bicubic(side, down) @ learned[1:].reshape(side, -1)
    grid = _bicubic(side, across) @ lines.reshape(down, side, -1)
    return np.vstack([learned[:1], grid.reshape(down * across, -1)], dtype=np.float32)


def _bicubic(given: int, wanted: int) -> Array:
    """The matrix that resamples a line by Keys' kernel, repeating its ends."""
    places = (np.arange(wanted)[:, None] + 0.5) * given / wanted - 0.5
    taps = np.floor(places).astype(int) + np.arange(-1, 3)
    t = abs(places - taps)
    near, far = (_CUBIC + 2) * t**3 - (_CUBIC + 3) * t**2 + 1, _CUBIC * (t - 1) * (t - 2) ** 2
    picks = np.eye(given)[taps.clip(0, given - 1)]
    matrix: Array = np.einsum("wt,wtg->wg", np.where(t <= 1, near, far), picks)
    return matrix


DINOV2 = Architecture(_forward, f"{_PROJECTION}.weight", _SIDE, _PATCH)
