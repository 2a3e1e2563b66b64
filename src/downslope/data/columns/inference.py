"""Decide the kind of a column from its cells, wherever they came from."""

import re
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from downslope._checks import Array
from downslope.data import hints
from downslope.data.columns.cells import EXACT_INTEGERS, Cells, Coded, Numeric, Text
from downslope.data.columns.conversion import Converter
from downslope.data.columns.conversion.dates import is_zoned
from downslope.data.columns.identifiers import named_as_identifier, named_as_quantity
from downslope.data.columns.values import (
    MANY_VALUES,
    as_text,
    count_distinct,
    has_fractions,
    largest,
    measure,
    texts,
)
from downslope.data.schema import Field
from downslope.data.spelling import dates, numerals
from downslope.data.spelling.words import (
    DOUBTFUL_MARKERS,
    GAP_MARKERS,
    are_truths,
    word,
)

_CLASS_SHARE = 0.05  # A class holds more of the rows than slips in labelling do.
_SLIP_SHARE = 0.02  # of a column's cells, which may be typed wrongly
_SAMPLED_CELLS = 300
_FIGURES = re.compile(r"[\W_]*\d|([^\W\d_]{1,10}[$., -]+){1,2}\d|[午오].\s?\d|-?pt?\d")
_PADDED_CODE = re.compile(r"\n *+0[0-9]++ *+\n")


def likely_field(name: str, cells: Cells, markers: frozenset[str]) -> Field:
    """Return the kind that reads at least half of a sample of the cells."""
    if isinstance(cells, Numeric):
        return Field(name, cells.kind)
    if isinstance(cells, Coded) and cells.stored == "category":
        return Field(name, "category")
    sample = filled_sample(cells, markers)
    votes: Counter[str] = Counter()
    for cell, count in sample.items():
        votes[measure(cell)[0]] += count
    words = {c: count for c, count in sample.items() if isinstance(c, str) and _FIGURES.match(c)}

    def wins(kind: str, read: int) -> bool:
        return 2 * (votes[kind] + read) >= sample.total() > 0

    units = unit_counts(words)
    symbols = Counter({unit: count for unit, count in units.items() if numerals.is_symbol(unit)})
    if len(words) <= MANY_VALUES or not _are_units(units - symbols, words):
        units = symbols
    # Booleans count as numbers only beside numbers. Alone, they are found among the categories.
    if wins("number", units.total() + votes["boolean"] * bool(votes["number"])):
        return Field(name, "number", unit=commonest_unit(units))
    clocks = [cell for cell in words if dates.read_duration(cell) is not None]
    if wins("duration", votes["time"] + sum(words[cell] for cell in clocks)):
        elapsed = votes["duration"] or any("d" in cell or "pt" in cell for cell in clocks)
        return Field(name, "duration" if elapsed else "time")
    read = dates.DateReader(next(iter(dates.possible_orders(list(words))), None))
    dated = sum(count for cell, count in words.items() if read(cell) is not None)
    return Field(name, "date" if wins("date", dated) else "category")


def filled_sample(cells: Coded | Text, markers: frozenset[str]) -> Counter[Any]:
    """Count some cells that are no gaps, with their text tidy."""

    def filled(sample: Collection[object]) -> Counter[Any]:
        counts: Counter[Any] = Counter()
        for cell, count in Counter(sample).items():
            kind = measure(cell)[0]
            tidy = word(as_text(cell) or "") if kind == "text" else cell
            if kind != "empty" and tidy not in markers:
                counts[tidy] += count
        return counts

    return filled(cells.sample(_SAMPLED_CELLS)) or filled(cells.coded.distinct[:_SAMPLED_CELLS])


def unit_counts(words: Mapping[Any, int]) -> Counter[str]:
    """Return how many cells are numbers with each unit, and with none."""
    units: Counter[str] = Counter()
    for cell in texts(words):
        if number := numerals.read_number(cell, ".") or numerals.read_number(cell, ","):
            units[number[1]] += words[cell]
    return units


def commonest_unit(units: Counter[str]) -> str:
    return next((unit for unit, _ in units.most_common() if unit), "")


def _are_units(units: Counter[str], words: dict[str, int]) -> bool:
    """Whether what follows numbers is a unit or two, and not a street or the letter of a seat."""
    if 2 * units.total() < sum(words.values()):
        return False
    if max(units.values()) >= 0.8 * units.total():
        return True
    set_off = any(re.search(r"\d[ .,]", cell) for cell in words) or max(map(len, units)) > 1
    return len(units) <= 3 and set_off and "th" not in units


def are_codes(name: str, cells: Cells, numbers: Array) -> bool:
    """Whether whole numbers are few or repeat, and a float would lose leading zeros or digits."""
    if has_fractions(first := numbers[:_SAMPLED_CELLS]):
        return False
    padded = not isinstance(cells, Numeric) and _PADDED_CODE.search(cells.excerpt)
    if not (padded or (np.abs(first) >= EXACT_INTEGERS).any()) or named_as_quantity(name):
        return False
    filled = numbers[present := np.isfinite(numbers)].astype(np.float64)
    distinct = count_distinct(filled)
    written = distinct if padded else count_distinct(cells.coded.codes[present])
    repeat = written <= max(MANY_VALUES, len(filled) / 2)
    return repeat and not has_fractions(filled) and (bool(padded) or written > distinct)


