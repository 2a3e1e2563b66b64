"""Columns of dates: the order of day and month, and years of two digits."""

import datetime as dt
import re

import numpy as np

from downslope._checks import Array
from downslope.data.columns.cells import Cells, Coded, Numeric, Text
from downslope.data.columns.conversion.outcomes import Ambiguous, Gaps, as_stored, filled_in
from downslope.data.columns.values import texts
from downslope.data.schema import Field
from downslope.data.spelling import dates

_DAY_AND_CLOCK = re.compile(r"\n[^ \n]+ [^ \n]* ?\d:\d")
_DATE_LIKE = re.compile(r"\d\D.*\d")


class DateConverter:
    """Converts one table's dates, and keeps each column's order and its years of two digits."""

    def __init__(self, gaps: Gaps, asked: str | None) -> None:
        self.orders: dict[str, str] = {}
        self.short_years: dict[str, set[int]] = {}
        self._gaps = gaps
        self._asked = asked

    def convert(self, cells: Cells, field: Field) -> Array:
        if isinstance(cells, Numeric):
            counted = cells.kind == "number"
            return dates.from_numbers(cells.values) if counted else as_stored(cells, "date")
        # A date that marks gaps, such as 1900-01-01, is known by its text, which bulk would lose.
        if isinstance(cells, Text) and not any(map(_DATE_LIKE.search, self._gaps.own_markers)):
            values = cells.plain_dates()
            if np.isnan(values).all() and _DAY_AND_CLOCK.search(cells.excerpt):
                values = self._moments(cells, field)
            rows, rest = cells.left_by(values)
            return filled_in(values, rows, self.convert(rest, field))
        read = dates.DateReader(self._date_order(cells.coded, field), field.last_year)
        values = self._gaps.read_each(cells.coded, "date", read)
        self.short_years.setdefault(field.name, set()).update(read.short_years)
        return values

    def _moments(self, cells: Text, field: Field) -> Array:
        """Days and times of day repeat, though moments do not. NaN where either is unread."""
        days, clocks = cells.days_and_clocks()
        times = clocks.spread(list(map(dates.time_of_day, clocks.distinct)), 0, np.float64)
        moments = self.convert(days, field) + times
        return np.where(np.isinf(moments), np.nan, moments)

    def _date_order(self, cells: Coded, field: Field) -> str | None:
        if settled := self._asked or self.orders.get(field.name):
            self.orders[field.name] = settled
            return settled
        written = texts(cells.distinct)
        orders = dates.possible_orders(written, field.date_order)
        if len(orders) > 1:
            orders = [order for order in orders if order in self.orders.values()] or orders
        if len(orders) > 1:
            example = next(cell for cell in written if dates.possible_orders([cell]))
            raise Ambiguous(
                f"in column {field.name!r}, dates such as {example!r:.40} may have the day or the"
                " month first; set `date_order` to dmy or mdy"
            )
        if orders:
            self.orders[field.name] = orders[0]
        return self.orders.get(field.name)


def is_zoned(cells: Cells) -> bool | None:
    """Whether a column's dates have a time zone; None unless its source has typed them."""
    if isinstance(cells, Coded):
        moments = (cell for cell in cells.distinct if isinstance(cell, dt.date) and cell == cell)
        zones = {getattr(moment, "tzinfo", None) is not None for moment in moments}
        return zones.pop() if len(zones) == 1 else None
    return cells.zoned if isinstance(cells, Numeric) else None
