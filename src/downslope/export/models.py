"""Whole models and bare networks, from their inputs to their outputs."""

import json
import os
from typing import Any

import numpy as np

from downslope._checks import Array, InputTypeError
from downslope.data.images.encoding import ImageEncoder
from downslope.engine.layer import Layer, predict_layers, walk
from downslope.estimators.model import Model
from downslope.export.activations import with_native_activations
from downslope.export.columns import TableInputs
from downslope.export.entries import Entries
from downslope.export.graph import OnnxGraph
from downslope.export.operators import take
from downslope.export.symbols import Symbol
from downslope.export.tables import has_usual_features, table_logits
from downslope.network import Network
from downslope.network.links import linked
from downslope.network.table_network import TableNetwork

_FLOAT32 = np.dtype(np.float32)  # Runtimes have few operators in float64.
_MATRIX = "X"


def export_model(model: Model, path: str | os.PathLike[str], known_text_only: bool = False) -> None:
    """Write `model` as docs/onnx.md describes it."""
    graph, targets, metadata = OnnxGraph(), model.outputs, {"task": str(model.target.kind)}
    numbers, sparse = _encoded(graph, model, known_text_only)
    logits = _mean_logits([m.network for m in model.members], model.shares, numbers, sparse)
    outputs: dict[str, Any] = {}
    if model.target.kind in ("classes", "soft"):
        outputs["prediction"] = take(_labels(model.classes), logits.argmax(axis=1))
    else:
        outputs["prediction"] = targets.predictions(logits)
    if model.target.kind != "regression":
        outputs["probabilities"] = targets.values(logits)
        metadata["classes"] = json.dumps(_labels(model.classes).tolist(), ensure_ascii=False)
    for name, output in outputs.items():
        graph.add_output(name, output.name, output.example)
    graph.save(path, metadata)


def export_network(network: Network, path: str | os.PathLike[str]) -> None:
    """Write what calling `network` does, from the input "X" to the output "prediction"."""
    graph, shape, features = OnnxGraph(), network.input_shape, network.features
    if features and len(features.picks):
        shape = (int(np.prod(shape)) - len(features.picks),)
    rows = Symbol.input(graph, _MATRIX, float if features else _FLOAT32, shape)
    rows = rows.reshape(-1, rows.example.size)
    split = rows.shape[1] - len(features.centres) if features else 0
    output = _mean_logits([network], [1.0], rows[:, split:], rows[:, :split] if split else None)
    if network.output:
        output = linked(network.output, output)
    graph.add_output("prediction", output.name, output.example)
    graph.save(path, {})


def _encoded(
    graph: OnnxGraph, model: Model, known_text_only: bool
) -> tuple[Symbol | None, Symbol | Entries | None]:
    """The dense and the sparse columns, as `Model.rows` gives them."""
    encoder = model.encoder
    if isinstance(encoder, ImageEncoder):
        pixels = encoder.pixels
        about = f"images with the channels last, from {pixels.least:g} to {pixels.greatest:g}"
        images = Symbol.input(graph, _MATRIX, _FLOAT32, pixels.shape, about)
        return images.reshape(-1, pixels.size), None
    if encoder.layout == "dense":
        return Symbol.input(graph, _MATRIX, float, [encoder.n_features]), None
    if encoder.layout == "sparse":
        matrix = Symbol.input(graph, _MATRIX, _FLOAT32, [encoder.n_features])
        return None, matrix if model.sparse_scale is None else matrix * model.sparse_scale
    table = TableInputs(graph, encoder)
    return table.numbers(), table.entries(known_text_only)


def _mean_logits(networks: list[Network], shares: list[float], numbers: Any, sparse: Any) -> Any:
    numbers = None if numbers is None or not numbers.shape[1] else numbers
    if isinstance(sparse, Entries) or sparse is None:
        tables = TableNetwork.shares_of(networks, shares, sparse.width if sparse else 0)
        if tables and all(map(has_usual_features, tables)):
            return table_logits(tables, numbers, sparse)
        sparse = sparse and sparse.dense()
    each = [_logits(network, numbers, sparse) for network in networks]
    first, *others = (x if s == 1 else x * s for x, s in zip(each, shares, strict=True))
    return sum(others, first)


def _logits(network: Network, numbers: Any, sparse: Any) -> Any:
    for node in walk(network.structure.nodes):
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
    nodes, values = with_native_activations(network.structure.nodes), network.values
    x = predict_layers(nodes, values.astype(_FLOAT32), inputs.reshape(-1, *network.input_shape))
    return x.reshape(-1, network.n_outputs)


def _labels(classes: Array) -> Array:
    """As int64, float64 or booleans if they are such, and otherwise as strings."""
    values = np.array(classes.tolist()) if classes.dtype == object else classes
    values = np.char.decode(values, "utf-8") if values.dtype.kind == "S" else values
    kinds = {"i": np.int64, "u": np.int64, "f": np.float64, "b": np.bool_}
    converted: Array = values.astype(kinds.get(values.dtype.kind, str))
    is_exact = converted.dtype.kind == "U" or converted.tolist() == values.tolist()
    return converted if is_exact else values.astype(str)
