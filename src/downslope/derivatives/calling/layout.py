"""Between the caller's numbers, arrays and dicts of arrays, and one flat float64 vector."""

import math
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np

from downslope._checks import Array, InputError, InputTypeError, real_array, require_finite


class PointBlock(NamedTuple):
    """One array of the point. `given` is the caller's own object."""

    key: Hashable
    name: str
    shape: tuple[int, ...]
    start: int
    stop: int
    given: Any


class PointLayout:
    """The structure of a point `x`, whose values are copied to `flat`."""

    def __init__(self, x: object, name: str = "x") -> None:
        """`name` is what messages call the whole point."""
        self.given = x
        self.is_dict = isinstance(x, Mapping)
        self.blocks: list[PointBlock] = []
        arrays, start = [], 0
        for key, item in x.items() if isinstance(x, Mapping) else [(None, x)]:
            label = str(key) if self.is_dict else "x"
            described = f"{name}[{key!r}]" if self.is_dict else name
            array = real_array(item, described)
            if array.ndim or not math.isfinite(array):
                require_finite(array, described)
            self.blocks.append(PointBlock(key, label, array.shape, start, start + array.size, item))
            arrays.append(array.ravel())
            start += array.size
        self.size = start
        self.flat: Array = np.concatenate(arrays or [np.zeros(0)], dtype=np.float64)

    def restore(self, flat: Array) -> Any:
        """Give the last axis the structure of `x`; a single number becomes a scalar."""
        lead = flat.shape[:-1]
        if not self.is_dict:
            shape = self.blocks[0].shape
            return flat if len(shape) == 1 else flat.reshape(lead + shape)[()]
        return {
            key: flat[..., start:stop].reshape(lead + shape) if lead or shape else flat[start]
            for key, _, shape, start, stop, _ in self.blocks
        }

    def shaped(self, flat: Array) -> Any:
        """The same for a result, with plain floats for single numbers."""
        point = self.restore(flat)
        if self.is_dict:
            return {key: item if item.ndim else float(item) for key, item in point.items()}
        return point if point.ndim else float(point)

    def point(self) -> Any:
        """A float64 copy of `x`."""
        return self.restore(self.flat.copy())

    def spread(self, values: object, name: str, default: float) -> Array:
        """One value for each entry, from None, a number, an array, or a dict of any of these."""
        flat = np.full(self.size, default)
        if values is None:
            return flat
        if isinstance(values, Mapping):
            unknown = set(values) - {block.key for block in self.blocks}
            if unknown:
                raise InputError(f"{name} has keys that x lacks: {sorted(map(str, unknown))}")
        for block in self.blocks:
            item = values.get(block.key) if isinstance(values, Mapping) else values
            if item is not None:
                if isinstance(item, list | tuple) or np.asarray(item).dtype == object:
                    item = np.asarray(item, object)
                    item = np.where(np.equal(item, np.array(None)), default, item)
                array = real_array(item, name)
                try:
                    flat[block.start : block.stop] = np.broadcast_to(array, block.shape).ravel()
                except ValueError:
                    raise InputError(
                        f"{name} has shape {array.shape}, which does not fit {block.name}"
                        f" with shape {block.shape}"
                    ) from None
        return flat

    def parts(self, gradient: Any) -> list[Array]:
        """The flat arrays of a gradient, which must have the form of `x`."""
        keys = [block.key for block in self.blocks]
        if self.is_dict and not (isinstance(gradient, Mapping) and gradient.keys() >= set(keys)):
            found = list(gradient) if isinstance(gradient, Mapping) else type(gradient).__name__
            raise InputError(f"grad must return a dict with the keys {keys}, but returned {found}")
        parts = []
        for block in self.blocks:
            part = real_array(
                gradient[block.key] if self.is_dict else gradient, "the value of grad"
            )
            if part.squeeze().shape != tuple(side for side in block.shape if side != 1):
                hint = "; it looks transposed" if part.shape[::-1] == block.shape else ""
                raise InputError(
                    f"grad returned shape {part.shape} for {block.name} of shape"
                    f" {block.shape}{hint}"
                )
            parts.append(part.ravel())
        return parts

    def steps(self, step: object) -> Array | None:
        """The checked step of each entry, if any was given."""
        if step is None:
            return None
        steps = self.spread(step, "step", math.nan)
        if not (np.isfinite(steps) & (steps > 0)).all():
            raise InputError(f"step must be positive and finite for every entry, not {step!r}")
        return steps

    def block_of(self, entry: int) -> PointBlock:
        return next(block for block in self.blocks if entry < block.stop)

    def locate(self, entry: int) -> tuple[PointBlock, tuple[int, ...]]:
        block = self.block_of(entry)
        index = np.unravel_index(entry - block.start, block.shape) if block.shape else ()
        return block, tuple(map(int, index))

    def label(self, entry: int) -> str:
        block, index = self.locate(entry)
        return f"{block.name}{list(index)}" if index else block.name

    def entry_at(self, index: Any) -> int:
        """The position of `x[index]`, or for a dict of `x[key][rest]` with index (key, *rest)."""
        parts = index if isinstance(index, tuple) else (index,)
        block = self.blocks[0]
        if self.is_dict:
            keyed = {block.key: block for block in self.blocks}
            if not parts or parts[0] not in keyed:
                raise InputError(f"index must start with one of x's keys {list(keyed)}")
            block, parts = keyed[parts[0]], parts[1:]
            if len(parts) == 1 and isinstance(parts[0], tuple):
                parts = parts[0]
        if not all(isinstance(part, int | np.integer) for part in parts):
            raise InputTypeError(f"index must be a whole number or a tuple of them, not {index!r}")
        shape = block.shape or (1,) * len(parts)
        if len(parts) != len(shape) or not all(
            -length <= part < length for part, length in zip(parts, shape, strict=True)
        ):
            raise InputError(
                f"index {index!r} does not name one entry of {block.name}, of shape {block.shape}"
            )
        return block.start + (int(np.ravel_multi_index(parts, shape, mode="wrap")) if parts else 0)
