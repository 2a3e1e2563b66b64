"""Weights, losses, early stopping, recovery and training on."""

import numpy as np
import pytest
from reference import blobs
from sklearn.metrics import log_loss, roc_auc_score

import downslope as ds

QUICK = {"hidden_layer_sizes": (32,), "n_networks": 1, "max_iter": 30, "random_state": 0}
X, y = blobs(400)
rng = np.random.default_rng(1)
NOISE = rng.normal(size=(2000, 2))


def classifier(**options):
    return ds.MLPClassifier(**QUICK | options)


def regressor(**options):
    return ds.MLPRegressor(**QUICK | options)


def test_class_and_sample_weights_move_the_probabilities():
    labels = np.where(np.arange(2000) % 5, "common", "rare")
    models = [
        classifier(class_weight="balanced").fit(NOISE, labels),
        classifier(class_weight={"rare": 4}).fit(NOISE, labels),
        classifier().fit(NOISE, labels, sample_weight=1 + 3 * (labels == "rare")),
        classifier().fit(NOISE, labels),
    ]
    shares = [model.predict_proba(NOISE)[:, 1].mean() for model in models]
    assert shares == pytest.approx([0.5, 0.5, 0.5, 0.2], abs=0.04)


def pinball(outputs, target):
    return np.maximum(0.9 * (target - outputs), 0.1 * (outputs - target)).sum(axis=1)


@pytest.mark.parametrize(
    ("loss", "summary"),
    [
        ("squared_error", np.mean),
        ("poisson", np.mean),
        (ds.mean_absolute_error, np.median),
        (ds.huber, np.median),
        (ds.huber.with_options(delta=1e9), np.mean),
        (pinball, lambda values: np.quantile(values, 0.9)),
    ],
)
def test_each_loss_finds_its_own_summary_of_a_skewed_target(loss, summary):
    amounts = np.random.default_rng(0).exponential(1000, 2000).round()
    predicted = regressor(loss=loss, early_stopping=False).fit(NOISE, amounts).predict(NOISE)
    assert predicted.mean() == pytest.approx(summary(amounts), rel=0.08)


@pytest.mark.parametrize(
    "options",
    [
        {"loss": "sum_squared_error"},
        {"loss": "sigmoid_cross_entropy"},
        {"loss": ds.kl_divergence},
        {"solver": "sgd", "activation": "logistic"},
        {"gradient": "numerical"},
        {"hidden_layer_sizes": ()},
    ],
)
def test_other_ways_to_classify(options):
    model = classifier(**options).fit(X, y)
    assert model.score(X, y) > 0.93
    np.testing.assert_allclose(model.predict_proba(X).sum(axis=1), 1)


@pytest.mark.parametrize("solver", ["adam", "muon", "rmsprop", "adagrad"])
def test_each_solver_fits_and_trains_on_from_a_file(solver, tmp_path):
    model = classifier(solver=solver).fit(X, y)
    assert (model.history_.state.rule, model.score(X, y) > 0.95) == (solver, True)
    model.save(tmp_path / "model")
    expected = model.partial_fit(X, y).predict_proba(X)
    assert (ds.load(tmp_path / "model").partial_fit(X, y).predict_proba(X) == expected).all()
    online = classifier(solver=solver)
    for _ in range(5):
        online.partial_fit(X, y)
    assert online.score(X, y) > 0.93


def test_the_best_epoch_is_restored():
    noisy = np.where(rng.random(400) < 0.4, y > 0, y == 0)
    held = {"X_val": X[200:], "y_val": noisy[200:]}
    options = {"max_iter": 150, "calibrate": False, "learning_rate_init": 0.02, "dropout": 0}
    model = classifier(**options).fit(X[:200], noisy[:200], **held)
    assert len(model.validation_loss_curve_) == model.n_iter_ == 150 > model.best_epoch_
    found = log_loss(noisy[200:], model.predict_proba(X[200:]))
    assert found == pytest.approx(min(model.validation_loss_curve_), rel=1e-5)

    model = classifier(scoring="roc_auc", n_iter_no_change=5, **options).fit(
        X[:200], noisy[:200], **held
    )
    assert model.n_iter_ == model.best_epoch_ + 5
    found = roc_auc_score(noisy[200:], model.predict_proba(X[200:])[:, 1])
    assert found == pytest.approx(max(model.validation_scores_))


def test_a_callback_stops_the_whole_fit():
    seen = []
    model = classifier(n_networks=4, callback=lambda h: seen.append(h.epochs) or h.epochs == 3).fit(
        X, y
    )
    assert seen == [1, 2, 3]
    assert (model.n_iter_, model.history_.status) == (3, "stopped")


def test_a_blow_up_recovers_by_itself_but_not_at_the_users_rate():
    options = {"solver": "sgd", "activation": "identity", "loss": lambda z, t: 300 * (z - t) ** 2}
    model = regressor(**options).fit(X, X[:, 0])
    assert model.model_.members[0].slowdown > 1
    assert model.score(X, X[:, 0]) > 0.9
    with pytest.raises(ds.DivergedError, match=r"diverged.*learning rate"):
        regressor(learning_rate_init=0.1, **options).fit(X, X[:, 0])


def test_a_second_warm_start_trains_as_long_as_asked():
    model = classifier(warm_start=True, max_iter=3, label_smoothing=0).fit(X, y)
    model.set_params(max_iter=5).fit(X, y)
    assert (model.n_iter_, len(model.loss_curve_)) == (5, 8)
    assert model.loss_curve_[3] < model.loss_curve_[0] / 3
    with pytest.raises(ValueError, match="hidden_layer_sizes cannot change"):
        model.set_params(hidden_layer_sizes=9).fit(X, y)


def test_partial_fit_learns_from_batches_that_lack_classes():
    model = ds.MLPClassifier(random_state=0).partial_fit(X[y < 2], y[y < 2], classes=[0, 1, 2])
    for start in np.arange(100) * 20 % 400:
        model.partial_fit(X[start : start + 20], y[start : start + 20])
    assert model.score(X, y) > 0.95
    before = model.predict_proba(X)
    with pytest.raises(ValueError, match="label 7"):
        model.partial_fit(X[:2], [0, 7])
    assert (model.predict_proba(X) == before).all()


def test_progress_goes_to_standard_error(capsys):
    classifier(verbose=True).fit(X, y)
    printed = capsys.readouterr()
    assert printed.out == ""
    assert "100%" in printed.err


@pytest.mark.parametrize(
    "options",
    [
        {"dropout": 1},
        {"max_iter": 0},
        {"early_stopping": "False"},
        {"activation": "step"},
        {"loss": "hinge"},
        {"n_networks": 10**6},
        {"class_weight": {9: 1}},
    ],
)
def test_bad_parameters_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        classifier(**options).fit(X, y)


def test_bad_validation_rows_are_named():
    with pytest.raises(ValueError, match="label a, which is not among the model's classes"):
        classifier().fit(X, y, X_val=X[:1], y_val=np.array(["a"], object))
    with pytest.raises(ValueError, match="sample_weight_val needs X_val"):
        classifier().fit(X, y, sample_weight_val=np.ones(len(y)))
