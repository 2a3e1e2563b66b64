"""`minimize` choosing its own steps."""

import math
import signal

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import rosen, rosen_der
from scipy.special import expit

import downslope as ds

START = np.array([-1.2, 1.0])


def squares(x):
    return np.sum(np.square(x))


@pytest.fixture(params=["given", "numerical"])
def run(request):
    """`minimize` once with the gradient and once without."""

    def call(f, x0, grad, **options):
        return ds.minimize(f, x0, grad if request.param == "given" else None, **options)

    return call


@pytest.mark.parametrize("f_scale", [1e-150, 1, 1e150])
@pytest.mark.parametrize("x_scale", [1e-20, 1, 1e20, np.array([1e-6, 1e6])])
def test_any_scale(run, f_scale, x_scale):
    result = run(
        lambda x: f_scale * rosen(x / x_scale),
        START * x_scale,
        lambda x: f_scale * rosen_der(x / x_scale) / x_scale,
    )
    assert result.status == "converged"
    np.testing.assert_allclose(result.x / x_scale, 1, rtol=1e-6)


@pytest.mark.parametrize(("lift", "shift"), [(1e6, 0), (-1e6, 0), (0, 1e8)])
def test_offsets(run, lift, shift):
    result = run(lambda x: lift + rosen(x - shift), START + shift, lambda x: rosen_der(x - shift))
    assert result.converged
    np.testing.assert_allclose(result.x - shift, 1, atol=1e-4)


def test_a_constant_that_drowns_f_is_no_minimum_unless_grad_sees_past_it():
    assert ds.minimize(lambda x: 1e20 + squares(x), [3, 4]).status == "too_slow"
    assert ds.minimize(lambda x: 1e13 + rosen(x), START).status == "too_slow"
    result = ds.minimize(lambda x: 1e20 + squares(x), [3, 4], lambda x: 2 * x)
    assert result.converged
    np.testing.assert_allclose(result.x, 0, atol=1e-8)


@given(st.integers(0, 10**6), st.integers(1, 60), st.floats(0, 4))
@settings(derandomize=True, deadline=None, max_examples=20)
def test_least_squares_agrees_with_linear_algebra(seed, size, decades):
    random = np.random.default_rng(seed)
    A = random.standard_normal((2 * size + 2, size)) * np.logspace(0, decades, size)
    b = random.standard_normal(len(A))
    result = ds.minimize(
        lambda x: squares(A @ x - b), np.zeros(size), lambda x: 2 * (A @ x - b) @ A
    )
    assert result.converged
    np.testing.assert_allclose(A @ result.x, A @ np.linalg.lstsq(A, b)[0], atol=1e-6)


MINIMA = {
    "steep start": (np.cosh, 200.0, np.sinh, 0),
    "quartic": (lambda x: 1 + (x - 2) ** 4, 1.0, lambda x: 4 * (x - 2) ** 3, 2),
    "start at the minimum": (rosen, [1, 1], rosen_der, [1, 1]),
    "start near zero": (lambda x: 1 + (x - 1) ** 2, 1e-30, lambda x: 2 * (x - 1), 1),
    "start at a maximum": (np.cos, 2 * np.pi, lambda x: -np.sin(x), None),
    "far tail": (
        lambda x: -np.exp(-squares(x)),
        [10, 10],
        lambda x: 2 * x * np.exp(-squares(x)),
        [0, 0],
    ),
    "domain": (lambda x: x @ np.log(x), [5, 1e-8], lambda x: np.log(x) + 1, [1 / math.e] * 2),
    "domain error": (lambda x: x - 1e-3 * math.log(x), 1.0, lambda x: 1 - 1e-3 / x, 1e-3),
    "wall": (lambda x: rosen(x) if x @ x < 2.6 else np.inf, START, rosen_der, [1, 1]),
    "unused variable": (lambda x: (x[0] - 1) ** 2, [3, 4], lambda x: [2 * x[0] - 2, 0], [1, 4]),
    "single precision": (
        lambda x: 1 + rosen(x.astype(np.float32)),
        START,
        lambda x: rosen_der(x.astype(np.float32)),
        [1, 1],
    ),
    "cancellation": (lambda x: x * x - 2000 * x + 1e6, 0.0, lambda x: 2 * x - 2000, 1000),
}


