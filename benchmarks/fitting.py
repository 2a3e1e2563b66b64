"""`least_squares` and `maximum_likelihood` beside SciPy, lmfit and iminuit with their defaults.

    python -m benchmarks.fitting DATA [--only nist likelihoods coverage speed] [--seed N]

DATA is a folder that holds NIST's .dat files in nist/. No library gets derivatives, and calls
include those for the standard errors.
"""

import argparse
import math
import warnings
from pathlib import Path
from typing import NamedTuple

import iminuit
import lmfit
import numpy as np
import scipy.optimize
from threadpoolctl import threadpool_limits

from benchmarks.fitting_coverage import coverage
from benchmarks.fitting_likelihoods import models
from benchmarks.fitting_nist import gauss, regressions
from benchmarks.timing import best_seconds, duration, print_table
from downslope.fitting import least_squares, maximum_likelihood


class Answer(NamedTuple):
    x: np.ndarray
    errors: np.ndarray
    success: bool


def squares_downslope(residuals, x0):
    fit = least_squares(residuals, x0)
    return Answer(fit.x, fit.standard_errors, fit.converged)


def squares_scipy(residuals, x0):
    fit = scipy.optimize.least_squares(residuals, x0)
    _, values, vectors = np.linalg.svd(fit.jac, full_matrices=False)
    variance = 2 * fit.cost / (len(fit.fun) - len(x0))
    return Answer(fit.x, np.sqrt(variance * values**-2 @ vectors**2), fit.success)


def squares_curve_fit(residuals, x0):
    zeros = np.zeros(len(residuals(x0)))
    x, covariance = scipy.optimize.curve_fit(lambda _, *b: residuals(np.array(b)), zeros, zeros, x0)
    return Answer(x, np.sqrt(covariance.diagonal()), True)


def through_lmfit(f, x0, pairs, **options):
    parameters = lmfit.Parameters()
    for index, (value, (lower, upper)) in enumerate(zip(x0, pairs, strict=True)):
        parameters.add(f"b{index}", value, min=lower, max=upper)
    fit = lmfit.minimize(lambda p: f(np.array(p)), parameters, **options)
    errors = [parameter.stderr or math.nan for parameter in fit.params.values()]
    return Answer(np.array(fit.params), np.array(errors), fit.success)


def squares_lmfit(residuals, x0):
    return through_lmfit(residuals, x0, [(-math.inf, math.inf)] * len(x0))


def through_iminuit(f, x0, pairs, errordef=0.5):
    fit = iminuit.Minuit(f, x0)
    fit.errordef, fit.limits = errordef, pairs
    fit.migrad().hesse()
    return Answer(np.array(fit.values), np.array(fit.errors), fit.valid and fit.accurate)


def squares_iminuit(residuals, x0):
    found = through_iminuit(
        lambda b: np.sum(residuals(b) ** 2), x0, [(-math.inf, math.inf)] * len(x0), 1
    )
    left = residuals(found.x)
    return found._replace(errors=found.errors * np.sqrt(left @ left / (len(left) - len(x0))))


def likelihood_downslope(f, x0, pairs):
    fit = maximum_likelihood(f, x0, pairs)
    return Answer(fit.x, fit.standard_errors, fit.converged)


def likelihood_scipy(f, x0, pairs):
    fit = scipy.optimize.minimize(f, x0, bounds=pairs if np.isfinite(pairs).any() else None)
    return Answer(fit.x, np.sqrt((fit.hess_inv @ np.eye(len(x0))).diagonal()), fit.success)


def likelihood_lmfit(f, x0, pairs):
    # Its default method needs residuals, so this is the one that its manual uses for a scalar.
    options = {"method": "nelder", "scale_covar": False, "nan_policy": "propagate"}
    return through_lmfit(lambda x: 2 * f(x), x0, pairs, **options)


SQUARES = {
    "Downslope": squares_downslope,
    "SciPy least_squares": squares_scipy,
    "SciPy curve_fit": squares_curve_fit,
    "lmfit": squares_lmfit,
    "iminuit": squares_iminuit,
}
LIKELIHOODS = {
    "Downslope": likelihood_downslope,
    "iminuit": through_iminuit,
    "SciPy minimize": likelihood_scipy,
    "lmfit": likelihood_lmfit,
}


def attempt(solve, f, x0, *rest):
    """The answer, which is a failure if the library raises, and the calls of f."""
    calls = 0

    def counted(x):
        nonlocal calls
        calls += 1
        return f(x)

    try:
        return solve(counted, np.array(x0, float), *rest), calls
    except (ValueError, RuntimeError):
        return Answer(np.full(len(x0), math.nan), np.full(len(x0), math.nan), False), calls


