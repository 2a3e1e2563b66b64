"""The fits made so far along one line, and the tests by which they are compared."""

import math

from downslope.derivatives.adaptive.polynomial import PolynomialFit
from downslope.derivatives.adaptive.sampler import LineSampler, Sampling
from downslope.derivatives.adaptive.stencils import Stencil, ladder_step
from downslope.derivatives.precision import EXPLAINED, goal

# No loop of a search needs nearly this many turns, even from 1e300 down to 1e-300.
MAX_ITERATIONS = 24
# A wider fit may have this many times the known noise as its residual, and still see only noise.
NOISE_RATIO = 15.0
# Beyond the line's scale, a fit counts only if its shape stands this far above its noise.
_CLEAR_SHAPE = 300
# A wider fit must cut the error to this share, or the gain may be chance.
_REAL_GAIN = 0.8


class StepTrials:
    """Seeks a line's derivative to the usual goal, or to the absolute `tolerance` if looser.

    Attributes:
        fits: Those made with the main stencil, `shape`, whose spectra can be compared.
        outside: The narrowest step that left the domain.
        traced: The fit whose noise was last traced to its source.
    """

    def __init__(self, line: LineSampler, shape: Stencil, tolerance: float) -> None:
        self.line, self.shape, self.tolerance = line, shape, tolerance
        self.fits: list[PolynomialFit] = []
        self.outside = math.inf
        self.traced: PolynomialFit | None = None

    def fit(self, shape: Stencil, step: float) -> Sampling[PolynomialFit | None]:
        fit = yield from self.line.fit(shape, step)
        if shape is self.shape:
            if fit:
                self.fits.append(fit)
            else:
                self.outside = min(self.outside, ladder_step(step))
        return fit

    def wanted_error(self, fit: PolynomialFit) -> float:
        relative: float = goal(self.line.precision, self.line.order)
        return max(relative * fit.size, self.tolerance)

    def is_accurate(self, fit: PolynomialFit) -> bool:
        return fit.error <= self.wanted_error(fit) < math.inf

    def is_clean(self, fit: PolynomialFit) -> bool:
        """Whether rounding accounts for the residual, so that no narrower step can do better."""
        if fit.residual <= EXPLAINED * fit.rounding:
            return True
        return fit.residual <= EXPLAINED * self.line.argument_rounding(fit) and fit.shows_noise

    def improves(self, wider: PolynomialFit, best: PolynomialFit) -> bool:
        """Whether a wider fit sees only the same noise and the same derivative, more sharply."""
        if wider.is_noisier_than(best, NOISE_RATIO):
            return False
        wider.noise = max(wider.noise, math.hypot(best.noise, wider.residual) / math.sqrt(2))
        # Far from the point, a fit with little but noise may be a bounded function averaging out.
        trusted = wider.step <= 2 * self.line.scale or wider.variation > _CLEAR_SHAPE * wider.noise
        return trusted and wider.error < _REAL_GAIN * best.error and wider.agrees_with(best)

    def failures_above(self, best: PolynomialFit) -> list[PolynomialFit]:
        """The wider fits that have more than the best one's noise, narrowest first."""
        failures = [
            fit
            for fit in self.fits
            if fit.step > best.step and fit.is_noisier_than(best, NOISE_RATIO)
        ]
        return sorted(failures, key=lambda fit: fit.step)
