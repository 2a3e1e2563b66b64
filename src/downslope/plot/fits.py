"""Pictures of a fit with its band and residuals, and of a profile."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from downslope._checks import Array, InputError, InputTypeError, real_array, require_finite
from downslope.fitting import CurveFit, CurveFits, FitResult
from downslope.plot.canvas import axes, legend, plain_text

_CURVE_POINTS = 400
_MOST_CURVES = 10  # Matplotlib has as many colours.
_WIDE = 30  # times the least x, from which a logarithmic axis is considered
_RESIDUAL_SHARE = 0.25  # of the height
_PROFILE_SPAN = 5  # the curve goes on to where the chance of missing the truth is this much smaller


class _Series(NamedTuple):
    """Some points with their fitted values, and the curve with its band on a `grid` of x."""

    label: str
    x: Array
    y: Array
    sigma: Array | None
    fitted: Array
    grid: Array
    curve: Array
    band: tuple[Array, Array]


def fit(
    result: FitResult | CurveFits,
    model: Callable[[Any, Array], Any] | None = None,
    x: ArrayLike | None = None,
    y: ArrayLike | None = None,
    *,
    sigma: ArrayLike | None = None,
    level: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """The data, the fitted curve with its confidence band, and the residuals underneath.

    A result of `curve_fit` knows its model and data. Up to ten of its curves are drawn, and with
    several predictors they are drawn against the fitted values. For any other result,
    `model(parameters, x)` gives the curve for an array `x`. The residuals are divided by `sigma` if
    there is one, and their Axes is the result's `child_axes[0]`.
    """
    if model is None and isinstance(result, CurveFit | CurveFits):
        series = [*_series_of(result, level)]
    elif model is None:
        _require_fit(result)
        raise InputTypeError("only a result of curve_fit knows its data; give model, x and y")
    else:
        series = [_given_series(_require_fit(result), model, x, y, sigma, level)]
    if not series:
        raise InputError("no curve was fitted, so there is nothing to draw")
    ax = axes(ax, "", "y")
    if model is None and _suits_logarithms(np.concatenate([each.x for each in series])):
        ax.set_xscale("log")
    handles = [_draw(ax, each, f"C{at}", len(series) == 1, level) for at, each in enumerate(series)]
    legend(ax, handles[0] if len(series) == 1 else [drawn[1] for drawn in handles])
    count = len(result.data) if isinstance(result, CurveFit) else np.size(result.status)
    if model is None and count > _MOST_CURVES:
        ax.set_title(f"The first {_MOST_CURVES} of {count:,} curves")
    _draw_residuals(ax, series)
    return ax


def _given_series(
    result: FitResult, model: Callable[..., Any], x: Any, y: Any, sigma: Any, level: float
) -> _Series:
    xs, ys = real_array(x, "x"), real_array(y, "y")
    if xs.ndim != 1 or xs.shape != ys.shape or not xs.size:
        raise InputError(
            f"x and y must be lists of one length, not of shapes {xs.shape}, {ys.shape}"
        )
    require_finite(xs, "x")
    errors = None if sigma is None else np.broadcast_to(real_array(sigma, "sigma"), ys.shape)
    grid = _grid(xs)
    curve, spread = result.propagate(
        lambda parameters: np.broadcast_to(model(parameters, grid), grid.shape), hold_bounds=True
    )
    half = result.critical_value(level) * spread
    band, label = (curve - half, curve + half), _labelled("fit", result)
    return _Series(label, xs, ys, errors, model(result.x, xs), grid, curve, band)


def _series_of(result: CurveFit | CurveFits, level: float) -> Iterator[_Series]:
    """One for each curve, or for each part of a complex one."""
    for name, own, row in _curves_of(result):
        x, y, sigma = own.data[row]
        is_line = isinstance(x, np.ndarray) and x.shape == y.shape and x.dtype.kind == "f"
        grid = _grid(x) if is_line else x
        with np.errstate(all="ignore"):
            found = (
                own.predict(x, row=row),
                own.predict(grid, row=row),
                *own.band(grid, level, row=row),
            )
        parts = (
            {", real": np.real, ", imaginary": np.imag} if y.dtype.kind == "c" else {"": np.real}
        )
        for suffix, part in parts.items():
            fitted, curve, lower, upper = map(part, found)
            order = slice(None) if is_line else curve.argsort()
            across, along = (x, grid) if is_line else (fitted, curve[order])
            label, band = _labelled(name + suffix, own), (lower[order], upper[order])
            yield _Series(label, across, part(y), sigma, fitted, along, curve[order], band)


def _curves_of(result: CurveFit | CurveFits) -> Iterator[tuple[str, CurveFit, int]]:
    """Each one's name, its fit, and its row there."""
    if isinstance(result, CurveFits):
        for index in np.argwhere(~np.isin(result.status, ["no_data", "stuck"]))[:_MOST_CURVES]:
            key = tuple(index) if result.groups is None else result.groups[index[0]]
            name = f"curve {index.tolist()}" if result.groups is None else str(key)
            yield name, result.curve(key), 0
    elif result.groups is None:
        yield "fit", result, 0
    else:
        yield from ((str(g), result, row) for row, g in enumerate(result.groups[:_MOST_CURVES]))


