"""Many descents at once, and what their residuals say of where they ended."""

from typing import Any, NamedTuple

import numpy as np

from downslope._checks import Array
from downslope.fitting.curves.data import Block
from downslope.fitting.curves.model import Model
from downslope.fitting.kernels.steps import COST, KINKED, RUNNING, VERIFIED, Runs, advance, new_runs
from downslope.problem.box import Box

ITERATIONS = 100  # A run that needs more is left to the general least squares.
SIGNIFICANT = 10  # A fit is better than another if it lowers χ² by this much.
_CLEAR_SIGNAL = 100  # of χ² below a constant's; among many tries, chance alone can explain dozens
# Durbin and Watson's ratio is 2 for noise. Below this, 40% of the squares are the model's miss.
_STRUCTURED = 1.2
_OTHER = 0.03  # of each parameter, between the sets that check a block
_REACH = 30  # the factor by which a search may change the parameters of a model that loops
EXACT = 1e-20  # of the data's own sum of squares; such residuals are only rounding
_AGREED = 1e-6  # of a sum of squares; the last step of a run changes it by far less


class Task(NamedTuple):
    """A model, the limits of its parameters, and the positions of those that are free."""

    model: Model
    box: Box
    free: Array

    def check_blocks(self, block: Block, x: Array) -> None:
        """See whether the model takes blocks, by one of two sets that differ in each parameter."""
        other = self.box.clip(x + self.box.inward(x, _OTHER * (np.abs(x) + (x == 0))))
        self.model.check(block, np.array([x, other]))

    def completed(self, given: Array) -> Array:
        """With 1, or the nearest bound, for each parameter that has no start."""
        return self.box.clip(np.nan_to_num(given, nan=1.0))

    def within_reach(self, given: Array) -> "Task":
        """A model that takes no blocks may be a solver, which can hang far from its start."""
        if self.model.broadcasts or np.isnan(given).any():
            return self
        ends = np.where(given == 0, [[-1], [1]], [given / _REACH**2, given]) * _REACH
        return self._replace(box=Box(*self.box.clip(np.sort(ends, axis=0))))


class Verdicts(NamedTuple):
    """For each of some fitted curves.

    Attributes:
        squares: The sum of the squared residuals, in the block's units. Infinite if undefined.
        variances: That, for each degree of freedom.
        signals: By how much χ² is below that of a constant.
        ratios: Of the squared changes between neighbouring residuals to the squares themselves.
    """

    squares: Array
    variances: Array
    signals: Array
    ratios: Array

    @property
    def are_structured(self) -> Array:
        return np.asarray(~(self.ratios > _STRUCTURED))

    @property
    def have_signal(self) -> Array:
        return np.asarray(self.signals > _CLEAR_SIGNAL)

    @property
    def are_trusted(self) -> Array:
        """If a fit found a signal and left only noise, no other optimum can be much better."""
        return np.asarray(self.have_signal & ~self.are_structured)

    def are_beaten_by(self, other: "Verdicts") -> Array:
        return np.asarray(other.squares + SIGNIFICANT * other.variances < self.squares)


def begin(task: Task, block: Block, curves: Array, starts: Array) -> Runs:
    """A run from each start, on its own one of the block's `curves`.

    A formula is checked here, before it misleads many runs, and by `confirms` where a run ends.
    """
    data, model = (block.y, block.weights, block.sizes), task.model
    formula = model.formula(block, starts.shape[1], task.free)
    runs = new_runs(data, (task.box.lower, task.box.upper, task.free), starts, curves, formula)
    if runs.is_traced and len(starts) > 1:
        advance(runs, np.zeros(1, np.int64), values := _room(runs))
        if not model.gives(values[0, 0], block, curves[0], starts[0]):
            model.traces = False
            return begin(task, block, curves, starts)
    return runs


