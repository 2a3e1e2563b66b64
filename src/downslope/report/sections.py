"""The figures behind the page's headline, inputs, mistakes and training."""

from typing import Any

import numpy as np

from downslope.evaluation.scores.wording import NAMES, formatted, number
from downslope.report.charts import Series, chart, thinned
from downslope.report.importance import importance
from downslope.report.pictures import data_url, explained_urls
from downslope.report.run import Run

_BARS = 20
_MISTAKES = 12
_COLUMNS = 8
_MEANINGS = {
    "accuracy": "share of rows predicted right",
    "cross_entropy": "error of the probabilities; lower is better",
    "roc_auc": "quality of the ranking; 1 is perfect",
    "average_precision": "precision, averaged over the thresholds",
    "mae": "how far off it is on average",
    "median_absolute_error": "half of the rows are closer",
    "rmse": "weighs large errors more",
    "r2": "share of the variation explained",
}


def headline(run: Run) -> list[dict[str, str]]:
    """The metrics that matter for the task, in that order."""
    names = ["mae", "median_absolute_error", "rmse", "r2"]
    if run.card.labels:
        names = ["accuracy"] if run.card.rare_class is None else []
        names += ["roc_auc", "average_precision", "cross_entropy"]
    own, trivial = run.assessment.metrics, run.assessment.baseline.metrics
    return [
        {
            "name": NAMES[name],
            "value": formatted(name, own[name]),
            "baseline": formatted(name, trivial[name]),
            "meaning": _MEANINGS[name],
        }
        for name in names
        if name in own
    ]


def training_charts(run: Run) -> list[dict[str, Any]]:
    history = run.history
    curves = [
        Series(style, *thinned(np.arange(1, len(losses) + 1), losses), name)
        for style, name, losses in (
            ("line", "training", history.epoch_loss),
            ("second", "validation", history.validation_loss),
        )
    ]
    rates = history.learning_rate
    epochs = np.arange(1, len(rates) + 1) / max(1, history.steps_per_epoch)
    return [
        chart("Loss", "epoch", "loss", curves, may_be_log=True),
        chart("Learning rate", "epoch", "rate", [Series("line", *thinned(epochs, rates))]),
    ]


def inputs(run: Run) -> dict[str, Any]:
    """Empty with a backbone, which finds a thing wherever in a picture it lies."""
    if run.model.backbone:
        return {}
    names, rises, left_out = importance(run)
    shares = (rises.clip(0) / (rises.max() if rises.max() > 0 else 1)).round(3)
    if not names:
        return {"patches": shares.tolist(), "largest": number(rises.max())}
    order = np.argsort(-rises, kind="stable")[:_BARS]
    bars = [(names[index], number(rises[index]), shares[index]) for index in order]
    return {"bars": bars, "more": len(names) - len(order) + left_out}


def mistakes(run: Run, telling: list[str]) -> dict[str, Any]:
    """`telling` names the columns to show beside each mistake, the most important first."""
    card, known, rows = run.card, run.columns, []
    columns = ([name for name in telling if name in known] or known)[:_COLUMNS]
    worst = card.worst(_MISTAKES)
    for position, reasons in zip(worst.tolist(), explained_urls(run, worst), strict=True):
        values, truth = card.values[position], card.y[position]
        if card.labels:
            actual = card.labels[truth]
            predicted = f"{card.labels[values.argmax()]} ({values.max():.0%})"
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
                "reasons": reasons,
            }
        )
    return {"columns": columns, "rows": rows}


def _cell(value: object) -> str:
    if value is None:
        return "–"
    if isinstance(value, float):
        return f"{value:.10g}"
    return str(value).removesuffix(" 00:00:00")[:80]
