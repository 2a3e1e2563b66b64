"""Ask for memory ahead of its use. These take plain addresses, since a prefetch never faults."""

from typing import Any

from downslope._compiled.deferred import cgutils, ir, types
from downslope._compiled.lanes import call_llvm
from downslope._compiled.policy import instruction
from downslope._compiled.vectors import Memory

CACHE_LINE = 64

# A stack of addresses to ask for, a few at a time, is an array. It starts with its height, and with
# how many to take at once. Each address stands for a piece of memory.
HEIGHT, PACE, BOTTOM = range(3)
PIECE_BYTES = 4 * CACHE_LINE


def _emit_prefetch(builder: Any, address: Any) -> None:
    to_read, into_second_level, as_data = map(cgutils.int32_t, (0, 2, 1))
    operands = [builder.inttoptr(address, cgutils.voidptr_t), to_read, into_second_level, as_data]
    call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), operands)


def emit_next_prefetches(stack: Memory) -> None:
    """Take the next few pieces off a stack."""
    builder, number = stack.builder, cgutils.intp_t
    height_at, pace_at = (stack.pointer([number(i)], number(1)) for i in (HEIGHT, PACE))
    height, pace = builder.load(height_at), builder.load(pace_at)
    with cgutils.if_unlikely(builder, builder.icmp_signed(">", height, number(0))):
        count = builder.select(builder.icmp_signed("<", height, pace), height, pace)
        builder.store(builder.sub(height, count), height_at)
        with cgutils.for_range(builder, count) as loop:
            at = builder.sub(builder.add(height, number(BOTTOM - 1)), loop.index)
            piece = builder.load(stack.pointer([at], number(1)))
            for offset in range(0, PIECE_BYTES, CACHE_LINE):
                _emit_prefetch(builder, builder.add(piece, number(offset)))


@instruction
def prefetch(typing: Any, address: Any) -> Any:
    return types.void(types.intp), lambda _, builder, __, values: _emit_prefetch(builder, values[0])


@instruction
def start_of(typing: Any, array: Any) -> Any:
    """The address of an array's first element."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.ptrtoint(
            context.make_array(array)(context, builder, values[0]).data, cgutils.intp_t
        )

    return types.intp(array), emit
