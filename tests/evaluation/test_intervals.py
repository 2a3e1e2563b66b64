import gc
import weakref
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import downslope as ds
from downslope.evaluation.intervals import HeldOutErrors, Intervals
from downslope.evaluation.splitting.folds import SplitKeys
from downslope.network.rows import Rows

QUICK = {"hidden_layer_sizes": 16, "max_iter": 15, "n_networks": 4, "random_state": 0, "threads": 1}


def sample(rows, seed):
    """The spread grows with the second column, and the noise leans upwards."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (rows, 3))
    return X, 3 * X[:, 0] + np.exp(X[:, 1]) * (rng.exponential(size=rows) - 1)


def covered(bounds, y):
    return np.mean((bounds[0] <= y) & (y <= bounds[1]), axis=0)


@pytest.fixture(scope="module")
def model():
    return ds.MLPRegressor(**QUICK).fit(*sample(6000, 0))


@pytest.mark.parametrize("coverage", [0.3, 0.8, 0.95, 0.99])
def test_coverage(model, coverage):
    X, y = sample(20_000, 1)
    assert covered(model.predict_interval(X, coverage), y) == pytest.approx(coverage, abs=0.025)


def test_bounds_follow_the_spread_and_lean(model):
    X, y = sample(20_000, 1)
    (lower, upper), predicted = model.predict_interval(X), model.predict(X)
    calm, wild = X[:, 1] < -0.5, X[:, 1] > 0.5
    assert (upper - lower)[wild].mean() > 3 * (upper - lower)[calm].mean()
    # One fit's coverage in a part of the rows is off by 5 points or so, so take three.
    others = [ds.MLPRegressor(**QUICK | {"random_state": s}).fit(*sample(6000, s)) for s in (1, 2)]
    for rows in (calm, wild):
        shares = [covered(fit.predict_interval(X[rows]), y[rows]) for fit in (model, *others)]
        assert np.mean(shares) == pytest.approx(0.9, abs=0.07)
    assert (upper - predicted).mean() > 1.5 * (predicted - lower).mean()


def test_disagreement_on_calm_rows_does_not_narrow_the_others():
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (8000, 1))
    wild, zeros = X > 0, np.zeros_like(X)
    noise, disagreement = np.where(wild, rng.normal(size=X.shape), 0), np.full_like(X, 0.02)
    actual = noise + rng.normal(0, disagreement)
    held = HeldOutErrors(Rows(X), zeros, actual, np.ones(len(X)), disagreement)
    bounds = Intervals.learn(held, SplitKeys(), 1, 0).bounds(Rows(X), zeros, 0.9, 1)
    assert covered([b[wild] for b in bounds], actual[wild]) == pytest.approx(0.9, abs=0.03)


def test_bounds_never_cross_even_far_away(model):
    X = np.random.default_rng(0).standard_cauchy((500, 3)) * 100
    with pytest.warns(ds.DataWarning):
        lowers, uppers = zip(
            *(model.predict_interval(X, c) for c in (0.01, 0.5, 0.9, 0.999, 0.999999)), strict=True
        )
    assert (np.diff([*lowers[::-1], *uppers], axis=0) >= 0).all()
    assert np.isfinite([lowers, uppers]).all()


def test_they_are_saved(model, tmp_path):
    model.save(tmp_path / "m")
    X = sample(10, 1)[0]
    loaded = ds.load(tmp_path / "m")
    np.testing.assert_array_equal(loaded.predict_interval(X), model.predict_interval(X))


@pytest.mark.parametrize("way", ["sparse", "stream", "X_val", "outputs", "few rows", "ties"])
def test_every_way_of_fitting(way):
    (X, y), (X_test, y_test) = sample(200 if way == "few rows" else 3000, 0), sample(3000, 1)
    model = ds.MLPRegressor(**QUICK)
    if way == "sparse":
        model.fit(sparse.csr_array(X), y)
    elif way == "stream":
        model.fit_stream([(X, y)], rows=len(y), sample=(X, y))
    elif way == "X_val":
        model.fit(X[:2000], y[:2000], X_val=X[2000:], y_val=y[2000:])
    elif way == "outputs":
        y, y_test = (np.c_[part, -1000 * part] for part in (y, y_test))
        model.fit(X, y)
    elif way == "ties":
        model.fit(X, y, groups=np.arange(3000) % 3, time=np.arange(3000))
    else:
        model.fit(X, y)
    assert covered(model.predict_interval(X_test, 0.8), y_test) == pytest.approx(0.8, abs=0.08)


def test_counts_get_no_negative_bound():
    X = sample(2000, 0)[0]
    y = np.random.default_rng(0).poisson(np.exp(2 * X[:, 0]))
    assert ds.MLPRegressor(**QUICK).fit(X, y).predict_interval(X, 0.99)[0].min() == 0


def later_coverage(seed):
    rng, day = np.random.default_rng(seed), np.arange(600).repeat(8)
    X = pd.DataFrame({"date": pd.Timestamp("2020") + pd.to_timedelta(day, "D")})
    X["x"] = rng.normal(size=len(day))
    y = X.x.to_numpy() + rng.normal(size=150)[day // 4] + rng.normal(0, 0.3, len(day))
    model = ds.MLPRegressor(**QUICK).fit(X[:3200], y[:3200])
    return covered(model.predict_interval(X[3200:], 0.8), y[3200:])


def test_later_rows_are_covered():
    """One series has few independent errors ahead of it, so take the mean of several."""
    assert np.mean([later_coverage(seed) for seed in range(8)]) == pytest.approx(0.8, abs=0.1)


def test_bounds_on_a_random_walk_widen_with_the_horizon(tmp_path):
    X, shares, growths = pd.DataFrame({"date": pd.date_range("2020", periods=1500)}), [], []
    for seed in range(8):
        y = np.random.default_rng(seed).normal(size=1500).cumsum() + 1000
        model = ds.MLPRegressor(effort=0.3, random_state=0, threads=1)
        model.fit(X[:1200], y[:1200]).save(tmp_path / "m")
        lower, upper = ds.load(tmp_path / "m").predict_interval(X[1200:], 0.8)
        shares.append(covered((lower, upper), y[1200:]))
        growths.append((upper - lower)[-1] / (upper - lower)[0])
    assert np.mean(shares) > 0.6
    assert np.median(growths) > 1.5


@pytest.mark.filterwarnings("ignore::downslope.DataWarning")
@pytest.mark.parametrize(("target", "weight"), [(1e6, 1), (30, 0)])
def test_validation_rows_that_do_not_count_set_no_bounds(target, weight):
    (X, y), (X_val, y_val), weights = sample(300, 0), sample(201, 1), np.ones(201)
    y_val[0], weights[0] = target, weight
    found, expected = (
        ds.MLPRegressor(**QUICK)
        .fit(X, y, X_val=X_val[n:], y_val=y_val[n:], sample_weight_val=weights[n:])
        .predict_interval(X, 0.99)
        for n in (0, 1)
    )
    np.testing.assert_allclose(found, expected, atol=0.01)


def test_refusals(model):
    X, y = sample(100, 0)
    for coverage in (0, 1, 90, "0.9", np.nan):
        with pytest.raises(ValueError, match="between 0 and 1"):
            model.predict_interval(X, coverage)
    trained_on = ds.MLPRegressor(**QUICK).fit(X, y).partial_fit(X, y)
    old = ds.load(Path(__file__).parents[1] / "estimators/format_1/counts.downslope")
    none_held = ds.MLPRegressor(**QUICK, early_stopping=False).fit(X, y)
    one_held = ds.MLPRegressor(**QUICK).fit(X, y, X_val=X[:1], y_val=y[:1])
    for without in (trained_on, old, none_held, one_held):
        with pytest.raises(ValueError, match="has no intervals"):
            without.predict_interval(X)


def test_a_model_that_gave_intervals_can_be_freed():
    X = np.random.default_rng(0).normal(size=(100, 2))
    model = ds.MLPRegressor(max_iter=1, n_networks=1, random_state=0).fit(X, X[:, 0])
    model.predict_interval(X, 0.5)
    intervals = weakref.ref(model.model_.intervals)
    del model
    gc.collect()
    assert intervals() is None
