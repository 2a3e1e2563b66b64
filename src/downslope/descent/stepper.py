"""Quasi-Newton steps, up to where only an inspection can tell what to do next."""

import numpy as np

from downslope._checks import Array
from downslope.derivatives.vectors import largest
from downslope.descent.lbfgs import InverseHessian
from downslope.descent.line_search import line_search
from downslope.descent.result import Trajectory
from downslope.problem.objective import Objective
from downslope.problem.steps import VISIBLE
from downslope.problem.values import Point, Sample
from downslope.verification.criterion import Kind
from downslope.verification.edges import onto_edges
from downslope.verification.inspection import DEFAULT_TOL, ON_BOUND

# A round has this many steps, and more for each variable. Then a measured curvature helps more.
_ROUND_STEPS = 30
_ROUND_STEPS_EACH = 10
_SHARE_OF_TOL = 0.5  # A step's size is a rough guide, and more steps cost less than an inspection.
_ROUGH_GAIN = 1e-4  # of a second difference: with so little left to gain, Newton's step finishes
_IDLE_NUMERICAL_STEPS = 3  # in a row that neither lower f nor halve the gradient
_IDLE_STEPS = 20  # An exact gradient still guides where f is level.
_LET_DOWN = 0.05  # If a step gains this share of its promise, forward differences may be at fault.
# Further than this share of a variable's size, a solver in f may hang. The share is irregular so
# that no variable lands on a singular 0.
_LONGEST_MOVE = 0.87
_WARY_STEPS = 4  # These go half as far, and halfway to a bound: a weight at 0 never comes back.
_CUT_SHORT = 3  # Steps in a row that left the domain would only creep towards its edge.
_FINEST_SCALE = 1e-4  # of a typical length: so far down, a variable gets digits of its own
_ESCAPE_GROWTH = 1e60  # A run has escaped once x has grown by this factor,
_LOWEST = -1e300  # or once f is about to overflow.


def has_overflowed(objective: Objective, x: Array, value: float) -> bool:
    """Whether a descent has left all reasonable numbers behind."""
    farthest = _ESCAPE_GROWTH * max(objective.parameters.start_size, 1.0)
    return value < _LOWEST or largest(x) > farthest


