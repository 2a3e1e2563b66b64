"""Many curves, groups and shared parameters, by each of the ways in which a model is called."""

import math
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, special

import downslope as ds
from downslope.fitting.curves.tracing import trace
from downslope.fitting.kernels.steps import advance, new_runs

T = np.linspace(0, 4, 37)
START = [3, 1.3, 0.5]


def decay(t, a, b, c):
    return a * np.exp(-b * t) + c


def curves(count, model=decay, x=T, typical=START):
    random = np.random.default_rng(0)
    truths = typical * random.uniform(0.8, 1.2, (count, len(typical)))
    values = np.array([model(x, *truth) for truth in truths])
    return values + random.normal(0, 0.03, values.shape)


def assert_like_scipy(fits, model, xs, ys, start=START, rows=None, **options):
    estimates, covariances = fits
    for row in range(len(ys)) if rows is None else rows:
        wanted, matrix = optimize.curve_fit(model, xs[row], ys[row], start, **options)
        errors = np.sqrt(np.diag(matrix))
        assert fits.status[row] == "converged"
        np.testing.assert_allclose((estimates[row] - wanted) / errors, 0, atol=2e-3)
        np.testing.assert_allclose(
            (covariances[row] - matrix) / np.outer(errors, errors), 0, 0, 1e-3
        )
        assert [each[row] for each in fits.standard_errors.values()] == pytest.approx(errors, 1e-3)


def in_place(t, a, b, c):
    y = np.zeros_like(t)
    y += a * np.exp(-b * t)
    y += c
    return y


def aliased(t, a, b, c):
    """The name `kept` sees the addition, which a record of the operations would miss."""
    y = kept = a * np.exp(-b * t) + 0.1 * t
    y += c
    return (y + kept) / 2


_buffer = np.empty(len(T))


def reusing(t, a, b, c):
    _buffer[:] = decay(t, a, b, c)
    return _buffer


MODELS = {
    "traced": decay,
    "in place": in_place,
    "aliased": aliased,
    "blocks": lambda t, a, b, c: a * np.cbrt(np.exp(-3 * b * t)) + c,
    "branch": lambda t, a, b, c: decay(t, a, b, c) if b > 0 else t * np.nan,
    "loop": lambda t, a, b, c: np.array([a * math.exp(-b * s) + c for s in t]),
    "reused array": reusing,
    "sum of all": lambda t, a, b, c: 9 * a * np.exp(-b * t) / np.sum(np.exp(-b * t)) + c,
    "largest": lambda t, a, b, c: a * (t * np.exp(-b * t)) / np.max(t * np.exp(-b * t)) + c,
    "running sum": lambda t, a, b, c: np.cumsum(a * np.exp(-b * t)) / 9 + c,
    "reversed": lambda t, a, b, c: decay(t, a, b, c)[::-1],
    "mean of x": lambda t, a, b, c: decay(t - t.mean() + 2, a, b, c),
}


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
@pytest.mark.parametrize("start", [START, [3, 1.3, 0], None])
def test_any_model_gives_each_curve_scipys_answer(model, start):
    def fresh(t, *parameters):
        return np.array(model(t, *parameters))

    Y = curves(len(T), fresh)  # As many curves as points, so that a wrong axis still broadcasts.
    assert_like_scipy(ds.curve_fit(model, T, Y, start), fresh, [T] * len(Y), Y)
    expected = optimize.curve_fit(fresh, T, Y[0], START)[0]
    assert ds.curve_fit(model, T, Y[0], start)[0] == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("name", ["traced", "blocks", "loop", "mean of x", "largest"])
def test_groups_of_any_length_and_order(name):
    random, model = np.random.default_rng(0), MODELS[name]
    xs = [np.sort(random.uniform(0, 4, length)) for length in (9, 12, 15, 40, 130)]
    ys = [curves(at + 1, model, x)[-1] for at, x in enumerate(xs)]
    labels = np.repeat([*"abcde"], [*map(len, xs)])
    order = random.permutation(len(labels))
    fits = ds.curve_fit(model, np.hstack(xs)[order], np.hstack(ys)[order], by=labels[order])
    assert fits.groups.tolist() == [*"abcde"]
    assert_like_scipy(fits, model, xs, ys)
    assert fits.curve("b").x["a"] == pytest.approx(fits.x["a"][1], rel=1e-5)


