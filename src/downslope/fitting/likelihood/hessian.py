"""The Hessian of a negative log-likelihood, with the error of each of its curvatures."""

import math
from collections.abc import Callable
from itertools import combinations
from typing import NamedTuple

import numpy as np

from downslope._checks import Array
from downslope.derivatives.vectors import parabola, replaced
from downslope.descent.problem.box import Box
from downslope.fitting.criterion import Information, taking_part
from downslope.fitting.steps import RETREAT, blind_growth, tune_step

# A second difference of this many times the root of the noise loses about as much to the noise as
# to the fourth derivative. In float64 that is a few thousandths of a standard error.
_TARGET = 10
_LEAST_SIGNAL = 500  # times the noise, which matters only if that is large
# On a slope, a step may also change the value by no more than this multiple of that target.
_STEEPEST = 1e4
VISIBLE = 10  # a difference stands clear of the noise at this multiple of it
# A step is halved until the curvature agrees with that at half of it to this share, unless the
# noise is as large.
_AGREEMENT, _SHRINK, _MOST_SHRINKS = 3e-6, 4, 8
_QUADRATIC = 0.1  # with a larger disagreement than this, a direction has no curvature to speak of
_KINK = 0.1  # how near to ½ that disagreement is at a kink
# An eigenvalue with a larger relative error than this is measured again along its own direction.
_SOFT, _REFINEMENTS = 3e-5, 2
_CANCELLING = 0.1  # above this eigenvalue, a new measurement would be no better
_PROJECTIONS = 4  # each leaves a small share of the lean
_LONGEST = 1e4  # such a direction moves a variable by its own size at most, or this many steps
_SQUEEZED = 1e-6  # a step below this share of x, or of 1, may have been cut short by an edge
_MARGIN = 5  # by which a curvature must exceed its error


class Slope(NamedTuple):
    """The first and second difference along a line, for a unit of its step."""

    first: float
    second: float
    error: float = 0.0  # of the second
    gap: float = 0.0  # between the second and what half of the step implies
    is_kink: bool = False


class Quadratic(NamedTuple):
    """A local model. Its directions are rows, each as long as a step over which it was checked."""

    directions: Array
    slopes: Array
    curvatures: Array
    errors: Array
    undetermined: Array
    eigenvalues: Array  # each curvature as a share of those of the lines that it combines
    is_smooth: bool = True

    @property
    def positive(self) -> Array:
        return self.curvatures > _MARGIN * self.errors

    @property
    def negative(self) -> Array:
        return self.curvatures < -_MARGIN * self.errors

    @property
    def soft(self) -> Array:
        """Which curvatures lost digits to cancellation."""
        is_unsure = self.errors > _SOFT * np.abs(self.curvatures)
        return np.asarray(is_unsure & (np.abs(self.eigenvalues) < _CANCELLING))

    def newton_weights(self) -> Array:
        """The step to the foot of the bowl, as a multiple of each direction."""
        return np.where(self.positive, -self.slopes / self.curvatures, 0.0)

    def information(self, at_bound: Array) -> Information:
        positive = self.positive
        axes = self.directions[positive] / np.sqrt(self.curvatures[positive, None])
        level = self.directions[~positive] * self.undetermined
        return Information(axes, level, self.undetermined, at_bound)


