"""What `train` does between epochs: metrics, early stopping, averaging, the lasso, checkpoints."""

import contextlib
import pickle
import threading

import numpy as np
import pytest
from reference import blobs
from sklearn import metrics

import downslope as ds
from downslope import layers as L
from downslope.network.training import checkpoint
from downslope.network.training.datasets import Shards

X, y = blobs(300)
y = np.where(np.arange(300) % 3, y, np.random.default_rng(1).integers(3, size=300))  # some noise
IMAGES = X.reshape(-1, 3, 4, 1)
HELD = X[150:], y[150:]
WEIGHTS = np.random.default_rng(2).uniform(0, 3, 150)
EVERYTHING = {
    "optimizer": ds.Adam(ds.OneCycle(0.03)),
    "epochs": 40,
    "dropout": 0.1,
    "sparsity": 0.02,
    "weight_averaging": 0.5,
    "validation": HELD,
    "metrics": ["accuracy"],
    "patience": 6,
}


def fresh(sizes=(12, 40, 3), **options):
    return ds.Network(sizes, dtype=np.float64, random_state=0, **options)


def trained(network=None, X=X[:150], y=y[:150], **options):
    network = network or fresh()
    defaults = {"optimizer": ds.Adam(0.02), "batch_size": 32, "epochs": 5, "random_state": 0}
    return network, ds.train(network, X, y, **defaults | options)


def weights_after_each_epoch(**options):
    network, seen = fresh(), []
    trained(network, callback=lambda _: seen.append(network.values.copy()), **options)
    return np.array(seen)


def test_metrics_on_both_sets_of_rows():
    def top_logit(outputs, y):
        return outputs.max()

    def weight(outputs, y, sample_weight=0):
        return np.sum(sample_weight)

    listed = ["accuracy", top_logit, weight, ds.softmax_cross_entropy]
    network, history = trained(validation=(*HELD, WEIGHTS), metrics=listed)
    outputs = network(X)
    assert history.metrics["accuracy"][4] == np.mean(outputs[:150].argmax(1) == y[:150])
    assert {name: curve[4] for name, curve in history.validation_metrics.items()} == pytest.approx(
        {
            "accuracy": np.average(outputs[150:].argmax(1) == y[150:], weights=WEIGHTS),
            "top_logit": outputs[150:].max(),
            "weight": WEIGHTS.sum(),
            "softmax_cross_entropy": history.validation_loss[4],
        }
    )
    assert (network.values == trained()[0].values).all()


@pytest.mark.parametrize(
    ("target", "loss", "output", "predict"),
    [
        (np.eye(3)[y], ds.cross_entropy, "softmax", lambda z: np.eye(3)[z.argmax(1)]),
        (y > 0, ds.sigmoid_cross_entropy, None, lambda z: z[:, 0] > 0),
        (y > 0, ds.binary_cross_entropy, "sigmoid", lambda z: z[:, 0] > 0.5),
        (y > 0, ds.mean_squared_error, None, lambda z: z[:, 0] > 0.5),
        (X[:, :3] > 0, ds.sigmoid_cross_entropy, None, lambda z: z > 0),
    ],
)
def test_accuracy_of_each_form_of_target(target, loss, output, predict):
    network = fresh([12, 9, target[0].size], output=output)
    _, history = trained(network, X, target, loss=loss, metrics="accuracy")
    assert history.metrics["accuracy"][-1] == metrics.accuracy_score(target, predict(network(X)))


@pytest.mark.parametrize(("target", "as_outputs"), [(y, np.eye(3)[y]), (X[:, 0], X[:, :1])])
def test_a_loss_as_a_metric_takes_the_targets_that_train(target, as_outputs):
    options = {"loss": ds.huber, "metrics": ds.mean_squared_error}
    network, history = trained(fresh([12, 9, as_outputs.shape[1]]), X, target, **options)
    expected = metrics.mean_squared_error(as_outputs, network(X))
    assert history.metrics["mean_squared_error"][-1] == pytest.approx(expected)