def test_labels_from_pandas_may_be_missing():
    Y = curves(3)
    for dtype in ("string", "category", "object"):
        labels = pd.Series(np.repeat(["나", None, "가"], len(T)), dtype=dtype)
        fits = ds.curve_fit(decay, np.tile(T, 3), Y.ravel(), by=labels)
        assert fits.groups.tolist() == ["가", "나"]
        assert_like_scipy(fits, decay, [T, T], Y[[2, 0]])


def test_each_curve_may_have_its_own_x_errors_and_start():
    Y, X = curves(5), T * np.linspace(1, 2, 5)[:, None]
    starts, sigma = {"a": 3, "b": 1.3 / np.linspace(1, 2, 5)}, np.linspace(0.02, 0.04, len(T))
    for is_absolute in (True, False):
        fits = ds.curve_fit(decay, X, Y, starts, sigma, is_absolute)
        assert_like_scipy(fits, decay, X, Y, sigma=sigma, absolute_sigma=is_absolute)


@pytest.mark.parametrize("name", ["traced", "blocks", "loop"])
@pytest.mark.parametrize("start", [START, None])
def test_bad_curves_spoil_no_others(name, start):
    Y = curves(12)
    Y[0], Y[1], Y[2], Y[3, 2:] = np.nan, 0, np.random.default_rng(1).normal(size=len(T)), np.nan
    Y[4, ::3], Y[5] = np.nan, Y[5] * 1e200
    Y[6] = 4095
    fits = ds.curve_fit(MODELS[name], T, Y, start)
    assert fits.status[[0, 1, 3, 6]].tolist() == ["no_data", "no_signal", "no_data", "no_signal"]
    assert np.isnan(fits.x["b"][0])
    assert not fits.standard_errors["b"][2] < 0.3 * abs(fits.x["b"][2])
    assert fits.x["b"][5] == pytest.approx(ds.curve_fit(decay, T, Y[5] / 1e200).x["b"], rel=1e-4)
    assert_like_scipy(fits, decay, [T] * 12, Y, rows=[4, *range(7, 12)], nan_policy="omit")


def test_curves_that_are_far_from_the_start_are_mended():
    def peak(x, height, centre, width):
        return height * np.exp(-(((x - centre) / width) ** 2))

    x, centres = np.linspace(0, 100, 200), np.linspace(5, 95, 150)
    Y = peak(x, 2, centres[:, None], 2) + np.random.default_rng(0).normal(0, 0.05, (150, 200))
    for start in ([2, 50, 2], None):
        assert ds.curve_fit(peak, x, Y, start).x["centre"] == pytest.approx(centres, abs=0.15)


def test_threads_and_the_other_curves_change_no_answer():
    Y = curves(3000)
    whole, part = ds.curve_fit(decay, T, Y, START), ds.curve_fit(decay, T, Y[1700:1710], START)
    assert whole.converged.all()
    np.testing.assert_allclose(whole[0][1700:1710], part[0], rtol=1e-12)


def test_bounds_and_fixed_parameters_are_as_in_one_fit():
    Y, options = curves(8), {"fixed": ["c"], "bounds": {"b": (None, 1.3)}}
    fits = ds.curve_fit(decay, T, Y, {"c": 0.5}, **options)
    assert 0 < (fits.x["b"] == 1.3).sum() < 8
    for row, y in enumerate(Y):
        one = ds.curve_fit(decay, T, y, {"c": 0.5}, **options)
        for name in "abc":
            found = fits.x[name][row], fits.standard_errors[name][row]
            assert found == pytest.approx(
                (one.x[name], one.standard_errors[name]), 1e-3, nan_ok=True
            )


def test_a_map_keeps_its_shape_and_each_band_is_the_single_fits():
    fits = pickle.loads(
        pickle.dumps(
            ds.curve_fit(lambda t, *p: decay(t, *p), T, curves(6).reshape(2, 3, -1), START)
        )
    )
    assert fits.x["p0"].shape == fits.status.shape == (2, 3)
    one = fits.curve((1, 2))
    np.testing.assert_allclose(fits.predict(T)[1, 2], one.predict(T), rtol=1e-6)
    np.testing.assert_allclose(
        np.ptp(fits.band(T), axis=0)[1, 2], np.ptp(one.band(T), axis=0), 1e-3
    )
    frame = fits.table(0.9).to_pandas()
    assert tuple(frame.loc[5, ["p1_lower", "p1_upper"]]) == pytest.approx(one.interval("p1", 0.9))


