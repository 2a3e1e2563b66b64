"""Warm starts, `partial_fit` and streams."""

import numpy as np
import pytest
from reference import blobs
from scipy import sparse

import downslope as ds
from downslope.estimators.running import Moments

QUICK = {"hidden_layer_sizes": (32,), "n_networks": 1, "max_iter": 20, "random_state": 0}
X, y = blobs(400)
COUNTS = np.random.default_rng(0).poisson(18 * np.exp(0.2 * X[:, 0]))
NOISE = np.random.default_rng(1).normal(size=(3000, 2))
RARE = (np.random.default_rng(2).random(3000) < 0.1).astype(int)


def squares(outputs, target):
    return ((outputs - target) ** 2).sum(axis=1)


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize(
    ("kind", "target", "first", "second"),
    [
        (ds.MLPRegressor, COUNTS, "poisson", "squared_error"),
        (ds.MLPRegressor, COUNTS, "squared_error", "poisson"),
        (ds.MLPRegressor, COUNTS, "poisson", squares),
        (ds.MLPRegressor, np.c_[COUNTS, X[:, 0]], "squared_error", "huber"),
        (ds.MLPClassifier, y, "auto", "sigmoid_cross_entropy"),
        (ds.MLPClassifier, y, "auto", "sum_squared_error"),
    ],
)
def test_a_loss_that_reads_the_outputs_otherwise_is_refused(kind, target, first, second, method):
    model = kind(loss=first, warm_start=True, **QUICK).fit(X, target)
    before = model.predict(X)
    with pytest.raises(ValueError, match="loss cannot change"):
        getattr(model.set_params(loss=second), method)(X, target)
    assert (model.predict(X) == before).all()


@pytest.mark.parametrize("second", ["huber", "absolute_error", squares])
def test_a_loss_that_reads_them_alike_trains_on(second):
    model = ds.MLPRegressor(warm_start=True, **QUICK).fit(X, COUNTS)
    assert model.set_params(loss=second).fit(X, COUNTS).score(X, COUNTS) > 0.35


def test_a_warm_start_stopped_by_the_callback_keeps_every_network():
    model = ds.MLPClassifier(warm_start=True, **QUICK | {"n_networks": 3}).fit(X, y)
    assert len(model.set_params(callback=lambda _: True).fit(X, y).networks_) == 3


def one_class_at_a_time():
    for block in np.split(np.arange(3000), 75):
        yield from (rows for label in (0, 1) if len(rows := block[RARE[block] == label]))


