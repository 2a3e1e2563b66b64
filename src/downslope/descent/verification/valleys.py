"""Level valleys: the variables that a minimum leaves undetermined, and floors without an end."""

import math

import numpy as np

from downslope._checks import Array
from downslope.descent.problem.objective import Objective, Point
from downslope.descent.verification.curvature import Curvature
from downslope.descent.verification.probes import SIGNIFICANT

# A valley is level if f stays so for this share of a typical length; a noisy f must, further.
_REACH, _NOISY_REACH = 0.02, 0.3
# Each return to the floor must cut the rise by this factor, or the floor itself is higher.
_GAIN, _MOST_RETURNS = 10, 12
# A variable takes part in a direction if it moves by this share of its typical length.
_TAKES_PART = 1e-4
# Variables that grew by this factor may have run off towards an asymptote.
_RUNAWAY_GROWTH = 1e3
# Along an asymptote, doubling the variables changes f by less than this share of it.
_ASYMPTOTIC = 1e-6


def undetermined_variables(
    objective: Objective, point: Point, curvature: Curvature, noise: float
) -> Array:
    """Which variables can move without raising f, if the others follow."""
    lengths, found = objective.lengths(point.x), np.zeros(point.x.size, bool)
    reach = _NOISY_REACH if objective.noise else _REACH
    for direction in curvature.directions[curvature.soft]:
        moving = np.abs(direction) > _TAKES_PART * lengths
        if (moving & ~found).any() and any(
            _is_level(objective, point, way * reach * direction, curvature, noise)
            for way in (1, -1)
        ):
            found |= moving
    return found


def _is_level(
    objective: Objective, point: Point, move: Array, curvature: Curvature, noise: float
) -> bool:
    """A valley may bend, so Newton steps along the stiff directions lead back to its floor."""
    box, earlier = objective.box, math.inf
    x = box.clip(point.x + move)
    if not np.linalg.norm(x - point.x) > np.linalg.norm(move) / 2:
        return False
    for _ in range(_MOST_RETURNS):
        rise = objective.value(x) - point.value
        if rise <= SIGNIFICANT * noise:
            return True
        if not rise < earlier / _GAIN:
            break
        gradient = box.projected(x, objective.gradient(x))
        x, earlier = box.clip(x + curvature.newton_step(gradient, ~curvature.soft)), rise
    return False


def way_back(objective: Objective, point: Point, undetermined: Array) -> list[tuple[Array, float]]:
    """If the level floor is an asymptote, points on the way in from it, with f at each.

    Far out, only the ratios of the variables that ran away still matter. A true valley of ratios
    is as level at the size of the start.
    """
    start = np.abs(objective.start.x)
    growth = np.abs(point.x) / np.where(start > 0, start, 1.0)
    far = undetermined & (growth > _RUNAWAY_GROWTH)

    def scaled(factor: float) -> tuple[Array, float]:
        x = objective.box.clip(np.where(far, factor * point.x, point.x))
        return x, objective.value(x)

    slack = _ASYMPTOTIC * abs(point.value) + SIGNIFICANT * objective.rounding(point.value)
    if not far.any() or not abs(scaled(2)[1] - point.value) <= slack:
        return []
    decades = math.ceil(math.log10(growth[far].max()))
    points = [scaled(10.0**-decade) for decade in range(1, decades + 1)]
    return [] if all(abs(value - point.value) <= slack for _, value in points) else points
