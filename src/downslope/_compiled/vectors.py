"""Vectors inside kernels: making, loading, storing and reducing them."""

import operator
from collections.abc import Callable
from typing import Any

from downslope._compiled.deferred import cgutils, ir, native, types
from downslope._compiled.lanes import Lanes, call_llvm, maximum
from downslope._compiled.policy import Function, instruction


class Memory:
    """An array argument, as seen while instructions are emitted."""

    def __init__(self, context: Any, builder: Any, kind: Any, value: Any) -> None:
        self.context, self.builder, self.kind = context, builder, kind
        self.array = context.make_array(kind)(context, builder, value)
        self.element = context.get_data_type(kind.dtype)
        self.itemsize = kind.dtype.bitwidth // 8

    def pointer(self, index: list[Any], count: Any) -> Any:
        """The address of `count` elements from `index` on, checked if Numba checks bounds."""
        builder = self.builder
        if self.context.enable_boundscheck and count is not None:
            shape = cgutils.unpack_tuple(builder, self.array.shape)
            last = builder.add(index[-1], builder.sub(count, cgutils.intp_t(1)))
            for position, size in zip([*index, last], [*shape, shape[-1]], strict=True):
                with builder.if_then(builder.icmp_unsigned(">=", position, size)):
                    self.context.call_conv.return_user_exc(
                        builder, IndexError, ("vector access is out of bounds",)
                    )
        start = self.array.data
        if len(index) == 2:
            offset = builder.mul(index[0], builder.extract_value(self.array.strides, 0))
            as_bytes = builder.gep(builder.bitcast(start, cgutils.voidptr_t), [offset])
            start = builder.bitcast(as_bytes, start.type)
        return builder.gep(start, [index[-1]])

    def _vector_pointer(self, index: list[Any], lanes: int, count: Any = None) -> Any:
        pointer = self.pointer(index, cgutils.intp_t(lanes) if count is None else count)
        return self.builder.bitcast(pointer, ir.VectorType(self.element, lanes).as_pointer())

    def load(self, index: list[Any], lanes: int) -> Lanes:
        pointer = self._vector_pointer(index, lanes)
        return Lanes(self.builder, self.builder.load(pointer, align=self.itemsize))

    def repeat(self, index: list[Any], lanes: int) -> Lanes:
        scalar = self.builder.load(self.pointer(index, cgutils.intp_t(1)))
        return Lanes.repeat(self.builder, scalar, lanes)

    def store(self, index: list[Any], vector: Lanes) -> None:
        pointer = self._vector_pointer(index, vector.count)
        self.builder.store(vector.value, pointer, align=self.itemsize)

    def _masked(self, index: list[Any], vector: Lanes, count: Any) -> tuple[str, list[Any]]:
        positions = ir.Constant(
            ir.VectorType(cgutils.int32_t, vector.count), [*range(vector.count)]
        )
        limit = Lanes.repeat(self.builder, self.builder.trunc(count, cgutils.int32_t), vector.count)
        pointer = self._vector_pointer(index, vector.count, count)
        operands = [pointer, cgutils.int32_t(self.itemsize), (limit > limit.new(positions)).value]
        return f"v{vector.count}f{vector.info.bits}.p0", operands

    def load_first(self, index: list[Any], count: Any, fill: Lanes) -> Lanes:
        suffix, operands = self._masked(index, fill, count)
        name = f"llvm.masked.load.{suffix}"
        return fill.new(call_llvm(self.builder, name, fill.value.type, [*operands, fill.value]))

    def store_first(self, index: list[Any], vector: Lanes, count: Any) -> None:
        suffix, operands = self._masked(index, vector, count)
        name = f"llvm.masked.store.{suffix}"
        call_llvm(self.builder, name, ir.VoidType(), [vector.value, *operands])


def index_type(array: Any) -> Any:
    return types.intp if array.ndim == 1 else types.UniTuple(types.intp, 2)


def place_of(context: Any, builder: Any, signature: Any, values: Any) -> tuple[Memory, list[Any]]:
    kind = signature.args[0]
    index = [values[1]] if kind.ndim == 1 else cgutils.unpack_tuple(builder, values[1])
    return Memory(context, builder, kind, values[0]), index


@instruction
def lanes_of(typing: Any, array: Any) -> Any:
    """How many of the array's elements fill a vector."""
    return types.intp(array), lambda *_: cgutils.intp_t(native.Vector(array.dtype).count)


