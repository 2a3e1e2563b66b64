"""Pictures of numerical derivatives."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator

from downslope._checks import InputError, number
from downslope.derivatives import derivative
from downslope.plot.canvas import Function, Limits, axes, interval, legend, sample


def tangent(
    f: Function,
    x: float,
    step: float | None = None,
    *,
    xlim: Limits | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The tangent to `f` at `x`, beside the forward and central secants for a `step`.

    The default step is wide, so that the three lines can be told apart.
    """
    x = number(x, "x")
    step = (abs(x) / 2 or 0.5) if step is None else number(step, "step", above=0)
    grid = np.linspace(*interval(xlim or (x - 2 * step, x + 2 * step), "xlim"), 300)
    behind, here, ahead = sample(f, [x - step, x, x + step])
    if np.isnan([behind, here, ahead]).any():
        raise InputError(f"f must be finite at x and x ± step, but is not with step={step:g}")
    curve, central = sample(f, grid), (ahead - behind) / (2 * step)
    lines = (
        ("tangent", float(derivative(f, x)), [x], [here], "-"),
        ("forward secant", (ahead - here) / step, [x, x + step], [here, ahead], "--"),
        ("central secant", central, [x - step, x + step], [behind, ahead], ":"),
    )
    ax = axes(ax, "x", "f(x)")
    handles = ax.plot(grid, curve, color="black", linewidth=2, label="f")
    for index, (name, slope, xs, ys, style) in enumerate(lines):
        label, color = f"{name}, slope {slope:.4g}", f"C{index}"
        handles += ax.plot(grid, ys[0] + slope * (grid - xs[0]), style, color=color, label=label)
        ax.plot(xs, ys, "o", color=color, markersize=9 - 2.5 * index)
    legend(ax, handles)
    return ax


def step_error(
    f: Function, x: float, exact: float | None = None, *, ax: Axes | None = None
) -> Axes:
    """The error of forward and central differences against the step: rounding, then truncation.

    Without the `exact` derivative, the adaptive estimate stands in for it.
    """
    x = number(x, "x")
    exact = float(derivative(f, x)) if exact is None else number(exact, "exact")
    steps = np.logspace(-17, 0, 171) * (abs(x) or 1.0)
    here, ahead, behind = sample(f, [x]), sample(f, x + steps), sample(f, x - steps)
    estimates = {
        "forward: (f(x + h) − f(x)) / h": (ahead - here) / steps,
        "central: (f(x + h) − f(x − h)) / 2h": (ahead - behind) / (2 * steps),
    }
    ax = axes(ax, "step h", "error of the derivative")
    # An error of exactly zero has no place on a log scale, so it is drawn at the last digit.
    floor = np.finfo(float).eps * (abs(exact) or 1.0) / 2
    handles = []
    for label, estimate in estimates.items():
        errors = np.maximum(np.abs(estimate - exact), floor)
        handles += ax.loglog(steps, errors, ".-", markersize=3, linewidth=0.8, label=label)
    ax.xaxis.set_major_locator(LogLocator(numticks=7))
    ax.grid(alpha=0.3)
    legend(ax, handles)
    return ax
