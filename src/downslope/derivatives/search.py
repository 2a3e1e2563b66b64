"""The adaptive search for one derivative.

It narrows the step until the samples lie on a polynomial to within noise, then widens it for as
long as they stay there, since a wider step divides the same noise by more. Most functions need
neither: the scouted step is already good.
"""

import math
from typing import NamedTuple

from downslope.derivatives.estimate import JUMP, KINK, OK, UNRELIABLE
from downslope.derivatives.fits import Fit
from downslope.derivatives.line import Line, Sampling
from downslope.derivatives.precision import DOUBLE, EXPLAINED, goal
from downslope.derivatives.scouting import scout
from downslope.derivatives.singularities import find_singularity
from downslope.derivatives.stencils import Stencil, dense, rung, standard

_MOST_FITS = 24


class Outcome(NamedTuple):
    value: float
    error: float
    status: int
    step: float
    steepness: float


class Search:
    """Finds a line's derivative to the usual goal, or to the absolute `tolerance` if looser."""

    def __init__(self, line: Line, tolerance: float = 0.0) -> None:
        self.line, self.tolerance = line, tolerance
        self.fits: list[Fit] = []
        self.outside = math.inf  # The narrowest step that left the domain.

    def run(self) -> Sampling[Outcome]:
        step, side = yield from scout(self.line)
        self.shape = standard(side)
        best = yield from self._narrow(step)
        if best is None:
            return Outcome(math.nan, math.inf, UNRELIABLE, step, math.nan)
        if len(self.fits) == 1 and self._is_accurate(best) and best.variation:
            return _outcome(best)
        best = yield from self._widen(best, self.shape)
        best = yield from self._look_past_rounding(best)
        if self._is_accurate(best):
            return _outcome(best)
        singular = self._singular_outcome(best)
        if singular:
            return singular
        if not side:
            best = yield from self._polish(best)
        unexplained = best.noise > max(EXPLAINED * best.rounding, 1e-6 * abs(self.line.centre))
        if unexplained and best.error > 0.5 * best.steepness:
            return Outcome(best.value, math.inf, UNRELIABLE, best.step, best.steepness)
        return _outcome(best)

    def _fit(self, shape: Stencil, step: float) -> Sampling[Fit | None]:
        fit = yield from self.line.fit(shape, step)
        if shape is self.shape:
            if fit:
                self.fits.append(fit)
            else:
                self.outside = min(self.outside, rung(step))
        return fit

    def _is_accurate(self, fit: Fit) -> bool:
        line = self.line
        return bool(fit.error <= max(goal(line.precision, line.order) * fit.size, self.tolerance))

    def _is_clean(self, fit: Fit) -> bool:
        """Whether rounding accounts for the residual, so that no narrower step can do better."""
        if fit.residual <= EXPLAINED * fit.rounding:
            return True
        return fit.residual <= EXPLAINED * self.line.argument_rounding(fit) and (
            fit.is_rough or fit.residual > 10 * fit.truncation()
        )

    def _narrow(self, step: float) -> Sampling[Fit | None]:
        """Shrink the step until the fit is accurate or clean, or can shrink no more."""
        line, last = self.line, None
        for _ in range(_MOST_FITS):
            fit = yield from self._fit(self.shape, step)
            if fit and (self._is_accurate(fit) or self._is_clean(fit)):
                return fit
            last = fit or last
            if step <= line.finest:
                break
            if fit and not fit.is_rough and fit.tail > 0.3 * fit.residual:
                step = fit.step * min(0.5, (fit.rounding / fit.tail) ** (1 / 7))
            elif len(self.fits) > 2 or step < 1e-9 * line.scale or step > abs(line.origin) > 0:
                step = min(line.narrower(step), step / 64)
            else:
                step /= 64
            step = max(step, line.finest)
        return last and self._widest_as_quiet(last)

    def _widest_as_quiet(self, finest: Fit) -> Fit:
        """With noise at every step, start from the widest fit that has nothing but noise."""
        best = finest
        for fit in reversed(self.fits[:-1]):
            if not self._improves(fit, best):
                break
            best = fit
        return best

    def _improves(self, wider: Fit, best: Fit) -> bool:
        """Whether a wider fit sees only the same noise and the same derivative, more sharply."""
        if wider.residual > 15 * max(best.noise, wider.rounding):
            return False
        wider.noise = max(wider.noise, math.hypot(best.noise, wider.residual) / math.sqrt(2))
        # Far from the point, a derivative near zero may be a bounded function averaging out.
        trusted = wider.step <= 2 * self.line.scale or abs(wider.value) > 10 * wider.error
        return trusted and wider.error < 0.8 * best.error and wider.agrees_with(best)

    def _widen(self, best: Fit, shape: Stencil, step: float = 0.0) -> Sampling[Fit]:
        """Grow the step, from `step` if one is given, until the error stops falling."""
        ceiling, excess = math.inf, 1.0
        if shape is self.shape:
            ceiling, excess = self._obstacle(best)
        for _ in range(_MOST_FITS):
            step = rung(step or self._wider_step(best, ceiling, excess))
            if self._is_accurate(best) or not 1.5 * best.step < step < ceiling / 1.5:
                break
            fit = yield from self._fit(shape, step)
            if fit and self._improves(fit, best):
                best = fit
            elif shape.side and not best.stencil.side:
                break
            else:
                ceiling, excess = step, _smooth_excess(fit, best)
            step = 0.0
        return best

    def _obstacle(self, best: Fit) -> tuple[float, float]:
        """The narrowest step above the best that is known to fail, and its excess residual."""
        failures = [
            (fit.step, _smooth_excess(fit, best))
            for fit in self.fits
            if fit.step > best.step and fit.residual > 15 * max(best.noise, fit.rounding)
        ]
        return min([*failures, (self.outside, 1.0)])

    def _wider_step(self, best: Fit, ceiling: float, excess: float) -> float:
        line = self.line
        if excess > 1:
            return max(ceiling * min(0.5, (3 / excess) ** (1 / 7)), ceiling / 64)
        truncation = best.truncation()
        if truncation:
            growth = 1.5 * (best.noise / truncation) ** (1 / 7)
            wanted = best.error / (goal(line.precision, line.order) * best.size or math.inf)
            step: float = best.step * min(growth, max(8.0, 50 * wanted ** (1 / line.order)))
        elif best.step < line.scale / 4:
            step = min(max(32 * best.step, math.sqrt(best.step * line.scale)), line.scale / 2)
        else:
            step = best.step * (1e3 if best.variation else 1)
        return min(step, math.sqrt(best.step) * math.sqrt(ceiling), 1e300)

    def _look_past_rounding(self, fine: Fit) -> Sampling[Fit]:
        """Prefer the trend of a fine staircase, as coarse rounding makes, to one of its treads."""
        rough = [
            fit
            for fit in self.fits
            if fit.step > fine.step
            and fit.residual > 30 * max(fine.noise, fit.rounding)
            and (fit.is_rough or fit.residual > 10 * fit.truncation())
        ]
        if not rough:
            return fine
        start = min(rough, key=lambda fit: fit.step)
        hair = fine.step < 1e-12 * min(self.line.scale, abs(self.line.origin))
        if not (hair or (yield from self._leaves_by_a_jump(fine, start))):
            return fine
        every_fit = self.fits
        self.fits = [fit for fit in every_fit if fit.step >= start.step]
        trend = yield from self._widen(start, self.shape)
        if trend.agrees_with(fine):
            is_better = trend.error < fine.error and trend.error < 0.1 * trend.steepness
        else:
            tread = trend.noise / abs(trend.value - fine.value) if self.line.order == 1 else 0.0
            narrow = tread < max(0.01, 1e-6 * abs(self.line.origin))
            is_better = narrow and trend.error < 0.5 * trend.steepness
        if is_better:
            return trend
        self.fits = every_fit
        return fine

    def _leaves_by_a_jump(self, fine: Fit, rough: Fit) -> Sampling[bool]:
        """Bisect to where the function leaves the fine fit's tangent, and see how abruptly."""
        line, slope = self.line, fine.taylor[1] / fine.step

        def gap(offset: float, change: float) -> float:
            return change - slope * offset

        level = rough.residual / 4
        departures = [
            (point - line.origin, gap(point - line.origin, value - line.centre))
            for point, value in line.known.items()
        ]
        far, far_gap = min(
            (item for item in departures if abs(item[1]) > level),
            key=lambda item: abs(item[0]),
            default=(0.0, 0.0),
        )
        near, near_gap = math.copysign(min(fine.step, abs(far) / 2), far), 0.0
        for _ in range(_MOST_FITS):
            if abs(far) <= 1.03 * abs(near) or abs(far_gap - near_gap) < level / 2:
                break
            middle = math.copysign(math.sqrt(abs(near)) * math.sqrt(abs(far)), far)
            (point,) = line.place([middle])
            (change,) = yield from line.changes([point])
            found = gap(point - line.origin, change)
            if abs(found) > level:
                far, far_gap = middle, found
            else:
                near, near_gap = middle, found
        return abs(far_gap - near_gap) >= level / 2

    def _singular_outcome(self, best: Fit) -> Outcome | None:
        found = find_singularity(self.fits, best.noise, 8 * DOUBLE * self.line.scale)
        if found is None:
            return None
        power, fit = found
        if power > self.line.order:
            # Like |x|^1.5 at 0: the derivative exists, and narrower steps approach it.
            return _outcome(min(best, fit, key=lambda fit: fit.error))
        if power == 0:
            return Outcome(math.nan, math.inf, JUMP, fit.step, fit.steepness)
        status = KINK if power in (1, 2) and not self.shape.side else UNRELIABLE
        bounded = status == KINK and power == self.line.order
        return Outcome(
            fit.value, fit.error if bounded else math.inf, status, fit.step, fit.steepness
        )

    def _polish(self, best: Fit) -> Sampling[Fit]:
        """Step away from an edge or a kink on one side; failing that, average more points."""
        ceiling, excess = self._obstacle(best)
        if excess == 1 and ceiling < self.line.scale / 16:
            for side in (1, -1):
                best = yield from self._widen(best, standard(side), 256 * best.step)
                if best.stencil.side:
                    return best
        for growth in (4, 2):
            fit = yield from self._fit(dense(), growth * best.step)
            if fit and self._improves(fit, best):
                return fit
        return best


def _smooth_excess(fit: Fit | None, best: Fit) -> float:
    """By how much a fit's truncation exceeds the noise, or 1 if it failed for another reason."""
    return max(1.0, fit.tail / best.noise) if fit and not fit.is_rough else 1.0


def _outcome(fit: Fit) -> Outcome:
    status = OK if math.isfinite(fit.value + fit.error) else UNRELIABLE
    return Outcome(fit.value, fit.error, status, fit.step, fit.steepness)
