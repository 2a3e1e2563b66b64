"""Random lists of layers on odd shapes: against NumPy, against differences, and across threads."""

import math
import pickle
from functools import cache

import numpy as np
import pytest
import reference
import reference_layers
from reference_layers import degenerate_network, random_network
from scipy import sparse

import downslope as ds
from downslope import layers as L
from downslope.engine.kernels import multiplier
from downslope.engine.programs import training_program
from downslope.network.rows import Rows

SQUARED = {"loss": ds.mean_squared_error}


def assert_same(found, expected, tolerance):
    scale = max(np.abs(expected).max(), 1e-3)
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * scale)


PRECISIONS = pytest.mark.parametrize(("dtype", "tolerance"), [(float, 1e-10), (np.float32, 1e-3)])


@PRECISIONS
@pytest.mark.parametrize("seed", range(60))
def test_outputs_and_gradients_are_numpys(seed, dtype, tolerance):
    assert_like_numpy(*random_network(seed, dtype), tolerance)


@PRECISIONS
@pytest.mark.parametrize("seed", range(100))
def test_tiny_images_and_batches_are_numpys(seed, dtype, tolerance):
    assert_like_numpy(*degenerate_network(seed, dtype), tolerance)


@PRECISIONS
@pytest.mark.parametrize("channels", [1, 2, 3, 4, 5, 9, 17])
def test_a_padded_convolution_of_one_pixel(channels, dtype, tolerance):
    layers = [L.Conv(channels, 3, padding=1), L.MaxPool(4), L.Conv(8, 3, padding=1), L.Dense(2)]
    network = ds.Network.from_layers((4, 4, 1), layers, dtype=dtype, random_state=0)
    rng = np.random.default_rng(0)
    assert_like_numpy(network, rng.normal(size=(5, 4, 4, 1)), rng.normal(size=(5, 2)), tolerance)


@PRECISIONS
@pytest.mark.parametrize("first", [L.Activation("tanh"), L.LayerNorm()])
@pytest.mark.parametrize(
    ("shape", "conv"),
    [
        ((4, 4, 12), L.Conv(12, 3, padding=1)),
        ((9, 6, 17), L.Conv(70, 3)),
        ((7, 7, 70), L.Conv(21, 3, padding="same")),
        ((22, 19, 32), L.Conv(16, 3, padding=(2, 0))),
        ((30, 25, 5), L.Conv(100, 5, padding=2)),
        ((1, 700, 3), L.Conv(6, (1, 9), stride=(1, 4), padding=(0, 3))),
    ],
)
def test_convolutions_of_many_channels_or_positions(shape, conv, first, dtype, tolerance):
    network = ds.Network.from_layers(shape, [first, conv, L.Dense(2)], dtype=dtype, random_state=0)
    rng = np.random.default_rng(0)
    network.values += rng.uniform(-0.02, 0.02, len(network.values))
    assert_like_numpy(network, rng.normal(size=(9, *shape)), rng.normal(size=(9, 2)), tolerance)


