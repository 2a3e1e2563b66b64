"""Bounds on a flat vector."""

import math
from typing import Any

import numpy as np

from downslope._checks import Array


class Box:
    """A lower and an upper bound for each variable. Without any, every method is a quick no-op."""

    def __init__(self, lower: Array, upper: Array) -> None:
        self.lower, self.upper, self.widths = lower, upper, upper - lower
        self.is_bounded = bool(np.count_nonzero(np.isfinite(lower) | np.isfinite(upper)))

    def clip(self, x: Array) -> Array:
        return np.minimum(np.maximum(x, self.lower), self.upper) if self.is_bounded else x

    def holds(self, x: Array) -> bool:
        if not self.is_bounded:
            return True
        return bool(np.count_nonzero((x >= self.lower) & (x <= self.upper)) == len(x))

    def allows(self, index: int, entry: float) -> bool:
        """The same for one variable."""
        return not self.is_bounded or bool(
            self.lower.item(index) <= entry <= self.upper.item(index)
        )

    def touches(self, x: Array) -> Array:
        """Which variables are on a bound."""
        touching: Array = (x <= self.lower) | (x >= self.upper)
        return touching

    def blocks(self, x: Array, direction: Array) -> Array:
        """Which variables are on a bound that `direction` would cross."""
        is_below = (x <= self.lower) & (direction < 0)
        is_above = (x >= self.upper) & (direction > 0)
        return np.asarray(is_below | is_above)

    def feasible(self, x: Array, direction: Array) -> Array:
        """`direction` without its blocked entries."""
        if not (self.is_bounded and np.count_nonzero(self.touches(x))):
            return direction
        return np.where(self.blocks(x, direction), 0.0, direction)

    def projected(self, x: Array, gradient: Array) -> Array:
        """The gradient without the entries that only press x against a bound."""
        return -self.feasible(x, -gradient) if self.is_bounded else gradient

    def room(self, x: Array) -> Array:
        """Each variable's distance from its nearer bound."""
        return np.asarray(np.minimum(x - self.lower, self.upper - x))

    def nearest(self, x: Array) -> Array:
        """Each variable's nearer bound."""
        return np.where(x - self.lower < self.upper - x, self.lower, self.upper)

    def inward(self, x: Array, sizes: Array) -> Array:
        """Moves of these sizes towards the farther bound, cut short if they would pass it."""
        if not self.is_bounded:
            return sizes
        above, below = self.upper - x, x - self.lower
        moves: Array = np.where(above >= below, np.minimum(sizes, above), -np.minimum(sizes, below))
        return moves

    def reach(self, x: Array, direction: Array) -> float:
        """The multiple of `direction` at which a variable first meets a bound."""
        if not self.is_bounded:
            return math.inf
        ahead = np.where(direction > 0, self.upper, self.lower) - x
        return float(np.minimum.reduce(ahead / direction, where=direction != 0, initial=math.inf))

    def along(self, x: Array, move: Array, count: int) -> Array:
        """Equally spaced points after `x`, one to a row, of which the last is `x + move`."""
        return self.clip(x + np.arange(1, count + 1)[:, None] / count * move)

    def holding(self, x: Array, held: Array) -> "Box":
        """With equal bounds for the `held` variables."""
        return Box(np.where(held, x, self.lower), np.where(held, x, self.upper))

    def with_signs(self, signs: Array) -> "Box":
        """With a bound at 0 for each variable that has a sign."""
        lower = np.where(signs > 0, np.maximum(self.lower, 0), self.lower)
        return Box(lower, np.where(signs < 0, np.minimum(self.upper, 0), self.upper))

    def pairs(self, indices: Any, x: Any, steps: Any) -> Array:
        """Two values near each of these variables, which are on one side if a bound is near."""
        ends = np.array([x + steps, x - steps])
        if self.is_bounded:
            box = Box(self.lower[indices], self.upper[indices])
            if np.any(cramped := (ends[0] > box.upper) | (ends[1] < box.lower)):
                move = box.inward(x, 2 * steps)
                return np.where(cramped, [box.clip(x + move), x + move / 2], ends)
        return ends
