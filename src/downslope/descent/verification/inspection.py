"""Is this point a minimum? The curvature proposes an answer, and values of f must bear it out."""

import math
from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from downslope._checks import Array
from downslope.derivatives.vectors import largest
from downslope.descent.problem.noise import measure_noise
from downslope.descent.problem.objective import Objective, Point
from downslope.descent.verification.curvature import (
    DIRECTIONS,
    Curvature,
    SubspaceHints,
    measure_curvature,
)
from downslope.descent.verification.probes import SIGNIFICANT, Probe
from downslope.descent.verification.valleys import undetermined_variables, way_back

Kind = Literal["minimum", "slope", "saddle", "flat", "blurred", "shelf", "edge", "asymptote"]

# These are shares of a variable's typical length.
DEFAULT_TOL = 1e-8
NEAREST_PROBE = 1e-6
_FARTHEST_FIRST_PROBE = 0.1
_CLOSE_ENOUGH = 1e-7  # for a run that can get no closer
_CLOSE_ENOUGH_IF_FLAT = 1e-4  # and whose gradient has all but vanished
_CLOSE_ENOUGH_ULPS = 100  # or whose f is computed in float32

_VANISHED = 1e-8  # the share of the first gradient at which it has all but vanished
# Probes start this far beyond the Newton step and `tol`, to miss the rest of this same bowl.
_BEYOND_STEP, _BEYOND_TOL = 4, 10
_RANDOM_PROBES = 4
# Noisy differences can promise this many times the noise where nothing is left; probes then decide.
_NOISY_FALL = 30
# Doubling the distance doubles the fall on a slope, and multiplies it by 4 or more on a saddle.
_STEEPENING = 2.5


class Inspection(NamedTuple):
    """The lie of the land.

    The kinds: a "minimum"; a "slope" that goes on down; a "saddle", which includes maxima and
    inflections; "flat" all round; a bowl "blurred" by rounding; a "shelf" that rises on one side
    and stays level on the other; the "edge" of f's domain; a level "asymptote" far out.
    """

    kind: Kind
    noise: float
    curvature: Curvature | None = None
    lower: tuple[Array, float] | None = None  # a point found by probing, and f there
    resolution: Array | None = None  # infinite for a variable that is undetermined
    remaining_fall: float = math.nan
    sharp: bool = False  # f rose along every probe, but from a kink


def inspect(
    objective: Objective, point: Point, tol: float, hints: SubspaceHints, stuck: bool
) -> Inspection:
    """Judge `point`. If the run is `stuck`, as close as rounding allows counts as close enough.

    A variable that the gradient clearly presses against a bound is held there, and only probed.
    """
    noise, lengths = measure_noise(objective, point), objective.lengths(point.x)
    gradient = objective.box.projected(point.x, point.gradient)
    held = np.abs(point.gradient - gradient) * lengths * _holding_distance(objective) > noise
    curvature = measure_curvature(objective, point, noise, hints, ~held)
    if curvature is None:
        return Inspection("edge", noise)
    step = curvature.newton_step(gradient)
    fall, distance = -float(gradient @ step) / 2, largest(step / lengths)
    vanished = largest(gradient) <= _VANISHED * largest(objective.start.gradient)
    allowed = tol
    if stuck:
        allowed = max(tol, _CLOSE_ENOUGH_IF_FLAT if vanished else _CLOSE_ENOUGH)
        allowed = max(allowed, _CLOSE_ENOUGH_ULPS * objective.epsilon)
    close = distance <= allowed
    hidden_fall = _NOISY_FALL * noise if objective.noise else noise
    if not (close or ((stuck or vanished) and fall <= hidden_fall)):
        return Inspection("slope", noise, curvature, remaining_fall=fall)

    beyond = max(_BEYOND_STEP * distance if close else 0.0, _BEYOND_TOL * tol)
    nearest = max(NEAREST_PROBE, min(beyond, _FARTHEST_FIRST_PROBE))
    principal = [*_principal(curvature), *_inward(objective, point, held)]
    probes = []
    for direction, second_derivative in (*principal, *_random(lengths)):
        probe = Probe(objective, point, direction, nearest, noise, second_derivative)
        if probe.falls:
            return _way_down(objective, point, Inspection("slope", noise, curvature), probe)
        probes.append(probe)
    stiffest = probes[: len(curvature.directions)][-1:]
    if (objective.numerical or not vanished) and any(
        probe.is_sharp(objective, point) for probe in stiffest
    ):
        return Inspection("slope", noise, curvature, sharp=True)

    probes = probes[: len(principal)]
    # A constant far larger than the bowl hides it from f, though not from the caller's gradient.
    trusted = close and not objective.numerical and bool(curvature.positive.all())
    resolution = sum((probe.resolution for probe in probes), np.zeros_like(lengths))
    found = Inspection(_kind(probes, close, trusted), noise, curvature, remaining_fall=0.0)
    if found.kind in ("edge", "blurred"):
        return found
    undetermined = undetermined_variables(objective, point, curvature, noise, probes, trusted)
    if found.kind == "minimum" and (back := way_back(objective, point, undetermined)):
        lowest = min(back, key=lambda item: item[1])
        if lowest[1] < point.value - SIGNIFICANT * noise:
            return found._replace(kind="slope", lower=lowest)
        return found._replace(kind="asymptote")
    return found._replace(resolution=np.where(undetermined, math.inf, resolution))


