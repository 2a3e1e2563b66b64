"""The short ways for one row give what the general ones give, and a quick start has no Numba."""

import copy
import datetime as dt
import json
import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

import downslope as ds
from downslope import layers as L
from downslope.data.columns.frames import frame_columns, only_row
from downslope.data.encoding import Encoder
from downslope.network import stacks
from downslope.network.rows import Features, Rows

TINY = {"max_iter": 3, "batch_size": 32, "random_state": 0, "threads": 1}
ODD = [
    *(
        None,
        np.nan,
        pd.NA,
        pd.NaT,
        True,
        0,
        1,
        1.0,
        -3,
        np.float32(0.1),
        np.int64(2),
        2**70,
        np.inf,
    ),
    *("", "NA", "1", "0.5", "1,5", "50%", "yes", "maybe", "Paris", "PARIS ", "Lyon", "02134"),
    *("2024-02-03", "3/2/2024", dt.date(2024, 2, 3), pd.Timestamp("2024-02-03", tz="UTC")),
    *([1], (1, 2), b"Paris"),
]


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    columns = {
        "size": rng.lognormal(size=200),
        "share": [f"{n}%" for n in rng.integers(100, size=200)],
        "town": rng.choice(["Paris", "Rome", "None"], 200),
        "zip": pd.Categorical([f"{n:05}" for n in rng.integers(3000, size=200)]),
        "lift": rng.random(200) < 0.5,
        "sold": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(400, size=200), "D"),
    }
    return pd.DataFrame(columns)


def outcome(encoder, X):
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            numbers, entries = encoder.transform(X)
        except (TypeError, ValueError) as error:
            return repr(error)
    arrays = [(array.dtype, array.shape, array.tobytes()) for array in (numbers, *entries[:3])]
    return arrays, entries.width, [str(warning.message) for warning in caught]


@pytest.mark.parametrize("percentages", [False, True])
def test_a_dict_is_encoded_as_its_columns_are(frame, percentages):
    frame = frame if percentages else frame.drop(columns="share")
    encoder, usual = Encoder.fit(frame), frame.to_dict("records")
    changed = [usual[0] | {name: value} for name in frame for value in ODD]
    for row in [*usual[:20], *changed, *changed, usual[0] | {"more": 1}, {"size": 1}]:
        assert outcome(encoder, row) == outcome(encoder, (row,)), row
    assert encoder._row_encoder.encode(usual[0]) is not None or percentages


@pytest.mark.parametrize("library", [pd.DataFrame, pl.from_pandas])
def test_a_frame_of_one_row_is_encoded_as_its_columns_are(frame, library):
    frame = frame.drop(columns="share").assign(
        rooms=pd.array([1, 2, None, 4] * 50, "Int64"),
        grade=pd.Categorical([0.1, 2.0] * 100),
        light=frame["size"].astype(np.float32),
        wait=frame.sold - frame.sold[0],
        zoned=frame.sold.dt.tz_localize("Asia/Seoul"),
        month=frame.sold.dt.to_period("M"),
    )
    for columns in (frame.columns, frame.columns[:-1]):
        encoder, rows = Encoder.fit(frame[columns]), [frame[columns][n : n + 1] for n in range(4)]
        first = rows[0]
        rows += [first.assign(**{name: first[other]}) for name in columns for other in columns]
        for row in map(library, [*rows, first.assign(size=1e9), first.assign(town="Lyon")]):
            assert outcome(encoder, row) == outcome(encoder, frame_columns(row)), row
    assert encoder._row_encoder.encode(only_row(library(first))) is not None


@pytest.fixture
def without_engine(monkeypatch):
    monkeypatch.setattr(stacks, "is_numba_loaded", lambda: False)


