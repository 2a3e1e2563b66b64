"""Linear algebra for kernels, on a few unknowns and their long columns."""

import math

from downslope._checks import Array
from downslope._compiled.lanes import where
from downslope._compiled.policy import part
from downslope._compiled.tracing import add_scaled, lanewise
from downslope._compiled.vectors import filled, lanes_of, load, load_first, store, sum_lanes

# At a gap the model may be undefined, and 0 × NaN would spoil the sum.
_weighted_difference = lanewise(
    lambda a, k, b, weight: where(weight > 0, (a - k * b) * weight, 0.0)
)


@part
def subtract(out: Array, first: Array, factor: float, second: Array, weights: Array) -> None:
    """(first − factor × second) × weights. `out` is padded to whole vectors, with zeros."""
    for at in range(0, len(first), lanes_of(out)):
        left = len(first) - at
        a, b = load_first(first, at, left, 0.0), load_first(second, at, left, 0.0)
        store(out, at, _weighted_difference(a, factor, b, load_first(weights, at, left, 0.0)))


@part
def dot(rows: Array, first: int, second: int) -> float:
    """Of two padded rows. There are two sums, so that an addition need not wait for the last."""
    lanes, even, odd = lanes_of(rows), filled(rows, 0.0), filled(rows, 0.0)
    for at in range(0, rows.shape[1], 2 * lanes):
        even = add_scaled(even, load(rows, (first, at)), load(rows, (second, at)))
        odd = add_scaled(odd, load(rows, (first, at + lanes)), load(rows, (second, at + lanes)))
    result: float = sum_lanes(even) + sum_lanes(odd)
    return result


@part
def invert_root(matrix: Array) -> bool:
    """Replace the lower triangle with the inverse of its Cholesky factor L. False if it has none.

    Then the matrix's inverse is L⁻ᵀL⁻¹, so the rows are axes as in `Information`.
    """
    for row in range(len(matrix)):
        for column in range(row + 1):
            rest = matrix[row, column]
            for k in range(column):
                rest -= matrix[row, k] * matrix[column, k]
            if column < row:
                matrix[row, column] = rest * matrix[column, column]
            elif rest > 0:
                matrix[row, row] = 1 / math.sqrt(rest)
            else:
                return False
    for row in range(len(matrix)):
        for column in range(row):
            total = 0.0
            for k in range(column, row):
                total += matrix[row, k] * matrix[k, column]
            matrix[row, column] = -total * matrix[row, row]
    return True


@part
def solve(axes: Array, vector: Array) -> float:
    """Replace a vector v with A⁻¹v, given the `invert_root` of A, and return vᵀA⁻¹v."""
    size, square = len(vector), 0.0
    for row in range(size - 1, -1, -1):
        total = 0.0
        for k in range(row + 1):
            total += axes[row, k] * vector[k]
        vector[row] = total
        square += total * total
    for column in range(size):
        total = 0.0
        for k in range(column, size):
            total += axes[k, column] * vector[k]
        vector[column] = total
    return square
