"""The limited-memory BFGS estimate of the inverse Hessian."""

import math
from collections import deque

import numpy as np

from downslope._checks import Array
from downslope.derivatives.vectors import largest
from downslope.descent.problem.box import Box
from downslope.descent.problem.objective import Point
from downslope.descent.quasi_newton.line_search import cautious_step
from downslope.descent.verification.curvature import DIRECTIONS, Curvature

# The pairs hold about this many numbers, but there is always room for this many pairs.
_MOST_NUMBERS, _FEWEST_PAIRS = 1 << 23, 8
# On the free variables alone, a pair counts only if this share of its curvature is left.
_LEAST_LEFT = 1e-8

_Pair = tuple[Array, Array, float]  # a step, the change of the gradient, and their product


class InverseHessian:
    """Recent steps and the changes they made to the gradient, which imply an inverse Hessian."""

    def __init__(self, size: int) -> None:
        capacity = min(DIRECTIONS, max(_FEWEST_PAIRS, _MOST_NUMBERS // size), 2 * size + 4)
        self._pairs: deque[_Pair] = deque(maxlen=capacity)
        self._diagonal: Array | None = None

    def __bool__(self) -> bool:
        return bool(self._pairs)

    def clear(self) -> None:
        self._pairs.clear()
        self._diagonal = None

    def learn(self, step: Array, change: Array) -> None:
        # The formulas ignore a common factor, and this one keeps their products in range.
        size = math.sqrt(largest(step)) * math.sqrt(largest(change))
        step, change = step / size, change / size
        product = float(step.dot(change))
        if not 0 < product < math.inf:
            return
        # Gilbert and Lemaréchal's diagonal, which learns the scale of each variable.
        diagonal = np.ones_like(step) if self._diagonal is None else self._diagonal
        diagonal = diagonal * (product / (change * diagonal).dot(change))
        pull = step / diagonal
        share = pull * step / pull.dot(step)
        diagonal = diagonal / (1 - share + change * diagonal * change / product)
        if diagonal.min() > 0 and diagonal.max() < math.inf:
            self._diagonal = diagonal
        if self._diagonal is not None:
            self._pairs.append((step, change, product))

    def adopt(self, curvature: Curvature) -> None:
        """Take in measured curvature, so that the next step is Newton's."""
        positive = curvature.positive
        for pair in zip(
            curvature.directions[positive], curvature.gradient_changes[positive], strict=True
        ):
            self.learn(*pair)

    def scales(self, like: Array) -> Array:
        return np.ones_like(like) if self._diagonal is None else np.sqrt(self._diagonal)

    def step(self, point: Point, box: Box) -> Array:
        """The quasi-Newton step among the variables that are not pressed against a bound."""
        if self._diagonal is None:
            return cautious_step(point, box)
        pairs = [*self._pairs]
        if box.is_bounded and (held := box.blocks(point.x, -point.gradient)).any():
            pairs = _without(pairs, held)
        step, weights = -box.projected(point.x, point.gradient), []
        for earlier, change, product in reversed(pairs):
            weights.append(float(earlier.dot(step)) / product)
            step -= weights[-1] * change
        step *= self._diagonal
        for earlier, change, product in pairs:
            step += (weights.pop() - float(change.dot(step)) / product) * earlier
        return box.feasible(point.x, step)


def _without(pairs: list[_Pair], held: Array) -> list[_Pair]:
    kept, free = [], ~held
    for step, change, product in pairs:
        step, change = step * free, change * free
        if (left := float(step @ change)) > _LEAST_LEFT * product:
            kept.append((step, change, left))
    return kept
