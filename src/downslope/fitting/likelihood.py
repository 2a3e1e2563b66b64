"""A negative log-likelihood: the descent of `minimize`, on a function with a natural unit."""

import math

import numpy as np

from downslope._checks import Array, InputError, watched_means
from downslope.descent.quasi_newton import Descent
from downslope.fitting.jumps import through_jumps
from downslope.fitting.smoothing import Pairs, Surface
from downslope.problem.function import CountedFunction
from downslope.problem.objective import Objective
from downslope.problem.values import Sample
from downslope.verification.criterion import Optimum

_STEPS = 500  # at most, and more for each parameter
_STEPS_EACH = 100
_SPARE_PAIRS = 12  # for a surface, beyond two for each entry of the Hessian


class Likelihood(Descent):
    """The caller's negative log-likelihood, or the sum of its terms."""

    prefers_verified = True

    def __init__(self, function: CountedFunction) -> None:
        steps = _STEPS + _STEPS_EACH * len(function.parameters.start)
        means: list[float] = []
        token = watched_means.set(means)
        try:
            objective = Objective(function, None, is_likelihood=True)
        finally:
            watched_means.reset(token)
        if means and objective.first == sum(means):
            raise InputError(
                "negative_log_likelihood returns the mean of a loss, which would make the errors"
                ' too large; give that loss reduction="sum"'
            )
        super().__init__(objective, None, steps)

    def optimize(self, x: Array, floor: float = 0.0, *, cautious: bool = False) -> Optimum:
        found = super().optimize(x, floor, cautious=cautious)
        if found.kind == "max_steps":  # which is no limit of the caller's
            found = found._replace(kind="crawl")
        return through_jumps(self, found)

    def spread(self, value: float) -> tuple[float, float]:
        return 1.0, 0.5

    def surface_pairs(self, size: int) -> int:
        return size * (size + 1) + _SPARE_PAIRS

    def surface(self, centre: Sample, pairs: Pairs) -> Surface | None:
        """A pair's mean holds the curvature, and its difference the slope.

        Terms in the bends keep the walls of a curved valley out of the curvature along its floor.
        """
        ahead, behind = np.array([[*map(self.value, side)] for side in pairs[:2]]) - centre.value
        if not np.isfinite(means := (ahead + behind) / 2).all():
            return None
        offsets, bends = pairs.offsets, pairs.bends / pairs.bends.max()
        count, size = offsets.shape
        rows, columns = np.triu_indices(size)
        even = np.column_stack([offsets[:, rows] * offsets[:, columns], bends**2, np.ones(count)])
        odd = np.hstack([offsets, offsets * bends[:, None]])
        weights = np.linalg.lstsq(even, means)[0]
        half = np.zeros((size, size))
        half[rows, columns] = weights[: len(rows)]
        noise = math.sqrt(2 * np.sum((means - even @ weights) ** 2) / (count - len(weights)))
        gradient = np.linalg.lstsq(odd, (ahead - behind) / 2)[0][:size]
        rise = min(float(np.sum(offsets**2)) / count / 2, abs(means.mean()))
        return Surface(gradient, half + half.T, noise, noise / rise)
