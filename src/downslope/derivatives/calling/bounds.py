"""Reading `bounds=` in each of its spellings, without ever taking one for another."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from downslope._checks import Array, InputError
from downslope.derivatives.calling.layout import PointLayout


def read_bounds(
    bounds: Any, layout: PointLayout, *, allow_equal: bool = False
) -> tuple[Array, Array]:
    """The lower and upper bound of each entry, which must hold the point between them.

    `bounds` is (lower, upper), a `scipy.optimize.Bounds`, a pair for each entry, or a dict of
    pairs by key or index. None is no bound.
    """
    if bounds is None:
        return np.full(layout.size, -math.inf), np.full(layout.size, math.inf)
    lower, upper = _sides(list(bounds) if isinstance(bounds, Iterator) else bounds, layout)
    for entry in np.flatnonzero(~(lower <= upper if allow_equal else lower < upper))[:1]:
        raise InputError(
            f"the lower bound of {layout.label(entry)}, {lower[entry]:g}, must be below its upper"
            f" bound, {upper[entry]:g}"
        )
    for entry in np.flatnonzero((layout.flat < lower) | (layout.flat > upper))[:1]:
        raise InputError(
            f"{layout.label(entry)} = {layout.flat[entry]:g} lies outside its bounds"
            f" ({lower[entry]:g}, {upper[entry]:g})"
        )
    return lower, upper


def _sides(bounds: Any, layout: PointLayout) -> tuple[Array, Array]:
    if hasattr(bounds, "lb") and hasattr(bounds, "ub"):
        return _flat_sides(bounds.lb, bounds.ub, layout)
    if isinstance(bounds, Mapping):
        if not layout.is_dict:
            return _by_index(bounds, layout)
        pairs = {key: _pair(pair, f"bounds[{key!r}]") for key, pair in bounds.items()}
        lower, upper = ({key: pair[side] for key, pair in pairs.items()} for side in (0, 1))
        return _spread(lower, upper, layout)
    if not (_has_length(bounds, layout.size) and all(map(_is_pair_of_numbers, bounds))):
        return _spread(*_pair(bounds, "bounds"), layout)
    lowers, uppers = zip(*bounds, strict=True)
    by_entry = _flat_sides(lowers, uppers, layout)
    # Two pairs for two entries may also be (lower, upper), unless they are a list of tuples.
    are_tuples = [isinstance(item, tuple) for item in bounds]
    if layout.size != 2 or (isinstance(bounds, list) and all(are_tuples)):
        return by_entry
    by_side = _flat_sides(bounds[0], bounds[1], layout)
    if isinstance(bounds, tuple) and not any(are_tuples):
        return by_side
    return _either_reading(bounds, by_entry, by_side, layout)


def _by_index(bounds: Mapping[Any, Any], layout: PointLayout) -> tuple[Array, Array]:
    sides = np.full((2, layout.size), None)
    for index, pair in bounds.items():
        if isinstance(index, str):
            raise InputError("bounds by name need a point that is a dict of named values")
        sides[:, layout.entry_at(index)] = _pair(pair, f"bounds[{index!r}]")
    return _flat_sides(sides[0], sides[1], layout)


def _either_reading(
    bounds: Any, by_entry: tuple[Array, Array], by_side: tuple[Array, Array], layout: PointLayout
) -> tuple[Array, Array]:
    """The one reading of two pairs that makes sense."""
    if np.array_equal(by_entry, by_side) or not _is_possible(*by_side, layout):
        return by_entry
    if not _is_possible(*by_entry, layout):
        return by_side
    (a, b), (c, d) = np.asarray(bounds, object).tolist()
    raise InputError(
        f"these bounds are ambiguous. For a pair for each entry, write [({a}, {b}), ({c}, {d})];"
        f" for (lower, upper), write ([{a}, {b}], [{c}, {d}])"
    )


def _is_possible(lower: Array, upper: Array, layout: PointLayout) -> bool:
    """Whether anyone could mean these bounds: equal ones pin an entry where it is."""
    return bool(((lower < upper) | ((lower == upper) & (lower == layout.flat))).all())


def _flat_sides(lower: Any, upper: Any, layout: PointLayout) -> tuple[Array, Array]:
    """Sides that list the entries in order, whatever the form of the point."""
    sides = (np.asarray(side, object).squeeze() for side in (lower, upper))
    first, second = (
        layout.restore(side.ravel()) if side.size == layout.size else side for side in sides
    )
    return _spread(first, second, layout)


def _spread(lower: Any, upper: Any, layout: PointLayout) -> tuple[Array, Array]:
    return (
        layout.spread(lower, "the lower bound", -math.inf),
        layout.spread(upper, "the upper bound", math.inf),
    )


def _pair(value: Any, name: str) -> tuple[Any, Any]:
    if value is None:
        return None, None
    if not _has_length(value, 2):
        raise InputError(f"{name} must be (lower, upper) or a pair for each entry, not {value!r}")
    return value[0], value[1]


def _has_length(value: Any, length: int) -> bool:
    is_sequence = isinstance(value, list | tuple) or np.ndim(value) > 0
    return is_sequence and len(value) == length


def _is_pair_of_numbers(value: Any) -> bool:
    return _has_length(value, 2) and all(
        isinstance(item, int | float) or np.ndim(item) == 0 for item in value
    )
