"""Maximum likelihood: BFGS to get close, then Newton steps on the measured Hessian."""

import math
from typing import Any

import numpy as np

from downslope._checks import Array
from downslope.derivatives.vectors import largest
from downslope.descent.problem.function import CountedFunction, as_float, first_value
from downslope.descent.problem.noise import noise_plateau
from downslope.descent.problem.objective import Point
from downslope.fitting.criterion import NEW_NOISE, Criterion, Optimum, Pairs, Surface
from downslope.fitting.likelihood.bfgs import bfgs
from downslope.fitting.likelihood.gradient import LEAST_NOISE, LikelihoodGradient, plain_rounding
from downslope.fitting.likelihood.hessian import Neighbourhood, Quadratic
from downslope.fitting.likelihood.surface import pairs_needed, quadratic_surface, rough_optimum
from downslope.fitting.smoothing import smoothed

_FAINT = 3  # an error of this many times its variable may belong to an asymptote
_NOISY = 1e-4  # leaves the errors two digits or so
# BFGS stops when it expects to gain less than this share of the Hessian's second differences, which
# leaves a step well within `_STILL`; or for a profile, less than this.
_ROUGH_SHARE, _PROFILE_GAIN = 1e-4, 1e-7
_ROUNDS, _DOUBLINGS = 25, 30
_NEAR = 0.01  # an expected gain from which Newton's steps need no BFGS between them
_STILL = 0.03  # a Newton step of this share of the differences' steps leaves the Hessian as it is
_ON_BOUND = 0.1  # nearer to a bound than this share of its step, a variable is as good as on it
_MOST_TRENDS = 2  # attempts to fit a surface through the jumps
_MARGIN = 10  # by which a change must exceed the noise
_RESOLUTION = 1e-6  # a thousandth of a standard error


