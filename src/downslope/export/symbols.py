"""A stand-in for an array of rows. What NumPy code does with it becomes ONNX operators."""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike

from downslope._checks import Array, InputTypeError
from downslope.export.graph import OnnxGraph, element_type

TRANSLATIONS: dict[Any, Callable[..., "Symbol"]] = {}  # by NumPy's function or ufunc


class Symbol(NDArrayOperatorsMixin):
    """A value in `graph`. NumPy works out its shape and dtype on `example`, which is one row."""

    def __init__(self, graph: OnnxGraph, name: str, example: Array) -> None:
        self.graph, self.name, self.example = graph, name, example

    @staticmethod
    def input(
        graph: OnnxGraph, name: str, dtype: DTypeLike, shape: Sequence[int] = (), about: str = ""
    ) -> "Symbol":
        example = np.zeros((1, *shape), dtype)
        graph.add_input(name, example, about)
        return Symbol(graph, name, example)

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of rows is not known, and is given as -1."""
        return -1, *self.example.shape[1:]

    @property
    def ndim(self) -> int:
        return self.example.ndim

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.example.dtype

    def emit(
        self, operator: str, operands: Sequence[Any], example: Any, **options: Any
    ) -> "Symbol":
        """Add a node whose output is like `example`. Operands that are no symbols are constants."""
        names = [
            operand.name if isinstance(operand, Symbol) else self.graph.constant(np.array(operand))
            for operand in operands
        ]
        return Symbol(self.graph, self.graph.node(operator, names, **options), np.asarray(example))

    def astype(self, dtype: DTypeLike, copy: bool = True) -> "Symbol":
        if self.dtype == dtype:
            return self
        example = np.zeros(self.example.shape, dtype)
        return self.emit("Cast", [self], example, to=element_type(example.dtype))

    def reshape(self, *sides: Any) -> "Symbol":
        shape = tuple(np.ravel(sides).tolist())
        if shape[0] != -1:
            refuse("a reshape to a fixed number of rows")
        if shape.count(-1) > 1:  # as in x.reshape(x.shape[0], -1)
            shape = -1, *self.example.reshape(len(self.example), *shape[1:]).shape[1:]
        if shape == self.shape:
            return self
        return self.emit("Reshape", [self, shape], self.example.reshape(shape))

    def transpose(self, *axes: Any) -> "Symbol":
        order = np.ravel(axes).tolist()
        if order[:1] != [0]:
            refuse("a transposition that moves the rows")
        return self.emit("Transpose", [self], self.example.transpose(order), perm=order)

    def sum(self, axis: Any = None, keepdims: bool = False) -> "Symbol":
        return self._reduced("ReduceSum", np.sum, axis, keepdims)

    def mean(self, axis: Any = None, keepdims: bool = False) -> "Symbol":
        return self._reduced("ReduceMean", np.mean, axis, keepdims)

    def max(self, axis: Any = None, keepdims: bool = False) -> "Symbol":
        return self._reduced("ReduceMax", np.max, axis, keepdims)

    def min(self, axis: Any = None, keepdims: bool = False) -> "Symbol":
        return self._reduced("ReduceMin", np.min, axis, keepdims)

    def argmax(self, axis: int) -> "Symbol":
        example = self.example.argmax(axis).astype(np.int64)
        return self.emit("ArgMax", [self], example, axis=axis, keepdims=0)

    def _reduced(self, operator: str, function: Any, axis: Any, keepdims: bool) -> "Symbol":
        axes = np.ravel(0 if axis is None else axis) % self.ndim
        if 0 in axes:
            refuse(f"a {function.__name__} over the rows")
        example = function(self.example, axis=axis, keepdims=keepdims)
        operands = [self.astype(example.dtype), axes]
        return self.emit(operator, operands, example, keepdims=int(keepdims))

    def __getitem__(self, index: Any) -> "Symbol":
        parts = list(index) if isinstance(index, tuple) else [index]
        if (at := next((n for n, p in enumerate(parts) if p is ...), None)) is not None:
            parts[at : at + 1] = [slice(None)] * (self.ndim + 1 - sum(p is not None for p in parts))
        picking = sum(not isinstance(part, slice | None) for part in parts)
        if not (isinstance(parts[0], slice) and parts[0] == slice(None)) or picking > 1:
            refuse("an index that chooses rows, or picks along two axes")
        found = self
        for axis, part in reversed(list(enumerate(p for p in parts if p is not None))):
            if axis:
                found = found._along(axis, part)
        return found.reshape(-1, *self.example[index].shape[1:])

    def _along(self, axis: int, part: Any) -> "Symbol":
        places = np.arange(self.shape[axis])[part]
        example = self.example.take(places, axis)
        if isinstance(part, slice) and part.step in (None, 1):
            if len(places) == self.shape[axis]:
                return self
            start, stop, _ = part.indices(self.shape[axis])
            return self.emit("Slice", [self, [start], [stop], [axis]], example)
        return self.emit("Gather", [self, places], example, axis=axis)

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
        # `x += y` binds x to the result, so nothing need be written in place.
        (out,) = options.pop("out", (self,))
        if method != "__call__" or options or out is not self:
            refuse(f"this use of numpy.{ufunc.__name__}")
        return self.__array_function__(ufunc, (), operands, {})

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        if function not in TRANSLATIONS:
            refuse(f"numpy.{function.__name__}")
        with np.errstate(all="ignore"):
            return TRANSLATIONS[function](*arguments, **options)

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        refuse("code that looks at the rows' values or counts them")

    __bool__ = __len__ = __array__


def refuse(what: str) -> NoReturn:
    raise InputTypeError(f"export cannot follow {what}")
