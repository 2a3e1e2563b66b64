"""Find the terms of a product that are zero, so that its tiles can leave them out.

Most pixels of a digit are zero, and so are most outputs of a trained ReLU. For each group of rows
of a left factor, a list holds the columns in which any of them is not. A sum has the same bits
without its zero terms, so whether lists are used is only a matter of speed.
"""

import functools
import operator
from typing import Any

import numpy as np

from downslope._checks import Array
from downslope._compiled.calls import Callee, callee
from downslope._compiled.deferred import cgutils, ir, types
from downslope._compiled.lanes import Lanes
from downslope._compiled.policy import array_type, instruction, kernel, part
from downslope._compiled.vectors import Memory

GROUP = 4  # rows that share a list; more are seldom all zero, and fewer wait for their loads
COLUMN_NUMBER = np.dtype(np.uint16)
_STRIDE = 8  # columns that are tested at once
_SAMPLES = 24
_MOST_LISTED = 0.82  # With a larger share of the columns, listing costs what it saves.
_GOLDEN = 0.6180339887  # Its multiples spread evenly, whatever the period of the data.

_BITS = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1, bitorder="little")
_COUNTS = _BITS.sum(axis=1, dtype=np.uint8)
_PLACES = np.argsort(1 - _BITS, kind="stable").astype(COLUMN_NUMBER)  # of each byte's ones, first


def _as_bits(merged: Lanes) -> Any:
    """Zeros of either sign, merged bit by bit, are still a zero."""
    return merged.builder.bitcast((merged.reinterpreted() != 0).value, ir.IntType(_STRIDE))


def _lines(arguments: tuple[Any, ...], count: int, length: int) -> list[Lanes]:
    context, builder, signature, (matrix, row, column) = arguments
    memory = Memory(context, builder, signature.args[0], matrix)
    rows = (builder.add(row, row.type(i)) for i in range(count))
    return [memory.load([row, column], length).reinterpreted() for row in rows]


@instruction
def _used_columns(typing: Any, matrix: Any, row: Any, column: Any) -> Any:
    """A bit for each of eight columns: whether it is not all zero in a group of rows."""

    def emit(*arguments: Any) -> Any:
        return _as_bits(functools.reduce(operator.or_, _lines(arguments, GROUP, _STRIDE)))

    return types.uint8(matrix, types.intp, types.intp), emit


@instruction
def _used_rows(typing: Any, matrix: Any, row: Any, column: Any) -> Any:
    """The same for eight rows, in a group of columns."""

    def halved(a: Lanes, b: Lanes) -> Lanes:
        return a.shuffle([0, 2, 4, 6], b) | a.shuffle([1, 3, 5, 7], b)

    def emit(*arguments: Any) -> Any:
        lines = _lines(arguments, _STRIDE, GROUP)
        while len(lines) > 2:
            lines = [*map(halved, lines[::2], lines[1::2])]
        return _as_bits(lines[0].shuffle([*range(_STRIDE)], lines[1]))

    return types.uint8(matrix, types.intp, types.intp), emit


@instruction
def _store_sum(typing: Any, lists: Any, at: Any, table: Any, row: Any, added: Any) -> Any:
    """Store a row of the table, plus `added`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        source = Memory(context, builder, table, values[2])
        numbers = source.load([values[3], cgutils.intp_t(0)], _STRIDE)
        numbers += Lanes.repeat(builder, values[4], _STRIDE)
        at = cgutils.unpack_tuple(builder, values[1])
        Memory(context, builder, lists, values[0]).store(at, numbers)

    return types.void(lists, types.UniTuple(types.intp, 2), table, types.intp, lists.dtype), emit


@part
def _used(left: Array, group: int, column: int) -> Any:
    if left.strides[1] == left.itemsize:
        return _used_columns(left, group * GROUP, column)
    return _used_rows(left.T, column, group * GROUP)


def _list_columns(left: Array, lists: Array) -> int:
    """Give each group a row of `lists`: a count, then the columns. Returns the rows filled.

    That is none, if a sample finds few zeros. `left` may be transposed.
    """
    groups, whole = min(len(left) // GROUP, len(lists)), left.shape[1] // _STRIDE
    if not (groups and whole):
        return 0
    listed = 0
    for sample in range(_SAMPLES):
        place = int(sample * _GOLDEN % 1 * whole) * _STRIDE
        listed += _COUNTS[_used(left, sample * groups // _SAMPLES, place)]
    if listed > _MOST_LISTED * _SAMPLES * _STRIDE:
        return 0
    for group in range(groups):
        count = 0
        for column in range(0, whole * _STRIDE, _STRIDE):
            bits = _used(left, group, column)
            _store_sum(lists, (group, 1 + count), _PLACES, bits, column)
            count += _COUNTS[bits]
        for column in range(whole * _STRIDE, left.shape[1]):
            count += 1
            lists[group, count] = column
        lists[group, 0] = count
    return groups


@functools.cache
def lister(dtype: np.dtype[Any]) -> Callee:
    signature = types.int64(array_type(dtype, 2), array_type(COLUMN_NUMBER, 2))
    return callee(kernel(_list_columns, signature, str(dtype), for_python=False))
