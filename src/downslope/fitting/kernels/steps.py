"""One Levenberg–Marquardt step for each of many runs, from the model's values at their trials.

A run asks for its next point and for that point with each free parameter moved a little. So one
call of the model gives the new cost, and the Jacobian in case the step is accepted. If the model is
a `Formula`, that gives both, and a run takes all its steps without leaving the kernel.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from downslope._checks import Array
from downslope._compiled.alignment import aligned_zeros
from downslope._compiled.deferred import types
from downslope._compiled.policy import kernel, part, unchecked
from downslope.derivatives.precision import DOUBLE
from downslope.fitting.kernels.algebra import dot, invert_root, solve, subtract
from downslope.fitting.kernels.formulas import Formula, evaluate
from downslope.fitting.kernels.trust import DAMPINGS, NEAR_RADIUS, next_damping, next_radius

# A run goes on, has ended with sound errors, has ended with poor ones, or has no way down. It is
# `KINKED` if it has none although the slopes are exact, and they put an optimum close by.
RUNNING, VERIFIED, SINGULAR, STUCK, KINKED = range(5)
# The columns of `Runs.notes`. `PROMISE` and `LENGTH` are those of the step that is on trial.
COST, RADIUS, PROMISE, LENGTH = range(4)

_GOAL = 1e-10  # of the cost left to gain; for 100 points, that is 1e-4 standard errors
_ROUNDING = 1e-28  # of the data's own sum of squares, where the model is exact
_LEAST_RADIUS = 1e-9  # of the length of the residuals
_NEAR_KINK = 4.0  # of χ², that the slopes beside a kink may still promise: two standard errors
_RIDGE = 1e-14  # outweighs the rounding of a singular matrix whose diagonal is 1
# Forward differences have about eight digits, so errors keep four up to this condition number.
_CONDITION = 1e4
_FIRST_STEP = 1e-7  # for a difference, as a share of its parameter, or of 1 if that is 0
_WIDEST_STEP = 1e-3  # in the same terms, for a parameter that has hardly any effect
_SLACK = 300.0  # A difference whose step is off by more than this factor is taken again.
_FEWEST_ULPS = 8
_PADDING = 16  # numbers: two of the widest vectors


class Runs(NamedTuple):
    """The arrays of all the runs. Those from `x` to `status` have a row for each run."""

    y: Array  # a row for each curve
    weights: Array  # the same; 0 at a gap
    sizes: Array  # for each curve, the weighted length of y, and that of y less its mean
    lower: Array
    upper: Array
    free: Array  # the positions of the parameters that move
    x: Array  # the best point so far
    curves: Array  # the curve that the run fits
    trials: Array  # the point on trial, and then that point with each free parameter moved
    steps: Array  # those moves
    norms: Array  # of the Jacobian's columns at `x`, which are divided by these in what follows
    scales: Array  # the largest of those so far, in which the radius is measured
    gradient: Array
    gram: Array  # JᵀJ, in the lower triangle
    axes: Array  # of the last step's matrix; at the end, of the covariance
    notes: Array
    status: Array
    columns: Array  # Scratch space: the residuals and their changes, padded with zeros.
    vectors: Array  # Scratch space: a step, its derivative in the damping, and what moves.
    formula: Formula  # It has no code if the model was not traced.

    @property
    def is_traced(self) -> bool:
        return bool(len(self.formula.code))


def new_runs(
    data: tuple[Array, Array, Array],
    bounds: tuple[Array, Array, Array],
    x: Array,
    curves: Array,
    formula: Formula,
) -> Runs:
    """`data` and `bounds` are the first fields of `Runs`."""
    (count, width), size = x.shape, len(bounds[2])
    padded = -(-data[0].shape[1] // _PADDING) * _PADDING
    steps, norms, scales, gradient = np.zeros((4, count, size))
    gram, axes = np.zeros((2, count, size, size))
    runs = Runs(
        *data,
        *bounds,
        np.array(x, np.float64, order="C"),
        curves,
        np.empty((count, size + 1, width)),
        steps,
        norms,
        scales,
        gradient,
        gram,
        axes,
        np.zeros((count, LENGTH + 1)),
        np.zeros(count, np.int64),
        aligned_zeros((size + 1) * padded, np.dtype(float)).reshape(-1, padded),
        np.empty((3, size)),
        formula,
    )
    advance(runs, np.arange(count), np.empty((0, 0, 0)), 0)
    return runs


def advance(runs: Runs, chosen: Array, values: Array, iterations: int = 1) -> int:
    """Step the `chosen` runs, given the model at their trials. With no iterations, start them.

    For a formula, `values` is room for one run. Returns the most iterations that any run took.
    """
    count: int = _compiled()(runs, chosen, values, iterations)
    return count


@functools.cache
def _compiled() -> Any:
    vector, matrix, cube = (types.Array(types.float64, rank, "C") for rank in (1, 2, 3))
    whole, code = (types.Array(types.int64, rank, "C") for rank in (1, 2))
    shared = [matrix, matrix, matrix, vector, vector, whole]
    own = [matrix, whole, cube, matrix, matrix, matrix, matrix, cube, cube, matrix, whole]
    formula = types.NamedTuple([code, whole, vector, cube, matrix], Formula)
    runs = types.NamedTuple([*shared, *own, matrix, matrix, formula], Runs)
    return unchecked(kernel(_advance, types.int64(runs, whole, cube, types.int64), "float64"))


def _advance(runs: Runs, chosen: Array, values: Array, iterations: int) -> int:
    is_traced, most = len(runs.formula.code) > 0, 0
    for position in range(len(chosen)):
        run, taken = chosen[position], 0
        if not iterations:
            _begin(runs, run, is_traced)
        while taken < iterations and runs.status[run] == RUNNING:
            if is_traced:
                evaluate(runs.formula, runs.trials[run, 0], runs.curves[run], values[0])
            if _judge(runs, run, values[0 if is_traced else position], is_traced):
                runs.status[run] = _step(runs, run)
            taken += 1
        if not is_traced:
            _ask(runs, run)
        most = max(most, taken)
    return most


@part
def _begin(runs: Runs, run: int, is_traced: bool) -> None:
    runs.notes[run, COST] = math.inf
    for k in range(runs.x.shape[1]):
        runs.trials[run, 0, k] = runs.x[run, k]
    for j in range(len(runs.free)):
        entry = abs(runs.x[run, runs.free[j]])
        runs.steps[run, j] = 1.0 if is_traced else _FIRST_STEP * (entry if entry else 1.0)


@part
def _ask(runs: Runs, run: int) -> None:
    """Write the moved copies of the trial. Each move goes away from a near bound."""
    trials, steps = runs.trials[run], runs.steps[run]
    for j in range(len(steps)):
        for k in range(trials.shape[1]):
            trials[j + 1, k] = trials[0, k]
        k = runs.free[j]
        entry, step = trials[0, k], max(abs(steps[j]), _FEWEST_ULPS * DOUBLE * abs(trials[0, k]))
        above, below = runs.upper[k] - entry, entry - runs.lower[k]
        moved = entry + min(step, above) if above >= below else entry - min(step, below)
        trials[j + 1, k] = min(max(moved, runs.lower[k]), runs.upper[k])
        steps[j] = trials[j + 1, k] - entry


@part
def _judge(runs: Runs, run: int, values: Array, is_traced: bool) -> bool:
    """Accept the trial if it is lower. False if no step is to be taken from here."""
    curve, notes, columns = runs.curves[run], runs.notes[run], runs.columns
    subtract(columns[0], values[0], 1.0, runs.y[curve], runs.weights[curve])
    cost = dot(columns, 0, 0) / 2
    is_repeat = notes[COST] < math.inf and not notes[PROMISE]
    if notes[PROMISE]:
        fall = notes[COST] - cost
        notes[RADIUS] = next_radius(notes[RADIUS], notes[LENGTH], fall, notes[PROMISE])
    if not (cost < notes[COST] or is_repeat):
        if notes[COST] == math.inf:
            runs.status[run] = STUCK
        return bool(notes[COST] < math.inf)
    notes[COST], notes[PROMISE] = cost, 0.0
    for k in range(runs.x.shape[1]):
        runs.x[run, k] = runs.trials[run, 0, k]
    for j in range(len(runs.free)):  # A formula gives the slopes themselves.
        subtract(columns[j + 1], values[j + 1], 1.0 - is_traced, values[0], runs.weights[curve])
    _linearize(runs, run)
    return is_traced or _tune_steps(runs, run) or is_repeat


@part
def _linearize(runs: Runs, run: int) -> None:
    columns, gram, inverses = runs.columns, runs.gram[run], runs.vectors[0]
    for j in range(len(inverses)):
        change, step = math.sqrt(dot(columns, j + 1, j + 1)), runs.steps[run, j]
        is_used = 0 < change < math.inf
        inverses[j] = math.copysign(1 / change, step) if is_used else 0.0
        runs.norms[run, j] = change / abs(step) if is_used else 0.0
        runs.gradient[run, j] = dot(columns, j + 1, 0) * inverses[j] if is_used else 0.0
        for k in range(j):
            both = inverses[j] * inverses[k]
            gram[j, k] = dot(columns, j + 1, k + 1) * both if both else 0.0


@part
def _tune_steps(runs: Runs, run: int) -> bool:
    """Balance the rounding of the curve's size against the bend over its spread.

    False if the last steps were far off, as the first is for a time stamp.
    """
    sizes, miss = runs.sizes[runs.curves[run]], math.sqrt(2 * runs.notes[run, COST])
    change = math.sqrt(DOUBLE * (sizes[0] + miss) * (sizes[1] + miss))
    were_fine = True
    for j in range(len(runs.free)):
        entry, last = abs(runs.x[run, runs.free[j]]), abs(runs.steps[run, j])
        step = min(change / runs.norms[run, j], 2 * _SLACK * last)
        step = min(step, _WIDEST_STEP * max(entry, 1.0)) if entry else step
        runs.steps[run, j] = step = max(step, _FEWEST_ULPS * DOUBLE * entry)
        were_fine &= last < _SLACK * step and step < _SLACK * last
    return were_fine


@part
def _step(runs: Runs, run: int) -> int:
    """Put the next point on trial, and return the run's status."""
    notes, norms, scales, x = runs.notes[run], runs.norms[run], runs.scales[run], runs.x[run]
    shift, slope, moving = runs.vectors[0], runs.vectors[1], runs.vectors[2]
    reach = 2 * notes[COST]
    for j in range(len(norms)):
        k, gradient = runs.free[j], runs.gradient[run, j]
        is_held = x[k] <= runs.lower[k] if gradient > 0 else x[k] >= runs.upper[k]
        moving[j] = norms[j] > 0 and not is_held
        scales[j] = max(scales[j], norms[j])
        reach += (scales[j] * x[k]) ** 2
    if not notes[RADIUS]:  # The first step may change the parameters by about their own sizes.
        notes[RADIUS] = math.sqrt(reach)
    enough = _GOAL * notes[COST] + _ROUNDING * runs.sizes[runs.curves[run], 0] ** 2
    damping, least = 0.0, _LEAST_RADIUS * math.sqrt(notes[COST])
    for _ in range(DAMPINGS):
        if not _factor(runs, run, damping):
            damping = max(10 * damping, _RIDGE)
            continue
        for j in range(len(shift)):
            shift[j] = -runs.gradient[run, j] * moving[j]
        gain = solve(runs.axes[run], shift) / 2
        if notes[RADIUS] <= least and gain > enough:
            is_near = gain * runs.y.shape[1] < _NEAR_KINK * notes[COST] and not damping
            return _finish(runs, run, KINKED) if is_near and len(runs.formula.code) else STUCK
        if gain <= enough and not damping:
            _move(runs, run)  # The last step is too small to need a trial.
            for k in runs.free:
                x[k] = runs.trials[run, 0, k]
            return _finish(runs, run, VERIFIED)
        length = 0.0
        for j in range(len(shift)):
            weight = scales[j] / norms[j] if moving[j] else 0.0
            length += (weight * shift[j]) ** 2
            slope[j] = weight * weight * shift[j]
        notes[LENGTH] = length = math.sqrt(length)
        if length <= NEAR_RADIUS * notes[RADIUS]:
            notes[PROMISE] = _move(runs, run)
            if notes[PROMISE] > 0:
                return RUNNING
            notes[RADIUS] = next_radius(notes[RADIUS], length, 0.0, 0.0)  # A bound bent it uphill.
        shortening = solve(runs.axes[run], slope) / length / length
        damping = next_damping(damping, length, notes[RADIUS], shortening)
    return STUCK


