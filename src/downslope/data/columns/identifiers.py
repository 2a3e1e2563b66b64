"""Columns that name their rows, and so can teach a model nothing about new ones."""

from collections.abc import Mapping

from downslope.data import hints
from downslope.data.columns.cells import Coded
from downslope.data.columns.typed import Values, as_numbers, filled
from downslope.data.columns.values import count_distinct, has_fractions
from downslope.data.spelling.prose import are_words

_MIN_ROWS = 10
_NEARLY_ALL = 0.95
_FIRST_ROWS = 500


def named_as_identifier(name: str) -> bool:
    """Whether a name is like "id", "customerID" or "row_number"."""
    return hints.IDENTIFIER.search(name) is not None


def named_as_quantity(name: str) -> bool:
    """Whether a name is like "hour", "age" or "price_index"."""
    return hints.QUANTITY.search(name) is not None and not name.lower().endswith("code")


def find_identifiers(features: Mapping[str, Values], kinds: Mapping[str, str]) -> list[str]:
    """Return the columns of keys or row numbers. Never every feature."""
    found = [
        name
        for position, (name, column) in enumerate(features.items())
        if kinds[name] in ("number", "category") and _identifies(name, column, first=not position)
    ]
    if len(found) == len(features):
        found = [name for name in found if named_as_identifier(name)][: len(features) - 1]
    return found


def _identifies(name: str, column: Values, *, first: bool) -> bool:
    named, text = named_as_identifier(name), isinstance(column, Coded)
    if isinstance(column, Coded) and column.stored == "category":
        return False
    values = as_numbers(column)
    # Nearly every column fails on its first rows, which spares a look at the rest.
    for rows in (slice(_FIRST_ROWS), slice(None)):
        part = values[rows][values[rows] >= 0 if text else filled(values[rows])]
        if has_fractions(part) or count_distinct(part) < _NEARLY_ALL * len(part):
            return False
    if len(part) < max(3 if named else _MIN_ROWS, len(values) // 2):
        return False
    if isinstance(column, Coded) and (
        hints.POSTCODE.search(name) or (not named and are_words(column.sample(_FIRST_ROWS)))
    ):
        return False  # Its prefixes or its words say something, though the whole never repeats.
    if named or text:
        return named or len(part) >= 2 * _MIN_ROWS
    counts_rows = part.min() in (0, 1) and float(part.max()) - float(part.min()) + 1 == len(part)
    return (
        counts_rows
        and (first or bool((part[1:] > part[:-1]).all()))
        and not named_as_quantity(name)
    )
