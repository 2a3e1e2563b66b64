"""Transposing matrices, a square of vectors at a time."""

from downslope._checks import Array
from downslope._compiled.policy import part
from downslope._compiled.squares import load_square, store_square, transposed
from downslope._compiled.vectors import lanes_of
from downslope.engine.panels import Panels, panel_of


@part
def transpose_rows(matrix: Panels, first: int, count: int, result: Array, at: int) -> None:
    """Write `count` rows from `first` on, rounded up to whole vectors, as columns from `at` on."""
    lanes = lanes_of(result)
    for index in range(matrix.number):
        start, width, top, left = panel_of(matrix, index)
        for column in range(0, width, lanes):
            for row in range(0, count, lanes):
                square = load_square(matrix.data, (top + first + row, left + column))
                store_square(result, (start + column, at + row), transposed(square))
