"""Shapley values, from walks that turn a background row into the row, a column at a time.

Each step's change in the output goes to its column, so the contributions always add up. Every order
of the columns is also walked in reverse, which cancels most of the noise that orders bring.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from downslope._checks import Array
from downslope.data.encoding.matrices import Indicators, padded
from downslope.evaluation.encoded import ColumnOwners, taken, unpadded
from downslope.evaluation.explaining.terms import TermModel
from downslope.network.rows import Rows

_STEPS = 300  # for each row, unless one walk from each background row takes more
_FEWEST_WALKS = 16  # over which the noise of the orders averages out
_CELLS = 1 << 20  # of mixed rows at once, to bound the memory
_OUTPUTS_AT_ONCE = 1 << 19  # that a `TermModel` returns from one call, for the same reason
_WALKS_AT_ONCE = 4096  # in that call; each holds its first layer's output
_PATCHES = 6  # along a side of a picture; a walk takes a prediction for each patch


class Outputs(NamedTuple):
    """What is explained."""

    predict: Callable[[Rows], Array]
    chosen: Array | None = None  # for each row, one of the outputs; or else all
    terms: TermModel | None = None  # a quicker way to the outputs along a walk

    def of_rows(self, rows: Array) -> "Outputs":
        return self._replace(chosen=None if self.chosen is None else self.chosen[rows])

    def at(self, points: Rows, rows: int) -> Array:
        """Rows × points × outputs, for the points of each row in turn."""
        return self.picked(self.predict(points).reshape(rows, points.used // rows, -1))

    def picked(self, values: Array) -> Array:
        """`values` has the rows on its first axis, and the outputs on its last."""
        if self.chosen is None:
            return values
        return np.take_along_axis(values, self.chosen.reshape(-1, *[1] * (values.ndim - 1)), -1)


class Contributions(NamedTuple):
    baseline: Array  # rows × outputs
    values: Array  # rows × columns × outputs


class _Walks(NamedTuple):
    steps: Array  # walks × columns: the step, from 1, that sets the column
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
    for row in np.arange(rows.used)[:, None]:
        own = columns[starts[row[0]] : starts[row[0] + 1]]
        slots[own] = np.arange(len(own))
        owners = ColumnOwners(np.empty(0, np.int64), slots, len(own))
        walks = _ordered_walks(max(1, len(own)), 1)
        ((start, changes),) = _walked(outputs.of_rows(row), taken(rows, row), zeros, owners, walks)
        by_walk = changes[0, np.arange(len(walks.steps))[:, None], walks.steps[:, : len(own)] - 1]
        baseline.append(start)
        found.append(by_walk.mean(axis=0))
        slots[own] = 0
    return Contributions(np.concatenate(baseline), np.concatenate(found)[None])


def of_pixels(
    outputs: Outputs, rows: Rows, background: Rows, shape: tuple[int, ...]
) -> Contributions:
    """Each step copies a patch of the image, on a grid that shifts from walk to walk.

    A patch's change is shared among its pixels by how far each is from the background.
    """
    rng, grids = np.random.default_rng(0), []
    for _ in range(_FEWEST_WALKS // 2):
        down, across = (
            ((np.arange(side) / side + rng.random()) % 1 * min(_PATCHES, side)).astype(int)
            for side in shape[:2]
        )
        patches = (down[:, None] * _PATCHES + across).repeat(math.prod(shape[2:]))
        distinct, patches = np.unique(patches, return_inverse=True)
        order = rng.permutation(len(distinct))[patches]
        grids += [order + 1, len(distinct) - order]
    walks = _Walks(np.array(grids), np.arange(len(grids)) * background.used // len(grids))
    baseline, values = [], list[Array]()
    for start, changes in _walked(outputs, rows, background, ColumnOwners.of_matrix(rows), walks):
        for change in changes:
            image, by_walk = rows.numbers[len(values)].astype(float), []
            for walk, steps in enumerate(walks.steps):
                distance = abs(image - background.numbers[walks.starts[walk]]) + 1e-12
                shares = distance / np.bincount(steps, distance)[steps]
                by_walk.append(change[walk, steps - 1] * shares[:, None])
            values.append(np.mean(by_walk, axis=0))
        baseline.append(start)
    return Contributions(np.concatenate(baseline), np.array(values))


def of_places(
    outputs: Outputs, rows: Rows, grids: Iterable[Array], background: Rows, shape: tuple[int, ...]
) -> Contributions:
    """For rows that are the means of grids of features. Each step brings in one cell of a grid.

    A cell's change is shared among the pixels that lie round it, in images of this `shape`.
    """
    baseline, values = [], []
    for row, grid in enumerate(grids):
        cells = grid.reshape(-1, grid.shape[2])
        walks = _ordered_walks(len(cells), background.used)
        starts = background.numbers[walks.starts, None]
        moves = (cells[np.argsort(walks.steps, axis=1)] - starts) / len(cells)
        points = np.concatenate([starts, moves], axis=1).cumsum(axis=1)
        points[:, -1] = rows.numbers[row]  # free of the sum's rounding
        along = outputs.of_rows(np.array([row])).at(Rows(points.reshape(-1, cells.shape[1])), 1)
        paths = along.reshape(*points.shape[:2], -1).astype(float)
        by_cell = np.take_along_axis(np.diff(paths, axis=1), walks.steps[..., None] - 1, axis=1)
        down, across = map(_spreading, grid.shape[:2], shape)
        by_cell = by_cell.mean(axis=0).reshape(*grid.shape[:2], -1) / shape[2]
        by_pixel = np.einsum("ij,kl,jlo->iko", down, across, by_cell, optimize=True)
        values.append(by_pixel.reshape(-1, by_pixel.shape[2]).repeat(shape[2], axis=0))
        baseline.append(paths[:, 0].mean(axis=0))
    return Contributions(np.array(baseline), np.array(values))


def _spreading(cells: int, pixels: int) -> Array:
    """Pixels × cells: each cell's shares, which fall off linearly from its centre and sum to 1."""
    distances = (np.arange(pixels)[:, None] + 0.5) / pixels - (np.arange(cells) + 0.5) / cells
    weights = (1 - abs(distances) * min(cells, pixels)).clip(0)
    shares: Array = weights / weights.sum(axis=0)
    return shares


