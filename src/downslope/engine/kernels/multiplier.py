"""How operations call the matrix product."""

from typing import Any, NamedTuple

import numpy as np

from downslope._checks import Array
from downslope._compiled.calls import call
from downslope._compiled.policy import part
from downslope._compiled.prefetch import BOTTOM
from downslope.engine.buffers import Buffer, Space
from downslope.engine.graph import Graph
from downslope.engine.kernels.tiles import tile_kernel
from downslope.engine.kernels.zeros import COLUMN_NUMBER, GROUP, lister
from downslope.engine.panels import Panels, panel_of

# A smaller product would not repay a search for zeros.
_FEWEST_TERMS, _FEWEST_COLUMNS, _FEWEST_PRODUCTS = 16, 32, 1 << 18


class Multiplier(NamedTuple):
    """The tiles' kernel, and what makes plain products faster without changing them."""

    kernel: Any
    lists: Any  # of the columns that are not zero, for the left factor's first groups of rows
    upcoming: Any  # a stack of addresses, whose waits for memory the arithmetic hides


def multiplier(
    graph: Graph, form: type | None = None, upcoming: Buffer | None = None
) -> Multiplier:
    """For plain matrices, a `Gathered` left one or a `Scattered` result."""
    upcoming = upcoming or graph.array((BOTTOM,), Space.CONSTANTS, np.int64)
    return Multiplier(tile_kernel(graph.dtype, form), graph.nothing(2, COLUMN_NUMBER), upcoming)


@part
def multiply(
    by: Multiplier, left: Any, panel: Array, result: Any, width: int, mode: int, other: Any
) -> None:
    """Multiply `left`, which may be transposed, by the first `width` columns of a panel.

    By `mode`, the product goes into `result` alone, plus `other` or times `other`; gathered and
    scattered products always add. A table may list more rows than are used. Rows are written up to
    the next whole vector.
    """
    call(by.kernel, left, panel, result, width, mode, other, by.lists, by.upcoming)


@part
def multiply_by_panels(
    by: Multiplier, left: Any, right: Panels, result: Array, mode: int, other: Array
) -> None:
    for index in range(right.number):
        column, width, top, start = panel_of(right, index)
        panel = right.data[top:, start:]
        multiply(by, left, panel, result[:, column:], width, mode, other[:, column:])


@part
def multiply_into_panels(by: Multiplier, left: Any, right: Array, sums: Panels, mode: int) -> None:
    for index in range(sums.number):
        column, width, top, start = panel_of(sums, index)
        result = sums.data[top : top + sums.rows, start:]
        multiply(by, left, right[:, column:], result, width, mode, result)


class ZeroFinder(NamedTuple):
    kernel: Any  # see `zeros.py`
    room: Any  # for the lists; empty if they would not pay


def zero_finder(graph: Graph, rows: int, terms: int, columns: int) -> ZeroFinder:
    """For left factors of up to `rows` × `terms`, in products with so many `columns`."""
    pays = _FEWEST_TERMS <= terms < np.iinfo(COLUMN_NUMBER).max and columns >= _FEWEST_COLUMNS
    pays = pays and rows * terms * columns >= _FEWEST_PRODUCTS
    shape = rows // GROUP * pays, 1 + terms
    room = graph.array(shape, Space.PRIVATE, COLUMN_NUMBER, reusable=True)
    return ZeroFinder(lister(graph.dtype), room)


@part
def skipping_zeros(by: Multiplier, finder: ZeroFinder, left: Array) -> Multiplier:
    """A multiplier for this `left` factor alone."""
    groups = call(finder.kernel, left, finder.room) if len(finder.room) else 0
    return Multiplier(by.kernel, finder.room[:groups], by.upcoming)
