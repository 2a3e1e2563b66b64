"""Turn a plain formula into vector instructions inside a kernel, by calling it with `Lanes`."""

from collections.abc import Mapping
from typing import Any

from downslope._compiled.deferred import cgutils, ir, native, types
from downslope._compiled.lanes import Lanes
from downslope._compiled.policy import Function, instruction


def _leaves(kind: Any) -> list[Any]:
    if isinstance(kind, types.BaseTuple):
        return [leaf for item in kind for leaf in _leaves(item)]
    return [kind]


def _traced(formula: Function, arguments: Any) -> tuple[Any, Function]:
    """The result type of `formula` for a tuple of arguments, and what emits its instructions."""
    vector = next(kind for kind in _leaves(arguments) if isinstance(kind, native.Vector))

    def convert(kind: Any, leaf: Function, value: Any = None, builder: Any = None) -> Any:
        if not isinstance(kind, types.BaseTuple):
            return leaf(kind, value)
        items = [None] * len(kind) if builder is None else cgutils.unpack_tuple(builder, value)
        return [convert(k, leaf, v, builder) for k, v in zip(kind, items, strict=True)]

    # A dry run, into a function that is thrown away, tells how many vectors come back.
    scratch = ir.Function(ir.Module(), ir.FunctionType(ir.VoidType(), []), "scratch")
    element = ir.FloatType() if vector.dtype.bitwidth == 32 else ir.DoubleType()
    blank = Lanes.repeat(ir.IRBuilder(scratch.append_basic_block()), element(0), vector.count)
    sample = formula(*convert(arguments, lambda *_: blank))
    result_type = vector if isinstance(sample, Lanes) else types.UniTuple(vector, len(sample))

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def as_lanes(kind: Any, value: Any) -> Lanes:
            if isinstance(kind, native.Vector):
                return Lanes(builder, value)
            scalar = context.cast(builder, value, kind, vector.dtype)
            return Lanes.repeat(builder, scalar, vector.count)

        result = formula(*convert(arguments, as_lanes, values[-1], builder))
        if isinstance(result, Lanes):
            return result.value
        return context.make_tuple(builder, result_type, [item.value for item in result])

    return result_type, emit


def lanewise(formula: Function) -> Function:
    """Make a formula callable in kernels, on vectors, numbers and tuples of them.

    At least one argument must be a vector; numbers are repeated in every lane. The formula
    returns a vector or a tuple of vectors.
    """

    def define(typing: Any, *arguments: Any) -> Any:
        packed = types.StarArgTuple.from_types(arguments)
        result_type, emit = _traced(formula, packed)
        return result_type(packed), emit

    return instruction(define)


def lanewise_from(formulas: Mapping[str, Function]) -> Function:
    """Like `lanewise`, with a first argument that names the formula and is a constant string."""

    def define(typing: Any, name: Any, *arguments: Any) -> Any:
        if not isinstance(name, types.StringLiteral):
            return None
        packed = types.StarArgTuple.from_types(arguments)
        result_type, emit = _traced(formulas[name.literal_value], packed)
        return result_type(name, packed), emit

    return instruction(define)


plus = lanewise(lambda a, b: a + b)
times = lanewise(lambda a, b: a * b)
add_scaled = lanewise(lambda total, factor, x: total + factor * x)