def are_spelled_apart(cells: Cells, values: Array) -> bool:
    """Whether labels would be lost as numbers, as 1.1 and 1.10 would."""
    if isinstance(cells, Numeric):
        return False
    coded = cells.coded
    written = np.unique(coded.codes[~np.isnan(values)]).tolist()
    names = {coded.names[code].removeprefix("+") for code in written}
    return len(names) > count_distinct(values[np.isfinite(values)])


def are_dates(name: str, numbers: Array) -> bool:
    """Whether numbers are all like 20240131, or a spreadsheet's day counts under a date's name."""
    if numbers[0] < dates.SERIAL_RANGE[0]:
        return False
    low, high = np.fmin.reduce(numbers), np.fmax.reduce(numbers)
    if dates.SERIAL_RANGE[0] <= low and high <= dates.SERIAL_RANGE[1]:
        return hints.DATE.search(name) is not None
    if not dates.COMPACT_RANGE[0] <= low <= high <= dates.COMPACT_RANGE[1]:
        return False
    read = dates.from_numbers(numbers)
    valid = not np.isinf(read).any() and np.isfinite(read).sum() >= 5
    return bool(valid) and not named_as_identifier(name)


def are_categories(name: str, cells: Cells, values: Array, kind: str) -> bool:
    """Whether the odd cells are too many to be slips, as "3+" is among 0, 1 and 2."""
    if isinstance(cells, Numeric):
        return False
    read, odd = values[np.isfinite(values)], cells.coded.codes[np.isinf(values)]
    if named_as_identifier(name) or hints.CODE.search(name) or len(odd) >= len(read):
        return True
    slips = int(_SLIP_SHARE * len(read))
    few = len(odd) <= max(1, slips)
    if kind != "number":
        return not few and 5 * len(odd) > len(read)
    spellings, whole = count_distinct(odd), not has_fractions(read)
    many = count_distinct(read) > MANY_VALUES
    if few:  # A grade that keeps coming back among a few others.
        return whole and not many and len(odd) >= 3 * spellings
    measured = many and spellings <= max(5, slips)
    mostly_fractions = not whole and 4 * len(odd) <= len(read)
    return not (measured or mostly_fractions)


def with_habits(field: Field, cells: Cells, values: Array, converter: Converter) -> Field:
    """Return a field with what its values show of how later cells are to be read."""
    if field.kind == "number":
        return replace(
            field, largest=largest(values), decimal=converter.numbers.decimals.get(field.name)
        )
    if field.kind != "date":
        return field
    if short_years := converter.dates.short_years.get(field.name):
        past = hints.BIRTH.search(field.name) is not None
        last_year = dates.likely_last_year(short_years, past=past)
    else:
        ends = np.array([np.nanmin(values), np.nanmax(values)]).astype("M8[s]").astype("M8[Y]")
        last_year = dates.centred_last_year(*(ends.astype(int) + 1970).tolist())
    order = converter.dates.orders.get(field.name)
    return replace(field, date_order=order, last_year=last_year, zoned=is_zoned(cells))


def category_field(
    name: str, cells: Coded, converter: Converter, *, target: bool, forced: bool
) -> Field:
    """Return a field of categories, or of booleans, or an empty one."""
    special = {
        name for name in cells.special_names if name.lower() not in converter.gaps.own_markers
    }
    gaps = {name.lower() for name in special} & GAP_MARKERS - {""}
    kept = {name for name in special if name.lower() not in GAP_MARKERS}
    # "None" is a gap if it marks gaps among the table's numbers too, and nothing else does here.
    if not (target or gaps or "" in special or (cells.codes < 0).any()):
        doubtful = sorted({name.lower() for name in kept} & DOUBTFUL_MARKERS & converter.gaps.seen)
        kept = {name for name in kept if name.lower() not in doubtful[:1]}
    field = Field(name, "category", verbatim=tuple(sorted(kept)))
    if len(cells.distinct) <= MANY_VALUES + len(special):
        words = set(map(str.lower, converter.categories(cells, field).distinct))
        if not words or (not forced and are_truths(words)):
            return Field(name, "boolean" if words else "empty")
    for marker in special - kept:
        if _is_name(marker, cells) or (
            target and marker == "NA" and (forced or _is_class(cells, converter))
        ):
            kept.add(marker)
    return replace(field, verbatim=tuple(sorted(kept)))


def _is_name(marker: str, cells: Coded) -> bool:
    """Whether a gap's marker looks like its neighbours: NA by ZA and BW, Na by Cl, Nan by Ann."""
    if marker not in ("NA", "na", "Na", "Nan"):
        return False
    others = set(cells.names) - cells.special_names
    if marker.istitle():
        return any(map(str.istitle, others))
    codes = [o for o in others if len(o) <= 5 and o.isascii() and o.isupper() == marker.isupper()]
    longest = 5 if marker == "NA" else 2
    alike = [code for code in codes if 2 <= len(code) <= longest]
    return 5 * len(codes) >= 4 * len(others) and 2 * len(alike) > len(others)


def _is_class(cells: Coded, converter: Converter) -> bool:
    """Whether NA is a class: the table has no gaps spelled so, and it is common or beside gaps."""
    is_na = [isinstance(cell, str) and cell.strip() == "NA" for cell in cells.distinct]
    is_common = cells.spread(is_na, False, bool).mean() >= _CLASS_SHARE
    return "na" not in converter.gaps.seen and bool(is_common or (cells.codes < 0).any())
