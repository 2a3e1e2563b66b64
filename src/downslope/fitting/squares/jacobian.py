"""The Jacobian of a vector of residuals, with the error of each column.

`downslope.jacobian` makes sure of each entry, at six calls or more for each variable. A fit needs
only each column as a whole, which two calls give once the step is known.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.linalg.blas import dnrm2

from downslope._checks import Array
from downslope.derivatives.precision import DOUBLE
from downslope.descent.problem.box import Box
from downslope.descent.problem.noise import irregular
from downslope.descent.problem.objective import parabola
from downslope.fitting.squares.residuals import Residuals
from downslope.fitting.steps import RETREAT, blind_growth, tune_step

FIRST_STEP = 1e-5  # as a share of x: near the cube root of the rounding unit
POOR_ERROR = 1e-3  # of a column; only a noisy function leaves more
_VISIBLE = 10  # a change stands clear of the noise at this multiple of it
# A column's relative error needs to be no smaller than this: that gives standard errors four digits
# up to a condition number of 1e6.
_WANTED_ERROR = 1e-10
_LINEAR_GROWTH = 100  # the most by which a step grows while the curvature stays hidden
_NOISE_POINTS = 4  # beside the centre, for one fourth difference
_NOISE_GAIN = math.sqrt(70)  # of a fourth difference
_UNDERRATED = 30  # steps are chosen again if the noise is this many times what was assumed
_CALIBRATIONS = 4
_SAFE_SQUARES = (1e-280, 1e280)
_FEWEST_ULPS = 8  # in a step, so that its points differ


def norm(vector: Array) -> float:
    """The Euclidean length, without overflow or underflow."""
    square = float(vector.dot(vector))
    if _SAFE_SQUARES[0] < square < _SAFE_SQUARES[1] or not vector.size:
        return math.sqrt(square)
    return float(dnrm2(vector))


class _JacobianColumn(NamedTuple):
    slopes: Array | float
    error: float
    length: float


class Jacobian(NamedTuple):
    """Variables that are not free, and those without any effect, have a column of zeros.

    Attributes:
        errors: Of each column, relative to its length.
        lengths: For each variable, the distance over which its column changes; may be infinite.
        steps: Those that the differences took.
        noise: The length of the residuals' rounding errors.
    """

    matrix: Array
    errors: Array
    lengths: Array
    steps: Array
    noise: float


class Differencer:
    """Takes differences of `residuals` around `x`.

    `widest` gives the limits of the steps for a level of noise.
    """

    def __init__(
        self,
        residuals: Residuals,
        box: Box,
        x: Array,
        free: Array,
        widest: Callable[[float], Array],
    ) -> None:
        self._residuals, self._box, self._x, self._centre = residuals, box, x, residuals(x)
        self._widest, self._wanted = widest, max(_WANTED_ERROR, _VISIBLE * residuals.precision)
        self._free = np.flatnonzero(free).tolist()

    def central(self, steps: Array, noise: float) -> Jacobian:
        """Two calls for each variable, or more where its step turns out to be a poor one."""
        x, steps = self._x, np.maximum(steps, _FEWEST_ULPS * np.spacing(np.abs(self._x)))
        matrix = np.zeros((len(self._centre), len(x)), order="F")
        errors, lengths = np.zeros(len(x)), np.full(len(x), math.inf)
        widest = self._widest(noise)
        for index in self._free:
            measure = partial(self._column, index, noise)
            column, steps[index] = tune_step(measure, steps[index], widest[index])
            matrix[:, index], errors[index], lengths[index] = column
        return Jacobian(matrix, errors, lengths, steps, noise)

    def calibrated(self, steps: Array, noise: float) -> Jacobian:
        """The same, after measuring the noise, of which `noise` is a lower bound."""
        modest = FIRST_STEP * np.where(self._x == 0, 1.0, np.abs(self._x))
        for _ in range(_CALIBRATIONS):
            found, assumed = self.central(steps, noise), noise
            # Noise that was not allowed for drives a step down until it shows nothing at all.
            is_lost = ~found.matrix.any(axis=0) | (found.errors > POOR_ERROR)
            steps = np.where(is_lost, np.maximum(modest, found.steps), found.steps)
            # A linear variable may have a very long step, but its products are not linear.
            move = np.minimum(steps, modest * np.where(np.isinf(found.lengths), 1, 1 / POOR_ERROR))
            noise = max(self._noise(move), assumed)
            if noise <= assumed * _UNDERRATED:
                break
        return found._replace(noise=noise, errors=found.errors * min(noise / assumed, _UNDERRATED))

    def forward(self, steps: Array) -> Array:
        """One call for each variable, and about half the digits; only the free columns."""
        x, matrix = self._x, np.empty((len(self._centre), len(self._free)), order="F")
        moves = self._box.inward(x, np.maximum(steps, _FEWEST_ULPS * np.spacing(np.abs(x))))
        for column, index in zip(matrix.T, self._free, strict=True):
            for entry in (x[index] + moves[index], x[index] - moves[index]):
                self._change(index, entry, column)
                if math.isfinite(norm(column)):
                    column /= entry - x[index]
                    break
            else:
                column[:] = 0
        return matrix

    def _change(self, index: int, entry: float, out: Array) -> None:
        moved = self._x.copy()
        moved[index] = entry
        np.subtract(self._residuals(moved), self._centre, out=out)

    def _column(self, index: int, noise: float, step: float) -> tuple[_JacobianColumn, float]:
        """The column at this step, and the factor that would balance its two errors."""
        x, nothing = self._x[index], 0.0
        ends = self._box.pair(index, x, step)
        rises = np.empty((2, len(self._centre)))
        for end, rise in zip(ends, rises, strict=True):
            self._change(index, end, rise)
        # The parabola is fitted in units of the step, so that no unit of x can overflow it.
        offsets = np.float64(ends[0] - x) / step, np.float64(ends[1] - x) / step
        first, second = np.array([parabola(*offsets, 1, 0), parabola(*offsets, 0, 1)]).T.dot(rises)
        change, curvature = norm(first), norm(second)
        if not math.isfinite(change + curvature):
            return _JacobianColumn(nothing, math.inf, step), RETREAT
        if change:  # The residuals carry at least the rounding of this variable's own term.
            term = min(abs(x) / step, change / curvature if curvature else math.inf) * change
            noise = max(noise, DOUBLE * term)
        is_curved = curvature > _VISIBLE * noise
        if change <= _VISIBLE * noise:
            return _JacobianColumn(nothing, 0.0, math.inf), RETREAT if is_curved else blind_growth(
                step, x
            )
        rounding = noise / change
        if not is_curved:
            growth = min(max(rounding / self._wanted, 1.0), _LINEAR_GROWTH)
            return _JacobianColumn(first / step, rounding, math.inf), growth
        # Each derivative is taken to exceed the last by the same factor, as in an exponential.
        truncation = (curvature / change) ** 2 / 3
        error = rounding + truncation
        factor = 1.0 if error < _WANTED_ERROR else (rounding / truncation) ** (1 / 3)
        return _JacobianColumn(first / step, error, step * change / curvature), factor

    def _noise(self, steps: Array) -> float:
        x, move = self._x, np.zeros_like(steps)
        move[self._free] = steps[self._free] * irregular(len(self._free))
        move = self._box.inward(x, move) / _NOISE_POINTS
        values = [
            self._residuals(self._box.clip(x + k * move)) for k in range(1, _NOISE_POINTS + 1)
        ]
        noise = norm(np.diff([self._centre, *values], _NOISE_POINTS, axis=0)[0]) / _NOISE_GAIN
        return noise if math.isfinite(noise) else 0.0
