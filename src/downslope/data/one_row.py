"""One row from a dict, as a service sends it, without the cost of making columns of it."""

import datetime as dt
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from downslope.data.columns.cells import from_objects
from downslope.data.columns.conversion import Converter
from downslope.data.features import CategoryFeature, NumberFeature
from downslope.data.matrices import Encoded, Indicators
from downslope.data.notes import Notes
from downslope.data.ranges import Ranges
from downslope.data.schema import Field, ReadOptions, Schema
from downslope.data.spelling.numerals import PERCENT

_NUMBERS = {float, int, np.float64, np.float32, np.int64, np.int32}
_SINGLE_VALUES = (str, int, float, dt.date, dt.time, dt.timedelta, np.generic, type(None))
_REMEMBERED = 20_000  # values of categories and of yes-or-no columns, in all
_FIRST_ROW = np.zeros(1, np.int64)


class _Unusual(Exception):
    """A value that may need a warning, an error, or a look at the other columns."""


class RowEncoder:
    """Gives what the encoder of these parts gives, for ordinary rows only."""

    def __init__(
        self,
        schema: Schema,
        numbers: Sequence[NumberFeature],
        categories: Sequence[CategoryFeature],
        ranges: Ranges,
    ) -> None:
        self._schema, fields = schema, {field.name: field for field in schema.fields}
        self._numbers = [
            (feature, fields[feature.name], low, high)
            for feature, (low, high) in zip(numbers, ranges.limits.T.tolist(), strict=True)
        ]
        starts = np.cumsum([0, *(feature.width for feature in categories)]).tolist()
        self._categories = [
            (feature, fields[feature.name], start)
            for feature, start in zip(categories, starts, strict=False)
        ]
        self._width = starts[-1]
        self._sentinels = self._converter().sentinels
        self._seen: dict[tuple[str, type, Any], Any] = {}

    def encode(self, row: Mapping[str, Any]) -> Encoded | None:
        """None if the row is not ordinary."""
        try:
            return Encoded(self._dense(row), self._sparse(row) if self._categories else None)
        except (_Unusual, KeyError, TypeError, ValueError, OverflowError):
            return None

    def _dense(self, row: Mapping[str, Any]) -> Any:
        found = []
        for feature, field, low, high in self._numbers:
            value = row[field.name]
            if field.kind != "number":
                value = self._measured(value, field)
            elif value is None:
                value = math.nan
            elif type(value) in _NUMBERS and field.unit != PERCENT and value not in self._sentinels:
                value = float(value)
            else:
                raise _Unusual
            if value < low or value > high:
                raise _Unusual
            found.append(value - feature.centre)
            if feature.cycles:
                found += [phase.item() for phase in feature.phases(np.array([value]))]
        return np.array([found], np.float32)

    def _measured(self, value: Any, field: Field) -> float:
        key = field.name, type(value), value
        if (found := self._seen.get(key)) is None:
            found = float(self._converter().measured(_cells(value), field)[0])
            if field.kind == "boolean":
                self._remember(key, found)
        return found

    def _sparse(self, row: Mapping[str, Any]) -> Indicators:
        columns, values = [], []
        for feature, field, start in self._categories:
            value = row[field.name]
            key = field.name, type(value), value if value == value else None
            if (found := self._seen.get(key)) is None:
                cells, notes = self._converter().categories(_cells(value), field), Notes()
                entries = feature.indicators(cells, _FIRST_ROW, notes)
                if notes.sentences():
                    raise _Unusual
                found = (entries.indices + start).tolist(), entries.values.tolist()
                if not feature.is_open:
                    self._remember(key, found)
            columns += found[0]
            values += found[1]
        return Indicators(
            np.array([0, len(columns)], np.int64),
            np.array(columns, np.int32),
            np.array(values, np.float32),
            self._width,
        )

    def _remember(self, key: tuple[str, type, Any], found: Any) -> None:
        if len(self._seen) < _REMEMBERED:
            self._seen[key] = found

    def _converter(self) -> Converter:
        return Converter(ReadOptions(), Schema("frame"), self._schema)


def _cells(value: Any) -> Any:
    if not isinstance(value, _SINGLE_VALUES):
        raise _Unusual
    return from_objects([value])
