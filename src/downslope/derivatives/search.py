"""The adaptive search for one derivative: scout, narrow, widen, and judge what was found.

Most functions stop after the first fit, because the scouted step is already good.
"""

import math
from typing import NamedTuple

from downslope.derivatives.estimate import JUMP, KINK, OK, UNRELIABLE
from downslope.derivatives.fits import Fit
from downslope.derivatives.line import Line, Sampling
from downslope.derivatives.narrowing import narrow
from downslope.derivatives.precision import DOUBLE, EXPLAINED
from downslope.derivatives.scouting import scout
from downslope.derivatives.singularities import find_singularity
from downslope.derivatives.staircases import look_past_rounding
from downslope.derivatives.stencils import standard
from downslope.derivatives.survey import Survey
from downslope.derivatives.widening import average_more, step_aside, widen


class Outcome(NamedTuple):
    """An entry of `Slopes`, and the noise that rounding of the value or argument cannot explain."""

    value: float
    error: float
    status: int
    step: float
    steepness: float
    hidden_noise: float = 0.0


def _outcome(line: Line, fit: Fit) -> Outcome:
    # In sin(x + 0.3) at a large x, the sum is rounded alike at every node. No residual shows it,
    # and the fit describes a point next to x. Narrow features come from x − c, which is exact.
    error = fit.error + (fit.drift(line.grid(0.0) / 2) if fit.step > 1e-4 else 0.0)
    if math.isfinite(fit.value + error):
        is_hidden = fit.noise > EXPLAINED * max(fit.rounding, line.argument_rounding(fit))
        # A smaller residual may be truncation that was accepted as harmless.
        hidden_noise = fit.noise if is_hidden and fit.noise > 1e-10 * fit.variation else 0.0
        return Outcome(fit.value, error, OK, fit.step, fit.steepness, hidden_noise)
    return Outcome(fit.value, math.inf, UNRELIABLE, fit.step, fit.steepness)


def search(line: Line, tolerance: float = 0.0) -> Sampling[Outcome]:
    step, side = yield from scout(line)
    if 0 < line.room < step and not side:
        step = line.room / 1.5
    survey = Survey(line, standard(side), tolerance)
    best = yield from narrow(survey, step)
    if best is None:
        return Outcome(math.nan, math.inf, UNRELIABLE, step, math.nan)
    if survey.is_accurate(best):
        if len(survey.fits) == 1 and best.variation:
            return _outcome(line, best)
    elif singular := _singular_outcome(survey, best):
        return singular
    best = yield from look_past_rounding(survey, best)
    best = yield from widen(survey, best, survey.shape)
    best = yield from look_past_rounding(survey, best)
    if survey.is_accurate(best):
        return _outcome(line, best)
    return _singular_outcome(survey, best) or (yield from _best_effort(survey, best))


def glance(line: Line, tolerance: float) -> Sampling[Outcome | None]:
    """A cheap estimate from a short step, which crosses few kinks; None if the line is not plain.

    It looks for no staircase or singularity, so it can confirm an expected value but not refute it.
    """
    survey = Survey(line, standard(), tolerance)
    for step in (line.scout_step, line.scout_step / 16, line.scout_step / 256):
        fit = yield from survey.fit(survey.shape, step)
        if fit and fit.variation and (survey.is_accurate(fit) or survey.is_clean(fit)):
            # Each wider fit risks a kink, so only a large gain is worth its cost.
            if fit.error > 10 * tolerance:
                fit = yield from widen(survey, fit, survey.shape)
            return _outcome(line, fit)
    return None


def _best_effort(survey: Survey, best: Fit) -> Sampling[Outcome]:
    """The goal is out of reach with the main stencil, so try the others."""
    line = survey.line
    if best.variation and not survey.shape.side:
        sides = yield from step_aside(survey, best)
        if len(sides) == 2 and not sides[0].agrees_with(sides[1]):
            first, second = sides
            error = abs(first.value - second.value) / 2 + first.error + second.error
            return Outcome((first.value + second.value) / 2, error, KINK, best.step, best.steepness)
        best = sides[0] if sides else (yield from average_more(survey, best))
    is_large = best.noise > max(EXPLAINED * best.rounding, abs(line.centre) / 100)
    if is_large and best.error > 0.5 * best.steepness:
        # No step showed a shape: the function may be noise, or faster than float64 can follow.
        return _outcome(line, best)._replace(error=math.inf, status=UNRELIABLE)
    return _outcome(line, best)


def _singular_outcome(survey: Survey, best: Fit) -> Outcome | None:
    line = survey.line
    found = find_singularity(survey.fits, best.noise, 8 * DOUBLE * line.scale)
    if found is None:
        return None
    power, fit = found
    if power > line.order:
        # Like |x|^1.5 at 0: the derivative exists, and narrower steps approach it.
        return _outcome(line, min(best, fit, key=lambda fit: fit.error))
    if power == 0:
        return _outcome(line, fit)._replace(value=math.nan, error=math.inf, status=JUMP)
    if power not in (1, 2) or survey.shape.side:
        return _outcome(line, fit)._replace(error=math.inf, status=UNRELIABLE)
    if power < line.order:
        return _outcome(line, fit)._replace(value=math.nan, error=math.inf, status=KINK)
    return _outcome(line, fit)._replace(status=KINK)
