"""How far f strays from a smooth function: by rounding, or by the tolerance of a solver in it."""

import math
from collections.abc import Callable, Iterable
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np

from downslope._checks import Array
from downslope.derivatives.vectors import irregular, largest, norm
from downslope.descent.problem.box import Box
from downslope.descent.problem.objective import Objective, Point

# As shares of the typical lengths: a spacing at which no smooth f has a fourth difference, and the
# widest to which it grows in search of values that differ at all.
_FINE_SPACING, _WIDEST_FINE_SPACING = 1e-7, 3e-5
_POINTS = 8  # leaves four fourth differences
_GROWTH, _MOST_GROWTHS = 100, 12
# A fourth difference multiplies noise by √70, so the largest few over this is about 4 deviations.
_DIFFERENCE_PER_NOISE = 3
# An adaptive solver is smooth between the points where it changes its steps, so its noise shows
# only across them. These spacings are shares of the lengths, and the middle one is tried first.
_COARSE_SPACINGS = (1e-6, 1e-5, 1e-4, 1e-3, 1e-2)
# From one to the next, a kink grows ten times and a smooth f far more; noise, less than this.
_PLATEAU = 4
_MOST_NOISE = 0.1  # as a share of f, or of its fall
# Noise below these shares of f and of its fall is rounding, and left to the adaptive differences.
_SHARE_OF_VALUE, _SHARE_OF_FALL = 1e-13, 1e-14
# A second difference of this many times the noise has two digits; no step for it passes this share
# of a typical length.
_CLEAR_OF_NOISE, _WIDEST_STEP = 100, 0.1


def measure_noise(objective: Objective, point: Point) -> float:
    """How far rounding moves f near `point`, from fourth differences of values very close by."""
    x, box, lengths = point.x, objective.box, objective.lengths(point.x)
    sizes = np.minimum(lengths, np.where(x == 0, lengths, np.abs(x)))
    # Away from zero, where domains tend to end, and to one side, so that no kink lies between.
    spacing = _FINE_SPACING * np.copysign(sizes, x) * irregular(len(x))
    for _ in range(_MOST_GROWTHS):
        span = _POINTS * spacing
        span = np.where(box.clip(x + span) == x + span, span, box.inward(x, np.abs(span)))
        values = [*map(objective.value, box.along(x, span, _POINTS))]
        if len(set(values)) > _POINTS // 2 or largest(spacing / lengths) > _WIDEST_FINE_SPACING:
            break
        spacing *= _GROWTH
    return objective.rounding(point.value) + _noise_in(values)


def coarse_noise(objective: Objective, point: Point, first_value: float) -> float:
    """The noise of many small jumps around `point`, if it matters to a run from `first_value`."""
    fall = first_value - point.value
    material = max(_SHARE_OF_VALUE * abs(point.value), _SHARE_OF_FALL * fall)
    lengths, size = objective.lengths(point.x), max(abs(point.value), fall)
    return noise_plateau(objective.value, point.x, lengths, objective.box, material, size)


def noise_plateau(
    f: Callable[[Array], Any], x: Array, lengths: Array, box: Box, least: float, size: float
) -> float:
    """A level of noise above `least` that holds over a decade of spacings; else 0.

    f returns a number, or a vector whose noise is then given as a length. `size` is f's own.
    """

    @cache
    def level(spacing: float) -> float:
        move = spacing * lengths * irregular(len(x))
        move[box.room(x) < _POINTS * move] = 0
        return _noise_in([f(x + k * move) for k in range(-_POINTS // 2, _POINTS // 2 + 1)])

    if level(_COARSE_SPACINGS[len(_COARSE_SPACINGS) // 2]) > least:
        for spacings in pairwise(reversed(_COARSE_SPACINGS)):
            low, high = sorted(map(level, spacings))
            # Wide spacings step over a narrow pole or well, which is no noise and dwarfs f.
            if least < high < min(_PLATEAU * low, _MOST_NOISE * size):
                return high
    return 0.0


def steps_for_noise(objective: Objective, point: Point, noise: float) -> Array:
    """The steps at which central differences lose as much to this noise as to truncation."""
    lengths = objective.lengths(point.x)
    steps = _COARSE_SPACINGS[0] * lengths
    difference = second_difference(objective, point)
    for index, length in enumerate(lengths):
        while (rise := difference(index, steps[index])) < _CLEAR_OF_NOISE * noise:
            if 2 * steps[index] > _WIDEST_STEP * length:
                break
            steps[index] *= 2
        if rise > noise:
            balanced = np.cbrt(noise / rise * steps[index] ** 2 * length)
            steps[index] = min(balanced, _WIDEST_STEP * length)
    return steps


def second_difference(objective: Objective, point: Point) -> Callable[[int, float], float]:
    """The size of f's second difference along one variable, on one side if a bound is near."""

    def along(index: int, step: float) -> float:
        move = np.zeros_like(point.x)
        move[index] = step
        first, second, cramped = objective.box.pairs(point.x, move)
        rises = objective.value(first) - point.value, objective.value(second) - point.value
        return abs(rises[0] - 2 * rises[1] if cramped.any() else sum(rises))

    return along


def noise_of(first: Any, others: Iterable[Any], order: int) -> float:
    """The noise of equally spaced numbers or vectors, from their one difference of this order."""
    total = 0.0
    for k, value in enumerate(others, 1):
        total += (value - first) * float((-1) ** k * math.comb(order, k))
    noise = norm(np.atleast_1d(total)) / math.sqrt(math.comb(2 * order, order))
    return noise if math.isfinite(noise) else 0.0


def fourth_differences(values: list[Any]) -> Array:
    """Their sizes, for equally spaced values that are numbers or vectors."""
    differences = np.diff(values, 4, axis=0)
    sizes: Array = np.hypot.reduce(differences.reshape(len(differences), -1), axis=1, initial=0.0)
    return sizes


def _noise_in(values: list[Any]) -> float:
    noise = largest(fourth_differences(values)) / _DIFFERENCE_PER_NOISE
    return noise if math.isfinite(noise) else 0.0
