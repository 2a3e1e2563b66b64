"""Numba's modules, imported when they are first used.

Importing Numba takes longer than predicting a few rows does. So no file of kernels imports it, or
touches these, until a kernel is compiled or loaded.
"""

import sys
from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, Any

__all__ = ["before_compiling", "cgutils", "ir", "is_numba_loaded", "native", "numba", "types"]

before_compiling: list[Callable[[], object]] = []  # called for each kernel that is not in the cache


class _Module:
    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("_"):  # Tools such as doctest look for these everywhere.
            raise AttributeError(attribute)
        value = getattr(import_module(self._name), attribute)
        setattr(self, attribute, value)
        return value


numba, types, cgutils = map(_Module, ("numba", "numba.core.types", "numba.core.cgutils"))
ir = _Module("llvmlite.ir")
if TYPE_CHECKING:
    from downslope._compiled import native
else:
    native = _Module("downslope._compiled.native")


def is_numba_loaded() -> bool:
    """Whether this package has used Numba in this process."""
    return "downslope._compiled.native" in sys.modules
