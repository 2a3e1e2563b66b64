"""Fit a Weibull distribution to lifetimes, some of them cut short, with errors and intervals."""

import numpy as np

import downslope as ds

TRUTH, END_OF_TEST = {"shape": 1.8, "scale": 2000.0}, 2500.0

lifetimes = TRUTH["scale"] * np.random.default_rng(0).weibull(TRUTH["shape"], 500)
failed = lifetimes < END_OF_TEST
hours = np.minimum(lifetimes, END_OF_TEST)


def negative_log_likelihood(p):
    """A failure contributes its density; a survivor, the chance of lasting so long."""
    age = hours / p["scale"]
    log_hazard = np.log(p["shape"] / p["scale"]) + (p["shape"] - 1) * np.log(age)
    return age ** p["shape"] - failed * log_hazard


# The parameters differ a thousandfold in size, which needs no care.
start = {"shape": 1.0, "scale": 1000.0}
fit = ds.maximum_likelihood(negative_log_likelihood, start, bounds=(0, None))
print(fit.table(level=0.95))
assert fit.converged
for name, truth in TRUTH.items():
    assert abs(fit.x[name] - truth) < 3 * fit.standard_errors[name]

median, error = fit.propagate(lambda p: p["scale"] * np.log(2) ** (1 / p["shape"]))
print(f"\nHalf of the parts fail by {median:.0f} ± {error:.0f} hours.")

# With the shape held at 1, parts would not wear out. The AIC is firmly against that.
ageless = ds.maximum_likelihood(negative_log_likelihood, start, (0, None), fixed=["shape"])
print(f"AIC without wear: {ageless.aic:.0f}, against {fit.aic:.0f}.")
assert ageless.aic > fit.aic + 10
