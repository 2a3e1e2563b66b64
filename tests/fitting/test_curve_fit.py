"""One curve: SciPy's forms of the call, other kinds of data, and the search for a start."""

import functools
import math
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import integrate, optimize, stats

import downslope as ds

T = np.linspace(0, 4, 50)
START = [2, 1, 0.4]


def decay(t, a, b, c):
    return a * np.exp(-b * t) + c


def noisy(values, size=0.05, seed=0):
    return values + np.random.default_rng(seed).normal(0, size, np.shape(values))


Y = noisy(decay(T, 2.5, 1.3, 0.5))
SIGMA = np.linspace(0.03, 0.09, len(T))
COVARIANCE = np.outer(SIGMA, SIGMA) * 0.5 ** np.abs(np.subtract.outer(range(50), range(50)))
GAPPY = np.where(np.arange(50) % 9 == 4, np.nan, Y)


def slopes(t, a, b, c):
    return np.transpose([np.exp(-b * t), -a * t * np.exp(-b * t), np.ones_like(t)])


def assert_same(found, expected, tolerance=2e-4):
    (estimates, covariance), (wanted, matrix) = found, expected
    errors = np.sqrt(np.diag(matrix))
    np.testing.assert_allclose(estimates, wanted, rtol=tolerance)
    np.testing.assert_allclose((covariance - matrix) / np.outer(errors, errors), 0, atol=1e-3)


class Callable:
    def __call__(self, t, a, b, c):
        return decay(t, a, b, c)


@pytest.mark.parametrize(
    ("arguments", "options"),
    [
        ((decay, T, Y), {}),
        ((decay, T.tolist(), Y.tolist(), START), {}),
        ((decay, T, Y, np.array(START), SIGMA, True), {}),
        ((), {"f": decay, "xdata": T, "ydata": Y, "p0": tuple(START)}),
        ((decay, T, Y), {"sigma": SIGMA}),
        ((decay, T, Y), {"sigma": 0.05, "absolute_sigma": True}),
        ((decay, T, Y), {"absolute_sigma": True}),
        ((decay, T, Y), {"sigma": COVARIANCE}),
        ((decay, T, Y), {"sigma": COVARIANCE, "absolute_sigma": True}),
        ((decay, T, Y), {"bounds": (0, [3.0, 1.0, 0.5])}),
        ((decay, T, Y), {"bounds": (-np.inf, np.inf)}),
        ((decay, T, Y), {"bounds": optimize.Bounds([0, 0, 0.6], np.inf), "method": "dogbox"}),
        ((decay, T, GAPPY), {"nan_policy": "omit", "sigma": SIGMA}),
        ((decay, T + 0 * GAPPY, Y), {"nan_policy": "omit", "sigma": COVARIANCE}),
        ((decay, T, Y), {"jac": slopes, "method": "lm", "ftol": 1e-12, "maxfev": 800}),
        ((decay, T, Y), {"method": "trf", "x_scale": [1, 1, 1], "max_nfev": 300}),
        ((decay, T, Y), {"check_finite": False}),
        ((lambda t, *p: decay(t, *p), T, Y, START), {}),
        ((lambda t, a, b, c=0.5: decay(t, a, b, c), T, Y, START[:2]), {}),
        ((functools.partial(decay, c=0.5), T, Y, START[:2]), {}),
        ((Callable().__call__, T, Y), {}),
        ((Callable(), T, Y, START), {}),
        ((lambda t, b: decay(t, 2.5, b, 0.5), T, Y, 1.0), {}),
        ((lambda _, a, b, c: decay(T, a, b, c), None, Y), {}),
        ((lambda x, a, b, c: decay(x["t"], a, b, c), {"t": T}, Y), {}),
        ((lambda x, a, b, c: decay(x[0], a, b, c * x[1]), (T, np.cos(T)), Y), {}),
        ((lambda x, a, b, c: decay(x[:, 0], a, b, c * x[:, 1]), np.c_[T, np.cos(T)], Y), {}),
        ((lambda t, a, b, c: [a * math.exp(-b * s) + c for s in t], T, Y), {}),
        ((lambda t, c: c, T, Y), {}),
        ((decay, pd.Series(T, range(7, 57)), pd.Series(Y, range(7, 57))), {}),
        ((decay, np.arange(50), Y, [2, 0.1, 0.4]), {}),
    ],
)
def test_each_form_of_scipys_call_gives_its_answer(arguments, options):
    assert_same(ds.curve_fit(*arguments, **options), optimize.curve_fit(*arguments, **options))