def test_several_predictors_and_complex_curves():
    def model(x, a, b):
        return a * np.exp(1j * b * x[0]) + x[1]

    x, truths = np.array([T, np.cos(T)]), np.array([[1, 2], [3, 5], [2, 0.4]])
    fits = ds.curve_fit(model, x, np.array([model(x, *truth) for truth in truths]))
    np.testing.assert_allclose(fits[0], truths, rtol=1e-8)


def test_a_budget_or_a_robust_loss_holds_for_each_curve():
    Y = curves(4)
    assert set(ds.curve_fit(decay, T, Y, [9, 9, 9], maxfev=8).status) == {"max_evaluations"}
    Y[:, 5] = 40
    fits, options = (
        ds.curve_fit(decay, T, Y, START, loss="huber"),
        {"loss": "huber", "method": "trf"},
    )
    assert fits[0][2] == pytest.approx(
        optimize.curve_fit(decay, T, Y[2], START, **options)[0], 1e-3
    )


def test_progress_goes_to_standard_error(capsys):
    ds.curve_fit(decay, T, curves(3), START, progress=True)
    out, err = capsys.readouterr()
    assert not out
    assert "100%" in err


@pytest.mark.parametrize("as_groups", [True, False])
def test_shared_parameters_give_the_joint_fit(as_groups):
    Y, group = curves(3), np.repeat(range(3), len(T))
    expected, matrix = optimize.curve_fit(
        lambda t, *p: decay(t, np.take(p[:3], group), p[3], np.take(p[4:], group)),
        np.tile(T, 3),
        Y.ravel(),
        [3, 3, 3, 1, 0, 0, 0],
    )
    data = {"x": np.tile(T, 3), "y": Y.ravel(), "by": group} if as_groups else {"x": T, "y": Y}
    fit = ds.curve_fit(decay, **data, shared=["b"])
    assert np.shape(fit.x["a"]) == (3,)
    assert fit[0] == pytest.approx(expected, rel=1e-4)
    assert np.diag(fit[1]) == pytest.approx(np.diag(matrix), rel=1e-3)
    assert fit.predict(T).shape == fit.band(T).lower.shape == Y.shape
    assert fit.predict(T, row=1).tolist() == fit.predict(T)[1].tolist()
    np.testing.assert_allclose(fit.band(T, row=1), np.array(fit.band(T))[:, 1], rtol=1e-8)


def test_groups_too_small_to_fit_alone_are_fitted_together():
    x, heights = np.random.default_rng(0).uniform(0, 3, (30, 2)), np.linspace(1, 5, 30)
    y = decay(x, heights[:, None], 1.3, 0.5)
    fit = ds.curve_fit(decay, x.ravel(), y.ravel(), by=np.repeat(range(30), 2), shared=["b", "c"])
    assert fit.x["a"] == pytest.approx(heights, rel=1e-6)


_FORMULAS = st.recursive(
    st.sampled_from(["a", "b", "x", "0.7", "2"]),
    lambda inner: st.one_of(
        st.tuples(inner, st.sampled_from(["+", "-", "*", "/"]), inner).map(
            "({0[0]}{0[1]}{0[2]})".format
        ),
        st.tuples(inner, st.sampled_from(["2", "3", "-1", "0"])).map(
            "(1.5+sin({0[0]}))**{0[1]}".format
        ),
        st.tuples(inner, inner).map("(1+square({0[0]}))**cos({0[1]})".format),
        st.tuples(
            st.sampled_from(["exp", "exp2", "expit", "-", "expm1", "tan", "sinh", "cosh", "tanh"]),
            inner,
        ).map("{0[0]}(sin({0[1]}))".format),
        st.tuples(st.sampled_from(["log", "log2", "log10", "log1p", "sqrt"]), inner).map(
            "{0[0]}(2+cos({0[1]}))".format
        ),
    ),
    max_leaves=7,
)