@instruction
def filled(typing: Any, array: Any, value: Any) -> Any:
    """A vector of the array's dtype with `value` in every lane."""
    kind = native.Vector(array.dtype)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return Lanes.repeat(builder, values[1], kind.count).value

    return kind(array, array.dtype), emit


@instruction
def load(typing: Any, array: Any, index: Any) -> Any:
    """A whole vector from `index` on: a position, or (row, column)."""
    kind = native.Vector(array.dtype)

    def emit(*arguments: Any) -> Any:
        memory, start = place_of(*arguments)
        return memory.load(start, kind.count).value

    return kind(array, index_type(array)), emit


@instruction
def store(typing: Any, array: Any, index: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        memory, start = place_of(context, builder, signature, values)
        memory.store(start, Lanes(builder, values[2]))

    return types.void(array, index_type(array), native.Vector(array.dtype)), emit


@instruction
def load_first(typing: Any, array: Any, index: Any, count: Any, fill: Any) -> Any:
    """Up to `count` (at least 1) elements from `index` on; any other lanes hold `fill`."""
    kind = native.Vector(array.dtype)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        memory, start = place_of(context, builder, signature, values)
        result = cgutils.alloca_once(builder, context.get_value_type(kind))
        # Masks are slow on some processors, so only the end of a row uses one.
        is_whole = builder.icmp_signed(">=", values[2], cgutils.intp_t(kind.count))
        with builder.if_else(is_whole) as (whole, partial):
            with whole:
                builder.store(memory.load(start, kind.count).value, result)
            with partial:
                others = Lanes.repeat(builder, values[3], kind.count)
                builder.store(memory.load_first(start, values[2], others).value, result)
        return builder.load(result)

    return kind(array, index_type(array), types.intp, array.dtype), emit


@instruction
def store_first(typing: Any, array: Any, index: Any, vector: Any, count: Any) -> Any:
    """Store up to `count` (at least 1) lanes."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        memory, start = place_of(context, builder, signature, values)
        is_whole = builder.icmp_signed(">=", values[3], cgutils.intp_t(vector.count))
        with builder.if_else(is_whole) as (whole, partial):
            with whole:
                memory.store(start, Lanes(builder, values[2]))
            with partial:
                memory.store_first(start, Lanes(builder, values[2]), values[3])

    return types.void(array, index_type(array), native.Vector(array.dtype), types.intp), emit


def _reduction(combine: Callable[[Lanes, Lanes], Lanes]) -> Function:
    def define(typing: Any, vector: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            lanes = Lanes(builder, values[0])
            while (half := lanes.count // 2) > 0:
                low, high = [*range(half)], [*range(half, 2 * half)]
                lanes = combine(lanes.shuffle(low), lanes.shuffle(high))
            return builder.extract_element(lanes.value, cgutils.int32_t(0))

        return vector.dtype(vector), emit

    return instruction(define)


sum_lanes = _reduction(operator.add)
max_lanes = _reduction(maximum)


@instruction
def lane_numbers(typing: Any, array: Any) -> Any:
    """The vector 0, 1, 2, … in the array's dtype."""
    kind = native.Vector(array.dtype)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return ir.Constant(context.get_value_type(kind), [float(i) for i in range(kind.count)])

    return kind(array), emit


@instruction
def add_wide(typing: Any, sums: Any, vector: Any) -> Any:
    """Add a vector of either precision to float64 running sums, which then do not drift."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        total, lanes = Lanes(builder, values[0]), Lanes(builder, values[1])
        for start in range(0, lanes.count, total.count):
            total += lanes.shuffle([*range(start, start + total.count)]).converted(total.value.type)
        return total.value

    return sums(sums, vector), emit


@instruction
def on_stack(typing: Any, array: Any, size: Any) -> Any:
    """Scratch space of the array's dtype and a constant size, valid until the kernel returns."""
    if not isinstance(size, types.IntegerLiteral):
        return None
    kind = types.Array(array.dtype, 1, "C")

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = cgutils.alloca_once(builder, context.get_data_type(kind.dtype), size.literal_value)
        scratch, itemsize = context.make_array(kind)(context, builder), kind.dtype.bitwidth // 8
        strides = [cgutils.intp_t(itemsize)]
        context.populate_array(
            scratch, data=data, shape=[values[1]], strides=strides, itemsize=itemsize, meminfo=None
        )
        return scratch._getvalue()

    return kind(array, size), emit
