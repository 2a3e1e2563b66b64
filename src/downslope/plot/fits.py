"""Pictures of a fit with its band and residuals, and of a profile."""

from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from downslope._checks import Array, InputError, InputTypeError, real_array, require_finite
from downslope.fitting import FitResult
from downslope.plot.canvas import axes, legend, plain_text

_CURVE_POINTS = 200
_RESIDUAL_SHARE = 0.25  # of the height
_PROFILE_SPAN = 5  # the curve goes on to where the chance of missing the truth is this much smaller


def fit(
    result: FitResult,
    model: Callable[[Any, Array], Any],
    x: ArrayLike,
    y: ArrayLike,
    *,
    sigma: ArrayLike | None = None,
    level: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """The data, the fitted curve with its confidence band, and the residuals underneath.

    `model(parameters, x)` gives the curve for an array `x`. The residuals are divided by `sigma`
    if that is given, and their Axes is the result's `child_axes[0]`.
    """
    _require_fit(result)
    xs, ys = real_array(x, "x"), real_array(y, "y")
    if xs.ndim != 1 or xs.shape != ys.shape or not xs.size:
        raise InputError(
            f"x and y must be lists of one length, not of shapes {xs.shape}, {ys.shape}"
        )
    require_finite(xs, "x")
    errors = None if sigma is None else np.broadcast_to(real_array(sigma, "sigma"), ys.shape)
    grid = np.linspace(xs.min(), xs.max(), _CURVE_POINTS)
    if (above := xs[xs > 0]).size:  # The axis may be logarithmic, now or later.
        grid = np.union1d(grid, np.geomspace(above.min(), above.max(), _CURVE_POINTS))
    curve, spread = result.propagate(
        lambda parameters: np.broadcast_to(model(parameters, grid), grid.shape), hold_bounds=True
    )
    half_width = result.critical_value(level) * spread
    misses = (ys - model(result.x, xs)) / (1 if errors is None else errors)

    ax = axes(ax, "", "y")
    points = ax.errorbar(xs, ys, errors, fmt=".", color="0.25", linewidth=0.8).lines[0]
    points.set_label("data")
    label = "fit" if result.converged else f"fit ({result.status.replace('_', ' ')})"
    handles: list[Any] = [points, *ax.plot(grid, curve, color="C0", label=label)]
    if (known := np.isfinite(half_width)).any():
        low, high = (curve + way * np.where(known, half_width, np.nan) for way in (-1, 1))
        handles.append(ax.fill_between(grid, low, high, alpha=0.25, label=f"{100 * level:g}% band"))
    legend(ax, handles)

    # An inset keeps to the place that the caller gave, whatever the figure's layout.
    bottom, top = ax.get_ylim()
    ax.set_ylim(top - (top - bottom) / (1 - _RESIDUAL_SHARE), top)
    ax.set_yticks([tick for tick in ax.get_yticks() if bottom <= tick <= top])
    below = ax.inset_axes((0, 0, 1, _RESIDUAL_SHARE), sharex=ax)
    below.axhline(0, color="C0", linewidth=1)
    below.plot(xs, misses, ".", color="0.25")
    below.set(xlabel="x", ylabel="residual" if errors is None else "residual / σ")
    below.yaxis.set_label_position("right")
    below.yaxis.tick_right()
    ax.tick_params(labelbottom=False)
    return ax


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


def _require_fit(result: object) -> None:
    if not isinstance(result, FitResult):
        raise InputTypeError(
            "the first argument must come from least_squares or maximum_likelihood, not be a"
            f" {type(result).__name__}"
        )
