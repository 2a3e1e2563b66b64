import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
from scipy.optimize import Bounds, rosen, rosen_der, rosen_hess

import downslope as ds

METHODS = {"adaptive": 1e-10, "central": 1e-7, "forward": 1e-5, "backward": 1e-5, "complex": 1e-14}
POINT = np.array([-1.2, 0.7, 1.9, 0.3, -0.4])


def bowl(x):
    return x[0] ** 2 + x[1] ** 2


def assert_right(estimate, truth, relative=1e-9):
    assert estimate.status == "ok"
    assert np.shape(estimate.value) == np.shape(truth)
    assert np.all(abs(estimate - truth) <= estimate.error)
    assert np.max(abs(estimate - truth)) <= relative * np.max(np.abs(truth))


def test_the_textbook_values():
    assert_right(ds.partial_derivative(bowl, [3, 4], 0), 6)
    assert_right(ds.partial_derivative(bowl, [3, 4], -1), 8)
    for x in ([3, 4], [0, 2], [3, 0]):
        for dtype in (int, np.float32, float):
            assert_right(ds.gradient(bowl, np.array(x, dtype)), 2.0 * np.array(x), 1e-12)
    assert_right(ds.gradient(bowl, [-2.6e13, 4e13]), [-5.2e13, 8e13])


@pytest.mark.parametrize(("method", "relative"), METHODS.items())
def test_gradients_and_hessians_match_scipy(method, relative):
    assert_right(ds.gradient(rosen, POINT, method=method), rosen_der(POINT), relative)
    second = max(1e-9, relative**0.6) if method != "adaptive" else 1e-9
    assert_right(ds.hessian(rosen, POINT, method=method), rosen_hess(POINT), second)


def test_badly_scaled_variables_each_get_their_digits():
    widths = np.array([1e-9, 1e-4, 1.0, 1e5, 1e12])
    mix = np.array([0.3, -0.5, 0.7, 0.2, 0.9])

    def f(x):
        return np.exp(mix @ (x / widths))

    x, slopes = POINT * widths, np.exp(mix @ POINT) * mix / widths
    np.testing.assert_allclose(ds.gradient(f, x), slopes, rtol=1e-9)
    estimate, truth = ds.hessian(f, x), np.outer(slopes, mix / widths)
    np.testing.assert_allclose(estimate, truth, rtol=1e-7)
    assert (abs(estimate - truth) <= estimate.error).all()


@pytest.mark.parametrize(
    ("f", "x", "truth"),
    [
        (lambda x: x[0] * x[1], [0, 0], [[0, 1], [1, 0]]),
        (lambda x: np.sin(1e3 * x[0] * x[1]), [0, 0], [[0, 1e3], [1e3, 0]]),
        (lambda x: x[0] * np.log(x[1]), [2, 1e-6], [[0, 1e6], [1e6, -2e12]]),
        (lambda x: 1e6 + np.exp(x[0]) * x[1], [0, 1], [[1, 1], [1, 0]]),
    ],
)
def test_hessians_that_the_axes_alone_do_not_reveal(f, x, truth):
    assert_right(ds.hessian(f, x), truth, 1e-8)


@pytest.mark.parametrize("x", [[0, 0], [0, 1], [1, 1], [1e-12, 0.5]])
def test_hessians_in_corners_stay_within_bounds(x):
    def f(x):
        assert ((x >= 0) & (x <= 1)).all()
        return np.exp(x[0] + 2 * x[1])

    truth = f(np.array(x)) * np.array([[1, 2], [2, 4]])
    assert_right(ds.hessian(f, x, bounds=(0, 1)), truth, 1e-6)
    assert_right(ds.hessian(f, x, bounds=(0, 1), method="central"), truth, 1e-2)


def test_a_jacobian_has_the_output_axes_first():
    estimate = ds.jacobian(lambda x: np.outer(x, [1, 10]) * x[0], [2, 3])
    assert_right(estimate, [[[4, 0], [40, 0]], [[3, 2], [30, 20]]])


def test_each_output_of_a_jacobian_finds_its_own_scale():
    rates = np.array([1e-7, 1, 1e5])
    estimate = ds.jacobian(lambda x: np.sin(rates * x[0] + x[1]), [0.3, 1])
    slopes = np.cos(rates * 0.3 + 1)
    np.testing.assert_allclose(estimate[:, 0], rates * slopes, rtol=1e-9)
    assert_right(estimate, np.column_stack([rates * slopes, slopes]))


def test_a_reused_output_array_and_a_changed_argument_do_no_harm():
    out = np.empty(5)

    def f(x):
        x *= 2
        return np.square(x, out=out)

    assert_right(ds.jacobian(f, POINT), np.diag(8 * POINT))


