import pickle

import numpy as np
import pytest
import scipy.stats
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit

import downslope as ds

RANDOM = np.random.default_rng(0)
Y = RANDOM.normal(3, 2, 50)
MEAN, DEVIATION = Y.mean(), Y.std()
ERRORS = DEVIATION / np.sqrt([50, 100])


def normal(mean, deviation, y=Y):
    return np.log(deviation) + ((y - mean) / deviation) ** 2 / 2


def named_normal(p):
    return normal(p["mean"], p["표준편차"])


def logistic(b, X, y):
    return np.logaddexp(0, X @ b) - y * (X @ b)


@given(st.floats(-12, 12), st.floats(-6, 6), st.floats(-1, 2))
@settings(derandomize=True, deadline=None, max_examples=30)
def test_a_normal_sample_in_any_units(decades, shift, roughness):
    unit, offset = 10**decades, np.sign(shift) * 10 ** abs(shift)
    x0 = np.array([offset + 10**roughness, 10**roughness]) * unit
    fit = ds.maximum_likelihood(lambda p: normal(*p, (Y + offset) * unit), x0)
    assert fit.converged
    np.testing.assert_allclose(fit.x / unit - [offset, 0], [MEAN, DEVIATION], atol=1e-5)
    np.testing.assert_allclose(fit.standard_errors / unit, ERRORS, rtol=1e-4)


@pytest.mark.parametrize("centre", [0, 2010])
def test_logistic_regression_has_the_errors_of_its_information_matrix(centre):
    random = np.random.default_rng(1)
    X = np.column_stack([np.ones(300), random.normal(centre, 5, 300), random.normal(5e4, 1e4, 300)])
    y = random.random(300) < expit((X[:, 1] - centre) / 5)
    fit = ds.maximum_likelihood(logistic, np.zeros(3), args=(X, y))
    chances = expit(X @ fit.x)
    covariance = np.linalg.inv(X.T * (chances * (1 - chances)) @ X)
    np.testing.assert_allclose(fit.covariance, covariance, rtol=1e-4)
    assert (abs(covariance @ ((chances - y) @ X)) < 1e-5 * fit.standard_errors).all()
    assert fit.bic == pytest.approx(3 * np.log(300) + 2 * fit.value)
    assert fit.evaluations < 400


def test_a_mixture_from_a_rough_start_is_a_fixed_point_of_em():
    y = np.concatenate([RANDOM.normal(0, 1, 300), RANDOM.normal(4, 0.7, 200)])

    def parts(p):
        return np.exp(-normal(p["means"], p["widths"], y[:, None])) * [p["share"], 1 - p["share"]]

    x0 = {"share": 0.5, "means": [-1, 2], "widths": [3, 3]}
    bounds = {"share": (0, 1), "widths": (0, None)}
    fit = ds.maximum_likelihood(lambda p: -np.log(parts(p).sum(axis=1)), x0, bounds)
    shares = parts(fit.x) / parts(fit.x).sum(axis=1, keepdims=True)
    np.testing.assert_allclose(fit.x["means"], y @ shares / shares.sum(axis=0), atol=1e-6)
    np.testing.assert_allclose(np.sort(fit.x["means"]), [0, 4], atol=0.2)
    assert fit.interval(("means", 1))[0] < fit.x["means"][1]
    with pytest.raises(ValueError, match="name one entry"):
        fit.interval("means")


@pytest.mark.parametrize("level", [0.68, 0.95, 0.999])
def test_profile_intervals_match_closed_forms(level):
    fit = ds.maximum_likelihood(named_normal, {"mean": 0, "표준편차": 1})
    rise = scipy.stats.chi2.ppf(level, 1)
    half = DEVIATION * np.sqrt(np.expm1(rise / 50))
    np.testing.assert_allclose(fit.interval("mean", level), [MEAN - half, MEAN + half], rtol=1e-6)
    values, deviances = fit.profile("표준편차", level)
    expected = [2 * (normal(MEAN, value).sum() - fit.value) for value in values]
    np.testing.assert_allclose(deviances, expected, atol=1e-6)
    np.testing.assert_allclose(deviances[[0, -1]], rise, rtol=1e-5)


