"""Descent that chooses its own steps, for `minimize` and for likelihoods.

Each round takes limited-memory BFGS steps until they seem done or stuck. An inspection then either
verifies the point, or shows the way on.
"""

import math

import numpy as np

from downslope._checks import Array
from downslope.descent.lbfgs import InverseHessian
from downslope.descent.line_search import cautious_step, line_search
from downslope.descent.result import Trajectory
from downslope.descent.stepper import Stepper
from downslope.problem.objective import Objective
from downslope.problem.steps import VISIBLE
from downslope.problem.values import Point, Sample
from downslope.verification.criterion import Criterion, Kind, Optimum, without
from downslope.verification.curvature import Hints, is_measured_whole
from downslope.verification.inspection import DEFAULT_TOL, Inspection, ended, inspect

MAX_STEPS = 10_000
_REFIT_ROUNDS = 3  # A profile needs many refits, and only their values.
_REFIT_GAIN = 0.1  # of the resolution: a refit ends with so little left to gain
_CLOSE_GAIN = 5e-4  # of a second difference: if Newton's step promises less, the point is close
_TIGHTENING = 30  # of the last step's size, after an inspection that came too soon
_IDLE_ROUNDS = 4  # in a row end a search
_BLIND_ROUNDS = 2  # that found a lower point but no curvature do too, as among jumps
_REAL_GAIN = 100  # times the noise; a round that gains less is idle
_CRAWL = 1e-5  # So is one that gains this share of f and of its fall, if the last gained as little.


class Descent(Criterion):
    """A function that returns one number. The trajectory gets each step to a new low."""

    prefers_verified = False

    def __init__(
        self,
        objective: Objective,
        trajectory: Trajectory | None = None,
        max_steps: int = MAX_STEPS,
        tol: float = DEFAULT_TOL,
    ) -> None:
        super().__init__(objective.function)
        self.objective, self.trajectory, self.first = objective, trajectory, objective.first
        self.max_steps, self.tol = max_steps, tol

    @property
    def lowest(self) -> Sample:
        return self.objective.lowest

    def value(self, x: Array) -> float:
        return self.objective.value(x)

    def fresh_value(self, x: Array) -> float:
        return self.objective.value(x.copy())

    def result(self, x: Array) -> float:
        return self.objective.value(x)

    def optimize(self, x: Array, floor: float = 0.0, *, cautious: bool = False) -> Optimum:
        point = self.objective.begin(x, floor)
        if not math.isfinite(point.value):
            return Optimum(x, point.value, "edge", point.box)
        memory = InverseHessian(len(x)) if cautious else _first_memory(self.objective, point)
        stepper = Stepper(self.objective, point, memory, self.max_steps, self.tol, self.trajectory)
        return _search(stepper, self.tol)

    def refit(self, near: Optimum, x: Array, free: Array) -> Sample:
        objective, value = self.objective, self.value(x)
        if not (free.any() and math.isfinite(value)):
            return Sample(x, value)
        box, information = near.box.holding(x, ~free), near.information
        if information and near.suspects is not None and not (near.suspects | near.at_bound).any():
            point = objective.point(near.state._replace(box=box, is_rough=True), x, value)
            memory = InverseHessian.from_axes(without(information.axes, ~free), point.steps)
        else:
            point = objective.begin(x, near.floor, box)
            memory = _first_memory(objective, point)
        stepper = Stepper(objective, point, memory, self.max_steps, self.tol)
        if stepper.descend(_REFIT_GAIN * near.resolution) and objective.is_likelihood:
            _search(stepper, self.tol, _REFIT_ROUNDS)
        return Sample(stepper.point.x, stepper.point.value)


def _first_memory(objective: Objective, point: Point) -> InverseHessian:
    """Differences give the curvature along each variable at no cost."""
    sizes = objective.parameters.sizes(point.x)
    guess = np.maximum(-point.diagonal, np.abs(point.gradient) / sizes)
    inverse = 1 / np.where(point.diagonal > 0, point.diagonal, guess)
    known = np.isfinite(inverse) & (inverse > 0)
    if not (point.diagonal.any() and known.any()):
        return InverseHessian(len(sizes))
    least = (inverse / sizes / sizes)[known].min()
    return InverseHessian(len(sizes), np.where(known, inverse, least * sizes * sizes))