@pytest.mark.parametrize("vectorized", [False, True])
def test_dicts_keep_their_structure(vectorized):
    weights = {"W": np.arange(6).reshape(2, 3), "b": 2.0}

    def f(w):
        return (w["W"] ** 2).sum(axis=(-2, -1)) * w["b"]

    slopes = ds.gradient(f, weights, vectorized=vectorized)
    np.testing.assert_allclose(slopes["W"], 4 * weights["W"], atol=1e-9)
    assert slopes["b"] == pytest.approx(55)
    assert dict(slopes).keys() == slopes.error.keys() == weights.keys()
    blocks = ds.hessian(f, weights, vectorized=vectorized)
    assert blocks["W"]["W"].shape == (2, 3, 2, 3)
    np.testing.assert_allclose(blocks["b"]["W"], 2 * weights["W"], atol=1e-7)
    assert_right(ds.partial_derivative(f, weights, ("W", 1, 2), vectorized=vectorized), 20)


def test_kinks_are_reported_entry_by_entry():
    estimate = ds.gradient(lambda x: abs(x[0]) + x[1] + np.floor(x[2]), [0, 1, 2])
    assert (estimate.status, estimate.statuses.tolist()) == ("jump", ["kink", "ok", "jump"])


@pytest.mark.parametrize("wrap", [np.float32, float])
def test_a_float32_function_gets_float32_steps(wrap):
    estimate = ds.gradient(lambda x: wrap(np.sin(x.astype(np.float32)).sum()), POINT)
    assert_right(estimate, np.cos(POINT), 3e-5)


@pytest.mark.parametrize(("dtype", "relative"), [(np.float64, 1e-10), (np.float32, 1e-4)])
def test_the_textbook_idiom_needs_in_place(dtype, relative):
    weights = POINT.astype(dtype)
    original = weights.copy()

    def loss(_):
        return np.sin(weights).sum()

    assert_right(
        ds.gradient(loss, weights, in_place=True), np.cos(original.astype(float)), relative
    )
    for method in ("adaptive", "central"):
        with pytest.raises(ValueError, match="in_place=True"):
            ds.gradient(loss, weights, method=method)
    np.testing.assert_array_equal(weights, original)
    assert not ds.gradient(lambda _: 3.0, weights).any()


@pytest.mark.parametrize("error", [RuntimeError, KeyboardInterrupt])
@pytest.mark.parametrize("in_place", [False, True])
def test_x_is_restored_when_f_raises(error, in_place):
    weights, calls = POINT.copy(), iter(range(100))

    def f(x):
        weights[:] = x
        if next(calls) == 4:
            raise error
        return rosen(weights)

    with pytest.raises(error):
        ds.gradient(f, weights, in_place=in_place)
    np.testing.assert_array_equal(weights, POINT)


def test_vectorized_calls_are_few_and_their_memory_is_bounded():
    x, sizes = np.linspace(1, 2, 2000), []
    tracemalloc.start()
    estimate = ds.gradient(
        lambda x: sizes.append(len(x)) or (x * x).sum(axis=1), x, vectorized=True
    )
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_right(estimate, 2 * x)
    assert sum(sizes) == estimate.evaluations > 5 * len(sizes)
    assert peak < x.nbytes * x.size / 4


def test_a_vectorized_function_may_reject_a_whole_batch():
    def f(x):
        if (x <= 0).any():
            raise ValueError("x must be positive")
        return np.log(x).sum(axis=1)

    np.testing.assert_allclose(ds.gradient(f, [1e-7, 1], vectorized=True), [1e7, 1], rtol=1e-9)


def test_workers_give_the_same_bits():
    expected = ds.hessian(rosen, POINT)
    with ThreadPoolExecutor(2) as pool:
        for workers in (map, pool.map, 2):
            estimate = ds.hessian(lambda x: rosen(x), POINT, workers=workers)
            np.testing.assert_array_equal(estimate, expected)
            assert estimate.evaluations == expected.evaluations


