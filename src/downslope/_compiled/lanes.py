"""Run plain arithmetic on a vector register.

A formula is an ordinary function of numbers. Called with `Lanes`, each operator emits one LLVM
vector instruction, which LLVM maps to AVX-512, AVX2, SSE or NEON. Formulas choose with `where`,
never with `if`.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

from downslope._checks import InputTypeError
from downslope._compiled.deferred import cgutils, ir, native

_FUSABLE = ("contract",)  # a·b + c may become one instruction; nothing is reordered


_Formula = TypeVar("_Formula", bound=Callable[..., Any])
Operator = Callable[["Lanes", Any], "Lanes"]


def _arithmetic(on_floats: str, on_integers: str, *, swap: bool = False) -> Operator:
    def operate(self: "Lanes", other: Any) -> "Lanes":
        operands = [self.value, self.like(other).value][:: -1 if swap else 1]
        if self.is_float:
            return self.new(getattr(self.builder, on_floats)(*operands, flags=_FUSABLE))
        return self.new(getattr(self.builder, on_integers)(*operands))

    return operate


def _comparison(symbol: str) -> Operator:
    def compare(self: "Lanes", other: Any) -> "Lanes":
        builder = self.builder
        # As in Python, NaN is unequal to everything and fails every other comparison.
        on_floats = builder.fcmp_unordered if symbol == "!=" else builder.fcmp_ordered
        emit = on_floats if self.is_float else builder.icmp_signed
        return self.new(emit(symbol, self.value, self.like(other).value))

    return compare


class Lanes:
    """A vector of floats, integers or truth values in the function being compiled."""

    __array_ufunc__ = None  # NumPy scalars must defer to the reflected operators.

    def __init__(self, builder: Any, value: Any) -> None:
        self.builder, self.value = builder, value
        self.is_float = not isinstance(value.type.element, ir.IntType)

    @classmethod
    def repeat(cls, builder: Any, scalar: Any, count: int) -> "Lanes":
        """An LLVM scalar in each of `count` lanes."""
        empty = ir.Constant(ir.VectorType(scalar.type, count), ir.Undefined)
        first = builder.insert_element(empty, scalar, cgutils.int32_t(0))
        return cls(builder, first).shuffle([0] * count)

    @property
    def count(self) -> int:
        return int(self.value.type.count)

    @property
    def info(self) -> "np.finfo[Any]":
        """The limits of the float type, for formulas that depend on precision."""
        return np.finfo("f4" if self.value.type.element == ir.FloatType() else "f8")

    def new(self, value: Any) -> "Lanes":
        return Lanes(self.builder, value)

    def like(self, other: Any) -> "Lanes":
        """`other` if it is a vector, or else that constant in a vector of this type."""
        if isinstance(other, Lanes):
            return other
        constant = self.value.type.element(float(other) if self.is_float else int(other))
        vector = ir.Constant(self.value.type, [constant] * self.count)
        is_avx = self.count * self.info.bits // 8 == native.VECTOR_BYTES == 32
        if is_avx and self.is_float and other != 0:
            # Short of registers, LLVM would make a constant anew in every round of a loop.
            with self.builder.goto_entry_block():
                return self.new(vector).opaque()
        return self.new(vector)

    def opaque(self) -> "Lanes":
        """The same register, with its origin hidden from LLVM. This is for x86 alone."""
        kind = ir.FunctionType(self.value.type, [self.value.type])
        hidden = self.builder.asm(kind, "", "=v,0", [self.value], side_effect=False)
        hidden.attributes.add("readnone")
        hidden.attributes.add("nounwind")
        return self.new(hidden)

    def shuffle(self, order: list[int], other: "Lanes | None" = None) -> "Lanes":
        """Pick lanes by position; positions past the end pick from `other`."""
        picks = ir.Constant(ir.VectorType(cgutils.int32_t, len(order)), order)
        second = self if other is None else other
        return self.new(self.builder.shuffle_vector(self.value, second.value, picks))

    def reinterpreted(self) -> "Lanes":
        """The same bits: floats as integers, or integers as floats."""
        if self.is_float:
            element = ir.IntType(self.info.bits)
        else:
            element = ir.FloatType() if self.value.type.element.width == 32 else ir.DoubleType()
        return self.new(self.builder.bitcast(self.value, ir.VectorType(element, self.count)))

    def converted(self, kind: Any, source: Any = None) -> "Lanes":
        """The same numbers in the float vector type `kind`; integers need their Numba type."""
        if not self.is_float:
            emit = self.builder.sitofp if source.signed else self.builder.uitofp
        else:
            emit = self.builder.fptrunc if kind.element == ir.FloatType() else self.builder.fpext
        return self.new(emit(self.value, kind))

    def builtin(self, name: str, *others: Any) -> "Lanes":
        """Apply LLVM's operation `name`, which takes and returns vectors of this type."""
        values = [self.value, *(self.like(other).value for other in others)]
        name = f"llvm.{name}.v{self.count}f{self.info.bits}"
        return self.new(call_llvm(self.builder, name, self.value.type, values))

    __add__ = __radd__ = _arithmetic("fadd", "add")
    __mul__ = __rmul__ = _arithmetic("fmul", "mul")
    __sub__, __rsub__ = _arithmetic("fsub", "sub"), _arithmetic("fsub", "sub", swap=True)
    __truediv__, __rtruediv__ = _arithmetic("fdiv", ""), _arithmetic("fdiv", "", swap=True)
    __and__, __or__, __xor__ = (
        _arithmetic("", "and_"),
        _arithmetic("", "or_"),
        _arithmetic("", "xor"),
    )
    __lshift__, __rshift__ = _arithmetic("", "shl"), _arithmetic("", "ashr")
    __lt__, __le__, __gt__, __ge__ = map(_comparison, ("<", "<=", ">", ">="))
    __eq__, __ne__ = _comparison("=="), _comparison("!=")  # type: ignore[assignment]

    def __neg__(self) -> "Lanes":
        return self.new(self.builder.fneg(self.value))

    def __invert__(self) -> "Lanes":
        return self ^ -1

    def __abs__(self) -> "Lanes":
        return self.builtin("fabs")

    def __pow__(self, exponent: float) -> "Lanes":
        if exponent != 0.5:
            raise InputTypeError("the only power of a vector is the square root")
        return self.builtin("sqrt")

    def __bool__(self) -> bool:
        raise InputTypeError("a formula cannot branch on a vector; use where()")