@pytest.mark.parametrize("case", MINIMA)
def test_awkward_minima(run, case):
    f, x0, grad, expected = MINIMA[case]
    result = run(f, x0, grad)
    assert result.status == "converged"
    if expected is None:
        assert result.value == pytest.approx(-1)
    else:
        np.testing.assert_allclose(result.x, expected, rtol=5e-3, atol=1e-7)


SEPARABLE = np.random.default_rng(0).standard_normal((50, 3))
SEPARABLE *= np.sign(SEPARABLE @ [1, 2, 3])[:, None]
NO_MINIMUM = {
    "plane": (np.sum, [1, 2], np.ones_like),
    "upside down": (lambda x: -squares(x), [1, 2], lambda x: -2 * x),
    "overflow": (lambda x: -math.exp(x), 0.0, lambda x: -math.exp(x)),
    "slowly": (lambda x: -np.log(x), 1.0, lambda x: -1 / x),
    "underflow": (lambda x: np.exp(-x), 0.0, lambda x: -np.exp(-x)),
    "saturation": (np.tanh, 0.0, lambda x: np.cosh(x) ** -2),
    "separable classes": (
        lambda w: np.logaddexp(0, -SEPARABLE @ w).sum(),
        np.zeros(3),
        lambda w: -expit(-SEPARABLE @ w) @ SEPARABLE,
    ),
}


@pytest.mark.parametrize("case", NO_MINIMUM)
def test_functions_without_a_minimum(run, case):
    result = run(*NO_MINIMUM[case])
    assert result.status == "diverged"
    assert "no minimum" in result.message
    assert np.isfinite(result.x).all()
    assert -np.inf < result.value == result.path_values.min()


@pytest.mark.parametrize(
    ("f", "x0", "grad", "words"),
    [
        (lambda x: 3.0, [1, 2], np.zeros_like, "flat"),
        (lambda x: squares(x) if x.sum() > 1 else np.inf, [5, 1], lambda x: 2 * x, "edge"),
    ],
)
def test_flats_and_slanted_edges_are_not_minima(run, f, x0, grad, words):
    result = run(f, x0, grad)
    assert result.status == "too_slow"
    assert words in result.message


@pytest.mark.parametrize("start", [0.6, 0.9, 1.3])
@pytest.mark.parametrize("size", [1e6, 1e9])
def test_noise_does_not_make_a_large_variable_pass_for_level(size, start):
    def noisy(x):
        noise = np.random.default_rng(x.view(np.uint64)).normal(0, 1e-6)
        return 1 + (x[0] / size - 1) ** 2 + (x[1] - 2) ** 2 + noise

    result = ds.minimize(noisy, [start * size, 1.0])
    assert (result.status, result.undetermined) == ("converged", [])
    np.testing.assert_allclose(result.x, [size, 2], rtol=0.01)


TIMES = np.linspace(0, 10, 12)
RISE = 3 * expit(2 * (TIMES - 5)) + np.random.default_rng(0).normal(0, 0.02, 12)
PLATEAUS = {
    "a tail that cancels to 0": (lambda x: 1 + np.tanh(x[0]) + (x[1] - 2) ** 2, (-8, 2)),
    "a slow tail on a constant": (lambda x: 100 + 1 / (1 + x[0] ** 2) + (x[1] - 2) ** 2, (1, 30)),
    "a tail in float32": (lambda x: np.float32(1 - np.arctan(x[0]) + x[1] ** 2), (100, 300)),
    "a sigmoid that is a step": (
        lambda x: squares(RISE - 2.8 * expit(x[0] * (TIMES - x[1] - 3.5))),
        (35, 60),
    ),
}


@pytest.mark.parametrize("case", PLATEAUS)
def test_a_plateau_is_solved_or_not_converged_or_named(case):
    f, starts = PLATEAUS[case]
    for start in np.linspace(*starts, 20):
        result = ds.minimize(f, [start, 1.1])
        is_solved = "sigmoid" in case and result.x[0] < 5
        assert is_solved or not result.converged or 0 in result.undetermined


