"""Matrices cut into strips of columns, each as wide as the product takes at once."""

from typing import Any, NamedTuple

import numpy as np

from downslope._compiled.deferred import native
from downslope._compiled.policy import part
from downslope.engine.buffers import Buffer, lanes_in


def widest_panel() -> int:
    """In vectors: a row's sums fit in the registers, and the terms that it visits in the cache."""
    return min(14, 512 // native.VECTOR_BYTES)


class Panels(NamedTuple):
    """The first `wide` panels have `width` columns, and the others a vector's `lanes` fewer."""

    data: Any
    rows: int
    columns: int
    number: int
    width: int
    wide: int
    lanes: int
    row_step: int  # from a panel to the one below it in `data`; 0 if they lie side by side

    def over(self, data: Buffer) -> "Panels":
        return self._replace(data=data)


class Panel(NamedTuple):
    column: int  # its first, in the matrix
    width: int
    top: int  # its corner in the matrix's `data`
    left: int


@part
def panel_of(matrix: Panels, index: int) -> Panel:
    column = index * matrix.width - max(0, index - matrix.wide) * matrix.lanes
    width = min(matrix.width - (index >= matrix.wide) * matrix.lanes, matrix.columns - column)
    return Panel(column, width, index * matrix.row_step, 0 if matrix.row_step else column)


def cut(rows: int, columns: int, dtype: np.dtype[Any]) -> Panels:
    """The fewest panels, as even as can be, since a narrow one is slow. They have no data yet."""
    lanes = lanes_in(dtype)
    vectors = max(1, -(-columns // lanes))
    number = -(-vectors // widest_panel())
    widest = -(-vectors // number)
    wide = vectors - number * (widest - 1)
    return Panels(None, rows, columns, number, widest * lanes, wide, lanes, 0)


def uncut(rows: int, columns: int) -> Panels:
    """One panel, for a matrix that no product reads."""
    return Panels(None, rows, columns, 1, columns, 1, 0, 0)


def side_by_side(data: Buffer, rows: int, columns: int) -> Panels:
    """An ordinary matrix as panels."""
    return cut(rows, columns, data.allocation.dtype).over(data)
