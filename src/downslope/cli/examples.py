"""Tables and arrays as rows that a model can learn from or be scored on."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from downslope._checks import Array, InputError, require_finite
from downslope.data.columns.typed import Column, TypedColumns, filled
from downslope.data.files.streams import about
from downslope.data.targets import Target, array_column, array_labels


class LabelledRows(NamedTuple):
    X: Any  # `TypedColumns` or a matrix
    y: Array  # class indices, or numbers
    row_numbers: Array

    def take(self, chosen: Array) -> "LabelledRows":
        """The rows where `chosen` is true."""
        return self if chosen.all() else self.at(chosen)

    def at(self, positions: Array) -> "LabelledRows":
        return LabelledRows(*(part[positions] for part in self))

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> "LabelledRows":
        X, y, row_numbers = zip(*parts, strict=True)
        stacked = TypedColumns.joined(X) if isinstance(X[0], TypedColumns) else np.concatenate(X)
        return LabelledRows(stacked, np.concatenate(y), np.concatenate(row_numbers))


def table_rows(X: TypedColumns, truth: Column, target: Target) -> tuple[LabelledRows, Array]:
    """The rows that have a target, and the numbers of those that have none."""
    kept = filled(truth.values)
    labelled = X if kept.all() else X[kept]
    return LabelledRows(labelled, target.encode(truth), labelled.row_numbers), X.row_numbers[~kept]


def unlabelled_note(row_numbers: Array) -> list[str]:
    if not (count := len(row_numbers)):
        return []
    first = ", ".join(map(str, row_numbers[:3])) + "…" * (count > 3)
    rows = "rows" if count > 1 else "row"
    return [f"left out {count:,} {rows} with no target ({rows} {first})"]


def labels_of(y: Array | None, source: str) -> Array:
    """The labels of an array file."""
    with about(source):
        if y is None:
            raise InputError("it has no labels; name their array y, or give --target")
        return array_labels(y)


def array_rows(X: Array, y: Array, target: Target) -> LabelledRows:
    require_finite(X, "X")
    if y.ndim == 1:
        y = target.encode(array_column(target.name, y))
    elif target.labels:
        raise InputError(
            f"classes need one label for each row, but the labels have shape {y.shape}"
        )
    return LabelledRows(X, y, np.arange(1, len(y) + 1))
