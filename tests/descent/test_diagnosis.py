"""`minimize` with the caller's optimiser."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import rosen, rosen_der

import downslope as ds


def bowl(x):
    return x @ x


def twice(x):
    return 2 * x


@pytest.mark.parametrize("grad", [twice, None])
def test_the_textbook_run(grad):
    result = ds.minimize(bowl, [-3, 4], grad, ds.SGD(0.1), max_steps=100, tol=0)
    np.testing.assert_allclose(result.x, np.array([-3, 4]) * 0.8**100, rtol=1e-6)
    assert (result.steps, len(result.path), result.status) == (100, 101, "max_steps")
    assert ds.minimize(bowl, [-3, 4], grad, ds.SGD(0.1), max_steps=100).converged


@pytest.mark.parametrize("grad", [twice, None])
@pytest.mark.parametrize(("tol", "lift"), [(0, 0), (1e-8, 0), (1e-8, 1e4)])
@pytest.mark.parametrize(
    ("rate", "status"),
    [
        (1e300, "diverged"),
        (10, "diverged"),
        (1.001, "diverged"),
        (1, "oscillating"),
        (0.999, "oscillating"),
        (1e-10, "too_slow"),
        (1e-30, "too_slow"),
    ],
)
def test_bad_rates_are_named_and_the_suggestion_works(grad, tol, lift, rate, status):
    def f(x):
        return bowl(x) + lift

    result = ds.minimize(f, [-3, 4], grad, ds.SGD(rate), 100, tol)
    assert result.status == status
    assert f"try {result.suggested_learning_rate:g}" in result.message
    assert ds.minimize(f, [-3, 4], grad, ds.SGD(result.suggested_learning_rate), 100).converged
    if status == "diverged":
        assert (result.x.tolist(), result.value) == ([-3, 4], 25 + lift)


@pytest.mark.parametrize(
    ("optimizer", "status"),
    [
        (ds.SGD(0.01), "diverged"),
        (ds.SGD(0.0023), "oscillating"),
        (ds.SGD(1e-9), "too_slow"),
        (ds.SGD(0.1, momentum=0.9), "diverged"),
        (ds.Adam(1e-7), "too_slow"),
    ],
)
def test_suggestions_in_a_curved_valley(optimizer, status):
    result = ds.minimize(rosen, [-1.2, 1], rosen_der, optimizer, 3000)
    assert result.status == status
    better = replace(optimizer, learning_rate=result.suggested_learning_rate)
    again = ds.minimize(rosen, [-1.2, 1], rosen_der, better, 3000)
    assert again.status in ("converged", "max_steps")
    assert again.value < 0.05


@pytest.mark.parametrize(
    ("optimizer", "steps"), [(ds.SGD(0.1), 5), (ds.SGD(0.1, 0.9), 50), (ds.Adam(0.1), 100)]
)
def test_a_healthy_run_cut_short_blames_nothing(optimizer, steps):
    result = ds.minimize(bowl, [3, 4], twice, optimizer, steps)
    assert (result.status, result.suggested_learning_rate) == ("max_steps", None)


@pytest.mark.parametrize("optimizer", [ds.SGD(1e-3, 0.9), ds.Adam(ds.CosineDecay(0.1))])
def test_convergence(optimizer):
    result = ds.minimize(rosen, [-1.2, 1], rosen_der, optimizer)
    assert result.converged
    np.testing.assert_allclose(result.x, 1, rtol=1e-7)


@pytest.mark.parametrize("x0", [[0, 0], [1, 0]])
def test_saddle(x0):
    result = ds.minimize(lambda x: x[0] ** 2 - x[1] ** 2, x0, optimizer=ds.SGD(0.1))
    assert result.status == "saddle"


def test_a_leap_onto_a_plateau_is_not_convergence():
    result = ds.minimize(lambda x: -np.exp(-x * x), 1.0, optimizer=ds.SGD(100))
    assert (result.status, result.x) == ("diverged", 1.0)
    assert result.suggested_learning_rate < 1


def test_an_unbounded_function_is_not_blamed_on_the_rate():
    result = ds.minimize(lambda x: -bowl(x), [1.0], lambda x: -2 * x, ds.SGD(0.1))
    assert (result.status, result.suggested_learning_rate) == ("diverged", None)
    assert "without a bound" in result.message


def test_a_late_divergence_keeps_the_best_point():
    optimizer = ds.SGD(lambda step: 1e-4 if step < 3001 else 50.0)
    result = ds.minimize(bowl, [1.0], twice, optimizer, suggest_rate=False)
    assert (result.status, result.suggested_learning_rate) == ("diverged", None)
    assert result.x[0] == pytest.approx((1 - 2e-4) ** 3001, rel=1e-9)


@pytest.mark.parametrize(("size", "steps", "most"), [(1, 20_001, 1026), (200_000, 101, 22)])
def test_the_path_is_thinned_evenly(size, steps, most):
    result = ds.minimize(np.sum, np.zeros(size), np.ones_like, ds.SGD(1.0), steps)
    assert most // 2 - 1 <= len(result.path) <= most
    assert result.path_steps[[0, -1]].tolist() == [0, steps]
    assert len(set(np.diff(result.path_steps[:-1]))) == 1
    np.testing.assert_array_equal(result.path[:, 0], -result.path_steps)
    np.testing.assert_array_equal(result.path_values, -size * result.path_steps)
