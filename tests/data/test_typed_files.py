"""Workbooks and Parquet files, whose cells keep their types."""

import datetime as dt
import io
import os
from decimal import Decimal

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter

from downslope.data.tables import read_table


def sheet(write, **options):
    content = io.BytesIO()
    with xlsxwriter.Workbook(content, options) as book:
        write(book.add_worksheet(), lambda pattern: book.add_format({"num_format": pattern}))
    return content.getvalue()


def test_typed_cells_are_not_parsed_again(read):
    def write(cells, _):
        rows = [
            ["a", "b", "c"],
            [1.234, "1,5", 1.234],
            [2.345, "2,5", "7,5"],
            ["n/a", "3,5", 1e-12],
        ]
        for number, row in enumerate(rows):
            cells.write_row(number, 0, row)

    expected = [(1.234, 1.5, 1.234), (2.345, 2.5, 7.5), (None, 3.5, 1e-12)]
    assert (
        read(sheet(write)).frame.rows() == read(sheet(write), decimal=",").frame.rows() == expected
    )


@pytest.mark.parametrize("date_1904", [False, True])
def test_durations_times_and_merged_cells(read, date_1904):
    def write(cells, shown):
        cells.write_row(0, 0, ["worked", "start", "day", "team", "left", "right"])
        for row, (hours, start) in enumerate([(6, 0.25), (30, 0.75), (0, 0)], 1):
            cells.write(row, 0, hours / 24, shown("[h]:mm"))
            cells.write(row, 1, start, shown("hh:mm"))
            cells.write_datetime(row, 2, dt.datetime(2020, 1, row), shown("dd/mm/yy"))
        cells.merge_range(1, 3, 3, 3, "north", shown("@"))
        cells.merge_range(1, 4, 2, 5, 7, shown("0"))
        cells.write_row(3, 4, [1, 2])

    frame = read(sheet(write, date_1904=date_1904)).frame
    assert frame.row(1) == (
        dt.timedelta(hours=30),
        dt.time(18),
        dt.datetime(2020, 1, 2),
        "north",
        7,
        7,
    )
    assert frame.row(2) == (dt.timedelta(0), dt.time(0), dt.datetime(2020, 1, 3), "north", 1, 2)


@pytest.mark.parametrize("date_1904", [False, True])
def test_hours_past_a_day_under_a_format_for_times(read, date_1904):
    hours = [6, 24, 30, 12, 58]

    def write(cells, shown_as):
        cells.write_row(0, 0, ["c", "n"])
        for row, count in enumerate(hours, 1):
            cells.write(row, 0, count / 24, shown_as("h:mm"))
            cells.write(row, 1, 1)

    found = read(sheet(write, date_1904=date_1904)).frame["c"].to_list()
    assert found == [dt.timedelta(hours=count) for count in hours]


@pytest.mark.parametrize(
    "freq", ["Y", "Y-JUN", "Q", "Q-FEB", "M", "W", "W-WED", "D", "h", "5min", "s"]
)
def test_periods_stand_for_their_start(read, freq):
    periods = pd.Series(
        [*pd.period_range("2020-03-04", periods=3, freq=freq), None], dtype=f"period[{freq}]"
    )
    frame, expected = pd.DataFrame({"c": periods}), pl.from_pandas(periods.dt.start_time).to_list()
    for table in (read(frame.to_parquet()), read_table(frame), read_table(pa.table(frame))):
        assert table.frame["c"].to_list() == expected


@pytest.mark.parametrize("offset", ["+05:30", "-03:30", "+09:00"])
def test_parquet_with_a_fixed_offset(read, offset):
    moments = pd.to_datetime([f"2020-01-01T00:00{offset}"] * 300)
    found = read(pd.DataFrame({"c": moments}).to_parquet()).frame["c"]
    assert found.to_list() == moments.tz_convert(None).tolist()


def test_parquet_never_sets_an_environment_variable(read, monkeypatch):
    monkeypatch.setattr(os, "putenv", None)
    frame = pd.DataFrame({"at": pd.date_range("2020-01-01 05:30", periods=3, tz="+05:30")})
    assert read(frame.to_parquet()).frame["at"][0] == dt.datetime(2020, 1, 1)
    monkeypatch.undo()


def stored(columns, **options):
    content = io.BytesIO()
    pq.write_table(pa.table(columns), content, store_schema=False, **options)
    return content.getvalue()


def test_int96_times_of_any_year(read):
    moments = [dt.datetime(1500, 1, 1), dt.datetime(2020, 1, 1, 5), dt.datetime(9999, 12, 31)]
    content = stored({"c": moments}, use_deprecated_int96_timestamps=True)
    assert read(content).frame["c"].to_list() == moments
    exact = pd.DataFrame({"c": pd.to_datetime([1_700_000_000_123_456_789])})
    assert read(exact.to_parquet()).raw["c"].to_physical()[0] % 1000 == 789
    nanoseconds = pa.array(moments[1:2], pa.timestamp("ns"))
    assert read(stored({"c": nanoseconds})).frame["c"].to_list() == moments[1:2]


def test_a_decimal_that_is_too_long_is_named_and_can_be_dropped(read):
    content = stored({"d": pa.array([Decimal(10**45)], pa.decimal256(50, 2)), "x": [1]})
    with pytest.raises(ValueError, match=r"column 'd' holds decimals of over 38 digits.*`drop`"):
        read(content)
    table = read(content, drop=["d"])
    assert table.frame.rows() == read(content, schema=table.schema).frame.rows() == [(1,)]


@pytest.mark.parametrize("rows", [3, 900])
@pytest.mark.parametrize("values", [[10, 20, None], [1.5, 2, 2], ["1", "2", "1"]])
def test_a_pandas_category_stays_one(read, values, rows):
    frame = pd.DataFrame({"c": pd.Categorical(values * rows), "x": 1.5})
    table = read(frame.to_parquet())
    assert table.schema.kinds == {"c": "category", "x": "number"}
    assert table.frame.equals(read_table(frame).frame)
