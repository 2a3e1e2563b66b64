"""The adaptive search for one derivative: choose a step, narrow, widen, and judge what was found.

Most functions stop after the first fit, because the initial step is already good.
"""

import math
from typing import NamedTuple

from downslope.derivatives.adaptive.initial_step import initial_step
from downslope.derivatives.adaptive.narrowing import narrow
from downslope.derivatives.adaptive.polynomial import PolynomialFit
from downslope.derivatives.adaptive.quantization import see_past_quantization
from downslope.derivatives.adaptive.sampler import LineSampler, Sampling
from downslope.derivatives.adaptive.singularities import find_singularity
from downslope.derivatives.adaptive.stencils import DISTINCT, standard
from downslope.derivatives.adaptive.trials import StepTrials
from downslope.derivatives.adaptive.widening import denser_fit, one_sided_fits, widen
from downslope.derivatives.estimate import JUMP, KINK, OK, UNRELIABLE
from downslope.derivatives.precision import DOUBLE, EXPLAINED

# A step below this means a narrow feature, which comes from x − c, and that is exact.
_NARROW_FEATURE = 1e-4
# A residual below this share of the variation may be truncation that was accepted as harmless.
_HARMLESS = 1e-10
# A quick estimate tries steps this many times shorter than the pilot's, to get between kinks.
_QUICK_SHRINKS = (1, 16, 256)
# Each wider fit risks a kink, so a quick estimate widens only for a gain of this factor.
_WORTH_WIDENING = 10
# Noise above this share of the value, which also hides half the slope, leaves nothing to report.
_OVERWHELMING = 0.01


class SearchResult(NamedTuple):
    """An entry of `Derivatives`, and any noise beyond the rounding of the value and argument."""

    value: float
    error: float
    status: int
    step: float
    steepness: float
    hidden_noise: float = 0.0


def _result(line: LineSampler, fit: PolynomialFit) -> SearchResult:
    # In sin(x + 0.3) at a large x, the sum is rounded alike at every node. No residual shows it,
    # and the fit describes a point next to x.
    error = fit.error + (fit.drift(line.grid(0.0) / 2) if fit.step > _NARROW_FEATURE else 0.0)
    if math.isfinite(fit.value + error):
        is_hidden = fit.noise > EXPLAINED * max(fit.rounding, line.argument_rounding(fit))
        hidden_noise = fit.noise if is_hidden and fit.noise > _HARMLESS * fit.variation else 0.0
        return SearchResult(fit.value, error, OK, fit.step, fit.steepness, hidden_noise)
    return SearchResult(fit.value, math.inf, UNRELIABLE, fit.step, fit.steepness)


def search(line: LineSampler, tolerance: float = 0.0) -> Sampling[SearchResult]:
    step, side = yield from initial_step(line)
    if 0 < line.room < step and not side:
        step = line.room / DISTINCT
    trials = StepTrials(line, standard(side), tolerance)
    best = yield from narrow(trials, step)
    if best is None:
        return SearchResult(math.nan, math.inf, UNRELIABLE, step, math.nan)
    if trials.is_accurate(best):
        if len(trials.fits) == 1 and best.variation:
            return _result(line, best)
    elif singular := _singular_result(trials, best):
        return singular
    best = yield from see_past_quantization(trials, best)
    best = yield from widen(trials, best, trials.shape)
    best = yield from see_past_quantization(trials, best)
    if trials.is_accurate(best):
        return _result(line, best)
    return _singular_result(trials, best) or (yield from _best_effort(trials, best))


def quick_estimate(line: LineSampler, tolerance: float) -> Sampling[SearchResult | None]:
    """A cheap estimate from a short step, which crosses few kinks; None if the line is not plain.

    It looks for no staircase or singularity, so it can confirm an expected value but not refute it.
    """
    trials = StepTrials(line, standard(), tolerance)
    for shrink in _QUICK_SHRINKS:
        fit = yield from trials.fit(trials.shape, line.pilot_step / shrink)
        if fit and fit.variation and (trials.is_accurate(fit) or trials.is_clean(fit)):
            if fit.error > _WORTH_WIDENING * tolerance:
                fit = yield from widen(trials, fit, trials.shape)
            return _result(line, fit)
    return None


def _best_effort(trials: StepTrials, best: PolynomialFit) -> Sampling[SearchResult]:
    """The goal is out of reach with the main stencil, so try the others."""
    line = trials.line
    if best.variation and not trials.shape.side:
        sides = yield from one_sided_fits(trials, best)
        if len(sides) == 2 and not sides[0].agrees_with(sides[1]):
            first, second = sides
            error = abs(first.value - second.value) / 2 + first.error + second.error
            return SearchResult(
                (first.value + second.value) / 2, error, KINK, best.step, best.steepness
            )
        best = sides[0] if sides else (yield from denser_fit(trials, best))
    is_large = best.noise > max(EXPLAINED * best.rounding, _OVERWHELMING * abs(line.centre))
    if is_large and best.error > 0.5 * best.steepness:
        # No step showed a shape: the function may be noise, or faster than float64 can follow.
        return _result(line, best)._replace(error=math.inf, status=UNRELIABLE)
    return _result(line, best)


def _singular_result(trials: StepTrials, best: PolynomialFit) -> SearchResult | None:
    line = trials.line
    found = find_singularity(trials.fits, best.noise, 8 * DOUBLE * line.scale)
    if found is None:
        return None
    power, fit = found
    if power > line.order:
        # Like |x|^1.5 at 0: the derivative exists, and narrower steps approach it.
        return _result(line, min(best, fit, key=lambda fit: fit.error))
    if power == 0:
        return _result(line, fit)._replace(value=math.nan, error=math.inf, status=JUMP)
    if power not in (1, 2) or trials.shape.side:
        return _result(line, fit)._replace(error=math.inf, status=UNRELIABLE)
    if power < line.order:
        return _result(line, fit)._replace(value=math.nan, error=math.inf, status=KINK)
    return _result(line, fit)._replace(status=KINK)
