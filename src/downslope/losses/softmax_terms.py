"""Softmax cross-entropy: Σ t·(log Σ exp(z) − z), and its gradient softmax(z)·Σt − t.

The odds of a class are exp(z − top), where top is the row's largest logit. One class, the pivot, is
kept out of every sum: the label, or else the top. When it is all but certain, the loss is then a
log1p of the rest, and its gradient needs no 1 − p, so both keep their digits.

In these formulas `offset` is a class's number less the pivot's.
"""

import math
import operator

from downslope._compiled.elementary import log, log_of_sum, moderate_exp
from downslope._compiled.lanes import Lanes, maximum, where
from downslope._compiled.tracing import lanewise
from downslope.losses.domains import PROBABILITIES
from downslope.losses.formulas import Terms, times

larger, plus, product = map(lanewise, (maximum, operator.add, operator.mul))
plus_each = lanewise(lambda a, b: tuple(map(operator.add, a, b)))


@lanewise
def rounded_away(totals: Terms, before: Terms, added: Terms) -> Terms:
    """What each total lost as it was added to (Kahan)."""
    lost = (term - (total - old) for total, old, term in zip(totals, before, added, strict=True))
    return tuple(where(abs(x) < math.inf, x, 0.0) for x in lost)


def _shifted(z: Lanes, top: Lanes) -> Lanes:
    return where(z == top, 0.0, z - top)  # An infinite top would give ∞ − ∞.


def _odds(z: Lanes, top: Lanes) -> Lanes:
    """Subnormal ones are zero, since they slow some processors down a hundredfold."""
    shifted = _shifted(z, top)
    return where(shifted < math.log(z.info.smallest_normal), 0.0, moderate_exp(shifted))


place_of_top = lanewise(lambda place, z, top, lane, column: where(z == top, lane + column, place))
other_odds = lanewise(lambda z, top, offset: where(offset == 0, 0.0, _odds(z, top)))


@lanewise
def smoothed(t: Lanes, kept: Lanes, added: Lanes, lane: Lanes, count: Lanes) -> Lanes:
    return where(PROBABILITIES.holds(t), where(lane < count, t * kept + added, 0.0), math.nan)


@lanewise
def target_terms(z: Lanes, top: Lanes, t: Lanes, offset: Lanes) -> Terms:
    """The target off the pivot and on it, and its part of the loss beyond the normaliser's."""
    return where(offset == 0, 0.0, t), where(offset == 0, t, 0.0), times(t, -_shifted(z, top))


own_surprise = lanewise(lambda far, t, weighted_t: far + times(weighted_t, log(t)))
distance_of = lanewise(lambda z, top: -_shifted(z, top))


@lanewise
def row_terms(top: Lanes, pivot: Lanes, rest: Lanes, sums: Terms) -> Terms:
    """From the pivot's logit: the loss, what multiplies the other odds, and the pivot's slope."""
    other_mass, own_mass, distance = sums
    own, mass = _odds(pivot, top), other_mass + own_mass
    loss, inverse = mass * log_of_sum(own, rest) + distance, 1 / (own + rest)
    slope = (own * other_mass - own_mass * rest) * inverse
    return where(top > -math.inf, loss, math.nan), mass * inverse, slope


slope_of = lanewise(lambda odds, factor, t, scale: (odds * factor - t) * scale)
