"""`least_squares` and `maximum_likelihood` beside SciPy, lmfit and iminuit.

    python -m benchmarks.fitting DATA [--only nist likelihoods coverage speed] [--seed N]

DATA is a folder that holds NIST's .dat files in nist/. No library gets derivatives, and calls
include those for the standard errors. Each has its defaults, unless it is marked as tight.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.fitting_coverage import coverage
from benchmarks.fitting_likelihoods import models
from benchmarks.fitting_nist import regressions
from benchmarks.fitting_solvers import LIKELIHOODS, SQUARES, attempt, digits
from benchmarks.fitting_speed import speed
from benchmarks.timing import print_table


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
