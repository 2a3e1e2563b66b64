"""What the trials decide, and members side by side on many threads."""

import threading
import time
from dataclasses import replace
from types import SimpleNamespace

import joblib
import numpy as np
import pytest
from reference import blobs

import downslope as ds
from downslope import storage
from downslope.estimators.ensemble import combining, jobs

rng = np.random.default_rng(0)
NUMBERS = rng.normal(size=(1200, 3))
NOISE = rng.normal(size=1200)
DETAIL = np.sin(4 * NUMBERS[:, 0]) * NUMBERS[:, 1]


@pytest.fixture(scope="module")
def detailed():
    return ds.MLPRegressor(random_state=0).fit(NUMBERS[:800], DETAIL[:800])


def test_where_the_average_does_not_overfit_the_later_networks_are_held_back_less(detailed):
    members = detailed.model_.members
    trial, later = members[0].recipe, members[-1].recipe
    assert later.max_iter > trial.max_iter
    assert later.dropout == 0 < trial.dropout
    assert all(member.best_epoch == member.recipe.max_iter for member in members)
    assert detailed.score(NUMBERS[800:], DETAIL[800:]) > 0.93


@pytest.mark.parametrize("loss", ["squared_error", lambda z, t: 1e4 + (z - t) ** 2])
def test_on_noise_each_network_keeps_an_early_epoch(loss):
    model = ds.MLPRegressor(loss=loss, n_networks=5, random_state=0).fit(NUMBERS[:800], NOISE[:800])
    assert np.median([m.best_epoch / m.recipe.max_iter for m in model.model_.members]) < 0.4
    assert model.score(NUMBERS[800:], NOISE[800:]) > -0.05


def test_the_last_epoch_is_what_a_run_without_early_stopping_ends_on(monkeypatch):
    options = {"hidden_layer_sizes": 32, "max_iter": 30, "n_networks": 2, "random_state": 0}
    rows = {"X": NUMBERS[:200], "y": NOISE[:200], "X_val": NUMBERS[200:], "y_val": NOISE[200:]}
    expected = ds.MLPRegressor(early_stopping=False, **options).fit(**rows).networks_
    monkeypatch.setattr(combining, "_keeps_last", lambda *_, **__: True)
    model = ds.MLPRegressor(**options).fit(**rows)
    assert np.argmin(model.history_.validation_loss) + 1 < model.best_epoch_ == 30
    assert "the last was kept" in model.history_.message
    for found, network in zip(model.networks_, expected, strict=True):
        np.testing.assert_array_equal(found.values, network.values)


@pytest.mark.parametrize(
    ("best_epoch", "harm", "expected"),
    [(3, -0.05, False), (3, -0.2, True), (20, 0.05, True), (20, 0.2, False)],
)
def test_within_a_standard_error_the_trials_own_curves_decide(best_epoch, harm, expected):
    trial = SimpleNamespace(best_epoch=best_epoch, recipe=SimpleNamespace(max_iter=30))
    assert combining._keeps_last([trial], harm + np.tile([-1, 1], 50)) == expected


def test_shares_stay_even_on_few_rows_and_follow_the_losses_on_many():
    def shares(rows):
        errors = np.random.default_rng(0).normal(size=(2, rows)) * [[1], [2]]
        return combining._shares(lambda shares: (shares @ errors) ** 2, 2, rows)

    np.testing.assert_allclose(shares(10), [0.5, 0.5], atol=0.1)
    np.testing.assert_allclose(shares(20_000), [0.8, 0.2], atol=0.05)  # by inverse variance


def test_predictions_explanations_and_files_follow_the_shares(detailed, tmp_path):
    model, rows = detailed.model_, NUMBERS[800:900]
    assert np.ptp(model.shares) > 0.02
    each = [replace(model, members=[member]).predict(rows) for member in model.members]
    expected, why = np.average(each, 0, model.shares), detailed.explain(rows)
    np.testing.assert_allclose(detailed.predict(rows), expected, atol=1e-5)
    np.testing.assert_allclose(why.baseline + why.values.sum(axis=1), expected, atol=1e-4)
    detailed.save(tmp_path / "model")
    members = storage.read_tree(tmp_path / "model")["model"]["members"]
    assert all(member["last_values"] is None for member in members)
    assert ds.load(tmp_path / "model").partial_fit(rows, expected).model_.shares == model.shares


