"""Metrics for each task."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from downslope._checks import Array
from downslope.evaluation.scores.thresholds import ThresholdCurve, decisions
from downslope.losses import cross_entropy, mean_squared_error

RARE = 0.15  # Below this share, never predicting a class is right so often that accuracy misleads.
_NEAR_SHARE = 0.95  # of the targets, whose distance from the median counts as ordinary
_FAR = 10  # times that distance


@dataclass(frozen=True, eq=False)
class Scorecard:
    """Predictions beside the truth.

    With `labels`, `values` has a probability for each, and `y` class indices, or else a 0/1 column
    for each label. Without, both hold numbers. `positive` is the class that ranking is about, and
    that is predicted from a probability of `threshold`.
    """

    values: Array
    y: Array
    labels: Sequence[str] = ()
    positive: int | None = None
    threshold: float | None = None

    @property
    def is_multilabel(self) -> bool:
        return bool(self.labels) and self.y.ndim == 2

    def guessing(self, trivial: Array) -> "Scorecard":
        """The same rows, with one prediction for all."""
        values = np.broadcast_to(trivial.reshape(self.values.shape[1:]), self.values.shape)
        return replace(self, values=values, threshold=None)

    @cached_property
    def predicted(self) -> Array:
        if not self.labels:
            return self.values
        return decisions(self.values, self.positive, self.threshold, multilabel=self.is_multilabel)

    @cached_property
    def losses(self) -> Array:
        """Each row's cross-entropy or squared error."""
        if not self.labels:
            errors = self.errors
            squares: Array = mean_squared_error(errors, target=0 * errors, reduction="none")
            return np.asarray(squares.mean(axis=1))
        if self.is_multilabel:
            chances = np.where(self.y, self.values, 1 - self.values).astype(np.float64)
        else:
            chances = np.take_along_axis(self.values, self.y[:, None], axis=1).astype(np.float64)
        total = cross_entropy(chances, target=np.ones_like(chances), reduction="none")
        return np.asarray(total / chances.shape[1])

    @cached_property
    def errors(self) -> Array:
        """Predicted less actual, with a column for each output."""
        rows = len(self.y)
        return np.subtract(self.values.reshape(rows, -1), self.y.reshape(rows, -1), dtype=float)

    @cached_property
    def metrics(self) -> dict[str, float]:
        """An undefined figure is NaN."""
        loss = float(self.losses.mean())
        if not self.labels:
            variance = float(self.y.var(axis=0, dtype=np.float64).mean())
            return {
                "rmse": math.sqrt(loss),
                "r2": 1 - loss / variance if variance else math.nan,
                "mae": float(abs(self.errors).mean()),
                "median_absolute_error": float(np.median(abs(self.errors))),
                "bias": float(self.errors.mean()),
            }
        found = {"accuracy": float((self.predicted == self.y).mean()), "cross_entropy": loss}
        if self.positive is None and not self.is_multilabel:
            return found
        columns = range(len(self.labels)) if self.is_multilabel else [int(self.positive or 0)]
        found |= self._ranking(columns)
        if self.threshold is not None and self.positive is not None:
            found |= {key: self.by_class[self.positive][key] for key in ("precision", "recall")}
        return found

    def truth_of(self, label: int) -> Array:
        truth: Array = self.y[:, label] > 0 if self.is_multilabel else self.y == label
        return truth

    def _ranking(self, labels: Sequence[int]) -> dict[str, float]:
        """Means over those of the labels that some rows have, and some do not."""
        from sklearn.metrics import average_precision_score, roc_auc_score

        pairs = [(self.truth_of(label), self.values[:, label]) for label in labels]
        pairs = [(truth, chances) for truth, chances in pairs if 0 < truth.mean() < 1]
        return {
            name: float(np.mean([metric(*pair) for pair in pairs])) if pairs else math.nan
            for name, metric in (
                ("roc_auc", roc_auc_score),
                ("average_precision", average_precision_score),
            )
        }

    @cached_property
    def by_class(self) -> list[dict[str, float]]:
        """Each class's precision, recall and number of rows."""
        from sklearn.metrics import precision_recall_fscore_support

        if not self.labels:
            return []
        precision, recall, _, rows = precision_recall_fscore_support(
            self.y, self.predicted, labels=np.arange(len(self.labels)), zero_division=np.nan
        )
        return [
            {"precision": p, "recall": r, "rows": int(count)}
            for p, r, count in zip(precision.tolist(), recall.tolist(), rows, strict=True)
        ]

    @cached_property
    def curve(self) -> ThresholdCurve | None:
        """Of the positive class, if some rows have it and some do not."""
        if self.positive is None or not 0 < self.truth_of(self.positive).mean() < 1:
            return None
        return ThresholdCurve.of(self.truth_of(self.positive), self.values[:, self.positive])

    @cached_property
    def rare_class(self) -> int | None:
        """Of two classes, one that is rare among these rows."""
        if len(self.labels) != 2 or self.is_multilabel:
            return None
        shares = np.bincount(self.y, minlength=2) / len(self.y)
        return int(shares.argmin()) if 0 < shares.min() < RARE else None

    def deciding_rows(self) -> Array:
        """The positions of a few far targets, if they make most of the squared error."""
        if self.labels:
            return np.empty(0, np.intp)
        y = self.y.reshape(len(self.y), -1)
        distances = abs(y - np.median(y, axis=0))
        near = np.quantile(distances, _NEAR_SHARE, axis=0, method="lower")
        far = np.flatnonzero(((distances > _FAR * near) & (near > 0)).any(axis=1))
        return far if 2 * self.losses[far].sum() > self.losses.sum() else far[:0]

    def worst(self, count: int) -> Array:
        """The positions of the largest mistakes."""
        wrong = self.predicted != self.y if self.labels else self.losses > 0
        positions = np.flatnonzero(wrong)
        return positions[np.argsort(-self.losses[positions], kind="stable")[:count]]


def interval_metrics(y: Array, bounds: Sequence[Array], coverage: float) -> dict[str, float]:
    """The share of rows inside, the mean width, and Gneiting and Raftery's interval score."""
    lower, upper = bounds
    y = y.reshape(lower.shape)
    outside = np.maximum(lower - y, y - upper).clip(0)
    return {
        "coverage": coverage,
        "covered": float((outside == 0).mean()),
        "width": float((upper - lower).mean()),
        "score": float((upper - lower + 2 / (1 - coverage) * outside).mean()),
    }