def traced_values(model, x, parameters):
    """The model's values, and its slope in each parameter."""
    free, row, ends = (
        np.arange(len(parameters)),
        np.ones((1, len(x))),
        np.full(len(parameters), np.inf),
    )
    formula = trace(model, x, len(free), free, row.shape)
    first = np.zeros(1, np.int64)
    runs = new_runs(
        (row, row, np.ones((1, 2))), (-ends, ends, free), np.array([parameters]), first, formula
    )
    advance(runs, first, values := np.empty((1, len(free) + 1, len(x))))
    return values[0]


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(_FORMULAS, st.sampled_from([1, 7, 104, 211]))
def test_traced_slopes_are_those_of_a_complex_step(text, points):
    def model(x, a, b, expit=special.expit):
        return a * x + eval(text, vars(np) | {"x": x, "a": a, "b": b, "expit": expit})

    def stepped(a, b):
        return model(x, np.complex128(a), np.complex128(b), lambda z: 1 / (1 + np.exp(-z)))

    x = np.linspace(0.11, 0.53, points)
    with np.errstate(all="ignore"):
        try:
            moved = stepped(1.3 + 1e-30j, 0.9), stepped(1.3, 0.9 + 1e-30j)
        except ZeroDivisionError:
            return
        expected = np.array([moved[0].real, *np.imag(moved) * 1e30])
        if np.abs(expected).max() < 1e6:
            np.testing.assert_allclose(traced_values(model, x, [1.3, 0.9]), expected, 1e-8, 1e-9)


def test_traced_slopes_are_finite_where_a_sigmoid_saturates():
    with np.errstate(all="ignore"):
        hill = traced_values(
            lambda x, k, n: 1 / (1 + (k / x) ** n), np.array([0.0, 1e300]), [2.0, 3.0]
        )
    steep = traced_values(lambda x, k: special.expit(k * x), np.array([-1e4, 1e4]), [1.0])
    np.testing.assert_allclose(hill, [[0, 1], [0, 0], [0, 0]], atol=1e-300)
    np.testing.assert_allclose(steep, [[0, 1], [0, 0]], atol=1e-300)


def test_traced_branches_and_special_functions_have_the_slopes_of_differences():
    def model(x, a, b):
        inside = np.where((x > a) & (x <= 2 * a), b * np.sqrt(x - a), a)
        inside += np.arctan(a * x) * special.erf(b) + special.erfc(x - a) + special.erf(b * x)
        inside += np.clip(x - a, 0, None) + np.clip(x, a, b)
        return inside + abs(x - b) + np.maximum(a * x, b) - np.minimum(x, a) * (x >= b)

    x, at = np.linspace(0, 3, 29), np.array([0.77, 1.33])
    with np.errstate(invalid="ignore"):
        slopes = [(model(x, *at + h) - model(x, *at - h)) / 2e-6 for h in 1e-6 * np.eye(2)]
        np.testing.assert_allclose(traced_values(model, x, at), [model(x, *at), *slopes], 0, 1e-7)


def test_curves_whose_optimum_is_on_a_kink_are_as_low_as_scipys():
    def hinge(t, knee, slope, floor):
        return slope * np.maximum(t - knee, 0) + floor

    Y = curves(1000, hinge, typical=[2, 1, 1])
    fits = ds.curve_fit(hinge, T, Y, [2, 1, 1])
    assert fits.converged.all()
    kinked = np.flatnonzero(np.abs(fits.x["knee"][:, None] - T).min(axis=1) < 1e-7)
    assert len(kinked) > 1
    for row in kinked:
        bent = np.c_[np.maximum(T - fits.x["knee"][row], 0), np.ones(len(T))]
        assert fits[0][row, 1:] == pytest.approx(np.linalg.lstsq(bent, Y[row])[0], rel=1e-6)
        _, covariance, details, *_ = optimize.curve_fit(hinge, T, Y[row], [2, 1, 1], full_output=1)
        assert fits.value[row] <= (1 + 1e-7) * details["fvec"] @ details["fvec"]
        assert np.diag(fits.covariance[row]) == pytest.approx(np.diag(covariance), rel=0.25)
