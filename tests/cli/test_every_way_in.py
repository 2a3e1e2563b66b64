"""One generated table gives one prediction for each row, the same through every way in."""

import datetime as dt
import io
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xlsxwriter
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import downslope as ds

START = dt.datetime(1990, 1, 1)
KINDS = {
    "number": lambda rng: round(float(rng.normal(0, 300)), 3),
    "whole": lambda rng: int(rng.integers(50)),
    "truth": lambda rng: bool(rng.integers(2)),
    "town": lambda rng: str(rng.choice(["Łódź", "서울", "Bad Ems", "Total", "None", 'a "b", c'])),
    "country": lambda rng: str(rng.choice(["NA", "ZA", "BW"])),
    "code": lambda rng: str(rng.choice(["01234", "00501", "90210"])),
    "share": lambda rng: f"{rng.integers(1, 99)}%",
    "day": lambda rng: START.date() + dt.timedelta(int(rng.integers(9000))),
    "moment": lambda rng: START + dt.timedelta(minutes=int(rng.integers(10**7))),
    "clock": lambda rng: dt.time(int(rng.integers(24)), int(rng.integers(60))),
    "wait": lambda rng: dt.timedelta(minutes=int(rng.integers(4000))),
}
FORMATS = {"day": "yyyy-mm-dd", "moment": "yyyy-mm-dd hh:mm", "clock": "hh:mm", "wait": "[h]:mm"}


def generated(kinds, rows, rng):
    return {k: [KINDS[k](rng) if rng.random() > 0.1 else None for _ in range(rows)] for k in kinds}


def files(table):
    """Write the table in each format, and return the names."""
    frame = pd.DataFrame(table, dtype=object)
    frame.to_csv("t.csv", index=False)
    frame.to_csv("t.tsv", index=False, sep="\t", encoding="utf-16")
    pl.DataFrame(table).write_parquet("t.parquet")
    with xlsxwriter.Workbook("t.xlsx") as book:
        sheet = book.add_worksheet()
        for at, (name, cells) in enumerate(table.items()):
            sheet.write(0, at, name)
            sheet.write_column(1, at, cells, book.add_format({"num_format": FORMATS.get(name, "")}))
    return ["t.csv", "t.tsv", "t.parquet", "t.xlsx"]


def frames(table):
    as_text = pd.read_csv(
        io.StringIO(pd.DataFrame(table, dtype=object).to_csv(index=False)),
        dtype=str,
        keep_default_na=False,
    )
    records = [dict(zip(table, row, strict=True)) for row in zip(*table.values(), strict=True)]
    return [pd.DataFrame(table), pl.DataFrame(table), pa.table(table), as_text, records]


@pytest.mark.filterwarnings("ignore::downslope.data.notes.DataWarning")
@settings(derandomize=True, deadline=None, max_examples=12, suppress_health_check=list(HealthCheck))
@given(
    kinds=st.lists(st.sampled_from(list(KINDS)), min_size=2, unique=True),
    rows=st.sampled_from([1, 3, 300]),
    seed=st.integers(0, 99),
)
def test_every_way_in_gives_the_same_predictions(run, kinds, rows, seed):
    rng = np.random.default_rng(seed)
    training, y = generated(kinds, 300, rng), rng.normal(size=300).round(3).tolist()
    new = generated(kinds[::-1], rows, rng)
    for name, cells in new.items():  # A row of gaps, but not the last: a sheet cannot show that.
        cells[0], cells[-1] = None, KINDS[name](rng)
    models = []
    for name in files(training | {"y": y}):
        assert run(f"train {name} --target y --test-fraction 0 --epochs 2 --model m").status == 0
        models.append(ds.load("m"))
    models += [ds.MLPRegressor(**models[0].get_params()).fit(X, y) for X in frames(training)]
    expected = models[0].predict(pl.DataFrame(new))
    assert expected.shape == (rows,)
    for model in models:
        for X in frames(new):
            np.testing.assert_allclose(model.predict(X), expected, atol=1e-5)
    models[-1].save("python")
    for name in files(new):
        for model in ("m", "python"):
            found = pd.read_csv(io.StringIO(run(f"predict {model} {name}").out)).prediction
            np.testing.assert_allclose(found, expected, atol=1e-5)


def test_classes_keep_their_spelling_through_every_command(run):
    labels = ["1.1", "1.10", "1.2"] * 60
    Path("a.csv").write_text("x,y\n" + "".join(f"{n % 3},{y}\n" for n, y in enumerate(labels)))
    found = run("train a.csv --target y --task classification --model m --json").json
    assert found["classes"] == ds.load("m").classes_.tolist() == labels[:3]
    run("predict m a.csv -o out.csv")
    assert pd.read_csv("out.csv", dtype=str).prediction.tolist() == labels
    for line in ("m a.csv", "out.csv a.csv --target y --task classification"):
        assert run(f"evaluate {line} --json").json["metrics"]["accuracy"] == 1


def test_the_library_s_settings_are_named_as_options(run):
    Path("a.csv").write_text("day,y\n1/2/2020,1\n3/4/2021,2\n")
    run("train a.csv --target y").refused("a.csv", "--date-order")
    run("train a.csv --target y --decimal x").refused("--decimal must")


@pytest.mark.parametrize(
    "broken", [lambda *_: np.ones(2) + np.ones(3), lambda: 0, lambda *_: {}[1]]
)
def test_a_bug_never_passes_for_bad_input(run, plants, monkeypatch, broken):
    monkeypatch.setattr("downslope.data.files.delimited.find_header", broken)
    result = run("train plants.csv --target kind")
    result.refused("a bug in Downslope", "--debug")
    assert result.status == 70
    assert "in open_delimited" in run("train plants.csv --target kind --debug").err


def test_debug_shows_where_input_was_refused(run, plants):
    result = run("train plants.csv --target knid --debug")
    assert result.status == 1 and "in resolve_column" in result.err
