"""Mixed second derivatives, from the curvature along the diagonal of each pair of coordinates.

Along the direction (a, b) the second derivative is a²·Hᵢᵢ + 2ab·Hᵢⱼ + b²·Hⱼⱼ. With a and b the
steps that suited each coordinate alone, the three terms have like errors however x is scaled.
"""

from dataclasses import replace

import numpy as np

from downslope._checks import Array
from downslope.derivatives.calling.evaluator import Evaluator
from downslope.derivatives.estimate import OK, UNRELIABLE
from downslope.derivatives.lines import Derivatives, Lines
from downslope.derivatives.methods import Method, differentiate

_PAIRS_AT_ONCE = 1 << 14  # bounds the working memory
# A diagonal need not be much sharper than the two pure terms that are subtracted from it.
_DIAGONAL_TOLERANCE = 8
# The share of the scale to step by where a coordinate reported no step: about ε^(1/4).
_FALLBACK_STEP = 1e-4


def second_derivatives(
    evaluator: Evaluator, axes: Lines, method: Method, step: Array | None
) -> tuple[Array, Array, Array]:
    """The symmetric matrices of values, errors and statuses."""
    diagonal = Derivatives(*(column[:, 0] for column in differentiate(axes, 2, method, step)))
    value, error, status = map(np.diag, diagonal[:3])
    is_searching = method in ("adaptive", "complex")
    stride = _strides(axes, diagonal.step, is_searching)
    own, own_error = diagonal.value * stride * stride, diagonal.error * stride * stride
    every_pair = np.argwhere(~np.tri(len(stride), dtype=bool))
    for start in range(0, len(every_pair), _PAIRS_AT_ONCE):
        pairs = every_pair[start : start + _PAIRS_AT_ONCE]
        lines = _diagonals(evaluator, axes, pairs, stride)
        known_error = own_error[pairs].sum(axis=1)
        if is_searching:
            reach = None if step is None else (step / np.abs(stride))[pairs].min(axis=1)
            tolerance = np.nan_to_num(_DIAGONAL_TOLERANCE * known_error, posinf=0)
            along = differentiate(lines, 2, method, reach, tolerance)
        else:
            along = differentiate(lines, 2, method, np.ones(len(pairs)))
        first, second = pairs.T
        area = 2 * stride[first] * stride[second]
        mixed = (
            (along.value[:, 0] - own[first] - own[second]) / area,
            (along.error[:, 0] + known_error) / np.abs(area),
            np.maximum(along.status[:, 0], diagonal.status[pairs].max(axis=1)),
        )
        for matrix, entries in zip((value, error, status), mixed, strict=True):
            matrix[first, second] = matrix[second, first] = entries
    status[(status == OK) & ~np.isfinite(value + error)] = UNRELIABLE
    return value, error, status


def _strides(axes: Lines, steps: Array, is_searching: bool) -> Array:
    """Each coordinate's part in the diagonals, pointing away from a bound that is close."""
    steps = np.where(steps > 0, steps, _FALLBACK_STEP * axes.scale)
    if is_searching:
        steps = 2.0 ** np.round(np.log2(steps))  # Powers of two scale offsets without rounding.
    above, below = axes.upper - axes.origin, axes.origin - axes.lower
    return np.where((above < 2 * steps) & (above < below), -steps, steps)


def _diagonals(evaluator: Evaluator, axes: Lines, pairs: Array, stride: Array) -> Lines:
    centres, strides = axes.origin[pairs], stride[pairs]
    lowers, uppers = axes.lower[pairs], axes.upper[pairs]
    # With this origin, the line's own numbers are as coarse as those of its coarser coordinate.
    origin = np.abs(centres / strides).max(axis=1)

    def evaluate(index: Array, points: Array) -> Array:
        moved = centres[index] + (points - origin[index])[:, None] * strides[index]
        if moved.dtype.kind == "f":
            moved = moved.clip(lowers[index], uppers[index])
        return evaluator.evaluate(pairs[index], moved)

    ends = (np.array([lowers, uppers]) - centres) / strides
    lower, upper = origin + ends.min(axis=0).max(axis=1), origin + ends.max(axis=0).min(axis=1)
    lines = evaluator.lines(evaluate, origin, lower, upper)
    # The scale at which the first batch fit reaches about half a stride.
    return replace(
        lines, scale=np.full(len(pairs), evaluator.precision ** (-1 / 7) / 8), related=False
    )
