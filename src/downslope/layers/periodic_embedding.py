"""Learned periodic embeddings of numbers (Gorishniy, Rubachev and Babenko, 2022)."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from downslope._checks import Array, InputError, number, whole_number
from downslope._compiled.elementary import sine_and_cosine
from downslope._compiled.policy import part
from downslope._compiled.tracing import add_scaled, lanewise, times
from downslope._compiled.vectors import filled, lanes_of, load, load_first, store, store_first
from downslope.engine.buffers import Shape, Space, Tensor
from downslope.engine.graph import Graph
from downslope.engine.kernels.elementwise import accumulate
from downslope.engine.kernels.updates import gradient_sums
from downslope.engine.layer import Backward, Layer, Node
from downslope.engine.operations import Operation
from downslope.engine.parameters import parameter


class _Waves(NamedTuple):
    """The parameters, or their gradients. Each has the embedded columns along its rows."""

    frequencies: Any
    phases: Any
    mixing: Any  # for each output, a row for each frequency


class _Embedded(NamedTuple):
    start: int
    number: int
    inputs: int  # in all


@lanewise
def _wave(x: Any, frequency: Any, phase: Any) -> Any:
    """A cosine, and its derivative in the phase, which counts turns."""
    sine, cosine = sine_and_cosine(frequency * x + phase)
    return cosine, sine * -math.tau


@part
def _copy_columns(source: Array, result: Array, count: int) -> None:
    for row in range(len(source)):
        for column in range(0, count, lanes_of(source)):
            store(result, (row, column), load_first(source, (row, column), count - column, 0))


@Operation
def _forward(x: Array, columns: _Embedded, arrays: _Waves, cosines: Array, y: Array) -> None:
    _copy_columns(x, y, columns.inputs)
    waves = len(arrays.frequencies)
    for column in range(0, columns.number, lanes_of(x)):
        left = columns.number - column
        for row in range(len(x)):
            value = load_first(x, (row, columns.start + column), left, 0)
            for k in range(waves):
                at = k, column
                cosine = _wave(value, load(arrays.frequencies, at), load(arrays.phases, at))[0]
                store(cosines, (k, 0), cosine)
            for output in range(len(arrays.mixing) // waves):
                total = filled(x, 0)
                for k in range(waves):
                    weight = load(arrays.mixing, (output * waves + k, column))
                    total = add_scaled(total, weight, load(cosines, (k, 0)))
                store_first(
                    y, (row, columns.inputs + output * columns.number + column), total, left
                )


@Operation
def _backward(
    dy: Array, x: Array, columns: _Embedded, arrays: _Waves, sums: _Waves, parts: Array, dx: Array
) -> None:
    _copy_columns(dy, dx, columns.inputs)
    waves = len(arrays.frequencies)
    for column in range(0, columns.number, lanes_of(x)):
        left = columns.number - column
        for row in range(len(x)):
            own = row, columns.start + column
            value, total = load_first(x, own, left, 0), load_first(dy, own, left, 0)
            for output in range(len(parts)):
                at = row, columns.inputs + output * columns.number + column
                store(parts, (output, 0), load_first(dy, at, left, 0))
            for k in range(waves):
                frequency, in_cosine = load(arrays.frequencies, (k, column)), filled(x, 0)
                cosine, slope = _wave(value, frequency, load(arrays.phases, (k, column)))
                for output in range(len(parts)):
                    at, gradient = (output * waves + k, column), load(parts, (output, 0))
                    accumulate(sums.mixing, at, times(gradient, cosine))
                    in_cosine = add_scaled(in_cosine, gradient, load(arrays.mixing, at))
                in_phase = times(in_cosine, slope)
                accumulate(sums.phases, (k, column), in_phase)
                accumulate(sums.frequencies, (k, column), times(in_phase, value))
                total = add_scaled(total, in_phase, frequency)
            store_first(dx, own, total, left)


@dataclass(frozen=True)
class PeriodicEmbedding(Layer):
    """Appends `width` learned functions of each number to the inputs, which it flattens and keeps.

    Each function mixes cos 2π(frequency · x + phase) over that column's `frequencies`, which start
    normal with spread `sigma`. So a network can follow a column's sharp bumps. `columns` is the
    (start, stop) of those to embed; by default all. The first function of each comes first.
    """

    frequencies: int = 12
    width: int = 3
    sigma: float = 1.0
    columns: tuple[int, int] | None = None

    takes = "flat"

    def __post_init__(self) -> None:
        self.settle(
            frequencies=whole_number(self.frequencies, "frequencies"),
            width=whole_number(self.width, "width"),
            sigma=number(self.sigma, "sigma", above=0),
        )
        if self.columns is not None:
            if np.shape(self.columns) != (2,):
                raise InputError(f"columns must be a pair (start, stop), not {self.columns!r}")
            start = whole_number(self.columns[0], "the start of columns", 0)
            self.settle(columns=(start, whole_number(self.columns[1], "their stop", start + 1)))

    def _range(self, shape: Shape) -> range:
        return range(*self.columns or (math.prod(shape),))

    def output_shape(self, shape: Shape, inner_shape: Shape) -> Shape:
        if self._range(shape).stop > math.prod(shape):
            raise InputError(f"it has only {math.prod(shape)} columns to choose from")
        return (math.prod(shape) + self.width * len(self._range(shape)),)

    def parameter_shapes(self, shape: Shape) -> Mapping[str, Shape]:
        waves = self.frequencies, len(self._range(shape))
        return {"frequencies": waves, "phases": waves, "mixing": (self.width, *waves)}

    def initialize(
        self, arrays: Mapping[str, Array], rng: np.random.Generator, gain: float
    ) -> None:
        frequencies, phases, mixing = (arrays[name] for name in _Waves._fields)
        frequencies[:] = rng.normal(0, self.sigma, frequencies.shape)
        phases[:] = rng.uniform(-0.5, 0.5, phases.shape)
        mixing[:] = rng.uniform(-1, 1, mixing.shape) / self.frequencies**0.5

    def takes_sparse(self, width: int) -> bool:
        return self.columns is not None and self.columns[0] >= width

    def predict(self, x: Array, arrays: Mapping[str, Array], inner: Array) -> Array:
        chosen = self._range(x.shape[1:])
        numbers = x[:, None, chosen.start : chosen.stop]
        waves = np.cos(math.tau * (numbers * arrays["frequencies"] + arrays["phases"]))
        mixed = np.einsum("rkc,wkc->rwc", waves, arrays["mixing"])
        y: Array = np.concatenate([x, mixed.reshape(-1, self.width * len(chosen))], axis=1)
        return y

    def forward(self, graph: Graph, node: Node, x: Tensor) -> tuple[Tensor, Backward]:
        learned = [parameter(graph, node.slot(name)) for name in _Waves._fields]
        arrays, chosen = _Waves(*(array.values for array in learned)), self._range(x.shape)
        columns = _Embedded(chosen.start - x.sparse_width, len(chosen), x.size - x.sparse_width)
        y = graph.tensor((columns.inputs + self.width * columns.number,))
        y = replace(y, shape=node.output_shape, sparse_width=x.sparse_width)
        cosines = graph.array((self.frequencies, graph.lanes), Space.PRIVATE)
        graph.add(_forward, x.data, columns, arrays, cosines, y.data)

        def backward(dy: Tensor) -> Tensor:
            dx, sums = graph.like(x), _Waves(*(gradient_sums(graph, array) for array in learned))
            parts = graph.array((self.width, graph.lanes), Space.PRIVATE)
            graph.add(_backward, dy.data, x.data, columns, arrays, sums, parts, dx.data)
            return dx

        return y, backward
