"""Find rows that are copies of one another. A model would be scored on what it memorised."""

import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from downslope._checks import Array
from downslope.data.columns.cells import Coded
from downslope.data.columns.typed import TypedColumns, Values
from downslope.data.columns.values import count_distinct
from downslope.evaluation.encoded import Sparse
from downslope.network.rows import Rows

_BLOCKS = 64  # A wider matrix is hashed several columns at a time, but never more than this many.
_SPARSE_PLACES = 16  # A sparse row counts as so many columns, of which the last has the rest.
# After so many columns, the rows that have proved unique are read no further. Most soon do.
_SIFTINGS = (2, 8, 32, 128)
_CELLS = 1 << 20
_FEWEST_DISTINCT = 30  # With fewer, the rows are the few cases that exist, and all will recur.
_MOST_DISAGREEMENT = 0.25  # of the targets of equal rows, as a share of that of any two rows
_TIMES_CHANCE = 1.5  # how much commoner copies are than the repeats of independent columns
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def copies(X: Any, y: Array) -> Array | None:
    """A number for each row that it shares with its copies, or None if there are none.

    Rows can also be equal by chance, as when there are a few columns of categories. New rows will
    repeat them too, so they are no copies. What tells: their targets differ, or shuffling each
    column leaves as many repeats.
    """
    blocks, rng = _blocks(X), np.random.default_rng(0)
    blocks = [blocks[index] for index in rng.permutation(len(blocks))]
    rows, keys = np.arange(len(y)), np.zeros(len(y), np.uint64)
    for count, block in enumerate(blocks, 1):
        keys = _mixed(keys + _hashed(block, rows))
        if count in (*_SIFTINGS, len(blocks)):
            if count_distinct(keys) == len(keys):
                return None
            order = np.argsort(keys)
            same = keys[order[1:]] == keys[order[:-1]]
            twins = order[np.r_[same, False] | np.r_[False, same]]
            rows, keys = rows[twins], keys[twins]
    same = keys[1:] == keys[:-1]
    if not blocks or len(y) - same.sum() < _FEWEST_DISTINCT:
        return None
    targets, everything = y.reshape(len(y), -1), np.arange(len(y))
    among_any = _differ(targets, targets[rng.permutation(len(y))])
    among_equal = _differ(targets[rows[1:][same]], targets[rows[:-1][same]])
    if among_equal > _MOST_DISAGREEMENT * among_any:
        return None
    # Where most rows are unique, new rows will be too, and the few repeats are no matter of chance.
    if len(rows) > len(y) / 2:
        shuffled = np.zeros(len(y), np.uint64)
        for block in blocks[:_BLOCKS]:
            shuffled = _mixed(shuffled + rng.permutation(_hashed(block, everything)))
        if same.sum() <= _TIMES_CHANCE * (len(y) - count_distinct(shuffled)):
            return None
    firsts = np.r_[True, ~same]
    everything[rows] = rows[firsts][firsts.cumsum() - 1]
    return everything


def row_keys(X: Any) -> Array:
    """A hash of each row, which is the same in any batch."""
    blocks = _blocks(X)
    rows, keys = np.arange(len(blocks[0])), np.zeros(len(blocks[0]), np.uint64)
    for block in blocks:
        keys = _mixed(keys + _hashed(block, rows))
    return keys


def lots(keys: Array, seed: int) -> Array:
    """A draw from 0 to 1 for each row. Equal keys draw the same."""
    draws: Array = _mixed(_mixed(keys + np.uint64(seed % 2**64)) + _GOLDEN) / 2.0**64
    return draws


def _blocks(X: Any) -> list[Array]:
    """Typed columns, a column, `Rows` or an array, as matrices of a few columns each."""
    if isinstance(X, TypedColumns):
        return [_numbers(X.values[field.name])[:, None] for field in X.schema.features]
    if isinstance(X, Coded):
        return [_numbers(X)[:, None]]
    if isinstance(X, Rows):
        return _blocks(X.numbers) + (_blocks(_by_place(X.sparse)) if X.sparse else [])
    matrix = X.reshape(len(X), X[:1].size)
    step = min(_BLOCKS, 1 + matrix.shape[1] // _BLOCKS)
    return [matrix[:, start : start + step] for start in range(0, matrix.shape[1], step)]


def _numbers(column: Values) -> Array:
    if not isinstance(column, Coded):
        return column
    names: Sequence[str] = [str(name) for name in column.distinct]
    return column.spread([zlib.crc32(n.encode(errors="surrogatepass")) for n in names], -1, float)


def _by_place(sparse: Sparse) -> Array:
    starts, columns, values, width = sparse
    lengths = np.diff(starts)
    place = np.arange(len(columns)) - starts[:-1].repeat(lengths)
    place = place.clip(max=_SPARSE_PLACES - 1)
    places = 1 + int(place.max(initial=0))
    cells = np.arange(len(lengths)).repeat(lengths) * places + place
    signatures = np.random.default_rng(0).random(width)[columns] * values
    return np.bincount(cells, signatures, len(lengths) * places).reshape(-1, places)


def _hashed(block: Array, rows: Array) -> Array:
    salts = _mixed(np.arange(1, block.shape[1] + 1, dtype=np.uint64))
    keys, step = np.empty(len(rows), np.uint64), _CELLS // block.shape[1]
    for start in range(0, len(rows), step):
        values = np.add(block[rows[start : start + step]], 0.0, dtype=np.float64)  # −0 becomes 0.
        values[np.isnan(values)] = np.nan  # NaN has many bit patterns.
        keys[start : start + step] = _mixed(values.view(np.uint64) ^ salts).sum(axis=1)
    return keys


def _mixed(bits: Array) -> Array:
    bits = (bits ^ (bits >> np.uint64(32))) * _GOLDEN
    mixed: Array = (bits ^ (bits >> np.uint64(29))) * _GOLDEN
    return mixed


def _differ(first: Array, second: Array) -> float:
    return float((first != second).any(axis=1).mean())
