"""Likelihoods on simulated data, and their answers from exact (complex-step) gradients."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy import exp, inf, log
from scipy.integrate import solve_ivp
from scipy.signal import lfilter
from scipy.special import expit, loggamma


@dataclass
class Model:
    """`near` is close to the optimum. The reference leaves the entries in `held` there."""

    name: str
    f: object
    x0: list
    near: list
    bounds: dict = field(default_factory=dict)
    at_bound: tuple = ()
    undetermined: tuple = ()
    held: tuple = ()
    has_optimum: bool = True

    @property
    def pairs(self):
        return [self.bounds.get(index, (-inf, inf)) for index in range(len(self.x0))]

    @cached_property
    def answer(self):
        """The least value and the standard errors, by Newton's method from `near`."""
        x = np.array(self.near, float)
        free = [i for i in range(len(x)) if i not in (*self.at_bound, *self.held)]
        axes = np.eye(len(x))[free] * np.where(x == 0, 1, np.abs(x))

        def gradient(x):
            return np.array([self.f(x + 1e-30j * axis).imag for axis in axes]) * 1e30

        for _ in range(60):
            hessian = (
                np.array([gradient(x + 1e-6 * a) - gradient(x - 1e-6 * a) for a in axes]) / 2e-6
            )
            values, vectors = np.linalg.eigh((hessian + hessian.T) / 2)
            covariance = vectors / np.abs(values) @ vectors.T
            step = -covariance @ gradient(x)
            distance = np.sqrt(abs(step @ hessian @ step))
            x = x + step @ axes / max(1, distance)
            if distance < 1e-8:
                break
        errors = np.full(len(x), np.nan)
        errors[free] = np.sqrt(covariance.diagonal()) * axes.sum(axis=1)
        errors[list(self.undetermined)] = np.nan
        return self.f(x), errors


def normal(y, mean, deviation):
    return np.sum(log(deviation) + ((y - mean) / deviation) ** 2 / 2 + 0 * y)


def density(y, mean, deviation):
    return exp(-(((y - mean) / deviation) ** 2) / 2) / deviation


def logistic(X, y):
    def f(b):
        z = X @ b
        sign = np.where(z.real > 0, 1, -1)
        return np.sum((1.0 * (sign > 0) - y) * z + log(1 + exp(-sign * z)))

    return f


def distributions(random):
    positive = (0, inf)
    y = random.normal(5e6, 3e3, 200)
    yield Model(
        "normal, in millions", lambda p: normal(y, *p), [4e6, 1e5], [5e6, 3e3], {1: positive}
    )

    both = np.concatenate([random.normal(0, 1, 300), random.normal(4, 0.7, 200)])
    yield Model(
        "mixture, rough start",
        lambda p: -log(p[0] * density(both, *p[1:3]) + (1 - p[0]) * density(both, *p[3:])).sum(),
        [0.5, -1, 3, 2, 3],
        [0.6, 0, 1, 4, 0.7],
        {0: (0, 1), 2: positive, 4: positive},
    )

    lives = 2000 * random.weibull(1.8, 500)
    hours, failed = np.minimum(lives, 2500), lives < 2500

    def weibull(p):
        ratio = hours / p[1]
        return np.sum(ratio ** p[0] - failed * (log(p[0] / p[1]) + (p[0] - 1) * log(ratio)))

    yield Model("censored Weibull", weibull, [1, 1000], [1.8, 2000], {0: positive, 1: positive})

    waits = random.gamma(3, 2e-6, 400)
    yield Model(
        "gamma, in microseconds",
        lambda p: np.sum(
            loggamma(p[0]) + p[0] * log(p[1]) - (p[0] - 1) * log(waits) + waits / p[1]
        ),
        [1, 1e-5],
        [3, 2e-6],
        {0: positive, 1: positive},
    )

    heavy = 1 + 2 * random.standard_t(4, 1000)

    def student(p):
        constant = loggamma(p[2] / 2) - loggamma((p[2] + 1) / 2) + log(p[1]) + log(p[2]) / 2
        return np.sum(constant + (p[2] + 1) / 2 * log(1 + ((heavy - p[0]) / p[1]) ** 2 / p[2]))

    yield Model("Student's t", student, [0, 1, 10], [1, 2, 4], {1: positive, 2: positive})

    floods = 30 + 8 * ((-log(random.random(300))) ** -0.15 - 1) / 0.15

    def extremes(p):
        t = log(1 + p[2] * (floods - p[0]) / p[1])
        return np.sum(log(p[1]) + (1 + 1 / p[2]) * t + exp(-t / p[2]))

    yield Model("extreme values, no bounds", extremes, [25, 15, 0.1], [30, 8, 0.15])


