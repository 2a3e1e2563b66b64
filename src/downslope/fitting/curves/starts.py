"""The best optimum of one curve, from no start or from a poor one.

Each round screens many guesses, and descends from the best. Later rounds also guess again at a few
parameters of the best optima so far, which adds the peaks or waves of a model one at a time.
"""

from contextlib import suppress
from itertools import combinations

import numpy as np

from downslope._checks import Array
from downslope.fitting.curves.blocks import (
    EXACT,
    Task,
    begin,
    descend,
    judge,
    residuals_at,
    squares_of,
)
from downslope.fitting.curves.data import Block, Curves
from downslope.fitting.curves.guesses import Guesses
from downslope.fitting.curves.linear import linear_parameters, with_linear_solved
from downslope.fitting.kernels.steps import RUNNING, STUCK
from downslope.problem.function import BudgetSpentError

_RUNS_EACH = 12  # in a round, for each parameter that must be guessed,
_MOST_RUNS = 48
_GUESSES = 24  # each from the best of this many guesses
_SHORT = 15  # iterations for every run,
_LONG = 100  # and more for
_FINALISTS = 6  # the best few
_PARENTS = 6  # distinct optima, which later rounds vary
_FRESH = 0.25  # the share of a later round that still guesses at every parameter
_MOST_CHANGED = 3  # parameters of a parent: a place and a width, or two and a sign
_MOST_ROUNDS = 24
_MOST_PATIENCE = 3  # rounds that find nothing better, and no more than the guessed parameters,
_DOUBT = 3  # and this many times more while the residuals do not look like noise
_SAME = 0.01  # Optima within this much χ² are equally good.
_NEAR_EFFORT = 0.25  # of the runs, for a model that loops and is searched only near its start
_CHECKED = 6  # guesses at which blocks and samples are compared with plain calls
_MOST_POINTS = 500  # A longer curve is searched on a sample of its points,
_EXTREME_POINTS = 100  # which holds its most extreme ones, or a narrow peak would be lost.
_NUDGE = 1e-3  # of the distance between points, to find how steep a curve is between them


def search(task: Task, curve: Curves, given: Array) -> Array | None:
    """The best parameters, or None if the model was never finite.

    `given` has the fixed parameters, any starting values, and NaN for the others.
    """
    near = task.within_reach(given)
    state, effort = _Search(near, curve, given), 1.0 if near is task else _NEAR_EFFORT
    model, budget = task.model, task.model.budget
    model.budget = (budget + model.calls) / 2  # The rest is for the fit itself.
    with suppress(BudgetSpentError):
        state.run(effort)
    model.budget = budget
    return state.plainest() if np.isfinite(state.squares[:1]).any() else None


