"""Threads, forks, joblib and a Dask cluster: all give the bits of a lone run."""

import multiprocessing
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
import threadpoolctl
from reference import blobs
from scipy import optimize, sparse
from sklearn.model_selection import GridSearchCV, cross_val_score

import downslope as ds
from downslope._compiled import threads as thread_pool
from downslope._compiled.threads import thread_count
from downslope.engine import pace

X, y = blobs(2000, 60)
QUICK = {"hidden_layer_sizes": 16, "n_networks": 2, "max_iter": 3, "random_state": 0}


def run(threads=2, X=X, **options):
    network = ds.Network([60, 130, 70, 3], "silu", random_state=0)
    history = ds.train(
        network, X, y, batch_size=150, epochs=2, threads=threads, random_state=0, **options
    )
    return np.r_[network.parameters, history.loss, network(X, threads=threads).ravel()]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"dropout": 0.2},
        {"X": sparse.csr_array(X)},
        {"loss": lambda z, t: ((z - t) ** 2).sum(1)},
    ],
)
def test_any_number_of_threads_gives_the_same_bits(options, teams):
    alone = run(1, **options)
    assert not teams
    for threads in (2, 3):
        assert (run(threads, **options) == alone).all()
    assert set(teams) == {2, 3}


@pytest.mark.parametrize("team_seconds", [0.5, 2.0])
def test_the_pace_settles_on_the_faster_and_notices_a_change(team_seconds):
    chooser = pace.Pace(1_000_000, has_team=True)
    for seconds in (team_seconds, 1 / team_seconds):
        steps = {True: 0, False: 0}
        for _ in range(400):
            team, count = chooser.team, chooser.steps
            steps[team] += count
            chooser.report(team, count, count * (seconds if team else 1))
        assert steps[seconds < 1] > 10 * steps[seconds > 1]


def test_one_hiccup_does_not_cost_the_team_its_place():
    chooser, steps = pace.Pace(1_000_000, has_team=True), {True: 0, False: 0}
    for call in range(30):
        team, count = chooser.team, chooser.steps
        steps[team] += count
        chooser.report(team, count, count * (5 if call in (0, 12) else 0.5 if team else 1))
    assert steps[True] > 8 * steps[False]


def test_a_helper_that_is_slow_to_wake_still_gets_its_chance():
    chooser, steps = pace.Pace(10_000_000, has_team=True), {True: 0, False: 0}
    for call in range(100):
        team, count = chooser.team, chooser.steps
        steps[team] += count
        is_helped = team and call > 3  # Until then another program has the second core.
        awake = max(0, count - 10) if is_helped else 0
        chooser.report(team, count, awake * 0.5 + (count - awake) * (1.2 if team else 1))
    assert steps[True] > 8 * steps[False]


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="needs Linux")
def test_a_helper_that_leaves_its_callers_core_may_still_use_all(monkeypatch):
    monkeypatch.setattr(thread_pool, "_current_core", lambda: min(os.sched_getaffinity(0)))
    both, allowed = threading.Barrier(2), []

    def work(member):
        allowed.append(os.sched_getaffinity(0))
        both.wait(60)

    thread_pool.with_helpers(work, 2)
    assert allowed == [os.sched_getaffinity(0)] * 2


def test_the_leader_finishes_when_no_helper_comes(teams, monkeypatch):
    expected, release = run(), threading.Event()
    with ThreadPoolExecutor(1) as occupied:
        occupied.submit(release.wait)
        monkeypatch.setattr(thread_pool, "_pool", lambda: occupied)
        try:
            assert (run() == expected).all()
        finally:
            release.set()


def test_an_error_in_an_own_loss_comes_through_and_frees_the_helpers(teams, monkeypatch):
    # Helpers that never tire would spin for ever, unless they are sent home.
    monkeypatch.setattr(pace, "_PATIENCE", 1 << 60)
    calls, errors = list(range(40)), []

    def fail():
        try:
            run(loss=lambda z, t: 0 * calls.pop() + ((z - t) ** 2).sum(1))
        except IndexError as error:
            errors.append(error)

    run(1, loss=lambda z, t: ((z - t) ** 2).sum(1))  # compiles
    caller = threading.Thread(target=fail, daemon=True)
    caller.start()
    caller.join(60)
    assert errors
    assert teams


def test_runs_at_once_in_threads(teams):
    with ThreadPoolExecutor(4) as pool:
        assert all((result == run(1)).all() for result in pool.map(run, [2] * 4))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_after_a_fork(teams):
    expected = run()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert (pool.apply_async(run).get(120) == expected).all()


def test_thread_counts_respect_limits_and_leave_them_alone(monkeypatch):
    before, environment = threadpoolctl.threadpool_info(), dict(os.environ)
    random_state = np.random.get_bit_generator().state["state"]
    ds.MLPClassifier(**QUICK | {"random_state": None}).fit(X, y)
    assert all(library in threadpoolctl.threadpool_info() for library in before)
    assert dict(os.environ) == environment
    np.testing.assert_equal(np.random.get_bit_generator().state["state"], random_state)
    with threadpoolctl.threadpool_limits(1):
        assert thread_count() == 1
    with joblib.parallel_config("loky", inner_max_num_threads=1):
        assert joblib.Parallel(2)([joblib.delayed(thread_count)()]) == [1]
    with monkeypatch.context() as patch:
        patch.setattr(os, "sched_getaffinity", lambda _: {0}, raising=False)
        assert thread_count() == 1
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert (thread_count(), thread_count(3)) == (1, 3)


def test_a_dask_cluster_gives_the_local_results():
    from distributed import Client, LocalCluster

    def everything(n_jobs, workers):
        model = ds.MLPClassifier(**QUICK)
        search = GridSearchCV(
            model, {"dropout": [0, 0.5]}, cv=2, scoring="neg_log_loss", n_jobs=n_jobs
        )
        minima = ds.find_minima(optimize.rosen, [[0, 0], [2, 2]], workers=workers)
        return np.r_[
            cross_val_score(model, X, y, cv=2, scoring="neg_log_loss", n_jobs=n_jobs),
            search.fit(X, y).cv_results_["mean_test_score"],
            ds.MLPClassifier(n_jobs=n_jobs, **QUICK).fit(X, y).predict_proba(X).ravel(),
            ds.gradient(optimize.rosen, [0.5, 2, 3], workers=workers).value,
            minima[0].x,
        ]

    local = everything(None, None)
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        with joblib.parallel_config("dask"):
            assert (everything(2, client.map) == local).all()
        assert sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values()) > 8