def descend(task: Task, block: Block, runs: Runs, iterations: int = ITERATIONS) -> Runs:
    """Step the runs that are still going. They are changed in place."""
    model = task.model
    if runs.is_traced:
        model.spend(
            advance(runs, _having(runs, RUNNING), _room(runs), iterations) if iterations > 0 else 0
        )
        return runs
    batch = model.batch(block, len(task.free) + 1)
    for _ in range(iterations):
        if not len(going := _having(runs, RUNNING)):
            break
        for first in range(0, len(going), batch):
            chosen = going[first : first + batch]
            advance(runs, chosen, model.values(block, runs.curves[chosen], runs.trials[chosen]))
    return runs


def along_kinks(task: Task, block: Block, runs: Runs) -> Runs:
    """Finish the runs that a kink has stopped, as where a threshold meets one of the points.

    No step can cross it, but with the right parameter held the others reach their optimum.
    """
    if not len(kinked := _having(runs, KINKED)):
        return runs
    x, curves = runs.x[kinked], runs.curves[kinked]
    for free in (*(task.free[task.free != index] for index in task.free), task.free):
        if len(free):
            held = task._replace(free=free)
            last = descend(held, block, begin(held, block, curves, x))
            x = last.x
    runs.x[kinked], runs.axes[kinked], runs.notes[kinked] = x, last.axes, last.notes
    runs.status[kinked] = np.where(last.status == KINKED, VERIFIED, last.status)
    return runs


def _having(runs: Runs, status: int) -> Array:
    positions: Array = (runs.status == status).nonzero()[0]
    return positions


def _room(runs: Runs) -> Array:
    return np.empty((1, len(runs.free) + 1, runs.y.shape[1]))


def squares_of(runs: Runs) -> Array:
    return np.asarray(2 * runs.notes[:, COST])


def confirms(runs: Runs, squares: Any) -> Any:
    """Whether the model's own sums of squares, where the runs ended, are those that they found."""
    rounding = EXACT * runs.sizes[runs.curves, 0] ** 2
    return abs(squares_of(runs) - squares) <= _AGREED * squares + rounding


def residuals_at(model: Model, block: Block, curves: Array, x: Array) -> Array:
    """Weighted, with a row for each set of parameters."""
    batch = model.batch(block, 1)
    parts = [slice(first, first + batch) for first in range(0, len(x), batch)]
    values = np.concatenate([model.values(block, curves[at], x[at, None])[:, 0] for at in parts])
    weights = block.weights[curves]
    return np.where(weights > 0, (block.y[curves] - values) * weights, 0.0)


def judge(task: Task, block: Block, curves: Array, residuals: Array) -> Verdicts:
    squares = np.fmin(np.vecdot(residuals, residuals), np.inf)
    rounding = EXACT * np.maximum(block.sizes[curves, 0], 1) ** 2
    variances = (squares + rounding) / np.maximum(block.counts[curves] - len(task.free), 1)
    ratios = (roughness(block, curves, residuals) + 2 * rounding) / (squares + rounding)
    return Verdicts(squares, variances, (block.sizes[curves, 1] ** 2 - squares) / variances, ratios)


def roughness(block: Block, curves: Array, residuals: Array) -> Array:
    """The least sum of squared changes from point to point, in the order of any predictor."""
    predictors = block.predictors()
    points = predictors.shape[-1]
    predictors = predictors if block.places is None else predictors[:, curves]
    if block.counts.min() < block.y.shape[1]:  # Gaps go to the end.
        predictors = np.where(block.weights[curves, :points] > 0, predictors, np.inf)
    parts, least = residuals.reshape(len(residuals), -1, points), np.inf
    for order in predictors.argsort(kind="stable"):
        if len(order) == 1:
            ranked = parts.take(order[0], axis=2)
        else:
            ranked = np.take_along_axis(parts, order[:, None], axis=2)
        changes = (ranked[..., 1:] - ranked[..., :-1]).reshape(len(parts), -1)
        least = np.minimum(least, np.vecdot(changes, changes))
    return np.asarray(least)
