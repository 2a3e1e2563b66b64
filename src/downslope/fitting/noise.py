"""What noise in the function does to an optimum and its errors."""

import math

import numpy as np

from downslope._checks import Array
from downslope.descent.problem.objective import largest
from downslope.fitting.criterion import Criterion, Information, Optimum

# Noise is sought if the rise over a standard error is off by this factor. That is tried only within
# this share of the variables' sizes.
_SURPRISE, _LOCAL = 1.5, 0.3
_DROWNED = 1.0  # the resolution over that rise; the noise itself is then about a tenth of it


def past_hidden_noise(criterion: Criterion, found: Optimum) -> Optimum:
    """Search again with wide steps, if what was found may be only a feature of the noise.

    A tread of hidden rounding looks level, and a dip between two jumps of an adaptive solver shows
    far too much curvature.
    """
    information = found.information
    if not information or not (
        information.undetermined.any() or _surprises(criterion, found, information.axes)
    ):
        return found
    criterion.noise_floor = criterion.coarse_noise(found.x)
    if criterion.noise_floor:
        again = criterion.optimize(found.x, np.ones(len(found.x), bool))
        if not information.undetermined.any() or (
            again.information and len(again.information.axes) > len(information.axes)
        ):
            return again
    criterion.noise_floor = 0.0
    return found


def _surprises(criterion: Criterion, found: Optimum, axes: Array) -> bool:
    """Is the rise over the longest standard error far from what the curvature predicts?"""
    (multiple, expected), sizes = criterion.spread(found), criterion.sizes(found.x)
    move = multiple * max(axes, key=lambda axis: largest(axis / sizes), default=0 * sizes)
    if not (0 < largest(move / sizes) < _LOCAL and expected > criterion.resolution(found)):
        return False
    rise = (criterion.value(found.x + move) + criterion.value(found.x - move)) / 2 - found.value
    return not expected / _SURPRISE < rise < expected * _SURPRISE


def unless_drowned(criterion: Criterion, found: Optimum) -> Optimum:
    """Noise as large as the rise over a standard error leaves an optimum, but no errors."""
    information, count = found.information, len(found.x)
    if not (information and criterion.noise_floor):
        return found
    if criterion.resolution(found) < _DROWNED * criterion.spread(found)[1]:
        return found
    unknown = np.full((count - int(information.at_bound.sum()), count), math.nan)
    return found._replace(
        information=Information(unknown, unknown[:0], np.zeros(count, bool), information.at_bound)
    )
