import math
import pickle

import mpmath
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy import cos, exp, log, sin, sqrt

import downslope as ds


def parabola(x):
    return 0.01 * x**2 + 0.1 * x


def assert_right(estimate, truth, relative=1e-9):
    assert estimate.status == "ok"
    assert abs(estimate.value - truth) <= estimate.error
    assert estimate.value == pytest.approx(truth, rel=relative, abs=0 if truth else 1e-12)


def test_the_textbook_values():
    assert_right(ds.derivative(parabola, 5), 0.2, 1e-12)
    assert_right(ds.derivative(parabola, 10), 0.3, 1e-12)
    for method, step, expected in [
        ("forward", 0.1, 0.201),
        ("backward", 0.1, 0.199),
        ("central", 0.1, 0.2),
        ("central", 1e-4, 0.2),
    ]:
        estimate = ds.derivative(parabola, 5, method=method, step=step)
        assert estimate.value == pytest.approx(expected, abs=1e-10)
        assert abs(estimate.value - 0.2) <= estimate.error < 0.01


def test_a_forward_difference_looks_only_forward():
    assert ds.derivative(lambda x: -abs(x + 1), -1, method="forward").value == pytest.approx(-1)


@pytest.mark.parametrize(
    ("f", "x", "truth"),
    [
        (lambda x: x * x, 1e13, 2e13),
        (math.sin, 1e10, math.cos(1e10)),
        (math.log, 1e-8, 1e8),
        (math.log, 1e-300, 1e300),
        (lambda x: float(x) ** 0.5, 1e-12, 5e5),
        (lambda x: 1 / (1 - x), 0.999, (1 - 0.999) ** -2),
        (math.exp, 709.7, math.exp(709.7)),
        (lambda x: exp(-x / 1e6), 1, -exp(-1e-6) / 1e6),
        (lambda x: x**4 + 3 * x * x - 10 * x, 0.99999, -0.00017999880000318083),
        (lambda x: sin(2 * np.pi * 1024 * x), 0, 2 * np.pi * 1024),
        (lambda x: sin(x) + 1e-6 * sin(1e5 * x), 1, cos(1) + 0.1 * cos(1e5)),
        (lambda x: np.tanh(1e50 * x), 0, 1e50),
        (lambda x: x * exp(-((x / 1e-5) ** 2)), 0, 1),
        (lambda x: 3, 1, 0),
        (cos, 0, 0),
        (lambda x: x**10, 0, 0),
        (lambda x: abs(x) ** 1.5, 0, 0),
        (lambda x: max(x, 0), -1e-5, 0),
        (np.floor, 2.5, 0),
        (lambda x: np.floor(x) + x * x, 1000.5, 2001),
        (lambda x: 1 + abs(x), 1e-9, 1),
        (lambda x: (x > 1) + sin(x), 1 + 1e-9, cos(1 + 1e-9)),
        (lambda x: exp(x) if x >= 0 else np.nan, 0, 1),
        (lambda x: np.interp(x, np.arange(2001) / 1000, np.arange(2001) ** 2), 1.0003, 2001e3),
    ],
)
def test_awkward_functions_need_no_options(f, x, truth):
    assert_right(ds.derivative(f, x), truth)


SHAPES = [
    lambda t, m: m.exp(-t * t),
    lambda t, m: 1 / (1 + t * t),
    lambda t, m: m.tanh(t),
    lambda t, m: m.sin(t) * m.exp(t / 3),
    lambda t, m: m.log(4 + t),
]


@settings(derandomize=True, deadline=None, max_examples=200)
@given(
    st.sampled_from(SHAPES),
    st.floats(-9, 9),
    st.floats(-50, 50),
    st.sampled_from([0, 1, -37.3, 1e4]),
    st.floats(0.1, 0.5) | st.floats(-0.5, -0.1),
    st.sampled_from([1, 2]),
)
def test_any_width_and_height_match_mpmath(shape, log_width, log_height, shift, place, order):
    width, height = 10**log_width, 10**log_height
    centre = shift * width
    x = centre + place * width
    with mpmath.workdps(60):
        truth = mpmath.diff(lambda u: height * shape((u - centre) / width, mpmath), x, order)
    estimate = ds.derivative(lambda u: height * shape((u - centre) / width, np), x, order)
    assert_right(estimate, float(truth), 1e-9 if order == 1 else 1e-7)


