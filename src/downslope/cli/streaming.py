"""Train on a Parquet file that is never in memory all at once."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from downslope._checks import Array
from downslope.cli.arguments import Train
from downslope.cli.examples import Examples, unlabelled_note
from downslope.cli.problems import (
    Problem,
    declared,
    labelled,
    read_test,
    understood,
    warn_of_giveaways,
)
from downslope.cli.targets import Target, distinct_labels, learn_target
from downslope.cli.terminal import Account
from downslope.data.parquet import ParquetFile
from downslope.data.streams import about
from downslope.data.tables import ParquetTable, Table, is_parquet, read_batches

LARGE_CELLS = 30_000_000
_SAMPLE_CELLS = 2_000_000
_TEST_CELLS = 4_000_000


@dataclass(kw_only=True)
class StreamedProblem(Problem):
    """`training` is only a sample. The test rows are few enough to keep."""

    command: Train
    held: Array  # the sorted numbers of the rows that are held out of the file
    training_rows: int = 0
    total: Any = 0  # of the training targets: a count for each class, or a sum

    def batches(self) -> Iterator[tuple[Examples, Array]]:
        assert self.table is not None
        options = self.command.read_options()
        for table in read_batches(self.command.data, options, schema=self.table.schema):
            yield labelled(table, self.target)

    def is_held(self, rows: Examples) -> Array:
        return np.isin(rows.row_numbers, self.held, kind="table")

    def survey(self, account: Account) -> None:
        """Read every row once, so that a bad cell stops the run before any training."""
        tests, gaps, classes = [], [], len(self.target.labels)
        for rows, unlabelled in self.batches():
            held = self.is_held(rows)
            y = rows.y[~held]
            self.training_rows += len(y)
            self.total += np.bincount(y, minlength=classes) if classes else y.sum()
            tests.append(rows.take(held))
            gaps.append(unlabelled)
        account.note(*unlabelled_note(np.concatenate(gaps)))
        account.record["rows_without_target"] = sum(map(len, gaps))
        if any(len(rows.y) for rows in tests):
            self.test = Examples.joined(tests)
        self.training = self.training.take(~self.is_held(self.training))

    def fit(self, estimator: Any, *, with_test: bool = False) -> None:
        def pairs() -> Iterator[tuple[Any, Array]]:
            for rows, _ in self.batches():
                yield rows.take(~self.is_held(rows))[:2]
            if with_test and self.test:
                yield self.test[:2]

        training, test = self.sizes()
        estimator.fit_stream(
            pairs(),
            rows=training + test * with_test,
            sample=(declared(self.training.X), self.training.y),
            classes=np.arange(len(self.target.labels)) if self.target.labels else None,
        )

    def sizes(self) -> tuple[int, int]:
        return self.training_rows, super().sizes()[1]

    def trivial_prediction(self) -> Array:
        return np.asarray(self.total / self.training_rows)


def should_stream(command: Train) -> bool:
    if command.stream and command.cv:
        raise ValueError("--cv needs the rows in memory; leave out --cv or --stream")
    if not is_parquet(command.data):
        if command.stream:
            raise ValueError(f"--stream needs a Parquet file, which {command.data} is not")
        return False
    if command.stream is not None or command.cv:
        return bool(command.stream)
    return math.prod(_shape(command.data)) > LARGE_CELLS


def _shape(path: str) -> tuple[int, int]:
    with about(path):
        file = ParquetFile(Path(path))
    return file.rows, len(file.names)


def streamed_problem(command: Train, account: Account) -> Problem:
    rows, width = _shape(command.data)
    sample = ParquetTable(
        command.data,
        command.read_options(),
        target=command.target,
        sample_rows=max(1000, _SAMPLE_CELLS // width),
    ).sample
    table = understood(sample, command, account)
    target = learn_target(table.frame[str(table.schema.target)], command.task, table)
    if target.labels:
        target = _with_every_class(table, command)
    examples = labelled(table, target)[0]
    warn_of_giveaways(examples, target, account)
    test = read_test(command, table, target, account)
    count = 0 if test else min(round(rows * command.test_fraction), max(1000, _TEST_CELLS // width))
    held = np.sort(np.random.default_rng(command.seed).choice(rows, count, replace=False)) + 1
    problem = StreamedProblem(target, examples, test, table, command=command, held=held)
    problem.survey(account)
    account.note("the file is streamed, and shuffled through the temporary folder")
    return problem


def _with_every_class(sample: Table, command: Train) -> Target:
    """A rare class may be missing from the sample."""
    name = str(sample.schema.target)
    schema = sample.schema.without(sample.schema.kinds.keys() - {name})
    options = replace(command.read_options(), numeric=())
    spellings: dict[Any, str] = {}
    for table in read_batches(command.data, options, schema=schema):
        spellings = dict(zip(*distinct_labels(table), strict=True)) | spellings
    values = pl.Series(name, list(spellings), sample.frame[name].dtype)
    return Target.of_classes(values, list(spellings.values()))
