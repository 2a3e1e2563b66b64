"""Prediction intervals, by conformal prediction on a model of each row's errors.

A small network learns five quantiles of the held-out errors, from the inputs and the prediction.
Joined by straight lines, they give each row a rising map from a normal score to an error. The
scores of rows that this network did not learn from then say where any coverage begins and ends.
"""

import math
from dataclasses import dataclass, field
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from downslope._checks import Array
from downslope.data.notes import Notes
from downslope.evaluation.drift import Drift
from downslope.evaluation.quantiles import (
    LEVELS,
    MEDIAN,
    network_inputs,
    quantiles_of,
    spans,
    trained_network,
    typical_parts,
)
from downslope.evaluation.splitting.folds import Fold, SplitKeys, Splitter
from downslope.network import Network
from downslope.network.rows import Rows
from downslope.network.training.datasets import Dataset

MOST_OUTPUTS = 50  # Each needs a set of quantiles of its own.
MOST_ROWS = 40_000  # More would not move the quantiles.

_KNOTS = np.array([NormalDist().inv_cdf(level) for level in LEVELS])  # the quantiles' scores
_FEWEST_TO_LEARN = 100  # held-out rows; with fewer, all rows get the same bounds
_KEPT_SCORES = 2000  # quantiles of the scores that a model stores
_KEPT_COVERAGES = 16  # whose weights are remembered, for a service that asks row by row
_MOST_REMOVED = 0.5  # of the squared error, by averaging; more is a sign of an unstable network
_REPEATED_END = 0.005  # The least or greatest target is a bound if this share of rows sits on it,
_FEWEST_AT_AN_END = 5  # and at least this many.


class HeldOutErrors(NamedTuple):
    """Rows, and what networks that did not train on them predicted. A column for each output."""

    rows: Rows
    predicted: Array
    actual: Array
    weights: Array
    disagreement: Array  # the standard deviation of what averaging all the networks removes


@dataclass(frozen=True, eq=False)
class Intervals:
    networks: list[Network]
    typical: Array  # outputs × 5: the median error, and the usual gaps between the quantiles
    scores: Array  # outputs × evenly spaced quantiles of the held-out rows' scores
    n_rows: int  # from which the scores came
    limits: Array  # outputs × 2: bounds that the target never passes, or infinities
    drift: Drift | None
    _mixings: dict[float, Array] = field(default_factory=dict, init=False, repr=False)  # by tail

    @classmethod
    def learn(cls, held: HeldOutErrors, keys: SplitKeys, n_folds: int, seed: int) -> "Intervals":
        errors, count = held.actual - held.predicted, len(held.actual)
        drift = None
        if keys.time is not None:
            drift = Drift.find(held.rows.numbers, keys.time, errors, n_folds)
            # A whole stretch of time errs to one side, and the next may err to the other.
            errors = errors * np.random.default_rng(seed).choice((-1, 1), errors.shape)
        typical = typical_parts(errors, held.actual)
        units, networks, outputs = spans(typical), [], np.zeros((count, typical.size))
        if count >= _FEWEST_TO_LEARN:
            dataset = Dataset(
                network_inputs(held.rows, held.predicted, typical), errors, held.weights
            )
            for fold in _halves(count, keys, seed):
                networks.append(trained_network(dataset, fold, typical, seed))
                outputs[fold.held] = networks[-1].logits(dataset.subset(fold.held).rows, 1)
        quantiles = quantiles_of(outputs, typical)
        medians = quantiles[..., MEDIAN]
        factor = _ensemble_factor(errors / units, held.disagreement / units)
        scores = _scores(medians + factor * (errors - medians), quantiles)
        kept = np.array([_spaced(column, held.weights) for column in scores.T])
        return cls(networks, typical, kept, len(scores), _limits(held.actual), drift)

    def bounds(
        self, rows: Rows, predicted: Array, coverage: float, threads: int | None
    ) -> tuple[Array, Array]:
        """The lower and the upper bound, shaped like `predicted`."""
        columns = predicted.reshape(len(predicted), -1)
        outputs = np.zeros((len(columns), self.typical.size))
        inputs = network_inputs(rows, columns, self.typical) if self.networks else rows
        for network in self.networks:
            outputs += network.logits(inputs, threads) / len(self.networks)
        tail = (1 - coverage) / 2
        if tail * (self.n_rows + 1) < 1 - 1e-9:
            notes = Notes()
            notes.add(
                f"a coverage of {coverage:g} needs {math.ceil(1 / tail - 1):,} held-out rows, but"
                f" the model had {self.n_rows:,}, so these bounds are extrapolated"
            )
            notes.warn()
        if (mixing := self._mixings.get(tail)) is None:
            mixing = self._mixing(tail)
            if len(self._mixings) < _KEPT_COVERAGES:
                self._mixings[tail] = mixing
        quantiles = quantiles_of(outputs, self.typical)
        lower, upper = columns + np.einsum("rol,bol->bro", quantiles, mixing)
        if self.drift:
            moved = -NormalDist().inv_cdf(tail) * self.drift.deviations(rows.numbers)
            more = np.hypot((upper - lower) / 2, moved) - (upper - lower) / 2
            lower, upper = lower - more, upper + more
        lower, upper = (bound.clip(*self.limits.T) for bound in (lower, upper))
        return lower.reshape(predicted.shape), upper.reshape(predicted.shape)

    def _mixing(self, tail: float) -> Array:
        """Bounds × outputs × levels: how much of each quantile goes into a bound."""
        lower = -self._upper_score(-self.scores[:, ::-1], tail)
        scores = np.array([lower, self._upper_score(self.scores, tail)])
        below, each = np.searchsorted(_KNOTS[1:-1], scores), np.eye(len(_KNOTS))
        share = ((scores - _KNOTS[below]) / np.diff(_KNOTS)[below])[..., None]
        mixing: Array = (1 - share) * each[below] + share * each[below + 1]
        return mixing

    def _upper_score(self, scores: Array, tail: float) -> Array:
        """What a new row passes with chance `tail`: of n scores, that of rank (n + 1)(1 − tail)."""
        rows = self.n_rows
        place = ((rows + 1) * (1 - tail) - 1) / max(1, rows - 1)
        grid = np.linspace(0, 1, scores.shape[1])
        found = np.array([np.interp(place, grid, column) for column in scores])
        # Past the largest score, go on as an exponential tail would from the median.
        slope = (scores[:, -1] - np.median(scores, axis=1)) / math.log(max(rows, 3) / 2)
        beyond: Array = found + slope * max(0.0, -math.log(tail * (rows + 1)))
        return beyond


