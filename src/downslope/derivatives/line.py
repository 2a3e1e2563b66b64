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

from downslope.derivatives.fits import Fit
from downslope.derivatives.precision import DOUBLE, ROUNDING, SINGLE, looks_single
from downslope.derivatives.stencils import SPAN, Stencil, node_spacing, rung, stencil

_Result = TypeVar("_Result")
Sampling: TypeAlias = Generator[list[float], list[float], _Result]

_SMALLEST_STEP = 1e-310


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
class Line:
    """A function near `origin`, where its value is `centre`.

    Attributes:
        scale: The first guess at the distance over which the function changes character.
        precision: The relative spacing of the function's values.
        storage: The relative spacing of the points at which it can be evaluated.
        noise: Noise that the function is known to have, beyond its rounding.
        witnesses: (offset, change) close to the origin, which every wider fit must explain.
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
    witnesses: list[tuple[float, float]] = field(default_factory=list)
    known: dict[float, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.known[self.origin] = self.centre
        self._declared = self.precision
        self._may_be_single = (
            self.precision < SINGLE and math.frexp(self.centre)[0] * 2**24 % 1 == 0
        )
        self.finest = max(10 * self.grid(0.0), _SMALLEST_STEP)

    @property
    def room(self) -> float:
        """The distance to the nearer bound."""
        return min(self.origin - self.lower, self.upper - self.origin)

    @property
    def scout_step(self) -> float:
        """About the shortest step at which an ordinary function shows its curvature."""
        return max(rung(self.scale * self.precision**0.38), 8 * self.finest)

    def grid(self, step: float) -> float:
        """The spacing of the numbers within `step` of the origin."""
        spacing = math.ulp(abs(self.origin) + step) * (self.storage / DOUBLE)
        return spacing if self.storage == DOUBLE else max(spacing, 1e-44)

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
        self._may_be_single = all(math.frexp(value)[0] * 2**24 % 1 == 0 for value in values)
        is_single = self._may_be_single and looks_single(np.array(values))
        self.precision = SINGLE if is_single else self._declared

    def fit(self, shape: Stencil, step: float) -> Sampling[Fit | None]:
        """Fit a polynomial at about this step, or return None if it leaves the domain."""
        step = max(rung(step), self.finest * (4 if shape.side or shape.degree > 8 else 1))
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
        return Fit(shape, step, changes, self.witnesses, unit, self.order)

    def argument_rounding(self, fit: Fit) -> float:
        """The noise that arises if the function rounds its argument, as in sin(1000·x)."""
        return max(self.precision, self.storage) * abs(self.origin) / fit.step * fit.variation / 8

    def is_hairline(self, step: float) -> bool:
        """Whether structure this fine, on top of a smooth trend, is better called noise."""
        return step < 1e-11 * (min(abs(self.origin), self.scale) or self.scale)

    def narrower(self, step: float) -> float:
        """The next step to try when this one showed nothing of the function's shape."""
        size = abs(self.origin)
        if 0 < size < step:
            return max(size * 1e-3, self.finest)
        # Near zero there are hundreds of decades to search, so the stride grows.
        return max(step * min(1e-3, step / (size or self.scale) * 1e9), self.finest)
