"""The limited-memory BFGS estimate of the inverse Hessian.

It has the compact form of Byrd, Nocedal and Schnabel (1994), so that a step is a few products of
matrices, whatever the number of pairs.
"""

import math

import numpy as np

from downslope._checks import Array
from downslope.derivatives.vectors import largest
from downslope.descent.line_search import cautious_step
from downslope.problem.values import Point
from downslope.verification.criterion import spreads

_MOST_PAIRS = 40
_MOST_NUMBERS = 1 << 23  # in the pairs, though there is always room for the fewest
_FEWEST_PAIRS = 8


class InverseHessian:
    """Recent steps and the changes they made to the gradient, which imply an inverse Hessian.

    Attributes:
        diagonal: The estimate that the pairs correct. None until something is known.
    """

    def __init__(self, size: int, diagonal: Array | None = None, room: int = 0) -> None:
        capacity = min(_MOST_PAIRS, max(_FEWEST_PAIRS, _MOST_NUMBERS // size), 2 * size + 4)
        capacity, self.diagonal, self._count = max(capacity, 2 * room), diagonal, 0
        self._steps, self._changes = np.zeros((2, capacity, size))
        # The inverse of the triangle of each step's products with its own and later changes.
        self._inverse = np.zeros((capacity, capacity))

    @classmethod
    def from_axes(cls, axes: Array, fallback: Array) -> "InverseHessian":
        """With the covariance of these axes, so that the next step is Newton's."""
        scales = np.where(axes.any(axis=0), spreads(axes), fallback)
        memory = cls(len(scales), scales * scales, len(axes))
        for axis, change in zip(axes, np.linalg.pinv(axes / scales).T / scales, strict=True):
            memory._add(axis, change)
        return memory

    def learn(self, step: Array, change: Array) -> None:
        # The formulas ignore a common factor, and this one keeps their products in range.
        size = math.sqrt(largest(step)) * math.sqrt(largest(change))
        step, change = step / size, change / size
        if not 0 < (product := float(step.dot(change))) < math.inf:
            return
        step, change = step / math.sqrt(product), change / math.sqrt(product)
        # Gilbert and Lemaréchal's diagonal, which learns the scale of each variable.
        diagonal = np.ones_like(step) if self.diagonal is None else self.diagonal
        diagonal = diagonal / (change * diagonal).dot(change)
        share = step / diagonal * step
        diagonal = diagonal / (1 - share / share.sum() + change * diagonal * change)
        if diagonal.min() > 0 and diagonal.max() < math.inf:
            self.diagonal = diagonal
        if self.diagonal is not None:
            self._add(step, change)

    def step(self, point: Point) -> Array:
        """The quasi-Newton step among the variables that are not pressed against a bound."""
        if self.diagonal is None:
            return cautious_step(point)
        box, used = point.box, slice(self._count)
        steps, changes, inverse = self._steps[used], self._changes[used], self._inverse[used, used]
        downhill = box.feasible(point.x, -point.gradient)
        weights = inverse.dot(steps.dot(downhill))
        step = self.diagonal * (downhill - weights.dot(changes))
        step += (weights - changes.dot(step)).dot(inverse).dot(steps)
        if box.is_bounded:
            step = box.feasible(point.x, step * ~(box.touches(point.x) & (downhill == 0)))
        return np.asarray(step)

    def _add(self, step: Array, change: Array) -> None:
        """Put a pair whose product is 1 in the place of the oldest."""
        slot, inverse = self._count % len(self._steps), self._inverse
        inverse[slot], inverse[:, slot] = 0.0, 0.0
        self._steps[slot], self._changes[slot] = step, change
        inverse[:, slot] = -inverse.dot(self._steps.dot(change))
        inverse[slot, slot] = 1.0
        self._count += 1
