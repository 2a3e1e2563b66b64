"""Least squares, maximum likelihood, and the uncertainty of their estimates.

`fits` holds the two public functions. Each builds a `criterion`: `squares` or `likelihood`, which
can find a local optimum and the information there. `restarts` makes sure that a doubtful optimum
is no plateau or saddle, and `result` reports it, with `profile` for intervals.
"""

from downslope.fitting.fits import least_squares, maximum_likelihood
from downslope.fitting.result import FitResult

__all__ = ["FitResult", "least_squares", "maximum_likelihood"]
