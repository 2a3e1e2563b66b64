"""Whatever the bytes, a reader returns data or raises a ValueError, in little time and memory."""

import csv
import gzip
import io
import subprocess
import sys
import zipfile
from contextlib import suppress

import numpy as np
import polars as pl
import pytest
import xlsxwriter
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from downslope.data.arrays import read_arrays
from downslope.data.files import streams
from downslope.data.tables import ReadOptions, read_batches, read_table

TEXT = b'Title\nname;x;day\n"a;b";1,5;31/01/2020\nc;-2;01/02/2020 10:30\n;NA;\n'
quick = settings(
    derandomize=True,
    deadline=None,
    max_examples=100,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)


def written(write):
    content = io.BytesIO()
    write(content)
    return content.getvalue()


def write_workbook(file):
    with xlsxwriter.Workbook(file) as book:
        sheet = book.add_worksheet()
        for number, row in enumerate([["a", "b"], [1.5, "x"], [2, "y"]]):
            sheet.write_row(number, 0, row)


def repacked(content, member, change):
    def write(file):
        source = zipfile.ZipFile(io.BytesIO(content))
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
            for name in source.namelist():
                archive.writestr(name, (change if name == member else bytes)(source.read(name)))

    return written(write)


def mutated(content, random):
    changed = bytearray(content)
    for _ in range(random.integers(1, 4)):
        start = random.integers(len(changed))
        changed[start : start + random.choice([1, 1, 1, 0, 9])] = random.bytes(1)
    return bytes(changed[: random.integers(len(changed))] if random.random() < 0.1 else changed)


XLSX = written(write_workbook)
SHEET = "xl/worksheets/sheet1.xml"
NPZ = written(lambda file: np.savez(file, X=np.ones((3, 2)), y=np.arange(3)))
SAMPLES = {
    "a.csv": (TEXT, None),
    "a.csv.gz": (gzip.compress(TEXT, mtime=0), None),
    "a.parquet": (written(pl.DataFrame({"a": [1, 2], "b": ["x", None]}).write_parquet), None),
    "a.xlsx": (XLSX, None),
    "sheet.xlsx": (XLSX, SHEET),
    "a.npz": (NPZ, None),
    "member.npz": (NPZ, "X.npy"),
    "images-idx3-ubyte": (bytes([0, 0, 8, 2, 0, 0, 0, 2, 0, 0, 0, 3, *range(6)]), None),
}


@pytest.mark.parametrize("name", SAMPLES)
def test_changed_bytes(tmp_path, name):
    content, member = SAMPLES[name]
    read = read_arrays if name.endswith(("npz", "ubyte")) else read_table
    path = tmp_path / name
    path.write_bytes(content)
    read(path)
    random = np.random.default_rng(0)
    refused = 0
    for _ in range(100):
        if member:
            path.write_bytes(repacked(content, member, lambda part: mutated(part, random)))
        else:
            path.write_bytes(mutated(content, random))
        try:
            read(path)
        except ValueError as error:
            refused += 1
            assert name in str(error)
    assert refused


@quick
@given(st.lists(st.lists(st.text('ab,;"\n é', max_size=5), min_size=3, max_size=3), min_size=1))
def test_cells_survive_any_quoting(tmp_path, rows):
    rows = [["k", *(cell.lstrip(" ") for cell in row)] for row in rows]
    with (tmp_path / "a.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([list("wxyz"), *rows])
    table = read_table(tmp_path / "a.csv", ReadOptions("utf-8", ",", header_row=1))
    assert [list(row) for row in table.raw.fill_null("").rows()] == rows


@quick
@given(st.lists(st.text('ab,"\n é', max_size=6), min_size=20, max_size=40), st.integers(20, 90))
def test_batches_keep_untidy_quotes_whole(tmp_path, monkeypatch, cells, chunk):
    quoted = (cell.replace('"', '""') for cell in cells)
    lines = (f'{row}, "{cell}" ,5" disk\n' for row, cell in enumerate(quoted))
    (path := tmp_path / "a.csv").write_text("n,a,b\n" + "".join(lines), encoding="utf-8")
    options = ReadOptions("utf-8", ",", header_row=1)
    monkeypatch.setattr(streams, "CHUNK_BYTES", chunk)
    batches = read_batches(path, options, schema=read_table(path, options).schema)
    found = pl.concat(batch.raw for batch in batches).fill_null("")
    assert (found["a"].to_list(), set(found["b"])) == (cells, {'5" disk'})


@quick
@given(st.text('0123456789,;.:/-e%() "\n\tx', max_size=60))
def test_any_text_gives_a_typed_frame_or_a_value_error(tmp_path, text):
    (tmp_path / "a.csv").write_text("a,b\n" + text)
    with suppress(ValueError):
        table = read_table(tmp_path / "a.csv")
        assert table.frame.columns == list(table.schema.kinds)
        assert table.frame.height == table.raw.height == len(table.row_numbers)


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory with RLIMIT_DATA")
def test_size_claims_are_refused_under_a_cap(tmp_path):
    def huge_shape(part):
        return part.replace(b"(3, 2), }" + b" " * 12, b"(3000000000000, 2), }")

    def far_cell(part):
        return part.replace(b'r="B3"', b'r="XFD1048576"')

    def many_strings(part):
        return part.replace(b'uniqueCount="4"', b'uniqueCount="99999999999"')

    zeros = gzip.compress(b"0,0\n" * (1 << 20))
    files = {
        "bomb.csv.gz": (zeros * 2000, "500 times its size"),
        "wide.csv": (b"a," * 200_000 + b"\n", "the limit is 100,000"),
        "hollow.csv": (b"a," * 50_000 + b"\n" * 100_000 + b"1\n", "far fewer"),
        "far.xlsx": (repacked(XLSX, SHEET, far_cell), "50,000,000 cells"),
        "strings.xlsx": (repacked(XLSX, "xl/sharedStrings.xml", many_strings), "50,000,000"),
        "bomb.npz": (repacked(NPZ, "X.npy", lambda _: bytes(140 << 20)), "500 times its size"),
        "shape.npz": (repacked(NPZ, "X.npy", huge_shape), "header promises"),
        "images-idx3-ubyte": (bytes([0, 0, 8, 2, 0, 1, 0, 0, 0, 2, 0, 0]), "cut off"),
    }
    for name, (content, _) in files.items():
        (tmp_path / name).write_bytes(content)
    script = """
import resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
from downslope.data.arrays import holds_arrays, read_arrays
from downslope.data.tables import read_table
for name in sys.argv[1:]:
    try:
        (read_arrays if holds_arrays(name) else read_table)(name)
    except ValueError as error:
        print(error)
"""
    command = [sys.executable, "-c", script, *files]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert run.returncode == 0, run.stderr
    for line, (_, message) in zip(run.stdout.splitlines(), files.values(), strict=True):
        assert message in line
