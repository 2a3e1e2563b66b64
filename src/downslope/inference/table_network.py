"""A table's usual network, taken apart for the fast paths that export and explain it."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from downslope._checks import Array
from downslope.engine.layer import Layer
from downslope.inference.features import Features
from downslope.inference.parts import NetworkParts
from downslope.layers import Activation, Dense, PeriodicEmbedding, Scale


class TableNetwork(NamedTuple):
    """Features, perhaps their own columns' `PeriodicEmbedding`, and then `Dense` layers.

    A `Scale` before the first of those is folded into its weights.
    """

    features: Features
    waves: Mapping[str, Array] | None  # the embedding's arrays
    sparse_weights: Array
    weights: list[Array]  # The first are those of the dense inputs.
    biases: list[Array]
    activations: tuple[Layer, ...]  # between the `Dense` layers

    @classmethod
    def _of(cls, network: NetworkParts, share: float, sparse_width: int) -> "TableNetwork | None":
        nodes, values, features = network
        if features is None or values.dtype != np.float32:
            return None
        steps = [(n.layer, {name: slot.view(values) for name, slot in n.slots}) for n in nodes]
        own, waves, scale = (sparse_width, sparse_width + len(features.centres)), None, None
        if type(layer := steps[0][0]) is PeriodicEmbedding and layer.columns == own:
            waves = steps.pop(0)[1]
        if steps and type(layer := steps[0][0]) is Scale and layer.start == sparse_width:
            scale = Scale(layer.speed), steps.pop(0)[1]
        kinds = [type(layer) for layer, _ in steps]
        if kinds != [Dense, Activation] * (len(steps) // 2) + [Dense]:
            return None
        weights = [arrays["weights"] for _, arrays in steps[::2]]
        biases = [arrays["biases"] for _, arrays in steps[::2]]
        weights[-1], biases[-1] = share * weights[-1], share * biases[-1]
        sparse_weights, dense = np.split(weights[0], [sparse_width])
        weights[0] = scale[0].predict(dense.T, scale[1], dense).T if scale else dense
        activations = tuple(layer for layer, _ in steps[1::2])
        return cls(features, waves, sparse_weights, weights, biases, activations)

    @classmethod
    def shares_of(
        cls, networks: Sequence[NetworkParts], shares: Sequence[float], sparse_width: int
    ) -> list["TableNetwork"]:
        """Networks whose outputs add up to the weighted mean. Empty if any is of another kind."""
        found = [cls._of(*pair, sparse_width) for pair in zip(networks, shares, strict=True)]
        return [parts for parts in found if parts] if all(found) else []

    def with_waves(self, x: Array) -> Array:
        """Inputs that start with the features' own columns, and then any embedding of those."""
        if self.waves is None:
            return x
        width, frequencies, columns = self.waves["mixing"].shape
        return PeriodicEmbedding(frequencies, width, columns=(0, columns)).predict(x, self.waves, x)