def test_any_function_of_the_parameters_gets_its_error():
    fit = ds.maximum_likelihood(lambda p: normal(*p), [0, 1])
    value, error = fit.propagate(lambda p, z: p[0] + z * p[1], args=(2,))
    assert (value, error) == pytest.approx((MEAN + 2 * DEVIATION, np.hypot(*ERRORS * [1, 2])), 1e-5)


def test_the_table():
    fit = ds.maximum_likelihood(
        named_normal, {"mean": 0, "표준편차": 1, "spare": 1, "c": 2}, fixed="c"
    )
    lines = fit.table(0.95).splitlines()
    assert "do not determine spare" in lines[0]
    assert lines[3].split()[:3] == ["mean", f"{MEAN:.6g}", f"{ERRORS[0]:.3f}"]
    assert len(lines[4]) == len(lines[3]) - 4  # each syllable is two cells wide
    assert lines[5].split()[2:] == ["undetermined", "-inf", "to", "inf"]
    assert lines[6].split() == ["c", "2", "fixed"]
    assert f"AIC {4 + 2 * fit.value:.7g}" in lines[-1]
    assert str(pickle.loads(pickle.dumps(fit))) == str(fit)


@pytest.mark.parametrize("bounded", [True, False])
def test_an_optimum_on_a_bound_or_an_edge(bounded):
    def f(p):
        assert p[0] >= 4 or not bounded
        return normal(*p).sum() if p[0] >= 4 else np.inf

    fit = ds.maximum_likelihood(f, [6, 1], [(4, None), (0, None)] if bounded else None)
    deviation = np.sqrt(np.mean((Y - 4) ** 2))
    assert (fit.converged, fit.at_bound, fit.undetermined) == (True, [0], [])
    np.testing.assert_allclose(fit.x, [4, deviation], rtol=1e-6)
    np.testing.assert_allclose(fit.standard_errors, [np.nan, deviation / 10], rtol=1e-4)


def test_a_level_valley_that_ends_on_a_bound_is_still_undetermined():
    fit = ds.maximum_likelihood(lambda p: normal(p[0] + p[2], p[1]), [0, 1, 20], (0, None))
    assert (fit.undetermined, fit.at_bound) == ([0, 2], [])


def test_no_successes_give_a_one_sided_interval():
    fit = ds.maximum_likelihood(lambda p: -20 * np.log1p(-p), 0.5, (0, 1))
    assert fit.interval(0) == pytest.approx((0, -np.expm1(-3.841459 / 40)), rel=1e-5)


@pytest.mark.parametrize("gap", [1e-1, 1e-3])
def test_an_optimum_just_inside_a_bound_keeps_its_error(gap):
    fit = ds.maximum_likelihood(lambda p: normal(*p), [6, 1], ([MEAN - gap, 0], None))
    assert fit.at_bound == []
    np.testing.assert_allclose(fit.standard_errors, ERRORS, rtol=1e-4)


@pytest.mark.parametrize("x0", [[1, 1, 1], [0.3, 5, 2], [-2, 1, 7]])
@pytest.mark.parametrize("mean", [np.multiply, np.add, np.hypot, np.divide])
def test_undetermined_parameters_are_named_and_the_others_keep_their_errors(mean, x0):
    fit = ds.maximum_likelihood(lambda p: normal(mean(p[0], p[2]), p[1]), x0)
    assert fit.undetermined == [0, 2]
    np.testing.assert_allclose(fit.standard_errors, [np.inf, ERRORS[1], np.inf], rtol=1e-4)
    assert fit.propagate(lambda p: mean(p[0], p[2])) == pytest.approx((MEAN, ERRORS[0]), rel=1e-4)


@pytest.mark.parametrize("seed", range(8))
def test_separable_classes_have_no_optimum(seed):
    random = np.random.default_rng(seed)
    X = np.column_stack([np.ones(200), random.normal(size=(200, 1 + seed % 3))])
    y = X @ random.normal(size=X.shape[1]) > 0
    assert ds.maximum_likelihood(logistic, 0 * X[0], args=(X, y)).status == "diverged"


