"""How far to go along a direction."""

import math

import numpy as np

from downslope._checks import Array
from downslope.descent.objective import Objective, Point, largest

_TRIALS = 60
_ENOUGH_FALL = 1e-4
_ENOUGH_FLATTENING = 0.9


def cautious_step(point: Point) -> Array:
    """A short step down the gradient, for when nothing is known about the curvature."""
    size = largest(point.x)
    length = max(0.1 * min(size, 1.0), 1e-8 * size) or 0.1
    return point.gradient / largest(point.gradient) * -length


def line_search(objective: Objective, start: Point, step: Array, noise: float) -> Point | None:
    """A point along `step` that meets Wolfe's conditions, else any lower one, else None.

    Where f changes by no more than its `noise`, the slope alone decides, so that a large constant
    added to f does not stop the descent.
    """
    first_slope = float(start.gradient @ step)
    if not -math.inf < first_slope < 0:
        return None
    near, near_at, near_slope = start, 0.0, first_slope
    far_at, at = math.inf, 1.0
    for attempt in range(_TRIALS):
        x = start.x + at * step
        value, slope = math.nan, math.nan
        if np.array_equal(x, near.x):
            if far_at < math.inf:
                break
            at *= 16
            continue
        if np.isfinite(x).all():
            value = objective.value(x)
        level = abs(value - start.value) <= noise
        wanted = min(start.value + _ENOUGH_FALL * at * first_slope, near.value + noise)
        if math.isfinite(value) and (level or value < wanted):
            trial = objective.point(x, value)
            slope = float(trial.gradient @ step)

        if not math.isfinite(slope):
            far_at = at
            at = near_at + (at - near_at) * _share(value - near.value, near_slope * (at - near_at))
        elif level and slope > -_ENOUGH_FLATTENING * first_slope:
            far_at = at
            at = near_at + (at - near_at) * max(near_slope / (near_slope - slope), 0.01)
        elif slope >= _ENOUGH_FLATTENING * first_slope:
            return trial
        else:
            near, near_at, near_slope = trial, at, slope
            # Modest strides stay in this valley; ever longer ones later reach any scale.
            at = min(at * 4 * 2 ** max(attempt - 12, 0), (at + far_at) / 2)
        if far_at - near_at < 1e-3 * near_at:
            break
    return near if near.value < start.value - noise else None


def _share(rise: float, linear_change: float) -> float:
    """How much of a step that went too far to try next: the foot of the fitted parabola."""
    if not math.isfinite(rise) or rise <= linear_change:
        return 0.2
    foot = -linear_change / (2 * (rise - linear_change))
    # Beside a wall as steep as an exponential's, the parabola's foot is far too close.
    return min(max(foot, 0.1 if foot > 1e-4 else 0.02), 0.5)
