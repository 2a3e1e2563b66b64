"""The caller's start, bounds and fixed parameters, and the vector of those that are free."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from downslope._checks import Array, InputError, InputTypeError
from downslope.derivatives.calling.bounds import read_bounds
from downslope.derivatives.calling.layout import PointLayout
from downslope.derivatives.vectors import replaced
from downslope.descent.problem.box import Box


class Parameters:
    """Solvers see only the free entries of `x0`, as one vector that begins at `start`.

    An entry's *name* is what indexes it: a key, an index, a tuple of indices, or (key, *indices).
    """

    def __init__(self, x0: object, bounds: object = None, fixed: Any = ()) -> None:
        self.layout = layout = PointLayout(x0, "x0")
        if layout.size == 0:
            raise InputError("x0 is empty; it needs at least one number")
        lower, upper = read_bounds(bounds, layout, allow_equal=True)
        self.free = np.flatnonzero((lower < upper) & ~self._chosen(fixed))
        self.start, self.box = layout.flat[self.free], Box(lower[self.free], upper[self.free])
        self.has_fixed = len(self.free) < layout.size
        self.is_vector = not (self.has_fixed or layout.is_dict) and np.ndim(layout.point()) == 1

    def expand(self, x: Array, fill: float | None = None) -> Array:
        """A new vector of all the entries. The fixed ones have their own values, or `fill`."""
        if not self.has_fixed:
            return x.copy()
        flat = self.layout.flat.copy() if fill is None else np.full(self.layout.size, fill)
        flat[self.free] = x
        return flat

    def argument(self, x: Array) -> Any:
        """A copy in the form of `x0`, for the caller's function."""
        return x.copy() if self.is_vector else self.layout.restore(self.expand(x))

    def moved(self, x: Array, index: int, entry: float) -> Any:
        """The same with one entry replaced."""
        x = replaced(x, index, entry)
        return x if self.is_vector else self.argument(x)

    def shaped(self, x: Array, fill: float | None = None) -> Any:
        """A copy in the form of `x0` for a result, with plain floats for single numbers."""
        return self.layout.shaped(self.expand(x, fill))

    def names(self, chosen: Array) -> list[Any]:
        """The names of the free variables that a mask picks."""
        return [self.name(entry) for entry in self.free[chosen].tolist()]

    def name(self, entry: int) -> Any:
        if self.is_vector:
            return entry
        block, index = self.layout.locate(entry)
        parts = (block.key, *index) if self.layout.is_dict else index or (0,)
        return parts[0] if len(parts) == 1 else parts

    def listed(self, chosen: Array, most: int = 6) -> str:
        """The free variables that a mask picks, for a sentence."""
        entries = self.free[chosen].tolist()
        labels = [self.layout.label(entry) for entry in entries[:most]]
        if len(entries) > most:
            labels.append(f"{len(entries) - most:,} more")
        return " and ".join(filter(None, [", ".join(labels[:-1]), *labels[-1:]]))

    def entries(self, name: Any) -> range:
        """The positions among all the entries of one name; a key stands for its whole array."""
        for block in self.layout.blocks if self.layout.is_dict else ():
            if block.key == name:
                return range(block.start, block.stop)
        try:
            entry = self.layout.entry_at(name)
        except (TypeError, ValueError):
            blocks = self.layout.blocks
            known = {block.key: block.shape for block in blocks}
            if not self.layout.is_dict:
                advice = f"x0 has shape {blocks[0].shape}, so give an index"
            else:
                advice = f"the names are {known if any(known.values()) else list(known)}"
            raise InputError(f"there is no parameter {name!r}; {advice}") from None
        return range(entry, entry + 1)

    def _chosen(self, fixed: Any) -> Array:
        if isinstance(fixed, Mapping):
            raise InputTypeError("fixed takes a list of names; the values come from x0")
        if fixed is None:
            fixed = ()
        names = (
            list(fixed) if isinstance(fixed, Iterable) and not isinstance(fixed, str) else [fixed]
        )
        if any(isinstance(name, bool | np.bool_ | np.ndarray | list) for name in names):
            mask = np.ravel(names)
            if mask.dtype != bool or mask.size != self.layout.size:
                raise InputError(
                    "fixed must list names or indices, or be True or False for each entry of x0"
                )
            return mask
        mask = np.zeros(self.layout.size, bool)
        for name in names:
            entries = self.entries(name)
            mask[entries.start : entries.stop] = True
        return mask


def flatten(point: Any) -> Array:
    """All the entries of a result that is in the form of `x0`."""
    parts = point.values() if isinstance(point, dict) else [point]
    return np.concatenate([np.ravel(part) for part in parts])
