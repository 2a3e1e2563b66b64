"""Descent by the caller's update rule, step for step as the textbook has it."""

import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, repeat
from typing import Any, Literal

import numpy as np

from downslope._checks import Array
from downslope.derivatives.vectors import largest
from downslope.descent.curves import blow_up_limit
from downslope.descent.problem.objective import Objective, Point
from downslope.descent.result import Trajectory
from downslope.descent.rules import Optimizer
from downslope.descent.verification.curvature import SubspaceHints
from downslope.descent.verification.inspection import DEFAULT_TOL, Inspection, inspect

Halt = Literal["rested", "blew_up", "stopped", "out_of_steps"]
Terms = Sequence[Any]

_BLOCK = 1024  # steps whose coefficients are computed at once
# The last points are kept: enough to show a swing, and within that, 32 MB at most.
_TAIL_POINTS, _TAIL_NUMBERS = (6, 64), 1 << 22
# Checks and inspections thin out, so a run lasts at most 6% and 25% longer than it needs to.
_CHECK_SPACING, _INSPECTION_SPACING = 16, 4
_LEVEL_VALUES = 4  # recorded values that must agree to rounding for f to count as level


class GivenRule:
    """One run. f is evaluated only at recorded points, since the steps need only the gradient."""

    def __init__(
        self,
        objective: Objective,
        trajectory: Trajectory,
        optimizer: Optimizer,
        max_steps: int,
        tol: float,
    ) -> None:
        self.objective, self.trajectory, self.optimizer = objective, trajectory, optimizer
        self.max_steps, self.tol = max_steps, tol
        self.point = objective.start
        # Consecutive points, because a thinned path hides a swing from side to side.
        length = min(_TAIL_POINTS[1], max(_TAIL_POINTS[0], _TAIL_NUMBERS // self.point.x.size))
        self.tail = deque([self.point.x], maxlen=length)
        self.found: Inspection | None = None
        self._next_inspection = 0

    def run(self) -> Halt:
        objective, trajectory, remember = self.objective, self.trajectory, self.tail.append
        objective.restart()
        rule = self._rule()
        x, value, gradient = self.point
        state = [np.zeros(objective.parameters.layout.size)] * len(self.optimizer.state_names)
        limit, watched = blow_up_limit(value), trajectory.callback is not None
        next_check = 1
        for step, coefficients in enumerate(self._coefficients(), 1):
            earlier_gradient = gradient
            x, *state = rule(x, gradient, *state, *coefficients)
            remember(x)
            if watched or step % trajectory.stride == 0 or step == self.max_steps:
                value = objective.value(x)
                if not -math.inf < value <= limit:
                    return "blew_up"
                trajectory.add(step, x, value)
                if watched and trajectory.caller_stops(step, x, value):
                    return "stopped"
            gradient = objective.gradient(x)
            if step == next_check:
                next_check += 1 + step // _CHECK_SPACING
                if not np.isfinite(gradient).all():
                    return "blew_up"
                if self._has_come_to_rest(step, gradient, earlier_gradient):
                    return "rested"
        self.point = Point(x, value, gradient)
        return "out_of_steps" if np.isfinite(gradient).all() else "blew_up"

    def inspect(self, stuck: bool) -> Inspection:
        objective, (x, value, _) = self.objective, self.point
        if objective.numerical:
            self.point = Point(x, value, objective.best_differences(x))
        stuck = stuck or objective.numerical
        hints = SubspaceHints(x - self.tail[0], np.ones_like(x))
        self.found = inspect(objective, self.point, self.tol or DEFAULT_TOL, hints, stuck)
        return self.found

    def _rule(self) -> Callable[..., tuple[Any, ...]]:
        """The rule sees each array of x0 whole, and its step is then cut back to the bounds."""
        parameters, box = self.objective.parameters, self.objective.box
        step = self.optimizer.formula.flat_step([block.shape for block in parameters.layout.blocks])

        def restricted(x: Array, gradient: Array, *rest: Any) -> tuple[Any, ...]:
            moved, *state = step(parameters.expand(x), parameters.expand(gradient, 0.0), *rest)
            return box.clip(moved[parameters.free]), *state

        return restricted if parameters.has_fixed or box.is_bounded else step

    def _coefficients(self) -> Iterator[Terms]:
        def block(first: int) -> Iterator[Terms]:
            steps = np.arange(first, min(first + _BLOCK, self.max_steps))
            table = self.optimizer.coefficients(steps, self.max_steps)
            if (table == table[0]).all():
                # NumPy multiplies by an array of no dimensions faster than by a float.
                return repeat([np.array(term) for term in table[0]], len(steps))
            rows: list[Terms] = table.tolist()
            return iter(rows)

        return chain.from_iterable(map(block, range(0, self.max_steps, _BLOCK)))

    def _has_come_to_rest(self, step: int, gradient: Array, earlier_gradient: Array) -> bool:
        if not self.tol or step < self._next_inspection:
            return False
        objective, x = self.objective, self.tail[-1]
        objective.visit(x)
        full_gradient, gradient = gradient, objective.box.projected(x, gradient)
        earlier_gradient = objective.box.projected(x, earlier_gradient)
        moved, slope = largest(x - self.tail[-2]), largest(gradient)
        # At this much change in the gradient for each step, how far is it to zero?
        change = largest(gradient - earlier_gradient)
        distance = moved * (slope / change) if change else math.inf if slope else 0.0
        level = objective.numerical and self._is_level()
        if not level and distance > self.tol * max(1.0, largest(x)):
            return False
        if not level and distance > self.tol * largest(objective.lengths(x)):
            return False
        self.point = Point(x, objective.value(x), full_gradient)
        if not math.isfinite(self.point.value):
            return False
        self._next_inspection = step + step // _INSPECTION_SPACING
        found = self.inspect(stuck=False)
        if found.kind in ("slope", "edge") and found.lower is None:
            return False
        if found.kind != "minimum" and moved > self.tol * largest(objective.lengths(x)):
            return False  # momentum may yet carry it off the flat
        self.trajectory.add(step, x, self.point.value)
        return True

    def _is_level(self) -> bool:
        values = self.trajectory.values[-_LEVEL_VALUES:]
        rounding = self.objective.rounding(values[-1])
        return len(values) == _LEVEL_VALUES and max(values) - min(values) <= rounding
