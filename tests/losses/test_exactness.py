"""Values and gradients against mpmath, at the ends of each domain."""

import itertools

import mpmath as mp
import numpy as np
import pytest

import downslope as ds

TOLERANCE = {np.float32: 1e-5, np.float64: 1e-13}
REALS = [-1e15, -3.7, -1e-12, 0, 1e-15, 1, 1 + 1e-6, 250.5]
LOGITS = [-1e30, -700, -80, -17.3, -0.3, -1e-9, 0, 1e-20, 0.28, 5, 37.4, 80, 700]
CHANCES = [1e-36, 1e-9, 0.3, 0.3 + 1e-7, 0.5, 0.9, 1 - 1e-7]
TARGETS = [0, 1e-12, 0.3, 0.5, 1]
COUNTS = [0, 1, 2, 3.5, 7, 8, 30, 1e4, 1e10]
RATES = [1e-20, 1e-3, 1, 1 + 1e-6, 2, 7.5, 21, 39, 10100, 1.00001e10, 1.4e10, 1e30]


def sigma(z):
    return 1 / (1 + mp.exp(-z))


ELEMENT_CASES = {
    "squared": (ds.mean_squared_error, REALS, REALS, lambda y, t: ((y - t) ** 2, 2 * (y - t))),
    "absolute": (ds.mean_absolute_error, REALS, REALS, lambda y, t: (abs(y - t), mp.sign(y - t))),
    "huber": (
        ds.huber.with_options(delta=2),
        REALS,
        REALS,
        lambda y, t: (
            ((y - t) ** 2 / 2, y - t)
            if abs(y - t) < 2
            else (2 * abs(y - t) - 2, 2 * mp.sign(y - t))
        ),
    ),
    "gaussian": (
        ds.gaussian_nll.with_options(variance=4),
        REALS,
        REALS,
        lambda y, t: (mp.log(8 * mp.pi) / 2 + (y - t) ** 2 / 8, (y - t) / 4),
    ),
    "binary": (
        ds.binary_cross_entropy,
        CHANCES,
        TARGETS,
        lambda y, t: (-t * mp.log(y) - (1 - t) * mp.log1p(-y), (y - t) / (y * (1 - y))),
    ),
    "sigmoid": (
        ds.sigmoid_cross_entropy,
        LOGITS,
        TARGETS,
        lambda z, t: (
            t * mp.log1p(mp.exp(-z)) + (1 - t) * mp.log1p(mp.exp(z)),
            (1 - t) * sigma(z) - t * sigma(-z),
        ),
    ),
    "poisson": (
        ds.poisson_nll,
        RATES,
        COUNTS,
        lambda y, t: (y - t * mp.log(y) + mp.loggamma(t + 1), 1 - t / y),
    ),
    "poisson from log": (
        ds.poisson_nll.with_options(log_input=True),
        LOGITS[1:-2],
        COUNTS,
        lambda z, t: (mp.exp(z) - t * z + mp.loggamma(t + 1), mp.exp(z) - t),
    ),
}


@pytest.fixture(autouse=True)
def many_digits():
    with mp.workdps(400):
        yield


def exact(array):
    return [mp.mpf(float(value)) for value in array]


