"""Metrics, and the trivial prediction that they are held against."""

import math
from collections.abc import Iterator

import numpy as np

from downslope._checks import Array
from downslope.losses import cross_entropy, mean_squared_error

NAMES = {"accuracy": "Accuracy", "cross_entropy": "Cross-entropy", "rmse": "RMSE", "r2": "R²"}


def trivial_prediction(y: Array, classes: int) -> Array:
    """The share of each class, or the mean."""
    return np.bincount(y, minlength=classes) / len(y) if classes else np.asarray(y.mean(axis=0))


def row_losses(values: Array, y: Array, by_class: bool) -> Array:
    """Each row's cross-entropy or squared error. One row of `values` stands for all."""
    if by_class:
        chances = np.take_along_axis(values, y[:, None], axis=1).astype(np.float64)
        return cross_entropy(chances, target=np.ones_like(chances), reduction="none")
    y = y.reshape(len(y), -1).astype(np.float64)
    values = np.broadcast_to(values.reshape(len(values), -1), y.shape)
    losses: Array = mean_squared_error(values, target=y, reduction="none").mean(axis=1)
    return losses


def metrics(values: Array, y: Array, by_class: bool) -> dict[str, float]:
    """Accuracy and cross-entropy of probabilities, or RMSE and R² of numbers."""
    loss = float(row_losses(values, y, by_class).mean())
    if by_class:
        return {"accuracy": float((values.argmax(axis=1) == y).mean()), "cross_entropy": loss}
    variance = float(y.var(axis=0, dtype=np.float64).mean())
    return {"rmse": math.sqrt(loss), "r2": 1 - loss / variance if variance else math.nan}


def number(value: float) -> str:
    """Four digits, with no exponent for everyday sizes."""
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"


def formatted(name: str, value: float) -> str:
    if math.isnan(value):
        return "undefined"
    if name == "accuracy":
        return f"{value:.2%}"
    return f"{value:z.4f}" if name == "r2" else number(value)


def described(scores: dict[str, float], baseline: dict[str, float]) -> Iterator[tuple[str, str]]:
    """A heading and a sentence for each metric."""
    guesses = {"accuracy": "the commonest class", "cross_entropy": "the class shares"}
    for name, value in scores.items():
        text = formatted(name, value)
        if name in baseline:
            guess = guesses.get(name, "the mean")
            text += f" (baseline {formatted(name, baseline[name])}, from {guess})"
        yield NAMES.get(name, name), text
