"""Transposing matrices, a square of vectors at a time."""

from typing import Any

from downslope._checks import Array
from downslope._compiled.deferred import cgutils, native, types
from downslope._compiled.policy import instruction, part
from downslope._compiled.vectors import Memory, lanes_of, transposed
from downslope.engine.panels import Panels, panel_of


@instruction
def _transpose_square(typing: Any, source: Any, start: Any, result: Any, at: Any) -> Any:
    lanes, index = native.Vector(source.dtype).count, types.UniTuple(types.intp, 2)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        def lines(first: Any) -> list[list[Any]]:
            row, column = cgutils.unpack_tuple(builder, first)
            return [[builder.add(row, row.type(i)), column] for i in range(lanes)]

        reading = Memory(context, builder, source, values[0])
        writing = Memory(context, builder, result, values[2])
        columns = transposed([reading.load(line, lanes) for line in lines(values[1])])
        for line, vector in zip(lines(values[3]), columns, strict=True):
            writing.store(line, vector)

    return types.void(source, index, result, index), emit


@part
def transpose_rows(matrix: Panels, first: int, count: int, result: Array, at: int) -> None:
    """Write `count` rows from `first` on, rounded up to whole vectors, as columns from `at` on."""
    lanes = lanes_of(result)
    for index in range(matrix.number):
        start, width, top, left = panel_of(matrix, index)
        for column in range(0, width, lanes):
            for row in range(0, count, lanes):
                source = top + first + row, left + column
                _transpose_square(matrix.data, source, result, (start + column, at + row))
