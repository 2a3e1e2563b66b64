"""Edges of f's domain that act as bounds, like that of a function that is infinite for x < 0."""

import math
from collections.abc import Callable

import numpy as np

from downslope._checks import Array
from downslope.derivatives.precision import DOUBLE
from downslope.derivatives.vectors import irregular, replaced
from downslope.problem.box import Box
from downslope.problem.function import CountedFunction
from downslope.problem.values import Sample
from downslope.verification.criterion import Optimum
from downslope.verification.inspection import NEAREST_PROBE

# These are shares of the typical lengths.
_CLOSE_BY = 1e-4
_ALONG_THE_EDGE = 0.1  # An edge is a bound if it stays put while the other variables move this far.
_BISECTIONS = 50  # to well below the rounding of a typical length


def onto_edges(
    value: Callable[[Array], float], here: Sample, box: Box, lengths: Array
) -> tuple[Sample, Box]:
    """Make a bound of each edge close by that stops one variable alone, if f is as low on it.

    The gradient is no guide, since it may be lost beside an edge.
    """

    def is_inside(x: Array, index: int, entry: float) -> bool:
        return math.isfinite(value(replaced(x, index, entry)))

    outward, lower, upper = np.zeros(len(lengths)), box.lower.copy(), box.upper.copy()
    for way in (-1, 1):
        moved = box.clip(here.x + way * _CLOSE_BY * lengths)
        if math.isfinite(value(moved)):
            continue
        for index in np.flatnonzero(moved != here.x).tolist():
            if not is_inside(here.x, index, moved[index]):
                outward[index] = moved[index] - here.x[index]
    along = _ALONG_THE_EDGE * lengths * irregular(len(lengths))
    for index in np.flatnonzero(outward).tolist():
        x = here.x
        inside, outside = x[index], x[index] + outward[index]
        # On a slanted edge, moving the other variables one way or the other would make room.
        others = (np.where(outward != 0, -np.sign(outward), way) * along for way in (1, -1))
        if any(is_inside(box.clip(x + move), index, outside) for move in others):
            continue
        if inside * outside <= 0 and is_inside(x, index, 0.0):
            inside = 0.0  # the commonest edge, which halving would never quite reach
        for _ in range(_BISECTIONS):
            middle = (inside + outside) / 2
            inside, outside = (middle, outside) if is_inside(x, index, middle) else (inside, middle)
        there = value(x := replaced(x, index, inside))
        if there <= here.value + 2 * DOUBLE * abs(here.value):
            here = Sample(x, there)
            (lower if outward[index] < 0 else upper)[index] = inside
    is_same = np.array_equal(lower, box.lower) and np.array_equal(upper, box.upper)
    return here, box if is_same else Box(lower, upper)


def with_obstacle(function: CountedFunction, found: Optimum) -> Optimum:
    """A ValueError may mark the edge of a domain or a bug, so no minimum is claimed against one."""
    x, parameters = found.x, function.parameters
    on_edge = found.box.touches(x) & ~parameters.box.touches(x)
    for way in (1, -1) if function.has_raised and (on_edge.any() or not found.information) else ():
        function(parameters.box.clip(x + way * NEAREST_PROBE * parameters.lengths(x)))
        if isinstance(function.refusal, ValueError):
            return found._replace(kind="edge", information=None, obstacle=function.refusal)
    return found