def call_llvm(builder: Any, name: str, result: Any, values: list[Any]) -> Any:
    kind = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values)


def on_arrays(twin: Callable[..., Any]) -> Callable[[_Formula], _Formula]:
    """Hand anything but `Lanes` to NumPy's `twin`, so that formulas run on arrays too."""

    def decorate(function: _Formula) -> _Formula:
        @functools.wraps(function)
        def either(first: Any, *rest: Any) -> Any:
            return (function if isinstance(first, Lanes) else twin)(first, *rest)

        return cast(_Formula, either)

    return decorate


@on_arrays(np.full_like)
def constant(like: Lanes, value: float) -> Lanes:
    return like.like(value)


@on_arrays(np.where)
def where(condition: Lanes, chosen: Any, otherwise: Any) -> Lanes:
    """Choose lane by lane. One of the two choices may be a constant."""
    model = chosen if isinstance(chosen, Lanes) else otherwise
    choices = model.like(chosen).value, model.like(otherwise).value
    return condition.new(condition.builder.select(condition.value, *choices))


@on_arrays(np.maximum)
def maximum(x: Lanes, floor: Any) -> Lanes:
    """The larger of the two; a NaN in `x` stays."""
    return where(x < floor, floor, x)


@on_arrays(np.minimum)
def minimum(x: Lanes, ceiling: Any) -> Lanes:
    """The smaller of the two; a NaN in `x` stays."""
    return where(x > ceiling, ceiling, x)


@on_arrays(np.copysign)
def copysign(magnitude: Lanes, sign: Lanes) -> Lanes:
    return magnitude.builtin("copysign", sign)
