"""Dates, times and durations as people and spreadsheets write them, in seconds."""

import datetime as dt
import re
from collections.abc import Collection
from functools import lru_cache

import numpy as np

from downslope._checks import Array
from downslope.data.options import DATE_ORDERS
from downslope.data.schema import POSIX_LAST_YEAR
from downslope.data.spelling.words import word

DAY = 86_400.0
COMPACT_RANGE = (19_000_101, 20_991_231)
SERIAL_RANGE = (20_000, 60_000)  # Days as a spreadsheet counts them, from 1954 to 2064.
_SERIAL_OF_1970 = 25_569
_ORDINAL_OF_1970 = dt.date(1970, 1, 1).toordinal()
_LONGEST = 100
_PRESENT_YEAR = 2027  # Fixed, so that the same cells give the same model in any year.
_COMPARED_DAYS = 1000
_MONTHS = (
    "january|jan|januar|janvier|janv|enero|ene",
    "february|feb|februar|février|févr|febrero",
    "march|mar|märz|mär|mrz|mars|marzo",
    "april|apr|avril|avr|abril|abr",
    "may|mai|mayo",
    "june|jun|juni|juin|junio",
    "july|jul|juli|juillet|juil|julio",
    "august|aug|août|agosto|ago",
    "september|sep|sept|septembre|septiembre",
    "october|oct|oktober|okt|octobre|octubre",
    "november|nov|novembre|noviembre",
    "december|dec|dezember|dez|décembre|déc|diciembre|dic",
)
_MONTH_NUMBERS = {name: n for n, names in enumerate(_MONTHS, 1) for name in names.split("|")}
_WEEKDAY = (
    r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? | ?\([월화수목금토일月火水木金土日]\)| .요일"
)
_CLOCK = (
    r"(?P<before>오전|오후|午前|午後)? ?(?P<hour>\d{1,4}):(?P<minute>[0-5]\d)"
    r"(?::(?P<second>[0-5]\d(?:[.,]\d+)?))? ?(?P<after>[ap]\.?m\.?)?"
)
# Hours from UTC: the zones of RFC 2822, and a few others.
_ZONES = {
    **{"z": 0, "utc": 0, "gmt": 0, "bst": 1, "cet": 1, "cest": 2, "jst": 9, "kst": 9},
    **{"est": -5, "edt": -4, "cst": -6, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7},
}
_ZONED_CLOCK = re.compile(
    rf"{_CLOCK} ?(?:(?P<zone>{'|'.join(_ZONES)})|(?:z|utc|gmt)? ?(?P<sign>[-+−])"
    r"(?P<zone_hour>[01]?\d|2[0-3])(?::?(?P<zone_minute>[0-5]\d))?(?: ?[(\[].*[)\]]| [a-z]{3,4})?)?"
)
_MOMENT = re.compile(r"(.+?)(?:(?:,? |t| at )((?:(?:오전|오후|午前|午後) ?)?\d\d?:\d\d.*))?")
# Spreadsheets store a time of day as a moment on their day zero.
_DURATION = re.compile(rf"(?:1899-12-3[01] |(?P<days>-?\d+) days?,? \+?|(?P<minus>-))?{_CLOCK}")
_ISO_DURATION = re.compile(
    r"(-?)p(?=.)(?:(\d+)d)?(?:t(?=.)(?:(\d+)h)?(?:(\d+)m)?(?:(\d+\.?\d*)s)?)?"
)
_DAY = r"(?P<d>\d\d?)(?:st|nd|rd|th)?"
_MONTH = r"(?P<m>[^\W\d_]{3,10})"
_YEAR = r"(?P<y>[1-9]\d{3}|\d\d)"
_UNMISTAKABLE = (
    r"(?P<y>[1-9]\d{3})[-/.年년] ?(?P<m>\d\d?)[-/.月월] ?(?P<d>\d\d?)[.日일]?",
    r"(?P<y>(?:19|20)\d\d)(?P<m>\d\d)(?P<d>\d\d)",
    r"(?P<y>(?:19|20)\d\d)[-/](?P<m>\d\d)(?P<d>)",
    r"(?P<y>[1-9]\d{3})[年년] ?(?P<m>\d\d?)[月월](?P<d>)",
    rf"{_DAY}[-/. ]*{_MONTH}[-/., ]*{_YEAR}",
    rf"{_MONTH}[-/. ]+{_DAY}[-/, ]+{_YEAR}",
    rf"(?P<y>[1-9]\d{{3}})[-/. ]{_MONTH}[-/. ]{_DAY}",
    rf"{_MONTH}[-. ]+(?P<y>[1-9]\d{{3}})(?P<d>)",
)
_BY_ORDER = {
    "dmy": rf"(?P<d>\d\d?)[-/.] ?(?P<m>\d\d?)[-/.] ?{_YEAR}",
    "mdy": rf"(?P<m>\d\d?)[-/.] ?(?P<d>\d\d?)[-/.] ?{_YEAR}",
    "ymd": r"(?P<y>\d\d)[-/.] ?(?P<m>\d\d?)[-/.] ?(?P<d>\d\d?)\.?",
}
_PATTERNS = {
    order: [re.compile(form) for form in (_BY_ORDER.get(order or ""), *_UNMISTAKABLE) if form]
    for order in (None, *DATE_ORDERS)
}
ORDERED_DAY = r"^\s*(?:[A-Za-z]+\.?,? )?(\d\d?[-/.] ?\d\d?[-/.] ?\d{1,4})"  # as in 1/2/2024
_VERSION = re.compile(r"(?:\d\.\d\d?|\d\d\.\d)\.\d\d")


