"""MobileNetV4 (Qin and others, 2024), in its small form that has only convolutions."""

from typing import Any

import numpy as np

from downslope.backbones.parts import Architecture, Pooled, Weights, convolved

_STAGES = 5  # All but the last halve the picture.
_LAST_BOTTLENECKS = 3  # the stage that has them
_EPSILON = 1e-5
_SIDE = 224  # as it was trained
_STRIDE = 32  # of all the stages together


def _forward(images: Any, weights: Weights) -> list[Pooled]:
    """The means of each stage's output, and of the wide layer within each of the last bottlenecks.

    Early stages tell textures apart, and the last one ImageNet's classes. What lies between them
    suits other things best.
    """
    x, grids = _relu(_convolution(images, weights, "conv_stem", "bn1", 2)), []
    for stage in range(_STAGES):
        prefix = f"blocks.{stage}."
        for block in range(len({key.split(".")[2] for key in weights if key.startswith(prefix)})):
            name, stride = f"{prefix}{block}", 2 if block == 0 and stage < _STAGES - 1 else 1
            if f"{name}.conv.weight" in weights:
                x = _relu(_convolution(x, weights, f"{name}.conv", f"{name}.bn1", stride))
            else:
                x, wide = _bottleneck(x, weights, name, stride)
                if stage == _LAST_BOTTLENECKS:
                    grids.append(wide)
        grids.append(x)
    return list(map(_pooled, grids))


def _bottleneck(x: Any, weights: Weights, name: str, stride: int) -> tuple[Any, Any]:
    """The output of an inverted bottleneck, and its last wide layer's."""

    def part(inputs: Any, kind: str, stride: int = 1) -> Any:
        return _convolution(inputs, weights, f"{name}.{kind}.conv", f"{name}.{kind}.bn", stride)

    # Either depthwise convolution may be left out. The later one takes the stride.
    has_first, has_second = (f"{name}.dw_{at}.conv.weight" in weights for at in ("start", "mid"))
    narrow = part(x, "dw_start", 1 if has_second else stride) if has_first else x
    wide = _relu(part(narrow, "pw_exp"))
    wide = _relu(part(wide, "dw_mid", stride)) if has_second else wide
    output = part(wide, "pw_proj")
    return x + output if stride == 1 and output.shape == x.shape else output, wide


def _pooled(x: Any) -> Pooled:
    mean = x.emit("GlobalAveragePool", [x], x.example[:, :, :1, :1])
    return Pooled(mean.reshape(-1, x.shape[1]), x.transpose(0, 2, 3, 1))


def _convolution(x: Any, weights: Weights, name: str, norm: str, stride: int) -> Any:
    """With its batch normalisation folded in."""
    scale = weights[f"{norm}.weight"] / np.sqrt(weights[f"{norm}.running_var"] + _EPSILON)
    bias = weights[f"{norm}.bias"] - weights[f"{norm}.running_mean"] * scale
    kernel = weights[f"{name}.weight"] * scale[:, None, None, None]
    return convolved(x, kernel, bias, stride, kernel.shape[2] // 2)


def _relu(x: Any) -> Any:
    return x.emit("Relu", [x], x.example)


MOBILENET = Architecture(_forward, "conv_stem.weight", _SIDE, _STRIDE)
