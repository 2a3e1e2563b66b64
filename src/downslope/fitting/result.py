"""A fit: its estimates, their uncertainty, and a table of both."""

import math
import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri, stdtrit

from downslope._checks import Array, InputError, number, real_array, whole_number
from downslope.derivatives import jacobian
from downslope.derivatives.calling.policy import with_args
from downslope.fitting.profile import Profile, Profiler
from downslope.fitting.table import Table, explain, status_of, tabulate
from downslope.problem.objective import Method
from downslope.verification.criterion import Criterion, Optimum, spreads

# A quantity depends on a level direction if its slope along it is above this share of the slopes
# that cancel there. The direction itself is known to about the square of this.
_DEPENDS = 1e-4
_CHANGED = 10  # times the resolution, which a noisy function does not reach


class FitStatistics(NamedTuple):
    """What the kind of fit says about the data; NaN where it says nothing."""

    value: float  # as the caller would compute it
    log_likelihood: float
    observations: float
    deviation: float = 1.0  # of the data, which multiplies the standard errors
    deviance_unit: float = 0.5  # the rise of the criterion that is a deviance of 1
    degrees_of_freedom: float = math.nan
    is_variance_estimated: bool = False
    chi_square: float = math.nan
    residuals: Array | None = None
    remark: str = ""  # for the message


class Propagated(NamedTuple):
    """A function of the parameters at the estimate, and its standard error."""

    value: Any
    standard_error: Any


class Portable:
    """It can be pickled although it holds a lambda or a local function, as most fits do."""

    def __getstate__(self) -> bytes:
        import cloudpickle

        return bytes(cloudpickle.dumps(vars(self)))

    def __setstate__(self, state: bytes) -> None:
        vars(self).update(pickle.loads(state))


