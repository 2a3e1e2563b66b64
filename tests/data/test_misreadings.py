"""Files that are easy to read wrongly are read rightly, or stop with the cause."""

import datetime as dt

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from table_samples import column

from downslope.data.encoding import Encoder
from downslope.data.tables import DataWarning, read_table


def test_quotes_never_swallow_rows(read):
    def rows(first, second):
        return f"k,item,n\na,{first},1\nb,screw,2\nc,{second},3\nd,nut,4\n"

    escaped = read(rows(r'"a 3\" nail"', r'"a 5\", bent"'))
    assert escaped.frame["item"].to_list() == ['a 3" nail', "screw", 'a 5", bent', "nut"]
    assert read(rows(r'"C:\"', '5" nail')).frame["item"].to_list() == [
        "C:\\",
        "screw",
        '5" nail',
        "nut",
    ]
    for stray in (['"a 3" nail"'] * 2, ['"', '"'], ['"big', 'small"'], ['3" nail', '4" nail']):
        try:
            assert len(read(rows(*stray)).frame) == 4
        except ValueError as error:
            assert "row 2 opens a quote" in str(error)
    with pytest.raises(ValueError, match="each look like a row"):
        read('k,i,n\na,",u\nb,x,v\nc,",w\n')
    assert read('a,b\n1,"Bob\nMain St, 4"\n\n2,"x\n\ny"\n').frame["b"].to_list() == [
        "Bob Main St, 4",
        "x y",
    ]


@pytest.mark.parametrize(
    ("text", "first"),
    [
        (
            '18.0   8   307.0  1\t"make model"\n15.0   4    97.5  2\t"b c"\n' * 3,
            (18, 8, 307, 1, "make model"),
        ),
        ("a,b,c\n" + "\t\t1,x y,3\n\t\t4,z,6\n" * 9, (1, "x y", 3)),
        ("\t\ta,b,c\n" + '\t\t"x,y",2,3\n\t\tz,5,6\n' * 9, ("x,y", 2, 3)),
        ("1.5\t2.5\t\t3\n" + "1.5\t2.5\t3\n" * 9, (1.5, 2.5, 3)),
        ("a b\tc\n" + '1.5 2\t"x y"\n' * 9, (1.5, 2, "x y")),
        ("a;b\n" + "1;\t2\t\n3;\t4\t\n" * 9, (1, 2)),
        ("a\tb\n" + "1 234\tNew York\n2 345\tLos Angeles\n", (1234, "New York")),
        ("a\tb\tc\n" + "\t\t1,5\n" * 30 + "1\t2\t2,5\n", (None, None, 1.5)),
    ],
)
def test_tabs_as_padding(read, text, first):
    assert read(text).frame.row(0) == first


def test_units(read):
    cells = [f"{10 + row / 10} kmpl" for row in range(594)] + ["9.5 km/kg"] * 6
    assert read(column(["null kmpl", *cells[:594]])).frame["c"][:2].to_list() == [None, 10]
    for mixed in (cells, [f"{n} {unit}" for n in range(40) for unit in ("kg", "lb")]):
        with pytest.raises(ValueError, match=r"in '(kmpl|kg)', not '(km/kg|lb)'.*`numeric`"):
            read(column(mixed))
    forced = read(column(cells), numeric=["c"])
    assert (forced.frame["c"][3], forced.frame["c"].null_count()) == (10.3, 6)
    assert read(column(["36 months", "60 months"]), numeric=["c"]).frame["c"].to_list() == [36, 60]
    with pytest.raises(ValueError, match=r"in '\$', not '€'"):
        read(column(["€5"]), schema=read(column(["$5", "USD 6"])).schema)
    seats = [f"{row}{seat}" for row in range(1, 30) for seat in "ABCD"]
    assert read(column(seats)).schema.kinds["c"] == "category"


