"""A learned factor for each input, as in RealMLP (Holzmüller, Grinsztajn and Steinwart, 2024)."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from downslope._checks import Array, InputError, number, whole_number
from downslope._compiled.tracing import lanewise
from downslope._compiled.vectors import lanes_of, load, load_first, store
from downslope.engine.buffers import Shape, Tensor
from downslope.engine.graph import Graph
from downslope.engine.kernels.elementwise import accumulate
from downslope.engine.kernels.updates import gradient_sums
from downslope.engine.layer import Backward, Layer, Node
from downslope.engine.operations import Operation
from downslope.engine.parameters import parameter

_scaled = lanewise(lambda x, offset, speed: x * (1 + speed * offset))
_offset_gradient = lanewise(lambda dy, x, speed: dy * x * speed)


@Operation
def _forward(x: Array, columns: int, offsets: Array, speed: float, y: Array) -> None:
    for row in range(len(x)):
        for column in range(0, columns, lanes_of(x)):
            value = load_first(x, (row, column), columns - column, 0)
            store(y, (row, column), _scaled(value, load(offsets, (0, column)), speed))


@Operation
def _backward(
    dy: Array, x: Array, columns: int, offsets: Array, speed: float, sums: Array, dx: Array
) -> None:
    for row in range(len(x)):
        for column in range(0, columns, lanes_of(x)):
            at, left = (row, column), columns - column
            gradient, value = load_first(dy, at, left, 0), load_first(x, at, left, 0)
            accumulate(sums, (0, column), _offset_gradient(gradient, value, speed))
            store(dx, at, _scaled(gradient, load(offsets, (0, column)), speed))


@dataclass(frozen=True)
class Scale(Layer):
    """Multiplies each input by 1 + `speed` · its own offset, which starts at 0. It flattens them.

    One number can then mute a useless column, which takes a `Dense` layer a whole row of weights.
    `start` is the number of sparse inputs, which come first and pass unchanged.
    """

    speed: float = 1.0
    start: int = 0

    takes = "flat"

    def __post_init__(self) -> None:
        self.settle(
            speed=number(self.speed, "speed", above=0), start=whole_number(self.start, "start", 0)
        )

    def output_shape(self, shape: Shape, inner_shape: Shape) -> Shape:
        if self.start >= math.prod(shape):
            raise InputError(f"it has only {math.prod(shape)} inputs, so none is left to scale")
        return (math.prod(shape),)

    def parameter_shapes(self, shape: Shape) -> Mapping[str, Shape]:
        return {"offsets": (math.prod(shape) - self.start,)}

    def takes_sparse(self, width: int) -> bool:
        return self.start == width

    def predict(self, x: Array, arrays: Mapping[str, Array], inner: Array) -> Array:
        factors = 1 + self.speed * arrays["offsets"]
        y: Array = x * (
            np.pad(factors, (self.start, 0), constant_values=1) if self.start else factors
        )
        return y

    def forward(self, graph: Graph, node: Node, x: Tensor) -> tuple[Tensor, Backward]:
        if self.start != x.sparse_width:
            raise InputError(f"Scale's start must be the {x.sparse_width} sparse inputs' count")
        offsets, columns = parameter(graph, node.slot("offsets")), x.size - x.sparse_width
        y = replace(graph.tensor((columns,)), shape=node.output_shape, sparse_width=x.sparse_width)
        graph.add(_forward, x.data, columns, offsets.values, self.speed, y.data)

        def backward(dy: Tensor) -> Tensor:
            dx, sums = graph.like(x), gradient_sums(graph, offsets)
            graph.add(
                _backward, dy.data, x.data, columns, offsets.values, self.speed, sums, dx.data
            )
            return dx

        return y, backward
