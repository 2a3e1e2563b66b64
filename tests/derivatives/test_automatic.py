"""`grad` on plain NumPy: right where it answers, and naming the line where it cannot."""

import copy
import math
import pickle

import numpy as np
import pytest
import scipy.special
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import rosen, rosen_der
from scipy.special import logsumexp

import downslope as ds

RANDOM = np.random.default_rng(0)
X, W = RANDOM.uniform(0.2, 0.9, 6), RANDOM.normal(size=6)
A, GRID = RANDOM.normal(size=(6, 6)), np.linspace(0, 1, 6)


def square(x):
    return np.outer(x, x) + np.diag(x + 1) + 0.1 * A


def accumulated(x):
    total = 0
    for entry in x:
        total += entry**3
    y = x.copy()
    y *= W
    y[1:] += x[:-1]
    return total + y @ y


def filled(x):
    y = np.zeros_like(x)
    y[0], y[1:] = x[0] ** 2, np.sin(x[1:])
    return y


def into_plain(x):
    total = np.zeros(6)
    total += x**2
    return total


def distances(x):
    points = x.reshape(3, 2)
    apart = np.sqrt(((points[:, None] - points) ** 2).sum(-1))
    return 1 / apart[np.triu_indices(3, 1)]


FOLLOWED = {
    "arithmetic": lambda x: (2 - x) ** x / (1 + x) % 7 + abs(-x) + 2**x,
    "ufuncs": lambda x: np.hypot(np.log1p(x), np.arctan2(x, W)) + np.logaddexp(0, x) + np.cbrt(x),
    "reductions": lambda x: x.std() + np.var(x, ddof=1) * x.max() + x.prod() - np.ptp(x),
    "ufunc methods": lambda x: np.add.reduce(x) * np.subtract.outer(x, W) + np.add.accumulate(x),
    "running": lambda x: np.cumsum(x) * np.cumprod(x) + np.diff(x)[0] ** 2,
    "indexing": lambda x: x[[0, 0, 3]] * x[::2] + x[x > 0.5].sum() + x[-1],
    "shapes": lambda x: x.reshape(2, 3).T.flatten() ** 2 + np.roll(x, 1) * np.flip(x),
    "joining": lambda x: np.concatenate([[1.0], x, np.stack([x[0], x[1]]), np.append(x, 2)]) ** 2,
    "products": lambda x: x.dot(A) @ x + np.dot(A, x) ** 2 + np.inner(x, W) + np.vdot(x, x),
    "einsum": lambda x: np.einsum("i,ij,j", x, A, x) + np.einsum("ij,j->i", A, x) ** 2,
    "solve": lambda x: np.linalg.solve(square(x), x) + np.linalg.inv(square(x)).trace(),
    "determinants": lambda x: np.linalg.slogdet(square(x))[1] + np.linalg.det(square(x)),
    "cholesky": lambda x: np.linalg.cholesky(square(x) @ square(x).T),
    "spectra": lambda x: (
        np.linalg.eigvalsh(square(x) + square(x).T) * np.linalg.svd(square(x), compute_uv=False)
    ),
    "norms": lambda x: np.linalg.norm(x) + np.linalg.norm(x, 1) + np.linalg.norm(square(x), axis=1),
    "where": lambda x: np.where(x > 0.5, np.sqrt(x - 0.5), x[0]) + np.where(A > 0, x, 0.0) ** 2,
    "limits": lambda x: np.clip(x, 0.4, 0.7) * np.maximum(x, 0.5) + x.clip(min=0.5),
    "order": lambda x: np.sort(x) + np.median(x) + sorted(x)[2] + max(x),
    "signals": lambda x: (
        np.convolve(x, x[:3], "same") + np.pad(x, 1, "edge")[2:] + np.gradient(x) ** 2
    ),
    "spectrum": lambda x: np.abs(np.fft.fft(x)) ** 2,
    "curves": lambda x: np.interp(x, GRID, x**2) + np.polyval(x, GRID) + np.trapezoid(x**2, GRID),
    "special": lambda x: scipy.special.gammaln(x) * scipy.special.expit(x) + scipy.special.erf(x),
    "entropy": lambda x: (
        scipy.special.xlogy(x, x) + scipy.special.log_ndtr(x) + scipy.special.entr(x)
    ),
    "logsumexp": lambda x: logsumexp(A * x, axis=1) + scipy.special.softmax(x) ** 2,
    "lists": lambda x: sum(x**2) + np.dot([x[0] * x[1], x[2]], x[:2]) + x * [*x],
    "+=": accumulated,
    "zeros_like": filled,
    "+= on a plain array": into_plain,
    "distances": distances,
    "copies": lambda x: copy.deepcopy(x) * x.astype(float) * np.asarray(W),
    "losses": lambda x: (
        ds.mean_squared_error(x, target=W) + ds.softmax_cross_entropy(A * x, target=np.arange(6))
    ),
    "losses by row": lambda x: (
        ds.sigmoid_cross_entropy(x, target=W > 0, reduction="none")
        + ds.softmax_cross_entropy(A * x, target=np.arange(6), reduction="none")
    ),
    "links": lambda x: ds.softmax(A * x, axis=0) * ds.sigmoid(x),
    "a constant": lambda x: 3.0,
}


@pytest.mark.parametrize("case", FOLLOWED)
def test_what_people_write_is_followed(case):
    inner = FOLLOWED[case]

    def f(x):
        with np.errstate(invalid="ignore"):
            return np.sum(np.sin(inner(x)))

    value, gradient = ds.value_and_grad(f)(X)
    assert value == f(X)
    np.testing.assert_allclose(gradient, ds.gradient(f, X).value, rtol=1e-7, atol=1e-8)


