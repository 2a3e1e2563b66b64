"""One small table, saved in the ways that people save tables, always reads as the same frame."""

import csv
import datetime as dt
import gzip
import io
import json
import sys

import polars as pl
import pytest
import xlsxwriter
from polars.testing import assert_frame_equal

from downslope.data.files import streams
from downslope.data.tables import (
    ParquetTable,
    ReadOptions,
    Schema,
    identifier_columns,
    read_batches,
    read_table,
    resolve_column,
)
from downslope.storage import from_tree, to_tree

CLEAN = pl.DataFrame(
    {
        "town": ["Ulm", "None", "Bad Ems", None, "Ulm", "Ulm"],
        "price": [1234.5, -20.25, None, 1000000.0, 0.5, 7.0],
        "rooms": [1.0, 2.0, 3.0, 4.0, 1200.0, 2.0],
        "sold": [True, False, None, True, False, False],
        "built": [dt.datetime(2001, 2, day) for day in (1, 3, 25, 11, 12, 28)],
    }
)


def rows(number=repr, date="%Y-%m-%d", truths=("true", "false"), gap=""):
    def spelled(value):
        if isinstance(value, bool):
            return truths[not value]
        if isinstance(value, float):
            return number(value)
        if isinstance(value, dt.datetime):
            return date.format(value) if "{" in date else value.strftime(date)
        return gap if value is None else value

    return [CLEAN.columns, *([spelled(value) for value in row] for row in CLEAN.rows())]


def saved(table=None, delimiter=",", **dialect):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator="\n", **dialect).writerows(table or rows())
    return text.getvalue()


def grouped(group, decimal):
    return lambda value: f"{value:,}".translate({ord(","): group, ord("."): decimal})


TEXT = saved()
HEADER, BODY = TEXT.split("\n", 1)
FORMS = {
    "clean": TEXT,
    "tabs": saved(delimiter="\t"),
    "bars": saved(delimiter="|"),
    "spaces": saved(rows(gap="NA"), " "),
    "decimal commas": saved(rows(grouped("", ",")), ";"),
    "quoted decimal commas": saved(rows(grouped("", ","))),
    "thousands commas": saved(rows(grouped(",", "."))),
    "thousands points": saved(rows(grouped(".", ",")), ";"),
    "thousands spaces": saved(rows(grouped("\u202f", ",")), ";"),
    "thousands apostrophes": saved(rows(grouped("'", ".")), ";"),
    "accounting": saved(rows(lambda v: f"${v:,.2f}" if v > 0 else f"(${-v:,.2f})")),
    "euros": saved(rows(lambda v: grouped(".", ",")(v) + " €"), ";"),
    "minus signs": saved(rows(lambda v: repr(v).replace("-", "−"))),
    "per cent": saved(rows(lambda v: f"{100 * v}%")),
    "full width": saved(rows(lambda v: repr(v).replace("2", "２"))),
    "all quoted": saved(quoting=csv.QUOTE_ALL),
    "padded": saved([[f" {cell}  " for cell in row] for row in rows()]),
    "space before quotes": saved(quoting=csv.QUOTE_ALL).replace('","', '", "'),
    "crlf": TEXT.replace("\n", "\r\n"),
    "cr": TEXT.replace("\n", "\r"),
    "no last line end": TEXT.rstrip(),
    "title": "House prices, 2001\n\n" + TEXT,
    "wide title": "House prices,,,,\nExported:,2020-01-01,,,\n,,,,\n" + TEXT,
    "comments": "# a, b\n" + HEADER + "\n" + BODY.replace("\n", "\n# checked\n", 1),
    "sep line": "sep=;\n" + saved(delimiter=";"),
    "units": HEADER + "\n,EUR,count,,\n" + BODY,
    "empty rows": TEXT.replace("\n", "\n\n,,,,\n  \n"),
    "repeated header": TEXT.replace("\nBad", f"\n{HEADER}\nBad"),
    "total": TEXT + "Total,1001221.75,1212,,\n",
    "footer": TEXT + "\nPrices are as listed\n",
    "trailing separators": TEXT.replace("\n", ",\n"),
    "trailing separators in rows": HEADER + "\n" + BODY.replace("\n", ",\n"),
    **{f"gap {gap}": saved(rows(gap=gap)) for gap in ("NA", "n/a", "NULL", "?", "#N/A", "-", " ")},
    **{f"{pair}": saved(rows(truths=pair)) for pair in [("TRUE", "False"), ("Yes", "no"), "YN"]},
    **{
        f"date {form}": saved(rows(date=form))
        for form in (
            *("%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%Y/%m/%d", "%Y%m%d", "%d-%b-%y", "%y/%m/%d"),
            *("%A, %B %d, %Y", "%Y-%m-%dT09:00:00+09:00", "%m/%d/%Y 12:00 AM", "%Y-%m-%dT00:00"),
            *("{0.year}년 {0.month}월 {0.day}일", "{0.year}年{0.month}月{0.day}日"),
            "{0.year}. {0.month}. {0.day}. 오전 12:00",
        )
    },
    "byte-order mark": TEXT.encode("utf-8-sig"),
    "utf-16": saved(delimiter="\t").encode("utf-16"),
    "utf-16 without a mark": TEXT.encode("utf-16-le"),
    "gzip": gzip.compress(TEXT.encode()),
}


