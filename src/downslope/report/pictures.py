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
_FOR, _AGAINST = (207, 92, 16), (33, 102, 192)  # the page's orange and blue


def _image(run: Run, position: int) -> Array:
    """One row with its values stretched from 0 to 1."""
    image = run.pixels(position).reshape(run.image_shape).astype(np.float64)
    step = -(-max(image.shape) // _LARGEST_SIDE)
    stretched: Array = (image - image.min()) / (np.ptp(image) or 1)
    return stretched[::step, ::step]


def data_url(run: Run, position: int) -> str:
    from matplotlib.image import imsave

    # Arrays hold digits as ink, high on a ground of zeros; a picture's high values are light.
    png, colours = io.BytesIO(), "gray" if run.files or run.model.backbone else "gray_r"
    imsave(png, _image(run, position), cmap=colours, vmin=0, vmax=1, metadata={"Software": ""})
    return _url(png.getvalue())


def _url(png: bytes) -> str:
    return "data:image/png;base64," + base64.b64encode(png).decode()


def explained_png(image: Array, contributions: Array) -> bytes:
    """The image in faint grey: orange where it raises the output, blue where it lowers it."""
    from PIL import Image

    grey = image.reshape(*contributions.shape, -1).mean(axis=2, dtype=np.float64)
    grey = 150 + 100 * (grey - grey.min()) / (np.ptp(grey) or 1)
    shares = (contributions / (np.quantile(abs(contributions), 0.99) or 1)).clip(-1, 1)[..., None]
    tints = np.where(shares > 0, _FOR, _AGAINST)
    tinted = (1 - abs(shares)) * grey[..., None] + abs(shares) * tints
    png = io.BytesIO()
    Image.fromarray(tinted.round().astype(np.uint8)).save(png, "PNG")
    return png.getvalue()


def explained_urls(run: Run, positions: Array) -> list[str | None]:
    """For each of these images, what spoke for the class that was predicted."""
    urls: list[str | None] = [None] * len(positions)
    if run.model.background and run.image_shape and run.card.labels:
        for index, position in enumerate(positions):
            why = run.explain(run.X[position : position + 1], int(run.card.predicted[position]))
            picture = why.values.reshape(*run.image_shape[:2], -1).sum(axis=2)
            urls[index] = _url(explained_png(run.pixels(position), picture))
    return urls


def write_overview(path: Path, run: Run) -> None:
    """The loss curve beside some classified images, of which the last few are the worst."""
    from matplotlib.figure import Figure

    from downslope.plot import loss_curve

    figure = Figure(figsize=(10, 4.2))
    left = figure.add_axes((0.08, 0.13, 0.4, 0.77))
    loss_curve(run.history, ax=left).set_title("Loss")
    card = run.card
    worst = card.worst(_GRID[1] // 2)
    others = np.setdiff1d(np.arange(len(card.y)), worst)
    shown = [*others[: _GRID[0] * _GRID[1] - len(worst)], *worst]
    grid = figure.add_gridspec(*_GRID, left=0.53, right=0.98, top=0.84, bottom=0.04, hspace=0.5)
    figure.text(0.755, 0.92, "Predictions on held-out images", ha="center", size="large")
    for cell, position in enumerate(shown):
        guess, truth = card.labels[card.predicted[position]], card.labels[card.y[position]]
        ax = figure.add_subplot(grid[cell], xticks=[], yticks=[])
        ax.imshow(_image(run, position), cmap="gray_r")
        title, colour = (guess, "black") if guess == truth else (f"{guess}, not {truth}", "C3")
        ax.set_title(title, color=colour, size="medium", pad=3)
    with replacing(path) as partial:
        figure.savefig(partial, dpi=110, format=path.suffix[1:] or "png")
