"""A dense layer's outputs, and the gradient in its inputs."""

from dataclasses import replace

from downslope._checks import Array
from downslope.engine.buffers import Buffer, Space, Tensor
from downslope.engine.graph import Graph
from downslope.engine.kernels.multiplier import Multiplier, multiplier, multiply, multiply_by_panels
from downslope.engine.kernels.tiles import ADD, MULTIPLY, OVERWRITE
from downslope.engine.kernels.transposition import transpose_rows
from downslope.engine.operations import Operation
from downslope.engine.panels import Panels, cut, panel_of
from downslope.engine.parameters import Parameter


@Operation
def _affine(x: Array, weights: Panels, biases: Array, y: Array, by: Multiplier) -> None:
    multiply_by_panels(by, x, weights, y, ADD, biases)


def affine(graph: Graph, x: Buffer, weights: Parameter, biases: Parameter, y: Tensor) -> None:
    """y = x · weights + biases."""
    graph.add(_affine, x, weights.panels, biases.values.repeated(), y.data, multiplier(graph))


@Operation
def _times_transposed(
    dy: Array, weights: Panels, dx: Array, mode: int, transposed: Panels, by: Multiplier
) -> None:
    """`transposed` has room for one panel at a time, which then stays in the cache."""
    for index in range(transposed.number):
        unit, width, _, _ = panel_of(transposed, index)
        transpose_rows(weights, unit, width, transposed.data, 0)
        multiply(by, dy, transposed.data, dx[:, unit:], width, mode, dx[:, unit:])


def input_gradient(graph: Graph, x: Tensor, weights: Parameter, dy: Tensor) -> Tensor:
    """dx = dy · weightsᵀ, times the slope of the layer before if it has one, which it replaces."""
    dx, panels = Tensor(x.shape, x.slope) if x.slope else graph.like(x), weights.panels
    transposed = cut(panels.columns, panels.rows, graph.dtype)
    shape = graph.padded(panels.columns), transposed.width
    graph.add(
        _times_transposed,
        dy.data.columns(panels.columns),
        panels,
        dx.data,
        mode=MULTIPLY if x.slope else OVERWRITE,
        transposed=transposed.over(graph.array(shape, Space.PRIVATE, reusable=True)),
        by=multiplier(graph),
    )
    return replace(dx, has_slope=x.slope is not None)
