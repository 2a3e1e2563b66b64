"""Max pooling."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from downslope._checks import Array
from downslope._compiled.lanes import Lanes, where
from downslope._compiled.tracing import lanewise
from downslope._compiled.vectors import filled, lanes_of, load, store
from downslope.engine.buffers import Tensor
from downslope.engine.graph import Graph
from downslope.engine.kernels.elementwise import accumulate, clear
from downslope.engine.layer import Backward, Node
from downslope.engine.operations import Operation, operation_for
from downslope.layers.parts.pooling import Pooling, Taps
from downslope.layers.parts.window import largest


@lanewise
def _larger(best: Lanes, best_tap: Lanes, x: Lanes, tap: Lanes) -> tuple[Lanes, Lanes]:
    """The first of equal values wins, and a NaN beats any number."""
    wins = (x > best) | (x != x)
    return where(wins, x, best), where(wins, tap, best_tap)


@functools.cache
def _forward(four_taps: bool, keeps_choices: bool) -> Operation:
    @operation_for(f"{four_taps}_{keeps_choices}")
    def forward(x: Array, taps: Taps, y: Array, choices: Array) -> None:
        for row in range(len(y)):
            first = taps.starts[row]
            count = 4 if four_taps else taps.starts[row + 1] - first  # A constant unrolls.
            for column in range(0, x.shape[1], lanes_of(x)):
                best, chosen = filled(x, -np.inf), filled(x, 0)
                for tap in range(count):
                    value = load(x, (taps.sources[first + tap], column))
                    best, chosen = _larger(best, chosen, value, tap)
                store(y, (row, column), best)
                if keeps_choices:
                    store(choices, (row, column), chosen)

    return forward


_if_chosen = lanewise(lambda dy, chosen, tap: where(chosen == tap, dy, 0.0))


@functools.cache
def _backward(four_taps: bool, overlaps: bool) -> Operation:
    @operation_for(f"{four_taps}_{overlaps}")
    def backward(dy: Array, choices: Array, taps: Taps, dx: Array) -> None:
        for row in range(len(dy)):
            first = taps.starts[row]
            count = 4 if four_taps else taps.starts[row + 1] - first
            for column in range(0, dx.shape[1], lanes_of(dx)):
                gradient, chosen = load(dy, (row, column)), load(choices, (row, column))
                for tap in range(count):
                    at = taps.sources[first + tap], column
                    share = _if_chosen(gradient, chosen, tap)
                    if overlaps:
                        accumulate(dx, at, share)
                    else:
                        store(dx, at, share)

    return backward


@dataclass(frozen=True)
class MaxPool(Pooling):
    """The largest value of each channel in each window of `size`; with none, in the whole image.

    `stride` is the window's size by default. Padding is never chosen.
    """

    def predict(self, x: Array, arrays: Mapping[str, Array], inner: Array) -> Array:
        return self.pooled(largest, x)

    def forward(self, graph: Graph, node: Node, x: Tensor) -> tuple[Tensor, Backward]:
        y, coverage = self.slide(graph, x)
        choices = graph.like(y).data if x.needs_gradient else y.data
        graph.add(
            _forward(coverage.four_taps, x.needs_gradient), x.data, coverage.taps, y.data, choices
        )

        def backward(dy: Tensor) -> Tensor:
            dx = graph.like(x)
            if coverage.overlaps or coverage.leaves_gaps:
                graph.add(clear, dx.data)
            spread = _backward(coverage.four_taps, coverage.overlaps)
            graph.add(spread, dy.data, choices, coverage.taps, dx.data)
            return replace(dx, again=lambda: backward(dy))

        return replace(y, is_spare=True), backward
