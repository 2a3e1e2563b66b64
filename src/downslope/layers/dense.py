"""The fully connected layer."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from downslope._checks import Array, whole_number
from downslope.engine.buffers import Shape, Tensor
from downslope.engine.graph import Graph
from downslope.engine.kernels.gradients import bias_gradient, weight_gradient
from downslope.engine.kernels.products import affine, input_gradient
from downslope.engine.kernels.sparse import add_sparse_product, sparse_weight_gradient
from downslope.engine.layer import Backward, Layer, Node
from downslope.engine.parameters import parameter
from downslope.layers.parts.initialization import Init, checked_init, draw_weights


@dataclass(frozen=True)
class Dense(Layer):
    """y = x · weights + biases, on the flattened input.

    `init` is "auto" (to suit the next activation), "he", "xavier" or a standard deviation. With
    `elementwise`, `Muon` gives the weights Adam's steps, which are cheaper on a wide layer.
    """

    units: int
    init: Init = "auto"
    elementwise: bool = False

    takes = "flat"

    def __post_init__(self) -> None:
        self.settle(units=whole_number(self.units, "a layer's size"), init=checked_init(self.init))

    def output_shape(self, shape: Shape, inner_shape: Shape) -> Shape:
        return (self.units,)

    def parameter_shapes(self, shape: Shape) -> Mapping[str, Shape]:
        return {"weights": (math.prod(shape), self.units), "biases": (self.units,)}

    def initialize(
        self, arrays: Mapping[str, Array], rng: np.random.Generator, gain: float
    ) -> None:
        draw_weights(arrays["weights"], self.init, rng, gain)

    def takes_sparse(self, width: int) -> bool:
        return True

    def predict(self, x: Array, arrays: Mapping[str, Array], inner: Array) -> Array:
        y: Array = x @ arrays["weights"] + arrays["biases"]
        return y

    def forward(self, graph: Graph, node: Node, x: Tensor) -> tuple[Tensor, Backward]:
        slot, y = node.slot("weights"), graph.tensor((self.units,))
        dense = slot.rows(x.sparse_width, x.size)
        weights = parameter(graph, dense, for_product=True, elementwise=self.elementwise)
        biases, inputs = parameter(graph, node.slot("biases")), x.data.columns(weights.panels.rows)
        affine(graph, inputs, weights, biases, y)
        if x.sparse_width:
            # A step on the whole matrix would cost far more than the non-zeros do.
            embeddings = parameter(graph, slot.rows(0, x.sparse_width), elementwise=True)
            add_sparse_product(graph, embeddings, y)

        def backward(dy: Tensor) -> Tensor | None:
            weight_gradient(graph, weights, inputs, dy, x.upcoming)
            bias_gradient(graph, biases, dy)
            if x.sparse_width:
                sparse_weight_gradient(graph, embeddings, dy)
            return input_gradient(graph, x, weights, dy) if x.needs_gradient else None

        return replace(y, is_spare=True), backward
