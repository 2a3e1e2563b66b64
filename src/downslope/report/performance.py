"""The charts and tables that show what to expect of a model."""

from typing import Any

import numpy as np

from downslope._checks import Array
from downslope.evaluation.scores.metrics import Scorecard
from downslope.evaluation.scores.thresholds import ThresholdCurve
from downslope.evaluation.scores.wording import formatted
from downslope.report.charts import Scale, Series, chart, thinned
from downslope.report.run import Run

_CLASSES = 30
_BINS, _ROWS_IN_A_BIN, _EVENTS_IN_A_BIN = 10, 20, 8
_PERIODS = 120  # points on a line over time
_FEWEST_FLAGGED = 10  # rows; the precision of fewer jumps about
_FLAGGED_SHARES = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5)
_MOST_RECALL = 0.95  # The last few of a rare class would stretch the axis by powers of ten.
_ENDS = np.array([0.0, 1.0])


def charts(run: Run) -> list[dict[str, Any]]:
    """The most telling first."""
    card, over_time = run.card, _over_time(run)
    if not card.labels:
        return over_time + _fit_charts(run)
    if (curve := card.curve) is None:
        return [_calibration(card)]
    return [_trade_off(card, curve), _gains(card, curve), _calibration(card), *over_time]


def _label(card: Scorecard) -> str:
    return f"“{card.labels[card.positive or 0]:.24}”"


def _trade_off(card: Scorecard, curve: ThresholdCurve) -> dict[str, Any]:
    shown = curve.flagged * len(card.y) >= min(_FEWEST_FLAGGED, len(card.y) / 10)
    rare = card.rare_class == card.positive
    if rare and (shown & (curve.recall <= _MOST_RECALL)).sum() > 1:
        shown &= curve.recall <= _MOST_RECALL
    series = [
        Series(style, *thinned(curve.thresholds[shown], values[shown], 600), name)
        for style, name, values in (
            ("line", "precision", curve.precision),
            ("second", "recall", curve.recall),
        )
    ]
    return chart(
        "Precision and recall",
        f"threshold: the probability from which {_label(card)} is flagged",
        "share",
        series,
        x_scale=_chance_scale(series[0].x) if rare else "percent",
        y_scale="percent",
        note=f"Precision is the share of flagged rows that are {_label(card)}. Recall is the share"
        f" of {_label(card)} rows that are flagged.",
    )


def _chance_scale(chances: Array) -> Scale:
    return "log percent" if 0 < chances.min() < chances.max() / 10 else "percent"


def _gains(card: Scorecard, curve: ThresholdCurve) -> dict[str, Any]:
    found = thinned(np.r_[0, curve.flagged], np.r_[0, curve.recall], 600)
    return chart(
        "Gains",
        "share of rows checked, likeliest first",
        f"share of {_label(card)} found",
        [Series("line", *found, "model"), Series("guide", _ENDS, _ENDS, "random order")],
        x_scale="percent",
        y_scale="percent",
        note="The steeper the start, the more is found for the same work.",
    )


def thresholds(card: Scorecard) -> list[dict[str, Any]]:
    """Some thresholds to choose from."""
    if (curve := card.curve) is None:
        return []
    shares = [share for share in _FLAGGED_SHARES if share * len(card.y) >= _FEWEST_FLAGGED]
    best = curve.best_f1()
    return [
        {
            "threshold": f"{curve.thresholds[at]:.3g}",
            "flagged": f"{round(curve.flagged[at] * len(card.y)):,} ({curve.flagged[at]:.1%})",
            "precision": f"{curve.precision[at]:.0%}",
            "recall": f"{curve.recall[at]:.0%}",
            "best": at == best,
        }
        for at in sorted({best, *map(curve.flagging, shares)})
    ]


