"""Least squares: a trust region to get close, then Gauss–Newton steps on exact bounds."""

import math
import sys

import numpy as np

from downslope._checks import Array
from downslope.derivatives.precision import DOUBLE
from downslope.derivatives.vectors import largest, norm
from downslope.descent.problem.noise import noise_plateau
from downslope.fitting.criterion import (
    NEW_NOISE,
    PLAIN_ROUNDING,
    Criterion,
    Information,
    Optimum,
    Pairs,
    Surface,
)
from downslope.fitting.squares.jacobian import (
    FIRST_STEP,
    ILL_CONDITIONED,
    POOR_ERROR,
    WANTED_ERROR,
    Differencer,
    Jacobian,
)
from downslope.fitting.squares.linear_model import MARGIN, LinearModel
from downslope.fitting.squares.residuals import Residuals
from downslope.fitting.squares.robust import LOSSES, RobustLoss, robust_deviation
from downslope.fitting.squares.trust_region import FASTEST_RATE, Approach, levenberg_marquardt

# A variable's scale is its size, but no more than this multiple of the distance over which its
# column holds: a time of 1e9 seconds may matter to within one.
_LENGTHS_PER_SCALE = 30
_ROUNDS, _POLISHING_STEPS = 8, 40
# Steps that are tried before the scales are measured again; or, if they were guessed, at all.
_MOST_TRIALS, _QUICK_TRIALS = 400, 20
# The share of the residuals that may be left to remove: 1e-7 standard errors, for 100 points.
_GOAL = 1e-8
# Distances from the optimum, in standard errors: what will do if no step gets closer, and if only
# the value matters.
_ACCEPTABLE, _FOR_VALUE = 1e-3, 1e-4
# Where two parts of a model merge, the optimum has a singular Jacobian, and Gauss–Newton stalls
# beside it. Directions that bend away within these shares of a standard error then count as level.
_BLURS = (1e-4, 3e-3)
_COARSE = 1e-6  # noise above this share of the first residuals is more than their rounding
_STALE = 1e-4  # the share of the cost at which the noise is measured again, having shrunk with it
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
        self._wanted_error = WANTED_ERROR
        self._coarse = _COARSE * (norm(residuals.first) or math.inf)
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
        is_best = x is self.best.x or np.array_equal(x, self.best.x)
        return self._best_residuals if is_best else self.residuals(x)

    def use(self, loss: RobustLoss, scale: float) -> None:
        self.loss, self.loss_scale = loss, scale
        self.best = Optimum(self.best.x, self.cost(self._best_residuals))

    def scale_for(self, loss: RobustLoss, x: Array) -> float:
        """With most of the data fitted exactly, the scale stops short of their rounding."""
        least = self._jacobian.noise / _RESOLUTION if self._jacobian else 0.0
        return max(loss.tuning * robust_deviation(self.residuals_at(x)), least)

    def optimize(self, x: Array, *, cautious: bool = False) -> Optimum:
        found, free = Optimum(x, self.value(x)), self.all_free
        if self._jacobian is None and (found := self._on_guessed_steps(found)).information:
            return found
        for count in range(_ROUNDS if math.isfinite(found.value) else 0):
            earlier, jacobian = found, self._linearize(found.x, free, calibrate=True)
            near = self._approach(found, free, jacobian, by_columns=cautious)
            found = self._polish(near, jacobian.steps_at(near.found.x))
            if found.information:
                break
            if found.value > earlier.value - self.resolution(found):
                for blur in _BLURS:
                    if (merged := self._polish(Approach(found), None, blur)).information:
                        return merged
                break
            if (count or cautious) and (runaway := self._runaway(earlier, found)).any():
                return found._replace(runaway=runaway)
        return found

    def _on_guessed_steps(self, start: Optimum) -> Optimum:
        """A short first search, which measures no noise or curvature until it is close."""
        guess = self._differencer(start.x, self.all_free).guessed(self.sizes(start.x))
        if guess is None:
            return start
        near = self._approach(start, self.all_free, guess, by_columns=False, trials=_QUICK_TRIALS)
        return self._polish(near, guess.steps_at(near.found.x)) if near.is_close else near.found

    def _runaway(self, earlier: Optimum, found: Optimum) -> Array:
        """The variables that a whole round took further out, if it gained nothing that counts."""
        start = np.where(self.parameters.start == 0, 1.0, self.parameters.start)
        before, after = (np.abs(np.log10(np.abs(at.x / start))) for at in (earlier, found))
        leaving = (after > before) & (after > _LEAVING_DECADES) & np.isfinite(after)
        is_idle = earlier.value - found.value < _IDLE_GAIN * self.spread(found)[1]
        return np.asarray(leaving & (is_idle and largest(after[leaving]) > _GONE_DECADES))

    def refit(self, x: Array, free: Array) -> Optimum:
        found, last = Optimum(x, self.value(x)), self._jacobian
        if not (free.any() and math.isfinite(found.value)):
            return found
        # The last steps still suit if each was measured, and no slope has had room to change.
        if not (
            last and (np.isfinite(last.units) & (np.abs(x - last.x) < last.lengths))[free].all()
        ):
            last = self._linearize(x, free)
        share = _FOR_VALUE / math.sqrt(self.residuals.first.size)
        return self._approach(found, free, last, by_columns=True, share=share).found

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

    def standardized(self, optimum: Optimum, x: Array) -> Array:
        return self.residuals(x) / self.spread(optimum)[0]

    def curvature(self, optimum: Optimum, move: Array) -> float:
        change = self.residuals(optimum.x + move) - self.residuals.once(optimum.x - move)
        length = norm(change) / 2 / self.spread(optimum)[0]
        return length * length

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
        def widest(noise: float) -> Array:
            return self.widest_steps(x, noise > self._coarse)

        return Differencer(self.residuals, self.box, x, free, widest, self._wanted_error)

    def _linearize(
        self, x: Array, free: Array, steps: Array | None = None, *, calibrate: bool = False
    ) -> Jacobian:
        centre, last = self.residuals(x), self._jacobian
        differencer = self._differencer(x, free)
        if steps is None:
            steps = FIRST_STEP * np.where(x == 0, self.sizes(x), np.abs(x))
            steps = steps if calibrate or last is None else last.steps
        least = max(self.residuals.precision * norm(centre), self.noise_floor, sys.float_info.min)
        if calibrate or last is None:
            self._jacobian = differencer.calibrated(steps, MARGIN * least)
        else:
            self._jacobian = differencer.central(steps, max(last.noise, least))
        return self._jacobian

    def _model(self, x: Array, columns: Array, units: Array) -> LinearModel:
        """The model of the cost. A robust loss weights each residual by its curvature there."""
        residuals, units = self.residuals(x), units * self.loss_scale
        if self.loss.name == "linear":
            pulls = columns.dot(residuals) / self.loss_scale
        else:
            _, weights, curvatures = self.loss.terms(residuals := residuals / self.loss_scale)
            pulls = columns.dot(residuals * weights)
            columns = columns * np.sqrt(np.maximum(curvatures, _LEAST_CURVATURE * weights))
            norms = np.array([norm(column) or 1.0 for column in columns])
            columns, units, pulls = columns / norms[:, None], units / norms, pulls / norms
        if np.count_nonzero(is_unused := np.isinf(units)):
            units[is_unused] = self.loss_scale
        return LinearModel(x, self.box, columns, units, pulls)

    def _approach(
        self,
        start: Optimum,
        free: Array,
        jacobian: Jacobian,
        *,
        by_columns: bool,
        share: float = _GOAL,
        trials: int = _MOST_TRIALS,
    ) -> Approach:
        """Descend by forward differences, until this `share` of the residuals is left to remove."""
        is_used, size = np.isfinite(jacobian.units), norm(self.residuals(start.x))
        if not (size and is_used.any()):
            return Approach(start)
        telling = np.where(is_used, size * jacobian.units, self.sizes(start.x))
        scales = np.where(start.x == 0, telling, np.abs(start.x))
        scales = np.minimum(
            np.minimum(scales, _LENGTHS_PER_SCALE * jacobian.lengths), self.box.widths
        )
        forward = jacobian.for_forward_differences()

        def linearize(x: Array) -> LinearModel:
            if x is jacobian.x:
                return self._model(x, jacobian.columns, jacobian.units)
            return self._model(x, *self._differencer(x, free).forward(forward.steps_at(x)))

        def goal(cost: float) -> float:
            return share * math.sqrt(2 * cost) + jacobian.noise / self.loss_scale

        return levenberg_marquardt(
            self, linearize, start, free, scales, by_columns=by_columns, goal=goal, trials=trials
        )

    def _polish(self, near: Approach, steps: Array | None, blur: float = 0.0) -> Optimum:
        """Values of the cost give half the digits; its gradient, from central differences, more."""
        here, last_gain, earlier_gain = near.found, near.last_gain, math.inf
        stale_below = math.inf
        for _ in range(_POLISHING_STEPS):
            if is_stale := here.value < stale_below:
                stale_below = _STALE * here.value
            jacobian = self._linearize(here.x, self.all_free, steps, calibrate=is_stale)
            if np.isinf(jacobian.errors).any():
                break
            deviation, steps = self.spread(here)[0], jacobian.steps
            if blur:
                jacobian = jacobian.blurred(blur * deviation, MARGIN)
            model = self._model(here.x, jacobian.columns, jacobian.units)
            if self._wanted_error and not model.is_conditioned_within(ILL_CONDITIONED):
                self._wanted_error = 0.0
                continue
            move, gain = model.gauss_newton_step(jacobian.errors)
            reached = self.advance(here.x, move, here.value + self._cost_noise(here.value))
            # A bound that cut the step short, and was not reached, hides how much is left to gain.
            if reached and (self.box.touches(here.x + move) & ~self.box.touches(reached.x)).any():
                here, earlier_gain, last_gain = reached, math.inf, 0.0
                continue
            stalled = reached is None or gain > _SLOW * earlier_gain
            hidden, error = MARGIN * jacobian.noise / self.loss_scale, deviation / self.loss_scale
            if stalled:
                close = _ACCEPTABLE * error + math.sqrt(MARGIN * hidden) * math.sqrt(error)
            else:
                rate = max(gain / last_gain, FASTEST_RATE) if gain < last_gain else 1.0
                close = _GOAL * math.sqrt(2 * here.value) / rate
            if gain <= hidden + close:
                return self._verified(reached or here, jacobian, model)
            if reached is None or (stalled and here.value - reached.value <= self.resolution(here)):
                break
            here, earlier_gain, last_gain = reached, gain, gain
        return here

    def _verified(self, found: Optimum, jacobian: Jacobian, model: LinearModel) -> Optimum:
        at_bound = self.box.touches(found.x)
        if self.loss.name != "linear":  # Huber's covariance is a multiple of the plain one
            units = np.where(np.isinf(jacobian.units), 1.0, jacobian.units) * self.loss_scale
            model = LinearModel(found.x, self.box, jacobian.columns, units, np.zeros(len(units)))
        axes, level, undetermined = model.directions(~at_bound, jacobian.errors)
        units = model.units / self.loss_scale
        return found._replace(
            information=Information(axes * units, level * units, undetermined, at_bound)
        )
