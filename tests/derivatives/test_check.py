import numpy as np
import pytest

import downslope as ds


def relu_network(sizes, rows, seed, dtype=np.float64, spread=1.0):
    """A softmax cross-entropy loss, its backpropagated gradient, and random weights."""
    random = np.random.default_rng(seed)
    inputs = random.normal(size=(rows, sizes[0])).astype(dtype)
    target = np.eye(sizes[-1], dtype=dtype)[random.integers(sizes[-1], size=rows)]
    layers = range(len(sizes) - 1)
    weights = {}
    for i in layers:
        weights[f"W{i}"] = random.normal(size=sizes[i : i + 2]) * spread * (2 / sizes[i]) ** 0.5
        weights[f"b{i}"] = np.zeros(sizes[i + 1]) + (0.01 if i else 0)

    def forward(w):
        outputs = [inputs]
        for i in layers:
            summed = outputs[-1] @ w[f"W{i}"].astype(dtype) + w[f"b{i}"].astype(dtype)
            outputs.append(summed if i == layers[-1] else np.maximum(summed, 0))
        shifted = outputs.pop() - summed.max(axis=1, keepdims=True)
        return outputs, shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))

    def loss(w):
        return -(forward(w)[1] * target).sum() / rows

    def grad(w):
        outputs, logs = forward(w)
        delta, result = (np.exp(logs) - target) / rows, {}
        for i in reversed(layers):
            result[f"W{i}"], result[f"b{i}"] = outputs[i].T @ delta, delta.sum(axis=0)
            delta = delta @ w[f"W{i}"].T.astype(dtype) * (outputs[i] > 0)
        return result

    return loss, grad, weights


def spoiled(grad, key, change):
    return lambda w: {**grad(w), key: change(grad(w)[key])}


def smooth(x):
    return np.sum(np.sin(x) * np.arange(1, x.size + 1).reshape(x.shape))


def smooth_gradient(x):
    return np.cos(x) * np.arange(1, x.size + 1).reshape(x.shape)


POINT = np.random.default_rng(0).uniform(-1, 1, (3, 3))


@pytest.mark.parametrize("height", [1e-30, 1, 1e30])
@pytest.mark.parametrize("width", [1e-9, 1, 1e9])
@pytest.mark.parametrize("entrywise", [True, False])
def test_the_verdict_is_independent_of_scale(height, width, entrywise):
    planted = np.ones((3, 3))
    planted[1, 2] = 1.001

    def check(factor):
        return ds.check_gradient(
            lambda x: height * smooth(x / width),
            lambda x: height / width * smooth_gradient(x / width) * factor,
            POINT * width,
            entrywise=entrywise,
        )

    assert check(1).ok
    assert check(planted).verdict == "wrong"
    assert check(planted).worst[0].label == "x[1, 2]"


@pytest.mark.parametrize(
    ("slip", "words"),
    [
        (lambda g: -g, "sign flipped"),
        (lambda g: 32 * g, "too large by a constant factor of 32 .*batch"),
        (lambda g: g / 100, "too small by a constant factor of 100"),
        (lambda g: -2 * g, "sign flipped and is too large by a constant factor of 2"),
        (lambda g: g.T, "transposed"),
        (lambda g: 0 * g, "is zero"),
        (lambda g: g * np.nan, "NaN"),
        (lambda g: g + 0.01, "differs"),
    ],
)
@pytest.mark.parametrize("entrywise", [True, False])
def test_the_usual_slips_are_named(slip, words, entrywise):
    with pytest.raises(AssertionError, match=f"(?s)^wrong: .*{words}.*x\\["):
        ds.assert_gradient(smooth, lambda x: slip(smooth_gradient(x)), POINT, entrywise=entrywise)


@pytest.mark.parametrize("entrywise", [True, False])
@pytest.mark.parametrize(
    ("f", "grad", "x"),
    [
        (lambda x: np.maximum(x, 0).sum(), lambda x: 1.0 * (x > 0), [1.0, 0.0, -1.0]),
        (np.max, lambda x: np.eye(3)[np.argmax(x)], [2.0, 2.0, 1.0]),
        (lambda x: np.abs(x - 1).sum(), lambda x: np.sign(x - 1), [1.0, 3.0]),
    ],
)
def test_a_kink_is_not_called_wrong(f, grad, x, entrywise):
    check = ds.check_gradient(f, grad, x, entrywise=entrywise)
    assert check.verdict == "kink"
    assert not check


def test_a_kink_does_not_hide_a_wrong_entry():
    check = ds.check_gradient(lambda x: abs(x[0]) + x[1] ** 2, lambda x: [0, x[1]], [0.0, 1.0])
    assert (check.verdict, check.worst[0].position) == ("wrong", (1,))


@pytest.mark.parametrize("entrywise", [True, False])
def test_rounding_that_hides_the_slope_is_inconclusive(entrywise):
    for grad in (smooth_gradient, lambda x: 1.001 * smooth_gradient(x)):
        check = ds.check_gradient(lambda x: 1e15 + smooth(x), grad, POINT, entrywise=entrywise)
        assert check.verdict == "inconclusive"


@pytest.mark.parametrize("entrywise", [True, False])
def test_noise_widens_the_tolerance_but_no_more_than_it_must(entrywise):
    random = np.random.default_rng(0)

    def noisy(x):
        return smooth(x) + 1e-8 * random.normal()

    assert ds.check_gradient(noisy, smooth_gradient, POINT, entrywise=entrywise).ok
    check = ds.check_gradient(
        noisy, lambda x: 1.001 * smooth_gradient(x), POINT, entrywise=entrywise
    )
    assert check.verdict == "wrong"


