"""Maximum likelihood: BFGS to get close, then Newton steps on the measured Hessian."""

import math
from typing import Any, NamedTuple

import numpy as np

from downslope._checks import Array
from downslope.descent.problem.function import CountedFunction, as_float, first_value
from downslope.descent.problem.noise import noise_plateau
from downslope.descent.problem.objective import Point, largest
from downslope.descent.quasi_newton.line_search import line_search
from downslope.fitting.criterion import (
    NEW_NOISE,
    PLAIN_ROUNDING,
    Criterion,
    Optimum,
    Pairs,
    Surface,
)
from downslope.fitting.likelihood.bfgs import bfgs_update, newton_step
from downslope.fitting.likelihood.hessian import Neighbourhood, Quadratic
from downslope.fitting.likelihood.surface import pairs_needed, quadratic_surface, rough_optimum
from downslope.fitting.smoothing import smoothed

_FIRST_STEP = 1e-4  # as a share of x; it is tuned from there
# A difference of log-likelihoods is taken to have at least this much noise. A maximum that is not
# quadratic even a little above it, like that of separable classes, has no standard errors.
_LEAST_NOISE = 1e-14
_NOISE_POINTS, _NOISE_GAIN = 6, math.sqrt(252)  # of a fifth difference
_CLOSER = 10
_FAINT = 3  # an error of this many times its variable may belong to an asymptote
_NOISY = 1e-4  # leaves the errors two digits or so
# Steps are chosen again, this often at most, if the noise is this many times what was assumed.
_CALIBRATIONS, _UNDERRATED = 3, 100
# BFGS stops when it expects to gain less than this: before the Hessian, and for a profile.
_ROUGH_GAIN, _PROFILE_GAIN = 1e-9, 1e-7
_BFGS_STEPS, _BFGS_STEPS_EACH = 30, 5  # for each variable; then a measured Hessian helps more
_ROUNDS, _HALVINGS, _DOUBLINGS = 25, 12, 30
# The first steps know little, so they go at most halfway to a bound: a mixture's weight that lands
# on 0 never comes back.
_WARY_STEPS = 4
# No step moves a variable by more than this share of its size, which is irregular so that none
# lands on a singular 0; or, from 0, by more than this many standard errors.
_LONGEST_MOVE, _ERRORS_FROM_ZERO = 0.87, 30
_NEAR = 0.01  # an expected gain from which Newton's steps need no BFGS between them
_STILL = 0.03  # a Newton step of this share of the differences' steps leaves the Hessian as it is
_ON_BOUND = 0.1  # nearer to a bound than this share of its step, a variable is as good as on it
_TRIALS = 12  # in a line search, whose first step is already within the variables' sizes
# A step that gains under this share of its promise, and less than this, may have met a jump.
_LET_DOWN, _SMALL_GAIN = 0.05, 0.5
_MOST_TRENDS = 2  # attempts to fit a surface through the jumps
_MARGIN = 10  # by which a change must exceed the noise
_RESOLUTION = 1e-6  # a thousandth of a standard error


class _Descent(NamedTuple):
    point: Point
    hessian: Array
    is_settled: bool


