"""The quick way to read a plain CSV file gives what the careful way does."""

import numpy as np
import polars as pl
import pytest

from downslope.data.files import delimited, plain
from downslope.data.tables import ReadOptions, read_table

USUAL = (
    ["1", "20", "-3", "0"],
    ["0.5", "12.25", "-3.125", "7"],
    ["1.234", "5.678"],
    ["1.1", "1.10", "1.2"],
    ["0", "1"],
    ["20240113", "20231231", "20240229"],
    ["ulm", "Bad Ems", "None", "Total"],
    ["NA", "Europe", "Asia"],
    ["2024-01-13", "2023-12-01 01:30"],
)
RARE = (
    *("", "NA", "nan", "inf", "-999", " 4", "4 ", "+4", "1e3", "1.000", "x", "Total", "# note"),
    *("007", "-07", str(2**60), str(2**60 + 1), '"4"', '""', '"1,5"', '"a\nb"', '5" x', "\r"),
)


def generated(rng):
    separator, width = rng.choice(list(",;\t")), rng.integers(1, 6)
    pools = [USUAL[at] for at in rng.choice(len(USUAL), width, p=[0.25, 0.26, *[0.07] * 7])]
    names = [f"c{at}" for at in range(width)] if rng.random() < 0.8 else [*map(str, range(width))]
    rows = [[rng.choice(pool) for pool in pools] for _ in range(rng.integers(2, 60))]
    for _ in range(rng.integers(3)):
        column, cell = rng.integers(width), rng.choice(RARE)
        for row in rng.integers(len(rows), size=rng.choice([1, 9])):
            rows[row][column] = cell
    if rng.random() < 0.3:
        odd = [[], [""] * width, names, ["# note"], ["Total", *["3"] * (width - 1)], rows[0][:-1]]
        rows.insert(rng.choice([len(rows), rng.integers(len(rows))]), odd[rng.integers(len(odd))])
    end = rng.choice(["\n", "\r\n"])
    text = end.join(map(separator.join, [names, *rows])) + end * (rng.random() < 0.8)
    return text, names


def outcome(path, options, **asked):
    try:
        table = read_table(path, options, **asked)
    except ValueError as error:
        return str(error), None
    schema = table.schema
    return {
        "frame": table.frame.rows(),
        "raw": table.raw.rows(),
        "rows": table.row_numbers.to_list(),
        "notes": table.notes,
        "labels": [table.column(name).labels().distinct for name in schema.kinds],
        "schema": (schema.kinds, schema.decimal, schema.identifiers),
    }, schema


@pytest.mark.parametrize("seed", range(4))
def test_the_quick_way_gives_the_same(file, monkeypatch, seed):
    rng, blocks = np.random.default_rng(seed), []
    quick = plain.read_plain

    def counted(*arguments):
        blocks.append(quick(*arguments))
        return blocks[-1]

    monkeypatch.setattr(plain, "_STRETCH_BYTES", 200)
    monkeypatch.setattr(delimited, "_is_long", lambda *_: seed % 2)
    for _ in range(150):
        text, names = generated(rng)
        some = [{}, {}, {"missing": ["-999", "1"]}, {"categorical": names[:1]}, {"decimal": ","}]
        options = ReadOptions(**some[rng.integers(len(some))])
        asked = {"target": names[-1], "task": "classification"} if rng.random() < 0.5 else {}
        for _ in ("training", "later"):
            monkeypatch.setattr(delimited, "read_plain", lambda *_: None)
            careful, schema = outcome(file(text), options, **asked)
            monkeypatch.setattr(delimited, "read_plain", counted)
            assert outcome(file(text), options, **asked)[0] == careful, (text, options, asked)
            asked = {"schema": schema}
    assert sum(bool(lines and lines.block.written) for lines in blocks) > 30


@pytest.mark.parametrize("start", ["", "\ufeff"])
def test_a_long_file_keeps_its_text_after_it_is_gone(file, start):
    text = "a,b,c\r\n" + "1.50,2.250,x\r\n" * 100_000
    table = read_table(path := file(start + text))
    path.unlink()
    assert table.frame.unique().rows() == [(1.5, 2.25, "x")]
    assert table.raw.equals(pl.read_csv(text.encode(), infer_schema=False))
