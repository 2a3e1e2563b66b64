"""MobileNetV4 (Qin and others, 2024), in its small form that has only convolutions."""

from typing import Any

import numpy as np

from downslope.backbones.parts import Architecture, Pooled, Weights, convolved

_STAGES = 5  # All but the last halve the picture.
_EPSILON = 1e-5
_SIDE = 224  # as it was trained
_STRIDE = 32  # of all the stages together


def _forward(images: Any, weights: Weights) -> list[Pooled]:
    """Each stage's mean. The early ones tell textures apart, and the late ones things."""
    x, pooled = _relu(_convolution(images, weights, "conv_stem", "bn1", 2)), []
    for stage in range(_STAGES):
        prefix = f"blocks.{stage}."
        for block in range(len({key.split(".")[2] for key in weights if key.startswith(prefix)})):
            stride = 2 if block == 0 and stage < _STAGES - 1 else 1
            x = _block(x, weights, f"{prefix}{block}", stride)
        mean = x.emit("GlobalAveragePool", [x], x.example[:, :, :1, :1])
        pooled.append(Pooled(mean.reshape(-1, x.shape[1]), x.transpose(0, 2, 3, 1)))
    return pooled


def _block(x: Any, weights: Weights, name: str, stride: int) -> Any:
    """One convolution, or an inverted bottleneck with up to two depthwise ones."""
    if f"{name}.conv.weight" in weights:
        return _relu(_convolution(x, weights, f"{name}.conv", f"{name}.bn1", stride))
    inner, strided = x, "dw_mid" if f"{name}.dw_mid.conv.weight" in weights else "dw_start"
    for part in ("dw_start", "pw_exp", "dw_mid", "pw_proj"):
        if part.startswith("pw") or f"{name}.{part}.conv.weight" in weights:
            step = stride if part == strided else 1
            inner = _convolution(inner, weights, f"{name}.{part}.conv", f"{name}.{part}.bn", step)
            inner = _relu(inner) if part in ("pw_exp", "dw_mid") else inner
    return x + inner if stride == 1 and inner.shape == x.shape else inner


def _convolution(x: Any, weights: Weights, name: str, norm: str, stride: int) -> Any:
    """With its batch normalisation folded in."""
    scale = weights[f"{norm}.weight"] / np.sqrt(weights[f"{norm}.running_var"] + _EPSILON)
    bias = weights[f"{norm}.bias"] - weights[f"{norm}.running_mean"] * scale
    kernel = weights[f"{name}.weight"] * scale[:, None, None, None]
    return convolved(x, kernel, bias, stride, kernel.shape[2] // 2)


def _relu(x: Any) -> Any:
    return x.emit("Relu", [x], x.example)


MOBILENET = Architecture(_forward, "conv_stem.weight", _SIDE, _STRIDE)
