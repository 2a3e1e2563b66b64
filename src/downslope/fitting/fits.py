"""`least_squares` and `maximum_likelihood`."""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from downslope._checks import Array, number, one_of, whole_number
from downslope.derivatives.calling.policy import with_args
from downslope.derivatives.vectors import norm
from downslope.descent.problem.function import BudgetSpentError, CountedFunction
from downslope.descent.problem.parameters import Parameters
from downslope.fitting.criterion import Optimum
from downslope.fitting.likelihood.cost import Likelihood
from downslope.fitting.restarts import FitStatus, find_optimum
from downslope.fitting.result import FitResult, FitStatistics
from downslope.fitting.squares.cost import SumOfSquares
from downslope.fitting.squares.residuals import Residuals
from downslope.fitting.squares.robust import LOSSES, robust_deviation

# A robust scale is estimated again at most this often, until it changes by less than this share.
_SCALE_ROUNDS, _SCALE_TOLERANCE = 30, 1e-4
_JAGGED_SCALE_TOLERANCE = 0.2  # a solver's jumps move the median residual by nearly this much
_VANISHING_COST = 1e-280  # below this, its changes underflow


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
    one_of(loss, "loss", LOSSES)
    if loss_scale is not None:
        loss_scale = number(loss_scale, "loss_scale", above=0)
        if loss == "linear":
            raise ValueError('loss_scale goes with a robust loss, such as loss="huber"')
    parameters = Parameters(x0, bounds, fixed)
    function = CountedFunction(with_args(residuals, args, "residuals"), parameters, max_evaluations)
    with np.errstate(all="ignore"):
        squares = SumOfSquares(Residuals(function, sigma))
        if loss == "linear":
            optimum, status = _plain_optimum(squares)
        else:
            optimum, status = _robust_optimum(squares, loss, loss_scale)
        return FitResult(squares, optimum, status, _statistics(squares, optimum))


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
    call = with_args(negative_log_likelihood, args, "negative_log_likelihood")
    with np.errstate(all="ignore"):
        likelihood = Likelihood(CountedFunction(call, parameters, max_evaluations))
        optimum, status = find_optimum(likelihood, parameters.start)
        count = observations or (likelihood.terms if likelihood.terms > 1 else math.nan)
        return FitResult(
            likelihood, optimum, status, FitStatistics(optimum.value, -optimum.value, count)
        )


def _optimum(squares: SumOfSquares, x: Array, is_guess: bool = True) -> tuple[Optimum, FitStatus]:
    """The residuals there may take one more call, which the budget must cover too."""
    with suppress(BudgetSpentError):
        optimum, status = find_optimum(squares, x, is_guess)
        squares.residuals_at(optimum.x)
        return optimum, status
    return squares.best, "max_evaluations"


def _plain_optimum(squares: SumOfSquares) -> tuple[Optimum, FitStatus]:
    """Costs are in units of the first residuals, so after a wild start they need smaller units."""
    optimum, status = _optimum(squares, squares.parameters.start)
    while optimum.value < _VANISHING_COST and status != "max_evaluations":
        if not (size := norm(squares.residuals_at(optimum.x))):
            break
        squares.use(squares.loss, size)
        optimum, status = _optimum(squares, optimum.x, is_guess=False)
    return optimum, status


def _robust_optimum(
    squares: SumOfSquares, name: str, scale: float | None
) -> tuple[Optimum, FitStatus]:
    """Begin with a convex loss at the scale of the first residuals, which no outlier can trap."""
    residuals, loss = squares.residuals, LOSSES[name]
    if scale is None and residuals.has_errors:
        scale = loss.tuning
    squares.use(LOSSES["soft_l1"], max(robust_deviation(residuals.first), scale or 0.0) or 1.0)
    optimum, status = _optimum(squares, squares.parameters.start)
    for count in range(_SCALE_ROUNDS):
        if status == "max_evaluations":
            break
        wanted = scale or squares.scale_for(loss, optimum.x)
        is_jagged = optimum.information and optimum.information.is_smoothed
        tolerance = _JAGGED_SCALE_TOLERANCE if is_jagged else _SCALE_TOLERANCE
        if count and abs(wanted - squares.loss_scale) <= tolerance * wanted:
            break
        squares.use(loss, wanted or 1.0)
        if not (scale or is_jagged) and status == "converged":
            optimum = _with_settled_scale(squares, optimum)
        optimum, status = _optimum(squares, optimum.x, is_guess=False)
    return optimum, status


def _with_settled_scale(squares: SumOfSquares, found: Optimum) -> Optimum:
    """Alternate quick fits and new scales, so that only the last fit has to be verified."""
    with suppress(BudgetSpentError):
        for _ in range(_SCALE_ROUNDS):
            found = squares.refit(found.x, np.ones(len(found.x), bool))
            earlier, wanted = squares.loss_scale, squares.scale_for(squares.loss, found.x)
            squares.use(squares.loss, wanted or 1.0)
            if abs(wanted - earlier) <= _SCALE_TOLERANCE * wanted:
                break
    return found


def _statistics(squares: SumOfSquares, optimum: Optimum) -> FitStatistics:
    residuals, scale = squares.residuals_at(optimum.x), squares.loss_scale
    count, known = residuals.size, squares.residuals.has_errors
    rank = len(optimum.information.axes) if optimum.information else len(optimum.x)
    freedom, value = count - rank, 2 * optimum.value * scale * scale
    divisor = freedom if freedom > 0 else math.nan
    common: dict[str, Any] = {
        "value": value,
        "observations": count,
        "degrees_of_freedom": freedom,
        "residuals": residuals.reshape(squares.residuals.shape),
    }
    if squares.loss.name != "linear":
        # Huber's covariance of an M-estimate, with his correction for small samples.
        _, weights, curvatures = squares.loss.terms(residuals / scale)
        mean = curvatures.mean() if curvatures.mean() > 0 else math.nan
        correction = 1 + rank / count * curvatures.var() / mean**2
        deviation = correction * norm(weights * residuals / scale) / math.sqrt(divisor) / mean
        unit = deviation**2 * mean / 2
        return FitStatistics(
            log_likelihood=math.nan,
            deviation=deviation * scale,
            deviance_unit=unit,
            is_variance_estimated=True,
            **common,
        )
    constant = count * math.log(2 * math.pi) / 2
    if known:
        log_likelihood = -value / 2 - squares.residuals.log_determinant - constant
        unit = 0.5 / scale / scale
        return FitStatistics(
            log_likelihood=log_likelihood, deviance_unit=unit, chi_square=value, **common
        )
    log_variance = float(np.log(2 * optimum.value / count)) + 2 * math.log(scale)
    log_likelihood = -count * (log_variance + 1) / 2 - constant
    return FitStatistics(
        log_likelihood=log_likelihood,
        deviation=math.sqrt(2 * optimum.value / divisor) * scale,
        deviance_unit=optimum.value / divisor,
        is_variance_estimated=True,
        **common,
    )
