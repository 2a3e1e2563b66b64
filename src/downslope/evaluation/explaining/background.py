"""A few made-up rows that stand for the training rows, against which a row is explained.

They are saved with the model, so none may be a copy of a training row. Each is a blend of a few
similar rows, which each give some of its columns. That keeps the columns' values, and roughly how
they go together.
"""

from collections.abc import Callable

import numpy as np

from downslope._checks import Array
from downslope.data.encoding.matrices import Indicators, padded, take_rows
from downslope.evaluation.encoded import ColumnOwners, stacked, taken, unpadded
from downslope.network.rows import Rows

_STEPS = 640  # background rows × columns: each row costs a walk through all the columns
_MOST_ROWS = 64  # for a narrow table; the file keeps them all
_FEWEST_ROWS = 24  # for a wide one, which still needs some variety
_SAMPLED_ROWS = 2000  # enough for the means that the background must match
_SAMPLED_CELLS = 500_000  # A wide table gets fewer rows, to bound the time.
_CANDIDATES = 256  # blends to choose from: several for each row that is kept
_NEIGHBOURS = 6  # rows in a blend, so that none can be read back from it
_FARTHEST = 4  # standard deviations; an outlier must not decide which rows are alike
_ENTRIES_OF_TEXT = 6  # in a cell, on average; a code with its prefixes has fewer
_PICTURES = (1, 2, 4, 8, 16)  # counts of mean images that divide the walks evenly
_COMMON_SLOTS = 200  # the most sparse columns whose means are matched; the rest are rare
_OUTPUTS = 10  # the most outputs whose means are matched; more would drown the inputs
_OUTPUT_WEIGHT = 4  # of each output against each input, so that the baseline is the mean prediction


def sampled(rows: Rows) -> Rows:
    """Enough of the rows in use to choose a background from."""
    width = rows.numbers.shape[1] + rows.entries_in_a_row
    count = min(rows.used, _SAMPLED_ROWS, max(_CANDIDATES, int(_SAMPLED_CELLS / (1 + width))))
    chosen = np.random.default_rng(0).choice(rows.used, count, replace=False)
    return taken(rows, rows.indices()[np.sort(chosen)])


def mean_pictures(sample: Rows, predict: Callable[[Rows], Array]) -> Rows:
    """Means of images that are predicted alike. One overall mean would get an arbitrary class."""
    outputs = predict(sample).reshape(sample.used, -1)
    order = np.lexsort((outputs.max(axis=1), outputs.argmax(axis=1)))
    count = max(n for n in _PICTURES if n == 1 or n * _NEIGHBOURS <= sample.used)
    pixels = sample.numbers
    means = np.array(
        [pixels[part].mean(axis=0, dtype=float) for part in np.array_split(order, count)]
    )
    return Rows((means.round() if pixels.dtype.kind in "biu" else means).astype(pixels.dtype))


def typical_rows(sample: Rows, owners: ColumnOwners, predict: Callable[[Rows], Array]) -> Rows:
    """Blends whose inputs and predictions have nearly the means of the sample's."""
    rng, count = np.random.default_rng(0), sample.used
    traits = _traits(sample, sample)
    anchors = np.resize(rng.permutation(count), _CANDIDATES)
    distances = (traits**2).sum(axis=1) - 2 * traits[anchors] @ traits.T
    alike = np.argpartition(distances, min(_NEIGHBOURS, count) - 1, axis=1)[:, :_NEIGHBOURS]
    # Dealt in turn, so that no one row gives more than its share of the columns.
    turns = rng.permuted(np.tile(np.arange(owners.count), (_CANDIDATES, 1)), axis=1)
    blends = _blended(sample, owners, alike, turns % alike.shape[1])
    outputs = predict(stacked([sample, blends])).reshape(count + _CANDIDATES, -1)[:, :_OUTPUTS]
    outputs = (outputs - outputs[:count].mean(axis=0)) / abs(outputs).max(axis=0).clip(1e-300)
    outputs *= _OUTPUT_WEIGHT / outputs[:count].std(axis=0).clip(1e-12)
    offsets = np.column_stack((_traits(blends, sample) - traits.mean(axis=0), outputs[count:]))
    wanted = max(_FEWEST_ROWS, min(_MOST_ROWS, _STEPS // owners.count))
    return taken(blends, _balanced(offsets, wanted))


def _traits(rows: Rows, sample: Rows) -> Array:
    """What rows are compared by: each number and its magnitude, and each common sparse column.

    The numbers are standardised as the sample's are.
    """
    known = np.nan_to_num(sample.numbers.astype(float))
    reach = abs(known).max(axis=0, initial=1e-300)
    known /= reach  # Squares must not overflow.
    deviations = known.std(axis=0).clip(1e-12)
    numbers = (np.nan_to_num(rows.numbers) / reach - known.mean(axis=0)) / deviations
    numbers = numbers.clip(-_FARTHEST, _FARTHEST)
    traits = [numbers, abs(numbers)]
    if rows.sparse and sample.sparse:
        counts = np.bincount(sample.sparse[1], minlength=sample.sparse_width)
        common = np.argsort(-counts, kind="stable")[:_COMMON_SLOTS]
        places = np.full(len(counts), len(common))
        places[common] = np.arange(len(common))
        present = np.zeros((rows.used, len(common) + 1))
        present[np.arange(rows.used).repeat(np.diff(rows.sparse[0])), places[rows.sparse[1]]] = 2
        traits.append(present[:, :-1])
    return np.column_stack(traits).astype(np.float32)


def _blended(sample: Rows, owners: ColumnOwners, alike: Array, turns: Array) -> Rows:
    """A blend for each row of `alike`. `turns` says which of those rows gives each column."""
    donors = np.take_along_axis(alike, turns[:, owners.numbers], axis=1)
    numbers = np.take_along_axis(sample.numbers, donors, axis=0)
    if sample.sparse is None:
        return Rows(numbers)
    slots, values = padded(take_rows(Indicators(*sample.sparse), alike.ravel()))
    slots, values = (
        part.reshape(len(alike), alike.shape[1] * slots.shape[1]) for part in (slots, values)
    )
    giver = np.arange(alike.shape[1]).repeat(slots.shape[1] // alike.shape[1])
    # One cell of text could be read back from its n-grams, so those are dealt out one by one.
    entries = np.bincount(owners.slots[sample.sparse[1]], minlength=owners.count) / sample.used
    owner = owners.slots[slots]
    turn = np.take_along_axis(turns, owner, axis=1) + slots * (entries > _ENTRIES_OF_TEXT)[owner]
    gives = turn % alike.shape[1] == giver
    return Rows(numbers, unpadded(slots, values * gives, sample.sparse_width))


def _balanced(offsets: Array, count: int) -> Array:
    """`count` rows whose `offsets` nearly cancel: chosen greedily, then each chosen afresh."""
    products = offsets @ offsets.T
    chosen: list[int] = []
    for turn in range(2 * count):
        if turn >= count:
            del chosen[0]
        costs = products.diagonal() + 2 * products[chosen].sum(axis=0)
        costs[chosen] = np.inf
        chosen.append(int(costs.argmin()))
    return np.array(chosen)
