"""A table's usual network, without the wide matrix of all its inputs.

A runtime makes a pass over that matrix for each operator. So each kind of input gets only the
operators that it needs, and a product with its own rows of the first weights.
"""

from typing import Any

import numpy as np

from downslope.engine.kernels.reading import SOFTNESS, clipped, softened
from downslope.export.activations import native
from downslope.export.entries import Entries
from downslope.layers import Dense
from downslope.network.table_network import TableNetwork


def table_logits(network: TableNetwork, numbers: Any, entries: Entries | None) -> Any:
    products = [] if numbers is None else _dense_products(network, numbers)
    products += [entries.times(network.sparse_weights)] if entries else []
    x: Any = sum(products, network.biases[0])
    for activation, weights, biases in zip(
        network.activations, network.weights[1:], network.biases[1:], strict=True
    ):
        x = native(activation).predict(x, {}, x)
        x = Dense(len(biases)).predict(x, {"weights": weights, "biases": biases}, x)
    return x


def _dense_products(network: TableNetwork, numbers: Any) -> list[Any]:
    features, weights = network.features, network.weights[0]
    own, end = len(features.centres), features.shaping.shape[1]
    x = (numbers - features.centres).astype(np.float32)
    scaled = network.with_waves(_shaped(x, features.shaping[:, :own]))
    products = [scaled @ np.concatenate([weights[:own], weights[end:]])]
    if end > own:
        products.append(_shaped(x[:, features.picks], features.shaping[:, own:]) @ weights[own:end])
    return products


def _shaped(x: Any, shaping: Any) -> Any:
    shaping = shaping.astype(np.float32)
    u = clipped(x, shaping)
    return softened(u, shaping[SOFTNESS]) if shaping[SOFTNESS].any() else u
