"""The gradient of a negative log-likelihood, at steps set by its own curvature and noise.

A log-likelihood has natural units: it falls by ½ over one standard error. So a step is right when
the second difference has a certain size, whatever the units of the variable.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from downslope._checks import Array
from downslope.derivatives.vectors import irregular, replaced
from downslope.descent.problem.noise import noise_of
from downslope.descent.problem.objective import Point
from downslope.fitting.criterion import PLAIN_ROUNDING, Criterion
from downslope.fitting.likelihood.hessian import VISIBLE, Neighbourhood
from downslope.fitting.steps import FEWEST_ULPS, RETREAT, tune_step

_FIRST_STEP = 1e-4  # as a share of x; it is tuned from there
# A difference of log-likelihoods is taken to have at least this much noise. A maximum that is not
# quadratic even a little above it, like that of separable classes, has no standard errors.
LEAST_NOISE = 1e-14
_NOISE_POINTS = 6  # for one fifth difference
_CLOSER = 10  # the factor by which a second look at the noise narrows its spacing
# Steps are chosen again, this often at most, if the noise is this many times what was assumed.
_CALIBRATIONS, _UNDERRATED = 3, 100
_FORWARD_BEND = 100  # times the noise: the second difference over a forward step


def plain_rounding(value: float) -> float:
    """The most noise that arithmetic in float64 is likely to leave in a log-likelihood."""
    return PLAIN_ROUNDING * max(abs(value), 1.0)


class LikelihoodGradient:
    """Differences along the `free` variables, whose steps carry over from point to point.

    Attributes:
        near: The values around the last point that had central differences.
        diagonal: That of the Hessian there.
        forward: Curvatures for forward differences, which are then taken at half the calls.
    """

    near: Neighbourhood

    def __init__(
        self, criterion: Criterion, noise: Callable[[float], float], x: Array, free: Array
    ) -> None:
        self._criterion, self.value, self.noise, self.free = criterion, criterion.value, noise, free
        self.box, self.sizes = criterion.box, criterion.sizes
        self.steps, self.diagonal = _FIRST_STEP * criterion.sizes(x), np.zeros(len(x))
        self.measured_noise = 0.0
        self.forward: Array | None = None

    def point(self, x: Array, value: float) -> Point:
        slopes = None if self.forward is None else self._forward(x, value, self.forward)
        return self.central(x, value) if slopes is None else Point(x, value, slopes)

    def central(self, x: Array, value: float, tune: bool = False) -> Point:
        """A poor step is mended at once if `tune` is set, and otherwise for the next point."""
        near = self.near = Neighbourhood(self.value, self.box, x, value, self.noise(value))
        widest = self._criterion.widest_steps(x, self._criterion.is_noisy()).tolist()
        gradient, self.diagonal = np.zeros(len(x)), np.zeros(len(x))
        for index in self.free.nonzero()[0].tolist():
            step = max(self.steps.item(index), FEWEST_ULPS * math.ulp(x.item(index)))
            slope, factor = near.along_axis(index, step := min(step, widest[index]))
            if tune or not math.isfinite(slope.first) or factor < RETREAT:
                slope, step = tune_step(partial(near.along_axis, index), step, widest[index])
                factor = 1.0
            gradient[index], self.diagonal[index] = slope.first / step, slope.second / step / step
            self.steps[index] = step * min(factor, VISIBLE)
        return Point(x, value, gradient)

    def end_forward(self, value: float) -> None:
        """Go back to central differences, with steps that suit the curvatures that were guessed."""
        if self.forward is not None:
            suited = np.sqrt(Neighbourhood.target(self.noise(value)) / self.forward)
            is_curved = self.free & (self.diagonal > 0) & (suited > 0)
            self.steps[is_curved] = np.minimum(suited, VISIBLE * self.steps)[is_curved]
        self.forward = None

    def calibrated(self, point: Point) -> Point:
        """The point with steps that suit its curvature and its measured noise."""
        x, value, _ = point
        for _ in range(_CALIBRATIONS):
            point, assumed = self.central(x, value, tune=True), self.noise(value)
            move = self.box.inward(x, self.steps * (self.diagonal != 0) * irregular(len(x)))
            noise = self._noise_along(x, move)
            if noise > _UNDERRATED * assumed:
                # Noise stays at a closer spacing, where a steep wall all but vanishes.
                noise = min(noise, _CLOSER * self._noise_along(x, move / _CLOSER))
            self.measured_noise = max(self.measured_noise / 2, 2 * noise)
            if self.noise(value) < _UNDERRATED * assumed:
                break
        self.near.noise = self.noise(value)
        return point

    def is_plain(self, value: float) -> bool:
        """Whether no more noise than the rounding of float64 is known."""
        return self.noise(value) <= plain_rounding(value)

    def is_rough(self, point: Point) -> bool:
        """Whether there is more noise than rounding, so that a jump may have spoilt a step."""
        move = self.box.inward(point.x, self.steps * self.free / _CLOSER)
        return self._noise_along(point.x, move) > plain_rounding(point.value)

    def _forward(self, x: Array, value: float, curvatures: Array) -> Array | None:
        """None if a step shows nothing, or leaves the domain."""
        gradient, bend = np.zeros(len(x)), _FORWARD_BEND * self.noise(value)
        steps = np.minimum(np.sqrt(bend / curvatures), self.steps)
        ends, entries = (x + self.box.inward(x, steps)).tolist(), x.tolist()
        for index in (self.free & (curvatures > 0)).nonzero()[0].tolist():
            step = ends[index] - entries[index]
            rise = self.value(replaced(x, index, ends[index])) - value
            if not (step and 0 < abs(rise) < math.inf):
                return None
            gradient[index] = rise / step - curvatures.item(index) * step / 2
        return gradient

    def _noise_along(self, x: Array, move: Array) -> float:
        values = map(self.value, self.box.along(x, move, _NOISE_POINTS))
        return noise_of(next(values), values, _NOISE_POINTS - 1)
