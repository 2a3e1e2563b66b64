"""How kernels, and the functions and instructions within them, are declared and compiled."""

import functools
import threading
from collections.abc import Callable
from types import FunctionType
from typing import Any, ParamSpec, TypeVar, cast

import numpy as np

from downslope._compiled.deferred import native, numba, types

Function = Callable[..., Any]
_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

# No fastmath: it deletes NaN checks. No runtime (`_nrt`): kernels then cannot allocate, and threads
# do not fight over the reference counts of the arrays that they share.
_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}

_new_parts: list[Function] = []  # that Numba has not been told of
_telling = threading.Lock()


def kernel(function: Function, signature: Any, variant: str, *, for_python: bool = True) -> Any:
    """Compile `function` for one signature, or load it from the disk cache.

    `variant` must name everything else that the code depends on, such as the dtype and all that the
    function closes over. A kernel that is not `for_python` compiles sooner, and only other kernels
    may call it.
    """
    from numba.extending import register_jitable

    from downslope._compiled.cache import KernelCache

    with _telling:
        while _new_parts:
            declare = register_jitable(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)
            declare(_new_parts.pop())
    name = f"{function.__module__}.{function.__qualname__} {variant} {native.VECTOR_BYTES}"
    # Symbols are named after the function, and those of two variants must not clash.
    own = FunctionType(function.__code__, function.__globals__, closure=function.__closure__)
    own.__qualname__ = f"{function.__name__}_{variant}"
    dispatcher = numba.njit(nogil=True, no_cpython_wrapper=not for_python, **_OPTIONS)(own)
    dispatcher._cache = KernelCache(name)
    dispatcher.compile(signature)
    dispatcher.disable_compile()
    return dispatcher


def part(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Mark a plain function as callable from kernels; it is compiled into each caller."""
    _new_parts.append(function)
    return function


class _Instruction:
    def __init__(self, definition: Function) -> None:
        self._definition = definition

    @functools.cached_property
    def _numba_type_(self) -> Any:
        """Numba asks for this when it meets the instruction in a kernel."""
        from numba.core.registry import cpu_target
        from numba.extending import intrinsic

        self._intrinsic = intrinsic(prefer_literal=True)(self._definition)
        cpu_target.typing_context.refresh()
        return cpu_target.typing_context.resolve_value_type(self._intrinsic)


def instruction(definition: Function) -> Function:
    """Define an operation that emits LLVM instructions in place (a Numba intrinsic)."""
    return cast(Function, _Instruction(definition))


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
