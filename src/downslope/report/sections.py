"""The figures behind each section of the page."""

from typing import Any

import numpy as np

from downslope._checks import Array
from downslope.report.charts import Series, chart
from downslope.report.importance import importance
from downslope.report.pictures import data_url
from downslope.report.run import Run
from downslope.report.scores import number

_POINTS = 1500
_CLASSES = 30
_BINS = 10
_BARS = 20
_MISTAKES = 12
_COLUMNS = 8


def _thinned(x: Array, y: Any) -> tuple[Array, Array]:
    kept = np.unique(np.linspace(0, len(x) - 1, min(len(x), _POINTS)).astype(int))
    return x[kept], np.asarray(y, np.float64)[kept]


def training_charts(run: Run) -> list[dict[str, Any]]:
    history = run.history
    curves = [
        Series(style, *_thinned(np.arange(1, len(losses) + 1), losses), name)
        for style, name, losses in (
            ("line", "training", history.epoch_loss),
            ("second", "validation", history.validation_loss),
        )
    ]
    rates = history.learning_rate
    epochs = np.arange(1, len(rates) + 1) / max(1, history.steps_per_epoch)
    return [
        chart("Loss", "epoch", "loss", curves, may_be_log=True),
        chart("Learning rate", "epoch", "rate", [Series("line", *_thinned(epochs, rates))]),
    ]


def confusion(run: Run) -> dict[str, Any]:
    """With many classes, those with the most mistakes get a row each, and the rest share one."""
    guesses, labels = run.values.argmax(axis=1), run.labels
    slot = np.arange(len(labels))
    if len(labels) > _CLASSES:
        mistakes = np.bincount(run.y[guesses != run.y], minlength=len(labels))
        shown = np.sort(np.argsort(-mistakes, kind="stable")[: _CLASSES - 1])
        slot[:], slot[shown] = len(shown), np.arange(len(shown))
        labels = [*(labels[index] for index in shown), "(all others)"]
    counts = np.zeros((len(labels), len(labels)), int)
    np.add.at(counts, (slot[run.y], slot[guesses]), 1)
    shares = counts / counts.sum(axis=1, keepdims=True).clip(1)
    return {"labels": labels, "counts": counts.tolist(), "shares": shares.round(2).tolist()}


def calibration(run: Run) -> dict[str, Any]:
    if len(run.labels) == 2:
        chance, happened = run.values[:, 1], run.y == 1
        labels = f"probability given to {run.labels[1]:.24}", "share that was"
    else:
        chance, happened = run.values.max(axis=1), run.values.argmax(axis=1) == run.y
        labels = "probability given to the prediction", "share that was right"
    # Bins of equal size, so that no point rests on a row or two.
    bins = np.array_split(np.argsort(chance), np.clip(len(chance) // 20, 1, _BINS))
    x, y = (np.array([values[rows].mean() for rows in bins]) for values in (chance, happened))
    ends = np.array([0.0, 1.0])
    series = [Series("guide", ends, ends, "ideal"), Series("line", x, y), Series("dots", x, y)]
    return chart("Calibration", *labels, series)


def fit_charts(run: Run) -> list[dict[str, Any]]:
    actual, predicted = _thinned(run.y.ravel(), run.values.ravel())
    name, span = f"{run.target:.28}", np.array([actual.min(), actual.max()])
    against = [Series("guide", span, span, "ideal"), Series("dots", actual, predicted)]
    zero = Series("guide", np.array([predicted.min(), predicted.max()]), np.zeros(2))
    residuals = [zero, Series("dots", predicted, actual - predicted)]
    return [
        chart("Predicted against actual", f"actual {name}", "predicted", against),
        chart("Residuals", f"predicted {name}", "actual − predicted", residuals),
    ]


def inputs(run: Run) -> dict[str, Any]:
    names, rises = importance(run)
    shares = (rises.clip(0) / (rises.max() if rises.max() > 0 else 1)).round(3)
    if not names:
        return {"patches": shares.tolist(), "largest": number(rises.max())}
    order = np.argsort(-rises, kind="stable")[:_BARS]
    bars = [(names[index], number(rises[index]), shares[index]) for index in order]
    return {"bars": bars, "more": len(names) - len(order)}


def mistakes(run: Run, telling: list[str]) -> dict[str, Any]:
    """`telling` names the columns to show beside each mistake, the most important first."""
    known = run.columns
    columns = ([name for name in telling if name in known] or known)[:_COLUMNS]
    rows = []
    for position in run.worst(_MISTAKES).tolist():
        values, truth = run.values[position], run.y[position]
        if run.labels:
            actual, predicted = (
                run.labels[truth],
                f"{run.labels[values.argmax()]} ({values.max():.0%})",
            )
        else:
            actual, predicted = (", ".join(map(number, np.ravel(v)[:4])) for v in (truth, values))
        rows.append(
            {
                "number": run.row_numbers[position],
                "file": run.files[run.row_numbers[position] - 1] if run.files else None,
                "actual": actual,
                "predicted": predicted,
                "cells": [_cell(run.X.cell(position, name)) for name in columns],
                "picture": data_url(run, position) if run.image_shape else None,
            }
        )
    return {"columns": columns, "rows": rows}


def _cell(value: object) -> str:
    if value is None:
        return "–"
    return (
        f"{value:.10g}" if isinstance(value, float) else str(value).removesuffix(" 00:00:00")[:80]
    )
