"""The three products of a dense layer: its outputs, and its gradients in both factors."""

from dataclasses import replace

from downslope._checks import Array
from downslope._compiled.calls import call
from downslope._compiled.policy import part
from downslope._compiled.prefetch import HEIGHT, PACE
from downslope.engine.buffers import BLOCK_POSITIONS, Buffer, Space, Tensor
from downslope.engine.graph import Graph, When
from downslope.engine.kernels.multiplier import (
    Multiplier,
    ZeroFinder,
    multiplier,
    multiply,
    multiply_by_panels,
    multiply_into_panels,
    skipping_zeros,
    zero_finder,
)
from downslope.engine.kernels.tiles import ADD, MULTIPLY, OVERWRITE
from downslope.engine.kernels.transposition import transpose_rows
from downslope.engine.kernels.updates import Destination, destination_of, update_from_sums
from downslope.engine.kernels.zeros import GROUP
from downslope.engine.operations import Operation, Span, share_of
from downslope.engine.panels import Panels, cut, panel_of
from downslope.engine.parameters import Parameter

_BLOCK_ROWS = 48  # of a gradient, which is applied while it is in the first-level cache
_DEPTH = 512  # batch rows in one product, so that their panel stays in the cache
_TILE_ROWS = 6  # at most, in all but the narrowest tiles


@Operation
def _affine(
    x: Array, weights: Panels, biases: Array, y: Array, by: Multiplier, finder: ZeroFinder
) -> None:
    multiply_by_panels(skipping_zeros(by, finder, x), x, weights, y, ADD, biases)


def affine(graph: Graph, x: Buffer, weights: Parameter, biases: Parameter, y: Tensor) -> None:
    """y = x · weights + biases."""
    panels, rows = weights.panels, min(graph.batch_size, BLOCK_POSITIONS)
    finder = zero_finder(graph, rows, panels.rows, panels.columns)
    graph.add(_affine, x, panels, biases.values.repeated(), y.data, multiplier(graph), finder)


@Operation
def _times_transposed(
    dy: Array,
    weights: Panels,
    dx: Array,
    mode: int,
    transposed: Panels,
    by: Multiplier,
    finder: ZeroFinder,
) -> None:
    """`transposed` has room for one panel at a time, which then stays in the cache."""
    by = skipping_zeros(by, finder, dy)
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
        finder=zero_finder(
            graph, min(graph.batch_size, BLOCK_POSITIONS), panels.columns, panels.rows
        ),
    )
    return replace(dx, has_slope=x.slope is not None)


@part
def _spread_prefetches(by: Multiplier, weights: Panels, rows: int) -> None:
    """Over the tiles of products that have so many `rows` in all, with each panel."""
    if by.upcoming[HEIGHT]:
        tiles = (1 + rows // _TILE_ROWS) * weights.number
        by.upcoming[PACE] = 1 + by.upcoming[HEIGHT] // tiles


@Operation
def _chunk_gradient(x: Array, dy: Array, sums: Panels, by: Multiplier, finder: ZeroFinder) -> None:
    inputs = x[: len(dy)].T
    by = skipping_zeros(by, finder, inputs)
    _spread_prefetches(by, sums, sums.rows)
    multiply_into_panels(by, inputs, dy, sums, OVERWRITE)


@Operation
def _gradient_and_update(
    span: Span,
    x: Array,
    dy: Array,
    weights: Panels,
    destination: Destination,
    by_halves: int,
    scratch: Array,
    by: Multiplier,
    finder: ZeroFinder,
) -> None:
    """Each block of this thread's weights gets its gradient over the whole batch, and its step."""
    top, bottom = share_of(span, weights.rows)
    parts = min(2, span.rows) if by_halves else -(-span.rows // _DEPTH)
    coefficients, room = destination.coefficients[span.step], len(finder.room) // parts
    _spread_prefetches(by, weights, parts * (bottom - top))
    groups = room  # with lists in every part
    for i in range(parts):
        inputs = x[span.rows * i // parts : span.rows * (i + 1) // parts, top:bottom].T
        own = ZeroFinder(finder.kernel, finder.room[i * room :][:groups])
        groups = len(skipping_zeros(by, own, inputs).lists)
    for index in range(weights.number):
        (column, width, row, left), unit = panel_of(weights, index), top
        while unit < bottom:
            height = _BLOCK_ROWS if bottom - unit > len(scratch) else bottom - unit
            block, group = scratch[:height], (unit - top) // GROUP
            for i in range(parts):
                first, last = span.rows * i // parts, span.rows * (i + 1) // parts
                lists = finder.room[i * room :][:groups][group : group + height // GROUP]
                listed, inputs = Multiplier(by.kernel, lists, by.upcoming), x[first:last, unit:].T
                mode = ADD if i else OVERWRITE
                multiply(listed, inputs, dy[first:, column:], block, width, mode, block)
            at, shape = (row + unit, left), (height, width)
            call(destination.apply, destination.stack, at, shape, block, (1, 0), coefficients)
            unit += height


def weight_gradient(
    graph: Graph, weights: Parameter, x: Buffer, dy: Tensor, upcoming: Buffer | None = None
) -> None:
    """Learn `weights` from the gradient xᵀ · dy, where both have one line for each row."""
    panels, by = weights.panels, multiplier(graph, upcoming=upcoming)
    parts = 2 if graph.may_mirror else -(-graph.batch_size // _DEPTH)
    terms = -(-graph.batch_size // 2) if graph.may_mirror else min(graph.batch_size, _DEPTH)

    def add_update() -> None:
        if graph.may_mirror:
            sums = graph.per_chunk(*weights.values.shape)
            finder = zero_finder(graph, panels.rows, terms, panels.columns)
            arguments = x, dy.data, panels.over(sums), by, finder
            graph.add(_chunk_gradient, *arguments, when=When.MIRRORED, to=graph.phases[-2].calls)
            update_from_sums(graph, weights, sums, When.MIRRORED)
        # The last block takes a few rows more, rather than leave them to a slow, flat tile.
        shape = _BLOCK_ROWS + 3, panels.width
        graph.add(
            _gradient_and_update,
            x.for_batch(graph.batch_size) if x.per_row else x,
            dy.data.for_batch(graph.batch_size),
            panels,
            destination_of(graph, weights),
            by_halves=int(graph.may_mirror),
            scratch=graph.array(shape, Space.PRIVATE, reusable=True),
            by=by,
            finder=zero_finder(graph, parts * panels.rows, terms, panels.columns),
            when=When.NOT_MIRRORED if graph.may_mirror else When.ALWAYS,
        )

    graph.updates.append(add_update)
