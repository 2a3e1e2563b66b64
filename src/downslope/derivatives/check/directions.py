"""Checking a large gradient along random directions, and bisecting to a faulty entry."""

from collections.abc import Iterator

import numpy as np

from downslope._checks import Array
from downslope.derivatives.adaptive.sampler import LineSampler, drive
from downslope.derivatives.adaptive.search import SearchResult, quick_estimate, search
from downslope.derivatives.calling.evaluator import Evaluator
from downslope.derivatives.check.verdict import ERROR_MARGIN, SMALLEST_SLIP, Verdict
from downslope.derivatives.estimate import JUMP, KINK
from downslope.derivatives.lines import Lines
from downslope.derivatives.precision import goal
from downslope.derivatives.vectors import norm

# No further direction is tried after this many evaluations.
_BUDGET = 100
# A direction is wrong, not just doubtful, at this multiple of its tolerance.
_CLEARLY_WRONG = 4
# Bisection uses the shortest step at which the gap is this many errors, as it crosses fewest
# kinks; but none below this power of the spacing of x.
_BISECTION_SIGNAL, _SHORTEST_POWER = 300, 0.6
# Multiples of the usual goal that will do for a quick estimate, and for a full search.
_QUICK_SLACK, _SEARCH_SLACK = 50, 500
# A tread of hidden rounding loses much of the slope; a miss below this share is a real difference.
_NEAR_MISS = 0.01
# An array has been seen once an error of this share in it would have shown.
_SEEN = 1e-6
# An entry within this share of its size from a bound moves only away from it.
_NEAR_BOUND = 1e-3
_NUMBERS_AT_ONCE = 1 << 21  # bounds the memory of the points


class DirectionalCheck:
    """A wrong entry changes the slope along almost every direction that moves it."""

    def __init__(self, evaluator: Evaluator, axes: Lines, given: Array, rtol: float) -> None:
        self.evaluator, self.axes, self.given, self.rtol = evaluator, axes, given, rtol
        self.blocks = [block for block in evaluator.layout.blocks if block.stop > block.start]
        self.random = np.random.default_rng(0)
        self.tolerances: list[float] = []
        self.relative_gap = 0.0  # along the first direction, or one that disagrees

    @property
    def count(self) -> int:
        return len(self.tolerances)

    def examine(self) -> tuple[Verdict, int | None]:
        """Return the verdict and, if a direction disagrees, the entry most likely to blame."""
        verdict: Verdict = "ok"
        for direction in self._directions():
            terms = self.given * direction
            expected, size = terms.sum(), norm(terms)
            found = self._slope(direction, expected, size)
            tolerance = ERROR_MARGIN * found.error + self.rtol * size
            gap = abs(found.value - expected)
            self.tolerances.append(tolerance)
            if size > 0 and (gap > tolerance or self.count == 1):
                self.relative_gap = max(self.relative_gap, gap / size)
            if found.status in (KINK, JUMP):
                return "kink", self._bisect(direction, found.step, is_kink=True)
            if gap > tolerance:
                step = _BISECTION_SIGNAL * found.error / gap * found.step
                step = max(step, self.axes.storage**_SHORTEST_POWER)
                suspect = self._bisect(direction, min(step, found.step))
                return "wrong" if gap > _CLEARLY_WRONG * tolerance else "inconclusive", suspect
            if self.count == 1 and found.error > SMALLEST_SLIP * max(size, found.steepness) > 0:
                verdict = "inconclusive"
        return verdict, None

    def _slope(self, direction: Array, expected: float, size: float) -> SearchResult:
        # Directions are about as long as x, so around 1 the line's numbers are as coarse as x's.
        lowest, highest = self._room(direction)
        centre, axes = self.evaluator.centre.item(), self.axes
        line = LineSampler(
            1.0, centre, 1 + lowest, 1 + highest, 1.0, axes.precision, axes.storage, 1
        )

        def evaluate(points: list[float]) -> list[float]:
            return list(self._values(direction, np.array(points) - 1).ravel().tolist())

        enough = goal(axes.precision, 1) * size
        found = drive(quick_estimate(line, _QUICK_SLACK * enough), evaluate)
        if found is None or not abs(found.value - expected) < _NEAR_MISS * size:
            return drive(search(line, _SEARCH_SLACK * enough), evaluate)
        return found

    def _directions(self) -> Iterator[Array]:
        """Directions that between them give weight to every entry and every array."""
        own, usual = np.abs(self.axes.origin), np.empty_like(self.given)
        for block in self.blocks:
            part = slice(block.start, block.stop)
            usual[part] = own[part].mean() or 1.0
        direction = self._randomised(np.maximum(own, usual))
        yield direction
        tolerance = self.tolerances[-1]
        yield self._randomised(np.where(own > 0, own, usual))
        yield self._steepest_entries(direction)
        while self.evaluator.evaluations < _BUDGET:  # Arrays too faint to have been seen so far.
            faint = direction.copy()
            for block in self.blocks:
                part = slice(block.start, block.stop)
                if _SEEN * norm(self.given[part] * faint[part]) > tolerance:
                    faint[part] = 0
            if not faint.any() or np.array_equal(faint, direction):
                return
            direction = faint
            yield direction
            tolerance = self.tolerances[-1]

    def _steepest_entries(self, direction: Array) -> Array:
        """One entry of each array: so few cross few kinks, which allows a long, sharp step."""
        terms, sparse = np.abs(self.given * direction), np.zeros_like(direction)
        for block in self.blocks:
            entry = block.start + np.argmax(terms[block.start : block.stop])
            sparse[entry] = direction[entry]
        return sparse

    def _randomised(self, sizes: Array) -> Array:
        """Random signs and sizes, except that an entry close to a bound moves away from it."""
        axes = self.axes
        direction = self.random.uniform(-0.5, 0.5, len(sizes))
        direction = (direction + np.copysign(0.5, direction)) * sizes
        above, below = axes.upper - axes.origin, axes.origin - axes.lower
        inward = np.where(above < below, -1, 1) * np.minimum(np.abs(direction), above + below)
        return np.where(np.minimum(above, below) < _NEAR_BOUND * sizes, inward, direction)

    def _values(self, direction: Array, distances: Array) -> Array:
        """Points are built a few at a time, since each may be as large as a model."""
        axes = self.axes
        count = min(len(distances), 1 + len(distances) * direction.size // _NUMBERS_AT_ONCE)
        values = []
        for group in np.array_split(distances, count):
            points = (axes.origin + group[:, None] * direction).clip(axes.lower, axes.upper)
            values.append(self.evaluator.evaluate(None, points))
        return np.concatenate(values)

    def _room(self, direction: Array) -> tuple[float, float]:
        """The least and greatest multiples of the direction that stay within the bounds."""
        axes, moving = self.axes, direction != 0
        ends = (np.array([axes.lower, axes.upper]) - axes.origin)[:, moving] / direction[moving]
        return float(ends.min(axis=0).max()), float(ends.max(axis=0).min())

    def _bisect(self, direction: Array, step: float, is_kink: bool = False) -> int:
        """Halve the entries, whole arrays first, keeping the half with more of the discrepancy."""
        lowest, highest = self._room(direction)
        distances = np.array([max(-step, lowest), min(step, highest)])
        centre = self.evaluator.centre.item()

        def discrepancy(start: int, stop: int) -> float:
            part = np.zeros_like(direction)
            part[start:stop] = direction[start:stop]
            if not part.any():
                return 0.0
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
