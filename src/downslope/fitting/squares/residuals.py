"""The caller's residuals, as one vector that is divided by the errors of the data."""

import math
from typing import Any

import numpy as np
from scipy.linalg import LinAlgError, cholesky, solve_triangular

from downslope._checks import Array, InputError, InputTypeError, real_array, require_finite
from downslope.derivatives.calling.policy import UndefinedError, real_or_nan
from downslope.derivatives.precision import precision_of
from downslope.problem.function import CountedFunction

_NAME = "the result of residuals"
_FLOAT64 = np.dtype(np.float64)
_RECENT = 4  # results that are kept, since a search returns to a point after some trials


class Residuals:
    """Calling it gives the vector at a point, or NaN outside the bounds or the domain.

    Attributes:
        first: The vector at the start.
        log_determinant: Of the errors' scale, which the likelihood needs.
    """

    def __init__(self, function: CountedFunction, sigma: Any, is_relative: bool = False) -> None:
        """If `sigma` `is_relative`, it weights the data, but their variance is still unknown."""
        self.function = function
        given = function.at_start()
        if given is None:
            raise InputTypeError("residuals returned None; it must return data − model as an array")
        first = real_array(given, _NAME)
        self.shape, self.precision = first.shape, precision_of(first.dtype)
        if not first.size:
            raise InputError("residuals returned an empty array, so there is nothing to fit")
        if first.ndim == 0 and function.parameters.start.size > 1:
            raise InputError(
                "residuals returned one number; return data − model for each point, not their sum"
                " of squares"
            )
        if not np.isfinite(first).all():
            place = np.argwhere(~np.isfinite(np.atleast_1d(first)))[0].tolist()
            raise UndefinedError(
                f"residuals(x0) is not finite at {place}; leave out any gaps in the data, and start"
                " where the model is finite"
            )
        self._is_weighted = sigma is not None
        self.has_errors = self._is_weighted and not is_relative
        self._sigma, self.log_determinant = np.ones(1), 0.0
        if self._is_weighted:
            self._sigma = _read_sigma(sigma, self.shape)
            deviations = self._sigma if self._sigma.ndim == 1 else self._sigma.diagonal()
            self.log_determinant = float(np.log(deviations).sum())
        self.first = self._standardized(first.astype(np.float64).ravel())
        self._recent = {function.parameters.start.tobytes(): self.first}

    def __call__(self, x: Array) -> Array:
        key = x.tobytes()
        values = self._recent.pop(key, None)
        if values is None:
            values = self.once(x) if self._is_weighted else self.once(x).copy()
        self._recent[key] = values
        if len(self._recent) > _RECENT:
            del self._recent[next(iter(self._recent))]
        return values

    def once(self, x: Array) -> Array:
        """The vector at a point that is not visited again. The next call may overwrite it."""
        return self._vector(self.function(x))

    def along(self, x: Array, index: int, entry: float) -> Array:
        """The same with one entry of `x` replaced."""
        return self._vector(self.function.along(x, index, entry))

    def _vector(self, values: Any) -> Array:
        if not (type(values) is np.ndarray and values.dtype is _FLOAT64):
            values = real_or_nan(values, _NAME)
        if values.shape != self.shape:
            if values.ndim or math.isfinite(values):
                raise InputError(
                    f"residuals returned shape {values.shape} after shape {self.shape}; its shape"
                    " must be the same at every point"
                )
            values = np.full(self.shape, math.nan)
        return self._standardized(values.ravel())

    def _standardized(self, values: Array) -> Array:
        if not self._is_weighted:
            return values
        if self._sigma.ndim == 2:
            return np.asarray(solve_triangular(self._sigma, values, lower=True, check_finite=False))
        return values / self._sigma


def _read_sigma(sigma: Any, shape: tuple[int, ...]) -> Array:
    """A standard deviation for each residual, or the Cholesky factor of their covariance."""
    given, size = real_array(sigma, "sigma").astype(np.float64), math.prod(shape)
    require_finite(given, "sigma")
    if given.shape == (size, size) and given.shape != shape:
        scale = np.sqrt(np.abs(np.outer(given.diagonal(), given.diagonal())))
        try:
            if np.allclose(given / scale, given.T / scale):
                return np.asarray(cholesky(given, lower=True))
        except LinAlgError:
            pass
        raise InputError("sigma as a covariance matrix must be symmetric and positive definite")
    try:
        deviations = np.broadcast_to(given, shape).ravel()
    except ValueError:
        raise InputError(
            f"sigma has shape {given.shape}; give one number, an array like the residuals' {shape},"
            f" or their {size} × {size} covariance"
        ) from None
    if (deviations <= 0).any():
        raise InputError(
            f"sigma must be positive, but entry {deviations.argmin()} is {deviations.min():g};"
            " for counts with zeros, use maximum_likelihood with a Poisson likelihood"
        )
    return deviations