@pytest.mark.parametrize("loss", ["huber", "soft_l1", "cauchy"])
def test_a_robust_loss_gives_scipys_estimates(loss):
    arguments = decay, T, np.where(np.arange(50) == 9, 30, Y), START
    options = {"method": "trf", "loss": loss, "f_scale": 0.1}
    expected = optimize.curve_fit(*arguments, **options)[0]
    assert ds.curve_fit(*arguments, **options)[0] == pytest.approx(expected, rel=1e-3)


def test_full_output():
    *pair, details, message, flag = ds.curve_fit(decay, T, Y, sigma=SIGMA, full_output=True)
    expected = optimize.curve_fit(decay, T, Y, sigma=SIGMA, full_output=True)
    assert_same(pair, expected[:2])
    assert details["fvec"] == pytest.approx(expected[2]["fvec"], abs=1e-3)
    assert flag == 1
    assert "optimum" in message


@pytest.mark.parametrize("model", [decay, lambda t, a, b, c: decay(t, a, float(b), c)])
def test_maxfev_bounds_the_calls(model):
    calls = []
    with pytest.raises(RuntimeError, match="maxfev = 3"):
        ds.curve_fit(lambda t, *p: calls.append(p) or model(t, *p), T, Y, [9, 9, 9], maxfev=3)
    assert len(calls) <= 3


def test_an_unknown_covariance_is_scipys_warning():
    fit = ds.curve_fit(lambda t, a, b, c, d: decay(t, a * d, b, c), T, Y)
    assert fit.undetermined == ["a", "d"]
    with pytest.warns(optimize.OptimizeWarning, match="do not determine a and d"):
        _, covariance = fit
    assert covariance[0, 0] == np.inf


@pytest.mark.parametrize(
    ("arguments", "options", "words"),
    [
        ((decay, T, GAPPY), {}, r"y contains NaN at \[4\].*nan_policy"),
        ((decay, T + 0 * GAPPY, Y), {"nan_policy": "raise"}, "x contains NaN"),
        ((decay, T, Y[:-1]), {}, "49 points"),
        ((decay, T[:2], Y[:2]), {}, "too few"),
        ((decay, [], []), {}, "y must hold"),
        ((decay, T, Y[:, None]), {}, "ravel"),
        ((decay, T, Y, [1, 1]), {}, "p0 has 2 values"),
        ((decay, T, Y, {"rate": 1}), {}, "p0 names 'rate'"),
        ((decay, T, Y, START), {"bounds": (0, 1)}, "a = 2, outside its bounds"),
        ((decay, T, Y), {"bounds": [(0, 1)] * 3}, r"\(lower, upper\)"),
        ((decay, T, Y), {"bounds": {"a": 3}}, r"\(lower, upper\)"),
        ((decay, T, Y), {"sigma": 0 * SIGMA}, "sigma must be positive"),
        ((decay, T, Y), {"fixed": ["c"]}, "give its value"),
        ((decay, T, Y), {"shared": ["c"]}, "needs groups"),
        ((decay, T, Y), {"weights": 1}, "no argument 'weights'"),
        ((lambda t, *p: t, T, Y), {}, "cannot be counted"),
        ((lambda t, a: None, T, Y), {}, "returned None"),
        ((lambda t, a: a * t * np.nan, T, Y), {}, "model is not finite"),
    ],
)
def test_bad_input_is_named(arguments, options, words):
    with pytest.raises((ValueError, TypeError), match=words):
        ds.curve_fit(*arguments, **options)


