"""Frames and dicts are read as a file of the same cells would be."""

import os
import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from polars.testing import assert_frame_equal

import downslope as ds
from downslope.data.encoding import Encoder
from downslope.data.tables import DataWarning, ReadOptions, read_table

TINY = {"max_iter": 3, "hidden_layer_sizes": 4, "n_networks": 1, "random_state": 0}
DAYS = pd.date_range("2011-01-01", periods=600)


@pytest.fixture(scope="module")
def shops():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"city": rng.choice(["Paris", "Rome"], 300), "size": rng.random(300)})
    return frame, ds.MLPRegressor(**TINY).fit(frame, frame["size"] + (frame.city == "Paris"))


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table, dict])
def test_text_is_read_as_in_a_file(tmp_path, make):
    text = {
        "whole": ["?" if n % 50 == 0 else str(n % 97) for n in range(600)],
        "money": [f"${n * 7:,}.50" for n in range(600)],
        "slashes": [*DAYS.strftime("%Y/%m/%d")],
        "short": [f"{day.month}/{day.day}/{day:%y}" for day in DAYS],
        "answer": ["Yes", "no", "N/A"] * 200,
    }
    pd.DataFrame(text).to_csv(tmp_path / "a.csv", index=False)
    assert_frame_equal(read_table(make(text)).frame, read_table(tmp_path / "a.csv").frame)
    kinds = Encoder.fit(make(text)).schema.kinds
    assert list(kinds.values()) == ["number", "number", "date", "date", "boolean"]


def test_every_shape_of_rows_is_matched_by_name(shops):
    frame, model = shops
    expected, turned = model.predict(frame), frame[["size", "city"]]
    batch = pa.RecordBatch.from_pandas(turned)
    reader = pa.RecordBatchReader.from_batches(batch.schema, [batch])
    for X in (batch, reader, turned.to_dict("records"), turned.to_dict("list"), dict(turned)):
        np.testing.assert_array_equal(model.predict(X), expected)
    row = {"Size": str(frame["size"][0]), "CITY": frame.city[0], "tags": ["unused"]}
    assert model.predict(row) == pytest.approx(expected[:1])
    with pytest.raises(ValueError, match="missing: 'size'"):
        model.predict({"city": "Rome"})


@pytest.mark.parametrize(
    "make", [pa.table, pl.DataFrame, lambda t: pa.table(t).to_pandas(types_mapper=pd.ArrowDtype)]
)
def test_string_views_and_huge_integers(make):
    huge = [2**60 + 1, 2**60 + 2, None] * 100
    frame = make(
        {"text": pa.array(["a", "b", None] * 100, pa.string_view()), "huge": pa.array(huge)}
    )
    assert read_table(frame).frame.row(1) == ("b", str(2**60 + 2))
    assert read_table(frame, ReadOptions(numeric=["huge"])).frame["huge"][1] == float(2**60)
    codes = read_table(frame, ReadOptions(categorical=["huge"])).frame["huge"]
    assert codes.to_list() == [code and str(code) for code in huge]


def test_integer_labels_are_no_feature_names():
    frame = pd.DataFrame(np.random.default_rng(0).random((40, 2)))
    model = ds.MLPRegressor(**TINY).fit(frame, frame[0])
    assert not hasattr(model, "feature_names_in_")
    for X in (frame[[1, 0]], frame.to_numpy(), frame.set_axis(["a", "b"], axis=1)):
        np.testing.assert_array_equal(model.predict(X), model.predict(frame))


def test_identifiers_are_left_out(shops):
    frame = shops[0].assign(order_id=range(1000, 1300))
    with pytest.warns(DataWarning, match="left out as identifiers: 'order_id'"):
        model = ds.MLPRegressor(**TINY).fit(frame, frame["size"])
    assert model.feature_names_in_.tolist() == ["city", "size", "order_id"]
    np.testing.assert_array_equal(model.predict(shops[0]), model.predict(frame.to_numpy()))


def test_what_is_unlike_training_gives_a_warning(shops):
    frame, model = shops
    with warnings.catch_warnings(action="error"):
        paris = model.predict({"city": "Paris", "size": 1.5})
        many = pd.DataFrame({"c": [f"c{n}" for n in [*range(50), *range(20)]]})
        Encoder.fit(many).transform(many)
    with pytest.warns(DataWarning, match="despite their spelling, such as 'PARIS'"):
        assert model.predict({"city": "PARIS", "size": 1.5}) == paris
    with pytest.warns(DataWarning, match="'city' has new categories.*'Lima': row 1"):
        model.predict({"city": ["Rome", "Lima"], "size": [0, 1]})
    with pytest.warns(DataWarning, match="'size' has values far outside"):
        model.predict({"city": "Rome", "size": 50})
    array = frame[["size"]].to_numpy()
    with pytest.warns(DataWarning, match="'x0' has values far outside"):
        Encoder.fit(array).transform(array - 50)
    for X in (
        np.where(array < 0.1, -200, array),
        frame.assign(size=np.where(array < 0.1, 9999, array)),
    ):
        with pytest.warns(DataWarning, match="far from its other values"):
            Encoder.fit(X)


def test_a_gap_among_text_labels_is_no_class(shops):
    with pytest.raises(ValueError, match="nan"):
        ds.MLPClassifier(**TINY).fit(shops[0], [np.nan, "a", "b"] * 100)


def test_options_reach_a_frame_through_read_table():
    frame = pd.DataFrame({"day": ["1/2/2020", "3/4/2021"] * 9, "y": [0.5, 2] * 9})
    with pytest.raises(ValueError, match=r"`date_order`.*read_table"):
        Encoder.fit(frame)
    table = read_table(frame, ReadOptions(date_order="dmy"), target="y")
    model = ds.MLPRegressor(**TINY).fit(table, table.frame["y"])
    assert model.feature_names_in_.tolist() == ["day"]
    assert model.predict({"day": "1/2/2020"}) == model.predict({"day": "2020-02-01"})


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_fork_after_polars_never_hangs(tmp_path):
    script = """
import os, signal, polars as pl
from downslope.data.encoding import Encoder
from downslope.data.tables import read_table
frame = pl.DataFrame({"c": ["a", "b"] * 20_000, "n": [1, 2, 3, None] * 10_000})
frame = frame.with_columns(d=pl.col("c").cast(pl.Categorical), t=pl.col("n").cast(pl.Date))
frame.write_csv("a.csv")
learned = repr(Encoder.fit(frame))
if not os.fork():
    signal.alarm(60)
    print(repr(Encoder.fit(frame)) == learned, flush=True)
    try:
        read_table("a.csv")
    except ValueError as error:
        print(error, flush=True)
    os._exit(0)
os.wait()
"""
    run = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True
    )
    assert run.stdout.startswith("True\n") and "spawn" in run.stdout, run.stderr


def test_each_column_remembers_its_decimal_mark():
    schema = read_table({"a": ["1,5", "2,5"], "b": ["1.5", "2.5"]}).schema
    assert read_table({"a": "1,234", "b": "1,234"}, schema=schema).frame.row(0) == (1.234, 1234)
