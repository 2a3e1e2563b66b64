"""What noise in the function does to an optimum and its errors."""

import math

import numpy as np

from downslope._checks import Array
from downslope.descent.problem.objective import largest
from downslope.fitting.criterion import Criterion, Information, Optimum
from downslope.fitting.smoothing import smoothed

# Jumps are sought at these multiples of the longest standard error, if that is under this share of
# the variables' sizes.
_OFFSETS, _LOCAL = np.linspace(-3, 3, 13), 0.2
_ORDER, _NOISE_GAIN = 6, math.sqrt(924)  # of the differences that measure them
# At twice the spacing, those of a smooth function grow 64 times, and those of jumps less than this.
_JAGGED_GROWTH = 8.0
# Shares of the rise over a standard error that spoil differences: for such jumps, and for the
# resolution, which is about ten times the noise.
_JAGGED, _DROWNED = 0.05, 1.0
# A function with no more noise than rounding is suspected only if that rise is off by this share.
# Its jumps must then lie between these shares, unlike a pole's, and grow less than kinks would.
_AS_EXPECTED, _PLAIN_JUMPS, _JUMP_GROWTH = 0.1, (0.03, 1.0), 1.5


def past_hidden_noise(criterion: Criterion, found: Optimum) -> Optimum:
    """A tread of hidden rounding looks level, so search again with wide steps if there is any."""
    information = found.information
    if not (information and information.undetermined.any()):
        return found
    criterion.noise_floor = criterion.coarse_noise(found.x)
    if criterion.noise_floor:
        again = criterion.optimize(found.x, np.ones(len(found.x), bool))
        if again.information and len(again.information.axes) > len(information.axes):
            return again
    criterion.noise_floor = 0.0
    return found


def through_jumps(criterion: Criterion, found: Optimum) -> Optimum:
    """Where jumps spoil the differences, take the errors from the trend, or else give none."""
    information, count = found.information, len(found.x)
    if not information or information.is_smoothed or np.isnan(information.axes).any():
        return found
    # Jumps can make any direction look level. In a valley that is level, though, second differences
    # on a wide surface could take its bend for curvature.
    is_suspect = criterion.is_noisy() or (
        criterion.is_beyond_rounding(found)
        and not (criterion.takes_second_differences and len(information.axes))
    )
    is_blind, floor = is_suspect and information.undetermined.any(), criterion.noise_floor
    if is_blind and (trend := smoothed(criterion, found._replace(information=None))):
        if trend.information and (information.undetermined & ~trend.information.undetermined).any():
            return trend
        criterion.noise_floor = floor
    is_coarse = criterion.resolution(found) >= _DROWNED * criterion.spread(found)[1]
    if not ((criterion.noise_floor and is_coarse) or is_jagged(criterion, found, information.axes)):
        return found
    if trend := smoothed(criterion, found):
        return trend
    unknown = np.full((count - int(information.at_bound.sum()), count), math.nan)
    none = np.zeros(count, bool)
    return found._replace(information=Information(unknown, unknown[:0], none, information.at_bound))


def is_jagged(criterion: Criterion, found: Optimum, axes: Array) -> bool:
    """Between two jumps of an adaptive solver, a smooth dip can show far too much curvature."""
    (multiple, rise), sizes = criterion.spread(found), criterion.sizes(found.x)
    move = multiple * max(axes, key=lambda axis: largest(axis / sizes), default=0 * sizes)
    if not (0 < largest(move / sizes) < _LOCAL and rise > criterion.resolution(found)):
        return False
    least, most, growth = _JAGGED, math.inf, _JAGGED_GROWTH
    if not criterion.is_beyond_rounding(found):
        if not criterion.takes_second_differences:
            return False
        mean = sum(criterion.value(found.x + way * move) for way in (1, -1)) / 2
        if abs(mean - found.value - rise) < _AS_EXPECTED * rise:
            return False
        least, most, growth = *_PLAIN_JUMPS, _JUMP_GROWTH
    values = np.array([criterion.value(found.x + offset * move) for offset in _OFFSETS])
    fine, coarse = (largest(np.diff(part, _ORDER)) for part in (values, values[::2]))
    return least < fine / (rise * _NOISE_GAIN) < most and coarse < growth * fine
