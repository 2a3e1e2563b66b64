"""Read predictions that were made elsewhere, beside the true values."""

import re
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from downslope._checks import Array, InputError
from downslope.cli.arguments import Evaluate, names
from downslope.cli.examples import unlabelled_note
from downslope.cli.terminal import Transcript
from downslope.cli.writers import PREDICTION, PROBABILITY
from downslope.data.columns.typed import Column, filled
from downslope.data.columns.values import as_text, has_fractions
from downslope.data.names import listed
from downslope.data.spelling.words import class_positions
from downslope.data.tables import Table, read_table, resolve_column
from downslope.data.targets import Target, likely_task
from downslope.losses.domains import PROBABILITIES
from downslope.losses.loss import Loss

_MOST_NEW_LABELS = 1000  # predicted but never true; a column with more holds something else
_CLASS_PREFIX = re.compile(r"(?i)^(probability|proba?|pred|logit|score|class|p|y|z)[ _.:]?")


class Scored(NamedTuple):
    """Predictions and truth. With classes, `y` holds indices, and 1-D values are for class 1."""

    values: Array
    y: Array
    labels: list[str]
    form: Literal["values", "logits", "labels"] = "values"
    baseline: Array | None = None
    interval: dict[str, float] | None = None


def read_predictions(command: Evaluate, loss: Loss | None, transcript: Transcript) -> Scored:
    if not command.target or Path(command.model).suffix == ".downslope":
        raise InputError(
            "give MODEL and DATA, or a table of predictions with --target and --predicted"
        )
    table, truths = _tables(command)
    truth = truths.column()
    if not (labelled := filled(truth.values)).any():
        raise InputError(f"the target {truth.name!r} is empty in every row")
    predicted = _predicted(table, names(command.predicted), labelled)
    transcript.note(*table.notes, *unlabelled_note(truths.columns.row_numbers[~labelled]))
    transcript.say("Predicted", listed([column.name for column in predicted]))
    form: Literal["values", "logits"] = "logits" if loss and loss.takes == "logits" else "values"
    first = predicted[0]
    if len(predicted) > 1:
        target = _column_classes([column.name for column in predicted], truth, transcript)
    elif (command.task or _task(truth, first, loss)) == "regression":
        target = Target(truth.name)
    elif first.kind != "number" or len(truth.spellings()) > 2 or _are_labels(first, truth, loss):
        return _by_label(truth, first, labelled)
    else:
        target = _two_classes(truth, transcript)
    values = np.column_stack(
        [Target(c.name).encode(c)[labelled[filled(c.values)]] for c in predicted]
    )
    if target.labels and form == "values":
        PROBABILITIES.require(values, "the predictions")
    values = values if len(predicted) > 1 else values[:, 0]
    return Scored(values, target.encode(truth), target.labels, form if target.labels else "values")


def _tables(command: Evaluate) -> tuple[Table, Table]:
    """The table of predictions, and the one with the true values."""
    options = command.read_options()
    truths = read_table(
        command.data or command.model,
        options,
        target=command.target,
        task=command.task,
        every_row=True,
    )
    table = read_table(command.model, options, every_row=True) if command.data else truths
    if len(truths.columns) != len(table.columns):
        raise InputError(
            f"{command.model} has {len(table.columns):,} rows, but {command.data} has"
            f" {len(truths.columns):,}; they must match row for row"
        )
    return table, truths


def _predicted(table: Table, given: list[str], labelled: Array) -> list[Column]:
    present = list(table.schema.kinds)
    chosen = [resolve_column(name, present) for name in given]
    chosen = chosen or [name for name in present if name.startswith(PROBABILITY)]
    if not chosen and PREDICTION not in present:
        raise InputError(f"name the predictions with --predicted: {listed(present)}")
    columns = [table.column(name) for name in chosen or [PREDICTION]]
    for column in columns:
        if (gaps := ~filled(column.values) & labelled).any():
            row = table.columns.row_numbers[gaps][0]
            raise InputError(f"row {row} has no prediction in column {column.name!r}")
    return columns


def _task(truth: Column, predicted: Column, loss: Loss | None) -> str:
    if not truth.kind == predicted.kind == "number":
        return "classification"
    y, guesses = Target("").encode(truth), Target("").encode(predicted)
    if loss and loss.takes != "predicted":
        return "regression" if has_fractions(y) else "classification"
    chances = len(np.unique(y)) == 2 and 0 <= guesses.min() <= guesses.max() <= 1
    fitting = chances or (loss is None and not has_fractions(guesses))
    return likely_task(truth) if fitting else "regression"


def _are_labels(predicted: Column, truth: Column, loss: Loss | None) -> bool:
    numeric = loss is None and truth.kind == "number"
    return numeric and predicted.spellings().keys() <= truth.spellings().keys()


def _two_classes(truth: Column, transcript: Transcript) -> Target:
    if -1 not in class_positions(truth.labels().distinct, ["0", "1"]):
        return Target.of_labels(truth.name, ["0", "1"])
    target = Target.of_classes(truth.name, truth.spellings())
    transcript.note(f"took the predictions to be for the class {target.labels[1]!r}")
    return target


def _column_classes(columns: list[str], truth: Column, transcript: Transcript) -> Target:
    """Classes by the columns' names if those hold every label, or else by their order."""
    labels = truth.labels().distinct
    for spelled in (columns, [_CLASS_PREFIX.sub("", name) for name in columns]):
        if -1 not in class_positions(labels, spelled):
            return Target.of_labels(truth.name, spelled)
    target = Target.of_labels(truth.name, [str(index) for index in range(len(columns))])
    if len(labels) == len(columns):
        target = Target.of_classes(truth.name, truth.spellings())
    elif -1 in class_positions(labels, target.labels):
        raise InputError(
            f"cannot match the columns {listed(columns)} to the classes {listed(labels)}; name each"
            f" like {PROBABILITY}{labels[0]}"
        )
    transcript.note(f"took the columns to be, in order, the classes {listed(target.labels)}")
    return target


def _by_label(truth: Column, predicted: Column, labelled: Array) -> Scored:
    """Predictions that are labels, which may include some that are never true."""
    labels = truth.labels().distinct
    # The labels are taken as written, since "NA" or "1.10" may be one.
    written = predicted.cells.coded
    guesses = [str(as_text(guess)).strip() for guess in written.distinct]
    # `predict` puts an apostrophe before a label that looks like a formula.
    guesses = [guess if guess in labels else guess.removeprefix("'") for guess in guesses]
    new = [g for g, at in zip(guesses, class_positions(guesses, labels), strict=True) if at < 0]
    if len(new) > _MOST_NEW_LABELS:
        raise InputError(f"{predicted.name!r} does not hold the target's labels; set --task")
    target = Target.of_labels(truth.name, labels + new)
    chosen = written.spread(target.indices(guesses), -1, np.int64)[labelled]
    values = (chosen[:, None] == np.arange(len(target.labels))).astype(np.float32)
    return Scored(values, target.encode(truth), target.labels, "labels")
