"""One search of a sum of squares: a trust region to get close, then Gauss–Newton steps."""

import math
import sys
from typing import Protocol

import numpy as np

from downslope._checks import Array
from downslope.derivatives.precision import DOUBLE
from downslope.derivatives.vectors import largest, norm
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
from downslope.fitting.squares.robust import RobustLoss
from downslope.fitting.squares.trust_region import FASTEST_RATE, Approach, levenberg_marquardt
from downslope.problem.box import Box
from downslope.problem.values import Sample
from downslope.verification.criterion import Information, Kind, Optimum
from downslope.verification.edges import onto_edges

# A variable's scale is its size, but no more than this multiple of the distance over which its
# column holds: a time of 1e9 seconds may matter to within one.
_LENGTHS_PER_SCALE = 30
_ROUNDS = 8
_MOST_TRIALS = 400  # of steps in a round, before the scales are measured again
_QUICK_TRIALS = 20  # if the scales were only guessed
_POLISHING_STEPS = 40
_HALVINGS = 10  # of such a step; one that needs more has met noise
_SLOW = 0.95  # A polishing step that leaves more than this share of the distance has stalled.
_GOAL = 1e-8  # the share of the residuals left to remove: 1e-7 standard errors, for 100 points
_ACCEPTABLE = 1e-3  # standard errors from the optimum, if no step gets closer
_FOR_VALUE = 1e-4  # standard errors, if only the value matters
# Where two parts of a model merge, the optimum has a singular Jacobian, and Gauss–Newton stalls
# beside it. Directions that bend away within these shares of a standard error then count as level.
_BLURS = (1e-4, 3e-3)
# A trust region has done its work when the residuals are this share of what they were, or of what
# the variables can make of them. Near a multiple root it would otherwise crawl on.
_VANISHED = 1e-9
_ROOT = 1e-7  # With this share of the first residuals left,
_SHRUNK = 1e-2  # variables that shrank to this share of their size are tried at 0.
_COARSE = 1e-6  # Noise above this share of the first residuals is more than their rounding.
_STALE = 1e-4  # the share of the cost at which the noise is measured again, having shrunk with it
_LEAST_CURVATURE = 0.01  # as a share of a residual's weight, where a robust loss has none
_IDLE_GAIN = 10  # A valley has no end if a round gains less than this much χ²,
_GONE_DECADES = 3  # while it takes a variable beyond this many decades from its start.
_LEAVING_DECADES = 0.5  # Those beyond this many are named with it.
RESOLUTION = 1e-6  # of the cost, in units of the residuals' variance


class Squares(Protocol):
    residuals: Residuals
    loss: RobustLoss
    loss_scale: float

    def value(self, x: Array) -> float: ...

    def spread(self, value: float) -> tuple[float, float]: ...


