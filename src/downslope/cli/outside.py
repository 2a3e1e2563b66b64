"""Read predictions that were made elsewhere, beside the true values."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import polars as pl

from downslope._checks import Array
from downslope.cli.arguments import Evaluate, names
from downslope.cli.examples import table_examples, unlabelled_note
from downslope.cli.targets import Target, distinct_labels, label_key, likely_task
from downslope.cli.terminal import Account, listed
from downslope.cli.writers import PREDICTION, PROBABILITY
from downslope.data.tables import Table, read_table, resolve_column
from downslope.losses.domains import PROBABILITIES
from downslope.losses.loss import Loss

_CLASS_PREFIX = re.compile(r"(?i)^(probability|proba?|pred|logit|score|class|p|y|z)[ _.:]?")


class Scored(NamedTuple):
    """Predictions and truth. With classes, `y` holds indices, and 1-D values are for class 1."""

    values: Array
    y: Array
    classes: int
    form: Literal["values", "logits", "labels"] = "values"
    baseline: Array | None = None


def read_predictions(command: Evaluate, loss: Loss | None, account: Account) -> Scored:
    if not command.target or Path(command.model).suffix == ".downslope":
        raise ValueError(
            "give MODEL and DATA, or a table of predictions with --target and --predicted"
        )
    options = command.read_options()
    table = truth = read_table(
        command.model, options, target=None if command.data else command.target
    )
    if command.data:
        truth = read_table(command.data, options, target=command.target)
        if truth.frame.height != table.frame.height:
            raise ValueError(
                f"{command.model} has {table.frame.height:,} rows, but {command.data} has"
                f" {truth.frame.height:,}; they must match row for row"
            )
    column = truth.frame[str(truth.schema.target)]
    if not column.count():
        raise ValueError(f"the target {column.name!r} is empty in every row")
    predicted = _predicted(table, names(command.predicted), column.is_not_null())
    account.note(
        *table.notes, *unlabelled_note(truth.row_numbers.filter(column.is_null()).to_numpy())
    )
    account.say("Predicted", listed(predicted.columns))
    form: Literal["values", "logits"] = "logits" if loss and loss.takes == "logits" else "values"
    first = predicted.to_series()
    if predicted.width > 1:
        target = _column_classes(predicted.columns, truth, account)
    elif (command.task or _task(column, first, loss)) == "regression":
        target = Target(column.name)
    elif not first.dtype.is_numeric() or (
        column.n_unique() > 2 + bool(column.null_count()) or _are_labels(first, column, loss)
    ):
        return _by_label(truth, first)
    else:
        target = _two_classes(truth, account)
    values = np.column_stack([Target(c.name).numbers(c) for c in predicted])
    if target.labels and form == "values":
        PROBABILITIES.require(values, "the predictions")
    y = table_examples(truth, truth.frame, target)[0].y
    values = values if predicted.width > 1 else values[:, 0]
    return Scored(values, y, len(target.labels), form if target.labels else "values")


def _predicted(table: Table, given: list[str], labelled: pl.Series) -> pl.DataFrame:
    columns = table.frame.columns
    chosen = [resolve_column(name, columns) for name in given]
    chosen = chosen or [name for name in columns if name.startswith(PROBABILITY)]
    if not chosen and PREDICTION not in columns:
        raise ValueError(f"name the predictions with --predicted: {listed(columns)}")
    frame = pl.DataFrame([table.frame[name] for name in chosen or [PREDICTION]])
    for column in frame:
        if (gaps := column.is_null() & labelled).any():
            row = table.row_numbers.filter(gaps)[0]
            raise ValueError(f"row {row} has no prediction in column {column.name!r}")
    return frame.filter(labelled)


def _task(truth: pl.Series, predicted: pl.Series, loss: Loss | None) -> str:
    if not (truth.dtype.is_numeric() and predicted.dtype.is_numeric()):
        return "classification"
    if loss and loss.takes != "predicted":
        return "classification" if (truth == truth.floor()).all() else "regression"
    chances = truth.drop_nulls().n_unique() == 2 and predicted.is_between(0, 1).all()
    fitting = chances or (loss is None and (predicted == predicted.floor()).all())
    return likely_task(truth) if fitting else "regression"


def _are_labels(predicted: pl.Series, truth: pl.Series, loss: Loss | None) -> bool:
    return (
        loss is None
        and truth.dtype.is_numeric()
        and predicted.is_in(truth.unique().implode()).all()
    )


def _two_classes(truth: Table, account: Account) -> Target:
    values, labels = distinct_labels(truth)
    if {*map(label_key, labels)} <= {"0.0", "1.0"}:
        return Target(values.name, ["0", "1"])
    target = Target.of_classes(values, labels)
    account.note(f"took the predictions to be for the class {target.labels[1]!r}")
    return target


def _column_classes(columns: list[str], truth: Table, account: Account) -> Target:
    """Classes by the columns' names if those hold every label, or else by their order."""
    values, labels = distinct_labels(truth)
    for spelled in (columns, [_CLASS_PREFIX.sub("", name) for name in columns]):
        if -1 not in (target := Target(values.name, spelled)).index_of(labels):
            return target
    target = Target(values.name, [str(index) for index in range(len(columns))])
    if len(labels) == len(columns):
        target = Target.of_classes(values, labels)
    elif -1 in target.index_of(labels):
        raise ValueError(
            f"cannot match the columns {listed(columns)} to the classes {listed(labels)}; name each"
            f" like {PROBABILITY}{labels[0]}"
        )
    account.note(f"took the columns to be, in order, the classes {listed(target.labels)}")
    return target


def _by_label(truth: Table, predicted: pl.Series) -> Scored:
    """Predictions that are labels, which may include some that are never true."""
    values, labels = distinct_labels(truth)
    distinct = predicted.unique(maintain_order=True)
    target, guesses = Target(values.name, labels), [str(label) for label in distinct]
    # `predict` puts an apostrophe before a label that looks like a formula.
    guesses = [guess if guess in labels else guess.removeprefix("'") for guess in guesses]
    new = [g for g, index in zip(guesses, target.index_of(guesses), strict=True) if index < 0]
    if len(new) > 1000:
        raise ValueError(f"{predicted.name!r} does not hold the target's labels; set --task")
    target = replace(target, labels=labels + new)
    chosen = target.codes(predicted, distinct, guesses)[:, None] == np.arange(len(target.labels))
    y = table_examples(truth, truth.frame, target)[0].y
    return Scored(chosen.astype(np.float32), y, len(target.labels), "labels")