def assert_close(found, truth, dtype):
    truth = np.array(truth, dtype=float)
    floor = float(np.finfo(dtype).smallest_normal)
    np.testing.assert_allclose(found, truth, rtol=TOLERANCE[dtype], atol=floor)


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("case", ELEMENT_CASES)
def test_element_losses(case, dtype):
    loss, predictions, targets, reference = ELEMENT_CASES[case]
    y, t = np.array(list(itertools.product(predictions, targets)), dtype).T
    values, slopes = loss.value_and_grad(y, target=t, reduction="none")
    true_values, true_slopes = zip(*map(reference, exact(y), exact(t)), strict=True)
    assert values.dtype == slopes.dtype == dtype
    assert_close(values, true_values, dtype)
    assert_close(slopes, true_slopes, dtype)


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("as_label", [True, False])
@pytest.mark.parametrize("label", [0, 2])
@pytest.mark.parametrize(
    "logits",
    [
        [60, 0, -3],
        [600.1, 0.3, 1],
        [1e30, -1e30, 0],
        [5, 5, 5],
        [1e4, 1e4 - 20, 9990],
        [0, 1e-9, -80],
    ],
)
@pytest.mark.parametrize("padding", [18, 60])
def test_softmax_cross_entropy(logits, label, as_label, dtype, padding):
    z = np.array(logits + [-90] * padding, dtype)
    shifted = [value - max(exact(z)) for value in exact(z)]
    total = sum(map(mp.exp, shifted))
    one_hot = np.eye(len(z), dtype=dtype)[label]
    value, slopes = ds.softmax_cross_entropy.value_and_grad(
        z, target=label if as_label else one_hot
    )
    chances = [mp.exp(s) / total for s in shifted]
    assert_close(value, mp.log(total) - shifted[label], dtype)
    assert_close(slopes, [p - t for p, t in zip(chances, exact(one_hot), strict=True)], dtype)
    assert_close(ds.softmax(z), chances, dtype)


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize(
    ("y", "t"),
    [
        ([0.25 + 2**-22, 0.75 - 2**-22], [0.25, 0.75]),
        ([1e-36, 1], [0.5, 0.5]),
        ([1 - 1e-7, 1e-7], [1, 0]),
        ([0.2, 0.3, 0.5], [1e-30, 0.31, 0.69]),
    ],
)
def test_losses_on_probabilities(y, t, dtype):
    y, t = np.array(y, dtype), np.array(t, dtype)
    pairs = [(p, q) for p, q in zip(exact(y), exact(t), strict=True) if q]
    divergence = sum(q * mp.log(q / p) for p, q in pairs) + sum(exact(y)) - sum(exact(t))
    assert_close(ds.kl_divergence(y, target=t), divergence, dtype)
    assert_close(ds.cross_entropy(y, target=t), -sum(q * mp.log(p) for p, q in pairs), dtype)
    assert_close(ds.entropy(y), -sum(p * mp.log(p) for p in exact(y)), dtype)
    with_eps = -sum(q * mp.log(p + 1e-9) for p, q in pairs)
    assert_close(ds.cross_entropy(y, target=t, eps=1e-9), with_eps, dtype)


def test_the_rounding_of_a_sum_does_not_bury_a_tiny_divergence():
    y, t = np.float32([0.3, 0.7]), np.float32([0.3001, 0.6999])
    assert ds.kl_divergence(y, target=t) == pytest.approx(1e-8 / 2 / 0.21, rel=1e-2)
    assert ds.kl_divergence([0.2, 0.7], target=[0.3, 0.7]) == pytest.approx(0.3 * np.log(1.5))


@pytest.mark.parametrize("types", [("f4", "f4"), ("f8", "f8"), ("f4", "f8"), ("f8", "f4")])
@pytest.mark.parametrize("classes", [2, 10, 3000])
def test_a_divergence_between_distributions_is_never_negative(types, classes):
    random = np.random.default_rng(0)
    logits = random.normal(0, 8, (200, classes))
    nudged = logits + random.normal(0, 1, logits.shape) * np.logspace(-12, -2, 200)[:, None]
    y, t = (np.exp(z.astype(dtype)) for z, dtype in zip((logits, nudged), types, strict=True))
    y, t = (row / row.sum(axis=1, keepdims=True) for row in (y, t))
    assert ds.kl_divergence(y, target=t, reduction="none").min() >= 0
    assert ds.kl_divergence(y[:20], target=t[:20]) >= 0


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("shape", [(3_000_000,), (300_000, 3)])
def test_long_sums_do_not_drift(shape, dtype):
    y = np.full(shape, 0.1, dtype)
    weights = np.ones(len(y))
    for options in ({}, {"sample_weight": weights}):
        found = ds.mean_absolute_error(y, target=np.zeros_like(y), **options)
        assert found == pytest.approx(float(y.flat[0]), rel=1e-14)


def test_a_float64_target_is_not_rounded_to_float32():
    value, slope = ds.mean_absolute_error.value_and_grad(np.float32([0.1]), target=[0.1])
    assert value == float(np.float32(0.1)) - 0.1
    assert slope.dtype == np.float32


def test_an_eps_too_small_for_float32_still_counts():
    found = ds.cross_entropy(np.float32([0, 1]), target=0, eps=1e-60)
    assert found == pytest.approx(60 * np.log(10))
