"""Prediction intervals, by conformal prediction on a model of each row's errors.

A small network learns five quantiles of the held-out errors, from the inputs and the prediction.
Joined by straight lines, they give each row a rising map from a normal score to an error. The
scores of rows that this network did not learn from then say where any coverage begins and ends.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from downslope._checks import Array
from downslope.data.notes import Notes
from downslope.descent.rules import Adam
from downslope.descent.schedules import OneCycle
from downslope.evaluation.drift import Drift
from downslope.evaluation.splitting.folds import Fold, Folds, Ties
from downslope.network import Network, train
from downslope.network.own_loss import OwnLoss
from downslope.network.rows import Features, Rows

MOST_OUTPUTS = 50  # Each needs a set of quantiles of its own.
MOST_ROWS = 40_000  # More would not move the quantiles.

_LEVELS = np.array([0.025, 0.1, 0.5, 0.9, 0.975])
_KNOTS = np.array([NormalDist().inv_cdf(level) for level in _LEVELS])
_MIDDLE = 2
# How each quantile is made of the median and the four gaps between neighbours.
_SUMS = np.array(
    [[1, 1, 1, 1, 1], [-1, 0, 0, 0, 0], [-1, -1, 0, 0, 0], [0, 0, 0, 1, 1], [0, 0, 0, 0, 1]], float
)
_LEVEL_WEIGHTS = 1 / np.sqrt(_LEVELS * (1 - _LEVELS))  # so that each pulls equally hard
_LARGEST_LOG = 7.0  # of a gap, against the usual one

_FEWEST_TO_LEARN = 100  # held-out rows; with fewer, all rows get the same bounds
_MOST_NUMBERS, _MOST_SLOTS = 500, 2000  # Wider inputs cost more than they tell about the spread.
_HIDDEN, _RATE, _DECAY = (32, 32), 0.02, 0.1
_EPOCHS, _STEPS_IN_AN_EPOCH = 10, 24
_PREDICTION_BINS = 8
_KEPT_SCORES = 2000
_MOST_REMOVED = 0.5  # of the squared error, by averaging; more is a sign of a wild network
_REPEATED_END = 0.005  # the share of rows at the least or greatest target that marks a bound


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

    @classmethod
    def learn(cls, held: HeldOutErrors, ties: Ties, n_folds: int, seed: int) -> "Intervals":
        errors, count = held.actual - held.predicted, len(held.actual)
        drift = None
        if ties.time is not None:
            drift = Drift.find(held.rows.numbers, ties.time, errors, n_folds)
            # A whole stretch of time errs to one side, and the next may err to the other.
            errors = errors * np.random.default_rng(seed).choice((-1, 1), errors.shape)
        typical = _typical(errors, held.actual)
        units = _spans(typical)
        networks, outputs = [], np.zeros((count, typical.size))
        if count >= _FEWEST_TO_LEARN:
            rows = _with_predictions(held.rows, held.predicted, typical)
            features = _features(rows.numbers, errors.shape[1])
            loss = _Pinball(typical / units[:, None])
            for taught, other in _halves(count, ties, seed):
                parts = [
                    (rows._replace(subset=p), errors / units, held.weights) for p in (taught, other)
                ]
                networks.append(_trained(parts[0], parts[1], features, loss, seed))
                outputs[other] = networks[-1].logits(parts[1][0], 1)
        quantiles = _quantiles(outputs, typical)
        medians = quantiles[..., _MIDDLE]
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
        inputs = _with_predictions(rows, columns, self.typical) if self.networks else rows
        for network in self.networks:
            outputs += network.logits(inputs, threads) / len(self.networks)
        quantiles, tail = _quantiles(outputs, self.typical), (1 - coverage) / 2
        if tail * (self.n_rows + 1) < 1 - 1e-9:
            notes = Notes()
            notes.add(
                f"a coverage of {coverage:g} needs {math.ceil(1 / tail - 1):,} held-out rows, but"
                f" the model had {self.n_rows:,}, so these bounds are extrapolated"
            )
            notes.warn()
        lower = columns + _errors(-self._upper_score(-self.scores[:, ::-1], tail), quantiles)
        upper = columns + _errors(self._upper_score(self.scores, tail), quantiles)
        if self.drift:
            moved = -NormalDist().inv_cdf(tail) * self.drift.deviations(rows.numbers)
            more = np.hypot((upper - lower) / 2, moved) - (upper - lower) / 2
            lower, upper = lower - more, upper + more
        lower, upper = (bound.clip(*self.limits.T) for bound in (lower, upper))
        return lower.reshape(predicted.shape), upper.reshape(predicted.shape)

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

    def to_tree(self) -> dict[str, Any]:
        return {
            "networks": [network.to_tree() for network in self.networks],
            "typical": self.typical,
            "scores": self.scores,
            "n_rows": self.n_rows,
            "limits": self.limits,
            "drift": self.drift and self.drift.to_tree(),
        }

    @classmethod
    def from_tree(cls, tree: Mapping[str, Any]) -> "Intervals":
        networks = [Network.from_tree(network) for network in tree["networks"]]
        drift = tree["drift"] and Drift.from_tree(tree["drift"])
        return cls(networks, tree["typical"], tree["scores"], tree["n_rows"], tree["limits"], drift)


def _halves(count: int, ties: Ties, seed: int) -> list[Fold]:
    if ties.time is not None and ties.groups is None:
        ties = Ties(groups=(ties.time > np.median(ties.time)).astype(float))
    folds = Folds(np.ones(count, bool), None, ties._replace(time=None), seed)
    return folds.partition(2) if folds.n_units > 1 else _halves(count, Ties(), seed)


def _typical(errors: Array, actual: Array) -> Array:
    quantiles = np.quantile(errors, _LEVELS, axis=0).T
    least = np.maximum(1e-3 * np.ptp(quantiles, axis=1), 1e-12 * abs(actual).max(axis=0) + 1e-300)
    return np.column_stack((quantiles[:, _MIDDLE], np.maximum(np.diff(quantiles), least[:, None])))


def _spans(typical: Array) -> Array:
    """For each output, the usual distance between the outer quantiles."""
    spans: Array = typical[:, 1:].sum(axis=1)
    return spans


def _parts(outputs: Array, typical: Array) -> Array:
    """Rows × outputs × (the median, the gaps). Outputs of zero give `typical`."""
    outputs = outputs.reshape(len(outputs), *typical.shape)
    parts: Array = typical * np.exp(outputs.clip(-_LARGEST_LOG, _LARGEST_LOG))
    parts[..., 0] = typical[:, 0] + outputs[..., 0] * _median_unit(typical)
    return parts


def _median_unit(typical: Array) -> Array:
    unit: Array = (typical[:, 2] + typical[:, 3]) / 4
    return unit


def _quantiles(outputs: Array, typical: Array) -> Array:
    quantiles: Array = (_parts(outputs, typical).reshape(-1, len(_LEVELS)) @ _SUMS).reshape(
        len(outputs), *typical.shape
    )
    return quantiles


@dataclass(frozen=True, eq=False)
class _Pinball:
    typical: Array

    def __call__(self, outputs: Array, errors: Array) -> Array:
        misses = errors[..., None] - _quantiles(outputs, self.typical)
        return np.asarray((misses * (_LEVELS - (misses < 0)) * _LEVEL_WEIGHTS).sum(axis=(1, 2)))

    def gradient(self, outputs: Array, errors: Array) -> Array:
        parts = _parts(outputs, self.typical)
        flat = parts.reshape(-1, len(_LEVELS))
        pulls = ((errors.reshape(-1, 1) < flat @ _SUMS) - _LEVELS) * _LEVEL_WEIGHTS
        parts[..., 0] = _median_unit(self.typical)
        return np.asarray((pulls @ _SUMS.T) * flat).reshape(outputs.shape)


def _with_predictions(rows: Rows, predicted: Array, typical: Array) -> Rows:
    predicted = predicted / _spans(typical)
    numbers = rows.numbers[:, : 0 if rows.numbers.shape[1] > _MOST_NUMBERS else None]
    sparse = rows.sparse if rows.sparse_width <= _MOST_SLOTS else None
    return Rows(np.column_stack((numbers, predicted)).astype(np.float64, copy=False), sparse)


def _features(numbers: Array, n_outputs: int) -> Features:
    """Each column on a robust scale, and a soft step at each of some quantiles of a prediction."""
    sample = np.sort(numbers[:: 1 + len(numbers) // 2000], axis=0)
    present = np.count_nonzero(~np.isnan(sample), axis=0)
    shares = np.linspace(0.02, 0.98, _PREDICTION_BINS + 1)[:, None]
    edges = np.nan_to_num(np.take_along_axis(sample, (shares * present).astype(int), axis=0))
    centres, spans = edges[_PREDICTION_BINS // 2], edges[-1] - edges[0]
    scales = np.divide(3, spans, out=np.zeros_like(spans), where=spans > 1e-30)
    picks = np.tile(np.arange(len(centres) - n_outputs, len(centres)), _PREDICTION_BINS)
    lows, widths = (part[:, -n_outputs:].ravel() for part in (edges[:-1], np.diff(edges, axis=0)))
    shaping = np.array([0.0, 0, -1e6, 1e6, 0.5, 0]).repeat(len(centres) + len(picks)).reshape(6, -1)
    shaping[0, len(centres) :] = lows + widths / 2 - centres[picks]
    shaping[1] = np.r_[scales, np.divide(2, widths, out=0 * widths, where=widths > 1e-30)]
    shaping[4, len(centres) :] = 1
    return Features(centres, picks, shaping)


def _trained(
    training: tuple[Rows, Array, Array],
    validation: tuple[Rows, Array, Array],
    features: Features,
    loss: _Pinball,
    seed: int,
) -> Network:
    rows, errors, weights = training
    sizes = [rows.sparse_width + features.shaping.shape[1], *_HIDDEN, loss.typical.size]
    network = Network(sizes, "silu", features=features, random_state=seed)
    network.weights[-1][:] = 0
    history = train(
        network,
        rows,
        errors,
        sample_weight=weights,
        loss=OwnLoss(loss, loss.gradient),
        optimizer=Adam(OneCycle(_RATE), weight_decay=_DECAY),
        batch_size=max(64, rows.used // _STEPS_IN_AN_EPOCH),
        epochs=_EPOCHS,
        validation=validation,
        early_stopping=True,
        threads=1,
        random_state=seed,
    )
    if history.interruption:
        raise history.interruption
    if history.status == "diverged":
        network.values[:] = 0
    return network


def _ensemble_factor(errors: Array, disagreement: Array) -> Array:
    """A held-out error is that of one network, and the average of several errs less.

    The share of the squared error that goes is taken over all rows, in units of `_spans`. Against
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