def test_one_class_that_separates_leaves_the_other_errors_right():
    rare = np.arange(50) < 5
    y = rare | (np.arange(50) % 3 == 0)
    fit = ds.maximum_likelihood(logistic, [0, 0], args=(np.column_stack([np.ones(50), rare]), y))
    assert (fit.status, fit.undetermined) == ("diverged", [1])
    assert fit.standard_errors[0] == pytest.approx((1 / 15 + 1 / 30) ** 0.5, rel=1e-4)


@pytest.mark.parametrize(
    ("f", "status"),
    [
        (lambda p: np.log(p[1]) + abs(Y[:49] - p[0]) / p[1], "stuck"),
        (lambda p: (p[1] - 1) ** 2 - p[0], "diverged"),
        (lambda p: 3.0, "flat"),
    ],
)
def test_what_has_no_errors_gets_none(f, status):
    fit = ds.maximum_likelihood(f, [1, 1])
    assert fit.status == status
    assert not np.isfinite(fit.standard_errors).any()


def test_a_start_on_a_maximum_is_left():
    fit = ds.maximum_likelihood(lambda p: (p[0] ** 2 - 1) ** 2 + p[1] ** 2, [0, 0])
    np.testing.assert_allclose(abs(fit.x), [1, 0], atol=1e-6)


@pytest.mark.parametrize("hide", [np.float32, lambda value: float(np.float32(value)) / 3 * 3.0001])
def test_single_precision(hide):
    fit = ds.maximum_likelihood(lambda p: hide(normal(*p).sum()), [1, 1])
    np.testing.assert_allclose(fit.standard_errors, ERRORS, rtol=5e-3)


def test_a_likelihood_with_the_wrong_sign_is_pointed_out():
    sample = np.random.default_rng(5).laplace(1, 2, 300)
    fit = ds.maximum_likelihood(lambda p: scipy.stats.norm.logpdf(sample, *p), [0, 1])
    assert fit.status == "diverged"
    assert "sign" in fit.message


def test_errors_come_from_the_trend_and_not_from_a_dip_between_jumps():
    random = np.random.default_rng(0)

    def jagged(x):
        """A wide bowl, cut into pieces that each dip more sharply than it does."""
        within = (x - 100) % 0.4 - 0.2
        return (x - within - 100) ** 2 / 50 + 10 * within**2 + within + 1e-10 * random.normal()

    fit = ds.maximum_likelihood(jagged, 100.1)
    assert (fit.x, fit.standard_errors) == (pytest.approx(100, abs=1), pytest.approx(5, rel=0.1))
    assert "jagged" in fit.message


def test_noise_widens_the_steps():
    random = np.random.default_rng(0)
    fit = ds.maximum_likelihood(lambda p: normal(*p).sum() + 1e-7 * random.normal(), [1, 1])
    np.testing.assert_allclose(fit.standard_errors, ERRORS, rtol=2e-3)


def test_a_profile_that_finds_a_better_optimum_says_so():
    fit = ds.maximum_likelihood(lambda x: (x * x - 1) ** 2 + x / 2, 1.0)
    with pytest.raises(RuntimeError, match="fit again"):
        fit.interval(0)


@pytest.mark.parametrize("seed", [0, 2, 6, 8])
def test_noise_does_not_hide_a_large_parameter_that_starts_at_zero(seed):
    rng = np.random.default_rng(seed)
    year, other = rng.normal(size=(2, 400))
    design, counts = np.c_[np.full(400, 1e-3), year + 200, other], rng.poisson(np.exp(year / 2))

    def exact(b):
        return np.sum(np.exp(design @ b) - counts * (design @ b))

    def noisy(b):
        return exact(b) + np.random.default_rng(b.view(np.uint64)).normal(0, 1e-5)

    fit, expected = (ds.maximum_likelihood(f, [0, 0, 0]) for f in (noisy, exact))
    assert (fit.status, fit.undetermined) == ("converged", [])
    assert np.abs((fit.x - expected.x) / expected.standard_errors).max() < 0.3
    np.testing.assert_allclose(fit.standard_errors, expected.standard_errors, rtol=0.2)
