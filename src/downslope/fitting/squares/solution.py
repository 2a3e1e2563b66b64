"""The optimum of a sum of squares, at the scale that suits its loss, and its statistics."""

import math
from contextlib import suppress
from typing import Any

import numpy as np

from downslope._checks import Array
from downslope.derivatives.vectors import norm
from downslope.descent.problem.function import BudgetSpentError
from downslope.fitting.criterion import Optimum
from downslope.fitting.restarts import FitStatus, find_optimum
from downslope.fitting.result import FitStatistics
from downslope.fitting.squares.cost import SumOfSquares
from downslope.fitting.squares.robust import LOSSES, robust_deviation

# A robust scale is estimated again at most this often, until it changes by less than this share.
_SCALE_ROUNDS, _SCALE_TOLERANCE = 30, 1e-4
_JAGGED_SCALE_TOLERANCE = 0.2  # a solver's jumps move the median residual by nearly this much
_VANISHING_COST = 1e-280  # below this, its changes underflow


def plain_optimum(squares: SumOfSquares) -> tuple[Optimum, FitStatus]:
    """Costs are in units of the first residuals, so after a wild start they need smaller units."""
    optimum, status = _optimum(squares, squares.parameters.start)
    while optimum.value < _VANISHING_COST and status != "max_evaluations":
        if not (size := norm(squares.residuals_at(optimum.x))):
            break
        squares.use(squares.loss, size)
        optimum, status = _optimum(squares, optimum.x, is_guess=False)
    return optimum, status


def robust_optimum(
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


def _optimum(squares: SumOfSquares, x: Array, is_guess: bool = True) -> tuple[Optimum, FitStatus]:
    """The residuals there may take one more call, which the budget must cover too."""
    with suppress(BudgetSpentError):
        optimum, status = find_optimum(squares, x, is_guess)
        squares.residuals_at(optimum.x)
        return optimum, status
    return squares.best, "max_evaluations"


def _with_settled_scale(squares: SumOfSquares, found: Optimum) -> Optimum:
    """Alternate quick fits and new scales, so that only the last fit has to be verified."""
    with suppress(BudgetSpentError):
        for _ in range(_SCALE_ROUNDS):
            found = squares.refit(found.x, squares.all_free)
            earlier, wanted = squares.loss_scale, squares.scale_for(squares.loss, found.x)
            squares.use(squares.loss, wanted or 1.0)
            if abs(wanted - earlier) <= _SCALE_TOLERANCE * wanted:
                break
    return found


def statistics_of(squares: SumOfSquares, optimum: Optimum) -> FitStatistics:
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
