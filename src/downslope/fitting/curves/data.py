"""The points of one curve or of many, with their gaps and errors."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from downslope._checks import Array, InputError, InputTypeError, real_array, require_finite

_CHUNK_POINTS = 1 << 18  # of the curves that descend together: some megabytes for each thread


class Block(NamedTuple):
    """Some curves, one to a row and padded with gaps. Imaginary parts follow all the real ones.

    Attributes:
        y: It is 0 at a gap.
        weights: 0 at a gap, and else the curve's `unit` over sigma.
        centred: The weighted y less its mean.
        sizes: The weighted length of y, and that of `centred`.
        units: They make the largest weighted value 1, so that no square can overflow.
        counts: Of the values that are no gaps.
        places: Of each point in `x`; None if the curves share it.
        lengths: The points of each curve before its padding.
    """

    y: Array
    weights: Array
    centred: Array
    sizes: Array
    units: Array
    counts: Array
    x: Any
    axis: int
    places: Array | None
    lengths: Array

    def x_of(self, row: int) -> Any:
        if self.places is None:
            return self.x
        return self.x.take(self.places[row, : self.lengths[row]], self.axis)

    def predictors(self) -> Array:
        """The numbers in x, as predictors × curves × points; else the points' own order."""
        table = _as_table(self.x, self.axis, int(self.lengths[0]) if self.places is None else None)
        return table[:, None] if self.places is None else table[:, self.places]


