"""Growing the step while the fit holds, since a wider step divides the same noise by more."""

import math
from typing import NamedTuple

from downslope.derivatives.fits import Fit
from downslope.derivatives.line import Sampling
from downslope.derivatives.precision import EXPLAINED
from downslope.derivatives.stencils import Stencil, dense, rung, standard
from downslope.derivatives.survey import MOST_TURNS, Survey


class _Ceiling(NamedTuple):
    """A step that is too wide, and its truncation over the noise: 1 if that was not the cause."""

    step: float = math.inf
    excess: float = 1.0

    @classmethod
    def at(cls, fit: Fit, best: Fit) -> "_Ceiling":
        return cls(fit.step, 1.0 if fit.is_rough else max(1.0, fit.tail / best.noise))

    @classmethod
    def above(cls, survey: Survey, best: Fit) -> "_Ceiling":
        return min(
            [cls(survey.outside), *(cls.at(fit, best) for fit in survey.failures_above(best))]
        )


def widen(survey: Survey, best: Fit, shape: Stencil) -> Sampling[Fit]:
    """Grow the step until the fit is accurate or its error stops falling."""
    is_main = shape is survey.shape
    ceiling = _Ceiling.above(survey, best) if is_main else _Ceiling()
    may_leap = is_main and (best.noise > EXPLAINED * best.rounding or best.error > best.size / 100)
    for _ in range(MOST_TURNS):
        step = rung(_wider_step(survey, best, ceiling))
        if survey.is_accurate(best) or not 1.5 * best.step < step < ceiling.step / 1.5:
            break
        fit = yield from survey.fit(shape, step)
        if fit and survey.improves(fit, best):
            best = fit
            continue
        if fit and fit.is_rough and may_leap and 16 * step < min(survey.line.scale, ceiling.step):
            may_leap = False
            if far := (yield from _leap(survey, best, fit)):
                best = far
                continue
        ceiling = _Ceiling.at(fit, best) if fit else _Ceiling(step)
    return best


def _leap(survey: Survey, best: Fit, failed: Fit) -> Sampling[Fit | None]:
    """Look well beyond a failure: underrated noise stays level, where a kink keeps rising."""
    far = yield from survey.fit(survey.shape, 16 * failed.step)
    if far is None or far.is_noisier_than(failed, 4) or failed.is_noisier_than(best, 100):
        return None
    noise, best.noise = best.noise, max(best.noise, failed.residual)
    if survey.improves(far, best):
        return far
    best.noise = noise
    return None


def _wider_step(survey: Survey, best: Fit, ceiling: _Ceiling) -> float:
    line = survey.line
    midway = math.sqrt(best.step) * math.sqrt(ceiling.step)
    if ceiling.excess > 1:
        shrink: float = (3 / ceiling.excess) ** (1 / 7)
        return ceiling.step * min(0.5, max(shrink, 1 / 64))
    if not best.variation:
        # Nothing changes here. Look once far out, or between here and a distant change.
        if ceiling.step == math.inf:
            return line.scale / 2
        return midway if ceiling.step > 1e4 * best.step else best.step
    if best.variation > 100 * best.noise:
        possible = 1.5 * (best.noise / (best.truncation() or best.noise)) ** (1 / 7)
        needed = 50 * (best.error / (survey.wanted_error(best) or math.inf)) ** (1 / line.order)
        step: float = best.step * min(max(possible, 4 * best.is_rough), max(8.0, needed))
    elif best.step < line.scale / 4:
        step = min(max(32 * best.step, math.sqrt(best.step * line.scale)), line.scale / 2)
    else:
        step = 1e3 * best.step
    return min(step, midway, 1e300)


def step_aside(survey: Survey, best: Fit) -> Sampling[list[Fit]]:
    """Better fits on one side of a point that is close to an edge or a kink, sharpest first."""
    ceiling = _Ceiling.above(survey, best)
    sides = []
    if ceiling.excess == 1 and ceiling.step < survey.line.scale / 16:
        for shape in (standard(1), standard(-1)):
            # One side amplifies noise some thirty times more, so a small gain is no gain.
            fit = yield from survey.fit(shape, 256 * best.step)
            if fit and survey.improves(fit, best):
                sides.append((yield from widen(survey, fit, shape)))
    return sorted(sides, key=lambda fit: fit.error)


def average_more(survey: Survey, best: Fit) -> Sampling[Fit]:
    """Try for a last digit with more points and a higher degree."""
    for growth in (4, 2):
        fit = yield from survey.fit(dense(), growth * best.step)
        if fit and survey.improves(fit, best):
            return fit
    return best
