"""Fit a Weibull distribution to lifetimes, some of them cut short, with standard errors."""

import numpy as np

import downslope as ds

TRUE_SHAPE, TRUE_SCALE, END_OF_TEST = 1.8, 2000.0, 2500.0

lifetimes = TRUE_SCALE * np.random.default_rng(0).weibull(TRUE_SHAPE, 500)
failed = lifetimes < END_OF_TEST
hours = np.minimum(lifetimes, END_OF_TEST)


def negative_log_likelihood(parameters):
    """A failure contributes its density; a survivor, the chance of lasting so long."""
    shape, scale = parameters
    log_hazard = np.log(shape / scale) + (shape - 1) * np.log(hours / scale)
    return np.sum((hours / scale) ** shape) - log_hazard[failed].sum()


# The parameters differ a thousandfold in size, and neither may be negative. Neither needs care.
fit = ds.minimize(negative_log_likelihood, [1.0, 1000.0])
print(fit.message)

# The Hessian of the summed (not averaged) loss is the observed information.
information = ds.hessian(negative_log_likelihood, fit.x)
errors = np.sqrt(np.diag(np.linalg.inv(information.value)))

truths = TRUE_SHAPE, TRUE_SCALE
for name, estimate, error, truth in zip(("shape", "scale"), fit.x, errors, truths, strict=True):
    print(f"{name} = {estimate:.4g} ± {error:.2g} (the data were drawn with {truth:g})")
    assert abs(estimate - truth) < 3 * error
assert fit.converged