def test_a_bug_in_the_model_is_raised_as_it_is():
    with pytest.raises(KeyError, match="typo"):
        ds.curve_fit(lambda t, a: a * {}["typo"], T, Y)


def test_names_fixed_parameters_and_bounds_by_name():
    fit = ds.curve_fit(decay, T, Y, {"c": 0.5}, fixed="c", bounds={"b": np.array([0, 9])})
    expected = optimize.curve_fit(lambda t, a, b: decay(t, a, b, 0.5), T, Y)[0]
    assert fit.x == pytest.approx({"a": expected[0], "b": expected[1], "c": 0.5}, rel=1e-5)
    assert fit.standard_errors["c"] == 0


def test_masked_values_are_gaps_and_nothing_is_changed():
    x, y = T.copy(), np.ma.array(np.nan_to_num(GAPPY, nan=1e9), mask=np.isnan(GAPPY))
    expected = optimize.curve_fit(decay, T, GAPPY, nan_policy="omit")
    assert_same(fit := ds.curve_fit(decay, x, y), expected)
    assert_same(ds.curve_fit(decay, pl.Series(T), pl.Series(GAPPY), nan_policy="omit"), expected)
    assert y.data.max() == 1e9
    interval, x[:], y[:] = fit.interval("b"), 0, 0
    assert fit.interval("b") == interval


def test_complex_data_are_fitted_in_both_parts():
    def impedance(w, r, c):
        return r / (1 + 1j * w * r * c)

    def parts(z):
        return np.r_[z.real, z.imag]

    w = np.geomspace(10, 1e6, 40)
    z = noisy(impedance(w, 470, 2e-6), 3) + 1j * noisy(0 * w, 3, seed=1)
    expected = optimize.curve_fit(
        lambda w, r, c: parts(impedance(w, r, c * 1e-6)), w, parts(z), [400, 1]
    )
    fit, units = ds.curve_fit(impedance, w, z), np.array([1, 1e-6])
    assert_same(fit, (expected[0] * units, expected[1] * np.outer(units, units)))
    lower, upper = fit.band(w)
    assert (parts(lower) < parts(fit.predict(w))).all()
    assert (parts(upper) > parts(fit.predict(w))).all()


def test_the_band_is_the_closed_form():
    fit, at = ds.curve_fit(decay, T, Y), np.array([0.3, 2.0, 9.0])
    (estimates, covariance), (lower, upper) = fit, fit.band(at, level=0.9)
    J = slopes(at, *estimates)
    half = stats.t.ppf(0.95, 47) * np.sqrt(np.diag(J @ covariance @ J.T))
    assert fit.predict(at) == pytest.approx(decay(at, *estimates))
    assert (upper - lower) / 2 == pytest.approx(half, rel=1e-6)
    assert fit.band(0.3, level=0.9).lower == pytest.approx(lower[0])


def test_a_fit_of_a_lambda_is_pickled_whole_and_gives_frames():
    fit = ds.curve_fit(lambda t, a, b: decay(t, a, b, 0.5), T, Y)
    copy = pickle.loads(pickle.dumps(fit))
    assert (copy.x, copy.predict(1.0), copy.interval("b")) == (
        fit.x,
        fit.predict(1.0),
        fit.interval("b"),
    )
    frame = fit.table(0.95).to_pandas().set_index("parameter")
    assert tuple(frame.loc["b", ["lower", "upper"]]) == fit.interval("b")
    assert fit.table().to_polars()["estimate"].to_list() == [*fit.x.values()]


def wave(x, height, frequency, phase, floor):
    return height * np.sin(2 * np.pi * frequency * x + phase) + floor


def hill(x, bottom, top, half, slope):
    return bottom + (top - bottom) / (1 + (half / x) ** slope)