def workbook(sheets):
    content = io.BytesIO()
    with xlsxwriter.Workbook(content, {"default_date_format": "dd/mm/yy"}) as book:
        for name, table in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(table, 2):
                sheet.write_row(number, 1, row)
    return content.getvalue()


def parquet(frame, **options):
    content = io.BytesIO()
    frame.write_parquet(content, **options)
    return content.getvalue()


@pytest.mark.parametrize("form", FORMS)
def test_every_form_reads_as_the_clean_table(read, form):
    assert_frame_equal(read(FORMS[form]).frame, CLEAN, check_exact=True)
    schema = from_tree(Schema, json.loads(json.dumps(to_tree(read(TEXT, "rooms").schema))))
    assert_frame_equal(read(FORMS[form], schema=schema).frame, CLEAN, check_exact=True)


@pytest.mark.parametrize("make", [str.encode, lambda t: gzip.compress(t.encode()), None])
def test_standard_input(monkeypatch, make):
    content = make(TEXT) if make else parquet(CLEAN)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
    assert_frame_equal(read_table("-").frame, CLEAN)


def test_workbook(read):
    content = workbook(
        {
            "Notes": [["About this file"], ["Nothing much"]],
            "Houses": [["House prices"], [], CLEAN.columns, *CLEAN.rows()],
            "Fine": [["x", "code"], [1.5e-12, "01"], [0.1234567890123456, "a"], [3, "b"]],
        }
    )
    table = read(content)
    assert_frame_equal(table.frame, CLEAN)
    assert (table.schema.sheet, table.schema.header_row, table.row_numbers[0]) == ("Houses", 5, 6)
    for sheet in ("fine", "3"):
        assert read(content, sheet=sheet).frame.rows()[:2] == [
            (1.5e-12, "01"),
            (0.1234567890123456, "a"),
        ]
    with pytest.raises(ValueError, match="no sheet 'Huoses'; did you mean 'Houses'"):
        read(content, sheet="Huoses")


def test_parquet_types_agree_with_text(read):
    stored = CLEAN.cast({"town": pl.Categorical, "rooms": pl.Int16, "built": pl.Date})
    stored = stored.with_columns(pl.col("price").fill_null(float("nan")), nested=pl.lit([1]))
    assert_frame_equal(read(parquet(stored), drop=["nested"]).frame, CLEAN)
    assert_frame_equal(read(parquet(stored), schema=read(TEXT).schema).frame, CLEAN)
    with pytest.raises(ValueError, match="'nested' holds List values; leave it out with `drop`"):
        read(parquet(stored))


def test_parquet_slices(file):
    frame = pl.DataFrame({"x": range(1000), "y": ["a"] * 900 + ["b"] * 100, "z": [[1]] * 1000})
    path = file(parquet(frame, row_group_size=70))
    table = ParquetTable(path, ReadOptions(drop=["z"]), target="Y", sample_rows=100)
    assert (table.rows, table.schema.kinds) == (1000, {"x": "number", "y": "category"})
    assert table.sample.frame.height <= 100 and set(table.sample.labels()) == {"a", "b"}
    assert table.slice(898, 3).frame.rows() == [(898, "a"), (899, "a"), (900, "b")]
    assert table.slice(998, 50).row_numbers.to_list() == [999, 1000]
    batches = read_batches(path, schema=table.schema)
    assert pl.concat(batch.frame for batch in batches)["x"].to_list() == list(range(1000))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp949"])
def test_batches_equal_the_whole(file, monkeypatch, encoding):
    lines = (f'{i},"서울\r\n{i % 3}, ""a""",{i}.5\r\n' + "\r\n" * (i == 70) for i in range(400))
    path = file(("n,text,x\r\n" + "".join(lines) + "Total,,9\r\n").encode(encoding))
    whole = read_table(path)
    monkeypatch.setattr(streams, "CHUNK_BYTES", 1000)
    batches = list(read_batches(path, schema=whole.schema))
    assert len(batches) > 5 and whole.frame.height == 400
    assert_frame_equal(pl.concat(batch.frame for batch in batches), whole.frame)
    assert pl.concat(batch.row_numbers for batch in batches).equals(whole.row_numbers)
    assert batches[-1].notes == whole.notes