def _holding_distance(objective: Objective) -> float:
    """Within this share of a length, the rise off a bound must stand above the noise."""
    return _FARTHEST_FIRST_PROBE if objective.noise else max(NEAREST_PROBE, objective.epsilon**0.5)


def _principal(curvature: Curvature) -> Iterator[tuple[Array, float]]:
    """Each conjugate direction with its second derivative, which is 0 unless clearly positive."""
    second_derivatives = curvature.second_derivatives * curvature.positive
    return zip(curvature.directions, second_derivatives, strict=True)


def _inward(objective: Objective, point: Point, held: Array) -> Iterator[tuple[Array, float]]:
    """Directions off the bounds: one for each held variable, or for each group of many."""
    inward = objective.box.inward(point.x, objective.lengths(point.x))
    variables = np.flatnonzero(held)
    for group in range(min(len(variables), DIRECTIONS)):
        direction = np.zeros_like(inward)
        direction[variables[group::DIRECTIONS]] = inward[variables[group::DIRECTIONS]]
        yield direction, 0.0


def _random(lengths: Array) -> Iterator[tuple[Array, float]]:
    """For saddles such as that of xyz, which no second derivative shows."""
    random = np.random.default_rng(0)
    for _ in range(_RANDOM_PROBES if len(lengths) > 1 else 0):
        yield random.uniform(-1, 1, len(lengths)) * lengths, 0.0


def _kind(probes: list[Probe], close: bool, trusted: bool) -> Kind:
    if any(probe.at_edge and not (probe.positive and close) for probe in probes):
        return "edge"
    if any(probe.shelf for probe in probes):
        return "shelf"
    if trusted:
        return "minimum"
    if not any(probe.rises for probe in probes):
        return "flat"
    return "blurred" if any(probe.blurred for probe in probes) else "minimum"


def _way_down(objective: Objective, point: Point, found: Inspection, probe: Probe) -> Inspection:
    """Tell a saddle, where f falls ever faster, from a slope that the gradient missed."""
    lowest = min(probe.falls, key=lambda side: side.value)
    further = objective.value(point.x + 2 * (lowest.x - point.x))
    steepens = point.value - further > _STEEPENING * (point.value - lowest.value)
    kind: Kind = "saddle" if steepens or len(probe.falls) == 2 else "slope"
    return found._replace(kind=kind, lower=(lowest.x, lowest.value))