@dataclass(frozen=True, eq=False)
class Curves:
    """Each curve is a stretch of `y.flat`.

    Attributes:
        x: As the model takes it. `axis` runs over its points: those of one curve if it
            `shares_x`, and otherwise those of all.
        y: NaN at a gap.
        sigma: In the shape of `y`, or None.
    """

    x: Any
    axis: int
    y: Array
    sigma: Array | None
    lengths: Array
    shares_x: bool = True

    def __len__(self) -> int:
        return len(self.lengths)

    @cached_property
    def _starts(self) -> Array:
        return np.asarray(self.lengths.cumsum() - self.lengths)

    def chunks(self, rows: Array, least: int) -> Iterator[Array]:
        """At `least` so many groups of these curves. None is padded to twice its length."""
        doublings = np.frexp(self.lengths[rows])[1]
        for doubling in np.unique(doublings):
            alike = rows[doublings == doubling]
            count = max(least, self.lengths[alike].sum() // _CHUNK_POINTS)
            yield from np.array_split(alike, min(-(-count // least) * least, len(alike)))

    def block(self, rows: Array) -> Block:
        lengths = self.lengths[rows]
        offsets = np.arange(lengths.max())
        if self.shares_x and self.y.ndim < 3:
            places, y, sigma = None, self.y.reshape(-1, len(offsets))[rows], self.sigma
            sigma = None if sigma is None else sigma.reshape(-1, len(offsets))[rows]
        else:
            places = self._starts[rows, None] + np.minimum(offsets, lengths[:, None] - 1)
            y = np.where(offsets < lengths[:, None], self.y.flat[places], np.nan)
            sigma = None if self.sigma is None else self.sigma.flat[places]
        return _block(y, sigma, self.x, self.axis, None if self.shares_x else places, lengths)

    def alone(self, row: int) -> Self:
        """One of the curves."""
        start, length = self._starts[row], self.lengths[row]
        return self.at(np.arange(start, start + length), keeps_x=self.shares_x)

    def pooled(self) -> Self:
        """All the points as one curve, if they are groups; otherwise the first curve."""
        return self.alone(0) if self.shares_x else self.at(np.arange(self.y.size))

    def at(self, places: Array, keeps_x: bool = False) -> Self:
        """The one curve of these points."""
        x = self.x if keeps_x else _read_only(self.x.take(places, self.axis))
        sigma = None if self.sigma is None else self.sigma.flat[places]
        lengths = np.array([len(places)])
        return replace(
            self, x=x, y=self.y.flat[places], sigma=sigma, lengths=lengths, shares_x=True
        )


def as_real(values: Array) -> Array:
    """With the imaginary parts after the real ones, along the last axis."""
    return np.concatenate([values.real, values.imag], axis=-1)


def _block(y: Array, sigma: Array | None, *rest: Any) -> Block:
    weights = np.isfinite(y) / (1.0 if sigma is None else sigma)
    is_kept = weights > 0
    y, weights = np.where(is_kept, y, np.float64(0)), np.where(is_kept, weights, 0.0)
    if y.dtype.kind == "c":
        y, weights, is_kept = as_real(y), np.tile(weights, 2), np.tile(is_kept, 2)
    y = np.ascontiguousarray(y, np.float64)
    largest = np.abs(y * weights).max(axis=1)
    units = 1 / (largest + (largest == 0))
    weights = np.ascontiguousarray(weights * units[:, None])
    weighted, sizes = y * weights, np.empty((len(y), 2))
    shares = weights / weights.max(axis=1, keepdims=True)
    centred = weighted - shares * (np.vecdot(weighted, shares) / np.vecdot(shares, shares))[:, None]
    sizes[:, 0], sizes[:, 1] = np.vecdot(weighted, weighted), np.vecdot(centred, centred)
    return Block(y, weights, centred, np.sqrt(sizes), units, is_kept.sum(axis=1), *rest)


def _as_table(x: Any, axis: int, points: int | None) -> Array:
    try:
        table = np.asarray(list(x.values()) if isinstance(x, dict) else x, np.float64)
    except (TypeError, ValueError):
        table = np.zeros(0)
    if points is None:
        return np.moveaxis(table, axis, -1).reshape(-1, table.shape[axis])
    if table.shape[-1:] == (points,):
        return table.reshape(-1, points)
    is_by_rows = table.shape[:1] == (points,)
    return table.reshape(points, -1).T if is_by_rows else np.arange(1.0, points + 1)[None]


def _read_only(array: Array) -> Array:
    """A model that changed x would spoil its own next call, and the caller's array."""
    view = array.view()
    view.flags.writeable = False
    return view


def read_x(x: Any) -> Any:
    """Numbers become float64, with NaN where masked. The model gets anything else as it is."""
    is_series = len(getattr(x, "shape", ())) == 1
    if is_series or isinstance(x, list | tuple | range | np.ndarray):
        try:
            return _read_only(_numbers(x, "x", np.float64, copy=True))
        except InputError:
            return x
    return x


def _numbers(values: Any, name: str, dtype: Any = None, copy: bool | None = None) -> Array:
    if type(values) is not np.ndarray and isinstance(values, np.ma.MaskedArray):
        return np.where(values.mask, np.nan, _numbers(values.data, name, dtype))
    if np.iscomplexobj(values):
        return np.array(values, np.complex128, copy=copy)
    return np.array(real_array(values, name), dtype, copy=copy)


def read_curves(
    x: Any, y: Any, sigma: Any, omits: bool, drops: bool
) -> tuple[Curves, Array | None]:
    """One curve, or one for each row of `y`; and a covariance of the data, if sigma is one.

    A masked value is always a gap. Any other that is not finite is one only if it `omits` those.
    If it `drops` the points whose x is a gap, the model never sees them.
    """
    if not omits:
        _require_whole(x, "x")
        _require_whole(y, "y")
    x, y = read_x(x), _numbers(y, "y")
    if y.ndim == 0 or y.size == 0:
        raise InputError("y must hold the values of a curve, or of one curve to a row")
    if y.ndim > 1 and y.shape[-1] == 1:
        raise InputError(f"y has shape {y.shape}, which is curves of one point; pass y.ravel()")
    points, covariance = y.shape[-1], None
    if sigma is not None:
        sigma = _numbers(sigma, "sigma")
        if y.ndim == 1 and points > 1 and sigma.shape == (points, points):
            covariance, sigma = sigma, np.sqrt(np.abs(sigma.diagonal()))
        sigma = _checked_sigma(sigma, y, omits)
    curves = Curves(x, -1, y, sigma, np.full(y.size // points, points))
    if not isinstance(x, np.ndarray):
        return curves, covariance
    if y.ndim > 1 and x.shape == y.shape:
        curves = replace(curves, x=x.reshape(-1), shares_x=False)
    elif y.ndim > 1 and (points not in x.shape or x.shape[1:] == y.shape):
        raise InputError(
            f"x has shape {x.shape} and y {y.shape}. For many curves, y has one to a row; for one"
            " surface, ravel y and each predictor"
        )
    elif x.shape[:1] == (points,) and x.shape[-1] != points:
        curves = replace(curves, axis=0)
    return _without_unknown_x(curves, covariance) if drops else (curves, covariance)


def grouped(curve: Curves, by: Any) -> tuple[Curves, Array]:
    """A curve for each label, and the labels. A point with no label or no x is in no group."""
    labels, x, points = np.asarray(by), curve.x, curve.y.size
    if curve.y.ndim > 1 or labels.shape != (points,):
        raise InputError(
            f"`by` must have a label for each point of a 1-D y, but has shape {labels.shape} for"
            f" {curve.y.shape}"
        )
    if not (isinstance(x, np.ndarray) and x.ndim and x.shape[curve.axis] == points):
        raise InputError("with `by`, x must be an array of numbers, with an entry for each point")
    is_labelled = np.isfinite(labels) if labels.dtype.kind in "fmM" else np.ones(points, bool)
    if labels.dtype == object:  # pandas' NA is neither equal nor unequal to itself.
        is_labelled = np.array([label is not None and (label == label) is True for label in labels])
    kept = np.flatnonzero(is_labelled & _is_known(curve))
    try:
        groups, codes, lengths = np.unique(labels[kept], return_inverse=True, return_counts=True)
    except TypeError:
        raise InputTypeError("the labels in `by` must be all numbers or all text") from None
    if not len(groups):
        raise InputError("no point has both a label in `by` and an x")
    ranked = curve.at(kept[codes.argsort(kind="stable")])
    return replace(ranked, lengths=lengths, shares_x=False), groups


def _is_known(curves: Curves) -> Array:
    by_points = np.moveaxis(curves.x, curves.axis, -1)
    return np.asarray(np.isfinite(by_points).reshape(-1, by_points.shape[-1]).all(axis=0))


def _require_whole(values: Any, name: str) -> None:
    if type(values) is not np.ndarray:
        is_masked = isinstance(values, np.ma.MaskedArray)
        values = values.filled(0) if is_masked else read_x(values)
    has_numbers = isinstance(values, np.ndarray) and values.dtype.kind in "fc"
    if has_numbers and not np.isfinite(values).all():
        try:
            require_finite(np.abs(values), name)
        except InputError as error:
            raise InputError(f'{error}, or pass nan_policy="omit"') from None


def _checked_sigma(sigma: Array, y: Array, omits: bool) -> Array:
    if sigma.dtype.kind == "c":
        raise InputTypeError("sigma must be real; it applies to both parts of a complex y")
    try:
        spread = np.broadcast_to(sigma, y.shape)
    except ValueError:
        raise InputError(
            f"sigma has shape {sigma.shape}; give one number, an array like y's {y.shape}, or the"
            " covariance of one curve"
        ) from None
    if not (sigma > 0).all():
        is_wrong = np.isfinite(y) & ((spread <= 0) if omits else ~(spread > 0))
        for place in np.argwhere(is_wrong)[:1].tolist():
            raise InputError(
                f"sigma must be positive, but is {spread[*place]:g} at {place}; for counts with"
                " zeros, use maximum_likelihood with a Poisson likelihood"
            )
    return spread


def _without_unknown_x(curves: Curves, covariance: Array | None) -> tuple[Curves, Array | None]:
    """A point that has no x is a gap. One curve loses it, so that its model never sees NaN."""
    x, y = curves.x, curves.y
    if np.isfinite(x).all() or (curves.shares_x and x.shape[curves.axis] != y.shape[-1]):
        return curves, covariance
    is_known = _is_known(curves)
    if y.ndim > 1 or not is_known.any():
        is_known = is_known if curves.shares_x else is_known.reshape(y.shape)
        return replace(curves, y=np.where(is_known, y, np.nan)), covariance
    kept = np.flatnonzero(is_known)
    return curves.at(kept), None if covariance is None else covariance[np.ix_(kept, kept)]
