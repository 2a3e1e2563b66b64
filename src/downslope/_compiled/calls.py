"""Let kernels call one another by address, so that each is compiled alone, and only if used."""

import functools
from dataclasses import dataclass
from typing import Any

from downslope._compiled.deferred import cgutils, native, types
from downslope._compiled.policy import instruction


@dataclass(frozen=True)
class Callee:
    """A compiled kernel, as an argument for another."""

    address: int
    kind: Any  # for Numba


@functools.cache
def callee(compiled: Any) -> Callee:
    """This cache keeps the machine code alive."""
    (result,) = compiled.overloads.values()
    address = result.library.get_pointer_to_function(result.fndesc.llvm_func_name)
    return Callee(int(address), native.CalleeType(result.signature))


def emit_call(context: Any, builder: Any, address: Any, signature: Any, values: list[Any]) -> Any:
    convention, result_type = context.call_conv, signature.return_type
    pointer_type = convention.get_function_type(result_type, signature.args).as_pointer()
    status, result = convention.call_function(
        builder, builder.inttoptr(address, pointer_type), result_type, signature.args, values
    )
    with cgutils.if_unlikely(builder, status.is_error):
        convention.return_status_propagate(builder, status)
    return result


@instruction
def call(typing: Any, target: Any, *arguments: Any) -> Any:
    """Call a `Callee`. Arguments that do not fit its signature fail to compile."""
    wanted = target.signature
    if len(arguments) != len(wanted.args) or not all(
        map(typing.can_convert, arguments, wanted.args)
    ):
        return None

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        given = zip(cgutils.unpack_tuple(builder, values[1]), arguments, wanted.args, strict=True)
        converted = [context.cast(builder, *argument) for argument in given]
        return emit_call(context, builder, values[0], wanted, converted)

    return wanted.return_type(target, types.StarArgTuple.from_types(arguments)), emit
