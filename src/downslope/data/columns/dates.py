"""Columns of dates: the order of day and month, years of two digits, and time zones."""

import datetime as dt
import re
from dataclasses import replace

import numpy as np

from downslope._checks import Array, InputError
from downslope.data import hints
from downslope.data.columns.cells import Cells, Coded, Numeric, Text
from downslope.data.columns.gaps import Gaps
from downslope.data.columns.samples import Sample
from downslope.data.columns.values import seconds
from downslope.data.schema import Field
from downslope.data.spelling import dates
from downslope.data.spelling.dates import DateParser

# The forms that Polars reads in bulk: a day, a clock and a zone, each the first that fits.
_ISO_DAYS = ("%Y-%m-%d", "%Y/%m/%d")
_ORDERED_DAYS = {
    "dmy": ("%d/%m/%Y", "%d.%m.%Y", "%d-%m-%Y", "%d/%m/%y"),
    "mdy": ("%m/%d/%Y", "%m-%d-%Y", "%m/%d/%y"),
}
_CLOCKS = ("%I:%M:%S %p", "%I:%M %p", "%H:%M:%S%.f", "%H:%M:%S", "%H:%M")
_ZONES = ("Z", "%:z", "")
# Polars is laxer than `DateParser`, as with a 60th second, so a cell must match these too.
_DIRECTIVES = {
    **{"%Y": "[1-9][0-9]{3}", "%y": "[0-9]{2}", "%m": "[0-9]{1,2}", "%d": "[0-9]{1,2}"},
    **{"%H": "(?:2[0-3]|[01]?[0-9])", "%I": "(?:1[0-2]|0?[1-9])", "%M": "[0-5][0-9]"},
    **{"%S": "[0-5][0-9]", "%.f": r"\.[0-9]{1,6}", "%:z": "[-+][01][0-9]:[0-5][0-9]", ".": r"\."},
    "%p": "[AP]M",
}


class DateReader:
    """Reads the dates of one table, and holds to each column's order through all of its blocks."""

    def __init__(self, gaps: Gaps, asked: str | None, is_later: bool) -> None:
        self._gaps, self._asked, self._is_later = gaps, asked, is_later
        self._orders: dict[str, list[str]] = {}  # those that fit each column's cells
        self._days: dict[str, list[str]] = {}  # each column's days that need an order

    def guess(self, name: str, sample: Sample) -> Field | None:
        days = Coded(np.empty(0), list(sample.figures)).find(dates.ORDERED_DAY)
        parse = DateParser(next(iter(dates.possible_orders(days)), None))
        dated = sum(count for text, count in sample.figures.items() if parse(text) is not None)
        return Field(name, "date") if sample.is_mostly("date", dated) else None

    def observe(self, cells: Cells, field: Field) -> None:
        """Look for an order before any column is read, since one may show another's."""
        self._days[field.name] = days = (
            [] if isinstance(cells, Numeric) else cells.find(dates.ORDERED_DAY)
        )
        if len(self._orders.get(field.name, ())) != 1:
            self._orders[field.name] = _possible_orders(days, field)

    def learn(self, cells: Cells, field: Field) -> tuple[Field, Array]:
        order = self._order(cells, field)
        dotted = any("." in day for day in self._days.get(field.name, ()))
        zones = _zones(cells)
        zoned = zones.pop() if len(zones) == 1 else None
        field = replace(field, date_order=order, dotted=dotted, zoned=zoned)
        parse = DateParser(order)
        for day in self._days.get(field.name, ()):  # It does not see those that are read in bulk.
            parse(day)
        values = self._parsed(cells, parse)
        if parse.short_years:  # Their century is known only now.
            past = hints.BIRTH.search(field.name) is not None
            last = dates.likely_last_year(parse.short_years, past=past)
            years = (dates.full_year(year, parse.last_year) for year in parse.short_years)
            if not all(last - 100 < year <= last for year in years):
                values = self._parsed(cells, DateParser(order, last))
            return replace(field, last_year=last), values
        if len(read := values[np.isfinite(values)]):
            ends = np.array([read.min(), read.max()]).astype("M8[s]").astype("M8[Y]").astype(int)
            field = replace(field, last_year=dates.centred_last_year(*(ends + 1970).tolist()))
        return field, values

    def read(self, cells: Cells, field: Field) -> Array:
        if field.zoned is not None and (not field.zoned) in _zones(cells):
            had, has = ("a", "none") if field.zoned else ("no", "one")
            raise InputError(
                f"column {field.name!r} had {had} time zone in training, but now has {has}"
            )
        return self._parsed(cells, DateParser(self._order(cells, field), field.last_year))

    def _parsed(self, cells: Cells, parse: DateParser) -> Array:
        if isinstance(cells, Text) and self._gaps.allow_bulk:
            values = in_bulk(cells, parse)
            rows, rest = cells.left_by(values)
            values[rows] = self._gaps.read(rest, "date", parse)
            return values
        values = self._gaps.read(cells, "date", parse)
        if self._gaps.allow_bulk:
            return values
        # A date that marks gaps, such as 1900-01-01, does so in a typed column too.
        markers = np.array(list(map(DateParser(parse.order), self._gaps.own_markers)), float)
        return np.where(np.isin(values, markers), np.nan, values)

    def _order(self, cells: Cells, field: Field) -> str | None:
        if isinstance(cells, Numeric) or self._asked:
            return self._asked
        if field.name not in self._days:
            self.observe(cells, field)
        days, orders = self._days[field.name], self._orders[field.name]
        if len(orders) > 1:
            orders = [order for order in orders if [order] in self._orders.values()] or orders
        doubtful = days[0] if len(orders) > 1 else None
        if self._is_later and len(orders) == 1:
            doubtful = _read_otherwise_alone(days, orders[0], field)
        if doubtful:
            choices = "dmy, mdy or ymd" if "ymd" in orders else "dmy or mdy"
            raise InputError(
                f"in column {field.name!r}, dates such as {doubtful!r:.40} may have the day or the"
                f" month first; set `date_order` to {choices}"
            )
        return orders[0] if orders else None


