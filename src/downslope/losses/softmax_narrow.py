"""Softmax cross-entropy for rows of few classes, with one row in each lane.

A short row would leave most of a vector empty, and spend its time on sums across the lanes.
"""

import math

from downslope._checks import Array
from downslope._compiled.lanes import Lanes, where
from downslope._compiled.policy import Function, part
from downslope._compiled.tracing import lanewise
from downslope._compiled.vectors import (
    filled,
    lanes_of,
    load,
    load_first,
    on_stack,
    store,
    store_first,
    transpose_square,
)
from downslope.losses.formulas import Terms
from downslope.losses.loops import add_compensated, compensated, one_hot, weighted
from downslope.losses.softmax_terms import (
    normalisers,
    odds_of,
    own_surprise,
    product,
    slope_of,
    smoothed,
    target_terms,
)

MOST_CLASSES = 48  # a multiple of the lanes
_MOST_LANES = 16
_SQUARE, _BLOCK = _MOST_LANES * _MOST_LANES, _MOST_LANES * MOST_CLASSES

_sum = lanewise(lambda a, b: a + b)


@lanewise
def _leading(top: Lanes, pivot: Lanes, z: Lanes, column: Lanes) -> Terms:
    return where(z > top, z, top), where(z > top, column, pivot)


@lanewise
def _loss(top: Lanes, mass: Lanes, log_sum: Lanes, distance: Lanes) -> Lanes:
    return where(top > -math.inf, mass * log_sum + distance, math.nan)


@part
def _read_columns(matrix: Array, first: int, size: int, square: Array, block: Array) -> None:
    """Put each column of `size` rows in one vector of `block`."""
    columns, lanes = matrix.shape[1], lanes_of(matrix)
    for column in range(0, columns, lanes):
        for i in range(lanes):
            at = first + min(i, size - 1), column
            store(square, i * lanes, load_first(matrix, at, columns - column, 0))
        transpose_square(square, 0, lanes, block, column * lanes, lanes)


def narrow_loop(given: str, divergence: bool) -> Function:
    """The counterpart of `wide_loop`."""

    def run(
        predicted: Array,
        target: Array,
        labels: Array,
        weights: Array,
        factors: Array,
        first_option: Array,
        settings: Array,
        scale: float,
        losses: Array,
        gradient: Array,
    ) -> float:
        (rows, columns), lanes = predicted.shape, lanes_of(predicted)
        logits, targets = on_stack(predicted, _BLOCK), on_stack(predicted, _BLOCK)
        square, by_row = on_stack(predicted, _SQUARE), on_stack(predicted, _MOST_LANES)
        zeros, ones = filled(predicted, 0), filled(predicted, 1)
        kept, added, total, lost = settings[0], settings[1], 0.0, 0.0
        for first in range(0, rows, lanes):
            size, label = min(lanes, rows - first), zeros
            if from_labels:
                for i in range(size):
                    by_row[i] = labels[first + i]
            _read_columns(predicted, first, size, square, logits)
            if from_labels:
                label = load_first(by_row, 0, size, 0)
            elif has_target:
                _read_columns(target, first, size, square, targets)

            top, pivot = load(logits, 0), zeros
            for column in range(1, columns):
                top, pivot = _leading(top, pivot, load(logits, column * lanes), column)

            rest = distance = t = zeros
            mass = other_mass = zeros if has_target else ones
            for column in range(columns):
                z = load(logits, column * lanes)
                odds = odds_of(z, top, column, pivot)
                rest = _sum(rest, odds)
                if has_target:
                    t = one_hot(label, column) if from_labels else load(targets, column * lanes)
                    unweighted = smoothed(t, kept, added, 0, 1)
                    t = product(unweighted, factors[first, column] if len(factors) else 1)
                    off_pivot, far = target_terms(z, top, t, column, pivot)
                    mass, other_mass = _sum(mass, t), _sum(other_mass, off_pivot)
                    distance = _sum(distance, far)
                    if divergence:
                        distance = _sum(distance, own_surprise(unweighted, t))
                store(logits, column * lanes, odds)
                store(targets, column * lanes, t)

            log_sum, inverse = normalisers(rest)
            store(by_row, 0, _loss(top, mass, log_sum, distance))
            for i in range(size):
                weight = weights[first + i] if len(weights) else 1.0
                loss = weighted(weight, by_row[i])
                total, lost = add_compensated(total, lost, loss)
                if len(losses):
                    losses[first + i, 0] = loss
                by_row[i] = weight * scale
            if not len(gradient):
                continue

            factor = load(by_row, 0) if len(weights) else filled(predicted, scale)
            row_sums = rest, mass, other_mass, inverse
            for column in range(columns):
                odds, t = load(logits, column * lanes), load(targets, column * lanes)
                store(logits, column * lanes, slope_of(odds, t, column, pivot, row_sums, factor))
            for column in range(0, columns, lanes):
                transpose_square(logits, column * lanes, lanes, square, 0, lanes)
                for i in range(size):
                    at = first + i, column
                    store_first(gradient, at, load(square, i * lanes), columns - column)
        return compensated(total, lost)

    from_labels, has_target = given == "labels", given != "none"
    return run
