"""`downslope evaluate`."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from downslope._checks import Array, one_of
from downslope.cli import examples
from downslope.cli.arguments import Evaluate
from downslope.cli.examples import Examples
from downslope.cli.models import SavedModel, predicted_values
from downslope.cli.outside import Scored, read_predictions
from downslope.cli.terminal import Account
from downslope.data.arrays import holds_arrays, read_arrays
from downslope.losses import sigmoid, softmax
from downslope.losses.catalogue import LOSSES
from downslope.losses.loss import Loss
from downslope.report.scores import described, metrics, trivial_prediction

_TABLES = (".csv", ".tsv", ".gz", ".parquet", ".xlsx")


def evaluate(command: Evaluate) -> None:
    account, loss = Account(command.json), None
    if command.loss:
        one_of(name := command.loss.replace("-", "_"), "--loss", LOSSES)
        loss = LOSSES[name]
    if command.predicted or not command.data or command.model.lower().endswith(_TABLES):
        scored = read_predictions(command, loss, account)
    else:
        scored = _run_model(command, command.data, account)
    task = "classification" if scored.classes else "regression"
    account.say("Rows", f"{len(scored.y):,}", task=task, rows=len(scored.y))
    scores = metrics(_probabilities(scored), scored.y, bool(scored.classes))
    if scored.form == "labels":
        del scores["cross_entropy"]
    trivial = scored.baseline
    trivial = trivial_prediction(scored.y, scored.classes) if trivial is None else trivial
    baseline = metrics(trivial[None], scored.y, bool(scored.classes))
    if loss:
        scores[loss.name] = _loss_value(loss, scored)
    for line in described(scores, baseline):
        account.say(*line)
    account.close(metrics=scores, baseline=baseline)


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


def _run_model(command: Evaluate, data: str, account: Account) -> Scored:
    saved, values, y = SavedModel(command.model), [], []
    if saved.model.coding.task == "multilabel":
        raise ValueError(f"{command.model} gives several labels to a row; score it in Python")
    for rows in _labelled(saved, command, data, account):
        if len(rows.y):
            values.append(predicted_values(saved.model, rows.X, command.threads))
            y.append(rows.y)
    if not y:
        raise ValueError(f"{data}: the target is empty in every row")
    if values[0][0].size != y[0][0].size and not saved.target.labels:
        raise ValueError(f"the model predicts {values[0][0].size} numbers, but the target does not")
    classes = len(saved.target.labels)
    return Scored(np.concatenate(values), np.concatenate(y), classes, baseline=saved.baseline)


def _labelled(
    saved: SavedModel, command: Evaluate, data: str, account: Account
) -> Iterator[Examples]:
    target = replace(saved.target, name=command.target or saved.target.name)
    if holds_arrays(data):
        X, y = examples.scoring_arrays(read_arrays(data, command.target))
        yield examples.array_examples(X, examples.array_labels(y, data), target)
        return
    if not target.name:
        raise ValueError("this model was saved from Python; name the true values with --target")
    gaps, notes = [], []
    for table in saved.batches(data, command.read_options(), target.name):
        rows, unlabelled = examples.table_examples(table, saved.features(table), target)
        gaps.append(unlabelled)
        notes = table.notes
        yield rows
    account.note(*notes, *saved.notes.sentences())
    account.note(*examples.unlabelled_note(np.concatenate(gaps)))
