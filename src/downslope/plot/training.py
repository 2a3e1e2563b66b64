"""Pictures of losses, and of how they move in training."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from numpy.typing import ArrayLike

from downslope._checks import Array, InputError, InputTypeError, number, real_array, whole_number
from downslope.descent.result import Result
from downslope.losses import (
    binary_cross_entropy,
    cross_entropy,
    sigmoid_cross_entropy,
    softmax_cross_entropy,
)
from downslope.plot.canvas import axes, legend

if TYPE_CHECKING:
    from downslope.network import Network

_MOST_POINTS = 2000


def log_loss(probabilities: Sequence[float] = (0.1, 0.6), *, ax: Axes | None = None) -> Axes:
    """−log p, the cross-entropy when the true class gets probability p, with some points marked."""
    marks = [number(p, "a probability", above=0, at_most=1) for p in probabilities]
    grid = np.geomspace(min([0.005, *marks]), 1, 300)
    ax = axes(ax, "probability given to the true class, p", "cross-entropy, −log p")
    ax.plot(grid, -np.log(grid))
    for p in marks:
        loss = abs(np.log(p))
        ax.plot(p, loss, "o", color="C1")
        ax.annotate(f"−log {p:g} = {loss:.2f}", (p, loss), (6, 6), textcoords="offset points")
    ax.set(xlim=(0, 1.02), ylim=(0, None))
    ax.grid(alpha=0.3)
    return ax


def loss_curve(runs: Any, *, log: bool | None = None, ax: Axes | None = None) -> Axes:
    """The loss against the step.

    `runs` is a `History` from `train`, a result of `minimize`, a sequence of losses, or a dict of
    any of these by name. By default the scale is logarithmic if the losses span a factor of 100.
    """
    named = dict(runs) if isinstance(runs, Mapping) else {"": runs}
    if not named:
        raise InputError("loss_curve needs at least one run")
    ax = axes(ax, "step", "loss")
    handles: list[Line2D] = []
    for name, run in named.items():
        if isinstance(run, Result):
            handles += ax.plot(run.path_steps, run.path_values, label=str(name))
        elif hasattr(run, "epoch_loss"):
            handles += _draw_history(ax, run, str(name))
        else:
            handles += ax.plot(*_averaged(_losses(run), _MOST_POINTS), label=str(name))
    if log is None:
        drawn = np.concatenate([np.asarray(line.get_ydata()) for line in handles])
        drawn = drawn[np.isfinite(drawn) & (drawn != 0)]
        log = bool(len(drawn)) and 0 < drawn.min() < drawn.max() / 100
    if log:
        ax.set_yscale("log", nonpositive="mask")
    if isinstance(runs, Mapping) or len(handles) > 1:
        legend(ax, handles, loc="upper right")
    ax.grid(alpha=0.3)
    return ax


def learning_rate_search(search: Any, *, ax: Axes | None = None) -> Axes:
    """The loss against the rate, from `downslope.learning_rate_search`, and the rate it chose."""
    if not hasattr(search, "suggestion"):
        raise InputTypeError(
            "pass the result of downslope.learning_rate_search(network, X, y, ...)"
        )
    losses = np.asarray(search.losses, dtype=np.float64)
    ax = axes(ax, "learning rate", "loss")
    ax.semilogx(search.rates, losses, ".-")
    label = f"suggested: {search.suggestion:.2g}"
    legend(ax, [ax.axvline(search.suggestion, color="C1", linestyle="--", label=label)])
    # The blow-up at high rates would otherwise flatten the part that matters.
    finite = losses[np.isfinite(losses)]
    if len(finite) and (fall := finite[0] - finite.min()) > 0:
        ax.set_ylim(finite.min() - 0.1 * fall, min(finite.max(), finite[0] + fall) + 0.1 * fall)
    ax.grid(alpha=0.3)
    return ax


def loss_and_accuracy(
    network: "Network",
    X: ArrayLike,
    y: ArrayLike,
    index: int | None = None,
    *,
    loss: Any = None,
    span: float = 2.0,
    ax: Axes | None = None,
) -> Axes:
    """A classifier's loss, a smooth curve, beside its accuracy, a staircase, as one weight moves.

    `index` counts into `network.parameters`; by default it is the one with the steepest gradient.
    The weight moves by `span` each way, in a copy of the network. Few rows show the stairs best.
    The default `loss` is the cross-entropy that suits the network's outputs.
    """
    span, moved = number(span, "span", above=0), network.copy()
    if loss is None and moved.output == "softmax":
        loss = cross_entropy
    elif loss is None and moved.output == "sigmoid":
        loss = binary_cross_entropy
    elif loss is None:
        single = moved.n_outputs == 1
        loss = sigmoid_cross_entropy if single else softmax_cross_entropy
    _, gradient = moved.value_and_grad(X, y, loss=loss)
    index = int(np.abs(gradient).argmax()) if index is None else whole_number(index, "index", 0)
    if index >= len(gradient):
        raise InputError(f"index must be below {len(gradient)}, the number of parameters")
    labels = _classes(real_array(y, "y"))
    present = float(moved.parameters[index])
    weights = np.linspace(present - span, present + span, 301)
    losses, accuracies = [], []
    for weight in weights:
        moved.parameters[index] = weight
        losses.append(moved.value_and_grad(X, y, loss=loss)[0])
        outputs = moved(X)
        threshold = 0.5 if moved.output == "sigmoid" else 0.0
        predicted = outputs.argmax(axis=1) if outputs.shape[1] > 1 else outputs[:, 0] > threshold
        accuracies.append(np.mean(predicted == labels))

    ax = axes(ax, f"parameter {index}", "loss")
    handles = ax.plot(weights, losses, color="C0", label="loss")
    right = ax.twinx()
    right.set_ylabel("accuracy")
    handles += right.step(weights, accuracies, where="mid", color="C1", label="accuracy")
    handles.append(ax.axvline(present, color="0.6", linestyle=":", label="present value"))
    # Above the frame, since Matplotlib cannot steer a legend clear of lines on two Axes.
    legend(ax, handles, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False)
    return ax


def _classes(targets: Array) -> Array:
    return targets.argmax(axis=1) if targets.ndim > 1 and targets.shape[1] > 1 else targets.ravel()


def _losses(run: object) -> Array:
    losses = real_array(run, "the losses")
    if losses.ndim != 1:
        raise InputError("pass one loss for each step; for several runs, pass a dict of them")
    return losses


def _averaged(losses: Array, count: int) -> tuple[Array, Array]:
    """Steps and losses, averaged in runs so that at most `count` points are left."""
    starts = np.arange(0, len(losses), -(-len(losses) // count) or 1)
    widths = np.diff(starts, append=len(losses))
    with np.errstate(all="ignore"):
        return starts + (widths - 1) / 2, np.add.reduceat(losses, starts, dtype=float) / widths


def _draw_history(ax: Axes, history: Any, name: str) -> list[Line2D]:
    """Faint mini-batch losses, a firm line through their means, and the validation loss."""
    losses, prefix = np.asarray(history.loss), f"{name}: " if name else ""
    (faint,) = ax.plot(*_averaged(losses, _MOST_POINTS), alpha=0.25, linewidth=0.8)
    color = faint.get_color()
    handles = ax.plot(*_averaged(losses, 60), color=color, label=f"{prefix}training")
    if len(validation := history.validation_loss):
        ends = np.minimum(np.arange(1, len(validation) + 1) * history.steps_per_epoch, len(losses))
        style: dict[str, Any] = {"color": color} if name else {}
        marker = "." if len(validation) <= 50 else ""
        handles += ax.plot(ends, validation, f"{marker}--", label=f"{prefix}validation", **style)
    return handles
