"""A layer's arrays in the engine: packed for the matrix product, each above its rule's state."""

import functools
import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from downslope._checks import Array
from downslope._compiled.calls import call
from downslope._compiled.deferred import numba, types
from downslope._compiled.policy import array_type, kernel, part
from downslope.engine.buffers import Allocation, Buffer, Shape, Space, spread_stride
from downslope.engine.graph import Graph
from downslope.engine.kernels.tiles import panel_width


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


class Panels(NamedTuple):
    """A matrix cut into strips of `width` columns, each as wide as a tile of the product.

    Packed strips lie one below another in `data`; otherwise they lie side by side.
    """

    data: Any
    rows: int
    columns: int
    width: int
    row_shift: int  # from one strip to the next
    column_shift: int

    def over(self, data: Buffer) -> "Panels":
        return self._replace(data=data)


@part
def corner(matrix: Panels, index: int) -> tuple[int, int]:
    """Where a strip begins in the matrix's `data`."""
    return index * matrix.row_shift, index * matrix.column_shift


@part
def multiply_by_panels(
    multiply: Any, left: Any, right: Panels, result: Array, mode: int, other: Array, nothing: Array
) -> None:
    """The product in `kernels/tiles.py`, for each strip of `right`."""
    for index, column in enumerate(range(0, right.columns, right.width)):
        top, start = corner(right, index)
        panel, width = right.data[top:, start:], min(right.width, right.columns - column)
        call(multiply, left, panel, result[:, column:], width, mode, other[:, column:], nothing, 0)


def side_by_side(graph: Graph, data: Buffer, rows: int, columns: int) -> Panels:
    """An ordinary matrix as strips."""
    width = panel_width(columns, graph.dtype)
    return Panels(data, rows, columns, width, 0, width)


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
    flat_start: int
    rows: int
    columns: int
    packed_start: int
    width: int
    panel_step: int
    row_step: int
    state_step: int  # 0 for a statistic


def parameter(
    graph: Graph, slot: Slot, *, for_product: bool = False, elementwise: bool = False
) -> Parameter:
    """An array as a matrix with padded rows or, `for_product`, as the product likes it best.

    A rule never takes an `elementwise` one as a matrix.
    """
    rows, columns = math.prod(slot.shape[:-1]), slot.shape[-1]
    width, padded = panel_width(columns, graph.dtype), graph.padded(columns)
    if not graph.is_packed:
        memory = Allocation(Space.WEIGHTS, graph.dtype, 0)
        values = Buffer(memory, (rows, padded), (columns, 1), slot.start)
        return Parameter(slot, side_by_side(graph, values, rows, columns), values, False)

    formula = graph.formula if slot.is_learned else None
    as_matrix = bool(formula and slot.is_hidden and formula.takes_as_matrix(slot.shape))
    as_matrix = as_matrix and not elementwise
    # Transposing whole squares, from any row on, reads zeros past the last.
    height = graph.padded(rows) + graph.lanes if for_product else rows
    if for_product and not as_matrix:
        shifts, shape = (height, 0), (height * -(-columns // width), width)
    else:
        stride = spread_stride(columns, graph.dtype) if for_product else padded
        shifts, shape = (0, width), (height, stride)
    copies = 1 + len(formula.state_names if formula else ())
    stack = graph.array((copies * shape[0], shape[1]), Space.WEIGHTS)
    packing = _Packing(
        flat_start=slot.start,
        rows=rows,
        columns=columns,
        packed_start=0,
        width=width,
        panel_step=shifts[0] * shape[1] + shifts[1],
        row_step=shape[1],
        state_step=math.prod(shape) * slot.is_learned,
    )
    graph.packing.append((stack.allocation, packing))
    panels = Panels(stack.rows(0, shape[0]), rows, columns, width, *shifts)
    return Parameter(slot, panels, stack, as_matrix)


_PACKING = np.dtype([(name, np.int64) for name in _Packing._fields])


def packing_table(graph: Graph) -> Array:
    """Where each array went, once the graph's buffers have their places."""
    size = graph.dtype.itemsize
    rows = [packing._replace(packed_start=at.start // size) for at, packing in graph.packing]
    return np.array(rows, _PACKING)


@functools.cache
def repack_kernel(dtype: np.dtype[Any]) -> Any:
    """Copies between a flat array and the packed values (`level` 0) or a part of the state.

    It says whether all were finite.
    """

    def repack(table: Array, packed: Array, flat: Array, level: int, into_packed: bool) -> bool:
        finite = True
        for array in table:
            for row in range(array.rows if array.state_step or not level else 0):
                at = array.packed_start + level * array.state_step + row * array.row_step
                for first in range(0, array.columns, array.width):
                    start = array.flat_start + row * array.columns + first
                    count = min(array.width, array.columns - first)
                    source, result = packed[at : at + count], flat[start : start + count]
                    if into_packed:
                        source, result = result, source
                    for j in range(count):
                        result[j] = source[j]
                        finite &= abs(source[j]) < np.inf
                    at += array.panel_step
        return finite

    flat = array_type(dtype)
    signature = numba.boolean(array_type(_PACKING), flat, flat, types.int64, numba.boolean)
    return kernel(repack, signature, str(dtype))
