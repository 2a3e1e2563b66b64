"""A stand-in for an array, which hands whatever NumPy does with it to autograd.

What autograd cannot follow is done on the plain values, so that a function may print or store its
argument. That is an *escape*. It loses a slope if its result is used, which only a check can tell.
"""

import inspect
import linecache
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from types import FrameType
from typing import Any

import autograd.numpy as anp
import numpy as np
from autograd.builtins import SequenceBox
from autograd.tracer import getval, isbox
from numpy.lib.mixins import NDArrayOperatorsMixin

from downslope.derivatives.automatic import operations
from downslope.derivatives.automatic.operations import JOINING, STEPS, Operation, operation_for

_LIBRARIES = ("downslope", "autograd", "numpy", "scipy")
_AS_ATTRIBUTES: dict[str, Operation] = {"T": np.transpose, "real": np.real, "imag": np.imag}
_SHAPE_ATTRIBUTES = {"shape", "ndim", "size", "dtype"}
_AS_FUNCTIONS = {"flatten": np.ravel, "copy": np.copy}
_WITH_SHAPES = {"reshape", "transpose"}  # These methods take a tuple, or else its numbers.
_IN_PLACE_METHODS = {"sort", "partition", "resize", "put"}


class Trace:
    """The record of one call. With `ignores_unused`, see `operations.ignoring_unused`."""

    def __init__(self, ignores_unused: bool) -> None:
        self.ignores_unused, self.is_open = ignores_unused, True
        self.arrays: list[Traced] = []
        self.escapes: list[tuple[str, int]] = []  # files and lines
        self.last_float: tuple[float, Traced, int] | None = None  # with its place in `escapes`

    def close(self) -> None:
        """Arrays that the function has stored are plain from now on, and keep no others alive."""
        self.is_open = False
        for array in self.arrays:
            array.box = getval(array.box)
        self.arrays, self.last_float = [], None

    def note_escape(self) -> None:
        if self.is_open:
            self.escapes += own_lines(traceback.walk_stack(inspect.currentframe()))[:1]

    def recovered(self, result: Any) -> Any:
        """`return float(loss)` loses nothing."""
        if self.last_float is None or result is not self.last_float[0]:
            return result
        del self.escapes[self.last_float[2] :]
        return self.last_float[1]


def own_lines(frames: Iterable[tuple[FrameType, int]]) -> list[tuple[str, int]]:
    """The files and lines of the frames that are the caller's own, and no library's."""
    return [
        (frame.f_code.co_filename, line)
        for frame, line in frames
        if frame.f_globals.get("__name__", "").partition(".")[0] not in _LIBRARIES
    ]


def described(file: str, line: int) -> str:
    source = linecache.getline(file, line).strip()
    return f"line {line} of {file}" + f" ({source:.80})" * bool(source)


