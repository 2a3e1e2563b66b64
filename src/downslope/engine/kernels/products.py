"""The three products of a layer with weights: its outputs, and its gradients in both factors."""

from dataclasses import replace
from typing import Any

import numpy as np

from downslope._checks import Array
from downslope._compiled.calls import call
from downslope._compiled.policy import part
from downslope._compiled.prefetch import CACHE_LINE
from downslope.engine.buffers import Buffer, Space, Tensor
from downslope.engine.graph import Graph, When
from downslope.engine.kernels.tiles import (
    ADD,
    MULTIPLY,
    OVERWRITE,
    Gathered,
    multiplier,
    panel_width,
)
from downslope.engine.kernels.transposition import transpose_rows
from downslope.engine.kernels.updates import Destination, destination_of, update_from_sums
from downslope.engine.operations import Operation, Span, share_of
from downslope.engine.parameters import Panels, Parameter, corner, multiply_by_panels

_BLOCK_ROWS = 48  # of a gradient, which is applied while it is in the first-level cache
_DEPTH = 512  # batch rows in one product, so that their panel stays in the cache


@Operation
def _affine(
    left: Any, weights: Panels, biases: Array, y: Array, multiply: Any, nothing: Array
) -> None:
    multiply_by_panels(multiply, left, weights, y, ADD, biases, nothing)


def affine(
    graph: Graph, left: Buffer | Gathered, weights: Parameter, biases: Parameter, y: Tensor
) -> None:
    """y = left · weights + biases."""
    is_gathered = isinstance(left, Gathered)
    multiply = multiplier(graph.dtype, Gathered) if is_gathered else multiplier(graph.dtype)
    nothing = graph.nothing(1, np.int64)
    graph.add(_affine, left, weights.panels, biases.values.repeated(), y.data, multiply, nothing)


@Operation
def _times_transposed(
    dy: Array,
    weights: Panels,
    dx: Array,
    mode: int,
    scratch: Array,
    multiply: Any,
    nothing: Array,
) -> None:
    for unit in range(0, weights.rows, scratch.shape[1]):
        # One panel of the transposed weights at a time, so that it stays in the cache.
        width = min(scratch.shape[1], weights.rows - unit)
        transpose_rows(weights, unit, width, scratch, 0)
        call(multiply, dy, scratch, dx[:, unit:], width, mode, dx[:, unit:], nothing, 0)


def input_gradient(graph: Graph, x: Tensor, weights: Parameter, dy: Tensor) -> Tensor:
    """dx = dy · weightsᵀ, times the slope of the layer before if it has one, which it replaces."""
    dx, panels = Tensor(x.shape, x.slope) if x.slope else graph.like(x), weights.panels
    shape = graph.padded(panels.columns), panel_width(panels.rows, graph.dtype)
    graph.add(
        _times_transposed,
        dy.data.columns(panels.columns),
        panels,
        dx.data,
        mode=MULTIPLY if x.slope else OVERWRITE,
        scratch=graph.array(shape, Space.PRIVATE, reusable=True),
        multiply=multiplier(graph.dtype),
        nothing=graph.nothing(1, np.int64),
    )
    return replace(dx, has_slope=x.slope is not None)


@part
def _rows_ahead(span: Span, upcoming: Array, depth: int) -> tuple[Array, int]:
    """The addresses to prefetch during products of this `depth`, and the pace that covers them."""
    if not len(upcoming):
        return upcoming, 0
    pace = min(CACHE_LINE, 1 + (upcoming[0] + CACHE_LINE) // max(1, depth))
    return upcoming[1 : 1 + span.rows // span.shares], pace


@Operation
def _chunk_gradient(
    span: Span, x: Array, dy: Array, sums: Panels, upcoming: Array, multiply: Any
) -> None:
    ahead, pace = _rows_ahead(span, upcoming, len(dy))
    for index, column in enumerate(range(0, sums.columns, sums.width)):
        top, left = corner(sums, index)
        result, width = (
            sums.data[top : top + sums.rows, left:],
            min(sums.width, sums.columns - column),
        )
        tiles = call(
            multiply, x[: len(dy)].T, dy[:, column:], result, width, OVERWRITE, result, ahead, pace
        )
        ahead = ahead[tiles:]


@Operation
def _gradient_and_update(
    span: Span,
    x: Array,
    dy: Array,
    weights: Panels,
    destination: Destination,
    by_halves: int,
    scratch: Array,
    upcoming: Array,
    multiply: Any,
) -> None:
    """Each block of this thread's weights gets its gradient over the whole batch, and its step."""
    top, bottom = share_of(span, weights.rows)
    middle, coefficients = span.rows // 2 if by_halves else 0, destination.coefficients[span.step]
    ahead, pace = _rows_ahead(span, upcoming, middle or min(_DEPTH, span.rows))
    for index, column in enumerate(range(0, weights.columns, weights.width)):
        width, unit = min(weights.width, weights.columns - column), top
        row, left = corner(weights, index)
        while unit < bottom:
            height = _BLOCK_ROWS if bottom - unit > len(scratch) else bottom - unit
            block, first = scratch[:height], 0
            while first < span.rows:
                last = min(middle if first < middle else first + _DEPTH, span.rows)
                inputs, mode = x[first:last, unit:].T, ADD if first else OVERWRITE
                tiles = call(
                    multiply, inputs, dy[first:, column:], block, width, mode, block, ahead, pace
                )
                ahead, first = ahead[tiles:], last
            at, shape = (row + unit, left), (height, width)
            call(destination.apply, destination.stack, at, shape, block, (1, 0), coefficients)
            unit += height


def weight_gradient(
    graph: Graph, weights: Parameter, x: Buffer, dy: Tensor, upcoming: Buffer | None = None
) -> None:
    """Learn `weights` from the gradient xᵀ · dy, where both have one line for each row."""
    upcoming, multiply = upcoming or graph.nothing(1, np.int64), multiplier(graph.dtype)

    def add_update() -> None:
        if graph.may_mirror:
            sums = graph.per_chunk(*weights.values.shape)
            arguments = x, dy.data, weights.panels.over(sums), upcoming, multiply
            graph.add(_chunk_gradient, *arguments, when=When.MIRRORED, to=graph.phases[-2].calls)
            update_from_sums(graph, weights, sums, When.MIRRORED)
        # The last block takes a few rows more, rather than leave them to a slow, flat tile.
        shape = _BLOCK_ROWS + 3, weights.panels.width
        graph.add(
            _gradient_and_update,
            x.for_batch(graph.batch_size) if x.per_row else x,
            dy.data.for_batch(graph.batch_size),
            weights.panels,
            destination_of(graph, weights),
            by_halves=int(graph.may_mirror),
            scratch=graph.array(shape, Space.PRIVATE, reusable=True),
            upcoming=upcoming,
            multiply=multiply,
            when=When.NOT_MIRRORED if graph.may_mirror else When.ALWAYS,
        )

    graph.updates.append(add_update)