@pytest.mark.parametrize("batches", [lambda: np.arange(1500)[:, None], one_class_at_a_time])
@pytest.mark.parametrize(
    ("class_weight", "weights", "share"),
    [
        (None, None, 0.1),
        ({0: 1, 1: 20}, None, 0.69),
        (None, [1, 20], 0.69),
        ("balanced", None, 0.5),
    ],
)
def test_weights_count_across_calls_to_partial_fit(class_weight, weights, share, batches):
    model, shares = ds.MLPClassifier(class_weight=class_weight, **QUICK), []
    for rows in batches():
        model.partial_fit(NOISE[rows], RARE[rows], [0, 1], weights and np.take(weights, RARE[rows]))
        shares.append(model.predict_proba(NOISE[:50])[:, 1].mean())
    # At a steady rate the probabilities jitter, which draws their mean towards a half.
    assert np.mean(shares[len(shares) // 2 :]) == pytest.approx(share, abs=0.1)


def test_rows_of_no_weight_teach_nothing():
    model = ds.MLPClassifier(class_weight={0: 0}, **QUICK).partial_fit(X[:1], [0], classes=[0, 1])
    before = model.partial_fit(X[1:2], [1]).predict_proba(X)
    model.partial_fit(X[:1], [0]).partial_fit(X[:1], [1], sample_weight=[0])
    assert (model.predict_proba(X) == before).all()


@pytest.mark.parametrize("form", [np.array, sparse.csr_array, lambda X: X + 1e5])
def test_scaling_follows_rows_that_come_one_at_a_time(form):
    table, labels = form(NOISE * [1e3, 1e-3]), NOISE.sum(axis=1) > 0
    model = ds.MLPClassifier(random_state=0)
    for row in range(600):
        model.partial_fit(table[row : row + 1], labels[row : row + 1], classes=[False, True])
    assert model.score(table[600:], labels[600:]) > 0.9


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_so_does_the_targets_scaling_also_through_a_file(scale, tmp_path):
    target = np.r_[0, scale * (NOISE[1:, 0] + 3)]
    models = [ds.MLPRegressor(**QUICK).partial_fit(NOISE[:1], target[:1])]
    for row in range(1, 400):
        if row == 5:
            models[0].save(tmp_path / "model")
            models.append(ds.load(tmp_path / "model"))
        for model in models:
            model.partial_fit(NOISE[row : row + 1], target[row : row + 1])
    assert models[0].score(NOISE[400:], target[400:]) > 0.9
    assert (models[0].predict(NOISE) == models[1].predict(NOISE)).all()


def test_a_column_that_is_constant_in_the_first_batch_gets_its_scale_later():
    table = NOISE * [1, 1e-4]
    table[:100, 1] = 0
    model = ds.MLPClassifier(random_state=0)
    for rows in np.split(np.arange(3000), 30):
        model.partial_fit(table[rows], table[rows, 1] > 0, classes=[False, True])
    assert model.score(table, table[:, 1] > 0) > 0.9


@pytest.mark.parametrize("scale", [1e-200, 1, 1e200])
def test_running_moments_match_numpy(scale):
    table = np.where(np.random.default_rng(0).random(X.shape) < 0.3, np.nan, X + 1e4)
    table[:, 0] = 0.1
    moments = Moments.empty(12)
    for part in np.split(scale * table, [1, 2, 5, 100]):
        moments = moments.with_rows(part)
    np.testing.assert_allclose(moments.mean / scale, np.nanmean(table, axis=0))
    np.testing.assert_allclose(moments.deviation[1:] / scale, np.nanstd(table, axis=0)[1:])
    assert moments.deviation[0] == 0


def streamed(weights):
    parts = np.split(np.arange(400), 4)
    batches = [
        (X[r], y[r], *([np.full(100, w)] if w is not None else []))
        for r, w in zip(parts, weights, strict=True)
    ]
    return ds.MLPClassifier(**QUICK).fit_stream(batches, rows=400, sample=(X[::4], y[::4]))


@pytest.mark.parametrize("weights", [[None, 3, None, 0], [3, None, 0.5, None]])
def test_a_streams_unweighted_batches_have_weight_one(weights):
    expected = streamed([1 if weight is None else weight for weight in weights]).predict_proba(X)
    assert (streamed(weights).predict_proba(X) == expected).all()
    assert (streamed([None] * 4).predict_proba(X) != expected).any()


def test_a_streams_weights_move_the_probabilities():
    batches = [(NOISE[RARE == 0], RARE[RARE == 0])]
    batches += [(NOISE[RARE == 1], RARE[RARE == 1], np.full(RARE.sum(), 9))]
    model = ds.MLPClassifier(**QUICK, early_stopping=False)  # Few rare rows would be held out.
    model.fit_stream(batches, rows=3000, sample=(NOISE, RARE))
    expected = 9 * RARE.sum() / (3000 + 8 * RARE.sum())
    assert model.predict_proba(NOISE)[:, 1].mean() == pytest.approx(expected, abs=0.05)


def test_certainty_grows_with_the_rows_that_partial_fit_has_seen():
    model, least = ds.MLPClassifier(random_state=0), []
    for rows in np.split(np.arange(3000), 30):
        model.partial_fit(np.sign(NOISE[rows]), NOISE[rows, 0] > 0)
        least.append(model.predict_proba(1e6 * NOISE).min())
    assert (least >= 2 / (100 * np.arange(1, 31) + 4) * 0.999).all()
    assert least[-1] < 1 / 1000
