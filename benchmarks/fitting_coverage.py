"""How often 95% intervals hold the truth, on small simulated samples."""

import numpy as np

from benchmarks.timing import print_table
from downslope.fitting import least_squares, maximum_likelihood

TRIALS = 1000  # the coverage then has a standard error of 0.7 points
TIMES = np.linspace(0.2, 4, 12)


def saturation(random):
    y = 2 * TIMES / (1.5 + TIMES) + random.normal(0, 0.12, TIMES.size)
    return least_squares(lambda p: y - p[0] * TIMES / (p[1] + TIMES), [1, 1], (0, None)), 1, 1.5


def known_errors(random):
    sigma = 0.1 + TIMES / 20
    y = 3 * np.exp(-1.3 * TIMES) + random.normal(0, sigma)
    return least_squares(lambda p: y - p[0] * np.exp(-p[1] * TIMES), [1, 1], sigma=sigma), 1, 1.3


def outliers(random):
    times = np.linspace(0, 4, 40)
    y = 3 * np.exp(-1.3 * times) + 0.05 * random.standard_t(2, times.size)
    return least_squares(lambda p: y - p[0] * np.exp(-p[1] * times), [1, 1], loss="huber"), 1, 1.3


def weibull(random):
    lives = 2000 * random.weibull(1.8, 40)
    hours, failed = np.minimum(lives, 1800), lives < 1800

    def terms(p):
        ratio = hours / p[1]
        return ratio ** p[0] - failed * (np.log(p[0] / p[1]) + (p[0] - 1) * np.log(ratio))

    return maximum_likelihood(terms, [1, 1000], (0, None)), 1, 2000


def logistic(random):
    dose = np.linspace(-2, 2, 60)
    y = random.random(60) < 1 / (1 + np.exp(-1.2 * dose))

    def terms(p):
        return np.logaddexp(0, p[0] + p[1] * dose) - y * (p[0] + p[1] * dose)

    return maximum_likelihood(terms, [0, 0]), 1, 1.2


def coverage(seed):
    def row(name, simulate):
        random, hits = np.random.default_rng(seed), []
        for _ in range(TRIALS):
            fit, index, truth = simulate(random)
            lower, upper = fit.interval(index)
            wald = abs(fit.x[index] - truth) <= fit.critical_value() * fit.standard_errors[index]
            hits.append((lower <= truth <= upper, wald))
        return [name, *(f"{share:.1%}" for share in np.mean(hits, axis=0))]

    cases = {
        "Michaelis–Menten constant, 12 points": saturation,
        "decay rate, known errors, 12 points": known_errors,
        "decay rate, Huber's loss, heavy tails": outliers,
        "Weibull scale, 40 lives, censored": weibull,
        "logistic slope, 60 cases": logistic,
    }
    header = [
        f"Coverage of 95% intervals ({TRIALS:,} samples)",
        "Profile",
        "From the standard error",
    ]
    print_table(header, (row(*case) for case in cases.items()))
