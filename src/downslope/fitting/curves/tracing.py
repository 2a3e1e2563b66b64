"""Record a model of plain arithmetic as a `Formula`, by calling it with symbols for parameters.

Whatever it computes from x alone is an ordinary array. Any use of a symbol that is not listed here
raises, and the model is then called on blocks of numbers instead.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from scipy.special import erf, erfc, expit

from downslope._checks import Array
from downslope._compiled.alignment import aligned_zeros
from downslope.fitting.kernels import formulas
from downslope.fitting.kernels.formulas import ARRAY, NUMBER, PARAMETER, SCALE, TILE, Formula

_MOST_OPERATIONS = 2000  # A model with more is a loop over points or steps of time.
_HIGHEST_POWER = 64  # that is taken by multiplying
_ERF_SLOPE = 2 / math.sqrt(math.pi)  # at 0

Operation = tuple[int, Any, int]  # its kind and operands; a number is its own first operand


class Tape:
    """Operations in their order, with the row of each. One that is repeated keeps its first row."""

    def __init__(self) -> None:
        self.rows: dict[Operation, int] = {}
        self.arrays: list[Array] = []

    def write(self, *operation: Any) -> "Symbol":
        return Symbol(self, self.rows.setdefault(operation, len(self.rows)))

    def apply(self, kind: int, first: Any, second: Any = None) -> "Symbol":
        left = self.row_of(first)
        return self.write(kind, left, left if second is None else self.row_of(second))

    def row_of(self, value: Any) -> int:
        if type(value) is Symbol and value.tape is self:
            return value.row
        if isinstance(value, float | int | np.integer | np.floating):
            return self.write(NUMBER, float(value), 0).row
        if type(value) is not np.ndarray:
            raise TypeError(f"a {type(value).__name__} cannot be traced")
        self.arrays.append(value.astype(np.float64, casting="safe"))
        return self.write(ARRAY, len(self.arrays) - 1, 0).row


class Symbol(NDArrayOperatorsMixin):
    """A value that depends on the parameters."""

    __slots__ = ("row", "tape")

    def __init__(self, tape: Tape, row: int) -> None:
        self.tape, self.row = tape, row

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, out: Any = None) -> Any:
        """`out` comes from `+=`, which goes on with whatever is returned."""
        if method != "__call__" or self.row > _MOST_OPERATIONS:
            return NotImplemented
        if ufunc in _KINDS:
            return self.tape.apply(_KINDS[ufunc], *operands)
        return _IN_OTHER_TERMS[ufunc](*operands)

    def __array_function__(self, function: Any, _: Any, operands: Any, options: Any) -> Any:
        return _IN_OTHER_TERMS[function](*operands, **options)

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError("a traced parameter has no value")

    __bool__ = __array__


def _scaled(first: Any, second: Any) -> Any:
    if isinstance(first, float) and (first == 1 or isinstance(second, float)):
        return second if first == 1 else first * second
    return (first if isinstance(first, Symbol) else second).tape.apply(SCALE, first, second)


def _where(condition: Any, first: Any, second: Any) -> Any:
    tape = next(each.tape for each in (condition, first, second) if isinstance(each, Symbol))
    return tape.apply(SCALE, condition, first) + tape.apply(SCALE, 1 - condition, second)


def _clip(a: Any, low: Any, high: Any) -> Any:
    a = a if low is None else np.maximum(a, low)
    return a if high is None else np.minimum(a, high)


def _power(base: Any, exponent: Any) -> Any:
    if isinstance(exponent, Symbol | np.ndarray) or exponent % 1 or abs(exponent) > _HIGHEST_POWER:
        return np.exp(_scaled(exponent, np.log(base)))
    if exponent < 0:
        return 1 / _power(base, -exponent)
    if exponent < 2:
        return base if exponent else 1.0
    even = _power(base * base, exponent // 2)
    return even * base if exponent % 2 else even


_KINDS = {
    np.add: formulas.ADD,
    np.subtract: formulas.SUBTRACT,
    np.multiply: formulas.MULTIPLY,
    np.divide: formulas.DIVIDE,
    np.less: formulas.LESS,
    np.exp: formulas.EXP,
    expit: formulas.EXPIT,
    np.log: formulas.LOG,
    np.sqrt: formulas.SQRT,
    np.sin: formulas.SIN,
    np.cos: formulas.COS,
    np.arctan: formulas.ARCTAN,
    erf: formulas.ERF,
    erfc: formulas.ERFC,
}
_IN_OTHER_TERMS: dict[Any, Callable[..., Any]] = {
    np.positive: lambda a: a,
    np.negative: lambda a: -1 * a,
    np.square: lambda a: a * a,
    np.power: _power,
    np.exp2: lambda a: np.exp(a * math.log(2)),
    np.log2: lambda a: np.log(a) / math.log(2),
    np.log10: lambda a: np.log(a) / math.log(10),
    np.expm1: lambda a: np.exp(a) - 1,
    np.log1p: lambda a: np.log(1 + a),
    np.tan: lambda a: np.sin(a) / np.cos(a),
    np.sinh: lambda a: (np.exp(a) - np.exp(-a)) / 2,
    np.cosh: lambda a: (np.exp(a) + np.exp(-a)) / 2,
    np.tanh: lambda a: 2 * expit(2 * a) - 1,
    np.greater: lambda a, b: np.less(b, a),
    np.less_equal: lambda a, b: 1 - np.less(b, a),
    np.greater_equal: lambda a, b: 1 - np.less(a, b),
    np.bitwise_and: lambda a, b: a * b,
    np.absolute: lambda a: a * (1 - 2 * (a < 0)),
    np.maximum: lambda a, b: _where(np.less(a, b), b, a),
    np.minimum: lambda a, b: _where(np.less(b, a), b, a),
    np.where: _where,
    np.clip: _clip,
}
# From the model's slope in an operation's result, its slope in each operand.
_BACKWARD: dict[int, tuple[Callable[..., Any], ...]] = {
    formulas.ADD: (lambda slope, *_: slope, lambda slope, *_: slope),
    formulas.SUBTRACT: (lambda slope, *_: slope, lambda slope, *_: -slope),
    formulas.MULTIPLY: (
        lambda slope, a, b, result: _scaled(slope, b),
        lambda slope, a, b, result: _scaled(slope, a),
    ),
    formulas.DIVIDE: (
        lambda slope, a, b, result: _scaled(slope, 1 / b),
        lambda slope, a, b, result: -_scaled(_scaled(slope, 1 / b), result),
    ),
    formulas.EXP: (lambda slope, a, b, result: _scaled(slope, result),),
    formulas.EXPIT: (lambda slope, a, b, result: _scaled(slope, result * (1 - result)),),
    formulas.LOG: (lambda slope, a, b, result: _scaled(slope, 1 / a),),
    formulas.SQRT: (lambda slope, a, b, result: _scaled(slope, 0.5 / result),),
    formulas.SIN: (lambda slope, a, b, result: _scaled(slope, np.cos(a)),),
    formulas.COS: (lambda slope, a, b, result: _scaled(-slope, np.sin(a)),),
    formulas.ARCTAN: (lambda slope, a, b, result: _scaled(slope, 1 / (1 + a * a)),),
    formulas.ERF: (lambda slope, a, b, result: _scaled(slope, _ERF_SLOPE * np.exp(-a * a)),),
    formulas.ERFC: (lambda slope, a, b, result: _scaled(slope, -_ERF_SLOPE * np.exp(-a * a)),),
}
_BACKWARD[SCALE] = _BACKWARD[formulas.MULTIPLY]


def trace(
    f: Callable[..., Any], x: Any, count: int, free: Array, shape: tuple[int, int]
) -> Formula:
    """`f` takes `count` parameters. Its arrays must broadcast to this `shape`: curves × points."""
    tape = Tape()
    result = tape.row_of(f(x, *(tape.write(PARAMETER, at, 0) for at in range(count))))
    code, outputs, numbers = _with_slopes(tuple(tape.rows), result, tuple(free.tolist()))
    arrays = np.empty((shape[0], len(tape.arrays), shape[1]))
    for at, array in enumerate(tape.arrays):
        arrays[:, at] = array
    tile = aligned_zeros(len(code) * TILE, arrays.dtype).reshape(-1, TILE)
    return Formula(code, outputs, numbers, arrays, tile)


@functools.lru_cache(maxsize=64)
def _with_slopes(
    operations: tuple[Operation, ...], result: int, free: tuple[int, ...]
) -> tuple[Array, Array, Array]:
    """Backpropagate. The parameters are the first operations."""
    tape = Tape()
    symbols = [tape.write(*operation) for operation in operations]
    slopes: dict[int, Any] = {result: 1.0}
    for row in range(result, -1, -1):
        kind, *operands = operations[row]
        rules = _BACKWARD.get(kind, ()) if row in slopes else ()
        for operand, rule in zip(operands, rules, strict=False):
            if operations[operand][0] not in (NUMBER, ARRAY, formulas.LESS):
                slope = rule(slopes[row], *(symbols[at] for at in operands), symbols[row])
                slopes[operand] = slopes[operand] + slope if operand in slopes else slope
    outputs = [result, *(tape.row_of(slopes.get(at, 0.0)) for at in free)]
    code, numbers = np.zeros((len(tape.rows), 4), np.int64), np.zeros(len(tape.rows))
    for row, (kind, left, right) in enumerate(tape.rows):
        if kind == NUMBER:
            numbers[row], left = left, row
        mask = -(kind == ARRAY) if kind <= ARRAY else code[left, 3] | code[right, 3]
        code[row] = kind, left, right, mask
    return code, np.array(outputs), numbers


UNTRACED = Formula(
    np.zeros((0, 4), np.int64),
    np.zeros(0, np.int64),
    np.zeros(0),
    np.zeros((0, 0, 0)),
    np.zeros((0, TILE)),
)