@pytest.mark.parametrize(
    ("cells", "kept"),
    [
        (["NA", "ZA", "BW", ""], True),
        (["NA", "EU", "APAC"], True),
        (["Na", "Cl", "K"], True),
        (["NA", "male", "female"], False),
        (["NA", "M", "F"], False),
        (["NA", "YES", "NO"], False),
    ],
)
def test_na_is_a_category_among_its_like(read, cells, kept):
    table = read(column(cells * 5))
    for frame in (table.frame, read(column(cells[:1]), schema=table.schema).frame):
        assert frame["c"][0] == (cells[0] if kept else None)


def test_na_as_a_class(read):
    classes = ["NA", "Europe", "Asia"] * 9
    assert read(column(classes), target="c").labels().to_list() == classes
    assert read(column(classes), target="c", missing=["NA"]).labels()[0] is None
    assert read(column(classes) + "Asia,NA\n", target="c").labels()[0] is None
    assert read(column(classes) + "Asia,NA\n", target="c", categorical=["c"]).labels()[0] == "NA"


@pytest.mark.parametrize(
    "labels", [["1.1", "1.10", "1.2"], ["1", "01", "001"], ["1e3", "1000", "x"]]
)
def test_classes_that_are_equal_as_numbers(read, labels):
    assert (
        read(column(labels * 9), target="c", task="classification").labels().to_list() == labels * 9
    )


@pytest.mark.parametrize("make", [column, lambda cells: pd.DataFrame({"c": cells, "n": 1})])
def test_leading_zeros_mark_codes(read, make):
    def kind(cells):
        source = make(cells)
        return (read if isinstance(source, str) else read_table)(source).schema.kinds["c"]

    codes = [f"{code:05}" for code in range(1234, 99_999, 247)]
    assert (kind(codes * 3), kind(codes), kind(["0.5", "01", "0"] * 200)) == (
        "category",
        "number",
        "number",
    )


@pytest.mark.parametrize(
    ("name", "years"),
    [
        ("c", range(1955, 2000)),
        ("c", range(1931, 2010, 3)),
        ("c", range(1995, 2025)),
        ("due", range(2020, 2045)),
        ("birth_date", range(1945, 1950)),
    ],
)
def test_two_digit_years(read, name, years):
    table = read(column((f"31/1/{year % 100:02}" for year in years), name))
    assert table.frame[name].dt.year().to_list() == list(years)
    later = read(column([f"1/2/{years[0] % 100:02}"], name), schema=table.schema)
    assert later.frame[name][0] == dt.datetime(years[0], 2, 1)


@pytest.mark.parametrize(
    ("name", "dropped"),
    [("price_index", False), ("uv index", False), ("index", True), ("order_id", True)],
)
def test_an_index_may_be_a_quantity(read, name, dropped):
    assert read(column(range(100, 400, 3), name)).schema.identifiers == (name,) * dropped


@pytest.mark.parametrize("marker", [-200, 9999])
def test_a_number_that_marks_gaps_is_noted(read, marker):
    values = np.random.default_rng(0).uniform(5, 900, 500).round(1)
    assert read(column(values)).notes == read(column(np.where(values < 400, 0, values))).notes == []
    marked = column(np.where(values < 100, marker, values))
    assert f"'c' holds {marker}, far from" in read(marked).notes[0]
    assert read(marked, missing=[str(marker)]).notes == []


def test_a_rare_spelling_is_a_slip(read):
    cells = ["low", "high", "Co", "AABB", "aabb"] * 9 + ["LOW", "high.", "CO"]
    assert read(column(cells)).frame["c"].to_list() == [*cells[:-3], "low", "high", "CO"]
    assert read(column(cells), categorical=["c"]).frame["c"].to_list() == cells


def test_postcodes_among_remarks_are_categories():
    codes = [*map(str, range(10_000, 10_500, 2)), *map(str, range(10_000, 10_500, 2)), "No home"]
    assert read_table({"ZIP code": codes}).schema.kinds == {"ZIP code": "category"}


