"""The loss of a batch, and its gradient in the network's outputs."""

import functools
from typing import Any, NamedTuple

import numpy as np

from downslope._checks import Array
from downslope._compiled.calls import call, callee
from downslope._compiled.deferred import types
from downslope._compiled.lanes import where
from downslope._compiled.policy import array_type, kernel, part
from downslope._compiled.prefetch import prefetch, start_of
from downslope._compiled.tracing import lanewise
from downslope._compiled.vectors import (
    add_wide,
    filled,
    lanes_of,
    load_first,
    store,
    sum_lanes,
)
from downslope.engine.buffers import Buffer, Given, Tensor
from downslope.engine.driver import BLEW_UP
from downslope.engine.graph import Graph
from downslope.engine.kernels.reading import ORDER
from downslope.engine.operations import Operation, Span
from downslope.losses.kernels import Variant, compiled

_REALS = np.dtype(np.float64)
_NO_SETTINGS = np.array([1.0, 0, 0, 1, 1])


class Scoring(NamedTuple):
    """A built-in loss, as far as the program depends on it."""

    loss: Variant
    link: Variant | None  # if one stands between the logits and the loss
    link_is_softmax: bool
    divisor: float  # what a row's loss is divided by: 1, or its number of elements


class _TargetArrays(NamedTuple):
    """An empty array stands for one that is not given."""

    values: Any
    labels: Any
    weights: Any


@part
def _take(span: Span, order: Array, source: _TargetArrays, batch: _TargetArrays) -> _TargetArrays:
    """Copy the targets of the rows at hand, and ask memory for those of the next batch."""
    columns, rows = source.values.shape[1], span.stop - span.first
    for i in range(rows):
        place = span.start + span.first + i
        row, later = order[place], order[min(place + span.rows, len(order) - 1)]
        if len(source.labels):
            batch.labels[i] = source.labels[row]
            prefetch(start_of(source.labels) + 8 * later)
        if len(source.weights):
            batch.weights[i] = source.weights[row]
            prefetch(start_of(source.weights) + 8 * later)
        if not len(source.values):
            continue
        coming = start_of(source.values) + later * source.values.strides[0]
        for column in range(0, columns, lanes_of(batch.values)):
            values = load_first(source.values, (row, column), columns - column, 0)
            store(batch.values, (i, column), values)
            prefetch(coming + column * source.values.itemsize)
        prefetch(coming + columns * source.values.itemsize - 1)
    return _TargetArrays(
        batch.values[: len(source.values), :columns],
        batch.labels[: len(source.labels)],
        batch.weights[: len(source.weights)],
    )


@Operation
def _apply_loss(
    span: Span,
    loss: Any,
    predicted: Array,
    order: Array,
    source: _TargetArrays,
    batch: _TargetArrays,
    class_weights: Array,
    settings: Array,
    divisor: float,
    losses: Array,
    gradient: Array,
) -> None:
    values, labels, weights = _take(span, order, source, batch)
    factors, scale = class_weights[: len(losses)], 1 / (span.rows * divisor)
    nothing = losses[:0, :0]
    call(
        loss,
        predicted,
        values,
        labels,
        weights,
        factors,
        nothing,
        settings,
        scale,
        losses,
        gradient,
    )


@Operation
def _apply_link(
    link: Any, logits: Array, absent: _TargetArrays, settings: Array, result: Array
) -> None:
    none, labels, weights = absent
    call(link, logits, none, labels, weights, none, none, settings, 1.0, none, result)


def _link_backward(probabilities: Array, gradient: Array, is_softmax: int) -> None:
    """Turn a gradient in probabilities into one in the logits behind them, in place."""
    for row in range(len(gradient)):
        mean = 0.0
        for column in range(gradient.shape[1]):
            p = probabilities[row, column]
            gradient[row, column] *= p if is_softmax else p * (1 - p)
            mean += gradient[row, column]
        for column in range(gradient.shape[1] if is_softmax else 0):
            gradient[row, column] -= probabilities[row, column] * mean


_through_link = Operation(_link_backward)


@functools.cache
def through_link_kernel() -> Any:
    """The same for Python, on float64 matrices."""
    matrix = array_type(float, 2)
    return kernel(_link_backward, types.void(matrix, matrix, types.int64), "float64")


# Gradients this faint change nothing, and their products would be subnormal.
_flushed = lanewise(lambda x: where(abs(x) < float(x.info.smallest_normal) ** 0.75, 0.0, x))


@Operation
def _tidy(gradient: Array, outputs: int) -> None:
    """Zero the padding, and whatever is too faint."""
    for row in range(len(gradient)):
        for column in range(0, outputs, lanes_of(gradient)):
            values = load_first(gradient, (row, column), outputs - column, 0)
            store(gradient, (row, column), _flushed(values))


def score(graph: Graph, scoring: Scoring, logits: Tensor, row_losses: Buffer) -> Tensor:
    """Write each row's weighted loss, and return the gradient of their mean."""
    outputs, dtype = logits.size, graph.dtype
    predicted, gradient = logits.data.columns(outputs), graph.like(logits)
    if scoring.link:
        absent = _TargetArrays(
            graph.nothing(2), graph.nothing(1, np.int64), graph.nothing(1, float)
        )
        link = callee(compiled(scoring.link))
        probabilities = graph.like(logits).data.columns(outputs)
        graph.add(_apply_link, link, predicted, absent, graph.constant(_NO_SETTINGS), probabilities)
        predicted = probabilities
    graph.add(
        _apply_loss,
        callee(compiled(scoring.loss)),
        predicted,
        ORDER,
        source=_TargetArrays(
            Given("targets", dtype, 2),
            Given("labels", np.dtype(np.int64)),
            Given("weights", _REALS),
        ),
        batch=_TargetArrays(
            graph.like(logits).data,
            graph.per_row((1,), dtype=np.int64),
            graph.per_row((1,), dtype=float),
        ),
        class_weights=Given("class weights", dtype, 2),
        settings=Given("settings", _REALS),
        divisor=scoring.divisor,
        losses=row_losses,
        gradient=gradient.data.columns(outputs),
    )
    if scoring.link:
        is_softmax = int(scoring.link_is_softmax)
        graph.add(_through_link, predicted, gradient.data.columns(outputs), is_softmax)
    graph.add(_tidy, gradient.data, outputs)
    return gradient


@Operation
def _record(span: Span, row_losses: Array, divisor: float, losses: Array, limit: Array) -> int:
    sums = filled(losses, 0)
    for i in range(0, span.rows, lanes_of(row_losses)):
        sums = add_wide(sums, load_first(row_losses, i, span.rows - i, 0))
    loss = sum_lanes(sums) / (span.rows * divisor)
    if span.share == 0:
        losses[span.step] = loss
    return 0 if abs(loss) <= limit[0] else BLEW_UP


def record_loss(graph: Graph, row_losses: Buffer, divisor: float) -> None:
    """Note the step's loss. One above the given limit halts the run before the update."""
    whole = row_losses.for_batch(graph.batch_size).flat
    graph.prepare(_record, whole, divisor, Given("losses", _REALS), Given("limit", _REALS))
