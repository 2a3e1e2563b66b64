"""The linear model of the residuals: its step within the bounds, and what it determines."""

import math
from typing import NamedTuple

import numpy as np

from downslope._checks import Array
from downslope.derivatives.precision import DOUBLE
from downslope.descent.problem.box import Box
from downslope.fitting.criterion import embed, taking_part
from downslope.fitting.squares.jacobian import POOR_ERROR, Jacobian, norm
from downslope.fitting.squares.tall import singular_vectors

MARGIN = 5  # by which a singular value, or a change of the cost, must exceed its error


def gauss_newton(
    matrix: Array, errors: Array, residuals: Array, x: Array, box: Box, free: Array
) -> tuple[Array, float]:
    """The step, and the length of the residuals that it would remove.

    A variable that the step takes to a bound lands on it exactly.
    """
    gradient = matrix.T @ (residuals / (norm(residuals) or 1.0))
    held = ~free | box.blocks(x, -gradient)
    move = np.zeros_like(x)
    while True:
        basis, axes, _, _ = decompose(matrix, errors, ~held)
        move[~held] = 0
        move -= (basis.T @ (residuals + matrix @ move)) @ axes
        ends = box.clip(x + move)
        crossing = (ends != x + move) & ~held
        if not crossing.any():
            return move, norm(matrix @ move)
        first = np.where(crossing, (ends - x) / move, math.inf).argmin()
        held[first], move[first] = True, (ends - x)[first] * (1 + 2 * DOUBLE)


def blurred(jacobian: Jacobian, change: float) -> Jacobian:
    """Distrust whatever part of a column bends away before it changes the residuals this much."""
    if not change:
        return jacobian
    effects = np.array([*map(norm, jacobian.matrix.T)]) * jacobian.lengths
    errors = np.fmax(jacobian.errors, np.where(effects > 0, change / effects, 0.0))
    is_lost = (change >= effects / MARGIN) & (effects > 0) & np.isfinite(jacobian.errors)
    return jacobian._replace(
        matrix=jacobian.matrix * ~is_lost, errors=np.where(is_lost, 0.0, errors)
    )


class _Decomposition(NamedTuple):
    """A unit along each of the `axes` changes the residuals by one column of the `basis`."""

    basis: Array
    axes: Array
    level: Array
    undetermined: Array


def decompose(matrix: Array, errors: Array, free: Array) -> _Decomposition:
    """Singular vectors of unit columns. A singular value that their errors could explain is 0.

    Large errors are bounds on a solver's worst jumps, and need no further margin.
    """
    count = int(free.sum())
    columns = matrix.T if count == len(free) else matrix.T[free]
    lengths = np.array([norm(column) or 1.0 for column in columns])
    basis, values, vectors = singular_vectors(columns.T / lengths)
    doubts = np.linalg.norm(vectors * errors[free], axis=1) + count * DOUBLE
    values = np.concatenate([values, np.zeros(count - len(values))])
    kept = values > np.where(doubts > POOR_ERROR, 1, MARGIN) * doubts
    firm = np.flatnonzero(kept)
    undetermined = np.zeros(len(free), bool)
    if not kept.all():
        doubt = MARGIN * doubts[~kept].max() / values[firm].min(initial=1.0)
        undetermined[free] = taking_part(vectors[~kept], doubt)
    axes = embed(vectors[firm] / values[firm, None] / lengths, free)
    level = embed(vectors[~kept] / lengths, free) * undetermined
    return _Decomposition(basis if kept.all() else basis[:, firm], axes, level, undetermined)
