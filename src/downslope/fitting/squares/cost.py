"""Least squares as a criterion."""

import math

import numpy as np

from downslope._checks import Array
from downslope.derivatives.vectors import norm
from downslope.fitting.jumps import through_jumps
from downslope.fitting.smoothing import Pairs, Surface
from downslope.fitting.squares.residuals import Residuals
from downslope.fitting.squares.robust import LOSSES, RobustLoss
from downslope.fitting.squares.search import Search
from downslope.problem.values import Sample
from downslope.verification.criterion import Criterion, Optimum

_PAIRS_EACH = 3  # for each axis of a surface; those beyond the first show the noise


class SumOfSquares(Criterion):
    """Half the sum of squared residuals, or of a robust `loss` of them in units of `loss_scale`."""

    def __init__(self, residuals: Residuals) -> None:
        super().__init__(residuals.function)
        self.residuals, self.first = residuals, residuals.first
        self._lowest, self._lowest_residuals = Sample(self.parameters.start, 0.0), residuals.first
        self.use(LOSSES["linear"], norm(residuals.first) or 1.0)

    @property
    def lowest(self) -> Sample:
        return self._lowest

    def use(self, loss: RobustLoss, scale: float) -> None:
        self.loss, self.loss_scale = loss, scale
        self._lowest = Sample(self._lowest.x, self._cost(self._lowest_residuals))

    def value(self, x: Array) -> float:
        if not math.isfinite(value := self._cost(residuals := self.residuals(x))):
            return math.inf
        if value < self._lowest.value:
            self._lowest, self._lowest_residuals = Sample(x, value), residuals
        return value

    def fresh_value(self, x: Array) -> float:
        return self._cost(self.residuals.once(x))

    def result(self, x: Array) -> Array:
        """The residuals. Those of the lowest point cost no call, even if the budget is spent."""
        is_lowest = x is self._lowest.x or x.tobytes() == self._lowest.x.tobytes()
        return self._lowest_residuals if is_lowest else self.residuals(x)

    def optimize(self, x: Array, floor: float = 0.0, *, cautious: bool = False) -> Optimum:
        return through_jumps(self, Search(self, self.parameters.box, floor).run(x, cautious))

    def refit(self, near: Optimum, x: Array, free: Array) -> Sample:
        return Search(self, near.box, near.floor, near.state).refit(x, free)

    def spread(self, value: float) -> tuple[float, float]:
        variance = 2 * value / self.first.size
        return math.sqrt(variance) * self.loss_scale, variance / 2

    def surface_pairs(self, size: int) -> int:
        return _PAIRS_EACH * size

    def surface(self, centre: Sample, pairs: Pairs) -> Surface | None:
        ahead, behind = ([*map(self.residuals, side)] for side in (pairs.ahead, pairs.behind))
        offsets, (deviation, _) = pairs.offsets, self.spread(centre.value)
        changes = np.subtract(ahead, behind) / (2 * deviation)
        if not np.isfinite(changes).all():
            return None
        slopes = np.linalg.lstsq(offsets, changes)[0]
        residuals = self.residuals(centre.x)
        weighted = residuals * self.loss.terms(residuals / self.loss_scale)[1] / deviation
        scatter = norm((changes - offsets @ slopes).ravel()) / math.sqrt(len(offsets) - len(slopes))
        signal = norm(offsets.ravel()) / math.sqrt(len(offsets))
        return Surface(slopes @ weighted, slopes @ slopes.T, scatter * deviation, scatter / signal)

    def _cost(self, residuals: Array) -> float:
        """In units of the squared scale, so that no unit of the residuals can overflow it."""
        if self.loss.name == "linear":
            length = norm(residuals) / self.loss_scale
            return length * length / 2
        return float(self.loss.terms(residuals / self.loss_scale)[0].sum())