@part
def _factor(runs: Runs, run: int, damping: float) -> bool:
    axes, moving = runs.axes[run], runs.vectors[2]
    for j in range(len(axes)):
        for k in range(j):
            axes[j, k] = runs.gram[run, j, k] * moving[j] * moving[k]
        weight = runs.scales[run, j] / runs.norms[run, j] if moving[j] else 0.0
        axes[j, j] = 1 + _RIDGE + (damping * weight * weight if damping else 0.0)
    return invert_root(axes)


@part
def _move(runs: Runs, run: int) -> float:
    """Make the trial from the step, cut back to the bounds. Returns the fall that it promises."""
    shift, trial, promise = runs.vectors[0], runs.trials[run, 0], 0.0
    for j in range(len(shift)):
        k, norm = runs.free[j], runs.norms[run, j]
        entry = runs.x[run, k] + (shift[j] / norm if norm else 0.0)
        trial[k] = min(max(entry, runs.lower[k]), runs.upper[k])
        shift[j] = (trial[k] - runs.x[run, k]) * norm
        pull = runs.gradient[run, j] + shift[j] / 2
        for other in range(j):
            pull += runs.gram[run, j, other] * shift[other]
        promise -= pull * shift[j]
    return promise


@part
def _finish(runs: Runs, run: int, status: int) -> int:
    """The axes go back to the parameters' units. The `status` holds if they are sound."""
    axes = runs.axes[run]
    for j in range(len(axes)):
        norm, inflation = runs.norms[run, j], 0.0
        for row in range(j, len(axes)):
            inflation += axes[row, j] ** 2
            axes[row, j] = axes[row, j] / norm if runs.vectors[2, j] else 0.0
        if not (norm and inflation < _CONDITION**2):
            status = SINGULAR
    return status
