"""Walking away from a point, until f clearly rises or falls."""

import math
from typing import Literal, NamedTuple

import numpy as np

from downslope._checks import Array
from downslope.derivatives.vectors import largest, norm
from downslope.problem.objective import Objective
from downslope.problem.values import Point, Sample

SIGNIFICANT = 4  # A change of f is real at this multiple of its noise.
_NOISE_GROWTH = 25  # Noise is taken to grow by this factor over a typical length.
_STRIDE = 4  # Each stride is this many times the last.
# These distances are shares of a typical length.
_FARTHEST = 30
_WIDEST_BOWL = 0.3  # f must rise within this, for a bowl
_NEAR_BOUND = 0.04  # A bound within this leaves too little room to call f level.
_WIDEST_KINK = 0.01  # Further out, f may simply be saturating.
_VALLEY = 0.02  # f must stay level this far, for a valley
_NOISY_VALLEY = 0.3
# Doubling the distance multiplies a parabola's rise by 4, a kink's by 2 and a jump's by 1.
_KINK_GROWTH = 2.4
_JUMP_GROWTH = 1.2
_RETURNS = 12  # to a valley's floor
_RETURN_GAIN = 10  # Each must cut the rise by this factor, or the floor itself is higher.


class _Side(NamedTuple):
    """What a walk met first, and how far out. A "bound" is one that left no room to see more."""

    met: Literal["rise", "fall", "edge", "bound", "nothing"]
    distance: float
    end: Sample


class Probe:
    """A walk both ways along a direction, from a distance of `nearest` typical lengths.

    Attributes:
        falls: The lower points that were found, the lowest first.
        width: How far each variable moved before f rose, if it rose on both sides.
        endless: The variables that moved, if f stayed level on a side.
        at_edge: The very first step left f's domain.
        rises: f rose close by, on one side at least.
        shelf: f rose on one side, and stayed level on the other.
    """

    def __init__(
        self, objective: Objective, point: Point, direction: Array, nearest: float
    ) -> None:
        self._objective, self._point, self._nearest = objective, point, nearest
        self._lengths = objective.parameters.lengths(point.x)
        self._direction = direction / largest(direction / self._lengths)
        # A start near 0 understates the lengths, so the walk goes at least as far as for 1.
        self._far = max(1.0, 1 / largest(self._direction))
        near, other = sorted(map(self._walk, (1, -1)), key=lambda side: side.distance)
        falls = [side.end for side in (near, other) if side.met == "fall"]
        self.falls = sorted(falls, key=lambda end: end.value)
        self._across = other.distance if near.met == other.met == "rise" else math.inf
        self.width = np.abs(self._direction) * (self._across if self._across < math.inf else 0.0)
        if near.met == "bound":
            near = other
        self.endless = (direction != 0) & (other.met == "nothing")
        self.at_edge = nearest < _WIDEST_KINK and ("edge", nearest) in (near[:2], other[:2])
        self.rises = near.met == "rise" and near.distance <= _WIDEST_BOWL * self._far
        self.shelf = near.met == "rise" and other.met == "nothing" and near.distance < self._far

    def steepens(self) -> bool:
        """Does f fall ever faster, as from a saddle, or did the gradient miss a slope?"""
        point, lower = self._point, self.falls[0]
        further = point.value - self._objective.value(2 * lower.x - point.x)
        return len(self.falls) == 2 or further > _KINK_GROWTH * (point.value - lower.value)

    def is_sharp(self) -> bool:
        """Does f rise like |t| rather than t²? Such a crease can lead down between the probes."""
        if self._across > _WIDEST_KINK:
            return False
        x, value, move = self._point.x, self._objective.value, self._across * self._direction
        narrow, wide = (
            value(x + k * move) + value(x - k * move) - 2 * self._point.value for k in (2, 4)
        )
        # With one variable there is no between, so only a pole or a jump spoils a minimum.
        is_harmless = len(x) == 1 and not self._objective.is_likelihood
        return wide < (_JUMP_GROWTH if is_harmless else _KINK_GROWTH) * narrow

    def is_valley(self, stiff: Array) -> bool:
        """Does f stay level on a side, if Newton's steps along the `stiff` axes follow any bend?"""
        objective, point = self._objective, self._point
        sizes = np.maximum(self._lengths, np.abs(point.x))
        distance = _NOISY_VALLEY if point.floor else _VALLEY
        move = self._direction / largest(self._direction / sizes) * distance
        for way in (1, -1):
            x, earlier = point.box.clip(point.x + way * move), math.inf
            for _ in range(_RETURNS if norm(x - point.x) > norm(move) / 2 else 0):
                rise = (value := objective.value(x)) - point.value
                if rise <= SIGNIFICANT * objective.noise(point):
                    return True
                if not (len(stiff) and rise < earlier / _RETURN_GAIN):
                    break
                gradient = objective.point(point, x, value).gradient
                x, earlier = point.box.clip(x - stiff @ gradient @ stiff), rise
        return False

    def _walk(self, way: int) -> _Side:
        objective, point, direction = self._objective, self._point, way * self._direction
        distance, last, noise = self._nearest, Sample(point.x, point.value), objective.noise(point)
        while True:
            x = point.box.clip(unclipped := point.x + distance * direction)
            is_held = largest((x - last.x) / self._lengths) < self._nearest / _FARTHEST
            if is_held and (x != unclipped).any():
                is_cramped = distance < _NEAR_BOUND or distance == self._nearest
                return _Side("bound", 0.0, last) if is_cramped else _Side("nothing", math.inf, last)
            last = Sample(x, objective.value(x))
            if not math.isfinite(rise := last.value - point.value):
                return _Side("edge", distance, last)
            if abs(rise) > SIGNIFICANT * noise * (1 + _NOISE_GROWTH * min(distance, 1)):
                return _Side("rise" if rise > 0 else "fall", distance, last)
            if distance > _FARTHEST * self._far:
                return _Side("nothing", math.inf, last)
            distance *= _STRIDE
