import numpy as np
import pytest
import scipy.optimize
import scipy.stats
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit

import downslope as ds

T = np.linspace(0, 4, 40)
Y = 3 * np.exp(-1.3 * T) + 0.5 + np.random.default_rng(0).normal(0, 0.05, 40)


def decay(p, y=Y):
    return y - p[0] * np.exp(-p[1] * T) - p[2]


def reference(residuals, x0):
    """SciPy's solution with exact derivatives, and its standard errors."""
    found = scipy.optimize.least_squares(residuals, x0, "cs", ftol=1e-15, xtol=1e-15, gtol=1e-15)
    variance = 2 * found.cost / (len(found.fun) - len(x0))
    return found.x, np.sqrt(variance * np.linalg.inv(found.jac.T @ found.jac).diagonal())


X, ERRORS = reference(decay, [3, 1, 0.5])


@given(st.integers(0, 10**6), st.integers(1, 6))
@settings(derandomize=True, deadline=None, max_examples=20)
def test_a_linear_model_matches_the_textbook(seed, size):
    random = np.random.default_rng(seed)
    A, b = random.normal(size=(20, size)), random.normal(size=20)
    units = 10 ** random.uniform(-8, 8, size)
    fit = ds.least_squares(lambda x: b - A @ (x / units), np.zeros(size))
    x, (total,), *_ = np.linalg.lstsq(A, b)
    covariance = np.linalg.inv(A.T @ A) * total / (20 - size)
    errors = np.sqrt(covariance.diagonal())
    assert (fit.converged, fit.degrees_of_freedom) == (True, 20 - size)
    np.testing.assert_allclose(fit.x / units, x, atol=1e-8)
    np.testing.assert_allclose(fit.covariance / np.outer(units, units), covariance, atol=1e-9)
    np.testing.assert_allclose(fit.correlation, covariance / np.outer(errors, errors), atol=1e-7)
    expected = scipy.stats.t.interval(0.9, 20 - size, x[0], errors[0])
    np.testing.assert_allclose(np.divide(fit.interval(0, 0.9), units[0]), expected, atol=1e-6)
    log_likelihood = scipy.stats.norm.logpdf(b - A @ x, 0, np.sqrt(total / 20)).sum()
    assert fit.aic == pytest.approx(2 * (size + 1) - 2 * log_likelihood)
    assert fit.bic == pytest.approx(np.log(20) * (size + 1) - 2 * log_likelihood)


@pytest.mark.parametrize("size", [1e-160, 1, 1e160])
@pytest.mark.parametrize("units", [1, np.array([1e-12, 1e9, 1e3])])
def test_units_change_nothing(size, units):
    fit = ds.least_squares(lambda p: size * decay(p / units), np.array([1, 1, 1]) * units)
    np.testing.assert_allclose(fit.x / units, X, rtol=1e-7)
    np.testing.assert_allclose(fit.standard_errors / units, ERRORS, rtol=1e-6)
    assert fit.evaluations < 100


@pytest.mark.parametrize("x0", [[0, 0, 0], [1, 1e4, 0], [1, -8, 0], [1e-9, 1, 1e-9]])
def test_poor_starts(x0):
    fit = ds.least_squares(decay, x0)
    assert fit.converged
    np.testing.assert_allclose(fit.x, X, rtol=1e-6)
    np.testing.assert_allclose(fit.standard_errors, ERRORS, rtol=1e-4)


def test_a_symmetric_start_is_left():
    y = 3 * np.exp(-3 * T) + 2 * np.exp(-0.4 * T)
    fit = ds.least_squares(lambda p: y - p[:2] @ np.exp(-np.outer(p[2:], T)), np.ones(4))
    np.testing.assert_allclose(np.sort(fit.x), [0.4, 2, 3, 3], rtol=1e-9)


def test_a_time_stamp_as_a_parameter():
    def peak(p, origin):
        return np.exp(-((T - 2) ** 2)) + Y / 50 - p[0] * np.exp(-((T - (p[1] - origin)) ** 2))

    x, errors = reference(lambda p: peak(p, 0), [1, 2])
    fit = ds.least_squares(peak, [2, 1.7e9 + 1.6], args=(1.7e9,))
    np.testing.assert_allclose(fit.x - [0, 1.7e9], x, atol=1e-6)
    np.testing.assert_allclose(fit.standard_errors, errors, rtol=1e-4)


