"""Walking away from a point in a straight line, until f clearly rises or falls."""

import math
from typing import Literal, NamedTuple

import numpy as np

from downslope._checks import Array
from downslope.derivatives.vectors import largest
from downslope.descent.problem.objective import Objective, Point

# A change of f is real at this multiple of its noise.
SIGNIFICANT = 4
# Each stride is this many times the last, out to this many typical lengths.
_STRIDE, _FARTHEST = 4, 30
# Shares of a typical length: f must rise within the first for a bowl, and a bowl whose rise is
# hidden over the second is blurred; or over the third, if f is known to be noisy.
_WIDEST_BOWL, _MOST_BLUR, _MOST_NOISY_BLUR = 0.3, 0.01, 0.1
# Twice the predicted rise over the real one lies between these, if f is anything like a parabola.
_PARABOLIC = (0.1, 20)
# Doubling the distance multiplies a parabola's rise by 4, a kink's by 2 and a jump's by 1.
_KINK_GROWTH, _JUMP_GROWTH = 2.4, 1.2


class Side(NamedTuple):
    """What a walk met first, and how far out. A "bound" is one that left no room to see more."""

    met: Literal["rise", "fall", "edge", "bound", "nothing"]
    distance: float
    x: Array
    value: float


class Probe:
    """A walk both ways along a direction.

    Attributes:
        falls: The sides on which f fell.
        at_edge: The very first step left f's domain.
        rises: f rose close by, on one side at least.
        shelf: f rose on one side, and stayed level on the other.
        reach: How far f stayed level on the wider side: 0 for not even one stride, or infinite.
        across: If f rose on both sides, the move to the farther rise.
        resolution: For each variable, how far it moved before f rose, if f did on each open side.
        blurred: Noise hides the bottom of the bowl.
    """

    def __init__(
        self,
        objective: Objective,
        point: Point,
        direction: Array,
        nearest: float,
        noise: float,
        second_derivative: float = 0.0,
    ) -> None:
        # Distances are in typical lengths, but a start very near zero can understate those.
        far = max(1.0, 1 / largest(direction))
        self.positive = second_derivative > 0
        sides = (_walk(objective, point, way * direction, nearest, far, noise) for way in (1, -1))
        near, other = sorted(sides, key=lambda side: side.distance)
        self.falls = [side for side in (near, other) if side.met == "fall"]
        if near.met == "bound":
            near = other
        self.at_edge = near.met == "edge" and near.distance == nearest
        self.rises = near.met == "rise" and near.distance <= _WIDEST_BOWL * far
        self.shelf = near.met == "rise" and other.met == "nothing" and near.distance < far
        self.reach = other.distance if other.distance > nearest else 0.0
        bowl = near.met == other.met == "rise"
        self.across = direction * other.distance if bowl and near is not other else None
        self.resolution = np.abs(direction) * (other.distance if bowl else 0.0)
        predicted = second_derivative * other.distance * other.distance
        parabolic = bowl and _PARABOLIC[0] < predicted / (other.value - point.value) < _PARABOLIC[1]
        blur = _MOST_NOISY_BLUR if objective.noise else _MOST_BLUR
        self.blurred = parabolic and noise > second_derivative * (blur * far) * (blur * far)

    def is_sharp(self, objective: Objective, point: Point) -> bool:
        """Does f rise like |t| rather than t²? Such a crease can lead down between the probes.

        With one variable there is no between, so only a pole or a jump counts.
        """
        if self.across is None:
            return False
        narrow, wide = (
            objective.value(point.x + move) + objective.value(point.x - move) - 2 * point.value
            for move in (2 * self.across, 4 * self.across)
        )
        return wide < (_KINK_GROWTH if point.x.size > 1 else _JUMP_GROWTH) * narrow


def _walk(
    objective: Objective, point: Point, direction: Array, nearest: float, far: float, noise: float
) -> Side:
    distance, last = nearest, point.x
    while True:
        unclipped = point.x + distance * direction
        x = objective.box.clip(unclipped)
        if (
            objective.box.is_bounded
            and largest((x - last) / objective.lengths(x)) < nearest / _FARTHEST
            and (x != unclipped).any()
        ):
            if distance < _MOST_BLUR * _STRIDE or distance == nearest:
                return Side("bound", 0.0, last, point.value)
            return Side("nothing", math.inf, last, point.value)
        value = objective.value(x)
        if not math.isfinite(value):
            return Side("edge", distance, x, value)
        if abs(value - point.value) > SIGNIFICANT * noise:
            return Side("rise" if value > point.value else "fall", distance, x, value)
        if distance > _FARTHEST * far:
            return Side("nothing", math.inf, x, value)
        distance, last = distance * _STRIDE, x
