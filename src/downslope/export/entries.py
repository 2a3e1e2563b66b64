"""Sparse columns, whose product with weights is a look-up."""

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

    def times(self, weights: Array) -> Any:
        if self.width <= _DENSE_COLUMNS * self.columns.shape[1]:
            return self.dense() @ weights
        rows = take(np.pad(weights, ((0, 1), (0, 0))), self.columns)
        return (rows if self.values is None else rows * self.values[:, :, None]).sum(axis=1)
