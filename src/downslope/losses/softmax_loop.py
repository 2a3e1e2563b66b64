"""The loop that takes softmax cross-entropy over a batch.

A group of rows goes through each stage together. A row's classes lie along the vectors, but what
there is one of in a row, such as its largest logit or its logarithm, is found for a vector of rows
at once. So short rows wait neither for sums across the lanes nor for long chains of instructions.
"""

import math
from typing import Any

import numpy as np

from downslope._checks import Array
from downslope._compiled.policy import Function, part
from downslope._compiled.prefetch import prefetch, start_of
from downslope._compiled.squares import load_square, max_of_each, sum_of_each
from downslope._compiled.tracing import plus, times
from downslope._compiled.vectors import (
    add_wide,
    filled,
    lane_numbers,
    lanes_of,
    load,
    load_first,
    on_stack,
    store,
    store_first,
    sum_lanes,
)
from downslope.losses import softmax_terms as terms
from downslope.losses.loops import add_compensated, compensated, one_hot, weighted

_GROUP_ROWS = 64  # a multiple of the lanes
_GROUP_ELEMENTS = 2048  # so that a group stays in the first-level cache
SHORT_ROW = 32  # classes in a row that is not worth a loop of its own
_MOST_LANES = 16
_TWO_VECTORS, _GROUP_VECTORS = 2 * _MOST_LANES, _GROUP_ROWS * _MOST_LANES
_TAIL_VECTORS = SHORT_ROW * _GROUP_ROWS
_RUN = 512  # classes that are summed plainly, before the sum's rounding is made up for


@part
def _prefetch(matrix: Array, row: int, column: int) -> None:
    prefetch(start_of(matrix) + row * matrix.strides[0] + column * matrix.itemsize)


@part
def _find_tops(logits: Array, tops: Array, vectors: Array) -> None:
    (rows, columns), lanes = logits.shape, lanes_of(logits)
    for row in range(rows):
        first = load_first(logits, (row, 0), columns, -math.inf)
        if columns > lanes:  # Two running maxima hide each other's waits.
            second, column = load(logits, (row, columns - lanes)), lanes
            while column + lanes < columns:
                first, second = second, terms.larger(first, load(logits, (row, column)))
                column += lanes
            first = terms.larger(first, second)
        store(vectors, row * lanes, first)
    for row in range(0, rows, lanes):
        store(tops, row, max_of_each(load_square(vectors, row * lanes)))


@part
def _find_places(logits: Array, tops: Array, places: Array, vectors: Array) -> None:
    """A column in which each row has its top."""
    (rows, columns), lanes, lane = logits.shape, lanes_of(logits), lane_numbers(logits)
    for row in range(rows):
        place = filled(logits, 0)
        for column in range(0, columns, lanes):
            z = load_first(logits, (row, column), columns - column, math.nan)
            place = terms.place_of_top(place, z, tops[row], lane, column)
        store(vectors, row * lanes, place)
    for row in range(0, rows, lanes):
        store(places, row, max_of_each(load_square(vectors, row * lanes)))


@part
def _total(row_losses: Array, weights: Array, losses: Array, wide: Array) -> float:
    """The weighted sum, in the precision of `wide`. Its terms go into `losses`."""
    sums, total, rows = filled(wide, 0), 0.0, len(row_losses)
    if not (len(weights) or len(losses)):
        for row in range(0, rows, lanes_of(row_losses)):
            sums = add_wide(sums, load_first(row_losses, row, rows - row, 0))
        return float(sum_lanes(sums))
    for row in range(rows):
        loss = weighted(weights[row] if len(weights) else 1.0, row_losses[row])
        total += loss
        if len(losses):
            losses[row, 0] = loss
    return total


