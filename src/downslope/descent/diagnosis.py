"""Why a run with the caller's rule ended as it did, and which rate would do better."""

import dataclasses
import math

import numpy as np

from downslope._checks import Array
from downslope.derivatives.vectors import largest
from downslope.descent.curves import read_curve
from downslope.descent.endings import at_rest, counted, ending
from downslope.descent.given_rule import GivenRule, Halt
from downslope.descent.line_search import cautious_step, line_search
from downslope.descent.quasi_newton import Descent
from downslope.descent.result import Ending, Trajectory
from downslope.descent.rules import SGD
from downslope.descent.schedules import rates_at
from downslope.descent.stepper import has_overflowed
from downslope.verification.asymptotes import with_asymptote
from downslope.verification.inspection import DEFAULT_TOL, Inspection
from downslope.verification.probes import SIGNIFICANT

_TRIALS = 14  # rates, over seven decades,
_SHORT_TRIAL = 200  # get a trial of this many steps,
_WHOLE_RUNS = 5  # and the best few of them get a whole run.
_DIFFERENT_RATE = 1.5  # the factor by which a rate must differ to be worth a trial
# Trials begin at these multiples of a line search's step.
_ADAPTIVE_HEADROOM = 10  # for a rule that moves x by about its rate
_PLAIN_HEADROOM = 100  # for SGD, which moves it by the rate times the slope
# Beyond this or its inverse, the lower candidates would not be normal numbers.
_EXTREME_RATE = 1e290
_RATE_SAMPLES = 64  # steps at which a schedule is read
_STILL_ULPS = 8  # A run that moves x by no more than this is only stirring its rounding.
_FEWEST_MOVES = 4  # At least this many steps swing,
_SWING_PROGRESS = 0.25  # if they get under this share of their total length.


def diagnose(run: GivenRule, halt: Halt) -> tuple[Ending, bool]:
    """The run's ending, and whether the learning rate may be to blame for it."""
    objective, trajectory = run.objective, run.trajectory
    if halt == "stopped":
        return trajectory.stopped(), False
    if halt == "blew_up":
        return _blown_up(run)
    x, value = run.point[:2]
    if has_overflowed(objective, x, value) and value < objective.first:
        return ending("unbounded", trajectory.steps[-1], x, value), False
    seen = run.seen if halt == "rested" and run.seen else run.inspect(_is_still(run))
    found, thrown = seen.found, value > objective.first + SIGNIFICANT * seen.found.noise
    if found.kind == "minimum" and not run.tol:
        message = f"Took all {counted(run.max_steps)}, as tol=0 asks, and ended at a minimum."
        return Ending("max_steps", message, x, value), False
    if found.kind == "minimum" or (halt == "rested" and not thrown):
        if objective.method == "given" and objective.is_contradicted(run.point):
            found = found._replace(kind="wrong", information=None)
        elif found.kind == "minimum":
            found = with_asymptote(Descent(objective), found)
        end = at_rest(objective, trajectory, found)
        return end, found.kind in ("flat", "shelf") and end.status == "too_slow"
    return _unfinished(run, seen)


def with_advice(run: GivenRule, end: Ending) -> Ending:
    """Add a rate that does better, found by trying it on the same problem."""
    ceiling = run.objective.first + SIGNIFICANT * run.objective.rounding(end.value)
    higher = end.status == "too_slow" and end.value < ceiling
    rate = _better_rate(run, end, higher=higher and not _jumped(run))
    if rate is None:
        advice = "No other constant rate that was tried does better; leave out optimizer= instead."
        return end._replace(message=f"{end.message} {advice}")
    current = float(_rates(run).max())
    advice = f"The learning rate is too {'low' if rate > current else 'high'}: try {rate:g}."
    return end._replace(message=f"{end.message} {advice}", suggested_learning_rate=rate)


