"""The endings that both kinds of run share, in plain sentences."""

from collections.abc import Iterator

import numpy as np

from downslope._checks import Array
from downslope.derivatives.vectors import largest
from downslope.descent.problem.noise import measure_noise
from downslope.descent.problem.objective import Objective, Point
from downslope.descent.result import Ending, Status, Trajectory
from downslope.descent.verification.inspection import NEAREST_PROBE, Inspection
from downslope.descent.verification.probes import SIGNIFICANT

# A run has escaped once x has grown by this factor, or f is about to overflow.
_ESCAPE_GROWTH, _LOWEST = 1e60, -1e300
# It levelled off if its second half, of over this many points, made under this share of the fall.
_FEWEST_POINTS, _LEVELLED = 8, 1e-6
# A run that stopped ran away if its second half covered the first share of a typical length for
# the second share of the fall, and its last step made under the third.
_REAL_GROUND, _NEXT_TO_NO_GAIN, _STILL_FALLING = 0.01, 1e-4, 1e-9
_CLEAR_OF_NOISE = 100
_LOOK_AHEAD = 4  # in lengths of that second half
# A last step that fell to 0 from above this share of the first value was no underflow.
_ABRUPT = 1e-100
# grad is tried along this many random lines, at this share of the lengths. It is wrong if it misses
# by these multiples of the secants' spread and of the noise, and this share of their size.
_LINES, _SECANT_STEP = 3, 1e-5
_SPREADS, _NOISES, _SLIP = 3, 10, 1e-3

_SENTENCES: dict[str, tuple[Status, str]] = {
    "minimum": (
        "converged",
        "Reached a minimum in {steps}: the gradient is small for the scale of the problem, and no"
        " direction was found in which f curves down.",
    ),
    "saddle": (
        "saddle",
        "The gradient vanishes after {steps}, but this is a saddle, an inflection or a maximum:"
        " f falls again nearby. Start from a slightly different point.",
    ),
    "flat": (
        "too_slow",
        "After {steps}, f is flat to within rounding in every direction, so nothing shows the way"
        " down. Start nearer the minimum, remove any large constant from f, and check that f"
        " uses its argument.",
    ),
    "blurred": (
        "too_slow",
        "After {steps}, f is as low as its rounding or noise can show, but that leaves x unsure by"
        " over 1%. Remove any large constant from f, or pass grad.",
    ),
    "shelf": (
        "too_slow",
        "After {steps}, f rises on one side and stays level on the other. Either it saturates there"
        " and has no minimum, or a whole region is equally low.",
    ),
    "edge": (
        "too_slow",
        "After {steps}, x is stuck at the edge of the region where f is finite. If the minimum lies"
        " on that edge, pass bounds=, or change variables so that the edge is a bound.",
    ),
    "crawl": (
        "too_slow",
        "Gave up after {steps}: f has all but stopped falling, with no minimum in sight. x may be"
        " following a valley that levels off without end; try another start, or bounds.",
    ),
    "asymptote": (
        "diverged",
        "x ran off to where f is level and only the ratios of some variables matter. That is an"
        " asymptote, with no minimum on it; try another start, or bounds.",
    ),
    "slope": (
        "too_slow",
        "After {steps}, no step lowers f although the gradient is not small. f has a kink or noise"
        " here, or is too ill-conditioned for its precision; x may still be near a minimum.",
    ),
    "kink": (
        "too_slow",
        "After {steps}, x rests on a kink, where f has no gradient. f rises in every direction that"
        " was tried, so this may well be a minimum, but that cannot be verified.",
    ),
    "wrong": (
        "too_slow",
        "Stuck after {steps}, because grad disagrees with the slope of f. Find the wrong entries"
        " with check_gradient(f, grad, x), or leave grad out.",
    ),
    "runaway": (
        "diverged",
        "f only levels off as x runs away, so it has no minimum in that direction (as in logistic"
        " regression on separable classes). Add a penalty on the size of x.",
    ),
    "unbounded": (
        "diverged",
        "f keeps falling without a bound, so it has no minimum in that direction. Check its sign:"
        " to maximise a function, minimise its negative.",
    ),
}


def counted(steps: int) -> str:
    return f"{steps:,} step{'' if steps == 1 else 's'}"


def ending(reason: str, steps: int, x: Array, value: float) -> Ending:
    status, sentence = _SENTENCES[reason]
    return Ending(status, sentence.format(steps=counted(steps)), x, value)


