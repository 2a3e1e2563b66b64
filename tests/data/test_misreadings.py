"""Files that are easy to read wrongly are read rightly, or stop with the cause."""

import datetime as dt
import io
import os

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xlsxwriter

from downslope.data.encoding import Encoder
from downslope.data.files import streams
from downslope.data.tables import DataWarning, ReadOptions, read_table


@pytest.fixture
def read(tmp_path):
    def run(content, target=None, schema=None, task=None, **options):
        path = tmp_path / "table"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, ReadOptions(**options), target=target, schema=schema, task=task)

    return run


def column(cells, name="c"):
    return f"{name},n\n" + "".join(f"{cell},{row % 7}\n" for row, cell in enumerate(cells))


def sheet(write, **options):
    content = io.BytesIO()
    with xlsxwriter.Workbook(content, options) as book:
        write(book.add_worksheet(), lambda pattern: book.add_format({"num_format": pattern}))
    return content.getvalue()


@pytest.mark.parametrize("others", [0, 3, 3000])
@pytest.mark.parametrize("text", ["Łódź", "≥50", "α", "✓", "µg/m³", "é", "£", "서울", "😀", "\x01"])
def test_utf_8_is_always_utf_8(read, text, others):
    content = column(["Lima"] * others + [text] * 2)
    korean = read(column(["서울", "부산"]).encode("cp949")).schema
    assert read(content).raw["c"][-1] == read(content, schema=korean).raw["c"][-1] == text


@pytest.mark.parametrize(("others", "repeats"), [(1, 1), (3000, 1), (0, 3000)])
@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        *(("cp1252", text) for text in ("São Paulo", "SÃO PAULO", "it’s", "25°C", "Conceição")),
        *(("cp1252", text) for text in ("µg/m³", "Größe", "École", "½", "España", "a – b")),
        *(("cp1252", text) for text in ("°C µm", "±SD °F", "à", "Età", "MÜNCHEN", "Peña Muñoz")),
        ("cp1250", "Łódź Kraków Gdańsk Wrocław"),
        ("cp1251", "Москва Казань"),
        ("gb18030", "北京 上海 城市 温度"),
        *(("cp932", text) for text in ("佐藤 田中", "男 女", "さっぽろ", "A型", "1200円 男性")),
        *(("cp949", text) for text in ("남", "예 아니오", "김철수", "기온(℃)")),
    ],
)
def test_code_pages(read, encoding, text, others, repeats):
    table = read(column(["Lima"] * others + [text] * repeats).encode(encoding))
    assert (table.schema.encoding, table.raw["c"][-1]) == (encoding, text)


@pytest.mark.parametrize("sign", "£€¥")
def test_prices_in_windows_1252(read, sign):
    table = read(column(f"{sign}{price}" for price in range(100, 2100)).encode("cp1252"))
    assert table.frame["c"].to_list() == list(range(100, 2100))


@pytest.mark.parametrize(
    ("encoding", "text"),
    [("cp932", "男"), ("cp932", "ﾄｳｷｮｳ"), ("cp949", "A형"), ("euc_jis_2004", "佐藤 田中")],
)
def test_readings_that_tie_are_shown(read, encoding, text):
    content = column([text]).encode(encoding)
    with pytest.raises(ValueError, match=f"`encoding` {encoding} gives '{text}'") as stop:
        read(content)
    assert "`encoding` cp1252 gives" in str(stop.value)
    trained = read(content, encoding=encoding).schema
    assert read(content, schema=trained).raw["c"][0] == text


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


@pytest.mark.parametrize(
    ("trained", "rows", "count"),
    [
        ("Total", "Shell,1\nBP,2\nTotal,3\n", 3),
        ("Esso", "Shell,1\nBP,2\nTotal,7\n", 3),
        ("Esso", "Shell,1\nBP,2\nTotal,3\n", 2),
        ("Esso", "Shell,1\n,\nBP,2\n", 3),
        ("Esso", ",\nShell,1\n\n,\n\n", 3),
        ("Esso", "-,-\nShell,1\nNA,NA\n", 3),
    ],
)
def test_each_row_of_a_later_file_counts(read, trained, rows, count):
    schema = read(column([trained, "Shell", "BP"] * 3)).schema
    assert len(read("c,n\n" + rows, schema=schema).frame) == count


