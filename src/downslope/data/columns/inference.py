"""Decide the kind of a column from its cells, wherever they came from."""

import re
from collections import Counter
from dataclasses import replace

import numpy as np

from downslope._checks import Array
from downslope.data.columns.cells import (
    Cells,
    Coded,
    Measured,
    Text,
    as_text,
    has_fractions,
    measure,
)
from downslope.data.columns.conversion import SAMPLED_CELLS, Converter, is_zoned, largest, texts
from downslope.data.identifiers import named_as_identifier, named_as_quantity
from downslope.data.schema import Field
from downslope.data.spelling import dates, numerals
from downslope.data.spelling.words import (
    DOUBTFUL_MARKERS,
    GAP_MARKERS,
    MISSING_MARKERS,
    TOTALS,
    are_truths,
    category_name,
    word,
)

_MANY_VALUES = 20  # More distinct numbers than this are measurements, and not grades or sizes.
_CLASS_SHARE = 0.05  # A class holds more of the rows than slips in labelling do.
_SURVEYED_ROWS = 20_000
_DATE_NAME = re.compile(
    r"(?i)(^|[\W_])(date(time)?|datum|fecha)$|(날짜|일자|일시|[^파]일|日付|日時|日)$"
)
_BIRTH_NAME = re.compile(
    r"(?i)birth|born|(^|[\W_])dob($|[\W_])|geb|naiss|nacim|생년|생일|生年|誕生"
)
_FIGURES = re.compile(r"[\W_]*\d|([^\W\d_]{1,10}[$., -]+){1,2}\d|[午오].\s?\d|-?pt?\d")
_PADDED_CODE = r"^\s*0[0-9]+\s*$"
_MARKERS_AND_TOTALS = MISSING_MARKERS | TOTALS


def likely_field(name: str, cells: Cells, markers: frozenset[str]) -> Field:
    """Return the kind that reads at least half of a sample of the cells."""
    if isinstance(cells, Measured):
        return Field(name, cells.kind)
    if isinstance(cells, Coded) and cells.stored == "category":
        return Field(name, "category")
    sample = filled_sample(cells, markers)
    words = [cell for cell in sample if isinstance(cell, str)]
    votes = Counter(measure(cell)[0] for cell in sample if not isinstance(cell, str))
    if votes["number"]:
        votes["number"] += votes.pop("boolean", 0)
    del votes["boolean"]  # These are found among the categories.

    def wins(kind: str, read: int) -> bool:
        return 2 * (votes[kind] + read) >= len(sample) > 0

    words = list(filter(_FIGURES.match, words))
    units = unit_counts(words)
    symbols = Counter({unit: count for unit, count in units.items() if numerals.is_symbol(unit)})
    measured = len(set(words)) > _MANY_VALUES and _are_units(units - symbols, words)
    if wins("number", (units if measured else symbols).total()):
        return Field(name, "number", unit=commonest_unit(units if measured else symbols))
    clocks = [cell for cell in words if dates.read_duration(cell) is not None]
    if wins("duration", votes["time"] + len(clocks)):
        elapsed = votes["duration"] or any("d" in cell or "pt" in cell for cell in clocks)
        return Field(name, "duration" if elapsed else "time")
    read = dates.DateReader(next(iter(dates.possible_orders(words)), None))
    return Field(
        name, "date" if wins("date", sum(read(w) is not None for w in words)) else "category"
    )


def filled_sample(cells: Coded | Text, markers: frozenset[str]) -> list[object]:
    """Return some cells that are no gaps, with their text tidy."""

    def filled(sample: list[object]) -> list[object]:
        kinds = ((cell, measure(cell)[0]) for cell in sample)
        tidy = (word(as_text(c) or "") if k == "text" else c for c, k in kinds if k != "empty")
        return [cell for cell in tidy if not isinstance(cell, str) or cell not in markers]

    return filled(cells.sample(SAMPLED_CELLS)) or filled(cells.coded.distinct[:SAMPLED_CELLS])