def _errors(scores: Array, quantiles: Array) -> Array:
    """The reverse of `_scores`, for one score of each output."""
    below, outputs = np.searchsorted(_KNOTS[1:-1], scores), np.arange(len(scores))
    low, high = quantiles[:, outputs, below], quantiles[:, outputs, below + 1]
    errors: Array = low + (scores - _KNOTS[below]) / np.diff(_KNOTS)[below] * (high - low)
    return errors


def _spaced(scores: Array, weights: Array) -> Array:
    order = np.argsort(scores)
    places = weights[order].cumsum() - weights[order] / 2
    grid = np.linspace(places[0], places[-1], min(len(scores), _KEPT_SCORES))
    return np.interp(grid, places, scores[order])


def _limits(actual: Array) -> Array:
    """An end of the target's range is a bound if many rows sit on it. Zero is one for amounts."""
    ends = np.array([actual.min(axis=0), actual.max(axis=0)])
    crowded = (actual[:, None] == ends).sum(axis=0) >= max(5, _REPEATED_END * len(actual))
    amounts = (ends[0] >= 0) & (ends[0] < ends[1] / 4)
    others = [np.where(amounts, 0, -np.inf), np.full(len(amounts), np.inf)]
    return np.ascontiguousarray(np.where(crowded, ends, others).T)
