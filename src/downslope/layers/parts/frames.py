"""Images within a margin of zeros, and tables of where things lie in a block of them."""

from dataclasses import replace

import numpy as np

from downslope.engine.buffers import Buffer, Tensor
from downslope.engine.graph import Graph
from downslope.engine.kernels.copies import Spacing, copy, spacing_of
from downslope.engine.kernels.elementwise import clear

Margins = tuple[int, int]  # before and after


def offsets(graph: Graph, *counts_and_steps: tuple[int, int]) -> Buffer:
    """The table of i · step + j · step + …, with the last index running fastest."""
    terms = np.ix_(*(np.arange(count) * step for count, step in counts_and_steps))
    return graph.constant(np.asarray(sum(terms), np.int32).ravel())


class Frame:
    """For tensors like `x`, which operations take `block_rows` at a time."""

    def __init__(
        self, graph: Graph, x: Tensor, down: Margins, across: Margins, block_rows: int
    ) -> None:
        self._graph, self._x, self._block_rows = graph, x, block_rows
        self._has_margins, step = any(down + across), x.position_step
        line_step = (x.shape[1] + sum(across)) * step
        self.spacing = Spacing(down[0] * line_step + across[0] * step, line_step, step)
        self._size = graph.padded((x.shape[0] + sum(down)) * line_step)
        if not self._has_margins:
            self._size = x.data.allocation.size

    def corners(self, stops: tuple[int, int], strides: tuple[int, int]) -> Buffer:
        """Where a window starts at each of its stops, in each image of a block."""
        return offsets(
            self._graph,
            (min(self._block_rows, self._graph.batch_size), self._size),
            (stops[0], strides[0] * self.spacing.line_step),
            (stops[1], strides[1] * self.spacing.position_step),
        )

    def _new(self, *, reusable: bool) -> Buffer:
        memory = self._graph.per_row((1, self._size), reusable=reusable)
        return replace(memory, block_rows=self._block_rows)

    def around(self, image: Tensor) -> Buffer:
        """The framed image."""
        if not self._has_margins:
            return image.data
        framed = self._new(reusable=False)
        copy(self._graph, image, (image.data, spacing_of(image)), (framed, self.spacing))
        return framed

    def blank(self, *, zeros: bool) -> Buffer:
        """Room for a framed image."""
        framed = self._new(reusable=True)
        if zeros:
            self._graph.add(clear, framed)
        return framed

    def cropped(self, framed: Buffer) -> Tensor:
        """The image without its margins, and with zeros past its channels."""
        image = self._graph.like(self._x)
        copy(self._graph, image, (framed, self.spacing), (image.data, spacing_of(image)))
        return image
