"""The result of differentiating: a value that can be used as it is, with its error and cost."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from downslope._checks import Array, InputTypeError

Status: TypeAlias = Literal["ok", "unreliable", "kink", "jump"]

# From best to worst; the searches work with positions in this tuple.
STATUSES: tuple[Status, ...] = ("ok", "unreliable", "kink", "jump")
OK, UNRELIABLE, KINK, JUMP = range(4)


@dataclass(frozen=True, eq=False)
class Estimate(NDArrayOperatorsMixin):
    """A numerical derivative. In arithmetic, indexing and NumPy calls it stands for its `value`.

    Attributes:
        value: A float, an array, or a dict of arrays if `x` was one.
        error: A bound on the distance from the true derivative, in the form of `value`.
        evaluations: The number of points at which the function was evaluated.
        status: The worst among the entries: "ok", "unreliable", "kink" or "jump".
        statuses: The status of each entry, in the form of `value`.
    """

    value: Any
    error: Any
    evaluations: int
    status: Status
    statuses: Any

    def __float__(self) -> float:
        return float(self.__array__().item())

    def __bool__(self) -> bool:
        return bool(self.value)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if isinstance(self.value, dict):
            raise InputTypeError("this estimate is a dict of arrays; pick one by its key")
        return np.array(self.value, dtype=dtype, copy=copy)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        arrays = [np.asarray(item) if isinstance(item, Estimate) else item for item in inputs]
        if "out" in options:
            options["out"] = tuple(
                np.asarray(item) if isinstance(item, Estimate) else item for item in options["out"]
            )
        return getattr(ufunc, method)(*arrays, **options)

    def __getattr__(self, name: str) -> Any:
        """Lend the value's own attributes, such as `shape`, `T`, `max` and `items`."""
        if name.startswith("_") or name == "value":
            raise AttributeError(name)
        value = self.value
        return getattr(np.float64(value) if isinstance(value, float) else value, name)

    def __getitem__(self, index: Any) -> Any:
        return self.value[index]

    def __len__(self) -> int:
        return len(self.value)

    def __iter__(self) -> Iterator[Any]:
        entries: Iterator[Any] = iter(self.value)
        return entries

    def __round__(self, digits: int | None = None) -> float:
        return round(float(self), digits)

    def __format__(self, spec: str) -> str:
        return format(self.value, spec) if spec else repr(self)

    def __repr__(self) -> str:
        errors = self.error.values() if isinstance(self.error, dict) else [self.error]
        largest = max((np.max(error, initial=0.0) for error in errors), default=0.0)
        relation = "=" if isinstance(self.error, float) else "≤"
        return (
            f"Estimate({self.value!r}, error{relation}{largest:.2g},"
            f" evaluations={self.evaluations}, status={self.status!r})"
        )
