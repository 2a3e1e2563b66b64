"""Least squares: SciPy's trust region to get close, then Gauss–Newton steps on exact bounds."""

import math
from typing import Any

import numpy as np
import scipy.optimize

from downslope._checks import Array
from downslope.derivatives.precision import DOUBLE
from downslope.descent.problem.noise import noise_plateau
from downslope.descent.problem.objective import largest
from downslope.fitting.criterion import (
    NEW_NOISE,
    PLAIN_ROUNDING,
    Criterion,
    Information,
    Optimum,
    Pairs,
    Surface,
)
from downslope.fitting.squares.gauss_newton import MARGIN, blurred, decompose, gauss_newton
from downslope.fitting.squares.jacobian import FIRST_STEP, POOR_ERROR, Differencer, Jacobian, norm
from downslope.fitting.squares.residuals import Residuals
from downslope.fitting.squares.robust import LOSSES, RobustLoss
from downslope.fitting.squares.tall import TALL, folded

# A variable's scale is its size, but no more than this multiple of the distance over which its
# column holds: a time of 1e9 seconds may matter to within one.
_LENGTHS_PER_SCALE = 30
_LEAST_SHRINKAGE = 1e-3  # of a forward step, as its variable passes through zero
_TOLERANCE = 1e-9  # the relative change of the cost at which SciPy's search ends
_CALLS_PER_ROUND = 400  # not counting differences; then the scales are measured again
_ROUNDS, _POLISHING_STEPS, _HALVINGS = 8, 40, 8
# Distances from the optimum, in standard errors: the goal, and what will do if no step gets closer.
_GOAL, _ACCEPTABLE = 1e-7, 1e-3
# Where two parts of a model merge, the optimum has a singular Jacobian, and Gauss–Newton stalls
# beside it. Directions that bend away within these shares of a standard error then count as level.
_BLURS = (1e-4, 3e-3)
_COARSE = 1e-6  # noise above this share of the first residuals is more than their rounding
_SLOW = 0.95  # a polishing step that leaves more than this share of the distance has stalled
_LEAST_CURVATURE = 0.01  # as a share of a residual's weight, where a robust loss has none
# A valley has no end if a round gains less than this much χ² while it takes a variable beyond the
# first number of decades from its start. Those beyond the second are named with it.
_IDLE_GAIN, _GONE_DECADES, _LEAVING_DECADES = 10, 3, 0.5
_PAIRS_EACH = 3  # for each axis of a surface; those beyond the first show the noise
_RESOLUTION = 1e-6  # of the cost, in units of the residuals' variance


