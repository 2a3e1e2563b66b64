"""A gradient from differences, at steps that suit the function's own curvature and noise.

A step is right when its second difference has a certain size, whatever the variable's units.
"""

from functools import partial
from typing import Any

import numpy as np

from downslope._checks import Array
from downslope.derivatives.vectors import parabola
from downslope.problem.steps import FEWEST_ULPS, RETREAT, VISIBLE, blind_growth, tune_step
from downslope.problem.values import Point, Values

_STEEPEST = 1e4  # On a slope, a step changes f by at most this multiple of the target.
_FORWARD_SIGNAL = 100  # times the noise: the second difference over a forward step
_NARROWEST = 1e-7  # of a variable's scale; at a jump, or where f is 0, steps would shrink on and on
_NARROWEST_FORWARD = 0.01  # of the narrowest central step


def central(values: Values, point: Point, slack: float) -> Point:
    """Two calls for each variable, or more if its step is off by a factor above `slack`."""
    moving = np.flatnonzero(point.box.widths)
    limits = _limits(values, point)
    steps = np.clip(point.steps, *limits)
    if point.diagonal.any():
        steps = np.clip(steps * np.clip(mismatch(values, point), RETREAT, VISIBLE), *limits)
    table = np.zeros((4, len(steps)))
    table[:, moving] = _along(values, point, moving, steps[moving])
    factors = mismatch(values, found := _with(point, steps, table))
    if not (poor := np.flatnonzero((factors > slack) | (factors < 1 / slack)).tolist()):
        return found
    for index in poor:
        narrowest, widest = limits[0][index], limits[1][index]
        start = max(steps[index] * np.clip(factors[index], RETREAT, 1 / RETREAT), narrowest)
        measure = partial(_measured, values, point, index, narrowest)
        table[:, index], steps[index] = tune_step(measure, start, widest)
    return _with(point, steps, table)


def forward(values: Values, point: Point, steps: Array | None = None) -> Array:
    """One call for each variable. The last measured curvature removes most of the error."""
    if steps is None:
        steps = np.sqrt(_FORWARD_SIGNAL * values.noise(point) / np.abs(point.diagonal))
        least = _limits(values, point, _NARROWEST_FORWARD)[0]
        steps = np.maximum(np.minimum(steps, point.steps), least)
    x, moving, gradient = point.x, np.flatnonzero(point.box.widths), np.zeros(len(steps))
    ends = point.box.clip(x + point.box.inward(x, steps))[moving]
    rises, moves = values.along_axes(x, moving, ends) - point.value, ends - x[moving]
    gradient[moving] = rises / moves - point.diagonal[moving] * moves / 2
    return gradient


def mismatch(values: Values, point: Point) -> Array:
    """The factor by which each of the point's steps should change."""
    steps = point.steps
    first, second = point.gradient * steps, point.diagonal * steps * steps
    factors = step_factor(
        values.target(point), values.noise(point), first, second, blind_growth(steps, point.x)
    )
    factors = np.clip(steps * factors, *_limits(values, point)) / steps
    return np.where(point.box.widths > 0, factors, 1.0)


def step_factor(target: float, noise: float, first: Any, second: Any, blind: Any) -> Any:
    """The factor for steps with these differences; `blind` if they show no curvature."""
    first, second = np.abs(first), np.abs(second)
    by_curvature = np.where(second > VISIBLE * noise, np.sqrt(target / second), blind)
    factors = np.minimum(by_curvature, _STEEPEST * target / first)
    return np.where(np.isfinite(first + second), factors, RETREAT**2)


def _limits(values: Values, point: Point, share: float = 1.0) -> tuple[Array, Array]:
    shortest = share * _NARROWEST * values.parameters.scales(point.x)
    narrowest = np.maximum(FEWEST_ULPS * np.spacing(np.abs(point.x)), shortest)
    return narrowest, values.parameters.widest_steps(point.x, values.is_noisy(point))


def _with(point: Point, steps: Array, table: Array) -> Point:
    gradient, diagonal = table[0] / steps, table[1] / steps / steps
    return point._replace(gradient=gradient, steps=steps, diagonal=diagonal, sides=table[2:])


def _along(values: Values, point: Point, indices: Array, steps: Array) -> Array:
    """Rows of first and second differences, and of the values that they come from.

    Beside a bound, both of those are on one side.
    """
    x = point.x[indices]
    ends = point.box.pairs(indices, x, steps)
    twice = np.concatenate([indices, indices])
    sides = values.along_axes(point.x, twice, ends.ravel()).reshape(2, -1)
    return np.array([*parabola(*(ends - x) / steps, *sides - point.value), *sides])


def _measured(
    values: Values, point: Point, index: int, narrowest: float, step: float
) -> tuple[Array, float]:
    found = _along(values, point, np.array([index]), np.array([step]))[:, 0]
    blind = blind_growth(step, point.x[index])
    factor = step_factor(values.target(point), values.noise(point), found[0], found[1], blind)
    return found, max(float(factor), narrowest / step)
