"""Read predictions that were made elsewhere, beside the true values."""

import re
from pathlib import Path

import numpy as np

from downslope._checks import Array, InputError
from downslope.data.columns.cells import Coded
from downslope.data.columns.typed import Column, filled
from downslope.data.columns.values import as_text, has_fractions
from downslope.data.names import listed, resolve_column
from downslope.data.spelling.words import class_positions
from downslope.data.tables import Table, read_table
from downslope.data.targets import Target, TargetValues, likely_task
from downslope.losses.domains import PROBABILITIES
from downslope.losses.loss import Loss
from downslope.workflow.answers import PREDICTION, PROBABILITY
from downslope.workflow.batches import numbers_in, unlabelled_note
from downslope.workflow.options import Evaluating
from downslope.workflow.scoring import Scored
from downslope.workflow.transcript import Transcript

_MOST_NEW_LABELS = 1000  # predicted but never true; a column with more holds something else
_CLASS_PREFIX = re.compile(r"(?i)^(probability|proba?|pred|logit|score|class|p|y|z)[ _.:]?")
_REPEAT = re.compile(r"_\d+$")  # what is added to a column's name if an earlier one has it
_APOSTROPHE = re.compile(r"^'(?=\s*[=+\-@＝＋－＠])")  # what `predict` puts before a formula


def read_predictions(
    path: str, data: str | None, options: Evaluating, loss: Loss | None, transcript: Transcript
) -> Scored:
    """The true values are in `data`, or without that in the same table."""
    table, truths = _tables(path, data, options)
    present, truth, rows = list(table.schema.kinds), truths.column(), truths.columns.row_numbers
    if isinstance(truth.values, Coded):
        truth = truth._replace(cells=_as_written(truth))
    given = [resolve_column(name, present) for name in options.predicted]
    columns, classes = (given, []) if given else _written_by_predict(present)
    predicted, labelled = [table.column(name) for name in columns], filled(truth.values)
    if classes:  # A cell such as NA is no gap if a column is named for it.
        labelled = labelled | (_classes_in(truth, classes) >= 0)
    if not labelled.any():
        raise InputError(f"the target {truth.name!r} is empty in every row")
    for column in predicted:
        if (gaps := labelled & ~filled(column.values)).any():
            row = table.columns.row_numbers[gaps][0]
            raise InputError(f"row {row} has no prediction in column {column.name!r}")
    transcript.note(*table.notes, *unlabelled_note(rows[~labelled]))
    transcript.say("Predicted", listed(columns))
    first, rows = predicted[0], rows[labelled]
    if classes:
        target = Target.of_labels(truth.name, classes)
    elif len(predicted) > 1:
        target = _column_classes(columns, truth, transcript)
    elif (options.task or _task(truth, first, loss)) == "regression":
        target = Target(truth.name)
    elif first.kind != "number" or len(truth.spellings()) > 2 or _are_labels(first, truth, loss):
        target = _with_predicted_labels(truth, first)
        chosen = _classes_in(first, target.labels)[labelled, None] == np.arange(len(target.labels))
        return Scored(
            chosen.astype(np.float32), _seen(target, target.encode(truth)), rows, "labels"
        )
    else:
        target = _two_classes(truth, transcript)
    y = _classes_in(truth, classes)[labelled] if classes else target.encode(truth)
    if classes and y.min() < 0:
        raise InputError(
            f"the target in row {rows[y.argmin()]} is none of the classes {listed(classes)};"
            " correct it, or name the columns with `predicted`, in the order of the classes"
        )
    values = numbers_in(predicted, labelled)
    are_logits = target.labels and loss and loss.takes == "logits"
    if target.labels and not are_logits:
        PROBABILITIES.require(values, "the predictions")
    values = values if len(predicted) > 1 else values[:, 0]
    return Scored(values, _seen(target, y), rows, "logits" if are_logits else "values")


