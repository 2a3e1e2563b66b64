"""The residual connection (He and others, 2016)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from downslope._checks import Array, InputError
from downslope.engine.buffers import Shape, Tensor
from downslope.engine.graph import Graph
from downslope.engine.kernels.elementwise import added
from downslope.engine.layer import Backward, Layer, Node, checked_layers, run_layers


@dataclass(frozen=True)
class Residual(Layer):
    """y = x + the output of `layers` for x."""

    layers: Sequence[Layer]

    def __post_init__(self) -> None:
        self.settle(layers=checked_layers(self.layers))

    @property
    def inner(self) -> Sequence[Layer]:
        return self.layers

    def output_shape(self, shape: Shape, inner_shape: Shape) -> Shape:
        if inner_shape != shape:
            raise InputError(
                f"its layers give the shape {inner_shape}, which cannot be added to it"
            )
        return shape

    def predict(self, x: Array, arrays: Mapping[str, Array], inner: Array) -> Array:
        y: Array = x + inner
        return y

    def forward(self, graph: Graph, node: Node, x: Tensor) -> tuple[Tensor, Backward]:
        # x has two users here, so neither may apply its slope or overwrite it.
        branch, branch_backward = run_layers(
            graph, node.inner, replace(x, slope=None, is_spare=False)
        )
        y = replace(added(graph, x, branch), needs_gradient=branch.needs_gradient)

        def backward(dy: Tensor) -> Tensor | None:
            through_branch = branch_backward(dy)
            return added(graph, dy, through_branch) if x.needs_gradient and through_branch else None

        return y, backward