def at_rest(
    objective: Objective, trajectory: Trajectory, point: Point, found: Inspection
) -> Ending:
    """The ending of a run that can go no further."""
    reason: str = found.kind
    last_fall = trajectory.values[-min(2, len(trajectory.values))] - point.value
    abruptly_zero = point.value == 0 and last_fall > _ABRUPT * abs(trajectory.values[0])
    if reason in ("flat", "shelf") and abruptly_zero:
        reason = "minimum"  # a hinge, met exactly and not by underflow
    elif reason not in ("saddle", "asymptote") and _runs_away(objective, trajectory, found.noise):
        reason = "runaway"
    elif reason in ("slope", "saddle") and gradient_is_wrong(objective, point):
        reason = "wrong"
    elif reason == "slope" and _is_blocked(objective, point):
        reason = "edge"
    elif found.sharp:
        reason = "kink"
    result = ending(reason, trajectory.steps[-1], point.x, point.value)
    if reason == "edge":
        return _naming_refusal(objective, point, result) or result
    if reason != "minimum":
        return result
    assert found.resolution is not None
    message = " ".join([result.message, *_qualifications(objective, point.x, found.resolution)])
    result = result._replace(message=message, resolution=found.resolution)
    return _naming_refusal(objective, point, result) or result


def _qualifications(objective: Objective, x: Array, resolution: Array) -> Iterator[str]:
    parameters = objective.parameters
    if (on_bound := parameters.box.touches(x)).any():
        yield f"On a bound: {parameters.listed(on_bound)}."
    if (on_edge := objective.box.touches(x) & ~on_bound).any():
        yield f"On the edge of the region where f is finite: {parameters.listed(on_edge)}."
    if (undetermined := np.isinf(resolution)).any():
        yield f"Undetermined, since f is as low at other values: {parameters.listed(undetermined)}."
    if objective.noise:
        yield f"f has noise of about {objective.noise:.1g}, so x is known only to its resolution."


def _naming_refusal(objective: Objective, point: Point, end: Ending) -> Ending | None:
    """A ValueError may mark the edge of a domain or a bug, so no minimum is claimed against one."""
    on_edge = objective.box.touches(point.x) & ~objective.parameters.box.touches(point.x)
    if end.status == "converged" and not on_edge.any():
        return None
    objective.function(objective.parameters.box.clip(_downhill(objective, point)))
    if not isinstance(error := objective.function.refusal, ValueError):
        return None
    message = (
        f"x is stuck at the edge of a region where f raises {type(error).__name__}: {error}. If"
        " that is a bug, mend it; if f's domain ends there, say so with bounds=."
    )
    return Ending("too_slow", message, end.x, end.value)


def escaped(objective: Objective, trajectory: Trajectory, x: Array, value: float) -> Ending | None:
    """The ending of a descent that has left all reasonable numbers behind, if it has."""
    start = objective.start
    if largest(x) < _ESCAPE_GROWTH * max(largest(start.x), 1.0) and value > _LOWEST:
        return None
    halfway = trajectory.values[len(trajectory.values) // 2]
    levelled = (
        halfway - value < _LEVELLED * (start.value - value)
        and len(trajectory.values) > _FEWEST_POINTS
    )
    return ending("runaway" if levelled else "unbounded", trajectory.steps[-1], x, value)


def _runs_away(objective: Objective, trajectory: Trajectory, noise: float) -> bool:
    """Did the run's second half cover real ground for next to no gain, with more of it ahead?"""
    half = (len(trajectory.points) - 1) // 2
    x, value = trajectory.points[-1], trajectory.values[-1]
    stretch, fall = x - trajectory.points[half], trajectory.values[0] - value
    if (
        fall <= _CLEAR_OF_NOISE * noise
        or largest(stretch / objective.lengths(x)) < _REAL_GROUND
        or trajectory.values[half] - value > _NEXT_TO_NO_GAIN * fall
    ):
        return False
    still_falling = trajectory.values[-2] - value > max(_STILL_FALLING * fall, noise)
    ahead, behind = (
        objective.value(x + way * stretch) - value for way in (_LOOK_AHEAD, -_LOOK_AHEAD)
    )
    # A valley floor is level behind as well.
    return (
        not still_falling
        and ahead <= SIGNIFICANT * noise
        and not abs(behind) <= _CLEAR_OF_NOISE * noise
    )


def _is_blocked(objective: Objective, point: Point) -> bool:
    """Does the shortest of steps downhill leave f's domain?"""
    return not np.isfinite(objective.value(objective.box.clip(_downhill(objective, point))))


def _downhill(objective: Objective, point: Point) -> Array:
    moved: Array = point.x - NEAREST_PROBE * objective.lengths(point.x) * np.sign(point.gradient)
    return moved


def gradient_is_wrong(objective: Objective, point: Point) -> bool:
    """Along random lines, do secants on both sides agree with each other but not with grad?"""
    if objective.numerical:
        return False
    noise, random = measure_noise(objective, point), np.random.default_rng(0)
    for _ in range(_LINES):
        move = _SECANT_STEP * objective.lengths(point.x) * random.standard_normal(point.x.size)
        multiples = (-2, -1, 1, 2)
        if (objective.box.room(point.x) < 2 * np.abs(move)).any():
            move, multiples = objective.box.inward(point.x, np.abs(move)), (1, 2, 3, 4)
        values = [objective.value(point.x + k * move) - point.value for k in multiples]
        slopes = np.divide(values, multiples)
        miss = abs(slopes.mean() - point.gradient @ move)
        if miss > _SPREADS * np.ptp(slopes) + _NOISES * noise + _SLIP * largest(slopes):
            return True
    return False
