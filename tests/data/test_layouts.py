"""Where the table lies in a file or sheet: what is skipped, what never is, and `table_rows`."""

import csv
import io
import re

import numpy as np
import pytest
import xlsxwriter

from downslope.data.files import streams
from downslope.data.tables import ReadOptions, read_batches, read_table

HEADER = "day,town,price,rooms\n"
ROWS = [f"2024-01-{n + 13},{('Ulm', 'Bad Ems')[n % 2]},{100 + n}.5,{n % 3}\n" for n in range(6)]
BODY = "".join(ROWS)
TABLE = HEADER + BODY
SURVEY = 'Start date,"Where do you live, now?",What did it cost?,How many rooms?\n' + (
    ",".join(f'"{{""ImportId"":""QID{n}""}}"' for n in range(4)) + "\n"
)
AROUND = {
    "comments": "".join(f"# setting {n}, as of today, is on\n" for n in range(67)) + TABLE,
    "prose": "".join(f"Line {n} of what this is{', and why' * (n % 3)}\n" for n in range(300))
    + TABLE,
    "settings": "Station,Ulm\n" + "".join(f"Setting {n},{n}\n" for n in range(40)) + TABLE,
    "a logger's line": "TOA5,Ulm,CR1000,1234,Std.32,CPU:a.CR1,5678,Hourly\n" + TABLE,
    "a stray quote in the title": '"Prices\n' + TABLE,
    "groups above the names": ",,Flat,\n" + TABLE,
    "survey": HEADER + SURVEY + BODY,
    "a currency": HEADER + ",,$,\n" + BODY,
    "a currency beside words": HEADER + ",name,$,\n" + BODY,
    "dashes": HEADER + ",,-,\n" + BODY,
    "one unit": HEADER + ",,EUR,\n" + BODY,
    "units twice": HEADER + "TS,,EUR,count\n,,Avg,Smp\n" + BODY,
    "ruled": HEADER + "---,----,-----,-----\n" + BODY,
    "joined files": (HEADER + ",,EUR,count\n").join(["", "".join(ROWS[:4]), "".join(ROWS[4:])]),
    "a page break": HEADER + "".join(ROWS[:3]) + "Continued on page 2\n" + "".join(ROWS[3:]),
    "last line": TABLE + "END OF DATA FILE OF DATALOGGER FOR WINDOWS\n",
    "legend": TABLE + "\nLegend: town, as it is spelled, price, in euros, rooms, if known\n",
    "legend of codes": TABLE + "\nCodes:\n0,none\n1,one,or more\n",
    "labels": "Author:,Ann,of,Ulm\nYear:,2024,and,2025\n" + TABLE,
    "comments as broad as the table": "# a, b, c, d\n" * 67 + TABLE,
    "count": TABLE + "\nRows:,6\n",
    "total and source": TABLE + "Total,,618,6\n\nSource: a survey\n",
}


def sheet(text):
    content = io.BytesIO()
    with xlsxwriter.Workbook(content, {"strings_to_numbers": True}) as book:
        cells = book.add_worksheet()
        for number, row in enumerate(csv.reader(io.StringIO(text.replace('"Prices', "Prices")))):
            cells.write_row(number, 0, row)
    return content.getvalue()


def advised(error):
    options = {"table_rows": re.search(r"`table_rows` to '(.*?)'", str(error))[1]}
    return options | ({"header_row": 0} if str(error).endswith("`header_row` to 0") else {})


@pytest.mark.parametrize("save", [str, sheet])
@pytest.mark.parametrize("form", AROUND)
def test_what_lies_around_a_table_is_skipped_with_a_note(read, form, save):
    clean = read(TABLE)
    for schema in (None, clean.schema):
        table = read(save(AROUND[form]), schema=schema)
        assert table.frame.equals(clean.frame)
        assert any("skipped" in note for note in table.notes)


@pytest.mark.parametrize(
    "names",
    [["1월", "2월", "3월"], ["2024-01", "2024-02", "2024-03"], ["0-9", "10-19", "20-29"]],
)
@pytest.mark.parametrize("title", ["", "매출\n\n"])
def test_figures_of_another_kind_are_names(read, names, title):
    table = read(f"{title}지역,{','.join(names)}\n서울,5,3,9\n부산,4,8,1\n대구,7,2,2\n")
    assert (table.frame.columns, table.frame.height) == (["지역", *names], 3)


@pytest.mark.parametrize(("header", "names"), [("a,b,2019\n", ["a", "b", "2019"]), ("", None)])
def test_a_first_row_with_gaps_is_no_header(read, header, names):
    frame = read(header + "Ann,Ulm,\n" + "Bob,Ulm,5\n" * 6).frame
    assert (frame.columns, frame.height) == (names or ["column_1", "column_2", "column_3"], 7)


def test_a_legend_as_broad_as_the_table(read):
    assert read("a,b\n1,2\n3,4\n5,6\n7,8\n\nKey\na,apples\nb,pears\n").frame.shape == (4, 2)


def test_a_header_of_two_rows_names_every_column(read):
    text = "town,Heat,,Rain,,sold\n,low,high,least,most,\n" + "Ulm,1,2,3,4,5\n" * 4
    for content in (text, sheet(text)):
        first = read(content, target="sold")
        assert first.frame.columns == ["town", "low", "high", "least", "most", "sold"]
        assert read(content, schema=first.schema).frame.equals(first.frame)
    with pytest.raises(ValueError, match="taken from row 2; `header_row`"):
        read(text, target="Heat")


