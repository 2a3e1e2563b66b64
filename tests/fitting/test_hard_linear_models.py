import mpmath
import numpy as np
import pytest
import scipy.optimize

import downslope as ds


@pytest.mark.parametrize("start", [0.0, 0.5])
@pytest.mark.parametrize("seed", range(12))
def test_many_bounds_on_correlated_parameters(seed, start):
    rng = np.random.default_rng(seed)
    design = rng.normal(size=(60, 20)) + 5 * rng.normal(size=(60, 1))
    y = design @ rng.normal(size=20) + rng.normal(0, 0.1, 60)
    fit = ds.least_squares(lambda p: y - design @ p, np.full(20, start), bounds=(0, 1))
    expected = scipy.optimize.lsq_linear(design, y, (0, 1), method="bvls", tol=1e-14).x
    assert fit.status == "converged"
    np.testing.assert_allclose(fit.x, expected, atol=1e-7)


@pytest.mark.parametrize("start", [0.0, 1.0])
@pytest.mark.parametrize(("degree", "end"), [(8, 1000), (12, 1)])
def test_a_polynomial_in_raw_powers(degree, end, start):
    t = np.linspace(0, end, 80)
    y = np.sin(3 * t / end) + np.random.default_rng(0).normal(0, 0.01, 80)
    fit = ds.least_squares(lambda p: y - np.polyval(p, t), np.full(degree + 1, start))
    expected, covariance = np.polyfit(t, y, degree, cov=True)
    assert (fit.status, fit.undetermined) == ("converged", [])
    assert np.abs((fit.x - expected) / fit.standard_errors).max() < 0.01
    if degree < 10:  # NumPy inverts the Gram matrix.
        np.testing.assert_allclose(fit.standard_errors, np.sqrt(covariance.diagonal()), rtol=1e-3)


@pytest.mark.parametrize("start", [0.0, 1.0])
@pytest.mark.parametrize(
    ("degree", "ends"), [(14, (0, 1000)), (17, (0, 1)), (9, (1, 2)), (5, (1950, 2020))]
)
def test_condition_numbers_from_1e10_to_1e12(degree, ends, start):
    t = np.linspace(*ends, 80)
    y = np.sin(np.linspace(0, 3, 80)) + np.random.default_rng(0).normal(0, 0.01, 80)
    fit = ds.least_squares(lambda p: y - np.polyval(p, t), np.full(degree + 1, start))
    with mpmath.workdps(200):
        design = mpmath.matrix([[mpmath.mpf(at) ** k for k in range(degree, -1, -1)] for at in t])
        inverse = (design.T * design) ** -1
        x = inverse * design.T * mpmath.matrix(y)
        variance = mpmath.norm(design * x - mpmath.matrix(y)) ** 2 / (80 - len(x))
        errors = np.sqrt([float(variance * inverse[k, k]) for k in range(len(x))])
    assert (fit.status, fit.undetermined) == ("converged", [])
    assert np.abs((fit.x - np.array([*x], float)) / errors).max() < 0.01
    np.testing.assert_allclose(fit.standard_errors, errors, rtol=1e-3)


@pytest.mark.parametrize("seed", range(8))
def test_a_heavily_weighted_residual_takes_few_calls(seed):
    rng = np.random.default_rng(seed)
    design, y, sigma = rng.normal(size=(11, 4)), rng.normal(size=11), np.append(np.ones(10), 1e-9)
    fit = ds.least_squares(lambda p: y - design @ p, np.ones(4), sigma=sigma)
    expected = np.linalg.lstsq(design / sigma[:, None], y / sigma)[0]
    np.testing.assert_allclose(fit.x, expected, atol=1e-5)
    assert fit.evaluations < 200
