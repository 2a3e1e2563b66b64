"""The values of a function that returns one number, and the scales on which they mean something."""

import math
from typing import Any, NamedTuple

import numpy as np

from downslope._checks import Array, InputError, InputTypeError, real_array
from downslope.derivatives.calling.policy import UndefinedError, real_or_nan
from downslope.derivatives.precision import precision_of
from downslope.derivatives.vectors import largest
from downslope.problem.box import Box
from downslope.problem.function import CountedFunction

# A log-likelihood has a natural unit of 1. Any other function gets this share of its own value.
_UNIT_SHARE = 1e-4
# Noise is taken to be at least this share of the unit. A minimum that is not quadratic even a
# little above that, like that of separable classes, has no curvature to speak of.
_LEAST_NOISE = 1e-14
_NOISY = 1e-4  # of the unit: such noise leaves second differences two digits or so
PLAIN_ROUNDING = 1e-12  # the relative noise that a formula in float64 seldom passes
_CANCELLED = 1e-18  # the same where f nears 0, as a share of its rise over the variables' sizes
_UNDERFLOW = 1e-300
# A second difference of this many times √(noise × unit) loses about as much to the noise as to the
# fourth derivative. For a likelihood in float64, that spans a few thousandths of a standard error.
_TARGET = 10
# Where the noise is large, a second difference must also be this many times the noise.
_LEAST_SIGNAL = 500  # for a verdict
_ROUGH_SIGNAL = 50  # on the way down, where a wide step would blur a narrow valley


class Sample(NamedTuple):
    x: Array
    value: float


class Point(NamedTuple):
    """A point of a search, with what the search knows there. The next point starts as a copy.

    Attributes:
        box: The caller's bounds, any edges of f's domain, and equal bounds for held variables.
        steps: For differences along each variable.
        diagonal: Of the Hessian, from the last central differences.
        noise: As last measured.
        floor: Noise that shows only over long steps, such as an adaptive solver's.
        is_rough: Whether forward differences will do.
        sides: The values at each step ahead and behind, if central differences were taken here.
    """

    x: Array
    value: float
    gradient: Array
    box: Box
    steps: Array
    diagonal: Array
    noise: float = 0.0
    floor: float = 0.0
    is_rough: bool = False
    sides: Array | None = None


class Values:
    """Calls f on flat vectors of free variables. A likelihood may return an array of its terms.

    Attributes:
        first: f at the start.
        lowest: The lowest point seen, and f there.
        undefined: How many points were outside f's domain.
        paired: If f returns its gradient too, the last point and that gradient.
    """

    def __init__(self, function: CountedFunction, *, is_paired: bool, is_likelihood: bool) -> None:
        self.function, self.parameters = function, function.parameters
        self.is_paired, self.is_likelihood = is_paired, is_likelihood
        start = self.parameters.start
        first = function.at_start()
        if is_paired:
            if not (isinstance(first, tuple | list) and len(first) == 2):
                raise InputTypeError("with grad=True, f must return a pair (value, gradient)")
            first, self.paired = first[0], (start, self.parameters.free_entries(first[1]))
        self.terms = int(np.size(first)) if is_likelihood and not isinstance(first, tuple) else 1
        number = _single_number(np.sum(first) if self.terms > 1 else first)
        if not np.isfinite(number):
            raise UndefinedError(f"f(x0) is {number}; start from a point where f is finite")
        self.first, self.epsilon = float(number), precision_of(number.dtype)
        self.lowest = self._last = Sample(start, self.first)
        self.undefined, self.has_reached_minus_infinity = 0, False

    def value(self, x: Array) -> float:
        """Infinite outside the bounds or the domain."""
        if x is self.lowest.x or x is self._last.x:
            return self.lowest.value if x is self.lowest.x else self._last.value
        result = self.function(x)
        if self.is_paired:
            result, gradient = result if isinstance(result, tuple | list) else (result, math.nan)
            self.paired = x, self.parameters.free_entries(gradient)
        if not math.isfinite(value := self._number(result)):
            self.undefined += 1
            self.has_reached_minus_infinity |= value < 0
            return math.inf
        self._last = Sample(x, value)
        if value < self.lowest.value:
            self.lowest = self._last
        return value

    def along_axes(self, x: Array, indices: Array, entries: Array) -> Array:
        """The values with one entry of `x` replaced at a time."""
        moves = [*zip(indices.tolist(), entries.tolist(), strict=True)]
        return np.array([*map(self._number, self.function.along_axes(x, moves))])

    def unit(self, value: float) -> float:
        return 1.0 if self.is_likelihood else _UNIT_SHARE * abs(value)

    def rounding(self, value: float) -> float:
        """The least error that a value of f can be assumed to carry."""
        return max(self.epsilon * abs(value), _LEAST_NOISE * self.unit(value), _UNDERFLOW)

    def noise(self, point: Point) -> float:
        return max(self.rounding(point.value), point.noise, point.floor)

    def is_noisy(self, point: Point) -> bool:
        """Whether the noise leaves second differences only two digits or so."""
        is_large = max(point.noise, point.floor) > _NOISY * self.unit(point.value)
        return is_large and not self.is_plain(point)

    def is_plain(self, point: Point) -> bool:
        """Whether no more noise than the rounding of float64 is known."""
        noise = self.noise(point)
        if noise <= PLAIN_ROUNDING * max(abs(point.value), self.unit(point.value)):
            return True
        # Where terms cancel to 0, their rounding is all that is left of f.
        height = largest(point.diagonal * point.x * point.x) or self.first - point.value
        return noise <= _CANCELLED * height

    def target(self, point: Point) -> float:
        """The second difference that a step should have."""
        noise, unit = self.noise(point), self.unit(point.value)
        signal = _ROUGH_SIGNAL if point.is_rough else _LEAST_SIGNAL
        return _TARGET * math.sqrt(noise) * math.sqrt(unit) + signal * noise

    def _number(self, result: Any) -> float:
        if self.terms > 1:
            result = np.add.reduce(result, None)
        if isinstance(result, float):
            return float(result)
        if np.iscomplexobj(result):
            result = real_or_nan(result, "the result of f")
        return float(_single_number(result))


def _single_number(value: object) -> Array:
    if value is None:
        raise InputTypeError("f returned None; it must return the number to minimise")
    if isinstance(value, tuple):
        raise InputTypeError(
            "f returned a tuple; return the value alone, or pass grad=True for (value, gradient)"
        )
    array = real_array(value, "the result of f")
    if array.size != 1:
        raise InputError(
            f"f must return one number, not an array of shape {array.shape}; sum or average it"
        )
    return array.reshape(())
