"""`minimize` on large functions, beside SciPy's L-BFGS-B.

    python -m benchmarks.minimize_large [--only automatic numerical given] [--seed N]

L-BFGS-B has its defaults, less the limit of 15,000 calls that would stop it far from a minimum.
Given the gradient, it is counted until it is as near its own end as `minimize` is to its own.
"""

import argparse
import math
import statistics
import time

import numpy as np
import scipy.optimize
from threadpoolctl import threadpool_limits

import downslope as ds
from benchmarks.minimize_large_problems import PROBLEMS
from benchmarks.timing import best_seconds, duration, print_table
from downslope.derivatives.automatic.gradients import traced_gradient
from downslope.derivatives.calling.layout import PointLayout

UNLIMITED = {"maxfun": 10**9, "maxiter": 10**9}


def lbfgsb(f, x0, bounds, jac=None, **options):
    return scipy.optimize.minimize(
        f, x0, method="L-BFGS-B", jac=jac, bounds=bounds, options=UNLIMITED | options
    )


def automatic(f, x0, bounds=None):
    start = time.perf_counter()
    theirs = lbfgsb(f, x0, bounds)
    seconds = time.perf_counter() - start
    ours = ds.minimize(f, x0, bounds=bounds)
    own = best_seconds(lambda: ds.minimize(f, x0, bounds=bounds), repeats=2)
    return ours, theirs, duration(own), duration(seconds), own / seconds


def numerical(f, x0, bounds=None):
    ours, theirs = ds.minimize(f, x0, "numerical", bounds=bounds), lbfgsb(f, x0, bounds)
    return ours, theirs, ours.evaluations, theirs.nfev, ours.evaluations / theirs.nfev


def given(f, x0, bounds=None):
    layout, box, slopes = PointLayout(x0), np.array(bounds or (-np.inf, np.inf)).T, []

    def steepness(x, gradient):
        return np.linalg.norm(x - np.clip(x - gradient, *box))

    def grad(x):
        gradient = traced_gradient(f, layout, x).gradient
        slopes.append(steepness(x, gradient))
        return gradient

    ours = ds.minimize(f, x0, grad, bounds=bounds)
    slopes.clear()
    theirs = lbfgsb(f, x0, bounds, grad, ftol=0, gtol=0)
    # Where rounding stops it short of that accuracy, it is counted up to its best point.
    enough = max(steepness(ours.x, ours.gradient), min(slopes))
    count = 1 + int(np.argmax(np.array(slopes) <= enough))
    return ours, theirs, ours.gradient_evaluations, count, ours.gradient_evaluations / count


MEASURES = {"automatic": "time", "numerical": "calls", "given": "gradients"}


def table(method, seed):
    ratios = []

    def rows():
        for problem in PROBLEMS:
            f, x0, *bounds = problem(np.random.default_rng(seed))
            ours, theirs, *costs, ratio = globals()[method](f, x0, *bounds)
            ratios.append(ratio if ours.converged else math.inf)
            status = f"{ours.status}, {ours.gradient_method}"
            name, gap = problem.__name__.replace("_", " "), f"{ours.value - theirs.fun:.1g}"
            yield name, len(x0), status, gap, *costs, f"{ratio:.3f}"
        summary = f"{statistics.geometric_mean(ratios):.3f}; {max(ratios):.3f}"
        yield "**Geometric mean; worst**", *[""] * 5, summary

    unit = MEASURES[method]
    header = ["Function", "Variables", "Status", "f − L-BFGS-B's", f"Our {unit}", "Its", "Ratio"]
    print_table(header, rows())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=MEASURES, default=list(MEASURES))
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    with np.errstate(all="ignore"), threadpool_limits(1):
        for method in arguments.only:
            table(method, arguments.seed)


if __name__ == "__main__":
    main()
