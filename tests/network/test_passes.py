"""The forward and backward passes, against NumPy and against differences."""

import copy
import pickle

import numpy as np
import pytest
import reference
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import blobs
from scipy import sparse, special

import downslope as ds
from downslope.losses.catalogue import LOSSES
from downslope.network.rows import Features


def perturbed(sizes, activation="tanh", dtype=np.float64, **options):
    network = ds.Network(sizes, activation, dtype=dtype, random_state=0, **options)
    network.parameters += np.random.default_rng(1).normal(0, 0.05, len(network.parameters))
    return network


def assert_same(found, expected, tolerance):
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * np.abs(expected).max())


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 2e-5), (np.float64, 1e-12)])
@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.lists(st.integers(1, 140), min_size=2, max_size=5), st.integers(1, 300))
def test_any_shape(dtype, tolerance, sizes, rows):
    network, rng = perturbed(sizes, dtype=dtype), np.random.default_rng(0)
    X, y = rng.normal(size=(rows, sizes[0])), rng.normal(size=(rows, sizes[-1]))
    y = reference.forward(network, X)[0] + y + np.sign(y)  # A lone residual must not cancel.
    value, gradient = network.value_and_grad(X, y, loss=ds.mean_squared_error)
    true_value, true_gradient = reference.value_and_grad(network, X, y, reference.squared_loss)
    assert_same(network(X), reference.forward(network, X)[0], tolerance)
    assert_same(value, true_value, tolerance)
    assert_same(gradient, true_gradient, tolerance)


@pytest.mark.parametrize("activation", reference.ACTIVATIONS)
def test_every_activation(activation):
    X, y = blobs(2500)
    network = perturbed([12, 20, 9, 3], activation)
    assert_same(network(5 * X), reference.forward(network, 5 * X)[0], 1e-12)
    expected = reference.value_and_grad(network, 5 * X, y)[1]
    assert_same(network.value_and_grad(5 * X, y)[1], expected, 1e-12)
    assert network.check_gradient(X[:30], y[:30]).ok
    assert np.isfinite(network.value_and_grad(1e30 * X, y)[1]).all()


@pytest.mark.parametrize("name", sorted(LOSSES.keys() - {"entropy"}))
def test_every_loss_is_the_public_one(name):
    X, y = blobs(20)
    loss, network, weights = LOSSES[name], perturbed([12, 7, 3]), np.arange(20.0)
    outputs = network(X)
    if loss.takes == "probabilities":
        outputs = special.softmax(outputs, 1) if loss.by_row else special.expit(outputs)
    outputs = np.exp(outputs) if name == "poisson_nll" else outputs
    for target in (y, 0.7 * np.eye(3)[y] + 0.1):
        rows = np.eye(3)[y] if target is y else target
        value, _ = network.value_and_grad(X, target, loss=loss, sample_weight=weights)
        assert value == pytest.approx(loss(outputs, target=rows, sample_weight=weights))
    assert network.check_gradient(X, target, loss=loss, sample_weight=weights).ok


@pytest.mark.parametrize(
    ("output", "loss"),
    [
        ("softmax", ds.sum_squared_error),
        ("sigmoid", ds.mean_squared_error),
        ("softmax", ds.cross_entropy),
        ("softmax", ds.cross_entropy.with_options(eps=0.01, class_weight=[1, 2, 3])),
    ],
)
def test_losses_on_a_network_with_an_output_function(output, loss):
    X, y = blobs(20)
    network = perturbed([12, 7, 3], output=output)
    value, _ = network.value_and_grad(X, y, loss=loss)
    assert value == pytest.approx(loss(network(X), target=np.eye(3)[y]))
    assert network.check_gradient(X, y, loss=loss).ok


@pytest.mark.parametrize("activation", ["sigmoid", "relu"])
def test_numerical_gradient_matches_backpropagation_and_each_weights_difference(activation):
    X, y = blobs(15, 4)
    network, weights = perturbed([4, 6, 5, 3], activation), np.arange(15.0)
    _, numerical = network.value_and_grad(X, y, gradient="numerical", sample_weight=weights)
    assert_same(numerical, network.value_and_grad(X, y, sample_weight=weights)[1], 1e-8)

    def loss_at(parameters):
        probe = network.copy()
        probe.parameters = parameters
        return ds.softmax_cross_entropy(probe(X), target=y, sample_weight=weights)

    by_weight = ds.gradient(loss_at, network.parameters, method="central", step=1e-6)
    assert_same(numerical, by_weight.value, 1e-7)


