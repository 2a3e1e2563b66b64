"""Operations: plain functions of arrays and numbers, which a program calls by address.

A program stores each call's arguments as 64-bit words. Both the words and the code that reads them
follow from the arguments themselves, so the two cannot disagree.
"""

import functools
import hashlib
import inspect
import struct
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from downslope._compiled.alignment import ArrayHeader
from downslope._compiled.calls import Callee, callee, emit_call
from downslope._compiled.deferred import cgutils, ir, native, types
from downslope._compiled.policy import Function, array_type, instruction, kernel, part
from downslope.engine.buffers import Buffer, Given, Space


class Span(NamedTuple):
    """Where in the run an operation is called. It gets this if its first parameter is `span`."""

    step: int
    start: int  # of the batch, in the order of the rows
    rows: int  # in the batch
    first: int  # the rows at hand
    stop: int
    chunk: int  # A batch is cut into chunks, whose sums are kept apart, whatever the threads.
    chunks: int
    share: int  # Each thread takes a share of a phase.
    shares: int
    key: int  # seeds whatever is random in this step


def _entry_signature() -> Any:
    """All operations take the addresses of their words and of the session's table, and the span."""
    span = types.NamedUniTuple(types.int64, len(Span._fields), Span)
    return types.int64(types.int64, types.int64, span)


@part
def part_of(count: int, index: int, parts: int) -> tuple[int, int]:
    """The start and end of one of so many even `parts` of `count` items."""
    return count * index // parts, count * (index + 1) // parts


@part
def share_of(span: Span, count: int) -> tuple[int, int]:
    """This thread's part of `count` items."""
    return part_of(count, span.share, span.shares)


@part
def random_bits(span: Span, stream: int, index: int) -> int:
    """24 bits, as a hash of their place, so that it does not matter which thread draws them."""
    mixed = (((span.key + stream) << 24) + index) * -0x61C8864680B583EB
    return (mixed ^ (mixed >> 32)) * -0x40A7B892E31B1A47 >> 40 & 0xFFFFFF


class Operation:
    """A function that may return a reason to halt. `variant` must name all that it closes over."""

    def __init__(self, function: Function, variant: str = "") -> None:
        self.function, self.variant = part(function), variant
        self.signature = inspect.signature(function)
        self.takes_span = next(iter(self.signature.parameters)) == "span"

    def ordered(self, *arguments: Any, **named: Any) -> tuple[Any, ...]:
        """The arguments after any span, checked against the function's parameters."""
        placeholder = [None] * self.takes_span
        return self.signature.bind(*placeholder, *arguments, **named).args[self.takes_span :]


def operation_for(variant: str) -> Callable[[Function], Operation]:
    """Like `@Operation`, for a function that closes over what `variant` names."""
    return functools.partial(Operation, variant=variant)


def source_key(function: Function) -> str:
    """Names a function and its text, for the cache, also if it lies outside this package."""
    path = Path(function.__code__.co_filename)
    text = path.read_bytes() if path.is_file() else repr(id(function)).encode()
    return f"{function.__name__}_{hashlib.sha256(text).hexdigest()[:8]}"


def leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, tuple):
        for item in value:
            yield from leaves(item)
    else:
        yield value


def words_of(value: Any, slots: Mapping[str, int]) -> list[int]:
    """One leaf of the arguments, in the order in which `_Reader` reads it."""
    if isinstance(value, Buffer):
        memory, size = value.allocation, value.allocation.dtype.itemsize
        row_step = memory.size if value.per_row and memory.holds_all_rows else 0
        first_axis = (0, value.shape[0]) if value.per_row else (value.shape[0], 0)
        offsets = memory.start + value.offset * size, row_step * size, value.chunk_step * size
        strides = (stride * size for stride in value.strides[:-1])
        return [memory.space, *offsets, *first_axis, *value.shape[1:], *strides]
    if isinstance(value, Given):
        return [len(Space) + slots[value.name]]
    if isinstance(value, Callee):
        return [value.address]
    return [*struct.unpack("q", struct.pack("d", value))] if isinstance(value, float) else [value]


def _layout(value: Any) -> Any:
    """All about an argument that compiled code depends on."""
    if isinstance(value, Buffer):
        return "buffer", array_type(value.allocation.dtype, len(value.shape))
    if isinstance(value, Given):
        return "given", array_type(value.dtype, value.dimensions)
    if isinstance(value, tuple):
        return type(value), tuple(map(_layout, value))
    if isinstance(value, Callee):
        return "word", value.kind
    return "word", types.float64 if isinstance(value, float) else types.int64


