"""One row through several networks at once, for a process that has not loaded the engine.

For one row, NumPy's time goes on calls and not on arithmetic. So networks with the same layers keep
their values in one matrix, and each call serves them all.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from downslope._checks import Array
from downslope._compiled.deferred import is_numba_loaded
from downslope.engine.layer import Layer
from downslope.engine.parameters import Slot
from downslope.layers import Activation, Dense, PeriodicEmbedding, Scale
from downslope.network.forward import ForwardNetwork
from downslope.network.rows import Features, Rows
from downslope.network.structure import Structure

_SAFE = np.float64(1e30)  # Larger inputs may overflow, which the networks themselves explain.
_FLOAT32 = np.dtype(np.float32)


class Stacks:
    """Of `networks` that have just been loaded. It shares their values, and so follows changes."""

    def __init__(self, networks: Sequence[ForwardNetwork] = (), sparse_width: int = 0) -> None:
        self._networks, self._features = list(networks), [n.features for n in networks]
        alike: dict[tuple[Features, Structure], list[ForwardNetwork]] = {}
        distinct: dict[tuple[bytes, ...], Features] = {}
        if all(_can_stack(network, sparse_width) for network in networks):
            for network, own in zip(networks, self._features, strict=True):
                assert own is not None
                features = distinct.setdefault(
                    tuple(a.tobytes() for a in own.to_tree().values()), own
                )
                alike.setdefault((features, network.structure), []).append(network)
        self._distinct_features = list(distinct.values())
        self._stacks = [(key[0], _Stack(group, sparse_width)) for key, group in alike.items()]

    def __reduce__(self) -> tuple[Any, ...]:
        return Stacks, ()  # Copies of the networks would not share its memory.

    def mean_logits(self, networks: list[Any], rows: Rows) -> Array | None:
        """None unless these are still its networks, and this is the quickest way."""
        if len(rows.numbers) != 1 or rows.used != 1 or not self._stacks or is_numba_loaded():
            return None
        if networks != self._networks or [n.features for n in networks] != self._features:
            return None
        with np.errstate(all="ignore"):
            if (abs(rows.numbers) > _SAFE).any():
                return None
            inputs = {f: f.apply(rows.numbers, _FLOAT32)[None] for f in self._distinct_features}
            logits = np.concatenate([stack.logits(inputs[f], rows) for f, stack in self._stacks])
        mean: Array = np.add.reduce(logits) / len(logits)
        return mean


def _can_stack(network: ForwardNetwork, sparse_width: int) -> bool:
    """Whether it is a table's usual network, whose sparse inputs go straight to a `Dense`."""
    layers = list(network.layers)
    while layers and type(first := layers[0]) is not Dense:
        embedded = first.columns if isinstance(first, PeriodicEmbedding) else None
        scales = isinstance(first, Scale) and first.start == sparse_width
        if not (scales or (embedded and embedded[0] >= sparse_width)):
            return False
        del layers[0]
    is_plain = all(type(layer) in (Dense, Activation) for layer in layers)
    return bool(layers) and is_plain and network.features is not None and network.dtype == _FLOAT32


class _Stack:
    """Calls each layer's `predict` on networks × 1 × units, without the sparse columns."""

    def __init__(self, networks: list[ForwardNetwork], sparse_width: int) -> None:
        self._values, nodes = ForwardNetwork.stack_values(networks), networks[0].structure.nodes
        self._steps = [
            (
                _without_sparse(node.layer, sparse_width),
                {n: self._view(s, n) for n, s in node.slots},
            )
            for node in nodes
        ]
        self._first = next(arrays for layer, arrays in self._steps if isinstance(layer, Dense))
        self._sparse_weights, self._first["weights"] = np.split(
            self._first["weights"], [sparse_width], axis=1
        )

    def _view(self, slot: Slot, name: str) -> Array:
        flat = self._values[:, slot.start : slot.start + slot.size]
        return flat.reshape(len(flat), *[1] * (name != "weights"), *slot.shape)

    def logits(self, x: Array, rows: Rows) -> Array:
        """From the dense inputs `x`, and the sparse part of `rows`."""
        x = x.repeat(len(self._values), axis=0)
        for layer, arrays in self._steps:
            x = layer.predict(x, arrays, x)
            if arrays is self._first and rows.sparse is not None:
                _, columns, values, _ = rows.sparse
                x += values[None] @ self._sparse_weights[:, columns]
        return x


def _without_sparse(layer: Layer, width: int) -> Layer:
    if isinstance(layer, PeriodicEmbedding) and layer.columns:
        return replace(layer, columns=(layer.columns[0] - width, layer.columns[1] - width))
    return replace(layer, start=0) if isinstance(layer, Scale) else layer
