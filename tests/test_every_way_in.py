"""The same rows get the same predictions by every way in, in any batch and any order."""

import datetime as dt
import decimal

import numpy as np
import onnxruntime
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import downslope as ds
from downslope.cli import main
from downslope.data.tables import read_table

pytestmark = pytest.mark.filterwarnings("ignore::downslope.DataWarning")

ROWS = 330  # Batches on either side of any threshold of a few hundred rows are tried.
START = dt.datetime(2021, 10, 30, 22)
NAMES = ["Ulm", "서울", "㈜한국", "Ａ型", "m²", "New  York", "None", "a, b", 'say "hi"']


def pick(rng, values):
    return [values[at] for at in rng.integers(len(values), size=ROWS)]


# Each gives a column of Python values.
COLUMNS = {
    "size": lambda rng: (rng.normal(size=ROWS) * 10.0 ** rng.integers(-2, 6)).round(4).tolist(),
    "count": lambda rng: rng.poisson(4, ROWS).tolist(),
    "open": lambda rng: pick(rng, [True, False]),
    "answer": lambda rng: pick(rng, ["yes", "no"]),
    "town": lambda rng: pick(rng, NAMES),
    "zip": lambda rng: pick(rng, [f"0{code}" for code in range(1230, 1240)]),
    "part": lambda rng: [f"{'ABC'[code % 3]}{code}" for code in rng.integers(100, 220, ROWS)],
    "account": lambda rng: pick(rng, [decimal.Decimal(10**17 + code) for code in range(4)]),
    "bought": lambda rng: [
        START.date() + dt.timedelta(int(n)) for n in rng.integers(900, size=ROWS)
    ],
    "seen": lambda rng: [
        START + dt.timedelta(minutes=int(n)) for n in rng.integers(9000, size=ROWS)
    ],
    "zoned": lambda rng: [
        (START + dt.timedelta(minutes=int(n))).replace(tzinfo=dt.UTC)
        for n in rng.integers(300, size=ROWS)
    ],
}


def table_of(names, rng):
    """A Polars frame with some gaps, and a score that depends on every column."""
    columns, score = {}, rng.normal(0, 0.1, ROWS)
    for name in names:
        values = COLUMNS[name](rng)
        score += np.unique(list(map(str, values)), return_inverse=True)[1] % 5
        gaps = rng.random(ROWS) < rng.choice([0, 0.1])
        columns[name] = [None if gap else value for value, gap in zip(values, gaps, strict=True)]
    frame = pl.DataFrame(columns)
    if "zoned" in names:  # These hours hold the one that Berlin repeats in autumn.
        frame = frame.with_columns(pl.col("zoned").dt.convert_time_zone("Europe/Berlin"))
    return frame, score


def through_onnx(path, frame):
    session, feed = onnxruntime.InferenceSession(str(path)), {}
    for wanted in session.get_inputs():
        column = frame[wanted.name]
        if wanted.type != "tensor(string)":
            feed[wanted.name] = column.cast(pl.Float64).to_numpy()
        else:
            texts = (
                v.isoformat() if isinstance(v, dt.date) else "" if v is None else str(v)
                for v in column
            )
            feed[wanted.name] = np.array(list(texts), object)
    return session.run(None, feed)[-1]


@settings(max_examples=12, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    st.lists(st.sampled_from(list(COLUMNS)), min_size=3, max_size=8, unique=True),
    st.integers(0, 2**32 - 1),
    st.booleans(),
    st.sampled_from(["polars", "pandas", "csv", "parquet"]),
    st.sampled_from([1, 2, 7, 40, 256, 257, ROWS]),
)
def test_every_way_in_agrees(tmp_path_factory, names, seed, classify, source, size):
    folder, rng = tmp_path_factory.mktemp("ways"), np.random.default_rng(seed)
    frame, score = table_of(names, rng)
    y = np.where(score > np.median(score), "high", "low") if classify else score
    csv, parquet, saved, output = (
        folder / name for name in ("a.csv", "a.parquet", "model", "out.parquet")
    )

    def as_file(rows, path):
        rows.write_csv(path) if path == csv else rows.write_parquet(path)
        return path

    forms = {
        "polars": lambda rows: rows,
        "pandas": lambda rows: rows.to_pandas(),
        "csv": lambda rows: read_table(as_file(rows, csv), every_row=True),
        "parquet": lambda rows: read_table(as_file(rows, parquet), every_row=True),
    }
    kind = ds.MLPClassifier if classify else ds.MLPRegressor
    model = kind((8,), n_networks=2, max_iter=5, random_state=0).fit(forms[source](frame), y)
    model.save(saved)
    model.to_onnx(folder / "model.onnx")
    predict = model.predict_proba if classify else model.predict
    expected = predict(forms[source](frame))
    assert np.ptp(expected) > 1e-2

    def command(rows, path):
        assert main(["predict", str(saved), str(as_file(rows, path)), "-o", str(output)]) == 0
        found = pl.read_parquet(output)
        return found.drop("prediction").to_numpy() if classify else found["prediction"].to_numpy()

    ways = {
        "polars": predict,
        "lazy": lambda rows: predict(rows.lazy()),
        "pandas": lambda rows: predict(rows.to_pandas()),
        "pandas on Arrow": lambda rows: predict(rows.to_pandas(use_pyarrow_extension_array=True)),
        "pandas of objects": lambda rows: predict(pd.DataFrame(rows.to_dicts(), dtype=object)),
        "Arrow": lambda rows: predict(pa.table(rows.to_arrow())),
        "columns reversed": lambda rows: predict(rows.select(reversed(rows.columns))),
        "dict of lists": lambda rows: predict(rows.to_dict(as_series=False)),
        "dicts": lambda rows: predict(rows.to_dicts()),
        "one dict at a time": lambda rows: np.concatenate(
            [predict(row) for row in rows.to_dicts()]
        ),
        "CSV": lambda rows: command(rows, csv),
        "Parquet": lambda rows: command(rows, parquet),
        "ONNX": lambda rows: through_onnx(folder / "model.onnx", rows),
    }
    order = rng.permutation(ROWS)
    for batch in (order[:size], order[-size:]):
        for way, predicted in ways.items():
            found = predicted(frame[batch])
            np.testing.assert_allclose(found, expected[batch], rtol=1e-4, atol=1e-4, err_msg=way)