class Likelihood(Criterion):
    """The caller's negative log-likelihood, or the sum of its terms."""

    takes_second_differences = True

    def __init__(self, function: CountedFunction) -> None:
        super().__init__(function)
        first = function.at_start("negative_log_likelihood")
        self.terms = 1 if isinstance(first, tuple) else int(np.size(first))
        self._first, self._precision = first_value(self._summed(first))
        start = self.parameters.start
        self._seen(start, self._first)
        self._slopes = LikelihoodGradient(self, self.noise, start, self.all_free)
        self._hessian: Array | None = None
        self._last, self._is_regular = (start, self._first), False

    def value(self, x: Array) -> float:
        if x is self.best.x:
            return self.best.value
        if x is not self._last[0]:
            self._last = x, self._seen(x, as_float(self._summed(self.function(x))))
        return self._last[1]

    def noise(self, value: float) -> float:
        rounding = self._precision * abs(value)
        return max(rounding, self._slopes.measured_noise, self.noise_floor, LEAST_NOISE)

    def resolution(self, optimum: Optimum) -> float:
        return _RESOLUTION + _MARGIN * self.noise(optimum.value)

    def spread(self, optimum: Optimum) -> tuple[float, float]:
        return 1.0, 0.5

    def is_noisy(self) -> bool:
        return max(self._slopes.measured_noise, self.noise_floor) > _NOISY

    def is_beyond_rounding(self, optimum: Optimum) -> bool:
        return self._slopes.measured_noise > plain_rounding(optimum.value)

    def coarse_noise(self, x: Array) -> float:
        value = self.value(x)
        size = max(abs(value), self._first - value)
        return noise_plateau(
            self.value, x, self.sizes(x), self.box, NEW_NOISE * self.noise(value), size
        )

    def standardized(self, optimum: Optimum, x: Array) -> float:
        return self.value(x)

    def curvature(self, optimum: Optimum, move: Array) -> float:
        return self.value(optimum.x + move) + self.value(optimum.x - move) - 2 * optimum.value

    def surface_pairs(self, size: int) -> int:
        return pairs_needed(size)

    def surface(self, centre: Optimum, pairs: Pairs) -> Surface | None:
        sides = np.array([[*map(self.value, side)] for side in (pairs.ahead, pairs.behind)])
        return quadratic_surface(pairs, *sides - centre.value) if np.isfinite(sides).all() else None

    def refit(self, x: Array, free: Array) -> Optimum:
        value = self.value(x)
        if not (free.any() and math.isfinite(value)):
            return Optimum(x, value)
        slopes = self._slopes
        slopes.free, slopes.box = free, self.box
        # On the profile of a regular optimum, its curvatures are near enough to set the steps.
        if self._hessian is not None and self._is_regular and slopes.is_plain(value):
            slopes.forward = self._hessian.diagonal()
        point = slopes.point(x, value)
        point, _, is_settled = bfgs(slopes, point, self._hessian, _PROFILE_GAIN)
        return Optimum(point.x, point.value) if is_settled else self._search(point.x, free)

    def optimize(self, x: Array, *, cautious: bool = False) -> Optimum:
        return self._search(x, self.all_free, cautious=cautious)

    def _search(self, x: Array, free: Array, *, cautious: bool = False) -> Optimum:
        value = self.value(x)
        if not math.isfinite(value):
            return Optimum(x, value)
        slopes = self._slopes = LikelihoodGradient(self, self.noise, x, free)
        point, hessian, gain = slopes.central(x, value, tune=True), None, math.inf
        was_still, is_settled = False, True
        trends = _MOST_TRENDS if free.all() and not self.noise_floor else 0
        for _ in range(_ROUNDS):
            if gain > _NEAR and not cautious:
                least_gain = _ROUGH_SHARE * Neighbourhood.target(self.noise(point.value))
                point, hessian, is_settled = bfgs(slopes, point, hessian, least_gain)
            point = slopes.calibrated(point)
            if trends and not is_settled and (rough := rough_optimum(self, point, hessian)):
                if trend := smoothed(self, rough):
                    return trend
                trends -= 1
            margin = np.minimum(_ON_BOUND * slopes.steps, self.sizes(point.x) / 2)
            inside = free & (self.box.room(point.x) > margin)
            model = slopes.near.quadratic(slopes.steps, inside)
            if model is None or not np.isfinite(point.gradient).all():
                break
            weights, noise = model.newton_weights(), self.noise(point.value)
            gain, hessian = -float(weights @ model.slopes) / 2, self._as_matrix(model, inside)
            reached = self._leave_bounds(point, free & ~inside) or self._follow(point, model)
            if reached:
                gain = math.inf
            else:
                reached = self.advance(point.x, weights @ model.directions, point.value + 2 * noise)
                is_hidden = gain <= noise or (reached is None and gain <= _MARGIN**2 * noise)
                # Only from the very bottom can a level direction be told from a soft one.
                is_still = largest(weights) <= _STILL and (model.positive.all() or was_still)
                was_still = largest(weights) <= _STILL
                if (is_still or is_hidden) and model.is_smooth and not model.negative.any():
                    if free.all():
                        self._hessian = hessian
                        self._is_regular = bool(inside.all() and model.positive.all())
                    found = reached or Optimum(point.x, point.value)
                    return found._replace(information=model.information(free & ~inside))
            if reached is None:
                break
            point = slopes.central(reached.x, reached.value)
        return Optimum(point.x, point.value)

    def _summed(self, result: Any) -> Any:
        return np.add.reduce(result, None) if self.terms > 1 else result

    def _as_matrix(self, model: Quadratic, inside: Array) -> Array:
        """A positive Hessian in the units of x, for BFGS to go on from."""
        steps, index = self._slopes.steps, inside.nonzero()[0]
        matrix = np.diag(np.abs(self._slopes.diagonal) + LEAST_NOISE / steps**2)
        duals = np.linalg.pinv(model.directions[:, index] / steps[index]).T / steps[index]
        sizes = np.maximum(np.abs(model.curvatures), _MARGIN * model.errors)
        matrix[index[:, None], index] = duals.T * sizes @ duals
        return matrix

    def _leave_bounds(self, point: Point, near: Array) -> Optimum | None:
        """A lower point, if moving some of the variables that are at their bounds gives one."""
        inward = self.box.inward(point.x, self._slopes.steps)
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
