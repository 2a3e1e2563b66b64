"""Findings that name a cause, and advice that agrees with the rate search."""

import numpy as np
import pytest
from sklearn.datasets import load_digits

import downslope as ds
from downslope import layers as L
from downslope.network.training import rate_search

X, y = load_digits(return_X_y=True)
X, y = X[:1400] / 16, y[:1400]
DEEP = [64, 50, 50, 50, 50, 10]


def started(sizes, activation, draw):
    network, rng = ds.Network(sizes, activation), np.random.default_rng(0)
    for weights in network.weights:
        weights[:] = draw(rng.normal(size=weights.shape))
    return network


@pytest.mark.parametrize("optimizer", [ds.SGD(0.1), ds.Adam(0.001)])
@pytest.mark.parametrize("activation", ["relu", "sigmoid", "tanh"])
@pytest.mark.parametrize(("value", "word"), [(0, "at zero"), (0.05, "equal")])
def test_equal_starting_weights_are_named(value, word, activation, optimizer):
    network = started([64, 50, 10], activation, lambda _: value)
    (finding,) = ds.train(network, X, y, optimizer=optimizer, random_state=0).findings
    assert (finding.kind, finding.suggested_learning_rate) == ("initialization", None)
    assert f"all started {word}" in finding.message
    assert "rate" not in finding.message


@pytest.mark.parametrize("epochs", [1, 10])
@pytest.mark.parametrize("activation", ["relu", "sigmoid", "tanh"])
def test_a_small_spread_in_a_deep_network_is_named(activation, epochs):
    network = started(DEEP, activation, lambda z: 0.01 * z)
    history = ds.train(network, X, y, optimizer=ds.SGD(0.1), epochs=epochs, random_state=0)
    assert [finding.kind for finding in history.findings] == ["initialization"]
    assert "too small for this depth" in history.message


def test_a_blow_up_from_large_starting_weights_is_not_blamed_on_the_rate():
    network = started(DEEP, "relu", lambda z: z)
    history = ds.train(network, X, y, loss=ds.mean_squared_error, optimizer=ds.SGD(0.01))
    assert history.status == "diverged"
    assert "too large" in history.message
    assert "learning rate" not in history.message


@pytest.mark.parametrize(
    ("sizes", "optimizer"),
    [([64, 50, 10], ds.SGD(0.3)), ([64, 50, 10], ds.SGD(1e-3)), (DEEP, ds.Adam(0.01))],
)
def test_a_small_spread_that_does_no_harm_is_not_blamed(sizes, optimizer):
    network = started(sizes, "tanh", lambda z: 0.01 * z)
    assert "initialisation" not in ds.train(network, X, y, optimizer=optimizer).message


@pytest.mark.parametrize("norm", [L.BatchNorm(), L.LayerNorm()])
def test_a_norm_makes_a_small_spread_harmless(norm):
    block = [L.Dense(50, init=0.01), norm, L.Activation("relu")]
    network = ds.Network.from_layers(64, [*block * 4, L.Dense(10)], random_state=0)
    assert "initialisation" not in ds.train(network, X, y, optimizer=ds.SGD(1e-8)).message


@pytest.mark.parametrize("init", [1e-3, 1e3])
@pytest.mark.parametrize("nested", [False, True])
def test_a_network_that_is_one_block_is_diagnosed(nested, init):
    block = L.Residual([L.Dense(8, init=init), L.Activation("tanh"), L.Dense(64)])
    network = ds.Network.from_layers(64, [L.Residual([block]) if nested else block], random_state=0)
    options = {"loss": ds.mean_squared_error, "optimizer": ds.SGD(1e-6), "random_state": 0}
    assert ds.train(network, X, -X, **options).status == "finished"


def test_filters_that_start_at_zero_or_are_dead_are_named():
    layers = [L.Conv(8, 3), L.Activation("relu"), L.Dense(10)]
    zero, dead = (ds.Network.from_layers((8, 8, 1), layers, random_state=0) for _ in range(2))
    zero.weights[0][:], dead.biases[0][:6] = 0, -100
    images, options = X.reshape(-1, 8, 8, 1), {"optimizer": ds.Adam(0.01), "random_state": 0}
    assert "all started at zero" in ds.train(zero, images, y, **options).message
    assert "6 of the 8 units" in ds.train(dead, images, y, **options).message


def test_a_last_layer_of_zeros_is_a_sound_start():
    network = ds.Network(DEEP, random_state=0)
    network.weights[-1][:] = 0
    assert "initialisation" not in ds.train(network, X, y, optimizer=ds.SGD(1e-4)).message


@pytest.mark.parametrize(
    ("optimizer", "loss", "kind"),
    [
        (ds.SGD(3e-4), ds.softmax_cross_entropy, "too_slow"),
        (ds.Adam(1e-5), ds.softmax_cross_entropy, "too_slow"),
        (ds.SGD(1000.0), ds.mean_squared_error, "diverged"),
    ],
)
def test_the_advice_is_the_rate_that_the_search_finds(optimizer, loss, kind):
    network, options = ds.Network([64, 50, 10], random_state=0), {"loss": loss, "random_state": 0}
    rate = ds.find_learning_rate(network, X, y, optimizer=optimizer, **options)
    (finding,) = ds.train(network.copy(), X, y, optimizer=optimizer, epochs=40, **options).findings
    assert (finding.kind, finding.suggested_learning_rate) == (kind, rate)
    assert f"try {rate:g}." in finding.message
    assert not ds.train(network, X, y, optimizer=type(optimizer)(rate), **options).findings


def test_the_search_waits_until_the_advice_is_read(monkeypatch):
    searches, search = [], rate_search._search
    monkeypatch.setattr(rate_search, "_search", lambda *a: searches.append(a) or search(*a))
    history = ds.train(ds.Network([64, 50, 10]), X, y, optimizer=ds.SGD(3e-4), epochs=40)
    assert not searches
    assert str(history.findings[0]) in history.message
    assert len(searches) == 1