class SumOfSquares(Criterion):
    """Half the sum of squared residuals, or of a robust `loss` of them in units of `loss_scale`."""

    def __init__(self, residuals: Residuals) -> None:
        super().__init__(residuals.function)
        self.residuals = residuals
        self.loss, self.loss_scale = LOSSES["linear"], norm(residuals.first) or 1.0
        self._jacobian: Jacobian | None = None
        self._best_residuals = residuals.first
        self._seen(self.parameters.start, self.cost(residuals.first))

    def cost(self, residuals: Array) -> float:
        """In units of the squared scale, so that no unit of the residuals can overflow it."""
        if self.loss.name == "linear":
            length = norm(residuals) / self.loss_scale
            return length * length / 2
        return float(self.loss.terms(residuals / self.loss_scale)[0].sum())

    def value(self, x: Array) -> float:
        residuals = self.residuals(x)
        value = self._seen(x, self.cost(residuals))
        if self.best.x is x:
            self._best_residuals = residuals
        return value

    def residuals_at(self, x: Array) -> Array:
        """The residuals at the end of a search, which cost no call if the budget is spent."""
        return self._best_residuals if np.array_equal(x, self.best.x) else self.residuals(x)

    def use(self, loss: RobustLoss, scale: float) -> None:
        self.loss, self.loss_scale = loss, scale
        self.best = Optimum(self.best.x, self.cost(self._best_residuals))

    def least_scale(self) -> float:
        """Below this, a robust loss would tell the residuals apart by their rounding."""
        return self._jacobian.noise / _RESOLUTION if self._jacobian else 0.0

    def optimize(self, x: Array, free: Array, *, cautious: bool = False) -> Optimum:
        found = Optimum(x, self.value(x))
        for count in range(_ROUNDS if math.isfinite(found.value) else 0):
            earlier, jacobian = found, self._linearize(found.x, free, calibrate=True)
            x = self._trust_region(found.x, free, jacobian, cautious)
            found = self._polish(x, free, jacobian.steps * self._growth(x, earlier.x))
            if found.information:
                break
            if found.value > earlier.value - self.resolution(found):
                for blur in _BLURS:
                    if (merged := self._polish(found.x, free, None, blur)).information:
                        return merged
                break
            if (count or cautious) and (runaway := self._runaway(earlier, found)).any():
                return found._replace(runaway=runaway)
        return found

    def _runaway(self, earlier: Optimum, found: Optimum) -> Array:
        """The variables that a whole round took further out, if it gained nothing that counts."""
        start = np.where(self.parameters.start == 0, 1.0, self.parameters.start)
        before, after = (np.abs(np.log10(np.abs(at.x / start))) for at in (earlier, found))
        leaving = (after > before) & (after > _LEAVING_DECADES) & np.isfinite(after)
        is_idle = earlier.value - found.value < _IDLE_GAIN * self.spread(found)[1]
        return np.asarray(leaving & (is_idle and largest(after[leaving]) > _GONE_DECADES))

    def refit(self, x: Array, free: Array) -> Optimum:
        if free.any() and math.isfinite(self.value(x)):
            x = self._trust_region(x, free, self._linearize(x, free), by_columns=True)
        return Optimum(x, self.value(x))

    def resolution(self, optimum: Optimum) -> float:
        variance = 2 * optimum.value / self.residuals.first.size
        return _RESOLUTION * variance + self._cost_noise(optimum.value)

    def is_beyond_rounding(self, optimum: Optimum) -> bool:
        size = norm(self.residuals_at(optimum.x))
        return self._jacobian is not None and self._jacobian.noise > PLAIN_ROUNDING * size

    def coarse_noise(self, x: Array) -> float:
        size = norm(self.residuals(x)) + norm(self.residuals.first)
        least = NEW_NOISE * self._jacobian.noise if self._jacobian else 0.0
        return noise_plateau(self.residuals, x, self.sizes(x), self.box, least, size)

    def spread(self, optimum: Optimum) -> tuple[float, float]:
        variance = 2 * optimum.value / self.residuals.first.size
        return math.sqrt(variance) * self.loss_scale, variance / 2

    def surface_pairs(self, size: int) -> int:
        return _PAIRS_EACH * size

    def surface(self, centre: Optimum, pairs: Pairs) -> Surface | None:
        ahead, behind = ([*map(self.residuals, side)] for side in (pairs.ahead, pairs.behind))
        offsets, (deviation, _) = pairs.offsets, self.spread(centre)
        changes = np.subtract(ahead, behind) / (2 * deviation)
        if not np.isfinite(changes).all():
            return None
        slopes = np.linalg.lstsq(offsets, changes)[0]
        residuals = self.residuals(centre.x)
        pulls = residuals * self.loss.terms(residuals / self.loss_scale)[1] / deviation
        scatter = norm((changes - offsets @ slopes).ravel()) / math.sqrt(len(offsets) - len(slopes))
        signal = norm(offsets.ravel()) / math.sqrt(len(offsets))
        return Surface(slopes @ pulls, slopes @ slopes.T, scatter * deviation, scatter / signal)

    def is_noisy(self) -> bool:
        return self._jacobian is not None and largest(self._jacobian.errors) > POOR_ERROR

    def _cost_noise(self, cost: float) -> float:
        noise = max(self._jacobian.noise if self._jacobian else 0.0, self.noise_floor)
        noise /= self.loss_scale
        spread = math.sqrt(2 * cost / self.residuals.first.size)
        return MARGIN * (noise * (MARGIN * spread + noise) + DOUBLE * cost)

    def _differencer(self, x: Array, free: Array) -> Differencer:
        coarse = _COARSE * (norm(self.residuals.first) or math.inf)
        return Differencer(
            self.residuals, self.box, x, free, lambda noise: self.widest_steps(x, noise > coarse)
        )

    def _linearize(
        self, x: Array, free: Array, steps: Array | None = None, *, calibrate: bool = False
    ) -> Jacobian:
        centre, last = self.residuals(x), self._jacobian
        differencer = self._differencer(x, free)
        if steps is None:
            steps = FIRST_STEP * np.where(x == 0, self.sizes(x), np.abs(x))
            steps = steps if calibrate or last is None else last.steps
        least = max(self.residuals.precision * norm(centre), self.noise_floor, np.finfo(float).tiny)
        if calibrate or last is None:
            self._jacobian = differencer.calibrated(steps, MARGIN * least)
        else:
            self._jacobian = differencer.central(steps, max(last.noise, least))
        return self._jacobian

    def _growth(self, x: Array, earlier: Array) -> Array:
        """The factors by which steps that suited an earlier point should change."""
        growth = np.maximum(np.abs(x / earlier), _LEAST_SHRINKAGE)
        return np.where(earlier == 0, 1.0, growth)

    def _trust_region(
        self, start: Array, free: Array, jacobian: Jacobian, by_columns: bool
    ) -> Array:
        """SciPy's search, on variables that all start at 1 and residuals that start near 1."""
        centre = self.residuals(start)
        size, columns = norm(centre), np.array([*map(norm, jacobian.matrix.T)])
        if not (size and columns.any()):
            return start
        telling = np.where(columns > 0, size / columns, self.sizes(start))
        scales = np.minimum(
            np.where(start == 0, telling, np.abs(start)), _LENGTHS_PER_SCALE * jacobian.lengths
        )
        scales = np.minimum(scales, self.box.widths)[free]
        # Where a central difference has error e, a forward one does best at ⁴√e times its step.
        steps = jacobian.steps * np.clip(jacobian.errors, FIRST_STEP**2, 1) ** (1 / 4)
        unit = size if self.loss.name == "linear" else self.loss_scale

        def point(z: Array) -> Array:
            x = start.copy()
            x[free] += (z - 1) * scales
            return self.box.clip(x)

        is_folded = self.loss.name == "linear" and len(centre) >= TALL

        def scaled_residuals(z: Array) -> Array:
            is_finite = math.isfinite(self.value(x := point(z)))
            residuals = self.residuals(x) if is_finite else np.full_like(centre, math.inf)
            if is_folded:
                residuals = np.append(norm(residuals), np.zeros(len(z)))
            return np.asarray(residuals / unit)

        def scaled_jacobian(z: Array) -> Array:
            x = point(z)
            if np.array_equal(x, start):
                matrix = jacobian.matrix[:, free]
            else:
                matrix = self._differencer(x, free).forward(steps * self._growth(x, start))
            matrix *= scales / unit
            if is_folded:
                return folded(matrix, self.residuals(x) / (norm(self.residuals(x)) or 1.0))
            return matrix

        lower, upper = (
            1 + (side - start)[free] / scales for side in (self.box.lower, self.box.upper)
        )
        options: dict[str, Any] = {"ftol": _TOLERANCE, "xtol": _TOLERANCE, "gtol": DOUBLE}
        found = scipy.optimize.least_squares(
            scaled_residuals,
            np.ones(len(scales)),
            scaled_jacobian,
            (lower, upper),
            x_scale="jac" if by_columns else 1.0,
            loss=self.loss.name,
            max_nfev=_CALLS_PER_ROUND,
            **options,
        )
        return point(found.x)

    def _polish(self, x: Array, free: Array, steps: Array | None, blur: float = 0.0) -> Optimum:
        """Values of the cost give half the digits; its gradient, from central differences, more."""
        here, earlier_gain = Optimum(x, self.value(x)), math.inf
        for count in range(_POLISHING_STEPS):
            deviation, _ = self.spread(here)
            jacobian = self._linearize(here.x, free, steps, calibrate=not count)
            if np.isinf(jacobian.errors).any():
                break
            jacobian, steps = blurred(jacobian, blur * deviation), jacobian.steps
            move, gain = self._step(here.x, free, jacobian)
            reached = self._advance(here, move) if gain else None
            # A bound that cut the step short, and was not reached, hides how much is left to gain.
            if reached and (self.box.touches(here.x + move) & ~self.box.touches(reached.x)).any():
                here, earlier_gain = reached, math.inf
                continue
            stalled = reached is None or gain > _SLOW * earlier_gain
            hidden = MARGIN * jacobian.noise
            close = hidden + _GOAL * deviation
            if stalled:
                close = (
                    hidden
                    + _ACCEPTABLE * deviation
                    + math.sqrt(MARGIN * hidden) * math.sqrt(deviation)
                )
            if gain <= close:
                return self._verified(reached or here, free, jacobian)
            if reached is None or (stalled and here.value - reached.value <= self.resolution(here)):
                break
            here, earlier_gain = reached, gain
        return here

    def _advance(self, start: Optimum, move: Array) -> Optimum | None:
        for halvings in range(_HALVINGS):
            x = self.box.clip(start.x + move / 2**halvings)
            if (value := self.value(x)) <= start.value + self._cost_noise(start.value):
                return Optimum(x, value)
        return None

    def _step(self, x: Array, free: Array, jacobian: Jacobian) -> tuple[Array, float]:
        matrix, residuals = jacobian.matrix, self.residuals(x)
        if self.loss.name != "linear":
            _, weights, curvatures = self.loss.terms(residuals / self.loss_scale)
            roots = np.sqrt(np.maximum(curvatures, _LEAST_CURVATURE * weights))
            matrix, residuals = matrix * roots[:, None], residuals * weights / roots
        return gauss_newton(matrix, jacobian.errors, residuals, x, self.box, free)

    def _verified(self, found: Optimum, free: Array, jacobian: Jacobian) -> Optimum:
        at_bound = free & self.box.touches(found.x)
        _, axes, level, undetermined = decompose(jacobian.matrix, jacobian.errors, free & ~at_bound)
        return found._replace(information=Information(axes, level, undetermined, at_bound))
