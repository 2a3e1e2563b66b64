"""A plain NumPy network and plain update rules, written apart from the engine."""

import numpy as np
from scipy import special

SELU_SCALE, SELU_ALPHA = 1.0507009873554805, 1.6732632423543772

# Each accepts complex input, so that the complex step gives its derivative.
ACTIVATIONS = {
    "relu": lambda z: np.where(z.real > 0, z, 0),
    "sigmoid": lambda z: 1 / (1 + np.exp(-z)),
    "tanh": np.tanh,
    "selu": lambda z: SELU_SCALE * np.where(z.real > 0, z, SELU_ALPHA * np.expm1(z)),
    "silu": lambda z: z / (1 + np.exp(-z)),
    "gelu": lambda z: z / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (z + 0.044715 * z**3))),
    "mish": lambda z: z * np.tanh(np.log(1 + np.exp(z))),
    "identity": lambda z: z,
}


def softmax_loss(logits, labels):
    one_hot = np.eye(logits.shape[1])[labels]
    value = -(one_hot * special.log_softmax(logits, 1)).sum() / len(logits)
    return value, (special.softmax(logits, 1) - one_hot) / len(logits)


def squared_loss(outputs, target):
    return ((outputs - target) ** 2).mean(), 2 * (outputs - target) / outputs.size


def forward(network, X):
    inputs, slopes = [np.asarray(X, float)], []
    for weights, biases in zip(network.weights, network.biases, strict=True):
        z = inputs[-1] @ weights + biases
        activated = ACTIVATIONS[network.activation or "identity"](z + 1e-30j)
        inputs.append(activated.real)
        slopes.append(activated.imag * 1e30)
    return z, inputs[:-1], slopes[:-1]


def value_and_grad(network, X, y, loss=softmax_loss):
    logits, inputs, slopes = forward(network, X)
    value, delta = loss(logits, y)
    parts = []
    for layer in reversed(range(len(inputs))):
        parts = [(inputs[layer].T @ delta).ravel(), delta.sum(0), *parts]
        if layer:
            delta = delta @ network.weights[layer].T * slopes[layer - 1]
    return value, np.concatenate(parts)


def stepper(optimizer, matrices=()):
    """A function from parameters, gradient and rate to the next parameters.

    Muon takes its own step on the `matrices`, which are slots of the parameters.
    """
    mean, square, count = 0, 0, 0

    def step(x, g, rate=optimizer.learning_rate):
        nonlocal mean, square, count
        count += 1
        if hasattr(optimizer, "momentum"):
            mean = optimizer.momentum * mean + g
            direction = g + optimizer.momentum * mean if optimizer.nesterov else mean
        elif hasattr(optimizer, "beta_1"):
            b1, b2 = optimizer.beta_1, optimizer.beta_2
            mean, square = b1 * mean + (1 - b1) * g, b2 * square + (1 - b2) * g * g
            root = np.sqrt(square / (1 - b2**count))
            direction = mean / (1 - b1**count) / (root + optimizer.epsilon)
            for slot in matrices if optimizer.rule == "muon" else ():
                ahead = slot.view(b1 * mean + (1 - b1) * g).reshape(-1, slot.shape[-1])
                if min(ahead.shape) > 1:
                    slot.view(direction)[:] = muon_direction(ahead, optimizer.ns_steps).reshape(
                        slot.shape
                    )
        else:
            rho = getattr(optimizer, "rho", None)
            square = square + g * g if rho is None else rho * square + (1 - rho) * g * g
            direction = g / (np.sqrt(square) + optimizer.epsilon)
        return x - rate * (direction + optimizer.weight_decay * x)

    return step


def train(network, X, y, optimizer, batch_size, epochs, seed, rate_at, loss=softmax_loss):
    rng, losses, step = np.random.default_rng(seed), [], stepper(optimizer)
    for _ in range(epochs):
        order = rng.permutation(len(X))
        for start in range(0, len(X), batch_size):
            batch, rate = order[start : start + batch_size], rate_at(len(losses))
            value, g = value_and_grad(network, X[batch], y[batch], loss)
            losses.append(value)
            network.parameters = step(network.parameters, g, rate)
    return losses


def blobs(rows=200, columns=12, classes=3, seed=0):
    rng = np.random.default_rng(seed)
    labels = rng.integers(classes, size=rows)
    return rng.normal(size=(classes, columns))[labels] + rng.normal(size=(rows, columns)), labels


def muon_direction(matrix, steps=5):
    """Muon's polynomial, applied to the singular values themselves."""
    u, s, vt = np.linalg.svd(matrix, full_matrices=False)
    s = s / (np.linalg.norm(s) or 1)
    for _ in range(steps):
        s = 3.4445 * s - 4.7750 * s**3 + 2.0315 * s**5
    return 0.2 * np.sqrt(max(matrix.shape)) * (u * s) @ vt
