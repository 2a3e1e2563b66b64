"""`downslope predict`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from downslope.cli.arguments import Predict
from downslope.cli.destinations import require_writable
from downslope.cli.examples import scoring_arrays
from downslope.cli.models import SavedModel, predicted_values
from downslope.cli.terminal import warn
from downslope.cli.writers import PREDICTION, PROBABILITY, require_known_format, write_table
from downslope.data.arrays import holds_arrays, read_arrays
from downslope.data.names import distinct_names

_OUTPUT_CELLS = 1 << 22


def predict(command: Predict) -> None:
    output = None if command.output == Path("-") else command.output
    require_known_format(output)
    require_writable({"--output": output}, [command.model, command.data])
    write_table(_predictions(SavedModel(command.model), command), output)


def _predictions(saved: SavedModel, command: Predict) -> Iterator[pl.DataFrame]:
    step = max(1, _OUTPUT_CELLS // saved.model.coding.outputs)
    for X, raw in _inputs(saved, command):
        for start in range(0, len(X), step):
            columns = _columns(saved, X[start : start + step], command.threads)
            if raw is not None and command.keep_columns:
                columns = [*raw[start : start + step], *columns]
            names = distinct_names([column.name for column in columns])
            yield pl.DataFrame(dict(zip(names, columns, strict=True)))


def _inputs(saved: SavedModel, command: Predict) -> Iterator[tuple[Any, pl.DataFrame | None]]:
    if holds_arrays(command.data):
        if command.keep_columns:
            raise ValueError(f"--keep-columns is for tables, but {command.data} holds arrays")
        arrays = read_arrays(command.data)
        if arrays.X_test is not None:
            warn(f"note: predicting the {len(arrays.X_test):,} test examples")
        yield scoring_arrays(arrays)[0], None
        return
    notes: list[str] = []
    for table in saved.batches(command.data, command.read_options(), None):
        notes = table.notes
        yield saved.features(table), table.raw
    for note in notes + saved.notes.sentences():
        warn(f"note: {note}")


def _columns(saved: SavedModel, X: Any, threads: int | None) -> list[pl.Series]:
    values = predicted_values(saved.model, X, threads)
    by_output, labels = values.reshape(len(values), -1).T, saved.target.labels
    if not labels:
        suffixes = [f"_{n + 1}" for n in range(len(by_output))] if len(by_output) > 1 else [""]
        return [pl.Series(PREDICTION + s, v) for s, v in zip(suffixes, by_output, strict=True)]
    probabilities = [
        pl.Series(PROBABILITY + label, column.astype(np.float32))
        for label, column in zip(labels, by_output, strict=True)
    ]
    if saved.model.coding.task == "multilabel":
        chosen = (by_output > 0.5).astype(np.int8)
        return [*map(pl.Series, (f"{PREDICTION}_{n}" for n in labels), chosen), *probabilities]
    return [pl.Series(PREDICTION, labels).gather(values.argmax(axis=1)), *probabilities]
