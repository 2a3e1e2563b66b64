"""Seeing through rounding that the function's values do not reveal.

A function with float32 parts, or with cancellation such as exp(x) − 1 − x, is a fine staircase.
A step that fits on one tread gives a perfect fit with the wrong slope. The sign of it is that
wider fits are noisy, and that the function leaves the tread by a jump; a narrow feature or a
kink leaves it continuously.
"""

import math

from downslope.derivatives.fits import Fit
from downslope.derivatives.line import Line, Sampling
from downslope.derivatives.singularities import show_lone_jump
from downslope.derivatives.survey import MOST_TURNS, Survey
from downslope.derivatives.widening import widen


def look_past_rounding(survey: Survey, fine: Fit) -> Sampling[Fit]:
    """Return a fit to the staircase's trend if `fine` lies on one tread, or else `fine`."""
    line = survey.line
    noisy = [fit for fit in survey.failures_above(fine) if fit.shows_noise]
    if not noisy or noisy[0] is survey.traced:
        return fine
    start = survey.traced = noisy[0]
    if show_lone_jump(noisy, start.noise, line.scale):
        return fine
    if not line.is_hairline(fine.step):
        height = yield from _jump_height(line, fine, start.residual / 4)
        if not height:
            return fine
        start.noise = max(start.noise, height / math.sqrt(12))
    every_fit = survey.fits
    survey.fits = [fit for fit in every_fit if fit.step >= start.step]
    trend = yield from widen(survey, start, survey.shape)
    trend = yield from look_past_rounding(survey, trend)  # Staircases may stand on each other.
    if _is_better(line, trend, fine) and not show_lone_jump(survey.fits, start.noise, line.scale):
        return trend
    survey.fits, survey.traced = every_fit, start
    return fine


def _is_better(line: Line, trend: Fit, fine: Fit) -> bool:
    if trend.agrees_with(fine):
        return trend.error < min(fine.error, 0.1 * trend.steepness)
    # Wide treads, like those of floor(x), are the function itself.
    tread = trend.noise / abs(trend.taylor[1] / trend.step - fine.taylor[1] / fine.step or math.inf)
    return tread < max(0.01, 1e-6 * abs(line.origin)) and trend.error < 0.5 * trend.steepness


def _jump_height(line: Line, fine: Fit, level: float) -> Sampling[float]:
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
    for _ in range(MOST_TURNS):
        if abs(far) <= 1.001 * abs(near) or abs(far_gap - near_gap) < level / 2:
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
