"""Functions of 100 to 5,000 variables, in plain NumPy and with no thought for gradients.

Each takes a random generator, and returns the function, a start, and any bounds.
"""

import numpy as np
from scipy.special import expit, logsumexp


def ridge_logistic_regression(random):
    X = random.normal(size=(1000, 200))
    y = np.where(random.random(1000) < expit(X @ random.normal(0, 0.2, 200)), 1, -1)
    return lambda w: np.logaddexp(0, -y * (X @ w)).sum() + 0.5 * w @ w, np.zeros(200)


def smoothing(random):
    signal = np.sin(np.linspace(0, 20, 5000)) + random.normal(0, 0.3, 5000)
    return lambda x: np.sum((x - signal) ** 2) + 10 * np.sum(np.diff(x) ** 2), np.zeros(5000)


def lennard_jones(random):
    first, second = np.triu_indices(38, 1)

    def energy(x):
        atoms = x.reshape(-1, 3)
        inverse = np.sum((atoms[first] - atoms[second]) ** 2, axis=1) ** -3
        return 4 * np.sum(inverse**2 - inverse)

    lattice = 1.15 * np.indices((4, 4, 3)).reshape(3, -1).T[:38]
    return energy, (lattice + random.normal(0, 0.05, lattice.shape)).ravel()


def rosenbrock(_):
    def f(x):
        return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)

    return f, np.tile([-1.2, 1], 50)


def softmax_regression(random):
    X = random.normal(size=(500, 40))
    labels = np.argmax(X @ random.normal(size=(40, 8)) + 3 * random.gumbel(size=(500, 8)), axis=1)

    def loss(w):
        scores = X @ w.reshape(40, 8)
        return np.mean(logsumexp(scores, axis=1) - scores[np.arange(500), labels]) + 0.01 * w @ w

    return loss, np.zeros(320)


def matrix_completion(random):
    ratings = random.normal(size=(60, 3)) @ random.normal(size=(3, 40))
    seen = random.random(ratings.shape) < 0.5

    def loss(x):
        U, V = x[:180].reshape(60, 3), x[180:].reshape(40, 3)
        return np.sum(seen * (U.dot(V.T) - ratings) ** 2) + np.sum(x**2)

    return loss, random.normal(0, 0.3, 300)


def total_variation(random):
    noisy = np.kron(random.random((4, 4)), np.ones((10, 10))) + random.normal(0, 0.1, (40, 40))

    def cost(x):
        image = x.reshape(40, 40)
        down, across = np.diff(image, axis=0)[:, 1:], np.diff(image, axis=1)[1:]
        return np.sum((image - noisy) ** 2) + 0.2 * np.sqrt(down**2 + across**2 + 1e-3).sum()

    return cost, noisy.ravel()


def poisson_regression(random):
    X = random.normal(size=(2000, 150))
    counts = random.poisson(np.exp(1 + X @ random.normal(0, 0.05, 150)))

    def deviance(b):
        eta = b[0] + X @ b[1:]
        return float(np.sum(np.exp(eta) - counts * eta))

    return deviance, np.zeros(151)


def hanging_chain(_):
    def energy(x):
        points = np.vstack([[0, 0], x.reshape(-1, 2), [40, 0]])
        lengths = np.linalg.norm(np.diff(points, axis=0), axis=1)
        return 50 * np.sum((lengths - 1) ** 2) + points[:, 1].sum()

    along = np.linspace(0, 40, 62)[1:-1]
    return energy, np.column_stack([along, along * (along - 40) / 20]).ravel()


def small_network(random):
    X = random.normal(size=(200, 10))
    y = np.sin(X[:, 0]) + X[:, 1] * X[:, 2]

    def loss(w):
        hidden = np.tanh(X @ w[:100].reshape(10, 10) + w[100:110])
        loss = np.mean((hidden @ w[110:120] + w[120] - y) ** 2)
        loss += 0.003 * np.sum(w**2)
        return loss

    return loss, random.normal(0, 0.3, 121)


def charges_on_a_sphere(random):
    pairs = np.triu_indices(40, 1)

    def energy(x):
        points = x.reshape(-1, 3)
        points = points / np.linalg.norm(points, axis=1, keepdims=True)
        return np.sum(1 / np.sqrt(((points[:, None] - points) ** 2).sum(axis=2))[pairs])

    return energy, random.normal(size=120)


def portfolio(random):
    factors = random.normal(0, 0.1, (300, 10))
    covariance = factors @ factors.T + np.diag(random.uniform(0.01, 0.05, 300))
    returns = random.normal(0.05, 0.02, 300)

    def risk(w):
        return 20 * w @ covariance @ w - returns @ w + (w.sum() - 1) ** 2

    return risk, np.full(300, 1 / 300), [(0, 0.05)] * 300


def player_ratings(random):
    skills, (home, away) = random.normal(size=500), random.integers(500, size=(2, 6000))
    has_won = random.random(6000) < expit(skills[home] - skills[away])

    def loss(ratings):
        chance = expit(ratings[home] - ratings[away])
        return -np.log(np.where(has_won, chance, 1 - chance)).sum() + 0.1 * ratings @ ratings

    return loss, np.zeros(500)


def minimal_surface(_):
    frame = np.sin(np.linspace(0, 6, 32))[:, None] * np.linspace(-0.3, 0.3, 32)
    frame[1:-1, 1:-1] = 0

    def area(x):
        z = 31 * (frame + np.pad(x.reshape(30, 30), 1))
        return np.sqrt(1 + (z[1:, 1:] - z[:-1, 1:]) ** 2 + (z[1:, 1:] - z[1:, :-1]) ** 2).mean()

    return area, np.zeros(900)


PROBLEMS = [
    ridge_logistic_regression,
    smoothing,
    lennard_jones,
    rosenbrock,
    softmax_regression,
    matrix_completion,
    total_variation,
    poisson_regression,
    hanging_chain,
    small_network,
    charges_on_a_sphere,
    portfolio,
    player_ratings,
    minimal_surface,
]
