"""Softmax cross-entropy for rows of many classes, which lie along the vectors."""

import math

from downslope._checks import Array
from downslope._compiled.policy import Function, part
from downslope._compiled.prefetch import prefetch, start_of
from downslope._compiled.vectors import (
    add_wide,
    filled,
    first_equal,
    lane_numbers,
    lanes_of,
    load_first,
    max_lanes,
    on_stack,
    store_first,
    sum_lanes,
)
from downslope.losses.formulas import Terms
from downslope.losses.loops import add_compensated, compensated, one_hot, weighted
from downslope.losses.softmax_terms import (
    larger,
    normalisers,
    odds_of,
    own_surprise,
    plain_slope,
    product,
    slope_of,
    smoothed,
    target_terms,
)

# Rows go through each stage together, so that their long chains of dependent instructions overlap
# and one vector logarithm serves many of them. A group stays in the first-level cache.
_GROUP_ROWS = 32
_GROUP_ELEMENTS = 2048


@part
def _prefetch(matrix: Array, row: int, column: int) -> None:
    prefetch(start_of(matrix) + row * matrix.strides[0] + column * matrix.strides[1])


@part
def _find_pivot(predicted: Array, row: int) -> tuple[float, int]:
    columns, lanes = predicted.shape[1], lanes_of(predicted)
    largest = filled(predicted, -math.inf)
    for column in range(0, columns, lanes):
        largest = larger(largest, load_first(predicted, (row, column), columns - column, -math.inf))
    top = max_lanes(largest)
    for column in range(0, columns, lanes):
        found = first_equal(load_first(predicted, (row, column), columns - column, math.nan), top)
        if found < lanes:
            return (top if top > -math.inf else math.nan), column + found
    return math.nan, 0


def wide_loop(given: str, plain: bool, divergence: bool) -> Function:
    """The kernel, with the arguments described in `loops.py`.

    `plain` promises labels with no smoothing or class weights, which need fewer sums. With no
    target `given`, the gradient is the softmax itself. A `divergence` adds Σ t log t to the loss.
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
        rows, columns = predicted.shape
        lane, lanes, kept, added = (
            lane_numbers(predicted),
            lanes_of(predicted),
            settings[0],
            settings[1],
        )
        pivots, tops = on_stack(labels, _GROUP_ROWS), on_stack(settings, _GROUP_ROWS)
        rests, distances = on_stack(settings, _GROUP_ROWS), on_stack(settings, _GROUP_ROWS)
        masses, other_masses = on_stack(settings, _GROUP_ROWS), on_stack(settings, _GROUP_ROWS)
        log_sums, inverses = on_stack(settings, _GROUP_ROWS), on_stack(settings, _GROUP_ROWS)

        def target_at(row: int, column: int) -> Terms:
            """The smoothed target, without and with the class weights."""
            at, count = (row, column), columns - column
            if from_labels:
                t = one_hot(lane, labels[row] - column)
            else:
                t = load_first(target, at, count, 0)
            t = smoothed(t, kept, added, lane, count)
            return t, product(t, load_first(factors, at, count, 0)) if len(factors) else t

        total = lost = 0.0
        group = min(_GROUP_ROWS, 1 + _GROUP_ELEMENTS // columns)
        for first in range(0, rows, group):
            size = min(group, rows - first)
            for i in range(size):
                tops[i], pivots[i] = _find_pivot(predicted, first + i)

            for i in range(size):
                row, top = first + i, tops[i]
                rest = mass = other_mass = distance = filled(settings, 0)
                for column in range(0, columns, lanes):
                    at, count, pivot = (row, column), columns - column, pivots[i] - column
                    z = load_first(predicted, at, count, -math.inf)
                    odds = odds_of(z, top, lane, pivot)
                    # The next group's rows arrive from memory behind this arithmetic.
                    _prefetch(predicted, row + group, column)
                    _prefetch(gradient, row + group, column)
                    if from_rows:
                        _prefetch(target, row + group, column)
                    rest = add_wide(rest, odds)
                    if len(gradient):
                        store_first(gradient, at, odds, count)
                    if sums_target:
                        unweighted, t = target_at(row, column)
                        off_pivot, far = target_terms(z, top, t, lane, pivot)
                        mass, other_mass = add_wide(mass, t), add_wide(other_mass, off_pivot)
                        distance = add_wide(distance, far)
                        if divergence:
                            distance = add_wide(distance, own_surprise(unweighted, t))
                rests[i] = sum_lanes(rest)
                if sums_target:
                    masses[i], other_masses[i] = sum_lanes(mass), sum_lanes(other_mass)
                    distances[i] = sum_lanes(distance)
                else:
                    chosen = predicted[row, labels[row]] if from_labels else top
                    masses[i], distances[i] = 1, 0 if chosen == top else top - chosen

            for i in range(0, size, lanes_of(settings)):
                log_sum, inverse = normalisers(load_first(rests, i, size - i, 0))
                store_first(log_sums, i, log_sum, size - i)
                store_first(inverses, i, inverse, size - i)

            for i in range(size):
                row = first + i
                weight = weights[row] if len(weights) else 1.0
                loss = weighted(weight, masses[i] * log_sums[i] + distances[i])
                total, lost = add_compensated(total, lost, loss)
                if len(losses):
                    losses[row, 0] = loss
                if not len(gradient):
                    continue
                row_sums = rests[i], masses[i], other_masses[i], inverses[i]
                for column in range(0, columns, lanes):
                    at, count = (row, column), columns - column
                    odds = load_first(gradient, at, count, 0)
                    if sums_target:
                        t = target_at(row, column)[1]
                        slope = slope_of(
                            odds, t, lane, pivots[i] - column, row_sums, weight * scale
                        )
                    else:
                        label = labels[row] - column if from_labels else -1
                        slope = plain_slope(
                            odds, lane, pivots[i] - column, label, row_sums, weight * scale
                        )
                    store_first(gradient, at, slope, count)
        return compensated(total, lost)

    from_labels, sums_target = given == "labels", given != "none" and not plain
    from_rows = given == "rows"
    return run
