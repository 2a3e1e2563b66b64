"""Activation functions, each beside its derivative, and the kernel that applies one to a layer."""

import functools
import math
from typing import Any

from numba import types

from downslope._checks import Array
from downslope._compiled.elementary import exp, expm1
from downslope._compiled.lanes import Lanes, copysign, maximum, minimum, where
from downslope._compiled.policy import array_type, kernel
from downslope._compiled.tracing import lanewise, lanewise_from
from downslope._compiled.vectors import lane_numbers, lanes_of, load, store

Pair = tuple[Lanes, Lanes]

# Beyond this every activation is flat to within 1e-17, and going on would only breed the
# subnormal numbers that slow some processors down a hundredfold.
_FLAT = 40.0
_SELU_SCALE, _SELU_ALPHA = 1.0507009873554805, 1.6732632423543772
MASK_STARTS = 1 << 13  # different dropout masks for each layer


def identity(z: Lanes) -> Pair:
    return z, z.like(1)


def relu(z: Lanes) -> Pair:
    return maximum(z, 0.0), where(z > 0, z.like(1), 0.0)


def sigmoid(z: Lanes) -> Pair:
    odds = exp(maximum(-abs(z), -_FLAT))
    larger = 1 / (1 + odds)
    smaller = odds * larger
    return where(z < 0, smaller, larger), smaller * larger


def tanh(z: Lanes) -> Pair:
    drop = expm1(maximum(-2 * abs(z), -_FLAT))
    value = copysign(drop / (2 + drop), z)
    return value, 1 - value * value


def selu(z: Lanes) -> Pair:
    height = _SELU_SCALE * _SELU_ALPHA
    below = height * expm1(maximum(-abs(z), -_FLAT))
    return where(z > 0, _SELU_SCALE * z, below), where(z > 0, _SELU_SCALE, below + height)


def silu(z: Lanes) -> Pair:
    gate, gate_slope = sigmoid(z)
    bounded = maximum(z, -_FLAT)
    return bounded * gate, gate + minimum(bounded, _FLAT) * gate_slope


def gelu(z: Lanes) -> Pair:
    """The usual tanh form, written with 1 + tanh(u) = 2σ(2u)."""
    linear = 2 * math.sqrt(2 / math.pi)
    cubic, bounded = 0.044715 * linear, maximum(z, -10.0)
    x = minimum(bounded, 10.0)
    gate, gate_slope = sigmoid(x * (linear + cubic * x * x))
    return bounded * gate, gate + x * gate_slope * (linear + 3 * cubic * x * x)


def mish(z: Lanes) -> Pair:
    """z · tanh(softplus(z)), which is a ratio of polynomials in eᶻ."""
    bounded = maximum(z, -_FLAT)
    x = minimum(bounded, _FLAT / 2)
    e = exp(x)
    grown = e * (e + 2)
    inverse = 1 / (grown + 2)
    gate = grown * inverse
    return bounded * gate, gate + (4 * x * inverse) * ((grown - e) * inverse)


ACTIVATIONS = {f.__name__: f for f in (relu, sigmoid, tanh, selu, silu, gelu, mish, identity)}

_activation = lanewise_from(ACTIVATIONS)
_masked = lanewise(lambda value, slope, mask: (value * mask, slope * mask))
_trimmed = lanewise(lambda x, lane, count: where(lane < count, x, 0.0))


@functools.cache
def activation_kernel(name: str, dtype: Any, keeps: str) -> Any:
    """Activate rows in place. Beside them it `keeps` "slopes", "inputs" or "nothing".

    Dropout multiplies each row by a stretch of `masks` picked by a hash of `key` and the row, so
    it does not matter which thread takes the row.
    """

    def activate(
        signals: Array, at: tuple[int, int, int], shape: tuple[int, int], masks: Array, key: int
    ) -> float:
        (start, kept_start, stride), (rows, width) = at, shape
        lane, lanes = lane_numbers(signals), lanes_of(signals)
        for row in range(rows):
            mixed = (key + row) * -0x61C8864680B583EB
            mixed = (mixed ^ (mixed >> 32)) * -0x40A7B892E31B1A47
            mask_start = (mixed >> 40) & (MASK_STARTS - 1)
            for column in range(0, width, lanes):
                offset = row * stride + column
                z = load(signals, start + offset)
                value, slope = _activation(name, z)
                if keeps_slopes and len(masks):
                    value, slope = _masked(value, slope, load(masks, mask_start + column))
                if column + lanes > width:
                    value = _trimmed(value, lane, width - column)
                    slope = _trimmed(slope, lane, width - column)
                store(signals, start + offset, value)
                if keeps_anything:
                    store(signals, kept_start + offset, slope if keeps_slopes else z)
            signals[start + row * stride + width] = 1  # The next layer's bias is one more weight.
        return 0.0

    keeps_slopes, keeps_anything = keeps == "slopes", keeps != "nothing"
    flat, two, three = array_type(dtype), *(types.UniTuple(types.int64, n) for n in (2, 3))
    signature = types.float64(flat, three, two, flat, types.int64)
    return kernel(activate, signature, f"{name}_{dtype}_{keeps}")
