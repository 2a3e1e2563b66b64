"""The curvature from values of f alone, with the error of each direction."""

import math
from itertools import combinations
from typing import NamedTuple

import numpy as np

from downslope._checks import Array
from downslope.derivatives.vectors import replaced
from downslope.problem.differences import step_factor
from downslope.problem.steps import CLOSE_ENOUGH, RETREAT, VISIBLE, tune_step
from downslope.problem.values import Point, Values
from downslope.verification.curvature import MARGIN, Curvature

# A step is shortened until its curvature agrees with that at half of it to this share, unless the
# noise is as large.
_AGREEMENT = 3e-6
_SHRINK = 4
_MOST_SHRINKS = 8
_QUADRATIC = 0.1  # With a larger disagreement than this, a direction has no curvature to speak of.
# An eigenvalue with a larger relative error than this is measured again along its own direction.
UNSURE = 3e-5
_CANCELLING = 0.1  # Above this eigenvalue, a new measurement would be no better.
_REFINEMENTS = 2
_PROJECTIONS = 4  # Each leaves a small share of a direction's lean into the stiff ones.
_LONGEST = 1e4  # Such a direction moves a variable by its own size at most, or by this many steps.


class _Line(NamedTuple):
    """The first and second difference over a move."""

    move: Array
    first: float
    second: float
    error: float  # of the second
    gap: float  # between the second and what half of the move implies


def from_values(values: Values, point: Point, free: Array) -> Curvature | None:
    """The curvature among the `free` variables. None if f's domain leaves no room to measure it.

    The curvature of a soft direction is a small difference of large ones. So it is measured again
    along that direction, with a longer step.
    """
    near, room = _Neighbourhood(values, point), point.box.room(point.x)
    lines = [near.line(move) for move in np.diag(np.minimum(point.steps, room))[free]]
    seconds = [abs(line.second) or near.target for line in lines]
    units = np.ones(len(free))
    units[free] = [
        line.move.sum() / math.sqrt(second) for line, second in zip(lines, seconds, strict=True)
    ]
    near.target = max(near.target, min(seconds, default=0.0))  # Where f nears 0, steps are wider.
    model = near.diagonalized(lines, units)
    reach = np.minimum(room, np.maximum(np.abs(point.x), _LONGEST * point.steps))
    if values.is_noisy(point):
        reach = np.minimum(reach, values.parameters.widest_steps(point.x, is_noisy=True))
    for _ in range(_REFINEMENTS):
        if model is None or not (soft := _lost_digits(model)).any():
            break
        model = near.refined(model, soft, reach)
    return model


def _lost_digits(model: Curvature) -> Array:
    is_unsure = model.errors > UNSURE * np.abs(model.curvatures)
    return np.asarray(is_unsure & (np.abs(model.eigenvalues) < _CANCELLING))


