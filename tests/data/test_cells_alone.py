"""A cell's value depends on the cell and on training: not on its library, its batch or the date."""

import datetime as dt
import threading
import warnings
from dataclasses import replace
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse
from table_samples import column

from downslope._checks import InputError
from downslope.data.columns import dates, numbers
from downslope.data.columns.cells import Text
from downslope.data.columns.typed import TypedColumns
from downslope.data.encoding import Encoder
from downslope.data.notes import Notes
from downslope.data.spelling.dates import DateParser
from downslope.data.spelling.numerals import read_number
from downslope.data.spelling.words import class_positions
from downslope.data.tables import DataWarning, Field, ReadOptions, read_table

pytestmark = pytest.mark.filterwarnings("ignore::downslope.data.notes.DataWarning")

LIBRARIES = [
    pl.from_arrow,
    pa.table,
    pa.Table.to_pandas,
    lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
    pa.Table.to_pylist,
    pa.Table.to_pydict,
]


def matrix(encoder, X):
    dense, entries = encoder.transform(X)
    if entries is None:
        return dense
    parts = entries.values, entries.indices, entries.indptr
    return np.hstack([dense, sparse.csr_array(parts, (len(dense), entries.width)).toarray()])


def matrix_or_none(encoder, X):
    try:
        return matrix(encoder, X)
    except InputError:
        return None


def values(cells, name="c", schema=None, **options):
    return read_table({name: cells}, ReadOptions(**options), schema=schema).frame[name].to_list()


AUTUMN = dt.datetime(2020, 10, 25, 2, 30, tzinfo=ZoneInfo("Europe/Berlin"))
TYPED = {
    "float32": pa.array([0.1, 0.7, 2.0, 1e-7], pa.float32()),
    "repeated hour": pa.array([AUTUMN, AUTUMN.replace(fold=1)] * 2),
    "codes": pa.array([Decimal(10**17 + n) for n in range(4)], pa.decimal128(38, 0)),
    "decimals": pa.array([Decimal("1.50"), Decimal("0.10"), Decimal("2.00"), Decimal("1.50")]),
    "long": pa.array([2**60 + n for n in range(4)]),
    "days": pa.array([dt.date(2020, 1, day) for day in range(1, 5)]),
    "waits": pa.array([dt.timedelta(hours=10 * n) for n in range(4)]),
    "clocks": pa.array([dt.time(n, 30) for n in range(4)]),
    "answers": pa.array([True, False, None, True]),
    "words": pa.array(["b", " a", None, "Ａ"]),
}


@pytest.mark.parametrize("categorical", [(), ("c",)])
@pytest.mark.parametrize("name", TYPED)
def test_every_library_and_size_gives_one_answer(name, categorical):
    table = pa.table({"c": pa.concat_arrays([TYPED[name]] * 100)})
    encoder = Encoder.fit(read_table(table, ReadOptions(categorical=categorical)))
    expected = matrix(encoder, table)
    assert len(np.unique(np.nan_to_num(expected, nan=-9), axis=0)) == len(TYPED[name].unique())
    for make in LIBRARIES:
        refitted = Encoder.fit(read_table(make(table), ReadOptions(categorical=categorical)))
        assert refitted.schema.kinds == encoder.schema.kinds
        for start, count in [(0, 400), (0, 4), (0, 1), (1, 1), (2, 1)]:
            for either in (encoder, refitted):
                found = matrix(either, make(table.slice(start, count)))
                np.testing.assert_array_equal(found, matrix(either, table)[start : start + count])


def test_a_wide_frame_of_many_types():
    table = pa.table({f"{name} {n}": TYPED[name] for n in range(11) for name in TYPED})
    encoder = Encoder.fit(table)
    for make in LIBRARIES:
        np.testing.assert_array_equal(matrix(encoder, make(table)), matrix(encoder, table))