class DateParser:
    """Reads the cells of one column, in UTC if they name an offset. Each day is parsed once."""

    def __init__(self, order: str | None, last_year: int = POSIX_LAST_YEAR) -> None:
        self.order = order
        self.short_years: set[int] = set()
        self._patterns = _PATTERNS[order]
        self.last_year = last_year
        self._days: dict[str, float | None] = {}

    def __call__(self, cell: str) -> float | None:
        date, _, clock = cell.partition(" ")
        day = self._days.get(date)
        if day is None or (since_midnight := time_of_day(clock)) is None:
            text = word(cell)
            if len(text) > _LONGEST or not (parts := _MOMENT.fullmatch(re.sub(_WEEKDAY, "", text))):
                return None
            if parts[1] not in self._days:
                self._days[parts[1]] = self._day(parts[1])
            day, since_midnight = self._days[parts[1]], time_of_day(parts[2] or "")
        if day is None or since_midnight is None:
            return None
        return (day * 1e6 + round(since_midnight * 1e6)) / 1e6  # rounded as a typed date is

    def _day(self, text: str) -> float | None:
        parts = next(filter(None, (pattern.fullmatch(text) for pattern in self._patterns)), None)
        if parts is None or _VERSION.fullmatch(text):
            if not re.fullmatch(r"\d{5}(\.\d+)?", text):
                return None
            seconds = float(from_numbers(np.array([float(text)]))[0])
            return seconds if np.isfinite(seconds) else None
        year = int(parts["y"])
        if year < 100:
            self.short_years.add(year)
            year = full_year(year, self.last_year)
        try:
            month = _MONTH_NUMBERS.get(parts["m"]) or int(parts["m"])
            return (dt.date(year, month, int(parts["d"] or 1)).toordinal() - _ORDINAL_OF_1970) * DAY
        except ValueError:
            return None


def from_numbers(numbers: Array) -> Array:
    """Read numbers such as 20240131, and a spreadsheet's day counts; infinity for any other."""
    numbers = numbers.astype(np.float64)
    seconds = np.where(np.isnan(numbers), np.nan, np.inf)
    serial = (numbers >= SERIAL_RANGE[0]) & (numbers <= SERIAL_RANGE[1])
    seconds[serial] = np.round((numbers[serial] - _SERIAL_OF_1970) * DAY)
    compact = (numbers >= COMPACT_RANGE[0]) & (numbers <= COMPACT_RANGE[1])
    distinct, codes = np.unique(numbers[compact], return_inverse=True)
    read = DateParser(None)
    days = [read(f"{number:.0f}") if number % 1 == 0 else None for number in distinct.tolist()]
    seconds[compact] = np.array([np.inf if day is None else day for day in days])[codes]
    return seconds


