"""The endings that both kinds of run share, in plain sentences."""

from collections.abc import Iterator

import numpy as np

from downslope._checks import Array
from downslope.descent.result import Ending, Status, Trajectory
from downslope.problem.objective import Objective
from downslope.verification.criterion import Kind, Optimum
from downslope.verification.inspection import NEAREST_PROBE

_SHARES = 0.9 ** np.arange(1, 200)  # of the way from the start, where a hinge is sought
_ABRUPT = 1e-10  # Leaving 0, a hinge at once passes this share of the first value. A tail does not.
_NOISE_WORTH_NAMING = 1e-12  # as a share of f and its fall

_SENTENCES: dict[Kind, tuple[Status, str]] = {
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
        "f only levels off as x runs away, so it has no minimum in that direction (as in logistic"
        " regression on separable classes). Try another start, bounds, or a penalty on x's size.",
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
    "max_steps": ("max_steps", "No minimum was reached in {steps}. Raise max_steps."),
    "unbounded": (
        "diverged",
        "f keeps falling as x grows without a bound, so it has no minimum in that direction. Check"
        " its sign: to maximise a function, minimise its negative.",
    ),
}


def counted(steps: int) -> str:
    return f"{steps:,} step{'' if steps == 1 else 's'}"


def ending(kind: Kind, steps: int, x: Array, value: float) -> Ending:
    status, sentence = _SENTENCES[kind]
    return Ending(status, sentence.format(steps=counted(steps)), x, value)


def at_rest(objective: Objective, trajectory: Trajectory, found: Optimum) -> Ending:
    """The ending of a run that can go no further."""
    if found.kind == "stopped":
        return trajectory.stopped()
    if found.kind == "max_evaluations":
        return trajectory.out_of_evaluations()
    x, kind, parameters = found.x, found.kind, objective.parameters
    if trajectory.steps[-1]:  # Of several searches that end as low, the answer may be any.
        trajectory.add(trajectory.steps[-1], x, found.value)
    if found.information and kind != "minimum" and _is_hinge(objective, found):
        kind = "minimum"
    on_edge = found.box.touches(x) & ~parameters.box.touches(x)
    if error := found.obstacle:
        message = (
            f"x is stuck at the edge of a region where f raises {type(error).__name__}: {error}. If"
            " that is a bug, mend it; if f's domain ends there, say so with bounds=."
        )
        return Ending("too_slow", message, x, found.value)
    end = ending(kind, trajectory.steps[-1], x, found.value)._replace(point=found.state)
    if kind != "minimum":
        return end
    assert found.widths is not None
    resolution = np.maximum(found.widths, NEAREST_PROBE * parameters.lengths(x))
    message = " ".join([end.message, *_qualifications(objective, found, on_edge)])
    return end._replace(message=message, resolution=resolution)


def _is_hinge(objective: Objective, found: Optimum) -> bool:
    """Whether f is 0 in a whole region, and not just by underflow."""
    start = objective.parameters.start
    values = (objective.value(start + share * (found.x - start)) for share in _SHARES)
    return not found.value and next(filter(None, values), 0.0) > _ABRUPT * abs(objective.first)


def _qualifications(objective: Objective, found: Optimum, on_edge: Array) -> Iterator[str]:
    listed = objective.parameters.listed
    if (on_bound := objective.parameters.box.touches(found.x)).any():
        yield f"On a bound: {listed(on_bound)}."
    if on_edge.any():
        yield f"On the edge of the region where f is finite: {listed(on_edge)}."
    if found.undetermined.any():
        yield f"Undetermined, since f is as low at other values: {listed(found.undetermined)}."
    noise, size = max(found.noise, found.floor), objective.first - found.value + abs(found.value)
    if noise > _NOISE_WORTH_NAMING * size:
        yield f"f has noise of about {noise:.1g}, so x is known only to its resolution."