@pytest.mark.parametrize(
    ("f", "x", "truth", "relative"),
    [
        (lambda x: sin(np.float32(x)), 1, cos(1), 1e-5),
        (lambda x: float(exp(np.float32(x))), 1, exp(1), 1e-5),
        (lambda x: float(exp(np.float32(x))) * 1.1 + x * x, 1, 1.1 * exp(1) + 2, 1e-5),
        (lambda x: round(sin(x), 6), 1, cos(1), 1e-4),
        (lambda x: (x + 1e8) - 1e8 + x * x, 1, 3, 1e-7),
        (lambda x: exp(x) - 1 - x, 1e-9, 1e-9, 1e-3),
    ],
)
def test_coarse_rounding_is_seen_through(f, x, truth, relative):
    assert_right(ds.derivative(f, x), truth, relative)


@pytest.mark.parametrize("noise", [1e-12, 1e-9, 1e-6, 1e-3])
def test_noisy_functions_get_the_accuracy_they_allow(noise):
    random = np.random.default_rng(0)
    for x in np.linspace(-1, 1, 9):
        estimate = ds.derivative(lambda x: sin(x) + noise * random.normal(), x)
        assert_right(estimate, cos(x), 100 * noise)
        assert estimate.error < 1000 * noise


@pytest.mark.parametrize(
    ("f", "x", "slopes"),
    [
        (abs, 0, (-1, 1)),
        (lambda x: abs(x - 1), 1, (-1, 1)),
        (lambda x: 1e6 + max(x, 0), 0, (0, 1)),
        (lambda x: max(x, x * x), 1, (1, 2)),
        (lambda x: abs(exp(x) - 1), 0, (-1, 1)),
        (lambda x: np.float32(abs(x - 1) + x * x), 1, (1, 3)),
    ],
)
def test_a_kink_is_reported_with_an_error_that_spans_both_slopes(f, x, slopes):
    estimate = ds.derivative(f, x)
    assert estimate.status == "kink"
    assert all(abs(estimate.value - slope) <= estimate.error for slope in slopes)


@pytest.mark.parametrize(
    ("f", "x", "status"),
    [
        (np.sign, 0, "jump"),
        (math.floor, 3, "jump"),
        (lambda x: 1e-6 * (x > 1) + sin(x), 1, "jump"),
        (lambda x: (x == 1) + x, 1, "jump"),
        (np.cbrt, 0, "unreliable"),
        (math.sqrt, 0, "unreliable"),
        (lambda x: sqrt(abs(x - 1)), 1, "unreliable"),
        (sin, 1e20, "unreliable"),
        (lambda x: 0.0 if x == 1 else np.nan, 1, "unreliable"),
    ],
)
def test_no_confident_number_where_there_is_no_derivative(f, x, status):
    estimate = ds.derivative(f, x)
    assert (estimate.status, estimate.error) == (status, math.inf)


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("method", ["adaptive", "central", "forward", "backward", "complex"])
@pytest.mark.parametrize(("f", "x"), [(exp, 1.0), (log, 1e-8), (lambda x: exp(50 * x), 0.1)])
def test_every_method_chooses_a_good_step(f, x, method, order):
    truth = {1.0: exp(1), 1e-8: -((-1e8) ** order), 0.1: 50**order * exp(5)}[x]
    assert_right(ds.derivative(f, x, order, method), truth, 1e-5 if order == 1 else 1e-3)


def test_central_steps_suit_float32():
    for f in (lambda x: sin(np.float32(x)), lambda x: float(sin(np.float32(x)))):
        assert_right(ds.derivative(f, 1, method="central"), cos(1), 1e-4)


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("method", ["adaptive", "central", "forward", "backward"])
@pytest.mark.parametrize("x", [0, 1e-13, 0.5, 1 - 1e-9, 1, [0, 0.5, 1]])
def test_probes_stay_within_bounds(x, method, order):
    def f(x):
        assert 0 <= x <= 1
        return exp(x)

    estimate = ds.derivative(f, x, order, method, bounds=(0, 1))
    assert np.all(abs(estimate - exp(x)) <= estimate.error)
    np.testing.assert_allclose(estimate, exp(x), rtol=1e-7 if method == "adaptive" else 1e-3)


