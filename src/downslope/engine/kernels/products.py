"""A dense layer's outputs, and the gradient in its inputs."""

from dataclasses import replace

from downslope._checks import Array
from downslope._compiled.squares import load_square, square_of, sum_of_each
from downslope._compiled.tracing import lanewise, times
from downslope._compiled.vectors import filled, lanes_of, load, store
from downslope.engine.buffers import Buffer, Space, Tensor
from downslope.engine.graph import Graph
from downslope.engine.kernels.multiplier import Multiplier, multiplier, multiply, multiply_by_panels
from downslope.engine.kernels.tiles import ADD, MULTIPLY, OVERWRITE
from downslope.engine.kernels.transposition import transpose_rows
from downslope.engine.operations import Operation
from downslope.engine.panels import Panels, cut, panel_of
from downslope.engine.parameters import Parameter

_ROWS_TO_TRANSPOSE = 4  # Fewer do not repay it.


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


_add_times = lanewise(
    lambda sums, lines, x: [s + line * x for s, line in zip(sums, lines, strict=True)]
)


@Operation
def _dot_products(dy: Array, weights: Panels, dx: Array, mode: int) -> None:
    """The same product, along the rows of the weights as they lie."""
    lanes = lanes_of(dx)
    for unit in range(0, weights.rows, lanes):
        for row in range(len(dx)):
            sums = square_of(filled(dx, 0))
            for index in range(weights.number):
                start, width, top, left = panel_of(weights, index)
                for column in range(0, width, lanes):
                    square = load_square(weights.data, (top + unit, left + column))
                    sums = _add_times(sums, square, load(dy, (row, start + column)))
            total, at = sum_of_each(sums), (row, unit)
            store(dx, at, times(total, load(dx, at)) if mode == MULTIPLY else total)


def input_gradient(graph: Graph, x: Tensor, weights: Parameter, dy: Tensor) -> Tensor:
    """dx = dy · weightsᵀ, times the slope of the layer before if it has one, which it replaces."""
    dx, panels = Tensor(x.shape, x.slope) if x.slope else graph.like(x), weights.panels
    mode = MULTIPLY if x.slope else OVERWRITE
    if graph.batch_size < _ROWS_TO_TRANSPOSE:
        graph.add(_dot_products, dy.data, panels, dx.data, mode)
    else:
        transposed = cut(panels.columns, panels.rows, graph.dtype)
        shape = graph.padded(panels.columns), transposed.width
        room = transposed.over(graph.array(shape, Space.PRIVATE, reusable=True))
        lines = dy.data.columns(panels.columns)
        graph.add(_times_transposed, lines, panels, dx.data, mode, room, multiplier(graph))
    return replace(dx, has_slope=x.slope is not None)
