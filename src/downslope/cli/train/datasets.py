"""Read the data for `train`, say what was understood, and hold out the rows to score on."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from downslope._checks import Array
from downslope.cli.arguments import Train
from downslope.cli.examples import LabelledRows, array_rows, labels_of, table_rows, unlabelled_note
from downslope.cli.terminal import Transcript
from downslope.cli.train.leaks import giveaways
from downslope.cli.train.splits import held_out
from downslope.data.arrays import Arrays, holds_arrays, read_arrays
from downslope.data.images.encoding import ImageEncoder
from downslope.data.names import listed
from downslope.data.tables import Schema, Table, read_table
from downslope.data.targets import Target, array_column
from downslope.report.scores import trivial_prediction


@dataclass
class TrainingData:
    target: Target
    training: LabelledRows
    test: LabelledRows | None
    item_shape: tuple[int, ...] = ()
    has_own_test: bool = False
    encoder: ImageEncoder | None = None  # which made the rows, if they are images
    files: Sequence[str] = ()  # the picture behind each row number of the scored rows

    def fit(self, estimator: Any, *, with_test: bool = False) -> None:
        rows = self.everything() if with_test else self.training
        estimator.fit(rows.X, self.target.decode(rows.y))

    def everything(self) -> LabelledRows:
        return LabelledRows.joined([self.training, self.test]) if self.test else self.training

    def scored_rows(self) -> LabelledRows:
        return self.test or self.training

    def sizes(self) -> tuple[int, int]:
        """How many rows there are to train on, and to score on."""
        return len(self.training.y), len(self.test.y) if self.test else 0

    def trivial_prediction(self) -> Array:
        return trivial_prediction(self.training.y, len(self.target.labels))


def read_dataset(command: Train, transcript: Transcript) -> TrainingData:
    if holds_arrays(command.data):
        return array_dataset(read_arrays(command.data, command.target), command, transcript)
    table = read_table(
        command.data, command.read_options(), target=command.target, task=command.task
    )
    describe(table, command, transcript)
    target = Target.learn(table.column(), command.task)
    rows, unlabelled = labelled(table, target)
    transcript.note(*unlabelled_note(unlabelled))
    transcript.record["rows_without_target"] = len(unlabelled)
    warn_of_giveaways(rows, target, transcript)
    test = read_test(command, table.schema, target, transcript)
    return TrainingData(target, *_split(rows, test, target, command), has_own_test=bool(test))


def labelled(table: Table, target: Target) -> tuple[LabelledRows, Array]:
    return table_rows(table.columns.features(), table.column(), target)


def describe(table: Table, command: Train, transcript: Transcript) -> None:
    """Say what was understood of a table."""
    schema = table.schema
    if schema.target is None:
        raise ValueError(f"say which column to predict with --target: {listed([*schema.kinds])}")
    if len(schema.fields) < 2:
        raise ValueError(f"there is no column besides {schema.target!r} to predict it from")
    transcript.say("Data", f"{command.data}: {_format(schema)}", encoding=schema.encoding)
    kinds, identifiers = {f.name: f.kind for f in schema.features}, list(schema.identifiers)
    transcript.record |= {"columns": kinds, "identifiers": identifiers}
    for kind in dict.fromkeys(kinds.values()):
        transcript.say(kind.capitalize(), listed([name for name in kinds if kinds[name] == kind]))
    if identifiers:
        transcript.note(
            f"left out as identifiers: {listed(identifiers)} (--numeric or --categorical keeps one)"
        )
    transcript.note(*table.notes)


def _format(schema: Schema) -> str:
    parts = {
        "encoding": schema.encoding,
        "separator": schema.separator and repr(schema.separator),
        "decimal": "comma" if schema.decimal == "," else None,
        "sheet": schema.sheet,
    }
    return ", ".join([schema.format, *(f"{name} {part}" for name, part in parts.items() if part)])


def warn_of_giveaways(rows: LabelledRows, target: Target, transcript: Transcript) -> None:
    for name in giveaways(rows.X, rows.y, len(target.labels)):
        transcript.warning(
            f"{name!r} alone gives the target away; if it will not be known when you predict,"
            " leave it out with --drop"
        )


def read_test(
    command: Train, schema: Schema, target: Target, transcript: Transcript
) -> LabelledRows | None:
    if command.test is None:
        return None
    table = read_table(
        command.test, command.read_options(), schema=schema.without(schema.identifiers)
    )
    rows, unlabelled = labelled(table, target)
    if not len(rows.y):
        raise ValueError(f"{command.test}: the target {target.name!r} is empty in every row")
    for note in table.notes + unlabelled_note(unlabelled):
        transcript.note(f"{command.test}: {note}")
    return rows


def array_dataset(
    arrays: Arrays, command: Train, transcript: Transcript, kind: str = "arrays"
) -> TrainingData:
    if command.drop:
        raise ValueError(f"--drop is for tables, but {command.data} holds arrays")
    y = labels_of(arrays.y, command.data)
    name = command.target or "y"
    target = Target(name)
    if y.ndim == 1:
        learn = Target.of_images if len(arrays.item_shape) > 1 else Target.learn
        target = learn(array_column(name, y), command.task)
    shape = "×".join(map(str, arrays.item_shape or (1,)))
    transcript.say("Data", f"{command.data}: {kind}, {shape} values in each row")
    test, source = (arrays.X_test, arrays.y_test), command.test or command.data
    if command.test:
        test = read_arrays(command.test, command.target).for_scoring()
    held = None
    if test[0] is not None:
        if test[0].shape[1] != arrays.X.shape[1]:
            raise ValueError(f"{source} has {test[0].shape[1]} values in each row, not {shape}")
        held = array_rows(test[0], labels_of(test[1], source), target)
    parts = _split(array_rows(arrays.X, y, target), held, target, command)
    return TrainingData(target, *parts, item_shape=arrays.item_shape, has_own_test=bool(held))


def _split(
    rows: LabelledRows, test: LabelledRows | None, target: Target, command: Train
) -> tuple[LabelledRows, LabelledRows | None]:
    if test or not command.test_fraction:
        return rows, test
    held = held_out(rows.y, bool(target.labels), command.test_fraction, command.seed)
    if not held.any():
        raise ValueError(
            f"{len(held)} rows are too few to hold any out; give --test FILE, or --test-fraction 0"
            " to score on the training rows"
        )
    return rows.take(~held), rows.take(held)