def test_a_step_limits_the_reach_of_the_adaptive_method():
    seen = []
    estimate = ds.derivative(lambda x: seen.append(x) or exp(x), 1, step=1e-3)
    assert_right(estimate, exp(1))
    assert 0.999 <= min(seen) < max(seen) <= 1.001
    assert estimate.evaluations == len(seen)


@pytest.mark.parametrize("vectorized", [False, True])
def test_arrays_of_points_are_treated_one_by_one(vectorized):
    points = np.logspace(-12, 12, 24).reshape(4, 6)
    estimate = ds.derivative(log if vectorized else math.log, points, vectorized=vectorized)
    assert (abs(estimate - 1 / points) <= estimate.error).all()
    np.testing.assert_allclose(estimate, 1 / points, rtol=1e-9)
    assert ds.derivative(abs, [-1, 0, 2]).statuses.tolist() == ["ok", "kink", "ok"]
    assert ds.derivative(abs, []).shape == (0,)


def test_a_curve_has_a_derivative_for_each_output():
    estimate = ds.derivative(lambda t: np.array([cos(t), sin(1e4 * t)]), 1)
    np.testing.assert_allclose(estimate, [-sin(1), 1e4 * cos(1e4)], rtol=1e-9)


def test_an_estimate_stands_for_its_value():
    slope, slopes = ds.derivative(parabola, 5), ds.derivative(parabola, [5, 10])
    assert (round(slope, 6), f"{slope:.2f}", slope > 0.1) == (0.2, "0.20", True)
    assert (float(slope), 2 * slope, -slope) == (slope.value, 2 * slope.value, -slope.value)
    assert (len(slopes), slopes.shape, list(slopes)) == (2, (2,), [slopes[0], slopes[1]])
    np.testing.assert_allclose(np.ones(2) - 10 * slopes, [-1, -2])
    assert slopes @ slopes == pytest.approx(np.linalg.norm(slopes) ** 2)
    assert pickle.loads(pickle.dumps(slope)).error == slope.error


@pytest.mark.parametrize(
    ("f", "x", "options", "error", "words"),
    [
        (math.log, 0, {}, ValueError, "not finite at x"),
        (log, -1, {}, ValueError, "not finite at x"),
        (lambda x: 1 / x, [1, 0], {}, ValueError, "not finite at x"),
        (sin, np.nan, {}, ValueError, "NaN"),
        (sin, "1", {}, TypeError, "text"),
        (3, 1, {}, TypeError, "function"),
        (lambda x: None, 1, {}, TypeError, "None"),
        (lambda x: [x, x], [1, 2], {}, ValueError, "jacobian"),
        (lambda x: x if x == 1 else [x, x], 1, {}, ValueError, "shape"),
        (sin, 1, {"order": 3}, ValueError, "order"),
        (sin, 1, {"method": "centre"}, ValueError, "central"),
        (sin, 1, {"step": 0}, ValueError, "positive"),
        (sin, 1e13, {"method": "central", "step": 1e-4}, ValueError, "rounds to x"),
        (sin, 2, {"bounds": (0, 1)}, ValueError, "outside"),
        (sin, 1, {"bounds": (2, 0)}, ValueError, "lower"),
        (math.sin, 1, {"method": "complex"}, TypeError, "complex"),
        (abs, 1, {"method": "complex"}, TypeError, "complex"),
    ],
)
def test_bad_input_is_explained(f, x, options, error, words):
    with pytest.raises(error, match=words):
        ds.derivative(f, x, **options)


@pytest.mark.parametrize("x", [1e4, 1e7, 1e10])
def test_the_error_allows_for_a_rounded_argument(x):
    with mpmath.workdps(40):
        truth = float(mpmath.cos(mpmath.mpf(x) + 0.3))
    assert_right(ds.derivative(lambda x: sin(x + 0.3), x), truth, 1e-15 * x)


def test_the_faint_tail_of_a_narrow_peak_is_noticed():
    estimate = ds.derivative(lambda x: 1 + x + exp(-((x / 1e-8) ** 2)), 5.4e-8)
    assert_right(estimate, 1 - 10.8e8 * exp(-(5.4**2)), 1e-4)
