"""Calling the caller's function on free variables: counted, within bounds and within a budget."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from downslope._checks import Array, whole_number
from downslope.derivatives.automatic.gradients import TracedGradient, traced_gradient
from downslope.derivatives.calling.policy import (
    call_at_given_point,
    call_at_trial_point,
    with_args,
)
from downslope.derivatives.calling.workers import Map, in_turn
from downslope.problem.parameters import Parameters


class BudgetSpentError(Exception):
    """The next call would pass `max_evaluations`. It never reaches the caller."""


class CountedFunction:
    """The only way from a solver to the caller's function.

    Attributes:
        refusal: The exception by which the function last refused a point, if it did so.
    """

    def __init__(
        self,
        f: Callable[..., Any],
        parameters: Parameters,
        args: Any = (),
        max_evaluations: int | None = None,
        run: Map = in_turn,
        name: str = "f",
    ) -> None:
        self._f, self.parameters, self._run = with_args(f, args, name), parameters, run
        self._name = name
        self.evaluations = 0
        self.budget = math.inf
        if max_evaluations is not None:
            self.budget = whole_number(max_evaluations, "max_evaluations")
        self.refusal: Exception | None = None
        self.has_raised = False

    def at_start(self) -> Any:
        self._spend(1)
        start = self.parameters.argument(self.parameters.start)
        return call_at_given_point(self._f, start, self._name, "x0")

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

    def traced(self, x: Array, last: TracedGradient | None) -> TracedGradient:
        self._spend(1)
        return traced_gradient(self._f, self.parameters.layout, self.parameters.expand(x), last)

    def _call(self, argument: Any) -> Any:
        self._spend(1)
        value, self.refusal = call_at_trial_point(self._f, argument)
        self.has_raised |= self.refusal is not None
        return value

    def _spend(self, calls: int) -> None:
        if self.evaluations + calls > self.budget:
            raise BudgetSpentError
        self.evaluations += calls


def _with_entry(
    f: Callable[[Any], Any], parameters: Parameters, x: Array, move: tuple[int, float]
) -> Any:
    value = call_at_trial_point(f, parameters.moved(x, *move))[0]
    return value.copy() if isinstance(value, np.ndarray) else value  # f may reuse its array