class _Search:
    def __init__(self, task: Task, curve: Curves, given: Array) -> None:
        self._task, self._curve, self._given = task, curve, given
        self._random, self._whole = np.random.default_rng(0), curve.block(_first(1))
        self._block, self._guesses = self._whole, Guesses(self._whole, self._random)
        self._optima, self.squares = np.empty((0, len(given))), np.empty(0)
        self._linear = np.zeros(0, np.int64)

    def run(self, effort: float) -> None:
        task, sets = self._task, self._guesses.starts(_CHECKED, self._task, self._given)
        task.model.check(self._whole, sets)
        self._block = self._sample(sets)
        self._linear = linear_parameters(task, self._block, self._given)
        guessed, idle = np.setdiff1d(task.free, self._linear), 0
        count = max(1, round(effort * min(_RUNS_EACH * len(guessed), _MOST_RUNS)))
        for _ in range(_MOST_ROUNDS):
            best = self.squares[0] if len(self.squares) else np.inf
            self._descend(self._screened(count, guessed))
            residuals = residuals_at(task.model, self._whole, _first(1), self._optima[:1])
            verdict = judge(task, self._whole, _first(1), residuals)
            idle = 0 if self.squares[0] + self._tolerance() < best else idle + 1
            patience = min(len(guessed), _MOST_PATIENCE)
            if idle >= patience * (1 if verdict.are_trusted[0] else _DOUBT):
                return
            if np.isfinite(self.squares[0]):
                self._guesses.residuals = residuals[0]

    def plainest(self) -> Array:
        """Of the optima that are as good, the one that people expect.

        It is no alias that swings between the points, and has few minus signs and small values.
        """
        ties = self._optima[self.squares <= self.squares[0] + self._tolerance()]
        with suppress(BudgetSpentError):
            steepness = self._steepness(ties)
            ties = ties[~(steepness > (1 + _SAME) * np.fmin.reduce(steepness))]
            while len(flipped := self._flipped(best := _simplest(ties))):
                ties = flipped
            return best
        return _simplest(ties)

    def _tolerance(self) -> float:
        rounding = EXACT * self._block.sizes[0, 0] ** 2
        return float(_SAME * self.squares[0] / self._block.counts[0] + rounding)

    def _screened(self, count: int, guessed: Array) -> Array:
        """The best guess of each of `count` families, and at first those that the caller gave."""
        random, starts = (
            self._random,
            self._guesses.starts(count * _GUESSES, self._task, self._given),
        )
        starts = starts.reshape(count, _GUESSES, -1)
        is_known = ~np.isnan(self._given)
        if not len(self.squares):  # What is given may be right, or right in part.
            starts[0, :, is_known] = self._given[is_known, None]
            parents = starts[0] if is_known[guessed].any() else starts[0, :0]
        else:
            is_new = np.diff(self.squares, prepend=-np.inf) > self._tolerance()
            parents = self._optima[is_new][:_PARENTS]
        for family in starts[max(1, int(_FRESH * count)) :] if len(parents) else ():
            parent = parents[min(random.integers(len(parents), size=2))]
            changed = random.permutation(guessed)[: 1 + random.integers(_MOST_CHANGED)]
            shape = (_GUESSES, len(changed))
            # A width may be like another's, and a rate may be off by a factor.
            nearby = parent[random.choice(guessed, shape)] * np.exp(random.normal(0, 1, shape))
            entries = np.where(random.random(shape) < 1 / 3, nearby, family[:, changed])
            family[:], family[:, changed] = parent, entries
        flat = self._task.box.clip(starts.reshape(count * _GUESSES, -1))
        flat, squares = with_linear_solved(
            self._task, self._block, _first(len(flat)), flat, self._linear
        )
        return np.asarray(flat[squares.reshape(count, -1).argmin(1) + _GUESSES * np.arange(count)])

    def _descend(self, starts: Array) -> None:
        task, block = self._task, self._block
        runs = descend(task, block, begin(task, block, _first(len(starts)), starts), _SHORT)
        going = np.flatnonzero(runs.status == RUNNING)
        runs.status[going[squares_of(runs)[going].argsort()[_FINALISTS:]]] = STUCK
        descend(task, block, runs, _LONG)
        squares = np.concatenate([self.squares, squares_of(runs)])
        order = squares.argsort(kind="stable")
        self._optima, self.squares = np.concatenate([self._optima, runs.x])[order], squares[order]

    def _sample(self, sets: Array) -> Block:
        """Some of a long curve's points, if the model gives the same values for those alone."""
        curve, whole, model = self._curve, self._whole, self._task.model
        points = len(curve.y)
        if points <= _MOST_POINTS or points not in np.shape(curve.x):
            return whole
        if not isinstance(curve.x, np.ndarray):
            return whole
        extremes = np.abs(self._guesses.residuals[:points]).argsort()[-_EXTREME_POINTS:]
        others = self._random.choice(points, _MOST_POINTS - _EXTREME_POINTS, replace=False)
        sample = curve.at(chosen := np.union1d(extremes, others))
        with suppress(Exception):  # The model may hold arrays of the whole length.
            for parameters in sets:
                full = model.curve(curve.x, parameters, points).reshape(-1, points)[:, chosen]
                part = model.curve(sample.x, parameters, len(chosen))
                if not np.allclose(part, full.ravel(), atol=0, equal_nan=True):
                    return whole
            return sample.block(_first(1))
        return whole

    def _steepness(self, sets: Array) -> Array:
        whole, block, model = self._whole.x, self._block, self._task.model
        if not (isinstance(whole, np.ndarray) and whole.ndim == 1):
            return np.zeros(len(sets))
        nudged = block._replace(x=block.x + _NUDGE * np.ptp(whole) / len(whole))
        here, there = (residuals_at(model, at, _first(len(sets)), sets) for at in (block, nudged))
        return np.asarray(np.linalg.norm(there - here, axis=1))

    def _flipped(self, x: Array) -> Array:
        """Sets as good as `x` in which one, two or all of its negative parameters are positive."""
        negative = np.intersect1d(np.flatnonzero(x < 0), self._task.free).tolist()
        groups = [*combinations(negative, 1), *combinations(negative, 2), negative]
        sets = np.array([np.where(np.isin(range(len(x)), group), -x, x) for group in groups])
        sets = sets[[self._task.box.holds(row) and bool(negative) for row in sets]]
        if not len(sets):
            return sets
        residuals = residuals_at(self._task.model, self._block, _first(len(sets)), sets)
        is_tie = np.vecdot(residuals, residuals) <= self.squares[0] + 2 * self._tolerance()
        return sets.compress(is_tie, axis=0)


def _simplest(sets: Array) -> Array:
    sizes = np.abs(sets) / (np.abs(sets).min(axis=0) + np.abs(sets).mean(axis=0))
    return np.asarray(sets[np.lexsort((np.nansum(sizes, axis=1), (sets < 0).sum(axis=1)))[0]])


def _first(count: int) -> Array:
    """Every run is on the one curve."""
    return np.zeros(count, np.int64)
