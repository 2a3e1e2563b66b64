import datetime as dt
import pickle
import subprocess
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse
from sklearn.preprocessing import OneHotEncoder

from downslope.data.encoding import Encoder, features
from downslope.storage import from_tree, to_tree

pytestmark = pytest.mark.filterwarnings("ignore::downslope.data.notes.DataWarning")


def dense(encoded):
    if encoded.indicators is None:
        return encoded.numbers
    indptr, indices, values, width = encoded.indicators
    assert (indptr.dtype, indices.dtype, values.dtype) == (np.int64, np.int32, np.float32)
    hot = sparse.csr_array((values, indices, indptr), (len(indptr) - 1, width))
    return np.hstack([encoded.numbers, hot.toarray()])


def encode(train, test=None):
    return dense(Encoder.fit(train).transform(train if test is None else test))


def mixed(repeats):
    noon = dt.datetime(2020, 3, 1, 12)
    columns = {
        "number": [1.5, None, 3.0, -2.0],
        "whole": [1, 2, None, 4],
        "flag": [True, None, False, True],
        "money": [Decimal("1.25"), Decimal("2.50"), None, Decimal("0.75")],
        "text": ["b", "가", None, "b"],
        "day": [dt.date(2020, 1, 1), None, dt.date(2021, 6, 5), dt.date(1950, 2, 2)],
        "moment": [noon, None, noon + dt.timedelta(hours=2000), noon],
        "zoned": [noon.replace(tzinfo=dt.UTC), None, dt.datetime(2021, 8, 1, tzinfo=dt.UTC), None],
        "wait": [dt.timedelta(seconds=90), None, dt.timedelta(days=1), dt.timedelta(0)],
        "clock": [dt.time(6), dt.time(18, 30), None, dt.time(0)],
        "nothing": [None] * 4,
        "constant": [7] * 4,
    }
    return {name: values * repeats for name, values in columns.items()}


@pytest.mark.parametrize("repeats", [1, 100])
@pytest.mark.parametrize(
    "make",
    [
        pd.DataFrame,
        lambda data: pd.DataFrame(data, dtype=object),
        lambda data: pd.DataFrame(data).convert_dtypes(),
        lambda data: pd.DataFrame(data).astype({"text": pd.CategoricalDtype(["z", "가", "b"])}),
        lambda data: pd.DataFrame(data).astype({"text": "string[python]"}),
        lambda data: pa.table(data).to_pandas(types_mapper=pd.ArrowDtype),
        pa.table,
        pl.LazyFrame,
        lambda data: pl.DataFrame(data).cast({"text": pl.Enum(["z", "가", "b"])}),
        lambda data: pl.DataFrame(data).cast({"text": pl.Categorical}),
        lambda data: pl.DataFrame(data).with_columns(pl.col("zoned").dt.convert_time_zone("Japan")),
        lambda data: [list(row) for row in zip(*data.values(), strict=True)],
    ],
)
def test_every_library_gives_the_same_matrix(make, repeats):
    data = mixed(repeats)
    expected = encode(pl.DataFrame(data))
    np.testing.assert_array_equal(encode(make(data)), expected)
    np.testing.assert_array_equal(encode(pl.DataFrame(data), make(mixed(1))), expected[:4])


def test_kinds_widths_and_saving():
    frame = pl.DataFrame(mixed(1))
    encoder = Encoder.fit(frame)
    assert list(encoder.schema.kinds.values()) == [
        *("number", "number", "boolean", "number", "category", "date", "date"),
        *("date", "duration", "time", "empty", "number"),
    ]
    assert encoder.numbers[4].cycles == ("year", "week")
    encoded = encoder.transform(frame)
    assert encoded.numbers.shape == (4, encoder.number_width)
    assert encoded.numbers.dtype == np.float32 and encoded.numbers.flags.c_contiguous
    assert encoded.indicators.width == encoder.indicator_width == 3
    restored = from_tree(Encoder, to_tree(encoder))
    for copy in (restored, pickle.loads(pickle.dumps(encoder))):
        assert copy.names == list(frame.columns)
        np.testing.assert_array_equal(dense(copy.transform(frame)), dense(encoded))
    assert dense(encoder.transform(frame[:0])).shape == (0, encoder.number_width + 3)