@pytest.mark.parametrize("size", [6, 30, 60, 90])
@pytest.mark.parametrize("seed", range(3))
def test_a_level_valley_floor_is_a_minimum(size, seed):
    A = np.random.default_rng(seed).standard_normal((size // 3, size))
    result = ds.minimize(
        lambda x: squares(A @ x - 1), np.zeros(size), lambda x: 2 * (A @ x - 1) @ A
    )
    assert result.converged
    np.testing.assert_allclose(A @ result.x, 1, rtol=1e-7)


def test_the_tip_of_a_cone_is_found_and_called_a_kink():
    result = ds.minimize(lambda x: np.linalg.norm(x - [1, 2]), [0.3, 0.1])
    np.testing.assert_allclose(result.x, [1, 2], atol=1e-6)
    assert "kink" in result.message


def test_a_crease_is_not_a_minimum():
    result = ds.minimize(
        lambda x: 1e4 * abs(x[1] - x[0] ** 2) + (1 - x[0]) ** 2, START, max_steps=200
    )
    assert not result.converged or result.value < 1e-8


@pytest.mark.parametrize(
    ("f", "x0", "grad"),
    [
        (lambda x: x[0] ** 2 - x[1] ** 2, [1, 0], lambda x: [2, -2] * x),
        (lambda x: x**3, 1.0, lambda x: 3 * x * x),
        (np.prod, [0, 0, 0], lambda x: np.roll(x, 1) * np.roll(x, 2)),
    ],
)
def test_a_saddle_with_nothing_below_it_is_reported(f, x0, grad):
    assert ds.minimize(f, x0).status in ("saddle", "diverged")  # rounding may carry it past
    result = ds.minimize(f, x0, grad)
    assert result.status == "saddle"
    np.testing.assert_allclose(result.x, 0, atol=1e-6)


def test_a_saddle_is_left_for_the_minimum_below_it(run):
    result = run(
        lambda x: x[0] ** 2 + (x[1] ** 2 - 1) ** 2,
        [1, 0],
        lambda x: [2 * x[0], 4 * x[1] * (x[1] ** 2 - 1)],
    )
    assert result.converged
    np.testing.assert_allclose(np.abs(result.x), [0, 1], atol=1e-7)


def test_one_weak_way_down_among_thousands_is_found():
    bends = np.geomspace(1, 1000, 3000)
    assert ds.minimize(lambda x: bends @ x**2, np.ones(3000), lambda x: 2 * bends * x).converged
    bends[7] = -1
    assert (
        ds.minimize(lambda x: bends @ x**2, bends > 0, lambda x: 2 * bends * x).status == "saddle"
    )


@pytest.mark.parametrize("optimizer", [None, ds.SGD(0.1)])
@pytest.mark.parametrize(
    "grad", [lambda x: -2 * x, lambda x: 2 * (x - 1), lambda x: 0 * x, lambda x: [2 * x[0], 0]]
)
def test_a_wrong_gradient_is_named(optimizer, grad):
    result = ds.minimize(squares, [3, 4], grad, optimizer)
    assert not result.converged
    assert "grad disagrees" in result.message
    assert result.suggested_learning_rate is None


@pytest.mark.parametrize("optimizer", [None, ds.SGD(0.1)])
@pytest.mark.parametrize("shape", [(), (3,), (2, 3)])
def test_shapes_counts_and_the_callers_array(optimizer, shape):
    calls, x0 = [], np.full(shape, 2)

    def vandal(x, target):
        calls.append(np.shape(x))
        x -= target
        return squares(x)

    result = ds.minimize(vandal, x0, optimizer=optimizer, args=(0.5,))
    assert result.converged
    assert (x0 == 2).all()
    assert calls == [shape] * result.evaluations
    assert np.shape(result.x) == np.shape(result.gradient) == result.path.shape[1:] == shape
    np.testing.assert_allclose(result.x, 0.5, rtol=1e-7)
    np.testing.assert_array_equal(result.path[[0, -1]], [x0, result.x])


def test_a_gradient_may_reuse_its_buffer():
    buffer = np.empty(2)

    def grad(x):
        buffer[:] = rosen_der(x)
        return buffer

    expected = ds.minimize(rosen, START, rosen_der).path
    np.testing.assert_array_equal(ds.minimize(rosen, START, grad).path, expected)


@pytest.mark.parametrize("optimizer", [None, ds.SGD(1e-3)])
def test_callback_and_max_steps(optimizer):
    seen = []

    def watch(progress):
        seen.append(progress)
        return progress.step == 5

    result = ds.minimize(rosen, START, rosen_der, optimizer, callback=watch)
    assert (result.status, result.steps) == ("stopped", 5)
    np.testing.assert_array_equal([progress.x for progress in seen], result.path[1:])
    assert [progress.value for progress in seen] == [rosen(x) for x in result.path[1:]]
    for steps in (0, 5):
        short = ds.minimize(rosen, START, rosen_der, optimizer, max_steps=steps)
        assert (short.status, short.steps) == ("max_steps", steps)


@pytest.mark.parametrize("optimizer", [None, ds.SGD(1e-3)])
@pytest.mark.parametrize("given", [False, True])
def test_ctrl_c_stops_at_once(optimizer, given):
    calls = []

    def f(x):
        calls.append(x)
        if len(calls) == 30:
            signal.raise_signal(signal.SIGINT)
        return rosen(x)

    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            ds.minimize(f, START, rosen_der if given else None, optimizer)
    finally:
        signal.signal(signal.SIGINT, earlier)
    assert len(calls) == 30


def test_a_bug_in_f_is_not_taken_for_the_edge_of_its_domain():
    result = ds.minimize(lambda x: x * x if x > 0.5 else int("oops"), 1.0)
    assert not result.converged
    assert "invalid literal" in result.message
    with pytest.raises(KeyError):
        ds.minimize(lambda x: x * x if x > 0.5 else {}["oops"], 1.0)
    with pytest.raises(ValueError, match="invalid literal"):
        ds.minimize(lambda x: int("oops"), 1.0)


@pytest.mark.parametrize("error", [ValueError("any words at all"), ZeroDivisionError()])
def test_only_the_type_of_a_domain_error_counts(error):
    def f(x):
        if x <= 0:
            raise error
        return x - 1e-3 * math.log(x)

    assert ds.minimize(f, 1.0).x == pytest.approx(1e-3)
    assert ds.derivative(f, 1e-9).value == pytest.approx(1 - 1e6)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"x0": [1, np.nan]}, "x0 contains NaN"),
        ({"x0": []}, "x0 is empty"),
        ({"x0": ["a"]}, "text"),
        ({"f": 3}, "f must be a function"),
        ({"f": lambda x: x}, "one number"),
        ({"f": lambda x: None}, "returned None"),
        ({"f": lambda x: (1.0, x)}, "grad="),
        ({"f": lambda x: np.inf}, r"f\(x0\) is inf"),
        ({"grad": lambda x: x[:1]}, "shape"),
        ({"grad": lambda x: x * np.nan}, "gradient at x0"),
        ({"grad": ds.SGD(0.1)}, "optimizer="),
        ({"optimizer": "adam"}, "optimizer must be"),
        ({"max_steps": -1}, "max_steps"),
        ({"tol": -1}, "tol"),
        ({"learning_rate": 0.1}, r"SGD\(rate\)"),
        ({"workers": 0}, "workers"),
    ],
)
def test_bad_input(options, words):
    with pytest.raises((ValueError, TypeError), match=words):
        ds.minimize(**{"f": squares, "x0": [1.0, 2.0], **options})


def test_a_function_that_reads_x0_instead_of_its_argument_is_named():
    weights = np.array([3.0, 4.0])
    result = ds.minimize(lambda _: squares(weights), weights)
    assert result.status == "too_slow"
    assert "uses its argument" in result.message


def test_a_minimum_at_zero_beside_a_tiny_one_is_determined():
    result = ds.minimize(lambda x: squares(x - [1e-7, 1, 0]), [0.7, -0.3, 0.4])
    assert (result.status, result.undetermined) == ("converged", [])
    np.testing.assert_allclose(result.x, [1e-7, 1, 0], rtol=1e-8, atol=1e-14)