class _Neighbourhood:
    def __init__(self, values: Values, point: Point) -> None:
        self._values, self._point = values, point
        self._noise, self.target = values.noise(point), values.target(point)
        self._is_plain = values.is_plain(point)
        self._known: dict[bytes, float] = {}
        if point.sides is not None:  # The gradient's own differences serve again.
            ends = point.box.pairs(slice(None), point.x, point.steps)
            for (side, index), value in np.ndenumerate(point.sides):
                self._known[replaced(point.x, index, ends.item(side, index)).tobytes()] = value

    def line(self, move: Array) -> _Line:
        """Richardson's estimate from this move and half of it, shortened until the two agree."""
        rounding, best, least = VISIBLE * self._noise, None, math.inf
        for _ in range(_MOST_SHRINKS + 1):
            (wide_first, wide), (narrow_first, narrow) = map(self._differences, (move, move / 2))
            gap, size = abs(wide - 4 * narrow), abs(4 * narrow)
            if best and least < _QUADRATIC and not gap < least * size:
                break  # There is more noise than was measured.
            second, error = (16 * narrow - wide) / 3, gap / _SHRINK + rounding
            if gap > _QUADRATIC * size:
                second, error = 0.0, error + size
            best = _Line(move, (8 * narrow_first - wide_first) / 3, second, error, gap)
            least = gap / (size or math.nan)
            # Shrinking cuts the relative gap as much as it raises the relative noise.
            if gap <= _AGREEMENT * size + _SHRINK**2 * rounding < math.inf:
                break
            move = move / _SHRINK
        assert best is not None
        return best

    def diagonalized(self, lines: list[_Line], units: Array) -> Curvature | None:
        """The model along conjugate mixtures of these lines."""
        moves = np.array([line.move for line in lines]).reshape(len(lines), len(units))
        firsts, seconds, errors = np.array([line[1:4] for line in lines]).reshape(-1, 3).T
        curved = np.abs(seconds) > MARGIN * errors
        matrix = np.diag(seconds)
        halves = [*moves / 2]  # which keep the corners within the bounds
        alone = [self._differences(half)[1] for half in halves]
        for i, j in combinations(np.flatnonzero(curved).tolist(), 2):
            both = self._differences(halves[i] + halves[j])[1]
            matrix[i, j] = matrix[j, i] = 2 * (both - alone[i] - alone[j])
        if not (np.isfinite(matrix).all() and np.isfinite(errors).all()):
            return None
        # Under noise, a line that shows nothing may only have been too short.
        eigenvalues, mixing = np.full(len(lines), float(self._is_plain)), np.eye(len(lines))
        if curved.any():
            index, sizes = curved.nonzero()[0], np.sqrt(np.abs(seconds[curved]))
            block = index[:, None], index
            eigenvalues[curved], rotation = np.linalg.eigh(matrix[block] / sizes / sizes[:, None])
            mixing[block] = rotation.T / sizes
            mixing /= np.abs(mixing).max(axis=1, keepdims=True)
        curvatures = eigenvalues * (mixing**2 @ (np.abs(seconds) * curved))
        errors = (np.abs(mixing) @ np.sqrt(errors)) ** 2
        return Curvature(mixing @ moves, mixing @ firsts, curvatures, errors, eigenvalues, units)

    def refined(self, model: Curvature, soft: Array, reach: Array) -> Curvature | None:
        stiff = ~soft & model.positive
        directions, curvatures = model.directions[stiff], model.curvatures[stiff]
        height = np.sum(model.slopes[stiff] / curvatures * model.slopes[stiff])
        lines = []
        for direction in model.directions[soft]:
            line = self.line(self._conjugate(direction, directions, curvatures, reach))
            # A level valley that bends, as the gap shows, has a false curvature at a point that is
            # some `height` up its side. And far from x, rounding may be well above that at x.
            false_curvature = math.sqrt(height) * math.sqrt(line.gap + line.error)
            rounding = VISIBLE**2 * self._noise * self._is_plain
            lines.append(line._replace(error=line.error + false_curvature + rounding))
        if (again := self.diagonalized(lines, model.units)) is None:
            return None
        parts = zip(model[:-1], again[:-1], strict=True)
        return Curvature._make(
            [*(np.concatenate([old[~soft], new]) for old, new in parts), model.units]
        )

    def _conjugate(self, move: Array, stiff: Array, curvatures: Array, reach: Array) -> Array:
        """A long move along a soft direction, without its lean into the `stiff` ones."""
        move = move * self._multiple(move, reach)
        for _ in range(_PROJECTIONS):
            if not (second := self._differences(move)[1]) > VISIBLE * self._noise:
                break
            # Over so long a move the stiff curvature changes, which only this form cancels.
            ends = [[self._differences((move + way * u) / 2)[1] for way in (1, -1)] for u in stiff]
            crosses = np.nan_to_num([ahead - behind for ahead, behind in ends], posinf=0, neginf=0)
            move = move - crosses / curvatures @ stiff
            if crosses / curvatures @ crosses < _QUADRATIC * second:
                break
            move = move * self._multiple(move, reach)
        return move

    def _multiple(self, direction: Array, reach: Array) -> float:
        """The multiple of a soft direction that has the target's second difference."""

        def measure(multiple: float) -> tuple[float, float]:
            found = self._differences(multiple * direction)
            factor = float(step_factor(self.target, self._noise, *found, 1 / RETREAT))
            return factor, factor

        moving = direction != 0
        widest = float((reach[moving] / np.abs(direction[moving])).min())
        factor, multiple = tune_step(measure, 1 / _QUADRATIC, widest)
        return multiple if self._is_plain else min(multiple * min(factor, CLOSE_ENOUGH), widest)

    def _differences(self, move: Array) -> tuple[float, float]:
        ahead, behind = self._rise(self._point.x + move), self._rise(self._point.x - move)
        return (ahead - behind) / 2, ahead + behind

    def _rise(self, x: Array) -> float:
        key = x.tobytes()
        if key not in self._known:
            self._known[key] = self._values.value(x)
        return self._known[key] - self._point.value