def test_errors_of_a_regression():
    options = {"loss": ds.huber, "metrics": {"absolute": "mae", "root": "rmse"}}
    network, history = trained(fresh([12, 9, 1]), X, X[:, 0], **options)
    expected = [
        measure(X[:, 0], network(X))
        for measure in (metrics.mean_absolute_error, metrics.root_mean_squared_error)
    ]
    assert [history.metrics[name][-1] for name in ("absolute", "root")] == pytest.approx(expected)


def test_early_stopping_ends_on_the_best_epoch():
    network, history = trained(validation=HELD, early_stopping=True, epochs=30)
    assert history.epochs == 30 > history.best_epoch == np.argmin(history.validation_loss) + 1
    assert (network.values == weights_after_each_epoch(epochs=30)[history.best_epoch - 1]).all()
    assert history.message == f"Finished after 30 epochs; epoch {history.best_epoch} was best."


def test_patience_counts_from_the_best_score():
    scores = iter([1, 3, 2, 4, np.nan, 0, 3.9, 9])
    _, history = trained(validation=HELD, monitor=lambda _: next(scores), patience=3, epochs=30)
    assert (history.status, history.epochs, history.best_epoch) == ("finished", 7, 4)


@pytest.mark.parametrize(
    ("score", "patience", "epochs", "best"), [(1, 3, 4, 1), (np.nan, 3, 4, 1), (1, None, 9, 9)]
)
def test_a_tie_is_no_gain(score, patience, epochs, best):
    options = {"validation": HELD, "early_stopping": True, "epochs": 9}
    _, history = trained(monitor=lambda _: score, patience=patience, **options)
    assert (history.status, history.epochs, history.best_epoch) == ("finished", epochs, best)


@pytest.mark.parametrize(("monitor", "best"), [("accuracy", max), ("mae", min)])
def test_a_monitored_metric_is_read_in_its_own_direction(monitor, best):
    options = {"validation": HELD, "metrics": "mae", "early_stopping": True, "epochs": 20}
    _, history = trained(monitor=monitor, **options)
    curve = history.validation_metrics[monitor]
    assert curve[history.best_epoch - 1] == best(curve)
    assert min(curve) < max(curve)


def test_averaging_over_all_epochs_is_their_mean_and_is_what_is_validated():
    network, history = trained(weight_averaging=1, validation=HELD)
    np.testing.assert_allclose(network.values, weights_after_each_epoch().mean(axis=0), atol=1e-14)
    expected = ds.softmax_cross_entropy(network(HELD[0]), target=HELD[1])
    assert history.validation_loss[-1] == pytest.approx(expected)


def test_averaging_over_half_the_epochs_weighs_each_by_its_number():
    expected = np.average(weights_after_each_epoch(epochs=6), axis=0, weights=np.arange(6))
    np.testing.assert_allclose(trained(weight_averaging=0.5, epochs=6)[0].values, expected)


def test_the_lasso_takes_its_proximal_step_with_the_epochs_rates():
    options = {"optimizer": ds.SGD(lambda step: 0.01 * (step + 1)), "epochs": 1}
    plain, _ = trained(**options)
    sizes = np.sqrt((plain.weights[0] ** 2).mean(axis=1, keepdims=True))
    amount = np.median(sizes)
    plain.weights[0][:] *= np.maximum(1 - amount / sizes, 0)
    network, _ = trained(sparsity=amount / 0.15, **options)
    np.testing.assert_allclose(network.values, plain.values, atol=1e-14)
    assert network.weights[0].any(axis=1).sum() == 6


def test_the_lasso_drops_the_useless_inputs():
    table = np.random.default_rng(0).normal(size=(1000, 12))
    target = table[:, 2] * table[:, 7]
    options = {"loss": ds.mean_squared_error, "optimizer": ds.Adam(0.01), "epochs": 40}
    network, history = trained(fresh([12, 40, 1]), table, target, sparsity=0.1, **options)
    assert np.flatnonzero(network.weights[0].any(axis=1)).tolist() == [2, 7]
    assert history.epoch_loss[-1] < 0.2