@pytest.mark.parametrize("f", [lambda p: decay(p).astype("f4"), lambda p: decay(p.astype("f4"))])
def test_single_precision(f):
    np.testing.assert_allclose(ds.least_squares(f, [1, 1, 0]).standard_errors, ERRORS, rtol=2e-3)


@pytest.mark.parametrize("sigma", [0.05, 0.02 + T / 50, 0.003 * 0.5 ** abs(T - T[:, None])])
def test_known_errors_are_not_rescaled(sigma):
    fit = ds.least_squares(decay, [1, 1, 0], sigma=sigma)
    full = sigma if np.ndim(sigma) == 2 else np.diag(np.broadcast_to(sigma, 40) ** 2)
    x, covariance = scipy.optimize.curve_fit(
        lambda _, *p: Y - decay(p), T, Y, X, full, absolute_sigma=True, ftol=1e-14, xtol=1e-14
    )
    np.testing.assert_allclose(fit.x, x, rtol=1e-5)
    np.testing.assert_allclose(fit.covariance, covariance, rtol=1e-4)
    assert fit.log_likelihood == pytest.approx(
        scipy.stats.multivariate_normal.logpdf(decay(x), cov=full)
    )
    assert ("χ² is too large" in fit.message) == (np.ndim(sigma) == 2)


@pytest.mark.parametrize("loss", ["huber", "soft_l1", "cauchy"])
def test_a_robust_loss_ignores_outliers(loss):
    y = Y.copy()
    y[[5, 17, 30]] += [5, -3, 1e4]
    fit = ds.least_squares(decay, [1, 1, 0], args=(y,), loss=loss)
    assert fit.converged
    assert (abs(fit.x - X) < ERRORS).all()
    np.testing.assert_allclose(fit.standard_errors, ERRORS, rtol=0.3)
    scaled = ds.least_squares(decay, [1, 1, 0], args=(y,), loss=loss, loss_scale=0.1)
    options = {"loss": loss, "f_scale": 0.1, "args": (y,), "ftol": None, "gtol": 1e-12}
    np.testing.assert_allclose(
        scaled.x, scipy.optimize.least_squares(decay, X, **options).x, rtol=1e-6
    )


def test_a_parameter_on_its_bound_gets_no_error_and_the_others_keep_theirs():
    def residuals(p):
        assert p["floor"] >= 0.6
        return decay([p["height"], p["rate"], p["floor"]])

    x0 = {"height": 1, "rate": 1, "floor": 1}
    fit = ds.least_squares(residuals, x0, {"floor": (0.6, None)})
    x, errors = reference(lambda p: decay([*p, 0.6]), [3, 1])
    assert (fit.converged, fit.at_bound, fit.x["floor"]) == (True, ["floor"], 0.6)
    np.testing.assert_allclose(list(fit.standard_errors.values()), [*errors, np.nan], rtol=1e-6)
    assert fit.interval("floor")[0] == 0.6 < fit.interval("floor")[1] < 0.61
    assert np.isnan(fit.propagate(lambda p: p["floor"] + p["rate"]).standard_error)
    held = ds.least_squares(residuals, {**x0, "floor": 0.6}, fixed=["floor"])
    np.testing.assert_allclose(list(held.x.values()), [*x, 0.6], rtol=1e-7)
    np.testing.assert_allclose(list(held.standard_errors.values()), [*errors, 0], rtol=1e-6)


@pytest.mark.parametrize(
    ("height", "undetermined"),
    [
        (lambda p: p[0] * p[3], [0, 3]),
        (lambda p: p[0] + 1e-6 * p[3], [0, 3]),
        (lambda p: p[0] * np.exp(p[3]), [0, 3]),
        (lambda p: p[0], [3]),
    ],
)
def test_undetermined_parameters_are_named_and_the_others_keep_their_errors(height, undetermined):
    fit = ds.least_squares(lambda p: decay([height(p), p[1], p[2]]), [1, 1, 0, 2])
    assert (fit.converged, fit.undetermined, fit.degrees_of_freedom) == (True, undetermined, 37)
    assert np.isinf(fit.standard_errors[undetermined]).all()
    np.testing.assert_allclose(fit.standard_errors[1:3], ERRORS[1:], rtol=1e-6)
    errors = fit.propagate(lambda p: [height(p), p[3]]).standard_error
    np.testing.assert_allclose(errors, [ERRORS[0], np.inf], rtol=1e-6)
    assert fit.interval(3)[1] > 20


