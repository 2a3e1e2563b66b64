"""The value and the gradient of the function to minimise, and the problem's scales."""

import math
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from downslope._checks import Array, InputError, InputTypeError, real_array
from downslope.derivatives import gradient
from downslope.derivatives.calling.policy import (
    UndefinedError,
    call_at_given_point,
    call_at_trial_point,
)
from downslope.derivatives.precision import DOUBLE
from downslope.derivatives.vectors import largest, parabola, replaced
from downslope.descent.problem.function import CountedFunction, as_float, first_value

Function: TypeAlias = Callable[..., Any]
# A function; True if f returns its gradient too; None for differences.
Gradient: TypeAlias = Function | Literal[True] | None

_CENTRAL_STEP = 6e-6  # the cube root of the rounding unit, which balances the two errors
_TINY = 1e-300  # numbers below this are about to underflow
# A length below this may only reflect a start near zero; so may a slope with fewer than 3 digits.
_SUSPICIOUSLY_SHORT, _UNCLEAR = 1e-3, 1e-3
# Any length is at least this share of x, so that steps survive the rounding of x.
_LEAST_RELATIVE_LENGTH = 1e-8
# Once a variable has left a start of zero, its length is at least this share of the others'.
_LEAST_BORROWED = 1e-3
# Cheap differences will do if they match adaptive ones to the first share of the gradient at x0,
# or to the second share of the gradient this many lengths away.
_MATCH_AT_START, _MATCH_NEARBY, _NEARBY = 1e-5, 1e-7, 0.01


class Point(NamedTuple):
    x: Array
    value: float
    gradient: Array


