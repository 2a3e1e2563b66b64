"""Least squares, maximum likelihood, and the uncertainty of their estimates.

`fits` holds the public functions. Each builds a criterion, from `squares` or `likelihood`, that can
find a local optimum and the information there. `jumps` and `smoothing` see through a jagged one.
`result` reports the optimum, with `profile` for intervals.
`curves` is `curve_fit`, whose compiled steps are in `kernels`.
"""

from downslope.fitting.curves.fit import curve_fit
from downslope.fitting.curves.result import CurveFit
from downslope.fitting.curves.results import CurveFits
from downslope.fitting.fits import least_squares, maximum_likelihood
from downslope.fitting.result import FitResult

__all__ = ["CurveFit", "CurveFits", "FitResult", "curve_fit", "least_squares", "maximum_likelihood"]
