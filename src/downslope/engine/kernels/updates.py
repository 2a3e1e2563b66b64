"""Apply the rule to parameters. Threads take different weights.

Every gradient is summed in one fixed order, so the result has the same bits on any number of them.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from downslope._checks import Array
from downslope._compiled.calls import Callee, call, callee
from downslope._compiled.deferred import types
from downslope._compiled.lanes import Lanes
from downslope._compiled.policy import array_type, kernel, part
from downslope._compiled.tracing import lanewise, plus, times
from downslope._compiled.vectors import lanes_of, load, on_stack
from downslope.descent.rules.optimizer import StepFormula
from downslope.engine.buffers import Buffer, Space, rounded_up
from downslope.engine.graph import Graph, When
from downslope.engine.kernels.elementwise import clear
from downslope.engine.kernels.matrices import COEFFICIENTS, add_matrix_step, unless_faint
from downslope.engine.kernels.stacks import first_items, joined_rows, load_stack, store_stack
from downslope.engine.operations import Operation, Span, share_of, source_key
from downslope.engine.panels import Panels, panel_of
from downslope.engine.parameters import Parameter


def _keep(x: Any, gradient: Any) -> tuple[Any, ...]:
    """Stores the gradient, for a step on the whole matrix."""
    return (gradient,)


_KEEP = StepFormula("keep", _keep)


class Destination(NamedTuple):
    """Where gradients go; see `apply_sum`."""

    apply: Any
    stack: Any
    coefficients: Any  # one row for each step


@part
def apply_sum(
    span: Span,
    to: Destination,
    corner: tuple[int, int],
    gradient: Array,
    parts: tuple[int, int],
    scales: Array,
) -> None:
    """Step the block of a stack that has this `corner`, and is whole vectors wide.

    `gradient` holds some `parts` to add up: their count, and the rows from one to the next. If
    there are `scales`, they multiply the rows of the first.
    """
    call(to.apply, to.stack, corner, gradient, parts, scales, to.coefficients[span.step])


@part
def apply_block(span: Span, to: Destination, corner: tuple[int, int], gradient: Array) -> None:
    apply_sum(span, to, corner, gradient, (1, 0), on_stack(gradient, 0))


@functools.cache
def applier(formula: StepFormula, dtype: np.dtype[Any]) -> Callee:
    name = f"{formula.name}_{source_key(formula.step)}"
    levels, factor_count = 1 + len(formula.state_names), len(formula.coefficient_names)

    @lanewise
    def step(before: list[Lanes], gradient: Lanes, factors: list[Lanes]) -> Any:
        x, *state = formula.step(before[0], gradient, *before[1:], *factors)
        return x, *map(unless_faint, state)

    def apply(
        stack: Array,
        start: tuple[int, int],
        gradient: Array,
        parts: tuple[int, int],
        scales: Array,
        coefficients: Array,
    ) -> None:
        factors, (count, distance) = first_items(coefficients, factor_count), parts
        lanes, width = lanes_of(stack), stack.shape[1]
        shape = len(gradient) - (count - 1) * distance, gradient.shape[1]
        if shape[1] == width and gradient.strides[0] == stack.strides[0]:
            # With no gaps between the rows, one long row saves the work of starting each.
            stack = joined_rows(stack, levels, len(stack) // levels)
            gradient = joined_rows(gradient, count, distance or shape[0])
            start, shape, distance = (0, start[0] * width), (1, shape[0] * width), 1
        for row in range(shape[0]):
            scale = scales[row] if len(scales) else stack.dtype.type(1)
            for column in range(0, shape[1], lanes):
                total = times(load(gradient, (row, column)), scale)
                for index in range(1, count):
                    total = plus(total, load(gradient, (row + index * distance, column)))
                at = start[0] + row, start[1] + column
                store_stack(stack, at, step(load_stack(stack, at, levels), total, factors))

    matrix, pair = array_type(dtype, 2), types.UniTuple(types.int64, 2)
    scales, coefficients = (types.Array(kind, 1, "A") for kind in (matrix.dtype, types.float64))
    signature = types.void(matrix, pair, matrix, pair, scales, coefficients)
    return callee(kernel(apply, signature, f"{name}_{dtype}", for_python=False))


def destination_of(graph: Graph, parameter: Parameter) -> Destination:
    """For operations in the update phase, each of which must take its `share_of` the rows."""
    assert graph.formula is not None
    if not parameter.takes_matrix_step:
        return Destination(applier(graph.formula, graph.dtype), parameter.stack, COEFFICIENTS)
    gradient = graph.array(parameter.values.shape, Space.SHARED, reusable=True)
    phase = len(graph.phases) - 1
    graph.updates.append(lambda: add_matrix_step(graph, parameter, gradient, phase))
    return Destination(applier(_KEEP, graph.dtype), gradient, COEFFICIENTS)


@Operation
def _update_from_sums(
    span: Span, sums: Panels, distance: int, destination: Destination, whole: int
) -> None:
    top, bottom = (0, sums.rows) if whole else share_of(span, sums.rows)
    parts, to_the_last = (span.chunks, distance), (span.chunks - 1) * distance
    for index in range(sums.number):
        _, width, row, left = panel_of(sums, index)
        right = left + rounded_up(width, lanes_of(sums.data))
        blocks = sums.data[row + top : row + bottom + to_the_last, left:right]
        apply_sum(span, destination, (row + top, left), blocks, parts, on_stack(blocks, 0))


def update_from_sums(graph: Graph, parameter: Parameter, sums: Buffer, when: When) -> None:
    """In the update phase: add up the chunks' gradients, and apply the rule."""
    panels = parameter.panels.over(sums.for_all_chunks(graph.chunks))
    destination, whole = destination_of(graph, parameter), int(when == When.MIRRORED)
    graph.add(_update_from_sums, panels, sums.shape[0], destination, whole, when=when)


def running_sums(graph: Graph, rows: int, width: int) -> Buffer:
    """A matrix for each chunk, which is zero when a step begins."""
    sums = graph.per_chunk(rows, width)
    graph.add(clear, sums, to=graph.phases[0].opening)
    return sums


def gradient_sums(graph: Graph, parameter: Parameter) -> Buffer:
    """Where a backward pass adds a parameter's gradient, laid out like its values."""
    sums = running_sums(graph, *parameter.values.shape)
    for when in (When.MIRRORED, When.NOT_MIRRORED) if graph.may_mirror else (When.ALWAYS,):
        graph.updates.append(functools.partial(update_from_sums, graph, parameter, sums, when))
    return sums
