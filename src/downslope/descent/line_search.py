"""How far to go along a direction, which bends to follow any bound that it meets."""

import math

import numpy as np

from downslope._checks import Array
from downslope.derivatives.vectors import largest
from downslope.problem.objective import Objective
from downslope.problem.values import Point

_TRIALS = 60  # enough to reach across the range of float64
_FEW_RETREATS = 12  # A step from measured curvature has the right scale, so more only find jumps.
# Wolfe's conditions, with the usual values for quasi-Newton directions.
_WOLFE_C1 = 1e-4
_WOLFE_C2 = 0.9
_CAUTIOUS = 0.1  # A first step is this share of x, or of 1 if x is larger,
_LEAST_CAUTIOUS = 1e-8  # and at least this share of x, to survive its rounding.
_STRIDE = 4  # the factor for a step that was too short; a modest one stays in this valley
_MODEST_STRIDES = 12  # After these, the factor doubles each time to reach any scale.
_STRIDE_BELOW_ROUNDING = 16  # when the step did not even change x
_PINNED = 1e-3  # the relative width of a bracket that is not worth narrowing
# The next try, as a share of a step that went too far:
_BLIND_SHARE = 0.2  # if f was not finite
_LEAST_SHARE = 0.1
_MOST_SHARE = 0.5
_LEAST_SECANT_SHARE = 0.01  # if only the slopes can tell
_WALL_SHARE = 0.02  # the least beside a wall as steep as an exponential's,
_WALL = 1e-4  # where the parabola's minimum is nearer than this
_PAST_THE_BOUND = 1 + 1e-12  # so that rounding cannot leave x just short of it


def cautious_step(point: Point) -> Array:
    """A short step down the gradient, for when nothing is known about the curvature."""
    size, gradient = largest(point.x), point.box.projected(point.x, point.gradient)
    length = max(_CAUTIOUS * min(size, 1.0), _LEAST_CAUTIOUS * size) or _CAUTIOUS
    return gradient / largest(gradient) * -length


def line_search(objective: Objective, start: Point, step: Array) -> Point | None:
    """A point along `step` that meets Wolfe's conditions, else any lower one, else None.

    Where f changes by no more than its noise, an exact slope alone decides, so that a large
    constant added to f does not stop the descent.
    """
    noise = 0.0 if objective.numerical else objective.noise(start)
    box = start.box
    step = box.feasible(start.x, step)
    first_slope = float(start.gradient.dot(step))
    if not -math.inf < first_slope < 0:
        return None
    corner = box.reach(start.x, step) * _PAST_THE_BOUND
    near, near_at, near_slope = start, 0.0, first_slope
    far_at, at = math.inf, 1.0
    retreats = _FEW_RETREATS if start.diagonal.any() else _TRIALS
    for attempt in range(_TRIALS):
        if attempt >= retreats and far_at < math.inf:
            break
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
            trial = objective.point(start, x, value)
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
    """How much of a step that went too far to try next: the minimum of the fitted parabola."""
    if not math.isfinite(rise) or rise <= linear_change:
        return _BLIND_SHARE
    least = -linear_change / (2 * (rise - linear_change))
    return min(max(least, _LEAST_SHARE if least > _WALL else _WALL_SHARE), _MOST_SHARE)
