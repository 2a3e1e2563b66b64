"""Edges of f's domain that act as bounds, like that of a function that is infinite for x < 0."""

import math

import numpy as np

from downslope._checks import Array
from downslope.derivatives.vectors import irregular, replaced
from downslope.descent.problem.box import Box
from downslope.descent.problem.objective import Objective, Point
from downslope.descent.verification.inspection import NEAREST_PROBE

# Shares of the typical lengths: an edge within the first is a bound if it stays put while the
# other variables move by the second.
_CLOSE_BY, _ALONG_THE_EDGE = 1e-4, 0.1
_BISECTIONS = 50  # from there to well below the rounding of a typical length


def adopt_edges(objective: Objective, point: Point) -> Point | None:
    """Make a bound of each edge close by that stops one variable alone, if f is lower on it.

    Returns the point on those edges. The gradient is no guide, since it may be lost beside one.
    """
    x, value, box = point.x, point.value, objective.box
    reach = _CLOSE_BY * objective.lengths(x)
    outward = np.zeros_like(x)
    for way in (-1, 1):
        moved = box.clip(x + way * reach)
        if not math.isfinite(objective.value(moved)):
            for index in np.flatnonzero(moved != x).tolist():
                if not _is_inside(objective, x, index, moved[index]):
                    outward[index] = moved[index] - x[index]
    lower, upper = box.lower.copy(), box.upper.copy()
    for index in np.flatnonzero(outward).tolist():
        beyond = x[index] + outward[index]
        if _is_straight(objective, x, index, beyond, outward):
            moved = replaced(x, index, _last_inside(objective, x, index, beyond))
            if (there := objective.value(moved)) <= value + objective.rounding(value):
                x, value = moved, there
                (lower if outward[index] < 0 else upper)[index] = x[index]
    if x is point.x:
        return None
    objective.box = Box(lower, upper)
    reached = objective.point(x, value)
    if np.isfinite(reached.gradient).all():
        return reached
    objective.box = box
    return None


def edges_hold(objective: Objective, x: Array) -> bool:
    """Whether f still ends at each adopted edge that `x` is on; further along, one may turn."""
    box, given = objective.box, objective.parameters.box
    outward = -box.inward(x, NEAREST_PROBE * objective.lengths(x))
    objective.box = given
    on_edge = np.flatnonzero(box.touches(x) & ~given.touches(x)).tolist()
    hold = not any(_is_inside(objective, x, index, x[index] + outward[index]) for index in on_edge)
    objective.box = box if hold else given
    return hold


def _is_inside(objective: Objective, x: Array, index: int, entry: float) -> bool:
    return math.isfinite(objective.value(replaced(x, index, entry)))


def _is_straight(objective: Objective, x: Array, index: int, beyond: float, outward: Array) -> bool:
    """On a slanted edge, moving the other variables one way or the other would make room."""
    along = _ALONG_THE_EDGE * objective.lengths(x) * irregular(len(x))
    others = (np.where(outward != 0, -np.sign(outward), way) * along for way in (1, -1))
    return not any(
        _is_inside(objective, objective.box.clip(x + move), index, beyond) for move in others
    )


def _last_inside(objective: Objective, x: Array, index: int, outside: float) -> float:
    inside = float(x[index])
    if inside * outside <= 0 and _is_inside(objective, x, index, 0.0):
        inside = 0.0  # the commonest edge, which halving would never quite reach
    for _ in range(_BISECTIONS):
        middle = (inside + outside) / 2
        if _is_inside(objective, x, index, middle):
            inside = middle
        else:
            outside = middle
    return inside
