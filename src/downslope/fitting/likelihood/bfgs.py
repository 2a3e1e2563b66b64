"""Steps from a dense estimate of the Hessian.

A likelihood has few parameters and costly gradients, so unlike in `minimize` the whole matrix is
kept, and it starts from measured curvature.
"""

import math

import numpy as np

from downslope._checks import Array
from downslope.descent.problem.box import Box
from downslope.descent.problem.objective import Point

_LEAST_CURVATURE = 0.01  # one update leaves this share of the curvature along its step, at least


def newton_step(hessian: Array, point: Point, box: Box, free: Array) -> Array:
    """The Newton step among the variables that no bound holds."""
    moving, step = free & (hessian.diagonal() > 0), np.zeros(len(free))
    is_on_bound = box.is_bounded and box.touches(point.x).any()
    if is_on_bound:
        moving &= ~box.blocks(point.x, -point.gradient)
    while moving.any() and np.isfinite(point.gradient).all():
        units = np.sqrt(hessian.diagonal()[moving])
        block = hessian[moving][:, moving] / units / units[:, None]
        step[:] = 0
        if not np.isfinite(block).all():
            return step + math.nan
        step[moving] = np.linalg.lstsq(block, -point.gradient[moving] / units)[0] / units
        if not (is_on_bound and (blocked := box.blocks(point.x, step)).any()):
            break
        moving &= ~blocked
    return step


def bfgs_update(hessian: Array, step: Array, change: Array) -> Array:
    """The BFGS update, with Powell's damping to keep the Hessian positive."""
    predicted = hessian @ step
    expected, found = float(step @ predicted), float(step @ change)
    if found < _LEAST_CURVATURE * expected:
        share = (1 - _LEAST_CURVATURE) * expected / (expected - found)
        change, found = share * change + (1 - share) * predicted, _LEAST_CURVATURE * expected
    updated = (
        hessian + change[:, None] * (change / found) - predicted[:, None] * (predicted / expected)
    )
    return updated if np.isfinite(updated).all() else hessian
