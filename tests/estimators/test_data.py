"""The data that people really have."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from reference import blobs
from scipy import sparse, special
from sklearn.datasets import load_diabetes, load_digits
from sklearn.linear_model import RidgeCV
from sklearn.metrics import log_loss

import downslope as ds
from downslope.estimators.ensemble import streams

QUICK = {"hidden_layer_sizes": (32,), "n_networks": 2, "max_iter": 30, "random_state": 0}
X, y = blobs(400)


def shop(rows, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "도시": rng.choice(["서울", "東京", "Zürich"], rows),
            "price": np.where(rng.random(rows) < 0.2, np.nan, 1e9 + rng.normal(size=rows)),
            "member": rng.random(rows) < 0.5,
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(700, size=rows), "D"),
            "constant": 7,
            "outliers": rng.standard_cauchy(rows) ** 3,
        }
    )
    signal = 2.0 * (frame["도시"] == "서울") + (frame.price - 1e9).fillna(3) + frame.member
    return frame, (signal + 2 * (frame.day.dt.day_of_week >= 5)).to_numpy()


def test_a_mixed_frame_gives_the_same_model_from_pandas_and_polars():
    (frame, target), (new, truth) = shop(1500), shop(300, 1)
    model = ds.MLPRegressor(random_state=0).fit(frame, target)
    assert model.score(new[new.columns[::-1]], truth) > 0.95
    twin = ds.MLPRegressor(random_state=0).fit(pl.from_pandas(frame), target)
    assert (twin.predict(pl.from_pandas(new)) == model.predict(new)).all()


def test_categories_and_gaps_first_seen_at_prediction():
    frame, target = shop(300)
    model = ds.MLPRegressor(**QUICK).fit(frame, target)
    odd = frame.assign(도시="Lima", constant=np.nan, day=pd.NaT, outliers=1e30)
    assert (abs(model.predict(odd) - target.mean()) < 5 * target.std()).all()


def test_thousands_of_categories():
    rng = np.random.default_rng(0)
    codes, effects = rng.integers(3000, size=24_000), rng.normal(size=3000)
    frame = pd.DataFrame({"shop": [f"s{code}" for code in codes]})
    model = ds.MLPRegressor(n_networks=1, random_state=0).fit(
        frame[:20_000], rng.normal(effects[codes[:20_000]], 0.1)
    )
    assert model.score(frame[20_000:], effects[codes[20_000:]]) > 0.9


def test_wide_sparse_rows():
    words = sparse.random_array((1500, 30_000), density=0.0005, rng=0)
    labels = np.arange(1500) % 2
    matrix = sparse.hstack([1e6 * sparse.csr_array(np.eye(2)[labels]), words]).tocsr()
    model = ds.MLPClassifier(random_state=0).fit(matrix[:1000], labels[:1000])
    assert model.score(matrix[1000:], labels[1000:]) > 0.99


def test_the_defaults_on_bundled_data():
    pixels, digits = load_digits(return_X_y=True)
    model = ds.MLPClassifier(random_state=0).fit(pixels[::2], digits[::2])
    assert model.score(pixels[1::2], digits[1::2]) > 0.955
    table, amounts = load_diabetes(return_X_y=True)
    scores = [
        m.fit(table[::2], amounts[::2]).score(table[1::2], amounts[1::2])
        for m in (ds.MLPRegressor(random_state=0), RidgeCV())
    ]
    assert scores[0] > scores[1] - 0.06


@pytest.mark.parametrize("rows", [2, 10])
def test_very_few_rows_with_text_labels(rows):
    labels = np.array(["no", "yes"] * (rows // 2))
    few = X[:rows] + 5 * (labels == "yes")[:, None]
    assert (ds.MLPClassifier(random_state=0).fit(few, labels).predict(few) == labels).all()


def test_a_class_of_one_row():
    model = ds.MLPClassifier(**QUICK).fit(X, np.r_[y[:-1], 99])
    assert model.classes_.tolist() == [0, 1, 2, 99]
    assert model.predict_proba(X)[:, 3].mean() < 0.02


@pytest.mark.parametrize("scale", [1e-20, 1e20])
def test_several_outputs_on_any_scale(scale):
    targets = np.c_[scale * X[:, 0], 1e12 + X[:, 1], np.full(400, 3.0)]
    predicted = ds.MLPRegressor(**QUICK).fit(X * scale, targets).predict(X * scale)
    assert (abs(predicted - targets).mean(0) <= 0.25 * targets.std(0)).all()


def test_targets_whose_squares_overflow():
    predicted = ds.MLPRegressor(**QUICK).fit(X, 1e200 * X[:, 0]).predict(X)
    assert abs(predicted / 1e200 - X[:, 0]).mean() < 0.25


def test_multi_label():
    labels = X[:, :3] > X[:, :3].mean(0)
    model = ds.MLPClassifier(**QUICK).fit(X, labels)
    assert (model.predict(X) == labels).mean() > 0.93
    assert ((model.predict_proba(X) > 0.5) == model.predict(X)).all()


def test_soft_labels_only_when_asked_for():
    soft = special.softmax(X[:, :3], axis=1)
    model = ds.MLPClassifier(soft_labels=True, **QUICK).fit(X, soft)
    assert abs(model.predict_proba(X) - soft).mean() < 0.03
    with pytest.raises(ValueError, match="soft_labels=True"):
        ds.MLPClassifier().fit(X, soft)


def test_probabilities_are_calibrated():
    rng = np.random.default_rng(0)
    table = rng.normal(size=(8000, 5))
    truth = special.expit(2 * table[:, 0] - table[:, 1])
    labels = rng.random(8000) < truth
    model = ds.MLPClassifier(label_smoothing=0.3, random_state=0).fit(table[:3000], labels[:3000])
    found = log_loss(labels[3000:], model.predict_proba(table[3000:]))
    assert found < log_loss(labels[3000:], truth[3000:]) + 0.015


def test_a_stream_sorted_by_class(monkeypatch):
    monkeypatch.setattr(streams, "SHARD_BYTES", 20_000)
    frame, amounts = shop(3000)
    frame, labels = frame.iloc[np.argsort(amounts)], np.repeat(["low", "mid", "top"], 1000)
    batches = ((frame[i : i + 500], labels[i : i + 500]) for i in range(0, 3000, 500))
    model = ds.MLPClassifier(**QUICK).fit_stream(
        batches, rows=3000, sample=(frame[::7], labels[::7])
    )
    assert (
        model.score(frame, labels)
        > ds.MLPClassifier(**QUICK).fit(frame, labels).score(frame, labels) - 0.04
    )


@pytest.mark.parametrize(
    ("table", "labels", "cause"),
    [
        (X, y[1:], "400 rows, but y has 399"),
        (X, np.zeros(400), "only 1 class"),
        (X, X[:, 0], "MLPRegressor"),
        (X, np.array([None, "a", "b", "a"] * 100), "holds None"),
        (X, [np.nan, "a", "b", "a"] * 100, "holds nan"),
        (X, np.where(y, y, np.nan), "NaN"),
        (np.where(X > 4, np.inf, X), y, "infinite"),
    ],
)
def test_bad_input(table, labels, cause):
    with pytest.raises(ValueError, match=cause):
        ds.MLPClassifier().fit(table, labels)


def test_infinity_at_prediction_is_refused():
    with pytest.raises(ValueError, match=r"infinite value at \[0, 1\]"):
        ds.MLPClassifier(**QUICK).fit(X, y).predict([[np.nan, np.inf, *X[0, 2:]]])
