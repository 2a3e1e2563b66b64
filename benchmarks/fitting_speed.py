"""The time of a fit with its errors, and of one profile interval, on small and large data."""

import time
from functools import partial

import numpy as np
from numpy import exp, inf, log
from scipy.special import expit, gammaln

from benchmarks.fitting_likelihoods import models
from benchmarks.fitting_nist import gauss
from benchmarks.fitting_solvers import LIKELIHOODS, SQUARES
from benchmarks.timing import best_seconds, duration, print_table

# The model on x from 1 to 250, its true parameters, the noise, and the numbers of points.
CURVES = {
    "two peaks": (gauss, [99, 0.011, 102, 107, 24, 72, 153, 20], 2.5, (100, 10_000, 100_000)),
    "dose and response": (
        lambda b, x: b[0] + b[1] / (1 + (b[2] / x) ** b[3]),
        [5, 90, 60, 2],
        3,
        (30, 100_000),
    ),
    "damped wave": (
        lambda b, x: b[0] * exp(-x / b[1]) * np.cos(x / b[2] + b[3]) + b[4],
        [3, 120, 20, 0.7, 1],
        0.2,
        (1000,),
    ),
}


def curves(random):
    for name, (model, truth, noise, sizes) in CURVES.items():
        for size in sizes:
            x = np.linspace(1, 250, size)
            y = model(np.array(truth), x) + random.normal(0, noise, size)

            def residuals(b, model=model, x=x, y=y):
                return y - model(b, x)

            yield f"{name} ({len(truth)}), {size:,} points", (residuals, 1.05 * np.array(truth))


def likelihoods(random, seed):
    for model in models(seed):
        if model.name in ("censored Weibull", "logistic regression", "GARCH(1, 1)"):
            yield (
                f"{model.name} ({len(model.x0)})",
                (model.f, np.array(model.x0, float), model.pairs),
            )

    shares = random.beta(2, 5, 100_000)

    def beta(p):
        terms = (p[0] - 1) * log(shares) + (p[1] - 1) * log(1 - shares)
        return np.sum(gammaln(p).sum() - gammaln(p.sum()) - terms)

    yield "beta (2), 100,000 values", (beta, np.ones(2), [(0, inf)] * 2)

    X = np.column_stack([np.ones(20_000), random.normal(size=(20_000, 11))])
    counts = random.poisson(exp(X @ (expit(random.normal(size=12)) - 0.5)))

    def poisson(b):
        return np.sum(exp(z := X @ b) - counts * z)

    yield "Poisson regression (12), 20,000 rows", (poisson, np.zeros(12), [(-inf, inf)] * 12)


def fit_seconds(solve, problem):
    return best_seconds(partial(solve, *problem), 3)


def function_seconds(solve, problem):
    """The time of the calls alone, which no saving in the library could remove."""
    f, *rest = problem
    points = []
    solve(lambda x: points.append(x) or f(x), *rest)
    return best_seconds(lambda: [f(x) is None for x in points], 3)


def interval_seconds(solve, problem):
    """Each interval follows a new fit, so that none can use what the last one found."""
    times = []
    for _ in range(3):
        interval, start = solve(*problem).interval, time.perf_counter()
        interval(1)
        times.append(time.perf_counter() - start)
    return min(times)


def speed(seed):
    random = np.random.default_rng(seed)
    squares, others = dict(curves(random)), dict(likelihoods(random, seed))

    def table(title, problems, solvers, names, seconds):
        columns = {name: partial(seconds, solvers[name]) for name in names}
        if seconds is fit_seconds:
            columns["Downslope's calls alone"] = partial(function_seconds, solvers["Downslope"])
        rows = (
            [label, *(duration(column(problem)) for column in columns.values())]
            for label, problem in problems.items()
        )
        print_table([f"{title} (parameters)", *columns], rows)

    table("Least squares", squares, SQUARES, list(SQUARES), fit_seconds)
    table("Likelihood", others, LIKELIHOODS, list(LIKELIHOODS)[:3], fit_seconds)
    small = {label: problem for label, problem in squares.items() if "100,000" not in label}
    table("One interval", small, SQUARES, ["Downslope", "lmfit"], interval_seconds)
    table("One interval", others, LIKELIHOODS, ["Downslope", "iminuit"], interval_seconds)