def _seen(target: Target, y: Array) -> TargetValues:
    """With no model, the baseline and the positive class follow from the rows that are scored."""
    return TargetValues(target.having_seen(y), y)


def _tables(path: str, data: str | None, options: Evaluating) -> tuple[Table, Table]:
    """The table of predictions, and the one with the true values."""
    if options.interval is not None:
        raise InputError("`interval` needs a model, and not predictions made elsewhere")
    if not options.target or Path(path).suffix == ".downslope":
        raise InputError(
            "give MODEL and DATA, or a table of predictions with `target` and `predicted`"
        )
    reading, task = options.read_options(), options.task
    truths = read_table(data or path, reading, target=options.target, task=task, every_row=True)
    table = read_table(path, reading, every_row=True) if data else truths
    if len(truths.columns) != len(table.columns):
        raise InputError(
            f"{path} has {len(table.columns):,} rows, but {data} has {len(truths.columns):,}; they"
            " must match row for row"
        )
    return table, truths


def _written_by_predict(present: list[str]) -> tuple[list[str], list[str]]:
    """The columns of the latest `predict`, and the classes that they are named for.

    They follow all that it copied from its input, which may be the columns of an earlier one.
    """
    starts = [at for at, name in enumerate(present) if _REPEAT.sub("", name) == PREDICTION]
    start = starts[-1] if starts else 0
    copied, own = present[:start], [n for n in present[start:] if n.startswith(PROBABILITY)]
    if len(own) > 1:
        stems = [stem if (stem := _REPEAT.sub("", name)) in copied else name for name in own]
        return own, [_APOSTROPHE.sub("", stem.removeprefix(PROBABILITY)) for stem in stems]
    if not own and (PREDICTION not in present or f"{PREDICTION}_1" in present):
        raise InputError(f"name the predictions with `predicted`: {listed(present)}")
    return own or [present[start]], []


def _as_written(column: Column) -> Coded:
    """A column's text, in which "NA" and "1.10" may be labels."""
    cells = column.cells.coded
    texts = [_APOSTROPHE.sub("", str(as_text(cell)).strip()) for cell in cells.distinct]
    return Coded(cells.codes, texts)


def _classes_in(column: Column, labels: list[str]) -> Array:
    """Each row's place among the `labels`, or -1."""
    written = _as_written(column)
    return written.spread(class_positions(written.distinct, labels), -1, np.int64)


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
    labels, named = truth.labels().distinct, [_CLASS_PREFIX.sub("", name) for name in columns]
    for spelled in (columns, named, [_REPEAT.sub("", name) for name in named]):
        if -1 not in class_positions(labels, spelled):
            return Target.of_labels(truth.name, spelled)
    target = Target.of_labels(truth.name, [str(index) for index in range(len(columns))])
    if len(labels) == len(columns):
        target = Target.of_classes(truth.name, truth.spellings())
    # Columns numbered from 1 may stand for classes from 0, but p_dog is never for cats.
    places = class_positions([name * (not name.isdigit()) for name in named], target.labels)
    is_misnamed = any(place not in (-1, at) for at, place in enumerate(places))
    if is_misnamed or -1 in class_positions(labels, target.labels):
        raise InputError(
            f"cannot match the columns {listed(columns)} to the classes {listed(labels)}; name each"
            f" like {PROBABILITY}{labels[0]}"
        )
    transcript.note(f"took the columns to be, in order, the classes {listed(target.labels)}")
    return target


def _with_predicted_labels(truth: Column, predicted: Column) -> Target:
    """The true labels, and any that are predicted but never true."""
    labels, guesses = truth.labels().distinct, _as_written(predicted).distinct
    new = [g for g, at in zip(guesses, class_positions(guesses, labels), strict=True) if at < 0]
    if len(new) > _MOST_NEW_LABELS:
        raise InputError(f"{predicted.name!r} does not hold the target's labels; set `task`")
    return Target.of_labels(truth.name, labels + list(dict.fromkeys(new)))