def test_the_gradient_is_exact_and_has_the_form_of_x():
    def rosenbrock(x):
        return float(np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2))

    x = RANDOM.normal(size=2000)
    np.testing.assert_allclose(ds.grad(rosenbrock)(x), rosen_der(x), rtol=1e-12)
    assert ds.grad(np.sin)(1) == math.cos(1)
    found = ds.grad(lambda p, c: c * p["b"] * np.sum(p["W"] ** 2))({"W": A, "b": 2, "u": W}, 3)
    np.testing.assert_allclose(found["W"], 12 * A)
    assert (found["b"], found["u"].tolist()) == (pytest.approx(3 * np.sum(A**2)), [0] * 6)


@pytest.mark.parametrize("shape", [(6,), (4, 6)])
@pytest.mark.parametrize("output", [None, "softmax"])
def test_a_network_gives_its_sensitivities(shape, output):
    network = ds.Network(
        [6, 8, 3], activation="tanh", output=output, random_state=0, dtype="float64"
    )
    x = RANDOM.normal(size=shape)

    def f(x):
        return np.sum(network(x)[..., 1] ** 2)

    np.testing.assert_allclose(ds.grad(f)(x), ds.gradient(f, x).value, rtol=1e-6, atol=1e-10)


def written(x):
    y = np.zeros(len(x))
    y[0] = x[0] ** 2
    return y.sum() + x @ x


def through_a_view(x):
    y = x * 1
    head = y[:2]
    head *= 3
    return y @ x


def sorted_in_place(x):
    y = x * 1
    y.sort()
    return y[0] + x @ x


@pytest.mark.parametrize("size", [6, 600])
@pytest.mark.parametrize(
    ("f", "line"),
    [
        (lambda x: x @ x + float(x[0]), "float"),
        (lambda x: x @ x + math.exp(x[1]), "math.exp"),
        (lambda x: x @ np.asarray(x), "asarray"),
        (lambda x: x @ x + 1e-3 * x[2].item(), "item"),
        (lambda x: rosen(x), "rosen"),
        (written, r"y\[0\] ="),
        (through_a_view, r"head \*= 3"),
        (sorted_in_place, "y.sort"),
    ],
)
def test_a_lost_term_is_an_error_that_names_its_line(f, line, size):
    with pytest.raises(ds.InputError, match=rf"line \d+ of .*test_automatic.*{line}"):
        ds.grad(f)(np.random.default_rng(1).uniform(0.2, 0.9, size))


def test_a_function_may_log_and_store_its_argument(capsys):
    seen = []

    def f(x):
        loss = x @ x
        print(f"{loss:.3f} {x[0]:.2f}", x)
        seen.append((x.copy(), float(loss), x.tolist(), round(loss, 2)))
        return loss

    np.testing.assert_array_equal(ds.grad(f)(X), 2 * X)
    plain, traced = capsys.readouterr().out.splitlines()[:2]
    assert traced == plain
    stored = seen[1][0]
    assert type(stored + 1) is type(pickle.loads(pickle.dumps(stored))) is np.ndarray
    np.testing.assert_array_equal(np.array([entry[0] for entry in seen[:2]]), [X, X])


@pytest.mark.parametrize(
    ("f", "words"),
    [
        (lambda x: x, "one finite number"),
        (lambda x: np.inf, "finite"),
        (lambda x: np.sqrt(x - X).sum(), r"no finite slope along x\[0\]"),
        (lambda x: x @ RANDOM.normal(size=6), "random"),
        (lambda x: ds.grad(np.sum)(x**2).sum(), "hessian"),
    ],
)
def test_bad_input(f, words):
    with pytest.raises(ds.InputError, match=words):
        ds.grad(f)(X)


SMOOTH = [
    lambda a, b: a + b,
    lambda a, b: a * b[::-1],
    lambda a, b: a / (1 + b**2),
    lambda a, b: np.sin(a) - b.mean(),
    lambda a, b: np.where(b > 0.3, a, np.tanh(b)),
    lambda a, b: np.cumsum(a) * b[0] / len(a),
    lambda a, b: np.logaddexp(a, b),
    lambda a, b: a * np.tanh(a @ b / len(a)),
    lambda a, b: b + filled(a),
]
ESCAPING = [
    lambda a, b: a + float(b[0]),
    lambda a, b: a * math.cos(b[-1]),
    lambda a, b: a - np.asarray(b),
    lambda a, b: a + (math.sin(b[1]) if b[0] > 0.5 else 0),
    lambda a, b: a + np.array([entry**2 for entry in b]),
    lambda a, b: a + 0 * float(b[0]),
]


@given(
    st.lists(st.sampled_from(SMOOTH + ESCAPING), min_size=1, max_size=6),
    st.integers(0, 10**6),
    st.sampled_from([2, 7, 80]),
)
@settings(derandomize=True, deadline=None, max_examples=150)
def test_a_random_expression_is_right_or_refused(operations, seed, size):
    random = np.random.default_rng(seed)
    x, others = random.uniform(-1, 1, size), random.integers(100, size=len(operations))

    def f(x):
        results = [x]
        for operation, other in zip(operations, others, strict=True):
            results.append(operation(results[-1], results[other % len(results)]))
        return np.sum(np.cos(results[-1]))

    try:
        found = ds.grad(f)(x)
    except ds.InputError:
        assert set(operations) & set(ESCAPING)
    else:
        expected = ds.gradient(f, x).value
        np.testing.assert_allclose(found, expected, atol=1e-6 * np.abs(expected).max() + 1e-10)
