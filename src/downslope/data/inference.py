"""Decide the kind of each column, and convert blocks of cells to typed frames."""

from dataclasses import replace

import polars as pl

from downslope.data import dates, numerals
from downslope.data.conversion import (
    TRUTH_PAIRS,
    Ambiguous,
    Converted,
    Converter,
    as_text,
    sample,
    stored_kind,
)
from downslope.data.identifiers import named_as_identifier
from downslope.data.markers import DOUBTFUL_MARKERS, GAP_MARKERS
from downslope.data.schema import Field, Notes

_MANY_VALUES = 20
_EVIDENCE_CELLS = 200_000
_COMPACT_DATES = (19_000_101, 20_991_231)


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
        # Categories come last, to learn how this file marks gaps, and so do ambiguous dates, to
        # learn its order of day and month.
        values: dict[str, pl.Series] = {}
        for last_pass in (False, True):
            for name, field in guesses.items():
                if name in values or (field.kind == "category" and not last_pass):
                    continue
                try:
                    values[name] = self._column(columns[name], field, plain.get(name), rows)
                except Ambiguous:
                    if last_pass:
                        raise
        return pl.DataFrame([values[name].alias(name) for name in columns])

    def _plain_numbers(self, columns: dict[str, pl.Series]) -> dict[str, pl.Series]:
        """The text columns that hold nothing but bare numbers, cast all at once."""
        texts = [
            column
            for name, column in columns.items()
            if column.dtype == pl.String and self._may_be_plain(name, column)
        ]
        cast = pl.DataFrame(texts).cast(pl.Float64, strict=False)
        return {
            text.name: numbers
            for text, numbers in zip(texts, cast, strict=True)
            if numbers.null_count() == text.null_count() < len(text)
        }

    def _may_be_plain(self, name: str, text: pl.Series) -> bool:
        kind = self.fields[name].kind if name in self.fields else self._forced.get(name, "number")
        return kind == "number" and not (text[0] or "0").strip()[:1].isalpha()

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
                spellings = column.filter(~column.str.contains(r"\d")).unique()
                self._gap_words.update(numerals.tidy(spellings).str.to_lowercase())

    def _guess(self, cells: pl.Series, plain: pl.Series | None) -> Field:
        name = cells.name
        if kind := self._forced.get(name) or stored_kind(cells.dtype):
            return Field(name, kind)
        if plain is not None:
            return Field(name, "date" if _are_compact_dates(cells, plain) else "number")
        text = as_text(cells)
        words = self._converter.words(sample(text)).drop_nulls()
        if words.is_empty():
            words = sample(self._converter.words(text.unique()))
        if words.is_empty():
            return Field(name, "category")
        return _likely_field(name, words)

    def _column(
        self, cells: pl.Series, field: Field, plain: pl.Series | None, rows: pl.Series
    ) -> pl.Series:
        learning = field.name not in self.fields
        if learning and field.kind == "category":
            return self._learn_categories(cells)
        converted = self._converted(cells, field, plain)
        if learning and field.kind == "time" and len(converted.odd):
            field = replace(field, kind="duration")
            converted = self._converted(cells, field, None)
        if len(converted.odd):
            if learning and field.name not in self._forced and _are_categories(cells, converted):
                if 2 * len(converted.odd) < converted.values.count():
                    self._notes.add(
                        f"read {field.name!r} as categories, because many cells, such as"
                        f" {cells[converted.odd[0]]!r:.40}, are not a {field.kind}"
                    )
                return self._learn_categories(cells)
            self._refuse_or_note(cells, field, converted.odd, rows)
        if learning:
            order = self._converter.orders.get(field.name)
            self.fields[field.name] = replace(field, date_order=order)
        return converted.values

    def _converted(self, cells: pl.Series, field: Field, plain: pl.Series | None) -> Converted:
        converter = self._converter
        mark = converter.decimals.get(field.name, "." if converter.points_are_decimal else None)
        if field.kind == "number" and plain is not None and mark == ".":
            return converter.stored(plain, "number")
        return converter.convert(cells, field)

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

    def _learn_categories(self, cells: pl.Series) -> pl.Series:
        name, text = cells.name, as_text(cells)
        distinct = text.unique()
        spellings = numerals.tidy(distinct.fill_null("")).str.to_lowercase()
        doubtful = set(spellings.filter(spellings.is_in(sorted(DOUBTFUL_MARKERS))))
        doubtful -= {marker.lower() for marker in self._converter.own_markers}
        # "None" is a gap if it marks gaps among the file's numbers too, and nothing else does here.
        if name != self._target and not spellings.is_in(sorted(GAP_MARKERS)).any():
            doubtful -= set(sorted(doubtful & self._gap_words)[:1])
        field = Field(name, "category", words=sorted(doubtful))
        seen = self._converter.categories(distinct, field.words).drop_nulls().str.to_lowercase()
        if seen.is_empty():
            field = Field(name, "empty")
        elif name not in self._forced and _are_truths(set(seen.unique().head(3))):
            field = Field(name, "boolean")
        self.fields[name] = field
        return self._converter.convert(text, field).values


def _likely_field(name: str, words: pl.Series) -> Field:
    """The kind that reads at least half of a sample of cells."""
    if 2 * words.str.contains(r"\d").sum() < len(words):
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


def _are_compact_dates(text: pl.Series, numbers: pl.Series) -> bool:
    """Whether numbers are all dates such as 20240131."""
    low, high = _COMPACT_DATES
    if not low <= (numbers.first(ignore_nulls=True) or 0) <= high or numbers.count() < 5:  # type: ignore[operator]
        return False
    days = text.str.to_date("%Y%m%d", strict=False)
    valid = days.count() == text.count() and numbers.is_between(low, high).all()
    return valid and not named_as_identifier(text.name)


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
