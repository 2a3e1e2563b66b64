"""The defaults on ordinary hard data: text, codes, rare events and outlier targets."""

import warnings

import numpy as np
import pandas as pd
import pytest

import downslope as ds
from downslope.data.outliers import usual_range
from downslope.estimators.defaults.scaling import ColumnSample, with_steps
from downslope.estimators.defaults.thresholds import find_steps
from downslope.layers import Activation
from downslope.network.rows import Rows
from downslope.network.training.datasets import Dataset

QUICK = {"n_networks": 1, "random_state": 0}
NUMBERS = np.random.default_rng(0).normal(size=(1200, 3))
NEAR_100 = 100 + 10 * NUMBERS[:, 0] + np.random.default_rng(1).normal(size=1200)


@pytest.mark.parametrize(
    ("words", "gap"),
    [
        ("lovely awful the film was a plot and cast of this story really quite", " "),
        ("최고예요 별로예요 영화 배우 정말 오늘 이야기 그냥 음악 장면 너무 감독", " "),
        ("最高 退屈 映画 俳優 とても 今日 物語 です 音楽 場面 本当に 監督", ""),
    ],
)
def test_sentences_are_learned_from_their_words(words, gap, tmp_path):
    rng, words = np.random.default_rng(0), words.split()
    labels = rng.integers(2, size=600)
    sentences = [gap.join(rng.permutation([words[y], *rng.choice(words[2:], 6)])) for y in labels]
    frame = pd.DataFrame({"review": sentences})
    frame.loc[::50, "review"] = None
    with warnings.catch_warnings(action="error"):  # New sentences are nothing to warn of.
        model = ds.MLPClassifier(**QUICK).fit(frame[:400], labels[:400])
        assert model.score(frame[400:], labels[400:]) > 0.95
    model.save(tmp_path / "m")
    np.testing.assert_array_equal(
        ds.load(tmp_path / "m").predict_proba(frame), model.predict_proba(frame)
    )


def test_names_that_say_nothing_do_little_harm():
    rng = np.random.default_rng(0)
    syllables = [a + b for a in "bdklmnrst" for b in "aeiou"]
    names = [" ".join(map("".join, rng.choice(syllables, (2, 3)))) for _ in NUMBERS]
    frame = pd.DataFrame(NUMBERS).add_prefix("x").assign(name=names)
    model = ds.MLPRegressor(n_networks=2, random_state=0).fit(frame[:1000], NEAR_100[:1000])
    assert model.score(frame[1000:], NEAR_100[1000:]) > 0.97


@pytest.mark.parametrize("form", [lambda z: z.astype("category"), lambda z: z.map("Z{:05}".format)])
def test_new_postcodes_are_placed_by_their_prefixes(form):
    codes = pd.Series(np.random.default_rng(0).integers(1000, 100_000, 1500))
    frame, regions = pd.DataFrame({"zip": form(codes)}), codes // 5000 % 4
    model = ds.MLPClassifier(**QUICK).fit(frame[:1200], regions[:1200])
    assert model.score(frame[1200:], regions[1200:]) > 0.95


def test_rare_events_get_no_chance_that_the_rows_cannot_support():
    rng = np.random.default_rng(0)
    prices, ranks = rng.lognormal(5, 1, 300).round(2), 1 / np.arange(1, 301)
    chances = 0.004 + 0.1 * rng.random(300) ** 8
    items = rng.choice(300, 15_000, p=ranks / ranks.sum())
    model = ds.MLPClassifier(**QUICK).fit(prices[items, None], rng.random(15_000) < chances[items])
    found = model.predict_proba(prices[:, None])
    assert found.min() > 1e-4
    np.testing.assert_allclose(found.sum(axis=1), 1)


def test_certainty_grows_with_the_rows():
    def least(rows):
        X = np.sign(NUMBERS[:rows, :1]) + 0.01 * NUMBERS[:rows, 1:]
        return ds.MLPClassifier(**QUICK).fit(X, X[:, 0] > 0).predict_proba(1e6 * X).min()

    assert 1 / 1200 < least(1200) < 1 / 100 < least(100)


