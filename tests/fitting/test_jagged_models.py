import numpy as np
import pytest
from scipy.integrate import odeint, solve_ivp

import downslope as ds

TIMES, TRUTH, SIGMA = np.linspace(0, 15, 30), np.array([1.1, 0.4, 0.1, 0.4]), 0.3
START = TRUTH * [1.05, 0.95, 1.05, 1.1]


def predation(_, y, p):
    return p[0] * y[0] - p[1] * y[0] * y[1], p[2] * y[0] * y[1] - p[3] * y[1]


def exact(p):
    return odeint(predation, [10, 5], TIMES, (p,), tfirst=True, rtol=1e-10, atol=1e-10).T


def loose(p):
    return solve_ivp(predation, (0, 15), [10, 5], t_eval=TIMES, args=(p,)).y


COUNTS = exact(TRUTH) + np.random.default_rng(0).normal(0, SIGMA, (2, len(TIMES)))


@pytest.fixture(scope="module")
def reference():
    return ds.least_squares(lambda p: COUNTS - exact(p), START, sigma=SIGMA)


def assert_close(fit, reference, tolerance):
    assert fit.converged
    assert "jagged" in fit.message
    assert fit.evaluations < 1500
    assert (np.abs(fit.x - reference.x) < 2 * reference.standard_errors).all()
    np.testing.assert_allclose(fit.standard_errors, reference.standard_errors, rtol=tolerance)
    assert np.ptp(fit.interval(0)) == pytest.approx(np.ptp(reference.interval(0)), rel=tolerance)


def test_least_squares_with_a_solver_at_its_default_tolerances(reference):
    fit = ds.least_squares(lambda p: COUNTS - loose(p), START, sigma=SIGMA)
    assert_close(fit, reference, 0.2)


def test_a_likelihood_with_a_solver_at_its_default_tolerances(reference):
    fit = ds.maximum_likelihood(lambda p: ((COUNTS - loose(p)) / SIGMA) ** 2 / 2, START)
    assert_close(fit, reference, 0.35)


def test_a_jagged_likelihood_whose_optimum_is_on_a_bound():
    fit = ds.maximum_likelihood(
        lambda p: ((COUNTS - loose(p)) / SIGMA) ** 2 / 2, START, [(0, 1.16)] + [(0, None)] * 3
    )
    assert (fit.converged, fit.at_bound) == (True, [0])
    assert np.isfinite(fit.standard_errors[1:]).all()


T = np.linspace(0, 4, 40)
Y = 3 * np.exp(-1.3 * T) + np.random.default_rng(0).normal(0, 0.05, T.size)
FITS = {
    "squares": lambda model: ds.least_squares(lambda p: Y - model(p), [2, 1], sigma=0.05),
    "likelihood": lambda model: ds.maximum_likelihood(
        lambda p: ((Y - model(p)) / 0.05) ** 2 / 2, [2, 1]
    ),
}


def decay(height, rate):
    return height * np.exp(-rate * T)


@pytest.mark.parametrize("kind", FITS)
@pytest.mark.parametrize("period", [1e-4, 1e-3, 1e-2])
def test_faint_jumps_that_add_up_to_a_slope_are_found(kind, period):
    """Between the jumps, the rate has only 70% of its true effect."""
    fit = FITS[kind](lambda p: decay(p[0], p[1] - 0.3 * (p[1] % period)))
    smooth = FITS[kind](lambda p: decay(*p))
    assert "jagged" in fit.message
    np.testing.assert_allclose(fit.standard_errors, smooth.standard_errors, rtol=0.06)


@pytest.mark.parametrize("knots", [5, 30, 200])
def test_the_kinks_of_an_interpolated_model_are_no_jumps(knots):
    grid = np.linspace(0, 8, knots)
    fit = FITS["squares"](lambda p: p[0] * np.interp(p[1] * T, grid, np.exp(-grid)))
    assert fit.converged
    assert "jagged" not in fit.message