class Objective:
    """Evaluates f and its gradient on flat vectors of free variables.

    Attributes:
        box: The caller's bounds, and any edges of f's domain that a run has met.
        precise: Whether numerical gradients are adaptive, rather than cheap.
        noise: How far f strays from a smooth function, once a run has found that it does.
        noise_steps: The steps for differences that stand above that noise.
    """

    def __init__(self, function: CountedFunction, grad: Gradient) -> None:
        self.function, self.parameters, self._grad = function, function.parameters, grad
        self.box = self.parameters.box
        self.numerical, self.precise = grad is None, False
        self.noise = 0.0
        self.noise_steps: Array | None = None
        self.gradient_evaluations = self.undefined_values = 0
        x = self.parameters.start
        self._start_sizes, self._starts_at_zero = np.abs(x), not x.all()
        self._longest: Array | None = None
        self.restart()
        first = function.at_start()
        if grad is True:
            if not (isinstance(first, tuple | list) and len(first) == 2):
                raise InputTypeError("with grad=True, f must return a pair (value, gradient)")
            first, slopes = first
            self._remembered = x, self._flatten(slopes)
        value, self.epsilon = first_value(first)
        self.start = Point(x, value, np.full(x.size, math.nan))

    def begin(self) -> None:
        """Complete `start` with its gradient, which may already spend the budget."""
        x = self.start.x
        if self._grad is None:
            slopes = self._first_differences(x)
        elif self._grad is True:
            slopes = self.gradient(x)
        else:
            self.gradient_evaluations += 1
            given = call_at_given_point(self._grad, self.parameters.argument(x), "grad", "x0")
            slopes = self._mended(x, self._flatten(given))
        if not np.isfinite(slopes).all():
            raise UndefinedError(
                "the gradient at x0 is not finite; start from a point where f has a slope"
            ) from self.function.refusal
        self.start = self.start._replace(gradient=slopes)

    def value(self, x: Array) -> float:
        # The function itself checks the caller's bounds.
        is_inside = self.box is self.parameters.box or self.box.holds(x)
        value = self.function(x) if is_inside else math.nan
        if self._grad is True:
            value, slopes = value if isinstance(value, tuple | list) else (value, math.nan)
            self._remembered = x, self._flatten(slopes)
        number = as_float(value)
        self.undefined_values += not math.isfinite(number)
        return number

    def gradient(self, x: Array) -> Array:
        """The caller's gradient, or else the cheapest differences that are good enough."""
        if not self.box.holds(x):
            return np.full(x.size, math.nan)
        if self._grad is None:
            if not self.precise:
                slopes = self.central_gradient(x, _CENTRAL_STEP * self.lengths(x))
                if np.isfinite(slopes).all():
                    return slopes
            return self.best_differences(x)
        self.gradient_evaluations += 1
        if self._grad is True:
            if not np.array_equal(x, self._remembered[0]):
                self.value(x)
            return self._mended(x, self._remembered[1])
        slopes = self._flatten(call_at_trial_point(self._grad, self.parameters.argument(x))[0])
        return self._mended(x, slopes)

    def point(self, x: Array, value: float | None = None) -> Point:
        return Point(x, self.value(x) if value is None else value, self.gradient(x))

    def central_gradient(self, x: Array, steps: Array) -> Array:
        """Two evaluations for each variable: every step needs one, and none needs its error."""
        if not self.box.holds(x):
            return np.full(x.size, math.nan)
        first, second, cramped = self.box.pairs(x, steps)
        moves = [*enumerate(first.tolist()), *enumerate(second.tolist())]
        values = np.array([*map(as_float, self.function.along_axes(x, moves))]).reshape(2, -1)
        self.gradient_evaluations += 1
        slopes: Array = (values[0] - values[1]) / (first - second)
        if self.box.is_bounded and cramped.any():
            rises = values - self.value(x)
            slopes[cramped] = parabola(first - x, second - x, rises[0], rises[1])[0][cramped]
        return slopes

    def best_differences(self, x: Array) -> Array:
        """The most accurate differences to be had, probing no further than the typical lengths."""
        if self.noise_steps is not None:
            return self.central_gradient(x, self.noise_steps)
        self.gradient_evaluations += 1
        if not (np.isfinite(x).all() and math.isfinite(self.value(x))):
            return np.full(x.size, math.nan)
        lengths = self.lengths(x)
        options: dict[str, Any] = {"bounds": (self.box.lower, self.box.upper), "vectorized": True}
        near = gradient(self._values, x.tolist(), step=lengths, **options)
        slopes = np.asarray(near)
        unclear = (lengths < _SUSPICIOUSLY_SHORT) & ~(near.error < _UNCLEAR * np.abs(slopes))
        if unclear.any():
            wide = gradient(self._values, x.tolist(), **options)
            slopes = np.where(unclear & (wide.error < near.error), wide.value, slopes)
        # At a jump there is no derivative, but a secant across it still shows the way down.
        if (missing := np.isnan(slopes)).any():
            slopes = np.where(missing, self.central_gradient(x, _CENTRAL_STEP * lengths), slopes)
        return slopes

    def rounding(self, value: float) -> float:
        """The least error that a value of f can be assumed to carry."""
        return 2 * self.epsilon * abs(value) + _TINY + self.noise

    def restart(self) -> None:
        """Forget earlier runs, so that a trial repeats exactly what a new call would do."""
        self._travel = np.zeros_like(self.parameters.start)

    def visit(self, x: Array) -> None:
        """Note how far the descent has taken each variable."""
        self._travel = np.maximum(self._travel, np.abs(x - self.parameters.start))

    def shorten(self, longest: Array) -> None:
        """From now on, no length is above both this and the size of its variable."""
        self._longest = longest if self._longest is None else np.minimum(longest, self._longest)

    def lengths(self, x: Array) -> Array:
        """A typical distance along each variable near `x`.

        Neither size nor travel will do alone: a variable may sit at 1e9 and matter to within 1,
        or come from 1e9 to a minimum at 1.
        """
        origin = self.parameters.start
        here, travel = np.abs(x), np.maximum(self._travel, np.abs(x - origin))
        lengths = np.minimum(
            np.maximum(here, self._start_sizes), np.maximum(1.0, np.minimum(travel, here))
        )
        lengths = np.maximum(lengths, _LEAST_RELATIVE_LENGTH * here)
        # A start at zero says nothing about scale, so such a variable borrows from the others.
        if self._starts_at_zero:
            borrowed = min(1.0, float(lengths.max())) or 1.0
            floor = np.where(travel == 0, borrowed, _LEAST_BORROWED * borrowed)
            lengths = np.where(origin == 0, np.maximum(lengths, floor), lengths)
        if self._longest is not None:
            lengths = np.minimum(lengths, np.maximum(here, self._longest))
        box = self.box
        return np.asarray(np.minimum(lengths, box.widths) if box.is_bounded else lengths)

    def _values(self, points: Array) -> Array:
        values = [*map(as_float, self.function.at_each(points))]
        return np.array(values, np.float64 if self.epsilon == DOUBLE else np.float32)

    def _first_differences(self, x: Array) -> Array:
        slopes, lengths = self.best_differences(x), self.lengths(x)
        cheap = self.central_gradient(x, _CENTRAL_STEP * lengths)
        error = largest(cheap - slopes)
        # Beside the slopes a little way off, since x0 itself may be a stationary point.
        if not error <= _MATCH_AT_START * largest(slopes):
            moved = self.box.clip(x + self.box.inward(x, _NEARBY * lengths))
            nearby = self.central_gradient(moved, _CENTRAL_STEP * lengths)
            self.precise = not error <= _MATCH_NEARBY * largest(nearby)
        return slopes if self.precise else cheap

    def _mended(self, x: Array, slopes: Array) -> Array:
        """On a bound, as for √x at 0, a secant stands in for a slope that is not finite."""
        if self.box.is_bounded and (broken := self.box.touches(x) & ~np.isfinite(slopes)).any():
            value, slopes = self.value(x), slopes.copy()
            moves = self.box.inward(x, _CENTRAL_STEP * self.lengths(x))
            for index in np.flatnonzero(broken).tolist():
                moved = replaced(x, index, x[index] + moves[index])
                slopes[index] = (self.value(moved) - value) / moves[index]
        return slopes

    def _flatten(self, given: Any) -> Array:
        """The free entries of a gradient in the form of x0, as an array of its own."""
        layout, free = self.parameters.layout, self.parameters.free
        is_plain = self.parameters.is_vector and type(given) is np.ndarray
        if is_plain and given.shape == free.shape and given.dtype.kind == "f":
            return np.array(given, np.float64)
        if isinstance(given, float) and math.isnan(given):
            return np.full(len(free), math.nan)
        keys = [block.key for block in layout.blocks]
        if layout.is_dict and not (isinstance(given, Mapping) and given.keys() >= set(keys)):
            raise InputError(f"grad must return a dict with the keys of x0, {keys}")
        parts = []
        for block in layout.blocks:
            part = real_array(given[block.key] if layout.is_dict else given, "the result of grad")
            if part.squeeze().shape != tuple(length for length in block.shape if length != 1):
                owner = f"x0[{block.key!r}]" if layout.is_dict else "x0"
                raise InputError(
                    f"grad must return arrays shaped like {owner}, {block.shape}, not {part.shape}"
                )
            parts.append(part.ravel())
        flat: Array = np.concatenate(parts, dtype=np.float64)
        return flat[free] if self.parameters.has_fixed else flat
