"""Groups that share some parameters: separate fits give the start of one joint fit."""

import math
from collections.abc import Callable

import numpy as np

from downslope._checks import Array, InputError
from downslope.fitting.curves.data import Curves
from downslope.fitting.curves.many import fit_many
from downslope.fitting.curves.result import CurveFit
from downslope.fitting.curves.single import Setup, points_of, squares_for
from downslope.fitting.curves.starts import search
from downslope.fitting.squares.solution import solve
from downslope.problem.parameters import Parameters

_MOST_SLOPES = 1 << 28  # in the joint Jacobian, which is dense: 2 GB


def fit_shared(
    setup: Setup, curves: Curves, given: Array, is_shared: Array, groups: Array, progress: bool
) -> CurveFit:
    task, names = setup.task, setup.names
    count = int(np.where(is_shared, 1, len(curves))[task.free].sum())
    if count * curves.y.size > _MOST_SLOPES:
        raise InputError(
            f"a joint fit of {count:,} parameters to {curves.y.size:,} points is too large; find"
            " the shared ones from a sample of the groups, and then name them in `fixed`"
        )
    budget, task.model.budget = task.model.budget, math.inf
    starts = _starts(
        setup._replace(loss="linear", loss_scale=None), curves, given, is_shared, progress
    )
    task.model.calls, task.model.budget = 0, budget
    x0 = {
        name: column[0] if shared else column
        for name, column, shared in zip(names, starts.T, is_shared, strict=True)
    }
    sides = zip(task.box.lower, task.box.upper, strict=True)
    parameters = Parameters(x0, dict(zip(names, sides, strict=True)), setup.fixed)
    each = [curves.alone(row) for row in range(len(curves))]
    residuals, sigma = _joint_residuals(setup, each)
    squares = squares_for(setup, residuals, parameters, sigma)
    optimum = solve(squares, setup.loss, setup.loss_scale)
    return CurveFit(squares, optimum, task.model.f, [*map(points_of, each)], groups)


def _starts(setup: Setup, curves: Curves, given: Array, is_shared: Array, progress: bool) -> Array:
    """The median of the groups' own values for the shared parameters, and the others to suit."""
    task, given = setup.task, given.copy()
    found = fit_many(setup, curves, given, math.inf, progress)
    is_sound = (found.status == "converged") & np.isfinite(found.errors).all(axis=1)
    if is_sound.any():
        typical = np.quantile(found.x[is_sound], 0.5, axis=0, method="lower")
    elif (pooled := search(task, curves.pooled(), given[0])) is not None:
        typical = pooled  # No group can settle all the parameters by itself.
    else:
        typical = task.completed(given[0])
    is_free = np.isin(range(len(is_shared)), task.free)
    starts = np.where(is_sound[:, None] & ~is_shared, found.x, np.where(is_free, typical, given))
    if len(own := np.flatnonzero(is_free & ~is_shared)):
        held = setup._replace(task=task._replace(free=own))
        refitted = fit_many(held, curves, starts, math.inf, progress)
        starts = np.where((refitted.status == "converged")[:, None], refitted.x, starts)
    return starts


def _joint_residuals(setup: Setup, each: list[Curves]) -> tuple[Callable[..., Array], Array | None]:
    """The groups' residuals in turn. A call computes only those whose parameters have changed."""
    model, blocks = setup.task.model, [curve.block(np.zeros(1, np.int64)) for curve in each]
    kept = [block.weights[0] > 0 for block in blocks]
    ends = np.cumsum([0, *map(np.count_nonzero, kept)])
    values, known = np.empty(ends[-1]), np.full((len(each), len(setup.names)), np.nan)

    def residuals(parameters: dict[str, Array]) -> Array:
        sets = np.empty_like(known)
        for column, entries in zip(sets.T, parameters.values(), strict=True):
            column[:] = entries
        for row in np.flatnonzero((sets != known).any(axis=1)).tolist():
            curve = model.curve(each[row].x, sets[row], len(each[row].y))
            values[ends[row] : ends[row + 1]] = (blocks[row].y[0] - curve)[kept[row]]
            known[row] = sets[row]
        return values

    pairs = zip(each, kept, strict=True)
    sigmas = [np.resize(c.sigma, len(k))[k] for c, k in pairs if c.sigma is not None]
    return residuals, np.concatenate(sigmas) if sigmas else None
