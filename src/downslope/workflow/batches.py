"""Typed rows, beside the columns that hold their true values or beside those values."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from downslope._checks import Array, InputError, require_finite
from downslope.data.columns.typed import Column, Table, filled
from downslope.data.images.encoding import Images
from downslope.data.targets import Target, TargetValues


@dataclass(frozen=True, eq=False)
class Batch:
    """Rows to learn from or to be scored on. Index them as an array's rows."""

    X: Any  # `TypedColumns`, `Images` or a matrix
    y: TargetValues
    row_numbers: Array
    unlabelled: Array = field(default_factory=lambda: np.empty(0, int))  # rows that were left out

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, rows: Array) -> "Batch":
        if rows.dtype == bool and rows.all():
            return self
        y = TargetValues(self.y.target, self.y.values[rows])
        return Batch(self.X[rows], y, self.row_numbers[rows])

    @property
    def plain_X(self) -> Any:
        """X, with images as the matrix of their pixels."""
        return self.X.pixels() if isinstance(self.X, Images) else self.X

    @staticmethod
    def joined(parts: Sequence["Batch"]) -> "Batch":
        if len(parts) == 1:
            return parts[0]
        join = np.concatenate if isinstance(parts[0].X, np.ndarray) else parts[0].X.joined
        return Batch(
            join([part.X for part in parts]),
            TargetValues(parts[0].y.target, np.concatenate([part.y.values for part in parts])),
            np.concatenate([part.row_numbers for part in parts]),
            np.concatenate([part.unlabelled for part in parts]),
        )


class Part(NamedTuple):
    """Some rows as a source gives them."""

    X: Any
    truth: list[Column]  # none if no target was asked for; several for several outputs
    row_numbers: Array
    table: Table | None = None  # that they came from

    def labelled(self, target: Target) -> Batch:
        """The rows that have a true value."""
        if isinstance(self.X, np.ndarray):
            require_finite(self.X, "X")
        kept = np.all([filled(column.values) for column in self.truth], axis=0)
        if len(self.truth) == 1:
            values = target.encode(self.truth[0])
        elif target.kind == "classes":
            raise InputError(f"classes need one label for each row, not {len(self.truth)}")
        else:
            values = numbers_in(self.truth, kept)
        X, numbers = self.X if kept.all() else self.X[kept], self.row_numbers
        return Batch(X, TargetValues(target, values), numbers[kept], numbers[~kept])


def numbers_in(columns: Sequence[Column], rows: Array) -> Array:
    """The columns side by side. `rows` is a mask of rows in which none has a gap."""
    return np.column_stack([Target(c.name).encode(c)[rows[filled(c.values)]] for c in columns])


def unlabelled_note(row_numbers: Array, fault: str = "no target") -> list[str]:
    if not (count := len(row_numbers)):
        return []
    first = ", ".join(map(str, row_numbers[:3])) + "…" * (count > 3)
    rows = "rows" if count > 1 else "row"
    return [f"left out {count:,} {rows} with {fault} ({rows} {first})"]
