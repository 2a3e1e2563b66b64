"""Shapley values, from walks that turn a background row into the row, a column at a time.

Each step's change in the output goes to its column, so the contributions always add up. Every
background row is walked in one order and in the reverse, which is exact for pairs of columns.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias

import numpy as np

from downslope._checks import Array
from downslope.evaluation.encoded import ColumnOwners, padded, taken, unpadded
from downslope.network.rows import Rows

# From rows, and the number of the explained row behind each, to a matrix of outputs.
Outputs: TypeAlias = Callable[[Rows, Array], Array]

_STEPS = 1000  # for each row; wide tables take one walk from each background row
_FEWEST_WALKS = 8
_CELLS = 1 << 21  # of mixed rows at once
_PATCHES = 6  # along a side of a picture
_PICTURE_WALKS = 16


class Contributions(NamedTuple):
    baseline: Array  # rows × outputs
    values: Array  # rows × columns × outputs


class _Walks(NamedTuple):
    """`steps[w, c]`, from 1, is the step of walk w that sets column c."""

    steps: Array
    starts: Array  # the background row of each walk


def of_columns(
    outputs: Outputs, rows: Rows, background: Rows, owners: ColumnOwners
) -> Contributions:
    used = np.unique(np.r_[owners.numbers, owners.slots])
    walks = _ordered_walks(len(used), background.used)
    steps = np.zeros((len(walks.steps), owners.count), np.int64)
    steps[:, used] = walks.steps
    baseline, values = [], []
    for start, changes in _walked(outputs, rows, background, owners, walks._replace(steps=steps)):
        found = np.zeros((len(start), owners.count, start.shape[1]))
        found[:, used] = changes[:, np.arange(len(steps))[:, None], walks.steps - 1].mean(axis=1)
        baseline.append(start)
        values.append(found)
    return Contributions(np.concatenate(baseline), np.concatenate(values))


def of_entries(outputs: Outputs, rows: Rows) -> Contributions:
    """For a sparse matrix, against a row of zeros. `values` has one row, of all the entries."""
    assert rows.sparse is not None
    starts, columns, values, width = rows.sparse
    zeros = Rows(rows.numbers[:1], (np.zeros(2, np.int64), columns[:0], values[:0], width))
    slots, baseline, found = np.zeros(width, np.int64), [], []
    for row in range(rows.used):
        own = slice(starts[row], starts[row + 1])
        count = own.stop - own.start
        slots[columns[own]] = np.arange(count)
        walks = _ordered_walks(max(1, count), 1)
        ((start, changes),) = _walked(
            lambda mixed, at, row=row: outputs(mixed, at + row),  # type: ignore[misc]
            Rows(zeros.numbers, (np.array([0, count]), columns[own], values[own], width)),
            zeros,
            ColumnOwners(np.empty(0, np.int64), slots, count),
            walks,
        )
        baseline.append(start)
        by_walk = changes[0, np.arange(len(walks.steps))[:, None], walks.steps[:, :count] - 1]
        found.append(by_walk.mean(axis=0))
    return Contributions(np.concatenate(baseline), np.concatenate(found)[None])


def of_pixels(
    outputs: Outputs, rows: Rows, background: Rows, shape: tuple[int, ...]
) -> Contributions:
    """Steps set patches, on grids that shift from walk to walk. A patch's change is shared among
    its pixels by how far each is from the background."""
    rng, grids = np.random.default_rng(0), []
    for _ in range(_PICTURE_WALKS // 2):
        down, across = (
            ((np.arange(side) / side + rng.random()) % 1 * min(_PATCHES, side)).astype(int)
            for side in shape[:2]
        )
        patches = (down[:, None] * _PATCHES + across).repeat(math.prod(shape[2:]))
        distinct, patches = np.unique(patches, return_inverse=True)
        order = rng.permutation(len(distinct))[patches]
        grids += [order + 1, len(distinct) - order]
    walks = _Walks(np.array(grids), np.zeros(len(grids), np.int64))
    owners, first = ColumnOwners.of_matrix(rows), 0
    baseline, values = [], []
    for start, changes in _walked(outputs, rows, background, owners, walks):
        for change in changes:
            distance = abs(rows.numbers[first].astype(float) - background.numbers[0]) + 1e-12
            by_walk = (
                change[walk, steps - 1] * (distance / np.bincount(steps, distance)[steps])[:, None]
                for walk, steps in enumerate(walks.steps)
            )
            values.append(sum(by_walk) / len(grids))
            first += 1
        baseline.append(start)
    return Contributions(np.concatenate(baseline), np.array(values))


def _ordered_walks(columns: int, starts: int) -> _Walks:
    rng = np.random.default_rng(0)
    rounds = _STEPS // (2 * columns * starts)
    if starts < _FEWEST_WALKS:
        rounds = max(min(rounds, _FEWEST_WALKS), -(-_FEWEST_WALKS // (2 * starts)))
    count = starts * min(rounds, columns) or -(-starts // 2)
    orders = rng.permuted(np.tile(np.arange(columns), (count, 1)), axis=1)
    steps = np.r_[orders + 1, columns - orders][: None if rounds else starts]
    return _Walks(steps, np.arange(len(steps)) % starts)


def _walked(
    outputs: Outputs, rows: Rows, background: Rows, owners: ColumnOwners, walks: _Walks
) -> Iterator[tuple[Array, Array]]:
    """For each block of rows, their baselines, and rows × walks × steps × outputs of changes."""
    other = padded(background)
    longest = int(np.diff(rows.sparse[0]).max()) if rows.sparse else 0
    length, count = int(walks.steps.max()) + 1, len(walks.steps)
    width = 1 + rows.numbers.shape[1] + longest + other.slots.shape[1]
    at_once = max(1, _CELLS // width)
    rows_at_once = max(1, at_once // (count * length))
    for first in range(0, rows.used, rows_at_once):
        chosen, levels = np.arange(first, min(first + rows_at_once, rows.used)), []
        for point in range(0, count * length, at_once):
            walk, step = np.divmod(np.arange(point, min(point + at_once, count * length)), length)
            is_set, start = walks.steps[walk] <= step[:, None], walks.starts[walk]
            numbers = np.where(
                is_set[:, owners.numbers], rows.numbers[chosen, None], background.numbers[start]
            ).reshape(len(chosen) * len(walk), -1 if len(owners.numbers) else 0)
            sparse = None
            if rows.sparse is not None:
                mine, theirs = padded(taken(rows, chosen)), other.take(start)
                from_row = is_set[:, owners.slots[mine.slots]].swapaxes(0, 1)
                from_start = ~np.take_along_axis(is_set, owners.slots[theirs.slots], axis=1)
                sparse = unpadded(
                    _beside(mine.slots[:, None], theirs.slots),
                    _beside(mine.values[:, None] * from_row, theirs.values * from_start),
                    rows.sparse_width,
                )
            found = outputs(Rows(numbers, sparse), chosen.repeat(len(walk)))
            levels.append(found.reshape(len(chosen), len(walk), -1))
        paths = np.concatenate(levels, axis=1, dtype=float).reshape(len(chosen), count, length, -1)
        yield paths[:, :, 0].mean(axis=1), np.diff(paths, axis=2)


def _beside(own: Array, other: Array) -> Array:
    """Rows × points × entries, and points × entries, as one matrix with a row for each pair."""
    pairs = len(own), len(other)
    parts = [np.broadcast_to(part, (*pairs, part.shape[-1])) for part in (own, other)]
    return np.concatenate(parts, axis=2).reshape(math.prod(pairs), own.shape[2] + other.shape[1])
