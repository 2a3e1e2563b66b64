"""What noise in the function does to an optimum and its errors."""

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from downslope._checks import Array
from downslope.derivatives.vectors import irregular, largest
from downslope.descent.problem.noise import fourth_differences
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
# Over a standard error, the curvature should be within this share of what the differences showed.
# At each halving of that distance, a smooth function's miss shrinks by a factor between these.
_AS_EXPECTED, _SMOOTH_SHRINKAGE, _HALVINGS = 0.02, (2.5, 20.0), 5
# A jump is sought by halving a stretch of 9 points this often. It keeps this share of its fourth
# difference over the last three halvings, which leave ⅛ of a kink's.
_ZOOMS, _KEPT = 5, 0.4
_JUMP_SIZES = (1e-4, 30.0)  # of that difference, in standard errors; a larger one is a pole's


def past_hidden_noise(criterion: Criterion, found: Optimum) -> Optimum:
    """A tread of hidden rounding looks level, so search again with wide steps if there is any."""
    information = found.information
    if not (information and information.undetermined.any()):
        return found
    criterion.noise_floor = criterion.coarse_noise(found.x)
    if criterion.noise_floor:
        again = criterion.optimize(found.x)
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
    has_level = information.undetermined.any()
    is_coarse = criterion.resolution(found) >= _DROWNED * criterion.spread(found)[1]
    is_spoilt = (
        (criterion.noise_floor and is_coarse)
        or is_jagged(criterion, found, information.axes)
        or _has_faint_jumps(criterion, found, information.axes)
    )
    if has_level and (is_suspect or is_spoilt):
        floor, trend = criterion.noise_floor, smoothed(criterion, found._replace(information=None))
        still = criterion.undetermined_and_at_bound(trend or found)[0]
        if trend and (information.undetermined & ~still).any():
            return trend
        criterion.noise_floor = floor
    if not is_spoilt:
        return found
    if trend := smoothed(criterion, found):
        return trend
    unknown = np.full((count - int(information.at_bound.sum()), count), math.nan)
    none = np.zeros(count, bool)
    return found._replace(information=Information(unknown, unknown[:0], none, information.at_bound))


def is_jagged(criterion: Criterion, found: Optimum, axes: Array) -> bool:
    """Between two jumps of an adaptive solver, a smooth dip can show far too much curvature."""
    if not (len(axes) and criterion.is_beyond_rounding(found)):
        return False
    (multiple, rise), sizes = criterion.spread(found), criterion.sizes(found.x)
    move = multiple * max(axes, key=lambda axis: largest(axis / sizes))
    if not _is_local(criterion, found, move):
        return False
    values = np.array([criterion.value(found.x + offset * move) for offset in _OFFSETS])
    fine, coarse = (largest(np.diff(part, _ORDER)) for part in (values, values[::2]))
    return _JAGGED < fine / (rise * _NOISE_GAIN) < math.inf and coarse < _JAGGED_GROWTH * fine


def _has_faint_jumps(criterion: Criterion, found: Optimum, axes: Array) -> bool:
    """Jumps too small to see in the values can still add up to a slope that differences miss."""
    if not len(axes):
        return False
    weights = irregular(len(axes))
    move = criterion.spread(found)[0] / math.hypot(*weights) * weights.dot(axes)

    def miss(share: float) -> float:
        return abs(criterion.curvature(found, share * move) / share**2 - 1)

    if not (_is_local(criterion, found, move) and _AS_EXPECTED < (wide := miss(1)) < math.inf):
        return False
    for halvings in range(1, _HALVINGS + 1):
        if (narrow := miss(0.5**halvings)) < _AS_EXPECTED / 2:
            if _SMOOTH_SHRINKAGE[0] * narrow < wide < _SMOOTH_SHRINKAGE[1] * narrow:
                return False
            break
        wide = narrow
    return _has_jump(cache(lambda offset: criterion.standardized(found, found.x + offset * move)))


def _has_jump(f: Callable[[float], Array | float]) -> bool:
    """Close in on the largest fourth difference between −1 and 1, and see whether it lasts."""
    start, spacing, sizes = -1.0, 0.25, []
    for _ in range(_ZOOMS + 1):
        differences = fourth_differences([f(start + k * spacing) for k in range(9)])
        sizes.append(differences.max())
        start, spacing = start + int(differences.argmax()) * spacing, spacing / 2
        if not _JUMP_SIZES[0] < sizes[-1] < _JUMP_SIZES[1]:
            return False
    return bool(sizes[-1] > _KEPT * sizes[-4])


def _is_local(criterion: Criterion, found: Optimum, move: Array) -> bool:
    """Whether a move of one standard error is short, and yet changes the value."""
    is_seen = criterion.spread(found)[1] > criterion.resolution(found)
    return is_seen and 0 < largest(move / criterion.sizes(found.x)) < _LOCAL
