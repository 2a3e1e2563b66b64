"""Predict every row of a file, or every picture."""

from collections.abc import Iterator, Sequence

import polars as pl

from downslope._checks import InputError
from downslope.data.notes import Notes
from downslope.estimators.bare import model_around
from downslope.estimators.files import open_model
from downslope.estimators.model import Model
from downslope.workflow.answers import Answers, file_column, frame_of
from downslope.workflow.options import Predicting
from downslope.workflow.sources import ArraySource, open_unlabelled

_CELLS = 1 << 22  # of outputs and contributions that are worked out at once


def predictions(
    model_path: str, paths: Sequence[str], options: Predicting, notes: Notes
) -> Iterator[pl.DataFrame]:
    """The table that `downslope predict` writes, a part at a time."""
    opened = open_model(model_path)
    model = opened if isinstance(opened, Model) else model_around(opened, "several")
    answers, source = Answers(model, options), open_unlabelled(paths, options.read_options())
    if options.keep_columns and isinstance(source, ArraySource):
        raise InputError(f"`keep_columns` is for tables, but {source.name} holds arrays")
    if isinstance(source.test, ArraySource):
        notes.add(f"predicted the {len(source.test.X):,} test examples")
    width = model.n_outputs + (model.encoder.n_features if options.explain else 0)
    step = max(1, _CELLS // width)
    for X, _, row_numbers, table in source.for_scoring().parts(model.encoder, None):
        for rows in (slice(start, start + step) for start in range(0, len(X), step)):
            kept = list(table.raw[rows]) if table and options.keep_columns else []
            files = file_column(source.files, row_numbers[rows])
            yield frame_of(files + kept + answers.columns(X[rows]))
    for sentence in source.notes:
        notes.add(sentence)