class Neighbourhood:
    """Differences of `value` around `x`, where it is `centre` and has this much `noise`."""

    def __init__(
        self, value: Callable[[Array], float], box: Box, x: Array, centre: float, noise: float
    ) -> None:
        self._value, self._box, self._x, self._centre, self.noise = value, box, x, centre, noise
        self._target = self.target(noise)
        self._known: dict[bytes, float] = {}

    @staticmethod
    def target(noise: float) -> float:
        """The second difference that a step should have."""
        return _TARGET * math.sqrt(noise) + _LEAST_SIGNAL * noise

    def quadratic(self, steps: Array, free: Array) -> Quadratic | None:
        """The model among the `free` variables; None if the domain leaves no room to measure it.

        The curvature of a soft direction is a small difference of large ones. So it is
        measured again along that direction, with a longer step.
        """
        room = self._box.room(self._x)
        lines = [self._checked(move) for move in np.diag(np.minimum(steps, room))[free]]
        if any(self._is_at_edge(*line) for line in lines):
            return None
        is_smooth = not any(slope.is_kink for _, slope in lines)
        model = self._diagonalized(lines)
        for _ in range(_REFINEMENTS):
            if model is None or not (soft := model.soft).any():
                break
            reach = np.minimum(room, np.maximum(np.abs(self._x), _LONGEST * steps))
            model = self._refined(model, soft, reach)
        if model is None:
            return None
        if (level := ~(model.positive | model.negative)).any():
            # In these units, each variable by itself has a curvature of 1.
            units = np.array([math.sqrt(abs(s.second) or 1) / move.sum() for move, s in lines])
            sizes = np.sum((model.directions[:, free] * units) ** 2, axis=1)
            softest = (model.curvatures / sizes)[model.positive].min(initial=1.0)
            lean = math.sqrt((model.errors / sizes)[level].max() / softest)
            basis = np.linalg.qr((model.directions[level][:, free] * units).T)[0].T
            model.undetermined[free] = taking_part(basis, max(_MARGIN * lean, _SOFT))
        return model._replace(is_smooth=is_smooth)

    def _refined(self, model: Quadratic, soft: Array, reach: Array) -> Quadratic | None:
        stiff = ~soft & model.positive
        directions, curvatures = model.directions[stiff], model.curvatures[stiff]
        height = math.sqrt(np.sum(model.slopes[stiff] ** 2 / curvatures))
        lines = []
        for direction in model.directions[soft]:
            move, slope = self._checked(self._conjugate(direction, directions, curvatures, reach))
            # A level valley that bends, as the gap shows, has a false curvature at a point that is
            # `height` standard errors up its side.
            false_curvature = height * math.sqrt(slope.gap + slope.error)
            # Far from x, the noise may be well above what was measured there.
            error = slope.error + false_curvature + VISIBLE**2 * self.noise
            lines.append((move, slope._replace(error=error)))
        refined = self._diagonalized(lines)
        if refined is None:
            return None
        for name in ("directions", "slopes", "curvatures", "errors", "eigenvalues"):
            getattr(model, name)[soft] = getattr(refined, name)
        return model

    def _conjugate(self, move: Array, stiff: Array, curvatures: Array, reach: Array) -> Array:
        """A long move along a soft direction, without its lean into the `stiff` ones."""
        move = move * self._multiple(move, reach)
        for _ in range(_PROJECTIONS):
            if not (second := self._slope(move).second) > VISIBLE * self.noise:
                break
            # Over so long a move the stiff curvature changes, which only this form cancels.
            ends = [[self._slope((move + way * u) / 2).second for way in (1, -1)] for u in stiff]
            crosses = np.nan_to_num([ahead - behind for ahead, behind in ends], posinf=0, neginf=0)
            move = move - crosses / curvatures @ stiff
            if crosses**2 @ (1 / curvatures) < _QUADRATIC * second:
                break
            move = move * self._multiple(move, reach)
        return move

    def _is_at_edge(self, move: Array, slope: Slope) -> bool:
        """Did the end of the domain make this step too short to show anything?"""
        if abs(slope.second) > _MARGIN * slope.error:
            return False
        if not move.sum() < _SQUEEZED * max(abs(float(self._x @ np.sign(move))), 1.0):
            return False
        wider = (self._box.clip(self._x + way * move / _SQUEEZED**0.5) for way in (1, -1))
        return not all(math.isfinite(self._value(x)) for x in wider)

    def _diagonalized(self, lines: list[tuple[Array, Slope]]) -> Quadratic | None:
        """The model along conjugate mixtures of these lines."""
        moves = np.array([move for move, _ in lines]).reshape(len(lines), len(self._x))
        firsts, seconds, errors = np.array([slope[:3] for _, slope in lines]).reshape(-1, 3).T
        curved = np.abs(seconds) > _MARGIN * errors
        matrix = np.diag(seconds)
        halves = [*moves / 2]  # which keep the corners within the bounds
        alone = [self._slope(half).second for half in halves]
        for i, j in combinations(np.flatnonzero(curved).tolist(), 2):
            both = self._slope(halves[i] + halves[j]).second
            matrix[i, j] = matrix[j, i] = 2 * (both - alone[i] - alone[j])
        if not (np.isfinite(matrix).all() and np.isfinite(errors).all()):
            return None
        eigenvalues, mixing = np.ones(len(lines)), np.eye(len(lines))
        if curved.any():
            index, units = curved.nonzero()[0], np.sqrt(np.abs(seconds[curved]))
            block = index[:, None], index
            eigenvalues[curved], rotation = np.linalg.eigh(matrix[block] / units / units[:, None])
            mixing[block] = rotation.T / units
            mixing /= np.abs(mixing).max(axis=1, keepdims=True)
        curvatures = eigenvalues * (mixing**2 @ (np.abs(seconds) * curved))
        return Quadratic(
            directions=mixing @ moves,
            slopes=mixing @ firsts,
            curvatures=curvatures,
            errors=(np.abs(mixing) @ np.sqrt(errors)) ** 2,
            undetermined=np.zeros(len(self._x), bool),
            eigenvalues=eigenvalues,
        )

    def _rise(self, x: Array) -> float:
        key = x.tobytes()
        if key not in self._known:
            self._known[key] = self._value(x) - self._centre
        return self._known[key]

    def _slope(self, move: Array) -> Slope:
        ahead, behind = self._rise(self._x + move), self._rise(self._x - move)
        return Slope((ahead - behind) / 2, ahead + behind)

    def along_axis(self, index: int, step: float) -> tuple[Slope, float]:
        """The differences along one variable, and the factor by which to change the step."""
        x = self._x.item(index)
        ends = self._box.pair(index, x, step)
        rises = [self._rise(replaced(self._x, index, end)) for end in ends]
        first, second = (ends[0] - x) / step, (ends[1] - x) / step
        if not first * second * (first - second):  # the step vanished in the rounding of x
            return Slope(math.nan, math.nan), RETREAT
        slope = Slope(*parabola(first, second, *rises))
        return slope, self._factor(slope, blind_growth(step, x))

    def _factor(self, slope: Slope, blind: float) -> float:
        """By how much the step should change."""
        first, second = abs(slope.first), abs(slope.second)
        if not math.isfinite(first + second):
            return RETREAT
        by_slope = _STEEPEST * self._target / first if first else math.inf
        if second > VISIBLE * self.noise:
            return min(math.sqrt(self._target / second), by_slope)
        return min(by_slope, blind)

    def _multiple(self, direction: Array, reach: Array) -> float:
        """The multiple of a soft direction that has the target's second difference."""

        def measure(multiple: float) -> tuple[None, float]:
            return None, self._factor(self._slope(multiple * direction), 1 / RETREAT)

        moving = direction != 0
        widest = float((reach[moving] / np.abs(direction[moving])).min())
        return tune_step(measure, 1 / _QUADRATIC, widest)[1]

    def _checked(self, move: Array) -> tuple[Array, Slope]:
        """Richardson's estimate from this move and half of it, shortened until the two agree."""
        rounding, saw_kink = VISIBLE * self.noise, False
        for shrinks in range(_MOST_SHRINKS, -1, -1):
            wide, narrow = self._slope(move), self._slope(move / 2)
            gap, size = abs(wide.second - 4 * narrow.second), abs(4 * narrow.second)
            # Shrinking cuts the relative gap as much as it raises the relative noise.
            if gap <= _AGREEMENT * size + _SHRINK**2 * rounding or not shrinks:
                break
            saw_kink |= abs(gap / (size or math.inf) - 0.5) < _KINK and 0 < wide.second < size
            move = move / _SHRINK
        second, error = (16 * narrow.second - wide.second) / 3, gap / _SHRINK + rounding
        if gap > _QUADRATIC * size:
            second, error = 0.0, error + size
        is_kink = saw_kink and abs(second) <= _MARGIN * error
        return move, Slope((8 * narrow.first - wide.first) / 3, second, error, gap, is_kink)