LATER = {
    "points": (["1.5", "2.25"], ["1,234", "1.234", "2,5", "2.5", "1.234,5", "7", None, 3.5]),
    "commas": (["1,5", "2,25"], ["1,234", "1.234", "2,5", "2.5", "1,234.5", "7", "NA"]),
    "whole": (["1", "2"], ["1,234", "1.234", "2,5", "2.5", "7"]),
    "shares": (["5%", "90%"], ["5%", "0.5", "1", "0", "2,5%", "150%"]),
    "iso": (["2024-01-31"], ["01/02/2024", "31/01/2024", "01/31/2024", "24/03/15", "24/03/16"]),
    "mdy": (["1/31/2024"], ["01/02/2024", "31/01/2024", "01.02.2024", "1/30/2024", "2024-02-01"]),
    "dmy": (["31/1/24"], ["01/02/24", "1/31/24", "13/1/24", "99/01/02", dt.date(2024, 1, 1)]),
    "mixed": (["1.10", "x", "yes", "no"], [1.1, "x", True, "X", "1.10", None, 1, 0]),
}


@pytest.mark.parametrize("lenient", [False, True])
@pytest.mark.parametrize("name", LATER)
def test_other_rows_never_change_a_value(name, lenient):
    first, later = LATER[name]
    options = ReadOptions(numeric=["c"] * (lenient and name in ("points", "commas", "whole")))
    encoder, rng = Encoder.fit(read_table({"c": first * 9}, options)), np.random.default_rng(0)
    alone, compared = [matrix_or_none(encoder, {"c": cell}) for cell in later], 0
    for _ in range(60):
        rows = rng.choice(rng.choice(len(later), 3), rng.choice([2, 5, 300]))
        cells = [later[row] for row in rows]
        is_text = all(isinstance(cell, str) for cell in cells)
        batch = matrix_or_none(encoder, (pl.DataFrame if is_text else dict)({"c": cells}))
        for row, at in zip(*np.unique(rows, return_index=True), strict=True):
            if batch is not None and alone[row] is not None:
                np.testing.assert_array_equal(batch[at], alone[row][0], str(cells))
                compared += 1
    assert compared > 30


@pytest.mark.parametrize(
    ("first", "later", "option", "meant"),
    [
        ("1.5", ["1,234", "2,5"], {"decimal": ","}, 1.234),
        ("1/31/2024", ["1/2/2024", "31/1/2024"], {"date_order": "dmy"}, dt.datetime(2024, 2, 1)),
    ],
)
def test_a_batch_that_contradicts_training_stops(first, later, option, meant):
    schema = read_table({"c": [first]}).schema
    with pytest.raises(InputError, match=f"`{next(iter(option))}`"):
        values(later, schema=schema)
    assert values(later, schema=schema, **option)[0] == meant


def test_months_first_with_points_stay_so():
    schema = read_table({"c": ["01.31.2024"]}).schema
    assert values(["01.02.2024"], schema=schema) == [dt.datetime(2024, 1, 2)]


def mutated(rng, cells, alphabet):
    for cell in cells:
        at = rng.integers(len(cell) + 1)
        yield cell[:at] + rng.choice(["", "", *alphabet]) + cell[at + rng.integers(2) :]


@pytest.mark.parametrize("mark", ".,")
@pytest.mark.parametrize("form", ["{!r}", "{:.3e}", "{:,.2f}", "${:,.0f}", "{:.3f} €", " {:.1f}"])
def test_numbers_in_bulk_are_those_of_the_parser(form, mark):
    rng = np.random.default_rng(0)
    sizes = (rng.normal(size=1500) * 10.0 ** rng.integers(-3, 20, 1500)).tolist()
    marks = str.maketrans(",.", ".," if mark == "," else ",.")
    cells = [form.format(size).translate(marks) for size in (1234.5, *sizes)]
    cells += [*mutated(rng, cells, "0,.-+e_ $x２"), "inf", "nan", "1e999", "0x1", "1f", "9" * 120]
    found = numbers.in_bulk(Text(pl.Series(cells)), mark, Field("c", "number"))
    read = np.flatnonzero(np.isfinite(found))
    assert [read_number(cells[row], mark)[0] for row in read] == found[read].tolist()
    assert len(read) > 500 or "e" in form


