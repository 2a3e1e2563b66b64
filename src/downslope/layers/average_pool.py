"""Average pooling."""

from collections.abc import Mapping
from dataclasses import dataclass

from downslope._checks import Array
from downslope._compiled.tracing import plus, times
from downslope._compiled.vectors import filled, lanes_of, load, store
from downslope.engine.buffers import Tensor
from downslope.engine.graph import Graph
from downslope.engine.kernels.elementwise import accumulate, set_to_zero
from downslope.engine.layer import Backward, Node
from downslope.engine.operations import Operation
from downslope.layers.parts.pooling import Pooling, Taps
from downslope.layers.parts.window import average


@Operation
def _forward(x: Array, taps: Taps, y: Array) -> None:
    for row in range(len(y)):
        first, end = taps.starts[row], taps.starts[row + 1]
        for column in range(0, x.shape[1], lanes_of(x)):
            total = filled(x, 0)
            for tap in range(first, end):
                total = plus(total, load(x, (taps.sources[tap], column)))
            store(y, (row, column), times(total, 1 / (end - first)))


@Operation
def _backward(dy: Array, taps: Taps, dx: Array) -> None:
    set_to_zero(dx)
    for row in range(len(dy)):
        first, end = taps.starts[row], taps.starts[row + 1]
        for column in range(0, dx.shape[1], lanes_of(dx)):
            share = times(load(dy, (row, column)), 1 / (end - first))
            for tap in range(first, end):
                accumulate(dx, (taps.sources[tap], column), share)


@dataclass(frozen=True)
class AveragePool(Pooling):
    """The mean of each channel in each window of `size`; with none, in the whole image.

    `stride` is the window's size by default. Padding does not count in a mean.
    """

    def predict(self, x: Array, arrays: Mapping[str, Array], inner: Array) -> Array:
        return self.pooled(average, x)

    def forward(self, graph: Graph, node: Node, x: Tensor) -> tuple[Tensor, Backward]:
        y, coverage = self.slide(graph, x)
        graph.add(_forward, x.data, coverage.taps, y.data)

        def backward(dy: Tensor) -> Tensor:
            dx = graph.like(x)
            graph.add(_backward, dy.data, coverage.taps, dx.data)
            return dx

        return y, backward