def test_a_dask_cluster_gives_the_same_bits():
    distributed = pytest.importorskip("distributed")
    expected = ds.gradient(rosen, POINT)
    with (
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        np.testing.assert_array_equal(ds.gradient(rosen, POINT, workers=client.map), expected)
        with joblib.parallel_config(backend="dask"):
            np.testing.assert_array_equal(ds.gradient(rosen, POINT, workers=2), expected)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: ds.gradient(np.sin, POINT), ValueError, "one number.*jacobian"),
        (lambda: ds.gradient(lambda x: np.inf, POINT), ValueError, "not finite at x"),
        (lambda: ds.gradient(np.sum, []), ValueError, "empty"),
        (lambda: ds.gradient(np.sum, POINT, vectorized=True), ValueError, "first axis"),
        (lambda: ds.gradient(np.sum, [1, 2], in_place=True), TypeError, "writable"),
        (lambda: ds.gradient(np.sum, POINT, in_place=True, workers=2), ValueError, "workers"),
        (lambda: ds.gradient(np.sum, POINT, workers="all"), TypeError, "workers"),
        (lambda: ds.gradient(np.sum, POINT, step=[1, 2]), ValueError, "shape"),
        (lambda: ds.partial_derivative(np.sum, POINT, 5), ValueError, "index"),
        (lambda: ds.hessian(np.sum, np.zeros(10**6)), ValueError, "limit"),
    ],
)
def test_bad_input_is_explained(call, error, words):
    with pytest.raises(error, match=words):
        call()


def test_tied_weights_are_refused_in_place():
    weights = POINT.copy()
    with pytest.raises(ValueError, match="same weights"):
        ds.gradient(lambda _: weights.sum(), {"a": weights, "b": weights[::-1]}, in_place=True)


def test_a_faint_variable_is_not_lost_in_hidden_float32_rounding():
    sizes = np.array([1, 0.5, 2, 3e-5, 1e-5])

    def f(x):
        return float(np.exp(np.float32(sizes @ x))) / 3 + 0.01 * x @ x

    truth = np.exp(sizes @ POINT) * sizes / 3 + 0.02 * POINT
    assert_right(ds.gradient(f, POINT), truth, 1e-5)


@pytest.mark.parametrize("weight", [1, 1 / 2.37])
@pytest.mark.parametrize("baseline", [0, 1e4])
def test_the_jacobian_of_residuals_sees_past_their_cancellation(weight, baseline):
    t, truth = np.arange(1.0, 251), np.array([99, 0.011, 102, 107, 23.6, 72, 153, 19.5])

    def model(b):
        peaks = (b[i] * np.exp(-(((t - b[i + 1]) / b[i + 2]) ** 2)) for i in (2, 5))
        return b[0] * np.exp(-b[1] * t) + sum(peaks) + baseline / weight

    y = model(truth) + np.random.default_rng(0).normal(0, 2.5, t.size)
    weight = 1 if baseline else weight
    estimate = ds.jacobian(lambda b: (y - model(b)) * weight, truth)
    exact = np.array([model(truth + 1e-100j * unit).imag for unit in np.eye(8)]).T * -1e100 * weight
    assert_right(estimate, exact)
    assert estimate.evaluations < (1000 if baseline else 120)


@pytest.mark.parametrize(
    "bounds",
    [
        [(0, 1), (2, 10)],
        ([0, 2], [1, 10]),
        (np.array([0, 2]), np.array([1, 10])),
        Bounds([0, 2], [1, 10]),
        [(None, 1), (2, None)],
        {0: (0, 1), 1: (2, None)},
        ([None, 2], [1, None]),
    ],
)
def test_every_spelling_of_bounds_is_read_as_meant(bounds):
    seen = []
    assert_right(ds.gradient(lambda x: seen.append(x) or bowl(x), [1, 2], bounds=bounds), [2, 4])
    assert (np.max(seen, axis=0)[0], np.min(seen, axis=0)[1]) == (1, 2)


@pytest.mark.parametrize("form", [tuple, np.array, lambda pairs: list(map(list, pairs))])
def test_two_pairs_are_read_only_if_one_reading_makes_sense(form):
    with pytest.raises(ValueError, match=r"ambiguous.*\[\(0, 1\), \(2, 10\)\]"):
        ds.gradient(bowl, [1, 5], bounds=form([(0, 1), (2, 10)]))
    for pairs in ([(0, 1), (0, 1)], [(0, 0), (1, 1)]):
        estimate = ds.gradient(lambda x: bowl(x.clip(0, 1)), [1, 1], bounds=form(pairs))
        assert_right(estimate, [2, 2])


def test_bounds_by_name_and_args():
    def f(p, power):
        assert p["a"] <= 1
        return p["a"] ** power + p["b"]

    slopes = ds.gradient(f, {"a": 1, "b": 0}, bounds={"a": (None, 1)}, args=(3,))
    assert slopes.value == pytest.approx({"a": 3, "b": 1})
    assert_right(ds.derivative(pow, 2, args=3), 12)
    assert_right(ds.hessian(lambda x, a: a * bowl(x), [1, 2], args=(2,)), 4 * np.eye(2))