def _calibration(card: Scorecard) -> dict[str, Any]:
    if card.positive is not None:
        chance, happened = card.values[:, card.positive], card.truth_of(card.positive)
        labels = f"probability given to {_label(card)}", "share that was"
    else:
        chance, happened = card.values.max(axis=1), card.predicted == card.y
        labels = "probability given to the prediction", "share that was right"
    order = np.argsort(chance)
    rare = card.positive is not None and card.rare_class == card.positive
    # No point may rest on a row or two; for a rare class, nor on an event or two.
    mass = np.cumsum(chance[order] + 1e-12 if rare else np.ones(len(order)))
    count = happened.sum() // _EVENTS_IN_A_BIN if rare else len(order) // _ROWS_IN_A_BIN
    cuts = np.searchsorted(mass, np.linspace(0, mass[-1], np.clip(count, 1, _BINS) + 1)[1:-1])
    bins = [rows for rows in np.split(order, cuts) if len(rows)]
    x, y = (np.array([values[rows].mean() for rows in bins]) for values in (chance, happened))
    ends = _wilson(y, np.array([len(rows) for rows in bins]))
    scale = _chance_scale(x) if rare and y.all() else "percent"
    span = np.array([ends.min() * (scale != "percent"), ends.max()]) if rare else _ENDS
    span = np.array([min(span[0], x.min()), max(span[1], x.max())])
    series = [
        Series("guide", span, span, "ideal"),
        Series("range", x.repeat(2), ends.ravel()),
        Series("line", x, y),
        Series("dots", x, y),
    ]
    note = "Where a point is on the dashed line, the probability came true. Bars are 95% ranges."
    return chart("Calibration", *labels, series, x_scale=scale, y_scale=scale, note=note)


def _wilson(shares: Array, rows: Array) -> Array:
    """The ends of Wilson's 95% interval for each share."""
    pull = 1.96**2 / rows
    reach = np.sqrt(pull * shares * (1 - shares) + pull**2 / 4)
    return np.column_stack([(shares + pull / 2 + sign * reach) / (1 + pull) for sign in (-1, 1)])


def _over_time(run: Run) -> list[dict[str, Any]]:
    card, name = run.card, run.time_column
    if name is None or (card.labels and card.positive is None) or card.y.ndim > 1:
        return []
    time, actual, predicted = run.X.values[name], card.y, card.values
    if card.positive is not None:
        actual, predicted = card.truth_of(card.positive), card.values[:, card.positive]
    dated = ~np.isnan(time)
    moments, period = np.unique(time[dated], return_inverse=True)
    if len(moments) < 2:
        return []
    most = min(_PERIODS, max(2, int(actual.sum()) // _EVENTS_IN_A_BIN)) if card.labels else _PERIODS
    period //= -(-len(moments) // most)
    x, *lines = (
        np.bincount(period, v[dated]) / np.bincount(period) for v in (time, actual, predicted)
    )
    each = dated.sum() / len(x)
    return [
        chart(
            "Over time",
            f"{name:.40}",
            f"share of {_label(card)}" if card.labels else f"{run.target:.28}",
            [Series("line", x, lines[0], "actual"), Series("second", x, lines[1], "predicted")],
            x_scale="date" if run.X.schema.kinds[name] == "date" else "number",
            y_scale="percent" if card.labels else "number",
            note=f"Each point is the mean of about {each:,.0f} rows." if each >= 1.5 else "",
        )
    ]


def _fit_charts(run: Run) -> list[dict[str, Any]]:
    actual, predicted = thinned(run.card.y.ravel(), run.card.values.ravel())
    name, span = f"{run.target:.28}", np.array([actual.min(), actual.max()])
    against = [Series("dots", actual, predicted), Series("guide", span, span, "ideal")]
    zero = Series("guide", np.array([predicted.min(), predicted.max()]), np.zeros(2))
    residuals = [Series("dots", predicted, actual - predicted), zero]
    return [
        chart("Predicted against actual", f"actual {name}", "predicted", against),
        chart("Residuals", f"predicted {name}", "actual − predicted", residuals),
    ]


def _shown_classes(card: Scorecard) -> Array:
    """With many classes, those with the most mistakes."""
    if len(card.labels) <= _CLASSES:
        return np.arange(len(card.labels))
    mistakes = np.bincount(card.y[card.predicted != card.y], minlength=len(card.labels))
    return np.sort(np.argsort(-mistakes, kind="stable")[: _CLASSES - 1])


def confusion(card: Scorecard) -> dict[str, Any]:
    shown = _shown_classes(card)
    slot = np.full(len(card.labels), len(shown))  # The others share the last row and column.
    slot[shown] = np.arange(len(shown))
    labels = [card.labels[index] for index in shown] + ["(all others)"] * (len(shown) < len(slot))
    counts = np.zeros((len(labels), len(labels)), int)
    np.add.at(counts, (slot[card.y], slot[card.predicted]), 1)
    shares = counts / counts.sum(axis=1, keepdims=True).clip(1)
    return {"labels": labels, "counts": counts.tolist(), "shares": shares.round(2).tolist()}


def classes(card: Scorecard) -> list[list[str]]:
    """Each class's label, rows, precision and recall."""
    lines = []
    for index in _shown_classes(card):
        found = card.by_class[index]
        shares = [formatted(name, found[name]) for name in ("precision", "recall")]
        lines.append([card.labels[index], f"{found['rows']:,}", *shares])
    return lines
