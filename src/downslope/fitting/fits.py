"""`least_squares` and `maximum_likelihood`."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from downslope._checks import whole_number
from downslope.fitting.likelihood import Likelihood
from downslope.fitting.result import FitResult, FitStatistics
from downslope.fitting.squares.cost import SumOfSquares
from downslope.fitting.squares.residuals import Residuals
from downslope.fitting.squares.robust import checked_scale
from downslope.fitting.squares.solution import solve, statistics_of
from downslope.problem.function import CountedFunction
from downslope.problem.parameters import Parameters
from downslope.verification.restarts import best_optimum


def least_squares(
    residuals: Callable[..., Any],
    x0: ArrayLike | Mapping[Any, ArrayLike],
    bounds: Any = None,
    fixed: Any = (),
    *,
    sigma: ArrayLike | None = None,
    loss: str = "linear",
    loss_scale: float | None = None,
    args: Any = (),
    max_evaluations: int | None = None,
) -> FitResult:
    """Minimise a sum of squared residuals, and estimate the errors of the parameters.

    >>> t, y = np.array([0, 1, 2, 3]), np.array([1.1, 2.9, 5.2, 6.8])
    >>> fit = least_squares(lambda p: y - p["a"] - p["b"] * t, {"a": 0, "b": 1})
    >>> round(fit.x["b"], 2), round(fit.standard_errors["b"], 2)
    (1.94, 0.09)

    Args:
        residuals: Takes a point in the form of `x0`, then `args`, and returns data − model.
        x0: The start: a number, an array, or a dict of them by name.
        bounds, fixed, args, max_evaluations: As for `minimize`.
        sigma: The known errors of the data: one standard deviation, one for each residual, or a
            covariance matrix. Without it, one variance is estimated from the residuals.
        loss: "linear" for plain squares; "huber", "soft_l1" or "cauchy" to resist outliers.
        loss_scale: The size of residual, after division by `sigma`, at which a robust loss sets in.
            By default it follows from `sigma`, or else from the median absolute residual.
    """
    loss_scale = checked_scale(loss, loss_scale)
    parameters = Parameters(x0, bounds, fixed)
    function = CountedFunction(residuals, parameters, args, max_evaluations, name="residuals")
    with np.errstate(all="ignore"):
        squares = SumOfSquares(Residuals(function, sigma))
        optimum = solve(squares, loss, loss_scale)
        return FitResult(squares, optimum, statistics_of(squares, optimum))


def maximum_likelihood(
    negative_log_likelihood: Callable[..., Any],
    x0: ArrayLike | Mapping[Any, ArrayLike],
    bounds: Any = None,
    fixed: Any = (),
    *,
    observations: int | None = None,
    args: Any = (),
    max_evaluations: int | None = None,
) -> FitResult:
    """Maximise a likelihood, and take the errors of the parameters from the observed information.

    >>> fit = maximum_likelihood(lambda rate: 10 * rate - 25 * np.log(rate), 1.0, bounds=(0, None))
    >>> round(fit.x, 6), round(fit.standard_errors, 4)
    (2.5, 0.5)

    Args:
        negative_log_likelihood: Takes a point in the form of `x0`, then `args`. It returns the sum
            over the data (not the mean, and not twice the sum), or an array of the terms.
        x0: The start: a number, an array, or a dict of them by name.
        bounds, fixed, args, max_evaluations: As for `minimize`.
        observations: The number of data, for the BIC. An array of terms gives it by itself.
    """
    if observations is not None:
        observations = whole_number(observations, "observations")
    parameters = Parameters(x0, bounds, fixed)
    function = CountedFunction(
        negative_log_likelihood, parameters, args, max_evaluations, name="negative_log_likelihood"
    )
    with np.errstate(all="ignore"):
        likelihood = Likelihood(function)
        optimum, objective = best_optimum(likelihood, parameters.start), likelihood.objective
        count = observations or (objective.terms if objective.terms > 1 else math.nan)
        statistics = FitStatistics(optimum.value, -optimum.value, count, remark=objective.remark)
        return FitResult(likelihood, optimum, statistics, objective.method)
