"""Is this point a minimum? The curvature proposes an answer, and values of f must bear it out."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from downslope._checks import Array
from downslope.derivatives.vectors import largest, replaced
from downslope.problem.objective import Objective
from downslope.problem.steps import VISIBLE
from downslope.problem.values import Point, Sample
from downslope.verification.criterion import Kind, Optimum, embed, spreads, taking_part
from downslope.verification.curvature import (
    DIRECTIONS,
    MARGIN,
    Curvature,
    Hints,
    from_gradients,
    is_measured_whole,
)
from downslope.verification.hessian import UNSURE, from_values
from downslope.verification.probes import SIGNIFICANT, Probe

# These are shares of a variable's typical length.
DEFAULT_TOL = 1e-8
NEAREST_PROBE = 1e-6
_CLOSE_IF_STUCK = 1e-7
_FARTHEST_FIRST_PROBE = 0.1
# A bowl is blurred if rounding hides its bottom over this share of a variable's size, or of 1.
_MOST_BLUR = 0.01
_MOST_NOISY_BLUR = 0.1
ON_BOUND = 0.1  # Nearer to a bound than this share of its step, a variable is as good as on it.
_BEYOND_TOL = 10  # Probes start this many times tol away, to miss the rest of this same bowl.
_RANDOM_PROBES = 4
# A direction is soft, and may be level, if it curves by less than any of these.
_SOFT = 1e-7  # of the largest curvature in like units; a bent valley shows that beside its floor
_SOFT_HEIGHT = 1e-13  # of the largest rise over a typical length
_SOFT_LIKELIHOOD = 1e-4  # for a log-likelihood, over a typical length
_FAINT = 3  # A variable with an error of this many times its size may be on a tail that never ends.
_HIDDEN_FALL = 30  # times the noise: what differences can promise where nothing is left
_TRIFLE = 1e-12  # A fall of this share of f is not worth a step that is already within tol.
_SAME_VALUE = 1e-6  # Two values are the same within this share of f's unit.


class Inspection(NamedTuple):
    """A verdict, and the way on.

    Attributes:
        step, fall: Newton's step, and the fall of f that it promises.
        lower: A point that a probe found.
    """

    found: Optimum
    curvature: Curvature | None = None
    step: Array | None = None
    fall: float = math.nan
    lower: Sample | None = None


def inspect(
    objective: Objective,
    point: Point,
    hints: Hints,
    tol: float,
    enough: float,
    stuck: bool,
    is_fine: bool = True,
) -> Inspection:
    """Judge a calibrated point.

    It is close if Newton's step is within `tol`, or promises no more than `enough`. If the run is
    `stuck`, as close as rounding allows is close too. If it `is_fine`, a variable far below its
    typical length needs digits of its own, as long as those lower f.
    """
    x, parameters, noise = point.x, objective.parameters, objective.noise(point)
    free = point.box.room(x) > np.minimum(ON_BOUND * point.steps, parameters.sizes(x) / 2)
    if (curvature := _curvature(objective, point, free, hints)) is None:
        return Inspection(ended(objective, point, "edge"))
    lengths, (step, fall) = parameters.lengths(x), curvature.newton_step()
    spans = np.abs(curvature.directions / lengths).max(axis=1, initial=0.0)
    soft = _soft(objective, curvature, curvature.curvatures / spans / spans)
    if stuck:
        is_close = largest(step / lengths) <= max(tol, _CLOSE_IF_STUCK)
        enough = max(enough, _HIDDEN_FALL * noise)
    else:
        needs_digits = is_fine and fall > _TRIFLE * abs(point.value)
        scales = np.minimum(lengths, np.abs(x)) if needs_digits else lengths
        is_close = bool((np.abs(step) <= tol * scales).all())
        # Only from the very bottom can a level direction be told from a soft one.
        if soft.any() and len(soft) == free.sum():
            enough = min(enough, _HIDDEN_FALL * noise)
    is_close |= fall <= enough
    result = Inspection(ended(objective, point, "slope"), curvature, step, fall)
    if not (is_close or stuck):
        return result

    nearest = max(NEAREST_PROBE, min(_BEYOND_TOL * tol, _FARTHEST_FIRST_PROBE))
    walks = [*zip(curvature.directions[soft], np.maximum(nearest, spans[soft]), strict=True)]
    for move in _off_bounds(objective, point, ~free):
        walks.append((move, _first_stride(objective, point, move, nearest)))
    if (outward := x * _on_tails(objective, point, curvature)).any():
        walks.append((outward, _FARTHEST_FIRST_PROBE))
    decisive = len(walks)
    if not objective.is_likelihood and free.any():  # A crease can pass for a steep bowl.
        walks.append((curvature.directions[curvature.curvatures.argmax()], nearest))
    if decisive or len(soft) < np.count_nonzero(free):
        walks += [(move, nearest) for move in _random_moves(point, lengths, free)]
    probes = []
    for move, distance in walks:
        probes.append(probe := Probe(objective, point, move, distance))
        if probe.falls:
            kind: Kind = "saddle" if is_close and probe.steepens() else "slope"
            return result._replace(found=ended(objective, point, kind), lower=probe.falls[0])
    if any(probe.is_sharp() for probe in probes[: decisive + 1]):
        return result._replace(found=ended(objective, point, "kink"))
    if any(probe.at_edge for probe in probes[:decisive]):
        return result._replace(found=ended(objective, point, "edge"))
    if not is_close:
        return result
    found = _at_rest(objective, point, curvature, soft, free, probes[:decisive])
    return result._replace(found=found)


def ended(objective: Objective, point: Point, kind: Kind) -> Optimum:
    """What is known at a point, short of what it determines."""
    resolution = VISIBLE * objective.noise(point) + _SAME_VALUE * objective.unit(point.value)
    found = Optimum(point.x, point.value, kind, point.box, resolution, state=point)
    return found._replace(noise=point.noise, floor=point.floor, is_noisy=objective.is_noisy(point))


def _at_rest(
    objective: Objective,
    point: Point,
    curvature: Curvature,
    soft: Array,
    free: Array,
    probes: list[Probe],
) -> Optimum:
    """A point from which no way leads down. The first `probes` are along the `soft` directions."""
    # A likelihood with no curvature has no standard error, however steep its walls are further out.
    level = ~curvature.positive & objective.is_likelihood
    axes = curvature.directions / np.sqrt(curvature.curvatures)[:, None]
    is_stiff = (curvature.curvatures > curvature.errors) & ~(soft & curvature.positive)
    is_stiff &= len(soft) == np.count_nonzero(free)  # A subspace cannot lead back to the floor.
    for index, probe in zip(np.flatnonzero(soft).tolist(), probes, strict=False):
        level[index] = level[index] or probe.is_valley(axes[replaced(is_stiff, index, False)])
    undetermined, noise = _moving(curvature, level, free), objective.noise(point)
    information = curvature.information(level, undetermined, ~free)
    widths = spreads(information.axes) * math.sqrt(2 * SIGNIFICANT * noise)
    blur = _MOST_NOISY_BLUR if objective.is_noisy(point) or point.floor else _MOST_BLUR
    is_wide = widths > blur * np.maximum(objective.parameters.sizes(point.x), 1.0)
    # The largest rise of f over a typical length. With noise near that, anything can look level.
    height = np.square(largest((objective.parameters.scales(point.x) / curvature.units)[free]))
    height *= curvature.positive.any()
    is_blurred = (is_wide & ~undetermined).any() or (level.any() and noise > _SOFT * height > 0)
    kind: Kind = "minimum"
    if any(probe.shelf for probe in probes):
        kind = "shelf"
    elif len(probes) == len(free) and soft.all() and not any(probe.rises for probe in probes):
        kind = "flat"
    elif is_blurred and objective.numerical and not objective.is_likelihood:
        kind = "blurred"
    found = ended(objective, point, kind)
    endless = np.any([probe.endless for probe in probes[soft.sum() :]], axis=0)
    return found._replace(
        resolution=found.resolution + (0.0 if objective.is_likelihood else DEFAULT_TOL**2 * height),
        information=information,
        suspects=_moving(curvature, soft, free) | endless,
        widths=np.where(undetermined, math.inf, widths + sum(probe.width for probe in probes)),
    )


def _curvature(objective: Objective, point: Point, free: Array, hints: Hints) -> Curvature | None:
    """From gradients where they are exact or the variables are many, and otherwise from values."""
    if objective.numerical and is_measured_whole(objective, int(free.sum())):
        return from_values(objective, point, free)
    found = from_gradients(objective, point, free, hints)
    is_sure = found and (found.errors < UNSURE * found.curvatures).all()
    if objective.is_likelihood and not is_sure:  # Values can follow a soft direction further.
        return from_values(objective, objective.differenced(point), free)
    return found


def _soft(objective: Objective, curvature: Curvature, heights: Array) -> Array:
    """Which directions curve so little that they may be level. `heights` are over a length."""
    if objective.is_likelihood:
        return np.asarray(~curvature.positive | (heights < _SOFT_LIKELIHOOD))
    relative = curvature.curvatures / np.sum((curvature.directions / curvature.units) ** 2, axis=1)
    is_faint = (relative < _SOFT * largest(relative)) | (heights < _SOFT_HEIGHT * largest(heights))
    return np.asarray(~curvature.positive | is_faint)


def _on_tails(objective: Objective, point: Point, curvature: Curvature) -> Array:
    """The variables that have grown, and that f hardly pins down any more."""
    unit, sizes = max(objective.unit(point.value), objective.target(point)), np.abs(point.x)
    is_faint = spreads(curvature.axes) * math.sqrt(unit) > _FAINT * sizes
    return np.asarray(is_faint & (sizes > np.abs(objective.parameters.start)))


def _off_bounds(objective: Objective, point: Point, held: Array) -> Iterator[Array]:
    """A move inward for each held variable that is not clearly pressed outward, or for groups."""
    inward = point.box.inward(point.x, objective.parameters.lengths(point.x))
    presses = point.gradient * np.sign(inward) * point.steps > VISIBLE * objective.noise(point)
    loose = np.flatnonzero(held & ~presses & (inward != 0))
    for group in range(min(len(loose), DIRECTIONS)):
        yield inward * np.isin(np.arange(len(held)), loose[group::DIRECTIONS])


def _first_stride(objective: Objective, point: Point, move: Array, nearest: float) -> float:
    """If f slopes down off a bound, its minimum may be far nearer than a probe would start."""
    move = nearest * move / largest(move / objective.parameters.lengths(point.x))
    if not (slope := float(point.gradient @ move)) < -objective.noise(point):
        return nearest
    rise = objective.value(point.x + move) - point.value
    return nearest * (-slope / (rise - slope) / 2 if 0 < rise < math.inf else 1)


def _random_moves(point: Point, lengths: Array, free: Array) -> Iterator[Array]:
    """For saddles such as that of xyz, which no second derivative shows."""
    random, inward = np.random.default_rng(0), point.box.inward(point.x, lengths)
    is_loose = point.gradient * inward <= 0
    for _ in range(_RANDOM_PROBES if len(lengths) > 1 else 0):
        shares = random.uniform(-1, 1, len(lengths))
        if (move := np.where(free, shares * lengths, np.abs(shares) * inward * is_loose)).any():
            yield move


def _moving(curvature: Curvature, chosen: Array, free: Array) -> Array:
    """Which variables take part in the chosen directions, beyond the errors in those."""
    if not chosen.any():
        return np.zeros(len(free), bool)
    scaled = (curvature.directions / curvature.units)[:, free]
    sizes = np.sum(scaled * scaled, axis=1)
    softest = (curvature.curvatures / sizes)[~chosen & curvature.positive].min(initial=math.inf)
    lean = math.sqrt((curvature.errors / sizes)[chosen].max() / softest)
    basis = embed(np.linalg.qr(scaled[chosen].T).Q.T, free)
    return taking_part(basis, max(MARGIN * lean, UNSURE))
