"""ISO 8601 dates and times of day to seconds, by ONNX's operators on strings, and their phases."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from downslope.data.encoding.features import PERIODS, NumberFeature
from downslope.data.spelling.dates import DAY
from downslope.export.operators import take
from downslope.export.strings import matches, pieces, required
from downslope.export.symbols import Symbol

_CLOCK = r"([01]?\d|2[0-3]):[0-5]\d(:[0-5]\d(\.\d+)?)?"
_DATE = rf"[1-9]\d{{3}}-(0[1-9]|1[0-2])-(0[1-9]|[12]\d|3[01])([T ]{_CLOCK}(Z|[-+]\d\d:\d\d)?)?"
_DAYS_TO_1970 = 719_468  # from 1 March of the year 0
EXAMPLES = {"date": "2024-01-31 or 2024-01-31T09:30:00Z", "time": "09:30 or 09:30:00"}


def seconds_of(text: Symbol, is_gap: Symbol, kind: str) -> Any:
    """For a column of the `kind` "date" or "time". Any other spelling makes the run fail."""
    pattern, stand_in = (_DATE, "1970-01-01") if kind == "date" else (_CLOCK, "00:00")
    fits = matches(text, pattern)
    readable = np.where(fits, text, stand_in)
    seconds, exists = _moment(readable) if kind == "date" else (_clock(readable), fits)
    message = f"column {text.name!r} needs {kind}s such as {EXAMPLES[kind]}"
    return np.where(is_gap, np.nan, seconds + required(is_gap | (fits & exists), message))


def phases(feature: NumberFeature, seconds: Any) -> Iterator[Any]:
    """`feature.phases`. At the whole minutes of a day or a week, NumPy's values are looked up.

    The cosines of 9:00 and 15:00 differ only by rounding, yet a model may have a bin between them.
    A runtime's own cosine rounds otherwise, and would land on the wrong side of that bin.
    """
    minutes = seconds / 60
    is_whole = minutes == np.floor(minutes)
    whole_minutes: Any = np.where(is_whole, minutes, 0).astype(np.int64)
    for cycle in feature.cycles:
        one, (period, rest) = replace(feature, cycles=(cycle,)), divmod(PERIODS[cycle], 60)
        if rest:  # A year is no whole number of minutes.
            yield from one.phases(seconds)
            continue
        tables = one.phases(60 * np.arange(period))
        for table, computed in zip(tables, one.phases(seconds), strict=True):
            looked_up: Any = take(table, whole_minutes % int(period))
            yield np.where(is_whole, looked_up, computed)


def _halves(text: Any, delimiter: str) -> tuple[Any, Any]:
    both = pieces(text, delimiter, 2)
    return both[:, 0], both[:, 1]


def _clock(text: Any) -> Any:
    return (pieces(text, ":", 3).astype(float) * np.array([3600.0, 60, 1])).sum(axis=1)


def _moment(text: Any) -> tuple[Any, Any]:
    """The seconds since 1970, and whether the month has that day."""
    date, after_t = _halves(_halves(text, "Z")[0], "T")
    date, after_space = _halves(date, " ")
    clock, east = _halves(np.where(after_t == "0", after_space, after_t), "+")
    clock, west = _halves(clock, "-")
    numbers = pieces(date, "-", 3).astype(float)
    months = 12 * numbers[:, 0] + numbers[:, 1]
    days = _first_day(months) + numbers[:, 2] - 1
    seconds = days * DAY + _clock(clock) - _clock(east) + _clock(west)
    return seconds, days < _first_day(months + 1)


def _first_day(months: Any) -> Any:
    """The days from 1970 to the start of the month numbered 12 · year + month.

    Years are counted from March, so that a leap day comes last, and five months have 153 days.
    """
    year = np.floor((months - 3) / 12)
    leap_days = np.floor(year / 4) - np.floor(year / 100) + np.floor(year / 400)
    in_year = np.floor((153 * (months - 3 - 12 * year) + 2) / 5)
    return 365 * year + leap_days + in_year - _DAYS_TO_1970