def _blown_up(run: GivenRule) -> tuple[Ending, bool]:
    objective, trajectory = run.objective, run.trajectory
    x, value = _best(run)
    last = objective.value(run.tail[-1])
    if has_overflowed(objective, x, value) or objective.has_reached_minus_infinity:
        return ending("unbounded", trajectory.steps[-1], x, value), False
    seen = f"went from {trajectory.values[0]:.4g} to {last:.4g}"
    if last <= trajectory.values[0]:
        seen = "stopped having a finite gradient"
    message = f"f {seen} soon after step {trajectory.steps[-1]}; the best point so far is kept."
    return _unless_gradient_is_wrong(run, Ending("diverged", message, x, value))


def _unfinished(run: GivenRule, seen: Inspection) -> tuple[Ending, bool]:
    """Name what kept a run from a minimum within its steps."""
    (x, value), found = run.point[:2], seen.found
    values, steps = np.array(run.trajectory.values), counted(run.trajectory.steps[-1])
    # Measured from the estimated minimum, the curve is free of f's offset and scale.
    floor = min(value - seen.fall, values.min()) if seen.fall > 0 else None
    curve = values if floor is None else values - floor
    kinds = {finding.kind for finding in read_curve(curve / (abs(curve[0]) or 1.0))}
    rose = value > values[0] + SIGNIFICANT * found.noise
    swings = _swings(run)
    if rose and ("diverged" in kinds or not (swings or kinds) or found.kind != "slope"):
        message = f"f rose from {values[0]:.4g} to {value:.4g} in {steps}; the best point is kept."
        return _unless_gradient_is_wrong(run, Ending("diverged", message, *_best(run)))
    if swings or ("oscillating" in kinds and not _is_dying_down(run)):
        message = f"After {steps}, x still swings back and forth instead of settling."
        return _unless_gradient_is_wrong(run, Ending("oscillating", message, x, value))
    message = f"No minimum was reached in {steps}."
    if run.optimizer.weight_decay:
        message += " Weight decay pulls x away from the minimum of f; add a penalty to f instead."
    elif kinds & {"too_slow", "plateau"} or (len(values) > 1 and value == values[0]):
        message = f"In {steps}, f fell by only {values[0] - value:.3g}, from {values[0]:.6g}."
        return _unless_gradient_is_wrong(run, Ending("too_slow", message, x, value))
    else:
        message += " Raise max_steps, or leave out optimizer= to have the steps chosen for you."
    return Ending("max_steps", message, x, value), False


def _unless_gradient_is_wrong(run: GivenRule, end: Ending) -> tuple[Ending, bool]:
    objective = run.objective
    if objective.method != "given" or not objective.is_contradicted(
        objective.calibrated(run.start)
    ):
        return end, True
    advice = "grad disagrees with the slope of f at x0; see check_gradient(f, grad, x0)."
    return end._replace(message=f"{end.message} {advice}"), False


def _best(run: GivenRule) -> tuple[Array, float]:
    """The lowest finite point among those recorded and the last few."""
    points = [*run.trajectory.points]
    values = [*run.trajectory.values]
    if run.trajectory.stride > 1:
        points += run.tail
        values += map(run.objective.value, run.tail)
    index = int(np.where(np.isfinite(values), values, np.inf).argmin())
    return points[index], values[index]


def _moves(run: GivenRule) -> Array:
    """The last steps, in units of the largest."""
    moves = np.diff(np.array(run.tail), axis=0)
    return moves / (largest(moves) or 1.0) if len(moves) else moves


