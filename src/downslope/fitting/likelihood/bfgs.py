"""Steps from a dense estimate of the Hessian.

A likelihood has few parameters and costly gradients, so unlike in `minimize` the whole matrix is
kept, and it starts from measured curvature.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dposv

from downslope._checks import Array
from downslope.derivatives.vectors import largest
from downslope.descent.problem.box import Box
from downslope.descent.problem.objective import Point
from downslope.descent.quasi_newton.line_search import line_search
from downslope.fitting.likelihood.gradient import LikelihoodGradient

_STEPS, _STEPS_EACH = 30, 5  # for each variable; then a measured Hessian helps more
# The first steps know little, so they go at most halfway to a bound: a mixture's weight that lands
# on 0 never comes back.
_WARY_STEPS = 4
# No step moves a variable by more than this share of its size, which is irregular so that none
# lands on a singular 0; or, from 0, by more than this many standard errors.
_LONGEST_MOVE, _ERRORS_FROM_ZERO = 0.87, 30
_TRIALS = 12  # in a line search, whose first step is already within the variables' sizes
# A step that gains under this share of its promise, and less than this, may have met a jump.
_LET_DOWN, _SMALL_GAIN = 0.05, 0.5
_LEAST_CURVATURE = 0.01  # one update leaves this share of the curvature along its step, at least
_RIDGE = 1e-15  # on a unit diagonal, so that a level direction leaves the matrix positive


class BfgsEnd(NamedTuple):
    point: Point
    hessian: Array
    is_settled: bool


def bfgs(
    slopes: LikelihoodGradient, point: Point, hessian: Array | None, least_gain: float
) -> BfgsEnd:
    """Descend until little is left to gain, or the steps disappoint, or many were taken.

    Differences are forward ones until a step disappoints, unless the function is noisy.
    """
    wary, is_settled = _WARY_STEPS if hessian is None else 0, False
    if hessian is None:
        guess = np.maximum(-slopes.diagonal, np.abs(point.gradient) / slopes.sizes(point.x))
        hessian = np.diag(np.where(slopes.diagonal > 0, slopes.diagonal, guess))
    is_forward = slopes.is_plain(point.value)
    for count in range(_STEPS + _STEPS_EACH * len(point.x)):
        step = _newton_step(hessian, point, slopes.box, slopes.free)
        if -float(point.gradient.dot(step)) / 2 <= max(least_gain, slopes.noise(point.value)):
            is_settled = True
            break
        slopes.forward = hessian.diagonal() if is_forward else None
        step = _limited(slopes, point.x, step, count < wary)
        reached = line_search(slopes, point, step, 0.0, _TRIALS)
        gain, promise = 0.0, -float(point.gradient.dot(step))
        if reached is not None and reached.value < point.value:
            hessian = _updated(hessian, reached.x - point.x, reached.gradient - point.gradient)
            gain, point = point.value - reached.value, reached
        is_let_down = not gain or (gain < min(_LET_DOWN * promise, _SMALL_GAIN) and count >= wary)
        if is_let_down and ((not gain and not is_forward) or slopes.is_rough(point)):
            break
        if is_let_down and is_forward:
            is_forward, slopes.forward = False, None
            point = slopes.central(point.x, point.value, tune=True)
    slopes.end_forward(point.value)
    return BfgsEnd(point, hessian, is_settled)


def _limited(slopes: LikelihoodGradient, x: Array, step: Array, wary: bool) -> Array:
    reach = _LONGEST_MOVE * slopes.sizes(x)
    if np.count_nonzero(x) < len(x):
        errors = np.where((x == 0) & (slopes.diagonal > 0), 1 / np.sqrt(slopes.diagonal), 0.0)
        reach = np.maximum(reach, _ERRORS_FROM_ZERO * errors)
    if not wary:
        return step / max(1.0, largest(step / reach))
    lowest, highest = (
        np.maximum(slopes.box.lower - x, -reach),
        np.minimum(slopes.box.upper - x, reach),
    )
    return np.asarray(np.minimum(np.maximum(step, lowest / 2), highest / 2))


def _newton_step(hessian: Array, point: Point, box: Box, free: Array) -> Array:
    """The Newton step among the variables that no bound holds."""
    is_on_bound = box.is_bounded and np.count_nonzero(box.touches(point.x))
    if not is_on_bound and np.count_nonzero(free) == len(free):
        _, step, failed = dposv(hessian, -point.gradient)
        if not failed and math.isfinite(step.dot(step)):
            return np.asarray(step)
    moving = free & (hessian.diagonal() > 0)
    if is_on_bound:
        moving &= ~box.blocks(point.x, -point.gradient)
    while True:
        units = np.where(moving, hessian.diagonal() ** -0.5, 0.0)
        matrix, pulls = hessian * units * units[:, None], -point.gradient * units
        matrix.flat[:: len(free) + 1] = 1 + _RIDGE * len(free)
        _, step, failed = dposv(matrix, pulls)
        if not math.isfinite(pulls.dot(step) + matrix.sum()):
            return np.full(len(free), math.nan)
        step = (np.linalg.lstsq(matrix, pulls)[0] if failed else step) * units
        if not (is_on_bound and (blocked := box.blocks(point.x, step)).any()):
            return np.asarray(step)
        moving &= ~blocked


def _updated(hessian: Array, step: Array, change: Array) -> Array:
    """The BFGS update, with Powell's damping to keep the Hessian positive."""
    predicted = hessian.dot(step)
    expected, found = step.dot(predicted), step.dot(change)
    if found < _LEAST_CURVATURE * expected:
        share = (1 - _LEAST_CURVATURE) * expected / (expected - found)
        change, found = share * change + (1 - share) * predicted, _LEAST_CURVATURE * expected
    updated = (
        hessian + change[:, None] * (change / found) - predicted[:, None] * (predicted / expected)
    )
    return updated if np.isfinite(updated).all() else hessian