def _search(stepper: Stepper, tol: float, rounds: int = MAX_STEPS) -> Optimum:
    """Alternate steps and inspections, until there is a verdict or nothing helps any more."""
    objective, idle, blind, last_gain, saddle = stepper.objective, 0, 0, math.inf, None
    kind: Kind = "crawl"
    for _ in range(rounds):
        before, undefined = stepper.point.value, objective.undefined
        stuck = stepper.descend() or idle > 0
        if stepper.halt:
            break
        if stepper.meet_edges() and idle < _IDLE_ROUNDS + len(stepper.point.x):
            idle += 1
            continue
        stepper.snap()
        stepper.point = point = objective.calibrated(stepper.point)
        if objective.abandons_trace(point):
            stepper.point = objective.begin(point.x, point.floor, point.box)
            continue
        if objective.method == "given" and objective.is_contradicted(point):
            return ended(objective, point, "wrong")
        seen = _inspect(stepper, tol, stuck)
        if seen.found.kind not in ("slope", "saddle"):
            return _finished(stepper, seen)
        if not stepper.has_steps:
            return ended(objective, point, "max_steps")
        saddle = seen.found if seen.found.kind == "saddle" else saddle
        if reached := _way_on(stepper, seen):
            stepper.move_to(reached)
        if not (stuck or seen.lower):
            stepper.tiny /= _TIGHTENING
        gain = before - stepper.point.value
        is_crawl = last_gain / 2 < gain < _CRAWL * min(abs(before), objective.first - before)
        is_idle = not reached or is_crawl or gain <= _REAL_GAIN * objective.noise(point)
        idle, last_gain = idle + 1 if is_idle else 0, gain
        blind += _is_blind(seen, objective.is_plain(point))
        if (stuck and not reached) or idle >= _IDLE_ROUNDS or blind >= _BLIND_ROUNDS:
            kind = "edge" if objective.undefined > undefined else "crawl" if is_crawl else "slope"
            break
    if saddle and stepper.halt == "unbounded" and not objective.is_likelihood:
        return saddle
    return ended(objective, stepper.point, stepper.halt or kind)


def _inspect(stepper: Stepper, tol: float, stuck: bool) -> Inspection:
    objective, point = stepper.objective, stepper.point
    enough = objective.noise(point)
    if objective.ends_by_values:
        enough = _CLOSE_GAIN * objective.target(point)
    hints = Hints([stepper.memory.step(point), point.x - stepper.earlier], _scales(stepper))
    return inspect(objective, point, hints, tol, enough, stuck)


def _scales(stepper: Stepper) -> Array:
    diagonal = stepper.memory.diagonal
    return stepper.point.steps if diagonal is None else np.sqrt(diagonal)


def _is_blind(seen: Inspection, is_plain: bool) -> bool:
    """Among jumps, probes would find one lower place after another."""
    assert seen.curvature
    is_curved = np.abs(seen.curvature.curvatures) > seen.curvature.errors
    return bool(seen.lower) and not (is_curved.any() if is_plain else is_curved.all())


def _way_on(stepper: Stepper, seen: Inspection) -> Point | None:
    """A better point, from what the inspection learned."""
    objective, point, curvature = stepper.objective, stepper.point, seen.curvature
    assert curvature and seen.step is not None
    x = point.box.clip(point.x + seen.step)
    # Richardson's slopes are better than the gradient's, so the whole step gets a first try.
    value = objective.value(x) if seen.fall > 0 else math.inf
    if seen.lower and seen.lower.value < value:
        lower = objective.point(point, *seen.lower)
        stepper.forget()
        if not np.isfinite(lower.gradient).all():
            return None
        return line_search(objective, lower, lower.x - point.x) or lower
    if is_measured_whole(objective, len(x)):
        positive = np.maximum(np.abs(curvature.curvatures), VISIBLE * curvature.errors)
        axes = curvature._replace(curvatures=positive).axes
        stepper.memory = InverseHessian.from_axes(axes, _scales(stepper))
    if value < point.value - seen.fall / 2 or seen.lower:
        return objective.point(point, x, value)
    if reached := line_search(objective, point, seen.step):
        return reached
    stepper.forget()
    return line_search(objective, point, cautious_step(point))


def _finished(stepper: Stepper, seen: Inspection) -> Optimum:
    """One last step of Newton's costs a call, and doubles the digits."""
    objective, point, found = stepper.objective, stepper.point, seen.found
    is_whole = found.information and is_measured_whole(objective, len(point.x))
    if is_whole and seen.step is not None and seen.step.any() and stepper.has_steps:
        x = found.box.clip(found.x + seen.step)
        if (value := objective.value(x)) <= found.value + 2 * objective.noise(point):
            stepper.move_to(point._replace(x=x, value=value))
            found = found._replace(x=x, value=value)
    return found._replace(kind="stopped") if stepper.halt == "stopped" else found