def _is_still(run: GivenRule) -> bool:
    x = run.tail[-1]
    return bool(
        (np.abs(x - run.tail[len(run.tail) // 2]) <= _STILL_ULPS * np.spacing(np.abs(x))).all()
    )


def _is_dying_down(run: GivenRule) -> bool:
    sizes = np.linalg.norm(_moves(run), axis=1)
    half = len(sizes) // 2
    return bool(sizes[-half:].max() < 0.5 * sizes[:half].max())


def _swings(run: GivenRule) -> bool:
    """Do the last steps mostly cancel, without dying down?"""
    moves = _moves(run)
    if len(moves) < _FEWEST_MOVES or _is_still(run) or _is_dying_down(run):
        return False
    return bool(
        np.linalg.norm(moves.sum(axis=0)) < _SWING_PROGRESS * np.linalg.norm(moves, axis=1).sum()
    )


def _jumped(run: GivenRule) -> bool:
    """Did the run leap onto a plateau, rather than crawl?"""
    x0 = run.start.x
    return (
        run.seen is not None
        and run.seen.found.kind != "slope"
        and largest(run.point.x - x0) > largest(run.objective.parameters.lengths(x0))
    )


def _rates(run: GivenRule) -> Array:
    steps = np.unique(np.linspace(0, max(run.max_steps - 1, 0), _RATE_SAMPLES).astype(int))
    return rates_at(run.optimizer.learning_rate, steps, max(run.max_steps, 1))


def _better_rate(run: GivenRule, end: Ending, higher: bool) -> float | None:
    """Rank rates by short trials, then confirm the best over the whole run."""
    current = float(_rates(run).max())
    rates = _candidates(run, math.inf if higher else current / _DIFFERENT_RATE)
    short_steps = min(run.max_steps, _SHORT_TRIAL)
    scores: dict[float, tuple[float, float]] = {}
    for rate in (rate for rate in rates if not higher or rate > _DIFFERENT_RATE * current):
        score = _trial(run, rate, short_steps, run.tol or DEFAULT_TOL)
        if score is not None:
            if scores and score >= min(scores.values()):
                break
            scores[rate] = score
    if not scores:
        return None
    best = min(scores, key=scores.__getitem__)
    # A rate that survives a short trial can still fail later, where f curves more sharply.
    for rate in rates[rates.index(best) :][:_WHOLE_RUNS]:
        score = _trial(run, rate, run.max_steps, run.tol)
        if score is not None and (score[0] < math.inf or score[1] < end.value or not higher):
            return rate
    return None


def _candidates(run: GivenRule, ceiling: float) -> list[float]:
    """Round rates in falling order, from above the one that a line search would choose."""
    objective, start = run.objective, run.start
    slope = largest(start.box.projected(start.x, start.gradient))
    if not slope:
        return []
    step = cautious_step(start)
    reached = line_search(objective, start, step)
    distance = largest(step if reached is None else reached.x - start.x)
    is_plain = isinstance(run.optimizer, SGD)
    top = _PLAIN_HEADROOM * distance / slope if is_plain else _ADAPTIVE_HEADROOM * distance
    top = min(top, ceiling)
    if not 1 / _EXTREME_RATE < top < _EXTREME_RATE:
        return []
    power = math.floor(math.log10(top))
    rates = [float(f"{digit}e{power - lower}") for lower in range(_TRIALS) for digit in (3, 1)]
    return [rate for rate in rates if rate <= top][:_TRIALS]


def _trial(run: GivenRule, rate: float, steps: int, tol: float) -> tuple[float, float] | None:
    """The steps to convergence (or infinity) and the final value. None if the rate fails."""
    objective = run.objective
    optimizer = dataclasses.replace(run.optimizer, learning_rate=rate)  # type: ignore[type-var]
    trial = GivenRule(objective, run.start, Trajectory(objective), optimizer, steps, tol)
    halt = trial.run()
    first = objective.first
    if halt == "blew_up" or not trial.point.value < first + objective.rounding(first):
        return None
    end, _ = diagnose(trial, halt)
    if end.status == "converged":
        return trial.trajectory.steps[-1], end.value
    if end.status == "max_steps" or (
        end.status == "too_slow" and halt != "rested" and steps < run.max_steps
    ):
        return math.inf, end.value
    return None
