"""What a model keeps of its target."""

import numpy as np
import pytest

import downslope as ds
from downslope.data.tables import read_table
from downslope.data.targets import Target, TargetValues

QUICK = {"hidden_layer_sizes": (4,), "n_networks": 1, "max_iter": 1, "random_state": 0}
X = np.random.default_rng(0).normal(size=(100, 2))


@pytest.mark.parametrize(
    ("rare", "common", "positive"),
    [("fraud", "ok", "fraud"), ("spam", "ham", "spam"), ("no", "yes", "yes"), (0, 1, 1)],
)
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_the_positive_class_is_saved(tmp_path, rare, common, positive, method):
    model = getattr(ds.MLPClassifier(**QUICK), method)(X, [rare] * 5 + [common] * 95)
    model.save(tmp_path / "model")
    target = ds.load(tmp_path / "model").model_.target
    assert target.classes[target.positive] == positive
    assert sorted(target.baseline) == pytest.approx([0.05, 0.95])


def test_the_baseline_counts_every_call_by_its_weight():
    y, weights = 5 + X[:, 0], np.arange(100.0)
    model = ds.MLPRegressor(**QUICK).fit(X[:60], y[:60], weights[:60])
    model.partial_fit(X[60:], y[60:], weights[60:])
    assert model.model_.target.baseline == pytest.approx(np.average(y, weights=weights))


def test_a_model_from_a_table_takes_labels_as_values_or_as_they_were_spelled():
    table = read_table({"x": X[:, 0], "y": ["+1", "-1"] * 50}, target="y")
    target = Target.learn(table.column())
    model = ds.MLPClassifier(**QUICK).fit(
        table, TargetValues(target, target.encode(table.column()))
    )
    assert (model.classes_.tolist(), model.model_.target.labels) == ([-1, 1], ["-1", "+1"])
    model.partial_fit(table, ["+1"] * 100).partial_fit(table, [1] * 100)
    assert model.model_.target.baseline == pytest.approx([1 / 6, 5 / 6])


def test_two_labels_are_never_taken_for_one_class():
    target = Target.of_labels("genes", ["AaBb", "ccdd"])
    assert target.indices(["CCDD", "AaBb"]) == [1, 0]
    with pytest.raises(ds.InputError, match="both 'AABB' and 'AaBb'"):
        target.indices(["AABB", "AaBb"])
    with pytest.raises(ds.InputError, match="the label AABB"):
        ds.MLPClassifier(**QUICK).fit(X, ["AaBb", "ccdd"] * 50).partial_fit(X, ["AABB"] * 100)
