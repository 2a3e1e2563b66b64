"""Metrics as people read them."""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from downslope._checks import Array
from downslope.data.notes import Notes
from downslope.evaluation.scores.metrics import Scorecard
from downslope.evaluation.scores.thresholds import ThresholdCurve

NAMES = {
    "accuracy": "Accuracy",
    "cross_entropy": "Cross-entropy",
    "roc_auc": "AUC",
    "average_precision": "Avg precision",
    "precision": "Precision",
    "recall": "Recall",
    "rmse": "RMSE",
    "r2": "R²",
    "mae": "Mean error",
    "median_absolute_error": "Median error",
    "bias": "Bias",
}
_GUESSES = {
    "accuracy": "the commonest class",
    "cross_entropy": "the class shares",
    "roc_auc": "a random order",
    "average_precision": "a random order",
}
_SHARES = ("accuracy", "precision", "recall")
_LISTED_CLASSES = 10


def number(value: float) -> str:
    """Four digits, with no exponent for everyday sizes."""
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"


def formatted(name: str, value: float) -> str:
    if math.isnan(value):
        return "undefined"
    if name in _SHARES:
        return f"{value:.2%}"
    return f"{value:z.4f}" if name in ("r2", "roc_auc", "average_precision") else number(value)


def described(
    scores: Mapping[str, float], baseline: Mapping[str, float]
) -> Iterator[tuple[str, str]]:
    """A heading and a sentence for each metric."""
    for name, value in scores.items():
        text = formatted(name, value)
        if name == "bias":
            text += " (predicted less actual, on average)"
        elif name in baseline:
            guess = _GUESSES.get(name, "the mean")
            text += f" (baseline {formatted(name, baseline[name])}, from {guess})"
        yield NAMES.get(name, name), text


def summarised(scores: Mapping[str, float]) -> str:
    """The main metrics on one line."""
    main = ("accuracy", "roc_auc", "average_precision", "r2", "rmse", "mae")
    return "; ".join(f"{NAMES[n]} {formatted(n, scores[n])}" for n in main if n in scores)


def described_classes(card: Scorecard) -> Iterator[tuple[str, str]]:
    """A line for each class, or with many for those that are found least often."""
    pairs = list(zip(card.labels, card.by_class, strict=True))
    if len(pairs) > _LISTED_CLASSES:
        missed = (pair for pair in pairs if pair[1]["rows"] and pair[1]["recall"] < 1)
        pairs = sorted(missed, key=lambda pair: pair[1]["recall"])
        pairs = pairs[: _LISTED_CLASSES // 2]
    for label, found in pairs:
        shares = ", ".join(f"{n} {formatted(n, found[n])}" for n in ("precision", "recall"))
        shares = shares.replace("precision undefined", "never predicted")
        heading = "Class" if len(pairs) == len(card.labels) else "Weak class"
        yield heading, f"{label}: {shares}, of {found['rows']:,} rows"


def described_far_targets(card: Scorecard, far: Array, row_numbers: Array) -> str:
    rest = Scorecard(np.delete(card.values, far, 0), np.delete(card.y, far, 0)).metrics
    example, notes = max(np.ravel(card.y[far[0]]), key=abs), Notes()
    text = (
        f"these scores are decided by targets far from all the others (without: {summarised(rest)})"
    )
    notes.rows(text, row_numbers[far], f"{example:.10g}")
    return notes.sentences()[0]


def described_threshold(curve: ThresholdCurve) -> str:
    best = curve.best_f1()
    return (
        f"{curve.thresholds[best]:.3g} would flag {curve.flagged[best]:.1%} of these rows, with"
        f" precision {curve.precision[best]:.0%} and recall {curve.recall[best]:.0%} (the best F1)"
    )


def described_interval(found: Mapping[str, float]) -> str:
    return (
        f"{100 * found['coverage']:g}% intervals hold {found['covered']:.1%} of the rows, and are"
        f" {number(found['width'])} wide on average"
    )