class Stepper:
    """The state of one search. It joins the `trajectory` once it has gone below all of that.

    Attributes:
        memory: The estimate of the inverse Hessian.
        earlier: A point from the later half of the search.
        tiny: A round ends at a step of this share of the typical lengths.
        halt: Why the search must end at once, if it must.
    """

    def __init__(
        self,
        objective: Objective,
        point: Point,
        memory: InverseHessian,
        max_steps: int,
        tol: float,
        trajectory: Trajectory | None = None,
    ) -> None:
        self.objective, self.point, self.memory = objective, point, memory
        self.earlier, self.tiny = point.x, tol * _SHARE_OF_TOL
        self.halt: Kind | None = None
        self._steps, self._max_steps, self._trajectory = 0, max_steps, trajectory
        self._bounds, self._undefined = point.box, objective.undefined
        self._is_leading = bool(trajectory and point.x is trajectory.points[-1])

    @property
    def has_steps(self) -> bool:
        recorded = self._trajectory.steps[-1] if self._trajectory else 0
        return max(self._steps, recorded) < self._max_steps

    def descend(self, enough: float | None = None) -> bool:
        """Take one round of steps, until one promises no more than `enough`.

        True if the steps stopped helping, rather than became too small.
        """
        objective, idle, cut_short, least = self.objective, 0, 0, self._steepness()
        self.point = self.point._replace(is_rough=True)
        for _ in range(_ROUND_STEPS + _ROUND_STEPS_EACH * len(self.point.x)):
            point, undefined = self.point, objective.undefined
            if self.halt or not (self.has_steps and self._steepness()):
                return False
            step = self.memory.step(point)
            if self.memory.diagonal is not None and self._is_negligible(step, enough):
                return False
            if point.diagonal.any():
                step = self._limited(step)
            has_moved = self._follow(step)
            gain = point.value - self.point.value
            is_let_down = gain < _LET_DOWN * -point.gradient.dot(step)
            if point.is_rough and is_let_down and gain < objective.target(point):
                self.point = objective.point(self.point._replace(is_rough=False), *self.point[:2])
                continue
            cut_short = cut_short + 1 if objective.undefined > undefined else 0
            if not has_moved or (cut_short >= _CUT_SHORT and self.meet_edges()):
                return not has_moved
            idle = 0 if gain > objective.noise(point) else idle + 1
            if (steepness := self._steepness()) < least / 2:
                idle, least = 0, steepness
            if idle >= (_IDLE_NUMERICAL_STEPS if objective.numerical else _IDLE_STEPS):
                return True
        return enough is not None

    def move_to(self, point: Point) -> None:
        self.point, self._steps, trajectory = point, self._steps + 1, self._trajectory
        if self._steps.bit_count() == 1:
            self.earlier = point.x
        margin = 0.0 if self._is_leading else VISIBLE * self.objective.noise(point)
        if trajectory and (self._is_leading or point.value + margin < trajectory.values[-1]):
            self._is_leading = True
            trajectory.add(step := trajectory.steps[-1] + 1, point.x, point.value)
            if trajectory.caller_stops(step, point.x, point.value):
                self.halt = "stopped"
        if not self.halt and has_overflowed(self.objective, point.x, point.value):
            self.halt = "unbounded"

    def forget(self) -> None:
        self.memory = InverseHessian(len(self.point.x))

    def meet_edges(self) -> bool:
        """Go on along any edge of f's domain that is in the way, or leave one that has turned."""
        objective, point = self.objective, self.point
        is_clear = objective.undefined == self._undefined and point.box is self._bounds
        if is_clear or not self.has_steps:
            return False
        lengths = objective.parameters.lengths(point.x)
        here, box = onto_edges(objective.value, Sample(point.x, point.value), self._bounds, lengths)
        self._undefined = objective.undefined
        if np.array_equal(box.touches(here.x), point.box.touches(point.x)):
            return False
        self.move_to(objective.point(point._replace(box=box, is_rough=False), *here))
        self.forget()
        return True

    def snap(self) -> None:
        """Put variables that are all but on a bound, or all but 0, exactly there."""
        objective, point = self.objective, self.point
        x, box, ceiling = point.x, point.box, point.value + objective.noise(point)
        close = VISIBLE * DEFAULT_TOL * objective.parameters.lengths(x)
        is_near = box.room(x) <= np.maximum(close, ON_BOUND * point.steps * objective.numerical)
        for others in (x * (np.abs(x) > close), x) if self.has_steps else ():
            moved = np.where(is_near, box.nearest(x), others)
            if (moved != x).any() and (value := objective.value(moved)) <= ceiling:
                reached = objective.point(point._replace(is_rough=False), moved, value)
                if np.isfinite(reached.gradient).all():
                    self.move_to(reached)
                    return

    def _follow(self, step: Array) -> bool:
        """Search along the step, and learn from the change of the gradient."""
        point = self.point
        if (reached := line_search(self.objective, point, step)) is None:
            return False
        moved, change = reached.x - point.x, reached.gradient - point.gradient
        if point.box.is_bounded:
            change *= (moved != 0) | ~point.box.touches(point.x)
        self.memory.learn(moved, change)
        self.move_to(reached)
        return True

    def _limited(self, step: Array) -> Array:
        """A measured diagonal knows nothing of how the variables act together, so it overshoots."""
        x, box, parameters = self.point.x, self.point.box, self.objective.parameters
        reach = _LONGEST_MOVE * np.maximum(parameters.sizes(x), parameters.lengths(x))
        if self._steps >= _WARY_STEPS:
            return step / max(1.0, largest(step / reach))
        lowest, highest = np.maximum(box.lower - x, -reach), np.minimum(box.upper - x, reach)
        return np.asarray(step.clip(lowest / 2, highest / 2))

    def _steepness(self) -> float:
        return largest(self.point.box.projected(self.point.x, self.point.gradient))

    def _is_negligible(self, step: Array, enough: float | None) -> bool:
        objective, point, x = self.objective, self.point, self.point.x
        if not enough and objective.ends_by_values:
            enough = _ROUGH_GAIN * objective.target(point)
        if enough and 0 < -point.gradient.dot(step) / 2 <= enough:
            return True
        if largest(step) > self.tiny * max(largest(x), 1.0):  # a quick answer for most steps
            return False
        lengths = objective.parameters.lengths(x)
        return largest(step / np.clip(np.abs(x), _FINEST_SCALE * lengths, lengths)) <= self.tiny
