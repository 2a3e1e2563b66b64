"""Train on a Parquet file that is never in memory all at once."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from downslope._checks import Array, InputError
from downslope.cli.arguments import Train
from downslope.cli.examples import LabelledRows, unlabelled_note
from downslope.cli.terminal import Transcript
from downslope.cli.train.datasets import (
    OWN_TEST,
    TrainingData,
    asked_rule,
    checked_rule,
    labelled,
    read_options,
    read_test,
)
from downslope.data.files.parquet import ParquetFile
from downslope.data.files.streams import about
from downslope.data.tables import ParquetTable, Schema, is_parquet, read_batches
from downslope.data.targets import Target, TargetValues
from downslope.evaluation.splitting.folds import StreamSplitter

LARGE_CELLS = 30_000_000
_SAMPLE_CELLS = 2_000_000
_TEST_CELLS = 4_000_000
_FEWEST_ROWS = 1000  # of the sample and of the test rows, however wide the table is


@dataclass(kw_only=True)
class StreamedData(TrainingData):
    """`training` is only a sample. The test rows are few enough to keep."""

    command: Train
    schema: Schema
    fold: StreamSplitter
    training_rows: int = 0
    total: Any = 0  # of the training targets: a count for each class, or a sum

    def batches(self) -> Iterator[tuple[LabelledRows, Array]]:
        options = read_options(self.command)
        for table in read_batches(self.command.data, options, schema=self.schema):
            yield labelled(table, self.target, self.rule)

    def is_held(self, rows: LabelledRows) -> Array:
        return self.fold.holds(rows.X, rows.row_numbers, self.rule.ties(rows.X))

    def survey(self, transcript: Transcript) -> None:
        """Read every row once, so that a bad cell stops the run before any training."""
        tests, gaps, classes = [], [], len(self.target.labels)
        for rows, unlabelled in self.batches():
            held = self.is_held(rows)
            y = rows.y[~held]
            self.training_rows += len(y)
            self.total += np.bincount(y, minlength=classes) if classes else y.sum()
            tests.append(rows.take(held))
            gaps.append(unlabelled)
        transcript.note(*unlabelled_note(np.concatenate(gaps)))
        transcript.record["rows_without_target"] = sum(map(len, gaps))
        if any(len(rows.y) for rows in tests):
            self.test = LabelledRows.joined(tests)
        self.training = self.training.take(~self.is_held(self.training))

    def fit(self, estimator: Any, *, with_test: bool = False) -> None:
        def pair(rows: LabelledRows) -> tuple[Any, Any]:
            return rows.X, TargetValues(self.target, rows.y)

        def pairs() -> Iterator[tuple[Any, Any]]:
            for rows, _ in self.batches():
                yield pair(rows.take(~self.is_held(rows)))
            if with_test and self.test:
                yield pair(self.test)

        training, test = self.sizes()
        estimator.fit_stream(
            pairs(),
            rows=training + test * with_test,
            sample=pair(self.training),
            **self.rule.stream_arguments(),
        )

    def sizes(self) -> tuple[int, int]:
        return self.training_rows, super().sizes()[1]

    def trivial_prediction(self) -> Array:
        return np.asarray(self.total / self.training_rows)


def should_stream(command: Train) -> bool:
    if command.stream and command.cv:
        raise InputError("--cv needs the rows in memory; leave out --cv or --stream")
    if not is_parquet(command.data):
        if command.stream:
            raise InputError(f"--stream needs a Parquet file, which {command.data} is not")
        return False
    if command.stream is not None or command.cv:
        return bool(command.stream)
    return math.prod(_shape(command.data)) > LARGE_CELLS


def _shape(path: str) -> tuple[int, int]:
    with about(path):
        file = ParquetFile(Path(path))
    return file.rows, len(file.names)


def streamed_dataset(command: Train, transcript: Transcript) -> TrainingData:
    rows, width = _shape(command.data)
    table = ParquetTable(
        command.data,
        read_options(command),
        target=command.target,
        task=command.task,
        sample_rows=max(_FEWEST_ROWS, _SAMPLE_CELLS // width),
    ).sample
    rule = asked_rule(table, command, transcript)
    schema = table.schema.without(set(table.schema.identifiers) - set(rule.columns))
    target = Target.learn(table.column(), command.task)
    if target.labels:
        target = _with_every_class(schema, command)
    target = replace(target, column=next(f for f in schema.fields if f.name == target.name))
    examples = labelled(table, target, rule)[0]
    rule = checked_rule(examples, target, rule, transcript)
    test = read_test(command, examples.X.schema, target, rule, transcript)
    most_held = max(_FEWEST_ROWS, _TEST_CELLS // width)
    fraction = 0 if test else min(command.test_fraction, most_held / rows)
    ties = rule.ties(examples.X, examples.y)
    fold = StreamSplitter(ties, fraction, command.seed)
    dataset = StreamedData(
        target, examples, test, rule=rule, command=command, schema=schema, fold=fold
    )
    dataset.survey(transcript)
    if dataset.test:
        dataset.split = OWN_TEST if test else rule.described(dataset.test.X, ties)
    transcript.note("the file is streamed, and shuffled through the temporary folder")
    return dataset


def _with_every_class(schema: Schema, command: Train) -> Target:
    """A rare class may be missing from the sample."""
    name = str(schema.target)
    options = replace(read_options(command), numeric=())
    spellings: dict[object, str] = {}
    target_alone = schema.without(schema.kinds.keys() - {name})
    for table in read_batches(command.data, options, schema=target_alone):
        spellings = table.column().spellings() | spellings
    return Target.of_classes(name, spellings)