def unit_counts(words: list[str]) -> Counter[str]:
    """Return how many cells are numbers with each unit, and with none."""
    found = (numerals.read_number(w, ".") or numerals.read_number(w, ",") for w in words)
    return Counter(number[1] for number in found if number)


def commonest_unit(units: Counter[str]) -> str:
    return next((unit for unit, _ in units.most_common() if unit), "")


def _are_units(units: Counter[str], words: list[str]) -> bool:
    """Whether what follows numbers is a unit or two, and not a street or the letter of a seat."""
    if 2 * units.total() < len(words):
        return False
    if max(units.values()) >= 0.8 * units.total():
        return True
    set_off = any(re.search(r"\d[ .,]", cell) for cell in words) or max(map(len, units)) > 1
    return len(units) <= 3 and set_off and "th" not in units


def are_codes(name: str, cells: Cells, numbers: Array) -> bool:
    """Whether whole numbers are few or repeat, and have leading zeros, as postcodes do."""
    if isinstance(cells, Measured) or has_fractions(numbers[:SAMPLED_CELLS]):
        return False
    if isinstance(cells, Text):
        padded = cells.series.str.contains(_PADDED_CODE).any()
    else:
        padded = any(map(re.compile(_PADDED_CODE).match, texts(cells.distinct)))
    if not padded or named_as_quantity(name):
        return False
    filled = numbers[np.isfinite(numbers)]
    return not has_fractions(filled) and len(np.unique(filled)) <= max(
        _MANY_VALUES, len(filled) / 2
    )


def are_spelled_apart(cells: Cells, values: Array) -> bool:
    """Whether labels would be lost as numbers, as 1.1 and 1.10 would."""
    if isinstance(cells, Measured):
        return False
    coded = cells.coded
    written = [coded.distinct[code] for code in np.unique(coded.codes[~np.isnan(values)]).tolist()]
    names = {category_name(as_text(cell) or "").removeprefix("+") for cell in written}
    return len(names) > len(np.unique(values[np.isfinite(values)]))


def are_dates(name: str, numbers: Array) -> bool:
    """Whether numbers are all like 20240131, or a spreadsheet's day counts under a date's name."""
    if numbers[0] < dates.SERIAL_RANGE[0]:
        return False
    low, high = np.fmin.reduce(numbers), np.fmax.reduce(numbers)
    if dates.SERIAL_RANGE[0] <= low and high <= dates.SERIAL_RANGE[1]:
        return _DATE_NAME.search(name) is not None
    if not dates.COMPACT_RANGE[0] <= low <= high <= dates.COMPACT_RANGE[1]:
        return False
    read = dates.from_numbers(numbers)
    valid = not np.isinf(read).any() and np.isfinite(read).sum() >= 5
    return bool(valid) and not named_as_identifier(name)


