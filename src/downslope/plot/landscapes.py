"""Pictures of a function of two variables, and of descents on it."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from downslope._checks import Array, InputError, real_array
from downslope.derivatives import gradient
from downslope.descent import minimize
from downslope.descent.result import Result
from downslope.descent.rules import SGD
from downslope.plot.canvas import Function, Limits, axes, interval, legend, sample

_LIMITS = (-3.0, 3.0)
_DIVERGED_GROWTH = 1e6  # of a plain array of points, beyond its first two
_LABELS = "$x_0$", "$x_1$"


class _Path(NamedTuple):
    label: str
    points: Array
    diverged: bool


def surface(
    f: Function, xlim: Limits = _LIMITS, ylim: Limits = _LIMITS, *, ax: Axes | None = None
) -> Axes:
    """The surface of `f`, which takes an array of two numbers. Flat axes get filled contours."""
    xs, ys, values = _grid(f, xlim, ylim, 60)
    drawn: Any = axes(ax, *_LABELS, projection="3d")
    if drawn.name == "3d":
        drawn.plot_surface(xs, ys, values, cmap="viridis", rcount=60, ccount=60, linewidth=0)
        drawn.set_zlabel("f")
    else:
        filled = drawn.contourf(xs, ys, values, levels=20)
        drawn.figure.colorbar(filled, ax=drawn, label="f")
    return drawn  # type: ignore[no-any-return]


def gradient_field(
    f: Function,
    xlim: Limits = _LIMITS,
    ylim: Limits = _LIMITS,
    *,
    grad: Function | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Arrows along the negative gradient, the way down, over the contours of `f`."""
    xs, ys, values = _grid(f, xlim, ylim, 15)
    inside = np.isfinite(values)
    points = np.column_stack([xs[inside], ys[inside]])
    with np.errstate(all="ignore"):
        slopes = np.array([grad(x) if grad else gradient(f, x).value for x in points], dtype=float)
    if slopes.shape != points.shape:
        raise InputError(f"grad must return two numbers, not shape {slopes.shape[1:]}")
    ax = _contours(f, xlim, ylim, ax)
    if 1 / 3 < np.ptp(xs) / np.ptp(ys) < 3:
        ax.set_aspect("equal")  # so that arrows cross contours at right angles
    sloped = np.isfinite(slopes).all(axis=1) & slopes.any(axis=1)
    if sloped.any():
        points, slopes = points[sloped], slopes[sloped]
        # A few steep places would otherwise shrink every other arrow to a dot.
        sizes = np.hypot(*slopes.T)
        arrows = -slopes / np.maximum(sizes, np.quantile(sizes, 0.75))[:, None]
        ax.quiver(*points.T, *arrows.T, angles="xy", scale=17, pivot="middle", color="C0")
    return ax