class Search:
    """It keeps its last Jacobian, whose steps and noise serve for the next."""

    def __init__(
        self, squares: Squares, box: Box, floor: float, jacobian: Jacobian | None = None
    ) -> None:
        self._squares, self._residuals, self._scale = squares, squares.residuals, squares.loss_scale
        self._parameters, self._box, self._floor = squares.residuals.function.parameters, box, floor
        self._jacobian, self._wanted_error = jacobian, WANTED_ERROR
        self._everything = np.ones(len(box.lower), bool)

    def run(self, x: Array, cautious: bool) -> Optimum:
        found, free = self._ended(Sample(x, self._squares.value(x))), self._everything
        if not math.isfinite(found.value):
            return found
        if not (cautious or self._floor) and (found := self._on_guessed_steps(found)).information:
            return found
        for count in range(_ROUNDS):
            earlier, jacobian = found, self._linearize(found.x, free, calibrate=True)
            near = self._approach(Sample(*found[:2]), free, jacobian, by_columns=cautious)
            found = self._polish(near, jacobian.steps_at(near.found.x))
            if found.information:
                break
            lengths = self._parameters.lengths(found.x)
            here, box = onto_edges(
                self._squares.value, Sample(*found[:2]), self._parameters.box, lengths
            )
            if not np.array_equal(box.touches(here.x), self._box.touches(found.x)):
                self._box = box
                found = self._ended(here)
            elif found.value > earlier.value - found.resolution:
                for blur in _BLURS:
                    if (merged := self._polish(Approach(here), None, blur)).information:
                        return merged
                break
            elif (count or cautious) and (leaving := self._leaving(earlier, found)).any():
                return found._replace(kind="asymptote", suspects=leaving)
        return found

    def refit(self, x: Array, free: Array) -> Sample:
        found, last = Sample(x, self._squares.value(x)), self._jacobian
        if not (free.any() and math.isfinite(found.value)):
            return found
        # The last steps still suit if each was measured, and no slope has had room to change.
        if not (
            last and (np.isfinite(last.units) & (np.abs(x - last.x) < last.lengths))[free].all()
        ):
            last = self._linearize(x, free)
        share = _FOR_VALUE / math.sqrt(self._residuals.first.size)
        return self._approach(found, free, last, by_columns=True, share=share).found

    def _on_guessed_steps(self, start: Optimum) -> Optimum:
        """A short first search, which measures no noise or curvature until it is close."""
        free, sizes = self._everything, self._parameters.sizes(start.x)
        if (guess := self._differencer(start.x, free).guessed(sizes)) is None:
            return start
        here = Sample(start.x, start.value)
        near = self._approach(here, free, guess, by_columns=False, trials=_QUICK_TRIALS)
        if not near.is_close:
            return self._ended(near.found)
        return self._polish(near, guess.steps_at(near.found.x))

    def _leaving(self, earlier: Optimum, found: Optimum) -> Array:
        """The variables that a whole round took further out, if it gained nothing that counts."""
        start = np.where(self._parameters.start == 0, 1.0, self._parameters.start)
        before, after = (np.abs(np.log10(np.abs(at.x / start))) for at in (earlier, found))
        leaving = (after > before) & (after > _LEAVING_DECADES) & np.isfinite(after)
        is_idle = earlier.value - found.value < _IDLE_GAIN * self._squares.spread(found.value)[1]
        return np.asarray(leaving & (is_idle and largest(after[leaving]) > _GONE_DECADES))

    def _ended(self, here: Sample, information: Information | None = None) -> Optimum:
        jacobian = self._jacobian
        # A step that changes a sign may have leapt over a pole, unless the model is linear there.
        is_curved = np.isfinite(jacobian.lengths) if jacobian else True
        has_crossed = (here.x * self._parameters.start < 0) & is_curved
        kind: Kind = "slope"
        if information:
            is_flat = information.undetermined.all() and not len(information.axes)
            kind = "flat" if is_flat else "minimum"
        least = 2 * RESOLUTION * self._squares.spread(here.value)[1]
        return Optimum(
            *here,
            kind,
            self._box,
            resolution=least + self._cost_noise(here.value),
            information=information,
            suspects=information and information.undetermined | has_crossed,
            noise=jacobian.noise if jacobian else 0.0,
            floor=self._floor,
            is_noisy=jacobian is not None and largest(jacobian.errors) > POOR_ERROR,
            state=jacobian,
        )

    def _cost_noise(self, cost: float) -> float:
        noise = max(self._jacobian.noise if self._jacobian else 0.0, self._floor) / self._scale
        spread = math.sqrt(2 * cost / self._residuals.first.size)
        return MARGIN * (noise * (MARGIN * spread + noise) + DOUBLE * cost)

    def _differencer(self, x: Array, free: Array) -> Differencer:
        def widest(noise: float) -> Array:
            is_noisy = noise > _COARSE * (norm(self._residuals.first) or math.inf)
            return self._parameters.widest_steps(x, is_noisy)

        return Differencer(self._residuals, self._box, x, free, widest, self._wanted_error)

    def _linearize(
        self, x: Array, free: Array, steps: Array | None = None, *, calibrate: bool = False
    ) -> Jacobian:
        centre, last = self._residuals(x), self._jacobian
        differencer = self._differencer(x, free)
        if steps is None:
            steps = FIRST_STEP * np.where(x == 0, self._parameters.sizes(x), np.abs(x))
            steps = steps if calibrate or last is None else last.steps
        least = max(self._residuals.precision * norm(centre), self._floor, sys.float_info.min)
        if calibrate or last is None:
            self._jacobian = differencer.calibrated(steps, MARGIN * least)
        else:
            self._jacobian = differencer.central(steps, max(last.noise, least))
        return self._jacobian

    def _model(self, x: Array, columns: Array, units: Array) -> LinearModel:
        """The model of the cost. A robust loss weights each residual by its curvature there."""
        residuals, units, loss = self._residuals(x), units * self._scale, self._squares.loss
        if loss.name == "linear":
            gradient = columns.dot(residuals) / self._scale
        else:
            _, weights, curvatures = loss.terms(residuals := residuals / self._scale)
            gradient = columns.dot(residuals * weights)
            columns = columns * np.sqrt(np.maximum(curvatures, _LEAST_CURVATURE * weights))
            norms = np.array([norm(column) or 1.0 for column in columns])
            columns, units, gradient = columns / norms[:, None], units / norms, gradient / norms
        if np.count_nonzero(is_unused := np.isinf(units)):
            units[is_unused] = self._scale
        return LinearModel(x, self._box, columns, units, gradient)

    def _approach(
        self,
        start: Sample,
        free: Array,
        jacobian: Jacobian,
        *,
        by_columns: bool,
        share: float = _GOAL,
        trials: int = _MOST_TRIALS,
    ) -> Approach:
        """Descend by forward differences, until this `share` of the residuals is left to remove."""
        is_used, size = np.isfinite(jacobian.units), norm(self._residuals(start.x))
        if not (size and is_used.any()):
            return Approach(start)
        telling = np.where(is_used, size * jacobian.units, self._parameters.sizes(start.x))
        scales = np.where(start.x == 0, telling, np.abs(start.x))
        scales = np.minimum(
            np.minimum(scales, _LENGTHS_PER_SCALE * jacobian.lengths), self._box.widths
        )
        forward = jacobian.for_forward_differences()

        def linearize(x: Array) -> LinearModel:
            if x is jacobian.x:
                return self._model(x, jacobian.columns, jacobian.units)
            return self._model(x, *self._differencer(x, free).forward(forward.steps_at(x)))

        effects = self._parameters.lengths(start.x) / jacobian.units
        least = max(jacobian.noise, _VANISHED * max(size, effects[is_used].min())) / self._scale

        def goal(cost: float) -> float:
            return share * math.sqrt(2 * cost) + least

        return levenberg_marquardt(
            self._squares.value,
            self._box,
            linearize,
            start,
            free,
            scales,
            by_columns=by_columns,
            goal=goal,
            trials=trials,
        )

    def _polish(self, near: Approach, steps: Array | None, blur: float = 0.0) -> Optimum:
        """Values of the cost give half the digits; its gradient, from central differences, more."""
        here, last_gain, earlier_gain, box = near.found, near.last_gain, math.inf, self._box
        stale_below = math.inf
        if norm(self._residuals(here.x)) < _ROOT * norm(self._residuals.first):
            # Steps would only halve the distance to a multiple root at 0, without end.
            x = box.clip(here.x * (np.abs(here.x) > _SHRUNK * self._parameters.sizes(here.x)))
            if not self._squares.value(x):
                here, steps = Sample(x, 0.0), None
        for _ in range(_POLISHING_STEPS):
            if is_stale := here.value < stale_below:
                stale_below = _STALE * here.value
            jacobian = self._linearize(here.x, self._everything, steps, calibrate=is_stale)
            if np.isinf(jacobian.errors).any():
                break
            deviation, steps = self._squares.spread(here.value)[0], jacobian.steps
            if blur:
                jacobian = jacobian.blurred(blur * deviation, MARGIN)
            model = self._model(here.x, jacobian.columns, jacobian.units)
            if self._wanted_error and not model.is_conditioned_within(ILL_CONDITIONED):
                self._wanted_error = 0.0
                continue
            move, gain = model.gauss_newton_step(jacobian.errors)
            reached = self._advance(here, move)
            # A bound that cut the step short, and was not reached, hides how much is left to gain.
            if reached and (box.touches(here.x + move) & ~box.touches(reached.x)).any():
                here, earlier_gain, last_gain = reached, math.inf, 0.0
                continue
            stalled = reached is None or gain > _SLOW * earlier_gain
            hidden, error = MARGIN * jacobian.noise / self._scale, deviation / self._scale
            if stalled:
                close = _ACCEPTABLE * error + math.sqrt(MARGIN * hidden) * math.sqrt(error)
            else:
                rate = max(gain / last_gain, FASTEST_RATE) if gain < last_gain else 1.0
                close = _GOAL * math.sqrt(2 * here.value) / rate
            if gain <= hidden + close:
                return self._verified(reached or here, jacobian, model)
            if reached is None or (
                stalled and here.value - reached.value <= self._ended(here).resolution
            ):
                break
            here, earlier_gain, last_gain = reached, gain, gain
        return self._ended(here)

    def _advance(self, here: Sample, move: Array) -> Sample | None:
        """The end of `move`, halved until the cost there is no higher."""
        for halvings in range(_HALVINGS if move.any() else 0):
            end = self._box.clip(here.x + move / 2**halvings)
            if (value := self._squares.value(end)) <= here.value + self._cost_noise(here.value):
                return Sample(end, value)
        return None

    def _verified(self, here: Sample, jacobian: Jacobian, model: LinearModel) -> Optimum:
        at_bound = self._box.touches(here.x)
        # Huber's covariance is a multiple of the plain one.
        if self._squares.loss.name != "linear":
            units = np.where(np.isinf(jacobian.units), 1.0, jacobian.units) * self._scale
            model = LinearModel(here.x, self._box, jacobian.columns, units, np.zeros(len(units)))
        axes, level, undetermined = model.directions(~at_bound, jacobian.errors)
        units = model.units / self._scale
        return self._ended(here, Information(axes * units, level * units, undetermined, at_bound))
