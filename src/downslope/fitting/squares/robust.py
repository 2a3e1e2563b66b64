"""Losses for least squares that give outliers less say. They are SciPy's, under its names."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from downslope._checks import Array, InputError, number, one_of

_MAD_OF_A_NORMAL = 0.6744897501960817


class RobustLoss(NamedTuple):
    """For a residual u in units of the loss's scale: the loss ρ(u), ρ′(u) / u, and ρ″(u).

    At a scale of `tuning` standard deviations, the loss is 95% as efficient as least squares on
    normal errors.
    """

    name: str
    terms: Callable[[Array], tuple[Array, Array, Array]]
    tuning: float


def _linear(u: Array) -> tuple[Array, Array, Array]:
    return u * u / 2, np.ones_like(u), np.ones_like(u)


def _huber(u: Array) -> tuple[Array, Array, Array]:
    size = np.abs(u)
    return np.where(size <= 1, u * u / 2, size - 0.5), 1 / np.maximum(size, 1), 1.0 * (size <= 1)


def _soft_l1(u: Array) -> tuple[Array, Array, Array]:
    root = np.hypot(1, u)
    return u * (u / (root + 1)), 1 / root, root**-3


def _cauchy(u: Array) -> tuple[Array, Array, Array]:
    weight = 1 / (1 + u * u)
    return np.log1p(u * u) / 2, weight, weight * (2 * weight - 1)


LOSSES = {
    loss.name: loss
    for loss in (
        RobustLoss("linear", _linear, 1.0),
        RobustLoss("huber", _huber, 1.345),
        RobustLoss("soft_l1", _soft_l1, 1.287),
        RobustLoss("cauchy", _cauchy, 2.385),
    )
}


def checked_scale(loss: str, scale: float | None) -> float | None:
    one_of(loss, "loss", LOSSES)
    if scale is not None and loss == "linear":
        raise InputError('loss_scale goes with a robust loss, such as loss="huber"')
    return None if scale is None else number(scale, "loss_scale", above=0)


def robust_deviation(residuals: Array) -> float:
    """The standard deviation that the median absolute residual implies, or else the mean one."""
    sizes = np.abs(residuals)
    return float(np.median(sizes) or sizes.mean()) / _MAD_OF_A_NORMAL
