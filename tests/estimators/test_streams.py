"""A stream, in batches of any size and order, learns what `fit` learns from the same rows."""

import warnings

import numpy as np
import pandas as pd
import pytest

import downslope as ds
from downslope.data.outliers import usual_range
from downslope.estimators.ensemble import jobs, streams

QUICK = {"hidden_layer_sizes": (16,), "n_networks": 2, "max_iter": 20, "random_state": 0}
RNG = np.random.default_rng(0)
X = RNG.normal(size=(3000, 4))
AMOUNTS = 100 + 10 * X[:, 0] + RNG.normal(size=3000)


@pytest.fixture(params=[1 << 26, 30_000], ids=["one shard", "several"])
def shards(request, monkeypatch):
    monkeypatch.setattr(streams, "SHARD_BYTES", request.param)


def streamed(model, X, y, size, sample=slice(None, None, 10), weights=None, **options):
    parts = (X, y) if weights is None else (X, y, weights)
    batches = (tuple(part[at : at + size] for part in parts) for at in range(0, len(y), size))
    return model.fit_stream(batches, rows=len(y), sample=(X[sample], y[sample]), **options)


@pytest.mark.parametrize("far_rows", [0, 1, 8, 90])
@pytest.mark.parametrize("size", [50, 3000])
def test_the_same_targets_are_outliers(shards, far_rows, size):
    y = AMOUNTS.copy()
    y[np.random.default_rng(far_rows).choice(3000, far_rows, replace=False)] *= 1000
    with warnings.catch_warnings(record=True, action="always") as caught:
        models = ds.MLPRegressor(**QUICK).fit(X, y), streamed(ds.MLPRegressor(**QUICK), X, y, size)
    kept = y if far_rows > 10 else y[y < 1000]
    for model in models:
        assert model.model_.target.baseline == pytest.approx(kept.mean())
        assert model.model_.target.weight == len(kept)
        assert model.predict(X).mean() == pytest.approx(kept.mean(), rel=0.25)
    assert len(caught) == (2 if len(kept) < len(y) else 0)
    assert far_rows != 1 or str(caught[0].message) == str(caught[1].message)


def test_partial_fit_keeps_far_targets_once_it_has_learned_some():
    y, model = AMOUNTS.copy(), ds.MLPRegressor(**QUICK)
    y[[3, 7, *range(75, 3000, 50)]] *= 1000
    for at in range(0, 3000, 50):
        model.partial_fit(X[at : at + 50], y[at : at + 50])
    assert model.model_.target.baseline == pytest.approx(y.mean())


@pytest.mark.parametrize("seed", range(20))
def test_outliers_do_not_depend_on_how_the_rows_are_dealt(seed):
    rng = np.random.default_rng(seed)
    y = rng.lognormal(size=(4000, 2))
    y[rng.choice(4000, seed, replace=False), seed % 2] += 1e7
    np.testing.assert_array_equal(usual_range(np.split(y, 8)), usual_range([y]))


def test_balanced_weights_count_a_class_that_the_sample_lacks(shards):
    y = np.where(X[:, 0] > 1.9, "rare", np.where(X[:, 1] > 0, "up", "down"))
    model = ds.MLPClassifier(class_weight="balanced", **QUICK)
    streamed(model, X, y, 200, np.flatnonzero(y != "rare")[:300], classes=["down", "rare", "up"])
    assert (model.predict(X[y == "rare"]) == "rare").mean() > 0.9
    shares = np.unique(y, return_counts=True)[1] / len(y)
    np.testing.assert_allclose(model.model_.target.baseline, shares)


def test_a_stream_scores_as_a_fit_in_memory_does(shards):
    frame = pd.DataFrame(X).add_prefix("x").assign(shop=RNG.choice([*"abcdef"], 3000))
    y = np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + (frame.shop == "c") + RNG.normal(0, 0.3, 3000)
    order = np.argsort(y[:2000].to_numpy())  # the worst order for a stream
    rows, targets = frame.iloc[order], y.iloc[order]
    in_memory = ds.MLPRegressor(n_networks=4, random_state=0).fit(rows, targets)
    stream = streamed(ds.MLPRegressor(n_networks=4, random_state=0), rows, targets, 333)
    expected = in_memory.score(frame[2000:], y[2000:])
    assert stream.score(frame[2000:], y[2000:]) == pytest.approx(expected, abs=0.02)
    lower, upper = stream.predict_interval(frame[2000:], 0.8)
    assert 0.72 < np.mean((lower <= y[2000:]) & (y[2000:] <= upper)) < 0.88


@pytest.mark.parametrize("key", ["groups", "time"])
def test_no_network_trains_on_what_it_holds_out(shards, key, monkeypatch):
    rows, runs = np.c_[np.arange(3000), np.arange(3000) // 10, X], []
    weights = (np.arange(3000) % 7 > 0).astype(float)

    def train(network, shards, *arguments, validation, **options):
        parts = [shards.load(at).rows for at in range(len(shards.sizes))]
        used = [
            np.concatenate([p.numbers[p.indices()] for p in of])
            for of in (parts, [validation.rows])
        ]
        runs.append(used)
        return ds.train(network, shards, *arguments, validation=validation, **options)

    monkeypatch.setattr(jobs, "train", train)
    model = ds.MLPRegressor(**QUICK | {"max_iter": 1, "n_networks": 4})
    streamed(model, rows, AMOUNTS, 128, weights=weights, **{key: lambda X: X[:, 1]})
    for training, held in runs:
        assert sorted([*training[:, 0], *held[:, 0]]) == np.flatnonzero(weights).tolist()
        assert not set(training[:, 1]) & set(held[:, 1])
    assert min(len(held) for _, held in runs) > 50
    if key == "time":
        assert max(held[:, 1].max() for _, held in runs) == 299


def test_a_stream_of_one_group_holds_out_nothing(monkeypatch):
    monkeypatch.setattr(streams, "SHARD_BYTES", 10_000)
    model = streamed(ds.MLPRegressor(**QUICK), X, AMOUNTS, 500, groups=lambda X: np.zeros(len(X)))
    assert model.validation_loss_curve_ == []
    assert model.score(X, AMOUNTS) > 0.9