def _type_of(layout: Any) -> Any:
    form, content = layout
    if isinstance(form, str):
        return content
    return types.BaseTuple.from_types([_type_of(item) for item in content], form)


class _Reader:
    """Emits the instructions that turn a call's words back into arguments."""

    def __init__(self, context: Any, builder: Any, values: Any) -> None:
        self.context, self.builder = context, builder
        pointer = cgutils.intp_t.as_pointer()
        self.words, self.table = (builder.inttoptr(value, pointer) for value in values[:2])
        self.span, self.position = Span(*cgutils.unpack_tuple(builder, values[2])), 0

    def _next(self) -> Any:
        self.position += 1
        return self.builder.load(self.builder.gep(self.words, [cgutils.intp_t(self.position - 1)]))

    def _plus_next_times(self, total: Any, factor: Any) -> Any:
        return self.builder.add(total, self.builder.mul(self._next(), factor))

    def read(self, layout: Any) -> Any:
        form, kind = layout
        if form == "word":
            is_float = not isinstance(kind, native.CalleeType | types.Integer)
            return self.builder.bitcast(self._next(), ir.DoubleType()) if is_float else self._next()
        if form in ("buffer", "given"):
            return self._array(kind, *(self._buffer if form == "buffer" else self._given)(kind))
        items = [self.read(item) for item in kind]
        return self.context.make_tuple(self.builder, _type_of(layout), items)

    def _buffer(self, kind: Any) -> tuple[Any, list[Any], list[Any]]:
        builder, span = self.builder, self.span
        address = builder.add(builder.load(builder.gep(self.table, [self._next()])), self._next())
        address = self._plus_next_times(self._plus_next_times(address, span.first), span.chunk)
        length = self._plus_next_times(self._next(), builder.sub(span.stop, span.first))
        shape = [length, *(self._next() for _ in range(kind.ndim - 1))]
        strides = [self._next() for _ in range(kind.ndim - 1)]
        return address, shape, [*strides, cgutils.intp_t(kind.dtype.bitwidth // 8)]

    def _given(self, kind: Any) -> tuple[Any, list[Any], list[Any]]:
        builder = self.builder

        def word(address: Any, offset: int) -> Any:
            at = builder.add(address, cgutils.intp_t(offset))
            return builder.load(builder.inttoptr(at, self.table.type))

        header = builder.load(builder.gep(self.table, [self._next()]))
        shape, strides = (
            [word(word(header, field.offset), 8 * axis) for axis in range(kind.ndim)]
            for field in (ArrayHeader.shape, ArrayHeader.strides)
        )
        return word(header, ArrayHeader.data.offset), shape, strides

    def _array(self, kind: Any, address: Any, shape: list[Any], strides: list[Any]) -> Any:
        array = self.context.make_array(kind)(self.context, self.builder)
        data, itemsize = self.builder.inttoptr(address, array.data.type), kind.dtype.bitwidth // 8
        self.context.populate_array(
            array, data=data, shape=shape, strides=strides, itemsize=itemsize, meminfo=None
        )
        return array._getvalue()


@functools.cache
def _compiled(operation: Operation, layouts: tuple[Any, ...]) -> Callee:
    kinds = [_entry_signature().args[2]] * operation.takes_span + [
        _type_of(layout) for layout in layouts
    ]

    @instruction
    def invoke(typing: Any, words: Any, table: Any, span: Any) -> Any:
        function = typing.resolve_value_type(operation.function)
        found = function.get_call_type(typing, tuple(kinds), {})

        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            reader = _Reader(context, builder, values)
            arguments = [values[2]] * operation.takes_span + [*map(reader.read, layouts)]
            result = context.get_function(function, found)(builder, arguments)
            return cgutils.intp_t(0) if found.return_type == types.none else result

        return _entry_signature(), emit

    def entry(words: int, table: int, span: Span) -> Any:
        return invoke(words, table, span)

    name = f"{source_key(operation.function)}_{operation.variant}"
    variant = f"{name}_{hashlib.sha256(repr(layouts).encode()).hexdigest()[:8]}"
    return callee(kernel(entry, _entry_signature(), variant, for_python=False))


def address_for(operation: Operation, arguments: tuple[Any, ...]) -> int:
    """Where the operation's machine code for such arguments starts. It is compiled if need be."""
    return _compiled(operation, tuple(map(_layout, arguments))).address


@instruction
def call_operation(typing: Any, address: Any, words: Any, table: Any, span: Any) -> Any:
    """Call an operation with the addresses of its words and of the session's table."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit_call(context, builder, values[0], _entry_signature(), values[1:])

    return types.int64(types.int64, *_entry_signature().args), emit
