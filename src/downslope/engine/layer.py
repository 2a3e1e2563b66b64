"""What the engine asks of a layer, and how it runs a list of them."""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Literal, NamedTuple

import numpy as np

from downslope._checks import Array, InputError, InputTypeError
from downslope.engine.buffers import Shape, Tensor
from downslope.engine.graph import Graph
from downslope.engine.kernels.copies import laid_out
from downslope.engine.kernels.sparse import densified
from downslope.engine.parameters import Slot

# Adds the backward pass: takes the gradient in the output, and returns that in the input, in the
# input's layout. It may return None if the input needs no gradient.
Backward = Callable[[Tensor], Tensor | None]


class Layer(ABC):
    """A frozen dataclass of settings. It holds no weights, so one can serve in many places."""

    # The layout in which `forward` gets its input; see `Tensor`.
    takes: ClassVar[Literal["positions", "flat", "either"]] = "positions"
    mixes_rows: ClassVar[bool] = False  # whether, in training, a row's output depends on others

    def settle(self, **checked: object) -> None:
        """For `__post_init__`: replace settings by their checked and plain forms."""
        for name, value in checked.items():
            object.__setattr__(self, name, value)

    @property
    def inner(self) -> Sequence["Layer"]:
        """Layers within this one, which run in turn on its input."""
        return ()

    @property
    def gain(self) -> float | None:
        """For an activation: the variance, times the inputs, that the weights before it need."""
        return None

    @property
    def is_random(self) -> bool:
        """Whether it draws `random_bits` in training."""
        return False

    def output_shape(self, shape: Shape, inner_shape: Shape) -> Shape:
        """For one row. `inner_shape` is what the `inner` layers give. A misfit is a ValueError."""
        return shape

    def parameter_shapes(self, shape: Shape) -> Mapping[str, Shape]:
        """The arrays to learn, for an input of this shape. "weights" multiply the inputs."""
        return {}

    def statistic_shapes(self, shape: Shape) -> Mapping[str, Shape]:
        """Arrays that training keeps up without a gradient."""
        return {}

    def initialize(  # noqa: B027
        self, arrays: Mapping[str, Array], rng: np.random.Generator, gain: float
    ) -> None:
        """Write the starting values into arrays of zeros. `gain` is the next activation's."""

    def takes_sparse(self, width: int) -> bool:
        """Whether `forward` copes if the first `width` inputs come as sparse rows."""
        return False

    def commutes_with(self, following: "Layer") -> bool:
        """Whether running after the `following` layer gives the same result with less work."""
        return False

    def predict(self, x: Array, arrays: Mapping[str, Array], inner: Array) -> Array:
        """The output for some rows in plain NumPy; `inner` is that of the `inner` layers.

        A few rows are predicted with this, which needs no compiler, and export traces it. A
        layer that takes "flat" rows gets them so.
        """
        raise NotImplementedError(f"{type(self).__name__} has no predict method")

    @abstractmethod
    def forward(self, graph: Graph, node: "Node", x: Tensor) -> tuple[Tensor, Backward]:
        """Add the forward pass to `graph`. Return the output, and what adds the backward pass."""


def checked_layers(layers: Iterable[Layer]) -> tuple[Layer, ...]:
    if not isinstance(layers, Iterable) or not (found := tuple(layers)):
        raise InputError(f"layers must be a list with at least one layer, not {layers!r}")
    for index, layer in enumerate(found):
        if not isinstance(layer, Layer):
            raise InputTypeError(
                f"layers[{index}] must be a layer, such as Dense(10), not {layer!r}"
            )
    return found


@dataclass(frozen=True)
class Node:
    """A layer at its place in a network."""

    layer: Layer
    input_shape: Shape
    output_shape: Shape
    slots: tuple[tuple[str, Slot], ...] = ()
    inner: tuple["Node", ...] = ()

    def slot(self, name: str) -> Slot:
        return dict(self.slots)[name]

    @property
    def parameter_count(self) -> int:
        """Without those of inner layers."""
        return sum(slot.size for _, slot in self.slots if slot.is_learned)


def walk(nodes: Sequence[Node]) -> Iterator[Node]:
    """Each node, and after it those within it."""
    for node in nodes:
        yield node
        yield from walk(node.inner)


def predict_layers(nodes: Sequence[Node], values: Array, x: Array) -> Array:
    """Each layer's `predict` in turn."""
    for node in nodes:
        arrays = {name: slot.view(values) for name, slot in node.slots}
        x = x.reshape(-1, math.prod(node.input_shape)) if node.layer.takes == "flat" else x
        x = node.layer.predict(x, arrays, predict_layers(node.inner, values, x))
    return x


class _Step(NamedTuple):
    output: Tensor
    backward: Backward


def _converted(graph: Graph, x: Tensor, flat: bool) -> _Step:
    y = replace(laid_out(graph, x, flat=flat), needs_gradient=x.needs_gradient)
    return _Step(y, functools.partial(laid_out, graph, flat=x.is_flat))


def _cheapest_order(nodes: Sequence[Node]) -> list[Node]:
    ordered = list(nodes)
    for i in range(len(ordered) - 1):
        if ordered[i].layer.commutes_with(ordered[i + 1].layer):
            ordered[i : i + 2] = ordered[i + 1], ordered[i]
    return ordered


def run_layers(
    graph: Graph, nodes: Sequence[Node], x: Tensor, *, flat: bool = False
) -> tuple[Tensor, Backward]:
    """Add the forward passes in turn, ending `flat` or by position; as `Layer.forward`."""
    steps: list[_Step] = []
    for node in nodes if graph.watch else _cheapest_order(nodes):
        layer = node.layer
        if x.sparse_width and not layer.takes_sparse(x.sparse_width):
            x = densified(graph, x)
        if layer.takes != "either" or x.needs_gradient:
            steps.append(_converted(graph, x, layer.takes == "flat"))
            x = steps[-1].output
        y, backward = layer.forward(graph, node, x)
        learns = node.parameter_count > 0 or y.needs_gradient
        x = replace(y, needs_gradient=graph.is_training and (x.needs_gradient or learns))
        x = graph.watch(node, x, backward) if graph.watch else x
        steps.append(_Step(x, backward))
    steps.append(_converted(graph, densified(graph, x) if x.sparse_width else x, flat))

    def backward_through_all(dy: Tensor) -> Tensor | None:
        gradient: Tensor | None = dy
        for output, backward in reversed(steps):
            if gradient is None or not output.needs_gradient:
                return None
            gradient = backward(gradient)
        return gradient

    return steps[-1].output, backward_through_all
