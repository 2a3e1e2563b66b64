"""Random shifts and flips of images."""

from collections.abc import Mapping
from dataclasses import dataclass

from downslope._checks import Array, InputError
from downslope.engine.buffers import Shape, Tensor
from downslope.engine.graph import Graph
from downslope.engine.kernels.elementwise import set_to_zero
from downslope.engine.layer import Backward, Layer, Node
from downslope.engine.operations import Operation, Span, random_bits
from downslope.layers.parts.window import Sides, axes, checked_sides, pair


@Operation
def _move(
    span: Span,
    stream: int,
    reach: tuple[int, int],
    may_flip: int,
    shape: tuple[int, int, int],
    step: int,
    is_backward: int,
    x: Array,
    y: Array,
) -> None:
    """Fill y from x or, backwards, add y to the places in x that it came from."""
    height, width, channels = shape
    set_to_zero(x if is_backward else y)
    for row in range(len(x)):
        first = 3 * (span.first + row)
        down = random_bits(span, stream, first) % (2 * reach[0] + 1) - reach[0]
        across = random_bits(span, stream, first + 1) % (2 * reach[1] + 1) - reach[1]
        flips = may_flip and random_bits(span, stream, first + 2) & 1
        for i in range(height):
            line = min(max(i + down, 0), height - 1) * width
            for j in range(width):
                column = min(max((width - 1 - j if flips else j) + across, 0), width - 1)
                source, target = (line + column) * step, (i * width + j) * step
                for channel in range(channels):
                    if is_backward:
                        x[row, source + channel] += y[row, target + channel]
                    else:
                        y[row, target + channel] = x[row, source + channel]


@dataclass(frozen=True)
class Augment(Layer):
    """In training, moves each image by up to `shift` pixels each way, repeating its edge.

    With `flip`, it also mirrors half of them from left to right.
    """

    shift: Sides = 0
    flip: bool = False

    takes = "either"

    def __post_init__(self) -> None:
        self.settle(shift=checked_sides(self.shift, "shift", 0), flip=bool(self.flip))

    @property
    def is_random(self) -> bool:
        return self.flip or any(pair(self.shift))

    def output_shape(self, shape: Shape, inner_shape: Shape) -> Shape:
        window = axes(shape, 1, 1, 0)
        if any(s >= axis.length for s, axis in zip(pair(self.shift), window, strict=True)):
            raise InputError("it could shift the whole image out of view")
        return shape

    def predict(self, x: Array, arrays: Mapping[str, Array], inner: Array) -> Array:
        return x

    def forward(self, graph: Graph, node: Node, x: Tensor) -> tuple[Tensor, Backward]:
        if not (graph.is_random and self.is_random):
            return x, lambda dy: dy
        stream, y = graph.new_random_stream(), graph.like(x)
        moves = stream, pair(self.shift), int(self.flip), x.shape, x.position_step
        graph.add(_move, *moves, 0, x.data.by_row, y.data.by_row)

        def backward(dy: Tensor) -> Tensor:
            dx = graph.like(x)
            graph.add(_move, *moves, 1, dx.data.by_row, dy.data.by_row)
            return dx

        return y, backward