class Likelihood(Criterion):
    """The caller's negative log-likelihood, or the sum of its terms."""

    takes_second_differences = True

    def __init__(self, function: CountedFunction) -> None:
        super().__init__(function)
        first = function.at_start("negative_log_likelihood")
        self.terms = 1 if isinstance(first, tuple) else int(np.size(first))
        self._first, self._precision = first_value(self._summed(first))
        self._seen(self.parameters.start, self._first)
        self._measured_noise = 0.0
        self._free = np.ones(len(self.parameters.start), bool)
        self._steps = _FIRST_STEP * self.sizes(self.parameters.start)
        self._diagonal = np.zeros_like(self._steps)
        self._hessian: Array | None = None

    def value(self, x: Array) -> float:
        if x is self.best.x:
            return self.best.value
        return self._seen(x, as_float(self._summed(self.function(x))))

    def point(self, x: Array, value: float, tune: bool = False) -> Point:
        near = Neighbourhood(self.value, self.box, x, value, self.noise(value))
        gradient, self._diagonal, self._steps = near.gradient(
            self._steps, self.widest_steps(x, self.is_noisy()), self._free, tune
        )
        self._near = near
        return Point(x, value, gradient)

    def noise(self, value: float) -> float:
        rounding = self._precision * abs(value)
        return max(rounding, self._measured_noise, self.noise_floor, _LEAST_NOISE)

    def resolution(self, optimum: Optimum) -> float:
        return _RESOLUTION + _MARGIN * self.noise(optimum.value)

    def spread(self, optimum: Optimum) -> tuple[float, float]:
        return 1.0, 0.5

    def is_noisy(self) -> bool:
        return max(self._measured_noise, self.noise_floor) > _NOISY

    def is_beyond_rounding(self, optimum: Optimum) -> bool:
        return self._measured_noise > PLAIN_ROUNDING * max(abs(optimum.value), 1.0)

    def coarse_noise(self, x: Array) -> float:
        value = self.value(x)
        size = max(abs(value), self._first - value)
        return noise_plateau(
            self.value, x, self.sizes(x), self.box, NEW_NOISE * self.noise(value), size
        )

    def surface_pairs(self, size: int) -> int:
        return pairs_needed(size)

    def surface(self, centre: Optimum, pairs: Pairs) -> Surface | None:
        sides = np.array([[*map(self.value, side)] for side in (pairs.ahead, pairs.behind)])
        return quadratic_surface(pairs, *sides - centre.value) if np.isfinite(sides).all() else None

    def refit(self, x: Array, free: Array) -> Optimum:
        value = self.value(x)
        if not (free.any() and math.isfinite(value)):
            return Optimum(x, value)
        self._free = free
        point, _, is_settled = self._bfgs(self.point(x, value), self._hessian, _PROFILE_GAIN)
        return Optimum(point.x, point.value) if is_settled else self.optimize(point.x, free)

    def optimize(self, x: Array, free: Array, *, cautious: bool = False) -> Optimum:
        value = self.value(x)
        if not math.isfinite(value):
            return Optimum(x, value)
        self._free, self._steps, self._measured_noise = free, _FIRST_STEP * self.sizes(x), 0.0
        point, hessian, gain = self.point(x, value, tune=True), None, math.inf
        was_still, is_settled = False, True
        trends = _MOST_TRENDS if free.all() and not self.noise_floor else 0
        for _ in range(_ROUNDS):
            if gain > _NEAR and not cautious:
                point, hessian, is_settled = self._bfgs(point, hessian, _ROUGH_GAIN)
            point = self._calibrated(point)
            if trends and not is_settled and (rough := rough_optimum(self, point, hessian)):
                if trend := smoothed(self, rough):
                    return trend
                trends -= 1
            margin = np.minimum(_ON_BOUND * self._steps, self.sizes(point.x) / 2)
            inside = free & (self.box.room(point.x) > margin)
            model = self._near.quadratic(self._steps, inside)
            if model is None or not np.isfinite(point.gradient).all():
                break
            weights, noise = model.newton_weights(), self.noise(point.value)
            gain, hessian = -float(weights @ model.slopes) / 2, self._as_matrix(model, inside)
            reached = self._leave_bounds(point, free & ~inside) or self._follow(point, model)
            if reached:
                gain = math.inf
            else:
                reached = self._advance(point, weights @ model.directions)
                is_hidden = gain <= noise or (reached is None and gain <= _MARGIN**2 * noise)
                # Only from the very bottom can a level direction be told from a soft one.
                is_still = largest(weights) <= _STILL and (model.positive.all() or was_still)
                was_still = largest(weights) <= _STILL
                if (is_still or is_hidden) and model.is_smooth and not model.negative.any():
                    self._hessian = hessian if free.all() else self._hessian
                    found = reached or Optimum(point.x, point.value)
                    return found._replace(information=model.information(free & ~inside))
            if reached is None:
                break
            point = self.point(reached.x, reached.value)
        return Optimum(point.x, point.value)

    def _summed(self, result: Any) -> Any:
        return np.sum(result) if self.terms > 1 else result

    def _calibrated(self, point: Point) -> Point:
        """The point with steps that suit its curvature and its measured noise."""
        random = np.random.default_rng(0)
        for _ in range(_CALIBRATIONS):
            point, assumed = self.point(point.x, point.value, tune=True), self.noise(point.value)
            move = self._steps * (self._diagonal != 0) * random.uniform(0.5, 1, len(point.x))
            move = self.box.inward(point.x, move)
            noise = self._noise_along(point.x, move)
            if noise > _UNDERRATED * assumed:
                # Noise stays at a closer spacing, where a steep wall all but vanishes.
                noise = min(noise, _CLOSER * self._noise_along(point.x, move / _CLOSER))
            self._measured_noise = max(self._measured_noise / 2, 2 * noise)
            if self.noise(point.value) < _UNDERRATED * assumed:
                break
        self._near.noise = self.noise(point.value)
        return point

    def _noise_along(self, x: Array, move: Array) -> float:
        shares = np.arange(1, _NOISE_POINTS + 1) / _NOISE_POINTS
        values = [self.value(self.box.clip(x + share * move)) for share in shares]
        noise = largest(np.diff(values, _NOISE_POINTS - 1)) / _NOISE_GAIN
        return noise if math.isfinite(noise) else 0.0

    def _bfgs(self, point: Point, hessian: Array | None, least_gain: float) -> _Descent:
        """Descend until little is left to gain, or the steps disappoint, or many were taken."""
        wary = _WARY_STEPS if hessian is None else 0
        if hessian is None:
            by_slope = np.abs(point.gradient) / self.sizes(point.x)
            hessian = np.diag(
                np.where(self._diagonal > 0, self._diagonal, np.maximum(-self._diagonal, by_slope))
            )
        for count in range(_BFGS_STEPS + _BFGS_STEPS_EACH * len(point.x)):
            step, noise = newton_step(hessian, point, self.box, self._free), self.noise(point.value)
            if -float(point.gradient @ step) / 2 <= max(least_gain, noise):
                return _Descent(point, hessian, True)
            step = self._limited(point.x, step, count < wary)
            reached = line_search(self, point, step, 0.0, _TRIALS)
            if reached is None or reached.value >= point.value:
                break
            hessian = bfgs_update(hessian, reached.x - point.x, reached.gradient - point.gradient)
            gain, promise = point.value - reached.value, -float(point.gradient @ step)
            point = reached
            if (
                gain < min(_LET_DOWN * promise, _SMALL_GAIN)
                and count >= wary
                and self._is_rough(point)
            ):
                break
        return _Descent(point, hessian, False)

    def _is_rough(self, point: Point) -> bool:
        """Whether there is more noise than rounding, so that a jump may have spoilt a step."""
        move = self.box.inward(point.x, self._steps * self._free / _CLOSER)
        return self._noise_along(point.x, move) > PLAIN_ROUNDING * max(abs(point.value), 1.0)

    def _limited(self, x: Array, step: Array, wary: bool) -> Array:
        errors = np.where((x == 0) & (self._diagonal > 0), 1 / np.sqrt(self._diagonal), 0.0)
        reach = np.maximum(_LONGEST_MOVE * self.sizes(x), _ERRORS_FROM_ZERO * errors)
        if not wary:
            return step / max(1.0, largest(step / reach))
        limit = (
            np.minimum(reach, np.abs(np.where(step > 0, self.box.upper, self.box.lower) - x)) / 2
        )
        return np.asarray(step.clip(-limit, limit))

    def _as_matrix(self, model: Quadratic, inside: Array) -> Array:
        """A positive Hessian in the units of x, for BFGS to go on from."""
        matrix = np.diag(
            np.where(inside, 0.0, np.abs(self._diagonal) + _LEAST_NOISE / self._steps**2)
        )
        duals = (
            np.linalg.pinv(model.directions[:, inside] / self._steps[inside]).T
            / self._steps[inside]
        )
        sizes = np.maximum(np.abs(model.curvatures), _MARGIN * model.errors)
        matrix[np.ix_(inside, inside)] = duals.T * sizes @ duals
        return matrix

    def _leave_bounds(self, point: Point, near: Array) -> Optimum | None:
        """A lower point, if moving some of the variables that are at their bounds gives one."""
        inward = self.box.inward(point.x, self._steps)
        for index in np.flatnonzero(near).tolist():
            move = np.where(np.arange(len(near)) == index, inward, 0.0)
            if point.gradient @ move > 0 and not self.box.touches(point.x)[index]:
                x = self.box.clip(point.x - move)
                if (value := self.value(x)) <= point.value + self.noise(point.value):
                    return Optimum(x, value)
            elif point.gradient @ move <= 0 and (found := self._slide(point, move)):
                return found
        return None

    def _follow(self, point: Point, model: Quadratic) -> Optimum | None:
        """A lower point along a direction that has no upward curvature."""
        for index in np.argsort(model.curvatures)[: np.count_nonzero(~model.positive)].tolist():
            slope, move = model.slopes[index], model.directions[index]
            falls = model.negative[index] or abs(slope) > _MARGIN * self.noise(point.value)
            if falls and (found := self._slide(point, -move if slope > 0 else move)):
                return found
        # On an asymptote, the curvature is too faint to trust; the sign of that is a huge error.
        errors = np.linalg.norm(model.information(model.undetermined).axes, axis=0)
        outward = point.x * (errors > _FAINT * np.abs(point.x))
        return self._slide(point, outward) if outward.any() else None

    def _slide(self, point: Point, move: Array) -> Optimum | None:
        """Double `move` for as long as the value falls."""
        best = Optimum(point.x, point.value)
        for doublings in range(_DOUBLINGS):
            x = self.box.clip(point.x + move * 2**doublings)
            if not (value := self.value(x)) < best.value:
                break
            best = Optimum(x, value)
        return best if best.value < point.value - _MARGIN**2 * self.noise(point.value) else None

    def _advance(self, point: Point, move: Array) -> Optimum | None:
        for halvings in range(_HALVINGS if move.any() else 0):
            x = self.box.clip(point.x + move / 2**halvings)
            if (value := self.value(x)) <= point.value + 2 * self.noise(point.value):
                return Optimum(x, value)
        return None
