"""The gradients in a dense layer's weights and biases, each applied as soon as it is made.

A batch is summed in parts, whose totals are then added in order. Two threads with mirrored weights
take one part each; otherwise each thread takes all parts for some of the weights.
"""

from downslope._checks import Array
from downslope._compiled.policy import part
from downslope._compiled.prefetch import HEIGHT, PACE
from downslope._compiled.vectors import lanes_of
from downslope.engine.buffers import Buffer, Space, Tensor, rounded_up
from downslope.engine.graph import Graph, When
from downslope.engine.kernels.elementwise import add_column_sums, set_to_zero
from downslope.engine.kernels.multiplier import (
    Multiplier,
    multiplier,
    multiply,
    multiply_into_panels,
)
from downslope.engine.kernels.tiles import ADD, OVERWRITE
from downslope.engine.kernels.updates import (
    Destination,
    apply_block,
    apply_sum,
    destination_of,
    update_from_sums,
)
from downslope.engine.operations import Operation, Span, part_of, share_of
from downslope.engine.panels import Panels, panel_of
from downslope.engine.parameters import Parameter

_BLOCK_ROWS = 48  # of a gradient, which is applied while it is in the first-level cache
_DEPTH = 512  # batch rows in one product, so that their panel stays in the cache
_TILE_SUMS = 24  # vectors, at most


@part
def _count_parts(rows: int, by_halves: int) -> int:
    return min(2, rows) if by_halves else -(-rows // _DEPTH)


@part
def _spread_prefetches(by: Multiplier, weights: Panels, rows: int) -> None:
    """Over the tiles of products that have so many `rows` in all."""
    if by.upcoming[HEIGHT]:
        tiles = 1 + rows * -(-weights.columns // weights.lanes) // _TILE_SUMS
        by.upcoming[PACE] = 1 + by.upcoming[HEIGHT] // tiles


@Operation
def _chunk_gradient(x: Array, dy: Array, sums: Panels, by: Multiplier) -> None:
    _spread_prefetches(by, sums, sums.rows)
    multiply_into_panels(by, x[: len(dy)].T, dy, sums, OVERWRITE)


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
) -> None:
    """Each block of this thread's weights gets its gradient over the whole batch, and its step."""
    top, bottom = share_of(span, weights.rows)
    parts = _count_parts(span.rows, by_halves)
    _spread_prefetches(by, weights, parts * (bottom - top))
    for index in range(weights.number):
        (column, width, row, left), unit = panel_of(weights, index), top
        padded = rounded_up(width, lanes_of(dy))
        while unit < bottom:
            height = _BLOCK_ROWS if bottom - unit > len(scratch) else bottom - unit
            block = scratch[:height]
            for i in range(parts):
                (first, last), mode = part_of(span.rows, i, parts), ADD if i else OVERWRITE
                multiply(by, x[first:last, unit:].T, dy[first:, column:], block, width, mode, block)
            apply_block(span, destination, (row + unit, left), block[:, :padded])
            unit += height


@Operation
def _update_from_one_row(
    span: Span, x: Array, dy: Array, weights: Panels, destination: Destination
) -> None:
    """The gradient is `dy` again and again, times each input, so it is never written down."""
    top, bottom = share_of(span, weights.rows)
    for index in range(weights.number):
        column, width, row, left = panel_of(weights, index)
        gradient = dy[top:bottom, column : column + rounded_up(width, lanes_of(dy))]
        apply_sum(span, destination, (row + top, left), gradient, (1, 0), x[0, top:])


def weight_gradient(
    graph: Graph, weights: Parameter, x: Buffer, dy: Tensor, upcoming: Buffer | None = None
) -> None:
    """Learn `weights` from the gradient xᵀ · dy, where both have one line for each row."""
    panels, by = weights.panels, multiplier(graph, upcoming=upcoming)

    def add_update() -> None:
        if graph.batch_size == 1:
            row = x.for_batch(1), dy.data.for_batch(1).repeated()
            graph.add(_update_from_one_row, *row, panels, destination_of(graph, weights))
            return
        if graph.may_mirror:
            sums = graph.per_chunk(*weights.values.shape)
            arguments = x, dy.data, panels.over(sums), by
            graph.add(_chunk_gradient, *arguments, when=When.MIRRORED, to=graph.phases[-2].calls)
            update_from_sums(graph, weights, sums, When.MIRRORED)
        # The last block takes a few rows more, rather than leave them to a slow, flat tile.
        shape = _BLOCK_ROWS + 3, panels.width
        graph.add(
            _gradient_and_update,
            x.for_batch(graph.batch_size),
            dy.data.for_batch(graph.batch_size),
            panels,
            destination_of(graph, weights),
            by_halves=int(graph.may_mirror),
            scratch=graph.array(shape, Space.PRIVATE, reusable=True),
            by=by,
            when=When.NOT_MIRRORED if graph.may_mirror else When.ALWAYS,
        )

    graph.updates.append(add_update)


@Operation
def _chunk_sums(dy: Array, sums: Array) -> None:
    set_to_zero(sums)
    add_column_sums(dy, sums)


@Operation
def _sums_and_update(
    span: Span, dy: Array, destination: Destination, by_halves: int, sums: Array
) -> None:
    if span.share:
        return
    parts = _count_parts(span.rows, by_halves)
    set_to_zero(sums)
    for i in range(parts):
        first, last = part_of(span.rows, i, parts)
        add_column_sums(dy[first:last], sums)
    apply_block(span, destination, (0, 0), sums)


def bias_gradient(graph: Graph, biases: Parameter, dy: Tensor) -> None:
    """Learn `biases` from the sum of the lines of `dy`."""

    def add_update() -> None:
        if graph.may_mirror:
            sums = graph.per_chunk(*biases.values.shape)
            graph.add(_chunk_sums, dy.data, sums, when=When.MIRRORED, to=graph.phases[-2].calls)
            update_from_sums(graph, biases, sums, When.MIRRORED)
        graph.add(
            _sums_and_update,
            dy.data.for_batch(graph.batch_size),
            destination_of(graph, biases),
            by_halves=int(graph.may_mirror),
            sums=graph.array(biases.values.shape, Space.PRIVATE, reusable=True),
            when=When.NOT_MIRRORED if graph.may_mirror else When.ALWAYS,
        )

    graph.updates.append(add_update)
