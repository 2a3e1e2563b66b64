"""One real function of one real variable, sampled on request.

Methods that need values are generators: they yield a list of points and are sent the values.
That lets one driver serve a single search directly, and another gather the points of thousands
into one vectorised or parallel call.
"""

import math
from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from typing import TypeAlias, TypeVar

import numpy as np

from downslope.derivatives.adaptive.polynomial import PolynomialFit
from downslope.derivatives.adaptive.stencils import (
    SPAN,
    Stencil,
    ladder_step,
    node_spacing,
    stencil,
)
from downslope.derivatives.precision import DOUBLE, ROUNDING, SINGLE, SINGLE_BITS, looks_single

_Result = TypeVar("_Result")
Sampling: TypeAlias = Generator[list[float], list[float], _Result]

_SMALLEST_STEP = 1e-310  # still leaves distinct subnormal numbers for every node
_SMALLEST_SINGLE = 1e-44  # about the spacing of subnormal float32 numbers
# The nine standard nodes stay distinct over this many units in the last place.
_FEWEST_ULPS = 10
# A little above ε^(1/3), a second difference stands some thousand times clear of the rounding.
_PILOT_POWER = 0.38
# Structure finer than this share of x is taken for noise; no model means to have it.
_RESOLUTION = 1e-11
# A step that showed nothing shrinks by this factor, and faster once it is below this share of x.
_BLIND_SHRINK, _DEEP = 1e-3, 1e-9


def drive(sampling: Sampling[_Result], evaluate: Callable[[list[float]], list[float]]) -> _Result:
    """Answer one generator's requests until it returns."""
    values = None
    while True:
        try:
            points = sampling.send(values)  # type: ignore[arg-type]
        except StopIteration as finished:
            result: _Result = finished.value
            return result
        values = evaluate(points)


@dataclass
class LineSampler:
    """A function near `origin`, where its value is `centre`.

    Attributes:
        scale: The first guess at the distance over which the function changes character.
        precision: The relative spacing of the function's values.
        storage: The relative spacing of the points at which it can be evaluated.
        noise: Noise that the function is known to have, beyond its rounding.
        check_points: (offset, change) close to the origin, which every wider fit must explain.
    """

    origin: float
    centre: float
    lower: float
    upper: float
    scale: float
    precision: float
    storage: float
    order: int
    noise: float = 0.0
    check_points: list[tuple[float, float]] = field(default_factory=list)
    known: dict[float, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.known[self.origin] = self.centre
        self._declared = self.precision
        self._may_be_single = (
            self.precision < SINGLE and math.frexp(self.centre)[0] * 2**SINGLE_BITS % 1 == 0
        )
        self.finest = max(_FEWEST_ULPS * self.grid(0.0), _SMALLEST_STEP)

    @property
    def room(self) -> float:
        """The distance to the nearer bound."""
        return min(self.origin - self.lower, self.upper - self.origin)

    @property
    def pilot_step(self) -> float:
        """About the shortest step at which an ordinary function shows its curvature."""
        return max(ladder_step(self.scale * self.precision**_PILOT_POWER), 8 * self.finest)

    def grid(self, step: float) -> float:
        """The spacing of the numbers within `step` of the origin."""
        spacing = math.ulp(abs(self.origin) + step) * (self.storage / DOUBLE)
        return spacing if self.storage == DOUBLE else max(spacing, _SMALLEST_SINGLE)

    def place(self, offsets: list[float]) -> list[float]:
        """The points at these offsets, as they will be stored."""
        points = [self.origin + offset for offset in offsets]
        return points if self.storage == DOUBLE else [float(np.float32(each)) for each in points]

    def changes(self, points: list[float]) -> Sampling[list[float]]:
        """The values less the centre's. Outside the bounds or the domain they are not finite."""
        known, lower, upper = self.known, self.lower, self.upper
        wanted = [point for point in points if point not in known and lower <= point <= upper]
        if wanted:
            values = yield wanted
            known.update(zip(wanted, values, strict=True))
            if self._may_be_single:
                self._judge_precision()
        return [known.get(point, math.nan) - self.centre for point in points]

    def _judge_precision(self) -> None:
        values = [value for value in self.known.values() if math.isfinite(value)]
        self._may_be_single = all(
            math.frexp(value)[0] * 2**SINGLE_BITS % 1 == 0 for value in values
        )
        is_single = self._may_be_single and looks_single(np.array(values))
        self.precision = SINGLE if is_single else self._declared

    def fit(self, shape: Stencil, step: float) -> Sampling[PolynomialFit | None]:
        """Fit a polynomial at about this step, or return None if it leaves the domain."""
        step = max(ladder_step(step), self.finest * (4 if shape.side or shape.degree > 8 else 1))
        if not math.isfinite(abs(self.origin) + step):
            return None
        grid = self.grid(step)
        spacing = node_spacing(step, grid) if step > 8 * SPAN * grid else step / SPAN
        step = spacing * SPAN
        offsets = [spacing * node for node in shape.nodes]
        points = self.place(offsets)
        if min(points) < self.lower or max(points) > self.upper:
            return None
        changes = yield from self.changes(points)
        if not math.isfinite(sum(changes)):
            return None
        taken = [point - self.origin for point in points]
        if taken != offsets and (4 * step < abs(self.origin) or self.storage > DOUBLE):
            if len(set(taken)) < len(taken):
                return None
            shape = stencil(tuple(offset / spacing for offset in taken), shape.degree, shape.tail)
        unit = self.precision * (abs(self.centre) + max(map(abs, changes))) + self.noise / ROUNDING
        return PolynomialFit(shape, step, changes, self.check_points, unit, self.order)

    def argument_rounding(self, fit: PolynomialFit) -> float:
        """The noise that arises if the function rounds its argument, as in sin(1000·x)."""
        return max(self.precision, self.storage) * abs(self.origin) / fit.step * fit.variation / 8

    def is_below_resolution(self, step: float) -> bool:
        """Whether structure this fine, on top of a smooth trend, is better called noise."""
        return step < _RESOLUTION * (min(abs(self.origin), self.scale) or self.scale)

    def narrower(self, step: float) -> float:
        """The next step to try when this one showed nothing of the function's shape."""
        size = abs(self.origin)
        if 0 < size < step:
            return max(size * _BLIND_SHRINK, self.finest)
        # Near zero there are hundreds of decades to search, so the stride grows.
        return max(step * min(_BLIND_SHRINK, step / (size or self.scale) / _DEEP), self.finest)
