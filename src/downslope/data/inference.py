"""Decide the kind of each column, and convert blocks of cells to typed frames."""

import math
import re
from dataclasses import replace
from typing import NamedTuple

import polars as pl

from downslope.data import dates, numerals
from downslope.data.conversion import (
    NO_POSITIONS,
    TRUTH_PAIRS,
    Ambiguous,
    Converted,
    Converter,
    as_text,
    sample,
    stored_kind,
    word,
)
from downslope.data.identifiers import named_as_identifier
from downslope.data.markers import DOUBTFUL_MARKERS, GAP_MARKERS, MISSING_MARKERS
from downslope.data.schema import Field, Notes

_MANY_VALUES = 20
_EVIDENCE_CELLS = 200_000
_DATE_NAME = re.compile(
    r"(?i)(^|[\W_])(date(time)?|datum|fecha)$|(날짜|일자|일시|[^파]일|日付|日時|日)$"
)


class _Column(NamedTuple):
    """A column's cells, and what was worked out for all columns at once, on every core."""

    cells: pl.Series
    rows: pl.Series
    plain: pl.Series | None
    distinct: pl.Series | None


class Typist:
    """Types the blocks of one file. A column without a `Field` gets one from its first block."""

    def __init__(
        self,
        converter: Converter,
        fields: dict[str, Field],
        notes: Notes,
        *,
        target: str | None,
        forced: dict[str, str],
    ) -> None:
        self.fields = fields
        self._converter = converter
        self._notes = notes
        self._target = target
        self._forced = forced
        self._gap_words: set[str] = set()

    def typed(self, cells: pl.DataFrame, rows: pl.Series) -> pl.DataFrame:
        """Return `cells` as numbers, booleans, dates and categories."""
        columns = {column.name: column for column in cells}
        plain = self._plain_numbers(columns)
        guesses = {
            name: self.fields.get(name) or self._guess(column, plain.get(name))
            for name, column in columns.items()
        }
        self._gather_evidence(columns, guesses, plain)
        distinct = _distinct_cells(columns, guesses)
        # An ambiguous column waits, in case another one shows the order of day and month.
        values: dict[str, pl.Series] = {}
        for last_pass in (False, True):
            for name in [name for name in columns if name not in values]:
                column = _Column(columns[name], rows, plain.get(name), distinct.get(name))
                try:
                    values[name] = self._column(column, guesses[name]).alias(name)
                except Ambiguous:
                    if last_pass:
                        raise
        return pl.DataFrame([values[name] for name in columns])

    def _plain_numbers(self, columns: dict[str, pl.Series]) -> dict[str, pl.Series]:
        """The columns that hold nothing but bare finite numbers, cast all at once."""
        likely = pl.DataFrame([column for column in columns.values() if self._may_be_plain(column)])
        if not likely.width:
            return {}
        cast = likely.cast(pl.Float64, strict=False)
        # A sum is finite only if every term is.
        return {
            cells.name: numbers
            for cells, numbers, total in zip(likely, cast, cast.sum().row(0), strict=True)
            if numbers.null_count() == cells.null_count() < len(cells) and math.isfinite(total)
        }

    def _may_be_plain(self, cells: pl.Series) -> bool:
        name = cells.name
        kind = self.fields[name].kind if name in self.fields else self._forced.get(name, "number")
        if cells.dtype != pl.String:
            return kind == "number" and cells.dtype.is_numeric()
        return kind == "number" and not (cells[0] or "0").strip()[:1].isalpha()

    def _gather_evidence(
        self, columns: dict[str, pl.Series], fields: dict[str, Field], plain: dict[str, pl.Series]
    ) -> None:
        numeric = [
            column
            for name, column in columns.items()
            if fields[name].kind == "number" and column.dtype == pl.String
        ]
        if numeric:
            rows = min(1000, _EVIDENCE_CELLS // len(numeric) + 1)
            top = pl.concat([column.head(rows) for column in numeric]).unique()
            self._converter.marks_shown |= numerals.proven_decimals(top)
        for column in numeric:
            if column.name not in plain and column.name not in self.fields:
                self._gap_words |= DOUBTFUL_MARKERS & set(
                    map(word, column.head(10_000).drop_nulls().unique())
                )

    def _guess(self, cells: pl.Series, plain: pl.Series | None) -> Field:
        name = cells.name
        if kind := self._forced.get(name) or stored_kind(cells.dtype):
            return Field(name, kind)
        if plain is not None:
            dated = name != self._target and _are_dates(cells, plain)
            return Field(name, "date" if dated else "number")
        text = as_text(cells)
        words = self._converter.words(sample(text)).drop_nulls()
        if words.is_empty():
            words = sample(self._converter.words(text.unique().drop_nulls()))
        return _likely_field(name, words)

    def _column(self, column: _Column, field: Field) -> pl.Series:
        cells = column.cells
        learning = field.name not in self.fields
        if learning and field.kind == "category":
            return self._learn_categories(column)
        converted = self._converted(column, field)
        if learning and field.kind == "time" and len(converted.odd):
            field = replace(field, kind="duration")
            converted = self._converted(column, field)
        if len(converted.odd):
            if learning and field.name not in self._forced and _are_categories(cells, converted):
                if len(converted.odd) < converted.values.count():
                    self._notes.add(
                        f"read {field.name!r} as categories, because many cells, such as"
                        f" {cells[converted.odd[0]]!r:.40}, are not a {field.kind}"
                    )
                return self._learn_categories(column)
            self._refuse_or_note(cells, field, converted.odd, column.rows)
        if learning:
            order = self._converter.orders.get(field.name)
            self.fields[field.name] = replace(field, date_order=order)
        return converted.values

    def _converted(self, column: _Column, field: Field) -> Converted:
        converter = self._converter
        mark = converter.decimals.get(field.name, "." if converter.points_are_decimal else None)
        at_face_value = mark == "." or column.cells.dtype != pl.String
        if field.kind == "number" and column.plain is not None and at_face_value:
            return Converted(converter.without_sentinels(column.plain), NO_POSITIONS)
        return converter.convert(column.cells, field, column.distinct)

    def _refuse_or_note(
        self, cells: pl.Series, field: Field, odd: pl.Series, rows: pl.Series
    ) -> None:
        # A third answer beside yes and no is a new category, and those are allowed.
        new_answer = field.kind == "boolean" and field.name != self._target
        if new_answer or self._forced.get(field.name) == "number":
            action = f"took cells of {field.name!r} that are not a {field.kind} as missing"
            self._notes.rows(action, rows[odd].to_list())
            return
        cell = str(cells[odd[0]]).strip()[:40]
        more = f" ({len(odd) - 1:,} more like it)" if len(odd) > 1 else ""
        fixes = [f"pass --missing {cell!r} to take it as a gap"]
        if field.kind == "number" and numerals.proven_decimals(pl.Series([cell])) == {","}:
            fixes.append("set --decimal")
        if field.kind == "date" and field.name in self._converter.orders:
            fixes.append("set --date-order")
        if field.name not in self.fields:
            fixes.append("name the column in --categorical or --drop")
        raise ValueError(
            f"row {rows[odd[0]]} has {cell!r} in column {field.name!r}, which holds"
            f" {field.kind}s{more}; correct it, or {', or '.join(fixes)}"
        )

    def _learn_categories(self, column: _Column) -> pl.Series:
        name, text = column.cells.name, as_text(column.cells)
        distinct = text.unique() if column.distinct is None else column.distinct
        # Markers have no such digits, so a million identifiers need not be looked at twice.
        wordy = (
            distinct if len(distinct) < 1000 else distinct.filter(~distinct.str.contains("[1-9]"))
        )
        seen = {word(cell or "") for cell in wordy.to_list()} - self._converter.own_markers
        kept = seen & DOUBTFUL_MARKERS
        # "None" is a gap if it marks gaps among the file's numbers too, and nothing else does here.
        if name != self._target and not seen & GAP_MARKERS:
            kept -= set(sorted(kept & self._gap_words)[:1])
        values = (seen - MISSING_MARKERS) | kept
        field = Field(name, "category", words=sorted(kept))
        if len(wordy) == len(distinct) and not values:
            field = Field(name, "empty")
        elif len(wordy) == len(distinct) and name not in self._forced and _are_truths(values):
            field = Field(name, "boolean")
        self.fields[name] = field
        return self._converter.convert(text, field, distinct).values


def _distinct_cells(
    columns: dict[str, pl.Series], fields: dict[str, Field]
) -> dict[str, pl.Series]:
    texts = [
        column
        for name, column in columns.items()
        if column.dtype == pl.String and fields[name].kind in ("category", "boolean")
    ]
    lists = pl.DataFrame(texts).select(pl.all().unique().implode())
    return {column.name: column[0] for column in lists}


def _likely_field(name: str, words: pl.Series) -> Field:
    """The kind that reads at least half of a sample of cells."""
    figures = words.str.contains(r"^\P{L}*\d|^(\p{L}{1,10}[$., -]+){1,2}\d|^午.\d")
    if words.is_empty() or 2 * figures.sum() < len(words):
        return Field(name, "category")

    def mostly(values: pl.Series) -> bool:
        return 2 * values.count() >= len(words)

    if any(mostly(numerals.written_numbers(words, mark)) for mark in ".,"):
        return Field(name, "number")
    if mostly(dates.written_durations(words)):
        return Field(name, "time")
    if mostly(dates.written_dates(words, next(iter(dates.possible_orders(words)), None))):
        return Field(name, "date")
    if words.n_unique() > _MANY_VALUES and (unit := numerals.shared_unit(words)):
        return Field(name, "number", unit=unit)
    return Field(name, "category")


def _are_dates(text: pl.Series, numbers: pl.Series) -> bool:
    """Whether numbers are all like 20240131, or a spreadsheet's day counts under a date's name."""
    first = numbers[0] or numbers.first(ignore_nulls=True)
    for low, high in (dates.COMPACT_RANGE, dates.SERIAL_RANGE):
        if (
            isinstance(first, float)
            and low <= first <= high
            and numbers.is_between(low, high).all()
        ):
            if (low, high) == dates.SERIAL_RANGE:
                return _DATE_NAME.search(text.name) is not None
            valid = text.str.to_date("%Y%m%d", strict=False).count() == text.count() >= 5
            return valid and not named_as_identifier(text.name)
    return False


def _are_truths(words: set[str]) -> bool:
    """A lone "f" or "n" is more likely female or north."""
    return any(
        words == set(pair) or (words < set(pair) and len(pair[1]) > 1) for pair in TRUTH_PAIRS
    )


def _are_categories(cells: pl.Series, converted: Converted) -> bool:
    """Whether the odd cells are too many to be slips, as "3+" is among 0, 1 and 2."""
    if cells.dtype != pl.String:
        return False
    values, odd = converted.values.drop_nulls(), cells[converted.odd]
    if named_as_identifier(cells.name) or len(odd) >= len(values):
        return True
    if len(odd) <= max(1, len(values) // 50):
        return False
    if not values.dtype.is_numeric():
        return 5 * len(odd) > len(values)
    measured = values.n_unique() > _MANY_VALUES and odd.n_unique() <= max(5, len(values) // 50)
    fractions = not (values == values.floor()).all() and 4 * len(odd) <= len(values)
    return not (measured or fractions)
