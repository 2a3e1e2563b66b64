"""`downslope evaluate`."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from downslope._checks import Array, InputError, one_of
from downslope.cli.arguments import Evaluate, names
from downslope.cli.examples import LabelledRows, array_rows, labels_of, table_rows, unlabelled_note
from downslope.cli.models import picture_parts, saved_model, shaped_for, tables_for
from downslope.cli.outside import Scored, read_predictions
from downslope.cli.terminal import Transcript
from downslope.data.arrays import holds_arrays, read_arrays
from downslope.data.columns.typed import filled
from downslope.data.encoding import Encoder
from downslope.data.images.folders import find_labelled, holds_pictures
from downslope.data.notes import Notes
from downslope.data.tables import read_table, resolve_column
from downslope.data.targets import Target, is_one_hot
from downslope.estimators.model import Model
from downslope.evaluation.scores.assessment import Assessment
from downslope.evaluation.scores.metrics import Scorecard, interval_metrics, trivial_prediction
from downslope.evaluation.scores.thresholds import check_threshold, positive_class
from downslope.losses import sigmoid, softmax
from downslope.losses.catalogue import LOSSES
from downslope.losses.loss import Loss

_TABLES = (".csv", ".tsv", ".gz", ".parquet", ".xlsx")


def evaluate(command: Evaluate) -> None:
    transcript, loss = Transcript(command.json), None
    if command.loss:
        one_of(name := command.loss.replace("-", "_"), "--loss", LOSSES)
        loss = LOSSES[name]
    if command.predicted or not command.data or command.model.lower().endswith(_TABLES):
        if command.interval is not None:
            raise InputError("--interval needs a model, and not predictions made elsewhere")
        scored = read_predictions(command, loss, transcript)
    else:
        scored = _run_model(command, command.data, transcript)
    labels, y = scored.labels, scored.y
    trivial = trivial_prediction(y, len(labels)) if scored.baseline is None else scored.baseline
    multilabel = bool(labels) and y.ndim == 2
    positive = None if multilabel else positive_class(labels, trivial, command.positive)
    check_threshold(command.threshold, labels, positive, multilabel)
    if command.threshold is not None and scored.form == "labels":
        raise InputError("--threshold needs probabilities, but the predictions are labels")
    task = "classification" if labels else "regression"
    transcript.say("Rows", f"{len(y):,}", task=task, rows=len(y))
    assessment = Assessment(
        Scorecard(_probabilities(scored), y, labels, positive, command.threshold),
        trivial,
        intervals=[scored.interval] if scored.interval else [],
        hard_labels=scored.form == "labels",
        more_metrics={loss.name: _loss_value(loss, scored)} if loss else {},
    )
    for line in assessment.lines():
        transcript.say(*line)
    transcript.close(**assessment.figures())


def _probabilities(scored: Scored) -> Array:
    values = scored.values
    if scored.form == "logits":
        values = sigmoid(values) if values.ndim == 1 else softmax(values)
    return np.column_stack((1 - values, values)) if scored.labels and values.ndim == 1 else values


def _loss_value(loss: Loss, scored: Scored) -> float:
    values, y, classes = scored.values, scored.y, len(scored.labels)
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


def _run_model(command: Evaluate, data: str, transcript: Transcript) -> Scored:
    model = saved_model(command.model, lambda: _task_of_data(command, data))
    values, y, bounds, notes = [], [], [], Notes()
    target = model.target
    target = replace(target, name=command.target or target.name)
    with notes.gathering():
        for rows in _labelled(model, target, command, data, transcript):
            if len(rows.y):
                X = model.rows(rows.X)
                values.append(model.predict_proba(X, command.threads))
                y.append(rows.y)
                if command.interval is not None:
                    bounds.append(
                        model.predict_interval(X, command.interval, command.threads, values[-1])
                    )
    transcript.note(*notes.sentences())
    if not y:
        raise InputError(f"{data}: the target is empty in every row")
    truth, labels = _as_truth(np.concatenate(y), model), target.labels
    if model.target.kind == "multilabel" and len(columns := names([target.name])) == len(labels):
        labels = columns
    baseline = model.target.baseline
    scored = Scored(np.concatenate(values), truth, labels, baseline=baseline)
    if command.interval is None:
        return scored
    joined = [np.concatenate(side) for side in zip(*bounds, strict=True)]
    return scored._replace(interval=interval_metrics(truth, joined, command.interval))


def _task_of_data(command: Evaluate, data: str) -> str:
    """One true value for a network's several outputs is a class."""
    if holds_arrays(data) and not command.task:
        y = read_arrays(data, command.target).for_scoring()[1]
        if y is not None and y.ndim == 2 and not is_one_hot(y):
            return "several"
    return command.task or ("several" if len(names([command.target or ""])) > 1 else "one")


def _as_truth(y: Array, model: Model) -> Array:
    one_class = model.target.kind in ("classes", "soft")
    if y[0].size != model.n_outputs and not (one_class and y.ndim == 1):
        raise InputError(
            f"the model has {model.n_outputs} outputs, but the target has {y[0].size}; name a"
            " column for each, as in --target a,b"
        )
    if model.target.kind == "multilabel":
        if not np.isin(y, (0, 1)).all():
            raise InputError("the model gives several labels to a row, so each target is 0 or 1")
        return y.reshape(len(y), -1).astype(np.int8)
    return y.argmax(axis=1) if one_class and y.ndim == 2 else y


def _labelled(
    model: Model, target: Target, command: Evaluate, data: str, transcript: Transcript
) -> Iterator[LabelledRows]:
    numbers = Target(target.name)
    target = numbers if model.target.kind == "multilabel" else target
    if holds_pictures(data):
        folder = find_labelled(data)
        transcript.note(*folder.notes)
        files, labels = folder.for_scoring()
        for part, images in picture_parts(model, files):
            yield array_rows(images, np.array(labels[part]), target)
        return
    if holds_arrays(data):
        arrays = read_arrays(data, command.target)
        y = arrays.for_scoring()[1]
        if y is not None and y.ndim == 2 and model.target.kind != "classes":
            yield array_rows(shaped_for(model, arrays), y, numbers)
        else:
            yield array_rows(shaped_for(model, arrays), labels_of(y, data), target)
        return
    if not target.name:
        raise InputError("this model was saved from Python; name the true values with --target")
    if model.target.kind != "classes" and model.n_outputs > 1 and len(names([target.name])) > 1:
        yield _with_several_targets(model, names([target.name]), command, data, transcript)
        return
    gaps = []
    for table in tables_for(model, data, command.read_options(), target):
        rows, unlabelled = table_rows(Encoder.typed(model.encoder, table), table.column(), target)
        gaps.append(unlabelled)
        yield rows
    transcript.note(*table.notes, *unlabelled_note(np.concatenate(gaps)))


def _with_several_targets(
    model: Model, given: list[str], command: Evaluate, data: str, transcript: Transcript
) -> LabelledRows:
    table = read_table(data, command.read_options())
    columns = [table.column(resolve_column(name, list(table.schema.kinds))) for name in given]
    X = Encoder.typed(
        model.encoder, table.with_schema(table.schema.without([c.name for c in columns]))
    )
    kept = np.all([filled(column.values) for column in columns], axis=0)
    y = [Target(c.name).encode(c)[kept[filled(c.values)]] for c in columns]
    transcript.note(*table.notes, *unlabelled_note(X.row_numbers[~kept]))
    return LabelledRows(X[kept], np.column_stack(y), X.row_numbers[kept])
