"""Is this point a minimum? The curvature proposes an answer, and values of f must bear it out."""

import math
from typing import Literal, NamedTuple

import numpy as np

from downslope._checks import Array
from downslope.descent.curvature import Curvature, measure_curvature, measure_noise
from downslope.descent.objective import Objective, Point, largest

Kind = Literal["minimum", "slope", "saddle", "flat", "shelf", "edge"]

# The next three are shares of a variable's typical length.
_NEAREST_PROBE = 1e-6
_CLOSE_ENOUGH = 1e-7  # for a run that can get no closer
_WIDEST_BOWL = 0.3


class Inspection(NamedTuple):
    """The lie of the land.

    The kinds: a "minimum"; a "slope" that goes on down; a "saddle", which includes maxima and
    inflections; "flat" all round; a "shelf" that rises on one side and stays level on the other;
    the "edge" of f's domain.
    """

    kind: Kind
    noise: float
    curvature: Curvature | None = None
    lower: tuple[Array, float] | None = None  # a point found by probing, and f there
    resolution: Array | None = None
    remaining_fall: float = math.nan


class _Side(NamedTuple):
    """What a walk away from the point met first, and how far out."""

    met: Literal["rise", "fall", "edge", "nothing"]
    distance: float
    x: Array
    value: float


def inspect(
    objective: Objective, point: Point, tol: float, drift: Array, stuck: bool
) -> Inspection:
    """Judge `point`. If the run is `stuck`, as close as rounding allows counts as close enough."""
    noise = measure_noise(objective, point)
    curvature = measure_curvature(objective, point, noise, drift)
    if curvature is None:
        return Inspection("edge", noise)
    step = curvature.newton_step(point.gradient)
    fall = -float(point.gradient @ step) / 2
    distance = largest(step / objective.lengths(point.x))
    close = distance <= max(tol, _CLOSE_ENOUGH if stuck else 0.0)
    if not (close or (stuck and fall <= noise)):
        return Inspection("slope", noise, curvature, remaining_fall=fall)
    return _probe(objective, point, Inspection("minimum", noise, curvature), tol, close)


def _probe(
    objective: Objective, point: Point, found: Inspection, tol: float, close: bool
) -> Inspection:
    """Walk both ways along each conjugate direction, until f clearly rises or falls."""
    curvature, noise = found.curvature, found.noise
    assert curvature is not None
    # Distances are in typical lengths, but a start very near zero can understate those.
    unit = np.maximum(1.0, 1 / np.abs(curvature.directions).max(axis=1))
    kinds: set[Kind] = set()
    resolution, walled = np.zeros_like(point.x), False
    for direction, bend, firm, far in zip(
        curvature.directions, curvature.bends, curvature.firm, unit, strict=True
    ):
        nearest = max(_NEAREST_PROBE, min(10 * tol, 0.1))
        if firm:
            nearest = max(nearest, 4 * abs(point.gradient @ direction) / bend)
        sides = [
            _walk(objective, point, way, nearest, far, noise) for way in (direction, -direction)
        ]
        near, other = sorted(sides, key=lambda side: side.distance)
        if falls := [side for side in sides if side.met == "fall"]:
            return _way_down(objective, point, found, falls, firm)
        if near.met == "rise" and near.distance <= _WIDEST_BOWL * far:
            walled = True
        if near.met == "rise" and other.met == "rise":
            resolution += np.abs(direction) * other.distance
        elif near.met == "edge" and near.distance == nearest and not (firm and close):
            kinds.add("edge")
        elif near.met == "rise" and other.met == "nothing" and near.distance < far:
            kinds.add("shelf")
    # A constant far larger than the bowl hides it from f, though not from the caller's gradient.
    if not walled and (objective.numerical or not (close and curvature.firm.all())):
        kinds.add("flat")
    order: tuple[Kind, ...] = ("edge", "shelf", "flat")
    kind = next((kind for kind in order if kind in kinds), found.kind)
    return found._replace(kind=kind, resolution=resolution, remaining_fall=0.0)


def _way_down(
    objective: Objective, point: Point, found: Inspection, falls: list[_Side], firm: bool
) -> Inspection:
    """Tell a saddle, where f falls ever faster, from a slope that the gradient missed."""
    lowest = min(falls, key=lambda side: side.value)
    further = objective.value(point.x + 2 * (lowest.x - point.x))
    steepens = point.value - further > 2.5 * (point.value - lowest.value)
    kind: Kind = "saddle" if steepens or (len(falls) == 2 and not firm) else "slope"
    return found._replace(kind=kind, lower=(lowest.x, lowest.value))


def _walk(
    objective: Objective, point: Point, direction: Array, nearest: float, far: float, noise: float
) -> _Side:
    distance = nearest
    while True:
        x = point.x + distance * direction
        value = objective.value(x)
        if not math.isfinite(value):
            return _Side("edge", distance, x, value)
        if abs(value - point.value) > 4 * noise:
            return _Side("rise" if value > point.value else "fall", distance, x, value)
        if distance > 30 * far:
            return _Side("nothing", math.inf, x, value)
        distance *= 4
