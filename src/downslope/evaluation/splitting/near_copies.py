"""Find pictures that are nearly the same, such as bursts and augmented copies, by features."""

import numpy as np

from downslope._checks import Array

_NEIGHBOUR = 30  # A picture's usual distance is that to its neighbour of this rank.
# A copy lies within a share of that, in squares. The first finds nearly all bursts and mirror
# images of photographs. The others are for a class that it would chain into one lump.
_SHARES = (0.4, 0.2, 0.1, 0.0)
_DIMENSIONS = 256  # A random projection to so many keeps squared distances to about 9%.
_ROUNDING = 1e-5  # of a squared distance, as a share of a point's squared length
_DISTANCES_AT_ONCE = 1 << 22


def near_copies(features: Array, y: Array) -> Array | None:
    """A number for each row that it shares with its near-copies, or None if there are none.

    Pictures of one product all look alike, so only what is far closer than usual counts. Copies
    in different classes could not flatter a score, and are not looked for.
    """
    spreads = features.std(axis=0)
    scales = 1 / np.where(spreads > 0, spreads, np.inf)
    directions = np.random.default_rng(0).normal(size=(len(scales), _DIMENSIONS))
    points = features @ (scales[:, None] * directions).astype(np.float32)
    points -= points.mean(axis=0)
    labels, keys = y if y.ndim == 1 else np.zeros(len(y)), np.empty(len(y), np.int64)
    for label in np.unique(labels):
        rows = np.flatnonzero(labels == label)
        keys[rows] = rows[_linked(points[rows])]
    return keys if len(np.unique(keys)) < len(keys) else None


def _linked(points: Array) -> Array:
    """A number below their count for each set of points that a chain of copies joins."""
    from scipy.sparse import coo_array, csgraph

    neighbours, squares = _nearest(points, min(_NEIGHBOUR, len(points) // 2))
    for share in _SHARES:
        rows, ranks = np.nonzero(squares <= share * squares[:, -1:])
        links = coo_array((np.ones(len(rows)), (rows, neighbours[rows, ranks])), (len(points),) * 2)
        components: Array = csgraph.connected_components(links, directed=False)[1]
        if 2 * np.bincount(components).max() <= len(points):
            break
    return components


def _nearest(points: Array, rank: int) -> tuple[Array, Array]:
    """Each point's neighbours up to this rank, which comes last, and their squared distances."""
    lengths, step = (points**2).sum(axis=1), max(1, _DISTANCES_AT_ONCE // len(points))
    neighbours, nearest = [], []
    for block in (slice(start, start + step) for start in range(0, len(points), step)):
        squares = lengths - 2 * points[block] @ points.T
        neighbours.append(np.argpartition(squares, rank, axis=1)[:, : rank + 1].copy())
        found = np.take_along_axis(squares, neighbours[-1], axis=1) + lengths[block, None]
        nearest.append(np.where(found > _ROUNDING * lengths[block, None], found, 0))
    return np.concatenate(neighbours), np.concatenate(nearest)
