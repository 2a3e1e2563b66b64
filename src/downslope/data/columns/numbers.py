"""Columns of numbers: their decimal marks, units and percentages."""

import math
import re
from collections import Counter
from dataclasses import replace

import numpy as np

from downslope._checks import Array, InputError
from downslope.data.columns.cells import Cells, Coded, Numeric, Text
from downslope.data.columns.gaps import ODD, Gaps
from downslope.data.columns.samples import Sample
from downslope.data.columns.values import MANY_VALUES, as_text, has_fractions, largest
from downslope.data.names import tidy
from downslope.data.schema import Field, Schema
from downslope.data.spelling import numerals
from downslope.data.spelling.numerals import PERCENT, is_multiplier, is_symbol, read_number
from downslope.data.spelling.words import TRUTH

_MARKED = r"(?s)^(.*[.,．，].*)$"
_MARKED_CELLS = 2000  # are searched for a decimal mark
_AFFIXED = re.compile(r"\n([^\d.,\n]*)[\d.,]+([^\d.,\n]*)\n")
_OTHER_MARK = {".": ",", ",": "."}
_OTHER_SCALE = 10  # A bare number this many times the largest with a unit is not in that unit.
_NO_ROWS = np.empty(0, np.intp)


class NumberReader:
    """Reads the numbers of one table, by the habits of a `known` one if there is any."""

    def __init__(self, gaps: Gaps, asked: str | None, source: Schema, known: Schema | None) -> None:
        self._gaps, self._asked, self._separator = gaps, asked, source.separator
        self._is_later = known is not None
        # A file with another separator comes from elsewhere, and may have another mark.
        self._habits = known if known and source.separator in (None, known.separator) else None
        self._shown: dict[str, set[str]] = {}  # the marks that each column's cells prove
        self._all_shown: set[str] = set()

    @property
    def decimal(self) -> str | None:
        """The table's decimal mark, if it is given or its cells agree on it."""
        return self._asked or _only(self._all_shown)

    def guess(self, name: str, sample: Sample, forced: bool = False) -> Field | None:
        units: Counter[str] = Counter()
        for text, count in sample.figures.items():
            if (unit := _unit_of(text)) is not None:
                units[unit] += count
        if not forced and not _are_units(units, sample.figures):
            units = Counter({unit: count for unit, count in units.items() if is_symbol(unit)})
        # Booleans count as numbers only beside numbers. Alone, they are found among the categories.
        booleans = sample.kinds["boolean"] * bool(sample.kinds["number"])
        if not (forced or sample.is_mostly("number", units.total() + booleans)):
            return None
        unit = next((unit for unit, _ in units.most_common() if unit), "")
        if is_multiplier(unit) and units[""] + sample.kinds["number"] > units[unit]:
            unit = ""
        cased = unit if numerals.unit_key(unit)[1] else ""
        return Field(name, "number", unit=unit.lower(), cased_unit=cased, lenient=forced)

    def observe(self, cells: Cells, field: Field) -> None:
        """Look for a decimal mark before any column is read, since one may show another's."""
        if self._asked or self._shown.get(field.name):
            return
        if isinstance(cells, Numeric):
            shown = set(cells.decimal or "")
        elif not (shown := numerals.proven_decimals(cells.excerpt)):
            shown = numerals.proven_decimals("\n".join(cells.find(_MARKED)[:_MARKED_CELLS]))
        self._shown[field.name] = shown
        self._all_shown |= shown

    def learn(self, cells: Cells, field: Field) -> tuple[Field, Array]:
        values, with_unit, decimal = self._parsed(cells, field)
        if not is_symbol(field.unit) and len(with_unit):
            bare = largest(_finite(np.delete(values, with_unit)))
            if is_multiplier(field.cased_unit or field.unit):
                field = replace(field, needs_unit=bare > 0)
            elif 2 * len(with_unit) >= len(_finite(values)):
                reach = _OTHER_SCALE * largest(_finite(values[with_unit]))
                field = replace(field, needs_unit=bare > reach)
        values = _on_one_scale(values, with_unit, field)
        if (size := largest(values)) == ODD:
            size = largest(_finite(values))
        return replace(field, decimal=decimal, largest=size), values

    def read(self, cells: Cells, field: Field) -> Array:
        values, with_unit, _ = self._parsed(cells, field)
        return _on_one_scale(values, with_unit, field)

    def _parsed(self, cells: Cells, field: Field) -> tuple[Array, Array, str | None]:
        """The values, the rows that have a % sign or a word for a unit, and the decimal mark."""
        if isinstance(cells, Numeric):
            return self._gaps.read(cells, "number", float), _NO_ROWS, cells.decimal
        decimal = self._asked or self._decimal(cells, field)
        mark, marked = decimal or ".", set()
        # What a later cell says for itself holds in any company: 2,5 can be read in only one way.
        either = not self._asked and (self._is_later or field.lenient)

        def parse(cell: str) -> float | None:
            found = read_number(cell, mark) or (either and read_number(cell, _OTHER_MARK[mark]))
            if not found:
                text = tidy(cell, "NFKC").lower()
                if field.unit and text.removesuffix(field.unit).strip() in self._gaps.markers:
                    return math.nan  # As in "null bhp".
                return TRUTH[text] if text in ("true", "false") else None
            if found[1] and found[1] not in numerals.CURRENCIES:
                marked.add(cell)
            return found[0] if not found[1] or _fits(found[1], field) else None

        if isinstance(cells, Text) and self._gaps.allow_bulk:
            values = in_bulk(cells, mark, field)
            rows, rest = cells.left_by(values)
            if len(rows):
                values = values.copy()
                values[rows] = self._gaps.read(rest, "number", parse)
        else:
            rows, rest = np.arange(len(cells)), cells.coded
            values = self._gaps.read(rest, "number", parse)
        is_marked = [cell in marked for cell in rest.distinct] if marked else []
        with_unit = rows[rest.spread(is_marked, False, bool)] if marked else _NO_ROWS
        return self._gaps.without_sentinels(values), with_unit, decimal

    def _decimal(self, cells: Coded | Text, field: Field) -> str | None:
        """The mark that decides cells such as 1,234. None if nothing tells it or needs it."""
        if field.name not in self._shown:
            self.observe(cells, field)
        habits = self._habits
        saved = (field.decimal or habits.decimal) if habits else None
        own = saved if habits and habits.decimal is None else None  # Its columns differed.
        shown = _only(self._shown[field.name]) or own or self.decimal
        # What the cell would get if it came alone. A later table must not overrule that silently.
        usual = saved or ("." if self._separator in (",", None) else None)
        if (shown and not self._is_later) or (usual and shown == usual):
            return shown
        doubtful = [cell for cell in cells.find(_MARKED) if _reads_two_ways(cell)]
        if not doubtful:
            return shown or saved or ("." if self._shown[field.name] else None)
        if self._separator != ";" and "," not in "".join(doubtful):
            usual = usual or "."
        if shown and usual in (None, shown):
            return shown
        if usual and not shown and (self._is_later or "," not in self._all_shown):
            return usual
        raise InputError(
            f"in column {field.name!r}, the mark in {doubtful[0]!r:.40} may set off decimals or"
            " thousands; set `decimal` to the decimal mark, . or ,"
        )