class Traced(NDArrayOperatorsMixin):
    """`box` is autograd's, or a plain array: a constant, or any value once the trace is closed."""

    def __init__(self, box: Any, trace: Trace) -> None:
        self.box, self._trace = box, trace
        trace.arrays.append(self)

    @property
    def plain(self) -> Any:
        return getval(self.box)

    def through(self, function: Callable[[Any], tuple[Any, Operation]]) -> Any:
        """Follow a `function` that returns its result, and what pulls a gradient back to this."""
        return self._wrapped(operations.through(self.box, function))

    def _wrapped(self, result: Any) -> Any:
        if not isbox(result):
            return result
        if isinstance(result, SequenceBox):
            plain, parts = getval(result), [self._wrapped(part) for part in result]
            return getattr(plain, "_make", type(plain))(parts)
        return Traced(result, self._trace)

    def _run(self, function: Any, operation: Operation | None, *given: Any, **options: Any) -> Any:
        """Follow `function` by `operation`, or else let it have the plain values."""
        if operation and self._trace.is_open and function not in STEPS:
            # autograd refuses much, in many ways. A true error is raised again below.
            with suppress(Exception):
                boxes = [_boxes(item, function in JOINING) for item in given]
                named = {name: _boxes(item) for name, item in options.items()} if options else {}
                return self._wrapped(operation(*boxes, **named))
        result = function(*map(_plain, given), **{k: _plain(v) for k, v in options.items()})
        is_inexact = (
            isinstance(result, tuple) or getattr(result, "dtype", np.dtype(int)).kind in "fc"
        )
        if is_inexact and function not in STEPS and function is not np.shape:
            self._trace.note_escape()
        # An array such as np.zeros_like(x) may yet be filled with traced values.
        is_fillable = function in STEPS and type(result) is np.ndarray and result.dtype.kind == "f"
        return Traced(result, self._trace) if is_fillable and self._trace.is_open else result

    def __array_ufunc__(self, ufunc: Any, method: str, *given: Any, **options: Any) -> Any:
        (out,) = options.pop("out", (None,))
        operation, is_call = operation_for(ufunc, method), method == "__call__"
        if operation and is_call and self._trace.ignores_unused and _is_elementwise(ufunc):
            operation = operations.ignoring_unused(operation)
        result = self._run(
            ufunc if is_call else getattr(ufunc, method), operation, *given, **options
        )
        if out is None:
            return result
        if isinstance(out, Traced) and not isinstance(out.plain, np.ndarray):
            return result  # A number never changes in place.
        self._trace.note_escape()  # Views of `out` do not follow.
        if not isinstance(out, Traced):  # After `plain += traced`, the name is bound to the result.
            out[...] = _plain(result)
            return result
        out.box = _boxes(result)
        return out

    def __array_function__(self, function: Any, _: Any, given: Any, options: Any) -> Any:
        return self._run(function, operation_for(function), *given, **options)

    def __getitem__(self, index: Any) -> Any:
        result = operations.indexed(self.box, _plain(index))
        return self._wrapped(result)

    def __setitem__(self, index: Any, values: Any) -> None:
        self._trace.note_escape()  # Views of this array do not follow.
        self.box = operations.assigned(self.box, _plain(index), _boxes(values))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # NumPy would read the plain array by these, with no word.
            raise AttributeError(name)
        if name in _AS_ATTRIBUTES:
            return _AS_ATTRIBUTES[name](self)
        attribute = getattr(self.plain, name)
        function: Any = _AS_FUNCTIONS.get(name) or getattr(np, name, None)
        if name in _WITH_SHAPES:
            return lambda *sides: function(self, sides[0] if len(sides) == 1 else sides or None)
        if name == "item":
            return lambda *index: float(self.ravel()[index or 0] if len(index) < 2 else self[index])
        if name == "astype":
            return lambda *a, **k: self._run(type(self.plain).astype, _astype, self, *a, **k)
        if callable(attribute) and function and name not in _IN_PLACE_METHODS:
            return lambda *given, **options: function(self, *given, **options)
        if name not in _SHAPE_ATTRIBUTES:
            self._trace.note_escape()
        return getattr(self.plain.copy(), name) if name in _IN_PLACE_METHODS else attribute

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        self._trace.note_escape()
        return np.array(self.plain, dtype)

    def __float__(self) -> float:
        number = float(self.plain)
        self._trace.last_float = number, self, len(self._trace.escapes)
        self._trace.note_escape()
        return number

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __len__(self) -> int:
        return len(self.plain)

    def __bool__(self) -> bool:
        return bool(self.plain)

    def __int__(self) -> int:
        return int(self.plain)

    def __round__(self, digits: int | None = None) -> Any:
        return round(self.plain, digits)

    def __format__(self, form: str) -> str:
        return format(self.plain, form)

    def __repr__(self) -> str:
        return repr(self.plain)

    def __str__(self) -> str:
        return str(self.plain)

    def __copy__(self, *_: Any) -> Any:
        return np.copy(self)

    __deepcopy__ = __copy__

    def __reduce__(self) -> Any:
        return self.plain.__reduce__()


def _is_elementwise(ufunc: Any) -> bool:
    """From floats to a float, unlike a matrix product or a comparison."""
    return ufunc.signature is None and any(types.endswith("d->d") for types in ufunc.types)


def _astype(x: Any, *given: Any, **options: Any) -> Any:
    return x.astype(*given, **options)


def _boxes(item: Any, is_list: bool = False) -> Any:
    """An argument as autograd takes it."""
    if type(item) is Traced:
        return item.box
    if not isinstance(item, list | tuple):
        return item
    parts = [_boxes(part) for part in item]
    if is_list or not any(map(isbox, parts)):
        return type(item)(parts)
    return anp.array(parts)


def _plain(item: Any) -> Any:
    if type(item) is Traced:
        return item.plain
    return type(item)(map(_plain, item)) if type(item) in (list, tuple) else item
