"""The ways in which a product's matrices may lie in memory."""

from collections.abc import Callable
from typing import Any, NamedTuple

from downslope._compiled.deferred import cgutils, types
from downslope._compiled.vectors import Memory


class Gathered(NamedTuple):
    """The matrix whose element (i, j) is data[rows[i] + columns[j]]."""

    data: Any
    rows: Any
    columns: Any


class Scattered(NamedTuple):
    """The matrix whose element (i, j) is data[rows[i] + j]. Its rows may overlap."""

    data: Any
    rows: Any


class Operand:
    """A strided, gathered or scattered matrix, as instructions are emitted."""

    def __init__(self, context: Any, builder: Any, kind: Any, value: Any) -> None:
        self.builder, self.is_strided = builder, isinstance(kind, types.Array)
        kinds = [kind] if self.is_strided else list(kind)
        values = [value] if self.is_strided else cgutils.unpack_tuple(builder, value)
        self.data, *self._tables = (
            Memory(context, builder, *pair) for pair in zip(kinds, values, strict=True)
        )

    def length(self, axis: int) -> Any:
        array, axis = (self.data, axis) if self.is_strided else (self._tables[axis], 0)
        return self.builder.extract_value(array.array.shape, axis)

    def _offset(self, axis: int, index: Any) -> Any:
        entry = self.builder.load(self._tables[axis].pointer([index], cgutils.intp_t(1)))
        return self.builder.sext(entry, cgutils.intp_t)

    def index(self, row: Any, column: Any) -> list[Any]:
        """For the `Memory` of a matrix whose rows are contiguous."""
        if self.is_strided:
            return [row, column]
        return [self.builder.add(self._offset(0, row), column)]

    def row_start(self, row: Any) -> Any:
        return self.data.pointer(self.index(row, cgutils.intp_t(0)), None)

    def along_row(self, column: Any) -> Callable[[Any], Any]:
        """What takes the start of a row to its element in this column."""
        builder = self.builder
        if self.is_strided:
            step = builder.mul(column, builder.extract_value(self.data.array.strides, 1))
            return lambda start: builder.bitcast(
                builder.gep(builder.bitcast(start, cgutils.voidptr_t), [step]), start.type
            )
        offset = self._offset(1, column)
        return lambda start: builder.gep(start, [offset])
