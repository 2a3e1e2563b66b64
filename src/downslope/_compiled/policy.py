"""How kernels are compiled and cached."""

import functools
import hashlib
import pickle
from collections.abc import Callable
from pathlib import Path
from types import FunctionType
from typing import Any, ParamSpec, TypeVar

import numba
import numpy as np
from numba import types
from numba.extending import intrinsic, register_jitable

Function = Callable[..., Any]
_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

_KERNEL_SOURCES = (
    "_compiled/*.py",
    "losses/*.py",
    "engine/**/*.py",
    "layers/**/*.py",
    "descent/rules/*.py",
)

# No fastmath: it deletes NaN checks. No runtime (`_nrt`): kernels then cannot allocate, and threads
# do not fight over the reference counts of the arrays that they share.
_OPTIONS = {"error_model": "numpy", "_nrt": False}


@functools.cache
def _source_digest() -> str:
    package = Path(__file__).parents[1]
    digest = hashlib.sha256()
    for pattern in _KERNEL_SOURCES:
        for path in sorted(package.glob(pattern)):
            digest.update(path.read_bytes())
    return digest.hexdigest()[:12]


def kernel(function: Function, signature: Any, variant: str, *, for_python: bool = True) -> Any:
    """Compile `function` for one signature, or load it from the disk cache.

    `variant` must name everything else that the code depends on, such as the dtype and the
    formula. Numba's cache sees only the kernel's own file, so the name also carries a digest of
    all kernel sources. Each variant has its own cache file, which keeps processes that compile at
    the same time from mixing up their entries. `function` may close over strings and numbers
    only, or it misses the cache: pick formulas by name, with `lanewise_from`. A kernel that is not
    `for_python` compiles sooner, and only other kernels may call it.
    """
    own = FunctionType(function.__code__, function.__globals__, closure=function.__closure__)
    checks = "_checked" if numba.config.BOUNDSCHECK else ""
    own.__qualname__ = f"{function.__name__}_{variant}{checks}_{_source_digest()}"
    options = {
        "nogil": True,
        "no_cfunc_wrapper": True,
        "no_cpython_wrapper": not for_python,
        **_OPTIONS,
    }
    try:
        return numba.njit(signature, cache=True, **options)(own)
    except (RuntimeError, OSError, EOFError, pickle.UnpicklingError):
        # No cache folder can be written, the disk is full, or a crash cut a cache file short.
        return numba.njit(signature, **options)(own)


def part(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Mark a plain function as callable from kernels; it is compiled into each caller."""
    register_jitable(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)(function)
    return function


def instruction(definition: Function) -> Function:
    """Define an operation that emits LLVM instructions in place (a Numba intrinsic)."""
    operation: Function = intrinsic(prefer_literal=True)(definition)
    return operation


def array_type(dtype: Any, dimensions: int = 1, *, writable: bool = True) -> Any:
    """The type of an array argument.

    A read-only type accepts writable arrays too, and matrices may have any row stride, so one
    compilation serves every caller. The last axis must be contiguous.
    """
    layout = "C" if dimensions == 1 else "A"
    return types.Array(numba.from_dtype(np.dtype(dtype)), dimensions, layout, readonly=not writable)


@functools.cache
def unchecked(compiled: Any) -> Function:
    """A kernel's entry from Python, without Numba's dispatch on the arguments' types.

    Dispatch cannot convert the arrays inside named tuples, and costs microseconds for large ones.
    """
    (result,) = compiled.overloads.values()
    entry: Function = result.entry_point
    return entry