def descent_path(
    f: Function,
    runs: Result | Sequence[Result] | Mapping[Any, Result | ArrayLike] | ArrayLike,
    learning_rates: Sequence[float] | None = None,
    *,
    steps: int = 100,
    xlim: Limits | None = None,
    ylim: Limits | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Paths of descent on the contours of `f`.

    `runs` is a result of `minimize` or an array with a point in each row, or a list or dict of
    those. Or it is a starting point: then `steps` plain steps are taken at each of the
    `learning_rates`, or, without rates, `minimize` chooses its own.
    """
    paths = [_path(name, run) for name, run in _named_runs(f, runs, learning_rates, steps)]
    # A diverged path would shrink everything else to a dot, so it leaves the picture instead.
    framed = [path.points[:1] if path.diverged else path.points for path in paths]
    around_x, around_y = _frame(np.vstack(framed))
    xlim, ylim = xlim or around_x, ylim or around_y
    ax = _contours(f, xlim, ylim, ax)
    handles = []
    for label, path, _ in paths:
        (line,) = ax.plot(*path.T, ".-", linewidth=1, markersize=5, label=label)
        ax.plot(*path[-1], "*", color=line.get_color(), markersize=12, zorder=3)
        ax.plot(*path[0], "o", color="black", markerfacecolor="white", zorder=4)
        handles.append(line)
    ax.set(xlim=xlim, ylim=ylim)
    legend(ax, handles)
    return ax


def _named_runs(
    f: Function, runs: Any, learning_rates: Sequence[float] | None, steps: int
) -> list[tuple[str, Any]]:
    if isinstance(runs, Sequence) and all(map(_is_run, runs)):
        named = [(f"run {i}" if len(runs) > 1 else "", run) for i, run in enumerate(runs, 1)]
    elif isinstance(runs, Mapping):
        named = [(str(name), run) for name, run in runs.items()]
    elif _is_run(runs):
        named = [("", runs)]
    elif learning_rates is None:
        return [("", minimize(f, runs, max_steps=steps))]
    else:
        options: dict[str, Any] = {"max_steps": steps, "suggest_rate": False}
        rates, learning_rates = np.atleast_1d(learning_rates).tolist(), None
        named = [
            (f"rate {rate:g}", minimize(f, runs, optimizer=SGD(rate), **options)) for rate in rates
        ]
    if learning_rates is not None:
        raise InputError("learning_rates goes with a starting point, not with finished runs")
    if not named or not all(_is_run(run) for _, run in named):
        raise InputError(
            "descent_path needs at least one result of minimize or array of points, or a start"
        )
    return named


def _is_run(run: Any) -> bool:
    """Two numbers alone are a start, whatever their shape."""
    return isinstance(run, Result) or (np.ndim(run) == 2 and np.size(run) > 2)


def _path(name: str, run: Any) -> _Path:
    if isinstance(run, Result):
        if isinstance(run.path, dict):
            raise InputError("descent_path draws functions of an array, not of a dict")
        label = ": ".join(filter(None, [name, run.status.replace("_", " ")]))
        points, diverged = run.path.reshape(len(run.path), -1), run.status == "diverged"
    else:
        label, points = name or "path", real_array(run, "the path").astype(np.float64)
        sizes = np.abs(points).max(axis=1)
        if not np.isfinite(sizes[0]):
            raise InputError("a path must start at a finite point")
        diverged = not sizes.max() <= _DIVERGED_GROWTH * sizes[:2].max()
    if points.shape[1] != 2:
        raise InputError("descent_path draws functions of exactly two variables")
    return _Path(label, points[np.isfinite(points).all(axis=1)], diverged)


def _frame(points: Array) -> tuple[Limits, Limits]:
    low, high = points.min(axis=0), points.max(axis=0)
    spans = high - low
    margins = 0.25 * np.maximum(spans, 0.2 * spans.max())
    margins = np.where(margins > 1e-6 * np.abs(high), margins, np.maximum(np.abs(high), 1.0) * 1.5)
    (left, bottom), (right, top) = low - margins, high + margins
    return (left, right), (bottom, top)


def _grid(f: Function, xlim: Limits, ylim: Limits, count: int) -> tuple[Array, Array, Array]:
    xs, ys = np.meshgrid(
        np.linspace(*interval(xlim, "xlim"), count), np.linspace(*interval(ylim, "ylim"), count)
    )
    return xs, ys, sample(f, np.column_stack([xs.ravel(), ys.ravel()])).reshape(xs.shape)


def _contours(f: Function, xlim: Limits, ylim: Limits, ax: Axes | None) -> Axes:
    xs, ys, values = _grid(f, xlim, ylim, 120)
    ax = axes(ax, *_LABELS)
    # Levels by area show a narrow valley's floor as well as its walls.
    levels = np.unique(np.nanquantile(values, np.linspace(0.06, 0.97, 12) ** 2))
    if len(levels) > 1:
        ax.contour(xs, ys, values, levels=levels, colors="0.75", linewidths=0.8, linestyles="-")
    return ax