@pytest.mark.parametrize(
    "form",
    [
        *("%Y-%m-%d", "%Y-%m-%dT%H:%M:%S.%fZ", "%Y/%m/%d %H:%M:%S", "%Y-%m-%d %H:%M-03:30"),
        *("%d.%m.%Y %H:%M", "%m/%d/%Y %I:%M:%S %p", "%d/%m/%y %H:%M"),
    ],
)
def test_dates_in_bulk_are_those_of_the_parser(form):
    rng, order = np.random.default_rng(0), "mdy" if form.startswith("%m") else "dmy"
    cells = [
        (dt.datetime(1900, 1, 1) + dt.timedelta(d)).strftime(form) for d in rng.random(1500) * 7e4
    ]
    cells += mutated(rng, cells * 3, "0123469 :-.")
    found = dates.in_bulk(Text(pl.Series(cells)), DateParser(order, 2045))
    read = np.flatnonzero(np.isfinite(found))
    assert [*map(DateParser(order, 2045), (cells[row] for row in read))] == found[read].tolist()
    assert len(read) > 1000


def test_each_dict_is_read_as_if_alone():
    encoder = Encoder.fit({"glu": [80, 200], "age": [20, None]})
    rows = [{"glu": 90, "age": 1}, {"Glu": 190, "age": 2}, {"AGE": 3, " glu": 70, "more": []}]
    alone = np.vstack([matrix(encoder, row) for row in rows])
    np.testing.assert_array_equal(matrix(encoder, rows), alone)
    for X in ({"glu": 90}, [*rows, {"glu": 90}]):
        with pytest.raises(InputError, match="missing: 'age'"):
            encoder.transform(X)


def test_a_key_that_training_lacked_may_be_left_out():
    rows = [{"x": 1, "X": 2, "note": "a"}, {"x": 3, "X": 5}]
    encoder = Encoder.fit(rows)
    expected = matrix(encoder, [rows[0], rows[1] | {"note": None}])
    np.testing.assert_array_equal(matrix(encoder, rows), expected)
    np.testing.assert_array_equal(matrix(encoder, rows[1]), expected[1:])
    assert expected[0].tolist() == [-1, -1.5, 1, 0]


def test_a_new_long_code_is_not_taken_for_its_neighbour():
    encoder = Encoder.fit({"c": [10**17, 10**17 + 1] * 9})
    assert matrix(encoder, {"c": [10**17 + 1, 10**17 + 2]}).tolist() == [[0, 1], [0, 0]]


def test_a_gap_is_not_the_category_none():
    encoder = Encoder.fit({"c": ["None", "Attached"]})
    with pytest.warns(DataWarning, match="keep_default_na=False"):
        assert matrix(encoder, {"c": [None, "None"]}).tolist() == [[0, 0], [0, 1]]
    older = replace(encoder, categories=[replace(encoder.categories[0], gaps_are_none=True)])
    assert matrix(older, {"c": [None]}).tolist() == [[0, 1]]


@pytest.mark.parametrize("pair", [("AaBb", "AABB"), ("m2", "m²"), ("A型", "Ａ型"), ("etc", "etc.")])
def test_classes_are_never_merged(read, pair):
    labels = [pair[0], "other"] * 30 + [pair[1], f" {pair[0]} "]
    first = read(column(labels), target="c")
    for table in (first, read(column(labels), schema=first.schema)):
        assert table.labels().to_list() == [label.strip() for label in labels]
    assert class_positions(["aabb", "AABB"], ["AaBb", "AABB"]) == [-1, 1]


def test_training_spellings_are_saved():
    cells = ["㈜한국", "New  York", "Paris"] * 9 + ["PARIS"]
    schema = read_table({"c": cells}).schema
    written = {"㈜한국": "(주)한국", "New  York": "New York", "PARIS": "Paris"}
    assert dict(schema.fields[0].written) == written
    assert values(list(written), schema=schema) == list(written.values())
    sentences = [f"said  once {n}" for n in range(40)]
    assert read_table({"c": sentences}).schema.fields[0].written == ()