@pytest.mark.parametrize("rows", [999, 1000])
def test_agrees_with_numpy_and_scikit_learn(rows):
    random = np.random.default_rng(0)
    numbers = 1.7e9 + random.normal(size=(rows, 2))
    text = random.choice(list("abcde"), (rows, 2))
    frame = pd.DataFrame({0: numbers[:, 0], "p": text[:, 0], 1: numbers[:, 1], (2, 3): text[:, 1]})
    expected = [numbers - np.median(numbers, 0), OneHotEncoder().fit_transform(text).toarray()]
    np.testing.assert_allclose(encode(frame), np.hstack(expected), atol=1e-6)
    np.testing.assert_array_equal(frame[0], numbers[:, 0])


def test_a_week_later_has_the_same_weekly_phase():
    days = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=400)})
    weekly = encode(days)[:, 3:]
    np.testing.assert_allclose(weekly[7:], weekly[:-7], atol=1e-5)
    assert len(np.unique(weekly.round(3), axis=0)) == 7


def test_rare_unseen_and_missing_categories():
    test = pl.DataFrame({"c": ["a", "once3", "new", None]})
    many = pl.DataFrame({"c": ["a", "a", *(f"once{i}" for i in range(40))]})
    assert encode(many, test)[:, :2].tolist() == [[1, 0], [0, 1], [0, 1], [0, 0]]
    few = pl.DataFrame({"c": ["a", None]})
    assert encode(few, test).tolist() == [[1, 0], [0, 0], [0, 0], [0, 1]]


def test_arrays_pass_through(tmp_path):
    mapped = np.memmap(tmp_path / "m", np.float32, "w+", shape=(3, 2))
    for array in (mapped, np.ones((3, 2), np.uint8), np.full((3, 2), np.inf).T.copy().T):
        encoder = Encoder.fit(array)
        assert encoder.transform(array).numbers is array
        assert (encoder.names, encoder.number_width) == (None, 2)


def test_masked_entries_are_gaps():
    masked = np.ma.array([[1, 2]], mask=[[True, False]])
    np.testing.assert_array_equal(encode(masked), [[np.nan, 2]])


@pytest.mark.parametrize("make", [sparse.csr_matrix, sparse.csc_array, sparse.coo_array])
def test_sparse_and_dense_stand_for_each_other(make):
    array = np.array([[0, 2.0, 0], [0, 0, 0], [1, 0, 3]])
    assert Encoder.fit(make(array)).transform(make(array)).numbers.shape == (3, 0)
    for train, test in [(make(array), make(array)), (make(array), array), (array, make(array))]:
        np.testing.assert_array_equal(encode(train, test), array)


def test_sparse_duplicates_are_summed_on_a_copy():
    matrix = sparse.csr_array(([1.0, 2.0], [1, 1], [0, 2]), (1, 2))
    assert Encoder.fit(matrix).transform(matrix).indicators.values.tolist() == [3]
    assert matrix.data.tolist() == [1, 2]


def test_numbers_among_text():
    assert encode(np.array([[1, "a"], [3, "b"]])).tolist() == [[-1, 1, 0], [1, 0, 1]]
    amounts = [f"{i}.5" for i in range(60)]
    frame = pd.DataFrame(
        {
            "amount": [*amounts, " "],
            "postcode": [f"{i % 20:05}" for i in range(61)],
            "marked": [*range(5, 65), "?"],
            "mixed": [1, "a", 2.0] * 20 + [None],
        }
    )
    encoder = Encoder.fit(frame)
    assert list(encoder.schema.kinds.values()) == ["number", "category", "number", "category"]
    assert encoder.categories[1].categories == ("1", "2", "a")
    with pytest.raises(ValueError, match="row 60 has 'oops' in column 'a', which holds numbers"):
        Encoder.fit(pd.DataFrame({"a": [*amounts, "oops"]}))


