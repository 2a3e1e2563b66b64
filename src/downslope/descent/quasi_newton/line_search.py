"""How far to go along a direction, which bends to follow any bound that it meets."""

import math
from typing import Protocol

import numpy as np

from downslope._checks import Array
from downslope.derivatives.vectors import largest
from downslope.descent.problem.box import Box
from downslope.descent.problem.objective import Point

_TRIALS = 60  # enough to reach across the range of float64
_WOLFE_C1, _WOLFE_C2 = 1e-4, 0.9  # the usual values for quasi-Newton directions
# A first step is this share of x, but at most 0.1; and at least this share, to survive rounding.
_CAUTIOUS, _LEAST_CAUTIOUS = 0.1, 1e-8
# Modest strides stay in this valley; after this many, they double each time to reach any scale.
_STRIDE, _MODEST_STRIDES = 4, 12
_STRIDE_BELOW_ROUNDING = 16  # when the step did not even change x
_PINNED = 1e-3  # the relative width of a bracket that is not worth narrowing
# Shares of a step that went too far: the next try if f was not finite, and the usual limits.
_BLIND_SHARE, _LEAST_SHARE, _MOST_SHARE = 0.2, 0.1, 0.5
# Beside a wall as steep as an exponential's, the parabola's foot is far too close.
_WALL_FOOT, _WALL_SHARE = 1e-4, 0.02
_LEAST_SECANT_SHARE = 0.01
_PAST_THE_BOUND = 1 + 1e-12  # so that rounding cannot leave x just short of it


class Searchable(Protocol):
    box: Box

    def value(self, x: Array) -> float: ...

    def point(self, x: Array, value: float) -> Point: ...


def cautious_step(point: Point, box: Box) -> Array:
    """A short step down the gradient, for when nothing is known about the curvature."""
    size, gradient = largest(point.x), box.projected(point.x, point.gradient)
    length = max(_CAUTIOUS * min(size, 1.0), _LEAST_CAUTIOUS * size) or _CAUTIOUS
    return gradient / largest(gradient) * -length


def line_search(
    objective: Searchable, start: Point, step: Array, noise: float, trials: int = _TRIALS
) -> Point | None:
    """A point along `step` that meets Wolfe's conditions, else any lower one, else None.

    Where f changes by no more than its `noise`, the slope alone decides, so that a large constant
    added to f does not stop the descent.
    """
    box = objective.box
    step = box.feasible(start.x, step)
    first_slope = float(start.gradient.dot(step))
    if not -math.inf < first_slope < 0:
        return None
    corner = box.reach(start.x, step) * _PAST_THE_BOUND
    near, near_at, near_slope = start, 0.0, first_slope
    far_at, at = math.inf, 1.0
    for attempt in range(trials):
        # Backing off past the first bound would only creep towards it, so that point gets a try.
        if at < corner < far_at < math.inf:
            at = corner
        x = box.clip(start.x + at * step)
        value, slope = math.nan, math.nan
        if not np.count_nonzero(x != near.x):
            if far_at < math.inf:
                break
            at *= _STRIDE_BELOW_ROUNDING
            continue
        if np.isfinite(x).all():
            value = objective.value(x)
        level = abs(value - start.value) <= noise
        linear = at * first_slope if at <= corner else min(start.gradient @ (x - start.x), 0.0)
        wanted = min(start.value + _WOLFE_C1 * linear, near.value + noise)
        if math.isfinite(value) and (level or value < wanted):
            trial = objective.point(x, value)
            slope = float(trial.gradient.dot(box.feasible(x, step)))

        if not math.isfinite(slope):
            far_at = at
            at = near_at + (at - near_at) * _share(value - near.value, near_slope * (at - near_at))
        elif at == corner:
            return trial
        elif level and slope > -_WOLFE_C2 * first_slope:
            far_at = at
            share = max(near_slope / (near_slope - slope), _LEAST_SECANT_SHARE)
            at = near_at + (at - near_at) * share
        elif slope >= _WOLFE_C2 * first_slope:
            return trial
        else:
            near, near_at, near_slope = trial, at, slope
            at = min(at * _STRIDE * 2 ** max(attempt - _MODEST_STRIDES, 0), (at + far_at) / 2)
        if far_at - near_at < _PINNED * near_at:
            break
    return near if near.value < start.value - noise else None


def _share(rise: float, linear_change: float) -> float:
    """How much of a step that went too far to try next: the foot of the fitted parabola."""
    if not math.isfinite(rise) or rise <= linear_change:
        return _BLIND_SHARE
    foot = -linear_change / (2 * (rise - linear_change))
    return min(max(foot, _LEAST_SHARE if foot > _WALL_FOOT else _WALL_SHARE), _MOST_SHARE)