@pytest.mark.parametrize(
    ("firsts", "last", "is_row"),
    [
        (["Sun", "Moon"], "*Star,,", True),
        (["Sun", "Moon"], "*Star", True),
        (["Sun", "Moon"], "\n*Star,,", True),
        (["Sun", "Moon"], "# 5 North,,", True),
        (["Sun", "Moon"], "\nNew York,,", True),
        (["It broke", "Fine"], "Note: it came late,,", True),
        (["Sun", "Moon"], "Source: an atlas,,", False),
        (["Sun", "Moon"], "\n* as estimated,,", False),
        (["It broke", "Fine"], "Source: a survey", False),
        (["It broke", "Fine"], "# checked", False),
        (["1.5", "2.5"], "*Estimates,,", False),
        (["1.5", "2.5"], "# checked,,", False),
    ],
)
def test_a_row_to_predict_that_looks_like_a_remark(read, firsts, last, is_row):
    text = "c,a,b\n" + "".join(f"{first},1,2\n" for first in firsts * 2)
    found = read(f"{text}{last}\n", schema=read(text).schema).frame["c"]
    assert found.to_list()[4:] == [last.strip("\n,")] * is_row


def test_a_blank_line_is_a_gap_in_a_file_of_one_column(read):
    schema = read(column([1, 2, 3])).schema.without(["n"])
    assert read('c\n1\n\n3\n""\n', schema=schema).frame["c"].to_list() == [1, None, 3, None]


def test_percentages_keep_their_scale(read):
    shares = read(column(f"{n}%" for n in range(1, 99))).schema
    assert read(column(["50%", "0.5", "150%"]), schema=shares).frame["c"].to_list() == [
        0.5,
        0.5,
        1.5,
    ]
    for bare in ("50", "1", "1.5"):
        with pytest.raises(ValueError, match=f"a bare {bare} may be {bare}%"):
            read(column([bare]), schema=shares)
    with pytest.raises(ValueError, match="a bare 50 may be"):
        read_table({"c": 50, "n": 1}, schema=shares)
    with pytest.raises(ValueError, match="a bare 50 may be"):
        read(column(["40%", "50", "60%"]))
    with pytest.raises(ValueError, match="now has 50%"):
        read(column(["50%"]), schema=read(column(range(1, 99))).schema)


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


@pytest.mark.parametrize("marker", [-200, 9999])
def test_a_number_that_marks_gaps_is_noted(read, marker):
    values = np.random.default_rng(0).uniform(5, 900, 500).round(1)
    assert read(column(values)).notes == read(column(np.where(values < 400, 0, values))).notes == []
    marked = column(np.where(values < 100, marker, values))
    assert f"'c' holds {marker}, far from" in read(marked).notes[0]
    assert read(marked, missing=[str(marker)]).notes == []


def test_cleared_rows_below_a_later_file_are_no_rows(read):
    text = "a,b,c\n" + "1,2,3\n" * 30
    schema = read(text).schema
    assert len(read(text + ",,\n" * 50, schema=schema).frame) == 30
    kept = read(text + ",,\n", schema=schema)
    assert (len(kept.frame), kept.notes) == (31, ["kept a row of nothing but gaps: row 32"])


def test_a_rare_spelling_is_a_slip(read):
    cells = ["low", "high", "Co", "AABB", "aabb"] * 9 + ["LOW", "high.", "CO"]
    table = read(column(cells), target="c")
    assert table.labels().to_list() == [*cells[:-3], "low", "high", "CO"]
    assert read(column(["LOW"]), schema=table.schema).labels()[0] == "low"
    assert read(column(cells), categorical=["c"]).frame["c"].to_list() == cells


def test_postcodes_among_remarks_are_categories():
    codes = [*map(str, range(10_000, 10_500, 2)), *map(str, range(10_000, 10_500, 2)), "No home"]
    assert read_table({"ZIP code": codes}).schema.kinds == {"ZIP code": "category"}


def test_parquet_leaves_the_environment_as_it_was(read, monkeypatch):
    monkeypatch.delenv("POLARS_IGNORE_TIMEZONE_PARSE_ERROR", raising=False)
    before = dict(os.environ)
    frame = pd.DataFrame({"at": pd.date_range("2020-01-01 05:30", periods=3, tz="+05:30")})
    assert read(frame.to_parquet()).frame["at"][0] == dt.datetime(2020, 1, 1)
    assert dict(os.environ) == before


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


@pytest.mark.parametrize(
    ("encoding", "text"), [("cp1252", "São Paulo"), ("cp949", "서울 부산"), ("utf-8", "Łódź")]
)
def test_the_first_accent_comes_late(read, monkeypatch, encoding, text):
    monkeypatch.setattr(streams, "CHUNK_BYTES", 1000)
    cells = (["Lima"] * 500 + [text]) * 2
    assert read(column(cells).encode(encoding)).frame["c"].to_list() == cells


def test_utf_8_with_a_stray_byte_stops(read):
    with pytest.raises(ValueError, match="`encoding`"):
        read(column(["Zürich", "Málaga"] * 9).encode() + b"caf\xe9,1\n")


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
