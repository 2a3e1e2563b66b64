"""Ordinary input: against SciPy and scikit-learn, and identities that must always hold."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import special, stats
from sklearn import metrics

import downslope as ds
from downslope.losses.catalogue import LOSSES

quick = settings(derandomize=True, deadline=None, max_examples=40)


def batch(rows, columns, seed=0):
    rng = np.random.default_rng(seed)
    logits = 2 * rng.normal(size=(rows, columns))
    soft = rng.dirichlet(np.ones(columns), rows)
    return (
        logits,
        special.softmax(logits, 1),
        soft,
        rng.integers(columns, size=rows),
        rng.random(rows),
    )


@pytest.mark.parametrize("shape", [(7, 3), (70, 16), (5, 2500), (30_000, 10), (1, 140_001)])
def test_against_scipy_and_scikit_learn(shape):
    z, p, soft, labels, w = batch(*shape)
    counts, variance = np.floor(abs(z) * 5), p + 0.5
    picked = -np.log(p[np.arange(len(p)), labels])
    pairs = [
        (ds.softmax(z), p),
        (ds.softmax(z.T, axis=0), p.T),
        (ds.sigmoid(z), special.expit(z)),
        (ds.cross_entropy(p, target=labels, reduction="none"), picked),
        (ds.softmax_cross_entropy(z, target=labels, reduction="none"), picked),
        (ds.entropy(p, reduction="none"), stats.entropy(p, axis=1)),
        (ds.kl_divergence(p, target=soft), special.rel_entr(soft, p).sum(1).mean()),
        (ds.huber(z, target=p, reduction="none", delta=0.7), special.huber(0.7, z - p)),
        (ds.poisson_nll(variance, target=counts), -stats.poisson.logpmf(counts, variance).mean()),
        (
            ds.gaussian_nll(z, target=soft, variance=variance, reduction="sum"),
            -stats.norm.logpdf(soft, z, np.sqrt(variance)).sum(),
        ),
        (
            ds.mean_squared_error(z, target=p, sample_weight=w),
            metrics.mean_squared_error(p, z, sample_weight=w),
        ),
        (
            ds.mean_absolute_error(z[:, 0], target=p[:, 0], sample_weight=w),
            metrics.mean_absolute_error(p[:, 0], z[:, 0], sample_weight=w),
        ),
        (
            ds.binary_cross_entropy(p[:, 0], target=labels % 2, sample_weight=w),
            metrics.log_loss(labels % 2, p[:, 0], sample_weight=w, labels=[0, 1]),
        ),
    ]
    for found, expected in pairs:
        np.testing.assert_allclose(found, expected, rtol=1e-11, atol=1e-15)


@pytest.mark.parametrize("soft_target", [False, True])
def test_weights_and_smoothing_follow_the_documented_formula(soft_target):
    z, p, soft, labels, w = batch(9, 5)
    by_class = np.array([0.5, 0, 2, 1, 3])
    smoothed = 0.8 * (soft if soft_target else np.eye(5)[labels]) + 0.2 / 5
    rows = -w * (by_class * smoothed * np.log(p)).sum(1)
    options = {"sample_weight": w, "class_weight": by_class, "label_smoothing": 0.2}
    options["target"] = soft if soft_target else labels
    for loss, y in ((ds.cross_entropy, p), (ds.softmax_cross_entropy, z)):
        np.testing.assert_allclose(loss(y, reduction="none", **options), rows)
        assert loss(y, reduction="sum", **options) == pytest.approx(rows.sum())
        assert loss(y, **options) == pytest.approx(rows.sum() / w.sum())


def test_binary_class_weights():
    z, _, soft, _, _ = batch(9, 5)
    p, t = special.expit(z), 0.9 * soft + 0.05
    expected = np.mean(-3 * t * np.log(p) - 2 * (1 - t) * np.log1p(-p))
    options = {"target": soft, "class_weight": (2, 3), "label_smoothing": 0.1}
    assert ds.binary_cross_entropy(p, **options) == pytest.approx(expected)
    assert ds.sigmoid_cross_entropy(z, **options) == pytest.approx(expected)


@pytest.mark.parametrize("name", LOSSES)
def test_gradient_passes_the_gradient_check(name):
    loss = LOSSES[name]
    _, p, soft, _, w = batch(3, 4)
    options = {"sample_weight": w, "target": None if name == "entropy" else soft}
    if "class_weight" in loss.options:
        options["class_weight"] = [1, 2, 0.5, 3] if loss.by_row else [2, 3]
    if "eps" in loss.options:
        options |= {"eps": 1e-3, "label_smoothing": 0.1}
    ds.assert_gradient(
        lambda y: loss(y, **options), lambda y: loss.value_and_grad(y, **options)[1], p
    )


@quick
@given(st.integers(1, 40), st.integers(2, 70), st.integers(0, 1000))
def test_cross_entropy_is_entropy_plus_divergence(rows, columns, seed):
    z, p, soft, _, _ = batch(rows, columns, seed)
    expected = ds.entropy(soft) + ds.kl_divergence(p, target=soft)
    assert ds.cross_entropy(p, target=soft) == pytest.approx(expected, rel=1e-12)
    assert ds.softmax_cross_entropy(z + 100, target=soft) == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", LOSSES)
@quick
@given(data=st.data())
def test_valid_input_never_gives_nan(name, dtype, data):
    loss = LOSSES[name]
    y, t = (
        data.draw(
            arrays(
                dtype,
                (2, 3),
                elements=st.floats(
                    None if domain.low == -np.inf else domain.low,
                    None if domain.high == np.inf else domain.high,
                    allow_nan=False,
                    allow_infinity=domain.infinite,
                    width=np.finfo(dtype).bits,
                ),
            )
        )
        for domain in loss.domains()
    )
    y[np.isneginf(y[:, 0]), 0] = 0
    value, gradient = loss.value_and_grad(y, target=None if name == "entropy" else t)
    assert not np.isnan(value)
    assert not np.isnan(gradient).any()


@pytest.mark.parametrize(
    "convert",
    [
        np.ndarray.tolist,
        np.asfortranarray,
        pd.DataFrame,
        pl.DataFrame,
        lambda x: x.astype(np.uint8),
        lambda x: x.astype(np.float16),
        lambda x: x.astype(">f8"),
        lambda x: x.astype(np.longdouble),
        lambda x: x.repeat(2, axis=1)[:, ::2],
        lambda x: x[::-1].copy()[::-1],
        lambda x: np.broadcast_to(x, x.shape),
    ],
)
def test_any_container_dtype_and_layout(convert):
    z = np.arange(12.0).reshape(4, 3) % 5
    labels = pd.Series([0, 2, 1, 1])
    expected = metrics.log_loss(labels, special.softmax(z, 1))
    assert ds.softmax_cross_entropy(convert(z), target=labels) == pytest.approx(expected)
    assert ds.mean_squared_error(convert(z), target=convert(2 * z)) == pytest.approx((z * z).mean())


def test_leading_axes_are_all_rows():
    z, _, _, labels, _ = batch(6, 4)
    found = ds.softmax_cross_entropy(
        z.reshape(2, 3, 4), target=labels.reshape(2, 3), reduction="none"
    )
    assert (found.ravel() == ds.softmax_cross_entropy(z, target=labels, reduction="none")).all()


def test_a_loss_with_options_survives_pickling():
    assert pickle.loads(pickle.dumps(ds.huber.with_options(delta=2)))(5, target=0) == 8


@pytest.mark.parametrize("classes", [1, 7, 16, 17, 32, 33, 100, 1100])
def test_softmax_on_short_and_long_rows(classes):
    z, p, soft, labels, w = batch(137, classes)
    by_class = np.linspace(1, 2, classes)
    t = by_class * (0.9 * soft + 0.1 / classes)
    options = {"sample_weight": w, "reduction": "none"}
    losses, gradient = ds.softmax_cross_entropy.value_and_grad(
        z, target=soft, class_weight=by_class, label_smoothing=0.1, **options
    )
    np.testing.assert_allclose(losses, -w * (t * np.log(p)).sum(1))
    np.testing.assert_allclose(gradient, w[:, None] * (p * t.sum(1)[:, None] - t), atol=1e-14)
    _, gradient = ds.softmax_cross_entropy.value_and_grad(z, target=labels, **options)
    np.testing.assert_allclose(gradient, w[:, None] * (p - np.eye(classes)[labels]), atol=1e-14)
    for column in (0, -1):
        spoiled = z.copy()
        spoiled[-1, column] = np.nan
        for call in (ds.softmax, lambda z: ds.softmax_cross_entropy(z, target=labels)):
            with pytest.raises(ValueError, match="NaN"):
                call(spoiled)
    with pytest.raises(ValueError, match="all -inf"):
        ds.softmax(z - np.inf)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("classes", [2, 9, 32, 33, 530])
def test_a_sure_label_keeps_its_digits_in_every_column(classes, dtype):
    z, labels, odds = 50 * np.eye(classes, dtype=dtype), np.arange(classes), np.exp(-50.0)
    losses, gradient = ds.softmax_cross_entropy.value_and_grad(z, target=labels, reduction="none")
    np.testing.assert_allclose(losses, (classes - 1) * odds, rtol=1e-5)
    np.testing.assert_allclose(gradient, odds * (1 - classes * np.eye(classes)), rtol=1e-5)
    assert (ds.softmax(np.where(z, np.inf, z)) == np.eye(classes)).all()


@pytest.mark.parametrize("classes", [3, 40, 2_000_003])
def test_softmax_of_equal_logits_does_not_drift_in_float32(classes):
    z, t = np.zeros((1, classes), np.float32), np.zeros((1, classes), np.float32)
    z[0, 1:-1], t[0, 1] = -0.3, 1  # The two ends tie for the top.
    total = 2 + (classes - 2) * np.exp(float(z[0, 1]))
    for target in ([1], t):
        value, gradient = ds.softmax_cross_entropy.value_and_grad(z, target=target)
        assert value == pytest.approx(np.log(total) + 0.3, rel=1e-6)
        np.testing.assert_allclose(gradient[0, [0, -1]], 1 / total, rtol=2e-6)