@pytest.mark.parametrize("x0", [[0, 1, 0, 9], [1, 1, 0, 1], [9, 1, 0, 0]])
def test_a_level_valley_that_ends_on_a_bound_is_still_undetermined(x0):
    fit = ds.least_squares(lambda p: decay([p[0] + p[3], p[1], p[2]]), x0, (0, None))
    assert (fit.undetermined, fit.at_bound) == ([0, 3], [])


@pytest.mark.parametrize("x0", [1.0, 1.3, 5.0])
def test_no_optimum_is_claimed_against_what_may_be_a_bug(x0):
    fit = ds.least_squares(lambda p: p * T if p > 0.5 else int("oops"), x0)
    assert fit.status == "stuck"
    assert "invalid literal" in fit.message


def test_a_sigmoid_that_is_saturated_at_the_start():
    years = np.linspace(1950, 2020, 36)
    y = 300 * expit((years - 1985) / 8)
    fit = ds.least_squares(lambda p: y - p[0] * expit((years - p[1]) / p[2]), [1, 1, 1])
    np.testing.assert_allclose(fit.x, [300, 1985, 8])


def test_an_asymptote_that_leads_to_a_bound_is_followed_back():
    molar = np.tile([0.1, 0.2, 0.5, 1, 2, 5, 10, 20], (3, 1)) * 1e-6
    rates = np.array([[2e-9], [3e-9], [5e-9]]) * molar / (1.5e-6 + molar)
    fit = ds.least_squares(
        lambda p: rates - p[:3, None] * molar / (p[3] + molar), np.ones(4), (0, None)
    )
    np.testing.assert_allclose(fit.x, [2e-9, 3e-9, 5e-9, 1.5e-6])


def test_a_valley_without_an_end_is_given_up_early():
    bent_up = 1 + T + 0.02 * T**2 + np.random.default_rng(0).normal(0, 0.02, T.size)
    fit = ds.least_squares(lambda p: bent_up - p[0] * -np.expm1(-(p[1] ** 2) * T) - p[2], [1, 1, 0])
    assert (fit.status, fit.undetermined) == ("diverged", [0, 1])
    assert fit.evaluations < 10_000


@pytest.mark.parametrize("second_rate", [None, 1.301])
def test_many_residuals_give_the_same_answer_by_their_short_cuts(second_rate):
    t = np.linspace(0, 4, 3000)
    y = 3 * np.exp(-1.3 * t) + 0.5 + np.random.default_rng(0).normal(0, 0.05, t.size)
    shapes = np.exp(-np.outer(t, [1.3, 1.3 if second_rate is None else second_rate]))

    def residuals(p):
        curve = p[0] * np.exp(-p[1] * t) if second_rate is None else shapes @ p[:2]
        return y - curve - p[2]

    fit, (x, errors) = ds.least_squares(residuals, [1, 1, 0]), reference(residuals, [1, 1, 0])
    np.testing.assert_allclose((fit.x - x) / errors, 0, atol=1e-5)
    np.testing.assert_allclose(fit.standard_errors, errors, rtol=1e-5)


def test_an_asymptote_is_no_optimum():
    y = 2 * (T > 0) + 0.01 * np.cos(3 * T)
    fit = ds.least_squares(lambda p: y - p[0] * (1 - np.exp(-p[1] * T)), [1, 1])
    assert (fit.status, fit.undetermined) == ("diverged", [1])
    assert 10 < fit.interval(1)[0] < fit.interval(1)[1] == np.inf


def test_endings_without_errors():
    assert ds.least_squares(lambda p: Y, [1, 2]).status == "flat"
    square = ds.least_squares(lambda p: [p[0] ** 2 - 2, p[1]], [1, 1])
    assert square.x[0] == pytest.approx(2**0.5)
    assert np.isnan(square.standard_errors).all()
    assert "pass sigma=" in square.message


