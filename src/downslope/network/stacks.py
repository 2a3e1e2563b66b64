"""One row through several networks at once, for a process that has not loaded the engine.

For one row, NumPy's time goes on calls and not on arithmetic. So networks with the same layers keep
their values in one matrix, and each call serves them all.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from downslope._checks import Array
from downslope._compiled.deferred import is_numba_loaded
from downslope.engine.layer import Node
from downslope.layers import Activation, Dense, PeriodicEmbedding, Scale
from downslope.network.forward import ForwardNetwork
from downslope.network.rows import Features, Rows
from downslope.network.structure import Structure

_Step = Callable[[Array], Array]  # on networks × 1 × units
_SAFE = np.float64(1e30)  # Larger inputs may overflow, which the networks themselves explain.
_FLOAT32 = np.dtype(np.float32)
_ONE = np.ones((), _FLOAT32)  # Converting a Python number takes as long as the call.
# The usual activations without their slopes, which are two thirds of the layer's own calls.
_VALUES: dict[str, _Step] = {
    "relu": lambda z: np.maximum(z, 0),
    "silu": lambda z: z / (_ONE + np.exp(-z)),
}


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
    def __init__(self, networks: list[ForwardNetwork], sparse_width: int) -> None:
        self._values = ForwardNetwork.stack_values(networks)
        self._sparse_width = sparse_width
        nodes = networks[0].structure.nodes
        first = next(at for at, node in enumerate(nodes) if isinstance(node.layer, Dense))
        self._before = [self._step(node) for node in nodes[:first]]
        self._after = [self._step(node) for node in nodes[first + 1 :]]
        weights, self._biases = (self._view(nodes[first], name) for name in ("weights", "biases"))
        self._sparse_weights, self._weights = np.split(weights, [sparse_width], axis=1)

    def logits(self, x: Array, rows: Rows) -> Array:
        """From the dense inputs `x`, and the sparse part of `rows`."""
        for step in self._before:
            x = step(x)
        x = x @ self._weights + self._biases
        if rows.sparse is not None:
            _, columns, values, _ = rows.sparse
            x += values[None] @ self._sparse_weights[:, columns]
        for step in self._after:
            x = step(x)
        return x

    def _view(self, node: Node, name: str) -> Array:
        """A matrix for each network; a vector is one row."""
        slot = node.slot(name)
        flat = self._values[:, slot.start : slot.start + slot.size]
        return flat.reshape(len(flat), *(1,) * (2 - len(slot.shape)), *slot.shape)

    def _step(self, node: Node) -> _Step:
        """As the layer's `predict`, but with an axis for the networks and no sparse columns."""
        layer, arrays = node.layer, {name: self._view(node, name) for name, _ in node.slots}
        if isinstance(layer, Dense):
            return lambda x: x @ arrays["weights"] + arrays["biases"]
        if isinstance(layer, Scale):
            return lambda x: x * (_ONE + layer.speed * arrays["offsets"])
        if isinstance(layer, Activation):
            return _VALUES.get(layer.name, lambda x: layer.predict(x, arrays, x))
        assert isinstance(layer, PeriodicEmbedding) and layer.columns is not None
        chosen = slice(*(column - self._sparse_width for column in layer.columns))

        def embed(x: Array) -> Array:
            waves = np.cos(math.tau * (x[..., chosen] * arrays["frequencies"] + arrays["phases"]))
            mixed = np.einsum("nkc,nwkc->nwc", waves, arrays["mixing"]).reshape(len(waves), 1, -1)
            return np.concatenate([x.repeat(len(mixed) // len(x), axis=0), mixed], axis=2)

        return embed
