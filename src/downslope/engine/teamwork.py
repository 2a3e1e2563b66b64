"""How threads share the phases of a step, without locks and without needing one another.

Each phase has one share for each thread. A thread claims its own share first, which keeps its data
in one core's cache, and then any share that nobody has claimed. So the leader, the caller's own
thread, finishes even if no helper ever comes. All of it lives in one array of counters, each on its
own pair of cache lines.
"""

from typing import Any

import numpy as np

from downslope._checks import Array
from downslope._compiled.deferred import cgutils, ir, native, types
from downslope._compiled.lanes import call_llvm
from downslope._compiled.policy import instruction, part
from downslope._compiled.vectors import Memory

_SPACING = 16
FINISHED = 0  # shares finished in all phases so far
RELEASED = _SPACING  # helpers may work on phases below this; DISMISSED sends them home
HALT = RELEASED + 1  # why the run cannot go on, if it cannot
_CLAIMS = 2 * _SPACING  # for each share, the first phase in which nobody has claimed it
DISMISSED = -1
_GRACE = 64  # spins before another thread's share counts as abandoned


def new_counters(shares: int) -> Array:
    return np.zeros(_CLAIMS + shares * _SPACING, np.int64)


def _atomic(emit: Any, operands: int) -> Any:
    def define(typing: Any, counters: Any, arguments: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            index, *rest = cgutils.unpack_tuple(builder, values[1])
            memory = Memory(context, builder, counters, values[0])
            return emit(builder, memory.pointer([index], cgutils.intp_t(1)), *rest)

        return types.int64(counters, types.UniTuple(types.int64, 1 + operands)), generate

    return instruction(define)


# Each takes the counters and (index, operands…), and returns the counter's earlier value.
read = _atomic(lambda builder, at: builder.load_atomic(at, "acquire", 8), 0)
write = _atomic(lambda builder, at, value: builder.atomic_rmw("xchg", at, value, "acq_rel"), 1)
add = _atomic(lambda builder, at, value: builder.atomic_rmw("add", at, value, "acq_rel"), 1)
_swap_if = _atomic(
    lambda builder, at, old, new: builder.extract_value(
        builder.cmpxchg(at, old, new, "acq_rel", "acquire"), 0
    ),
    2,
)


@instruction
def pause(typing: Any) -> Any:
    """Tell the processor that this is a waiting loop."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        if native.TRIPLE.startswith("x86_64"):
            call_llvm(builder, "llvm.x86.sse2.pause", ir.VoidType(), [])
        elif native.is_arm(native.TRIPLE):
            call_llvm(builder, "llvm.aarch64.isb", ir.VoidType(), [cgutils.int32_t(15)])

    return types.void(), emit


@part
def claim(counters: Array, phase: int, member: int, shares: int, spins: int) -> int:
    """A share of `phase` that is now this member's to do, or −1."""
    for offset in range(shares if spins == _GRACE else 1 if spins == 0 else 0):
        share = (member + offset) % shares
        if _swap_if(counters, (_CLAIMS + share * _SPACING, phase, phase + 1)) == phase:
            return share
    return -1
