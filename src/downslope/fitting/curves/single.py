"""One curve: a local fit from the caller's start, and a search if that leaves any doubt."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from downslope._checks import Array, InputError
from downslope.derivatives.calling.policy import UndefinedError
from downslope.derivatives.vectors import norm
from downslope.fitting.curves.blocks import (
    Task,
    Verdicts,
    along_kinks,
    begin,
    confirms,
    descend,
    judge,
    squares_of,
)
from downslope.fitting.curves.data import Block, Curves
from downslope.fitting.curves.result import CurveFit, Points
from downslope.fitting.curves.starts import search
from downslope.fitting.kernels.steps import VERIFIED, Runs
from downslope.fitting.squares.cost import SumOfSquares
from downslope.fitting.squares.residuals import Residuals
from downslope.fitting.squares.search import RESOLUTION
from downslope.fitting.squares.solution import solve
from downslope.problem.function import BudgetSpentError, CountedFunction
from downslope.problem.parameters import Parameters
from downslope.verification.criterion import Information, Optimum

_ONE = np.zeros(1, np.int64)  # the run's curve
_NEARLY_EXACT = 1e-14  # of the data's squares; then the rounding of the model must be measured


class Setup(NamedTuple):
    """All that `curve_fit` was told, but for the data and the start."""

    task: Task
    names: list[str]
    is_absolute: bool
    loss: str
    loss_scale: float | None
    covariance: Array | None

    @property
    def fixed(self) -> list[str]:
        free = self.task.free.tolist()
        return [name for at, name in enumerate(self.names) if at not in free]


def fit_curve(setup: Setup, curve: Curves, given: Array) -> CurveFit:
    """`given` is NaN for the parameters that have no start."""
    task, block = setup.task, curve.block(_ONE)
    if block.counts[0] < max(len(task.free), 1):
        raise InputError(
            f"there are {block.counts[0]} points, too few for {len(task.free)} parameters"
        )
    first = None
    if not np.isnan(given).any():
        first = _from_start(setup, curve, block, given)
        if first and first.is_settled:
            return first.fit
        task.check_blocks(block, given)
    found = search(task, curve, given)
    second = None if found is None else _from_start(setup, curve, block, found)
    if not (first and second):
        if attempt := first or second:
            return attempt.fit
        # If the model raises an error, that is the best explanation.
        task.model.curve(curve.x, task.completed(given), len(curve.y))
        raise InputError(
            "the model is not finite at any start that was tried; check it at each x, such as 0"
            " under a logarithm"
        )
    if first.verdict.are_beaten_by(second.verdict)[0]:
        ratio = first.verdict.squares[0] / second.verdict.squares[0]
        second.fit.message += (
            f" From p0, the sum of squares was {ratio:.3g} times as large, so this is another"
            " optimum; bounds keep a fit near its start."
        )
        return second.fit
    is_as_low = second.verdict.squares[0] <= first.verdict.squares[0] * (1 + RESOLUTION)
    return second.fit if is_as_low and _soundness(second.fit) > _soundness(first.fit) else first.fit


def polish(setup: Setup, curve: Curves, start: Array) -> CurveFit:
    """The local fit from `start`."""
    return _local(setup, curve, curve.block(_ONE), start)


class _Attempt(NamedTuple):
    fit: CurveFit
    verdict: Verdicts
    is_settled: bool


def _from_start(setup: Setup, curve: Curves, block: Block, start: Array) -> _Attempt | None:
    """None if the model is not finite there."""
    task = setup.task
    try:
        fit = _local(setup, curve, block, start)
    except UndefinedError:
        return None
    if fit.status == "max_evaluations":
        raise BudgetSpentError
    residuals = np.zeros(block.y.shape)
    residuals[block.weights > 0] = fit.residuals * block.units
    verdict = judge(task, block, _ONE, residuals)
    # Outliers would mislead the search, which minimises plain squares.
    is_trusted = verdict.are_trusted[0] or setup.loss != "linear"
    return _Attempt(fit, verdict, not len(task.free) or (fit.converged and is_trusted))


def _soundness(fit: CurveFit) -> tuple[bool, int]:
    return fit.converged, -len(fit.undetermined)


def _local(setup: Setup, curve: Curves, block: Block, start: Array) -> CurveFit:
    """A block of one run is quickest. The general search takes whatever it leaves unverified."""
    task, model = setup.task, setup.task.model
    runs = _verified_run(setup, block, start)
    squares = _squares_at(setup, curve, block, start if runs is None else runs.x[0])
    if runs is not None and not confirms(runs, (norm(squares.first) * block.units[0]) ** 2)[0]:
        runs, squares = None, _squares_at(setup, curve, block, start)
    if runs is not None and _has_plain_errors(task, runs):
        optimum = _verified(squares, runs.axes[0] * block.units[0])
    else:
        optimum = solve(squares, setup.loss, setup.loss_scale)
    model.calls = squares.function.evaluations
    return CurveFit(squares, optimum, model.f, [points_of(curve)])


def _verified_run(setup: Setup, block: Block, start: Array) -> Runs | None:
    task = setup.task
    if setup.loss != "linear" or setup.covariance is not None or not len(task.free):
        return None
    runs = begin(task, block, _ONE, start[None])
    if not runs.is_traced:
        task.check_blocks(block, start)
    if task.model.broadcasts:
        along_kinks(task, block, descend(task, block, runs))
    return runs if runs.status[0] == VERIFIED else None


def _has_plain_errors(task: Task, runs: Runs) -> bool:
    """Not on a bound, nor where the residuals are only the model's rounding."""
    if task.box.is_bounded and task.box.touches(runs.x[0])[task.free].any():
        return False
    return bool(squares_of(runs)[0] > _NEARLY_EXACT * runs.sizes[0, 0] ** 2)


