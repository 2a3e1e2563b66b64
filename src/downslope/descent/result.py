"""What a run of `minimize` records and returns."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from downslope._checks import Array
from downslope.descent.objective import Objective

Status: TypeAlias = Literal[
    "converged", "diverged", "oscillating", "too_slow", "saddle", "max_steps", "stopped"
]

_PATH_POINTS = 1024
_PATH_NUMBERS = 1 << 22


@dataclass(frozen=True, eq=False)
class Result:
    """How a run of `minimize` ended.

    Attributes:
        x: Where it ended, shaped like `x0`. After divergence, the best finite point.
        value: f at `x`.
        status: "converged", "diverged", "oscillating", "too_slow", "saddle", "max_steps", or
            "stopped" by the callback.
        message: The reason, in a plain sentence.
        suggested_learning_rate: If the rate was at fault, one that was tried and did better.
        steps: The number of steps taken.
        evaluations: Calls of f, including those for differences, checks and trials of rates.
        gradient_evaluations: Gradients computed, counted in the same way.
        gradient: The gradient at `x`.
        resolution: After convergence, how closely the values of f pin down each variable.
        path: The points visited, from `x0` on. A long run keeps every 2nd, 4th, ... and the last.
        path_values: f at each point of `path`.
        path_steps: The step at which each point of `path` was reached.
    """

    x: Any
    value: float
    status: Status
    message: str
    suggested_learning_rate: float | None
    steps: int
    evaluations: int
    gradient_evaluations: int
    gradient: Any = field(repr=False)
    resolution: Any = field(repr=False)
    path: Array = field(repr=False)
    path_values: Array = field(repr=False)
    path_steps: Array = field(repr=False)

    @property
    def converged(self) -> bool:
        return self.status == "converged"

    def __str__(self) -> str:
        x = np.array2string(np.asarray(self.x), threshold=12)
        return f"{self.status}: {self.message}\nf = {self.value:.10g} at x = {x}"


class Progress(NamedTuple):
    """What a callback receives after each step."""

    step: int
    x: Any
    value: float


Callback: TypeAlias = Callable[[Progress], object]


class Ending(NamedTuple):
    """A method's account of its run."""

    status: Status
    message: str
    x: Array
    value: float
    resolution: Array | None = None
    suggested_learning_rate: float | None = None


class Trail:
    """The points of a run, thinned evenly so that memory stays bounded."""

    def __init__(self, objective: Objective, callback: Callback | None = None) -> None:
        self._objective, self.callback = objective, callback
        start = objective.start
        self._capacity = min(_PATH_POINTS, max(4, _PATH_NUMBERS // start.x.size))
        self.steps, self.points, self.values = [0], [start.x], [start.value]
        self.stride = 1

    def add(self, step: int, x: Array, value: float) -> None:
        """Record a point. One that falls between strides stays only while it is the last."""
        if self.steps[-1] % self.stride or self.steps[-1] == step:
            del self.steps[-1], self.points[-1], self.values[-1]
        self.steps.append(step)
        self.points.append(x)
        self.values.append(value)
        if len(self.steps) > self._capacity and len(self.steps) % 2 and step % self.stride == 0:
            del self.steps[1::2], self.points[1::2], self.values[1::2]
            self.stride *= 2

    def caller_stops(self, step: int, x: Array, value: float) -> bool:
        if self.callback is None:
            return False
        answer = self.callback(Progress(step, self._objective.shaped(x), value))
        return answer is True or answer is np.True_

    def stopped(self) -> Ending:
        message = f"The callback stopped the run at step {self.steps[-1]}."
        return Ending("stopped", message, self.points[-1], self.values[-1])

    def result(self, ending: Ending) -> Result:
        objective = self._objective
        gradient = objective.gradient(ending.x)
        return Result(
            x=objective.shaped(ending.x),
            value=ending.value,
            status=ending.status,
            message=ending.message,
            suggested_learning_rate=ending.suggested_learning_rate,
            steps=self.steps[-1],
            evaluations=objective.evaluations,
            gradient_evaluations=objective.gradient_evaluations,
            gradient=objective.shaped(gradient),
            resolution=None if ending.resolution is None else objective.shaped(ending.resolution),
            path=np.array(self.points).reshape(-1, *objective.shape),
            path_values=np.array(self.values),
            path_steps=np.array(self.steps),
        )