def test_mean_weight_lets_a_lone_row_count():
    options = {"X": X[:1], "y": y[:1], "epochs": 1}
    heavy, _ = trained(optimizer=ds.SGD(0.01), sample_weight=[6], mean_weight=2, **options)
    np.testing.assert_allclose(heavy.values, trained(optimizer=ds.SGD(0.03), **options)[0].values)


def test_cancelling_keeps_the_best_weights():
    cancel = threading.Event()
    options = {"validation": HELD, "early_stopping": True, "epochs": 1000, "cancel": cancel}
    network, history = trained(callback=lambda h: h.epochs == 20 and cancel.set(), **options)
    assert (history.status, history.epochs, history.interruption) == ("interrupted", 20, None)
    found = ds.softmax_cross_entropy(network(HELD[0]), target=HELD[1])
    assert found == pytest.approx(min(history.validation_loss))


def test_resuming_keeps_the_average_and_the_best_epoch():
    whole, expected = trained(**EVERYTHING)
    assert expected.best_epoch < expected.epochs < 40
    for stop in (2, expected.epochs - 1, expected.epochs):
        network, history = trained(callback=lambda h, stop=stop: h.epochs == stop, **EVERYTHING)
        _, history = trained(network, resume=pickle.loads(pickle.dumps(history)), **EVERYTHING)
        assert (network.values == whole.values).all()
        assert history.validation_metrics == expected.validation_metrics


class Killed(BaseException):
    pass


@pytest.mark.parametrize("inside_an_epoch", [False, True])
def test_a_run_killed_again_and_again_ends_on_the_same_bits(inside_an_epoch, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "_SHARE_OF_TIME", np.inf)

    def run(lives, **options):
        network, calls = fresh(), []

        def die():
            calls.append(None)
            if len(calls) == lives:
                raise Killed

        def callback(history):
            if not inside_an_epoch:
                return die()
            network.values *= 0.99
            return None

        progress = (lambda _: die()) if inside_an_epoch else None
        return trained(network, callback=callback, progress=progress, **EVERYTHING | options)

    (whole, expected), results = run(None), []
    for _ in range(40):
        with contextlib.suppress(Killed):
            results.append(run(4, checkpoint=tmp_path / "run"))
    assert 2 < len(results) < 39
    for network, history in results:
        assert (network.values == whole.values).all()
        assert (history.loss == expected.loss).all()


def test_running_statistics_are_averaged_and_checkpointed_with_the_weights(tmp_path):
    def run(callback, **options):
        layers = [L.Conv(4, 2), L.BatchNorm(), L.Activation("relu"), L.Dropout(0.1), L.Dense(3)]
        network = ds.Network.from_layers((3, 4, 1), layers, random_state=0)
        options |= {"optimizer": ds.Muon(0.01), "weight_averaging": 1, "sparsity": 0.01}
        return trained(network, IMAGES, y, callback=lambda _: callback(network), **options)[0]

    def die(network):
        raise Killed

    seen, rest = [], []
    whole = run(lambda network: seen.append(network.values.copy()))
    assert len(whole.values) > len(whole.parameters)
    np.testing.assert_allclose(whole.values, np.mean(seen, axis=0), atol=1e-6)
    with pytest.raises(Killed):
        run(die, checkpoint=tmp_path / "run")
    assert (run(rest.append, checkpoint=tmp_path / "run").values == whole.values).all()
    assert len(rest) == 4


def power_loss(power):
    return lambda outputs, target: (abs(outputs - target) ** power).sum(axis=1)


