"""Is this point a minimum? The curvature proposes an answer, and values of f must bear it out."""

import math
from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from downslope._checks import Array
from downslope.descent.curvature import Curvature, Hints, measure_curvature, measure_noise
from downslope.descent.objective import Objective, Point, largest

Kind = Literal["minimum", "slope", "saddle", "flat", "blurred", "shelf", "edge"]

# These are shares of a variable's typical length.
DEFAULT_TOL = 1e-8
_NEAREST_PROBE = 1e-6
_CLOSE_ENOUGH = 1e-7  # for a run that can get no closer
_CLOSE_ENOUGH_IF_FLAT = 1e-4  # and whose gradient has all but vanished
_MOST_BLUR = 0.01
_WIDEST_BOWL = 0.3

_RANDOM_PROBES = 4


class Inspection(NamedTuple):
    """The lie of the land.

    The kinds: a "minimum"; a "slope" that goes on down; a "saddle", which includes maxima and
    inflections; "flat" all round; a bowl "blurred" by rounding; a "shelf" that rises on one side
    and stays level on the other; the "edge" of f's domain.
    """

    kind: Kind
    noise: float
    curvature: Curvature | None = None
    lower: tuple[Array, float] | None = None  # a point found by probing, and f there
    resolution: Array | None = None
    remaining_fall: float = math.nan
    sharp: bool = False  # f rose along every probe, but from a kink


class _Side(NamedTuple):
    """What a walk away from the point met first, and how far out."""

    met: Literal["rise", "fall", "edge", "nothing"]
    distance: float
    x: Array
    value: float


def inspect(
    objective: Objective, point: Point, tol: float, hints: Hints, stuck: bool
) -> Inspection:
    """Judge `point`. If the run is `stuck`, as close as rounding allows counts as close enough."""
    noise = measure_noise(objective, point)
    curvature = measure_curvature(objective, point, noise, hints)
    if curvature is None:
        return Inspection("edge", noise)
    step = curvature.newton_step(point.gradient)
    fall = -float(point.gradient @ step) / 2
    lengths = objective.lengths(point.x)
    allowed = tol
    flattened = largest(point.gradient) <= 1e-8 * largest(objective.start.gradient)
    if stuck:
        allowed = max(tol, _CLOSE_ENOUGH_IF_FLAT if flattened else _CLOSE_ENOUGH)
        allowed = max(allowed, 100 * objective.epsilon)
    distance = largest(step / lengths)
    close = distance <= allowed
    if not (close or ((stuck or flattened) and fall <= noise)):
        return Inspection("slope", noise, curvature, remaining_fall=fall)
    # Probes start beyond the Newton step, so as not to find the rest of this same bowl.
    nearest = max(_NEAREST_PROBE, min(4 * distance, 0.1) if close else 0.0, min(10 * tol, 0.1))
    lines = []
    for direction, bend in _directions(curvature, lengths):
        line = _Line(objective, point, direction, nearest, noise, bend)
        if line.falls:
            return _way_down(objective, point, Inspection("slope", noise, curvature), line)
        lines.append(line)
    # A constant far larger than the bowl hides it from f, though not from the caller's gradient.
    trusted = close and not objective.numerical and bool(curvature.firm.all())
    conjugate = lines[: len(curvature.bends)]
    if (objective.numerical or not flattened) and _is_sharp(objective, point, conjugate[-1]):
        return Inspection("slope", noise, curvature, sharp=True)
    resolution = sum((line.resolution for line in conjugate), np.zeros_like(lengths))
    return Inspection(_kind(conjugate, close, trusted), noise, curvature, None, resolution, 0.0)


def _directions(curvature: Curvature, lengths: Array) -> Iterator[tuple[Array, float]]:
    """Each conjugate direction with its bend (0 unless firm), then a few at random.

    The random ones are for saddles such as that of xyz, which no second derivative shows.
    """
    yield from zip(curvature.directions, curvature.bends * curvature.firm, strict=True)
    random = np.random.default_rng(0)
    for _ in range(_RANDOM_PROBES if len(lengths) > 1 else 0):
        yield random.uniform(-1, 1, len(lengths)) * lengths, 0.0


class _Line:
    """A walk both ways along a direction, until f clearly rises or falls."""

    def __init__(
        self,
        objective: Objective,
        point: Point,
        direction: Array,
        nearest: float,
        noise: float,
        bend: float,
    ) -> None:
        # Distances are in typical lengths, but a start very near zero can understate those.
        self.far = max(1.0, 1 / largest(direction))
        self.firm = bend > 0
        sides = (
            _walk(objective, point, way, nearest, self.far, noise)
            for way in (direction, -direction)
        )
        near, other = sorted(sides, key=lambda side: side.distance)
        self.falls = [side for side in (near, other) if side.met == "fall"]
        self.at_edge = near.met == "edge" and near.distance == nearest
        self.walled = near.met == "rise" and near.distance <= _WIDEST_BOWL * self.far
        self.shelf = near.met == "rise" and other.met == "nothing" and near.distance < self.far
        bowl = near.met == other.met == "rise"
        self.across = direction * other.distance if bowl else None
        self.resolution = np.abs(direction) * (other.distance if bowl else 0.0)
        parabolic = bowl and 0.1 < bend * other.distance**2 / (other.value - point.value) < 20
        self.blurred = parabolic and noise > bend * (_MOST_BLUR * self.far) ** 2


def _is_sharp(objective: Objective, point: Point, line: _Line) -> bool:
    """Does f rise like |t| rather than t²? Such a crease can lead down between the probes.

    With one variable there is no between, so only a pole or a jump counts.
    """
    if line.across is None:
        return False
    narrow, wide = (
        objective.value(point.x + move) + objective.value(point.x - move) - 2 * point.value
        for move in (2 * line.across, 4 * line.across)
    )
    return wide < (2.4 if point.x.size > 1 else 1.2) * narrow


def _kind(lines: list[_Line], close: bool, trusted: bool) -> Kind:
    if any(line.at_edge and not (line.firm and close) for line in lines):
        return "edge"
    if any(line.shelf for line in lines):
        return "shelf"
    if trusted:
        return "minimum"
    if not any(line.walled for line in lines):
        return "flat"
    return "blurred" if any(line.blurred for line in lines) else "minimum"


def _way_down(objective: Objective, point: Point, found: Inspection, line: _Line) -> Inspection:
    """Tell a saddle, where f falls ever faster, from a slope that the gradient missed."""
    lowest = min(line.falls, key=lambda side: side.value)
    further = objective.value(point.x + 2 * (lowest.x - point.x))
    steepens = point.value - further > 2.5 * (point.value - lowest.value)
    kind: Kind = "saddle" if steepens or len(line.falls) == 2 else "slope"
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
