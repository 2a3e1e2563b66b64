"""Shrinking the step until the samples lie on a polynomial, to within noise."""

from downslope.derivatives.fits import Fit
from downslope.derivatives.line import Sampling
from downslope.derivatives.survey import MOST_TURNS, Survey


def narrow(survey: Survey, step: float) -> Sampling[Fit | None]:
    """Return the first fit that is accurate or clean, or else one that shows the noise."""
    line, last = survey.line, None
    for _ in range(MOST_TURNS):
        fit = yield from survey.fit(survey.shape, step)
        if fit and (survey.is_clean(fit) or (survey.is_accurate(fit) and not fit.misses_centre)):
            return fit
        last = fit or last
        if step <= line.finest:
            break
        if fit and line.is_hairline(fit.step):
            widest = _widest_as_quiet(survey, fit)
            if widest.error < widest.steepness:
                return widest
        step = max(_narrower_step(survey, fit, step), line.finest)
    return last and _widest_as_quiet(survey, last)


def _narrower_step(survey: Survey, fit: Fit | None, step: float) -> float:
    line = survey.line
    if fit and fit.tail < 0.3 * fit.residual:
        return line.narrower(step)  # The witnesses show something that the nodes miss.
    if fit and not fit.is_rough:
        shrink: float = (fit.rounding / fit.tail) ** (1 / 7)
        return fit.step * min(0.5, shrink)
    if len(survey.fits) > 1 or step < 1e-9 * line.scale or step > abs(line.origin) > 0:
        return min(line.narrower(step), step / 64)
    return step / 64


def _widest_as_quiet(survey: Survey, finest: Fit) -> Fit:
    """With noise at every step, go on from the widest fit that has nothing but noise."""
    # A few residuals can all be small by chance, so the neighbours have a say.
    for fit in survey.fits[-3:]:
        if fit.variation < 10 * fit.residual < 30 * finest.variation:
            finest.noise = max(finest.noise, fit.residual)
    best = finest
    for fit in reversed(survey.fits[:-1]):
        if not survey.improves(fit, best):
            break
        best = fit
    return best
