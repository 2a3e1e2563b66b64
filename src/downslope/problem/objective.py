"""A function with its gradient: given, traced or from differences, and never trusted unchecked."""

import math
from collections.abc import Callable
from typing import Any, Literal, TypeAlias

import numpy as np

from downslope._checks import Array
from downslope.derivatives.automatic.gradients import TracedGradient, TracingError
from downslope.derivatives.calling.policy import (
    UndefinedError,
    call_at_given_point,
    call_at_trial_point,
)
from downslope.derivatives.precision import SINGLE
from downslope.derivatives.vectors import irregular, largest
from downslope.problem.box import Box
from downslope.problem.differences import central, forward, mismatch
from downslope.problem.function import CountedFunction
from downslope.problem.noise import noise_in
from downslope.problem.steps import CLOSE_ENOUGH, VISIBLE
from downslope.problem.values import PLAIN_ROUNDING, Point, Values

Function: TypeAlias = Callable[..., Any]
# A function; True if f returns its gradient too; None to trace f if that pays.
Gradient: TypeAlias = Function | Literal[True, "numerical"] | None
Method: TypeAlias = Literal["given", "automatic", "numerical"]

_FIRST_STEP = 1e-4  # as a share of a variable's size; it is tuned from there
_EXACT_STEP_POWER = 0.4  # of the rounding unit: between the best one-sided and central steps
_SLACK = 100  # On the way down, a step within this factor of the best will do.
_NOISY_SLACK = 2  # Noise leaves no digits to spare.
_NOISE_POINTS = 6  # beside the centre, for two fifth differences
_CALIBRATIONS = 3  # of the steps to the noise, and of the noise to the steps
_EXACT_ULPS = 100  # the fewest in a step between two exact gradients
_CLOSER = 10  # the factor by which a second look at the noise changes its spacing
_WIDENINGS = 4  # by that factor; enough to cross the rounding of float32
_FLOOR_DECAY = 3  # A few values can miss sparse jumps, so they cut a floor by this factor at most.
_FEWEST_TRACED = 5  # variables; for fewer, differences are always cheaper
_CHECKED_LINES = 3  # One random line can miss a wrong entry by chance.
_SLIP = 1e-3  # the share of a slope by which a gradient may miss


