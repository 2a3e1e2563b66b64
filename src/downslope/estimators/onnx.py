"""A whole model as an ONNX file: from its encoder's input to its predictions."""

import json
import os
from typing import Any

import numpy as np

from downslope._checks import Array
from downslope.backbones.encoding import PretrainedEncoder
from downslope.data.images.encoding import ImageEncoder
from downslope.estimators.model import Model
from downslope.export.columns import TableInputs
from downslope.export.graph import OnnxGraph
from downslope.export.networks import MATRIX, mean_logits
from downslope.export.operators import take
from downslope.export.symbols import Symbol


def export_model(model: Model, path: str | os.PathLike[str], known_text_only: bool) -> None:
    """Write the file that docs/onnx.md describes."""
    graph, transform, target = OnnxGraph(), model.outputs, model.target
    networks = [member.network.parts for member in model.members]
    logits = mean_logits(networks, model.shares, *_encoded(graph, model, known_text_only))
    outputs: dict[str, Any] = {}
    metadata = {"task": str(target.kind)}
    if target.kind in ("classes", "soft"):
        outputs["prediction"] = take(_labels(target.classes), logits.argmax(axis=1))
    else:
        outputs["prediction"] = transform.predictions(logits)
    if target.kind != "regression":
        outputs["probabilities"] = transform.values(logits)
        metadata["classes"] = json.dumps(_labels(target.classes).tolist(), ensure_ascii=False)
    for name, output in outputs.items():
        graph.add_output(name, output.name, output.example)
    graph.save(path, metadata)


def _encoded(graph: OnnxGraph, model: Model, known_text_only: bool) -> tuple[Any, Any]:
    """The dense and the sparse columns, as `Model.rows` gives them. Either may be None."""
    encoder, sparse_scale = model.encoder, model.sparse_scale
    if isinstance(encoder, ImageEncoder):
        pixels = encoder.pixels
        about = f"images with the channels last, from {pixels.least:g} to {pixels.greatest:g}"
        images = Symbol.input(graph, MATRIX, np.float32, pixels.shape, about)
        if isinstance(encoder, PretrainedEncoder):
            return encoder.features(images), None
        return images.reshape(-1, pixels.size), None
    if encoder.layout == "dense":
        return Symbol.input(graph, MATRIX, float, [encoder.n_features]), None
    if encoder.layout == "sparse":
        matrix = Symbol.input(graph, MATRIX, np.float32, [encoder.n_features])
        return None, matrix if sparse_scale is None else matrix * sparse_scale
    table = TableInputs(graph, encoder)
    return table.numbers(), table.entries(known_text_only)


def _labels(classes: Array) -> Array:
    """As int64, float64 or booleans if they are such, and otherwise as strings."""
    values = np.array(classes.tolist()) if classes.dtype == object else classes
    values = np.char.decode(values, "utf-8") if values.dtype.kind == "S" else values
    kinds = {"i": np.int64, "u": np.int64, "f": np.float64, "b": np.bool_}
    converted: Array = values.astype(kinds.get(values.dtype.kind, str))
    is_exact = converted.dtype.kind == "U" or converted.tolist() == values.tolist()
    return converted if is_exact else values.astype(str)
