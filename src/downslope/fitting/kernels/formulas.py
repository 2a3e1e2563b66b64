"""Evaluate a list of arithmetic operations at a curve's points, a cache-sized tile at a time.

NumPy writes every intermediate array to memory, and holds Python's lock between operations.
"""

import math
from typing import NamedTuple

from downslope._checks import Array
from downslope._compiled.elementary import exp, log, sigmoid, sine_and_cosine
from downslope._compiled.lanes import where
from downslope._compiled.policy import part
from downslope._compiled.tracing import lanewise_from
from downslope._compiled.vectors import filled, lanes_of, load, load_first, store, store_first

PARAMETER, NUMBER, ARRAY = range(3)  # These read a value.
# `SCALE` is a product in which 0 × ∞ is 0: where a sigmoid's exponential overflows, its slope is
# still 0. `LESS` gives 1 or 0.
ADD, SUBTRACT, MULTIPLY, SCALE, DIVIDE, LESS, EXP, EXPIT, LOG, SQRT, SIN, COS = range(3, 15)
ARCTAN, ERF, ERFC = range(15, 18)  # These have no vector form.
TILE = 104  # points; the values of a typical formula then stay in the first cache

_apply = lanewise_from(
    {
        "add": lambda a, b: a + b,
        "subtract": lambda a, b: a - b,
        "multiply": lambda a, b: a * b,
        "scale": lambda a, b: where((a == 0) | (b == 0), 0.0, a * b),
        "divide": lambda a, b: a / b,
        "less": lambda a, b: where(a < b, a.like(1), 0.0),
        "exp": lambda a, _: exp(a),
        "expit": lambda a, _: sigmoid(a),
        "log": lambda a, _: log(a),
        "sqrt": lambda a, _: a**0.5,
        "sin": lambda a, _: sine_and_cosine(a * (1 / math.tau))[0],
        "cos": lambda a, _: sine_and_cosine(a * (1 / math.tau))[1],
    }
)


class Formula(NamedTuple):
    """A model and its derivatives. Each operation writes its own row of `tile`."""

    # A row for each operation: its kind, its two operands, and a mask for positions in its row.
    # That is 0 if it is the same at all points, so that only one vector of it is computed.
    code: Array
    outputs: Array  # the operations that give the model, and its slope in each free parameter
    numbers: Array
    arrays: Array  # each with a row for every curve, or one row for all
    tile: Array


@part
def evaluate(formula: Formula, parameters: Array, curve: int, out: Array) -> None:
    """Write a row of `out` for each of the formula's outputs."""
    code, tile, lanes = formula.code, formula.tile, lanes_of(out)
    arrays = formula.arrays[min(curve, len(formula.arrays) - 1)]
    for first in range(0, out.shape[1], TILE):
        count = min(TILE, out.shape[1] - first)
        for row in range(len(code)):
            kind, operand = code[row, 0], code[row, 1]
            if kind == ARRAY:
                for at in range(0, count, lanes):
                    store(
                        tile, (row, at), load_first(arrays, (operand, first + at), count - at, 1.0)
                    )
            elif kind < ARRAY:
                number = parameters[operand] if kind == PARAMETER else formula.numbers[operand]
                store(tile, (row, 0), filled(tile, number))
            elif kind < ARCTAN:
                _operate(code, row, tile, count if code[row, 3] else 1)
            else:
                for at in range(count if code[row, 3] else lanes):
                    tile[row, at] = _special(kind, tile[operand, at])
        for place, row in enumerate(formula.outputs):
            for at in range(0, count, lanes):
                store_first(
                    out, (place, first + at), load(tile, (row, at & code[row, 3])), count - at
                )


@part
def _operate(code: Array, row: int, tile: Array, count: int) -> None:
    """Choosing costs more than a sum or a product, so each of those gets a loop of its own."""
    kind = code[row, 0]
    if kind == SCALE:
        _loop(SCALE, code, row, tile, count)
    elif kind == MULTIPLY:
        _loop(MULTIPLY, code, row, tile, count)
    elif kind == ADD:
        _loop(ADD, code, row, tile, count)
    elif kind == SUBTRACT:
        _loop(SUBTRACT, code, row, tile, count)
    else:
        _loop(kind, code, row, tile, count)


@part
def _loop(kind: int, code: Array, row: int, tile: Array, count: int) -> None:
    left, right = code[row, 1], code[row, 2]
    left_mask, right_mask = code[left, 3], code[right, 3]
    for at in range(0, count, lanes_of(tile)):
        a, b = load(tile, (left, at & left_mask)), load(tile, (right, at & right_mask))
        if kind == SCALE:
            value = _apply("scale", a, b)
        elif kind == MULTIPLY:
            value = _apply("multiply", a, b)
        elif kind == ADD:
            value = _apply("add", a, b)
        elif kind == SUBTRACT:
            value = _apply("subtract", a, b)
        elif kind == DIVIDE:
            value = _apply("divide", a, b)
        elif kind == EXP:
            value = _apply("exp", a, b)
        elif kind == LESS:
            value = _apply("less", a, b)
        elif kind == EXPIT:
            value = _apply("expit", a, b)
        elif kind == LOG:
            value = _apply("log", a, b)
        elif kind == SQRT:
            value = _apply("sqrt", a, b)
        elif kind == SIN:
            value = _apply("sin", a, b)
        else:
            value = _apply("cos", a, b)
        store(tile, (row, at), value)


@part
def _special(kind: int, a: float) -> float:
    return math.atan(a) if kind == ARCTAN else math.erf(a) if kind == ERF else math.erfc(a)
