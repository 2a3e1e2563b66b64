"""SciPy's `logsumexp` and its relatives make a plain array of their argument, with no hook.

So a function that names them is traced as a copy, in which those names mean versions in plain
NumPy. The function itself, its module and SciPy stay as they are.
"""

import dis
from collections.abc import Iterator
from functools import partial
from types import CellType, CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from downslope.derivatives.calling.policy import WithArgs

_DEPTH = 4  # of the functions that call one another, and of names such as scipy.special.softmax


def logsumexp(a: Any, axis: Any = None, b: Any = 1.0, keepdims: bool = False) -> Any:
    top = np.floor(np.max(a, axis, keepdims=True))  # A constant, so that exp cannot overflow.
    total = np.log(np.sum(b * np.exp(a - top), axis, keepdims=True)) + top
    return total if keepdims else np.sum(total, axis)


def log_softmax(x: Any, axis: Any = None) -> Any:
    return x - logsumexp(x, axis, keepdims=True)


_STAND_INS = {
    "logsumexp": logsumexp,
    "log_softmax": log_softmax,
    "softmax": lambda x, axis=None: np.exp(log_softmax(x, axis)),
    "softplus": lambda x: np.logaddexp(0, x),
}


def with_stand_ins(item: Any, names: frozenset[str] = frozenset(), depth: int = _DEPTH) -> Any:
    """`item` itself, unless it leads to one of those functions. `names` are its caller's."""
    if depth < 0:
        return item
    if isinstance(item, MethodType):
        function = with_stand_ins(item.__func__, names, depth)
        return item if function is item.__func__ else MethodType(function, item.__self__)
    if isinstance(item, WithArgs):
        return WithArgs(with_stand_ins(item.f), item.args)
    if isinstance(item, partial):
        return partial(with_stand_ins(item.func, names, depth), *item.args, **item.keywords)
    if isinstance(item, ModuleType) and item.__name__ in ("scipy", "scipy.special"):
        found = _replaced(vars(item), names, depth) if names & _STAND_INS.keys() else {}
        return SimpleNamespace(**vars(item) | found) if found else item
    if not isinstance(item, FunctionType):
        return item
    if (item.__module__ or "").startswith(("scipy.", "numpy", "downslope")):
        is_special = item.__module__.startswith("scipy.special")
        return _STAND_INS.get(item.__name__, item) if is_special else item
    return _copied(item, depth)


def _copied(function: FunctionType, depth: int) -> FunctionType:
    codes = list(_codes(function.__code__))
    names, cells = frozenset(n for code in codes for n in code.co_names), function.__closure__ or ()
    found = _replaced(function.__globals__, names, depth)
    closure = tuple(_cell(cell, names, depth) for cell in cells)
    if not found and all(new is old for new, old in zip(closure, cells, strict=True)):
        return function
    if any(i.opname == "STORE_GLOBAL" for code in codes for i in dis.get_instructions(code)):
        return function  # A copy would assign to its own copy of the module.
    scope = function.__globals__ | found
    copy = FunctionType(function.__code__, scope, None, function.__defaults__, closure)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def _replaced(scope: dict[str, Any], names: frozenset[str], depth: int) -> dict[str, Any]:
    found = {name: with_stand_ins(scope[name], names, depth - 1) for name in names & scope.keys()}
    return {name: item for name, item in found.items() if item is not scope[name]}


def _cell(cell: CellType, names: frozenset[str], depth: int) -> CellType:
    try:
        item = with_stand_ins(cell.cell_contents, names, depth - 1)
    except ValueError:  # The cell is still empty.
        return cell
    return cell if item is cell.cell_contents else CellType(item)


def _codes(code: CodeType) -> Iterator[CodeType]:
    """A function's code, and that of the lambdas and comprehensions within it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)
