"""Short cuts for many residuals, where factoring the Jacobian would cost more than the model."""

import numpy as np

from downslope._checks import Array

TALL = 1000  # rows, from which these pay
# The Gram matrix squares the condition number. Up to this one, ten digits are left.
_WELL_CONDITIONED = 1e3


def folded(matrix: Array, direction: Array) -> Array:
    """A matrix of n + 1 rows with the same Gram matrix, whose first row is `direction @ matrix`.

    It is the Jacobian in a frame where the residuals, along the unit `direction`, are (‖r‖, 0, …).
    Its small singular values have half the digits, as do the forward differences that it is for.
    """
    first, gram = direction @ matrix, matrix.T @ matrix
    units = np.sqrt(gram.diagonal()) + (gram.diagonal() == 0)
    values, vectors = np.linalg.eigh((gram - np.outer(first, first)) / units / units[:, None])
    return np.vstack([first, np.sqrt(values.clip(0))[:, None] * vectors.T * units])


def singular_vectors(matrix: Array) -> tuple[Array, Array, Array]:
    """The singular value decomposition of unit columns, with a right vector for each column."""
    rows, columns = matrix.shape
    if rows >= TALL and columns:
        squares, vectors = np.linalg.eigh(matrix.T @ matrix)
        if squares[0] * _WELL_CONDITIONED**2 > squares[-1]:
            values = np.sqrt(squares)
            return matrix @ (vectors / values), values, vectors.T
    return np.linalg.svd(matrix, full_matrices=rows < columns)