@pytest.mark.parametrize("outlier", [999999, -1e300])
def test_an_outlier_is_named_and_the_rest_are_fitted(outlier):
    y = NEAR_100[:1000].copy()
    y[17] = outlier
    with pytest.warns(ds.DataWarning, match="far from all the others.*: row 17$"):
        model = ds.MLPRegressor(**QUICK).fit(NUMBERS[:1000], y)
    assert model.score(NUMBERS[1000:], NEAR_100[1000:]) > 0.97
    assert y[17] == outlier


@pytest.mark.parametrize("outlier", [[1000], [5e4, -7e5, 1e9], [9999] * 40])
def test_several_outliers_and_codes_for_gaps_are_found(outlier):
    y = np.r_[outlier, NEAR_100]
    assert usual_range([y]).ravel().tolist() == [NEAR_100.min(), NEAR_100.max()]


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng: rng.lognormal(0, 2.5, 1000),
        lambda rng: rng.pareto(1.1, 1000),
        lambda rng: rng.standard_cauchy(200),
        lambda rng: rng.poisson(0.2, 1000),
        lambda rng: rng.lognormal(8, 1, 1000) * (rng.random(1000) < 0.005),
        lambda rng: rng.normal(100, 10, 1000) * np.where(rng.random(1000) < 0.03, 1000, 1),
    ],
)
def test_heavy_tails_and_rare_large_amounts_are_kept(draw):
    rng = np.random.default_rng(0)
    for y in (draw(rng) for _ in range(100)):
        assert usual_range([y]).ravel().tolist() == [y.min(), y.max()]


def test_effort_scales_the_work_and_is_reproducible():
    def fitted(effort, threads=None):
        model = ds.MLPRegressor(effort=effort, threads=threads, random_state=0)
        return model.fit(NUMBERS[:150], NEAR_100[:150])

    low, usual, high = (fitted(effort) for effort in (0.02, 1, 3))
    epochs = [sum(m.recipe.max_iter for m in fit.model_.members) for fit in (low, usual, high)]
    assert 5 * epochs[0] < epochs[1] < epochs[2] / 2
    assert len({member.recipe for member in high.model_.members}) > 1
    np.testing.assert_array_equal(high.predict(NUMBERS), fitted(3, threads=1).predict(NUMBERS))


@pytest.mark.parametrize("effort", [0, -1, 1e9, float("nan"), "high"])
def test_a_bad_effort_is_refused(effort):
    with pytest.raises((TypeError, ValueError), match="effort"):
        ds.MLPRegressor(effort=effort).fit(NUMBERS, NEAR_100)


@pytest.mark.parametrize("unit", [1e-12, 1, 1e12])
def test_a_step_is_put_exactly_at_a_rare_threshold(unit):
    x, y = unit * NUMBERS, (NUMBERS[:, 1] > 2.2).astype(int)
    x[::7, 2] = np.nan
    [step] = steps = find_steps(Dataset(Rows(x), y, None), True, 0)
    assert step.tolist() == [1, x[y == 0, 1].max(), x[y == 1, 1].min()]
    features = with_steps(ColumnSample.of(x, np.random.default_rng(0)).features(0), steps)
    identity = [Activation("identity")]
    network = ds.Network.from_layers(5, identity, features=features, dtype="float64")
    np.testing.assert_allclose(network(x)[:, -1], 2 * y, atol=1e-6)


def test_no_bin_or_step_lies_between_values_that_only_rounding_tells_apart():
    hours = np.random.default_rng(0).integers(24, size=2000)
    cosines = np.cos(np.float32(2 * np.pi / 24) * hours.astype(np.float32))[:, None]
    assert len(np.unique(cosines)) > 13
    features = ColumnSample.of(cosines, np.random.default_rng(0)).features(bins=48)
    assert len(features.picks) == 12
    steps = find_steps(Dataset(Rows(cosines), 1.0 * hours, None), False, 0)
    assert np.diff(steps[:, 1:]).min() > 0.03


@pytest.mark.parametrize(
    "values", [np.geomspace(1e-20, 1, 30), [-1e9, 0, 1, 1e9], [0, 1e-9, 1], 1.7e9 + np.arange(9)]
)
def test_values_that_are_close_by_nature_keep_their_bins(values):
    sample = ColumnSample.of(np.array(values)[:, None], np.random.default_rng(0))
    assert len(sample.features(bins=48).picks) == len(values) - 1
