"""`minimize` with bounds, named and fixed variables, budgets, noise and level valleys."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.integrate import solve_ivp
from scipy.optimize import lsq_linear, rosen, rosen_der
from scipy.special import expit

import downslope as ds


@given(st.integers(0, 10**6), st.sampled_from([1, 2, 3, 8, 50]), st.booleans())
@settings(derandomize=True, deadline=None, max_examples=25)
def test_bounded_least_squares_agrees_with_scipy_and_stays_inside(seed, size, numerical):
    random = np.random.default_rng(seed)
    A = random.normal(size=(2 * size, size)) * np.logspace(0, 2, size)
    b = 10 * random.normal(size=2 * size)

    def misses(x):
        assert x.min() >= 0
        assert x.max() <= 0.3
        return A @ x - b

    grad = None if numerical and size < 50 else lambda x: 2 * misses(x) @ A
    x0 = random.choice([0, 0.1, 0.3], size)
    result = ds.minimize(lambda x: misses(x) @ misses(x), x0, grad, bounds=(0, 0.3))
    expected = lsq_linear(A, b, (0, 0.3), "bvls", tol=1e-14)
    assert result.converged
    np.testing.assert_allclose(result.x, expected.x, atol=1e-7)
    assert result.at_bound == np.flatnonzero(expected.active_mask).tolist()


@pytest.mark.parametrize(
    ("f", "x0", "bounds", "expected"),
    [
        (rosen, [-1.2, 1], [(None, 0.5), (None, None)], [0.5, 0.25]),
        (lambda x: x @ x, [1, 2], (0, None), [0, 0]),
        (lambda x: -x[0] * x[1], [0, 0], (0, 1), [1, 1]),
        (lambda x: x @ np.log(x), [0.9, 0.1], (0, 1), [1 / np.e] * 2),
        (lambda x: np.sqrt(x).sum(), [1, 2], (0, None), [0, 0]),
        (lambda x: (x[0] - 1e-5) ** 2 + x[1], [1, 2], (0, None), [1e-5, 0]),
        (lambda x: -x @ [1e9, 1e-9], [1e-9, 1e9], ([0, 0], [2e-9, 2e9]), [2e-9, 2e9]),
    ],
)
def test_awkward_minima_within_bounds(f, x0, bounds, expected):
    result = ds.minimize(f, x0, bounds=bounds)
    assert (result.status, result.undetermined) == ("converged", [])
    np.testing.assert_allclose(result.x, expected, rtol=1e-6, atol=1e-12)


def test_a_gradient_that_wrongly_presses_on_a_bound_is_caught():
    result = ds.minimize(lambda x: (x - 1) ** 2, 0.0, lambda x: 1.0, bounds=(0, None))
    assert not result.converged


@pytest.mark.parametrize("outside", [np.inf, np.nan])
@pytest.mark.parametrize("edge", [0, -1.3, 250])
@pytest.mark.parametrize("grad", [None, lambda p: np.array([1, 2 * (p[1] - 3)])])
def test_the_edge_of_the_domain_acts_as_a_bound(outside, edge, grad):
    result = ds.minimize(
        lambda p: p[0] + (p[1] - 3) ** 2 if p[0] >= edge else outside, [edge + 0.3, 10], grad
    )
    assert (result.status, result.at_bound) == ("converged", [0])
    np.testing.assert_allclose(result.x, [edge, 3], atol=1e-6)


@pytest.mark.parametrize("optimizer", [None, ds.SGD(0.1), ds.Adam(ds.CosineDecay(0.1))])
def test_named_fixed_and_bounded_variables(optimizer):
    x0 = {"W": np.ones((2, 2)), "rate": 1, "offset": 5.0}

    def f(p):
        assert p["rate"] >= 0.5
        assert p["offset"] == 5
        assert p["W"][0, 1] == 1
        return np.sum((p["W"] - 2) ** 2) + p["rate"] ** 2 + p["offset"] ** 2

    options = {"bounds": {"rate": (0.5, None)}, "fixed": ["offset", ("W", 0, 1)]}
    result = ds.minimize(f, x0, optimizer=optimizer, max_steps=1000, **options)
    assert (result.status, result.at_bound) == ("converged", ["rate"])
    np.testing.assert_allclose(result.x["W"], [[2, 1], [2, 2]], atol=1e-6)
    assert (result.x["rate"], result.x["offset"], result.gradient["offset"]) == (0.5, 5, 0)
    assert result.path["W"].shape == (len(result.path_values), 2, 2)
    assert "rate: 0.5" in str(result)


@pytest.mark.parametrize(
    "options", [{"fixed": [0]}, {"fixed": [True, False]}, {"bounds": [(2, 2), (None, None)]}]
)
def test_ways_to_fix_an_entry(options):
    np.testing.assert_allclose(ds.minimize(rosen, [2, 0], rosen_der, **options).x, [2, 4])


def test_nothing_left_to_vary():
    result = ds.minimize(rosen, [2, 0], fixed=[0, 1])
    assert (result.converged, result.value, result.evaluations) == (True, 1601, 1)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"fixed": ["c"]}, r"no parameter 'c'.*\['a', 'b'\]"),
        ({"fixed": {"a": 3}}, "values come from x0"),
        ({"bounds": {"c": (0, 1)}}, "keys that x lacks"),
        ({"bounds": {"a": (2, 3)}}, "a = 1 lies outside"),
        ({"bounds": {"a": (3, 0)}}, "lower bound of a"),
        ({"grad": lambda p: [1, 2]}, "dict with the keys"),
        ({"grad": True}, "pair"),
        ({"max_evaluations": 0}, "max_evaluations"),
    ],
)
def test_bad_input(options, words):
    with pytest.raises((ValueError, TypeError), match=words):
        ds.minimize(lambda p: p["a"] ** 2, {"a": 1, "b": 2}, **options)


@pytest.mark.parametrize("form", [lambda W: W, lambda W: {"W": W, "b": np.ones(2)}])
def test_a_rule_sees_the_shape_of_each_array(form):
    def matrix(x):
        return x["W"] if isinstance(x, dict) else x

    W = np.diag([1.0, 100.0])
    result = ds.minimize(lambda x: np.sum(matrix(x) ** 2), form(W), None, ds.Muon(1), 1, 0)
    singular_values = np.linalg.svdvals(W - matrix(result.x))
    assert 0.68 < singular_values.min() / (0.2 * 2**0.5) <= singular_values.max() / 0.28 < 1.25


@pytest.mark.parametrize("optimizer", [None, ds.SGD(1e-3)])
def test_a_value_with_its_gradient_is_computed_once(optimizer):
    calls = []

    def both(x):
        calls.append(x)
        return rosen(x), rosen_der(x)

    result = ds.minimize(both, [-1.2, 1], True, optimizer, 100)
    apart = ds.minimize(rosen, [-1.2, 1], rosen_der, optimizer, 100)
    np.testing.assert_array_equal(result.path, apart.path)
    assert len(calls) == result.evaluations < apart.evaluations + 10


@pytest.mark.parametrize("optimizer", [None, ds.SGD(1e-3)])
@pytest.mark.parametrize("budget", [1, 7, 60, 100])
def test_the_budget_is_never_passed(optimizer, budget):
    calls = []
    result = ds.minimize(
        lambda x: calls.append(x) or rosen(x), [-1.2, 1], None, optimizer, max_evaluations=budget
    )
    assert result.status == "max_evaluations"
    assert len(calls) == result.evaluations <= budget
    assert result.value == rosen(result.x) == result.path_values.min()


@pytest.mark.parametrize(
    ("f", "x0", "expected"),
    [
        (lambda p: (p[0] * p[1] - 2) ** 2, [1, 1], [0, 1]),
        (lambda p: (p[0] * p[2] - 2) ** 2 + (p[1] - 1) ** 2 + 5, [3, 4, -1], [0, 2]),
        (lambda p: (p["a"] - 2) ** 2, {"a": 1, "b": 3}, ["b"]),
        (lambda p: (p @ p - 1) ** 2, [2, 3], [0, 1]),
        (lambda p: (p[0] - 2) ** 4 + p[1] ** 2, [1, 1], []),
        (lambda p: 1e8 * (p[1] - p[0] ** 2) ** 2 + (1 - p[0]) ** 2, [0.99, 1], []),
    ],
)
def test_what_is_undetermined_is_named(f, x0, expected):
    result = ds.minimize(f, x0)
    assert (result.status, result.undetermined) == ("converged", expected)
    assert ("Undetermined" in result.message) == bool(expected)
    assert all(result.resolution[name] == np.inf for name in expected)


def test_an_asymptote_is_no_minimum():
    t = np.linspace(1, 5, 20)
    result = ds.minimize(
        lambda p: np.sum((p[0] * t / (1 + p[1] * t + p[2] * t**2) - 1 / (1 + t)) ** 2), [1, 1, 1]
    )
    assert not result.converged
    assert result.evaluations < 20_000


@pytest.mark.parametrize("x0", [[100, 9, 0.1], [30, 12, 4], [100, 20, 1], [10, 3, 2]])
def test_a_saturated_sigmoid_is_no_minimum(x0):
    t = np.arange(1.0, 16)
    y = 700 * expit(0.7 * t - 5) + np.random.default_rng(0).normal(0, 20, t.size)

    def squares(p):
        return np.sum((y - p[0] * expit(p[2] * t - p[1])) ** 2)

    result = ds.minimize(squares, x0)
    assert result.converged
    assert result.value < squares([700, 5, 0.7])


def test_an_exponential_that_is_saturated_at_the_start():
    seconds = np.linspace(0, 3600, 40)
    y = 80 * -np.expm1(-seconds / 600)
    result = ds.minimize(lambda p: np.sum((y + p[0] * np.expm1(-p[1] * seconds)) ** 2), [1, 1])
    np.testing.assert_allclose(result.x, [80, 1 / 600], rtol=1e-6)


def test_an_ode_at_default_tolerances_converges_to_its_noise():
    times, truth = np.linspace(0, 15, 30), np.array([1.1, 0.4, 0.4, 0.1])

    def populations(p):
        def rates(_, y):
            return [p[0] * y[0] - p[1] * y[0] * y[1], p[3] * y[0] * y[1] - p[2] * y[1]]

        return solve_ivp(rates, (0, 15), [10, 5], t_eval=times).y

    seen = populations(truth) + np.random.default_rng(1).normal(0, 0.2, (2, 30))
    result = ds.minimize(lambda p: np.sum((populations(p) - seen) ** 2), truth * 1.02)
    assert result.converged
    assert result.evaluations < 2500
    np.testing.assert_allclose(result.x, truth, rtol=0.1)


@pytest.mark.parametrize("bounds", [None, (0, None)])
@pytest.mark.parametrize(("across", "up"), [(1, 1e-9), (1e9, 1e-9), (1e-9, 1e9)])
def test_a_line_whose_start_is_many_decades_off(bounds, across, up):
    t = np.linspace(0.1, 4, 20)
    y = 1 + 2 * t + np.random.default_rng(0).normal(0, 0.02, t.size)
    result = ds.minimize(
        lambda p: np.sum((up * y - p[0] - p[1] * across * t) ** 2), [1, 1], bounds=bounds
    )
    assert result.converged
    np.testing.assert_allclose(result.x / [up, up / across], np.polyfit(t, y, 1)[::-1], rtol=1e-5)


@pytest.mark.parametrize("half", [1.5, 1.5e-6])
def test_a_bounded_fit_whose_height_starts_1e9_too_large(half):
    t = np.linspace(0.1, 4, 20) * half
    result = ds.minimize(
        lambda p: np.sum((2e-9 * t / (half + t) - p[0] * t / (p[1] + t)) ** 2),
        [1, 1],
        bounds=(0, None),
    )
    assert result.converged
    np.testing.assert_allclose(result.x, [2e-9, half], rtol=1e-5)


def test_noise_from_earlier_on_the_path_hides_no_slope():
    def f(x):
        """A valley, with a noisy stretch before it."""
        noise = np.sin(1e9 * x[0]) * 3 if x[0] < -2 else 0
        return 10 + rosen(x) + noise

    # The noise is as large as the valley's slope, so it is luck which runs get out of it.
    results = [ds.minimize(f, [start, 1]) for start in np.linspace(-3.5, -2.1, 8)]
    beyond = [result for result in results if result.x[0] > -2]
    assert beyond
    for result in beyond:
        assert result.converged
        np.testing.assert_allclose(result.x, 1, rtol=1e-5)