def test_columns_match_by_name_and_changed_types_are_coerced():
    train = pl.DataFrame({"n": [1.0, 3.0], "c": ["01", "02"], "d": [dt.date(2020, 1, 1)] * 2})
    test = pd.DataFrame({"extra": [[1]], "d": ["2020-01-02"], "c": [2], "n": ["5"]})
    assert encode(train, test).tolist() == [[3, 86400, 0, 1]]
    gaps = pd.DataFrame({"n": [None], "c": [np.nan], "d": [np.nan]})
    np.testing.assert_array_equal(encode(train, gaps), [[np.nan, np.nan, 0, 0]])


@pytest.mark.parametrize(
    ("train", "test", "message"),
    [
        ({"a": [1.0, np.inf]}, None, "row 1 has 'inf' in column 'a'"),
        ({"a": [1.0]}, {"a": [-1e300]}, "too large for float32"),
        ({"a": [1], "b": [2]}, {"b": [2]}, "are missing: 'a'"),
        ({"a": [1]}, {"a": ["one"]}, "'one' in column 'a', which holds numbers"),
        ({"a": ["x"]}, {"a": [1.0]}, "held categories such as 'x'"),
        ({"a": ["001", "01"]}, {"a": [1]}, "could be any of"),
        ({"a": [1]}, {"a": pd.to_datetime(["2020-01-01"])}, "'2020-01-01 00:00:00' in column 'a'"),
        ({"a": [[1], [2]]}, None, "'a' holds list values"),
        ({"a": []}, None, "X is empty"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), None, "duplicate columns named 'a'"),
        (np.ones(3), None, "must be 2-D"),
        (np.ones((2, 2), complex), None, "Complex"),
        (np.ones((2, 2)), np.ones((2, 3)), "X has 3 features"),
        ([[1, 2], [3]], None, "same length"),
        (np.empty((1, 100_001), object), None, "the limit is 100,000"),
        (sparse.csr_array([[0, 0], [0, np.nan]]), None, r"NaN at \[1, 1\]"),
        (sparse.csr_array(([1.0], [9], [0, 1]), (1, 2)), None, "broken sparse matrix"),
    ],
)
def test_bad_input_names_its_cause(train, test, message):
    train, test = (pd.DataFrame(X) if isinstance(X, dict) else X for X in (train, test))
    with pytest.raises((ValueError, TypeError), match=message):
        encode(train, test)


def test_limit_on_categories(monkeypatch):
    monkeypatch.setattr(features, "MAX_CATEGORIES", 2)
    with pytest.raises(ValueError, match="'c' has 3 repeated categories; the limit is 2"):
        Encoder.fit(pl.DataFrame({"c": list("abcabc")}))


def test_needs_no_heavy_library_and_no_pyarrow():
    script = """
import sys
from downslope.data.encoding import Encoder
Encoder.fit([[1, "a"]]).transform([[2, "b"]])
assert not {"polars", "pandas", "scipy", "sklearn"} & set(sys.modules)
sys.modules["pyarrow"] = None
import pandas
frame = pandas.DataFrame({"c": ["a", None, "b"] * 200})
assert Encoder.fit(frame).transform(frame).indicators.indices[:3].tolist() == [0, 2, 1]
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_categories_as_another_reader_would_give_them():
    encoder = Encoder.fit(pd.DataFrame({"job": ["clerk", None], "garage": ["None", "Attached"]}))
    clean = encoder.transform(pd.DataFrame({"job": ["clerk", None], "garage": ["None", "None"]}))
    raw = encoder.transform(pd.DataFrame({"job": [" clerk", " ?"], "garage": ["None ", "None"]}))
    assert raw.indicators.indices.tolist() == clean.indicators.indices.tolist() == [0, 3, 1, 3]
