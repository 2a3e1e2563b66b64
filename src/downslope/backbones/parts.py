"""What the architectures are made of. They run once, on symbols, and so write an ONNX graph."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from downslope._checks import Array

Weights: TypeAlias = Mapping[str, Array]  # by their published names


class Pooled(NamedTuple):
    """Some of a picture's features, and where in the picture they come from."""

    features: Any  # rows × channels
    grid: Any  # rows × height × width × channels, whose mean over the positions is `features`


class Architecture(NamedTuple):
    forward: Callable[[Any, Weights], list[Pooled]]  # from rows × 3 × height × width
    first_weight: str  # by which its files are known
    side: int  # of the square whose area pictures are read at
    step: int  # Each side is a multiple of this.


def convolved(x: Any, kernel: Array, bias: Array, stride: int, padding: int) -> Any:
    """Both have their channels first. A kernel with fewer channels than `x` works on groups."""
    sides = (np.array(x.shape[2:]) + 2 * padding - kernel.shape[2:]) // stride + 1
    example = np.zeros((1, len(kernel), *sides), x.dtype)
    options = {"strides": [stride] * 2, "pads": [padding] * 4}
    return x.emit(
        "Conv", [x, kernel, bias], example, group=x.shape[1] // kernel.shape[1], **options
    )
