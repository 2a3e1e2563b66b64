"""An ONNX graph that is being built. It keeps one of each value, and only those that it needs."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from downslope._checks import Array, InputError
from downslope.storage import replacing

MAX_BYTES = 2**31 - 2**24  # of constants: a protocol buffer holds 2 GiB

_OPSET = 18  # or a later one, if an operator needs it
_NEWER_OPERATORS = {"StringSplit": 20, "StringConcat": 20, "RegexFullMatch": 20, "Gelu": 20}
_ML_DOMAIN = "ai.onnx.ml"
_ML_OPSET = 2  # the first whose LabelEncoder takes any keys and values
_ML_OPERATORS = {"LabelEncoder"}
_OUTPUT_COUNTS = {"StringSplit": 2}
_OWN = "downslope/"  # starts the name of every inner value


def element_type(dtype: np.dtype[Any]) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(object) if dtype.kind == "U" else dtype)


def _declared(name: str, example: Array, about: str = "") -> onnx.ValueInfoProto:
    shape = ["rows", *example.shape[1:]]
    return helper.make_tensor_value_info(name, element_type(example.dtype), shape, about)


class OnnxGraph:
    """Its values are known by name."""

    def __init__(self) -> None:
        self._inputs: list[onnx.ValueInfoProto] = []
        self._outputs: list[onnx.ValueInfoProto] = []
        self._constants: dict[str, Array] = {}
        self._nodes: dict[bytes, onnx.NodeProto] = {}

    def add_input(self, name: str, example: Array, about: str) -> None:
        self._inputs.append(_declared(name, example, about))

    def add_output(self, name: str, value: str, example: Array) -> None:
        self._nodes[name.encode()] = helper.make_node("Identity", [value], [name], _OWN + name)
        self._outputs.append(_declared(name, example))

    def constant(self, values: Array) -> str:
        digest = hashlib.sha256(f"{values.dtype}{values.shape}".encode())
        digest.update(values.tobytes())
        name = _OWN + digest.hexdigest()[:16]
        self._constants[name] = values
        return name

    def node(self, operator: str, inputs: Sequence[str], label: str = "", **attributes: Any) -> str:
        """Return the name of its first output. A runtime shows `label` if the node fails."""
        domain = _ML_DOMAIN if operator in _ML_OPERATORS else None
        node = helper.make_node(operator, inputs, [], label, domain=domain, **attributes)
        kept = self._nodes.setdefault(node.SerializeToString(), node)
        if kept is node:
            stem = f"{_OWN}{operator}_{len(self._nodes)}"
            node.name = label or stem  # Optimisers name new nodes after these, which must differ.
            node.output.extend(stem + "'" * n for n in range(_OUTPUT_COUNTS.get(operator, 1)))
        return str(kept.output[0])

    def save(self, path: str | os.PathLike[str], metadata: Mapping[str, str]) -> None:
        """Write the file, atomically."""
        content = self.serialized(metadata)
        with replacing(path) as temporary:
            temporary.write_bytes(content)

    def serialized(self, metadata: Mapping[str, str]) -> bytes:
        self._require_free_names()
        needed, nodes = {output.name for output in self._outputs}, []
        for node in reversed(self._nodes.values()):
            if node.output[0] in needed:
                needed.update(node.input)
                nodes.append(node)
        constants = {name: array for name, array in self._constants.items() if name in needed}
        if sum(array.nbytes for array in constants.values()) > MAX_BYTES:
            raise InputError("the model is too large for an ONNX file, which holds 2 GiB")
        tensors = [numpy_helper.from_array(array, name) for name, array in constants.items()]
        version = max(_NEWER_OPERATORS.get(node.op_type, _OPSET) for node in nodes)
        opsets = [helper.make_opsetid("", version)]
        if any(node.domain == _ML_DOMAIN for node in nodes):
            opsets.append(helper.make_opsetid(_ML_DOMAIN, _ML_OPSET))
        model = helper.make_model_gen_version(
            helper.make_graph(nodes[::-1], "downslope", self._inputs, self._outputs, tensors),
            opset_imports=opsets,
            producer_name="downslope",
        )
        helper.set_model_props(model, dict(metadata))
        return bytes(model.SerializeToString())

    def _require_free_names(self) -> None:
        reserved = {"", *(output.name for output in self._outputs)}
        for name in (given.name for given in self._inputs):
            if name in reserved or name.startswith(_OWN):
                raise InputError(
                    f"column {name!r} has a name that the ONNX file needs for something else;"
                    " rename it, and train again"
                )
