"""Columns of numbers: their decimal marks, units and percentages."""

import math
import re
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from downslope._checks import Array, InputError
from downslope.data.columns.cells import Cells, Coded, Numeric, Text
from downslope.data.columns.conversion.outcomes import Ambiguous, Gaps, as_stored, filled_in
from downslope.data.columns.values import has_fractions, largest, texts
from downslope.data.schema import Field, Schema
from downslope.data.spelling import numerals
from downslope.data.spelling.words import TRUTH, word

_MARKED = re.compile(r"\d[.,]|[.,]\d")
_AFFIXED = re.compile(r"\n([^\d.,\n]*)[\d.,]+([^\d.,\n]*)\n")
_OTHER_MARK = {".": ",", ",": "."}


class _Numbers(NamedTuple):
    values: Array
    percent_rows: Array = np.empty(0, np.intp)  # those that were written with a % sign


class NumberConverter:
    """Converts one table's numbers. `decimals` has the mark that each column was read with."""

    def __init__(self, gaps: Gaps, asked: str | None, source: Schema, known: Schema | None) -> None:
        self.decimals: dict[str, str] = {}
        self._gaps = gaps
        self._asked = asked
        self._separator = source.separator
        self._proven: dict[str, set[str]] = {}
        self._marks_shown: set[str] = set()
        same_habits = known is not None and source.separator in (None, known.separator)
        self._earlier_decimal = known.decimal if known and same_habits else None
        self._marks_by_column = same_habits and self._earlier_decimal is None

    @property
    def decimal(self) -> str | None:
        """The table's decimal mark, if anything tells it."""
        if self._asked or len(self._marks_shown) == 1:
            return self._asked or next(iter(self._marks_shown))
        return None if self._marks_shown else self._earlier_decimal

    def observe(self, numeric: Mapping[str, Cells]) -> None:
        """Look at the columns of numbers, since one may show the decimal mark of another."""
        for name, cells in numeric.items():
            if not isinstance(cells, Numeric):
                self._proven[name] = numerals.proven_decimals(cells.excerpt)
                self._marks_shown |= self._proven[name]

    def convert(self, cells: Cells, field: Field) -> Array:
        if isinstance(cells, Numeric):
            values, percent_rows = _Numbers(as_stored(cells, "number"))
        else:
            values, percent_rows = self._by_likely_mark(cells, field)
        if self._gaps.sentinels:
            values = np.where(np.isin(values, self._gaps.sentinels), np.nan, values)
        if len(percent_rows) or field.unit == numerals.PERCENT:
            _require_one_scale(values, percent_rows, field)
        return values

    def _by_likely_mark(self, cells: Coded | Text, field: Field) -> _Numbers:
        """Until a column's mark is settled, the other is taken if only that reads every cell."""
        settled = self._asked or self.decimals.get(field.name)
        mark = settled or self._column_decimal(cells, field)
        numbers = self._by_mark(cells, field, mark or ".")
        if not settled and np.isinf(numbers.values).any():
            other = _OTHER_MARK[mark or "."]
            if not np.isinf((second := self._by_mark(cells, field, other)).values).any():
                numbers, mark = second, other
        if mark:
            self.decimals[field.name] = mark
        return numbers

    def _column_decimal(self, cells: Coded | Text, field: Field) -> str | None:
        """The mark that a column proves, or else the table's; None if it makes no difference."""
        if len(proven := self._proven[field.name]) == 1:
            return next(iter(proven))
        if field.decimal and self._marks_by_column:
            return field.decimal
        undoubted = self._separator != ";" and "," not in self._marks_shown
        points = self.decimal == "." or (self.decimal is None and undoubted)
        # Bare numbers with points cannot prove a comma, so only the others need a look.
        if points and isinstance(cells, Text):
            rest = cells.left_by(cells.plain_numbers("."))[1]
        else:
            rest = cells.coded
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

    def _by_mark(self, cells: Coded | Text, field: Field, mark: str) -> _Numbers:
        percentages = set()

        def read(cell: str) -> float | None:
            if mark == "." and cell[-1:].isdigit() and "_" not in cell and "," not in cell:
                try:
                    return float(cell)
                except ValueError:
                    pass
            if (found := numerals.read_number(text := word(cell), mark)) is None:
                if field.unit and text.removesuffix(field.unit).strip() in self._gaps.markers:
                    return math.nan  # As in "null bhp".
                return TRUTH[text] if text in ("true", "false") else None
            number, unit = found
            if unit == numerals.PERCENT:
                percentages.add(cell)
            fits = unit in ("", field.unit) or (not field.unit and numerals.is_symbol(unit))
            return number if fits else None

        if isinstance(cells, Text):
            # If a cell's affixes leave its number as it is, they do so in every cell.
            affixed = _AFFIXED.match(cells.excerpt)
            before, after = affixed.groups() if affixed else ("", "")
            if (before or after) and read(f"{before}1{after}") == 1:
                bulk = cells.grouped_numbers(mark, before, after)
            elif _OTHER_MARK[mark] in cells.excerpt:
                bulk = cells.grouped_numbers(mark, "", "")
            else:
                bulk = cells.plain_numbers(mark)
            rows, rest = cells.left_by(bulk)
            values = filled_in(bulk, rows, self._gaps.read_each(rest, "number", read))
        else:
            rows, rest = np.arange(len(cells)), cells
            values = self._gaps.read_each(cells, "number", read)
        if not percentages:
            return _Numbers(values)
        is_percentage = rest.spread([cell in percentages for cell in rest.distinct], False, bool)
        return _Numbers(values, rows[is_percentage])


def _require_one_scale(values: Array, percent_rows: Array, field: Field) -> None:
    """A bare 0.5 is 50%, as a spreadsheet stores it. A bare 50 could be meant as that too."""
    finite = np.isfinite(values)
    marked = values[percent_rows][finite[percent_rows]]
    if field.unit != numerals.PERCENT:
        # Training's numbers were no fractions, and these would pass for them without their sign.
        if field.largest and field.largest > 2 and 0 < 50 * largest(marked) <= field.largest:
            raise InputError(
                f"column {field.name!r} held bare numbers up to {field.largest:g} in training, but"
                f" now has {100 * marked[0]:g}%; write it as {100 * marked[0]:g} or {marked[0]:g}"
            )
        return
    finite[percent_rows] = False
    bare = values[finite].astype(np.float64)
    reach = largest(marked) if field.largest is None else field.largest
    # Fractions may pass the known reach by a little. Of whole numbers only 0 is safe, or 1 too if
    # the column reaches 100%.
    limit = max(1.25 * reach, min(2 * reach, 1)) if has_fractions(bare) else float(reach >= 1)
    if len(doubtful := bare[np.abs(bare) > limit]):
        number = doubtful[0]
        raise InputError(
            f"column {field.name!r} holds percentages, so a bare {number:g} may be {number:g}% or"
            f" {100 * number:,g}%; write it with its % sign"
        )
