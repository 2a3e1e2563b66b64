"""Softmax cross-entropy: Σ t·(log Σ exp(z) − z), and its gradient softmax(z)·Σt − t.

The odds of a class are exp(z − top), where top is the row's largest logit. One class, the pivot, is
kept out of every sum: the label, or else the top. When it is all but certain, the loss is then a
log1p of the rest, and its gradient needs no 1 − p, so both keep their digits.
"""

import math
import operator

from downslope._compiled.elementary import log, log_of_sum, moderate_exp
from downslope._compiled.lanes import Lanes, maximum, where
from downslope._compiled.tracing import lanewise
from downslope.losses.domains import PROBABILITIES
from downslope.losses.formulas import Terms, times

larger = lanewise(maximum)
plus_each = lanewise(lambda a, b: tuple(map(operator.add, a, b)))


@lanewise
def rounded_away(totals: Terms, before: Terms, added: Terms) -> Terms:
    """What each total lost as it was added to (Kahan)."""
    lost = (term - (total - old) for total, old, term in zip(totals, before, added, strict=True))
    return tuple(where(abs(x) < math.inf, x, 0.0) for x in lost)


def _shifted(z: Lanes, top: Lanes) -> Lanes:
    return where(z == top, 0.0, z - top)  # An infinite top would give ∞ − ∞.


def _odds(shifted: Lanes) -> Lanes:
    """At the floor the power of two is 0. Subnormals slow some processors down a hundredfold."""
    return moderate_exp(maximum(shifted, (shifted.info.minexp - 1) * math.log(2)))


place_of_top = lanewise(lambda place, z, top, lane, column: where(z == top, lane + column, place))
odds_of = lanewise(lambda z, top: _odds(_shifted(z, top)))
odds_for_finite_top = lanewise(lambda z, top: _odds(z - top))
all_bits = lanewise(lambda like: (like.reinterpreted() | -1).reinterpreted())


def _masked(x: Lanes, bits: Lanes) -> Lanes:
    return (x.reinterpreted() & bits.reinterpreted()).reinterpreted()


add_masked = lanewise(lambda total, x, bits: total + _masked(x, bits))


@lanewise
def smoothed(t: Lanes, kept: Lanes, added: Lanes, lane: Lanes, count: Lanes) -> Lanes:
    return where(PROBABILITIES.holds(t), where(lane < count, t * kept + added, 0.0), math.nan)


@lanewise
def target_terms(z: Lanes, top: Lanes, t: Lanes, is_other: Lanes) -> Terms:
    """The target off the pivot and on it, and its part of the loss beyond the normaliser's."""
    off = _masked(t, is_other)
    return off, t - off, times(t, -_shifted(z, top))


own_surprise = lanewise(lambda far, t, weighted_t: far + times(weighted_t, log(t)))
distance_of = lanewise(lambda z, top: -_shifted(z, top))


@lanewise
def row_terms(top: Lanes, pivot: Lanes, rest: Lanes, sums: Terms) -> Terms:
    """From the pivot's logit: the loss, what multiplies the other odds, and the pivot's slope."""
    other_mass, own_mass, distance = sums
    own, mass = _odds(_shifted(pivot, top)), other_mass + own_mass
    loss, inverse = mass * log_of_sum(own, rest) + distance, 1 / (own + rest)
    slope = (own * other_mass - own_mass * rest) * inverse
    return where(top > -math.inf, loss, math.nan), mass * inverse, slope


slope_of = lanewise(lambda odds, factor, t, scale: (odds * factor - t) * scale)
