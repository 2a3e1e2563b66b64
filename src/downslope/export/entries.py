"""Sparse columns, whose product with weights is a look-up."""

from typing import Any, NamedTuple

import numpy as np

from downslope._checks import Array
from downslope.export.operators import flipped, rows_last, take
from downslope.export.symbols import Symbol

# With no more sparse columns than this for each entry, a dense product is the quicker.
_DENSE_COLUMNS = 32


class Entries(NamedTuple):
    """Rows × entries. A row with fewer is padded with the column `width`, whose weights are 0."""

    columns: Symbol
    values: Symbol | None  # None if all are 1
    width: int

    def dense(self) -> Any:
        return flipped(self._by_column())[:, : self.width]

    def _by_column(self) -> Any:
        """Dense, as columns × rows, with the padding's column last."""
        columns = flipped(self.columns)
        ones: Any = np.full_like(columns, 1, np.float32)
        rows = columns.emit("Shape", [columns], [1], start=1)
        shape = columns.emit("Concat", [[self.width + 1], rows], [1, 1], axis=0)
        zeros = shape.emit("ConstantOfShape", [shape], np.zeros((self.width + 1, 1), np.float32))
        operands = [zeros, columns, ones if self.values is None else flipped(self.values)]
        return zeros.emit("ScatterElements", operands, zeros.example)

    def times(self, weights: Array) -> Any:
        """Networks × units × rows, from weights that are networks × units × columns."""
        weights = np.pad(weights, ((0, 0), (0, 0), (0, 1)))
        if self.width <= _DENSE_COLUMNS * self.columns.shape[1]:
            return weights @ self._by_column()
        rows = take(weights.reshape(-1, self.width + 1).T, self.columns)
        total = (rows if self.values is None else rows * self.values[:, :, None]).sum(axis=1)
        return rows_last(flipped(total), *weights.shape[:2])
