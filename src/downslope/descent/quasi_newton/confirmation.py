"""A minimum that was verified with scales or noise from elsewhere on the path is sought again.

A variable that ends far below its typical length had differences and probes that were wider than
itself. Noise that was met on the way hides slopes where there is none.
"""

from itertools import product

import numpy as np

from downslope._checks import Array
from downslope.derivatives.vectors import replaced
from downslope.descent.problem.noise import coarse_noise
from downslope.descent.problem.objective import Objective, Point
from downslope.descent.quasi_newton.plateaus import REAL_SHARE
from downslope.descent.quasi_newton.run import NOISE_CHANGE, QuasiNewton
from downslope.descent.result import Ending, Trajectory
from downslope.descent.verification.curvature import DIRECTIONS
from downslope.descent.verification.probes import SIGNIFICANT

_TINY = 1e-4  # as a share of its length; the nearest probe then moves a variable by over 1%
_MOST_RERUNS = 3  # each may take a variable some eight decades further down
_DRIFT = 1e-3  # an undetermined variable has left once it moves by this share of its length
# A variable at 0 is tried at these shares of its length, for as long as that makes f rise.
_SHARES = 10.0 ** np.arange(-7, -41, -3)


def confirmed_run(
    objective: Objective, trajectory: Trajectory, max_steps: int, tol: float
) -> Ending:
    run = QuasiNewton(objective, trajectory, max_steps, tol, objective.start)
    end = run.run()
    for _ in range(_MOST_RERUNS):
        if end.resolution is None:
            break
        lengths, noise = objective.lengths(end.x), objective.noise
        scales = _tiny_scales(objective, run.point)
        if scales is not None:
            objective.shorten(scales)
        elif not _has_stale_noise(objective, run.point):
            break
        objective.noise, objective.noise_steps = 0.0, None
        run = QuasiNewton(objective, trajectory, max_steps, tol, objective.point(end.x, end.value))
        again = run.run()
        if again.status == "stopped":
            return again
        if not _overrules(again, end, lengths, noise):
            return end._replace(x=again.x, value=again.value)
        end = again
    return end


def _overrules(again: Ending, end: Ending, lengths: Array, noise: float) -> bool:
    """Around a minimum at 0, a closer look may see only rounding, which takes nothing back."""
    assert end.resolution is not None
    gain, was_level = end.value - again.value, np.isinf(end.resolution)
    if not gain > REAL_SHARE * abs(end.value):
        return False
    if (np.abs(again.x - end.x) > np.where(was_level, _DRIFT * lengths, end.resolution)).any():
        return True
    if again.resolution is None or (np.isinf(again.resolution) & ~was_level).any():
        return False
    return gain > noise


def _has_stale_noise(objective: Objective, point: Point) -> bool:
    """Noise must be small beside f itself to count again, unless it is all that is left of f."""
    if not objective.noise:
        return False
    first = objective.start.value if 2 * objective.noise > abs(point.value) else point.value
    return NOISE_CHANGE * coarse_noise(objective, point, first) < objective.noise


def _tiny_scales(objective: Objective, point: Point) -> Array | None:
    """The scales of the variables that matter far below their lengths; infinite for the others."""
    x, value, _ = point
    lengths, scales = objective.lengths(x), np.full(len(x), np.inf)
    slack = REAL_SHARE * abs(value) + SIGNIFICANT * objective.rounding(value)
    # A variable is tiny if it is small and yet 0 will not do; or if it is 0 and a small move gains.
    small = (x != 0) & (np.abs(x) < _TINY * lengths)
    if small.any() and not objective.value(objective.box.clip(x * ~small)) <= value + slack:
        scales[small] = np.abs(x[small])
    zeros = np.flatnonzero(x == 0)[:DIRECTIONS].tolist() if value else []
    for index, way in product(zeros, (1, -1)):
        for size in _SHARES * lengths[index]:
            rise = objective.value(replaced(x, index, way * size)) - value
            if rise < -slack:
                scales[index] = size
            if not rise > slack:
                break
    return scales if np.isfinite(scales).any() else None
