"""The loop that takes an element's formula over a batch, and what all loss kernels share.

Every loss kernel has the same arguments; an empty array stands for one that is not given:

    predicted    rows × columns
    target       rows × columns, or else
    labels       one class index for each row
    weights      one for each row
    factors      rows × columns: class weights, or a weight for each element
    first_option rows × columns, where the first option differs between elements
    settings     the share of the target that smoothing keeps, what it adds, and three options
    scale        multiplies the gradient
    losses       receives the weighted losses: rows × columns, or rows × 1 for their sums
    gradient     receives the gradient

It returns the weighted sum of the losses, or NaN if any input is outside its domain.
"""

import functools
import math
from typing import Any

import numpy as np

from downslope._checks import Array
from downslope._compiled.deferred import types
from downslope._compiled.lanes import Lanes, where
from downslope._compiled.policy import Function, array_type, part
from downslope._compiled.tracing import lanewise, lanewise_from
from downslope._compiled.vectors import (
    add_wide,
    filled,
    lane_numbers,
    lanes_of,
    load_first,
    on_stack,
    store_first,
    sum_lanes,
)
from downslope.losses.domains import PROBABILITIES
from downslope.losses.formulas import FORMULAS, Formula, Options, Terms, times

_GROUP = 32
_RUN = 1024  # elements added up in plain float64 between compensated additions


def signature(dtype: Any) -> Any:
    matrix, result = array_type(dtype, 2, writable=False), array_type(dtype, 2)
    labels, reals = array_type(np.int64, writable=False), array_type(np.float64, writable=False)
    return types.float64(
        matrix, matrix, labels, reals, matrix, matrix, reals, types.float64, result, result
    )


@part
def add_compensated(total: float, lost: float, term: float) -> tuple[float, float]:
    """Knuth's two-sum: the new total, and all that rounding has taken from it so far."""
    rounded = total + term
    added = rounded - total
    return rounded, lost + ((total - (rounded - added)) + (term - added))


@part
def compensated(total: float, lost: float) -> float:
    return total + lost if lost == lost else total


@part
def weighted(weight: float, loss: float) -> float:
    """A row without weight counts for nothing even if its loss is infinite; NaN still shows."""
    return 0.0 if weight == 0 and loss == loss else weight * loss


one_hot = lanewise(lambda lane, position: where(lane == position, lane.like(1), 0.0))


def _weighted_terms(
    formula: Formula, y: Lanes, t: Lanes, factor: Lanes, scale: Lanes, settings: Options
) -> Terms:
    kept, added, *options = settings
    loss, slope, *second_part = formula.terms(y, t * kept + added, options)
    valid = formula.predicted.holds(y) & formula.target.holds(t)
    return (
        where(valid, times(factor, loss), math.nan),
        times(factor * scale, slope),
        factor * second_part[0] if second_part else y.like(0),
    )


_terms = lanewise_from(
    {name: functools.partial(_weighted_terms, f) for name, f in FORMULAS.items()}
)
_ones_below = lanewise(lambda lane, count: where(lane < count, lane.like(1), 0.0))
_combined = lanewise(lambda weight, loss, second_part: times(weight, loss + second_part))


def element_loop(name: str, given: str, varying_option: bool) -> Function:
    """The kernel for the formula `name`, where the target is `given` as labels, rows or none."""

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
        rows, columns = predicted.shape
        lane, ones = lane_numbers(predicted), filled(predicted, 1)
        kept, added, second, third = settings[0], settings[1], settings[3], settings[4]
        first, t = filled(predicted, settings[2]), filled(predicted, 0)
        total = lost = 0.0
        for row in range(rows):
            weight = weights[row] if len(weights) else 1.0
            row_loss = row_lost = imbalance = mass = 0.0
            for start in range(0, columns, _RUN):
                sums = second_sums = masses = filled(settings, 0)
                for column in range(start, min(start + _RUN, columns), lanes_of(predicted)):
                    at, count = (row, column), columns - column
                    y = load_first(predicted, at, count, 0.5)
                    if from_rows:
                        t = load_first(target, at, count, 0)
                    elif from_labels:
                        t = one_hot(lane, labels[row] - column)
                    if varying_option:
                        first = load_first(first_option, at, count, 1)
                    if len(factors):
                        factor = load_first(factors, at, count, 0)
                    else:
                        factor = ones if count >= lanes_of(predicted) else _ones_below(lane, count)
                    loss, slope, second_part = _terms(
                        name, y, t, factor, weight * scale, (kept, added, first, second, third)
                    )
                    sums = add_wide(sums, loss)
                    if in_two_parts:
                        second_sums = add_wide(second_sums, second_part)
                        masses = add_wide(masses, t)
                    if losses.shape[1] > 1:
                        store_first(losses, at, _combined(weight, loss, second_part), count)
                    if len(gradient):
                        store_first(gradient, at, slope, count)
                row_loss, row_lost = add_compensated(row_loss, row_lost, sum_lanes(sums))
                if in_two_parts:
                    imbalance += sum_lanes(second_sums)
                    mass += sum_lanes(masses)
            # Rows whose sums differ only by rounding are distributions. The first option says how
            # much that is.
            if in_two_parts and abs(imbalance) > settings[2] * mass:
                row_loss, row_lost = add_compensated(row_loss, row_lost, imbalance)
            row_loss = weighted(weight, compensated(row_loss, row_lost))
            if losses.shape[1] == 1:
                losses[row, 0] = row_loss
            total, lost = add_compensated(total, lost, row_loss)
        return compensated(total, lost)

    from_rows, from_labels = given == "rows", given == "labels"
    in_two_parts = name == "kl_divergence"
    return run


_outside = lanewise(lambda flag, y: where(PROBABILITIES.holds(y), flag, math.nan))


def picking_loop() -> Function:
    """Cross-entropy against plain labels, where one element of each row counts.

    The others are only checked, and one vector logarithm serves several rows.
    """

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
        picked, slopes = on_stack(predicted, _GROUP), on_stack(predicted, _GROUP)
        flag = zeros = filled(predicted, 0)
        options, total, lost = (1.0, 0.0, settings[2], 1.0, 1.0), 0.0, 0.0
        for first in range(0, rows, _GROUP):
            size = min(_GROUP, rows - first)
            for row in range(first, first + size):
                for column in range(0, columns, lanes):
                    flag = _outside(flag, load_first(predicted, (row, column), columns - column, 0))
                    if len(gradient):
                        store_first(gradient, (row, column), zeros, columns - column)
                picked[row - first] = predicted[row, labels[row]]
            for i in range(0, size, lanes):
                y = load_first(picked, i, size - i, 1)
                loss, slope, _ = _terms("cross_entropy", y, 1, 1, 1, options)
                store_first(picked, i, loss, size - i)
                store_first(slopes, i, slope, size - i)
            for row in range(first, first + size):
                weight = weights[row] if len(weights) else 1.0
                row_loss = weighted(weight, picked[row - first])
                total, lost = add_compensated(total, lost, row_loss)
                if len(losses):
                    losses[row, 0] = row_loss
                if len(gradient):
                    gradient[row, labels[row]] = weighted(weight * scale, slopes[row - first])
        return compensated(total, lost) + float(sum_lanes(flag))

    return run
