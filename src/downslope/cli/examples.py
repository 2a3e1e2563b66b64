"""Tables and arrays as rows that a model can learn from or be scored on."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl

from downslope._checks import Array, require_finite
from downslope.cli.targets import Target, distinct_labels, plain_labels
from downslope.data.arrays import Arrays
from downslope.data.tables import Table


class Examples(NamedTuple):
    X: Any  # a Polars frame or a matrix
    y: Array  # class indices, or numbers
    row_numbers: Array

    def take(self, chosen: Array) -> "Examples":
        """The rows where `chosen` is true."""
        if chosen.all():
            return self
        X = self.X.filter(chosen) if isinstance(self.X, pl.DataFrame) else self.X[chosen]
        return Examples(X, self.y[chosen], self.row_numbers[chosen])

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> "Examples":
        X, y, row_numbers = zip(*parts, strict=True)
        stacked = pl.concat(X) if isinstance(X[0], pl.DataFrame) else np.concatenate(X)
        return Examples(stacked, np.concatenate(y), np.concatenate(row_numbers))


def features(table: Table, names: Sequence[str], as_text: Sequence[str]) -> pl.DataFrame:
    """The model's columns. Those in `as_text` are booleans that it takes as categories."""
    frame = table.frame.select(pl.selectors.by_name(names))
    return frame.cast(dict.fromkeys(as_text, pl.String)) if as_text else frame


def table_examples(table: Table, X: Any, target: Target) -> tuple[Examples, Array]:
    """The rows that have a target, and the numbers of those that have none."""
    column = table.frame[str(table.schema.target)]
    row_numbers, values = table.row_numbers.to_numpy(), column.drop_nulls()
    y = target.codes(values, *distinct_labels(table)) if target.labels else target.numbers(values)
    if not column.null_count():
        return Examples(X, y, row_numbers), row_numbers[:0]
    kept = column.is_not_null().to_numpy()
    X = X.filter(kept) if isinstance(X, pl.DataFrame) else X[kept]
    return Examples(X, y, row_numbers[kept]), row_numbers[~kept]


def unlabelled_note(row_numbers: Array) -> list[str]:
    if not (count := len(row_numbers)):
        return []
    first = ", ".join(map(str, row_numbers[:3])) + "…" * (count > 3)
    rows = "rows" if count > 1 else "row"
    return [f"left out {count:,} {rows} with no target ({rows} {first})"]


def scoring_arrays(arrays: Arrays) -> tuple[Array, Array | None]:
    """The test examples of a set that has them, and otherwise all."""
    return (arrays.X, arrays.y) if arrays.X_test is None else (arrays.X_test, arrays.y_test)


def array_labels(y: Array | None, source: str) -> Array:
    """The labels of an array file, with one-hot rows as class indices."""
    if y is None:
        raise ValueError(f"{source} has no labels; name their array y, or give --target")
    if y.dtype.kind == "f":
        require_finite(y, f"the labels of {source}")
    if y.ndim == 2 and y.dtype.kind in "biuf" and np.isin(y, (0, 1)).all():
        if (y.sum(axis=1) != 1).any():
            raise ValueError(f"{source} has several labels in a row; use MLPClassifier in Python")
        y = np.asarray(y.argmax(axis=1))
    return y.astype(str) if y.dtype.kind == "S" else y


def array_examples(X: Array, y: Array, target: Target) -> Examples:
    if X.dtype.kind == "f":
        require_finite(X, "X")
    if y.ndim == 1:
        values = pl.Series(target.name, y)
        y = target.codes(values, *plain_labels(values)) if target.labels else target.numbers(values)
    elif target.labels:
        raise ValueError(
            f"classes need one label for each row, but the labels have shape {y.shape}"
        )
    return Examples(X, y, np.arange(1, len(y) + 1))
