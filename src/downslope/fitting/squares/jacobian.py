"""The Jacobian of a vector of residuals, with the error of each column.

`downslope.jacobian` makes sure of each entry, at six calls or more for each variable. A fit needs
only each column as a whole, which two calls give once the step is known.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from downslope._checks import Array
from downslope.derivatives.precision import DOUBLE
from downslope.derivatives.vectors import irregular, largest, norm, parabola
from downslope.fitting.squares.residuals import Residuals
from downslope.problem.box import Box
from downslope.problem.noise import noise_in
from downslope.problem.steps import FEWEST_ULPS, RETREAT, VISIBLE, blind_growth, tune_step

FIRST_STEP = 1e-5  # as a share of x: near the cube root of the rounding unit
POOR_ERROR = 1e-3  # of a column; only a noisy function leaves more
# A column's relative error needs to be no smaller than this, which leaves standard errors four
# digits up to this condition number. Beyond it, the columns need all the digits there are.
WANTED_ERROR, ILL_CONDITIONED = 1e-9, 1e5
_LINEAR_GROWTH = 100  # the most by which a step grows while the curvature stays hidden
_NOISE_POINTS = 4  # beside the centre, for one fourth difference
_LEAST_CHANGE = 1e-300  # whose inverse is still finite
_UNDERRATED = 30  # steps are chosen again if the noise is this many times what was assumed
_CALIBRATIONS = 4
# Guessed steps will do if a change of each variable by its own size would change the residuals by
# between these multiples of their length. A time stamp has far more effect, a saturated rate less.
_USUAL_EFFECTS = (1e-2, 1e3)
_FORWARD_SHARE = math.sqrt(FIRST_STEP)  # of a central step, in a function without noise
_LEAST_SHRINKAGE = 1e-3  # of a step, as its variable passes through zero


class _Column(NamedTuple):
    slopes: Array | float
    unit: float
    error: float
    length: float


class Jacobian(NamedTuple):
    """The slopes of the residuals at `x`.

    Attributes:
        columns: One row for each variable, scaled to a length of 1. It is all zeros if the
            variable is not free, or has no effect.
        units: The move of each variable that changes the residuals by its row; infinite for zeros.
        errors: Of each row.
        lengths: For each variable, the distance over which its slopes change; may be infinite.
        steps: Those that the differences took.
        noise: The length of the residuals' rounding errors.
    """

    x: Array
    columns: Array
    units: Array
    errors: Array
    lengths: Array
    steps: Array
    noise: float

    def steps_at(self, x: Array) -> Array:
        """Steps for another point, in proportion to its variables."""
        growth = np.maximum(np.abs(x / self.x), _LEAST_SHRINKAGE)
        growth[self.x == 0] = 1.0
        return np.asarray(self.steps * growth)

    def for_forward_differences(self) -> "Jacobian":
        """Where a central difference has error e, a forward one does best at ⁴√e times its step."""
        shares = np.maximum(np.minimum(self.errors, 1) ** 0.25, _FORWARD_SHARE)
        shares[np.isinf(self.lengths) & np.isfinite(self.units)] = 1.0  # these do not bend
        return self._replace(steps=self.steps * shares)

    def blurred(self, change: float, margin: float) -> "Jacobian":
        """Distrust whatever part of a column bends away before it has made this much `change`."""
        errors = np.where(np.isinf(self.units), 0.0, change * self.units / self.lengths)
        is_lost = errors >= 1 / margin
        return self._replace(
            columns=self.columns * ~is_lost[:, None],
            units=np.where(is_lost, math.inf, self.units),
            errors=np.where(is_lost, 0.0, np.fmax(self.errors, errors)),
        )


class Differencer:
    """Takes differences of `residuals` around `x`.

    `widest` gives the limits of the steps for a level of noise. Steps are tuned until each column
    has the `wanted` relative error, or the least that it can have.
    """

    def __init__(
        self,
        residuals: Residuals,
        box: Box,
        x: Array,
        free: Array,
        widest: Callable[[float], Array],
        wanted: float,
    ) -> None:
        self._residuals, self._box, self._x, self._centre = residuals, box, x, residuals(x)
        self._widest, self._wanted = widest, max(wanted, VISIBLE * residuals.precision)
        self._free, self._entries = free.nonzero()[0].tolist(), x.tolist()

    def central(self, steps: Array, noise: float) -> Jacobian:
        """Two calls for each variable, or more where its step turns out to be a poor one."""
        count, widest, steps = len(self._x), self._widest(noise).tolist(), steps.copy()
        columns, errors = np.zeros((count, len(self._centre))), np.zeros(count)
        units, lengths = np.full((2, count), math.inf)
        for index in self._free:
            step = max(steps.item(index), FEWEST_ULPS * math.ulp(self._entries[index]))
            found, steps[index] = tune_step(
                partial(self._column, index, noise), step, widest[index]
            )
            columns[index], units[index], errors[index], lengths[index] = found
        return Jacobian(self._x, columns, units, errors, lengths, steps, noise)

    def calibrated(self, steps: Array, noise: float) -> Jacobian:
        """The same, after measuring the noise, of which `noise` is a lower bound."""
        modest = FIRST_STEP * (np.abs(self._x) + (self._x == 0))
        for _ in range(_CALIBRATIONS):
            found, assumed = self.central(steps, noise), noise
            # Noise that was not allowed for drives a step down until it shows nothing at all.
            is_lost = np.isinf(found.units) | (found.errors > POOR_ERROR)
            steps = np.maximum(modest * is_lost, found.steps)
            # A linear variable may have a very long step, but its products are not linear.
            move = np.minimum(steps, np.where(np.isinf(found.lengths), modest, modest / POOR_ERROR))
            # At 0 even a modest step may swell the residuals, and their rounding with them.
            swelling = found.units * (norm(self._centre) or math.inf)
            move = np.where(self._x == 0, np.minimum(move, swelling), move)
            noise = max(self._noise(move), assumed)
            rounding = noise * found.units / found.steps  # infinite for a column that is lost
            if noise <= assumed * _UNDERRATED or largest(rounding[self._free]) < self._wanted:
                break
        np.maximum(found.errors, rounding, out=found.errors, where=rounding < math.inf)
        return found._replace(noise=noise)

    def guessed(self, sizes: Array) -> Jacobian | None:
        """Most fits can start on forward differences, with no measurement of noise or curvature."""
        if self._residuals.precision > DOUBLE:
            return None
        steps, size, (least, most) = FIRST_STEP * sizes, norm(self._centre), _USUAL_EFFECTS
        columns, units = self.forward(_FORWARD_SHARE * steps)
        if not all(least * size < effect < most * size for effect in (sizes / units).tolist()):
            return None
        return Jacobian(self._x, columns, units, np.zeros(len(sizes)), sizes, steps, DOUBLE * size)

    def forward(self, steps: Array) -> tuple[Array, Array]:
        """The columns and their units, from one call for each variable, to half the digits."""
        columns, units = np.zeros((len(steps), len(self._centre))), [math.inf] * len(steps)
        moves = self._box.inward(self._x, steps).tolist()
        for index in self._free:
            x, column = self._entries[index], columns[index]
            move = math.copysign(max(abs(moves[index]), FEWEST_ULPS * math.ulp(x)), moves[index])
            for entry in (x + move, x - move):
                change = norm(self._rise(index, entry, column))
                if _LEAST_CHANGE < change < math.inf:
                    column *= math.copysign(1 / change, entry - x)
                    units[index] = abs(entry - x) / change
                    break
                column[:] = 0
                if change < math.inf:
                    break
        return columns, np.array(units)

    def _rise(self, index: int, entry: float, out: Array | None = None) -> Array:
        rise: Array = np.subtract(self._residuals.along(self._x, index, entry), self._centre, out)
        return rise

    def _column(self, index: int, noise: float, step: float) -> tuple[_Column, float]:
        """The column at this step, and the factor that would balance its two errors."""
        x = self._entries[index]
        step = (abs(x) + step) - abs(x) or step  # so that both points are exactly as far from x
        ends = (
            self._box.pairs(index, x, step).tolist()
            if self._box.is_bounded
            else (x + step, x - step)
        )
        slopes, behind = self._rise(index, ends[0]), self._rise(index, ends[1])
        if ends[1] < x < ends[0]:
            curvature = norm(slopes + behind)
            slopes -= behind
            change = (size := norm(slopes)) / 2
        else:  # The parabola is fitted in units of the step, so that no unit of x overflows it.
            offsets = (np.array(ends) - x) / step
            slopes, second = parabola(offsets[0], offsets[1], slopes, behind)
            change, curvature = (size := norm(slopes)), norm(second)
        if not math.isfinite(change + curvature):
            return _Column(0.0, math.inf, math.inf, step), RETREAT
        length = change / curvature if curvature else math.inf  # in steps
        if change:  # The residuals carry at least the rounding of this variable's own term.
            noise = max(noise, DOUBLE * min(abs(x) / step + 1, length) * change)
        is_curved = curvature > VISIBLE * noise
        if change <= VISIBLE * noise:
            factor = RETREAT if is_curved else blind_growth(step, x)
            return _Column(0.0, math.inf, 0.0, math.inf), factor
        slopes *= 1 / size
        rounding = noise / change
        if not is_curved:
            growth = min(max(rounding / self._wanted, 1.0), _LINEAR_GROWTH)
            return _Column(slopes, step / change, rounding, math.inf), growth
        # Each derivative is taken to exceed the last by the same factor, as in an exponential.
        truncation = (curvature / change) * (curvature / change) / 3
        error = rounding + truncation
        factor = 1.0 if error < self._wanted else (rounding / truncation) ** (1 / 3)
        return _Column(slopes, step / change, error, step * length), factor

    def _noise(self, steps: Array) -> float:
        """From one fourth difference along a line that moves every free variable."""
        x, move = self._x, np.zeros(len(steps))
        move[self._free] = steps[self._free] * irregular(len(self._free))
        points = self._box.along(x, self._box.inward(x, move), _NOISE_POINTS)
        return noise_in(
            [self._centre, *(self._residuals.once(at).copy() for at in points)], _NOISE_POINTS
        )
