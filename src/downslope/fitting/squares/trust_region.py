"""The Levenberg–Marquardt search, which brings a sum of squares close to its minimum."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from downslope._checks import Array
from downslope.derivatives.vectors import norm
from downslope.fitting.kernels.trust import is_poor, next_radius
from downslope.fitting.squares.linear_model import LinearModel
from downslope.problem.box import Box
from downslope.problem.values import Sample

_STALLED = 1e-9  # a damped step that changes the cost or the variables by this share is the last
# A full step is trusted to cut the distance as the one before did, but to no less than this share.
FASTEST_RATE = 0.01
_SEEN_IN_COST = 5  # times the goal; the rounding of the cost would hide a shorter step
# A step leaves this share of the way to a bound, since a height that lands on 0 takes the effect of
# other variables with it. The share is squared for as long as the steps keep being cut short.
_SHORT_OF_BOUND = 0.1


class Approach(NamedTuple):
    """Where a search ended.

    Attributes:
        last_gain: The length of the residuals that its last step removed, if that was a full one.
        is_close: Whether it met its goal, rather than stalling or running out of trials.
    """

    found: Sample
    last_gain: float = 0.0
    is_close: bool = False


def levenberg_marquardt(
    cost: Callable[[Array], float],
    box: Box,
    linearize: Callable[[Array], LinearModel],
    start: Sample,
    free: Array,
    scales: Array,
    *,
    by_columns: bool,
    goal: Callable[[float], float],
    trials: int,
) -> Approach:
    """Descend until one more step should leave only `goal(cost)` of the residuals to remove.

    Steps are measured in `scales`, or `by_columns` in the largest effect that each variable had.
    """
    here, model = start, linearize(start.x)
    radius = math.sqrt(np.count_nonzero(free))
    if by_columns:
        radius, scales = norm((scales / model.units)[free]), model.units
    least_radius, last_gain, short = _STALLED * radius, 0.0, _SHORT_OF_BOUND
    for _ in range(trials):
        move, is_damped = model.damped_step(free, scales, radius, 1 - short)
        promise, enough = model.fall(move), _SEEN_IN_COST * goal(here.value)
        is_cut = box.is_bounded and not box.holds(here.x + move * ((1 + _STALLED) / (1 - short)))
        if is_cut and promise <= 0:  # the damping changes with each bound, which can lead uphill
            radius = next_radius(radius, radius, 0.0, 0.0)
            continue
        if not 2 * promise > enough * enough:
            return Approach(here, last_gain, not is_damped)
        x, length = box.clip(here.x + move), norm(move / scales)
        fall = here.value - (value := cost(x))
        radius = next_radius(radius, length, fall, promise)
        if fall > 0:
            gain = 0.0 if is_damped or is_cut else math.sqrt(2 * promise)
            rate = min(gain / last_gain, 1.0) if last_gain else 1.0
            here, last_gain = Sample(x, value), gain
            left = gain * rate * max(rate, FASTEST_RATE)  # after this step and one more
            is_stalled = not (gain or is_poor(fall, promise)) and fall < _STALLED * value
            if is_stalled or 0 < left <= goal(value):
                return Approach(here, last_gain, not is_stalled)
            short = short * short if is_cut else _SHORT_OF_BOUND
            model = linearize(x)
            scales = np.minimum(scales, model.units) if by_columns else scales
        if radius < least_radius:
            break
    return Approach(here, last_gain)
