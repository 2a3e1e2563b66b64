from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
import scipy.optimize
from scipy.optimize import rosen, rosen_der

import downslope as ds

STARTS = np.array([(x, y) for x in (-5, -2, 1, 4) for y in (-5, -2, 1, 4)])


@pytest.fixture
def himmelblau():
    """A local function, which reaches other processes only by value."""
    return lambda x: (x[0] ** 2 + x[1] - 11) ** 2 + (x[0] + x[1] ** 2 - 7) ** 2


def assert_same_runs(found, expected):
    assert found.counts == expected.counts
    for run, other in zip(found.runs, expected.runs, strict=True):
        np.testing.assert_array_equal(run.path, other.path)


def test_four_equally_low_minima_stay_apart(himmelblau):
    found = ds.find_minima(himmelblau, STARTS)
    expected = [(-3.779310, -3.283186), (-2.805118, 3.131312), (3, 2), (3.584428, -1.848126)]
    np.testing.assert_allclose(sorted(tuple(run.x) for run in found), expected, atol=1e-5)
    assert sum(found.counts) == 16
    assert "16 of 16 starts converged" in repr(found)


@pytest.mark.parametrize(("scale", "shift"), [(1e-9, 0), (1, 0), (1, 1e6), (1e9, 0)])
def test_minima_are_told_apart_at_any_scale_and_listed_lowest_first(scale, shift):
    def f(x):
        u = (x - shift) / scale
        return (u * u - 1) ** 2 + u

    found = ds.find_minima(f, np.array([0.9, -2, -3, 1.2, -0.5]) * scale + shift)
    roots = np.sort(np.roots([4, 0, -4, 1]))[[0, 2]]
    np.testing.assert_allclose([(run.x - shift) / scale for run in found], roots, rtol=1e-6)


def test_one_flat_bottomed_minimum_is_listed_once():
    assert ds.find_minima(lambda x: 1 + np.sum((x - 1) ** 4), STARTS[:6]).counts == [6]


def test_failed_starts_are_kept_out_of_the_minima():
    found = ds.find_minima(lambda x: x - np.log(x), [-1, 2, 3])
    assert (found.counts, found.runs[0]) == ([2], None)
    assert len(ds.find_minima(np.sum, STARTS[:2])) == 0
    with pytest.raises(ValueError, match="any of the starts"):
        ds.find_minima(np.log, [-1, -2])
    with pytest.raises(ValueError, match="at least one"):
        ds.find_minima(np.log, [])


def test_workers_change_nothing(himmelblau):
    alone = ds.find_minima(himmelblau, STARTS[:6])
    assert_same_runs(ds.find_minima(himmelblau, STARTS[:6], workers=2), alone)
    with ThreadPoolExecutor(2) as pool:
        assert_same_runs(ds.find_minima(himmelblau, STARTS[:6], workers=pool.map), alone)
        shared = ds.minimize(himmelblau, STARTS[0], workers=pool.map)
    np.testing.assert_array_equal(shared.path, alone.runs[0].path)


def test_a_dask_cluster_changes_nothing(himmelblau):
    distributed = pytest.importorskip("distributed")
    alone = ds.find_minima(himmelblau, STARTS[:6])
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1"}
    with (
        distributed.LocalCluster(dashboard_address="127.0.0.1:0", **options) as cluster,
        distributed.Client(cluster) as client,
    ):
        assert_same_runs(ds.find_minima(himmelblau, STARTS[:6], workers=client.map), alone)
        with joblib.parallel_config(backend="dask"):
            assert_same_runs(ds.find_minima(himmelblau, STARTS[:6], workers=-1), alone)


@pytest.fixture(params=[ds.scipy_method, ds.minimize])
def through_scipy(request):
    return lambda f, **options: scipy.optimize.minimize(
        f, [-1.2, 1], method=request.param, **options
    )


def test_scipy_results(through_scipy):
    both = through_scipy(lambda x, a: (rosen(x - a), rosen_der(x - a)), args=(2,), jac=True)
    assert isinstance(both, scipy.optimize.OptimizeResult)
    assert (both.success, both.status, both.details.status) == (True, 0, "converged")
    np.testing.assert_allclose(both.x, 3, rtol=1e-7)
    assert through_scipy(rosen).fun < 1e-14
    assert through_scipy(rosen, tol=1e-2).nit < through_scipy(rosen).nit
    short = through_scipy(rosen, options={"maxiter": 3, "optimizer": ds.SGD(1e-3)})
    assert (short.success, short.status, short.nit) == (False, 1, 3)


def test_scipy_callbacks(through_scipy):
    points = []
    result = through_scipy(rosen, callback=points.append)
    np.testing.assert_array_equal(points, result.details.path[1:])

    def stop(intermediate_result):
        if intermediate_result.fun < 1:
            raise StopIteration

    stopped = through_scipy(rosen, callback=stop)
    assert stopped.status == 99
    assert 0.01 < stopped.fun < 1


@pytest.mark.parametrize(
    "bounds",
    [((-2, 0.5), (0.6, 2)), [[-1, 0.5], [0.6, None]], scipy.optimize.Bounds([-2, 0.6], [0.5, 2])],
)
def test_scipy_bounds(through_scipy, bounds):
    found = through_scipy(lambda x: (x[0] - 1) ** 2 + x[1] ** 2, bounds=bounds)
    assert (found.success, found.x.tolist()) == (True, [0.5, 0.6])


def test_scipy_options(through_scipy):
    found = through_scipy(rosen, options={"gtol": 1e-6, "return_all": True, "maxiter": 1e3})
    assert found.success
    np.testing.assert_array_equal(found.allvecs, found.details.path)
    assert through_scipy(rosen, options={"maxfun": 50}).nfev <= 50
    with pytest.warns(scipy.optimize.OptimizeWarning, match="max_iter"):
        assert through_scipy(rosen, options={"max_iter": 1}).success


def test_named_starts_and_level_floors():
    starts = [{"a": a, "unused": a} for a in (-2, -1.5, 2)]
    found = ds.find_minima(lambda p: (p["a"] ** 2 - 1) ** 2 + p["a"] / 4, starts)
    assert found.counts == [2, 1]


def test_scipy_constraints_are_refused_not_ignored(through_scipy):
    with pytest.raises(ValueError, match="constraints"):
        through_scipy(rosen, constraints={"type": "eq", "fun": np.sum})


def test_basinhopping_can_use_it():
    def rippled(x):
        return np.cos(14.5 * x[0] - 0.3) + (x[0] + 0.2) * x[0]

    options = {"minimizer_kwargs": {"method": ds.scipy_method}, "niter": 30, "seed": 0}
    assert scipy.optimize.basinhopping(rippled, [1.0], **options).x == pytest.approx(
        -0.195, abs=1e-3
    )
