"""Mistakes that people make, and models that mislead a search."""

import math
import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.optimize

import downslope as ds

T = np.linspace(0, 5, 40)
Y = 6 * np.exp(-T) + np.random.default_rng(0).normal(0, 0.05, T.size)


def decay(p):
    return Y - p[0] * np.exp(-p[1] * T)


@pytest.mark.parametrize("kind", ["squares", "likelihood"])
def test_an_interval_refuses_a_function_whose_data_changed(kind):
    y = Y

    def residuals(p):
        return y - p[0] * np.exp(-p[1] * T)

    if kind == "squares":
        fit = ds.least_squares(residuals, [1, 1])
    else:
        fit = ds.maximum_likelihood(lambda p: residuals(p) ** 2 * 200, [1, 1])
    y = 1.1 * Y
    with pytest.raises(ValueError, match="function has changed"):
        fit.interval(1)


def test_a_rate_too_fast_for_the_data_has_no_upper_end():
    t = np.array([0.25, 0.5, 0.75, 1, 1.25, 2, 3, 4, 5, 6, 8])
    y = 1.2 * np.exp(-0.5 * t) + np.random.default_rng(1).normal(0, 0.04, t.size)
    y[:2] += [1.3, 0.02]
    fit = ds.least_squares(lambda p: y - p[:2] @ np.exp(-np.outer(p[2:], t)), [5, 1, 4, 0.5])
    low, high = fit.interval(2)
    assert 0 < low < fit.x[2] < high == math.inf


def test_a_multiple_root_is_converged():
    def residuals(p):
        x, y = p
        return [2 * x**3 * y - y**3, 6 * x - y**2 + y]

    fit = ds.least_squares(residuals, [1, 5])
    assert fit.converged
    assert np.abs(residuals(fit.x)).max() < 1e-10
    assert fit.evaluations < 600


@pytest.mark.parametrize("seed", range(5))
def test_a_leap_over_a_pole_is_not_the_answer(seed):
    c = np.repeat([0.02, 0.06, 0.11, 0.22, 0.56, 1.1], 2)
    y = 210 * c / (0.065 + c) + np.random.default_rng(seed).normal(0, 10, c.size)

    def residuals(p):
        return y - p[0] * c / (p[1] + c)

    best = scipy.optimize.least_squares(residuals, [210, 0.065], xtol=1e-14, ftol=1e-14)
    np.testing.assert_allclose(ds.least_squares(residuals, [1, 1]).x, best.x, rtol=1e-5)


def test_a_level_valley_that_ends_on_a_bound_is_undetermined():
    for start in np.random.default_rng(0).uniform(0.1, 1.9, (20, 3)):
        bounds = [(0, 2), (0, 10), (0, None)]
        fit = ds.least_squares(lambda p: decay([p[0] + p[1], p[2]]), start, bounds)
        assert fit.undetermined == [0, 1]


def test_robust_errors_follow_sigma():
    for sigma in (0.5, 5):
        robust, plain = (
            ds.least_squares(decay, [1, 1], sigma=sigma, loss=loss) for loss in ("huber", "linear")
        )
        # Huber's loss is 95% efficient.
        np.testing.assert_allclose(robust.standard_errors, plain.standard_errors / 0.95**0.5, 1e-3)


def test_a_series_gives_names():
    fit = ds.least_squares(lambda p: decay([p["a"], p["k"]]), pd.Series({"a": 1.0, "k": 2.0}))
    assert fit.x == pytest.approx({"a": 6, "k": 1}, rel=0.02)


def test_parameters_that_carry_their_own_bounds_are_refused():
    class Parameter(float):
        vary = False

    with pytest.raises(TypeError, match="lmfit"):
        ds.least_squares(lambda p: decay([p["a"], 1]), {"a": Parameter(1)})


def test_a_mean_loss_is_no_likelihood():
    counts = np.random.default_rng(0).poisson(4, 50)

    def fit(**options):
        return ds.maximum_likelihood(
            lambda p: ds.poisson_nll(p * np.ones(50), target=counts, **options), 1
        )

    with pytest.raises(ValueError, match='reduction="sum"'):
        fit()
    assert fit(reduction="sum").standard_errors == pytest.approx(counts.sum() ** 0.5 / 50, rel=1e-5)


def test_remarks():
    assert "broadcast" in ds.least_squares(lambda p: Y[:, None] - p * np.exp(-T), 1).message
    assert "too small for chance" in ds.least_squares(decay, [1, 1], sigma=0.5).message
    assert "chance" not in ds.least_squares(decay, [1, 1], sigma=0.05).message


def test_deviances_without_sigma_are_in_units_of_the_estimated_variance():
    fit = ds.least_squares(lambda a: decay([a, 1]), 1)
    values, deviances = fit.profile(0)
    rises = [np.sum(decay([a, 1]) ** 2) - fit.value for a in values]
    np.testing.assert_allclose(deviances, np.divide(rises, fit.value / 39), atol=1e-8)


def test_a_fit_can_be_pickled():
    fit = ds.least_squares(decay, [1, 1])
    assert pickle.loads(pickle.dumps(fit)).interval(1) == fit.interval(1)
