"""Activation functions, each beside its derivative."""

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import cast

from downslope._checks import Array, one_of
from downslope._compiled.elementary import moderate_exp, moderate_expm1
from downslope._compiled.lanes import Lanes, constant, copysign, maximum, minimum, where
from downslope._compiled.tracing import lanewise
from downslope._compiled.vectors import lanes_of, load, store
from downslope.engine.buffers import Tensor
from downslope.engine.graph import Graph
from downslope.engine.kernels.elementwise import through_slope
from downslope.engine.layer import Backward, Layer, Node
from downslope.engine.operations import Operation, operation_for
from downslope.layers.max_pool import MaxPool

Pair = tuple[Lanes, Callable[[], Lanes]]  # the value, and what gives the slope if it is wanted

# Beyond this every activation is flat to within 1e-17, and going on would only breed the
# subnormal numbers that slow some processors down a hundredfold.
_FLAT = 40.0
_SELU_SCALE, _SELU_ALPHA = 1.0507009873554805, 1.6732632423543772


def identity(z: Lanes) -> Pair:
    return z, lambda: constant(z, 1)


def relu(z: Lanes) -> Pair:
    return maximum(z, 0.0), lambda: where(z > 0, constant(z, 1), 0.0)


def _logistic(x: Lanes) -> Pair:
    """The sigmoid, for x within ±_FLAT."""
    odds = moderate_exp(-x)
    value = 1 / (1 + odds)
    return value, lambda: odds * value * value


def sigmoid(z: Lanes) -> Pair:
    return _logistic(minimum(maximum(z, -_FLAT), _FLAT))


def tanh(z: Lanes) -> Pair:
    drop = moderate_expm1(maximum(-2 * abs(z), -_FLAT))
    value = copysign(drop / (2 + drop), z)
    return value, lambda: 1 - value * value


def selu(z: Lanes) -> Pair:
    height = _SELU_SCALE * _SELU_ALPHA
    below = height * moderate_expm1(maximum(-abs(z), -_FLAT))
    return where(z > 0, _SELU_SCALE * z, below), lambda: where(z > 0, _SELU_SCALE, below + height)


def silu(z: Lanes) -> Pair:
    bounded = maximum(z, -_FLAT)
    x = minimum(bounded, _FLAT)
    gate, gate_slope = _logistic(x)
    return bounded * gate, lambda: gate + x * gate_slope()


def gelu(z: Lanes) -> Pair:
    """The usual tanh form, written with 1 + tanh(u) = 2σ(2u)."""
    linear = 2 * math.sqrt(2 / math.pi)
    cubic, bounded = 0.044715 * linear, maximum(z, -10.0)
    x = minimum(bounded, 10.0)
    gate, gate_slope = sigmoid(x * (linear + cubic * x * x))
    return bounded * gate, lambda: gate + x * gate_slope() * (linear + 3 * cubic * x * x)


def mish(z: Lanes) -> Pair:
    """z · tanh(softplus(z)), which is a ratio of polynomials in eᶻ."""
    bounded = maximum(z, -_FLAT)
    x = minimum(bounded, _FLAT / 2)
    e = moderate_exp(x)
    grown = e * (e + 2)
    inverse = 1 / (grown + 2)
    gate = grown * inverse
    return bounded * gate, lambda: gate + (4 * x * inverse) * ((grown - e) * inverse)


ACTIVATIONS = {f.__name__: f for f in (relu, sigmoid, tanh, selu, silu, gelu, mish, identity)}
_NEVER_FALLING = ("relu", "sigmoid", "tanh", "selu", "identity")

# The variance of the weights before an activation, times their inputs, that keeps outputs at one
# size: 2 where half of the units are off (He), 1 where the slope around zero is 1 (LeCun). The
# sigmoid's slope of ¼ would ask for 16, but its mean of ½ then saturates the next layer.
_GAIN = {"relu": 2, "silu": 2, "gelu": 2, "mish": 2, "sigmoid": 4}


@functools.cache
def _forward(name: str, keeps_slope: bool) -> Operation:
    @lanewise
    def formula(z: Lanes) -> tuple[Lanes, Lanes]:
        value, slope = ACTIVATIONS[name](z)
        return value, slope()

    @operation_for(f"{name}_{keeps_slope}")
    def activate(x: Array, y: Array, slopes: Array) -> None:
        for row in range(len(x)):
            for column in range(0, x.shape[1], lanes_of(x)):
                value, slope = formula(load(x, (row, column)))
                store(y, (row, column), value)
                if keeps_slope:
                    store(slopes, (row, column), slope)

    return activate


@dataclass(frozen=True)
class Activation(Layer):
    """One of "relu", "sigmoid", "tanh", "selu", "silu", "gelu", "mish" and "identity"."""

    name: str

    def __post_init__(self) -> None:
        one_of(self.name, "activation", ACTIVATIONS)

    @property
    def gain(self) -> float:
        return _GAIN.get(self.name, 1)

    def commutes_with(self, following: Layer) -> bool:
        return self.name in _NEVER_FALLING and isinstance(following, MaxPool)

    def predict(self, x: Array, arrays: Mapping[str, Array], inner: Array) -> Array:
        return cast(Array, ACTIVATIONS[self.name](cast(Lanes, x))[0])

    def forward(self, graph: Graph, node: Node, x: Tensor) -> tuple[Tensor, Backward]:
        if self.name == "identity":
            return x, lambda dy: dy
        y = replace(graph.in_place_of(x), slope=graph.like(x).data if x.needs_gradient else None)
        graph.add(_forward(self.name, x.needs_gradient), x.data, y.data, y.slope or y.data)
        return y, functools.partial(through_slope, graph, y)