def test_a_million_parameters_pass_the_check():
    X, y = blobs(8, 1000)
    check = ds.Network([1000, 1000, 3], random_state=0).check_gradient(X, y)
    assert check.ok
    assert check.evaluations < 200


@pytest.mark.parametrize(
    "convert",
    [
        np.ndarray.tolist,
        np.asfortranarray,
        sparse.csr_array,
        sparse.csc_matrix,
        lambda X: X.astype(np.uint8),
        lambda X: X.astype(np.int64),
        lambda X: X.astype(bool),
        lambda X: X.astype(">f4"),
        lambda X: X[::-1, ::-1].copy()[::-1, ::-1],
        lambda X: X.reshape(-1, 5, 7),
    ],
)
def test_any_input_container(convert):
    X, y = blobs(250, 35)
    X, network = (X > 0.5).astype(float), perturbed([35, 70, 3], dtype=np.float32)
    assert_same(network(convert(X)), network(X), 1e-5)
    assert_same(network.value_and_grad(convert(X), y)[1], network.value_and_grad(X, y)[1], 1e-5)


def test_features_are_applied_as_rows_are_read():
    rng = np.random.default_rng(0)
    X, picks = 1e9 + rng.normal(size=(40, 19)), np.array([3, 3, 18])
    X[::5, 3] = np.nan
    offset, scale, softness, fill = rng.random((4, 22))
    shaping = np.array([offset, scale, np.full(22, -0.5), np.full(22, 0.7), softness, fill])
    u = np.clip((np.c_[X, X[:, picks]] - 1e9 - offset) * scale, -0.5, 0.7)
    u = np.where(np.isnan(u), fill, u)
    network = perturbed(
        [22, 3], dtype=np.float32, features=Features(np.full(19, 1e9), picks, shaping)
    )
    assert_same(network(X), reference.forward(network, u / np.hypot(1, softness * u))[0], 1e-5)


def test_assigning_to_an_array_sets_its_values():
    network, W = ds.Network([2, 2, 2]), np.arange(4.0).reshape(2, 2)
    network.weights[0], network.weights[-1] = W, (W + 6).tolist()
    network.biases[0], network.arrays["biases[1]"] = [4, 5], [10, 11]
    assert network.parameters.tolist() == [*range(12)]
    network.weights[1] -= 6
    network.biases = network.biases[::-1]
    network.arrays.update({"weights[0]": -W})
    assert network.parameters.tolist() == [0, -1, -2, -3, 10, 11, 0, 1, 2, 3, 4, 5]
    other, third = ds.Network([2, 2, 2]), ds.Network([2, 2, 2])
    other.weights[:], other.biases[:] = network.weights, network.biases
    third.arrays |= network.arrays
    assert other.values.tolist() == third.values.tolist() == network.values.tolist()


def test_an_array_that_does_not_fit_is_named_and_nothing_is_set():
    network = ds.Network([2, 3, 1])
    before = network.values.copy()
    with pytest.raises(ValueError, match=r"weights\[0\] must have shape \(2, 3\), not \(3, 2\)"):
        network.weights[0] = np.ones((3, 2))
    with pytest.raises(ValueError, match=r"biases\[1\] must have shape"):
        network.biases = [np.ones(3), np.ones(3)]
    with pytest.raises(ValueError, match="needs 2 arrays, not 1"):
        network.biases = [np.ones(3)]
    with pytest.raises(KeyError, match=r"no array 'W1'; it has weights\[0\]"):
        network.arrays["W1"] = np.ones((2, 3))
    assert (network.values == before).all()


def test_a_deep_copy_of_the_arrays_restores_them():
    network = ds.Network([2, 3, 1])
    before, arrays, weights = copy.deepcopy((network.values, network.arrays, network.weights))
    for name, saved in (("arrays", arrays), ("weights", weights)):
        network.values *= 2
        setattr(network, name, saved)
        assert (network.values == before).all()


def test_layers_stay_views_of_the_parameters():
    network = pickle.loads(pickle.dumps(perturbed([3, 4, 2])))
    network.parameters[:] = 0
    network.biases[1][:] = 5, 6
    assert network([1, 2, 3]).tolist() == network.parameters[-2:].tolist() == [5, 6]


@pytest.mark.parametrize("activation", ["relu", "tanh", "selu"])
def test_signals_keep_their_size_through_a_deep_network(activation):
    X = np.random.default_rng(0).normal(size=(100, 128))
    assert 0.1 < ds.Network([128] * 21, activation, random_state=0)(X).std() < 5
