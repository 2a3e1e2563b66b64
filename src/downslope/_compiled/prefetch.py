"""Ask for memory ahead of its use. These take plain addresses, since a prefetch never faults."""

from typing import Any

from downslope._compiled.deferred import cgutils, ir, types
from downslope._compiled.lanes import call_llvm
from downslope._compiled.policy import instruction

CACHE_LINE = 64


def emit_prefetch(builder: Any, address: Any) -> None:
    to_read, into_second_level, as_data = map(cgutils.int32_t, (0, 2, 1))
    operands = [builder.inttoptr(address, cgutils.voidptr_t), to_read, into_second_level, as_data]
    call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), operands)


@instruction
def prefetch(typing: Any, address: Any) -> Any:
    return types.void(types.intp), lambda _, builder, __, values: emit_prefetch(builder, values[0])


@instruction
def start_of(typing: Any, array: Any) -> Any:
    """The address of an array's first element."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.ptrtoint(
            context.make_array(array)(context, builder, values[0]).data, cgutils.intp_t
        )

    return types.intp(array), emit
