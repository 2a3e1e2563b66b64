"""Dropout (Srivastava and others, 2014)."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from downslope._checks import Array, number
from downslope._compiled.tracing import times
from downslope._compiled.vectors import lanes_of, load, store
from downslope.engine.buffers import Tensor
from downslope.engine.graph import Graph
from downslope.engine.kernels.elementwise import through_slope
from downslope.engine.layer import Backward, Layer, Node
from downslope.engine.operations import Operation, Span, random_bits

_MASKS = 1 << 13  # different ones for each layer; they fit in the first-level cache


@functools.lru_cache(16)
def _masks(rate: float, width: int, dtype: np.dtype[Any]) -> Array:
    """A repeating sequence of zeros and 1 / (1 − rate), whose mean is exactly 1."""
    kept = np.random.default_rng(0).permutation(_MASKS) >= int(rate * _MASKS)
    return np.resize(kept / kept.mean(), _MASKS + width).astype(dtype)


@Operation
def _forward(
    span: Span, stream: int, masks: Array, x: Array, x_slope: Array, y: Array, y_slope: Array
) -> None:
    """Each line takes a stretch of `masks`, from a random start."""
    first = span.first * (len(x) // (span.stop - span.first))
    for row in range(len(x)):
        start = random_bits(span, stream, first + row) & (_MASKS - 1)
        for column in range(0, x.shape[1], lanes_of(x)):
            at, mask = (row, column), load(masks, start + column)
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
        width = x.data.shape[1]
        masks = graph.constant(_masks(self.rate, width, graph.dtype))
        # The slope takes in that of an activation before, which then has nothing left to do.
        y = replace(graph.in_place_of(x), slope=x.slope or graph.like(x).data)
        earlier = x.slope or graph.filled(1, width)
        graph.add(_forward, graph.new_random_stream(), masks, x.data, earlier, y.data, y.slope)

        def backward(dy: Tensor) -> Tensor:
            return replace(through_slope(graph, y, dy), has_slope=x.slope is not None)

        return y, backward
