"""Second opinions on a doubtful optimum.

A minimum that determines every variable is taken as it is. Any other ending may be a plateau, an
asymptote or the flat between two jumps, and is reported only once other starts have been tried.
"""

import math
from collections.abc import Iterator

import numpy as np

from downslope._checks import Array
from downslope.derivatives.vectors import norm
from downslope.problem.function import BudgetSpentError
from downslope.problem.noise import coarse_noise
from downslope.verification.asymptotes import has_escaped, with_asymptote
from downslope.verification.criterion import Criterion, Information, Optimum
from downslope.verification.curvature import DIRECTIONS
from downslope.verification.edges import with_obstacle

_FINAL = ("stopped", "max_steps", "wrong", "saddle")
_MOST_RESTARTS = 6
_CLEARLY = 10  # times the resolution, which a lucky value of a noisy function does not reach
_NEW_NOISE = 30  # Coarse noise counts if it is this many times the noise of close values,
_NOISE_CHANGE = 3  # and differs by this factor from what the search allowed for.
# Multiples of a variable's value: smaller ones, and larger ones, which a solver may find harder.
_FACTORS = (0.3, 0.1, 0.03, 1e-2, 1e-3, 1e-4, 1e-6), (3, 10, 100, 1e3, 1e4)
# A variable that has no effect at any of those may be in units that are far off.
_FAR_FACTORS = (1e-8, 1e-9, 1e-10, 1e-12, 1e-15, 1e-18), (1e6, 1e9, 1e12, 1e15, 1e18)
_MOST_RESCALED = 8  # variables, one at a time
_OFF_BOUND = 1e-2  # a step off a bound, as a share of the variable's size
_UNPRESSED = 3.5  # Twice that step rises twice as far if f presses on the bound, else 4 times.


def best_optimum(criterion: Criterion, start: Array, is_guess: bool = True) -> Optimum:
    """The best optimum from `start`, which is the caller's guess or else an earlier optimum."""
    box = criterion.parameters.box
    if not start.size:
        nothing, none = np.zeros((0, 0)), np.zeros(0, bool)
        information = Information(nothing, nothing, none, none)
        return Optimum(start, criterion.value(start), "minimum", box, information=information)
    try:
        best = criterion.optimize(start)
        for _ in range(_MOST_RESTARTS):
            if best.kind in _FINAL:
                return best
            best = with_asymptote(criterion, best)
            others = _second_opinions(criterion, best, start, is_guess)
            better = next((found for found in others if _is_better(criterion, found, best)), None)
            if better is None:
                break
            best = better
        else:
            best = with_asymptote(criterion, best)
        is_local = _is_beaten(criterion, best)
        return with_obstacle(criterion.function, best)._replace(is_local=is_local)
    except BudgetSpentError:
        return Optimum(*criterion.lowest, "max_evaluations", box)


def _noise_floor(criterion: Criterion, found: Optimum) -> float:
    """The noise of many small jumps around an optimum, as from an adaptive solver; or 0."""
    here = np.atleast_1d(criterion.result(found.x))
    size = norm(here) + norm(criterion.first - here)
    sizes = criterion.parameters.sizes(found.x)
    least = found.floor / _NEW_NOISE**2 if found.floor else _NEW_NOISE * found.noise
    return coarse_noise(criterion.result, found.x, sizes, found.box, least, size)


def _is_better(criterion: Criterion, found: Optimum, best: Optimum) -> bool:
    """The one test of every second opinion."""
    if found.kind == "stopped":
        return True
    slack = best.resolution
    if found.information and found.floor != best.floor:
        slack = found.resolution
    ranks = [_rank(optimum) for optimum in (found, best)]
    if criterion.prefers_verified and ranks[0] != ranks[1]:
        worse = best if ranks[0] > ranks[1] else found
        if not worse.information and has_escaped(criterion, worse.x):
            return worse is best
    return found.value < best.value - slack or (
        ranks[0] > ranks[1] and found.value <= best.value + slack
    )


def _rank(found: Optimum) -> tuple[bool, int, int]:
    """Between two optima that are as low, the one that says more is the better."""
    if not found.information:
        return False, 0, 0
    information = found.information
    return True, int(np.isfinite(information.axes).all(axis=1).sum()), len(information.level)


def _is_beaten(criterion: Criterion, found: Optimum) -> bool:
    return criterion.lowest.value < found.value - _CLEARLY * found.resolution


