"""The caller's start, bounds and fixed parameters, and the vector of those that are free."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from downslope._checks import Array, InputError, InputTypeError, real_array
from downslope.derivatives.calling.bounds import read_bounds
from downslope.derivatives.calling.layout import PointLayout
from downslope.derivatives.vectors import replaced
from downslope.problem.box import Box

_LEAST_LENGTH = 1e-8  # as a share of x, so that steps survive its rounding
_SCALE_AT_ZERO = 1e-4  # as a share of a length
_WIDEST_NOISY_STEP = 0.2  # as a share of a variable's size


class Parameters:
    """Solvers see only the free entries of `x0`, as one vector that begins at `start`.

    An entry's *name* is what indexes it: a key, an index, a tuple of indices, or (key, *indices).
    """

    def __init__(self, x0: object, bounds: object = None, fixed: Any = ()) -> None:
        self.layout = layout = PointLayout(named_start(x0), "x0")
        if layout.size == 0:
            raise InputError("x0 is empty; it needs at least one number")
        lower, upper = read_bounds(bounds, layout, allow_equal=True)
        self.free = ((lower < upper) & ~self._chosen(fixed)).nonzero()[0]
        self.start, self.box = layout.flat[self.free], Box(lower[self.free], upper[self.free])
        self._start_sizes = np.abs(self.start)
        self.start_size = float(self._start_sizes.max(initial=0.0))
        self._last_lengths: tuple[Array | None, Array] = None, self.start
        self.has_fixed = len(self.free) < layout.size
        self.is_vector = not (self.has_fixed or layout.is_dict) and np.ndim(layout.point()) == 1

    def sizes(self, x: Array) -> Array:
        """The magnitude of each variable, as far as `x` and the start show it."""
        sizes: Array = np.maximum(np.abs(x), self._start_sizes)
        if np.count_nonzero(sizes) < len(sizes):
            sizes[sizes == 0] = 1.0
        return np.minimum(sizes, self.box.widths) if self.box.is_bounded else sizes

    def lengths(self, x: Array) -> Array:
        """A typical distance along each variable. One may sit at 1e9 and matter to within 1."""
        if x is self._last_lengths[0]:  # A step asks several times, and points never change.
            return self._last_lengths[1]
        here = np.abs(x)
        # A start at zero says nothing about scale, so such a variable borrows from the others.
        borrowed = min(1.0, float(np.maximum(here, self._start_sizes).max())) or 1.0
        sizes = np.maximum(here, np.where(self.start == 0, borrowed, self._start_sizes))
        travel = np.maximum(1.0, np.minimum(np.abs(x - self.start), here))
        lengths = np.maximum(np.minimum(sizes, travel), _LEAST_LENGTH * here)
        self._last_lengths = x, np.minimum(lengths, self.box.widths)
        return self._last_lengths[1]

    def scales(self, x: Array) -> Array:
        """The same, but finer for a variable that is far below its length."""
        lengths = self.lengths(x)
        return np.where(x == 0, _SCALE_AT_ZERO * lengths, np.minimum(lengths, np.abs(x)))

    def widest_steps(self, x: Array, is_noisy: bool) -> Array:
        """Limits for differences. Noise asks for ever wider ones, at which a solver may hang."""
        widest: Array = self.box.widths / 4
        return np.minimum(widest, _WIDEST_NOISY_STEP * self.sizes(x)) if is_noisy else widest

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

    def free_entries(self, gradient: Any) -> Array:
        """The free entries of a gradient in the form of `x0`, as an array of its own."""
        if self.is_vector and type(gradient) is np.ndarray and gradient.shape == self.free.shape:
            return real_array(gradient, "the result of grad").astype(np.float64)
        if isinstance(gradient, float) and math.isnan(gradient):
            return np.full(len(self.free), math.nan)
        parts = self.layout.parts(gradient)
        return np.concatenate(parts, dtype=np.float64)[self.free]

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


def named_start(x0: Any) -> Any:
    """A pandas Series with names is a dict."""
    if isinstance(x0, Mapping) and any(hasattr(item, "vary") for item in x0.values()):
        raise InputTypeError(
            "x0 is lmfit's Parameters, whose bounds and `vary` would be lost; pass its"
            " valuesdict(), with bounds= and fixed="
        )
    is_series = hasattr(x0, "iloc") and x0.ndim == 1
    if is_series and all(isinstance(name, str) for name in x0.index):
        if not x0.index.is_unique:
            raise InputError("x0 has the same name twice")
        return x0.to_dict()
    return x0


def flatten(point: Any) -> Array:
    """All the entries of a result that is in the form of `x0`."""
    parts = point.values() if isinstance(point, dict) else [point]
    return np.concatenate([np.ravel(part) for part in parts])