class Objective(Values):
    """The values of f, and its gradients.

    Attributes:
        method: Where gradients come from now.
        remark: Why tracing was given up, if it was.
    """

    def __init__(
        self, function: CountedFunction, grad: Gradient, is_likelihood: bool = False
    ) -> None:
        super().__init__(function, is_paired=grad is True, is_likelihood=is_likelihood)
        self._grad, self.gradient_evaluations, self.remark = grad, 0, ""
        self._traced: TracedGradient | None = None
        self.method: Method = "given" if callable(grad) or grad is True else "numerical"
        if grad is None and len(self.parameters.start) >= _FEWEST_TRACED:
            self.method = "automatic"

    @property
    def numerical(self) -> bool:
        return self.method == "numerical"

    @property
    def ends_by_values(self) -> bool:
        """Whether what is left to gain says when to stop, rather than the distance left to go."""
        return self.is_likelihood or self.numerical

    def begin(self, x: Array, floor: float = 0.0, box: Box | None = None) -> Point:
        """The first point of a search. At the caller's own start, the gradient must exist."""
        steps, zeros = _FIRST_STEP * self.parameters.sizes(x), np.zeros(len(x))
        point = Point(
            x, self.value(x), zeros, box or self.parameters.box, steps, zeros, floor=floor
        )
        if not math.isfinite(point.value):
            return point
        is_first = not self.gradient_evaluations
        point = self.point(point, x, point.value)
        if is_first and not np.isfinite(point.gradient).all():
            raise UndefinedError(
                "the gradient at x0 is not finite; start from a point where f has a slope"
            ) from self.function.refusal
        return point

    def point(self, near: Point, x: Array, value: float) -> Point:
        """The point `x` with its gradient. It takes over what is known at `near`."""
        noise = near.noise
        if noise <= PLAIN_ROUNDING * abs(near.value) and noise:  # Rounding shrinks with f.
            noise *= min(abs(value / near.value), 1.0)
        point = near._replace(x=x, value=value, noise=noise, sides=None)
        if not self.numerical:
            gradient = self.exact_gradient(x)
            if self.method == "automatic":
                self._check_trace(point._replace(gradient=gradient))
            if not self.numerical and (is_known := np.isfinite(gradient)).all():
                return point._replace(gradient=gradient)
            if self.method == "given" and not (is_known | point.box.touches(x)).all():
                return point._replace(gradient=gradient)
            # As for √x at 0, differences stand in for a slope that is not finite.
        self.gradient_evaluations += 1
        if point.is_rough and self.is_plain(point):
            gradient = forward(self, point)
            if np.isfinite(gradient).all():
                return point._replace(gradient=gradient)
        return central(self, point, _SLACK)

    def gradient_beside(self, point: Point, x: Array) -> Array:
        """For differences of gradients, in which the errors of fixed steps cancel."""
        if not self.numerical:
            return self.exact_gradient(x)
        self.gradient_evaluations += 1
        return forward(self, point._replace(x=x, value=self.value(x)), point.steps)

    def exact_gradient(self, x: Array) -> Array:
        is_first = not self.gradient_evaluations
        self.gradient_evaluations += 1
        parameters = self.parameters
        if not parameters.box.holds(x):
            return np.full(len(x), math.nan)
        if self.is_paired:
            if not np.array_equal(x, self.paired[0]):
                self.value(x.copy())
            return self.paired[1]
        if callable(self._grad):
            argument = parameters.argument(x)
            if is_first:
                gradient = call_at_given_point(self._grad, argument, "grad", "x0")
            else:
                gradient = call_at_trial_point(self._grad, argument)[0]
            return parameters.free_entries(gradient)
        try:
            self._traced = self.function.traced(x, self._traced)
        except TracingError as error:
            if math.isfinite(self.value(x)):  # Otherwise x is only outside the domain.
                self._stop_tracing(error)
            return np.full(len(x), math.nan)
        if is_first and not self._traced.is_cheaper(len(x)):
            self.method = "numerical"
        return self._traced.gradient[parameters.free]

    def calibrated(self, point: Point) -> Point:
        """The point with its noise measured, and with steps that suit that."""
        if self.numerical:
            return self.differenced(point)
        point = point._replace(steps=self._exact_steps(point))
        # A function that rounds its argument is constant over short steps.
        for _ in range(_WIDENINGS):
            move = point.box.inward(point.x, point.steps * irregular(len(point.x)))
            if len(set(values := self._table(point, move))) > _NOISE_POINTS // 2:
                break
            point = point._replace(steps=_CLOSER * point.steps)
        point = point._replace(noise=self._noise(point, move, values))
        return point._replace(steps=self._exact_steps(point))

    def differenced(self, point: Point) -> Point:
        """The same with central differences, whatever the method."""
        point = point._replace(is_rough=False)
        for count in range(_CALIBRATIONS + 1):
            slack = CLOSE_ENOUGH if self.is_plain(point) else _NOISY_SLACK
            if point.sides is None or largest(np.log(mismatch(self, point))) > math.log(slack):
                self.gradient_evaluations += 1
                point = central(self, point, CLOSE_ENOUGH)
            elif count:
                break
            if count == _CALIBRATIONS or (count and self.is_plain(point)):
                break
            shares = irregular(len(point.x)) * (point.diagonal != 0)
            move = point.box.inward(point.x, point.steps * shares)
            noise = min(self._noise(point, move, self._table(point, move)), point.floor or math.inf)
            floor = max(point.floor / _FLOOR_DECAY, min(point.floor, noise))
            point = point._replace(noise=noise, floor=floor)
        return point

    def _noise(self, point: Point, move: Array, values: list[float]) -> float:
        noise = noise_in(values, 5)
        if not self.is_plain(point._replace(noise=noise)):
            # Noise stays at a closer spacing, where a steep wall all but vanishes.
            noise = min(noise, _CLOSER * noise_in(self._table(point, move / _CLOSER), 5))
        return max(2 * noise, self.rounding(point.value))

    def is_contradicted(self, point: Point, lines: int = _CHECKED_LINES) -> bool:
        """Do values of f, along random lines, show an exact gradient to be wrong?"""
        x, random = point.x, np.random.default_rng(0)
        for _ in range(0 if self.numerical else lines):
            move = _NOISE_POINTS * self._exact_steps(point) * random.uniform(0.5, 1, len(x))
            signs = random.choice((-1, 1), len(x))
            move = np.where(point.box.room(x) > move, signs * move, point.box.inward(x, move))
            # At a kink, any slope between those of the two sides is right.
            ahead = self._miss(point, move)
            if ahead and not (point.box.holds(x - move) and ahead * self._miss(point, -move) >= 0):
                return True
        return False

    def abandons_trace(self, point: Point) -> bool:
        """If a traced gradient is contradicted here, go on with differences."""
        if self.method == "automatic" and self._traced and self.is_contradicted(point):
            self._stop_tracing(self._traced.fault())
            return True
        return False

    def _check_trace(self, point: Point) -> None:
        """After an escape, a term may be lost at any point, so each gets a quick check."""
        assert self._traced is not None
        is_due = self._traced.escapes or self.gradient_evaluations == 1
        if is_due and np.isfinite(point.gradient).all() and self.is_contradicted(point, lines=1):
            self.abandons_trace(self.calibrated(point))

    def _stop_tracing(self, error: TracingError) -> None:
        self.method = "numerical"
        self.remark = f" Gradients came from differences, because {error}."

    def _exact_steps(self, point: Point) -> Array:
        """The noise in f tells whether it hides float32, and so whether its gradient does."""
        size = max(abs(point.value), self.first - point.value) or math.inf
        epsilon = max(self.epsilon, min(point.noise / size, SINGLE))
        steps: Array = epsilon**_EXACT_STEP_POWER * self.parameters.lengths(point.x)
        return np.asarray(np.maximum(steps, _EXACT_ULPS * np.spacing(np.abs(point.x))))

    def _table(self, point: Point, move: Array, count: int = _NOISE_POINTS) -> list[float]:
        return [point.value, *map(self.value, point.box.along(point.x, move, count))]

    def _miss(self, point: Point, move: Array) -> float:
        """By how much f's slope along `move` exceeds the gradient's; 0 if within its error."""
        values = self._table(point, move, 3)
        first, second, third = (np.diff(values, order)[0] for order in (1, 2, 3))
        slope, claimed = first - second / 2 + third / 3, point.gradient @ move / 3
        truncation = abs(third) + abs(second) / len(move)
        error = truncation + VISIBLE * self.noise(point) + _SLIP * abs(slope)
        return float(slope - claimed) if abs(slope - claimed) > error else 0.0
