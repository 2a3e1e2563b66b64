"""A function and a point, presented as lines: along coordinates, or along any direction."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np

from downslope._checks import Array, InputError, InputTypeError
from downslope.derivatives.calling.layout import PointBlock, PointLayout
from downslope.derivatives.calling.policy import Caller, require_finite_centre, value_at_centre
from downslope.derivatives.calling.workers import Map, Workers, in_turn, mapper
from downslope.derivatives.lines import Lines
from downslope.derivatives.precision import DOUBLE, SINGLE, precision_of

# Points are built in blocks of this many numbers, which stay in the processor's cache.
_BLOCK = 1 << 14
# A block still has this many points, unless each has more numbers than this.
_FEWEST_POINTS, _HUGE_POINT = 8, 1 << 18
_TASKS = 64  # enough to balance the workers' loads, and few enough to be cheap to send
_MOST_ENTRIES = 1 << 27  # a gigabyte for each of the result's arrays
# Shares of an entry's size by which it is nudged: enough to show in float32.
_NUDGE = (0.01, 0.02)


@dataclass(frozen=True)
class _BatchCall:
    """Builds points and evaluates them. It can be pickled, and so sent to another process.

    A request is (entries, values): row k sets `entries[k]` of x to `values[k]`. If `entries` is
    None, the rows of `values` are whole points.
    """

    caller: Caller
    layout: PointLayout
    vectorized: bool
    elementwise: bool

    def __call__(self, request: tuple[Array | None, Array]) -> Array:
        entries, values = request
        width = 1 if self.elementwise else self.layout.size
        rows = max(_FEWEST_POINTS if width <= _HUGE_POINT else 1, _BLOCK // width)
        results = np.empty((len(values), *self.caller.shape), values.dtype)
        with np.errstate(all="ignore"):
            for start in range(0, len(values), rows):
                block = slice(start, start + rows)
                points = self._build(None if entries is None else entries[block], values[block])
                results[block] = self._evaluate(points)
        return results.reshape(len(values), -1)

    def _build(self, entries: Array | None, values: Array) -> Array:
        if entries is None:
            return values
        points = np.empty((len(values), self.layout.size), values.dtype)
        points[:] = self.layout.flat
        points[np.arange(len(values))[:, None], entries] = values
        return points

    def _evaluate(self, points: Array) -> Any:
        layout, is_complex = self.layout, points.dtype.kind == "c"
        if self.vectorized:
            return self.caller.together(points, np.asarray if self.elementwise else layout.restore)
        if self.elementwise:
            return self.caller.each(points.tolist() if is_complex else points, is_complex)
        each = map(layout.restore, points) if layout.is_dict else layout.restore(points)
        return self.caller.each(each, is_complex)


class Evaluator:
    """Evaluates `f` around `x` and counts the evaluations. Make one with `evaluator_for`."""

    def __init__(
        self,
        f: Callable[[Any], Any],
        layout: PointLayout,
        run: Map,
        *,
        vectorized: bool,
        in_place: bool,
        elementwise: bool,
    ) -> None:
        self.layout, self._run, self._in_place = layout, run, in_place
        self.storage = _storage_of(layout) if in_place else DOUBLE
        if in_place:
            f = partial(_call_in_place, f, layout)
        first = layout.flat[:1].copy() if elementwise else layout.restore(layout.flat[None].copy())
        if not vectorized:
            first = first[0] if elementwise else layout.point()
        centre, self.precision = value_at_centre(f, first)
        if vectorized and centre.shape[:1] != (1,):
            raise InputError(
                "with vectorized=True, f takes points stacked along a new first axis and returns"
                f" one value for each, but for one point it returned shape {centre.shape}"
            )
        self.shape = centre.shape[1:] if vectorized else centre.shape
        self.evaluations = 1
        self._batch_call = _BatchCall(Caller(f, self.shape), layout, vectorized, elementwise)
        self.centre = centre.reshape(1, -1)
        require_room(layout.size * centre.size)
        if elementwise and layout.size > 1:
            self.centre = np.vstack([self.centre, self.evaluate(None, layout.flat[1:])])
        require_finite_centre(self.centre)

    def require_scalar(self, advice: str) -> None:
        if math.prod(self.shape) != 1:
            raise InputError(f"f must return one number, but returned shape {self.shape}; {advice}")

    def evaluate(self, entries: Array | None, values: Array) -> Array:
        """A row of outputs for each row of the request; see `_BatchCall`."""
        self.evaluations += len(values)
        if self._run is in_turn:
            return self._batch_call((entries, values))
        size = -(-len(values) // _TASKS)
        tasks = [
            (
                None if entries is None else entries[start : start + size],
                values[start : start + size],
            )
            for start in range(0, len(values), size)
        ]
        return np.concatenate(self._run(self._batch_call, tasks))

    def lines(
        self, evaluate: Callable[[Array, Array], Array], origin: Array, lower: Array, upper: Array
    ) -> Lines:
        """Lines through x, on which `evaluate` places the points."""
        centre = np.broadcast_to(self.centre, (len(origin), self.centre.shape[1]))
        scale = np.maximum(np.abs(origin), 1.0)
        return Lines(evaluate, origin, centre, lower, upper, scale, self.precision, self.storage)

    def coordinates(self, lower: Array, upper: Array) -> Lines:
        """One line for each entry of x."""
        elementwise = self._batch_call.elementwise

        def evaluate(index: Array, points: Array) -> Array:
            if elementwise:
                return self.evaluate(None, points)
            return self.evaluate(index[:, None], points[:, None])

        lines = self.lines(evaluate, self.layout.flat, lower, upper)
        return replace(lines, related=False) if elementwise else lines

    def refuse_ignored_argument(self, blocks: list[PointBlock], lower: Array, upper: Array) -> None:
        """Tell a function that is constant in these blocks from one that reads the caller's own.

        The arrays are nudged for one evaluation, at which the argument is still x.
        """
        blocks = [block for block in blocks if _is_writable(block.given)]
        if self._in_place or not blocks:
            return
        flat = self.layout.flat
        shift = np.random.default_rng(0).uniform(*_NUDGE, flat.size) * np.maximum(abs(flat), 1)
        moved = np.where(flat + shift <= upper, flat + shift, np.maximum(flat - shift, lower))
        self.evaluations += 1
        with _preserved(blocks):
            for block in blocks:
                nudged = moved[block.start : block.stop].reshape(block.shape)
                block.given[...] = nudged if block.given.dtype.kind == "f" else np.ceil(nudged)
            value = self._batch_call((None, flat[None].copy()))
        if not np.array_equal(value, self.centre):
            raise InputError(
                "f ignores its argument and reads the array that was passed as x, so every"
                " difference is zero. Pass in_place=True, or make f use its argument"
            )


@contextmanager
def evaluator_for(
    f: Callable[[Any], Any],
    layout: PointLayout,
    *,
    vectorized: bool = False,
    workers: Workers = None,
    in_place: bool = False,
    elementwise: bool = False,
) -> Iterator[Evaluator]:
    """Yield the evaluator, with NumPy's warnings off; the caller's arrays end as they began."""
    if layout.size == 0:
        raise InputError("x is empty, so there is nothing to differentiate")
    if in_place and (vectorized or workers is not None):
        raise InputError(
            "in_place=True changes one shared x, so it excludes vectorized and workers"
        )
    with _preserved(layout.blocks), np.errstate(all="ignore"), mapper(workers) as run:
        yield Evaluator(
            f, layout, run, vectorized=vectorized, in_place=in_place, elementwise=elementwise
        )


def require_room(entries: int) -> None:
    if entries > _MOST_ENTRIES:
        raise InputError(
            f"the result would have {entries:,} entries, and the limit is {_MOST_ENTRIES:,};"
            " differentiate with respect to part of x"
        )


def _is_writable(given: object) -> bool:
    return isinstance(given, np.ndarray) and given.flags.writeable and given.dtype.kind in "fiu"


@contextmanager
def _preserved(blocks: list[PointBlock]) -> Iterator[None]:
    saved = [(block.given, block.given.copy()) for block in blocks if _is_writable(block.given)]
    try:
        yield
    finally:
        for given, original in saved:
            if (given != original).any():
                given[...] = original


def _storage_of(layout: PointLayout) -> float:
    for block in layout.blocks:
        if not _is_writable(block.given) or block.given.dtype not in (np.float32, np.float64):
            raise InputTypeError(
                f"in_place=True writes into {block.name}, so it must be a writable NumPy array"
                " of float64 or float32"
            )
    for first, second in combinations(layout.blocks, 2):
        if np.shares_memory(first.given, second.given):
            raise InputError(f"{first.name} and {second.name} are the same weights; pass only one")
    return min(SINGLE, max(precision_of(block.given.dtype) for block in layout.blocks))


def _call_in_place(f: Callable[[Any], Any], layout: PointLayout, point: Any) -> Any:
    for block in layout.blocks:
        block.given[...] = point[block.key] if layout.is_dict else point
    return f(layout.given)
