"""What a run of `minimize` records and returns."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from downslope._checks import Array
from downslope.problem.function import BudgetSpentError
from downslope.problem.objective import Method, Objective
from downslope.problem.values import Point

Status: TypeAlias = Literal[
    "converged",
    "diverged",
    "oscillating",
    "too_slow",
    "saddle",
    "max_steps",
    "max_evaluations",
    "stopped",
]

# A path keeps enough points for a picture, in at most 32 MB.
_PATH_POINTS, _PATH_NUMBERS = 1024, 1 << 22


@dataclass(frozen=True, eq=False)
class Result:
    """How a run of `minimize` ended.

    Attributes:
        x: Where it ended, in the form of `x0`. After divergence, the best finite point.
        value: f at `x`.
        status: "converged", "diverged", "oscillating", "too_slow", "saddle", "max_steps",
            "max_evaluations", or "stopped" by the callback.
        message: The reason, in a plain sentence.
        suggested_learning_rate: If the rate was at fault, one that was tried and did better.
        steps: The number of steps taken.
        evaluations: Calls of f, including those for differences, checks and trials of rates.
        gradient_evaluations: Gradients computed, counted in the same way.
        gradient_method: "given"; "automatic" if f was traced; or "numerical", for differences.
        at_bound: The names or indices of the variables that ended on a bound.
        undetermined: After convergence, those of the variables that can move without raising f.
        gradient: The gradient at `x`; 0 for a fixed variable, and NaN if the budget left none.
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
    gradient_method: Method
    at_bound: list[Any]
    undetermined: list[Any]
    gradient: Any = field(repr=False)
    resolution: Any = field(repr=False)
    path: Any = field(repr=False)
    path_values: Array = field(repr=False)
    path_steps: Array = field(repr=False)

    @property
    def converged(self) -> bool:
        return self.status == "converged"

    def __str__(self) -> str:
        return f"{self.status}: {self.message}\nf = {self.value:.10g} at x = {describe(self.x)}"


def describe(x: Any, precision: int = 8) -> str:
    """A point in a line or two."""
    if isinstance(x, dict):
        items = (f"{key}: {describe(item, precision)}" for key, item in x.items())
        return "{" + ", ".join(items) + "}"
    return np.array2string(np.asarray(x), precision=precision, threshold=12)


class Progress(NamedTuple):
    """What a callback receives after each step."""

    step: int
    x: Any
    value: float


Callback: TypeAlias = Callable[[Progress], object]


class Ending(NamedTuple):
    """A method's account of its run. Its `point` is the last that had a gradient."""

    status: Status
    message: str
    x: Array
    value: float
    resolution: Array | None = None
    suggested_learning_rate: float | None = None
    point: Point | None = None


class Trajectory:
    """The points of a run, thinned evenly so that memory stays bounded."""

    def __init__(self, objective: Objective, callback: Callback | None = None) -> None:
        self._objective, self.callback = objective, callback
        start = objective.parameters.start
        self._capacity = min(_PATH_POINTS, max(4, _PATH_NUMBERS // max(start.size, 1)))
        self.steps, self.points, self.values = [0], [start], [objective.first]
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
        answer = self.callback(Progress(step, self._objective.parameters.shaped(x), value))
        return answer is True or answer is np.True_

    def stopped(self) -> Ending:
        message = f"The callback stopped the run at step {self.steps[-1]}."
        return Ending("stopped", message, self.points[-1], self.values[-1])

    def out_of_evaluations(self) -> Ending:
        budget, best = self._objective.function.budget, int(np.argmin(self.values))
        message = (
            f"No minimum was verified within max_evaluations={budget}; the best point is kept."
        )
        return Ending("max_evaluations", message, self.points[best], self.values[best])

    def result(self, ending: Ending) -> Result:
        objective, parameters = self._objective, self._objective.parameters
        gradient, resolution = np.full(ending.x.size, np.nan), ending.resolution
        point = ending.point
        with suppress(BudgetSpentError):
            if point and point.x is not ending.x:
                point = objective.point(point._replace(is_rough=False), ending.x, ending.value)
            if ending.x.size:
                gradient = (point or objective.begin(ending.x)).gradient
        undetermined = np.zeros(ending.x.size, bool) if resolution is None else np.isinf(resolution)
        return Result(
            x=parameters.shaped(ending.x),
            value=ending.value,
            status=ending.status,
            message=ending.message + objective.remark,
            suggested_learning_rate=ending.suggested_learning_rate,
            steps=self.steps[-1],
            evaluations=objective.function.evaluations,
            gradient_evaluations=objective.gradient_evaluations,
            gradient_method=objective.method,
            at_bound=parameters.names((point or parameters).box.touches(ending.x)),
            undetermined=parameters.names(undetermined),
            gradient=parameters.shaped(gradient, fill=0.0),
            resolution=None if resolution is None else parameters.shaped(resolution, fill=0.0),
            path=parameters.layout.restore(np.array([*map(parameters.expand, self.points)])),
            path_values=np.array(self.values),
            path_steps=np.array(self.steps),
        )