def _second_opinions(
    criterion: Criterion, best: Optimum, start: Array, is_guess: bool
) -> Iterator[Optimum]:
    """Further searches, the likeliest to help first."""
    x, information, everything = best.x, best.information, np.ones(len(start), bool)
    suspects = everything if best.suspects is None else best.suspects
    if information and is_guess and np.array_equal(x, start) and criterion.prefers_verified:
        suspects = everything  # Gauss–Newton cannot tell a maximum from a minimum.
    if information and information.at_bound.any() and criterion.prefers_verified:
        yield from _off_slack_bounds(criterion, best)
    is_smoothed = information and information.is_smoothed
    is_doubtful = suspects.any() or (best.floor and not is_smoothed)
    if best.kind == "minimum" and (not is_doubtful or abs(best.value) <= best.resolution):
        return
    if best.kind == "unbounded" and not criterion.prefers_verified:
        return
    has_left = best.kind == "unbounded" or (not information and has_escaped(criterion, x))
    floor = 0.0 if has_left else _noise_floor(criterion, best)
    if not best.floor / _NOISE_CHANGE <= floor <= best.floor * _NOISE_CHANGE:
        yield criterion.optimize(x, floor)
    if _is_beaten(criterion, best) and not has_escaped(criterion, criterion.lowest.x):
        yield criterion.optimize(criterion.lowest.x)
    if np.count_nonzero(suspects) > DIRECTIONS and not criterion.prefers_verified:
        return  # Each further search would cost as much as the first.
    for guess in _guesses(criterion, best, start, suspects * (not has_left)):
        # The suspects keep their signs, or a step might leap over a pole to the same optimum.
        near = best._replace(box=best.box.with_signs(guess * suspects))
        if (found := criterion.refit(near, guess, everything)).value < best.value - best.resolution:
            yield criterion.optimize(found.x, best.floor)
    if best.kind != "minimum" or (best.at_bound.any() and suspects.any()):
        yield criterion.optimize(start, cautious=True)


def _guesses(criterion: Criterion, best: Optimum, start: Array, suspects: Array) -> Iterator[Array]:
    """Starts at which the suspects have other values."""
    x, box = best.x, best.box
    if not suspects.any():
        return
    yield from _rescaled(criterion, best, suspects)
    if best.kind == "asymptote":  # If b → ∞, the optimum may have 1/b < 0, so flip its sign.
        halfway = np.sqrt(np.abs(x * np.where(start == 0, 1.0, start)))
        yield box.clip(np.where(suspects, -np.sign(x) * halfway, x))
    if (x != start)[suspects].any():
        yield box.clip(np.where(suspects | best.at_bound, start, x))


def _rescaled(criterion: Criterion, best: Optimum, suspects: Array) -> list[Array]:
    """Starts from trying the suspects at other magnitudes.

    That is the lowest point of all, if it is lower. Otherwise they are the rims of a plateau, where
    a variable that has no effect at the optimum begins to have one.
    """
    x, value, slack = best.x, best.value, best.resolution
    groups = [np.arange(len(x)) == index for index in np.flatnonzero(suspects)[:_MOST_RESCALED]]
    lowest, floor, rims = None, value - slack, []
    for group in groups + [suspects] * (len(groups) > 1):
        changed: list[Array] = []
        is_saturated = False
        for factors in (*_FACTORS, *_FAR_FACTORS):
            if changed and factors in _FAR_FACTORS:
                break
            has_changed = False
            for factor in factors:
                moved = np.where(group, factor * np.where(x == 0, 1.0, x), x)
                if (height := criterion.value(moved)) < floor:
                    lowest, floor = moved, height
                if abs(height - value) <= slack:
                    is_saturated = True
                    continue
                if math.isfinite(height) and not has_changed:
                    changed.append(moved)
                has_changed = True
                if factor > 1 and not height < value:
                    break
        rims += changed if is_saturated else []
    return rims if lowest is None else [lowest]


def _off_slack_bounds(criterion: Criterion, best: Optimum) -> Iterator[Optimum]:
    """Where a level valley merely ends on a bound, the variables along it are undetermined."""
    x, slack = best.x, np.zeros(len(best.x), bool)
    inward = best.box.inward(x, _OFF_BOUND * criterion.parameters.sizes(x))
    for index in np.flatnonzero(best.at_bound).tolist():
        move = inward * (np.arange(len(x)) == index)
        near, far = (criterion.value(x + share * move) - best.value for share in (0.5, 1))
        slack[index] = far > _UNPRESSED * near > 0
    if slack.any() and (again := criterion.optimize(x + slack * inward)).undetermined[slack].any():
        yield again
