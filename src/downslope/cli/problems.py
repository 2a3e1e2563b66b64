"""Read the data for `train`, say what was understood, and hold out the rows to score on."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from downslope._checks import Array
from downslope.cli import examples
from downslope.cli.arguments import Train
from downslope.cli.categories import as_in_training, near_twins
from downslope.cli.examples import Examples, array_examples, array_labels
from downslope.cli.leaks import giveaways
from downslope.cli.splits import held_out
from downslope.cli.targets import Target, learn_target
from downslope.cli.terminal import Account, listed
from downslope.data.arrays import Arrays, holds_arrays, read_arrays
from downslope.data.schema import Notes
from downslope.data.tables import Schema, Table, identifier_columns, read_table, resolve_column
from downslope.report.scores import trivial_prediction


@dataclass
class Problem:
    target: Target
    training: Examples
    test: Examples | None
    table: Table | None = None  # with the schema of the columns in use
    item_shape: tuple[int, ...] = ()
    has_own_test: bool = False

    def fit(self, estimator: Any, *, with_test: bool = False) -> None:
        rows = self.everything() if with_test else self.training
        estimator.fit(declared(rows.X), rows.y)

    def everything(self) -> Examples:
        return Examples.joined([self.training, self.test]) if self.test else self.training

    def scored_rows(self) -> Examples:
        return self.test or self.training

    def sizes(self) -> tuple[int, int]:
        """How many rows there are to train on, and to score on."""
        return len(self.training.y), len(self.test.y) if self.test else 0

    def trivial_prediction(self) -> Array:
        return trivial_prediction(self.training.y, len(self.target.labels))


def declared(X: Any) -> Any:
    """Text was read as categories, and the estimator must not take it for anything else."""
    return X.cast({pl.String: pl.Categorical}) if isinstance(X, pl.DataFrame) else X


def read_problem(command: Train, account: Account) -> Problem:
    if holds_arrays(command.data):
        return array_problem(read_arrays(command.data, command.target), command, account)
    table = read_table(command.data, command.read_options(), target=command.target)
    table = understood(table, command, account)
    target = learn_target(table.frame[str(table.schema.target)], command.task, table)
    rows, unlabelled = labelled(table, target)
    account.note(*examples.unlabelled_note(unlabelled))
    account.record["rows_without_target"] = len(unlabelled)
    warn_of_giveaways(rows, target, account)
    test = read_test(command, table, target, account)
    return Problem(target, *_split(rows, test, target, command), table, has_own_test=bool(test))


def labelled(table: Table, target: Target) -> tuple[Examples, Array]:
    kinds = table.schema.without([target.name]).kinds
    booleans = [name for name, kind in kinds.items() if kind == "boolean"]
    return examples.table_examples(table, examples.features(table, [*kinds], booleans), target)


def understood(table: Table, command: Train, account: Account) -> Table:
    """Describe a table, and return it with its identifiers left out."""
    schema, options = table.schema, command.read_options()
    if schema.target is None:
        raise ValueError(f"say which column to predict with --target: {listed([*schema.kinds])}")
    if len(schema.fields) < 2:
        raise ValueError(f"there is no column besides {schema.target!r} to predict it from")
    account.say("Data", f"{command.data}: {_format(schema)}", encoding=schema.encoding)
    named = {
        resolve_column(name, table.raw.columns) for name in (*options.numeric, *options.categorical)
    }
    identifiers = [n for n in identifier_columns(table.frame, schema.target) if n not in named]
    schema = schema.without(identifiers)
    kinds = schema.without([str(schema.target)]).kinds
    account.record |= {"columns": kinds, "identifiers": identifiers}
    for kind in dict.fromkeys(kinds.values()):
        account.say(kind.capitalize(), listed([name for name in kinds if kinds[name] == kind]))
    if identifiers:
        account.note(
            f"left out as identifiers: {listed(identifiers)} (--numeric or --categorical keeps one)"
        )
    account.note(*table.notes, *near_twins(table.frame.drop(identifiers)))
    return replace(table, schema=schema)


def _format(schema: Schema) -> str:
    parts = {
        "encoding": schema.encoding,
        "separator": schema.separator and repr(schema.separator),
        "decimal": "comma" if schema.decimal == "," else None,
        "sheet": schema.sheet,
    }
    return ", ".join([schema.format, *(f"{name} {part}" for name, part in parts.items() if part)])


def warn_of_giveaways(rows: Examples, target: Target, account: Account) -> None:
    for name in giveaways(rows.X, rows.y, len(target.labels)):
        account.warning(
            f"{name!r} alone gives the target away; if it will not be known when you predict,"
            " leave it out with --drop"
        )


def read_test(command: Train, training: Table, target: Target, account: Account) -> Examples | None:
    if command.test is None:
        return None
    table = read_table(command.test, command.read_options(), schema=training.schema)
    kinds, notes = table.schema.without([target.name]).kinds, Notes()
    texts = [name for name, kind in kinds.items() if kind == "category"]
    known = {name: training.frame[name].drop_nulls().unique().to_list() for name in texts}
    frame = as_in_training(table.frame, known, table.row_numbers, notes)
    rows, unlabelled = labelled(replace(table, frame=frame), target)
    if not len(rows.y):
        raise ValueError(f"{command.test}: the target {target.name!r} is empty in every row")
    for note in table.notes + notes.sentences() + examples.unlabelled_note(unlabelled):
        account.note(f"{command.test}: {note}")
    return rows


def array_problem(arrays: Arrays, command: Train, account: Account) -> Problem:
    if command.drop:
        raise ValueError(f"--drop is for tables, but {command.data} holds arrays")
    y = array_labels(arrays.y, command.data)
    name = command.target or "y"
    target = Target(name)
    if y.ndim == 1:
        # Images are nearly always labelled by class, however many classes there are.
        pictured = len(arrays.item_shape) > 1 and y.dtype.kind in "iu" and np.ptp(y) < len(y) / 5
        target = learn_target(
            pl.Series(name, y), command.task or ("classification" if pictured else None)
        )
    shape = "×".join(map(str, arrays.item_shape or (1,)))
    account.say("Data", f"{command.data}: arrays, {shape} values in each row")
    test, source = (arrays.X_test, arrays.y_test), command.test or command.data
    if command.test:
        test = examples.scoring_arrays(read_arrays(command.test, command.target))
    held = None
    if test[0] is not None:
        if test[0].shape[1] != arrays.X.shape[1]:
            raise ValueError(f"{source} has {test[0].shape[1]} values in each row, not {shape}")
        held = array_examples(test[0], array_labels(test[1], source), target)
    parts = _split(array_examples(arrays.X, y, target), held, target, command)
    return Problem(target, *parts, item_shape=arrays.item_shape, has_own_test=bool(held))


def _split(
    rows: Examples, test: Examples | None, target: Target, command: Train
) -> tuple[Examples, Examples | None]:
    if test or not command.test_fraction:
        return rows, test
    held = held_out(rows.y, bool(target.labels), command.test_fraction, command.seed)
    if not held.any():
        raise ValueError(
            f"{len(held)} rows are too few to hold any out; give --test FILE, or --test-fraction 0"
            " to score on the training rows"
        )
    return rows.take(~held), rows.take(held)
