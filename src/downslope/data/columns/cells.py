"""One column as its source holds it, in forms that no longer depend on the source's library."""

import datetime as dt
import itertools
import re
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from downslope._checks import Array, InputError
from downslope.data.columns.values import (
    EPOCH,
    as_object,
    as_text,
    count_distinct,
    measure,
    not_a_cell,
    seconds,
)
from downslope.data.spelling.words import SPECIAL, are_category_names, category_name

if TYPE_CHECKING:
    import polars as pl

EXACT_INTEGERS = 2**53  # Past this, a float no longer tells one whole number from the next.
_EXCERPT_CELLS = 2000
_SORTED_CELLS = 1000
_FIRST_CELLS = 8
_BARE_NUMBER = re.compile(r"\s*[-+]?(?:\d+(?:([.,])\d*)?|([.,])\d+)(?:[eE][-+]?\d+)?\s*")
_ISO_FORMATS = {10: "%Y-%m-%d", 16: "%Y-%m-%d %H:%M", 19: "%Y-%m-%d %H:%M:%S"}
_YEAR_1000 = (dt.datetime(1000, 1, 1) - EPOCH).total_seconds()


@dataclass(eq=False)
class Coded:
    """Python objects, each row an index into `distinct`, or -1 for a gap."""

    codes: Array
    distinct: list[Any]
    stored: str | None = None  # The kind that the column's own type gives it, if any.

    @property
    def coded(self) -> "Coded":
        return self

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, row: int) -> Any:
        return self.distinct[self.codes[row]] if self.codes[row] >= 0 else None

    def sample(self, count: int) -> list[Any]:
        """Return about `count` cells from all over the column, less its gaps."""
        codes = self.codes[:: len(self.codes) // count + 1].tolist()
        return [self.distinct[code] for code in codes if code >= 0]

    @cached_property
    def excerpt(self) -> str:
        """The text of cells from all over the column, each between two line feeds."""
        return _lines([cell for cell in self.sample(_EXCERPT_CELLS) if isinstance(cell, str)])

    @cached_property
    def names(self) -> list[str]:
        """Each of `distinct` as a category, with "" for a gap."""
        if set(map(type, self.distinct)) <= {str} and are_category_names(self.distinct):
            return self.distinct
        return [category_name(as_text(cell) or "") for cell in self.distinct]

    @cached_property
    def special_names(self) -> set[str]:
        """The names that could pass for gaps or totals."""
        if SPECIAL.isdisjoint(map(str.lower, self.names)):
            return set()
        return {name for name in self.names if name.lower() in SPECIAL}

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

    @cached_property
    def coded(self) -> Coded:
        distinct, codes = np.unique(self.values, return_inverse=True)
        if len(distinct) and np.isnan(distinct[-1]):
            distinct, codes = distinct[:-1], np.where(codes == len(distinct) - 1, -1, codes)
        # The shortest digits of a float32 are the ones that were meant.
        sizes = distinct.astype(str).astype(float) if distinct.dtype == np.float32 else distinct
        return Coded(codes, [as_object(self.kind, size) for size in sizes.tolist()], self.kind)

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, row: int) -> Any:
        return as_object(self.kind, self.values[row].item())


