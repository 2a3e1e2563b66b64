"""Cells to values of a known kind. A typed cell keeps its value, and only text is parsed."""

import datetime as dt
import math
import re
from collections.abc import Callable, Iterable, Mapping

import numpy as np

from downslope._checks import Array
from downslope.data.columns.cells import Cells, Coded, Measured, Text
from downslope.data.columns.values import as_text, has_fractions, largest, measure
from downslope.data.schema import Field, ReadOptions, Schema
from downslope.data.spelling import dates, numerals
from downslope.data.spelling.words import (
    MISSING_MARKERS,
    TRUTH,
    word,
)

ODD = math.inf  # Stands for a cell that is neither a value of the column's kind nor a gap.
_ALIKE = {"number": "boolean", "boolean": "number", "time": "duration", "duration": "time"}
_MARKED = re.compile(r"\d[.,]|[.,]\d")
_AFFIXED = re.compile(r"([^\d.,]*)[\d.,]+([^\d.,]*)")
_DAY_AND_CLOCK = re.compile(r"\n[^ \n]+ [^ \n]* ?\d:\d")
_NO_ROWS = np.empty(0, np.intp)


class Ambiguous(ValueError):
    """Cells that can be read in two ways."""


class Converter:
    """Converts the columns of one table, and holds to each choice through all of its blocks."""

    def __init__(self, options: ReadOptions, source: Schema, known: Schema | None) -> None:
        self.missing = tuple(dict.fromkeys([*(known.missing if known else ()), *options.missing]))
        self.own_markers = set(map(word, self.missing))
        self.markers = MISSING_MARKERS | self.own_markers if self.missing else MISSING_MARKERS
        self.gap_words: set[str] = set()  # The markers that stood among numbers and dates.
        self.orders: dict[str, str] = {}
        self.short_years: dict[str, set[int]] = {}
        numbers = (numerals.read_number(marker, ".") for marker in self.own_markers)
        self.sentinels = [number[0] for number in numbers if number and not number[1]]
        # A date that marks gaps, such as 1900-01-01, is known by its text, so none is read in bulk.
        self._has_marker_date = any(re.search(r"\d\D.*\d", marker) for marker in self.own_markers)
        self._marks_shown: set[str] = set()
        self._proven: dict[str, set[str]] = {}
        self.decimals: dict[str, str] = {}
        self._options = options
        self._separator = source.separator
        same_habits = known is not None and source.separator in (None, known.separator)
        self._earlier_decimal = known.decimal if known and same_habits else None
        self._marks_by_column = same_habits and self._earlier_decimal is None

    @property
    def decimal(self) -> str | None:
        """The table's decimal mark, if anything tells it."""
        if self._options.decimal or len(self._marks_shown) == 1:
            return self._options.decimal or next(iter(self._marks_shown))
        return None if self._marks_shown else self._earlier_decimal

    def observe(self, numeric: Mapping[str, Cells]) -> None:
        """Look at the columns of numbers, since one may show the decimal mark of another."""
        for name, cells in numeric.items():
            if not isinstance(cells, Measured):
                self._proven[name] = numerals.proven_decimals(cells.excerpt)
                self._marks_shown |= self._proven[name]

    def measured(self, cells: Cells, field: Field) -> Array:
        """Return a column of any kind but "category": NaN in the gaps, and `ODD` for odd cells."""
        if field.kind == "empty":
            return np.full(len(cells), np.nan)
        if field.zoned is not None and is_zoned(cells) is (not field.zoned):
            had, has = ("a", "none") if field.zoned else ("no", "one")
            raise ValueError(
                f"column {field.name!r} had {had} time zone in training, but now has {has}"
            )
        if field.kind == "number":
            return self._numbers(cells, field)
        if field.kind == "date":
            return self._dates(cells, field)
        read = TRUTH.get if field.kind == "boolean" else dates.read_duration
        if isinstance(cells, Measured):
            values = _stored(cells, field.kind)
        else:
            values = self._each(cells.coded, field.kind, lambda cell: read(word(cell)))
        if field.kind == "boolean" and values.dtype != bool:
            return np.where((values == 0) | (values == 1) | np.isnan(values), values, ODD)
        if field.kind == "time":
            odd = (values < 0) | (values > dates.DAY)
            return np.where(odd, ODD, np.where(values == dates.DAY, 0, values))
        return values

    def categories(self, cells: Cells, field: Field) -> Coded:
        """Return a column as codes into distinct tidy names, with -1 for every kind of gap."""
        coded = cells.coded
        names, verbatim = coded.names, set(field.verbatim)
        # An Arrow dictionary may hold a value twice.
        unchanged = names is coded.distinct and coded.stored is None
        if unchanged and not coded.special_names and not self.missing:
            return coded
        if verbatim:  # Models of format 1 kept " a" apart from "a".
            pairs = zip(coded.distinct, names, strict=True)
            names = [c if isinstance(c, str) and c in verbatim else name for c, name in pairs]
        gaps = self.markers - (set(map(word, verbatim)) - self.own_markers)
        index: dict[str, int] = {}
        codes = [
            -1
            if name.lower() in gaps or (not name and cell != "")
            else index.setdefault(name, len(index))
            for cell, name in zip(coded.distinct, names, strict=True)
        ]
        return Coded(coded.spread(codes, -1, np.int32), list(index), coded.stored)

    def _each(self, cells: Coded, kind: str, read: Callable[[str], float | None]) -> Array:
        """Read each distinct cell once."""
        values = []
        for cell in cells.distinct:
            stored, value = ("text", ODD) if type(cell) is str else measure(cell)
            if stored == "text":
                text = cell if type(cell) is str else as_text(cell) or ""
                found = None if self.missing and word(text) in self.own_markers else read(text)
                if found is None and word(text) in self.markers:
                    self.gap_words.add(word(text))
                    found = math.nan
                value = ODD if found is None else found
            elif (stored, kind) == ("number", "date"):
                value = dates.from_numbers(np.array([value]))[0]
            elif stored not in (kind, "empty", _ALIKE.get(kind)):
                value = ODD
            values.append(value)
        return cells.spread(values, np.nan, np.float64)

    def _numbers(self, cells: Cells, field: Field) -> Array:
        if isinstance(cells, Measured):
            values, percentages = _stored(cells, "number"), _NO_ROWS
        else:
            settled = self._options.decimal or self.decimals.get(field.name)
            mark = settled or self._column_decimal(cells, field)
            values, percentages = self._written_numbers(cells, field, mark or ".")
            if not settled and np.isinf(values).any():
                other = "." if mark == "," else ","
                second = self._written_numbers(cells, field, other)
                if not np.isinf(second[0]).any():
                    (values, percentages), mark = second, other
            if mark:
                self.decimals[field.name] = mark
        if self.sentinels:
            values = np.where(np.isin(values, self.sentinels), np.nan, values)
        if len(percentages) or field.unit == numerals.PERCENT:
            _require_one_scale(values, percentages, field)
        return values

    def _column_decimal(self, cells: Coded | Text, field: Field) -> str | None:
        """The mark that a column proves, or else the table's; None if it makes no difference."""
        if len(proven := self._proven[field.name]) == 1:
            return next(iter(proven))
        if field.decimal and self._marks_by_column:
            return field.decimal
        undoubted = self._separator != ";" and "," not in self._marks_shown
        points = self.decimal == "." or (self.decimal is None and undoubted)
        # Bare numbers with points cannot prove a comma, so only the others need a look.
        bulk = points and isinstance(cells, Text)
        rest = cells.left_by(cells.plain_numbers("."))[1] if bulk else cells.coded  # type: ignore[union-attr]
        marked = list(filter(_MARKED.search, texts(rest.distinct)))
        if not marked:
            return None
        if len(proven := numerals.proven_decimals("\n".join(marked))) == 1:
            return proven.pop()
        if proven or self.decimal:
            return self.decimal or "."
        if points and (self._separator in (",", None) or "," not in "".join(marked)):
            return "."
        raise Ambiguous(
            f"in column {field.name!r}, the mark in {marked[0]!r:.40} may set off decimals or"
            " thousands; set `decimal` to the decimal mark, . or ,"
        )

    def _written_numbers(self, cells: Coded | Text, field: Field, mark: str) -> tuple[Array, Array]:
        """Return the numbers, and the rows that were written as percentages."""
        percentages = set()

        def read(cell: str) -> float | None:
            if mark == "." and cell[-1:].isdigit() and "_" not in cell and "," not in cell:
                try:
                    return float(cell)
                except ValueError:
                    pass
            if (found := numerals.read_number(text := word(cell), mark)) is None:
                if field.unit and text.removesuffix(field.unit).strip() in self.markers:
                    return math.nan  # As in "null bhp".
                return TRUTH[text] if text in ("true", "false") else None
            number, unit = found
            if unit == numerals.PERCENT:
                percentages.add(cell)
            fits = unit in ("", field.unit) or (not field.unit and numerals.is_symbol(unit))
            return number if fits else None

        if isinstance(cells, Text):
            # If a cell's affixes leave its number as it is, they do so in every cell.
            affixed = _AFFIXED.fullmatch(cells.excerpt[:100].split("\n")[1])
            before, after = affixed.groups() if affixed else ("", "")
            if (before or after) and read(f"{before}1{after}") == 1:
                values = cells.grouped_numbers(mark, before, after)
            elif ("," if mark == "." else ".") in cells.excerpt:
                values = cells.grouped_numbers(mark, "", "")
            else:
                values = cells.plain_numbers(mark)
            rows, rest = cells.left_by(values)
            values = _filled_in(values, rows, self._each(rest, "number", read))
        else:
            rows, rest, values = np.arange(len(cells)), cells, self._each(cells, "number", read)
        if not percentages:
            return values, _NO_ROWS
        return values, rows[rest.spread([c in percentages for c in rest.distinct], False, bool)]

    def _dates(self, cells: Cells, field: Field) -> Array:
        if isinstance(cells, Measured):
            counted = cells.kind == "number"
            return dates.from_numbers(cells.values) if counted else _stored(cells, "date")
        if isinstance(cells, Text) and not self._has_marker_date:
            values = cells.plain_dates()
            if np.isnan(values).all() and _DAY_AND_CLOCK.search(cells.excerpt):
                values = self._moments(cells, field)
            rows, rest = cells.left_by(values)
            return _filled_in(values, rows, self._dates(rest, field))
        read = dates.DateReader(self._date_order(cells.coded, field), field.last_year)
        values = self._each(cells.coded, "date", read)
        self.short_years.setdefault(field.name, set()).update(read.short_years)
        return values

    def _moments(self, cells: Text, field: Field) -> Array:
        """Days and times of day repeat, though moments do not. NaN where either is unread."""
        days, clocks = cells.days_and_clocks()
        times = clocks.spread(list(map(dates.time_of_day, clocks.distinct)), 0, np.float64)
        moments = self._dates(days, field) + times
        return np.where(np.isinf(moments), np.nan, moments)

    def _date_order(self, cells: Coded, field: Field) -> str | None:
        if settled := self._options.date_order or self.orders.get(field.name):
            self.orders[field.name] = settled
            return settled
        written = texts(cells.distinct)
        orders = dates.possible_orders(written, field.date_order)
        if len(orders) > 1:
            orders = [order for order in orders if order in self.orders.values()] or orders
        if len(orders) > 1:
            example = next(cell for cell in written if dates.possible_orders([cell]))
            raise Ambiguous(
                f"in column {field.name!r}, dates such as {example!r:.40} may have the day or the"
                " month first; set `date_order` to dmy or mdy"
            )
        if orders:
            self.orders[field.name] = orders[0]
        return self.orders.get(field.name)


