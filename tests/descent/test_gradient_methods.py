"""Where `minimize` gets its gradients, and what a large problem costs."""

import math

import numpy as np
import pytest
import scipy.optimize
from scipy.special import expit

import downslope as ds

SIGNAL = np.sin(np.linspace(0, 6, 300))
SECOND = np.diff(np.eye(300), axis=0)
SMOOTH = np.linalg.solve(np.eye(300) + 10 * SECOND.T @ SECOND, SIGNAL)


def roughness(x):
    return np.sum((x - SIGNAL) ** 2) + 10 * np.sum(np.diff(x) ** 2)


def roughness_gradient(x):
    return 2 * (x - SIGNAL) + 20 * SECOND.T @ np.diff(x)


@pytest.mark.parametrize(
    ("grad", "method", "calls"),
    [(None, "automatic", 300), (roughness_gradient, "given", 200), ("numerical", "numerical", 3e4)],
)
def test_each_method_finds_the_closed_form(grad, method, calls):
    result = ds.minimize(roughness, np.zeros(300), grad)
    assert (result.status, result.gradient_method) == ("converged", method)
    np.testing.assert_allclose(result.x, SMOOTH, atol=1e-5)
    assert result.evaluations < calls
    assert result.gradient_evaluations < 100


def test_numerical_never_traces():
    def f(x):
        assert type(x) is np.ndarray
        return roughness(x)

    assert ds.minimize(f, np.zeros(300), "numerical").converged


def into_zeros(x):
    out = np.zeros(3)
    out[:] = x[:3]
    return np.sum((out - 2) ** 2)


@pytest.mark.parametrize(
    "term",
    [
        lambda x: (float(x[0]) - 2) ** 2,
        lambda x: np.sum((np.asarray(x) - 2) ** 2),
        lambda x: math.exp(x[0]),
        into_zeros,
        lambda x: max(float(x[75]) - 0.8, 0) ** 2 * 100,  # lost only late in the descent
    ],
)
def test_an_escape_loses_no_term(term):
    result = ds.minimize(lambda x: roughness(x) + term(x), np.zeros(300))
    reference = ds.minimize(lambda x: roughness(x) + term(x), np.zeros(300), "numerical")
    assert result.converged
    np.testing.assert_allclose(result.x, reference.x, atol=1e-4)
    assert result.gradient_method == "automatic" or "test_gradient_methods.py" in result.message


def test_a_function_may_log_and_store_its_argument():
    history, lines = [], []

    def f(x):
        history.append(x.copy())
        value = roughness(x)
        lines.append(f"{x[0]:.3f} {value:.3e} {x[:2]} " + "%g" % value)  # noqa: UP031
        return value

    result = ds.minimize(f, np.zeros(300))
    assert (result.status, result.gradient_method) == ("converged", "automatic")
    assert np.array(history).shape == (len(lines), 300)
    np.testing.assert_allclose(np.array(history)[-1], SMOOTH, atol=0.01)
    assert not any("Box" in line for line in lines)


def test_a_likelihood_of_many_parameters_is_traced():
    random = np.random.default_rng(0)
    X = random.normal(size=(500, 30))
    signed = X * random.choice([-1, 1], (500, 1))
    fit = ds.maximum_likelihood(lambda w: np.logaddexp(0, -signed @ w), np.zeros(30))
    p = expit(signed @ fit.x)
    errors = np.sqrt(np.linalg.inv(X.T * p * (1 - p) @ X).diagonal())
    assert (fit.status, fit.gradient_method) == ("converged", "automatic")
    np.testing.assert_allclose(fit.standard_errors, errors, rtol=1e-5)
    assert fit.evaluations < 200


def test_a_large_ridge_in_float32_is_determined():
    random = np.random.default_rng(0)
    signed = random.normal(size=(1000, 200)).astype(np.float32)

    def f(w):
        w = w.astype(np.float32)
        return np.logaddexp(0, -signed @ w).mean() + w @ w / 200

    def grad(w):
        w = w.astype(np.float32)
        return w / 100 - expit(-signed @ w) @ signed / 1000

    result = ds.minimize(f, np.zeros(200), grad)
    assert (result.status, result.undetermined) == ("converged", [])


def test_a_large_saddle_is_left():
    def f(x):
        return np.sum((x[1:] - 1) ** 2) + (x[0] ** 2 - 1) ** 2

    result = ds.minimize(f, np.zeros(500))
    assert result.converged
    np.testing.assert_allclose(np.abs(result.x), 1, rtol=1e-6)


def test_a_few_given_steps_cost_little_more_than_their_gradients():
    result = ds.minimize(
        lambda x: np.sum((x - 1) ** 2), np.zeros(310), "numerical", ds.SGD(0.01), 10, tol=0
    )
    assert result.status == "max_steps"
    assert result.evaluations < 13 * 2 * 310


def above_a_line(x):
    return x @ x if x.sum() >= 1 else math.inf


def test_a_slanted_edge_is_no_minimum():
    result = ds.minimize(above_a_line, [2, 0.5])
    assert not result.converged or result.value == pytest.approx(0.5)


@pytest.mark.parametrize("f", [above_a_line, lambda x: x @ x if x[0] >= 1 else math.inf])
@pytest.mark.parametrize("limit", range(1, 7))
def test_an_edge_adds_no_steps(f, limit):
    seen = []
    result = ds.minimize(f, [2, 0.5], max_steps=limit, callback=seen.append)
    assert result.steps == len(seen) <= limit
    np.testing.assert_array_equal(result.path[-1], result.x)


def test_scipy_may_pass_zipped_bounds_and_a_loose_tolerance():
    result = scipy.optimize.minimize(
        lambda x: x @ x, [3, 3], method=ds.scipy_method, bounds=zip([1, 2], [5, 5], strict=True)
    )
    np.testing.assert_array_equal(result.x, [1, 2])
    assert scipy.optimize.minimize(lambda x: x @ x, [3, 3], method=ds.scipy_method, tol=1).success
