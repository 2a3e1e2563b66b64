"""A table's network along a Shapley walk, without the first layer's product at every step.

Each input comes from one column, so the first layer's output is a sum with a term for each column.
A step replaces one term, at a cost that does not grow with the number of columns.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from downslope._checks import Array
from downslope.evaluation.encoded import ColumnOwners
from downslope.inference.table_network import TableNetwork
from downslope.network import Network
from downslope.network.rows import Rows

_UNITS_AT_ONCE = 1 << 20  # They stay in the cache until the other layers read them.


@dataclass(frozen=True, eq=False)
class TermModel:
    """An ensemble whose output is `link` of its networks' weighted mean."""

    networks: list["_TermNetwork"]
    link: Callable[[Array], Array]
    threads: int | None

    @classmethod
    def of(
        cls,
        networks: Sequence[Network],
        shares: Sequence[float],
        owners: ColumnOwners,
        link: Callable[[Array], Array],
        threads: int | None,
    ) -> "TermModel | None":
        """None unless all are a table's usual networks, with hidden layers."""
        tables = TableNetwork.shares_of([n.parts for n in networks], shares, len(owners.slots))
        if not tables or not all(parts.activations for parts in tables):
            return None
        pairs = zip(networks, tables, strict=True)
        return cls([_TermNetwork(*pair, owners) for pair in pairs], link, threads)

    def along(self, rows: Rows, background: Rows, starts: Array, orders: Array) -> Array:
        """Rows × walks × steps × outputs, as each walk takes its `orders` of columns from a row.

        A walk begins at the row of `background` that `starts` names.
        """
        first, *others = self.networks
        logits = first.along(rows, background, starts, orders, self.threads)
        for network in others:
            logits += network.along(rows, background, starts, orders, self.threads)
        outputs = self.link(logits.reshape(-1, logits.shape[-1]))
        return outputs.reshape(*logits.shape[:-1], -1).transpose(2, 1, 0, 3)


class _TermNetwork:
    def __init__(self, network: Network, parts: TableNetwork, owners: ColumnOwners) -> None:
        self._parts, self._owners = parts, owners
        waves = len(parts.waves["mixing"]) if parts.waves else 0
        picked = owners.numbers[parts.features.picks]
        self._input_owners = np.r_[owners.numbers, picked, np.tile(owners.numbers, waves)]
        layers = network.layers[-2 * len(parts.activations) :]
        self._later_layers = later = Network.from_layers(
            len(parts.biases[0]), layers, random_state=0
        )
        for mine, given in ((later.weights, parts.weights), (later.biases, parts.biases)):
            for array, values in zip(mine, given[1:], strict=True):
                array[:] = values

    def _terms(self, rows: Rows) -> Array:
        """Columns × rows × units: what each column adds to the first layer's output."""
        from scipy.sparse import coo_array, csr_array

        parts, columns = self._parts, self._owners.count
        dense = parts.with_waves(parts.features.apply(rows.numbers, np.dtype(np.float32)))
        kinds = [(coo_array(dense), self._input_owners, parts.weights[0])]
        if rows.sparse:
            starts, slots, values, width = rows.sparse
            entries = csr_array((values, slots, starts), (rows.used, width), np.float32)
            kinds.append((entries.tocoo(), self._owners.slots, parts.sparse_weights))
        terms = np.zeros((columns * rows.used, len(parts.biases[0])), np.float32)
        for x, owners, weights in kinds:  # Each row of x becomes a row for each column.
            places = owners[x.col] * rows.used + x.row, x.col
            terms += csr_array((x.data, places), (len(terms), len(weights))) @ weights
        return terms.reshape(columns, rows.used, -1)

    def along(
        self, rows: Rows, background: Rows, starts: Array, orders: Array, threads: int | None
    ) -> Array:
        """Steps × walks × rows × logits."""
        own, theirs = self._terms(rows), self._terms(background)
        z = (theirs.sum(axis=0) + self._parts.biases[0])[starts, None]
        at_once, logits = max(1, _UNITS_AT_ONCE // (z.size * rows.used)), []
        for first in range(0, orders.shape[1], at_once):
            columns = orders[:, first : first + at_once].T
            points = own.take(columns, axis=0)
            points -= theirs[columns, starts, None]
            for point in points:  # Several times quicker than np.cumsum.
                z = np.add(point, z, out=point)
            logits.append(self._later_layers.logits(Rows(points.reshape(-1, z.shape[-1])), threads))
        return np.concatenate(logits).reshape(*orders.T.shape, rows.used, -1)