def test_skipped_rows_are_reported(read):
    table = read("Prices\n\na,b\n1,2\n\n3,4\n5,6\nTotal,12\n")
    assert table.row_numbers.to_list() == [4, 6, 7]
    assert table.notes == [
        "skipped above the table: row 1",
        "skipped as empty: row 5",
        "skipped as a total or remark below the table: row 8",
    ]


@pytest.mark.parametrize(
    ("text", "names", "height"),
    [
        ("5.1,3.5,a\n4.9,3.0,b\n4.7,3.2,a\n", ["column_1", "column_2", "column_3"], 3),
        ("0,1,2\n5,3,1\n4,3,0\n", ["0", "1", "2"], 2),
        ("land,2019,2020\nfr,3,1\nde,4,2\n", ["land", "2019", "2020"], 2),
        (",a\n0,5\n1,6\n", ["column_1", "a"], 2),
        ('"a","b"\n"1",5,6\n"2",6,7\n"3",8,9\n', ["column_1", "a", "b"], 3),
        ("a,a,a_2\n1,2,3\n", ["a", "a_3", "a_2"], 1),
        ("a,b\nx,y\nz,w\n", ["a", "b"], 2),
        ("Survey\na,b,c\nx,y,z\n", ["a", "b", "c"], 1),
        ("x^,*,^a$\n1,u,yes\n2,v,no\n", ["x^", "＊", "＾a$"], 2),
        ("only\n1\n2\n", ["only"], 2),
        ("a,b\nNA,NA\n1,2\n3,4\n", ["a", "b"], 3),
        ("brand,n\nTotal,1\nShell,2\nTotal,3\n", ["brand", "n"], 3),
        ("Mass, kg;Size, m\n1,5;2,5\n3,5;4,5\n", ["Mass, kg", "Size, m"], 2),
        ('size,n\n5" disk,1\n8" disk,2\nnone,3\n', ["size", "n"], 3),
    ],
)
def test_headers(read, text, names, height):
    table = read(text)
    assert (table.frame.columns, table.frame.height) == (names, height)


def test_header_row_option(read):
    assert read("a,b\nc,d\ne,f\n", header_row=2).frame.to_dicts() == [{"c": "e", "d": "f"}]
    assert read("a,b\nc,d\n", header_row=0).frame.height == 2


@pytest.mark.parametrize(
    ("cells", "kind", "first"),
    [
        (["0", "1", "2", "3+", "3+", "1"], "category", "0"),
        (["F", "F"], "category", "F"),
        (["yes", "no", "unknown"], "category", "yes"),
        (["+", "-"], "category", "+"),
        (["", "NA"], "empty", None),
        (["1.2.10", "1.3.11"], "category", "1.2.10"),
        (["9:30 pm", "10:00"], "time", dt.time(21, 30)),
        (["25:30:00", "1:00:00"], "duration", dt.timedelta(hours=25.5)),
        (["2020-03", "2020-04"], "date", dt.datetime(2020, 3, 1)),
        ([f"{n} kg" for n in range(50, 80)], "number", 50),
        (["1,23,456", "7"], "number", 123456),
    ],
)
def test_kinds(read, cells, kind, first):
    table = read(saved([["n", "c"], *enumerate(cells)]))
    assert (table.schema.kinds["c"], table.frame["c"][0]) == (kind, first)


def test_many_distinct_cells_are_tidied_like_few(read):
    start = dt.datetime(2020, 1, 13)
    moments = [start + dt.timedelta(hours=n) for n in range(1500)]
    names = [f"u{n}" for n in range(1496)]
    cells = zip(
        [*names, " a  b ", "Ｘ", "7.0", "N/A"],
        map("{:%d %b %Y %H:%M}".format, moments),
        strict=True,
    )
    frame = read(saved([["name", "at"], *cells, ["z", "NA"]])).frame
    assert frame["name"].to_list() == [*names, "a b", "X", "7", None, "z"]
    assert frame["at"].to_list() == [*moments, None]


def test_spreadsheet_day_counts_under_a_date_name(read):
    assert read("date,pay\n45292.5,45292\n").frame.row(0) == (dt.datetime(2024, 1, 1, 12), 45292)


