"""The endings that both kinds of run share, in plain sentences."""

import numpy as np

from downslope._checks import Array
from downslope.descent.curvature import measure_noise
from downslope.descent.inspection import Inspection
from downslope.descent.objective import Objective, Point, largest
from downslope.descent.result import Ending, Status, Trail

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
        " on that edge, change variables (such as x = exp(u)) or use a method with bounds.",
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


def at_rest(objective: Objective, trail: Trail, point: Point, found: Inspection) -> Ending:
    """The ending of a run that can go no further."""
    reason: str = found.kind
    last_fall = trail.values[-min(2, len(trail.values))] - point.value
    abruptly_zero = point.value == 0 and last_fall > 1e-100 * abs(trail.values[0])
    if reason in ("flat", "shelf") and abruptly_zero:
        reason = "minimum"  # a hinge, met exactly and not by underflow
    elif reason != "saddle" and _runs_away(objective, trail, found.noise):
        reason = "runaway"
    elif reason in ("slope", "saddle") and gradient_is_wrong(objective, point):
        reason = "wrong"
    elif reason == "slope" and _is_blocked(objective, point):
        reason = "edge"
    elif found.sharp:
        reason = "kink"
    result = ending(reason, trail.steps[-1], point.x, point.value)
    return result._replace(resolution=found.resolution) if reason == "minimum" else result


def escaped(objective: Objective, trail: Trail, x: Array, value: float) -> Ending | None:
    """The ending of a descent that has left all reasonable numbers behind, if it has."""
    start = objective.start
    if largest(x) < 1e60 * max(largest(start.x), 1.0) and value > -1e300:
        return None
    halfway = trail.values[len(trail.values) // 2]
    levelled = halfway - value < 1e-6 * (start.value - value) and len(trail.values) > 8
    return ending("runaway" if levelled else "unbounded", trail.steps[-1], x, value)


def _runs_away(objective: Objective, trail: Trail, noise: float) -> bool:
    """Did the run's second half cover real ground for next to no gain, with more of it ahead?"""
    half = (len(trail.points) - 1) // 2
    x, value = trail.points[-1], trail.values[-1]
    stretch, fall = x - trail.points[half], trail.values[0] - value
    if (
        fall <= 100 * noise
        or largest(stretch / objective.lengths(x)) < 0.01
        or trail.values[half] - value > 1e-4 * fall
    ):
        return False
    still_falling = trail.values[-2] - value > max(1e-9 * fall, noise)
    ahead, behind = (objective.value(x + way * stretch) - value for way in (4, -4))
    # A valley floor is level behind as well.
    return not still_falling and ahead <= 4 * noise and not abs(behind) <= 100 * noise


def _is_blocked(objective: Objective, point: Point) -> bool:
    """Does the shortest of steps downhill leave f's domain?"""
    move = 1e-6 * objective.lengths(point.x) * np.sign(point.gradient)
    return not np.isfinite(objective.value(point.x - move))


def gradient_is_wrong(objective: Objective, point: Point) -> bool:
    """Along random lines, do secants on both sides agree with each other but not with grad?"""
    if objective.numerical:
        return False
    noise, random = measure_noise(objective, point), np.random.default_rng(0)
    for _ in range(3):
        move = 1e-5 * objective.lengths(point.x) * random.standard_normal(point.x.size)
        values = [objective.value(point.x + k * move) - point.value for k in (-2, -1, 1, 2)]
        slopes = np.divide(values, (-2, -1, 1, 2))
        miss = abs(slopes.mean() - point.gradient @ move)
        if miss > 3 * np.ptp(slopes) + 10 * noise + 1e-3 * largest(slopes):
            return True
    return False
