"""What noise in the function does to an optimum and its errors."""

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from downslope._checks import Array
from downslope.derivatives.vectors import irregular, largest, norm
from downslope.fitting.smoothing import Fit, smoothed
from downslope.problem.noise import deviations
from downslope.problem.values import PLAIN_ROUNDING
from downslope.verification.criterion import Information, Optimum

_OFFSETS = np.linspace(-3, 3, 13)  # where jumps are sought, in the longest standard error
_LOCAL = 0.2  # of the variables' sizes; over a longer error, the function's own bends would show
_ORDER = 6  # of the differences that measure jumps
# At twice the spacing, those of a smooth function grow 64 times, and those of jumps less than this.
_JAGGED_GROWTH = 8.0
_JAGGED = 0.05  # Jumps of this share of the rise over a standard error spoil differences.
_AS_EXPECTED = 0.02  # the share by which that rise may differ from what the differences showed
_HALVINGS = 5  # of the distance, while it differs by more
_SMOOTH_SHRINKAGE = (2.5, 20.0)  # what each does to that difference, for a smooth function
_ZOOMS = 5  # halvings of a stretch of 9 points, to close in on a jump
_KEPT = 0.4  # of its fourth difference over the last three; a kink keeps only ⅛
_JUMP_SIZES = (1e-5, 4.0)  # in standard errors: smaller is harmless, and larger is a pole


def through_jumps(fit: Fit, found: Optimum) -> Optimum:
    """Where jumps spoil the differences, take the errors from the trend, or else give none."""
    information, count = found.information, len(found.x)
    is_noisy = bool(found.is_noisy or found.floor)
    if not information:
        is_rough = is_noisy or _is_beyond_rounding(fit, found)
        # At a kink, residuals still have slopes on both sides, but a likelihood has no curvature.
        has_trend = is_rough or np.ndim(fit.result(found.x))
        is_stuck = found.kind in ("slope", "kink", "crawl")
        if not (is_stuck and has_trend and (trend := smoothed(fit, found))):
            return found
        is_better = is_rough or trend.value < found.value or trend.at_bound.any()
        return trend if is_better else trend._replace(x=found.x, value=found.value)
    is_spoilt = (
        (found.floor and found.resolution >= fit.spread(found.value)[1])
        or _is_jagged(fit, found, information.axes)
        or _has_faint_jumps(fit, found, information.axes)
    )
    # Jumps can make any direction look level.
    if information.undetermined.any() and (is_noisy or is_spoilt):
        trend = smoothed(fit, found._replace(information=None))
        if trend and (information.undetermined & ~trend.undetermined).any():
            return trend
    if not (is_spoilt and len(information.axes)):
        return found
    if trend := smoothed(fit, found):
        return trend
    unknown = np.full((count - int(information.at_bound.sum()), count), math.nan)
    none = np.zeros(count, bool)
    return found._replace(
        information=Information(unknown, unknown[:0], none, information.at_bound), suspects=none
    )


def _is_jagged(fit: Fit, found: Optimum, axes: Array) -> bool:
    """Between two jumps of an adaptive solver, a smooth dip can show far too much curvature."""
    (multiple, rise), sizes = fit.spread(found.value), fit.parameters.sizes(found.x)
    if not (len(axes) and _is_beyond_rounding(fit, found)):
        return False
    move = multiple * max(axes, key=lambda axis: largest(axis / sizes))
    if not _is_local(fit, found, move):
        return False
    values = np.array([fit.value(found.x + offset * move) for offset in _OFFSETS])
    fine, coarse = (deviations(part, _ORDER).max() for part in (values, values[::2]))
    return bool(_JAGGED < fine / rise < math.inf and coarse < _JAGGED_GROWTH * fine)


def _has_faint_jumps(fit: Fit, found: Optimum, axes: Array) -> bool:
    """Jumps too small to see in the values can still add up to a slope that differences miss."""
    if not len(axes):
        return False
    weights, multiple = irregular(len(axes)), fit.spread(found.value)[0]
    move = multiple / math.hypot(*weights) * weights.dot(axes)
    standardized = cache(lambda offset: fit.result(found.x + offset * move) / multiple)

    def miss(share: float) -> float:
        """By how much the squared length of this share of the move is off, in standard errors."""
        ahead, behind = standardized(share), standardized(-share)
        if np.ndim(ahead):
            square = np.square(norm(ahead - behind) / 2)
        else:
            square = ahead + behind - 2 * found.value
        return abs(float(square) / share**2 - 1)

    if not (_is_local(fit, found, move) and _AS_EXPECTED < (wide := miss(1)) < math.inf):
        return False
    for halvings in range(1, _HALVINGS + 1):
        if (narrow := miss(0.5**halvings)) < _AS_EXPECTED / 2:
            if _SMOOTH_SHRINKAGE[0] * narrow < wide < _SMOOTH_SHRINKAGE[1] * narrow:
                return False
            break
        wide = narrow
    return _has_jump(standardized)


def _has_jump(f: Callable[[float], Array | float]) -> bool:
    """Close in on the largest fourth difference between −1 and 1, and see whether it lasts."""
    start, spacing, sizes = -1.0, 0.25, []
    for _ in range(_ZOOMS + 1):
        differences = deviations([f(start + k * spacing) for k in range(9)], 4)
        sizes.append(differences.max())
        start, spacing = start + int(differences.argmax()) * spacing, spacing / 2
        if not _JUMP_SIZES[0] < sizes[-1] < _JUMP_SIZES[1]:
            return False
    return bool(sizes[-1] > _KEPT * sizes[-4])


def _is_beyond_rounding(fit: Fit, found: Optimum) -> bool:
    """Whether the measured noise is more than plain arithmetic leaves, as it is in a solver."""
    size = max(fit.spread(found.value)[0], norm(np.atleast_1d(fit.result(found.x))))
    return found.noise > PLAIN_ROUNDING * size


def _is_local(fit: Fit, found: Optimum, move: Array) -> bool:
    """Whether a move of one standard error is short, and yet changes the value."""
    is_seen = fit.spread(found.value)[1] > found.resolution
    return is_seen and 0 < largest(move / fit.parameters.sizes(found.x)) < _LOCAL