def digits(found, truth):
    miss = np.abs(found / truth - 1).max()
    return -math.log10(max(miss, 1e-16)) if miss < 1 else 0.0


def nist_row(solve, problems, seed):
    """With a seed, each parameter and the residuals get units between 1e-9 and 1e9."""
    random, scores = np.random.default_rng(seed), []
    for problem in problems:
        for start in problem.starts:
            size, *units = 10 ** (random.uniform(-9, 9, len(start) + 1) * (seed is not None))

            def residuals(b, problem=problem, size=size, units=units):
                return size * problem.residuals(b / units)

            found, calls = attempt(solve, residuals, start * units)
            right = digits(found.x / units, problem.certified)
            errors = digits(found.errors / units, problem.errors) >= 4 and problem.is_above_rounding
            scores.append((right >= 6, found.success and right < 2, errors, calls))
    six, false, errors, calls = np.array(scores).T
    measurable = 2 * sum(problem.is_above_rounding for problem in problems)
    return [
        f"{six.sum()} of {len(six)}",
        false.sum(),
        f"{errors.sum()} of {measurable}",
        f"{np.median(calls):g}",
    ]


def nist(folder, seed):
    problems = regressions(folder / "nist")
    header = [
        "Six digits",
        "Success with under two digits",
        "Errors to four digits",
        "Median calls",
    ]
    for title, units in (("NIST", None), ("NIST in other units", seed)):
        rows = ([name, *nist_row(solve, problems, units)] for name, solve in SQUARES.items())
        print_table([title, *header], rows)


def judge(model, found):
    """The digits of the errors, or else what went wrong."""
    if not found.success:
        return "refused"
    if not model.has_optimum or not model.f(found.x) < model.answer[0] + 1e-3:
        return "false success"
    errors = model.answer[1]
    if np.isfinite(found.errors[np.isnan(errors)]).any():
        return "false error"
    if not np.isfinite(found.errors[np.isfinite(errors)]).all():
        return "no errors"
    return round(digits(found.errors[np.isfinite(errors)], errors[np.isfinite(errors)]), 1)


def likelihoods(seed):
    chosen, verdicts, calls = models(seed), [], []
    for model in chosen:
        runs = [attempt(solve, model.f, model.x0, model.pairs) for solve in LIKELIHOODS.values()]
        verdicts.append([judge(model, found) for found, _ in runs])
        calls.append([count for _, count in runs])
    rows = [
        [model.name, *(f"{verdict} ({count})" for verdict, count in zip(*cells, strict=True))]
        for model, *cells in zip(chosen, verdicts, calls, strict=True)
    ]
    good = [
        [
            verdict == "refused"
            if not model.has_optimum
            else not isinstance(verdict, str) and verdict >= 4
            for verdict in row
        ]
        for model, row in zip(chosen, verdicts, strict=True)
    ]
    rows.append(
        [
            "**Four digits, or rightly refused**",
            *(f"{n} of {len(chosen)}" for n in np.sum(good, axis=0)),
        ]
    )
    ratios = np.median(np.divide(calls, np.array(calls)[:, [1]]), axis=0)
    rows.append(["**Calls ÷ iminuit's, median**", *(f"{ratio:.2f}" for ratio in ratios)])
    print_table(["Digits of the errors (calls)", *LIKELIHOODS], rows)


def speed(seed):
    random, truth = np.random.default_rng(seed), np.array([99, 0.011, 102, 107, 24, 72, 153, 20])

    def squares_row(points):
        x = np.linspace(1, 250, points)
        y = gauss(truth, x) + random.normal(0, 2.5, points)
        times = [
            best_seconds(lambda solve=solve: solve(lambda b: y - gauss(b, x), 1.05 * truth), 2)
            for solve in SQUARES.values()
        ]
        return [f"{points:,} points", *map(duration, times)]

    print_table(["Two peaks, 8 parameters", *SQUARES], map(squares_row, (100, 10_000, 100_000)))

    def likelihood_row(model):
        times = [
            best_seconds(lambda solve=solve: attempt(solve, model.f, model.x0, model.pairs), 2)
            for solve in LIKELIHOODS.values()
        ]
        return [model.name, *map(duration, times)]

    timed = ("censored Weibull", "logistic regression", "GARCH(1, 1)")
    print_table(
        ["Likelihood", *LIKELIHOODS],
        (likelihood_row(model) for model in models(seed) if model.name in timed),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parts = {
        "nist": lambda seed: nist(arguments.data, seed),
        "likelihoods": likelihoods,
        "coverage": coverage,
        "speed": speed,
    }
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    with np.errstate(all="ignore"), threadpool_limits(1):
        for name in arguments.only:
            parts[name](arguments.seed)


if __name__ == "__main__":
    main()
