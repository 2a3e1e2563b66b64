"""Descent that chooses its own steps: limited-memory BFGS directions and a line search."""

import math

import numpy as np

from downslope._checks import Array
from downslope.derivatives.vectors import largest
from downslope.descent.endings import at_rest, counted, ending, escaped, gradient_is_wrong
from downslope.descent.problem.noise import coarse_noise, steps_for_noise
from downslope.descent.problem.objective import Objective, Point
from downslope.descent.quasi_newton.edges import adopt_edges, edges_hold
from downslope.descent.quasi_newton.lbfgs import InverseHessian
from downslope.descent.quasi_newton.line_search import cautious_step, line_search
from downslope.descent.quasi_newton.plateaus import lower_ground
from downslope.descent.result import Ending, Trajectory
from downslope.descent.verification.curvature import SubspaceHints
from downslope.descent.verification.inspection import Inspection, inspect

# With tol=0 or a noisy f, inspections could go on finding crumbs for ever. One is fruitless if f
# has not fallen by this many times its noise since the last.
_FRUITLESS_INSPECTIONS, _REAL_GAIN = 5, 100
# A step's size is a rough guide, and more steps cost less than a second inspection. So a run goes
# on to this share of tol, and to this much less after each inspection that came too soon.
_SHARE_OF_TOL, _TIGHTENING = 0.1, 30
_FURTHER_DIGITS = 1e-4  # for a variable that ends far below its start
# Steps in a row that neither lower f nor halve the gradient. Only an exact one can still guide.
_IDLE_NUMERICAL_STEPS, _IDLE_STEPS = 3, 20
# Progress is reviewed after this many steps and this many for each variable. It is a crawl if f
# fell by under this share of itself and of its fall so far, and the gradient did not halve.
_REVIEW_STEPS, _REVIEW_STEPS_EACH, _CRAWL = 100, 10, 1e-5
_MOST_CRAWLS = 3
_CALLS_PER_STEP = 4  # for each variable; the differences of a costly step count as several steps
# Noise is measured anew this often at most, for as long as it changes by this factor.
_NOISE_MEASUREMENTS, NOISE_CHANGE = 6, 3
_TOLERABLE_NOISE = 0.01  # as a share of f
_CUT_SHORT = 3  # steps in a row
_EDGE_SEARCHES = 10  # and one for each variable


