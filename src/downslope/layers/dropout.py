"""Dropout (Srivastava and others, 2014)."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from downslope._checks import Array, number
from downslope._compiled.deferred import cgutils, ir, types
from downslope._compiled.lanes import Lanes, where
from downslope._compiled.policy import instruction
from downslope._compiled.tracing import times
from downslope._compiled.vectors import filled, lanes_of, load, store
from downslope.engine.buffers import Tensor
from downslope.engine.graph import Graph
from downslope.engine.kernels.elementwise import through_slope
from downslope.engine.layer import Backward, Layer, Node
from downslope.engine.operations import Operation, Span, random_bits

_DRAWS = 1 << 32  # the values that a draw can take
_GOLDEN = 0x9E3779B9  # 2³² over the golden ratio: its multiples spread neighbours far apart
_MIXERS = 0x85EBCA6B, 0xC2B2AE35  # the multipliers that finish MurmurHash3


@instruction
def _mask(typing: Any, kept: Any, numbers: Any) -> Any:
    """The vector `kept`, with zeros in the lanes whose draw is below a threshold.

    `numbers` are the first lane's counter, a key and the threshold. A draw is a 32-bit hash of the
    key and the lane's counter, which is `_GOLDEN` more than that of the lane before.
    """

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        counter, key, threshold = (
            Lanes.repeat(builder, builder.trunc(value, cgutils.int32_t), kept.count)
            for value in cgutils.unpack_tuple(builder, values[1])
        )
        steps = [lane * _GOLDEN % _DRAWS for lane in range(kept.count)]
        x = counter + counter.new(ir.Constant(counter.value.type, steps))
        x = (x ^ (x >> 16 & 0xFFFF)) * _MIXERS[0]
        x = (x ^ (x >> 16 & 0xFFFF) ^ key) * _MIXERS[1]
        return where(x < threshold, 0.0, Lanes(builder, values[0])).value

    return kept(kept, types.UniTuple(types.int64, 3)), emit


@Operation
def _forward(
    span: Span,
    stream: int,
    rate: float,
    channels: int,
    x: Array,
    x_slope: Array,
    y: Array,
    y_slope: Array,
) -> None:
    """Each element's draw follows from its place in the batch, whichever thread takes it."""
    first = span.first * (len(x) // (span.stop - span.first))
    start, key = random_bits(span, stream, 0), random_bits(span, stream, 1)
    threshold = int(rate * _DRAWS) - _DRAWS // 2  # Draws are signed.
    kept = filled(x, 1 / (1 - rate))
    for row in range(len(x)):
        counter = start + (first + row) * channels * _GOLDEN
        for column in range(0, x.shape[1], lanes_of(x)):
            at, mask = (row, column), _mask(kept, (counter + column * _GOLDEN, key, threshold))
            store(y, at, times(load(x, at), mask))
            store(y_slope, at, times(load(x_slope, at), mask))


@dataclass(frozen=True)
class Dropout(Layer):
    """In training, zeroes this share of its inputs at random, and scales the others up."""

    rate: float

    def __post_init__(self) -> None:
        self.settle(rate=number(self.rate, "dropout", at_least=0, below=1))

    @property
    def is_random(self) -> bool:
        return self.rate > 0

    def predict(self, x: Array, arrays: Mapping[str, Array], inner: Array) -> Array:
        return x

    def forward(self, graph: Graph, node: Node, x: Tensor) -> tuple[Tensor, Backward]:
        if not (graph.is_random and self.rate):
            return x, lambda dy: dy
        # The slope takes in that of an activation before, which then has nothing left to do.
        y = replace(graph.in_place_of(x), slope=x.slope or graph.like(x).data)
        earlier = x.slope or graph.filled(1, x.data.shape[1])
        draws = graph.new_random_stream(), float(self.rate), x.channels
        graph.add(_forward, *draws, x.data, earlier, y.data, y.slope)

        def backward(dy: Tensor) -> Tensor:
            return replace(through_slope(graph, y, dy), has_slope=x.slope is not None)

        return y, backward