def read_duration(text: str) -> float | None:
    """Read a tidy cell such as "9:30 pm", "25:30:15", "1 day, 6:00:00" or "pt6h"."""
    if parts := _DURATION.fullmatch(text):
        return int(parts["days"] or 0) * DAY + _seconds(parts) * (-1 if parts["minus"] else 1)
    if parts := _ISO_DURATION.fullmatch(text):
        days, hours, minutes, seconds = (float(part or 0) for part in parts.groups()[1:])
        return (days * DAY + hours * 3600 + minutes * 60 + seconds) * (-1 if parts[1] else 1)
    return None


def possible_orders(days: list[str], expected: str | None = None) -> list[str]:
    """Return the orders that read the most of some days such as 1/2/2024.

    If `expected` is among them it is the only one.
    """
    days = sorted(days)[:: len(days) // _COMPARED_DAYS + 1]
    read = {
        order: [day for day in map(DateParser(order), days) if day is not None]
        for order in DATE_ORDERS
    }
    most = max(map(len, read.values()))
    orders = [order for order in DATE_ORDERS if len(read[order]) == most > 0]
    if expected in orders:
        return [expected]
    if len(orders) > 1 and "ymd" in orders:
        # A day taken for the year scatters the dates over three decades.
        orders = ["ymd"] if 3 * np.ptp(read["ymd"]) < np.ptp(read[orders[0]]) else orders[:-1]
    dotted = all("." in day for day in days)  # No country writes month.day.year.
    return ["dmy"] if dotted and orders == ["dmy", "mdy"] else orders


def likely_last_year(short_years: Collection[int], *, past: bool) -> int:
    """Return the end of the century in which two-digit years lie closest together and to now.

    `past` says that none can lie ahead, as with births.
    """

    def strain(last_year: int) -> float:
        years = [full_year(year, last_year) for year in short_years]
        ahead = max(years) - _PRESENT_YEAR
        # Tables hold the distant past far more often than the distant future.
        distance = 1.5 * ahead + max(0, min(years) - _PRESENT_YEAR) if ahead > 0 else -ahead / 3
        return max(years) - min(years) + distance

    best = min(range(_PRESENT_YEAR - 50, _PRESENT_YEAR + (1 if past else 50)), key=strain)
    years = [full_year(year, best) for year in short_years]
    return centred_last_year(min(years), max(years))


def centred_last_year(first: int, last: int) -> int:
    """Return the end of the century that has these years in its middle."""
    return max((first + last + 100) // 2, last)


def full_year(short_year: int, last_year: int) -> int:
    """Return the latest year up to `last_year` that ends in these two digits."""
    return last_year - (last_year - short_year) % 100


@lru_cache(maxsize=1 << 17)  # There are 86,400 seconds in a day.
def time_of_day(text: str) -> float | None:
    """Read a clock such as "9:30 pm" or "21:30+02:00", in seconds since midnight in UTC."""
    if not text:
        return 0.0
    if not (parts := _ZONED_CLOCK.fullmatch(text.lower())) or int(parts["hour"]) > 24:
        return None
    offset = int(parts["zone_hour"] or 0) * 3600 + int(parts["zone_minute"] or 0) * 60
    offset = _ZONES.get(parts["zone"], 0) * 3600 + (offset if parts["sign"] == "+" else -offset)
    return _seconds(parts) - offset


def _seconds(clock: re.Match[str]) -> float:
    hour, half = int(clock["hour"]), clock["before"] or clock["after"]
    if half and hour <= 12:
        hour = hour % 12 + 12 * half.startswith(("p", "오후", "午後"))
    return (
        hour * 3600 + int(clock["minute"]) * 60 + float((clock["second"] or "0").replace(",", "."))
    )