class QuasiNewton:
    """One run. It descends until it seems to be done or stuck, and then inspects the point."""

    def __init__(
        self, objective: Objective, trajectory: Trajectory, max_steps: int, tol: float, start: Point
    ) -> None:
        self._objective, self._trajectory = objective, trajectory
        self._max_steps, self._tol = max_steps, tol
        self.point, self._steps = start, trajectory.steps[-1]
        self._first_value = start.value
        self._memory = InverseHessian(start.x.size)
        self._tiny = tol * _SHARE_OF_TOL
        self._measured_noise = 0.0
        self._saddle: Ending | None = None
        self._noise_measurements = _NOISE_MEASUREMENTS if objective.numerical else 0
        self._edge_searches = _EDGE_SEARCHES + self.point.x.size
        self._reviewed_at = 0
        self._reviewed, self._crawls = (self.point.value, math.inf), 0

    def run(self) -> Ending:
        fruitless, inspected = 0, math.inf
        if self._objective.precise:
            self._allow_for_noise()
        while True:
            stuck = self._descend()
            if isinstance(stuck, Ending):
                return stuck
            if self._steps < self._max_steps and (
                (stuck and self._meet_edges()) or self._allow_for_noise()
            ):
                continue
            if self._sharpen_gradient():
                continue
            gained = inspected - self.point.value > _REAL_GAIN * self._noise()
            fruitless, inspected = 0 if gained else fruitless + 1, self.point.value
            found = self._inspect(stuck or fruitless > 1)
            if found.kind not in ("slope", "saddle"):
                break
            if self._steps >= self._max_steps:
                return self._out_of_steps()
            if self._crawls >= _MOST_CRAWLS:
                return ending("crawl", self._steps, self.point.x, self.point.value)
            hopeless = fruitless >= _FRUITLESS_INSPECTIONS
            hopeless = hopeless or gradient_is_wrong(self._objective, self.point)
            way_on = None if hopeless else self._way_on(found)
            if way_on is None:
                found = found if stuck else self._inspect(True)
                break
            if found.lower is None and not stuck:
                self._tiny /= _TIGHTENING
            if end := self._move_to(way_on):
                return end
        if not edges_hold(self._objective, self.point.x):
            found = found._replace(kind="edge")
        return at_rest(self._objective, self._trajectory, self.point, found)

    def _descend(self) -> Ending | bool:
        """Take steps until they become tiny (False), stop helping (True), or end the run."""
        objective, memory = self._objective, self._memory
        idle, cut_short, steepness = 0, 0, self._steepness()
        least_gradient = steepness
        while idle < (_IDLE_NUMERICAL_STEPS if objective.numerical else _IDLE_STEPS):
            point = self.point
            if not steepness:
                return True
            step = memory.step(point, objective.box)
            if self._steps >= self._max_steps or (memory and self._is_tiny(step)):
                return False
            undefined = objective.undefined_values
            reached = self._search(point, step, self._noise())
            if reached is None:
                return True
            memory.learn(reached.x - point.x, reached.gradient - point.gradient)
            if end := self._move_to(reached):
                return end
            # Steps that keep being cut short would only creep towards the edge of f's domain.
            cut_short = cut_short + 1 if objective.undefined_values > undefined else 0
            if cut_short >= _CUT_SHORT and self._meet_edges():
                cut_short = 0
            idle += 1
            if point.value - reached.value > self._noise():
                idle = 0
            if (steepness := self._steepness()) < least_gradient / 2:
                idle, least_gradient = 0, steepness
            if self._is_crawling(least_gradient):
                break
        return True

    def _search(self, point: Point, step: Array, noise: float) -> Point | None:
        """Below rounding the slope still guides, but below real noise it is noise too."""
        return line_search(self._objective, point, step, 0.0 if self._objective.noise else noise)

    def _steepness(self) -> float:
        return largest(self._objective.box.projected(self.point.x, self.point.gradient))

    def _is_crawling(self, least_gradient: float) -> bool:
        count = self.point.x.size
        work = self._steps
        if self._objective.numerical:
            work = self._objective.function.evaluations // (_CALLS_PER_STEP * count)
        if work < self._reviewed_at + _REVIEW_STEPS + _REVIEW_STEPS_EACH * count:
            return False
        self._reviewed_at = work
        value, (earlier_value, earlier_gradient) = self.point.value, self._reviewed
        self._reviewed = value, min(least_gradient, earlier_gradient)
        size = min(abs(value), self._objective.start.value - value)
        crawls = earlier_value - value < _CRAWL * size and least_gradient > earlier_gradient / 2
        self._crawls = self._crawls + 1 if crawls else 0
        return crawls

    def _meet_edges(self) -> bool:
        """Go on along any edge of f's domain that is in the way, or leave one that has turned."""
        if not self._edge_searches:
            return False
        if edges_hold(self._objective, self.point.x):
            reached = adopt_edges(self._objective, self.point)
            if reached is None:
                return False
            self.point = reached
            self._steps += 1
            self._trajectory.add(self._steps, reached.x, reached.value)
        self._edge_searches -= 1
        self._memory.clear()
        return True

    def _allow_for_noise(self) -> bool:
        """If f is noisy, go on with differences that are wide enough to see through that."""
        objective, point = self._objective, self.point
        if not self._noise_measurements:
            return False
        noise, known = coarse_noise(objective, point, self._first_value), objective.noise
        # A few values can miss sparse jumps, so known noise is lowered only slowly, and only while
        # it is large enough to hide real progress.
        least = max(known / NOISE_CHANGE, min(known, _TOLERABLE_NOISE * abs(point.value)))
        if known / NOISE_CHANGE <= noise <= known * NOISE_CHANGE or max(noise, least) == known:
            return False
        noise = max(noise, least)
        self._noise_measurements -= 1
        objective.noise, objective.precise, self._measured_noise = noise, True, 0.0
        objective.noise_steps = steps_for_noise(objective, point, noise)
        self.point = objective.point(point.x, point.value)
        self._memory.clear()
        return True

    def _is_tiny(self, step: Array) -> bool:
        x = self.point.x
        lengths = self._objective.lengths(x)
        scales = np.minimum(lengths, np.maximum(np.abs(x), _FURTHER_DIGITS * lengths))
        return largest(step / scales) <= self._tiny

    def _sharpen_gradient(self) -> bool:
        """Change from cheap differences to adaptive ones, if that has not been done yet."""
        objective = self._objective
        if objective.precise or not objective.numerical:
            return False
        objective.precise = True
        self.point = objective.point(self.point.x, self.point.value)
        return True

    def _inspect(self, stuck: bool) -> Inspection:
        points = self._trajectory.points
        drift = self.point.x - points[len(points) * 3 // 4 - 1]
        hints = SubspaceHints(drift, self._memory.scales(drift))
        stuck = stuck or self._objective.numerical
        found = inspect(self._objective, self.point, self._tol, hints, stuck)
        self._measured_noise = found.noise
        if lower := lower_ground(self._objective, self.point, found):
            return found._replace(kind="slope", lower=(lower.x, lower.value))
        return found

    def _way_on(self, found: Inspection) -> Point | None:
        """A better point, using what the inspection learned."""
        objective, point, memory = self._objective, self.point, self._memory
        if found.lower is not None:
            if found.kind == "saddle":
                self._saddle = ending("saddle", self._steps, point.x, point.value)
            memory.clear()
            lower = objective.point(*found.lower)
            if not np.isfinite(lower.gradient).all():
                return None
            if objective.noise:  # The lengths, and so the steps, may be far larger there.
                objective.noise_steps = steps_for_noise(objective, lower, objective.noise)
                lower = objective.point(lower.x, lower.value)
            return self._search(lower, lower.x - point.x, found.noise) or lower
        assert found.curvature is not None
        memory.adopt(found.curvature)
        newton = found.curvature.newton_step(objective.box.projected(point.x, point.gradient))
        reached = self._search(point, newton, found.noise)
        if reached is None:
            memory.clear()
            reached = line_search(
                objective, point, cautious_step(point, objective.box), found.noise
            )
        return reached

    def _move_to(self, point: Point) -> Ending | None:
        self.point, self._steps = point, self._steps + 1
        self._objective.visit(point.x)
        self._trajectory.add(self._steps, point.x, point.value)
        if self._trajectory.caller_stops(self._steps, point.x, point.value):
            return self._trajectory.stopped()
        end = escaped(self._objective, self._trajectory, point.x, point.value)
        if end and self._saddle:
            message = "This is a saddle, an inflection or a maximum. Beyond it, " + end.message
            return self._saddle._replace(message=message)
        return end

    def _noise(self) -> float:
        return max(self._objective.rounding(self.point.value), self._measured_noise)

    def _out_of_steps(self) -> Ending:
        message = f"No minimum was reached in {counted(self._steps)}. Raise max_steps."
        return Ending("max_steps", message, self.point.x, self.point.value)