def _labelled(name: str, result: FitResult) -> str:
    return name if result.converged else f"{name} ({result.status.replace('_', ' ')})"


def _grid(x: Array) -> Array:
    grid = np.linspace(x.min(), x.max(), _CURVE_POINTS)
    if (above := x[x > 0]).size:  # The axis may be logarithmic, now or later.
        grid = np.union1d(grid, np.geomspace(above.min(), above.max(), _CURVE_POINTS))
    return grid


def _suits_logarithms(x: Array) -> bool:
    """Whether they spread the points more evenly, as they do for a series of dilutions."""
    x = np.unique(x)
    if not 0 < _WIDE * x[0] < x[-1]:
        return False
    plain, logarithmic = (np.diff(scale).max() / np.ptp(scale) for scale in (x, np.log(x)))
    return bool(logarithmic < plain / 2)


def _draw(ax: Axes, series: _Series, colour: str, is_alone: bool, level: float) -> list[Any]:
    """Returns the points, the curve, and the band if any of it is known."""
    shade = "0.25" if is_alone else colour
    points = ax.errorbar(series.x, series.y, series.sigma, fmt=".", color=shade, linewidth=0.8)
    points.lines[0].set_label("data")
    drawn: list[Any] = [points.lines[0]]
    drawn += ax.plot(series.grid, series.curve, color=colour, label=series.label)
    if (known := np.isfinite(series.band).all(axis=0)).any():
        low, high = np.where(known, series.band, np.nan)
        label = f"{100 * level:g}% band"
        drawn.append(ax.fill_between(series.grid, low, high, fc=colour, alpha=0.25, label=label))
    return drawn


def _draw_residuals(ax: Axes, series: list[_Series]) -> None:
    """An inset keeps to the place that the caller gave, whatever the figure's layout."""
    scale, (bottom, top) = series[0].sigma, ax.get_ylim()
    ax.set_ylim(top - (top - bottom) / (1 - _RESIDUAL_SHARE), top)
    ax.set_yticks([tick for tick in ax.get_yticks() if bottom <= tick <= top])
    below = ax.inset_axes((0, 0, 1, _RESIDUAL_SHARE), sharex=ax)
    below.axhline(0, color="C0" if len(series) == 1 else "0.5", linewidth=1)
    for at, each in enumerate(series):
        misses = (each.y - each.fitted) / (1 if each.sigma is None else each.sigma)
        below.plot(each.x, misses, ".", color="0.25" if len(series) == 1 else f"C{at}")
    is_against_fit = series[0].x is series[0].fitted
    below.set_xlabel("fitted value" if is_against_fit else "x")
    below.set_ylabel("residual" if scale is None else "residual / σ")
    below.yaxis.set_label_position("right")
    below.yaxis.tick_right()
    ax.tick_params(labelbottom=False)


def profile(result: FitResult, name: Any, *, level: float = 0.95, ax: Axes | None = None) -> Axes:
    """The profile of one parameter, its interval, and the parabola that its error implies."""
    _require_fit(result)
    height, ends = result.critical_value(level) ** 2, result.interval(name, level)
    values, deviances = result.profile(name, 1 - (1 - level) / _PROFILE_SPAN, points=31)
    ax = axes(ax, "", "deviance")
    plain_text(ax.xaxis.label, name if isinstance(name, str) else f"parameter {name}")
    handles: list[Any] = [*ax.plot(values, deviances, label="profile")]
    index = result.names.index(name) if name in result.names else None
    if index is not None and 0 < (variance := result.covariance[index, index]) < np.inf:
        parabola = (values - values[deviances.argmin()]) ** 2 / variance
        handles += ax.plot(values, parabola, "--", color="0.5", label="from the standard error")
    label = f"{100 * level:g}%: {ends[0]:.5g} to {ends[1]:.5g}"
    handles.append(ax.axhline(height, color="C1", linewidth=1, label=label))
    ax.vlines([end for end in ends if np.isfinite(end)], 0, height, color="C1", linewidth=1)
    ax.set_ylim(0, 2 * height)
    legend(ax, handles, loc="upper center")
    return ax


def _require_fit(result: object) -> FitResult:
    if not isinstance(result, FitResult):
        raise InputTypeError(
            "the first argument must be one fit, from curve_fit, least_squares or"
            f" maximum_likelihood, and not a {type(result).__name__}"
        )
    return result
