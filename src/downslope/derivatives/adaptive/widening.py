"""Growing the step while the fit holds, since a wider step divides the same noise by more."""

import math
from typing import NamedTuple

from downslope.derivatives.adaptive.polynomial import PolynomialFit
from downslope.derivatives.adaptive.sampler import Sampling
from downslope.derivatives.adaptive.stencils import (
    DISTINCT,
    LARGEST_STEP,
    TAIL_DEGREE,
    Stencil,
    dense,
    ladder_step,
    standard,
)
from downslope.derivatives.adaptive.trials import MAX_ITERATIONS, StepTrials
from downslope.derivatives.precision import EXPLAINED

# A fit with a relative error above this may have underrated its noise.
_BLURRED = 0.01
# A leap looks this many times further than the fit that failed.
_LEAP = 16
# Over a leap, noise grows by less than the first factor; it was underrated by less than the second.
_LEVEL_NOISE, _MOST_UNDERRATED = 4, 100
# Below a ceiling, aim for a truncation of this many times the noise, but shrink no more than so.
_AIMED_TRUNCATION, _MOST_SHRINKING = 3, 1 / 64
# A constant stretch is searched again only if a change lies this many steps away.
_FAR_CHANGE = 1e4
# A fit shows the function's shape if it varies by this many times its noise.
_SHOWS_SHAPE = 100
# Aim this far past the step that would just meet the goal, to save a further fit.
_OVERSHOOT = 50
# Factors of growth: the least after a rough fit, the least worth aiming for, and those for a fit
# that shows only noise, within the line's scale and beyond it.
_ROUGH_GROWTH, _LEAST_AIM, _BLIND_GROWTH, _FAR_GROWTH = 4, 8.0, 32, 1e3
# One side amplifies noise some thirty times more, so only a far wider step gains anything.
_ONE_SIDED_GROWTH = 256


class _Ceiling(NamedTuple):
    """A step that is too wide, and its truncation over the noise: 1 if that was not the cause."""

    step: float = math.inf
    excess: float = 1.0

    @classmethod
    def at(cls, fit: PolynomialFit, best: PolynomialFit) -> "_Ceiling":
        return cls(fit.step, 1.0 if fit.is_rough else max(1.0, fit.tail / best.noise))

    @classmethod
    def above(cls, trials: StepTrials, best: PolynomialFit) -> "_Ceiling":
        return min(
            [cls(trials.outside), *(cls.at(fit, best) for fit in trials.failures_above(best))]
        )


def widen(trials: StepTrials, best: PolynomialFit, shape: Stencil) -> Sampling[PolynomialFit]:
    """Grow the step until the fit is accurate or its error stops falling."""
    is_main = shape is trials.shape
    ceiling = _Ceiling.above(trials, best) if is_main else _Ceiling()
    may_leap = is_main and (
        best.noise > EXPLAINED * best.rounding or best.error > _BLURRED * best.size
    )
    for _ in range(MAX_ITERATIONS):
        step = ladder_step(_wider_step(trials, best, ceiling))
        if trials.is_accurate(best) or not DISTINCT * best.step < step < ceiling.step / DISTINCT:
            break
        fit = yield from trials.fit(shape, step)
        if fit and trials.improves(fit, best):
            best = fit
            continue
        if (
            fit
            and fit.is_rough
            and may_leap
            and _LEAP * step < min(trials.line.scale, ceiling.step)
        ):
            may_leap = False
            if far := (yield from _leap(trials, best, fit)):
                best = far
                continue
        ceiling = _Ceiling.at(fit, best) if fit else _Ceiling(step)
    return best


def _leap(
    trials: StepTrials, best: PolynomialFit, failed: PolynomialFit
) -> Sampling[PolynomialFit | None]:
    """Look well beyond a failure: underrated noise stays level, where a kink keeps rising."""
    far = yield from trials.fit(trials.shape, _LEAP * failed.step)
    if (
        far is None
        or far.is_noisier_than(failed, _LEVEL_NOISE)
        or failed.is_noisier_than(best, _MOST_UNDERRATED)
    ):
        return None
    noise, best.noise = best.noise, max(best.noise, failed.residual)
    if trials.improves(far, best):
        return far
    best.noise = noise
    return None


def _wider_step(trials: StepTrials, best: PolynomialFit, ceiling: _Ceiling) -> float:
    line = trials.line
    midway = math.sqrt(best.step) * math.sqrt(ceiling.step)
    if ceiling.excess > 1:
        shrink: float = (_AIMED_TRUNCATION / ceiling.excess) ** (1 / TAIL_DEGREE)
        return ceiling.step * min(0.5, max(shrink, _MOST_SHRINKING))
    if not best.variation:
        # Nothing changes here. Look once far out, or between here and a distant change.
        if ceiling.step == math.inf:
            return line.scale / 2
        return midway if ceiling.step > _FAR_CHANGE * best.step else best.step
    if best.variation > _SHOWS_SHAPE * best.noise:
        possible = DISTINCT * (best.noise / (best.truncation() or best.noise)) ** (1 / TAIL_DEGREE)
        shortfall = best.error / (trials.wanted_error(best) or math.inf)
        needed = _OVERSHOOT * shortfall ** (1 / line.order)
        step: float = best.step * min(
            max(possible, _ROUGH_GROWTH * best.is_rough), max(_LEAST_AIM, needed)
        )
    elif best.step < line.scale / 4:
        step = min(
            max(_BLIND_GROWTH * best.step, math.sqrt(best.step * line.scale)), line.scale / 2
        )
    else:
        step = _FAR_GROWTH * best.step
    return min(step, midway, LARGEST_STEP)


def one_sided_fits(trials: StepTrials, best: PolynomialFit) -> Sampling[list[PolynomialFit]]:
    """Better fits on one side of a point that is close to an edge or a kink, sharpest first."""
    ceiling = _Ceiling.above(trials, best)
    sides = []
    if ceiling.excess == 1 and ceiling.step < trials.line.scale / _LEAP:
        for shape in (standard(1), standard(-1)):
            fit = yield from trials.fit(shape, _ONE_SIDED_GROWTH * best.step)
            if fit and trials.improves(fit, best):
                sides.append((yield from widen(trials, fit, shape)))
    return sorted(sides, key=lambda fit: fit.error)


def denser_fit(trials: StepTrials, best: PolynomialFit) -> Sampling[PolynomialFit]:
    """Try for a last digit with more points and a higher degree."""
    for growth in (4, 2):
        fit = yield from trials.fit(dense(), growth * best.step)
        if fit and trials.improves(fit, best):
            return fit
    return best
