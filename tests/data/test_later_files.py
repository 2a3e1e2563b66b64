"""A second file, read with the schema of the first."""

import pytest
from table_samples import column

from downslope.data.tables import read_table


def test_second_file_matches_names_loosely_and_keeps_types(read):
    first = read("body_mass,code,x,X,ok,y\n1,01,1,2,yes,a\n2,b,3,4,no,b\n", target="y")
    schema = first.schema.without(["y"])
    second = read("X,junk,ok, Body Mass ,CODE,x\n9,?!,maybe,,01,8\n", schema=schema)
    assert second.frame.to_dicts() == [
        {"body_mass": None, "code": "01", "x": 8, "X": 9, "ok": None}
    ]
    assert second.frame.schema == first.frame.drop("y").schema
    assert second.raw["junk"][0] == "?!"
    with pytest.raises(ValueError, match=r"missing: 'body_mass' \(is 'body_mas' meant"):
        read("body_mas,code,x,X,ok\n1,a,1,1,no\n", schema=schema)


@pytest.mark.parametrize(
    ("spellings", "later"),
    [(["01", "02"], ["1", "2.0"]), (["+1", "-1"], ["1", "-1"]), (["TRUE", "FALSE"], ["true", "0"])],
)
def test_labels_keep_the_spelling_of_training(read, spellings, later):
    first = read(column([*spellings, "NA"], "y"), target="y")
    assert first.labels().to_list() == [*spellings, None]
    second = read(column(later, "y"), schema=first.schema)
    assert second.labels().to_list() == spellings


def test_second_file_of_one_column_keeps_its_decimal_commas(read):
    schema = read("x;y\n1,5;2\n").schema.without(["y"])
    assert read("x\n1,5\n2,25\n", schema=schema).frame["x"].to_list() == [1.5, 2.25]


def test_numeric_marker_is_remembered(read):
    schema = read("a,b\n-999,1\n2,3\n", missing=["-999"]).schema
    assert read("a,b\n-999.0,1\n", schema=schema).frame["a"][0] is None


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
        (["It broke", "Fine"], "```", False),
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


def test_cleared_rows_below_a_later_file_are_no_rows(read):
    text = "a,b,c\n" + "1,2,3\n" * 30
    schema = read(text).schema
    assert len(read(text + ",,\n" * 50, schema=schema).frame) == 30
    kept = read(text + ",,\n", schema=schema)
    assert (len(kept.frame), kept.notes) == (31, ["kept a row of nothing but gaps: row 32"])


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