def test_a_checkpoint_keeps_the_trials_last_epochs(monkeypatch, tmp_path):
    def fitted(**options):
        options |= {"hidden_layer_sizes": 32, "max_iter": 20, "n_networks": 5, "random_state": 0}
        return ds.MLPRegressor(**options).fit(NUMBERS[:200], NOISE[:200]).predict(NUMBERS)

    monkeypatch.setattr(combining, "_keeps_last", lambda *_, **__: True)
    expected = fitted(checkpoint=tmp_path / "checkpoint")
    monkeypatch.setattr(jobs, "train", None)  # All must come from the file.
    np.testing.assert_array_equal(fitted(checkpoint=tmp_path / "checkpoint"), expected)


def classify(threads, **options):
    X, y = blobs(1500, 20)
    model = ds.MLPClassifier(max_iter=3, threads=threads, random_state=0, **options).fit(X, y)
    return [model.predict_proba(X), model.explain(X[:10]).values]


def regress(threads):
    model = ds.MLPRegressor(max_iter=4, threads=threads, random_state=0).fit(NUMBERS, DETAIL)
    return [model.predict(NUMBERS), *model.predict_interval(NUMBERS)]


def one_large_network(threads):
    return classify(threads, hidden_layer_sizes=(256, 256), batch_size=512, n_networks=1)


def classify_images(threads):
    images = np.random.default_rng(0).random((300, 16, 16))
    model = ds.ImageClassifier(max_iter=1, threads=threads, random_state=0)
    return [model.fit(images, NOISE[:300] > 0).predict_proba(images)]


@pytest.mark.parametrize("results", [classify, regress, one_large_network, classify_images])
def test_any_number_of_threads_gives_the_same_bits(results, teams):
    alone = results(1)
    for threads in (3, 8, 16):
        np.testing.assert_equal(results(threads), alone)
    assert max(teams) > (3 if results is one_large_network else 1)


@pytest.mark.parametrize(
    ("threads", "networks", "rounds"),
    [
        (16, 1, [[16]]),
        (16, 4, [[4, 4, 4, 4]]),
        (8, 6, [[1, 1, 1, 1, 2, 2]]),
        (3, 4, [[1, 1, 1], [3]]),
    ],
)
def test_members_train_side_by_side_and_share_the_threads(threads, networks, rounds, monkeypatch):
    together, given = threading.Barrier(len(rounds[0])), []

    def train(*arguments, **options):
        given.append(options["threads"])
        if len(given) <= together.parties:
            together.wait(60)  # This fails unless the whole first round is under way at once.
        return ds.train(*arguments, **options)

    monkeypatch.setattr(jobs, "train", train)
    options = {"hidden_layer_sizes": 8, "max_iter": 1, "early_stopping": False}
    ds.MLPRegressor(n_networks=networks, threads=threads, **options).fit(NUMBERS, NOISE)
    assert sorted(given) == sorted(size for sizes in rounds for size in sizes)


def test_with_n_jobs_a_checkpoint_takes_each_network_as_it_finishes(tmp_path, monkeypatch):
    run, path = jobs.MemberJob.run, tmp_path / "checkpoint"

    def fail_once_another_is_saved(job, *arguments, **options):
        if job.member.fold == 1:
            for _ in range(3000):
                if path.exists() and storage.read_tree(path)["snapshots"]:
                    break
                time.sleep(0.01)
            raise OSError("the worker was lost")
        return run(job, *arguments, **options)

    monkeypatch.setattr(jobs.MemberJob, "run", fail_once_another_is_saved)
    model = ds.MLPClassifier(
        max_iter=2, n_networks=2, early_stopping=False, n_jobs=2, checkpoint=path
    )
    with joblib.parallel_config("threading"), pytest.raises(OSError, match="was lost"):
        model.fit(np.eye(20), np.arange(20) % 2)
    assert len(storage.read_tree(path)["snapshots"]) == 1
