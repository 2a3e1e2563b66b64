"""The separate fits of many curves or groups."""

from collections import Counter
from contextlib import suppress
from typing import Any

import numpy as np

from downslope._checks import Array, InputError, number
from downslope.fitting.curves.data import Curves, read_x
from downslope.fitting.curves.many import Estimates
from downslope.fitting.curves.result import AsPair, Band, CurveFit
from downslope.fitting.curves.single import Setup, polish
from downslope.fitting.result import Portable, critical_value
from downslope.fitting.table import Table, aligned, estimate_cells, headings

_SHOWN = 100  # curves in the printed table; its frames have them all
_SLOPE_STEP = 1e-4  # of a standard error, for the slopes of a band


class CurveFits(Portable, AsPair):
    """What `curve_fit` returns for a `y` with several curves, or with `by`.

    Attributes:
        x, standard_errors: By name, an array with a value for each curve.
        covariance: A matrix for each curve, with a row for each of `names`.
        status: For each curve, as in a `FitResult`; or "no_signal" if it shows too little to settle
            the fit, or "no_data" if it has fewer points than parameters.
        value, degrees_of_freedom: Each curve's sum of squares, divided by `sigma`, and its spare
            points.
        groups: With `by`, the label of each curve.
    """

    def __init__(
        self, setup: Setup, curves: Curves, found: Estimates, groups: Array | None
    ) -> None:
        self._setup, self._curves, self._found = setup, curves, found
        self._shape = curves.y.shape[:-1] if groups is None else groups.shape
        self.names, self.groups = setup.names, groups
        self.x, self.standard_errors = (
            dict(zip(self.names, map(self._shaped, table.T.copy()), strict=True))
            for table in (found.x, found.errors)
        )
        self.status, self.covariance = self._shaped(found.status), self._shaped(found.covariance)
        self.value, self.degrees_of_freedom = map(self._shaped, (found.squares, found.freedom))

    @property
    def converged(self) -> Array:
        return np.asarray(self.status == "converged")

    @property
    def message(self) -> str:
        counts = Counter(self._found.status.tolist())
        parts = (f"{count:,} {status}" for status, count in counts.most_common())
        return f"Of {len(self._curves):,} curves: {', '.join(parts)}."

    def curve(self, key: Any) -> CurveFit:
        """The whole fit of one curve, with its intervals: by its index, or by a group's label."""
        if self.groups is None:
            row = int(np.arange(len(self._curves)).reshape(self._shape)[key])
        elif key in (labels := self.groups.tolist()):
            row = labels.index(key)
        else:
            raise InputError(f"there is no group {key!r}; `groups` has their labels")
        if self._found.status[row] == "no_data":
            raise InputError(f"curve {key!r} has too few points to be fitted")
        return self._fit(row)

    def predict(self, x: Any) -> Array:
        """The fitted curves at `x`, one to a row."""
        return self._shaped(self._at(read_x(x), self._found.x))

    def band(self, x: Any, level: float = 0.95) -> Band:
        """Where each true curve lies at each `x`, to first order."""
        x, found, box = read_x(x), self._found, self._setup.task.box
        width = critical_value(level, None if self._setup.is_absolute else found.freedom)
        is_held = box.touches(found.x) | (found.errors == 0)
        moves = box.inward(found.x, _SLOPE_STEP * np.where(is_held, 0.0, found.errors))
        centre, units = self._at(x, found.x), np.where(is_held, np.inf, moves)
        moved = (np.where(axis, found.x + moves, found.x) for axis in np.eye(len(self.names)))
        with np.errstate(all="ignore"):
            changes = np.array([self._at(x, sets) - centre for sets in moved])
            covariance = np.where(is_held[:, None] | is_held[..., None], 0.0, found.covariance)
            covariance /= units[:, None] * units[..., None]
            half = np.zeros_like(centre)
            for part, unit in ((changes.real, 1), (changes.imag, 1j))[: 1 + np.iscomplexobj(half)]:
                half += unit * np.sqrt(np.einsum("jm...,mjk,km...->m...", part, covariance, part))
        half = (half.T * width).T
        return Band(self._shaped(centre - half), self._shaped(centre + half))

    def table(self, level: float | None = None) -> Table:
        """A row for each curve, with its estimates, their errors and its status.

        With a `level` it gains profile intervals, which take some milliseconds for each curve.
        """
        found, kind = self._found, "curve" if self.groups is None else "group"
        labels = np.arange(len(found.x)) if self.groups is None else self.groups
        limits = np.zeros((*found.x.shape, 0)) if level is None else self._intervals(level)
        columns: dict[str, Any] = {kind: labels}
        for at, name in enumerate(self.names):
            columns |= {name: found.x[:, at], f"{name}_error": found.errors[:, at]}
            columns |= zip((f"{name}_lower", f"{name}_upper"), limits[:, at].T, strict=False)
        columns["status"] = found.status
        rows = [[kind, "status", *headings(level)]]
        for row, label in enumerate(labels[:_SHOWN]):
            for at, name in enumerate(self.names):
                ends = limits[row, at][~np.isnan(limits[row, at])]
                cells = estimate_cells(found.x[row, at], found.errors[row, at], ends)
                rows.append([*(("", "") if at else (str(label), found.status[row])), name, *cells])
        more = f"\nand {len(labels) - _SHOWN:,} more" * (len(labels) > _SHOWN)
        return Table.of(f"{self.message}\n\n{aligned(rows)}{more}", columns)

    def __repr__(self) -> str:
        return str(self.table())

    def _fit(self, row: int) -> CurveFit:
        with np.errstate(all="ignore"):
            return polish(self._setup, self._curves.alone(row), self._found.x[row])

    def _intervals(self, level: float) -> Array:
        """Curves × parameters × ends. A curve with no optimum or no spare points has NaN."""
        number(level, "level", above=0, below=1)
        limits = np.full((*self._found.x.shape, 2), np.nan)
        for row in np.flatnonzero(self.converged).tolist():
            with suppress(InputError):
                columns = self._fit(row).table(level).columns
                limits[row] = np.transpose([columns["lower"], columns["upper"]])
        return limits

    def _shaped(self, values: Array) -> Array:
        return values.reshape(*self._shape, *values.shape[1:])

    def _at(self, x: Any, sets: Array) -> Array:
        """By plain calls, since blocks were checked only on the data's own x."""
        f, is_known = self._setup.task.model.f, np.isfinite(sets).all(axis=1)
        with np.errstate(all="ignore"):
            known = np.array([np.array(f(x, *row)) for row in sets[is_known]])
        values = np.full((len(sets), *known.shape[1:]), np.nan, np.result_type(known, float))
        values[is_known] = known
        return values

    def _pair(self) -> tuple[Array, Array]:
        return self._shaped(self._found.x.copy()), self.covariance.copy()
