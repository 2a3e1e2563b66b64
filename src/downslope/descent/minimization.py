"""`minimize`, also as a method for SciPy."""

from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Literal, cast

import numpy as np
from numpy.typing import ArrayLike

from downslope._checks import InputTypeError, number, whole_number
from downslope.derivatives.calling.policy import with_args
from downslope.derivatives.calling.workers import Workers, mapper
from downslope.descent.diagnosis import diagnose, with_advice
from downslope.descent.endings import at_rest
from downslope.descent.given_rule import GivenRule
from downslope.descent.quasi_newton import MAX_STEPS, Descent
from downslope.descent.result import Callback, Ending, Result, Trajectory
from downslope.descent.rules import Optimizer
from downslope.descent.scipy_adapter import ALWAYS_PASSED, run_for_scipy
from downslope.problem.function import BudgetSpentError, CountedFunction
from downslope.problem.objective import Function, Gradient, Objective
from downslope.problem.parameters import Parameters
from downslope.verification.inspection import DEFAULT_TOL
from downslope.verification.restarts import best_optimum

if TYPE_CHECKING:
    from scipy.optimize import OptimizeResult


def minimize(
    f: Function,
    x0: ArrayLike | Mapping[Any, ArrayLike],
    grad: Function | bool | Literal["numerical"] | None = None,
    optimizer: Optimizer | None = None,
    max_steps: int = MAX_STEPS,
    tol: float = DEFAULT_TOL,
    *,
    bounds: Any = None,
    fixed: Any = (),
    max_evaluations: int | None = None,
    args: tuple[Any, ...] = (),
    callback: Callback | None = None,
    suggest_rate: bool = True,
    workers: Workers = None,
    **from_scipy: Any,
) -> Result:
    """Descend `f` from `x0`, and say how the run ended.

    >>> result = minimize(lambda x: (x[0] - 1) ** 2 + 10 * (x[1] + 2) ** 2, [0, 0])
    >>> result.status, result.x.round(6)
    ('converged', array([ 1., -2.]))

    Args:
        f: Takes a point in the form of `x0`, then `args`, and returns one number.
        x0: The start: a number, an array of any shape, or a dict of them. It is never changed.
        grad: Returns the gradient in the form of `x0`; or True, if `f` returns (value, gradient).
            Without it, `f` is traced if that is possible and pays, and otherwise its differences
            are used. With "numerical", it is never traced.
        optimizer: A rule such as `SGD` or `Adam`, whose steps are taken exactly. Without one, they
            come from quasi-Newton directions and a line search, and there is nothing to tune.
        max_steps: The most steps to take; also the length of the run for a schedule.
        tol: How near the minimum must be, as a share of each variable's typical size, judged by
            the gradient and the curvature. With 0, an optimiser takes all `max_steps`.
        bounds: Limits outside which `f` is never called: (lower, upper), a list with a pair for
            each entry, a `scipy.optimize.Bounds`, or {name: (lower, upper)}. None is no bound.
        fixed: The names or indices of the variables that keep their values from `x0`.
        max_evaluations: The most calls of `f`.
        args: Further arguments for `f` and `grad`.
        callback: Called after each step with the `step`, `x` and `value`. Return True to stop.
        suggest_rate: If the learning rate was at fault, run trials to find one that works.
        workers: Spreads the evaluations of each numerical gradient: a count or a `map` function.
        from_scipy: Filled in by `scipy.optimize.minimize(method=minimize)`; see `scipy_method`.
    """
    if from_scipy:
        if not from_scipy.keys() >= ALWAYS_PASSED:
            raise InputTypeError(
                f"minimize() has no argument {min(from_scipy)!r}; its main ones are grad,"
                " optimizer, max_steps and tol, and a rate goes in optimizer=SGD(rate)"
            )
        from_scipy.update(optimizer=optimizer, max_steps=max_steps, tol=tol, workers=workers)
        from_scipy.update(callback=callback, suggest_rate=suggest_rate, bounds=bounds, fixed=fixed)
        from_scipy.update(max_evaluations=max_evaluations)
        return cast(Result, run_for_scipy(minimize, f, x0, args, from_scipy))
    _check_callables(f, grad, callback)
    if not isinstance(optimizer, Optimizer | None):
        raise InputTypeError(
            f"optimizer must be like SGD(0.1) or Adam(0.01), or None, not {optimizer!r}"
        )
    max_steps = whole_number(max_steps, "max_steps", minimum=0)
    tol = number(tol, "tol", at_least=0)
    parameters = Parameters(x0, bounds, fixed)
    slopes: Gradient = with_args(grad, args, "grad") if callable(grad) else grad or None

    # Overflow and NaN are expected on the way, and are reported through the status.
    with np.errstate(all="ignore"), mapper(workers) as run:
        function = CountedFunction(f, parameters, args, max_evaluations, run)
        objective = Objective(function, slopes)
        trajectory = Trajectory(objective, callback)
        return trajectory.result(
            _run(objective, trajectory, optimizer, max_steps, tol, suggest_rate)
        )


def _run(
    objective: Objective,
    trajectory: Trajectory,
    optimizer: Optimizer | None,
    max_steps: int,
    tol: float,
    suggest_rate: bool,
) -> Ending:
    x, end = objective.parameters.start, None
    if not x.size:
        return Ending("converged", "Every variable is fixed.", x, objective.first, x)
    with suppress(BudgetSpentError):
        if optimizer is None:
            found = best_optimum(Descent(objective, trajectory, max_steps, tol), x)
            return at_rest(objective, trajectory, found)
        run = GivenRule(objective, objective.begin(x), trajectory, optimizer, max_steps, tol)
        end, is_rate_at_fault = diagnose(run, run.run())
        if is_rate_at_fault and suggest_rate:
            end = with_advice(run, end)
    return end or trajectory.out_of_evaluations()


def scipy_method(
    fun: Function, x0: ArrayLike, args: tuple[Any, ...] = (), **options: Any
) -> "OptimizeResult[Any]":
    """`minimize` as a `method=` for `scipy.optimize.minimize`.

    It takes SciPy's `jac`, `bounds`, `tol` and `callback`. Its `options` are those of `minimize`,
    and `maxiter`, `maxfun`, `maxfev`, `disp` and `return_all`; the tolerances of SciPy's other
    methods are accepted and not needed. The result has SciPy's fields, and ours as `details`.
    """
    return run_for_scipy(minimize, fun, x0, args, options)


def _check_callables(f: object, grad: object, callback: object) -> None:
    if not callable(f):
        raise InputTypeError(f"f must be a function of x, not {type(f).__name__}")
    if isinstance(grad, Optimizer):
        raise InputTypeError("the third argument is grad; pass the optimiser as optimizer=")
    is_option = isinstance(grad, bool | None) or (isinstance(grad, str) and grad == "numerical")
    if not (is_option or callable(grad)):
        raise InputTypeError(
            f'grad must be a function, True, "numerical" or None, not {grad!r:.40}'
        )
    if not (callback is None or callable(callback)):
        raise InputTypeError(f"callback must be a function or None, not {type(callback).__name__}")
