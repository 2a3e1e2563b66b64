"""Second opinions on a doubtful optimum.

A minimum that determines every variable is taken as it is. Any other ending may be a plateau, a
saddle, an asymptote, a jump or an edge, and is reported only once the ways out have been tried.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from typing import Literal

import numpy as np

from downslope._checks import Array
from downslope.derivatives.calling.policy import UndefinedError
from downslope.derivatives.vectors import irregular, largest
from downslope.descent.minimization import descend
from downslope.descent.problem.function import BudgetSpentError, CountedFunction
from downslope.descent.problem.objective import Objective
from downslope.descent.problem.parameters import Parameters
from downslope.descent.verification.inspection import NEAREST_PROBE
from downslope.descent.verification.rescaling import rescaled_starts
from downslope.fitting.criterion import Criterion, Information, Optimum
from downslope.fitting.noise import past_hidden_noise, through_jumps
from downslope.fitting.smoothing import smoothed

FitStatus = Literal["converged", "diverged", "flat", "stuck", "max_evaluations"]

_MOST_RESTARTS = 6
# A step off a bound, as a share of the variable's size. Doubling it doubles the rise if that
# variable presses on the bound, and multiplies it by 4 if not.
_OFF_BOUND, _UNPRESSED = 1e-2, 3.5
_NUDGE = 0.1  # along the level directions, as a share of the variables' sizes: it breaks a symmetry
_ESCAPE_DECADES = 9  # by which a variable has grown or shrunk, in a search that found no end
_DESCENT_CALLS = 1500  # for each variable
# A variable that grew by the first factor may be on an asymptote. It is tried further out by the
# second, and back near its start; or, if it came from 0, smaller by the third and within 1.
_GREW, _FURTHER, _BACK = 1.5, 3, 100
_NEAR_START = 0.1  # as a power of the growth; the start itself may be singular, as 1 is for 1ˣ
_FAR_OUT = 1e4  # after this much growth, rounding can defeat a trial further out


def find_optimum(
    criterion: Criterion, start: Array, is_guess: bool = True
) -> tuple[Optimum, FitStatus]:
    """The best optimum from `start`, which is the caller's guess or else an earlier optimum."""
    if not start.size:
        nothing, none = np.zeros((0, 0)), np.zeros(0, bool)
        information = Information(nothing, nothing, none, none)
        return Optimum(start, criterion.value(start), information), "converged"
    try:
        best = past_hidden_noise(criterion, criterion.optimize(start))
        best = through_jumps(criterion, best)
        for _ in range(_MOST_RESTARTS):
            # A search that never moved from a guess may have started on a maximum.
            is_still = is_guess and np.array_equal(best.x, start) and not criterion.noise_floor
            if best.information and not (best.information.undetermined.any() or is_still):
                break
            if best.information:
                others = _ways_off(criterion, best, best.information, start)
            else:
                others = _other_routes(criterion, best, start)
            better = next((found for found in others if _is_better(criterion, found, best)), None)
            if better is None:
                break
            best = through_jumps(criterion, better)
        if (moved := _off_slack_bounds(criterion, best)) is not best:
            best = through_jumps(criterion, moved)
        return best, _status(criterion, best)
    except BudgetSpentError:
        return criterion.best, "max_evaluations"


def _off_slack_bounds(criterion: Criterion, found: Optimum) -> Optimum:
    """Where a level valley merely ends on a bound, the variables along it are undetermined."""
    information, x = found.information, found.x
    if not information or information.is_smoothed or not information.at_bound.any():
        return found
    inward, slack = criterion.box.inward(x, _OFF_BOUND * criterion.sizes(x)), np.zeros(len(x), bool)
    for index in np.flatnonzero(information.at_bound).tolist():
        move = inward * (np.arange(len(x)) == index)
        near, far = (criterion.value(x + share * move) - found.value for share in (0.5, 1))
        slack[index] = far > _UNPRESSED * near > 0
    if slack.any():
        again = criterion.optimize(x + slack * inward)
        is_level = again.value <= found.value + criterion.resolution(found)
        if is_level and again.information and again.information.undetermined[slack].any():
            return again
    return found


def _is_better(criterion: Criterion, found: Optimum, best: Optimum) -> bool:
    resolution = criterion.resolution(best)
    if found.information and not best.information:
        return found.value <= best.value + resolution or _has_escaped(criterion, best)
    return found.value < best.value - resolution and not _has_escaped(criterion, found)


def _has_escaped(criterion: Criterion, found: Optimum) -> bool:
    """Did it fall without end, as a mixture's likelihood does when one width shrinks to 0?"""
    start = criterion.parameters.start
    is_scaled = (start != 0) & (found.x != 0)
    decades = np.log10(np.abs(found.x[is_scaled] / start[is_scaled]))
    return found.information is None and largest(decades) > _ESCAPE_DECADES


