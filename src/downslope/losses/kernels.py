"""Compile loss kernels on demand, and run them over batches of any size and layout."""

import functools
import itertools
from typing import Any, NamedTuple, Self

import numpy as np

from downslope._checks import Array
from downslope._compiled.policy import kernel
from downslope._compiled.threads import map_in_threads, thread_count
from downslope.losses.loops import element_loop, picking_loop, signature
from downslope.losses.softmax_loop import SHORT_ROW, softmax_loop

SOFTMAX_FORMULAS = ("softmax_cross_entropy", "softmax_divergence")

_ON_ONE_THREAD = 1 << 18  # elements; fewer do not repay waking another
_SMALLEST_BLOCK = 1 << 16
_LARGEST_BLOCK = 1 << 20  # large enough that two threads seldom touch the same new huge page


class Variant(NamedTuple):
    """What a kernel is specialised for."""

    formula: str
    dtype: np.dtype[Any]
    given: str  # how the target comes: "rows", "labels" or "none"
    plain: bool  # a cross-entropy on labels, with no smoothing and no class weights
    varying_option: bool
    long_rows: bool  # of a softmax

    @classmethod
    def of_link(cls, formula: str, dtype: np.dtype[Any], columns: int) -> Self:
        return cls(formula, dtype, "none", False, False, has_long_rows(formula, columns))


def has_long_rows(formula: str, columns: int) -> bool:
    return formula in SOFTMAX_FORMULAS and columns > SHORT_ROW


class Operands(NamedTuple):
    """The arguments of a kernel, as described in `loops.py`."""

    predicted: Array
    target: Array
    labels: Array
    weights: Array
    factors: Array
    first_option: Array
    settings: Array
    scale: float
    losses: Array
    gradient: Array


@functools.cache
def compiled(variant: Variant) -> Any:
    formula, dtype, given, plain, varying_option, long_rows = variant
    if formula in SOFTMAX_FORMULAS:
        loop = softmax_loop(given, plain, formula == "softmax_divergence", long_rows)
    elif plain:
        loop = picking_loop()
    else:
        loop = element_loop(formula, given, varying_option)
    return kernel(loop, signature(dtype), "_".join(map(str, variant)))


@functools.cache
def absent(dtype: Any) -> Array:
    """The matrix that stands for an argument that is not given."""
    return np.empty((0, 0), dtype)


NO_LABELS = np.empty(0, np.int64)
NO_WEIGHTS = np.empty(0)


def _readable(matrix: Array, dtype: np.dtype[Any]) -> Array:
    if matrix.dtype == dtype and matrix.strides[1] == dtype.itemsize and matrix.flags.aligned:
        return matrix
    return np.array(matrix, dtype, order="C")


def run(variant: Variant, operands: Operands) -> float:
    """Run a kernel. Large inputs go in blocks, each converted while it is in the cache."""
    function, dtype = compiled(variant), variant.dtype
    y, t, labels, weights, factors, option, settings, scale, losses, gradient = operands
    if y.size <= _ON_ONE_THREAD:
        y, t = _readable(y, dtype), _readable(t, dtype) if len(t) else t
        factors = _readable(factors, dtype) if len(factors) else factors
        option = _readable(option, dtype) if len(option) else option
        return float(
            function(y, t, labels, weights, factors, option, settings, scale, losses, gradient)
        )

    def run_block(block: tuple[slice, slice]) -> float:
        inputs = [_readable(matrix[block], dtype) for matrix in (y, t, factors, option)]
        by_row = labels[block[0]], weights[block[0]]
        results = losses[block], gradient[block]
        return float(function(*inputs[:2], *by_row, *inputs[2:], settings, scale, *results))

    # Blocks depend on the shape alone, so the sum has the same bits on any number of threads.
    size = min(max(y.size // 8, _SMALLEST_BLOCK), _LARGEST_BLOCK)
    rows, columns = y.shape
    by_element = variant.formula not in SOFTMAX_FORMULAS and losses.shape[1] != 1
    if rows == 1 and by_element and variant.given != "labels":
        edges = np.linspace(0, columns, columns // size + 1).astype(int).tolist()
        blocks = [(slice(None), slice(*pair)) for pair in itertools.pairwise(edges)]
    else:
        step = max(1, size // columns)
        blocks = [(slice(row, row + step), slice(None)) for row in range(0, rows, step)]
    return sum(map_in_threads(run_block, blocks, thread_count()))