def in_bulk(cells: Text, mark: str, field: Field) -> Array:
    """Return what `read_number` would for cells such as -1,234.5, and NaN for any others.

    They may have the padding or the currency of the first.
    """
    import polars as pl

    text, other = pl.first(), _OTHER_MARK[mark]
    before, after = found.groups() if (found := _AFFIXED.match(cells.excerpt)) else ("", "")
    size, unit = read_number(f"{before}1{after}", mark) or (0, "")
    if size == 1 and (not unit or (unit in numerals.CURRENCIES and _fits(unit, field))):
        text = text.str.strip_prefix(before) if before else text
        text = text.str.strip_suffix(after) if after else text
    digits, fits = text, ~text.str.contains(other, literal=True)
    if unit or other in cells.excerpt:
        whole = f"[0-9]{{1,30}}|[1-9][0-9]{{0,2}}(?:[{other}][0-9]{{3}}){{1,9}}"
        fits = text.str.contains(f"^-?(?:{whole})(?:[{mark}][0-9]{{1,30}})?$")
        digits = text.str.replace_all(other, "", literal=True)
    elif mark == ".":  # A comma fails the cast anyway.
        fits = pl.lit(True)
    digits = digits.str.replace(",", ".", literal=True) if mark == "," else digits
    return cells.computed(pl.when(fits).then(digits.cast(pl.Float64, strict=False)))