class Text:
    """A Polars column of text, whose plain numbers and ISO dates can be read in bulk."""

    def __init__(self, series: "pl.Series") -> None:
        self.series = series
        self._numbers: dict[str, Array] = {}

    @cached_property
    def coded(self) -> Coded:
        # A sample usually holds every category, which spares one of two passes over the column.
        sample = self._spread_out(_EXCERPT_CELLS)
        distinct = sample.unique()
        if len(sample) < len(self) and 20 * len(distinct) < len(sample):
            coded = self._coded_by(distinct)
            if np.count_nonzero(coded.codes < 0) == self.series.null_count():
                return coded
        if len(distinct) == len(sample) and self._never_repeats():
            return Coded(np.arange(len(self)), self.series.to_list())
        return self._coded_by(self.series.unique() if len(sample) < len(self) else distinct)

    def _never_repeats(self) -> bool:
        """Distinct hashes prove it, and sorting them is many times quicker than `unique`."""
        hashes = self.series.hash().to_numpy()
        return not self.series.null_count() and count_distinct(hashes) == len(self)

    def _coded_by(self, distinct: "pl.Series") -> Coded:
        import polars as pl

        distinct = distinct.drop_nulls()
        # Messages quote the first few, which should not change from run to run.
        distinct = distinct.sort() if len(distinct) < _SORTED_CELLS else distinct
        codes = self.series.cast(pl.Enum(distinct), strict=False).to_physical().cast(pl.Int32)
        return Coded(codes.fill_null(-1).to_numpy(), distinct.to_list())

    def _spread_out(self, count: int) -> "pl.Series":
        step = len(self) // count + 1
        return self.series.gather_every(step) if step > 1 else self.series

    def __len__(self) -> int:
        return len(self.series)

    def __getitem__(self, row: int) -> Any:
        return self.series[int(row)]

    def sample(self, count: int) -> list[Any]:
        """Return about `count` cells from all over the column, less its gaps."""
        return list(filter(None, self._spread_out(count).to_list()))

    @cached_property
    def excerpt(self) -> str:
        """The text of cells from all over the column, each between two line feeds."""
        return _lines([self._spread_out(_EXCERPT_CELLS).str.join("\n").item()])

    @cached_property
    def bare_decimal(self) -> str | None:
        """The mark of the bare numbers among the first cells, or None if there are no such."""
        first = filter(None, self.series[:_FIRST_CELLS].to_list())
        marks = {found[1] or found[2] for found in map(_BARE_NUMBER.fullmatch, first) if found}
        return "," if "," in marks else "." if marks else None

    def are_bare_numbers(self) -> bool:
        """Whether `plain_numbers` reads every cell."""
        if self.bare_decimal is None:
            return False
        unread = np.count_nonzero(np.isnan(self.plain_numbers(self.bare_decimal)))
        return bool(unread == self.series.null_count())

    def read_ahead(self) -> None:
        """Do what is about to be asked for, which is remembered."""
        if self.bare_decimal:
            self.plain_numbers(self.bare_decimal)
        elif (self[0] or "").strip()[:1].isalpha():
            _ = self.coded

    def plain_numbers(self, decimal: str) -> Array:
        """Return the cells that are bare numbers, and NaN for all others."""
        if decimal not in self._numbers:
            text = self.series
            if (first := text[0]) and first != first.strip():
                text = text.str.strip_chars()
            if decimal == ",":
                if "." in text.str.join("").item():
                    text = text.str.replace(".", "!", literal=True)
                text = text.str.replace(",", ".", literal=True)
            self._numbers[decimal] = text.cast(float, strict=False).to_numpy()
        return self._numbers[decimal]

    def grouped_numbers(self, decimal: str, before: str, after: str) -> Array:
        """Return the cells such as -1,234.5 between two given affixes, and NaN for all others."""
        group = "," if decimal == "." else "."
        bare = self.series.str.strip_prefix(before) if before else self.series
        bare = bare.str.strip_suffix(after) if after else bare
        form = rf"^-?(?:[1-9][0-9]{{0,2}}(?:[{group}][0-9]{{3}})+|[0-9]+)(?:[{decimal}][0-9]+)?$"
        digits = bare.str.replace_all(group, "", literal=True)
        digits = digits.str.replace(",", ".", literal=True) if decimal == "," else digits
        numbers = digits.cast(float, strict=False).to_numpy()
        return np.where(bare.str.contains(form).fill_null(False).to_numpy(), numbers, np.nan)

    def plain_dates(self) -> Array:
        """Return the cells in the ISO form of the first, and NaN for all others."""
        first = self.series.first(ignore_nulls=True)
        if not isinstance(first, str) or first[4:5] != "-" or not first[:4].isdigit():
            return np.full(len(self), np.nan)
        form = _ISO_FORMATS.get(len(first), "%Y-%m-%d %H:%M:%S%.f")
        form = form.replace(" ", "T") if "T" in first else form
        read = self.series.str.to_datetime(
            form, time_unit="us", strict=False, cache=len(first) < 11
        )
        moments = seconds(read.to_numpy())
        moments[moments < _YEAR_1000] = np.nan  # Polars takes 31-01-24 for a day in the year 31.
        return moments

    def days_and_clocks(self) -> tuple[Coded, Coded]:
        """Return what stands before and after each cell's first space."""
        days, clocks = self.series.str.splitn(" ", 2).struct.unnest()
        return Text(days).coded, Text(clocks).coded

    def left_by(self, plain: Array) -> tuple[Array, Coded]:
        """Return the rows that a bulk reading could not read, and their cells."""
        unread = np.isnan(plain)
        count = np.count_nonzero(unread)
        if count == self.series.null_count():
            return np.empty(0, np.intp), Coded(np.empty(0, np.intp), [])
        rows = np.flatnonzero(unread)
        return rows, self.coded if count == len(self) else Text(self.series[rows]).coded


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
    types = set(map(type, items))
    if stored is None and types <= {float, int, type(None)}:
        whole = (item for item in items if type(item) is int) if int in types else ()
        if max(map(abs, whole), default=0) <= EXACT_INTEGERS:
            return Numeric("number", np.array(items, dtype=np.float64))
    try:
        distinct = [item for item in dict.fromkeys(items) if item is not None]
    except TypeError:
        raise not_a_cell(
            next((k.__name__ for k in types if k.__hash__ is None), "nested")
        ) from None
    if stored is None and str not in types and len(types - {type(None)}) == 1:
        kind = measure(distinct[0])[0]
        stored = None if kind in ("text", "empty") else kind
    code_of = dict(zip([None, *distinct], itertools.count(-1)))
    return Coded(np.fromiter(map(code_of.get, items), np.intp, len(items)), distinct, stored)


def _lines(cells: list[str]) -> str:
    return "\n" + "\n".join(cells) + "\n"
