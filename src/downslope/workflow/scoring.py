"""Score a model on labelled rows, and say what the scores amount to."""

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

import numpy as np

from downslope._checks import Array
from downslope.data.targets import TargetValues
from downslope.estimators.model import Model
from downslope.evaluation.scores.assessment import Assessment
from downslope.evaluation.scores.metrics import Scorecard, interval_metrics
from downslope.losses import sigmoid, softmax
from downslope.losses.loss import Loss
from downslope.workflow.batches import Batch
from downslope.workflow.transcript import Transcript


class Scored(NamedTuple):
    """Predictions beside the truth. With classes, one value in a row is for the second class."""

    values: Array
    y: TargetValues
    row_numbers: Array
    form: Literal["values", "logits", "labels"] = "values"
    intervals: Sequence[dict[str, float]] = ()


def scored_by(
    model: Model, batches: Iterable[Batch], coverages: Sequence[float], threads: int | None
) -> Scored:
    """Only the predictions are kept, so the rows need not fit in memory. There must be some."""
    parts = []
    for batch in batches:
        X = model.rows(batch.X, threads)
        values = model.predict_proba(X, threads)
        bounds = [np.stack(model.predict_interval(X, c, threads, values), -1) for c in coverages]
        parts.append((values, batch.y.values, batch.row_numbers, *bounds))
    values, y, row_numbers, *bounds = map(np.concatenate, zip(*parts, strict=True))
    intervals = [
        interval_metrics(y, (both[..., 0], both[..., 1]), coverage)
        for both, coverage in zip(bounds, coverages, strict=True)
    ]
    return Scored(values, TargetValues(model.target, y), row_numbers, intervals=intervals)


def assess(
    scored: Scored,
    transcript: Transcript,
    positive: int | None,
    threshold: float | None = None,
    kind_of_rows: str = "",
    loss: Loss | None = None,
) -> Assessment:
    """Say how good the predictions are, beside those of the target's baseline."""
    target, y = scored.y.target, scored.y.values
    # An old model has no baseline. These rows give it one, but must not move its positive class.
    baseline = (target.having_seen(y) if target.baseline is None else target).baseline
    assert baseline is not None
    card = Scorecard(_probabilities(scored), y, target.labels, positive, threshold)
    more = {loss.name: _loss_value(loss, scored)} if loss else {}
    found = Assessment(
        card, baseline, kind_of_rows, scored.intervals, scored.form == "labels", more
    )
    for line in found.lines(scored.row_numbers):
        transcript.say(*line)
    transcript.figures |= found.figures()
    return found


def _probabilities(scored: Scored) -> Array:
    values = scored.values
    if scored.form == "logits":
        values = sigmoid(values) if values.ndim == 1 else softmax(values)
    is_one_chance = scored.y.target.labels and values.ndim == 1
    return np.column_stack((1 - values, values)) if is_one_chance else values


def _loss_value(loss: Loss, scored: Scored) -> float:
    values, y, classes = scored.values, scored.y.values, len(scored.y.target.labels)
    if classes and scored.form != "logits":
        if loss.by_row:
            values = _probabilities(scored)
        elif classes == 2 and values.ndim == 2 and y.ndim == 1:
            values = values[:, 1]
        if loss.takes == "logits":
            with np.errstate(divide="ignore"):
                values = np.log(values) - (0 if loss.by_row else np.log1p(-values))
    elif values.ndim == 1 and loss.by_row:
        # A lone logit is that of the second class; a lone number is a row of one.
        values = np.column_stack((0 * values, values)) if classes else values[:, None]
    if classes and values.ndim == 2 and y.ndim == 1:
        y = y[:, None] == np.arange(classes)
    target = None if loss.name == "entropy" else y.reshape(values.shape).astype(np.float64)
    return loss(values, target=target)
