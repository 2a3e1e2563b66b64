"""Accuracy, honesty and cost of `derivative` beside SciPy, numdifftools and jacobi.

    python -m benchmarks.derivatives [DATA] [--seed N]

DATA is a folder with derivative-problems.md, a table of the 16 problems that
github.com/mbaudin47/numericalderivative collects. The truth comes from mpmath.
"""

import argparse
import math
import warnings
from pathlib import Path

import jacobi
import numdifftools
import numpy as np
from scipy import differentiate

import downslope as ds
from benchmarks.derivatives_problems import Problem, awkward_points, hard_problems, literature
from benchmarks.timing import print_table


def with_downslope(f, x):
    estimate = ds.derivative(f, x)
    return estimate.value, estimate.error


def with_scipy(f, x, **options):
    result = differentiate.derivative(f, x, **options)
    return result.df, result.error


def with_tuned_scipy(f, x):
    options = {"initial_step": abs(x) / 2 or 0.5, "maxiter": 40, "tolerances": {"rtol": 1e-10}}
    return with_scipy(f, x, **options)


def with_numdifftools(f, x):
    result = numdifftools.Derivative(f, full_output=True)(x)
    return result.estimate, result.error_estimate


LIBRARIES = {
    "Downslope": with_downslope,
    "SciPy": with_scipy,
    "SciPy, step from x/2, 40 rounds": with_tuned_scipy,
    "numdifftools": with_numdifftools,
    "jacobi": jacobi.jacobi,
}


def score(library, problem: Problem, truth: float) -> tuple[bool, bool, float, int]:
    """Nine right digits; error within the report; the report over the error; evaluations."""
    evaluations = 0

    def counted(x):
        nonlocal evaluations
        evaluations += np.size(x)
        return problem.f(np.asarray(x)[()])

    try:
        value, reported = map(float, library(counted, problem.x))
    except np.linalg.LinAlgError:
        value, reported = math.nan, math.inf
    error = abs(value - truth)
    # A library that returns NaN has claimed nothing, so it has not understated its error.
    honest = not error > reported
    looseness = reported / max(error, np.finfo(float).eps * abs(truth))
    return error <= 1e-9 * abs(truth), honest, looseness, evaluations


def row(name: str, scores) -> list[str]:
    right, honest, looseness, evaluations = np.array(scores, dtype=float).T
    return [
        name,
        f"{right.mean():.1%}",
        f"{honest.mean():.1%}",
        f"{np.nanmedian(looseness):.3g}×",
        f"{np.median(evaluations):g}",
    ]


def compare(title: str, problems: list[Problem], by_kind: bool = False) -> None:
    truths = [problem.truth() for problem in problems]
    scores = {
        name: [score(library, *pair) for pair in zip(problems, truths, strict=True)]
        for name, library in LIBRARIES.items()
    }
    rows = [row(name, found) for name, found in scores.items()]
    if by_kind:
        kinds = np.array([problem.kind for problem in problems])
        for kind in dict.fromkeys(kinds):
            rows.append(row(f"Downslope: {kind}", np.array(scores["Downslope"])[kinds == kind]))
    header = [
        "Nine digits",
        "Error within report",
        "Report / error (median)",
        "Evaluations (median)",
    ]
    print_table([f"{title} ({len(problems)})", *header], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", type=Path)
    parser.add_argument("--seed", type=int, default=2027)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    compare("Generated hard problems", list(hard_problems(100, arguments.seed)), by_kind=True)
    compare("Reported cases", list(awkward_points()))
    if arguments.data:
        compare("Literature", list(literature(arguments.data / "derivative-problems.md")))


if __name__ == "__main__":
    main()
