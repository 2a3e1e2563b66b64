"""Bounds on a flat vector."""

import math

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
        is_below, is_above = (
            (x <= self.lower) & (direction < 0),
            (x >= self.upper) & (direction > 0),
        )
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

    def select(self, chosen: Array) -> "Box":
        return Box(self.lower[chosen], self.upper[chosen])

    def pairs(self, x: Array, steps: Array) -> tuple[Array, Array, Array]:
        """Two values near each variable for differences, and where both are on one side of it."""
        first, second = x + steps, x - steps
        cramped = (first > self.upper) | (second < self.lower)
        if self.is_bounded and cramped.any():
            move = self.inward(x, 2 * steps)
            first = np.where(cramped, self.clip(x + move), first)
            second = np.where(cramped, x + move / 2, second)
        return first, second, cramped

    def pair(self, index: int, x: float, step: float) -> tuple[float, float]:
        """The same for one variable."""
        if not self.is_bounded or (self.allows(index, x - step) and self.allows(index, x + step)):
            return x + step, x - step
        first, second, _ = self.select(np.array([index])).pairs(np.array([x]), np.array([step]))
        return float(first[0]), float(second[0])
