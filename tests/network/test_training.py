"""Whole runs: against the NumPy reference, and how they stop, resume and refuse."""

import copy
import functools

import numpy as np
import pytest
import reference
from reference import blobs
from scipy import sparse

import downslope as ds
from downslope import layers as L
from downslope.network.training.datasets import Shards

X, y = blobs(230)


def fresh(sizes=(12, 20, 3), activation="relu", dtype=np.float32):
    return ds.Network(sizes, activation, dtype=dtype, random_state=0)


def trained(network=None, X=X, y=y, **options):
    network = network or fresh()
    options = {
        "optimizer": ds.Adam(0.01),
        "batch_size": 32,
        "epochs": 4,
        "random_state": 0,
    } | options
    return network, ds.train(network, X, y, **options)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 2e-4), (np.float64, 1e-10)])
@pytest.mark.parametrize(
    ("optimizer", "rate_at"),
    [
        (ds.SGD(0.1), lambda step: 0.1),
        (ds.SGD(0.05, momentum=0.9, weight_decay=0.1), lambda step: 0.05),
        (ds.SGD(lambda step: 1 / (20 + step), 0.8, nesterov=True), lambda step: 1 / (20 + step)),
        (ds.Adam(0.01, beta_2=0.95, weight_decay=0.1), lambda step: 0.01),
        (ds.Adam(ds.CosineDecay(0.01)), lambda step: 0.005 + 0.005 * np.cos(np.pi * step / 12)),
    ],
)
def test_a_run_matches_the_reference(optimizer, rate_at, dtype, tolerance):
    network = fresh([12, 70, 33, 3], "tanh", dtype)
    expected = network.copy(np.float64)
    losses = reference.train(expected, X, y, optimizer, 64, 3, 0, rate_at)
    _, history = trained(network, optimizer=optimizer, batch_size=64, epochs=3)
    assert history.status == "finished"
    np.testing.assert_allclose(history.loss, losses, atol=tolerance)
    np.testing.assert_allclose(network.parameters, expected.parameters, atol=tolerance)
    assert history.epoch_loss[0] == pytest.approx(
        np.average(losses[:4], weights=[64, 64, 64, 38]), 1e-5
    )


def test_a_batch_of_every_row():
    X, y = blobs(1300)
    network = fresh(dtype=np.float64)
    expected = network.parameters - 0.1 * reference.value_and_grad(network, X, y)[1]
    trained(network, X, y, optimizer=ds.SGD(0.1), batch_size=10**9, epochs=1)
    np.testing.assert_allclose(network.parameters, expected, atol=1e-13)


def test_sparse_rows_train_like_dense_ones():
    thinned = X * (X > 1)
    dense, _ = trained(X=thinned)
    np.testing.assert_allclose(
        trained(X=sparse.csr_array(thinned))[0].parameters, dense.parameters, atol=1e-4
    )


@pytest.mark.parametrize(
    "optimizer",
    [
        ds.Adam(0.003, weight_decay=0.1),
        ds.Adam(ds.OneCycle(0.01), beta_2=0.95),
        ds.SGD(0.05, 0.9, nesterov=True, weight_decay=0.05),
        ds.RMSprop(0.001, weight_decay=0.1),
    ],
)
def test_very_wide_sparse_rows_train_much_like_dense_ones(optimizer):
    wide = sparse.random_array((600, 5000), density=0.002, rng=0, format="csr", dtype=np.float32)
    labels = (wide @ np.random.default_rng(0).normal(size=(5000, 3))).argmax(axis=1)
    start = fresh([5000, 40, 3])
    skipping, history = trained(start.copy(), wide, labels, optimizer=optimizer, batch_size=16)
    dense, expected = trained(
        start.copy(), wide.toarray(), labels, optimizer=optimizer, batch_size=16
    )
    assert expected.epoch_loss[-1] < 0.9 * expected.epoch_loss[0]
    np.testing.assert_allclose(history.epoch_loss, expected.epoch_loss, atol=0.03)
    moved = np.linalg.norm(dense.weights[0] - start.weights[0])
    assert np.linalg.norm(skipping.weights[0] - dense.weights[0]) < 0.3 * moved
    unused = wide.sum(axis=0) == 0
    np.testing.assert_allclose(skipping.weights[0][unused], dense.weights[0][unused], rtol=1e-4)


