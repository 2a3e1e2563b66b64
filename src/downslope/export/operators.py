"""NumPy's functions, and the layers' windows, as ONNX operators."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from downslope._checks import Array
from downslope.export.symbols import TRANSLATIONS, Symbol, refuse
from downslope.layers.parts import window as windows

_UFUNCS = {
    np.add: "Add",
    np.subtract: "Sub",
    np.multiply: "Mul",
    np.divide: "Div",
    np.power: "Pow",
    np.matmul: "MatMul",
    np.maximum: "Max",
    np.minimum: "Min",
    np.negative: "Neg",
    np.absolute: "Abs",
    np.sign: "Sign",
    np.floor: "Floor",
    np.ceil: "Ceil",
    np.sqrt: "Sqrt",
    np.exp: "Exp",
    np.log: "Log",
    np.sin: "Sin",
    np.cos: "Cos",
    np.tanh: "Tanh",
    np.isnan: "IsNaN",
    np.equal: "Equal",
    np.less: "Less",
    np.less_equal: "LessOrEqual",
    np.greater: "Greater",
    np.greater_equal: "GreaterOrEqual",
    np.bitwise_and: "And",
    np.bitwise_or: "Or",
    np.invert: "Not",
}


def _examples(operands: Sequence[Any]) -> list[Any]:
    return [operand.example if isinstance(operand, Symbol) else operand for operand in operands]


def _as_type(operands: Sequence[Any], dtype: np.dtype[Any]) -> list[Any]:
    """ONNX needs operands of one type. Strings are left alone, since a cast could cut them."""
    if dtype.kind == "U":
        return list(operands)
    return [x.astype(dtype) if isinstance(x, Symbol) else np.asarray(x, dtype) for x in operands]


def _emit(operator: str, operands: Sequence[Any], example: Array, **attributes: Any) -> Symbol:
    symbol = next(operand for operand in operands if isinstance(operand, Symbol))
    return symbol.emit(operator, operands, example, **attributes)


def _ufunc(ufunc: Any, *operands: Any) -> Symbol:
    example = ufunc(*_examples(operands))
    dtype = np.result_type(*map(_typed, operands)) if example.dtype == bool else example.dtype
    return _emit(_UFUNCS[ufunc], _as_type(operands, dtype), example)


def _typed(operand: Any) -> Any:
    """What `np.result_type` needs, which would take a string for the name of a type."""
    if isinstance(operand, Symbol):
        return operand.dtype
    return str if type(operand) is str else operand


def _power(x: Any, exponent: Any) -> Symbol:
    is_root = isinstance(exponent, float) and exponent == 0.5
    return _ufunc(np.sqrt, x) if is_root else _ufunc(np.power, x, exponent)


def _where(condition: Any, *choices: Any) -> Symbol:
    example = np.where(*_examples([condition, *choices]))
    return _emit("Where", [condition, *_as_type(choices, example.dtype)], example)


def _clip(x: Any, low: Any, high: Any) -> Any:
    x = x if low is None else np.maximum(x, low)
    return x if high is None else np.minimum(x, high)


def _concatenate(parts: Sequence[Any], axis: int = 0) -> Any:
    if len(parts) == 1:
        return parts[0]
    example = np.concatenate(_examples(parts), axis)
    return _emit("Concat", _as_type(parts, example.dtype), example, axis=axis)


def _stack(parts: Sequence[Any], axis: int) -> Any:
    """Flat columns are joined and reshaped. An operator for each would make a file slow to open."""
    if axis != 1 or parts[0].ndim != 1:
        return np.concatenate([np.expand_dims(x, axis) for x in parts], axis)
    return flipped(rows_last(_concatenate(parts), len(parts)))


def _einsum(equation: str, *operands: Any, optimize: Any = False) -> Symbol:
    example = np.einsum(equation, *_examples(operands))
    return _emit("Einsum", _as_type(operands, example.dtype), example, equation=equation)


def _cumsum(x: Symbol, axis: int) -> Symbol:
    if axis % x.ndim == 0:
        refuse("a cumsum over the rows")
    return x.emit("CumSum", [x, np.int64(axis)], x.example)


def _remainder(a: Any, b: Any) -> Symbol:
    example = np.remainder(*_examples([a, b]))
    if example.dtype.kind == "f":  # ONNX's has the sign of `a` there, and NumPy's that of `b`.
        refuse("the remainder of a float")
    return _emit("Mod", _as_type([a, b], example.dtype), example)


def _full_like(x: Symbol, value: float, dtype: Any = None) -> Symbol:
    shape = x.emit("Shape", [x], x.example.shape)
    example = np.full_like(x.example, value, dtype)
    return x.emit("Expand", [np.array(value, example.dtype), shape], example)


_COMPOSED: dict[Any, Callable[..., Any]] = {
    np.power: _power,
    np.where: _where,
    np.concatenate: _concatenate,
    np.einsum: _einsum,
    np.full_like: _full_like,
    np.cumsum: _cumsum,
    np.remainder: _remainder,
    np.not_equal: lambda a, b: np.isnan(a) if a is b else ~(a == b),
    np.square: lambda x: x * x,
    np.expm1: lambda x: np.exp(x) - 1,
    np.log1p: lambda x: np.log(1 + x),
    np.logaddexp: lambda a, b: np.maximum(a, b) + np.log1p(np.exp(-abs(a - b))),
    np.copysign: lambda size, sign: np.where(sign < 0, -abs(size), abs(size)),
    np.clip: _clip,
    np.stack: _stack,
    np.expand_dims: lambda x, axis: x.reshape(-1, *np.expand_dims(x.example, axis).shape[1:]),
    np.reshape: Symbol.reshape,
    np.transpose: Symbol.transpose,
    np.sum: Symbol.sum,
    np.mean: Symbol.mean,
    np.max: Symbol.max,
    np.min: Symbol.min,
}
TRANSLATIONS.update({ufunc: functools.partial(_ufunc, ufunc) for ufunc in _UFUNCS} | _COMPOSED)


def take(table: Array, places: Symbol, label: str = "") -> Symbol:
    """`table[places]`. NumPy has no hook by which a symbol could trace that indexing."""
    example = table[np.zeros(places.example.shape, int)]
    return places.emit("Gather", [table, places], example, label=label)


def flipped(matrix: Any) -> Any:
    """Transposed, rows and all. Runtimes cancel two of these, even some operators apart."""
    return matrix.emit("Transpose", [matrix], matrix.example.T, perm=[1, 0])


def rows_last(x: Any, *sides: int) -> Any:
    """Reshape a value whose last axis is the rows."""
    return x.emit("Reshape", [x, [*sides, -1]], x.example.reshape(*sides, -1))


def _slid(operator: str, x: Symbol, window: Any, channels: int, *weights: Array) -> Symbol:
    """ONNX has the channels first. Runtimes cancel the transpositions between two layers."""
    down, across = window
    planes = x.emit(
        operator,
        [x.transpose(0, 3, 1, 2), *weights],
        np.zeros((1, channels, down.stops, across.stops), x.dtype),
        kernel_shape=[down.size, across.size],
        strides=[down.stride, across.stride],
        pads=[down.before, across.before, down.after, across.after],
    )
    return planes.transpose(0, 2, 3, 1)


@windows.correlate.register
def _correlate(x: Symbol, weights: Array, window: Any) -> Symbol:
    return _slid("Conv", x, window, weights.shape[-1], weights.transpose(3, 2, 0, 1))


@windows.largest.register
def _largest(x: Symbol, window: Any) -> Symbol:
    return _slid("MaxPool", x, window, x.shape[-1])


@windows.average.register
def _average(x: Symbol, window: Any) -> Symbol:
    return _slid("AveragePool", x, window, x.shape[-1])
