"""Batch normalisation (Ioffe and Szegedy, 2015)."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from downslope._checks import Array, InputError, number
from downslope._compiled.lanes import Lanes, maximum
from downslope._compiled.tracing import lanewise, plus, times
from downslope._compiled.vectors import filled, lanes_of, load, store
from downslope.engine.buffers import Buffer, Shape, Space, Tensor
from downslope.engine.graph import Graph
from downslope.engine.kernels.elementwise import accumulate, column_sums
from downslope.engine.kernels.stacks import load_stack, store_stack
from downslope.engine.kernels.updates import gradient_sums, running_sums
from downslope.engine.layer import Backward, Layer, Node
from downslope.engine.operations import Operation, Span
from downslope.engine.parameters import parameter

COUNT, MEAN, SQUARES = range(3)  # the rows of some positions' moments; SQUARES is about their mean


class _MeanAndVariance(NamedTuple):
    """Each is one line of channels."""

    means: Any
    variances: Any


@lanewise
def _merged(a: list[Lanes], b: list[Lanes]) -> tuple[Lanes, ...]:
    """The moments of two sets of positions together (Chan, Golub and LeVeque, 1979)."""
    count, gap = a[COUNT] + b[COUNT], b[MEAN] - a[MEAN]
    move = gap * (b[COUNT] / count)
    return count, a[MEAN] + move, a[SQUARES] + b[SQUARES] + gap * a[COUNT] * move


_sums_about = column_sums(lambda x, _, origin: (x - origin, (x - origin) * (x - origin)))
_moments = lanewise(
    lambda sums, origin, count: (
        count,
        origin + sums[0] / count,
        maximum(sums[1] - sums[0] * (sums[0] / count), 0.0),
    )
)
_ratio = lanewise(lambda a, b: a / b)
_moved = lanewise(lambda old, new, share: old + share * (new - old))
_inverse_spread = lanewise(lambda variance, epsilon: 1 / (variance + epsilon) ** 0.5)
_output = lanewise(lambda x, mean, factor, shift: (x - mean) * factor + shift)


@Operation
def _measure(x: Array, moments: Array) -> None:
    for column in range(0, x.shape[1], lanes_of(x)):
        origin = load(x, (0, column))  # Sums about zero would lose a small spread far from it.
        block = _moments(_sums_about(x, x, column, origin), origin, len(x))
        store_stack(moments, (0, column), _merged(load_stack(moments, (0, column), 3), block))


@Operation
def _pool_chunks(
    span: Span,
    moments: Array,
    batch: _MeanAndVariance,
    running: _MeanAndVariance,
    positions: int,
    pace: float,
) -> None:
    """Find the batch's statistics, and move the running ones by `pace` for each of its rows."""
    for column in range(0, moments.shape[1], lanes_of(moments)):
        at, count = (0, column), span.rows * positions
        total = load_stack(moments[:3], at, 3)
        for chunk in range(1, span.chunks):
            total = _merged(total, load_stack(moments[3 * chunk : 3 * chunk + 3], at, 3))
        store(batch.means, at, total[MEAN])
        store(batch.variances, at, _ratio(total[SQUARES], count))
        if span.share == 0 and count > 1:
            unbiased, share = _ratio(total[SQUARES], count - 1), pace * span.rows
            store(running.means, at, _moved(load(running.means, at), total[MEAN], share))
            store(running.variances, at, _moved(load(running.variances, at), unbiased, share))


@Operation
def _forward(
    x: Array, used: _MeanAndVariance, epsilon: float, scales: Array, shifts: Array, y: Array
) -> None:
    for column in range(0, x.shape[1], lanes_of(x)):
        at = 0, column
        factor = times(load(scales, at), _inverse_spread(load(used.variances, at), epsilon))
        mean, shift = load(used.means, at), load(shifts, at)
        for row in range(len(x)):
            store(y, (row, column), _output(load(x, (row, column)), mean, factor, shift))


_gradient_sums = column_sums(lambda dy, x, mean: (dy * (x - mean), dy))
_input_gradient = lanewise(
    lambda dy, x, mean, factor, along, offset: (dy - offset - (x - mean) * along) * factor
)


@Operation
def _backward_to_parameters(
    dy: Array, x: Array, batch: _MeanAndVariance, epsilon: float, of_scales: Array, of_shifts: Array
) -> None:
    for column in range(0, x.shape[1], lanes_of(x)):
        at = 0, column
        along, total = _gradient_sums(dy, x, column, load(batch.means, at))
        accumulate(of_scales, at, times(along, _inverse_spread(load(batch.variances, at), epsilon)))
        accumulate(of_shifts, at, total)


