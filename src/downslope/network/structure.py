"""A list of layers on an input shape: each layer's shapes, and where its arrays lie."""

import functools
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import MISSING, dataclass, fields, replace
from typing import Any

import numpy as np

from downslope import layers as kinds
from downslope._checks import Array, InputError
from downslope.engine.buffers import Shape
from downslope.engine.layer import Layer, Node, walk
from downslope.engine.parameters import Slot
from downslope.engine.programs import Architecture

MAX_PARAMETERS = 500_000_000
MAX_ELEMENTS = 100_000_000  # in one row of an image-shaped input or output
MAX_LAYERS = 2000
MAX_NESTING = 50


def _all_layers(layers: Sequence[Layer], depth: int = 0) -> Iterator[Layer]:
    if depth > MAX_NESTING:
        raise InputError(f"layers are nested too deeply; the limit is {MAX_NESTING}")
    for layer in layers:
        yield layer
        if layer.inner:
            yield from _all_layers(layer.inner, depth + 1)


def check_size(layers: Sequence[Layer]) -> None:
    for count, _ in enumerate(_all_layers(layers), 1):
        if count > MAX_LAYERS:
            raise InputError(f"the network has too many layers; the limit is {MAX_LAYERS}")


def _shaped(layers: Sequence[Layer], shape: Shape, path: str) -> tuple[Node, ...]:
    nodes = []
    for index, layer in enumerate(layers):
        name = f"{path}layers[{index}]"
        inner = _shaped(layer.inner, shape, f"{name}.")
        try:
            output = layer.output_shape(shape, inner[-1].output_shape if inner else shape)
            if len(output) > 1 and math.prod(output) > MAX_ELEMENTS:
                raise InputError(
                    f"its output {output} is past the limit of {MAX_ELEMENTS:,} numbers"
                )
        except ValueError as error:
            raise InputError(
                f"{name}, {title(layer)}, does not fit its input of shape {shape}: {error}"
            ) from None
        nodes.append(Node(layer, shape, output, inner=inner))
        shape = output
    return tuple(nodes)


def title(layer: Layer, *, whole: bool = False) -> str:
    """As it is written, without default settings; inner layers only if `whole`."""
    if layer.inner:
        inner = ", ".join(title(one, whole=True) for one in layer.inner if whole)
        return type(layer).__name__ + f"([{inner}])" * whole
    settings = [(field, getattr(layer, field.name)) for field in fields(layer)]  # type: ignore[arg-type]
    shown = [
        f"{field.name}={value!r}" if index and field.default is not MISSING else repr(value)
        for index, (field, value) in enumerate(settings)
        if value != field.default
    ]
    return f"{type(layer).__name__}({', '.join(shown)})"


@dataclass(frozen=True, eq=False)
class Structure:
    """All of a network but its values: the parameters, layer by layer, and then the statistics."""

    input_shape: Shape
    nodes: tuple[Node, ...]
    parameter_count: int
    value_count: int

    @functools.cached_property
    def slots(self) -> dict[str, Slot]:
        """By name and count, such as "weights[0]"."""
        seen: Counter[str] = Counter()
        named = {}
        for name, slot in (pair for node in walk(self.nodes) for pair in node.slots):
            named[f"{name}[{seen[name]}]"] = slot
            seen[name] += 1
        return named

    def called(self, name: str) -> list[Slot]:
        return [slot for key, slot in self.slots.items() if key.startswith(f"{name}[")]

    @functools.cached_property
    def row_mixer(self) -> Layer | None:
        """A layer through which rows affect one another in training, if there is one."""
        return next((node.layer for node in walk(self.nodes) if node.layer.mixes_rows), None)

    @functools.cached_property
    def can_predict(self) -> bool:
        """Whether all layers have the optional method of that name."""
        return all(type(node.layer).predict is not Layer.predict for node in walk(self.nodes))

    def initialize(self, values: Array, rng: np.random.Generator) -> None:
        nodes, gains = list(walk(self.nodes)), [1.0]
        for node in reversed(nodes[1:]):  # Each looks ahead as far as the next weights.
            gains.append(node.layer.gain or (1.0 if "weights" in dict(node.slots) else gains[-1]))
        for node, gain in zip(nodes, reversed(gains), strict=True):
            node.layer.initialize({name: slot.view(values) for name, slot in node.slots}, rng, gain)

    def summary(self) -> str:
        def lines(nodes: Sequence[Node], indent: str) -> Iterator[tuple[str, str, str]]:
            for node in nodes:
                count = f"{node.parameter_count:,}" if node.parameter_count else ""
                yield indent + title(node.layer), " × ".join(map(str, node.output_shape)), count
                yield from lines(node.inner, indent + "  ")

        table = [
            ("Layer", "Output", "Parameters"),
            ("Input", " × ".join(map(str, self.input_shape)), ""),
            *lines(self.nodes, ""),
            ("Total", "", f"{self.parameter_count:,}"),
        ]
        left, middle, right = (max(map(len, column)) for column in zip(*table, strict=True))
        return "\n".join(f"{a:{left}}  {b:{middle}}  {c:>{right}}".rstrip() for a, b, c in table)


