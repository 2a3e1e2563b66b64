"""Draw the manual's pictures. Run: python examples/pictures.py [FOLDER]"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits

import downslope as ds

folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")


def panels(count):
    return plt.subplots(1, count, figsize=(4.6 * count, 3.6), layout="constrained")[1]


def save(ax, name):
    ax.figure.savefig(folder / f"{name}.png", dpi=80)
    plt.close(ax.figure)


def bowl(x):
    return x[0] ** 2 + x[1] ** 2


def saturating(p, t):
    return p["top"] * t / (p["half"] + t)


def valley(x):
    return x[0] ** 2 / 4 + x[1] ** 2


left, right = panels(2)
ds.plot.tangent(lambda x: 0.01 * x**2 + 0.1 * x, 5, step=4, ax=left)
save(ds.plot.step_error(np.exp, 1, exact=np.e, ax=right), "differences")

figure = plt.figure(figsize=(9.2, 4), layout="constrained")
ds.plot.surface(bowl, ax=figure.add_subplot(1, 2, 1, projection="3d"))
save(ds.plot.gradient_field(bowl, ax=figure.add_subplot(1, 2, 2)), "gradient")

left, right = panels(2)
ds.plot.descent_path(valley, [-3, 4], learning_rates=[1e-4, 0.1, 0.8], steps=400, ax=left)
save(ds.plot.descent_path(valley, [-3, 4], learning_rates=[1, 1.1], ax=right), "descent")

left, right = panels(2)
t = np.linspace(0.3, 4, 14)
y = saturating({"top": 2, "half": 1.5}, t) + np.random.default_rng(3).normal(0, 0.1, t.size)
fit = ds.least_squares(lambda p: y - saturating(p, t), {"top": 1, "half": 1}, sigma=0.1)
ds.plot.fit(fit, saturating, t, y, sigma=0.1, ax=left)
save(ds.plot.profile(fit, "half", ax=right), "fit")

pixels, labels = load_digits(return_X_y=True)
X, loss = pixels / 16, ds.softmax_cross_entropy
network = ds.Network([64, 50, 10], activation="relu", random_state=0)

left, right = panels(2)
ds.plot.log_loss(ax=left)
save(ds.plot.loss_and_accuracy(network, X[:50], labels[:50], ax=right), "losses")

left, right = panels(2)
search = ds.learning_rate_search(network, X[:1400], labels[:1400], loss=loss)
history = ds.train(
    network,
    X[:1400],
    labels[:1400],
    loss=loss,
    optimizer=ds.SGD(search.suggestion),
    batch_size=100,
    epochs=30,
    validation=(X[1400:], labels[1400:]),
    random_state=0,
)
ds.plot.learning_rate_search(search, ax=left)
save(ds.plot.loss_curve(history, ax=right), "training")