@Operation
def _mean_over_batch(span: Span, sums: Array, positions: int, mean: Array) -> None:
    for column in range(0, sums.shape[1], lanes_of(sums)):
        total = filled(sums, 0)
        for chunk in range(span.chunks):
            total = plus(total, load(sums, (chunk, column)))
        store(mean, (0, column), _ratio(total, span.rows * positions))


@Operation
def _backward_to_input(
    dy: Array,
    x: Array,
    batch: _MeanAndVariance,
    epsilon: float,
    scales: Array,
    mean_of_scales: Array,
    mean_of_shifts: Array,
    dx: Array,
) -> None:
    for column in range(0, x.shape[1], lanes_of(x)):
        at = 0, column
        mean, inverse = load(batch.means, at), _inverse_spread(load(batch.variances, at), epsilon)
        factor, along = times(load(scales, at), inverse), times(load(mean_of_scales, at), inverse)
        offset = load(mean_of_shifts, at)
        for row in range(len(x)):
            at = row, column
            store(dx, at, _input_gradient(load(dy, at), load(x, at), mean, factor, along, offset))


@dataclass(frozen=True)
class BatchNorm(Layer):
    """Standardises each channel over the batch; then scales and shifts it.

    Predictions use running statistics instead, which each full batch moves by `momentum`.
    """

    momentum: float = 0.1
    epsilon: float = 1e-5

    mixes_rows = True

    def __post_init__(self) -> None:
        self.settle(
            momentum=number(self.momentum, "momentum", above=0, at_most=1),
            epsilon=number(self.epsilon, "epsilon", above=0),
        )

    def parameter_shapes(self, shape: Shape) -> Mapping[str, Shape]:
        return {"scales": shape[-1:], "shifts": shape[-1:]}

    def statistic_shapes(self, shape: Shape) -> Mapping[str, Shape]:
        return {"means": shape[-1:], "variances": shape[-1:]}

    def initialize(
        self, arrays: Mapping[str, Array], rng: np.random.Generator, gain: float
    ) -> None:
        arrays["scales"][:] = arrays["variances"][:] = 1

    def predict(self, x: Array, arrays: Mapping[str, Array], inner: Array) -> Array:
        factors = arrays["scales"] / np.sqrt(arrays["variances"] + self.epsilon)
        y: Array = (x - arrays["means"]) * factors + arrays["shifts"]
        return y

    def forward(self, graph: Graph, node: Node, x: Tensor) -> tuple[Tensor, Backward]:
        scales, shifts = (parameter(graph, node.slot(name)) for name in ("scales", "shifts"))
        used = _MeanAndVariance(
            *(parameter(graph, node.slot(n)).values for n in _MeanAndVariance._fields)
        )
        y = graph.like(x)

        def line() -> Buffer:
            return graph.array((1, x.data.shape[1]), Space.PRIVATE)

        if graph.is_training:
            if graph.batch_size * x.positions < 2:
                raise InputError("BatchNorm needs batches of at least 2 rows; or use LayerNorm")
            running, used = used, _MeanAndVariance(line(), line())
            moments = running_sums(graph, 3, x.data.shape[1])
            graph.add(_measure, x.data, moments)
            graph.barrier()
            moments, pace = moments.for_all_chunks(graph.chunks), self.momentum / graph.batch_size
            graph.prepare(_pool_chunks, moments, used, running, x.positions, pace)
        graph.add(_forward, x.data, used, self.epsilon, scales.values, shifts.values, y.data)

        def backward(dy: Tensor) -> Tensor | None:
            saved = x.data, used, self.epsilon
            sums = gradient_sums(graph, scales), gradient_sums(graph, shifts)
            graph.add(_backward_to_parameters, dy.data, *saved, *sums)
            if not x.needs_gradient:
                return None
            graph.barrier()
            dx, means = graph.like(x), (line(), line())
            for part, mean in zip(sums, means, strict=True):
                graph.prepare(
                    _mean_over_batch, part.for_all_chunks(graph.chunks), x.positions, mean
                )
            dy = dy.again() if dy.again else dy
            graph.add(_backward_to_input, dy.data, *saved, scales.values, *means, dx.data)
            return dx

        return replace(y, is_spare=True), backward