def peaks(x, h1, c1, w1, h2, c2, w2, floor):
    return h1 * np.exp(-(((x - c1) / w1) ** 2)) + h2 / (1 + ((x - c2) / w2) ** 2) + floor


def hinge(x, knee, slope, floor):
    return np.where(x > knee, slope * (x - knee), 0) + floor


def hard_curve(model, span, size):
    x = span * np.linspace(0, 1, 150)
    return {
        wave: (x, [size, 11.3 / span, 1, 4 * size]),
        hill: (span * np.r_[0, np.geomspace(1e-3, 1e2, 11)], [size / 9, size, span / 3, 1.4]),
        peaks: (x + 9 * span, [size, 9.3 * span, span / 40, size / 3, 9.7 * span, span / 30, size]),
        hinge: (x, [0.6 * span, size / span, size]),
    }[model]


@pytest.mark.parametrize("model", [wave, hill, peaks, hinge])
@pytest.mark.parametrize(("span", "size"), [(1, 1), (1e-7, 1e5), (3e4, 1e-9)])
@pytest.mark.parametrize("factor", [None, 7])
def test_the_best_optimum_is_found_from_no_start_or_a_poor_one(model, span, size, factor):
    x, truth = hard_curve(model, span, size)
    with np.errstate(all="ignore"):
        y = noisy(model(x, *truth), 0.02 * size)
        best = optimize.curve_fit(model, x, y, truth, full_output=True)[2]["fvec"]
    start = factor and [factor * value for value in truth]
    fit = ds.curve_fit(model, x, y, start)
    assert fit.converged
    assert fit.value <= 1.0001 * best @ best
    assert fit.x == ds.curve_fit(model, x, y, start).x


def test_leaving_a_poor_start_is_said_and_bounds_prevent_it():
    x, truth = hard_curve(wave, 1, 1)
    y, start = noisy(wave(x, *truth)), [1, 3, 0, 4]
    fit = ds.curve_fit(wave, x, y, start)
    assert [*fit.x.values()] == pytest.approx(truth, rel=0.03)
    assert "another optimum" in fit.message
    assert 2 <= ds.curve_fit(wave, x, y, start, bounds={"frequency": (2, 4)}).x["frequency"] <= 4


def test_a_long_curve_keeps_its_narrow_peak():
    def line(x, height, centre, width):
        return height * np.exp(-(((x - centre) / width) ** 2))

    x = np.linspace(0, 1000, 20_000)
    fit = ds.curve_fit(line, x, noisy(line(x, 5, 617, 0.4)))
    assert [*fit.x.values()] == pytest.approx([5, 617, 0.4], rel=0.02)


def test_exact_data_give_exact_estimates():
    fit = ds.curve_fit(decay, T, decay(T, 2.5, 1.3, 0.5))
    assert fit.converged
    assert [*fit.x.values()] == pytest.approx([2.5, 1.3, 0.5], rel=1e-12)


def test_a_model_that_solves_an_equation():
    def solved(t, a, b, c):
        return integrate.odeint(lambda y, _: -b * (y - c), a + c, t, rtol=1e-10, atol=1e-10)[:, 0]

    assert_same(ds.curve_fit(solved, T, Y, START), optimize.curve_fit(decay, T, Y))


def test_an_optimum_on_a_kink_has_errors_even_if_the_model_is_not_traced():
    x, truth = hard_curve(hinge, 1, 1)
    y = noisy(hinge(x, *truth), 0.02)
    fit = ds.curve_fit(lambda x, knee, *rest: hinge(x, float(knee), *rest), x, y, [0.59, 1, 1])
    expected, covariance = optimize.curve_fit(hinge, x, y, truth)
    assert "kink" in fit.message
    assert fit[0] == pytest.approx(expected, rel=1e-3)
    assert np.diag(fit[1]) ** 0.5 == pytest.approx(np.diag(covariance) ** 0.5, rel=0.1)
