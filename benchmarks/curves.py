"""`curve_fit` beside SciPy, lmfit and Optimistix.

    python -m benchmarks.curves DATA [--only starts many one] [--seed N] [--curves N]

DATA is a folder that holds NIST's .dat files in nist/. With no start, the peers begin at ones, as
SciPy does by default. Every time includes the standard errors, and leaves out compiling.
"""

import argparse
import os
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import lmfit
import numpy as np
from scipy import optimize

import downslope as ds
from benchmarks.curves_problems import BATCHES, KINDS, Curve, batch, parameter_names
from benchmarks.fitting_nist import regressions
from benchmarks.timing import best_seconds, duration, print_table

EACH_KIND = 100
PEER_CALLS = 100_000
AS_LOW = 1.001  # times the best known sum of squares
# Curves in one call of `jax.vmap`, and threads; the best is reported. Large blocks use JAX's own
# threads, and can deadlock if several are run at once.
BLOCKS = [(20, os.cpu_count()), (100, os.cpu_count()), (100, 1), (500, 1), (2000, 1)]


def in_downslope(curve, start):
    start = start or [None] * len(curve.truth)
    return list(ds.curve_fit(curve.model, curve.x, curve.y, start).x.values())


def in_scipy(curve, start):
    start = start or np.ones(len(curve.truth))
    return optimize.curve_fit(curve.model, curve.x, curve.y, start, maxfev=PEER_CALLS)[0]


def in_lmfit(curve, start):
    start = start or np.ones(len(curve.truth))
    parameters = lmfit.create_params(**{f"p{at}": float(v) for at, v in enumerate(start)})
    fit = lmfit.minimize(
        lambda p: curve.model(curve.x, *p.valuesdict().values()) - curve.y, parameters
    )
    return list(fit.params.valuesdict().values())


SOLVERS = {"Downslope": in_downslope, "SciPy": in_scipy, "lmfit": in_lmfit}


def squares(curve, parameters):
    return np.sum((curve.model(curve.x, *parameters) - curve.y) ** 2)


def reached(solve, curves, starts):
    """How many fits are as low as one from the true values, and their median time."""
    count, seconds = 0, []
    for curve, start in zip(curves, starts, strict=True):
        best = min(squares(curve, p) for p in (curve.truth, in_scipy(curve, [*curve.truth])))
        rounding, began = 1e-24 * np.sum(curve.y**2), time.perf_counter()
        with suppress(RuntimeError, ValueError):
            count += squares(curve, solve(curve, start)) <= AS_LOW * best + rounding
        seconds.append(time.perf_counter() - began)
    return f"{count} of {len(curves)}, {duration(np.median(seconds))}"


def starts(folder, random):
    sets = {
        "NIST": [
            Curve(lambda x, *b, p=p: p.model(b, x), p.x, p.y, p.certified)
            for p in regressions(folder / "nist")
        ]
    }
    sets |= {name: [make(random) for _ in range(EACH_KIND)] for name, make in KINDS.items()}
    for title in ("No start", "Each start up to ten times off"):
        rows = []
        for name, curves in sets.items():
            given = [[*c.truth * 10 ** random.uniform(-1, 1, len(c.truth))] for c in curves]
            given = [None] * len(curves) if title == "No start" else given
            rows.append([name, *(reached(solve, curves, given) for solve in SOLVERS.values())])
        print_table([f"{title}: the best optimum, median time", *SOLVERS], rows)


def in_optimistix(model, x, start):
    """A compiled function from curves to their estimates and covariances, in float64."""
    import jax
    import jax.numpy as jnp
    import lineax
    import optimistix

    jax.config.update("jax_enable_x64", True)
    # The normal equations are its quickest way on a CPU, and these tolerances give four digits.
    solver = optimistix.LevenbergMarquardt(
        1e-5, 1e-5, linear_solver=lineax.Normal(lineax.Cholesky())
    )

    def residuals(parameters, y):
        return model(x, *parameters, xp=jnp) - y

    def fit(y):
        found = optimistix.least_squares(residuals, solver, jnp.array(start), y, throw=False).value
        jacobian, misses = jax.jacfwd(residuals)(found, y), residuals(found, y)
        variance = misses @ misses / (len(x) - len(start))
        return found, variance * jnp.linalg.inv(jacobian.T @ jacobian)

    return jax.jit(jax.vmap(fit))


def many_row(random, model, x, typical, count):
    Y, start = batch(random, model, x, typical, count), [*map(float, typical)]
    ours = best_seconds(lambda: ds.curve_fit(model, x, Y, start))
    unstarted = best_seconds(lambda: ds.curve_fit(model, x, Y), 2)
    began = time.perf_counter()
    singles = [optimize.curve_fit(model, x, y, start) for y in Y]
    loop, peer = time.perf_counter() - began, in_optimistix(model, x, start)

    def in_blocks(size, threads):
        with ThreadPoolExecutor(threads) as pool:
            blocks = np.split(Y, max(count // size, 1))
            return list(pool.map(lambda block: [*map(np.asarray, peer(block))], blocks))

    batched = min(
        best_seconds(lambda s=size, t=threads: in_blocks(s, t), 1) for size, threads in BLOCKS
    )
    found, covariance = ds.curve_fit(model, x, Y, start)
    estimates, matrices = map(np.array, zip(*singles, strict=True))
    errors = [np.sqrt(np.einsum("ijj->ij", each)) for each in (covariance, matrices)]
    gaps = abs(found - estimates) / (abs(estimates) + errors[1]), abs(errors[0] / errors[1] - 1)
    times = [f"{duration(seconds)} ({seconds / ours:.1f}×)" for seconds in (loop, batched)]
    differences = ", ".join(f"{gap.max():.0e}" for gap in gaps)
    return [len(x), len(start), duration(ours), duration(unstarted), *times, differences]


def many(random, count):
    header = ["Points", "Parameters", "Downslope", "With no start", "A loop of SciPy's"]
    header += ["Optimistix", "Largest difference from SciPy: estimates, errors"]
    rows = ([name, *many_row(random, *case, count)] for name, case in BATCHES.items())
    print_table([f"{count:,} curves", *header], rows)


def one_row(random, model, x, typical):
    y, start = batch(random, model, x, typical, 1)[0], [*map(float, typical)]
    named = dict(zip(parameter_names(model), start, strict=True))
    wrapped = lmfit.create_params(**named)
    calls = (
        lambda: ds.curve_fit(model, x, y, start),
        lambda: optimize.curve_fit(model, x, y, start),
        lambda: lmfit.minimize(lambda p: model(x, **p.valuesdict()) - y, wrapped),
    )
    ours, *peers = (best_seconds(call, 20 if len(x) < 1e5 else 2) for call in calls)
    return [len(x), duration(ours), *(f"{duration(t)} ({t / ours:.2f}×)" for t in peers)]


def one(random):
    rows = [[name, *one_row(random, *case)] for name, case in BATCHES.items()]
    model, x, typical = BATCHES["two peaks"]
    for points in (10_000, 1_000_000):
        rows.append(
            ["two peaks", *one_row(random, model, np.linspace(*x[[0, -1]], points), typical)]
        )
    print_table(["One curve, from a good start", "Points", *SOLVERS], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--curves", type=int, default=20_000)
    parts = {
        "starts": lambda random: starts(arguments.data, random),
        "many": lambda random: many(random, arguments.curves),
        "one": one,
    }
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    with np.errstate(all="ignore"):
        for name in arguments.only:
            parts[name](np.random.default_rng(arguments.seed))


if __name__ == "__main__":
    main()
