"""`curve_fit`, which takes SciPy's arguments."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from downslope._checks import InputError, InputTypeError, one_of, whole_number
from downslope.fitting.curves import arguments
from downslope.fitting.curves.blocks import Task
from downslope.fitting.curves.data import grouped, read_curves
from downslope.fitting.curves.many import fit_many
from downslope.fitting.curves.model import Model
from downslope.fitting.curves.results import CurveFits
from downslope.fitting.curves.shared import fit_shared
from downslope.fitting.curves.single import Setup, fit_curve
from downslope.fitting.squares.robust import checked_scale
from downslope.problem.function import BudgetSpentError

# These tune SciPy's solvers, and change no optimum.
_NOT_NEEDED = frozenset(
    [
        "ftol",
        "xtol",
        "gtol",
        "epsfcn",
        "factor",
        "diag",
        "col_deriv",
        "x_scale",
        "diff_step",
        "tr_solver",
        "tr_options",
        "jac_sparsity",
        "verbose",
        "workers",
    ]
)


def curve_fit(
    model: Callable[..., Any] | None = None,
    x: Any = None,
    y: Any = None,
    p0: Any = None,
    sigma: Any = None,
    absolute_sigma: bool = False,
    check_finite: bool | None = None,
    bounds: Any = None,
    method: str | None = None,
    jac: Any = None,
    *,
    fixed: Any = (),
    by: Any = None,
    shared: Any = (),
    nan_policy: str | None = None,
    maxfev: int | None = None,
    loss: str = "linear",
    f_scale: float | None = None,
    progress: bool = False,
    full_output: bool = False,
    **from_scipy: Any,
) -> Any:
    """Fit `model(x, a, b, ...)` to `y` by least squares. It needs no starting values.

    >>> x, y = [0.02, 0.06, 0.11, 0.22, 0.56, 1.1], [52, 99, 131, 158, 192, 203]
    >>> fit = curve_fit(lambda x, top, half: top * x / (half + x), x, y)
    >>> round(fit.x["top"]), round(fit.predict(0.3))
    (214, 174)

    It returns a `CurveFit`, or `CurveFits` for several curves that share no parameter. Either also
    unpacks as SciPy's `popt, pcov`.

    Args:
        model: Takes `x` and then each parameter. One that is written in plain NumPy is called on
            many sets of parameters at once, and from several threads.
        x: The predictor, or several as rows. With many curves, it may also have the shape of `y`.
        y: Real or complex values, or one curve of them to a row. Masked values are gaps.
        p0: Starts, as a list or by name. Any that are left out, or None, are searched for. So are
            all, if the fit from `p0` leaves more than noise. With many curves, each may be an
            array.
        sigma: The errors of `y`: one number, an array like `y`, or one curve's covariance.
        absolute_sigma: Whether those are the true errors. Otherwise only their ratios count, and
            the residuals give the scale.
        check_finite: False makes gaps of values that are not finite.
        bounds: (lower, upper), each a number or a list; a `scipy.optimize.Bounds`; or
            {name: (lower, upper)}. None is no bound.
        method, jac: Accepted for SciPy's sake, and not needed.
        fixed: The names of the parameters that keep their values from `p0`.
        by: A label for each point. Each group is fitted, in the sorted order of the labels.
        shared: The names of the parameters that all the groups or curves have in common.
        nan_policy: "omit" makes gaps of NaN, and "raise" refuses it. By default one curve refuses
            it, and many omit it.
        maxfev: The most calls of the model. If one curve needs more, that is a `RuntimeError`.
        loss, f_scale: As `loss` and `loss_scale` in `least_squares`; the scale is 1 unless set.
        progress: Show a bar while many curves are fitted.
        full_output: Return SciPy's five items in place of the result.
        from_scipy: Its names `f`, `xdata`, `ydata` and `max_nfev`, and its solvers' tolerances.
    """
    if from_scipy:
        model, x = from_scipy.pop("f", model), from_scipy.pop("xdata", x)
        y, maxfev = from_scipy.pop("ydata", y), from_scipy.pop("max_nfev", maxfev)
        if unknown := from_scipy.keys() - _NOT_NEEDED:
            raise InputTypeError(f"curve_fit() has no argument {min(unknown)!r}")
    if model is None or y is None:
        raise InputTypeError("curve_fit() needs a model, x and y")
    one_of(nan_policy, "nan_policy", (None, "raise", "omit"))
    one_of(method, "method", (None, "lm", "trf", "dogbox"))
    scale = checked_scale(loss, None if loss == "linear" else 1.0 if f_scale is None else f_scale)
    budget = whole_number(maxfev, "maxfev") if maxfev else math.inf
    f, starts = arguments.read_start(model, p0)
    names, is_many = [*starts], by is not None or np.ndim(y) > 1
    omits = nan_policy == "omit" or (
        nan_policy is None and (is_many if check_finite is None else not check_finite)
    )
    curves, covariance = read_curves(x, y, sigma, omits and not check_finite, by is None)
    groups = None
    if by is not None:
        if covariance is not None:
            raise InputError("with `by`, sigma must be a number or an array like y")
        curves, groups = grouped(curves, by)
    given = arguments.start_table(starts, curves.y.shape[:-1] if groups is None else groups.shape)
    box, is_shared = (
        arguments.read_box(bounds, names),
        arguments.chosen_names(shared, names, "`shared`"),
    )
    is_fixed = arguments.chosen_names(fixed, names, "`fixed`")
    free = arguments.free_parameters(given, box, is_fixed, names)
    task = Task(Model(f, curves.y.dtype.kind == "c"), box, free)
    setup = Setup(task, names, bool(absolute_sigma), loss, scale, covariance)
    has_shared = True in is_shared.tolist()
    if has_shared and not is_many:
        raise InputError("`shared` needs groups from `by`, or a y with one curve to a row")
    with np.errstate(all="ignore"):
        if is_many and not has_shared:
            if full_output:
                raise InputError("full_output is for one curve; the result has each one's status")
            return CurveFits(
                setup, curves, fit_many(setup, curves, given, budget, progress), groups
            )
        task.model.budget = budget
        try:
            if has_shared:
                labels = np.arange(len(curves)) if groups is None else groups
                fit = fit_shared(setup, curves, given, is_shared, labels, progress)
            else:
                fit = fit_curve(setup, curves, given[0])
        except BudgetSpentError:
            fit = None
    if fit is None or fit.status == "max_evaluations":
        raise RuntimeError(f"Optimal parameters not found within maxfev = {maxfev} calls")
    if full_output:
        assert fit.residuals is not None
        details = {"nfev": fit.evaluations, "fvec": -fit.residuals}
        return (*fit, details, fit.message, 1 if fit.converged else 0)
    return fit
