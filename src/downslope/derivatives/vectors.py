"""Small operations on vectors, for the derivatives, the descents and the fits."""

import math
from functools import lru_cache
from typing import Any

import numpy as np

from downslope._checks import Array

_SAFE_SQUARES = (1e-280, 1e280)


def largest(values: Array) -> float:
    """The largest magnitude. Unlike a sum of squares, it neither overflows nor underflows."""
    return float(np.maximum.reduce(np.abs(values), None, initial=0.0))


def norm(vector: Array) -> float:
    """The Euclidean length, without overflow or underflow."""
    square = float(vector.dot(vector))
    if _SAFE_SQUARES[0] < square < _SAFE_SQUARES[1]:
        return math.sqrt(square)
    size = largest(vector)
    return size * norm(vector / size) if 0 < size < math.inf else size


def replaced(x: Array, index: int, entry: float) -> Array:
    """A copy with one other entry."""
    moved = x.copy()
    moved[index] = entry
    return moved


@lru_cache(maxsize=4)
def irregular(count: int) -> Array:
    """The same shares between ½ and 1 at each call, so that no move follows a symmetry of f."""
    shares = np.random.default_rng(0).uniform(0.5, 1, count)
    shares.flags.writeable = False
    return shares


def parabola(first: Any, second: Any, first_rise: Any, second_rise: Any) -> tuple[Any, Any]:
    """The first and second derivative at 0, from the rises at two offsets on any sides."""
    first_slope, second_slope = first_rise / first, second_rise / second
    half_curvature = (first_slope - second_slope) / (first - second)
    return first_slope - half_curvature * first, 2 * half_curvature
