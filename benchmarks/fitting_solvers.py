"""Each library behind one signature, with its defaults and with its tolerances tightened."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import iminuit
import lmfit
import numpy as np
import scipy.optimize

import downslope as ds

TIGHT = {"ftol": 1e-15, "xtol": 1e-15}


class Answer(NamedTuple):
    """`interval` computes the 95% profile interval of the parameter with this index."""

    x: np.ndarray
    errors: np.ndarray
    success: bool
    interval: Callable | None = None


def from_fit(fit):
    return Answer(fit.x, fit.standard_errors, fit.converged, fit.interval)


def squares_scipy(residuals, x0, **options):
    fit = scipy.optimize.least_squares(residuals, x0, **options)
    _, values, vectors = np.linalg.svd(fit.jac, full_matrices=False)
    variance = 2 * fit.cost / (len(fit.fun) - len(x0))
    return Answer(fit.x, np.sqrt(variance * values**-2 @ vectors**2), fit.success)


def squares_curve_fit(residuals, x0, **options):
    zeros = np.zeros(len(residuals(x0)))
    x, covariance = scipy.optimize.curve_fit(
        lambda _, *b: residuals(np.array(b)), zeros, zeros, x0, **options
    )
    return Answer(x, np.sqrt(covariance.diagonal()), True)


def through_lmfit(f, x0, pairs=None, **options):
    parameters = lmfit.Parameters()
    for index, value in enumerate(x0):
        lower, upper = pairs[index] if pairs else (-math.inf, math.inf)
        parameters.add(f"b{index}", value, min=lower, max=upper)
    minimizer = lmfit.Minimizer(lambda p: f(np.array(p)), parameters, **options.pop("setup", {}))
    fit = minimizer.minimize(**options)
    errors = [parameter.stderr or math.nan for parameter in fit.params.values()]

    def interval(index):
        return lmfit.conf_interval(minimizer, fit, [f"b{index}"], [0.95])

    return Answer(np.array(fit.params), np.array(errors), fit.success, interval)


def through_iminuit(f, x0, pairs=None, errordef=0.5, tight=False):
    fit = iminuit.Minuit(f, x0)
    fit.errordef, fit.print_level = errordef, -1
    if pairs:
        fit.limits = pairs
    if tight:
        fit.strategy, fit.tol = 2, 1e-6
    fit.migrad().hesse()
    found = np.array(fit.values), np.array(fit.errors), fit.valid and fit.accurate
    return Answer(*found, lambda index: fit.minos(index, cl=0.95))


def squares_iminuit(residuals, x0):
    found = through_iminuit(lambda b: np.sum(residuals(b) ** 2), x0, errordef=1)
    left = residuals(found.x)
    errors = found.errors * np.sqrt(left @ left / (len(left) - len(x0)))
    return Answer(found.x, errors, found.success)


def likelihood_scipy(f, x0, pairs):
    fit = scipy.optimize.minimize(f, x0, bounds=pairs if np.isfinite(pairs).any() else None)
    return Answer(fit.x, np.sqrt((fit.hess_inv @ np.eye(len(x0))).diagonal()), fit.success)


def likelihood_lmfit(f, x0, pairs):
    # Its default method needs residuals, so this is the one that its manual uses for a scalar.
    setup = {"scale_covar": False, "nan_policy": "propagate"}
    return through_lmfit(lambda x: 2 * f(x), x0, pairs, method="nelder", setup=setup)


SQUARES = {
    "Downslope": lambda residuals, x0: from_fit(ds.least_squares(residuals, x0)),
    "curve_fit": squares_curve_fit,
    "curve_fit, tight": partial(squares_curve_fit, maxfev=20_000, **TIGHT),
    "SciPy least_squares": squares_scipy,
    "SciPy least_squares, tight": partial(
        squares_scipy, jac="3-point", x_scale="jac", gtol=None, max_nfev=2000, **TIGHT
    ),
    "lmfit": through_lmfit,
    "iminuit": squares_iminuit,
}
LIKELIHOODS = {
    "Downslope": lambda f, x0, pairs: from_fit(ds.maximum_likelihood(f, x0, pairs)),
    "iminuit": through_iminuit,
    "iminuit, tight": partial(through_iminuit, tight=True),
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