class FitResult(Portable):
    """What `least_squares` and `maximum_likelihood` return. Print it for a table.

    Attributes:
        x: The estimates, in the form of `x0`.
        standard_errors: In the same form. Infinite for a parameter that is undetermined, NaN for
            one on its bound or if no optimum was found, and 0 for one that is fixed.
        covariance, correlation: Matrices with a row for each of `names`.
        names: Each parameter's key, index or (key, *index).
        undetermined: The names of the parameters that can move without making the fit worse.
        at_bound: Those on a bound. The others' errors are for these held there.
        status: "converged"; "diverged" if the fit only levels off as parameters run away; "flat" if
            no parameter has any effect; "stuck"; or "max_evaluations".
        message: The same in plain sentences.
        value: The sum of squares or robust loss, or the negative log-likelihood, at `x`.
        log_likelihood, aic, bic: NaN for a robust loss; `bic` also if the data were not counted.
        residuals, chi_square, degrees_of_freedom: For least squares. The first two are divided by
            `sigma`, and `chi_square` is NaN without it.
        evaluations: The calls of the function that the fit took, errors included.
        gradient_method: "automatic" if the function was traced, and otherwise "numerical".
    """

    def __init__(
        self,
        criterion: Criterion,
        optimum: Optimum,
        statistics: FitStatistics,
        gradient_method: Method = "numerical",
    ) -> None:
        self._criterion, self._optimum, self._statistics = criterion, optimum, statistics
        parameters, information = criterion.parameters, optimum.information
        count = len(optimum.x)
        self.x = parameters.shaped(optimum.x)
        self.names = [parameters.name(entry) for entry in range(parameters.layout.size)]
        self.status, self.gradient_method = status_of(criterion, optimum), gradient_method
        self.evaluations = criterion.function.evaluations
        self.value, self.log_likelihood = statistics.value, statistics.log_likelihood
        self.residuals, self.chi_square = statistics.residuals, statistics.chi_square
        self.degrees_of_freedom = statistics.degrees_of_freedom

        undetermined, at_bound = optimum.undetermined, optimum.at_bound
        self.undetermined, self.at_bound = map(parameters.names, (undetermined, at_bound))
        axes = information.axes if information else np.full((1, count), math.nan)
        self._axes = axes * statistics.deviation
        covariance, correlation, errors = _moments(self._axes, undetermined, at_bound)
        self._free_covariance, self.standard_errors = covariance, parameters.shaped(errors, 0.0)
        self.covariance, self.correlation = np.zeros((2, len(self.names), len(self.names)))
        free = parameters.free[:, None], parameters.free
        self.covariance[free], self.correlation[free] = covariance, correlation

        estimated = len(axes) + int(at_bound.sum()) if information else count
        estimated += statistics.is_variance_estimated
        self.aic = 2 * estimated - 2 * self.log_likelihood
        self.bic = estimated * math.log(statistics.observations) - 2 * self.log_likelihood
        self.message = explain(self, criterion, optimum) + statistics.remark

    @property
    def converged(self) -> bool:
        return self.status == "converged"

    def interval(self, name: Any, level: float = 0.95) -> tuple[float, float]:
        """The confidence interval of one parameter, from its profile.

        An end that the data do not set is the parameter's bound, or infinite.
        """
        root = self.critical_value(level)
        with self._profiler(name) as profiler:
            return profiler.end(-1, root), profiler.end(1, root)

    def profile(self, name: Any, level: float = 0.99, points: int = 21) -> Profile:
        """The deviance at `points` values of one parameter, across its interval for `level`."""
        root, count = self.critical_value(level), whole_number(points, "points", minimum=2)
        with self._profiler(name) as profiler:
            return profiler.scan(root, count)

    def critical_value(self, level: float = 0.95) -> float:
        """Half an interval's width in errors; from Student's t if the variance was estimated."""
        is_estimated = self._statistics.is_variance_estimated
        return float(critical_value(level, self.degrees_of_freedom if is_estimated else None))

    def propagate(
        self, f: Callable[..., Any], *, args: Any = (), hold_bounds: bool = False
    ) -> Propagated:
        """The value and the standard error of a number or array that depends on the parameters.

        The error is infinite if the data do not determine the quantity. It is NaN if the quantity
        depends on a parameter that is on its bound, unless `hold_bounds` takes that as fixed.
        """
        parameters, box, x = self._criterion.parameters, self._optimum.box, self._optimum.x
        call, information = with_args(f, args), self._optimum.information
        value = real_array(call(parameters.argument(x)), "the result of f").astype(np.float64)
        slopes = np.zeros((value.size, len(x)))
        if x.size:
            found = jacobian(
                lambda x: call(parameters.argument(x)), x.tolist(), bounds=(box.lower, box.upper)
            )
            slopes = np.where(
                np.abs(found.value) <= found.error, 0.0 * found.error, found.value
            ).reshape(slopes.shape)
        with np.errstate(invalid="ignore"):
            errors = np.hypot.reduce(slopes @ self._axes.T, axis=1, initial=0.0)
        if information:
            if not hold_bounds:
                errors[slopes[:, information.at_bound].any(axis=1)] = math.nan
            cancelling = np.abs(slopes) @ np.abs(information.level.T)
            depends = np.abs(slopes @ information.level.T) > _DEPENDS * cancelling
            errors[depends.any(axis=1)] = math.inf
        errors = errors.reshape(value.shape)
        return Propagated(value, errors) if value.ndim else Propagated(float(value), float(errors))

    def table(self, level: float | None = None) -> Table:
        """The printed table; with a `level`, it gains each parameter's profile interval.

        Its `to_pandas()` and `to_polars()` give a frame with a row for each parameter.
        """
        return tabulate(self, self._criterion.parameters, self._labels(), level)

    def _labels(self) -> list[str]:
        return [*map(self._criterion.parameters.layout.label, range(len(self.names)))]

    def __repr__(self) -> str:
        return str(self.table())

    @contextmanager
    def _profiler(self, name: Any) -> Iterator[Profiler]:
        parameters = self._criterion.parameters
        entry, *others = parameters.entries(name)
        if others:
            raise InputError(f"{name!r} is an array; name one entry, such as {self.names[entry]!r}")
        if entry not in parameters.free:
            raise InputError(f"{parameters.layout.label(entry)} is fixed, so it has no profile")
        if np.isnan(self._axes).any() or not self._statistics.deviation >= 0:
            raise InputError(f"this fit has no intervals. {self.message}")
        index = int(np.searchsorted(parameters.free, entry))
        self._criterion.function.budget = math.inf  # the budget was for the fit
        unit = max(self._statistics.deviance_unit, self._optimum.resolution)
        with np.errstate(all="ignore"):
            change = self._criterion.fresh_value(self._optimum.x) - self._optimum.value
            if not abs(change) <= _CHANGED * self._optimum.resolution:
                raise InputError(
                    "the function has changed since the fit, as a lambda does when a loop goes on"
                    " to other data; pass the data by args=, or take the interval inside the loop"
                )
            yield Profiler(
                self._criterion, self._optimum, index, unit, self._free_covariance[index]
            )


def critical_value(level: float, freedom: Any) -> Any:
    """Student's t for these degrees of freedom; with None, the normal distribution's value."""
    tail = (1 + number(level, "level", above=0, below=1)) / 2
    return ndtri(tail) if freedom is None else stdtrit(freedom, tail)


def _moments(axes: Array, undetermined: Array, at_bound: Array) -> tuple[Array, Array, Array]:
    """The covariance, the correlation and the standard errors."""
    errors = spreads(axes)
    shares = axes / errors
    covariance, correlation = axes.T.dot(axes), shares.T.dot(shares)
    if (unknown := undetermined | at_bound).any():
        for matrix in (covariance, correlation):
            matrix[unknown], matrix[:, unknown] = math.nan, math.nan
        errors[at_bound], errors[undetermined] = math.nan, math.inf
        covariance[undetermined, undetermined] = math.inf
    return covariance, correlation, errors
