"""scikit-learn's own checks, and its tools."""

import pytest
from reference import blobs
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import downslope as ds

REASON = "mini-batches and held-out rows differ when rows are repeated"
EXPECTED = {
    f"check_sample_weight_equivalence_on_{kind}_data": REASON for kind in ("dense", "sparse")
}
SMALL = {"hidden_layer_sizes": 32, "n_networks": 2, "max_iter": 30}


@parametrize_with_checks(
    [ds.MLPClassifier(**SMALL), ds.MLPRegressor(**SMALL)], expected_failed_checks=lambda _: EXPECTED
)
def test_scikit_learn_check(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kind", [ds.MLPClassifier, ds.MLPRegressor])
def test_pipeline_and_grid_search(kind):
    pipeline = make_pipeline(StandardScaler(), kind(**SMALL, random_state=0))
    name = f"{kind.__name__.lower()}__learning_rate_init"
    search = GridSearchCV(pipeline, {name: [1e-7, 0.01]}, cv=2).fit(*blobs())
    assert search.best_params_[name] == 0.01
    assert search.best_score_ > 0.6
