"""Take encoded rows apart by row and by original column, and put them together again."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from downslope._checks import Array
from downslope.data.encoding import Encoder
from downslope.data.encoding.matrices import Indicators, take_rows
from downslope.network.rows import Rows

Sparse: TypeAlias = tuple[Array, Array, Array, int]


class ColumnOwners(NamedTuple):
    """The original column, of `count`, behind each dense input and each sparse slot."""

    numbers: Array
    slots: Array
    count: int  # type: ignore[assignment]

    @classmethod
    def of_matrix(cls, rows: Rows) -> "ColumnOwners":
        dense, sparse = rows.numbers.shape[1], rows.sparse_width
        return cls(np.arange(dense), np.arange(sparse), dense + sparse)

    @classmethod
    def of_table(cls, encoder: Encoder) -> "ColumnOwners":
        place = {name: index for index, name in enumerate(encoder.inputs)}
        numbers, slots = (
            np.array([place[f.name] for f in features], np.int64).repeat(
                [f.width for f in features]
            )
            for features in (encoder.numbers, encoder.categories)
        )
        return cls(numbers, slots, len(place))


def unpadded(slots: Array, values: Array, width: int) -> Sparse:
    present = values != 0
    return np.r_[0, present.sum(axis=1).cumsum()], slots[present], values[present], width


def taken(rows: Rows, chosen: Array) -> Rows:
    """A copy of some rows, numbered as in the whole."""
    sparse = rows.sparse and take_rows(Indicators(*rows.sparse), chosen)
    return Rows(rows.numbers.take(chosen, 0), sparse)


def stacked(parts: Sequence[Rows]) -> Rows:
    numbers = np.concatenate([part.numbers for part in parts])
    if not (sparse := [part.sparse for part in parts if part.sparse]):
        return Rows(numbers)
    starts, columns, values, widths = zip(*sparse, strict=True)
    ends = np.concatenate([np.diff(part) for part in starts]).cumsum()
    return Rows(
        numbers, (np.r_[0, ends], np.concatenate(columns), np.concatenate(values), widths[0])
    )
