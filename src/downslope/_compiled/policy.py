"""How kernels are compiled, cached and called from one another."""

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
from numba.core import cgutils
from numba.extending import intrinsic, register_jitable

Function = Callable[..., Any]
_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

_KERNEL_SOURCES = ("_compiled/*.py", "losses/*.py", "network/engine/*.py", "descent/rules/*.py")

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


def kernel(function: Function, signature: Any, variant: str) -> Any:
    """Compile `function` for one signature, or load it from the disk cache.

    `variant` must name everything else that the code depends on, such as the dtype and the
    formula. Numba's cache sees only the kernel's own file, so the name also carries a digest of
    all kernel sources. Each variant has its own cache file, which keeps processes that compile at
    the same time from mixing up their entries. `function` may close over strings and numbers
    only, or it misses the cache: pick formulas by name, with `lanewise_from`.
    """
    own = FunctionType(function.__code__, function.__globals__, closure=function.__closure__)
    checks = "_checked" if numba.config.BOUNDSCHECK else ""
    own.__qualname__ = f"{function.__name__}_{variant}{checks}_{_source_digest()}"
    options = {"nogil": True, "no_cfunc_wrapper": True, **_OPTIONS}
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
def address(compiled: Any) -> int:
    """Where the machine code of a kernel starts, for `call`. This cache keeps it alive."""
    (result,) = compiled.overloads.values()
    return int(result.library.get_pointer_to_function(result.fndesc.llvm_func_name))


@functools.cache
def unchecked(compiled: Any) -> Function:
    """A kernel's entry from Python, without Numba's dispatch on the arguments' types.

    Dispatch cannot convert the arrays inside named tuples, and costs microseconds for large ones.
    """
    (result,) = compiled.overloads.values()
    entry: Function = result.entry_point
    return entry


@instruction
def call(typing: Any, location: Any, arguments: Any) -> Any:
    """Call the kernel at an `address` with a tuple of arguments, and return its float64.

    So each loss, activation and rule is compiled alone, once, and only if it is used. Nothing
    converts the arguments: their dtypes and dimensions must be those of the kernel's signature.
    """

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        convention, kinds = context.call_conv, list(signature.args[1])
        pointer_type = convention.get_function_type(types.float64, kinds).as_pointer()
        status, result = convention.call_function(
            builder,
            builder.inttoptr(values[0], pointer_type),
            types.float64,
            kinds,
            cgutils.unpack_tuple(builder, values[1]),
        )
        with cgutils.if_unlikely(builder, status.is_error):
            convention.return_status_propagate(builder, status)
        return result

    return types.float64(types.int64, types.Tuple([types.unliteral(a) for a in arguments])), emit
