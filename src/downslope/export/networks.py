"""Networks, from their encoded inputs to their logits."""

import math
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from downslope._checks import InputTypeError
from downslope.engine.layer import Layer, predict_layers, walk
from downslope.export.activations import with_native_activations
from downslope.export.entries import Entries
from downslope.export.graph import OnnxGraph
from downslope.export.symbols import Symbol
from downslope.export.tables import has_usual_features, table_logits
from downslope.inference.links import linked
from downslope.inference.parts import NetworkParts
from downslope.inference.table_network import TableNetwork

MATRIX = "X"  # the name of the input, if it is one array
_FLOAT32 = np.dtype(np.float32)  # Runtimes have few operators in float64.


def export_network(network: NetworkParts, link: str | None, path: str | os.PathLike[str]) -> None:
    """Write what calling a network does, from the input "X" to the output "prediction"."""
    graph, shape, features = OnnxGraph(), network.nodes[0].input_shape, network.features
    if features and len(features.picks):
        shape = (math.prod(shape) - len(features.picks),)
    rows = Symbol.input(graph, MATRIX, float if features else _FLOAT32, shape)
    rows = rows.reshape(-1, rows.example.size)
    split = rows.shape[1] - len(features.centres) if features else 0
    output = mean_logits([network], [1.0], rows[:, split:], rows[:, :split] if split else None)
    if link:
        output = linked(link, output)
    graph.add_output("prediction", output.name, output.example)
    graph.save(path, {})


def mean_logits(
    networks: Sequence[NetworkParts], shares: Sequence[float], numbers: Any, sparse: Any
) -> Any:
    """`numbers` is a matrix, and `sparse` a matrix or `Entries`. Either may be None."""
    numbers = None if numbers is None or not numbers.shape[1] else numbers
    if isinstance(sparse, Entries) or sparse is None:
        tables = TableNetwork.shares_of(networks, shares, sparse.width if sparse else 0)
        if tables and all(map(has_usual_features, tables)):
            return table_logits(tables, numbers, sparse)
        sparse = sparse and sparse.dense()
    each = [_logits(network, numbers, sparse) for network in networks]
    first, *others = (x if s == 1 else x * s for x, s in zip(each, shares, strict=True))
    return sum(others, first)


def _logits(network: NetworkParts, numbers: Any, sparse: Any) -> Any:
    for node in walk(network.nodes):
        if type(node.layer).predict is Layer.predict:
            raise InputTypeError(
                f"{type(node.layer).__name__} needs a predict method to be exported"
            )
    if numbers is None:
        inputs: Any = None
    elif network.features:
        inputs = network.features.apply(numbers, _FLOAT32)
    else:
        inputs = numbers.astype(_FLOAT32)
    if sparse is not None:
        first = sparse.astype(_FLOAT32)
        inputs = first if inputs is None else np.concatenate([first, inputs], axis=1)
    nodes, values = with_native_activations(network.nodes), network.values
    x = predict_layers(nodes, values.astype(_FLOAT32), inputs.reshape(-1, *nodes[0].input_shape))
    return x.reshape(-1, math.prod(nodes[-1].output_shape))