def other_unit(cell: object, field: Field) -> str | None:
    """Return the unit of a number that cannot be in its column's, or "" for a bare one."""
    unit = _unit_of(str(as_text(cell)))
    if unit is None or field.kind != "number":
        return None
    if not field.unit:
        return unit if is_multiplier(unit) else None
    is_other = not _fits(unit, field) if unit else not is_symbol(field.unit)
    return unit if is_other else None


def _unit_of(text: str) -> str | None:
    number = read_number(text, ".") or read_number(text, ",")
    return number[1] if number else None


def _fits(unit: str, field: Field) -> bool:
    if field.cased_unit:
        return numerals.unit_key(unit) == numerals.unit_key(field.cased_unit)
    return unit.lower() == field.unit or (not field.unit and is_symbol(unit))


def _are_units(units: Counter[str], figures: Counter[str]) -> bool:
    """Whether what follows numbers is a unit or two, and not a street or the letter of a seat."""
    words = Counter(unit.lower() for unit in units.elements() if not is_symbol(unit))
    if not words or len(figures) <= MANY_VALUES:
        return False
    if all(is_symbol(unit) or is_multiplier(unit) for unit in units):
        return True
    if 2 * words.total() < figures.total():
        return False
    if max(words.values()) >= 0.8 * words.total():
        return True
    set_off = any(re.search(r"\d[ .,]", cell) for cell in figures) or max(map(len, words)) > 1
    return len(words) <= 3 and set_off and "th" not in words


def _reads_two_ways(cell: str) -> bool:
    point, comma = read_number(cell, "."), read_number(cell, ",")
    return bool(point and comma and point != comma)


def largest_bare(field: Field) -> float:
    """Return the size past which a number without the column's unit is on another scale."""
    if field.needs_unit:
        return 0
    is_scaled = field.unit and is_multiplier(field.cased_unit or field.unit)
    return _OTHER_SCALE * field.largest if is_scaled and field.largest else math.inf


def _on_one_scale(values: Array, with_unit: Array, field: Field) -> Array:
    """Return the values, with `ODD` for a bare number that is not in the unit, as 55000 by 55k."""
    if field.unit == PERCENT or (not field.unit and len(with_unit)):
        _require_clear_percentages(values, with_unit, field)
    elif (limit := largest_bare(field)) < math.inf:
        too_large = np.abs(values) > limit
        too_large[with_unit] = False
        return np.where(too_large, ODD, values)
    return values


def _require_clear_percentages(values: Array, with_sign: Array, field: Field) -> None:
    """A bare 0.5 is 50%, as a spreadsheet stores it. A bare 50 could be meant as that too."""
    marked = _finite(values[with_sign])
    if field.unit != PERCENT:
        # Training's numbers were no fractions, and these would pass for them without their sign.
        if field.largest and field.largest > 2 and 0 < 50 * largest(marked) <= field.largest:
            raise InputError(
                f"column {field.name!r} held bare numbers up to {field.largest:g} in training, but"
                f" now has {100 * marked[0]:g}%; write it as {100 * marked[0]:g} or {marked[0]:g}"
            )
        return
    bare = _finite(np.delete(values, with_sign)).astype(np.float64)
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


def _finite(values: Array) -> Array:
    finite: Array = values[np.isfinite(values)]
    return finite


def _only(marks: set[str]) -> str | None:
    return next(iter(marks)) if len(marks) == 1 else None
