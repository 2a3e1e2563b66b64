"""Parameters such as heights and offsets, which need no guess: least squares gives them at once."""

import numpy as np

from downslope._checks import Array
from downslope.fitting.curves.blocks import Task, residuals_at
from downslope.fitting.curves.data import Block
from downslope.fitting.curves.guesses import Guesses

_LINES = 32  # are tested, since at most guesses some parameters have no effect
_STRAIGHT = 1e-9  # the second difference of a linear parameter, as a share of the largest value
_RIDGE = 1e-12  # so that two parts of a model with the same shape leave a solution


def linear_parameters(task: Task, block: Block, given: Array) -> Array:
    """The free parameters in which the model is jointly linear, between pairs of guesses."""
    guesses = Guesses(block, np.random.default_rng(0))
    first, second = np.split(guesses.starts(2 * _LINES, task, given), 2)
    curves, linear = np.zeros(len(first), np.int64), np.zeros(first.shape[1], bool)
    for index in task.free.tolist():
        linear[index] = True
        move = (second - first) * linear
        sets = np.stack([first, first + move / 2, first + move], axis=1)
        values = task.model.values(block, curves, sets) * block.weights[0]
        values = values[..., block.weights[0] > 0]
        bends = np.abs(np.diff(values, 2, axis=1)).max(axis=(1, 2))
        sizes = np.abs(values).max(axis=(1, 2))
        is_defined = np.isfinite(sizes)
        linear[index] = is_defined.any() and (bends <= _STRAIGHT * sizes)[is_defined].all()
    return np.flatnonzero(linear)


def with_linear_solved(
    task: Task, block: Block, curves: Array, starts: Array, linear: Array
) -> tuple[Array, Array]:
    """The starts with their best linear parameters, and the sum of squares of each."""
    starts, squares = starts.copy(), np.empty(len(starts))
    batch = task.model.batch(block, len(linear) + 1)
    for first in range(0, len(starts), batch):
        part = slice(first, first + batch)
        if len(linear):
            starts[part] = _solved(task, block, curves[part], starts[part], linear)
        residuals = residuals_at(task.model, block, curves[part], starts[part])
        squares[part] = np.fmin(np.vecdot(residuals, residuals), np.inf)
    return starts, squares


def _solved(task: Task, block: Block, curves: Array, starts: Array, linear: Array) -> Array:
    box, size = task.box, len(linear)
    origin = box.clip(np.zeros(starts.shape[1]))
    sizes = np.abs(block.y[curves]).max(axis=1, keepdims=True)
    steps = box.inward(origin, (sizes + (sizes == 0)) * np.ones(len(origin)))[:, linear]
    sets = np.repeat(starts[:, None], size + 1, axis=1)
    sets[:, :, linear] = origin[linear] + np.eye(size + 1, size, -1) * steps[:, None]
    values, weights = task.model.values(block, curves, sets), block.weights[curves, None]
    values = np.where(weights > 0, values, 0.0)
    columns = (values[:, 1:] - values[:, :1]) * weights
    residuals = (block.y[curves, None] - values[:, :1]) * weights
    gram = columns @ columns.mT
    norms = np.sqrt(gram.diagonal(axis1=1, axis2=2))[..., None]
    gram = np.nan_to_num(gram / norms / norms.mT, posinf=0, neginf=0)
    gram[:, range(size), range(size)] = 1 + _RIDGE
    pulls = np.nan_to_num(columns @ residuals.mT / norms, posinf=0, neginf=0)
    shifts = np.nan_to_num(np.linalg.solve(gram, pulls) / norms, posinf=0, neginf=0)
    sets[:, 0, linear] += shifts[..., 0] * steps
    return box.clip(sets[:, 0])
