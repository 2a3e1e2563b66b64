"""Rows that are images, as pictures."""

import base64
import io
from pathlib import Path

import numpy as np

from downslope._checks import Array
from downslope.report.run import Run
from downslope.storage import replacing

_GRID = (4, 6)
_LARGEST_SIDE = 128


def channels_last(item: Array) -> Array:
    return np.moveaxis(item, 0, 2) if item.ndim == 3 and item.shape[2] != 3 else item


def _image(run: Run, position: int) -> Array:
    """One row with its values stretched from 0 to 1."""
    image = channels_last(run.X[position].reshape(run.image_shape).astype(np.float64))
    step = -(-max(image.shape) // _LARGEST_SIDE)
    stretched: Array = (image - image.min()) / (np.ptp(image) or 1)
    return stretched[::step, ::step]


def data_url(run: Run, position: int) -> str:
    from matplotlib.image import imsave

    # Arrays hold digits as ink, high on a ground of zeros; a picture's high values are light.
    png, colours = io.BytesIO(), "gray" if run.files else "gray_r"
    imsave(png, _image(run, position), cmap=colours, vmin=0, vmax=1, metadata={"Software": ""})
    return "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()


def write_overview(path: Path, run: Run) -> None:
    """The loss curve beside some classified images, of which the last few are the worst."""
    from matplotlib.figure import Figure

    from downslope.plot import loss_curve

    figure = Figure(figsize=(10, 4.2))
    left = figure.add_axes((0.08, 0.13, 0.4, 0.77))
    loss_curve(run.history, ax=left).set_title("Loss")
    worst = run.worst(_GRID[1] // 2)
    others = np.setdiff1d(np.arange(len(run.y)), worst)
    shown = [*others[: _GRID[0] * _GRID[1] - len(worst)], *worst]
    grid = figure.add_gridspec(*_GRID, left=0.53, right=0.98, top=0.84, bottom=0.04, hspace=0.5)
    figure.text(0.755, 0.92, "Predictions on held-out images", ha="center", size="large")
    for cell, position in enumerate(shown):
        guess, truth = run.labels[run.values[position].argmax()], run.labels[run.y[position]]
        ax = figure.add_subplot(grid[cell], xticks=[], yticks=[])
        ax.imshow(_image(run, position), cmap="gray_r")
        title, colour = (guess, "black") if guess == truth else (f"{guess}, not {truth}", "C3")
        ax.set_title(title, color=colour, size="medium", pad=3)
    with replacing(path) as partial:
        figure.savefig(partial, dpi=110, format=path.suffix[1:] or "png")
