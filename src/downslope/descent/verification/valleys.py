"""Level valleys: the variables that a minimum leaves undetermined, and floors without an end."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from downslope._checks import Array
from downslope.derivatives.vectors import norm, replaced
from downslope.descent.problem.objective import Objective, Point
from downslope.descent.verification.curvature import DIRECTIONS, Curvature
from downslope.descent.verification.probes import SIGNIFICANT, Probe

# A valley is level if f stays so for this share of a typical length; a noisy f must, further.
_REACH, _NOISY_REACH = 0.02, 0.3
# A direction on which f stays level for this share is tried even if it seems curved, as a valley
# that bends does from just beside its floor.
_WIDE = 3e-5
# Each return to the floor must cut the rise by this factor, or the floor itself is higher.
_GAIN, _MOST_RETURNS = 10, 12
# A variable takes part in a direction if it moves by this share of its typical length.
_TAKES_PART = 1e-4
# Variables that grew by this factor may have run off towards an asymptote.
_RUNAWAY_GROWTH = 1e3
# Along an asymptote, doubling the variables changes f by less than this share of it.
_ASYMPTOTIC = 1e-6


def undetermined_variables(
    objective: Objective,
    point: Point,
    curvature: Curvature,
    noise: float,
    probes: list[Probe],
    trusted: bool,
) -> Array:
    """Which variables can move without raising f, if the others follow.

    The first `probes` are along the directions of `curvature`. If that is `trusted`, a bowl that
    is wide all round is only drowned by a constant in f.
    """
    lengths, found = objective.lengths(point.x), np.zeros(point.x.size, bool)
    reach = _NOISY_REACH if objective.noise else _REACH
    wide = np.array([probe.reach > _WIDE for probe in probes[: len(curvature.soft)]], bool)
    wide &= not (trusted and wide.all())
    for index in np.flatnonzero(curvature.soft | wide).tolist():
        direction = curvature.directions[index]
        stiff = replaced(~curvature.soft, index, False)
        moving = np.abs(direction) > _TAKES_PART * lengths
        if (moving & ~found).any() and _is_level(
            objective, point, reach * direction, noise, partial(curvature.newton_step, among=stiff)
        ):
            found |= moving
    # Where noise passes for curvature, the directions mix a level variable with the others.
    blurred = sum(probe.resolution for probe in probes) > _WIDE * lengths
    for index in np.flatnonzero(blurred & ~found)[: 0 if trusted else DIRECTIONS].tolist():
        move = replaced(np.zeros_like(lengths), index, reach * lengths[index])
        found[index] = _is_level(objective, point, move, noise)
    return found


def _is_level(
    objective: Objective,
    point: Point,
    move: Array,
    noise: float,
    to_floor: Callable[[Array], Array] | None = None,
) -> bool:
    """On either side. A valley may bend, so `to_floor` turns a gradient into a step back down."""
    box = objective.box
    for way in (1, -1):
        x, earlier = box.clip(point.x + way * move), math.inf
        if not norm(x - point.x) > norm(move) / 2:
            continue
        for _ in range(_MOST_RETURNS):
            rise = objective.value(x) - point.value
            if rise <= SIGNIFICANT * noise:
                return True
            if not (to_floor and rise < earlier / _GAIN):
                break
            x, earlier = box.clip(x + to_floor(box.projected(x, objective.gradient(x)))), rise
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
