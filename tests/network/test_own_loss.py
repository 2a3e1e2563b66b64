import numpy as np
import pytest
from reference import blobs
from scipy import special

import downslope as ds

X, labels = blobs(300)
amounts = X[:, 0] + np.random.default_rng(0).normal(size=300)


def squared(outputs, target):
    return ((outputs - target) ** 2).sum(axis=1)


@pytest.mark.parametrize(
    "loss",
    [
        squared,
        lambda outputs, target: (outputs - target) ** 2,
        lambda outputs, target: (outputs[:, 0] - target) ** 2,
        ds.OwnLoss(squared, gradient=lambda outputs, target: 2 * (outputs - target)),
    ],
)
def test_each_way_to_write_squared_error_trains_like_the_built_in(loss):
    own, builtin = (ds.Network([12, 9, 1], random_state=0) for _ in range(2))
    options = {"sample_weight": labels, "validation": (X, amounts), "random_state": 0}
    history = ds.train(own, X, amounts, loss=loss, **options)
    expected = ds.train(builtin, X, amounts, loss=ds.mean_squared_error, **options)
    np.testing.assert_allclose(own.parameters, builtin.parameters, atol=1e-5)
    np.testing.assert_allclose(history.validation_loss, expected.validation_loss, rtol=1e-5)


@pytest.mark.parametrize(
    ("output", "loss"),
    [
        (None, lambda z, t: -(t * special.log_softmax(z, 1)).sum(1)),
        (None, lambda z, t: -special.log_softmax(z, 1)[np.arange(len(z)), t]),
        ("softmax", lambda p, t: -(t * np.log(p)).sum(1)),
        ("softmax", ds.OwnLoss(lambda p, t: -(t * np.log(p)).sum(1), lambda p, t: -t / p)),
    ],
)
def test_each_way_to_write_cross_entropy_has_its_gradient(output, loss):
    network = ds.Network([12, 9, 3], output=output, dtype=np.float64, random_state=0)
    found, expected = (
        network.value_and_grad(X, labels, loss=loss),
        network.value_and_grad(X, labels),
    )
    assert found[0] == pytest.approx(expected[0])
    np.testing.assert_allclose(found[1], expected[1], atol=1e-9)


def test_a_quantile_loss_finds_the_quantile():
    def pinball(outputs, target):
        return np.maximum(0.9 * (target - outputs), 0.1 * (outputs - target)).sum(axis=1)

    network, optimizer = ds.Network([12, 1], random_state=0), ds.Adam(ds.CosineDecay(0.1))
    ds.train(network, X, amounts, loss=pinball, optimizer=optimizer, epochs=100, random_state=0)
    assert np.mean(amounts < network(X)[:, 0]) == pytest.approx(0.9, abs=0.03)


@pytest.mark.parametrize(
    ("loss", "cause"),
    [
        (lambda outputs, target: squared(outputs, target).mean(), "one loss for each row"),
        (lambda outputs, target: squared(outputs - outputs.mean(), target), "other rows"),
        (ds.OwnLoss(squared, lambda outputs, target: outputs - target), "does not match"),
    ],
)
def test_a_faulty_loss_is_refused_before_training(loss, cause):
    with pytest.raises(ValueError, match=cause):
        ds.train(ds.Network([12, 1], random_state=0), X, amounts, loss=loss)