@pytest.mark.parametrize("loss", ["linear", "huber"])
@pytest.mark.parametrize("budget", [1, 10, 30])
def test_the_budget_is_never_passed(loss, budget):
    calls = []
    fit = ds.least_squares(
        lambda p: calls.append(p) or decay(p), [1, 1, 0], loss=loss, max_evaluations=budget
    )
    assert (fit.status, len(calls), fit.evaluations) == ("max_evaluations", budget, budget)
    np.testing.assert_array_equal(fit.residuals, decay(fit.x))
    with pytest.raises(ValueError, match="no intervals"):
        fit.interval(0)


@pytest.mark.parametrize("x0", [[1, 1, 0], [2, 1, 1], [5, 2, 1], [1, 3, 0]])
def test_a_budget_that_ends_at_the_last_call(x0):
    def rounded(p):
        return decay(p.astype("f4"))

    budget = ds.least_squares(rounded, x0).evaluations - 1
    assert ds.least_squares(rounded, x0, max_evaluations=budget).status == "max_evaluations"


@pytest.mark.parametrize("sigma", [None, 0.05])
@pytest.mark.parametrize("size", [1e160, 1e300])
def test_a_start_so_far_off_that_the_cost_underflows(size, sigma):
    fit, near = (
        ds.least_squares(lambda p: Y - p[0] - p[1] * T, [x0, x0], sigma=sigma) for x0 in (size, 1)
    )
    assert (fit.status, fit.undetermined) == ("converged", [])
    assert fit.value == pytest.approx(near.value)
    np.testing.assert_allclose(fit.x, near.x)
    np.testing.assert_allclose(fit.standard_errors, near.standard_errors)


def test_residuals_may_reuse_their_array():
    out = np.empty(40)
    fit = ds.least_squares(lambda p: np.add(decay(p), 0, out=out), [1, 1, 0])
    np.testing.assert_allclose(fit.standard_errors, ERRORS, rtol=1e-6)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"residuals": lambda p: np.sum(decay(p) ** 2)}, "not their sum"),
        ({"residuals": lambda p: None}, "returned None"),
        ({"residuals": lambda p: []}, "empty"),
        ({"residuals": lambda p: decay(p) + np.where(T == 0, np.nan, 0)}, r"not finite at \[0\]"),
        ({"residuals": lambda p: decay(p)[: 40 if p[0] == 1 else 30]}, "shape"),
        ({"residuals": lambda p: decay(p) * 1j}, "real numbers"),
        ({"sigma": [1, 2]}, "sigma has shape"),
        ({"sigma": T}, "entry 0 is 0"),
        ({"sigma": np.ones((40, 40))}, "positive definite"),
        ({"loss": "l1"}, "huber"),
        ({"loss_scale": 1}, "robust loss"),
    ],
)
def test_bad_input(options, words):
    with pytest.raises((TypeError, ValueError), match=words):
        ds.least_squares(**{"residuals": decay, "x0": [1, 1, 0], **options})


@pytest.mark.parametrize("bounds", [None, (0, None)])
def test_a_parameter_whose_start_is_too_small_to_have_any_effect(bounds):
    fit = ds.least_squares(lambda p: 1e9 * (3 - Y) - p[0] - p[1] * 1e-9 * T, [1, 1], bounds)
    np.testing.assert_allclose(fit.x / [1e9, 1e18], np.polyfit(T, 3 - Y, 1)[::-1], rtol=1e-6)


@given(
    st.lists(st.sampled_from([0, 1, -1, 1e-300, 1e-12, 1e9]), min_size=3, max_size=3),
    st.sampled_from([1e-200, 1, 1e200]),
    st.booleans(),
)
@settings(derandomize=True, deadline=None, max_examples=30)
def test_any_start_ends_with_a_status_and_no_higher_than_it_began(x0, size, is_bounded):
    bounds = (np.minimum(x0, 0), None) if is_bounded else None
    fit = ds.least_squares(lambda p: size * decay(p), x0, bounds, max_evaluations=1000)
    assert str(fit).startswith(fit.status)
    assert np.linalg.norm(decay(fit.x)) <= np.linalg.norm(decay(x0)) * (1 + 1e-12)
