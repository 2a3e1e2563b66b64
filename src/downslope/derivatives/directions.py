"""Checking a large gradient along random directions, and bisecting to a faulty entry."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from downslope._checks import Array
from downslope.derivatives.estimate import JUMP, KINK, UNRELIABLE
from downslope.derivatives.lines import Lines
from downslope.derivatives.methods import differentiate
from downslope.derivatives.problem import Problem
from downslope.derivatives.verdict import Verdict

# No further direction is tried after this many evaluations.
_BUDGET = 100


class Directions:
    """A wrong entry changes the slope along almost every direction that moves it."""

    def __init__(self, problem: Problem, axes: Lines, given: Array, rtol: float) -> None:
        self.problem, self.axes, self.given, self.rtol = problem, axes, given, rtol
        self.blocks = [block for block in problem.layout.blocks if block.stop > block.start]
        self.random = np.random.default_rng(0)
        self.tolerances: list[float] = []

    @property
    def count(self) -> int:
        return len(self.tolerances)

    def examine(self) -> tuple[Verdict, int | None]:
        """Return the verdict and, if a direction disagrees, the entry most likely to blame."""
        verdict: Verdict = "ok"
        for direction in self._directions():
            terms = self.given * direction
            size = _norm(terms)
            line = self._line(direction)
            found = differentiate(line, 1, tolerance=np.array([1e-8 * size]))
            value, error, status, step, steepness = (column.item() for column in found)
            tolerance = 3 * error + self.rtol * size
            self.tolerances.append(tolerance)
            gap = abs(value - terms.sum())
            if status in (KINK, JUMP):
                return "kink", self._bisect(direction, step, is_kink=True)
            if status != UNRELIABLE and gap > tolerance:
                suspect = self._bisect(direction, min(step, 1e-4 * (1 + 1e2 * error / gap)))
                return "wrong" if gap > 10 * tolerance else "inconclusive", suspect
            if self.count == 1 and (
                status == UNRELIABLE or error > 3e-4 * max(size, steepness) > 0
            ):
                verdict = "inconclusive"
        return verdict, None

    def _directions(self) -> Iterator[Array]:
        """Move entries by their array's usual size, then by their own; then faint arrays only."""
        own, typical = np.abs(self.axes.origin), np.empty_like(self.given)
        for block in self.blocks:
            part = slice(block.start, block.stop)
            typical[part] = own[part].mean() or 1.0
        broad = self._randomised(np.maximum(own, typical))
        yield broad
        yield self._randomised(np.where(own > 0, own, typical))
        if len(self.blocks) == 1:
            return
        terms = self.given * broad
        shares = [_norm(terms[block.start : block.stop]) for block in self.blocks]
        direction = np.zeros_like(broad)
        for block, share in zip(self.blocks, shares, strict=True):
            if 1e-5 * share < self.tolerances[0]:
                direction[block.start : block.stop] = broad[block.start : block.stop]
        if direction.any() and not direction.all() and self.problem.evaluations < _BUDGET:
            yield direction

    def _randomised(self, sizes: Array) -> Array:
        """Random signs and sizes, except that an entry close to a bound moves away from it."""
        axes = self.axes
        direction = self.random.uniform(-0.5, 0.5, len(sizes))
        direction = (direction + np.copysign(0.5, direction)) * sizes
        above, below = axes.upper - axes.origin, axes.origin - axes.lower
        inward = np.where(above < below, -1, 1) * np.minimum(np.abs(direction), above + below)
        return np.where(np.minimum(above, below) < 1e-3 * sizes, inward, direction)

    def _values(self, direction: Array, distances: Array) -> Array:
        """Points are built a few at a time, since each may be as large as a model."""
        axes = self.axes
        groups = np.array_split(
            distances, min(len(distances), 1 + len(distances) * direction.size // 2**21)
        )
        return np.concatenate(
            [
                self.problem.evaluate(
                    None, (axes.origin + group[:, None] * direction).clip(axes.lower, axes.upper)
                )
                for group in groups
            ]
        )

    def _room(self, direction: Array) -> tuple[float, float]:
        """The least and greatest multiples of the direction that stay within the bounds."""
        axes, moving = self.axes, direction != 0
        ends = (np.array([axes.lower, axes.upper]) - axes.origin)[:, moving] / direction[moving]
        return ends.min(axis=0).max(), ends.max(axis=0).min()

    def _line(self, direction: Array) -> Lines:
        # Directions are about as long as x, so around 1 the line's numbers are as coarse as x's.
        lower, upper = 1 + np.array(self._room(direction))[:, None]
        line = self.problem.lines(
            lambda _, points: self._values(direction, points - 1), np.ones(1), lower, upper
        )
        # A short reach crosses few of a network's kinks.
        return replace(line, scale=np.array([line.precision**0.1]))

    def _bisect(self, direction: Array, step: float, is_kink: bool = False) -> int:
        """Halve the entries, whole arrays first, keeping the half with more of the discrepancy."""
        lowest, highest = self._room(direction)
        distances = np.array([max(-step, lowest), min(step, highest)])
        centre = self.problem.centre.item()

        def discrepancy(start: int, stop: int) -> float:
            part = np.zeros_like(direction)
            part[start:stop] = direction[start:stop]
            behind, ahead = self._values(part, distances).ravel() - centre
            if is_kink:
                return float(ahead + behind)
            return float(ahead - behind - np.ptp(distances) * (self.given @ part))

        start, stop = 0, len(direction)
        total = discrepancy(start, stop)
        while stop - start > 1:
            edges = [block.start for block in self.blocks if start < block.start < stop]
            middle = edges[len(edges) // 2] if edges else (start + stop) // 2
            first = discrepancy(start, middle)
            if abs(first) >= abs(total - first):
                stop, total = middle, first
            else:
                start, total = middle, total - first
        return start


def _norm(terms: Array) -> float:
    """The Euclidean length, without overflow or underflow."""
    largest = np.abs(terms).max()
    return float(largest * np.linalg.norm(terms / largest)) if largest else 0.0
