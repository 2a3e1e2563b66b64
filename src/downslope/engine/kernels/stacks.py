"""Instructions on a stack: a parameter's values, with each part of its rule's state below them."""

from typing import Any

from downslope._compiled.deferred import cgutils, native, types
from downslope._compiled.lanes import Lanes
from downslope._compiled.policy import instruction
from downslope._compiled.vectors import Memory


def _places(memory: Memory, index: Any, levels: int) -> list[list[Any]]:
    builder = memory.builder
    row, column = cgutils.unpack_tuple(builder, index)
    height = builder.udiv(builder.extract_value(memory.array.shape, 0), row.type(levels))
    return [[builder.add(row, builder.mul(height, row.type(k))), column] for k in range(levels)]


@instruction
def load_stack(typing: Any, stack: Any, index: Any, levels: Any) -> Any:
    """A vector from each of a constant number of `levels`, at (row, column) in each."""
    if not isinstance(levels, types.IntegerLiteral):
        return None
    vector, count = native.Vector(stack.dtype), levels.literal_value

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        memory = Memory(context, builder, stack, values[0])
        items = [memory.load(at, vector.count).value for at in _places(memory, values[1], count)]
        return context.make_tuple(builder, signature.return_type, items)

    return types.UniTuple(vector, count)(stack, types.UniTuple(types.intp, 2), levels), emit


@instruction
def store_stack(typing: Any, stack: Any, index: Any, vectors: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        memory = Memory(context, builder, stack, values[0])
        items = cgutils.unpack_tuple(builder, values[2])
        for at, value in zip(_places(memory, values[1], len(items)), items, strict=True):
            memory.store(at, Lanes(builder, value))

    return types.void(stack, types.UniTuple(types.intp, 2), vectors), emit


@instruction
def first_items(typing: Any, array: Any, count: Any) -> Any:
    """A constant number of an array's items, as a tuple, which can stay in registers."""
    if not isinstance(count, types.IntegerLiteral):
        return None

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        memory, one = Memory(context, builder, array, values[0]), cgutils.intp_t(1)
        places = (memory.pointer([one.type(k)], one) for k in range(count.literal_value))
        return context.make_tuple(builder, signature.return_type, [*map(builder.load, places)])

    return types.Tuple([array.dtype] * count.literal_value)(array, count), emit


@instruction
def joined_rows(typing: Any, matrix: Any, count: Any, together: Any) -> Any:
    """A view with `count` rows, each of which is so many of the matrix's, padding and all."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        view = context.make_array(matrix)(context, builder, values[0])
        row_bytes, itemsize = cgutils.unpack_tuple(builder, view.strides)
        row_bytes = builder.mul(row_bytes, values[2])
        view.shape = cgutils.pack_array(builder, [values[1], builder.udiv(row_bytes, itemsize)])
        view.strides = cgutils.pack_array(builder, [row_bytes, itemsize])
        return view._getvalue()

    return matrix(matrix, types.intp, types.intp), emit
