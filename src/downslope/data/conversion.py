"""Cells to values of a known kind, under the conventions that the file shows."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import polars as pl

from downslope.data import dates, numerals
from downslope.data.markers import MISSING_MARKERS
from downslope.data.names import tidy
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
TRUTH = {
    text: text == pair[0] for pair in (*TRUTH_PAIRS, ("1", "0"), ("1.0", "0.0")) for text in pair
}
NO_POSITIONS = pl.Series(dtype=pl.get_index_type())
_FEW_CELLS = 1000
_SAMPLED_CELLS = 300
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


def word(cell: str) -> str:
    """Return a cell without padding, capitals or full-width forms."""
    return tidy(cell, "NFKC").lower()


def sample(cells: pl.Series) -> pl.Series:
    """Return some filled cells from all over a column."""
    filled = cells.drop_nulls()
    return filled.gather(list(range(0, len(filled), len(filled) // _SAMPLED_CELLS + 1)))


class Converter:
    """Converts the columns of one file, and holds to each choice through all of its blocks."""

    def __init__(self, options: ReadOptions, source: Schema, known: Schema | None) -> None:
        self.missing = list(dict.fromkeys([*(known.missing if known else ()), *options.missing]))
        self.own_markers = set(map(word, self.missing))
        self._markers = MISSING_MARKERS | self.own_markers
        numbers = pl.Series(self.missing, dtype=pl.String).cast(pl.Float64, strict=False)
        self._sentinels = numbers.drop_nulls().unique().to_list()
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
        """Return filled cells tidy and in lower case, with null for every marker of a gap."""
        if len(text) > _FEW_CELLS and not _untidy(text).any():
            lower = text.str.to_lowercase()
            return lower.set(lower.is_in(sorted(self._markers)), None)
        words = (None if cell in self._markers else cell for cell in map(word, text.to_list()))
        return pl.Series(list(words), dtype=pl.String)

    def convert(
        self, cells: pl.Series, field: Field, distinct: pl.Series | None = None
    ) -> Converted:
        """Return a column as the kind that `field` names. Its `distinct` cells save some time."""
        if field.kind == "empty":
            return Converted(
                pl.repeat(None, len(cells), dtype=pl.Float64, eager=True), NO_POSITIONS
            )
        if field.kind == stored_kind(cells.dtype) != "category":
            return self.stored(cells, field.kind)
        text = as_text(cells)
        if field.kind == "number":
            return self._numbers(text, field)
        if field.kind == "date":
            return self._dates(text, field)
        distinct = (text.unique() if distinct is None else distinct).drop_nulls()
        if field.kind == "category":
            return Converted(self._categories(text, distinct, field.words), NO_POSITIONS)
        readers = {"boolean": _booleans, "time": _times, "duration": dates.written_durations}
        return self._spelled(text, distinct, readers[field.kind])

    def stored(self, cells: pl.Series, kind: str) -> Converted:
        """Return a column that already has the right kind in the one type used for that kind."""
        if isinstance(cells.dtype, pl.Datetime) and cells.dtype.time_zone:
            cells = cells.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
        values = cells.cast(DTYPES[kind])
        if kind != "number":
            return Converted(values, NO_POSITIONS)
        values = self.without_sentinels(values)
        if values.is_finite().all():
            return Converted(values, NO_POSITIONS)
        odd = values.is_infinite().arg_true()
        return Converted(values.fill_nan(None).scatter(odd, None), odd)

    def without_sentinels(self, numbers: pl.Series) -> pl.Series:
        """Return numbers with null for those that the user says mark gaps, such as -999."""
        return numbers.replace(self._sentinels, None) if self._sentinels else numbers

    def _categories(self, text: pl.Series, distinct: pl.Series, kept: list[str]) -> pl.Series:
        """Return tidy text, with null for the markers of a gap other than those in `kept`."""
        gaps = self._markers - (set(kept) - self.own_markers)
        if len(distinct) > _FEW_CELLS:
            marked = distinct.str.to_lowercase().is_in(sorted(gaps))
            distinct = distinct.filter(_untidy(distinct) | distinct.str.ends_with(".0") | marked)
        cells = distinct.to_list()
        clean = [None if name.lower() in gaps else name for name in map(category_name, cells)]
        return text if clean == cells else text.replace(distinct, pl.Series(clean, dtype=pl.String))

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
        """Fill in the cells that the fast path left."""
        if plain.null_count() == text.null_count():
            return Converted(plain, NO_POSITIONS)
        left = (plain.is_null() & text.is_not_null()).arg_true()
        cells = text[left]
        distinct = cells.unique()
        if len(distinct) < len(self._markers) and not self.words(distinct).count():
            return Converted(plain, NO_POSITIONS)
        values, odd = self._spelled(cells, distinct, written)
        return Converted(plain.scatter(left, values), left[odd])

    def _spelled(
        self, text: pl.Series, distinct: pl.Series, written: Callable[[pl.Series], pl.Series]
    ) -> Converted:
        """Read each distinct spelling once."""
        words = self.words(distinct)
        read = written(words)
        if read.dtype == pl.Boolean and len(read) == read.count() == read.n_unique() == 2:
            return Converted(text == distinct.filter(read)[0], NO_POSITIONS)
        values = text.replace_strict(distinct, read, default=None, return_dtype=read.dtype)
        if read.null_count() == words.null_count():
            return Converted(values, NO_POSITIONS)
        odd = distinct.filter(read.is_null() & words.is_not_null())
        return Converted(values, text.is_in(odd.implode()).arg_true())


def _untidy(text: pl.Series) -> pl.Series:
    """Which cells `tidy` might change. Among very many, asking is quicker than tidying them all."""
    return ~text.str.contains("^[!-~]+(?: [!-~]+)*$")


def category_name(cell: str) -> str:
    """Return the one spelling that a category has, however it was padded or typed."""
    name = tidy(cell, "NFKC")
    # A spreadsheet, or pandas, writes the code 1 as 1.0 whenever it likes.
    return name[:-2] if name.endswith(".0") and name[:-2].lstrip("-").isdigit() else name


def _booleans(words: pl.Series) -> pl.Series:
    return pl.Series([TRUTH.get(cell) for cell in words], dtype=pl.Boolean)


def _times(words: pl.Series) -> pl.Series:
    elapsed = dates.written_durations(words).cast(pl.Int64)
    within_day = elapsed.set((elapsed > _DAY_MICROSECONDS).fill_null(False), None)
    return (within_day % _DAY_MICROSECONDS * 1000).cast(pl.Time)