def texts(cells: Iterable[object]) -> list[str]:
    """Return the cells that are text."""
    return [cell for cell in cells if isinstance(cell, str)]


def is_zoned(cells: Cells) -> bool | None:
    """Whether a column's dates have a time zone; None unless its source has typed them."""
    if isinstance(cells, Coded):
        moments = (cell for cell in cells.distinct if isinstance(cell, dt.date) and cell == cell)
        zones = {getattr(moment, "tzinfo", None) is not None for moment in moments}
        return zones.pop() if len(zones) == 1 else None
    return cells.zoned if isinstance(cells, Measured) else None


def _stored(cells: Measured, kind: str) -> Array:
    if cells.kind in (kind, _ALIKE.get(kind)):
        return cells.values
    return np.where(np.isnan(cells.values), np.nan, ODD)


def _filled_in(plain: Array, rows: Array, rest: Array) -> Array:
    if not np.isnan(rest).all():
        plain = plain.copy()
        plain[rows] = rest
    return plain


def _require_one_scale(values: Array, percentages: Array, field: Field) -> None:
    """A bare 0.5 is 50%, as a spreadsheet stores it. A bare 50 could be meant as that too."""
    finite = np.isfinite(values)
    marked = values[percentages][finite[percentages]]
    if field.unit != numerals.PERCENT:
        # Training's numbers were no fractions, and these would pass for them without their sign.
        if field.largest and field.largest > 2 and 0 < 50 * largest(marked) <= field.largest:
            raise ValueError(
                f"column {field.name!r} held bare numbers up to {field.largest:g} in training, but"
                f" now has {100 * marked[0]:g}%; write it as {100 * marked[0]:g} or {marked[0]:g}"
            )
        return
    finite[percentages] = False
    bare = values[finite].astype(np.float64)
    reach = largest(marked) if field.largest is None else field.largest
    limit = max(1.25 * reach, min(2 * reach, 1)) if has_fractions(bare) else float(reach >= 1)
    if len(doubtful := bare[np.abs(bare) > limit]):
        number = doubtful[0]
        raise ValueError(
            f"column {field.name!r} holds percentages, so a bare {number:g} may be {number:g}% or"
            f" {100 * number:,g}%; write it with its % sign"
        )
