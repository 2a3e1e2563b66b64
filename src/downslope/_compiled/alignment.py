"""Where an array lies in memory, and arrays in which no vector straddles two cache lines."""

import ctypes
from typing import Any

import numpy as np

from downslope._checks import Array
from downslope._compiled.prefetch import CACHE_LINE


class ArrayHeader(ctypes.Structure):
    """How NumPy's `PyArrayObject` begins. Reading it takes a tenth of the time of asking NumPy."""

    _fields_ = (
        ("python_object", ctypes.c_byte * object.__basicsize__),
        ("data", ctypes.c_size_t),
        ("dimensions", ctypes.c_int),
        ("shape", ctypes.c_size_t),
        ("strides", ctypes.c_size_t),
    )


def address_of(array: Array) -> int:
    address: int = ArrayHeader.from_address(id(array)).data
    return address


def aligned_zeros(count: int, dtype: np.dtype[Any]) -> Array:
    """Zeros that start on a cache line, with room after them for a vector that reaches past."""
    memory = np.zeros(count + 2 * CACHE_LINE // dtype.itemsize, dtype)
    start = -address_of(memory) % CACHE_LINE // dtype.itemsize
    return memory[start : start + count]
