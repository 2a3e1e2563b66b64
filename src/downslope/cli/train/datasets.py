"""Read the data for `train`, say what was understood, and hold out the rows to score on."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from downslope._checks import Array, InputError
from downslope.cli.arguments import Train
from downslope.cli.examples import LabelledRows, array_rows, labels_of, table_rows, unlabelled_note
from downslope.cli.terminal import Transcript
from downslope.data.arrays import Arrays, holds_arrays, read_arrays
from downslope.data.images.encoding import ImageEncoder, Images
from downslope.data.names import listed, name_key
from downslope.data.tables import ReadOptions, Schema, Table, read_table
from downslope.data.targets import Target, TargetValues, array_column
from downslope.evaluation.leaks import leak_warnings
from downslope.evaluation.scores.metrics import trivial_prediction
from downslope.evaluation.scores.thresholds import positive_class
from downslope.evaluation.splitting.ties import SplitRule, SplitSummary, held_out

OWN_TEST = SplitSummary("given", None, "the test rows that were given")
NO_TEST = SplitSummary("none", None, "none: the scores are of the training rows")


@dataclass
class TrainingData:
    target: Target
    training: LabelledRows
    test: LabelledRows | None
    split: SplitSummary = NO_TEST
    rule: SplitRule = field(default_factory=SplitRule)
    item_shape: tuple[int, ...] = ()
    encoder: ImageEncoder | None = None  # which made the rows, if they are images
    files: Sequence[str] = ()  # the picture behind each row number of the scored rows

    def fit(self, estimator: Any, *, with_test: bool = False) -> None:
        rows = self.everything() if with_test else self.training
        estimator.fit(
            Images(self.encoder, rows.X) if self.encoder else rows.X,
            TargetValues(self.target, rows.y),
            **self.rule.fit_arguments(rows.X),
        )

    @property
    def has_own_test(self) -> bool:
        return self.split == OWN_TEST

    @property
    def positive(self) -> int | None:
        return positive_class(self.target.labels, self.trivial_prediction())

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
        command.data, read_options(command), target=command.target, task=command.task
    )
    rule = asked_rule(table, command, transcript)
    target = Target.learn(table.column(), command.task)
    target = replace(target, column=next(f for f in table.schema.fields if f.name == target.name))
    rows, unlabelled = labelled(table, target, rule)
    transcript.note(*unlabelled_note(unlabelled))
    transcript.record["rows_without_target"] = len(unlabelled)
    rule = checked_rule(rows, target, rule, transcript)
    test = read_test(command, rows.X.schema, target, rule, transcript)
    return _split(rows, test, target, rule, command)


def read_options(command: Train) -> ReadOptions:
    """A column that splits the rows is read, even if it is dropped from the inputs."""
    options = command.read_options()
    splitting = {name_key(name) for name in (command.group, command.time) if name}
    return replace(options, drop=[name for name in options.drop if name_key(name) not in splitting])


def labelled(table: Table, target: Target, rule: SplitRule) -> tuple[LabelledRows, Array]:
    return table_rows(rule.inputs(table.columns), table.column(), target)


def asked_rule(table: Table, command: Train, transcript: Transcript) -> SplitRule:
    """Say what was understood of a table, and return how the options would split it."""
    schema = table.schema
    if schema.target is None:
        raise InputError(f"say which column to predict with --target: {listed([*schema.kinds])}")
    if len(schema.fields) < 2:
        raise InputError(f"there is no column besides {schema.target!r} to predict it from")
    transcript.say("Data", f"{command.data}: {_format(schema)}", encoding=schema.encoding)
    spared = set(command.read_options().drop) - set(read_options(command).drop)
    rule = SplitRule.asked(table.columns, command.group, command.time, sorted(spared))
    kinds = {f.name: f.kind for f in rule.inputs(table.columns).schema.features}
    identifiers = list(schema.identifiers)
    transcript.record |= {"columns": kinds, "identifiers": identifiers}
    for kind in dict.fromkeys(kinds.values()):
        transcript.say(kind.capitalize(), listed([name for name in kinds if kinds[name] == kind]))
    if identifiers:
        transcript.note(
            f"left out as identifiers: {listed(identifiers)} (--numeric or --categorical keeps one)"
        )
    transcript.note(*table.notes)
    return rule


def _format(schema: Schema) -> str:
    parts = {
        "encoding": schema.encoding,
        "separator": schema.separator and repr(schema.separator),
        "decimal": "comma" if schema.decimal == "," else None,
        "sheet": schema.sheet,
    }
    return ", ".join([schema.format, *(f"{name} {part}" for name, part in parts.items() if part)])


def checked_rule(
    rows: LabelledRows, target: Target, rule: SplitRule, transcript: Transcript
) -> SplitRule:
    """Warn of leaks, and let the data complete the rule."""
    rule = rule.completed(rows.X, rows.y, bool(target.labels))
    for sentence in leak_warnings(rows.X, rows.y, len(target.labels), rule.time):
        transcript.warning(sentence)
    return rule


def read_test(
    command: Train, schema: Schema, target: Target, rule: SplitRule, transcript: Transcript
) -> LabelledRows | None:
    if command.test is None:
        return None
    rule = rule if command.refit else SplitRule()  # Only training needs the rule's columns.
    schema = schema.without(set(schema.identifiers) - set(rule.columns))
    table = read_table(command.test, read_options(command), schema=schema)
    rows, unlabelled = labelled(table, target, rule)
    if not len(rows.y):
        raise InputError(f"{command.test}: the target {target.name!r} is empty in every row")
    for note in table.notes + unlabelled_note(unlabelled):
        transcript.note(f"{command.test}: {note}")
    return rows


def array_dataset(
    arrays: Arrays, command: Train, transcript: Transcript, kind: str = "arrays"
) -> TrainingData:
    if command.drop:
        raise InputError(f"--drop is for tables, but {command.data} holds arrays")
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
            raise InputError(f"{source} has {test[0].shape[1]} values in each row, not {shape}")
        held = array_rows(test[0], labels_of(test[1], source), target)
    rule = SplitRule.asked(arrays.X, command.group, command.time)
    dataset = _split(array_rows(arrays.X, y, target), held, target, rule, command)
    return replace(dataset, item_shape=arrays.item_shape)


def _split(
    rows: LabelledRows, test: LabelledRows | None, target: Target, rule: SplitRule, command: Train
) -> TrainingData:
    if test or not command.test_fraction:
        return TrainingData(target, rows, test, OWN_TEST if test else NO_TEST, rule)
    ties = rule.ties(rows.X, rows.y)
    fold = held_out(rows.y, bool(target.labels), ties, command.test_fraction, command.seed)
    training, test = rows.at(fold.training), rows.at(fold.held)
    return TrainingData(target, training, test, rule.described(test.X, ties), rule)
