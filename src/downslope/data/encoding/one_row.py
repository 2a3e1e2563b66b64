"""One row, as a service sends it, without the cost of making columns of it."""

import datetime as dt
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from downslope._checks import Array
from downslope.data.columns.cells import from_objects
from downslope.data.columns.conversion import Converter
from downslope.data.columns.numbers import largest_bare
from downslope.data.columns.values import cell_key
from downslope.data.encoding.features import CategoryFeature, NumberFeature
from downslope.data.encoding.matrices import Encoded, Indicators
from downslope.data.encoding.ranges import Ranges
from downslope.data.notes import Notes
from downslope.data.options import ReadOptions
from downslope.data.schema import Field, Schema
from downslope.data.spelling.numerals import PERCENT

_NUMBERS: set[type] = {float, int, np.float64, np.float32, np.int64, np.int32}
_SINGLE_VALUES = (str, int, float, dt.date, dt.time, dt.timedelta, np.generic, type(None))
_REMEMBERED = 20_000  # values of categories and of yes-or-no columns, in all
_FIRST_ROW = np.zeros(1, np.int64)


class _Unusual(Exception):
    """A value that may need a warning, an error, or a look at the other columns."""


class RowEncoder:
    """Gives what the encoder of these parts gives, for ordinary rows only.

    Plain numbers are taken as they are. The encoder's own parts convert every other value, and the
    results are remembered for columns whose values come again.
    """

    def __init__(
        self,
        schema: Schema,
        numbers: Sequence[NumberFeature],
        categories: Sequence[CategoryFeature],
        ranges: Ranges,
    ) -> None:
        self._schema, self._fields = schema, {field.name: field for field in schema.fields}
        self._numbers = [(number, _plain_types(self._fields[number.name])) for number in numbers]
        self._ranges = ranges
        *starts, self._width = itertools.accumulate((c.width for c in categories), initial=0)
        self._categories = list(zip(categories, starts, strict=True))
        self._sentinels = self._converter().gaps.sentinels
        self._seen: dict[str, dict[object, Any]] = {name: {} for name in self._fields}
        self._room = _REMEMBERED

    def encode(self, row: Mapping[str, Any]) -> Encoded | None:
        """None if the row is not ordinary."""
        try:
            return Encoded(self._dense(row), self._sparse(row) if self._categories else None)
        except (_Unusual, KeyError, TypeError, ValueError, OverflowError):
            return None

    def _dense(self, row: Mapping[str, Any]) -> Array:
        values, found, sentinels = [], [], self._sentinels
        for feature, plain_types in self._numbers:
            value = row[feature.name]
            if type(value) in plain_types and value not in sentinels:
                value = float(value)
            else:
                value = self._measured(value, self._fields[feature.name])
            values.append(value)
            found.append(value - feature.centre)
            if feature.cycles and not math.isinf(value):
                found += [phase.item() for phase in feature.phases(np.array([value]))]
        if not self._ranges.hold(values):
            raise _Unusual
        return np.array(found, np.float32)[None]

    def _measured(self, value: Any, field: Field) -> float:
        if field.kind == "number":
            if value is None:
                return math.nan
            raise _Unusual
        if (found := self._seen[field.name].get(_key(value))) is None:
            found = float(self._converter().measured(_cells(value), field)[0])
            if field.kind == "boolean":
                self._remember(field.name, value, found)
        return found

    def _sparse(self, row: Mapping[str, Any]) -> Indicators:
        columns, values, seen = bytearray(), bytearray(), self._seen
        for feature, start in self._categories:
            value = row[feature.name]
            found = seen[feature.name].get(value if type(value) is str else _key(value))
            own_columns, own_values = found or self._entries(value, feature, start)
            columns += own_columns
            values += own_values
        indices = np.frombuffer(columns, np.int32)
        ends = np.array([0, len(indices)], np.int64)
        return Indicators(ends, indices, np.frombuffer(values, np.float32), self._width)

    def _entries(self, value: Any, feature: CategoryFeature, start: int) -> tuple[bytes, bytes]:
        """Their columns and values as bytes, which are far quicker to join than arrays."""
        cells = self._converter().categories(_cells(value), self._fields[feature.name])
        entries = feature.indicators(cells, _FIRST_ROW, notes := Notes())
        if notes.sentences():
            raise _Unusual
        columns = (entries.indices + start).astype(np.int32)
        found = columns.tobytes(), entries.values.astype(np.float32).tobytes()
        if not feature.is_open:
            self._remember(feature.name, value, found)
        return found

    def _remember(self, name: str, value: Any, found: Any) -> None:
        if self._room > 0:
            self._room -= 1
            self._seen[name][_key(value)] = found

    def _converter(self) -> Converter:
        return Converter(ReadOptions(), Schema("frame"), self._schema)


def _plain_types(field: Field) -> set[type]:
    """A bare number beside 5% or 55k needs a closer look."""
    is_scaled = field.unit == PERCENT or largest_bare(field) < math.inf
    return _NUMBERS if field.kind == "number" and not is_scaled else set()


def _key(value: Any) -> object:
    """One NaN is not equal to another."""
    return cell_key(value if value == value else None)


def _cells(value: Any) -> Any:
    if not isinstance(value, _SINGLE_VALUES):
        raise _Unusual
    return from_objects([value])
