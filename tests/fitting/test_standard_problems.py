"""Regressions of NIST's kinds and the benchmark's likelihoods, within a ceiling on the calls."""

import statistics

import numpy as np
import pytest
import scipy.optimize

import downslope as ds
from benchmarks.fitting_likelihoods import models
from benchmarks.fitting_nist import MODELS

# For each kind of model: the truth, the range of x, and a far start.
REGRESSIONS = {
    "Bennett5": ([-2000, 40, 0.9], (7, 13), [-1500, 50, 0.8]),
    "BoxBOD": ([200, 0.5], (1, 10), [1, 1]),
    "Chwirut": ([0.2, 0.006, 0.01], (0.5, 6), [0.1, 0.01, 0.02]),
    "DanWood": ([0.8, 4], (1.3, 1.7), [1, 5]),
    "Eckerle4": ([1.5, 4, 450], (430, 470), [1, 10, 500]),
    "Gauss": (
        [100, 0.01, 100, 70, 23, 70, 180, 18],
        (1, 250),
        [90, 0.009, 80, 65, 20, 60, 175, 16],
    ),
    "Kirby2": ([1.7, -0.14, 0.0026, -0.0017, 2e-5], (10, 370), [2, -0.1, 0.003, -0.001, 1e-5]),
    "Lanczos": ([0.1, 1, 0.9, 3, 1.5, 5], (0, 1.2), [1.2, 0.3, 5.6, 5.5, 6.5, 7.6]),
    "MGH09": ([0.2, 0.2, 0.12, 0.14], (0.06, 4), [25, 39, 41.5, 39]),
    "MGH10": ([0.005, 6000, 340], (50, 125), [2, 400_000, 25_000]),
    "MGH17": ([0.4, 2, -1.5, 0.013, 0.022], (0, 320), [50, 150, -100, 1, 2]),
    "Misra1a": ([240, 5e-4], (80, 800), [500, 1e-4]),
    "Rat43": ([700, 5, 0.75, 1.3], (1, 15), [100, 10, 1, 1]),
}


def test_regressions():
    calls = []
    for name, (truth, ends, start) in REGRESSIONS.items():
        x, model = np.linspace(*ends, 40), MODELS[name]
        y = model(np.array(truth), x)
        y = y + np.random.default_rng(0).normal(0, 1e-5 * np.ptp(y), 40)

        def residuals(b, model=model, x=x, y=y):
            return y - model(b, x)

        fit = ds.least_squares(residuals, start)
        best = scipy.optimize.least_squares(
            residuals, truth, "cs", x_scale="jac", gtol=None, ftol=1e-14, xtol=1e-14
        )
        assert (fit.status, fit.undetermined) == ("converged", []), name
        assert fit.value == pytest.approx(2 * best.cost, rel=1e-8), name
        calls.append(fit.evaluations)
    assert statistics.geometric_mean(calls) < 155


def test_likelihoods():
    calls = []
    for model in models(seed=2):
        fit = ds.maximum_likelihood(model.f, model.x0, model.pairs)
        assert fit.converged == model.has_optimum, model.name
        if model.has_optimum:
            errors = np.where(np.isinf(fit.standard_errors), np.nan, fit.standard_errors)
            np.testing.assert_allclose(errors, model.answer[1], rtol=1e-4, err_msg=model.name)
        calls.append(fit.evaluations)
    assert statistics.geometric_mean(calls) < 185
