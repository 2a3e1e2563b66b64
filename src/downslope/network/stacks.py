"""One row through several networks at once, for a process that has not loaded the engine.

For one row, NumPy's time goes on calls and not on arithmetic. So the units of all the networks lie
side by side in one vector, and one call of a layer's `predict` serves as many of them as it can.
"""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from downslope._checks import Array
from downslope._compiled.deferred import is_numba_loaded
from downslope.engine.kernels.reading import SOFTNESS, clipped, softened
from downslope.inference.table_network import TableNetwork
from downslope.layers import Dense, PeriodicEmbedding
from downslope.network.network import Network
from downslope.network.rows import Rows

_SAFE = 1e30  # Larger inputs may overflow, which the networks themselves explain.
_MOST_COPIED = 1 << 22  # sparse weights; more are read where they lie, a network at a time
_DENSE = Dense(1)  # Its `predict` takes the sizes from the arrays.


class Stacks:
    """Of `networks` that have just been loaded. Their values are copied for the first row."""

    def __init__(
        self,
        networks: Sequence[Network] = (),
        shares: Sequence[float] = (),  # of each in the mean
        sparse_width: int = 0,
    ) -> None:
        self._networks, self._features = list(networks), [n.features for n in networks]
        self._shares, self._sparse_width = shares, sparse_width
        self._stacks: list[_Stack] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Stacks, ()  # Copies of the networks do not count as loaded.

    def mean_logits(self, networks: list[Any], rows: Rows) -> Array | None:
        """None unless these are still its networks, and this is the quickest way."""
        if len(rows.numbers) != 1 or rows.used != 1 or is_numba_loaded():
            return None
        if networks != self._networks:
            return None
        if [n.features for n in networks if n.is_as_loaded] != self._features:
            return None
        if self._stacks is None:
            self._stacks = _stacks_of(networks, self._shares, self._sparse_width)
        numbers = rows.numbers[0]
        if not self._stacks or np.fmax.reduce(abs(numbers), initial=0).item() > _SAFE:
            return None
        first, *others = [stack.share_of_logits(numbers, rows.sparse) for stack in self._stacks]
        return sum(others, first)


def _stacks_of(
    networks: Sequence[Network], shares: Sequence[float], sparse_width: int
) -> list["_Stack"]:
    alike: dict[tuple[Any, ...], list[TableNetwork]] = {}
    for parts in TableNetwork.shares_of([n.parts for n in networks], shares, sparse_width):
        alike.setdefault((parts.features.centres.tobytes(), parts.activations), []).append(parts)
    return [_Stack(group) for group in alike.values()]


class _Stack:
    """Networks with the same centres and activations, whose outputs are to be summed."""

    def __init__(self, networks: list[TableNetwork]) -> None:
        networks = sorted(networks, key=lambda n: [w.shape for w in reversed(n.weights)])
        self._inputs, self._activations = _Inputs(networks), networks[0].activations
        *hidden, last = (
            [(n.weights[depth], n.biases[depth]) for n in networks]
            for depth in range(len(networks[0].weights))
        )
        # The sum over the networks is one product with all their last weights.
        weights, biases = zip(*last, strict=True)
        total = np.concatenate(weights), np.sum(biases, axis=0)
        self._layers = [*map(_DenseLayers, hidden), _DenseLayers([total])]
        tables = [n.sparse_weights for n in networks]
        if not hidden:
            tables = [sum(tables[1:], tables[0])]
        is_small = sum(table.size for table in tables) <= _MOST_COPIED
        self._sparse_weights = [np.hstack(tables)] if is_small else tables

    @np.errstate(all="ignore")
    def share_of_logits(self, numbers: Array, sparse: tuple[Any, ...] | None) -> Array:
        x = self._layers[0].predict(self._inputs.of(numbers))
        if sparse is not None:
            _, columns, values, _ = sparse
            x += _joined([values.dot(table.take(columns, 0)) for table in self._sparse_weights])
        for activation, layers in zip(self._activations, self._layers[1:], strict=True):
            x = layers.predict(activation.predict(x, {}, x))
        return x[None]


class _Inputs:
    """The dense inputs of each network's first `Dense` layer in turn."""

    def __init__(self, networks: list[TableNetwork]) -> None:
        self._centres = networks[0].features.centres
        own = np.arange(len(self._centres))
        # A table of features with a line for each: its column, and then its shaping.
        tables = [np.c_[np.r_[own, n.features.picks], n.features.shaping.T] for n in networks]
        distinct, inverse = np.unique(np.concatenate(tables), axis=0, return_inverse=True)
        places = np.split(inverse.ravel(), np.cumsum([len(table) for table in tables[:-1]]))
        # Every network's embedded columns come again at the end, for one wide embedding.
        waves = {at: n.waves for at, n in enumerate(networks) if n.waves}
        table = np.concatenate([distinct, *(tables[at][own] for at in waves)])
        self._picks = table[:, 0].astype(np.intp)
        self._shaping = tuple(np.ascontiguousarray(table[:, 1:].T, np.float32))
        self._embedding = None
        if waves:
            self._waves = _side_by_side(list(waves.values()))
            width, frequencies, columns = self._waves["mixing"].shape
            self._embedding = PeriodicEmbedding(frequencies, width, 1, (len(distinct), len(table)))
            appended = len(table) + np.arange(width * columns).reshape(width, len(waves), -1)
            for turn, (at, arrays) in enumerate(waves.items()):
                places[at] = np.r_[places[at], appended[: len(arrays["mixing"]), turn].ravel()]
        self._places = np.concatenate(places)

    def of(self, numbers: Array) -> Array:
        x = (numbers - self._centres).astype(np.float32).take(self._picks)
        x = softened(clipped(x, self._shaping), self._shaping[SOFTNESS])
        if self._embedding:
            x = self._embedding.predict(x[None], self._waves, x)
        return x.take(self._places)


def _side_by_side(embeddings: list[Mapping[str, Array]]) -> dict[str, Array]:
    """One embedding of all their columns. Those with fewer waves are filled up with zeros."""
    joined = {}
    for name in embeddings[0]:
        parts = [arrays[name] for arrays in embeddings]
        shape = np.max([part.shape for part in parts], axis=0)
        padded = [np.pad(part, [(0, n) for n in shape - part.shape]) for part in parts]
        joined[name] = np.concatenate(padded, axis=-1)
    return joined


class _DenseLayers:
    """The weights and biases of each network at one depth. Neighbours of one shape share a call."""

    def __init__(self, layers: list[tuple[Array, Array]]) -> None:
        self._runs, start = [], 0
        for (inputs, _), run in itertools.groupby(layers, lambda layer: layer[0].shape):
            weights, biases = map(np.array, zip(*run, strict=True))
            arrays, count = {"weights": weights, "biases": biases[:, None]}, len(weights)
            self._runs.append((slice(start, start + count * inputs), (count, 1, inputs), arrays))
            start += count * inputs

    def predict(self, x: Array) -> Array:
        runs = self._runs
        return _joined([_DENSE.predict(x[own].reshape(shape), a, x) for own, shape, a in runs])


def _joined(parts: list[Array]) -> Array:
    return parts[0].ravel() if len(parts) == 1 else np.concatenate(parts, axis=None)
