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
from downslope.descent.result import Trajectory
from downslope.descent.rules import Optimizer
from downslope.problem.objective import Objective
from downslope.problem.values import Point
from downslope.verification.curvature import DIRECTIONS, Hints
from downslope.verification.inspection import DEFAULT_TOL, Inspection, ended, inspect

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
        start: Point,
        trajectory: Trajectory,
        optimizer: Optimizer,
        max_steps: int,
        tol: float,
    ) -> None:
        self.objective, self.trajectory, self.optimizer = objective, trajectory, optimizer
        self.max_steps, self.tol = max_steps, tol
        self.start = self.point = start
        # Consecutive points, because a thinned path hides a swing from side to side.
        length = min(_TAIL_POINTS[1], max(_TAIL_POINTS[0], _TAIL_NUMBERS // self.point.x.size))
        self.tail = deque([self.point.x], maxlen=length)
        self.seen: Inspection | None = None
        self._next_inspection = 0

    def run(self) -> Halt:
        objective, trajectory, remember = self.objective, self.trajectory, self.tail.append
        rule = self._rule()
        point, is_given = self.start, objective.method == "given"
        x, value, gradient = point[:3]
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
            if is_given:
                gradient = objective.exact_gradient(x)
            if not is_given or (point.box.is_bounded and not np.isfinite(gradient).all()):
                if not math.isfinite(value := objective.value(x)):
                    return "blew_up"
                gradient = (point := objective.point(point, x, value)).gradient
            if step == next_check:
                next_check += 1 + step // _CHECK_SPACING
                if not np.isfinite(gradient).all():
                    return "blew_up"
                if self._has_come_to_rest(
                    step, point._replace(x=x, gradient=gradient), earlier_gradient
                ):
                    return "rested"
        self.point = point._replace(x=x, value=value, gradient=gradient)
        return "out_of_steps" if np.isfinite(gradient).all() else "blew_up"

    def inspect(self, stuck: bool) -> Inspection:
        objective, point = self.objective, self.point
        x = point.x
        # Many variables make an inspection by differences costly, so a plain slope gets none.
        if objective.numerical and len(x) > DIRECTIONS:
            gradient = point.box.projected(x, point.gradient)
            fall = np.sum(gradient * (gradient / np.abs(point.diagonal)) / 2, where=gradient != 0)
            if fall > objective.target(point):
                self.seen = Inspection(ended(objective, point, "slope"), fall=fall)
                return self.seen
        self.point = point = objective.calibrated(point)
        if objective.abandons_trace(point):
            self.point = point = objective.calibrated(objective.begin(x))
        hints, tol = Hints([point.gradient, x - self.tail[0]], point.steps), self.tol or DEFAULT_TOL
        stuck |= objective.numerical
        self.seen = inspect(objective, point, hints, tol, 0.0, stuck, is_fine=False)
        return self.seen

    def _rule(self) -> Callable[..., tuple[Any, ...]]:
        """The rule sees each array of x0 whole, and its step is then cut back to the bounds."""
        parameters, box = self.objective.parameters, self.start.box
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

    def _has_come_to_rest(self, step: int, point: Point, earlier_gradient: Array) -> bool:
        if not self.tol or step < self._next_inspection:
            return False
        objective, x, lengths = self.objective, point.x, self.objective.parameters.lengths
        gradient, earlier_gradient = (
            point.box.projected(x, each) for each in (point.gradient, earlier_gradient)
        )
        moved, slope = largest(x - self.tail[-2]), largest(gradient)
        # At this much change in the gradient for each step, how far is it to zero?
        change = largest(gradient - earlier_gradient)
        distance = moved * (slope / change) if change else math.inf if slope else 0.0
        level = objective.numerical and self._is_level()
        if not level and distance > self.tol * max(1.0, largest(x)):
            return False
        if not level and distance > self.tol * largest(lengths(x)):
            return False
        self.point = point._replace(value=objective.value(x))
        if not math.isfinite(self.point.value):
            return False
        self._next_inspection = step + step // _INSPECTION_SPACING
        found = (seen := self.inspect(stuck=False)).found
        if found.kind in ("slope", "edge") and (seen.lower is None or objective.method != "given"):
            return False
        if found.kind != "minimum" and moved > self.tol * largest(lengths(x)):
            return False  # momentum may yet carry it off the flat
        self.trajectory.add(step, x, self.point.value)
        return True

    def _is_level(self) -> bool:
        values = self.trajectory.values[-_LEVEL_VALUES:]
        rounding = self.objective.rounding(values[-1])
        return len(values) == _LEVEL_VALUES and max(values) - min(values) <= rounding