def softmax_loop(given: str, plain: bool, divergence: bool, long_rows: bool) -> Function:
    """The kernel, with the arguments described in `loops.py`.

    `plain` promises labels with no smoothing or class weights, which need fewer sums. With no
    target `given`, the gradient is the softmax itself. A `divergence` adds Σ t log t to the loss.
    Without `long_rows` it compiles sooner, and takes no more classes than a `SHORT_ROW` has.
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
        lane, zeros, ones = lane_numbers(predicted), filled(predicted, 0), filled(predicted, 1)
        kept, added, no_sums = settings[0], settings[1], (zeros, zeros, zeros, zeros)
        group = min(_GROUP_ROWS, 1 + _GROUP_ELEMENTS // columns)
        # The first `bulk` columns go row by row, and the others a column of vectors at a time.
        bulk = (columns - 1) // lanes * lanes if long_rows else 0
        # A number for each row of a group:
        pivots, tops = on_stack(labels, _GROUP_ROWS), on_stack(predicted, _GROUP_ROWS)
        chosen, row_losses = on_stack(predicted, _GROUP_ROWS), on_stack(predicted, _GROUP_ROWS)
        shares, slopes = on_stack(predicted, _GROUP_ROWS), on_stack(predicted, _GROUP_ROWS)
        scales = on_stack(predicted, _GROUP_ROWS)
        # And vectors for each. The odds past the bulk wait in `tails`.
        rests, tails = on_stack(predicted, _GROUP_VECTORS), on_stack(predicted, _TAIL_VECTORS)
        other_masses = on_stack(predicted, _GROUP_VECTORS)
        own_masses = on_stack(predicted, _GROUP_VECTORS)
        distances = on_stack(predicted, _GROUP_VECTORS)
        # All bits are set but the middle number's, so a load can put that in any lane or in none.
        masks = on_stack(predicted, _TWO_VECTORS)
        store(masks, 0, terms.all_bits(ones))
        store(masks, lanes, terms.all_bits(ones))
        masks[lanes] = 0

        def target_at(row: int, column: int) -> Any:
            """The smoothed target, without and with the class weights."""
            at, count = (row, column), columns - column
            if from_labels:
                t = one_hot(lane, labels[row] - column)
            else:
                t = load_first(target, at, count, 0)
            t = terms.smoothed(t, kept, added, lane, count)
            return t, times(t, load_first(factors, at, count, 0)) if len(factors) else t

        def add_terms(sums: Any, at: Any, z: Any, odds: Any, top: float, pivot: int) -> Any:
            row, column = at
            # The next group's rows arrive from memory behind this arithmetic.
            _prefetch(predicted, row + group, column)
            _prefetch(gradient, row + group, column)
            if from_rows:
                _prefetch(target, row + group, column)
            pivots_lane = np.int64(min(np.uint64(pivot - column), np.uint64(lanes)))
            is_other = load(masks, lanes - pivots_lane)
            rest = terms.add_masked(sums[0], odds, is_other)
            if not sums_target:
                return rest, zeros, zeros, zeros
            unweighted, t = target_at(row, column)
            off, on, far = terms.target_terms(z, top, t, is_other)
            far = terms.own_surprise(far, unweighted, t) if divergence else far
            return rest, plus(sums[1], off), plus(sums[2], on), plus(sums[3], far)

        def sum_bulk(row: int, top: float, pivot: int, is_finite: bool) -> Any:
            """The odds wait in the gradient. A finite top saves a tenth of the arithmetic."""
            totals, sums, column = no_sums, no_sums, 0
            while column < bulk:
                end = min(column + _RUN, bulk)
                while column < end:
                    z = load(predicted, (row, column))
                    odds = terms.odds_for_finite_top(z, top) if is_finite else terms.odds_of(z, top)
                    sums = add_terms(sums, (row, column), z, odds, top, pivot)
                    if len(gradient):
                        store(gradient, (row, column), odds)
                    column += lanes
                totals, before = terms.plus_each(totals, sums), totals
                sums = terms.rounded_away(totals, before, sums)
            return totals

        def keep_sums(at: int, sums: Any) -> None:
            store(rests, at, sums[0])
            if sums_target:
                store(other_masses, at, sums[1])
                store(own_masses, at, sums[2])
                store(distances, at, sums[3])

        def kept_sums(at: int) -> Any:
            if not sums_target:
                return load(rests, at), zeros, zeros, zeros
            return (
                load(rests, at),
                load(other_masses, at),
                load(own_masses, at),
                load(distances, at),
            )

        def slope_at(row: int, column: int, odds: Any, share: float, factor: float) -> Any:
            if sums_target:
                return terms.slope_of(odds, share, target_at(row, column)[1], factor)
            return times(odds, share * factor)

        total = lost = 0.0
        for first in range(0, rows, group):
            logits, size = predicted[first : first + group], min(group, rows - first)
            _find_tops(logits, tops, rests)
            if sums_target:
                _find_places(logits, tops, chosen, rests)
            own_labels, own_weights = labels[first:], weights[first:]
            result = gradient[first : first + size]
            for i in range(size):
                place = min(int(chosen[i]), columns - 1) if sums_target else 0
                pivots[i] = own_labels[i] if plain else place
                chosen[i] = logits[i, np.uint64(pivots[i])]
                scales[i] = own_weights[i] * scale if len(weights) else scale
                keep_sums(i * lanes, no_sums)

            if long_rows:
                for i in range(size):
                    if tops[i] < math.inf:  # Each call is a loop of its own.
                        sums = sum_bulk(first + i, tops[i], pivots[i], True)
                    else:
                        sums = sum_bulk(first + i, tops[i], pivots[i], False)
                    keep_sums(i * lanes, sums)
            for column in range(bulk, columns, lanes):
                tail = tails[(column - bulk) * _GROUP_ROWS :]
                for i in range(size):
                    z = load_first(logits, (i, column), columns - column, -math.inf)
                    sums, odds = kept_sums(i * lanes), terms.odds_of(z, tops[i])
                    sums = add_terms(sums, (first + i, column), z, odds, tops[i], pivots[i])
                    store(tail, i * lanes, odds)
                    keep_sums(i * lanes, sums)

            for i in range(0, size, lanes):
                tops_here, z, at = load(tops, i), load(chosen, i), i * lanes
                others = ones, zeros, zeros
                if sums_target:
                    masses = (
                        sum_of_each(load_square(other_masses, at)),
                        sum_of_each(load_square(own_masses, at)),
                    )
                    others = masses[0], masses[1], sum_of_each(load_square(distances, at))
                elif plain:
                    others = zeros, ones, terms.distance_of(z, tops_here)
                found = terms.row_terms(tops_here, z, sum_of_each(load_square(rests, at)), others)
                store(row_losses, i, found[0])
                store(shares, i, found[1])
                store(slopes, i, times(found[2], load(scales, i)))
            loss = _total(row_losses[:size], own_weights, losses[first:], settings)
            total, lost = add_compensated(total, lost, loss)

            if long_rows:
                for i in range(len(result)):
                    share, factor, column = shares[i], scales[i], 0
                    while column < bulk:
                        slope = slope_at(
                            first + i, column, load(result, (i, column)), share, factor
                        )
                        store(result, (i, column), slope)
                        column += lanes
            for column in range(bulk, columns, lanes):
                tail = tails[(column - bulk) * _GROUP_ROWS :]
                for i in range(len(result)):
                    slope = slope_at(first + i, column, load(tail, i * lanes), shares[i], scales[i])
                    store_first(result, (i, column), slope, columns - column)
            for i in range(len(result)):
                result[i, np.uint64(pivots[i])] = slopes[i]
        return compensated(total, lost)

    from_labels, from_rows = given == "labels", given == "rows"
    sums_target = given != "none" and not plain
    return run
