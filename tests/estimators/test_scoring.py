"""Scorers, and the choice between recipes."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from reference import blobs
from scipy import sparse
from sklearn import metrics
from sklearn.base import is_classifier

import downslope as ds
from downslope.data.tables import read_table

QUICK = {"hidden_layer_sizes": (16,), "n_networks": 2, "max_iter": 4, "random_state": 0}
X, y = blobs(400)
WEIGHTS = np.random.default_rng(0).uniform(0.5, 2, 400)
ALONE = QUICK | {"n_networks": 1, "calibrate": False}


@pytest.mark.parametrize(
    "scoring",
    [
        *("neg_log_loss", "neg_brier_score", "roc_auc_ovr", "roc_auc_ovo", "top_k_accuracy"),
        *("average_precision", "f1_macro", metrics.get_scorer("neg_log_loss")),
    ],
)
def test_a_class_that_the_validation_rows_lack(scoring):
    labels = np.r_[y[:-6], [3] * 4, 4, 4]
    model = ds.MLPClassifier(scoring=scoring, **QUICK).fit(X, labels, sample_weight=WEIGHTS)
    assert np.isfinite(model.validation_scores_).all()


def test_the_log_loss_still_counts_the_chance_given_to_an_absent_class():
    held = {"X_val": X[y < 2], "y_val": y[y < 2], "sample_weight_val": WEIGHTS[y < 2]}
    model = ds.MLPClassifier(scoring="neg_log_loss", **ALONE).fit(X, y, **held)
    np.testing.assert_allclose(
        model.validation_scores_, -np.array(model.validation_loss_curve_), rtol=1e-5
    )


def test_with_one_class_held_out_the_loss_is_the_score():
    model = ds.MLPClassifier(scoring="roc_auc", **QUICK).fit(X, np.arange(400) < 2)
    assert model.validation_scores_ == [-loss for loss in model.validation_loss_curve_]


@pytest.mark.parametrize("name", ["f1", "precision", "recall", "jaccard", "average_precision"])
@pytest.mark.parametrize(("names", "positive"), [(["No", "Yes"], "Yes"), ([1, 2], 1), ([2, 5], 5)])
def test_the_positive_class_of_any_two_labels(name, names, positive):
    labels = np.take(names, X[:, 0] + X[:, 5] * X[:, 6] > 0)
    model = ds.MLPClassifier(scoring=name, **ALONE).fit(X, labels, X_val=X, y_val=labels)
    predicted = model.predict(X) == positive
    if name == "average_precision":
        predicted = model.predict_proba(X)[:, names.index(positive)]
    expected = getattr(metrics, f"{name}_score")(labels == positive, predicted)
    assert max(model.validation_scores_) == pytest.approx(expected)


def test_a_metric_that_takes_no_weights_is_given_none():
    model = ds.MLPRegressor(scoring="neg_max_error", **QUICK).fit(X, 100 * X[:, 0], WEIGHTS)
    assert -1000 < max(model.validation_scores_) < -10


@pytest.mark.parametrize("scoring", ["neg_mean_poisson_deviance", "neg_mean_squared_log_error"])
def test_a_metric_of_positive_amounts_bears_a_negative_prediction(scoring):
    options = QUICK | {"hidden_layer_sizes": (), "max_iter": 30, "scoring": scoring}
    amounts = 100 * X[:, 0].clip(0) ** 2
    assert np.isfinite(ds.MLPRegressor(**options).fit(X, amounts).validation_scores_).all()


COLUMNS = {"number": np.arange(400) + 0.25, "a": X[:, 0], "b": X[:, 1]}
TABLE = np.column_stack([*COLUMNS.values()])


def read_back(rows):
    with tempfile.TemporaryDirectory() as folder:
        pd.DataFrame(COLUMNS).iloc[rows].to_csv(path := Path(folder, "rows.csv"), index=False)
        return read_table(path)


FORMS = {
    "array": (lambda rows: TABLE[rows], lambda X: X[:, 0]),
    "sparse": (lambda rows: sparse.coo_array(TABLE[rows]), lambda X: X.toarray()[:, 0]),
    "pandas": (lambda rows: pd.DataFrame(COLUMNS).iloc[rows], lambda X: X["number"]),
    "polars": (lambda rows: pl.DataFrame(COLUMNS)[rows], lambda X: X["number"]),
    "dict": (lambda rows: {name: c[rows] for name, c in COLUMNS.items()}, lambda X: X["number"]),
    "records": (
        lambda rows: pd.DataFrame(COLUMNS).iloc[rows].to_dict("records"),
        lambda X: [row["number"] for row in X],
    ),
    "table": (read_back, lambda X: X.values["number"]),
    "arrow": (lambda rows: pa.table(COLUMNS).take(rows), lambda X: X["number"]),
}


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("form", FORMS)
def test_a_function_gets_a_fitted_estimator_and_the_users_own_rows(form, stream):
    (table, numbers_in), labels, seen = FORMS[form], np.array(["a", "b", "c"])[y], []

    def scorer(estimator, X, y):
        assert is_classifier(estimator)
        assert (labels[np.asarray(numbers_in(X), int)] == y).all()
        assert 20 < len(y) < 80
        seen.append(estimator.score(X, y))
        return seen[-1]

    model, every = ds.MLPClassifier(scoring=scorer, class_weight={"a": 2}, **ALONE), np.arange(400)
    if stream:
        batches = ((table(rows), labels[rows]) for rows in np.split(every, 4))
        model.fit_stream(batches, rows=400, sample=(table(every), labels))
    else:
        model.fit(table(every), labels, WEIGHTS)
    assert model.validation_scores_ in (seen[:4], seen[4:8])


def test_a_function_that_names_sample_weight_gets_it():
    def scorer(estimator, X, y, sample_weight=None):
        return sample_weight.sum()

    held = {"X_val": X, "y_val": y, "sample_weight_val": WEIGHTS}
    model = ds.MLPClassifier(scoring=scorer, **QUICK).fit(X, y, **held)
    assert model.validation_scores_[0] == pytest.approx(WEIGHTS.sum())


@pytest.mark.parametrize("networks", [1, 3, 5, 17])
@pytest.mark.parametrize("liked", [True, False])
def test_the_scorer_weighs_the_recipes(liked, networks):
    def scorer(model, X, y):
        kinds = [(m.recipe.periodic_sigma > 0) == liked for m in model.model_.members]
        return np.dot(kinds, model.model_.shares)

    model = ds.MLPClassifier(**QUICK | {"n_networks": networks, "scoring": scorer}).fit(X, y)
    assert scorer(model, X, y) > 0.75
    assert len({(member.recipe, member.fold) for member in model.model_.members}) == networks


def test_the_defaults_follow_both_bumps_and_a_smooth_target():
    rng = np.random.default_rng(0)
    table = rng.normal(size=(1500, 12))
    for target in (np.sin(9 * table[:, 0]), table[:, 0] * table[:, 1]):
        model = ds.MLPRegressor(n_networks=4, random_state=0).fit(table[:1000], target[:1000])
        assert model.score(table[1000:], target[1000:]) > 0.9
