"""The kernels of the matrix product, and how operations call them."""

import functools
from typing import Any, NamedTuple

import numpy as np

from downslope._checks import Array
from downslope._compiled.calls import Callee, call, callee
from downslope._compiled.deferred import types
from downslope._compiled.policy import array_type, kernel, part
from downslope._compiled.prefetch import BOTTOM
from downslope.engine.buffers import Buffer, Space
from downslope.engine.graph import Graph
from downslope.engine.kernels.operands import Gathered, Scattered
from downslope.engine.kernels.tiles import multiply_tiles
from downslope.engine.kernels.zeros import multiply_skipping_zeros
from downslope.engine.panels import Panels, panel_of


def _whole(
    left: Any, right: Array, result: Any, width: int, mode: int, other: Any, upcoming: Array
) -> None:
    multiply_tiles(left, right, result, width, mode, other, upcoming)


@functools.cache
def _product_kernel(dtype: np.dtype[Any], form: type | None) -> Callee:
    matrix, flat, table = array_type(dtype, 2), array_type(dtype), array_type(np.int32)
    left = types.NamedTuple([flat, table, table], Gathered) if form is Gathered else matrix
    result = types.NamedTuple([flat, table], Scattered) if form is Scattered else matrix
    signature = types.void(
        left, matrix, result, types.int64, types.int64, result, array_type(np.int64)
    )
    name = f"{dtype}_{form.__name__ if form else 'plain'}"
    function = _whole if form else multiply_skipping_zeros
    return callee(kernel(function, signature, name, for_python=False))


class Multiplier(NamedTuple):
    kernel: Any
    upcoming: Any  # a stack of addresses, whose waits for memory the arithmetic hides


def multiplier(
    graph: Graph, form: type | None = None, upcoming: Buffer | None = None
) -> Multiplier:
    """For plain matrices, a `Gathered` left one or a `Scattered` result."""
    upcoming = upcoming or graph.array((BOTTOM,), Space.CONSTANTS, np.int64)
    return Multiplier(_product_kernel(graph.dtype, form), upcoming)


@part
def multiply(
    by: Multiplier, left: Any, panel: Array, result: Any, width: int, mode: int, other: Any
) -> None:
    """Multiply `left`, which may be transposed, by the first `width` columns of a panel.

    By `mode`, the product goes into `result` alone, plus `other` or times `other`; gathered and
    scattered products always add. A table may list more rows than are used. Rows are written up to
    the next whole vector.
    """
    call(by.kernel, left, panel, result, width, mode, other, by.upcoming)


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
