"""Least squares, maximum likelihood, and the uncertainty of their estimates.

`fits` holds the public functions. Each builds a criterion, from `squares` or `likelihood`, that can
find a local optimum and the information there. `jumps` and `smoothing` see through a jagged one.
`result` reports the optimum, with `profile` for intervals.
"""

from downslope.fitting.fits import least_squares, maximum_likelihood
from downslope.fitting.result import FitResult

__all__ = ["FitResult", "least_squares", "maximum_likelihood"]