def _ordered_walks(columns: int, starts: int) -> _Walks:
    """Equally many walks from each of `starts` background rows.

    Their orders are rotations of a few shuffles, so that each column is as often early as late.
    """
    rng = np.random.default_rng(0)
    rounds = max(min(_STEPS // (columns * starts), _FEWEST_WALKS), -(-_FEWEST_WALKS // starts))
    count = starts * rounds
    pairs = -(-count // 2)
    shuffles = rng.permuted(np.tile(np.arange(columns), (-(-pairs // columns), 1)), axis=1)
    shuffle, turn = np.divmod(np.arange(pairs), columns)
    orders = (shuffles[shuffle] + turn[:, None] * max(1, columns // pairs)) % columns
    return _Walks(np.r_[orders + 1, columns - orders][:count], np.arange(count) % starts)


def _walked(
    outputs: Outputs, rows: Rows, background: Rows, owners: ColumnOwners, walks: _Walks
) -> Iterator[tuple[Array, Array]]:
    """For each block of rows, their baselines, and rows × walks × steps × outputs of changes."""
    count, steps = len(walks.steps), int(walks.steps.max())
    starts = outputs.predict(background).reshape(1, background.used, -1)[:, walks.starts]
    orders = np.argsort(walks.steps, axis=1)[:, -steps:-1]  # The last step ends at the row itself.
    if outputs.terms:
        walks_at_once = min(_WALKS_AT_ONCE, _OUTPUTS_AT_ONCE // (steps * starts.shape[2]))
    else:
        walks_at_once = _mixed_at_once(rows, background) // steps
    at_once = max(1, walks_at_once // count)
    for first in range(0, rows.used, at_once):
        chosen = np.arange(first, min(first + at_once, rows.used))
        block, own = taken(rows, chosen), outputs.of_rows(chosen)
        ends = own.at(block, block.used)
        paths = np.empty((block.used, count, steps + 1, ends.shape[2]))
        paths[:, :, 0], paths[:, :, -1] = own.picked(starts), ends
        if steps > 1:
            paths[:, :, 1:-1] = (
                own.picked(own.terms.along(block, background, walks.starts, orders))
                if own.terms
                else _predicted_along(own, block, background, owners, walks)
            )
        yield paths[:, :, 0].mean(axis=1), np.diff(paths, axis=2)


def _predicted_along(
    outputs: Outputs, rows: Rows, background: Rows, owners: ColumnOwners, walks: _Walks
) -> Array:
    """Rows × walks × steps × outputs, after each step but the last, from whole mixed rows."""
    count, inner = len(walks.steps), int(walks.steps.max()) - 1
    at_once, found = _mixed_at_once(rows, background), []
    for point in range(0, count * inner, at_once):
        walk, step = np.divmod(np.arange(point, min(point + at_once, count * inner)), inner)
        is_set = walks.steps[walk] <= step[:, None] + 1
        mixed = _mixed(rows, taken(background, walks.starts[walk]), is_set, owners)
        found.append(outputs.at(mixed, rows.used))
    return np.concatenate(found, axis=1).reshape(rows.used, count, inner, -1)


def _mixed_at_once(rows: Rows, background: Rows) -> int:
    entries = sum(int(np.diff(part.sparse[0]).max()) for part in (rows, background) if part.sparse)
    return max(1, _CELLS // (1 + int(rows.numbers.shape[1]) + entries))


def _mixed(rows: Rows, starts: Rows, is_set: Array, owners: ColumnOwners) -> Rows:
    """For each of `rows`, each of `starts` with the columns that are set taken from that row."""
    pairs = rows.used, starts.used
    numbers = np.where(is_set[:, owners.numbers], rows.numbers[:, None], starts.numbers)
    numbers = numbers.reshape(math.prod(pairs), len(owners.numbers))
    if rows.sparse is None or starts.sparse is None:
        return Rows(numbers)

    def beside(*parts: Array) -> Array:
        whole = np.concatenate([np.broadcast_to(p, (*pairs, p.shape[-1])) for p in parts], axis=2)
        return whole.reshape(len(numbers), whole.shape[2])

    (my_slots, mine), (their_slots, theirs) = (
        padded(Indicators(*sparse)) for sparse in (rows.sparse, starts.sparse)
    )
    from_row = is_set[:, owners.slots[my_slots]].swapaxes(0, 1)
    from_start = ~np.take_along_axis(is_set, owners.slots[their_slots], axis=1)
    slots = beside(my_slots[:, None], their_slots)
    values = beside(mine[:, None] * from_row, theirs * from_start)
    return Rows(numbers, unpadded(slots, values, rows.sparse_width))
