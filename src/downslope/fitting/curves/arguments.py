"""`curve_fit`'s parameters: their names, starts and bounds, in SciPy's spellings and by name."""

import inspect
import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from downslope._checks import Array, InputError, InputTypeError, real_array
from downslope.problem.box import Box
from downslope.problem.parameters import named_start

_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
_signatures: WeakKeyDictionary[Callable[..., Any], list[inspect.Parameter]] = WeakKeyDictionary()


def read_start(model: Callable[..., Any], p0: Any) -> tuple[Callable[..., Any], dict[str, Any]]:
    """The model with only the parameters to fit, and their starts by name. NaN is none."""
    if not callable(model):
        raise InputTypeError(f"the model must be a function of x, not {type(model).__name__}")
    declared = _declared(model)
    positional = [each for each in declared if each.kind in _POSITIONAL]
    names, p0 = [each.name for each in positional], named_start(p0)
    stem = next((each.name for each in declared if each.kind is each.VAR_POSITIONAL), None)
    if isinstance(p0, Mapping):
        if stem and not names:
            return model, dict(p0)
        require_names(p0, names, "p0")
        kept = {
            p.name: p.default for p in positional if p.default is not p.empty and p.name not in p0
        }
        starts = {name: p0.get(name, math.nan) for name in names if name not in kept}
        return partial(_by_position, model, names, kept) if kept else model, starts
    if p0 is None:
        if not names:
            raise InputError(
                "the model's parameters cannot be counted; write it as f(x, a, b), or give p0"
            )
        return model, dict.fromkeys(names, math.nan)
    is_table = isinstance(p0, np.ndarray) and p0.ndim > 1
    values = list(np.moveaxis(p0, -1, 0) if is_table else p0 if np.iterable(p0) else [p0])
    required = sum(each.default is each.empty for each in positional)
    if len(values) < max(required, 1) or (len(values) > len(names) and declared and not stem):
        raise InputTypeError(f"p0 has {len(values)} values, but the model takes {', '.join(names)}")
    names += [f"{stem or 'p'}{index}" for index in range(len(values) - len(names))]
    return model, dict(zip(names, values, strict=False))


def _declared(model: Callable[..., Any]) -> list[inspect.Parameter]:
    """The parameters after x. Reading them takes a tenth of a small fit, so they are kept."""
    if inspect.isfunction(model) and model in _signatures:
        return _signatures[model]
    try:
        declared = [*inspect.signature(model).parameters.values()][1:]
    except ValueError:  # It is compiled.
        declared = []
    if inspect.isfunction(model):
        _signatures[model] = declared
    return declared


def _by_position(
    model: Callable[..., Any], names: list[str], kept: dict[str, Any], x: Any, *values: Any
) -> Any:
    given = iter(values)
    return model(x, *(kept[name] if name in kept else next(given) for name in names))


def start_table(starts: dict[str, Any], shape: tuple[int, ...]) -> Array:
    """A row for each curve, of which there is this `shape`. A start may differ among them."""
    table = np.empty((*shape, len(starts)))
    for index, (name, start) in enumerate(starts.items()):
        if not isinstance(start, float | int):
            start = real_array(math.nan if start is None else start, f"the start of {name}")
            if start.size != 1 and start.shape != shape:
                each = f", or an array of shape {shape}" * bool(shape)
                raise InputError(
                    f"the start of {name} has shape {start.shape}; give a number{each}"
                )
            start = start.item() if start.size == 1 else start
        table[..., index] = start
    if np.isinf(table).any():
        raise InputError("p0 contains an infinite value")
    return table.reshape(-1, len(starts))


def read_box(bounds: Any, names: list[str]) -> Box:
    """From (lower, upper), a `scipy.optimize.Bounds`, or {name: (lower, upper)}."""
    sides = np.empty((2, len(names)))
    sides[0], sides[1] = -math.inf, math.inf
    if bounds is None:
        return Box(*sides)
    if isinstance(bounds, Mapping):
        require_names(bounds, names, "bounds")
    try:
        if isinstance(bounds, Mapping):
            pairs = [(None, None) if bounds.get(name) is None else bounds[name] for name in names]
            bounds = zip(*pairs, strict=True)
        elif hasattr(bounds, "lb"):
            bounds = bounds.lb, bounds.ub
        for side, given in zip(sides, bounds, strict=True):
            given = np.broadcast_to(np.array(given, float), len(names))  # None becomes NaN.
            np.copyto(side, given, where=~np.isnan(given))
    except (TypeError, ValueError):
        raise InputError(
            f"bounds must be (lower, upper), each one number or {len(names)}; or by name, as in"
            f" {{{names[0]!r}: (0, None)}}"
        ) from None
    for index in np.flatnonzero(sides[0] > sides[1]).tolist():
        raise InputError(f"the lower bound of {names[index]} must be below its upper bound")
    return Box(*sides)


def chosen_names(given: Any, names: list[str], option: str) -> Array:
    """Which parameters an option lists."""
    listed = [given] if isinstance(given, str) else [] if given is None else given
    if isinstance(listed, Mapping):
        raise InputTypeError(f"{option} takes a list of names; the values come from p0")
    require_names(listed := list(listed), names, option)
    return np.array([name in listed for name in names])


def require_names(given: Any, names: list[str], option: str) -> None:
    for name in given:
        if name not in names:
            raise InputError(f"{option} names {name!r}, but the parameters are {', '.join(names)}")


def free_parameters(starts: Array, box: Box, is_fixed: Array, names: list[str]) -> Array:
    """Their positions. Equal bounds fix a parameter too, and so complete its start."""
    if box.is_bounded:
        np.copyto(starts, box.lower, where=np.isnan(starts) & (box.widths == 0))
        for row, index in np.argwhere((starts < box.lower) | (starts > box.upper))[:1].tolist():
            raise InputError(
                f"p0 has {names[index]} = {starts[row, index]:g}, outside its bounds"
                f" ({box.lower[index]:g}, {box.upper[index]:g})"
            )
    for index in is_fixed.nonzero()[0].tolist():
        if np.isnan(starts[:, index]).any():
            raise InputError(f"{names[index]} is fixed, so give its value in `p0`")
    return (~is_fixed & (box.widths > 0)).nonzero()[0]
