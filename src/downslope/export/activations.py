"""The activations that runtimes have as operators, which are quicker than their traced formulas."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from downslope.engine.layer import Layer, Node
from downslope.layers import Activation


def _operator(name: str) -> Callable[[Any], Any]:
    return lambda z: z.emit(name, [z], z.example)


_OPERATORS = {name.lower(): _operator(name) for name in ("Relu", "Sigmoid", "Tanh", "Selu")}
_OPERATORS["silu"] = lambda z: z * _OPERATORS["sigmoid"](z)


class _NativeActivation(Activation):
    def predict(self, x: Any, arrays: Mapping[str, Any], inner: Any) -> Any:
        return _OPERATORS[self.name](x)


def native(layer: Layer) -> Layer:
    if type(layer) is Activation and layer.name in _OPERATORS:
        return _NativeActivation(layer.name)
    return layer


def with_native_activations(nodes: Sequence[Node]) -> tuple[Node, ...]:
    return tuple(
        replace(node, layer=native(node.layer), inner=with_native_activations(node.inner))
        for node in nodes
    )
