"""What the two pooling layers share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from downslope._checks import Array, InputError
from downslope.engine.buffers import Shape, Tensor
from downslope.engine.graph import Graph
from downslope.engine.layer import Layer
from downslope.layers.parts.window import Sides, Slide, axes, checked_sides, pair

MAX_TAPS = 100_000_000  # in one image; a table lists them


class Taps(NamedTuple):
    """Output line i pools the input lines `sources[starts[i] : starts[i + 1]]` of a block."""

    starts: Any
    sources: Any


class Coverage(NamedTuple):
    taps: Taps
    four_taps: bool  # in every window
    overlaps: bool
    leaves_gaps: bool


@dataclass(frozen=True)
class Pooling(Layer):
    """With no `size`, the window is the whole image, and the output is flat."""

    size: Sides | None = None
    stride: Sides | None = None
    padding: Sides = 0

    def __post_init__(self) -> None:
        self.settle(
            size=None if self.size is None else checked_sides(self.size, "size"),
            stride=None if self.stride is None else checked_sides(self.stride, "stride"),
            padding=checked_sides(self.padding, "padding", 0),
        )
        if any(p >= side for p, side in zip(pair(self.padding), pair(self.size or 1), strict=True)):
            raise InputError("padding must be less than the window's size")

    def window(self, shape: Shape) -> tuple[Slide, Slide]:
        size = self.size or (shape[0], shape[1 % len(shape)])
        return axes(shape, size, self.stride or size, self.padding)

    def output_shape(self, shape: Shape, inner_shape: Shape) -> Shape:
        down, across = self.window(shape)
        if down.stops * down.size * across.stops * across.size > MAX_TAPS:
            raise InputError(
                f"its windows would cover more than the limit of {MAX_TAPS:,} positions"
            )
        return (down.stops, across.stops, shape[-1]) if self.size else shape[-1:]

    def pooled(self, reduce: Callable[[Array, tuple[Slide, Slide]], Array], x: Array) -> Array:
        shape = x.shape[1:]
        return reduce(x, self.window(shape)).reshape(-1, *self.output_shape(shape, shape))

    def slide(self, graph: Graph, x: Tensor) -> tuple[Tensor, Coverage]:
        """A tensor for the output, and what its windows cover."""
        y, window = graph.tensor(self.output_shape(x.shape, x.shape)), self.window(x.shape)
        images = min(x.data.block_rows, y.data.block_rows, graph.batch_size)
        down, across = (
            np.arange(axis.stops)[:, None] * axis.stride + np.arange(axis.size) - axis.before
            for axis in window
        )
        down, across = down[:, None, :, None], across[None, :, None, :]
        inside = (down >= 0) & (down < x.shape[0]) & (across >= 0) & (across < x.shape[1])
        sources, counts = (down * x.shape[1] + across)[inside], inside.sum(axis=(2, 3)).ravel()
        starts = np.r_[0, np.tile(counts, images).cumsum()]
        in_block = (np.arange(images)[:, None] * x.positions + sources).astype(np.int32).ravel()
        uses = np.bincount(sources, minlength=x.positions)
        return y, Coverage(
            Taps(graph.constant(starts), graph.constant(in_block)),
            four_taps=bool((counts == 4).all()),
            overlaps=bool(uses.max() > 1),
            leaves_gaps=not uses.all(),
        )
