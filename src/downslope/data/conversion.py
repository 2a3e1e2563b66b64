"""Cells to values of a known kind, under the conventions that the file shows."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import polars as pl

from downslope.data import dates, numerals
from downslope.data.markers import MISSING_MARKERS
from downslope.data.schema import Field, ReadOptions, Schema

TRUTH_PAIRS = (
    *(("true", "false"), ("yes", "no"), ("t", "f"), ("y", "n"), ("wahr", "falsch")),
    *(("vrai", "faux"), ("ja", "nein"), ("예", "아니오"), ("はい", "いいえ")),
)
DTYPES: dict[str, pl.DataType] = {
    "number": pl.Float64(),
    "empty": pl.Float64(),
    "boolean": pl.Boolean(),
    "date": dates.MOMENT,
    "time": pl.Time(),
    "duration": pl.Duration("us"),
}
_STORED_KINDS: dict[object, str] = {
    pl.Boolean: "boolean",
    pl.Date: "date",
    pl.Datetime: "date",
    pl.Time: "time",
    pl.Duration: "duration",
    pl.Categorical: "category",
    pl.Enum: "category",
}
_TRUTH = {word: word == pair[0] for pair in (*TRUTH_PAIRS, ("1", "0")) for word in pair}
_SAMPLED_CELLS = 1000
_DAY_MICROSECONDS = 86_400_000_000


class Converted(NamedTuple):
    """Values, and the positions of the cells that are neither such a value nor a gap."""

    values: pl.Series
    odd: pl.Series


class Ambiguous(ValueError):
    """Cells that can be read in two ways."""


def stored_kind(dtype: pl.DataType) -> str | None:
    """The kind that a column's own type gives it, or None for text and for what has no kind."""
    if dtype.is_numeric():
        return "number"
    return _STORED_KINDS.get(dtype.base_type())


def as_text(cells: pl.Series) -> pl.Series:
    """Return cells of any simple type as text."""
    if cells.dtype.is_nested() or cells.dtype in (pl.Binary, pl.Object):
        raise ValueError(
            f"column {cells.name!r} holds {cells.dtype.base_type()} values; leave it out with"
            " --drop"
        )
    if cells.dtype == pl.Duration:
        return cells.dt.to_string("iso")
    return cells.cast(pl.String)


