"""How far f strays from a smooth function: by rounding, or by the tolerance of a solver in it.

High differences of equally spaced values cancel a smooth function, and leave its noise (Moré and
Wild, "Estimating computational noise", 2011).
"""

import math
from collections.abc import Callable
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np

from downslope._checks import Array
from downslope.derivatives.vectors import irregular, norm
from downslope.problem.box import Box

# An adaptive solver is smooth between the points where it changes its steps, so its noise shows
# only across them. These spacings are shares of the variables' sizes, tried from the middle.
_COARSE_SPACINGS = (1e-6, 1e-5, 1e-4, 1e-3, 1e-2)
_COARSE_POINTS = 4  # on each side
_PLATEAU = 4  # From one spacing to the next, a kink grows ten times; noise, less than this.
_MOST_NOISE = 0.1  # as a share of f, or of its fall
_PEAK = 3  # deviations, which sparse jumps reach


def deviations(values: Any, order: int) -> Array:
    """The noise that each difference of this order implies. For vectors, it is a length."""
    sizes = [norm(np.ravel(difference)) for difference in np.diff(values, order, axis=0)]
    return np.asarray(np.divide(sizes, math.sqrt(math.comb(2 * order, order))))


def noise_in(values: Any, order: int) -> float:
    """The largest of those, or 0 if a value is not finite."""
    noise = float(deviations(values, order).max())
    return noise if math.isfinite(noise) else 0.0


def coarse_noise(
    f: Callable[[Array], Any], x: Array, sizes: Array, box: Box, least: float, size: float
) -> float:
    """A level of noise above `least` that holds over a decade of spacings; else 0.

    f returns a number or a vector, of about this `size`.
    """

    @cache
    def level(spacing: float) -> float:
        move = spacing * sizes * irregular(len(x))
        move[box.room(x) < 2 * _COARSE_POINTS * move] = 0
        offsets = range(-_COARSE_POINTS, _COARSE_POINTS + 1)
        return _PEAK * noise_in([f(x + k * move) for k in offsets], 4)

    if level(_COARSE_SPACINGS[len(_COARSE_SPACINGS) // 2]) > least:
        for spacings in pairwise(reversed(_COARSE_SPACINGS)):
            low, high = sorted(map(level, spacings))
            # Wide spacings step over a narrow pole or well, which is no noise and dwarfs f.
            if least < high < min(_PLATEAU * low, _MOST_NOISE * size):
                return high
    return 0.0
