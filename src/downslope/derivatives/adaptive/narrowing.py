"""Shrinking the step until the samples lie on a polynomial, to within noise."""

from downslope.derivatives.adaptive.polynomial import PolynomialFit
from downslope.derivatives.adaptive.sampler import Sampling
from downslope.derivatives.adaptive.stencils import TAIL_DEGREE
from downslope.derivatives.adaptive.trials import MAX_ITERATIONS, StepTrials

# A tail below this share of the residual leaves the check points as its source.
_MISSED_BY_NODES = 0.3
# A rough fit says nothing of the right step, so the next is this many times narrower.
_ROUGH_SHRINK = 64
# Below this share of the scale, the search strides on in decades.
_DEEP = 1e-9
# A fit shows only noise if it varies by less than this many residuals.
_NOISE_ONLY = 10
# That many of the narrowest fits vote on the noise, if it is within this factor of the finest's.
_VOTERS, _LIKE_NOISE = 3, 3


def narrow(trials: StepTrials, step: float) -> Sampling[PolynomialFit | None]:
    """Return the first fit that is accurate or clean, or else one that shows the noise."""
    line, last = trials.line, None
    for _ in range(MAX_ITERATIONS):
        fit = yield from trials.fit(trials.shape, step)
        if fit and (trials.is_clean(fit) or (trials.is_accurate(fit) and not fit.misses_centre)):
            return fit
        last = fit or last
        if step <= line.finest:
            break
        if fit and line.is_below_resolution(fit.step):
            widest = _widest_as_quiet(trials, fit)
            if widest.error < widest.steepness:
                return widest
        step = max(_narrower_step(trials, fit, step), line.finest)
    return last and _widest_as_quiet(trials, last)


def _narrower_step(trials: StepTrials, fit: PolynomialFit | None, step: float) -> float:
    line = trials.line
    if fit and fit.tail < _MISSED_BY_NODES * fit.residual:
        return line.narrower(step)  # The check points show something that the nodes miss.
    if fit and not fit.is_rough:
        shrink: float = (fit.rounding / fit.tail) ** (1 / TAIL_DEGREE)
        return fit.step * min(0.5, shrink)
    if len(trials.fits) > 1 or step < _DEEP * line.scale or step > abs(line.origin) > 0:
        return min(line.narrower(step), step / _ROUGH_SHRINK)
    return step / _ROUGH_SHRINK


def _widest_as_quiet(trials: StepTrials, finest: PolynomialFit) -> PolynomialFit:
    """With noise at every step, go on from the widest fit that has nothing but noise."""
    # A few residuals can all be small by chance, so the neighbours have a say.
    for fit in trials.fits[-_VOTERS:]:
        if fit.variation / _NOISE_ONLY < fit.residual < _LIKE_NOISE * finest.variation:
            finest.noise = max(finest.noise, fit.residual)
    best = finest
    for fit in reversed(trials.fits[:-1]):
        if not trials.improves(fit, best):
            break
        best = fit
    return best
