"""The optimum of a sum of squares, at the scale that suits its loss, and its statistics."""

import math
from contextlib import suppress
from typing import Any

import numpy as np
from scipy.special import ndtri

from downslope._checks import Array
from downslope.derivatives.vectors import largest, norm
from downslope.fitting.result import FitStatistics
from downslope.fitting.squares.cost import SumOfSquares
from downslope.fitting.squares.robust import LOSSES, RobustLoss, robust_deviation
from downslope.fitting.squares.search import RESOLUTION
from downslope.problem.function import BudgetSpentError
from downslope.verification.criterion import Optimum
from downslope.verification.restarts import best_optimum

_SCALE_ROUNDS = 30  # A robust scale is estimated again at most this often,
_SCALE_TOLERANCE = 1e-4  # until it changes by less than this share.
_JAGGED_SCALE_TOLERANCE = 0.2  # a solver's jumps move the median residual by nearly this much
_QUANTILES = np.arange(0.5, 4000) / 4000  # of normal errors, to average over
_TOO_WIDE = 3  # times sigma, for the typical residual
_ADDITIVE = 1e-6  # the share of a table that is left beyond the effects of its rows and columns
_VANISHING_COST = 1e-280  # below this, its changes underflow


def solve(squares: SumOfSquares, loss: str, scale: float | None) -> Optimum:
    return _plain_optimum(squares) if loss == "linear" else _robust_optimum(squares, loss, scale)


def _plain_optimum(squares: SumOfSquares) -> Optimum:
    """Costs are in units of the first residuals, so after a wild start they need smaller units."""
    optimum = _optimum(squares, squares.parameters.start)
    while optimum.value < _VANISHING_COST and optimum.kind != "max_evaluations":
        if not (size := norm(squares.result(optimum.x))):
            break
        squares.use(squares.loss, size)
        optimum = _optimum(squares, optimum.x, is_guess=False)
    return optimum


def _robust_optimum(squares: SumOfSquares, name: str, scale: float | None) -> Optimum:
    """Begin with a convex loss at the scale of the first residuals, which no outlier can trap."""
    residuals, loss = squares.residuals, LOSSES[name]
    if scale is None and residuals.has_errors:
        scale = loss.tuning
    squares.use(LOSSES["soft_l1"], max(robust_deviation(residuals.first), scale or 0.0) or 1.0)
    optimum = _optimum(squares, squares.parameters.start)
    for count in range(_SCALE_ROUNDS):
        if optimum.kind == "max_evaluations":
            break
        wanted = scale or _scale_at(squares, loss, optimum)
        is_jagged = optimum.information and optimum.information.is_smoothed
        tolerance = _JAGGED_SCALE_TOLERANCE if is_jagged else _SCALE_TOLERANCE
        if count and abs(wanted - squares.loss_scale) <= tolerance * wanted:
            break
        squares.use(loss, wanted or 1.0)
        if not (scale or is_jagged) and optimum.kind == "minimum":
            optimum = _with_settled_scale(squares, optimum)
        optimum = _optimum(squares, optimum.x, is_guess=False)
    return optimum


def _optimum(squares: SumOfSquares, x: Array, is_guess: bool = True) -> Optimum:
    """The residuals there may take one more call, which the budget must cover too."""
    with suppress(BudgetSpentError):
        optimum = best_optimum(squares, x, is_guess)
        squares.result(optimum.x)
        return optimum
    return Optimum(*squares.lowest, "max_evaluations", squares.parameters.box)


def _scale_at(squares: SumOfSquares, loss: RobustLoss, found: Optimum) -> float:
    """With most of the data fitted exactly, the scale stops short of their rounding."""
    return max(loss.tuning * robust_deviation(squares.result(found.x)), found.noise / RESOLUTION)


def _with_settled_scale(squares: SumOfSquares, found: Optimum) -> Optimum:
    """Alternate quick fits and new scales, so that only the last fit has to be verified."""
    with suppress(BudgetSpentError):
        for _ in range(_SCALE_ROUNDS):
            found = found._replace(x=squares.refit(found, found.x, np.ones(len(found.x), bool)).x)
            earlier, wanted = squares.loss_scale, _scale_at(squares, squares.loss, found)
            squares.use(squares.loss, wanted or 1.0)
            if abs(wanted - earlier) <= _SCALE_TOLERANCE * wanted:
                break
    return found


def _broadcast_remark(residuals: Array) -> str:
    """A column of data minus a row of the model gives a square table of every pair."""
    if residuals.ndim != 2 or not 2 < len(residuals) == residuals.shape[1]:
        return ""
    if not largest(np.diff(np.diff(residuals).T)) < _ADDITIVE * largest(residuals):
        return ""
    return (
        f" The residuals have shape {residuals.shape}, as if data and model had been broadcast by"
        " mistake; give both the same shape."
    )


def statistics_of(squares: SumOfSquares, optimum: Optimum) -> FitStatistics:
    residuals, scale = squares.result(optimum.x), squares.loss_scale
    count, known = residuals.size, squares.residuals.has_errors
    rank = len(optimum.information.axes) if optimum.information else len(optimum.x)
    freedom, value = count - rank, 2 * optimum.value * scale * scale
    divisor = freedom if freedom > 0 else math.nan
    common: dict[str, Any] = {
        "value": value,
        "observations": count,
        "degrees_of_freedom": freedom,
        "residuals": residuals.reshape(squares.residuals.shape),
        "remark": _broadcast_remark(residuals.reshape(squares.residuals.shape)),
    }
    if squares.loss.name != "linear":
        # Huber's covariance of an M-estimate. Known errors stand in for the residuals themselves.
        sample = (ndtri(_QUANTILES) if known else residuals) / scale
        _, weights, curvatures = squares.loss.terms(sample)
        mean = curvatures.mean() if curvatures.mean() > 0 else math.nan
        deviation = norm(weights * sample) / math.sqrt(sample.size if known else divisor) / mean
        if not known:  # his correction for small samples
            deviation *= 1 + rank / count * curvatures.var() / mean**2
        elif robust_deviation(residuals) > _TOO_WIDE:
            common["remark"] += (
                " Most residuals are far larger than sigma, so the errors are too small."
            )
        return FitStatistics(
            log_likelihood=math.nan,
            deviation=deviation * scale,
            deviance_unit=deviation**2 * mean / 2,
            is_variance_estimated=not known,
            **common,
        )
    constant = count * math.log(2 * math.pi) / 2 + squares.residuals.log_determinant
    if known:
        log_likelihood = -value / 2 - constant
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
