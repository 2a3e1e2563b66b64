"""Rows that start with sparse columns, whose product with weights is a look-up."""

from typing import Any, NamedTuple

import numpy as np

from downslope._checks import Array
from downslope.export.operators import take
from downslope.export.symbols import Symbol

# With no more sparse columns than this for each entry, a dense product is the quicker.
_DENSE_COLUMNS = 32


class Entries(NamedTuple):
    """As many in each row. A place that is not needed holds the column `width`, past the last."""

    columns: Symbol
    values: Symbol | None  # None if all are 1
    width: int

    def dense(self) -> Symbol:
        ones: Any = np.full_like(self.columns.astype(np.float32), 1)
        rows = ones.emit("Shape", [ones], [1], end=1)
        shape = ones.emit("Concat", [rows, [self.width + 1]], [1, 1], axis=0)
        zeros = ones.emit("ConstantOfShape", [shape], np.zeros((1, self.width + 1), np.float32))
        operands = [zeros, self.columns, ones if self.values is None else self.values]
        matrix: Symbol = zeros.emit("ScatterElements", operands, zeros.example, axis=1)
        return matrix[:, : self.width]

    def times(self, weights: Array) -> Symbol:
        rows = take(np.pad(weights, ((0, 1), (0, 0))), self.columns)
        return (rows if self.values is None else rows * self.values[:, :, None]).sum(axis=1)


def with_sparse_columns(entries: Entries, rest: Symbol | None) -> Symbol:
    """The sparse columns and then the `rest`."""
    rows = SparseSymbol(entries, np.ones(entries.width, np.float32), rest)
    is_wide = entries.width > _DENSE_COLUMNS * entries.columns.shape[1]
    return rows if is_wide else rows.plain


class SparseSymbol(Symbol):
    """The `entries` times their columns' `factors`, and then the `rest`.

    It stays so while columns are sliced, joined and scaled. Anything else is done to the whole
    matrix, which is in the file only if that happens.
    """

    def __init__(self, entries: Entries, factors: Array, rest: Symbol | None) -> None:
        self._entries, self._factors, self._rest = entries, factors, rest
        first = entries.dense() if (factors == 1).all() else entries.dense() * factors
        self.plain: Symbol = first if rest is None else _joined([first, rest])
        super().__init__(self.plain.graph, self.plain.name, self.plain.example)

    def _along(self, axis: int, part: Any) -> Symbol:
        width, rest = self._entries.width, self._rest
        if rest is not None and isinstance(part, slice) and part.step in (None, 1):
            start, stop, _ = part.indices(self.shape[1])
            if width <= start <= stop:
                return rest[:, start - width : stop - width]
            if start == 0 and stop >= width:
                kept = rest[:, : stop - width] if stop > width else None
                return SparseSymbol(self._entries, self._factors, kept)
        return super()._along(axis, part)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        entries, width, rest = self._entries, self._entries.width, self._rest
        first, second = [*arguments, arguments[0]][:2]
        if function is np.concatenate and first[0] is self and options == {"axis": 1}:
            others = [*([] if rest is None else [rest]), *first[1:]]
            return SparseSymbol(entries, self._factors, _joined(others) if others else None)
        is_by_column = isinstance(second, np.ndarray) and second.shape[:1] == self.shape[1:]
        if first is self and is_by_column and second.dtype == self.dtype:
            if function is np.multiply and second.ndim == 1:
                scaled = None if rest is None else rest * second[width:]
                return SparseSymbol(entries, self._factors * second[:width], scaled)
            if function is np.matmul and second.ndim == 2:
                product = entries.times(self._factors[:, None] * second[:width])
                return product if rest is None else product + rest @ second[width:]
        return super().__array_function__(function, types, arguments, options)


def _joined(parts: list[Any]) -> Any:
    return np.concatenate(parts, axis=1) if len(parts) > 1 else parts[0]
