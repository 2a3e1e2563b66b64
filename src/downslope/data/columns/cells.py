"""One column as its source holds it, in forms that no longer depend on the source's library."""

import itertools
import re
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from downslope._checks import Array, InputError
from downslope.data.columns.values import (
    EXACT_INTEGERS,
    as_object,
    cell_key,
    count_distinct,
    not_a_cell,
    seconds,
    texts,
)

if TYPE_CHECKING:
    import polars as pl

_PARALLEL_ROWS = 20_000  # Below this, starting threads costs more than they save.
_EXCERPT_CELLS = 2000
_REPEATS = 20  # A sample in which each text comes this often is likely to hold them all.


class _Sampled(ABC):
    """A column that is judged by the same few of its cells, however it is held."""

    @abstractmethod
    def _at(self, rows: Array) -> list[Any]: ...

    @abstractmethod
    def __len__(self) -> int: ...

    @cached_property
    def _spread_out(self) -> list[Any]:
        return self._at(np.arange(0, len(self), len(self) // _EXCERPT_CELLS + 1))

    def sample(self, count: int) -> list[Any]:
        """Return up to `count` cells from all over the column, less its gaps."""
        cells = self._spread_out[:: len(self._spread_out) // count + 1]
        return [cell for cell in cells if cell is not None]

    @cached_property
    def excerpt(self) -> str:
        """The text of cells from all over the column, each between two line feeds."""
        return "\n".join(["", *texts(self._spread_out), ""])


@dataclass(eq=False)
class Coded(_Sampled):
    """Python objects, each row an index into `distinct`, or -1 for a gap."""

    codes: Array
    distinct: list[Any]
    stored: str | None = None  # "category" if the column's own type says that it is one
    by_value: frozenset[str] = frozenset()  # names of categories that came as numbers or dates

    @property
    def coded(self) -> "Coded":
        return self

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, row: int) -> Any:
        return self.distinct[self.codes[row]] if self.codes[row] >= 0 else None

    def _at(self, rows: Array) -> list[Any]:
        return [self.distinct[code] if code >= 0 else None for code in self.codes[rows].tolist()]

    def find(self, pattern: str) -> list[str]:
        """Return the distinct texts that a pattern's first group matches in any cell."""
        matches = filter(None, map(re.compile(pattern).search, texts(self.distinct)))
        return list(dict.fromkeys(match[1] for match in matches))

    def counts(self) -> Array:
        """Return how many rows hold each of `distinct`."""
        after_gaps = np.add(self.codes, 1, dtype=np.intp)
        return np.bincount(after_gaps, minlength=len(self.distinct) + 1)[1:]

    def spread(self, values: list[Any], gap: Any, dtype: type) -> Array:
        """Return for each row the one of `values` that belongs to its cell."""
        return np.array([*values, gap], dtype).take(self.codes)


@dataclass(eq=False)
class Numeric:
    """Values that their source has typed, with NaN in the gaps. Times are in seconds."""

    kind: str
    values: Array
    zoned: bool | None = None
    decimal: str | None = None  # the mark that a file wrote them with

    @cached_property
    def coded(self) -> Coded:
        distinct, codes = np.unique(self.values, return_inverse=True)
        if len(distinct) and np.isnan(distinct[-1]):
            distinct, codes = distinct[:-1], np.where(codes == len(distinct) - 1, -1, codes)
        return Coded(codes, [as_object(self.kind, size) for size in distinct.tolist()])

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, row: int) -> Any:
        return as_object(self.kind, self.values[row].item())


class Text(_Sampled):
    """A long Polars column of text. It does what `Coded` does without listing every cell."""

    def __init__(self, series: "pl.Series") -> None:
        self.series = series
        self._found: dict[str, list[str]] = {}

    def __len__(self) -> int:
        return len(self.series)

    def __getitem__(self, row: int) -> Any:
        return self.series[int(row)]

    def _at(self, rows: Array) -> list[Any]:
        return self.series.gather(rows).to_list()

    def find(self, pattern: str) -> list[str]:
        if pattern not in self._found:
            strings = self.series.str
            is_found = strings.contains(pattern).any()  # It is far quicker than `extract`.
            found = strings.extract(pattern).unique(maintain_order=True) if is_found else ()
            self._found[pattern] = texts(found)
        return self._found[pattern]

    @cached_property
    def coded(self) -> Coded:
        sample, gaps = self._spread_out, self.series.null_count()
        distinct = set(sample)
        if _REPEATS * len(distinct) < len(sample):  # This spares one of two passes.
            coded = self._coded_by(sorted(texts(distinct)))
            if np.count_nonzero(coded.codes < 0) == gaps:
                return coded
        # Distinct hashes prove that no key repeats, many times sooner than `unique` would.
        may_be_keys = len(distinct) == len(sample) and not gaps
        if may_be_keys and count_distinct(self.series.hash().to_numpy()) == len(self):
            return Coded(np.arange(len(self)), self.series.to_list())
        return self._coded_by(self.series.unique(maintain_order=True).drop_nulls().to_list())

    def _coded_by(self, distinct: list[str]) -> Coded:
        import polars as pl

        codes = pl.first().cast(pl.Enum(distinct), strict=False).to_physical()
        return Coded(self.computed(codes.cast(pl.Int32).fill_null(-1)), distinct)

    def computed(self, values: "pl.Expr") -> Array:
        """Return an expression of the one column, `pl.first()`, worked out on all cores."""
        frame = self.series.to_frame()
        if len(self) < _PARALLEL_ROWS:
            return frame.select(values).to_series().to_numpy()
        return frame.lazy().select(values).collect(engine="streaming").to_series().to_numpy()

    def left_by(self, bulk: Array) -> tuple[Array, Coded]:
        """Return the rows for which a bulk step has no finite value, and their cells."""
        rows = np.flatnonzero(~np.isfinite(bulk))
        if len(rows) == self.series.null_count():
            return rows[:0], Coded(rows[:0], [])
        return rows, self.coded if len(rows) == len(self) else Text(self.series[rows]).coded


Cells = Numeric | Coded | Text


def from_array(values: Array) -> Cells:
    """Convert a 1-D NumPy array of any type."""
    kind = values.dtype.kind
    if kind in "biuf":
        return Numeric("boolean" if kind == "b" else "number", values)
    if kind == "M":
        return Numeric("date", seconds(values), zoned=False)
    if kind == "m":
        return Numeric("duration", seconds(values))
    if kind == "c":
        raise InputError("holds complex numbers. Complex data not supported")
    return from_objects(values.tolist())


def from_objects(items: list[Any], stored: str | None = None) -> Cells:
    """Convert Python values of any types."""
    types = set(map(type, items)) - {type(None)}
    if stored is None and types <= {float, int}:
        whole = (item for item in items if type(item) is int) if int in types else ()
        if max(map(abs, whole), default=0) <= EXACT_INTEGERS:
            return Numeric("number", np.array(items, dtype=np.float64))
    keys = items if types <= {str, float} else list(map(cell_key, items))
    try:
        distinct = dict(zip(keys, items, strict=True))
    except TypeError:
        found = next((kind.__name__ for kind in types if kind.__hash__ is None), "nested")
        raise not_a_cell(found) from None
    distinct.pop(None, None)
    code_of = dict(zip([None, *distinct], itertools.count(-1)))
    codes = np.fromiter(map(code_of.get, keys), np.intp, len(keys))
    return Coded(codes, list(distinct.values()), stored)