def regressions(random):
    X = np.column_stack([np.ones(600), random.normal(size=(600, 5))])
    slopes = np.array([0.5, 1, -1, 0.5, 2, -0.3])
    y = random.random(600) < expit(X @ slopes)
    yield Model("logistic regression", logistic(X, y), [0] * 6, slopes)

    raw = np.column_stack(
        [np.ones(600), random.uniform(2000, 2020, 600), random.normal(5e4, 1e4, 600)]
    )
    bought = random.random(600) < expit(raw @ [-204, 0.1, 6e-5])
    yield Model("logistic, year and income", logistic(raw, bought), [0] * 3, [-204, 0.1, 6e-5])

    counts = random.negative_binomial(3, 3 / (3 + exp(X[:, :3] @ [1, 0.5, -0.3])))

    def overdispersed(p):
        mean, k = exp(X[:, :3] @ p[:3]), p[3]
        gammas = loggamma(k) - loggamma(counts + k)
        return np.sum(gammas + k * log(1 + mean / k) + counts * log(1 + k / mean))

    yield Model("negative binomial", overdispersed, [0, 0, 0, 1], [1, 0.5, -0.3, 3], {3: (0, inf)})


def dynamics(random):
    returns, variance = np.zeros(2000), 1e-4
    for day in range(2000):
        returns[day] = np.sqrt(variance) * random.normal()
        variance = 5e-6 + 0.1 * returns[day] ** 2 + 0.85 * variance

    def garch(p):
        driven = np.concatenate([[returns.var()], p[0] + p[1] * returns[:-1] ** 2])
        return normal(returns, 0, np.sqrt(lfilter([1], [1, -p[2]], driven)))

    yield Model(
        "GARCH(1, 1)",
        garch,
        [1e-5, 0.05, 0.8],
        [5e-6, 0.1, 0.85],
        {0: (0, inf), 1: (0, 1), 2: (0, 1)},
    )

    def infected(p):
        def rates(_, y):
            return [-p[0] * y[0] * y[1], (p[0] * y[0] - p[1]) * y[1]]

        options = {"t_eval": np.arange(1, 16), "rtol": 1e-10, "atol": 1e-12}
        return solve_ivp(rates, (0, 15), np.array([0.99, 0.01]) + 0 * p[0], "DOP853", **options).y[
            1
        ]

    cases = random.poisson(2000 * infected([1.5, 0.4]))

    def epidemic(p):
        expected = p[2] * infected(p)
        return np.sum(expected - cases * log(expected))

    yield Model(
        "ODE: an epidemic",
        epidemic,
        [1, 0.3, 1000],
        [1.5, 0.4, 2000],
        dict.fromkeys(range(3), (0, inf)),
    )


def irregular(random):
    groups = random.normal(10, 2, (20, 5))
    groups -= 0.6 * (groups.mean(axis=1, keepdims=True) - 10)
    means = groups.mean(axis=1)

    def random_effects(p):
        within = 40 * log(p[1]) + np.sum((groups - means[:, None]) ** 2) / (2 * p[1])
        return within + normal(means, p[0], np.sqrt(p[2] + p[1] / 5))

    yield Model(
        "variance component at 0",
        random_effects,
        [8, 1, 1],
        [10, 3, 0],
        {1: (0, inf), 2: (0, inf)},
        at_bound=(2,),
    )

    energy = np.linspace(0, 10, 50)
    peak = density(energy, 5, 0.5)
    events = random.poisson(100 * exp(-energy / 4) - 6 * peak)

    def search(p):
        expected = p[0] * exp(-energy / p[1]) + p[2] * peak
        return np.sum(expected - events * log(expected))

    yield Model(
        "absent signal",
        search,
        [50, 2, 5],
        [100, 4, 0],
        dict.fromkeys(range(3), (0, inf)),
        at_bound=(2,),
    )

    t = np.linspace(0, 3, 80)
    y = 1 + 6 * t + random.normal(0, 0.5, 80)
    yield Model(
        "a product of two slopes",
        lambda p: normal(y, p[0] + p[1] * p[2] * t, p[3]),
        [0, 1, 1, 1],
        [1, 2, 3, 0.5],
        {3: (0, inf)},
        undetermined=(1, 2),
        held=(2,),
    )
    yield Model(
        "an unused parameter",
        lambda p: normal(y, p[0] + p[1] * t, p[3]),
        [0, 1, 1, 1],
        [1, 6, 1, 0.5],
        {3: (0, inf)},
        undetermined=(2,),
        held=(2,),
    )

    X = np.column_stack(
        [np.ones(400), np.eye(3)[random.integers(3, size=400)], random.normal(size=400)]
    )
    chosen = random.random(400) < expit(X @ [0.2, 0.5, -0.5, 0.1, 1])
    yield Model(
        "every dummy and an intercept",
        logistic(X, chosen),
        [0] * 5,
        [0.2, 0.5, -0.5, 0.1, 1],
        undetermined=(0, 1, 2, 3),
        held=(0,),
    )
    yield Model(
        "separable classes",
        logistic(X[:, [0, 4]], X[:, 4] > 0.3),
        [0, 0],
        [0, 0],
        has_optimum=False,
    )


def models(seed: int) -> list[Model]:
    random = np.random.default_rng(seed)
    return [
        model
        for kind in (distributions, regressions, dynamics, irregular)
        for model in kind(random)
    ]
