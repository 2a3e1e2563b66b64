"""What needs Numba at once: the processor that it compiles for, and types of our own."""

from typing import Any

import numba
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import models, register_model

from downslope._checks import InputError

if numba.config.DISABLE_JIT:
    raise InputError(
        "NUMBA_DISABLE_JIT is set, but Downslope's kernels emit vector instructions and cannot run"
        " as plain Python; unset it"
    )


def registers(triple: str, features: str) -> tuple[int, int]:
    """The size in bytes, and the number, of a target's vector registers."""
    if "+avx512f" in features.split(","):
        return 64, 32
    if "+avx" in features.split(","):
        return 32, 16
    return 16, 32 if is_arm(triple) else 16  # LLVM lists no features on Apple silicon.


def is_arm(triple: str) -> bool:
    return triple.startswith(("aarch64", "arm64"))


# Not platform.machine(), which names the hardware even when an emulator runs this Python.
TRIPLE = binding.get_process_triple()
_CHOSEN = numba.config.CPU_FEATURES
VECTOR_BYTES, VECTOR_REGISTERS = registers(
    TRIPLE, get_host_cpu_features() if _CHOSEN is None else _CHOSEN
)


class Vector(types.Type):  # type: ignore[misc]
    """One register full of floats."""

    def __init__(self, dtype: Any) -> None:
        self.dtype, self.count = dtype, VECTOR_BYTES * 8 // dtype.bitwidth
        super().__init__(f"Vector({dtype})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Vector) -> None:
        element = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(element, kind.count))


class CalleeType(types.Type):  # type: ignore[misc]
    """The address of a kernel. It carries the signature, so that calls are checked."""

    def __init__(self, signature: Any) -> None:
        self.signature = signature
        super().__init__(f"Callee{signature}")


@register_model(CalleeType)
class _CalleeModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: CalleeType) -> None:
        super().__init__(manager, kind, cgutils.intp_t)