def sample(cells: pl.Series) -> pl.Series:
    """Return some filled cells from all over a column."""
    filled = cells.drop_nulls()
    return filled.gather_every(len(filled) // _SAMPLED_CELLS + 1)


def no_positions() -> pl.Series:
    """Return an empty list of row positions."""
    return pl.Series(dtype=pl.get_index_type())


class Converter:
    """Converts the columns of one file, and holds to each choice through all of its blocks."""

    def __init__(self, options: ReadOptions, source: Schema, known: Schema | None) -> None:
        self.missing = list(dict.fromkeys([*(known.missing if known else ()), *options.missing]))
        self.own_markers = numerals.tidy(pl.Series(self.missing, dtype=pl.String)).to_list()
        self.markers = [*MISSING_MARKERS, *(marker.lower() for marker in self.own_markers)]
        self.marks_shown: set[str] = set()
        self.orders_shown: set[str] = set()
        self.decimals: dict[str, str] = {}
        self.orders: dict[str, str] = {}
        self._options = options
        self._separator = source.separator
        same_habits = known is not None and known.separator == source.separator
        self._earlier_decimal = known.decimal if known and same_habits else None

    @property
    def decimal(self) -> str | None:
        """The file's decimal mark, if anything tells it."""
        if self._options.decimal or len(self.marks_shown) == 1:
            return self._options.decimal or next(iter(self.marks_shown))
        return None if self.marks_shown else self._earlier_decimal

    @property
    def points_are_decimal(self) -> bool:
        """Whether 1.234 can be taken at face value."""
        if self._separator is None:
            return True
        undoubted = self._separator != ";" and "," not in self.marks_shown
        return self.decimal == "." or (self.decimal is None and undoubted)

    def words(self, text: pl.Series) -> pl.Series:
        """Return cells tidy and in lower case, with null for every marker of a gap."""
        words = numerals.tidy(text).str.to_lowercase()
        return words.set(words.is_in(self.markers).fill_null(False), None)

    def convert(self, cells: pl.Series, field: Field) -> Converted:
        """Return a column as the kind that `field` names."""
        if field.kind == "empty":
            return Converted(
                pl.repeat(None, len(cells), dtype=pl.Float64, eager=True), no_positions()
            )
        if field.kind == "category":
            return Converted(self.categories(as_text(cells), field.words), no_positions())
        if field.kind == stored_kind(cells.dtype):
            return self.stored(cells, field.kind)
        text = as_text(cells)
        if field.kind == "number":
            return self._numbers(text, field)
        if field.kind == "date":
            return self._dates(text, field)
        readers = {"boolean": _booleans, "time": _times, "duration": dates.written_durations}
        return self._read(text, text.clear(len(text)).cast(DTYPES[field.kind]), readers[field.kind])

    def stored(self, cells: pl.Series, kind: str) -> Converted:
        """Return a column that already has the right kind in the one type used for that kind."""
        if isinstance(cells.dtype, pl.Datetime) and cells.dtype.time_zone:
            cells = cells.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
        values = cells.cast(DTYPES[kind])
        if kind != "number":
            return Converted(values, no_positions())
        for sentinel in pl.Series(self.own_markers, dtype=pl.String).cast(pl.Float64, strict=False):
            if sentinel is not None:
                values = values.replace(sentinel, None)
        if values.is_finite().all():
            return Converted(values, no_positions())
        odd = values.is_infinite().arg_true()
        return Converted(values.fill_nan(None).scatter(odd, None), odd)

    def categories(self, text: pl.Series, kept: list[str]) -> pl.Series:
        """Return tidy text, with null for the markers of a gap other than those in `kept`."""
        distinct = text.unique().drop_nulls()
        # A spreadsheet, or pandas, writes the code 1 as 1.0 whenever it likes.
        clean = numerals.tidy(distinct).str.replace(r"^(-?\d+)\.0$", "${1}")
        gaps = clean.str.to_lowercase().is_in(sorted(set(self.markers) - set(kept)))
        clean = clean.set(gaps, None)
        if clean.equals(distinct):
            return text
        return text.replace_strict(distinct, clean, default=None, return_dtype=pl.String)

    def _numbers(self, text: pl.Series, field: Field) -> Converted:
        settled = self._options.decimal or self.decimals.get(field.name)
        mark = settled or self._column_decimal(text, field.name)
        first = self._numbers_with(text, mark or ".", field.unit)
        if len(first.odd) and not settled:
            other = "." if mark == "," else ","
            second = self._numbers_with(text, other, field.unit)
            if not len(second.odd):
                first, mark = second, other
        if mark:
            self.decimals[field.name] = mark
        return first

    def _column_decimal(self, text: pl.Series, name: str) -> str | None:
        """The mark that a column proves, or else the file's; None if it makes no difference."""
        if len(proven := numerals.proven_decimals(sample(text))) == 1:
            return proven.pop()
        marked = text.filter(text.str.contains(r"\d[.,]|[.,]\d"))
        if marked.is_empty():
            return None
        if proven := numerals.proven_decimals(marked):
            return proven.pop() if len(proven) == 1 else self.decimal or "."
        if self.decimal:
            return self.decimal
        commas = marked.str.contains(",", literal=True).any()
        if self.points_are_decimal and (not commas or self._separator in (",", None)):
            return "."
        raise Ambiguous(
            f"in column {name!r}, the mark in {marked[0]!r:.40} may set off decimals or thousands;"
            " say which is the decimal mark with --decimal . or --decimal ,"
        )

    def _numbers_with(self, text: pl.Series, mark: str, unit: str) -> Converted:
        written = partial(numerals.written_numbers, decimal=mark, unit=unit)
        read = self._read(text, numerals.plain_numbers(text, mark), written)
        values, infinite = self.stored(read.values, "number")
        return Converted(values, pl.concat([read.odd, infinite]).sort())

    def _dates(self, text: pl.Series, field: Field) -> Converted:
        def written(words: pl.Series) -> pl.Series:
            return dates.written_dates(words, self._date_order(words, field))

        return self._read(text, dates.plain_dates(text), written)

    def _date_order(self, words: pl.Series, field: Field) -> str | None:
        if settled := self._options.date_order or self.orders.get(field.name):
            self.orders[field.name] = settled
            return settled
        orders = dates.possible_orders(words, field.date_order)
        if len(orders) > 1:
            orders = [order for order in orders if order in self.orders_shown] or orders
        if len(orders) > 1:
            raise Ambiguous(
                f"in column {field.name!r}, dates such as {words.drop_nulls().min()!r} may have the"
                " day or the month first; say which with --date-order dmy or --date-order mdy"
            )
        if orders:
            self.orders[field.name] = orders[0]
            self.orders_shown.add(orders[0])
        return self.orders.get(field.name)

    def _read(
        self, text: pl.Series, plain: pl.Series, written: Callable[[pl.Series], pl.Series]
    ) -> Converted:
        """Fill in what the fast path left, reading each distinct spelling once."""
        if plain.null_count() == text.null_count():
            return Converted(plain, no_positions())
        left = plain.is_null() & text.is_not_null()
        distinct = text.filter(left).unique()
        words = self.words(distinct)
        if words.null_count() == len(words):
            return Converted(plain, no_positions())
        read = written(words)
        rest = text.replace_strict(distinct, read, default=None, return_dtype=plain.dtype)
        odd = distinct.filter(read.is_null() & words.is_not_null())
        return Converted(rest.zip_with(left, plain), text.is_in(odd.implode()).arg_true())


def _booleans(words: pl.Series) -> pl.Series:
    return words.str.strip_suffix(".0").replace_strict(
        _TRUTH, default=None, return_dtype=pl.Boolean
    )


def _times(words: pl.Series) -> pl.Series:
    elapsed = dates.written_durations(words).cast(pl.Int64)
    within_day = elapsed.set((elapsed > _DAY_MICROSECONDS).fill_null(False), None)
    return (within_day % _DAY_MICROSECONDS * 1000).cast(pl.Time)