def test_one_odd_cell_stops_the_read_until_it_is_settled(read):
    text = "n,x\n" + "1,2.5\n" * 5000 + "1,about 3\n"
    with pytest.raises(ValueError, match=r"row 5002 has 'about 3' in column 'x'.*`missing`"):
        read(text)
    assert read(text, missing=["About 3"]).frame["x"].null_count() == 1
    assert read(text, categorical=["X"]).schema.kinds["x"] == "category"
    assert read(text, drop=["x"]).frame.columns == ["n"]
    assert read(text, numeric=["x"]).notes[0].endswith("as missing: row 5002")


def test_ambiguity_is_settled_by_an_option_another_column_or_training(read):
    with pytest.raises(ValueError, match=r"'1\.234'.*`decimal`"):
        read("a;b\n1.234;1\n")
    assert read("a;b\n1.234;1\n", decimal=",").frame["a"][0] == 1234
    assert read("a;b\n1.234;1,5\n").frame["a"][0] == 1234
    assert read("a;b\n1.234;1.5\n").frame["a"][0] == 1.234
    assert read("a;b\n1.234;1\n", schema=read("a;b\n1,5;1\n").schema).frame["a"][0] == 1234
    assert read('a,b\n"1,234",1\n').frame["a"][0] == 1234
    with pytest.raises(ValueError, match="`date_order`"):
        read("d,n\n01/02/2024,1\n")
    february = dt.datetime(2024, 2, 1)
    trained = read("d,n\n01/02/2024,1\n", date_order="dmy")
    assert trained.frame["d"][0] == february
    assert read("d,n\n01/02/2024,1\n", schema=trained.schema).frame["d"][0] == february
    assert read("d,e\n01/02/2024,31/01/2024\n").frame["d"][0] == february


def test_none_stays_a_class_of_the_target(read):
    assert read("x,y\nnone,none\n1,mild\n2,bad\n", target="y").labels()[0] == "none"


def test_resolving_names():
    assert resolve_column("평균 기온（℃）", ["날짜", "평균기온(℃)"]) == "평균기온(℃)"
    with pytest.raises(ValueError, match="did you mean 'species'"):
        resolve_column("speceis", ["island", "species"])
    with pytest.raises(ValueError, match="the columns are 'island', 'species'"):
        resolve_column("zzz", ["island", "species"])


def test_identifiers():
    n = range(50)
    frame = pl.DataFrame(
        {
            "instant": [float(i + 1) for i in n],
            "customerID": [i * 977 for i in n],
            "code": [f"A-{i}" for i in n],
            "year": [1950 + i for i in n],
            "paid": [i * 977 for i in n],
            "shop_id": [i % 7 for i in n],
            "y": list(n),
        }
    )
    assert identifier_columns(frame, "y") == ["instant", "customerID", "code"]
    assert identifier_columns(frame["instant", "y"], "y") == []


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "it is empty"),
        ("a,b\n", "no rows of data"),
        ("a,b\n1,2\n3,4,5\n6,7\n", "row 3 has 3 cells, but the header has 2"),
        ("a,b,c\n1,2,3\n4,5", "cut off: row 3"),
        ('a,b\n1,x\n2,"y\n3,z\n', "row 3 opens a quote"),
        ('a,b\n1,x\n2,"y\n3,z\n4,"w\n5,v\n', "row 3 opens a quote"),
        ('"a,b\n1,2\n3,4\n', "row 1 opens a quote"),
        ("a,b\n1,2\n3,inf\n4,5\n", "row 3 has 'inf'"),
        ("d,n\n2020-01-01,1\n2020-02-30,2\n2020-03-01,3\n", "row 3 has '2020-02-30'"),
        ("a;b\n1.5;1\n2,5;2\n3.5;3\n", "`decimal`"),
        ('{"a": 1}', "JSON"),
        (FORMS["gzip"][:-9], "gzip file is cut off"),
        (parquet(CLEAN)[:-9], "Parquet file is cut off"),
        (workbook({"a": [[1]]})[:-99], "cut off"),
    ],
    ids=lambda value: value if isinstance(value, str) else "bytes",
)
def test_faults_name_the_file_and_the_cause(read, content, message):
    with pytest.raises(ValueError, match=rf"\.csv: .*{message}"):
        read(content)


def test_short_rows_are_filled_and_reported(read):
    table = read("a,b,c\n1,2,3\n4,5\n6,7,\n")
    assert table.frame["c"].to_list() == [3, None, None]
    assert table.notes == ["took the last cells of a short row as missing: row 3"]


@pytest.mark.parametrize(
    "option",
    [
        {"encoding": "hex"},
        {"separator": "::"},
        {"decimal": ";"},
        {"date_order": "d"},
        {"header_row": -1},
    ],
)
def test_bad_options_are_named(option):
    with pytest.raises(ValueError, match=f"`{next(iter(option))}`"):
        ReadOptions(**option)
