"""Calling the caller's function on free variables: counted, within bounds and within a budget."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from downslope._checks import Array, InputError, InputTypeError, real_array, whole_number
from downslope.derivatives.calling.policy import (
    UndefinedError,
    call_at_given_point,
    call_at_trial_point,
    real_or_nan,
)
from downslope.derivatives.calling.workers import Map, in_turn
from downslope.derivatives.precision import precision_of
from downslope.descent.problem.parameters import Parameters


class BudgetSpentError(Exception):
    """The next call would pass `max_evaluations`. It never reaches the caller."""


class CountedFunction:
    """The only way from a solver to the caller's function.

    Attributes:
        refusal: The exception by which the function last refused a point, if it did so.
    """

    def __init__(
        self,
        f: Callable[[Any], Any],
        parameters: Parameters,
        max_evaluations: int | None = None,
        run: Map = in_turn,
    ) -> None:
        self._f, self.parameters, self._run = f, parameters, run
        self.evaluations = 0
        self.budget = math.inf
        if max_evaluations is not None:
            self.budget = whole_number(max_evaluations, "max_evaluations")
        self.refusal: Exception | None = None

    def at_start(self, name: str = "f") -> Any:
        self._spend(1)
        start = self.parameters.argument(self.parameters.start)
        return call_at_given_point(self._f, start, name, "x0")

    def __call__(self, x: Array) -> Any:
        """What the function returns, or NaN outside its bounds or its domain."""
        if not self.parameters.box.holds(x):
            return math.nan
        return self._call(self.parameters.argument(x))

    def along(self, x: Array, index: int, entry: float) -> Any:
        """The same with one entry replaced, for an `x` that is within the bounds."""
        if not self.parameters.box.allows(index, entry):
            return math.nan
        return self._call(self.parameters.moved(x, index, entry))

    def along_axes(self, x: Array, moves: list[tuple[int, float]]) -> list[Any]:
        """The values with one entry of `x` replaced at a time, shared among the workers."""
        self._spend(len(moves))
        return self._run(partial(_with_entry, self._f, self.parameters, x), moves)

    def at_each(self, points: Array) -> list[Any]:
        """The values at the rows of `points`, which lie within the bounds."""
        self._spend(len(points))
        return self._run(partial(_at_point, self._f, self.parameters), points)

    def _call(self, argument: Any) -> Any:
        self._spend(1)
        value, self.refusal = call_at_trial_point(self._f, argument)
        return value

    def _spend(self, calls: int) -> None:
        if self.evaluations + calls > self.budget:
            raise BudgetSpentError
        self.evaluations += calls


def _at_point(f: Callable[[Any], Any], parameters: Parameters, x: Array) -> Any:
    return _value_at(f, parameters.argument(x))


def _value_at(f: Callable[[Any], Any], argument: Any) -> Any:
    value = call_at_trial_point(f, argument)[0]
    return value.copy() if isinstance(value, np.ndarray) else value  # f may reuse its array


def _with_entry(
    f: Callable[[Any], Any], parameters: Parameters, x: Array, move: tuple[int, float]
) -> Any:
    return _value_at(f, parameters.moved(x, *move))


def as_float(value: Any) -> float:
    if isinstance(value, float):
        return float(value)
    if np.iscomplexobj(value):
        value = real_or_nan(value, "the result of f")
    return float(_single_number(value))


def first_value(value: object) -> tuple[float, float]:
    """f at the start, and the relative spacing of its type."""
    number = _single_number(value)
    if not np.isfinite(number):
        raise UndefinedError(f"f(x0) is {number}; start from a point where f is finite")
    return float(number), precision_of(number.dtype)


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
