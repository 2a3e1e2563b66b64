"""One epoch of the same training job in Downslope and in each peer.

Each builder takes a `Case`, its rows and a starting network, and returns a function that runs one
more shuffled epoch and gives that epoch's mean loss; or None if the peer cannot run the case.
"""

import os
import warnings
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import optax
import torch
from sklearn.neural_network import MLPClassifier, MLPRegressor
from threadpoolctl import threadpool_limits

import downslope as ds

CORES = len(os.sched_getaffinity(0))


@dataclass(frozen=True)
class Case:
    name: str
    sizes: tuple[int, ...]
    batch: int
    rule: str
    rows: int
    activation: str = "relu"
    dropout: float = 0.0
    dtype: str = "float32"
    regression: bool = False

    @property
    def rate(self):
        """Low enough that no library diverges, even on tiny batches."""
        return 0.001 if self.rule == "adam" else 0.02 * min(1, self.batch / 32)

    def data(self, rng):
        """Dense random inputs, so that no zeros can be skipped, and a target that can be learnt."""
        X = rng.standard_normal((self.rows, self.sizes[0]), np.dtype(self.dtype))
        teacher = rng.standard_normal((self.sizes[0], self.sizes[-1]), X.dtype)
        scores = X @ (teacher / self.sizes[0] ** 0.5)
        return X, np.tanh(scores) if self.regression else scores.argmax(axis=1)

    def network(self):
        return ds.Network(self.sizes, self.activation, dtype=self.dtype, random_state=0)

    def operations(self):
        """Floating-point operations in an epoch's products; the inputs need no gradient."""
        products = [a * b for a, b in zip(self.sizes, self.sizes[1:], strict=False)]
        return self.rows * (6 * sum(products) - 2 * products[0])


def with_downslope(case, X, y, threads=None, loss=None):
    network, state = case.network(), None
    optimizer = {"sgd": ds.SGD, "adam": ds.Adam}[case.rule](case.rate)
    loss = loss or (ds.mean_squared_error if case.regression else ds.softmax_cross_entropy)
    options = {"batch_size": case.batch, "epochs": 1, "dropout": case.dropout, "threads": threads}

    def epoch():
        nonlocal state
        history = ds.train(network, X, y, loss=loss, optimizer=optimizer, state=state, **options)
        state = history.state
        return history.epoch_loss[0]

    return epoch


def with_scikit_learn(case, X, y, threads):
    names = {"relu": "relu", "tanh": "tanh", "sigmoid": "logistic", "identity": "identity"}
    if case.dropout or case.activation not in names:
        return None
    model = (MLPRegressor if case.regression else MLPClassifier)(
        hidden_layer_sizes=case.sizes[1:-1],
        activation=names[case.activation],
        solver=case.rule,
        batch_size=case.batch,
        learning_rate_init=case.rate,
        alpha=0,
        momentum=0,
    )
    classes = {} if case.regression else {"classes": np.arange(case.sizes[-1])}
    with warnings.catch_warnings(action="ignore"):
        model.partial_fit(X[: case.batch], y[: case.batch], **classes)
    start = case.network()
    for theirs, ours in zip(
        model.coefs_ + model.intercepts_, start.weights + start.biases, strict=True
    ):
        theirs[:] = ours[..., : theirs.shape[-1]]  # For two classes it has one output.

    def epoch():
        with threadpool_limits(threads), warnings.catch_warnings(action="ignore"):
            model.partial_fit(X, y, **classes)
        return model.loss_ * (2 if case.regression else 1)

    return epoch


def with_pytorch(case, X, y, threads, compiled=False, loss=None):
    nn, start, layers = torch.nn, case.network(), []
    activation = {
        **{"relu": nn.ReLU(), "sigmoid": nn.Sigmoid(), "tanh": nn.Tanh(), "selu": nn.SELU()},
        **{
            "silu": nn.SiLU(),
            "gelu": nn.GELU("tanh"),
            "mish": nn.Mish(),
            "identity": nn.Identity(),
        },
    }[case.activation]
    between = [activation, nn.Dropout(case.dropout)] if case.dropout else [activation]
    for weights, biases in zip(start.weights, start.biases, strict=True):
        linear = nn.Linear(*weights.shape)
        linear.weight.data, linear.bias.data = torch.tensor(weights.T.copy()), torch.tensor(biases)
        layers += [*between, linear] if layers else [linear]
    model = nn.Sequential(*layers)
    rule = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam}[case.rule]
    optimizer = rule(model.parameters(), case.rate, fused=True)
    loss = loss or (nn.functional.mse_loss if case.regression else nn.functional.cross_entropy)
    inputs, targets = torch.from_numpy(X), torch.from_numpy(y)

    def batch_loss(rows):
        return loss(model(inputs.index_select(0, rows)), targets.index_select(0, rows))

    if compiled:
        torch.compiler.reset()
        batch_loss = torch.compile(batch_loss, dynamic=False)

    def epoch():
        torch.set_num_threads(threads)
        losses = []
        for rows in torch.randperm(len(X)).split(case.batch):
            optimizer.zero_grad()
            value = batch_loss(rows)
            value.backward()
            optimizer.step()
            losses.append(value.detach())
        return torch.stack(losses).mean().item()

    return epoch


def with_jax(case, X, y):
    jax.config.update("jax_enable_x64", case.dtype == "float64")
    start, rng = case.network(), np.random.default_rng()
    activation = getattr(jax.nn, case.activation)
    optimizer = getattr(optax, case.rule)(case.rate)
    parameters = jax.tree.map(jnp.array, list(zip(start.weights, start.biases, strict=True)))
    carry = parameters, optimizer.init(parameters), jax.random.key(0)
    on_device = jax.device_put((X, y))

    def loss(parameters, x, target, key):
        for index, (weights, biases) in enumerate(parameters[:-1]):
            x = activation(x @ weights + biases)
            if case.dropout:
                kept = jax.random.bernoulli(
                    jax.random.fold_in(key, index), 1 - case.dropout, x.shape
                )
                x = jnp.where(kept, x / (1 - case.dropout), 0)
        z = x @ parameters[-1][0] + parameters[-1][1]
        if case.regression:
            return ((z - target) ** 2).mean()
        return optax.softmax_cross_entropy_with_integer_labels(z, target).mean()

    @jax.jit
    def scan(carry, batches, X, y):
        def step(carry, rows):
            parameters, state, key = carry
            key = jax.random.fold_in(key, 0) if case.dropout else key
            value, gradient = jax.value_and_grad(loss)(parameters, X[rows], y[rows], key)
            updates, state = optimizer.update(gradient, state)
            return (optax.apply_updates(parameters, updates), state, key), value

        return jax.lax.scan(step, carry, batches)

    def epoch():
        nonlocal carry
        carry, losses = scan(carry, rng.permutation(len(X)).reshape(-1, case.batch), *on_device)
        return float(np.mean(np.asarray(losses)))

    return epoch
