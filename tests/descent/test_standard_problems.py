"""The benchmarks' problems are all solved, within a ceiling on the work."""

import statistics

import numpy as np
import pytest

import downslope as ds
from benchmarks.minimize_problems import standard_problems


@pytest.mark.parametrize(("method", "ceiling"), [("given", 85), ("numerical", 750)])
def test_small_problems(method, ceiling):
    work = []
    for problem in standard_problems():
        with np.errstate(all="ignore"):
            result = ds.minimize(problem.f, problem.x0, problem.grad if method == "given" else None)
        assert result.converged, problem.name
        assert problem.solved_by(result.value), problem.name
        work.append(result.gradient_evaluations if method == "given" else result.evaluations)
    assert statistics.geometric_mean(work) < ceiling
