"""Softmax cross-entropy: Σ t·(log Σ exp(z) − z), and its gradient softmax(z)·Σt − t.

The largest logit of a row, the pivot, is kept out of every sum. The loss is then a log1p of the
rest, and the pivot's gradient needs no 1 − p, so both keep their digits when they are tiny.

In these formulas `lane` numbers the classes, whether they lie along a vector or one in each.
"""

import math

from downslope._compiled.elementary import exp, log, log1p
from downslope._compiled.lanes import Lanes, maximum, where
from downslope._compiled.tracing import lanewise
from downslope.losses.domains import PROBABILITIES
from downslope.losses.formulas import Terms, times


def _shifted(z: Lanes, top: Lanes) -> Lanes:
    return where(z == top, 0.0, z - top)  # An infinite top would give ∞ − ∞.


@lanewise
def odds_of(z: Lanes, top: Lanes, lane: Lanes, pivot: Lanes) -> Lanes:
    return where(lane == pivot, 0.0, exp(_shifted(z, top)))


@lanewise
def smoothed(t: Lanes, kept: Lanes, added: Lanes, lane: Lanes, count: Lanes) -> Lanes:
    return where(PROBABILITIES.holds(t), where(lane < count, t * kept + added, 0.0), math.nan)


@lanewise
def target_terms(z: Lanes, top: Lanes, t: Lanes, lane: Lanes, pivot: Lanes) -> Terms:
    return where(lane == pivot, 0.0, t), times(t, -_shifted(z, top))


@lanewise
def slope_of(odds: Lanes, t: Lanes, lane: Lanes, pivot: Lanes, row: Terms, scale: Lanes) -> Lanes:
    rest, mass, other_mass, inverse = row
    return scale * where(
        lane == pivot, (other_mass - t * rest) * inverse, odds * mass * inverse - t
    )


@lanewise
def plain_slope(
    odds: Lanes, lane: Lanes, pivot: Lanes, label: Lanes, row: Terms, scale: Lanes
) -> Lanes:
    rest, _, _, inverse = row
    chance = where(lane == pivot, 1.0, odds) * inverse
    return scale * where(lane == label, where(lane == pivot, -rest * inverse, chance - 1), chance)


larger = lanewise(maximum)
product = lanewise(lambda a, b: a * b)
normalisers = lanewise(lambda rest: (log1p(rest), 1 / (1 + rest)))
own_surprise = lanewise(lambda t, weighted_t: times(weighted_t, log(t)))
