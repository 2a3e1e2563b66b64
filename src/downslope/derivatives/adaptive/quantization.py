"""Seeing through rounding that the function's values do not reveal.

A function with float32 parts, or with cancellation such as exp(x) − 1 − x, is a fine staircase.
A step that fits on one tread gives a perfect fit with the wrong slope. The sign of it is that
wider fits are noisy, and that the function leaves the tread by a jump; a narrow feature or a
kink leaves it continuously.
"""

import math

from downslope.derivatives.adaptive.polynomial import PolynomialFit
from downslope.derivatives.adaptive.sampler import LineSampler, Sampling
from downslope.derivatives.adaptive.singularities import show_lone_jump
from downslope.derivatives.adaptive.trials import MAX_ITERATIONS, StepTrials
from downslope.derivatives.adaptive.widening import widen

_UNIFORM_DEVIATION = 1 / math.sqrt(12)  # of the rounding to treads of height 1
# The trend must have a relative error below these: if it confirms the tread, and to overrule it.
_CONFIRMING, _OVERRULING = 0.1, 0.5
# Treads wider than this, or than this share of x, are the function itself, like those of floor(x).
_WIDEST_TREAD, _WIDEST_RELATIVE_TREAD = 0.01, 1e-6
# Over an interval of this ratio, a continuous function has no room to rise by half the level.
_PINNED = 1.001


def see_past_quantization(trials: StepTrials, fine: PolynomialFit) -> Sampling[PolynomialFit]:
    """Return a fit to the staircase's trend if `fine` lies on one tread, or else `fine`."""
    line = trials.line
    noisy = [fit for fit in trials.failures_above(fine) if fit.shows_noise]
    if not noisy or noisy[0] is trials.traced:
        return fine
    start = trials.traced = noisy[0]
    if show_lone_jump(noisy, start.noise, line.scale):
        return fine
    if not line.is_below_resolution(fine.step):
        height = yield from _jump_height(line, fine, start.residual / 4)
        if not height:
            return fine
        start.noise = max(start.noise, height * _UNIFORM_DEVIATION)
    every_fit = trials.fits
    trials.fits = [fit for fit in every_fit if fit.step >= start.step]
    trend = yield from widen(trials, start, trials.shape)
    trend = yield from see_past_quantization(trials, trend)  # Staircases may stand on each other.
    if _is_better(line, trend, fine) and not show_lone_jump(trials.fits, start.noise, line.scale):
        return trend
    trials.fits, trials.traced = every_fit, start
    return fine


def _is_better(line: LineSampler, trend: PolynomialFit, fine: PolynomialFit) -> bool:
    if trend.agrees_with(fine):
        return trend.error < min(fine.error, _CONFIRMING * trend.steepness)
    tread = trend.noise / abs(trend.taylor[1] / trend.step - fine.taylor[1] / fine.step or math.inf)
    widest = max(_WIDEST_TREAD, _WIDEST_RELATIVE_TREAD * abs(line.origin))
    return tread < widest and trend.error < _OVERRULING * trend.steepness


def _jump_height(line: LineSampler, fine: PolynomialFit, level: float) -> Sampling[float]:
    """Bisect to where the function gets `level` away from the tangent; 0 if it does so smoothly."""

    def gap(point: float) -> float:
        change = line.known.get(point, math.nan) - line.centre
        return change - fine.taylor[1] * ((point - line.origin) / fine.step)

    departures = [point for point in line.known if abs(gap(point)) > level]
    if not departures:
        return 0.0
    closest = min(departures, key=lambda point: abs(point - line.origin))
    far, far_gap = closest - line.origin, gap(closest)
    near, near_gap = math.copysign(min(fine.step, abs(far) / 2), far), 0.0
    for _ in range(MAX_ITERATIONS):
        if abs(far) <= _PINNED * abs(near) or abs(far_gap - near_gap) < level / 2:
            break
        middle = math.copysign(math.sqrt(abs(near)) * math.sqrt(abs(far)), far)
        points = line.place([middle])
        yield from line.changes(points)
        found = gap(points[0])
        if abs(found) > level:
            far, far_gap = middle, found
        else:
            near, near_gap = middle, found
    height = abs(far_gap - near_gap)
    return height if height >= level / 2 else 0.0
