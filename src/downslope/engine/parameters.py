"""A layer's arrays in the engine: packed for the matrix product, each above its rule's state."""

import functools
import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from downslope._checks import Array
from downslope._compiled.deferred import numba, types
from downslope._compiled.policy import array_type, kernel
from downslope.engine.buffers import Allocation, Buffer, Shape, Space, spread_stride
from downslope.engine.graph import Graph
from downslope.engine.panels import Panel, Panels, cut, panel_of, side_by_side, uncut


@dataclass(frozen=True)
class Slot:
    """Where an array lies in a network's flat values. Its last axis gives the columns."""

    start: int
    shape: Shape
    is_hidden: bool = False  # whether it is weights that a rule may treat as a matrix
    is_learned: bool = True  # or a running statistic

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def view(self, values: Array) -> Array:
        return values[self.start : self.start + self.size].reshape(self.shape)

    def rows(self, start: int, stop: int) -> "Slot":
        columns = self.shape[-1]
        return replace(self, start=self.start + start * columns, shape=(stop - start, columns))


@dataclass(frozen=True)
class Parameter:
    slot: Slot
    panels: Panels  # Its `data` is the values.
    stack: Buffer  # the values, and below them each part of the rule's state
    takes_matrix_step: bool

    @property
    def values(self) -> Buffer:
        values: Buffer = self.panels.data
        return values


class _Packing(NamedTuple):
    """Where a block of columns lies in the flat values, and among the packed ones."""

    rows: int
    columns: int
    flat_start: int
    flat_row_step: int
    start: int
    row_step: int
    state_step: int  # 0 for a statistic


def parameter(
    graph: Graph, slot: Slot, *, for_product: bool = False, elementwise: bool = False
) -> Parameter:
    """An array as a matrix with padded rows or, `for_product`, as the product likes it best.

    A rule never takes an `elementwise` one as a matrix.
    """
    rows, columns = math.prod(slot.shape[:-1]), slot.shape[-1]
    padded = graph.padded(columns)
    if not graph.is_packed:
        memory = Allocation(Space.WEIGHTS, graph.dtype, 0)
        values = Buffer(memory, (rows, padded), (columns, 1), slot.start)
        return Parameter(slot, side_by_side(values, rows, columns), values, False)

    formula = graph.formula if slot.is_learned else None
    as_matrix = bool(formula and slot.is_hidden and formula.takes_as_matrix(slot.shape))
    as_matrix = as_matrix and not elementwise
    # Transposing whole squares, from any row on, reads zeros past the last.
    height = graph.padded(rows) + graph.lanes if for_product else rows
    panels = cut(rows, columns, graph.dtype) if for_product or as_matrix else uncut(rows, columns)
    blocks = [Panel(0, columns, 0, 0)]
    shape = height, spread_stride(columns, graph.dtype) if for_product else padded
    if for_product and not as_matrix:
        panels, shape = panels._replace(row_step=height), (height * panels.number, panels.width)
        blocks = [panel_of(panels, index) for index in range(panels.number)]
    copies = 1 + len(formula.state_names if formula else ())
    stack = graph.array((copies * shape[0], shape[1]), Space.WEIGHTS)
    for block in blocks:
        packing = _Packing(
            rows=rows,
            columns=block.width,
            flat_start=slot.start + block.column,
            flat_row_step=columns,
            start=block.top * shape[1],
            row_step=shape[1],
            state_step=math.prod(shape) * slot.is_learned,
        )
        graph.packing.append((stack.allocation, packing))
    return Parameter(slot, panels.over(stack.rows(0, shape[0])), stack, as_matrix)


_PACKING = np.dtype([(name, np.int64) for name in _Packing._fields])


def packing_table(graph: Graph) -> Array:
    """Where each array went, once the graph's buffers have their places."""
    size = graph.dtype.itemsize
    rows = [block._replace(start=block.start + at.start // size) for at, block in graph.packing]
    return np.array(rows, _PACKING)


@functools.cache
def repack_kernel(dtype: np.dtype[Any]) -> Any:
    """Copies between a flat array and the packed values (`level` 0) or a part of the state.

    It says whether all were finite.
    """

    def repack(table: Array, packed: Array, flat: Array, level: int, into_packed: bool) -> bool:
        finite = True
        for block in table:
            for row in range(block.rows if block.state_step or not level else 0):
                source = packed[block.start + level * block.state_step + row * block.row_step :]
                result = flat[block.flat_start + row * block.flat_row_step :]
                if into_packed:
                    source, result = result, source
                for column in range(block.columns):
                    result[column] = source[column]
                    finite &= abs(source[column]) < np.inf
        return finite

    flat = array_type(dtype)
    signature = numba.boolean(array_type(_PACKING), flat, flat, types.int64, numba.boolean)
    return kernel(repack, signature, str(dtype))
