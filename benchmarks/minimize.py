"""`minimize` with no options, beside the best fixed rate from a grid and SciPy's L-BFGS-B.

Run: python -m benchmarks.minimize

Every method gets the exact gradient, and is counted up to its first point that solves the problem.
"Whole run" adds what `minimize` then spends on refining the minimum and verifying it.
"""

import contextlib
import math
import statistics

import numpy as np
import scipy.optimize
from threadpoolctl import threadpool_limits

import downslope as ds
from benchmarks.minimize_problems import standard_problems
from benchmarks.timing import print_table

BUDGET = 2000
GRID = [
    optimizer
    for rate in 10 ** np.arange(1, -7.1, -0.5)
    for optimizer in (ds.SGD(rate, momentum=0.9), ds.Adam(rate), ds.SGD(rate))
]


class SolvedError(Exception):
    pass


def gradients_to_solve(problem, solve):
    count = 0

    def counting(x):
        nonlocal count
        count += 1
        if problem.solved_by(problem.f(x)):
            raise SolvedError
        return problem.grad(x)

    with contextlib.suppress(SolvedError):
        solve(counting)
        return math.inf
    return count


def fixed_rate(problem, optimizer, steps):
    def solve(grad):
        rule = optimizer.formula.flat_step([problem.x0.shape])
        x, state = problem.x0, [0.0] * len(optimizer.state_names)
        for coefficients in optimizer.coefficients(np.arange(steps), steps).tolist():
            x, *state = rule(x, grad(x), *state, *coefficients)
            if not abs(x[0]) < 1e20:
                return

    return gradients_to_solve(problem, solve)


def best_fixed_rate(problem):
    best, name = math.inf, "none"
    for optimizer in GRID:
        count = fixed_rate(problem, optimizer, min(best, BUDGET))
        if count < best:
            best, name = count, f"{optimizer.formula.name} {optimizer.learning_rate:.1g}"
    return best, name


def measure(problem):
    f, x0 = problem.f, problem.x0
    # At its default tolerances, L-BFGS-B stops short of several of these minima.
    tight = {"method": "L-BFGS-B", "options": {"ftol": 0, "gtol": 0, "maxcor": 40}}
    return (
        ds.minimize(f, x0, problem.grad),
        gradients_to_solve(problem, lambda grad: ds.minimize(f, x0, grad)),
        gradients_to_solve(problem, lambda grad: scipy.optimize.minimize(f, x0, jac=grad, **tight)),
        *best_fixed_rate(problem),
    )


def main():
    problems = standard_problems()
    results, ours, lbfgs, fixed, names = zip(*map(measure, problems), strict=True)
    whole = [result.gradient_evaluations for result in results]
    columns = [[problem.name, len(problem.x0)] for problem in problems]
    print_table(
        [
            "Problem",
            "Variables",
            "Status",
            "minimize",
            "Whole run",
            "L-BFGS-B",
            "Fixed rate",
            "Rule",
        ],
        (
            [*first, result.status, *("unsolved" if n == math.inf else n for n in counts), name]
            for first, result, name, *counts in zip(
                columns, results, names, ours, whole, lbfgs, fixed, strict=True
            )
        ),
    )

    def summary(solve):
        ends = [(problem, solve(problem)) for problem in problems]
        right = [problem.solved_by(end.value) for problem, end in ends]
        claims = [end.converged and not ok for (_, end), ok in zip(ends, right, strict=True)]
        solved = sum(end.converged for _, end in ends) - sum(claims)
        return f"{solved} of {len(problems)}", sum(claims)

    # A method that fails is charged only the grid's budget, which flatters it.
    def ratios(counts, others):
        return [a / (BUDGET if b == math.inf else b) for a, b in zip(counts, others, strict=True)]

    def mean(counts, others):
        return f"{statistics.geometric_mean(ratios(counts, others)):.2f}"

    solved, false = summary(lambda problem: ds.minimize(problem.f, problem.x0, problem.grad))
    solved_alone, false_alone = summary(lambda problem: ds.minimize(problem.f, problem.x0))
    both = [pair for pair in zip(ours, lbfgs, strict=True) if pair[1] < math.inf]
    halved = sum(ratio <= 0.5 for ratio in ratios(ours, fixed))
    print_table(
        ["Measure", "Figure"],
        [
            ["Solved, given the gradient", solved],
            ["Solved, with numerical gradients", solved_alone],
            ['False "converged"', false + false_alone],
            ["Gradients ÷ best fixed rate's, geometric mean", mean(ours, fixed)],
            ["The same for the whole run", mean(whole, fixed)],
            ["Problems solved in at most half", f"{halved} of {len(problems)}"],
            ["Solved by L-BFGS-B", f"{len(both)} of {len(problems)}"],
            ["Gradients ÷ L-BFGS-B's on those", mean(*zip(*both, strict=True))],
        ],
    )


if __name__ == "__main__":
    with np.errstate(all="ignore"), threadpool_limits(1):
        main()