def in_bulk(cells: Text, parse: DateParser) -> Array:
    """Return what `parse` would for cells in the form of the first, and NaN for any others."""
    first, form = cells.excerpt.lstrip("\n"), ""
    clocks = (*(start + clock for start in " T" for clock in _CLOCKS), "")
    for parts in ((*_ISO_DAYS, *_ORDERED_DAYS.get(parse.order or "", ())), clocks, _ZONES):
        form += next((part for part in parts if re.match(_pattern(form + part), first)), "")
    if "%d" not in form or ("%M" not in form and form.endswith(("Z", "z"))):
        return np.full(len(cells), np.nan)
    import polars as pl

    text = pl.first().str
    read = text.to_datetime(form, time_unit="us", strict=False, cache="%M" not in form)
    moments = seconds(cells.computed(pl.when(text.contains(f"^{_pattern(form)}$")).then(read)))
    if "%y" in form:  # Polars has a century of its own. A zone may move a moment by a day.
        last = parse.last_year - 1970
        start, end = seconds(np.array([last - 99, last + 1], "M8[Y]"))
        moments[(moments < start + dates.DAY) | (moments > end - dates.DAY)] = np.nan
    return moments


def _pattern(form: str) -> str:
    return re.sub(r"%[.:]?\w|\.", lambda directive: _DIRECTIVES[directive[0]], form)


def _possible_orders(days: list[str], field: Field) -> list[str]:
    """Training's order, if it fits. But 1/31/2024 there says nothing about 01.02.2024."""
    is_foreign = field.date_order == "mdy" and not field.dotted and all("." in day for day in days)
    return dates.possible_orders(days, None if is_foreign else field.date_order)


def _read_otherwise_alone(days: list[str], order: str, field: Field) -> str | None:
    """A day that would be another date if the other cells were not there to suggest `order`."""
    parse = DateParser(order, field.last_year)
    for day in days:
        if order == field.date_order and (order != "mdy" or "." not in day):
            continue
        alone = _possible_orders([day], field)
        if len(alone) == 1 and parse(day) not in (None, DateParser(alone[0], field.last_year)(day)):
            return day
    return None


def _zones(cells: Cells) -> set[bool]:
    """Whether the dates that their source has typed have a time zone."""
    if isinstance(cells, Coded):
        moments = (cell for cell in cells.distinct if isinstance(cell, dt.date) and cell == cell)
        return {getattr(moment, "tzinfo", None) is not None for moment in moments}
    return {cells.zoned} if isinstance(cells, Numeric) and cells.zoned is not None else set()
