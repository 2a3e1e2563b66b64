"""Descent that chooses its own steps: limited-memory BFGS directions and a line search."""

import math
from collections import deque

import numpy as np

from downslope._checks import Array
from downslope.descent.curvature import DIRECTIONS, Curvature, Hints
from downslope.descent.endings import at_rest, counted, ending, escaped, gradient_is_wrong
from downslope.descent.inspection import Inspection, inspect
from downslope.descent.line_search import cautious_step, line_search
from downslope.descent.objective import Objective, Point, largest
from downslope.descent.result import Ending, Trail

_MOST_NUMBERS = 1 << 23
_FRUITLESS_INSPECTIONS = 5


class _Memory:
    """Recent steps and the changes they made to the gradient, which imply an inverse Hessian."""

    def __init__(self, size: int) -> None:
        capacity = min(DIRECTIONS, max(8, _MOST_NUMBERS // size), 2 * size + 4)
        self._pairs: deque[tuple[Array, Array, float]] = deque(maxlen=capacity)
        self._diagonal: Array | None = None

    def __bool__(self) -> bool:
        return bool(self._pairs)

    def clear(self) -> None:
        self._pairs.clear()
        self._diagonal = None

    def learn(self, step: Array, change: Array) -> None:
        # The formulas ignore a common factor, and this one keeps their products in range.
        size = math.sqrt(largest(step)) * math.sqrt(largest(change))
        step, change = step / size, change / size
        product = float(step @ change)
        if not 0 < product < math.inf:
            return
        # Gilbert and Lemaréchal's diagonal, which learns the scale of each variable.
        diagonal = np.ones_like(step) if self._diagonal is None else self._diagonal
        diagonal = diagonal * (product / (change * diagonal @ change))
        pull = step / diagonal
        share = pull * step / (pull @ step)
        diagonal = diagonal / (1 - share + change * diagonal * change / product)
        if np.isfinite(diagonal).all() and (diagonal > 0).all():
            self._diagonal = diagonal
        if self._diagonal is not None:
            self._pairs.append((step, change, product))

    def adopt(self, curvature: Curvature) -> None:
        """Take in measured curvature, so that the next step is Newton's."""
        firm = curvature.firm
        for pair in zip(curvature.directions[firm], curvature.gradient_changes[firm], strict=True):
            self.learn(*pair)

    def scales(self, like: Array) -> Array:
        return np.ones_like(like) if self._diagonal is None else np.sqrt(self._diagonal)

    def step(self, point: Point) -> Array:
        if self._diagonal is None:
            return cautious_step(point)
        step, weights = -point.gradient, []
        for earlier, change, product in reversed(self._pairs):
            weights.append(earlier @ step / product)
            step -= weights[-1] * change
        step *= self._diagonal
        for earlier, change, product in self._pairs:
            step += (weights.pop() - change @ step / product) * earlier
        return step


class QuasiNewton:
    """One run. It descends until it seems to be done or stuck, and then inspects the point."""

    def __init__(self, objective: Objective, trail: Trail, max_steps: int, tol: float) -> None:
        self._objective, self._trail, self._max_steps, self._tol = objective, trail, max_steps, tol
        self._point = objective.start
        self._memory = _Memory(self._point.x.size)
        self._steps = 0
        # The size of a step is a rough guide, and more steps cost less than a second inspection.
        self._tiny = tol / 10
        self._measured_noise = 0.0
        self._saddle: Ending | None = None

    def run(self) -> Ending:
        fruitless, inspected = 0, math.inf
        while True:
            stuck = self._descend()
            if isinstance(stuck, Ending):
                return stuck
            if self._sharpen_gradient():
                continue
            # With tol=0 or a noisy f, inspections could otherwise go on finding crumbs for ever.
            gained = inspected - self._point.value > 100 * self._noise()
            fruitless, inspected = 0 if gained else fruitless + 1, self._point.value
            found = self._inspect(stuck or fruitless > 1)
            if found.kind not in ("slope", "saddle"):
                break
            if self._steps >= self._max_steps:
                return self._out_of_steps()
            hopeless = fruitless >= _FRUITLESS_INSPECTIONS
            hopeless = hopeless or gradient_is_wrong(self._objective, self._point)
            way_on = None if hopeless else self._way_on(found)
            if way_on is None:
                found = found if stuck else self._inspect(True)
                break
            if found.lower is None and not stuck:
                self._tiny /= 30
            if end := self._move_to(way_on):
                return end
        return at_rest(self._objective, self._trail, self._point, found)

    def _descend(self) -> Ending | bool:
        """Take steps until they become tiny (False), stop helping (True), or end the run."""
        objective, memory = self._objective, self._memory
        idle, least_gradient = 0, largest(self._point.gradient)
        while idle < (3 if objective.numerical else 20):
            point = self._point
            if not point.gradient.any():
                return True
            step = memory.step(point)
            if self._steps >= self._max_steps or (memory and self._is_tiny(step)):
                return False
            reached = line_search(objective, point, step, self._noise())
            if reached is None:
                return True
            memory.learn(reached.x - point.x, reached.gradient - point.gradient)
            if end := self._move_to(reached):
                return end
            idle += 1
            if point.value - reached.value > self._noise():
                idle = 0
            if largest(reached.gradient) < least_gradient / 2:
                idle, least_gradient = 0, largest(reached.gradient)
        return True

    def _is_tiny(self, step: Array) -> bool:
        x = self._point.x
        lengths = self._objective.lengths(x)
        # A variable that ends far below its start is followed four digits further.
        scales = np.minimum(lengths, np.maximum(np.abs(x), 1e-4 * lengths))
        return largest(step / scales) <= self._tiny

    def _sharpen_gradient(self) -> bool:
        """Change from cheap differences to adaptive ones, if that has not been done yet."""
        objective = self._objective
        if objective.precise or not objective.numerical:
            return False
        objective.precise = True
        self._point = objective.point(self._point.x, self._point.value)
        return True

    def _inspect(self, stuck: bool) -> Inspection:
        points = self._trail.points
        drift = self._point.x - points[len(points) * 3 // 4 - 1]
        hints = Hints(drift, self._memory.scales(drift))
        stuck = stuck or self._objective.numerical
        found = inspect(self._objective, self._point, self._tol, hints, stuck)
        self._measured_noise = found.noise
        return found

    def _way_on(self, found: Inspection) -> Point | None:
        """A better point, using what the inspection learned."""
        objective, point, memory = self._objective, self._point, self._memory
        if found.lower is not None:
            if found.kind == "saddle":
                self._saddle = ending("saddle", self._steps, point.x, point.value)
            memory.clear()
            lower = objective.point(*found.lower)
            if not np.isfinite(lower.gradient).all():
                return None
            return line_search(objective, lower, lower.x - point.x, found.noise) or lower
        assert found.curvature is not None
        memory.adopt(found.curvature)
        newton = found.curvature.newton_step(point.gradient)
        reached = line_search(objective, point, newton, found.noise)
        if reached is None:
            memory.clear()
            reached = line_search(objective, point, cautious_step(point), found.noise)
        return reached

    def _move_to(self, point: Point) -> Ending | None:
        self._point, self._steps = point, self._steps + 1
        self._objective.visit(point.x)
        self._trail.add(self._steps, point.x, point.value)
        if self._trail.caller_stops(self._steps, point.x, point.value):
            return self._trail.stopped()
        end = escaped(self._objective, self._trail, point.x, point.value)
        if end and self._saddle:
            message = "This is a saddle, an inflection or a maximum. Beyond it, " + end.message
            return self._saddle._replace(message=message)
        return end

    def _noise(self) -> float:
        return max(self._objective.rounding(self._point.value), self._measured_noise)

    def _out_of_steps(self) -> Ending:
        message = f"No minimum was reached in {counted(self._steps)}. Raise max_steps."
        return Ending("max_steps", message, self._point.x, self._point.value)
