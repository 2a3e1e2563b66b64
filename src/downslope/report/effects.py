"""Which way each important column pushes the prediction."""

from typing import Any

import numpy as np

from downslope._checks import Array
from downslope.data.columns.cells import Coded
from downslope.evaluation.scores.wording import number
from downslope.report.charts import SMALL_FRAME, Series, chart
from downslope.report.run import Run

_COLUMNS, _CATEGORIES = 6, 7
_TREND_BINS = 8
_OWN_SHARE = 0.2  # of the contributions' variance, which a trend must account for
_STEADY = 0.8  # the share of a trend's movement that must go one way


def effects(run: Run, telling: list[str]) -> dict[str, Any] | None:
    """For the first of the `telling` columns. With many classes, for the commonest."""
    card = run.card
    if (
        not run.model.background
        or run.image_shape
        or card.values[0].size > max(1, len(card.labels))
    ):
        return None
    output = card.positive
    if card.labels and output is None:
        output = int(run.assessment.trivial.argmax())
    X, why, shown = run.sample, run.explained_sample(output), []
    for name in [name for name in telling if name in why.columns][:_COLUMNS]:
        at = why.columns.index(name)
        column, kind = (
            (X.values[name], X.schema.kinds[name]) if run.columns else (X[:, at], "number")
        )
        if kind == "boolean":
            column = Coded(np.nan_to_num(column, nan=-1).astype(int), ["no", "yes"])
        if isinstance(column, Coded):
            shown.append(_of_categories(name, column, why.values[:, at], bool(card.labels)))
        elif not np.isnan(column.astype(float)).all():
            shown.append(_of_numbers(name, kind, column, why.values[:, at], bool(card.labels)))
    subject = run.target if output is None else f"the probability of “{card.labels[output]}”"
    return {"subject": subject, "rows": len(X), "columns": shown}


def _of_numbers(name: str, kind: str, x: Array, pushes: Array, chance: bool) -> dict[str, Any]:
    order = np.argsort(x)[: np.count_nonzero(~np.isnan(x.astype(float)))]
    x, pushes = x[order].astype(float), pushes[order]
    bins = np.unique(np.searchsorted(x, x) * _TREND_BINS // len(x), return_inverse=True)[1]
    centres, means = (np.bincount(bins, values) / np.bincount(bins) for values in (x, pushes))
    series = [
        Series("guide", x[[0, -1]], np.zeros(2)),
        Series("dots", x, pushes),
        Series("second", centres, means),
    ]
    drawn = chart(
        name,
        "",
        "",
        series,
        x_scale="date" if kind == "date" else "number",
        y_scale="percent" if chance else "number",
        frame=SMALL_FRAME,
    )
    way = _way(means, "Later" if kind == "date" else "Higher")
    if means[bins].var() < _OWN_SHARE * pushes.var():
        way = "The way it pushes depends on the other columns."
    return {"name": name, "way": way, "chart": drawn}


def _way(means: Array, more: str) -> str:
    movement = abs(np.diff(means)).sum()
    if not movement:
        return "No trend among these rows."
    if abs(net := means[-1] - means[0]) >= (2 * _STEADY - 1) * movement:
        return f"{more} values push it {'up' if net > 0 else 'down'}."
    inner = range(1, len(means) - 1)
    if means.argmax() in inner and means.argmin() not in inner:
        return "It is highest at values in between."
    if means.argmin() in inner and means.argmax() not in inner:
        return "It is lowest at values in between."
    return "It pushes both ways."


def _of_categories(name: str, column: Coded, pushes: Array, chance: bool) -> dict[str, Any]:
    codes, inverse, counts = np.unique(column.codes, return_inverse=True, return_counts=True)
    means = np.bincount(inverse, pushes) / counts
    shown = np.argsort(-counts * abs(means), kind="stable")[:_CATEGORIES]
    shown = shown[np.argsort(-means[shown], kind="stable")]
    labels = [f"{column.distinct[code]:.60}" if code >= 0 else "(empty)" for code in codes[shown]]
    bars = [
        {
            "label": label,
            "text": f"{mean:+z.1%}" if chance else "+" * (mean > 0) + number(mean),
            "share": round(mean / (abs(means[shown]).max() or 1), 3),
        }
        for label, mean in zip(labels, means[shown].tolist(), strict=True)
    ]
    return {"name": name, "way": "The values that matter most.", "bars": bars}
