"""Find the bug in a hand-written backward pass, which training alone would never reveal."""

import numpy as np

import downslope as ds

random = np.random.default_rng(0)
X, labels = random.standard_normal((20, 4)), random.integers(3, size=20)
parameters = {
    "W1": random.standard_normal((4, 5)),
    "b1": random.standard_normal(5),
    "W2": random.standard_normal((5, 3)),
    "b2": random.standard_normal(3),
}


def forward(p):
    hidden = np.tanh(X @ p["W1"] + p["b1"])
    return hidden, hidden @ p["W2"] + p["b2"]


def loss(p):
    return ds.softmax_cross_entropy(forward(p)[1], target=labels)


def backward(p, tanh_slope):
    hidden, logits = forward(p)
    at_logits = (ds.softmax(logits) - np.eye(3)[labels]) / len(X)
    at_hidden = at_logits @ p["W2"].T * tanh_slope(hidden)
    return {
        "W1": X.T @ at_hidden,
        "b1": at_hidden.sum(axis=0),
        "W2": hidden.T @ at_logits,
        "b2": at_logits.sum(axis=0),
    }


def first_attempt(p):
    return backward(p, lambda hidden: 1 - np.tanh(hidden) ** 2)


def corrected(p):
    return backward(p, lambda hidden: 1 - hidden**2)


# The wrong gradient still points roughly downhill, so the loss falls and all seems well.
trained = parameters
for _ in range(200):
    slopes = first_attempt(trained)
    trained = {name: value - 0.1 * slopes[name] for name, value in trained.items()}
print(f"Training with the bug: loss {loss(parameters):.2f} to {loss(trained):.2f}\n")
assert loss(trained) < loss(parameters) / 2

check = ds.check_gradient(loss, first_attempt, parameters)
print(check, "\n")
assert check.verdict == "wrong"

# The check names W1 and b1 and not W2 or b2, so the fault lies between the two layers, in the slope
# of tanh. That slope is 1 − tanh(z)², and `hidden` is tanh(z) already: tanh was applied twice.
check = ds.check_gradient(loss, corrected, parameters)
print(check)
assert check.ok