@pytest.mark.parametrize(
    ("name", "year"),
    [("Angebot_bis", 2028), ("airborne", 2028), ("Geburtsdatum", 1928), ("geb.", 1928)],
)
def test_a_year_of_two_digits(name, year):
    assert values(["31.12.28"], name) == [dt.datetime(year, 12, 31)]


@pytest.mark.parametrize(
    "zone", ["GMT+5:30", "UTC+05:30", "+0530", "GMT+0530 (India Standard Time)"]
)
@pytest.mark.parametrize("rows", [1, 300])
def test_offsets(zone, rows):
    frame = pl.DataFrame(
        {"c": [f"2024/03/05 2:15:07 PM {zone}", "2024/03/05 3:45:07 AM EST"] * rows}
    )
    assert set(read_table(frame).frame["c"]) == {dt.datetime(2024, 3, 5, 8, 45, 7)}


@pytest.mark.parametrize(
    ("usual", "other"),
    [
        *(
            ("{}k", "{}000"),
            ("{}000", "{}k"),
            ("${}K", "${}00"),
            ("{}만", "{}0000"),
            ("{}k", "{}M"),
        ),
        *(("{} mW", "{} MW"), ("{} Mb", "{} MB"), ("{} kg", "{}000")),
    ],
)
@pytest.mark.parametrize("others", [1, 25])
def test_two_scales_in_a_column_stop(usual, other, others):
    first, second = ([form.format(n) for n in range(30, 90)] for form in (usual, other))
    with pytest.raises(InputError, match="`numeric`"):
        values(first + second[:others])
    assert values(first + second[:others], numeric=["c"]) == values(first) + [None] * others
    if "kg" not in usual:
        with pytest.raises(InputError, match="`numeric`"):
            values(second[:1], schema=read_table({"c": first}).schema)


def test_one_unit_in_two_spellings_is_one():
    cells = [f"{n} {unit}" for n in range(30) for unit in ("kg", "KG", "")]
    assert values(cells) == [n for n in range(30) for _ in range(3)]


@pytest.mark.parametrize("marker", ["$0", "1900-01-01"])
def test_a_marker_of_gaps_holds_in_bulk_and_when_typed(marker):
    other, typed = ("$5", marker) if "$" in marker else ("2020-01-01", dt.date(1900, 1, 1))
    for frame in (pl.DataFrame({"c": [other, marker] * 200}), {"c": [other, typed] * 200}):
        assert read_table(frame, ReadOptions(missing=[marker])).frame["c"].null_count() == 200


@pytest.mark.parametrize("form", ["{} #{} 08/17", "POS*{}*{}", "{}{}"])
def test_lines_that_share_a_word_are_no_identifiers(form):
    rng = np.random.default_rng(0)
    columns = {
        "line": [form.format(rng.choice(["LAMPS", "FUEL", "마트"]), 9000 + n) for n in range(300)],
        "order": [form.format("ORDER", 9000 + n) for n in range(300)],
        "hash": [rng.bytes(16).hex() for _ in range(300)],
        "size": rng.random(300),
    }
    assert read_table(columns).schema.identifiers == ("order", "hash")


def test_joined_rows_keep_only_their_own_texts():
    typed = read_table({"c": [f"text {n}" for n in range(99)] + [None]}).columns
    joined = TypedColumns.joined([typed[np.array([7, 99])], typed[7:9]]).values["c"]
    assert [joined[row] for row in range(4)] == ["text 7", None, "text 7", "text 8"]
    assert joined.distinct == ["text 7", "text 8"]


def test_gathering_notes_leaves_other_threads_alone():
    def warn(sentence):
        (notes := Notes()).add(sentence)
        notes.warn()

    with warnings.catch_warnings(record=True, action="always") as shown:
        filters = list(warnings.filters)
        with (gathered := Notes()).gathering():
            assert warnings.filters == filters
            warn("mine")
            (other := threading.Thread(target=warn, args=["theirs"])).start()
            other.join()
    assert (gathered.sentences(), [str(w.message) for w in shown]) == (["mine"], ["theirs"])
