"""Ask for memory ahead of its use. These take plain addresses, since a prefetch never faults."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from downslope._compiled.lanes import call_llvm
from downslope._compiled.policy import Function, instruction

CACHE_LINE = 64


def emit_prefetch(builder: Any, address: Any, *, writing: bool = False) -> None:
    flags = [cgutils.int32_t(flag) for flag in (int(writing), 3 if writing else 2, 1)]
    pointer = builder.inttoptr(address, cgutils.voidptr_t)
    call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), [pointer, *flags])


def _prefetcher(writing: bool) -> Function:
    def define(typing: Any, address: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
            emit_prefetch(builder, values[0], writing=writing)

        return types.void(types.intp), emit

    return instruction(define)


prefetch, prefetch_to_write = _prefetcher(False), _prefetcher(True)


@instruction
def start_of(typing: Any, array: Any) -> Any:
    """The address of an array's first element."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.ptrtoint(
            context.make_array(array)(context, builder, values[0]).data, cgutils.intp_t
        )

    return types.intp(array), emit
