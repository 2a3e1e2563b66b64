"""A window that slides over an image, as in convolution and pooling."""

import functools
from numbers import Integral
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from downslope._checks import Array, InputError, InputTypeError, whole_number
from downslope.engine.buffers import Shape

Sides: TypeAlias = int | tuple[int, int]  # the same both ways, or (height, width)

MAX_PADDING = 4096


def checked_sides(sides: Any, name: str, minimum: int = 1) -> Sides:
    if isinstance(sides, Integral):
        return whole_number(sides, name, minimum)
    if not isinstance(sides, tuple | list) or len(sides) != 2:
        raise InputTypeError(
            f"{name} must be a whole number or a pair (height, width), not {sides!r}"
        )
    return whole_number(sides[0], name, minimum), whole_number(sides[1], name, minimum)


def pair(sides: Sides) -> tuple[int, int]:
    return (sides, sides) if isinstance(sides, int) else sides


class Slide(NamedTuple):
    """How a window moves down an image, or across it."""

    length: int
    size: int
    stride: int
    before: int  # the padding
    after: int
    stops: int  # the length of the output


def axes(shape: Shape, size: Sides, stride: Sides, padding: Sides | str) -> tuple[Slide, Slide]:
    """Down and across an image of this `shape`. A misfit is a ValueError."""
    if len(shape) != 3:
        raise InputError(
            "it needs the shape (height, width, channels); a grey image has 1 channel, and a signal"
            " a height of 1"
        )
    found = []
    for index, (length, side, step) in enumerate(
        zip(shape, pair(size), pair(stride), strict=False)
    ):
        margins = (side - 1) // 2, side // 2
        if not isinstance(padding, str):
            margins = pair(padding)[index], pair(padding)[index]
        if max(margins) > MAX_PADDING:
            raise InputError(f"padding is limited to {MAX_PADDING}")
        if side > length + sum(margins):
            raise InputError(f"its window of {pair(size)} is larger than the image")
        found.append(
            Slide(length, side, step, *margins, (length + sum(margins) - side) // step + 1)
        )
    return found[0], found[1]


def _patches(x: Array, window: tuple[Slide, Slide], fill: float) -> Array:
    """Shaped rows × height × width × channels × the window's height and width."""
    down, across = window
    margins = (0, 0), (down.before, down.after), (across.before, across.after), (0, 0)
    framed = np.pad(x, margins, constant_values=fill) if down.after or across.after else x
    patches = sliding_window_view(framed, (down.size, across.size), axis=(1, 2))
    return patches[:, :: down.stride, :: across.stride]


# NumPy has no names for these three. Export registers its own operators under ours.
@functools.singledispatch
def correlate(x: Any, weights: Array, window: tuple[Slide, Slide]) -> Any:
    return np.tensordot(_patches(x, window, 0), weights, ([4, 5, 3], [0, 1, 2]))


@functools.singledispatch
def largest(x: Any, window: tuple[Slide, Slide]) -> Any:
    return _patches(x, window, -np.inf).max(axis=(4, 5))


@functools.singledispatch
def average(x: Any, window: tuple[Slide, Slide]) -> Any:
    counts = _patches(np.ones((1, *x.shape[1:3], 1), x.dtype), window, 0).sum(axis=(4, 5))
    return _patches(x, window, 0).sum(axis=(4, 5)) / counts