def _other_routes(criterion: Criterion, best: Optimum, start: Array) -> Iterator[Optimum]:
    """For a search that verified nothing."""
    if best.runaway is not None:
        # A valley often goes on beyond infinity, where its variables have the other sign.
        halfway = np.sqrt(np.abs(best.x * np.where(start == 0, 1.0, start)))
        mirrored = criterion.box.clip(np.where(best.runaway, -np.sign(best.x) * halfway, best.x))
        for x in (mirrored, start):
            found = criterion.optimize(x, cautious=True)
            # Unless it is an optimum, it must do more than follow the valley a little further.
            if found.value < best.value - (0 if found.information else criterion.spread(best)[1]):
                yield found
        return
    has_escaped, earlier = _has_escaped(criterion, best), criterion.noise_floor
    noise = 0.0 if has_escaped else criterion.coarse_noise(best.x)
    if (noise or criterion.is_noisy()) and not has_escaped and (trend := smoothed(criterion, best)):
        yield trend
        criterion.noise_floor = earlier  # it did not help
    if noise > earlier:
        criterion.noise_floor = noise
        yield criterion.optimize(best.x)
        criterion.noise_floor = earlier  # it did not help
    yield criterion.optimize(start, cautious=True)
    yield _by_descent(criterion, start if has_escaped else best.x)


def _ways_off(
    criterion: Criterion, best: Optimum, information: Information, start: Array
) -> Iterator[Optimum]:
    """For a minimum with level directions, or one that was the start itself."""
    undetermined = information.undetermined
    is_asymptote = _is_asymptote(criterion, best, undetermined)
    if criterion.is_beaten(best) and not _has_escaped(criterion, criterion.best):  # by that trial
        yield criterion.optimize(criterion.best.x)
    directions = information.level if undetermined.any() else information.axes
    sizes, starts = criterion.sizes(best.x), []
    if len(directions):
        move = irregular(len(directions)) / np.abs(directions / sizes).max(axis=1) @ directions
        starts.append(criterion.box.clip(best.x + _NUDGE / largest(move / sizes) * move))
    slack = criterion.resolution(best)
    starts += rescaled_starts(criterion.value, best.x, best.value, slack, undetermined)
    if has_moved := (best.x != start)[undetermined].any():
        starts.append(np.where(undetermined | information.at_bound, start, best.x))
    for x in starts:
        found = criterion.refit(x, criterion.all_free)
        if found.value < best.value - slack:
            yield criterion.optimize(found.x)
    if criterion.is_beyond_rounding(best):
        # Steps follow a variable's size, so noise hides one that is far below its standard error.
        rise = max(criterion.spread(best)[1], slack)
        for x in rescaled_starts(criterion.value, best.x, best.value, rise, undetermined):
            yield criterion.optimize(x)
    if is_asymptote or (has_moved and information.at_bound.any()):
        yield criterion.optimize(start, cautious=True)


def _by_descent(criterion: Criterion, x: Array) -> Optimum:
    """`minimize` is slower, but it also finds the edges of a domain that has no bounds."""
    parameters = Parameters(x, (criterion.box.lower, criterion.box.upper))
    objective = Objective(
        CountedFunction(criterion.value, parameters, _DESCENT_CALLS * len(x)), None
    )
    is_converged = False
    with suppress(UndefinedError):
        _, ending = descend(objective)
        x, is_converged = ending.x, ending.status == "converged"
    for way in (1, -1):
        criterion.function(criterion.box.clip(x + way * NEAREST_PROBE * objective.lengths(x)))
        if isinstance(criterion.function.refusal, ValueError):
            criterion.obstacle = criterion.function.refusal
    if is_converged and not criterion.obstacle:
        criterion.box = objective.box
    return criterion.optimize(x)


def _status(criterion: Criterion, best: Optimum) -> FitStatus:
    information = best.information
    if best.runaway is not None:
        return "diverged"
    if information is None:
        has_grown = largest(best.x) > largest(criterion.parameters.start)
        return "diverged" if has_grown and _has_escaped(criterion, best) else "stuck"
    if information.undetermined.any() and _is_asymptote(criterion, best, information.undetermined):
        return "diverged"
    if information.undetermined.all() and not len(information.axes):
        if np.array_equal(best.x, criterion.parameters.start):
            return "flat"
        return "stuck" if criterion.is_noisy() else "diverged"
    return "converged"


def _is_asymptote(criterion: Criterion, best: Optimum, undetermined: Array) -> bool:
    """Is the fit worse back where a variable came from, and no worse much further out?"""
    x, start = best.x, criterion.parameters.start
    growth = np.where(undetermined & (x != start), np.abs(x / start), 0.0)
    grown, ceiling = growth > _GREW, best.value + criterion.resolution(best)

    def is_level(index: int, entry: float) -> bool:
        free = np.arange(len(x)) != index
        if not criterion.box.holds(alone := np.where(free, x, entry)):
            return False
        together = criterion.box.clip(np.where(grown, x * (entry / x[index]), x))
        starts = sorted((alone, together), key=criterion.value)
        return any(
            criterion.value(start) <= ceiling or criterion.refit(start, free).value <= ceiling
            for start in starts
        )

    if not grown.any():
        return False
    # From a start at 0 the growth is infinite, and the size decides.
    index = int(np.lexsort((np.abs(x), growth))[-1])
    back = math.copysign(min(abs(x[index]) / _BACK, 1), x[index])
    if start[index] * x[index] > 0:
        back = start[index] * growth[index] ** _NEAR_START
    is_far_out = abs(x[index]) > _FAR_OUT * (abs(start[index]) or 1.0)
    return (is_far_out or is_level(index, _FURTHER * x[index])) and not is_level(index, back)
