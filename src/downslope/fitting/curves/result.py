"""The fit of one curve, or of groups that share parameters."""

import math
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from downslope._checks import Array
from downslope.fitting.curves.data import read_x
from downslope.fitting.result import FitResult
from downslope.fitting.squares.cost import SumOfSquares
from downslope.fitting.squares.jacobian import Jacobian
from downslope.fitting.squares.solution import statistics_of
from downslope.problem.parameters import flatten
from downslope.verification.criterion import Optimum


class Band(NamedTuple):
    """The confidence limits of a fitted curve at each x."""

    lower: Any
    upper: Any


class Points(NamedTuple):
    """The data of one curve. A masked y is NaN."""

    x: Any
    y: Array
    sigma: Array | None


class AsPair:
    """A result that is also SciPy's pair (popt, pcov)."""

    def _pair(self) -> tuple[Array, Array]:
        raise NotImplementedError

    def __iter__(self) -> Iterator[Array]:
        return iter(self._pair())

    def __getitem__(self, index: Any) -> Any:
        return self._pair()[index]

    def __len__(self) -> int:
        return 2


class CurveFit(FitResult, AsPair):
    """What `curve_fit` returns: a `FitResult` that knows its model.

    Attributes:
        data: The `x`, `y` and `sigma` of each group, or of the one curve.
        groups: With `shared`, the labels of the groups, in the order of each array in `x`.
    """

    def __init__(
        self,
        squares: SumOfSquares,
        optimum: Optimum,
        model: Callable[..., Any],
        data: list[Points],
        groups: Array | None = None,
    ) -> None:
        super().__init__(squares, optimum, statistics_of(squares, optimum))
        self.model, self.data, self.groups = model, data, groups

    def predict(self, x: Any, *, row: int | None = None) -> Any:
        """The fitted curve at `x`. With groups there is a row for each, or only this `row`."""
        return self._curve(self.x, read_x(x), row)[()]

    def band(self, x: Any, level: float = 0.95, *, row: int | None = None) -> Band:
        """Where the true curve lies at each `x`, to first order. New points scatter further."""
        x, width = read_x(x), self.critical_value(level)
        curve = self._curve(self.x, x, row)

        def half_width(part: Callable[[Any], Any]) -> Any:
            found = self.propagate(lambda p: part(self._curve(p, x, row)), hold_bounds=True)
            return width * found.standard_error

        half = half_width(np.real)
        if np.iscomplexobj(curve):
            half = half + 1j * half_width(np.imag)
        return Band((curve - half)[()], (curve + half)[()])

    def _labels(self) -> list[str]:
        groups: Any = self.groups
        return [f"{n[0]}[{groups[n[1]]}]" if isinstance(n, tuple) else n for n in self.names]

    def _curve(self, parameters: dict[str, Any], x: Any, row: int | None) -> Array:
        sets = np.column_stack(np.broadcast_arrays(*map(np.atleast_1d, parameters.values())))
        curves = [np.asarray(self.model(x, *own)) for own in (sets if row is None else sets[[row]])]
        if not curves[0].ndim and isinstance(x, np.ndarray) and x.ndim == np.ndim(self.data[0].x):
            curves = [np.full(x.shape[-1:], curve) for curve in curves]  # The model is a constant.
        return np.array(curves) if self.groups is not None and row is None else curves[0]

    def _pair(self) -> tuple[Array, Array]:
        """The pair has no room for a status, so any doubt becomes SciPy's warning."""
        covariance = self.covariance.copy()
        if self.at_bound and self.converged and not self.undetermined:
            free = self._criterion.parameters.free
            covariance[free[:, None], free] = self._without_bounds()
        if not (self.converged and np.isfinite(covariance).all()):
            from scipy.optimize import OptimizeWarning

            covariance[np.isnan(covariance)] = math.inf
            warnings.warn(self.message, OptimizeWarning, stacklevel=3)
        return flatten(self.x), covariance

    def _without_bounds(self) -> Array:
        """SciPy's covariance ignores that a parameter is on its bound."""
        jacobian: Jacobian = self._optimum.state
        with np.errstate(all="ignore"):
            axes = np.linalg.pinv(jacobian.columns) * jacobian.units * self._statistics.deviation
            if self._statistics.is_variance_estimated:
                freedom = np.float64(self.degrees_of_freedom)
                axes *= np.sqrt(freedom / (freedom - len(self.at_bound)))
            return np.asarray(axes.T @ axes)
