"""Training columns whose cells parse as numbers or dates, but may mean something else."""

import re

import numpy as np

from downslope._checks import Array
from downslope.data import hints
from downslope.data.columns.cells import Cells, Numeric
from downslope.data.columns.identifiers import named_as_identifier, named_as_quantity
from downslope.data.columns.numbers import other_unit
from downslope.data.columns.samples import SAMPLED_CELLS
from downslope.data.columns.values import (
    EXACT_INTEGERS,
    MANY_VALUES,
    as_text,
    count_distinct,
    has_fractions,
)
from downslope.data.notes import Notes
from downslope.data.schema import Field
from downslope.data.spelling import dates
from downslope.data.spelling.words import category_name

_SLIP_SHARE = 0.02  # of a column's cells, which may be typed wrongly
_PADDED_CODE = re.compile(r"\n *+0[0-9]++ *+\n")
_SURVEYED_ROWS = 20_000
# A gap's marker lies this many widths of the other values' range from them; one, if they are many.
_FAR_WIDTHS = 3


def are_codes(field: Field, cells: Cells, numbers: Array) -> bool:
    """Whether whole numbers are few or repeat, and a float would lose leading zeros or digits."""
    padded = not isinstance(cells, Numeric) and _PADDED_CODE.search(cells.excerpt)
    if not (padded or (field.largest or 0) >= EXACT_INTEGERS) or named_as_quantity(field.name):
        return False
    filled = numbers[present := np.isfinite(numbers)].astype(np.float64)
    if has_fractions(filled):
        return False
    distinct = count_distinct(filled)
    written = distinct if padded else count_distinct(cells.coded.codes[present])
    return written <= max(MANY_VALUES, len(filled) / 2) and (bool(padded) or written > distinct)


def are_spelled_apart(cells: Cells, values: Array) -> bool:
    """Whether labels would be lost as numbers, as 1.1 and 1.10 would."""
    if isinstance(cells, Numeric):
        return False
    coded = cells.coded
    written = np.unique(coded.codes[~np.isnan(values)]).tolist()
    names = {category_name(str(as_text(coded.distinct[c]))).removeprefix("+") for c in written}
    return len(names) > count_distinct(values[np.isfinite(values)])


def are_dates(field: Field, numbers: Array) -> bool:
    """Whether numbers are all like 20240131, or a spreadsheet's day counts under a date's name."""
    if numbers[0] < dates.SERIAL_RANGE[0]:
        return False
    low, high = np.fmin.reduce(numbers), np.fmax.reduce(numbers)
    if dates.SERIAL_RANGE[0] <= low and high <= dates.SERIAL_RANGE[1]:
        return hints.DATE.search(field.name) is not None
    if not dates.COMPACT_RANGE[0] <= low <= high <= dates.COMPACT_RANGE[1]:
        return False
    read = dates.from_numbers(numbers)
    valid = not np.isinf(read).any() and np.isfinite(read).sum() >= 5
    return bool(valid) and not named_as_identifier(field.name)


def are_categories(field: Field, cells: Cells, values: Array) -> bool:
    """Whether the odd cells are too many to be slips, as "3+" is among 0, 1 and 2."""
    if isinstance(cells, Numeric):
        return False
    read, odd = values[np.isfinite(values)], cells.coded.codes[np.isinf(values)]
    spellings = np.unique(odd).tolist()
    units = [
        other_unit(cells.coded.distinct[c], field) is not None for c in spellings[:SAMPLED_CELLS]
    ]
    if field.unit and any(units):
        return False
    if named_as_identifier(field.name) or hints.CODE.search(field.name):
        return True
    distinct = count_distinct(read)
    if all(units) and distinct + len(spellings) > MANY_VALUES:  # 55k among measurements
        return False
    slips = int(_SLIP_SHARE * len(read))
    few, whole, many = len(odd) <= max(1, slips), not has_fractions(read), distinct > MANY_VALUES
    if len(odd) >= len(read):
        return True
    if field.kind != "number":
        return not few and 5 * len(odd) > len(read)
    if few:  # A grade that keeps coming back among a few others.
        return whole and not many and len(odd) >= 3 * len(spellings)
    measured = many and len(spellings) <= max(5, slips)
    mostly_fractions = not whole and 4 * len(odd) <= len(read)
    return not (measured or mostly_fractions)


def note_lone_value(name: str, numbers: Array, notes: Notes) -> None:
    """Note a value, such as -200 or 9999, that many cells hold and that is far from the rest."""
    sample = np.ascontiguousarray(numbers[:: len(numbers) // _SURVEYED_ROWS + 1])
    many = max(5, len(sample) // 200)
    for end in (np.fmin, np.fmax):
        value = end.reduce(sample)
        if value == 0 or np.isinf(value) or np.count_nonzero(is_value := sample == value) < many:
            continue
        if not len(rest := sample[~is_value]):
            continue
        value, low, high = float(value), float(np.fmin.reduce(rest)), float(np.fmax.reduce(rest))
        widths = min(abs(low - value), abs(high - value)) / (high - low) if high > low else 0
        if widths > 1 or (value <= -9 and low >= 0):
            values = count_distinct(rest[np.isfinite(rest)])
            if values > MANY_VALUES or (values >= 4 and widths > _FAR_WIDTHS):
                notes.add(
                    f"{name!r} holds {value:.10g}, far from its other values, in"
                    f" {np.mean(numbers == value):.1%} of its cells; if that marks a gap, name it"
                    " in `missing`"
                )
