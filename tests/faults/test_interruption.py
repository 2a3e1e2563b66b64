"""Ctrl-C, and checkpoints."""

import contextlib
import signal
import threading

import numpy as np
import pytest
from reference import blobs

import downslope as ds
from downslope.network.training import checkpoint, trainer

X, y = blobs(3000)
FOREVER = 10**7


def press_ctrl_c():
    signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)


def test_train_returns_what_it_has():
    def progress(share):
        if share > 5 / FOREVER:
            press_ctrl_c()

    network = ds.Network([12, 200, 3], random_state=0)
    history = ds.train(network, X, y, epochs=FOREVER, progress=progress, random_state=0)
    assert (history.status, history.epochs) == ("interrupted", 5)
    assert (network(X).argmax(1) == y).mean() > 0.9
    assert ds.train(network, X, y, epochs=1, state=history.state).status == "finished"


def test_train_stops_inside_an_epoch():
    network = ds.Network([12, 200, 3], random_state=0)
    history = ds.train(network, X, y, batch_size=1, progress=lambda share: press_ctrl_c())
    assert (history.status, history.epochs) == ("interrupted", 0)


@pytest.mark.parametrize("threads", [1, 2])
def test_an_estimator_is_left_usable(threads, monkeypatch, tmp_path):
    averaged, once = trainer.running_average, threading.Lock()

    def watched(average, values, share, epochs):
        if epochs == 20 and once.acquire(blocking=False):
            press_ctrl_c()
        return averaged(average, values, share, epochs)

    monkeypatch.setattr(trainer, "running_average", watched)
    options = {"max_iter": FOREVER, "learning_rate": "constant", "random_state": 0}
    model = ds.MLPClassifier(threads=threads, **options)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, y)
    assert model.history_.status == "interrupted"
    model.save(tmp_path / "model")
    assert ds.load(tmp_path / "model").partial_fit(X, y).score(X, y) > 0.9


class Killed(BaseException):
    pass


@pytest.mark.parametrize("random_state", [0, None])
def test_a_fit_killed_again_and_again_ends_on_the_same_bits(random_state, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "_SHARE_OF_TIME", np.inf)
    epochs = []

    def die_every_third_epoch(history):
        epochs.append(history.epochs)
        if len(epochs) % 3 == 0:
            raise Killed

    options = {"hidden_layer_sizes": 16, "max_iter": 5, "n_networks": 3, "dropout": 0.1}
    model = ds.MLPClassifier(checkpoint=tmp_path / "run", random_state=random_state, **options)
    model.set_params(callback=die_every_third_epoch)
    while not hasattr(model, "model_"):
        with contextlib.suppress(Killed):
            model.fit(X, y)
    assert epochs == [1, 2, 3, 4, 5] * (len(epochs) // 5)  # No epoch ran twice.

    seed = model.model_.split_seed
    whole = ds.MLPClassifier(random_state=0, **options)
    if random_state is None:
        checkpoint.write_tree(
            tmp_path / "fresh",
            {"kind": "checkpoint", "seed": seed, "digest": None, "snapshots": {}},
        )
        whole.set_params(random_state=None, checkpoint=tmp_path / "fresh")
    assert (model.predict_proba(X) == whole.fit(X, y).predict_proba(X)).all()
    with pytest.raises(ValueError, match="other data or settings"):
        model.fit(X[::-1], y[::-1])


def test_a_kill_at_the_epoch_that_stops_early(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "_SHARE_OF_TIME", np.inf)
    options = {"hidden_layer_sizes": 16, "embedding_bins": 0, "sparsity": 0, "dropout": 0}
    options |= {"n_networks": 1, "n_iter_no_change": 2, "max_iter": 500, "random_state": 0}
    whole = ds.MLPClassifier(**options).fit(X, y)
    assert whole.n_iter_ < 500

    def die_at_the_end(history):
        if history.epochs == whole.n_iter_:
            raise Killed

    model = ds.MLPClassifier(checkpoint=tmp_path / "run", callback=die_at_the_end, **options)
    with pytest.raises(Killed):
        model.fit(X, y)
    assert model.set_params(callback=None).fit(X, y).loss_curve_ == whole.loss_curve_


def power_loss(power):
    return lambda outputs, target: (abs(outputs - target) ** power).sum(axis=1)


def error_scorer(power):
    return lambda model, X, y: -np.mean(abs(model.predict(X) - y) ** power)


def fit_with(path, *, stream=None, held=None, **options):
    small = {"hidden_layer_sizes": 4, "n_networks": 2, "max_iter": 2, "random_state": 0}
    model, rows = ds.MLPRegressor(checkpoint=path, **small | options), (X[:200], X[:200, 0])
    if stream:
        return model.fit_stream([rows, (X[stream], X[stream, 0])], rows=400, sample=rows)
    return model.fit(*rows, **held or {})


HELD = {"X_val": X[200:300], "y_val": X[200:300, 0]}


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (lambda: {"stream": slice(200, 400)}, {"stream": slice(400, 600)}),
        (lambda: {"loss": power_loss(2)}, {"loss": power_loss(1.5)}),
        (lambda: {"scoring": error_scorer(2)}, {"scoring": error_scorer(1)}),
        (lambda: {"held": HELD}, {"held": HELD | {"X_val": X[300:400]}}),
        (lambda: {"held": HELD}, {"held": HELD | {"y_val": X[300:400, 0]}}),
        (lambda: {"held": HELD}, {"held": HELD | {"sample_weight_val": np.arange(100)}}),
        (lambda: {"held": HELD}, {}),
    ],
)
def test_a_checkpoint_takes_back_only_its_own_fit(first, second, tmp_path):
    expected = fit_with(tmp_path / "run", **first()).predict(X)
    again = fit_with(tmp_path / "run", callback=lambda _: pytest.fail("trained again"), **first())
    assert (again.predict(X) == expected).all()
    with pytest.raises(ValueError, match="other data or settings"):
        fit_with(tmp_path / "run", **second)


def test_fit_raises_the_very_interrupt_that_stopped_it():
    interrupt = KeyboardInterrupt("mine")

    def callback(history):
        raise interrupt

    with pytest.raises(KeyboardInterrupt) as raised:
        ds.MLPClassifier(callback=callback).fit(X, y)
    assert raised.value is interrupt
