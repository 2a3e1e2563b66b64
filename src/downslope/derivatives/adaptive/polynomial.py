"""One polynomial fitted to a function at one step, and what it says about the function."""

import math
from collections.abc import Iterable

import numpy as np

from downslope.derivatives.adaptive.stencils import Stencil
from downslope.derivatives.precision import DOUBLE, ROUNDING, SAFETY, TINY

# The spectrum's entries of degree 5 and 6, which are the last before the standard tail.
_BEFORE_TAIL = slice(4, 6)
# At any useful step, a smooth function's spectrum falls by more than this from there to the tail.
_SMOOTH_FALL = 0.07
# Truncation is predicted to within about this factor.
_TRUNCATION_MARGIN = 10
# A lone value at the centre shows in the even tail alone; chance seldom gives this ratio.
_EVEN_OVER_ODD = 8
# An entry of the spectrum stands clear of the noise at this multiple of it.
_VISIBLE = 4


class PolynomialFit:
    """A derivative read from samples that reach `step` away, with its error.

    Attributes:
        residual: The typical distance of the samples from a smooth curve.
        rounding: The residual that rounding of the values would cause by itself.
        noise: The larger of the two, and of any noise known from other fits.
        variation: The size of the function's change across the samples.
        steepness: The size of derivative that this change suggests, even if it is zero here.
    """

    def __init__(
        self,
        stencil: Stencil,
        step: float,
        changes: list[float],
        check_points: Iterable[tuple[float, float]],
        rounding_unit: float,
        order: int,
    ) -> None:
        """`changes` are values less the one at the centre; `check_points` are (offset, change)."""
        self.stencil, self.step = stencil, step
        rows: list[float] = np.dot(stencil.matrix, changes).tolist()
        self.taylor, self.spectrum = rows[: stencil.degree + 1], rows[stencil.degree + 1 :]
        residuals = self.spectrum[-stencil.tail :]
        self.tail = math.hypot(*residuals) / math.sqrt(stencil.tail)
        for offset, change in check_points:
            if abs(offset) < step and offset * stencil.side >= 0:
                residuals.append((change - self.change_at(offset)) / math.sqrt(2))
        self.residual = math.hypot(*residuals) / math.sqrt(len(residuals))
        self.variation = math.hypot(*self.spectrum)
        self.rounding = ROUNDING * (rounding_unit + 2 * DOUBLE * self.variation) + TINY
        self.noise = max(self.residual, self.rounding)
        self.order = order
        self.value = self._as_derivative(self.taylor[order])
        self.steepness = self._as_derivative(self.variation / 2)

    @property
    def error(self) -> float:
        return self._as_derivative(SAFETY * self.stencil.gains[self.order] * self.noise)

    @property
    def size(self) -> float:
        """What the error is judged against: the value, unless that may be zero."""
        return abs(self.value) if abs(self.value) > self.error else self.steepness

    @property
    def is_rough(self) -> bool:
        """Whether the spectrum has stopped falling, as it does for noise, kinks and jumps."""
        return self.tail > _SMOOTH_FALL * math.hypot(*self.spectrum[_BEFORE_TAIL])

    @property
    def shows_noise(self) -> bool:
        """Whether the residual is more than the truncation of a smooth function."""
        return self.is_rough or self.residual > _TRUNCATION_MARGIN * self.truncation()

    @property
    def misses_centre(self) -> bool:
        """Whether the centre stands off from the rest, as on the far tail of a narrow peak."""
        odd, even = self.spectrum[-2:]
        return abs(even) > _EVEN_OVER_ODD * max(abs(odd), self.rounding) and self.shows_noise

    def drift(self, distance: float) -> float:
        """How much the derivative changes over a short distance."""
        change = (self.order + 1) * abs(self.taylor[self.order + 1]) * (distance / self.step)
        return self._as_derivative(change)

    def is_noisier_than(self, other: "PolynomialFit", factor: float) -> bool:
        return self.residual > factor * max(other.noise, self.rounding)

    def change_at(self, offset: float) -> float:
        place, total = offset / self.step, 0.0
        for coefficient in reversed(self.taylor):
            total = total * place + coefficient
        return total

    def agrees_with(self, other: "PolynomialFit") -> bool:
        return abs(self.value - other.value) <= self.error + other.error

    def truncation(self) -> float:
        """The tail that the fall of the spectrum's visible entries predicts, without noise."""
        if self.variation <= _VISIBLE * self.noise:
            return 0.0
        visible = [
            (abs(entry) / self.variation) ** (1 / power)
            for power, entry in enumerate(self.spectrum[2:6], 2)
            if abs(entry) > _VISIBLE * self.noise
        ]
        ratio: float = visible[-1] if visible else math.sqrt(self.noise / self.variation)
        return self.variation * max([ratio, *visible[-2:]]) ** 6

    def _as_derivative(self, coefficient: float) -> float:
        return (
            coefficient / self.step if self.order == 1 else 2 * coefficient / self.step / self.step
        )