@pytest.mark.parametrize("form", ["{} l/100km", "{:,} sq. ft.", "Rs. {:,}", "A${:,}", "₽{}"])
def test_more_units_and_currencies(read, form):
    values = list(range(980, 1020))
    assert read(column(f'"{form.format(v)}"' for v in values)).frame["c"].to_list() == values


def test_repeated_numbers_that_a_float_would_merge_are_codes(read):
    codes = [2**60 + row % 3 for row in range(300)]
    frames = (library({"c": codes}) for library in (pd.DataFrame, pl.DataFrame, pa.table))
    for table in (read(column(codes)), *map(read_table, frames)):
        assert table.frame["c"].to_list() == list(map(str, codes))
    assert read(column([10**20, 2 * 10**20] * 30)).schema.kinds["c"] == "number"


def test_a_category_in_one_row_of_many(read):
    cells = ["a", "b", ""] * 2000
    cells[1001] = "rare"
    assert read(column(cells)).frame["c"].fill_null("").to_list() == cells


def test_a_warning_is_plain_text_and_points_at_the_caller():
    encoder = Encoder.fit({"c": ["a", "b"] * 9})
    with pytest.warns(DataWarning) as seen:
        encoder.transform({"c": "z"})
    assert seen[0].message.args[0].startswith("'c' has new categories")
    assert seen[0].filename == __file__


def test_numbers_in_bulk_equal_those_read_one_by_one(read):
    values = np.random.default_rng(0).normal(0, 5000, 400).round(2)
    for form in ("${:,.2f}", "{:,.2f} kg", "{:,.2f}", "({:,.2f})"):
        cells = [form.format(abs(v) if "(" in form else v) for v in values]
        for marks in (",.", ".,"):
            text = [cell.translate(str.maketrans(",.", marks)) for cell in cells]
            found = read(column(f'"{cell}"' for cell in text)).frame["c"].to_list()
            assert found == read_table({"c": text}).frame["c"].to_list()
            assert found == (-abs(values) if "(" in form else values).tolist()


@pytest.mark.parametrize(
    "form",
    [
        *("%d/%m/%Y %H:%M", "%m/%d/%Y %I:%M %p", "%d.%m.%y %H:%M", "%Y/%m/%d %H:%M:%S"),
        *("%d-%b-%Y %H:%M", "%d %b %Y %H:%M", "%Y-%m-%d %H:%M+00:00"),
    ],
)
def test_moments_in_bulk(read, form):
    moments = [dt.datetime(1995, 1, 13) + dt.timedelta(minutes=9973 * n) for n in range(600)]
    cells = [moment.strftime(form) for moment in moments]
    cells[5:8], moments[5:8] = ["", "n/a", "2001-02-03"], [None, None, dt.datetime(2001, 2, 3)]
    assert read(column(cells)).frame["c"].to_list() == moments
    cells[9] = cells[9].replace(":", ":7", 1)
    with pytest.raises(ValueError, match="row 11 has"):
        read(column(cells))


@pytest.mark.parametrize("form", ["%Y-%m-%d", "%d/%m/%Y %H:%M"])
@pytest.mark.parametrize("rows", [30, 600])
def test_a_date_may_mark_gaps(read, form, rows):
    days = [dt.datetime(2020, 1, 1) + dt.timedelta(n) for n in range(rows)]
    marker = dt.datetime(1900, 1, 1).strftime(form)
    table = read(column([*(day.strftime(form) for day in days), marker]), missing=[marker])
    assert table.frame["c"].to_list() == [*days, None]


def test_a_point_among_decimal_commas_sets_off_thousands(read):
    cells = ["1,5"] * 5000
    cells[1] = "1.234"  # Not among those that are sampled.
    assert read("c;n\n" + "".join(f"{cell};1\n" for cell in cells)).frame["c"][1] == 1234


def test_dashes_for_units_are_no_row(read):
    rows = "x,1,2,2020-01-01\n" * 3
    assert len(read("a,b,c,d\n,-,-,\n" + rows, schema=read("a,b,c,d\n" + rows).schema).frame) == 3
