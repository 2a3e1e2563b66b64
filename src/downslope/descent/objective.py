"""The caller's function and gradient, seen as functions of one flat vector."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from downslope._checks import Array, real_array, require_finite
from downslope.derivatives import gradient
from downslope.derivatives.calling.workers import Map

Function = Callable[..., Any]

_CENTRAL_STEP = 6e-6  # the cube root of the rounding unit, which balances the two errors
_TINY = 1e-300  # numbers below this are about to underflow


class UndefinedStartError(ValueError):
    """f or its gradient is not finite at the start."""


class Point(NamedTuple):
    x: Array
    value: float
    gradient: Array


@dataclass(frozen=True)
class _Flattened:
    """`function` on flat vectors. It hands over a copy, and can be sent to other processes."""

    function: Function
    shape: tuple[int, ...]
    args: tuple[Any, ...]

    def strictly(self, x: Array) -> Any:
        if len(self.shape) == 1 and not self.args:
            return self.function(x.copy())
        return self.function(x.reshape(self.shape).copy() if self.shape else x[0], *self.args)

    def __call__(self, x: Array) -> Any:
        return value_or_nan(self.strictly, x)

    def nudged(self, x: Array, entry: tuple[int, float]) -> float:
        """The value with one entry of `x` replaced."""
        moved = x.copy()
        moved[entry[0]] = entry[1]
        return _as_float(self(moved))


def value_or_nan(function: Function, x: Any) -> Any:
    """NaN where `function` raises what Python or NumPy raise outside a domain."""
    try:
        return function(x)
    except (ArithmeticError, np.linalg.LinAlgError):
        return math.nan
    except ValueError as error:
        # The math module's words, before and since Python 3.14.
        if str(error).startswith(("math domain error", "expected a positive input")):
            return math.nan
        raise


class Objective:
    """Evaluates f and its gradient, counts the calls, and knows the problem's scales."""

    def __init__(
        self, f: Function, x0: object, grad: Function | None, args: tuple[Any, ...], run: Map | None
    ) -> None:
        given = real_array(x0, "x0")
        require_finite(given, "x0")
        if given.size == 0:
            raise ValueError("x0 is empty; it needs at least one number")
        self.shape = given.shape
        self._f = _Flattened(f, self.shape, args)
        self._grad = None if grad is None else _Flattened(grad, self.shape, args)
        self._run = run
        self.evaluations, self.gradient_evaluations = 1, 0
        self.precise = False
        self._origin = x = given.astype(np.float64).ravel()
        self.restart()

        value = _single_number(self._f.strictly(x))
        if not np.isfinite(value):
            raise UndefinedStartError(f"f(x0) is {value}; start from a point where f is finite")
        self.epsilon = float(np.finfo(value.dtype if value.dtype.kind == "f" else float).eps)
        self.start = Point(x, float(value), self._first_gradient(x))

    @property
    def numerical(self) -> bool:
        return self._grad is None

    def shaped(self, x: Array) -> Any:
        """A copy of `x` in the form that the caller gave `x0`."""
        return x.reshape(self.shape).copy() if self.shape else float(x[0])

    def value(self, x: Array) -> float:
        self.evaluations += 1
        return _as_float(value_or_nan(self._f.strictly, x))

    def gradient(self, x: Array) -> Array:
        """The caller's gradient, or else the cheapest differences that are good enough."""
        if self._grad is not None:
            self.gradient_evaluations += 1
            slopes = np.array(value_or_nan(self._grad.strictly, x), float)
            return slopes if slopes.shape == x.shape else _flat_gradient(slopes, x.size)
        if not self.precise:
            slopes = self.central_gradient(x, _CENTRAL_STEP * self.lengths(x))
            if np.isfinite(slopes).all():
                return slopes
        return self.adaptive_gradient(x)

    def central_gradient(self, x: Array, steps: Array) -> Array:
        """Two evaluations for each variable: every step needs one, and none needs its error."""
        ahead, behind = x + steps, x - steps
        nudges = [*enumerate(ahead.tolist()), *enumerate(behind.tolist())]
        evaluate = partial(self._f.nudged, x)
        values = np.array(self._run(evaluate, nudges) if self._run else [*map(evaluate, nudges)])
        self.evaluations += len(nudges)
        self.gradient_evaluations += 1
        slopes: Array = (values[: x.size] - values[x.size :]) / (ahead - behind)
        return slopes

    def adaptive_gradient(self, x: Array) -> Array:
        """The most accurate differences to be had, probing no further than the typical lengths."""
        self.gradient_evaluations += 1
        if not (np.isfinite(x).all() and math.isfinite(self.value(x))):
            return np.full(x.size, math.nan)
        lengths = self.lengths(x)
        near = gradient(self._f, x, step=lengths, workers=self._run)
        self.evaluations += near.evaluations
        slopes = np.asarray(near)
        # A variable that merely starts near zero has a length far too short to show its slope.
        unclear = (lengths < 1e-3) & ~(near.error < 1e-3 * np.abs(slopes))
        if unclear.any():
            wide = gradient(self._f, x, workers=self._run)
            self.evaluations += wide.evaluations
            slopes = np.where(unclear & (wide.error < near.error), wide.value, slopes)
        # At a jump there is no derivative, but a secant across it still shows the way down.
        if (missing := np.isnan(slopes)).any():
            slopes = np.where(missing, self.central_gradient(x, _CENTRAL_STEP * lengths), slopes)
        return slopes

    def point(self, x: Array, value: float | None = None) -> Point:
        return Point(x, self.value(x) if value is None else value, self.gradient(x))

    def rounding(self, value: float) -> float:
        """The least error that a value of f can be assumed to carry."""
        return 2 * self.epsilon * abs(value) + _TINY

    def restart(self) -> None:
        """Forget earlier runs, so that a trial repeats exactly what a new call would do."""
        self._travel = np.zeros_like(self._origin)

    def visit(self, x: Array) -> None:
        """Note how far the descent has taken each variable."""
        self._travel = np.maximum(self._travel, np.abs(x - self._origin))

    def lengths(self, x: Array) -> Array:
        """A typical distance along each variable near `x`.

        Neither size nor travel will do alone: a variable may sit at 1e9 and matter to within 1,
        or come from 1e9 to a minimum at 1.
        """
        here, travel = np.abs(x), np.maximum(self._travel, np.abs(x - self._origin))
        lengths = np.minimum(
            np.maximum(here, np.abs(self._origin)), np.maximum(1.0, np.minimum(travel, here))
        )
        lengths = np.maximum(lengths, 1e-8 * here)
        # A start at zero says nothing about scale, so such a variable borrows from the others.
        borrowed = min(1.0, float(lengths.max())) or 1.0
        floor = np.where(travel == 0, borrowed, 1e-3 * borrowed)
        return np.where(self._origin == 0, np.maximum(lengths, floor), lengths)

    def _first_gradient(self, x: Array) -> Array:
        if self._grad is None:
            slopes, lengths = self.adaptive_gradient(x), self.lengths(x)
            cheap = self.central_gradient(x, _CENTRAL_STEP * lengths)
            error = largest(cheap - slopes)
            # Beside the slopes a little way off, since x0 itself may be a stationary point.
            if not error <= 1e-5 * largest(slopes):
                nearby = self.central_gradient(x + 0.01 * lengths, _CENTRAL_STEP * lengths)
                self.precise = not error <= 1e-7 * largest(nearby)
            slopes = slopes if self.precise else cheap
        else:
            self.gradient_evaluations += 1
            given = real_array(self._grad.strictly(x), "the result of grad")
            if (
                given.size != x.size
                or np.squeeze(given).shape != x.reshape(self.shape).squeeze().shape
            ):
                raise ValueError(
                    f"grad must return an array shaped like x0, {self.shape}, not {given.shape}"
                )
            slopes = given.astype(np.float64).ravel()
        if not np.isfinite(slopes).all():
            raise UndefinedStartError(
                "the gradient at x0 is not finite; start from a point where f has a slope"
            )
        return slopes


def _flat_gradient(slopes: Array, size: int) -> Array:
    if slopes.size == size:
        return slopes.ravel()
    if not np.isnan(slopes).all():
        raise ValueError(f"grad must return {size} numbers, but returned {slopes.size}")
    return np.full(size, math.nan)


def largest(values: Array) -> float:
    """The largest magnitude. Unlike a sum of squares, it neither overflows nor underflows."""
    return float(np.abs(values).max())


def _as_float(value: object) -> float:
    return float(value if isinstance(value, float) else _single_number(value))


def _single_number(value: object) -> Array:
    if value is None:
        raise TypeError("f returned None; it must return the number to minimise")
    if isinstance(value, tuple):
        raise TypeError(
            "f returned a tuple; return the value alone, and pass the gradient as grad="
        )
    array = real_array(value, "the result of f")
    if array.size != 1:
        raise ValueError(
            f"f must return one number, not an array of shape {array.shape}; sum or average it"
        )
    return array.reshape(())
