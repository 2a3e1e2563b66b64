"""`minimize`, and its adapter for SciPy."""

import inspect
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy.typing import ArrayLike

from downslope._checks import number, whole_number
from downslope.derivatives.calling.workers import Workers, mapper
from downslope.descent.diagnosis import diagnose, with_advice
from downslope.descent.given_rule import GivenRule
from downslope.descent.inspection import DEFAULT_TOL
from downslope.descent.objective import Function, Objective
from downslope.descent.quasi_newton import QuasiNewton
from downslope.descent.result import Callback, Progress, Result, Trail
from downslope.descent.rules import Optimizer

if TYPE_CHECKING:
    from scipy.optimize import OptimizeResult

# What scipy.optimize.minimize passes to every custom method, besides args and callback.
_FROM_SCIPY = {"jac", "hess", "hessp", "bounds", "constraints"}
_SCIPY_STATUS = {"converged": 0, "max_steps": 1, "stopped": 99}


def minimize(
    f: Function,
    x0: ArrayLike,
    grad: Function | None = None,
    optimizer: Optimizer | None = None,
    max_steps: int = 10_000,
    tol: float = DEFAULT_TOL,
    *,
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
        f: Takes an array shaped like `x0`, then `args`, and returns one number.
        x0: The start: a number or an array of any shape. It is never changed.
        grad: Returns the gradient, shaped like `x0`. Without it, differences of `f` are used.
        optimizer: `SGD` or `Adam`, whose steps are taken exactly. Without one, steps come from
            quasi-Newton directions and a line search, and there is nothing to tune.
        max_steps: The most steps to take; also the length of the run for a schedule.
        tol: How near the minimum must be, as a share of each variable's typical size, judged by
            the gradient and the curvature. With 0, an optimiser takes all `max_steps`.
        args: Further arguments for `f` and `grad`.
        callback: Called after each step with the `step`, `x` and `value`. Return True to stop.
        suggest_rate: If the learning rate was at fault, run trials to find one that works.
        workers: Spreads the evaluations of each numerical gradient: a count or a `map` function.
        from_scipy: Filled in by `scipy.optimize.minimize(method=minimize)`; see `scipy_method`.
    """
    if from_scipy:
        if not from_scipy.keys() >= _FROM_SCIPY:
            raise TypeError(
                f"minimize() has no argument {min(from_scipy)!r}; its main ones are grad,"
                " optimizer, max_steps and tol, and a rate goes in optimizer=SGD(rate)"
            )
        from_scipy.update(optimizer=optimizer, max_steps=max_steps, tol=tol, workers=workers)
        from_scipy.update(callback=callback, suggest_rate=suggest_rate)
        return cast(Result, scipy_method(f, x0, args, **from_scipy))
    _check_callables(f, grad, callback)
    if not isinstance(optimizer, Optimizer | None):
        raise TypeError(
            f"optimizer must be like SGD(0.1) or Adam(0.01), or None, not {optimizer!r}"
        )
    max_steps = whole_number(max_steps, "max_steps", minimum=0)
    tol = number(tol, "tol", at_least=0, below=1)
    args = args if isinstance(args, tuple) else (args,)

    # Overflow and NaN are expected on the way, and are reported through the status.
    with np.errstate(all="ignore"), mapper(workers) as run_all:
        objective = Objective(f, x0, grad, args, None if workers is None else run_all)
        trail = Trail(objective, callback)
        if optimizer is None:
            return trail.result(QuasiNewton(objective, trail, max_steps, tol).run())
        run = GivenRule(objective, trail, optimizer, max_steps, tol)
        ending, rate_at_fault = diagnose(run, run.run())
        return trail.result(with_advice(run, ending) if rate_at_fault and suggest_rate else ending)


def scipy_method(
    fun: Function,
    x0: ArrayLike,
    args: tuple[Any, ...] = (),
    *,
    jac: Function | None = None,
    hess: object = None,
    hessp: object = None,
    bounds: object = None,
    constraints: object = (),
    callback: Function | None = None,
    maxiter: int | None = None,
    disp: bool = False,
    **options: Any,
) -> "OptimizeResult[Any]":
    """`minimize` as a `method=` for `scipy.optimize.minimize`.

    SciPy's `options` are those of `minimize`, and `maxiter` and `disp`. The result has SciPy's
    fields, and the full `Result` as `details`. `hess` and `hessp` are not needed and not used.
    """
    from scipy.optimize import OptimizeResult

    if bounds is not None or constraints:
        raise ValueError(
            "this method takes no bounds or constraints; use method='L-BFGS-B' or 'SLSQP', or"
            " change variables (such as x = exp(u) for x > 0)"
        )
    if maxiter is not None:
        options["max_steps"] = maxiter
    watcher = None if callback is None else _from_scipy_callback(callback)
    result = minimize(fun, x0, jac, args=args, callback=watcher, **options)
    if disp:
        print(result)
    return OptimizeResult(
        x=result.x,
        fun=result.value,
        jac=result.gradient,
        success=result.converged,
        status=_SCIPY_STATUS.get(result.status, 2),
        message=result.message,
        nit=result.steps,
        nfev=result.evaluations,
        njev=result.gradient_evaluations,
        details=result,
    )


def _from_scipy_callback(callback: Function) -> Callback:
    """SciPy's callbacks take x, or a result if they name it so, and stop by raising."""
    from scipy.optimize import OptimizeResult

    try:
        wants_result = set(inspect.signature(callback).parameters) == {"intermediate_result"}
    except ValueError:  # some built-in functions have no signature
        wants_result = False

    def watch(progress: Progress) -> bool:
        try:
            if wants_result:
                callback(intermediate_result=OptimizeResult(x=progress.x, fun=progress.value))
            else:
                callback(progress.x)
        except StopIteration:
            return True
        return False

    return watch


def _check_callables(f: object, grad: object, callback: object) -> None:
    if not callable(f):
        raise TypeError(f"f must be a function of x, not {type(f).__name__}")
    if isinstance(grad, Optimizer):
        raise TypeError("the third argument is grad; pass the optimiser as optimizer=")
    for name, given in (("grad", grad), ("callback", callback)):
        if given is not None and not callable(given):
            raise TypeError(f"{name} must be a function or None, not {type(given).__name__}")