def assert_like_numpy(network, X, y, tolerance):
    exact = network.copy(np.float64)
    expected = reference_layers.activations(exact, X)
    for found, true in zip(network.activations(X), expected, strict=True):
        assert_same(found, true, tolerance)
    assert_same(network(X), expected[-1], tolerance)
    in_numpy = network.predict_inputs(X.astype(network.dtype))
    assert in_numpy.dtype == network.dtype
    assert_same(in_numpy, expected[-1], tolerance)
    assert_same(network(np.tile(X.T, 1 + 200 // len(X)).T)[-len(X) :], expected[-1], tolerance)

    value, gradient = network.value_and_grad(X, y, **SQUARED)
    assert_same(value, reference_layers.squared_error(exact, X, y), tolerance)
    rng = np.random.default_rng(0)
    for name, slot in network.structure.slots.items():
        if slot.is_learned:
            direction = rng.normal(size=slot.shape)
            moved = exact.arrays | {name: exact.arrays[name] + 1e-30j * direction}
            slope = reference_layers.squared_error(exact, X, y, moved).imag * 1e30
            found = (slot.view(gradient) * direction).sum()
            assert found == pytest.approx(slope, abs=tolerance * math.hypot(*gradient)), name


@pytest.mark.parametrize("dtype", [float, np.float32])
@pytest.mark.parametrize("make", [random_network, degenerate_network])
@pytest.mark.parametrize("seed", range(100, 112))
def test_the_gradient_check_passes(seed, make, dtype):
    network, X, y = make(seed, dtype)
    assert network.check_gradient(X[:6], y[:6], **SQUARED).ok


@pytest.mark.parametrize("seed", range(200, 215))
def test_numerical_gradients_and_an_own_loss_agree_with_backpropagation(seed):
    network, X, y = random_network(seed, batch_norm=False)
    X, y, weights = X[:3], y[:3], [1, 0.5, 2]
    expected = network.value_and_grad(X, y, sample_weight=weights, **SQUARED)[1]
    for options in (
        {"gradient": "numerical", **SQUARED},
        {"loss": lambda outputs, target: ((outputs - target) ** 2).mean(axis=1)},
    ):
        assert_same(
            network.value_and_grad(X, y, sample_weight=weights, **options)[1], expected, 1e-5
        )


OPTIMIZERS = [
    ds.SGD(0.003, 0.9, nesterov=True),
    ds.Adam(0.003, epsilon=1e-4),
    ds.RMSprop(0.001, epsilon=1e-4, weight_decay=0.1),
    ds.AdaGrad(0.003, epsilon=1e-4),
    ds.Muon(0.003, epsilon=1e-4, weight_decay=0.1),
    ds.Muon(0.003, epsilon=1e-4, ns_steps=2),
]


@pytest.mark.parametrize("optimizer", OPTIMIZERS, ids=lambda optimizer: optimizer.rule)
@pytest.mark.parametrize("seed", range(300, 310))
def test_each_rule_steps_as_published(seed, optimizer):
    network, X, y = random_network(seed, dropout=False)
    expected, size = network.copy(), len(X) // 2 + 1
    step = reference.stepper(optimizer, network.structure.called("weights")[:-1])
    for rows in [slice(size), slice(size, None)] * 2:
        gradient = expected.value_and_grad(X[rows], y[rows], **SQUARED)[1]
        expected.parameters = step(expected.parameters, gradient)
    ds.train(
        network, X, y, optimizer=optimizer, epochs=2, batch_size=size, shuffle=False, **SQUARED
    )
    assert_same(network.parameters, expected.parameters, 1e-7)


@pytest.mark.parametrize("seed", range(600, 620))
def test_a_float32_step_on_tiny_images_follows_the_float64_gradient(seed):
    network, X, y = degenerate_network(seed, np.float32)
    before, expected = (
        network.parameters.copy(),
        network.copy(float).value_and_grad(X, y, **SQUARED),
    )
    ds.train(network, X, y, optimizer=ds.SGD(0.1), epochs=1, **SQUARED)
    assert_same((before - network.parameters) / 0.1, expected[1], 1e-3)


@pytest.mark.parametrize("optimizer", OPTIMIZERS, ids=lambda optimizer: optimizer.rule)
@pytest.mark.parametrize("threads", [1, 2])
def test_steps_on_one_row_each_follow_the_rule(threads, optimizer, teams):
    rng = np.random.default_rng(0)
    network = ds.Network([150, 121, 67, 3], dtype=float, random_state=0)
    X, y, expected = rng.normal(size=(40, 150)), rng.normal(size=(40, 3)), network.copy()
    step = reference.stepper(optimizer, network.structure.called("weights")[:-1])
    for row in range(len(X)):
        # The same row four times, so that this gradient comes from the usual product.
        gradient = expected.value_and_grad(X[[row] * 4], y[[row] * 4], **SQUARED)[1]
        expected.parameters = step(expected.parameters, gradient)
    options = {"epochs": 1, "batch_size": 1, "shuffle": False, "threads": threads, **SQUARED}
    ds.train(network, X, y, optimizer=optimizer, **options)
    assert_same(network.parameters, expected.parameters, 1e-7)
    assert threads == 1 or 2 in teams


@pytest.mark.parametrize("seed", range(400, 424))
def test_any_number_of_threads_gives_the_same_bits(seed, teams, monkeypatch):
    monkeypatch.setattr("downslope.engine.programs._WORK_FOR_A_THREAD", 100)
    monkeypatch.setattr("downslope.engine.pace._WORK_FOR_A_TEAM", 0)
    start, X, y = random_network(seed, np.float32)
    X, y = np.resize(X, (523, *X.shape[1:])), np.resize(y, (523, 3))
    options = {"optimizer": OPTIMIZERS[1 + seed % 2 * 3], "batch_size": 261, "epochs": 1, **SQUARED}

    def trained(threads):
        network = start.copy()
        history = ds.train(network, X, y, threads=threads, random_state=0, **options)
        return np.r_[network.values, history.loss, network(X, threads=threads).ravel()]

    alone = trained(1)
    for threads in (2, 3, 8, 16):
        np.testing.assert_array_equal(trained(threads), alone)
    assert 2 in teams


def with_zeros(seed, dtype):
    """Rows whose zeros come in runs, as a digit's do, for a network whose ReLUs are mostly off."""
    rng = np.random.default_rng(seed)
    rows, inputs, *hidden = rng.integers([40, 150, 33, 33], [1200, 400, 200, 150]).tolist()
    X = rng.normal(size=(rows, inputs)) * (rng.random((rows, 1)) > rng.random())
    X *= np.repeat(rng.random((rows, inputs)) > 0.8, 5, axis=1)[:, :inputs]
    network = ds.Network([inputs, *hidden, 3], dtype=dtype, random_state=seed)
    network.biases[0][:] = network.biases[1][:] = -0.5 * rng.random()
    return network, X, rng.normal(size=(rows, 3))


@PRECISIONS
@pytest.mark.parametrize("seed", range(6))
def test_products_that_skip_zeros_are_numpys(seed, dtype, tolerance):
    assert_like_numpy(*with_zeros(seed, dtype), tolerance)


@PRECISIONS
@pytest.mark.parametrize("rows", [1, 2, 3, 135])
def test_every_width_of_a_panel_is_numpys(rows, dtype, tolerance):
    rng = np.random.default_rng(rows)
    for width in range(3, 140, 7):
        X = rng.normal(size=(rows, 131)) * (rng.random((rows, 131)) < 0.04)
        network = ds.Network([131, width, width + 64, 3], dtype=dtype, random_state=width)
        network.biases[0][:], network.biases[1][:] = -0.2, rng.normal(-0.2, 0.2, width + 64)
        assert_like_numpy(network, X, rng.normal(size=(rows, 3)), tolerance)


@pytest.mark.parametrize("seed", range(6))
def test_skipping_zeros_changes_no_bit(seed, teams, monkeypatch):
    start, X, y = with_zeros(seed, np.float32)

    def trained(threads):
        network, options = start.copy(), {"batch_size": len(X) - 7, "epochs": 3, "random_state": 0}
        ds.train(network, X, y, threads=threads, **options, **SQUARED)
        return network.values

    skipping = [trained(threads) for threads in (1, 2, 3, 16)]
    monkeypatch.setattr(multiplier, "multiply_skipping_zeros", multiplier._whole)
    monkeypatch.setattr(
        multiplier, "_product_kernel", cache(multiplier._product_kernel.__wrapped__)
    )
    training_program.cache_clear()
    assert (np.array(skipping) == trained(1)).all()
    training_program.cache_clear()


@pytest.mark.parametrize("seed", range(500, 510))
def test_saving_copying_and_resuming_keep_every_bit(seed, tmp_path):
    network, X, y = random_network(seed, np.float32)
    whole, options = network.copy(), {"batch_size": 8, "epochs": 3, "random_state": 0, **SQUARED}
    ds.train(whole, X, y, **options)
    history = ds.train(network, X, y, callback=lambda history: True, **options)
    network.save(tmp_path / "network.downslope")
    for twin in (ds.load(tmp_path / "network.downslope"), pickle.loads(pickle.dumps(network))):
        assert twin.layers == network.layers
        ds.train(twin, X, y, resume=pickle.loads(pickle.dumps(history)), **options)
        np.testing.assert_array_equal(twin.values, whole.values)


@pytest.mark.parametrize(
    "first",
    [
        [L.LayerNorm()],
        [L.Residual([L.Dense(20)])],
        [L.PeriodicEmbedding()],
        [L.PeriodicEmbedding(columns=(13, 19))],
    ],
)
@pytest.mark.parametrize("gradient", ["backprop", "numerical"])
def test_sparse_inputs_suit_any_first_layer(first, gradient):
    X, y = reference.blobs(40, 20)
    X[:, :12] *= X[:, :12] > 1
    layers = [*first, L.Dense(9), L.Activation("tanh"), L.Dense(3)]
    network = ds.Network.from_layers(20, layers, dtype=float, random_state=0)
    head = sparse.csr_array(X[:, :12])
    mixed = Rows(X[:, 12:], (head.indptr, head.indices, head.data, 12))
    for rows in (sparse.csr_array(X), mixed):
        assert_same(network(rows), network(X), 1e-12)
        assert_same(network.activations(rows)[0], network.activations(X)[0], 1e-12)
        found = network.value_and_grad(rows, y, gradient=gradient)[1]
        assert_same(found, network.value_and_grad(X, y)[1], 1e-7)