def in_shards(last):
    parts = (X[:75], y[:75], None), (X[75:150], last, None)
    return Shards([75, 75], parts.__getitem__)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({}, {"y": y[150:]}),
        ({}, {"sample_weight": WEIGHTS}),
        ({}, {"optimizer": ds.Adam(0.02, beta_2=0.9)}),
        ({"optimizer": ds.Muon()}, {"optimizer": ds.Muon(ns_steps=1)}),
        ({}, {"random_state": 1}),
        ({}, {"network": ds.Network((12, 40, 3), dtype=float, random_state=1)}),
        ({}, {"network": ds.Network((12, 40, 3), dtype=float)}),
        ({}, {"network": fresh(activation="tanh")}),
        ({"loss": power_loss(2)}, {"loss": power_loss(1.5)}),
        ({"optimizer": ds.SGD(lambda step: 0.1)}, {"optimizer": ds.SGD(lambda step: 0.2)}),
        ({"validation": HELD}, {"validation": (HELD[0] + 1, HELD[1])}),
        ({"X": in_shards(y[75:150])}, {"X": in_shards(y[:75])}),
    ],
)
def test_a_checkpoint_refuses_another_run(first, second, tmp_path):
    for _ in range(2):
        trained(checkpoint=tmp_path / "run", **first)
    with pytest.raises(ValueError, match="other data or settings"):
        trained(checkpoint=tmp_path / "run", **second)


def test_a_checkpoint_compares_the_rate_of_every_step_taken(tmp_path):
    options = {"batch_size": 1, "epochs": 20, "checkpoint": tmp_path / "run"}
    trained(optimizer=ds.SGD(lambda step: 0.01), **options)
    with pytest.raises(ValueError, match="its learning rates"):
        trained(optimizer=ds.SGD(lambda step: 0.01 * (step != 1)), **options)


def test_a_checkpoint_takes_a_number_in_any_type(tmp_path):
    trained(optimizer=ds.Adam(weight_decay=0), checkpoint=tmp_path / "run")
    options = {"optimizer": ds.Adam(weight_decay=0.0), "epochs": np.int64(5), "threads": 1}
    trained(callback=lambda _: pytest.fail("trained again"), checkpoint=tmp_path / "run", **options)


@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState])
def test_a_checkpoint_knows_a_generator_and_moves_it_on(make, tmp_path):
    def two_stages(rng):
        network, _ = trained(random_state=rng, checkpoint=tmp_path / "first")
        return trained(network, random_state=rng, checkpoint=tmp_path / "second")[0].values

    assert (two_stages(make(0)) == two_stages(make(0))).all()
    with pytest.raises(ValueError, match="random_state"):
        two_stages(make(1))


def test_a_checkpoint_takes_back_the_network_that_it_left(tmp_path):
    def interrupt(history):
        if history.epochs == 3:
            raise KeyboardInterrupt

    network, history = trained(callback=interrupt, checkpoint=tmp_path / "run", **EVERYTHING)
    assert history.status == "interrupted"
    trained(network, checkpoint=tmp_path / "run", **EVERYTHING)
    assert (network.values == trained(**EVERYTHING)[0].values).all()
    network.biases[0][0] += 1
    with pytest.raises(ValueError, match="starting weights"):
        trained(network, checkpoint=tmp_path / "run", **EVERYTHING)


def test_a_run_with_no_seeds_resumes_unless_its_weights_were_set(tmp_path):
    first, second, changed = (ds.Network([12, 5, 3]) for _ in range(3))
    for network in (first, second):
        trained(network, random_state=None, checkpoint=tmp_path / "run")
    assert (first.values == second.values).all()
    changed.weights[0] *= 2
    with pytest.raises(ValueError, match="starting weights"):
        trained(changed, random_state=None, checkpoint=tmp_path / "run")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"patience": 3}, "need rows in validation"),
        ({"metrics": ["f1"]}, "'accuracy', 'mae', 'rmse'"),
        ({"metrics": [lambda z, t: 0, lambda z, t: 1]}, "same name"),
        ({"validation": HELD, "monitor": "mae"}, "monitor must be one of"),
        ({"weight_averaging": 2}, "weight_averaging"),
        ({"sparsity": -1}, "sparsity"),
    ],
)
def test_bad_options_are_named(options, cause):
    with pytest.raises(ValueError, match=cause):
        trained(**options)
