import numpy as np
import pytest
from sklearn import metrics

from downslope.data.targets import Target
from downslope.evaluation.scores.assessment import Assessment
from downslope.evaluation.scores.metrics import Scorecard, interval_metrics
from downslope.evaluation.scores.thresholds import positive_class


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def verdict_of(values, y, labels=()):
    if labels:
        values = np.c_[1 - values, values]
    card = Scorecard(values, y, labels, 1 if labels else None)
    target = Target.of_labels("y", labels) if labels else Target("y")
    return Assessment(card, target.having_seen(y).baseline).verdict


def test_metrics_agree_with_scikit_learn(rng):
    y, guess = rng.normal(size=(2, 200))
    assert Scorecard(guess, y).metrics == pytest.approx(
        {
            "rmse": metrics.root_mean_squared_error(y, guess),
            "r2": metrics.r2_score(y, guess),
            "mae": metrics.mean_absolute_error(y, guess),
            "median_absolute_error": metrics.median_absolute_error(y, guess),
            "bias": guess.mean() - y.mean(),
        }
    )
    chance = rng.random(200)
    y = (rng.random(200) < chance).astype(int)
    found = Scorecard(np.c_[1 - chance, chance], y, ["a", "b"], 0, threshold=0.3).metrics
    flagged = 1 - chance >= 0.3
    assert found["precision"] == metrics.precision_score(y == 0, flagged)
    assert found["recall"] == metrics.recall_score(y == 0, flagged)
    assert found["average_precision"] == metrics.average_precision_score(y == 0, 1 - chance)


def test_a_rare_class_is_judged_on_its_ranking(rng):
    y = (rng.random(4000) < 0.015).astype(int)
    overconfident = 1 / (1 + np.exp(12 - 3 * rng.normal(1.2 * y)))
    useful = verdict_of(overconfident, y, ["ok", "fraud"])
    assert useful.standing == "better"
    assert f"AUC {metrics.roc_auc_score(y, overconfident):.2f}" in useful.text
    assert "order only" in useful.text
    assert verdict_of(rng.random(4000) / 30, y, ["ok", "fraud"]).standing == "unclear"
    assert verdict_of(1 - overconfident, y, ["ok", "fraud"]).standing == "worse"


def test_the_verdict_tells_better_from_worse(rng):
    y, noise = rng.normal(size=(2, 300))
    standings = [verdict_of(guess, y).standing for guess in (y + noise / 2, noise / 50, noise)]
    assert standings == ["better", "unclear", "worse"]
    assert "worse than guessing" in verdict_of(rng.random(300), (y > 0) * 1, ["a", "b"]).text
    assert "cannot be judged" in verdict_of(rng.random(300), np.zeros(300, int), ["a", "b"]).text


def test_the_error_of_a_skewed_target_is_not_its_rmse(rng):
    y = rng.lognormal(0, 2, 1000)
    text = verdict_of(y * 0.7, y).text
    assert f"by {0.3 * y.mean():.4g} on average" in text
    assert f"under {0.3 * np.median(y):.4g}" in text


@pytest.mark.parametrize(
    ("labels", "shares", "positive"),
    [
        (["0", "1"], [0.05, 0.95], 1),
        (["+1", "-1"], [0.9, 0.1], 0),
        (["fraud", "ok"], [0.02, 0.98], 0),
        (["cat", "dog"], [0.45, 0.55], 1),
        (["a", "b", "c"], [0.1, 0.1, 0.8], None),
    ],
)
def test_the_positive_class(labels, shares, positive):
    target = Target.of_labels("y", labels).having_seen(np.arange(len(labels)), np.array(shares))
    assert positive_class(target, None, None) == positive
    assert positive_class(target, labels[-1].upper(), 0.5) == len(labels) - 1


@pytest.mark.parametrize(("far", "are_missed"), [(0, True), (1, True), (8, True), (8, False)])
def test_far_targets_are_named_only_if_they_decide_the_score(rng, far, are_missed):
    usual = rng.normal(100, 10, 200)
    y = np.where(np.arange(200) < far, 1000 * usual, usual)
    card = Scorecard((usual if are_missed else y) + rng.normal(size=200), y)
    assert card.deciding_rows().tolist() == list(range(far * are_missed))


def test_the_interval_score():
    found = interval_metrics(np.array([0.0, 3.0]), (np.full(2, -1.0), np.ones(2)), 0.8)
    assert found == pytest.approx({"coverage": 0.8, "covered": 0.5, "width": 2, "score": 12})