@functools.lru_cache(256)
def structure_of(input_shape: Shape, layers: tuple[Layer, ...]) -> Structure:
    bare = _shaped(layers, input_shape, "")
    shapes = [node.layer.parameter_shapes(node.input_shape) for node in walk(bare)]
    count = sum(math.prod(shape) for arrays in shapes for shape in arrays.values())
    if count > MAX_PARAMETERS:
        raise InputError(
            f"the network would have {count:,} parameters; the limit is {MAX_PARAMETERS:,}"
        )
    ends, weights_to_come = {True: 0, False: count}, sum("weights" in arrays for arrays in shapes)

    def placed(node: Node) -> Node:
        nonlocal weights_to_come
        layer, slots = node.layer, []
        for is_learned, listed in ((True, layer.parameter_shapes), (False, layer.statistic_shapes)):
            for name, shape in listed(node.input_shape).items():
                weights_to_come -= name == "weights"
                is_hidden = name == "weights" and weights_to_come > 0
                slots.append((name, Slot(ends[is_learned], shape, is_hidden, is_learned)))
                ends[is_learned] += math.prod(shape)
        return replace(node, slots=tuple(slots), inner=tuple(map(placed, node.inner)))

    nodes = tuple(map(placed, bare))
    return Structure(input_shape, nodes, count, ends[False])


def _with_dropout(nodes: Sequence[Node], rate: float) -> tuple[Node, ...]:
    found = []
    for node in nodes:
        found.append(replace(node, inner=_with_dropout(node.inner, rate)))
        if isinstance(node.layer, kinds.Activation):
            found.append(Node(kinds.Dropout(rate), node.output_shape, node.output_shape))
    return tuple(found)


@functools.lru_cache(256)
def architecture_of(
    structure: Structure,
    dtype: np.dtype[Any],
    stored: np.dtype[Any],
    has_features: bool,
    sparse_width: int,
    dropout: float = 0.0,
) -> Architecture:
    """For the engine; with any `dropout` after each activation."""
    nodes = _with_dropout(structure.nodes, dropout) if dropout else structure.nodes
    return Architecture(structure.input_shape, nodes, dtype, stored, has_features, sparse_width)


def layer_to_tree(layer: Layer) -> dict[str, Any]:
    """Its kind, and its arguments under their public names."""
    tree = {field.name: getattr(layer, field.name) for field in fields(layer)}  # type: ignore[arg-type]
    inner = {key: [*map(layer_to_tree, layer.inner)] for key in tree if tree[key] is layer.inner}
    return {"kind": type(layer).__name__, **tree, **inner}


def layer_from_tree(tree: Mapping[str, Any]) -> Layer:
    settings = dict(tree)
    kind = vars(kinds).get(settings.pop("kind"))
    if not (isinstance(kind, type) and issubclass(kind, Layer)):
        raise InputError(f"it has a layer of the unknown kind {tree['kind']!r}")
    for key, value in settings.items():
        if isinstance(value, list) and value and isinstance(value[0], dict):
            settings[key] = [*map(layer_from_tree, value)]
    return kind(**settings)


def require_known_kinds(layers: Sequence[Layer]) -> None:
    for layer in _all_layers(layers):
        if vars(kinds).get(type(layer).__name__) is not type(layer):
            raise InputError(
                f"a model file holds no code, so it cannot hold your own layer {title(layer)};"
                " pickle the network instead"
            )