@pytest.mark.parametrize("entrywise", [True, False])
def test_stationary_points_and_constants_pass(entrywise):
    for f, grad in [(lambda x: 5 + x @ x, lambda x: 2 * x), (lambda x: 5.0, np.zeros_like)]:
        assert ds.check_gradient(f, grad, np.zeros(3), entrywise=entrywise).ok


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("sizes", [(4, 12, 8, 3), (30, 60, 40, 5)])
def test_relu_networks_pass_and_a_tenth_of_a_percent_is_caught(sizes, seed):
    loss, grad, weights = relu_network(sizes, 40, seed)
    assert ds.assert_gradient(loss, grad, weights).ok
    key = list(weights)[seed]
    check = ds.check_gradient(loss, spoiled(grad, key, lambda g: 1.001 * g), weights)
    assert (check.verdict, check.worst[0].name) == ("wrong", key)


def test_a_float32_network_raises_no_false_alarm():
    loss, grad, weights = relu_network((4, 8, 3), 10, 0, np.float32)
    assert ds.check_gradient(loss, grad, weights).verdict in ("ok", "inconclusive")
    check = ds.check_gradient(loss, spoiled(grad, "W0", lambda g: 1.1 * g), weights)
    assert check.verdict == "wrong"


def test_one_wrong_entry_in_a_million_is_found_in_under_200_evaluations():
    loss, grad, weights = relu_network((1000, 1000, 10), 4, 0)
    right = ds.check_gradient(loss, grad, weights)
    assert right.ok
    assert right.evaluations < 200
    planted = np.ones((1000, 1000))
    position = (617, int(np.argsort(np.abs(grad(weights)["W0"][617]))[800]))
    planted[position] = 1.001
    check = ds.check_gradient(loss, spoiled(grad, "W0", lambda g: g * planted), weights)
    assert (check.verdict, check.worst[0][:2]) == ("wrong", ("W0", position))
    assert check.evaluations < 200


@pytest.mark.parametrize("entrywise", [True, False])
def test_weights_read_from_elsewhere_need_in_place(entrywise):
    weights = POINT.copy()
    arguments = (lambda _: smooth(weights), lambda _: smooth_gradient(weights), weights)
    assert ds.check_gradient(*arguments, in_place=True, entrywise=entrywise).ok
    with pytest.raises(ValueError, match="in_place=True"):
        ds.check_gradient(*arguments, entrywise=entrywise)
    np.testing.assert_array_equal(weights, POINT)


@pytest.mark.parametrize("entrywise", [True, False])
def test_bounds_are_respected(entrywise):
    def f(x):
        assert ((x >= 0) & (x <= 1)).all()
        return smooth(x)

    x = np.array([0.0, 0.5, 1.0])
    assert ds.check_gradient(f, smooth_gradient, x, bounds=(0, 1), entrywise=entrywise).ok
    wrong = ds.check_gradient(
        f, lambda x: -smooth_gradient(x), x, bounds=(0, 1), entrywise=entrywise
    )
    assert wrong.verdict == "wrong"


def test_a_gradient_of_the_wrong_form_is_refused():
    with pytest.raises(ValueError, match=r"shape \(3, 2\).*transposed"):
        ds.check_gradient(smooth, lambda x: x.T, np.ones((2, 3)))
    with pytest.raises(ValueError, match="keys"):
        ds.check_gradient(lambda w: w["a"], lambda w: {"b": 1}, {"a": 1.0})
    with pytest.raises(TypeError, match="function"):
        ds.check_gradient(smooth, POINT, POINT)


def softmax(z):
    exponentials = np.exp(z - z.max(axis=-1, keepdims=True))
    return exponentials / exponentials.sum(axis=-1, keepdims=True)


@pytest.mark.parametrize("entrywise", [True, False])
@pytest.mark.parametrize("rows", [1, 20])
@pytest.mark.parametrize("seed", range(5))
def test_an_eps_in_the_logarithm_is_no_slip(seed, rows, entrywise):
    random = np.random.default_rng(seed)
    X, t = random.normal(size=(rows, 6)), np.eye(10)[random.integers(10, size=rows)]
    W = random.normal(size=(6, 10)) / 2

    def loss(W):
        return -np.sum(t * np.log(softmax(X @ W) + 1e-7)) / rows

    def grad(W):
        return X.T @ (softmax(X @ W) - t) / rows

    check = ds.check_gradient(loss, grad, W, entrywise=entrywise)
    assert check.ok
    assert 4 <= check.digits <= 7
    assert f"to {check.digits} digits" in check.message
    assert ds.check_gradient(loss, grad, W, entrywise=entrywise, rtol=1e-9).verdict == "wrong"
    slipped = ds.check_gradient(loss, lambda W: 1.001 * grad(W), W, entrywise=entrywise)
    assert slipped.verdict == "wrong"
    assert "factor of 1 " not in slipped.message


def test_a_slip_in_one_faint_entry_of_an_exact_gradient_is_wrong():
    sizes = np.array([1, 2, 3, 1e-4])
    check = ds.check_gradient(
        lambda x: sizes @ np.sin(x), lambda x: sizes * np.cos(x) * [1, 1, 1, 1.001], np.ones(4)
    )
    assert (check.verdict, check.worst[0].position) == ("wrong", (3,))


def test_args_reach_f_and_grad():
    check = ds.check_gradient(lambda x, a: a * x @ x, lambda x, a: 2 * a * x, [1, 2], args=(3,))
    assert check.digits >= 10