def _squares_at(setup: Setup, curve: Curves, block: Block, start: Array) -> SumOfSquares:
    model, box, _ = setup.task
    kept: Any = slice(None) if block.counts[0] == block.y.shape[1] else block.weights[0] > 0
    y, x, points = block.y[0], curve.x, len(curve.y)
    sigma = None if curve.sigma is None else np.resize(curve.sigma, len(y))[kept]
    if setup.covariance is not None:
        sigma = np.kron(np.eye(len(y) // points), setup.covariance)[kept][:, kept]

    def residuals(parameters: dict[str, float]) -> Array:
        return np.asarray((y - model.curve(x, parameters.values(), points))[kept])

    bounds = SimpleNamespace(lb=box.lower, ub=box.upper) if box.is_bounded else None
    x0 = dict(zip(setup.names, start.tolist(), strict=True))
    return squares_for(setup, residuals, Parameters(x0, bounds, setup.fixed), sigma)


def squares_for(
    setup: Setup, residuals: Callable[..., Array], parameters: Parameters, sigma: Array | None
) -> SumOfSquares:
    """It goes on counting the model's calls, within the same budget."""
    model = setup.task.model
    function = CountedFunction(residuals, parameters, name="the model")
    function.evaluations, function.budget = model.calls, model.budget
    known = 1.0 if sigma is None and setup.is_absolute else sigma
    return SumOfSquares(Residuals(function, known, is_relative=not setup.is_absolute))


def points_of(curve: Curves) -> Points:
    return Points(curve.x, curve.y.copy(), None if curve.sigma is None else curve.sigma.copy())


def _verified(squares: SumOfSquares, axes: Array) -> Optimum:
    (x, value), none = squares.lowest, np.zeros(len(axes), bool)
    resolution = 2 * RESOLUTION * squares.spread(value)[1]
    information = Information(axes, axes[:0], none, none)
    return Optimum(x, value, "minimum", squares.parameters.box, resolution, information, none)
