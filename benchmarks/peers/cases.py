"""Training jobs, and one epoch of them in Downslope and scikit-learn."""

import math
import os
import warnings
from dataclasses import dataclass

import numpy as np
from sklearn.neural_network import MLPClassifier, MLPRegressor
from threadpoolctl import threadpool_limits

import downslope as ds
from downslope import layers as L
from downslope.engine.layer import walk

CORES = len(os.sched_getaffinity(0))


def dense(units, activation="relu", before=(), after=()):
    """Dense layers, with other layers `before` and `after` each activation."""
    between = *before, L.Activation(activation), *after
    return (*(layer for n in units[:-1] for layer in (L.Dense(n), *between)), L.Dense(units[-1]))


@dataclass(frozen=True)
class Case:
    name: str
    shape: tuple[int, ...]
    layers: tuple[L.Layer, ...]
    batch: int
    rule: str
    rows: int
    dtype: str = "float32"
    regression: bool = False

    @property
    def rate(self):
        """Low enough that no library diverges, even on tiny batches."""
        if self.rule == "sgd":
            return 0.02 * min(1, self.batch / 32)
        return 0.0001 if len(self.shape) == 3 else 0.001  # A flattened image kills ReLUs easily.

    def data(self, rng):
        """Dense random inputs, so that no zeros can be skipped, and a target that can be learnt."""
        X = rng.standard_normal((self.rows, *self.shape), np.dtype(self.dtype))
        inputs, outputs = math.prod(self.shape), self.network().n_outputs
        teacher = rng.standard_normal((inputs, outputs), X.dtype)
        scores = X.reshape(self.rows, -1) @ (teacher / inputs**0.5)
        y = np.tanh(scores) if self.regression else scores.argmax(axis=1)
        if len(self.shape) == 3:  # Pooling would wipe out a linear rule, so classes get a texture.
            X += (
                0.15
                * np.tile(teacher.T.reshape(outputs, *self.shape)[:, :2], (self.shape[0], 1, 1))[
                    :, : self.shape[0]
                ][y]
            )
        return X, y

    def network(self):
        return ds.Network.from_layers(self.shape, self.layers, dtype=self.dtype, random_state=0)

    def operations(self):
        """Floating-point operations in an epoch's products; the inputs need no gradient."""
        nodes = [
            node for node in walk(self.network().structure.nodes) if "weights" in dict(node.slots)
        ]
        slots = [node.slot("weights") for node in nodes]
        products = [
            s.size * math.prod(n.output_shape[:-1]) for n, s in zip(nodes, slots, strict=True)
        ]
        total = self.rows * (6 * sum(products) - 2 * products[0])
        for slot in slots[:-1] if self.rule == "muon" else ():
            side = min(slot.shape[-1], slot.size // slot.shape[-1])
            total += self.rows // self.batch * 5 * 2 * side * (2 * slot.size + side**2)
        return total


def with_downslope(case, X, y, threads=None, loss=None):
    network, state = case.network(), None
    optimizer = {"sgd": ds.SGD, "adam": ds.Adam, "muon": ds.Muon}[case.rule](case.rate)
    loss = loss or (ds.mean_squared_error if case.regression else ds.softmax_cross_entropy)
    options = {"batch_size": case.batch, "epochs": 1, "threads": threads}

    def epoch():
        nonlocal state
        history = ds.train(network, X, y, loss=loss, optimizer=optimizer, state=state, **options)
        state = history.state
        return history.epoch_loss[0]

    return epoch


def with_scikit_learn(case, X, y, threads):
    names = {"relu": "relu", "tanh": "tanh", "sigmoid": "logistic", "identity": "identity"}
    start = case.network()
    activation = start.activation or "identity"
    if (
        case.layers != dense(start.sizes[1:], activation)
        or case.rule == "muon"
        or activation not in names
    ):
        return None
    model = (MLPRegressor if case.regression else MLPClassifier)(
        hidden_layer_sizes=start.sizes[1:-1],
        activation=names[activation],
        solver=case.rule,
        batch_size=case.batch,
        learning_rate_init=case.rate,
        alpha=0,
        momentum=0,
    )
    classes = {} if case.regression else {"classes": np.arange(start.sizes[-1])}
    with warnings.catch_warnings(action="ignore"):
        model.partial_fit(X[: case.batch], y[: case.batch], **classes)
    for theirs, ours in zip(
        model.coefs_ + model.intercepts_, start.weights + start.biases, strict=True
    ):
        theirs[:] = ours[..., : theirs.shape[-1]]  # For two classes it has one output.

    def epoch():
        with threadpool_limits(threads), warnings.catch_warnings(action="ignore"):
            model.partial_fit(X, y, **classes)
        return model.loss_ * (2 if case.regression else 1)

    return epoch
