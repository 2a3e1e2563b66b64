"""`downslope predict`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import polars as pl

from downslope._checks import InputError
from downslope.cli.answers import Answers
from downslope.cli.arguments import Predict
from downslope.cli.destinations import require_writable
from downslope.cli.models import picture_parts, saved_model, shaped_for, tables_for
from downslope.cli.terminal import in_option_names, warn
from downslope.cli.writers import require_known_format, write_table
from downslope.data.arrays import holds_arrays, read_arrays
from downslope.data.images.folders import as_text, find_pictures, holds_pictures
from downslope.data.names import distinct_names
from downslope.data.notes import Notes
from downslope.estimators.model import Model


def predict(command: Predict) -> None:
    output = None if command.output == Path("-") else command.output
    require_known_format(output)
    require_writable({"--output": output}, [command.model, command.data, *(command.more or ())])
    notes = Notes()
    with notes.gathering():
        write_table(_predictions(saved_model(command.model), command, notes), output)
    for sentence in notes.sentences():
        warn(f"note: {in_option_names(sentence)}")


def _predictions(model: Model, command: Predict, notes: Notes) -> Iterator[pl.DataFrame]:
    answers = Answers(model, command)
    step = answers.rows_at_once
    for X, raw in _inputs(model, command, notes):
        for start in range(0, len(X), step):
            columns = answers.columns(X[start : start + step])
            if raw is not None:
                columns = [*raw[start : start + step], *columns]
            names = distinct_names([column.name for column in columns])
            yield pl.DataFrame(dict(zip(names, columns, strict=True)))


def _inputs(
    model: Model, command: Predict, notes: Notes
) -> Iterator[tuple[Any, pl.DataFrame | None]]:
    """The rows in parts, each with the columns that go before its predictions."""
    if command.more or holds_pictures(command.data):
        yield from _pictures(model, [command.data, *(command.more or ())], notes)
        return
    if holds_arrays(command.data):
        if command.keep_columns:
            raise InputError(f"--keep-columns is for tables, but {command.data} holds arrays")
        arrays = read_arrays(command.data)
        if arrays.X_test is not None:
            notes.add(f"predicted the {len(arrays.X_test):,} test examples")
        yield shaped_for(model, arrays), None
        return
    for table in tables_for(model, command.data, command.read_options()):
        yield model.encoder.typed(table), table.raw if command.keep_columns else None
    for sentence in table.notes:
        notes.add(sentence)


def _pictures(model: Model, paths: list[str], notes: Notes) -> Iterator[tuple[Any, pl.DataFrame]]:
    files = []
    for path in paths:
        if not holds_pictures(path):
            raise InputError(f"{path} is no picture or folder; only those may be given together")
        found, left_out = find_pictures(path)
        files += found
        for sentence in left_out:
            notes.add(f"{as_text(path)}: {sentence}")
    for part, images in picture_parts(model, files):
        yield images, pl.DataFrame({"file": [as_text(file) for file in files[part]]})