def are_categories(name: str, cells: Cells, values: Array, kind: str) -> bool:
    """Whether the odd cells are too many to be slips, as "3+" is among 0, 1 and 2."""
    if isinstance(cells, Measured):
        return False
    read, odd = values[np.isfinite(values)], cells.coded.codes[np.isinf(values)]
    if named_as_identifier(name) or len(odd) >= len(read):
        return True
    few = len(odd) <= max(1, len(read) // 50)
    if kind != "number":
        return not few and 5 * len(odd) > len(read)
    spellings, whole, many = (
        len(np.unique(odd)),
        not has_fractions(read),
        len(np.unique(read)) > _MANY_VALUES,
    )
    if few:
        return whole and not many and len(odd) >= 3 * spellings
    measured = many and spellings <= max(5, len(read) // 50)
    return not (measured or (not whole and 4 * len(odd) <= len(read)))


def with_habits(field: Field, cells: Cells, values: Array, converter: Converter) -> Field:
    """Return a field with what its values show of how later cells are to be read."""
    if field.kind == "number":
        return replace(field, largest=largest(values))
    if field.kind != "date":
        return field
    if short_years := converter.short_years.get(field.name):
        past = _BIRTH_NAME.search(field.name) is not None
        last_year = dates.likely_last_year(short_years, past=past)
    else:
        ends = np.array([np.nanmin(values), np.nanmax(values)]).astype("M8[s]").astype("M8[Y]")
        last_year = dates.centred_last_year(*(ends.astype(int) + 1970).tolist())
    order = converter.orders.get(field.name)
    return replace(field, date_order=order, last_year=last_year, zoned=is_zoned(cells))


def category_field(
    name: str, cells: Coded, converter: Converter, *, target: bool, forced: bool
) -> Field:
    """Return a field of categories, or of booleans, or an empty one."""
    # No marker is longer, even padded, so sentences need not be tidied twice.
    short = (text for text in map(as_text, cells.distinct) if text is not None and len(text) < 40)
    wordy = (text for text in short if not text[-1:].isdigit() or text.startswith("0000-"))
    names = {n for n in map(category_name, wordy) if n.lower() not in converter.own_markers}
    special = {name for name in names if name.lower() in _MARKERS_AND_TOTALS}
    gaps = {name.lower() for name in special} & GAP_MARKERS - {""}
    kept = {name for name in special if name.lower() not in GAP_MARKERS}
    # "None" is a gap if it marks gaps among the table's numbers too, and nothing else does here.
    if not (target or gaps or "" in special or (cells.codes < 0).any()):
        doubtful = sorted({name.lower() for name in kept} & DOUBTFUL_MARKERS & converter.gap_words)
        kept = {name for name in kept if name.lower() not in doubtful[:1]}
    field = Field(name, "category", verbatim=tuple(sorted(kept)))
    if len(cells.distinct) <= _MANY_VALUES + len(special):
        words = set(map(str.lower, converter.categories(cells, field).distinct))
        if not words or (not forced and are_truths(words)):
            return Field(name, "boolean" if words else "empty")
    for marker in special - kept:
        if _is_name(marker, names - special) or (
            target and marker == "NA" and (forced or _is_class(cells, converter))
        ):
            kept.add(marker)
    return replace(field, verbatim=tuple(sorted(kept)))


def _is_name(marker: str, others: set[str]) -> bool:
    """Whether a gap's marker looks like its neighbours: NA by ZA and BW, Na by Cl, Nan by Ann."""
    if marker in ("Na", "Nan"):
        return any(map(str.istitle, others))
    if marker not in ("NA", "na"):
        return False
    codes = [o for o in others if len(o) <= 5 and o.isascii() and o.isupper() == marker.isupper()]
    longest = 5 if marker == "NA" else 2
    alike = [code for code in codes if 2 <= len(code) <= longest]
    return 5 * len(codes) >= 4 * len(others) and 2 * len(alike) > len(others)


def _is_class(cells: Coded, converter: Converter) -> bool:
    """Whether NA is a class: the table has no gaps spelled so, and it is common or beside gaps."""
    marked = cells.spread(
        [isinstance(c, str) and c.strip() == "NA" for c in cells.distinct], False, bool
    )
    return "na" not in converter.gap_words and bool(
        marked.mean() >= _CLASS_SHARE or (cells.codes < 0).any()
    )


def lone_value(numbers: Array) -> float | None:
    """Return a value, such as -200 or 9999, that many cells hold and that is far from the rest."""
    sample = numbers[:: len(numbers) // _SURVEYED_ROWS + 1].astype(np.float64)
    sample = sample[np.isfinite(sample)]
    for end in (sample.min(), sample.max()) if len(sample) else ():
        if end == 0 or np.count_nonzero(sample == end) < max(5, len(sample) / 200):
            continue
        rest = np.unique(sample[sample != end])
        if len(rest) < 4:
            continue
        distance = np.abs(rest[[0, -1]] - end).min()
        only_negative = end <= -9 and rest[0] >= 0 and len(rest) > _MANY_VALUES
        if (
            only_negative
            or distance > 3 * (rest[-1] - rest[0])
            or (distance > rest[-1] - rest[0] and len(rest) > _MANY_VALUES)
        ):
            return float(end)
    return None
