"""Telling a minimum from a plateau, where a sigmoid or an exponential in f has saturated.

No test at the point can: f is level there to the last digit. But short descents, from other
magnitudes and from the way back to the start, find the lower ground beside a plateau.
"""

import math
from collections.abc import Iterator

import numpy as np

from downslope._checks import Array
from downslope.derivatives.vectors import largest, replaced
from downslope.descent.problem.objective import Objective, Point
from downslope.descent.quasi_newton.lbfgs import InverseHessian
from downslope.descent.quasi_newton.line_search import line_search
from downslope.descent.verification.curvature import DIRECTIONS
from downslope.descent.verification.inspection import Inspection
from downslope.descent.verification.rescaling import rescaled_starts

# A variable may have saturated if it shows no curvature and has moved by the first share of its
# start; or if it has changed by the second factor, and noise or rounding could hide a level valley.
_MOVED, _FAR = 0.5, 30
_TAKES_PART = 0.01  # in a soft direction, as a share of the variable's typical length
_SHARES = (0.3, 0.05, 0.0)  # of the way from the start, at which the descents begin
_NEAR_FACTORS = [1 + way * 10.0**-power for power in range(1, 7) for way in (1, -1)]
_STEPS, _STEPS_EACH, _MOST_STEPS = 10, 5, 60  # for a descent, for each variable, and in all
_TRIALS = 12  # in each line search
# Lower ground is lower by this many times the noise, and by this share of f.
_CLEAR_OF_NOISE, REAL_SHARE = 10, 1e-6
# If f is below this share of its rise over a typical length, it is at a zero, and on no plateau.
_ZERO = 1e-13


def lower_ground(objective: Objective, point: Point, found: Inspection) -> Point | None:
    """A clearly lower point, if the resting place that was `found` is only a plateau."""
    if found.kind not in ("minimum", "flat", "shelf", "blurred") or found.curvature is None:
        return None
    if abs(point.value) <= _ZERO * largest(found.curvature.second_derivatives):
        return None
    slack = _CLEAR_OF_NOISE * found.noise + REAL_SHARE * abs(point.value)
    lower = _moved_by_own_size(objective, point, found, slack)
    if lower or found.kind != "minimum":
        return lower
    # Cheap differences will do for these descents, unless f is noisy.
    was_precise, objective.precise = objective.precise, bool(objective.noise)
    try:
        for x in _starts(objective, point, found, slack):
            if math.isfinite(value := objective.value(x)):
                start, target = objective.point(x, value), point.value - slack
                if (reached := _descend_to(objective, start, target, found.noise)).value < target:
                    return reached
        return None
    finally:
        objective.precise = was_precise


def _starts(objective: Objective, point: Point, found: Inspection, slack: float) -> Iterator[Array]:
    assert found.resolution is not None
    start, suspects = objective.start.x, _suspects(objective, point.x, found)
    chosen = suspects | np.isinf(found.resolution)
    yield from rescaled_starts(objective.value, point.x, point.value, slack, chosen)
    for share in _SHARES if suspects.any() else ():
        yield objective.box.clip(np.where(suspects, start + share * (point.x - start), point.x))


def _moved_by_own_size(
    objective: Objective, point: Point, found: Inspection, slack: float
) -> Point | None:
    """Until a variable at 1e8 has moved, its length is near 1, over which noise hides any slope."""
    x = point.x
    chosen = np.abs(x) > _FAR * objective.lengths(x)
    if found.kind == "minimum" and found.resolution is not None:
        chosen &= np.isinf(found.resolution)
    for index in np.flatnonzero(chosen)[:DIRECTIONS].tolist():
        moved = [objective.box.clip(replaced(x, index, x[index] * by)) for by in _NEAR_FACTORS]
        values = np.nan_to_num([*map(objective.value, moved)], nan=math.inf, neginf=math.inf)
        if values.min() < point.value - slack:
            return objective.point(moved[values.argmin()], float(values.min()))
    return None


def _suspects(objective: Objective, x: Array, found: Inspection) -> Array:
    assert found.resolution is not None and found.curvature is not None
    start, undetermined = objective.start.x, np.isinf(found.resolution)
    sizes = np.where(start == 0, 1.0, np.abs(start))
    has_moved = np.abs(x - start) > _MOVED * sizes
    has_shrunk = (np.abs(x) < np.abs(start) / _FAR) & ~objective.parameters.box.touches(x)
    is_far = has_shrunk | (np.abs(x) > _FAR * sizes)
    soft = found.curvature.directions[found.curvature.soft]
    is_soft = (np.abs(soft) > _TAKES_PART * objective.lengths(x)).any(axis=0)
    may_be_level = undetermined | (is_soft & ~found.curvature.positive.all())
    is_doubtful = is_far.any() and (objective.noise or is_soft.any())
    is_doubtful = is_doubtful or (may_be_level & has_moved).any()
    return np.asarray((undetermined | is_far | (is_soft & has_moved)) & bool(is_doubtful))


def _descend_to(objective: Objective, point: Point, target: float, noise: float) -> Point:
    """Descend for a few steps, or until f is below `target`."""
    memory = InverseHessian(point.x.size)
    for _ in range(min(_STEPS + _STEPS_EACH * point.x.size, _MOST_STEPS)):
        if point.value < target:
            break
        reached = line_search(objective, point, memory.step(point, objective.box), 0.0, _TRIALS)
        if reached is None or point.value - reached.value <= noise:
            break
        memory.learn(reached.x - point.x, reached.gradient - point.gradient)
        point = reached
    return point