@pytest.mark.parametrize("place", [0, 3, 6])
@pytest.mark.parametrize(
    "row", [",Ulm,,", ",New town,,", ",,,2", ",#1 town,,", "2024-02-01,,,", ",,,", "NA,NA,NA,NA"]
)
@pytest.mark.parametrize("before", ["", "\n"])
def test_each_row_to_predict_is_kept(read, row, place, before):
    text = "".join([HEADER, *ROWS[:place], before, row, "\n", *ROWS[place:]])
    assert read(text, schema=read(TABLE).schema).frame.height == 7


@pytest.mark.parametrize("row", ["Ann,absent,absent,absent", "Ann,<5,,", "Ann,late,3,4"])
def test_an_odd_first_row_is_no_row_of_units(read, row):
    text = f"name,a,b,c\n{row}\n" + "".join(f"P{n},{n},2,3\n" for n in range(30))
    assert read(text, numeric=["a", "b", "c"]).frame["name"][0] == "Ann"


@pytest.mark.parametrize(
    "text",
    [
        HEADER + ",Ulm,euros,\n" + BODY,
        TABLE + "mean,Ulm,high,low\n",
        "Prices\n" + HEADER + ",Ulm,euros,\n# checked\n" + BODY + "END,,,\n",
        HEADER + "".join(ROWS[:3]) + "a,b,c,d,e,f\n" + "".join(ROWS[3:]) + "Total,,618,6\n",
        HEADER + "".join(ROWS[:3]) + '2024-02-01,"Ulm,1,2\n' + "".join(ROWS[3:]),
        TABLE + "2024-02-01,Ul",
        HEADER + ROWS[0] + "when,where,cost,size\n" + "".join(ROWS[1:]) + "mean,,high,1\n",
    ],
)
def test_the_advised_rows_read_the_table(read, text):
    clean = read(TABLE)
    with pytest.raises(ValueError, match="`table_rows`") as stop:
        read(text, schema=clean.schema)
    assert read(text, schema=clean.schema, **advised(stop.value)).frame.equals(clean.frame)


def test_advice_without_a_header_and_below_long_text(read):
    for text, height in (
        (BODY + "a,b,c,d,e,f\n" + BODY, 12),
        ("About this\n" * 9 + "a,b\nx,y\nz,w\n", 2),
    ):
        with pytest.raises(ValueError, match="`table_rows`") as stop:
            read(text)
        assert read(text, **advised(stop.value)).frame.height == height


@pytest.mark.parametrize("save", [str, sheet])
@pytest.mark.parametrize("rows", ["2,4-9", "2, 4-end-2", "2,4,5-6,7-END-2"])
def test_table_rows(read, save, rows):
    text = "1,2,3,4\n" + HEADER + ROWS[0] + BODY + ROWS[0] + "x;y;z\n\n"
    table = read(save(text), table_rows=rows)
    assert table.frame.equals(read(TABLE).frame)
    assert table.row_numbers.to_list() == [4, 5, 6, 7, 8, 9]
    assert read(save(text), table_rows="4-9", header_row=0).frame.shape == (6, 4)


def test_table_rows_keeps_what_would_be_skipped(read):
    text = "a,b\n(x),\nu,1\nv,2\nTotal,3\n\n# end,\n"
    assert read(text, table_rows="1-").raw["a"].to_list() == ["(x)", "u", "v", "Total", "# end"]


@pytest.mark.parametrize("rows", ["", "0-", "4-2", "3,1", "1-,5", "a", "1-0", "-3"])
def test_table_rows_must_rise(rows):
    with pytest.raises(ValueError, match="`table_rows` must"):
        ReadOptions(table_rows=rows)


def test_rows_and_advice_in_batches(file, monkeypatch):
    text = HEADER + "x,Ulm,y,z\n" + BODY * 40 + "Total,,24720,240\n"
    schema = read_table(file(TABLE)).schema
    monkeypatch.setattr(streams, "CHUNK_BYTES", 500)
    with pytest.raises(ValueError, match="`table_rows` to '1,3-242'"):
        list(read_batches(file(text), schema=schema))
    batches = read_batches(file(text), ReadOptions(table_rows="1,3-end-1"), schema=schema)
    assert np.concatenate([batch.row_numbers for batch in batches]).tolist() == [*range(3, 243)]


@pytest.mark.parametrize("seed", range(40))
def test_no_row_of_a_gappy_table_is_lost(read, seed):
    rng = np.random.default_rng(seed)
    pools = (["1", "2.5", "-30"], ["a", "New York", "x y z", "#3"], ["2024-01-13", "2023-12-31"])
    kinds = rng.integers(3, size=rng.integers(2, 6))
    header = ",".join(f"c{n}" for n in range(len(kinds))) + "\n"

    def lines(count, gaps):
        cells = [[rng.choice(pools[kind]) for kind in kinds] for _ in range(count)]
        return "".join(",".join(c * (rng.random() > gaps) for c in row) + "\n" for row in cells)

    schema, count = read(header + lines(30, 0)).schema, int(rng.integers(1, 19))
    text = header + lines(count, 0.5)
    assert read(text, schema=schema).frame.height == count
    assert read(text + lines(1, 0)).frame.columns == header.strip().split(",")
