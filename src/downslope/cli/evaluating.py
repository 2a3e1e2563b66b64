"""`downslope evaluate`."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from downslope._checks import Array, one_of
from downslope.cli.arguments import Evaluate
from downslope.cli.examples import LabelledRows, array_rows, labels_of, table_rows, unlabelled_note
from downslope.cli.models import saved_model, tables_for
from downslope.cli.outside import Scored, read_predictions
from downslope.cli.pictures import picture_parts, shaped_for
from downslope.cli.terminal import Transcript
from downslope.data.arrays import holds_arrays, read_arrays
from downslope.data.images.folders import find_labelled, holds_pictures
from downslope.data.notes import Notes
from downslope.data.targets import Target
from downslope.estimators.model import Model
from downslope.losses import sigmoid, softmax
from downslope.losses.catalogue import LOSSES
from downslope.losses.loss import Loss
from downslope.report.scores import described, metrics, trivial_prediction

_TABLES = (".csv", ".tsv", ".gz", ".parquet", ".xlsx")


def evaluate(command: Evaluate) -> None:
    transcript, loss = Transcript(command.json), None
    if command.loss:
        one_of(name := command.loss.replace("-", "_"), "--loss", LOSSES)
        loss = LOSSES[name]
    if command.predicted or not command.data or command.model.lower().endswith(_TABLES):
        scored = read_predictions(command, loss, transcript)
    else:
        scored = _run_model(command, command.data, transcript)
    task = "classification" if scored.classes else "regression"
    transcript.say("Rows", f"{len(scored.y):,}", task=task, rows=len(scored.y))
    scores = metrics(_probabilities(scored), scored.y, bool(scored.classes))
    if scored.form == "labels":
        del scores["cross_entropy"]
    trivial = scored.baseline
    trivial = trivial_prediction(scored.y, scored.classes) if trivial is None else trivial
    baseline = metrics(trivial[None], scored.y, bool(scored.classes))
    if loss:
        scores[loss.name] = _loss_value(loss, scored)
    for line in described(scores, baseline):
        transcript.say(*line)
    transcript.close(metrics=scores, baseline=baseline)


def _probabilities(scored: Scored) -> Array:
    values = scored.values
    if scored.form == "logits":
        values = sigmoid(values) if values.ndim == 1 else softmax(values)
    return np.column_stack((1 - values, values)) if scored.classes and values.ndim == 1 else values


def _loss_value(loss: Loss, scored: Scored) -> float:
    values, y = scored.values, scored.y
    if scored.classes and scored.form != "logits":
        if loss.by_row:
            values = _probabilities(scored)
        elif scored.classes == 2 and values.ndim == 2:
            values = values[:, 1]
        if loss.takes == "logits":
            with np.errstate(divide="ignore"):
                values = np.log(values) - (0 if loss.by_row else np.log1p(-values))
    elif values.ndim == 1 and loss.by_row:
        # A lone logit is that of the second class; a lone number is a row of one.
        values = np.column_stack((0 * values, values)) if scored.classes else values[:, None]
    if scored.classes and values.ndim == 2:
        y = y[:, None] == np.arange(scored.classes)
    target = None if loss.name == "entropy" else y.reshape(values.shape).astype(np.float64)
    return loss(values, target=target)


def _run_model(command: Evaluate, data: str, transcript: Transcript) -> Scored:
    model, values, y, notes = saved_model(command.model), [], [], Notes()
    if model.task == "multilabel":
        raise ValueError(f"{command.model} gives several labels to a row; score it in Python")
    schema = model.encoder.schema
    target = Target.of_model(schema, model.classes)
    target = replace(target, name=command.target or target.name)
    with notes.gathering():
        for rows in _labelled(model, target, command, data, transcript):
            if len(rows.y):
                values.append(model.predict_proba(rows.X, command.threads))
                y.append(rows.y)
    transcript.note(*notes.sentences())
    if not y:
        raise ValueError(f"{data}: the target is empty in every row")
    if values[0][0].size != y[0][0].size and not target.labels:
        raise ValueError(f"the model predicts {values[0][0].size} numbers, but the target does not")
    baseline = np.array(schema.baseline) if schema.baseline else None
    return Scored(np.concatenate(values), np.concatenate(y), len(target.labels), baseline=baseline)


def _labelled(
    model: Model, target: Target, command: Evaluate, data: str, transcript: Transcript
) -> Iterator[LabelledRows]:
    if holds_pictures(data):
        folder = find_labelled(data)
        transcript.note(*folder.notes)
        files, labels = folder.for_scoring()
        for part, images in picture_parts(model, files):
            yield array_rows(images, np.array(labels[part]), target)
        return
    if holds_arrays(data):
        arrays = read_arrays(data, command.target)
        yield array_rows(
            shaped_for(model, arrays), labels_of(arrays.for_scoring()[1], data), target
        )
        return
    if not target.name:
        raise ValueError("this model was saved from Python; name the true values with --target")
    gaps = []
    for table in tables_for(model, data, command.read_options(), target):
        rows, unlabelled = table_rows(model.encoder.read(table), table.column(), target)
        gaps.append(unlabelled)
        yield rows
    transcript.note(*table.notes, *unlabelled_note(np.concatenate(gaps)))