def _halves(count: int, keys: SplitKeys, seed: int) -> list[Fold]:
    if keys.time is not None and keys.groups is None:
        keys = SplitKeys(groups=(keys.time > np.median(keys.time)).astype(float))
    folds = Splitter(np.ones(count, bool), None, keys._replace(time=None), seed)
    return folds.partition(2) if folds.n_units > 1 else _halves(count, SplitKeys(), seed)


def _ensemble_factor(errors: Array, disagreement: Array) -> Array:
    """A held-out error is that of one network, and the average of several errs less.

    The share of the squared error that goes is taken over all rows, in units of `spans`. Against
    each row's own spread it would be that of the calmest rows, and too large for the others.
    """
    removed, total = (disagreement.clip(max=1) ** 2).sum(axis=0), (errors**2).sum(axis=0)
    factor: Array = np.sqrt(1 - (removed / total.clip(1e-300)).clip(max=_MOST_REMOVED))
    return factor


def _scores(errors: Array, quantiles: Array) -> Array:
    below = (errors[..., None] > quantiles[..., 1:-1]).sum(axis=-1)
    low, high = (np.take_along_axis(quantiles, below[..., None] + k, -1)[..., 0] for k in (0, 1))
    scores: Array = _KNOTS[below] + (errors - low) / (high - low) * np.diff(_KNOTS)[below]
    return scores


def _spaced(scores: Array, weights: Array) -> Array:
    order = np.argsort(scores)
    places = weights[order].cumsum() - weights[order] / 2
    grid = np.linspace(places[0], places[-1], min(len(scores), _KEPT_SCORES))
    return np.interp(grid, places, scores[order])


def _limits(actual: Array) -> Array:
    """An end of the target's range is a bound if many rows sit on it. Zero is one for amounts."""
    ends = np.array([actual.min(axis=0), actual.max(axis=0)])
    enough = max(_FEWEST_AT_AN_END, _REPEATED_END * len(actual))
    crowded = (actual[:, None] == ends).sum(axis=0) >= enough
    amounts = (ends[0] >= 0) & (ends[0] < ends[1] / 4)
    others = [np.where(amounts, 0, -np.inf), np.full(len(amounts), np.inf)]
    return np.ascontiguousarray(np.where(crowded, ends, others).T)