@pytest.mark.parametrize(("dtype", "order"), [(np.float64, "C"), (np.int8, "C"), (np.float32, "F")])
def test_a_memory_map_is_read_in_place(dtype, order, tmp_path):
    np.save(tmp_path / "X.npy", np.asarray(X, dtype, order=order))
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    writer = np.load(tmp_path / "X.npy", mmap_mode="r+")
    expected, history = trained(X=np.array(mapped), epochs=1)
    trained(expected, X=mapped // 2, epochs=1, state=history.state)

    def halve_the_file(history):  # A run that had made a copy would not see this.
        writer[:] //= 2

    network, _ = trained(X=mapped, epochs=2, callback=halve_the_file)
    assert (network.parameters == expected.parameters).all()


def test_shards_are_all_visited():
    edges = [0, 100, 190, 230]
    shards = Shards(
        np.diff(edges).tolist(),
        lambda i: (X[edges[i] : edges[i + 1]], y[edges[i] : edges[i + 1]], None),
    )
    network, history = trained(X=shards, y=None, optimizer=ds.SGD(1e-12))
    assert history.steps_per_epoch == 4 + 3 + 2
    assert history.epoch_loss[-1] == pytest.approx(ds.softmax_cross_entropy(network(X), target=y))


def test_weights_apply_even_to_a_batch_of_one():
    loss = functools.partial(ds.softmax_cross_entropy, class_weight=[0, 1, 1])
    by_class, _ = trained(loss=loss, batch_size=1, optimizer=ds.SGD(0.01))
    by_row, _ = trained(sample_weight=y > 0, batch_size=1, optimizer=ds.SGD(0.01 * np.mean(y > 0)))
    np.testing.assert_allclose(by_class.parameters, by_row.parameters, atol=1e-5)
    assert (by_row(X).argmax(1) > 0).all()


def test_dropout_has_the_expected_mean_and_variance():
    network = fresh([1, 50, 1], "identity")
    network.parameters[:] = 0
    network.weights[0][:], network.weights[1][:] = 1, 1 / 50
    ones = np.ones(20_000)
    options = {"loss": ds.mean_squared_error, "optimizer": ds.SGD(1e-20), "epochs": 1}
    _, history = trained(network, ones, ones, dropout=0.2, **options)
    assert history.epoch_loss[0] == pytest.approx(0.2 / 0.8 / 50, rel=0.15)
    assert len(set(history.loss)) > 500
    assert network([1.0]) == pytest.approx(1)


def test_dropped_units_get_no_gradient():
    network = fresh([12, 400, 3], "tanh")
    before = network.weights[1].copy()
    trained(network, X[:1], y[:1], dropout=0.5, epochs=1)
    dropped = (network.weights[1] == before).all(1)
    assert 150 < dropped.sum() < 250
    assert ((network.biases[0] == 0) == dropped).all()


def test_validation_and_stopping():
    network, history = trained(validation=(X[:50], y[:50]), callback=lambda h: h.epochs == 2)
    assert (history.status, len(history.loss), len(history.validation_loss)) == ("stopped", 16, 2)
    expected = ds.softmax_cross_entropy(network(X[:50]), target=y[:50])
    assert history.validation_loss[-1] == pytest.approx(expected)


def test_a_resumed_run_ends_on_the_same_bits():
    options = {"optimizer": ds.Adam(ds.OneCycle(0.01)), "dropout": 0.1}
    whole, expected = trained(**options)
    network, history = trained(callback=lambda h: h.epochs == 2, **options)
    _, history = trained(network, resume=copy.deepcopy(history), random_state=9, **options)
    assert (network.parameters == whole.parameters).all()
    assert (history.loss == expected.loss).all()


def test_state_carries_the_moments_into_another_run():
    network, history = trained(epochs=1)
    trained(network, epochs=3, state=history.state)
    assert (network.parameters == trained()[0].parameters).all()
    with pytest.raises(ValueError, match="another kind of optimiser"):
        trained(network, optimizer=ds.SGD(0.1), state=history.state)


def test_numerical_training_follows_backpropagation():
    options = {"optimizer": ds.SGD(0.1), "epochs": 2}
    numerical, _ = trained(fresh(activation="sigmoid"), gradient="numerical", **options)
    expected, _ = trained(fresh(activation="sigmoid"), **options)
    np.testing.assert_allclose(numerical.parameters, expected.parameters, atol=1e-5)


@pytest.mark.parametrize("gradient", ["backprop", "numerical"])
def test_a_blow_up_says_so_and_keeps_good_weights(gradient):
    optimizer = ds.SGD(lambda step: 0.02 if step < 20 else 50.0)
    network, history = trained(loss=ds.mean_squared_error, optimizer=optimizer, gradient=gradient)
    assert history.status == "diverged"
    assert "diverged" in history.message
    assert "NaN" not in history.message
    assert ds.mean_squared_error(network(X), target=np.eye(3)[y]) < history.loss[0] / 2


def test_a_blow_up_in_the_very_last_step_is_noticed():
    options = {"loss": ds.mean_squared_error, "batch_size": 230, "epochs": 1}
    network, history = trained(optimizer=ds.SGD(1e30), **options)
    assert history.status == "diverged"
    assert (network.parameters == fresh().parameters).all()


@pytest.mark.parametrize("seed", range(8))
def test_a_lucky_first_batch_does_not_make_a_trained_network_diverge(seed):
    X, y = blobs(3000)
    network, _ = trained(X=X, y=y, optimizer=ds.Adam(ds.CosineDecay(0.02)), epochs=10)
    losses = ds.softmax_cross_entropy(network(X), target=y, reduction="none")
    order = np.argsort(losses)
    np.random.default_rng(seed).shuffle(order[100:])
    options = {"optimizer": ds.Adam(0.003), "batch_size": 100, "epochs": 1, "shuffle": False}
    assert trained(network, X[order], y[order], **options)[1].status == "finished"


@pytest.mark.parametrize(("rate", "status"), [(1e-3, "finished"), (1.0, "diverged")])
def test_a_loss_near_zero_may_rise_without_diverging(rate, status):
    network = fresh([12, 1])
    options = {"y": network(X) + 1e-5, "loss": ds.mean_squared_error, "batch_size": 230}
    _, history = trained(network, optimizer=ds.Adam(rate), **options)
    assert history.epoch_loss[-1] > 100 * history.loss[0]
    assert history.status == status


@pytest.mark.parametrize(
    "call", [ds.train, ds.find_learning_rate, ds.Network.value_and_grad, ds.Network.check_gradient]
)
@pytest.mark.parametrize(
    ("target", "options"),
    [
        (abs(X) / abs(X).max(), {"sizes": [12, 4, 12]}),
        (X, {"sizes": [12, 4, 12]}),
        (abs(X) / abs(X).max(), {"sizes": [12, 4, 12], "output": "sigmoid"}),
        (X[:, :3] > 0, {"sizes": [12, 3]}),
        (X[:, 0], {"sizes": [12, 1]}),
    ],
)
def test_a_forgotten_loss_is_named(call, target, options):
    with pytest.raises(ValueError, match=r"`loss` was left out.*mean_squared_error"):
        call(ds.Network(**options), X, target)


def test_rounded_probabilities_need_no_loss_and_a_chosen_loss_takes_any_rows():
    assert trained(y=0.32 * np.ones((230, 3)))[1].status == "finished"
    assert trained(y=np.eye(3)[y] / 2, loss=ds.softmax_cross_entropy)[1].status == "finished"


def test_findings():
    def kinds(**options):
        return [finding.kind for finding in trained(**options)[1].findings]

    assert kinds(epochs=30) == kinds(epochs=10, batch_size=1, optimizer=ds.SGD(0.01)) == []
    assert kinds(epochs=60, batch_size=230, optimizer=ds.SGD(1e-5)) == ["too_slow"]
    noise = np.random.default_rng(1).integers(3, size=230)
    assert "overfitting" in kinds(
        X=X[:99], y=noise[:99], validation=(X[99:], noise[99:]), epochs=80
    )
    network = fresh()
    network.biases[0][:15] = -100
    assert kinds(network=network) == ["dead_units"]


@pytest.mark.parametrize("before", [[], [L.Dense(12), L.Activation("relu")]])
@pytest.mark.parametrize("nested", [False, True])
def test_dead_units_within_a_residual_block(nested, before):
    block = L.Residual([L.Dense(20), L.Activation("relu"), L.Dense(12)])
    layers = [*before, L.Residual([block]) if nested else block, L.Dense(3)]
    network = ds.Network.from_layers((12,), layers, random_state=0)
    assert not trained(network=network.copy(), epochs=30)[1].findings
    network.biases[-3][:15] = -100
    (finding,) = trained(network=network, epochs=30)[1].findings
    assert f"15 of the 20 units in hidden layer {1 + bool(before)} are dead" in finding.message


@pytest.mark.parametrize("scale", [1, 100])
@pytest.mark.parametrize("rule", [ds.SGD, ds.Adam])
def test_the_rate_search_finds_a_rate_that_trains(rule, scale):
    network, options = fresh(), {"loss": ds.mean_squared_error, "batch_size": 32}
    rate = ds.find_learning_rate(network, scale * X, y, optimizer=rule(1.0), **options)
    assert (network.parameters == fresh().parameters).all()
    _, history = trained(network, scale * X, optimizer=rule(rate), epochs=20, **options)
    assert history.status == "finished"
    assert history.epoch_loss[-1] < history.loss[0] / 10


def spoiled(array, value):
    array = array.astype(float)
    array.flat[-2] = value
    return array


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"X": spoiled(X, np.nan)}, r"X contains NaN at \[229, 10\]"),
        ({"X": spoiled(X, -np.inf)}, "X contains an infinite"),
        ({"X": spoiled(X, 1e300)}, "too large for float32"),
        ({"X": sparse.csr_array(spoiled(X, np.nan))}, "X contains NaN"),
        ({"X": X[:, :5]}, "5 columns, but the network takes 12"),
        ({"X": X[:0], "y": y[:0]}, "empty"),
        ({"y": y[1:]}, "230 rows, but y has 229"),
        ({"y": y + 1}, "label 3"),
        ({"y": y - 1}, "label -1"),
        ({"y": spoiled(y, np.nan)}, "y contains NaN"),
        ({"y": spoiled(np.eye(3)[y], np.nan)}, "y contains NaN"),
        ({"y": np.eye(4)[y]}, "3 outputs"),
        ({"validation": (spoiled(X, np.nan), y)}, "validation X contains NaN"),
        ({"sample_weight": -np.ones(230)}, "negative"),
        ({"batch_size": 0}, "batch_size"),
        ({"dropout": 1}, "dropout"),
        ({"gradient": "exact"}, "gradient"),
        ({"loss": ds.entropy}, "no target"),
        ({"optimizer": ds.SGD(lambda step: 1 - step / 2)}, "learning rate at step 3"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(options, cause):
    network = fresh()
    with pytest.raises(ValueError, match=cause):
        trained(network, **options)
    assert (network.parameters == fresh().parameters).all()


@pytest.mark.parametrize("sizes", [[3], [3, 0], [10**5, 10**5]])
def test_bad_sizes(sizes):
    with pytest.raises(ValueError, match=r"size|limit"):
        ds.Network(sizes)
