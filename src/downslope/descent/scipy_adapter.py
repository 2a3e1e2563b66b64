"""Between SciPy's protocol for a custom method and `minimize`."""

import inspect
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from downslope._checks import InputError
from downslope.descent.result import Callback, Progress, Result
from downslope.problem.objective import Function

if TYPE_CHECKING:
    from scipy.optimize import OptimizeResult

# What scipy.optimize.minimize passes to every custom method, besides what `minimize` names itself.
ALWAYS_PASSED = {"jac", "hess", "hessp", "constraints"}

_STATUS = {"converged": 0, "max_steps": 1, "max_evaluations": 1, "stopped": 99}
_OTHER_STATUS = 2
_COUNTS = {"maxiter": "max_steps", "maxfun": "max_evaluations", "maxfev": "max_evaluations"}
_OWN_OPTIONS = {
    "optimizer",
    "max_steps",
    "max_evaluations",
    "tol",
    "fixed",
    "suggest_rate",
    "workers",
}
# The tolerances and tuning of SciPy's own methods. A verified minimum needs none of them.
_NOT_NEEDED = {
    "gtol",
    "ftol",
    "xtol",
    "xrtol",
    "xatol",
    "fatol",
    "norm",
    "eps",
    "finite_diff_rel_step",
    "maxcor",
    "maxls",
    "iprint",
    "c1",
    "c2",
    "hess_inv0",
    "adaptive",
    "verbose",
    "hess",
    "hessp",
}


def run_for_scipy(
    minimize: Callable[..., Result], f: Function, x0: Any, args: Any, given: dict[str, Any]
) -> "OptimizeResult[Any]":
    """Translate SciPy's arguments, run, and translate the result."""
    from scipy.optimize import Bounds, OptimizeResult, OptimizeWarning

    given = {name: value for name, value in given.items() if value is not None}
    if given.pop("constraints", ()):
        raise InputError("this method takes bounds but no constraints; use method='SLSQP'")
    options = {name: given.pop(name) for name in _OWN_OPTIONS & given.keys()}
    for name in _COUNTS.keys() & given.keys():
        if np.isfinite(count := given.pop(name)):
            options[_COUNTS[name]] = int(count)
    if (bounds := given.pop("bounds", None)) is not None:
        # For SciPy, a sequence is always a pair for each variable, and a start outside is moved in.
        lower, upper = (
            (bounds.lb, bounds.ub) if hasattr(bounds, "lb") else np.array([*bounds], float).T
        )
        lower, upper = np.fmax(lower, -np.inf), np.fmin(upper, np.inf)  # None has become NaN
        options["bounds"], x0 = Bounds(lower, upper), np.clip(x0, lower, upper)
    if "callback" in given:
        options["callback"] = _from_scipy_callback(given.pop("callback"))
    grad, shows, keeps_all = (given.pop(name, None) for name in ("jac", "disp", "return_all"))
    if unknown := sorted(given.keys() - _NOT_NEEDED):
        warnings.warn(
            f"Unknown solver options: {', '.join(unknown)}", OptimizeWarning, stacklevel=4
        )
    result = minimize(f, x0, grad, args=args, **options)
    if shows:
        print(result)
    return OptimizeResult(
        x=result.x,
        fun=result.value,
        jac=result.gradient,
        success=result.converged,
        status=_STATUS.get(result.status, _OTHER_STATUS),
        message=result.message,
        nit=result.steps,
        nfev=result.evaluations,
        njev=result.gradient_evaluations,
        details=result,
        **({"allvecs": list(result.path)} if keeps_all else {}),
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
