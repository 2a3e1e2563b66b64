"""Gradients, Jacobians and Hessians by central differences."""

import numpy as np

from downslope.derivatives.estimate import Estimate
from downslope.derivatives.workers import mapper


def jacobian(
    f, x, *, method="adaptive", step=None, bounds=None, vectorized=False, workers=None,
    in_place=False,
):
    x = np.array(x, dtype=float)
    steps = (1e-3 * np.maximum(np.abs(x), 1.0) if step is None else step + 0 * x).ravel()
    points = [
        x + k * h * np.eye(1, x.size, i).reshape(x.shape)
        for i, h in enumerate(steps)
        for k in (1, -1, 2, -2)
    ]
    with mapper(workers) as run:
        values = np.array(run(f, points), dtype=float)
    shape = values.shape[1:] + x.shape
    values = values.reshape(x.size, 4, -1).T
    near = (values[:, 0] - values[:, 1]) / (2 * steps)
    far = (values[:, 2] - values[:, 3]) / (4 * steps)
    error = np.abs(near - far) + 1e-15 * np.abs(values).max(axis=1) / steps
    value = (near + (near - far) / 3).reshape(shape)
    return Estimate(value, error.reshape(shape), len(points), "ok", np.full(shape, "ok"))


gradient = jacobian


def hessian(f, x, **options):
    return jacobian(lambda point: jacobian(f, point).value, x, **options)