@pytest.mark.parametrize("activation", ["auto", "relu", "tanh"])
@pytest.mark.parametrize("form", ["frame", "categories", "array", "sparse"])
def test_stacked_networks_agree_with_the_engine(tmp_path, frame, without_engine, form, activation):
    numbers = np.random.default_rng(0).normal(size=(200, 3)).clip(0)
    forms = {"frame": frame, "categories": frame[["town"]], "array": numbers}
    X = forms.get(form, sparse.csr_array(numbers))
    fitted = ds.MLPRegressor(activation=activation, n_networks=5, **TINY).fit(X, frame["size"])
    fitted.save(tmp_path / "model")
    model = ds.load(tmp_path / "model")
    model.save(tmp_path / "again")
    assert model.model_.stacks.mean_logits(model.networks_, model.model_.rows(X[:1])) is not None
    found = [model.predict(X[row : row + 1])[0] for row in range(9)]
    np.testing.assert_allclose(found, fitted.predict(X[:9]), rtol=1e-5)
    np.testing.assert_array_equal(model.predict(X), fitted.predict(X))


@pytest.mark.parametrize("most_copied", [0, 1 << 22])
def test_networks_of_unlike_kinds_are_stacked(monkeypatch, without_engine, most_copied):
    monkeypatch.setattr(stacks, "_MOST_COPIED", most_copied)
    rng, own = np.random.default_rng(0), (4, 7)
    silu, relu = L.Activation("silu"), L.Activation("relu")
    networks = []
    for *layers, picks in [
        (L.PeriodicEmbedding(2, 3, 1, own), L.Scale(2, 4), L.Dense(5), silu, [0, 0]),
        (L.PeriodicEmbedding(5, 1, 1, own), L.Dense(6), silu, []),
        (L.Dense(5), silu, [2]),
        (L.Scale(1, 4), L.Dense(5), relu, L.Dense(3), silu, []),
        ([1],),
        (L.Scale(3, 4), []),
    ]:
        shaping = rng.random((6, 3 + len(picks))) * np.c_[[1, 1, -1, 1, 1, 1]]
        features = Features(np.ones(3), np.array(picks, int), shaping)
        network = ds.Network.from_layers(7 + len(picks), [*layers, L.Dense(2)], features=features)
        network.values = rng.normal(size=len(network.values))
        networks.append(ds.Network.from_tree(network.to_tree()))
    entries = np.array([0, 2]), np.array([1, 3]), np.float32([0.5, 2]), 4
    row = Rows(np.array([[0.7, np.nan, 1.6]]), entries)
    shares = rng.dirichlet(np.ones(len(networks))).tolist()
    expected = np.average([network.logits(row) for network in networks], 0, shares)
    found = stacks.Stacks(networks, shares, 4).mean_logits(networks, row)
    np.testing.assert_allclose(found, expected, rtol=1e-4)


def test_stacks_follow_changes_to_the_networks(tmp_path, frame, without_engine):
    ds.MLPRegressor(n_networks=2, **TINY).fit(frame, frame["size"]).save(tmp_path / "model")
    loaded = ds.load(tmp_path / "model")
    for model in (copy.deepcopy(loaded), loaded):
        before = model.predict(frame[:1])
        model.networks_[0].biases[-1][:] += 1
        edited = model.predict(frame[:1])
        assert edited > before + 0.1
        model.partial_fit(frame, frame["size"])
        np.testing.assert_allclose(model.predict(frame[:1]), model.predict(frame)[:1], rtol=1e-5)


def test_a_few_rows_are_predicted_without_numba(tmp_path, frame):
    X = frame[["size", "town", "lift"]]
    model = ds.MLPClassifier(n_networks=2, **TINY).fit(X, X["size"] > 1)
    model.save(tmp_path / "model")
    X.to_csv(tmp_path / "rows.csv", index=False)
    rows = X[:3].to_dict("records")
    script = f"""
import sys, downslope as ds
from downslope.cli import main
assert main(["predict", "model", "rows.csv", "--output", "result.csv"]) == 0
assert not {{"sklearn", "scipy", "downslope.derivatives"}} & set(sys.modules)
model, rows = ds.load("model"), {rows}
print([*model.predict_proba(rows).tolist(), *model.predict_proba(rows[0]).tolist()])
assert not {{"numba", "llvmlite"}} & set(sys.modules)
"""
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path)
    expected = model.predict_proba(X)
    np.testing.assert_allclose(json.loads(printed), expected[[0, 1, 2, 0]], atol=1e-6)
    np.testing.assert_allclose(
        pd.read_csv(tmp_path / "result.csv").iloc[:, 1:], expected, atol=1e-5
    )
