"""The programs that a list of layers becomes: one to train, and others to predict."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from downslope.descent.rules.optimizer import StepFormula
from downslope.engine.buffers import BLOCK_POSITIONS, Buffer, Shape, Tensor
from downslope.engine.graph import Graph
from downslope.engine.kernels.copies import write_out
from downslope.engine.kernels.reading import read_rows
from downslope.engine.kernels.scoring import Scoring, record_loss, score
from downslope.engine.layer import Backward, Node, run_layers, walk
from downslope.engine.program import Program

# Work is counted in multiplications of the forward pass.
_WORK_IN_AN_ELEMENT = 4  # of a layer's output, beyond any product
_UPDATE_IN_ROWS = 6  # updating a weight costs about as much as this many more rows
_MATRIX_STEP_PRODUCTS = 5  # Muon's fifteen, against the three that a step makes of each weight
_WORK_FOR_A_THREAD = 100_000  # in a step; less does not repay the barriers
_POSITIONS_FOR_A_THREAD = 16  # beyond the second, which gains by sharing the update alone
_MIRRORED_ROWS = range(16, 2 * BLOCK_POSITIONS + 1)  # With fewer, the doubled update costs most.
_MOST_CHUNKS = 16
_WORK_FOR_A_SUM = 200  # A chunk's own copy of a filter's gradient must cost little beside its work.
_MIRRORED_BYTES = 400 << 10  # With the rule's state, this fills a core's second-level cache.
# Catching up on missed steps costs several steps, and a sweep over few weights next to nothing.
_IDLE_RATIO, _IDLE_WEIGHTS = 8, 1 << 17


@dataclass(frozen=True, eq=False)
class Architecture:
    """A network without its values, and how its rows come."""

    input_shape: Shape
    nodes: tuple[Node, ...]
    dtype: np.dtype[Any]
    stored: np.dtype[Any]  # of the dense columns
    has_features: bool
    sparse_width: int

    @functools.cached_property
    def is_random(self) -> bool:
        return any(node.layer.is_random for node in walk(self.nodes))

    @property
    def dense_inputs(self) -> int:
        return math.prod(self.input_shape) - self.sparse_width

    def read(self, graph: Graph) -> Tensor:
        return read_rows(graph, self.input_shape, self.stored, self.has_features, self.sparse_width)

    @functools.cached_property
    def units(self) -> int:
        """The elements in all layers' outputs, and in the dense inputs, for one row."""
        return self.dense_inputs + sum(
            math.prod(node.output_shape) - passed for node, passed in self._passing_sparse
        )

    @functools.cached_property
    def _passing_sparse(self) -> list[tuple[Node, int]]:
        """Each node, and how many of its outputs are still sparse."""
        found, width = [], self.sparse_width
        for node in walk(self.nodes):
            passes = node.layer.takes_sparse(width) and "weights" not in dict(node.slots)
            width = width if passes else 0
            found.append((node, width))
        return found

    @functools.cached_property
    def sparse_units(self) -> int:
        """The weights of each sparse input; 0 if the inputs are made dense first."""
        first = next((node for node, passed in self._passing_sparse if not passed), None)
        takes_them = first and self.sparse_width and first.layer.takes_sparse(self.sparse_width)
        return first.output_shape[-1] if first and takes_them else 0

    @functools.cached_property
    def row_work(self) -> int:
        return self.weights_and_work(0)[1]

    def weights_and_work(self, entries_in_a_row: float) -> tuple[int, int]:
        """The weights that a row uses, and the work of its forward pass."""
        weights = sum(node.parameter_count for node in walk(self.nodes))
        work = sum(node.parameter_count * _positions(node) for node in walk(self.nodes))
        idle = (self.sparse_width - entries_in_a_row) * self.sparse_units
        elementwise = _WORK_IN_AN_ELEMENT * self.units
        return max(1, int(weights - idle)), int(max(0, work - idle)) + elementwise


def _positions(node: Node) -> int:
    return math.prod(node.output_shape[:-1])


class TrainingSetup(NamedTuple):
    """What a training program depends on, besides the architecture."""

    batch_size: int
    formula: StepFormula
    scoring: Scoring | None  # or else Python fills in the losses and gradients
    is_numerical: bool  # whether it does so for every layer with parameters
    is_learning: bool  # or just measuring a gradient, with nothing random
    entries_in_a_row: int  # sparse ones, roughly


class TrainingProgram(NamedTuple):
    program: Program
    step_work: int
    most_threads: int
    skips_idle_inputs: bool
    # For Python, which runs after `pause` phases:
    pause: int
    logits: Buffer
    row_losses: Buffer
    gradients: list[Tensor]  # in the logits or, if numerical, each parameterised layer's output


def _exposed(buffer: Buffer) -> Buffer:
    buffer.allocation.is_exposed = True
    return buffer


def _step_work(architecture: Architecture, training: TrainingSetup) -> int:
    weights, row_work = architecture.weights_and_work(training.entries_in_a_row)
    work = training.batch_size * row_work + _UPDATE_IN_ROWS * weights
    for node in walk(architecture.nodes):
        for _, slot in node.slots:
            if slot.is_hidden and training.formula.takes_as_matrix(slot.shape):
                side = min(slot.shape[-1], slot.size // slot.shape[-1])
                work += _MATRIX_STEP_PRODUCTS * side * min(slot.size, weights)
    return work


def _has_idle_inputs(architecture: Architecture, training: TrainingSetup) -> bool:
    width, used = architecture.sparse_width, training.batch_size * training.entries_in_a_row
    is_wide = width > _IDLE_RATIO * used and width * architecture.sparse_units > _IDLE_WEIGHTS
    return is_wide and not training.is_numerical


def _training_graph(architecture: Architecture, training: TrainingSetup, useful: int) -> Graph:
    """Choose the chunks, which must not depend on the threads, since they order the sums.

    Moving data between cores can cost more than anything but the products. So if all weights fit
    in a core's cache, two threads keep a copy each, and exchange only the gradients of their halves
    of the batch. Any other number of threads then sums the halves apart too, to get the same bits.
    """
    nodes, formula = list(walk(architecture.nodes)), training.formula
    shared = sum(node.parameter_count for node in nodes if _positions(node) > 1)
    may_mirror = (
        useful > 1
        and sum(node.parameter_count for node in nodes) * architecture.dtype.itemsize
        < _MIRRORED_BYTES
        and training.batch_size in _MIRRORED_ROWS
        and not (
            shared or architecture.sparse_width or formula.matrix_step or training.is_numerical
        )
    )
    affordable = _step_work(architecture, training) // (_WORK_FOR_A_SUM * shared + 1)
    chunks = 2 if may_mirror else min(_MOST_CHUNKS, useful, max(2, affordable))
    return Graph(
        architecture.dtype,
        training.batch_size,
        formula,
        is_random=training.is_learning,
        chunks=1 << chunks.bit_length() - 1,
        may_mirror=may_mirror,
        skips_idle_inputs=training.is_learning and _has_idle_inputs(architecture, training),
    )


@functools.lru_cache(64)
def training_program(architecture: Architecture, training: TrainingSetup) -> TrainingProgram:
    work = _step_work(architecture, training)
    positions = max(map(_positions, walk(architecture.nodes))) * training.batch_size
    by_work = work * architecture.dtype.itemsize // (4 * _WORK_FOR_A_THREAD)
    by_rows = min(positions // _POSITIONS_FOR_A_THREAD, training.batch_size)
    useful = max(1, min(by_work, max(2, by_rows)))
    graph = _training_graph(architecture, training, useful)
    from_python: list[tuple[Tensor, Backward]] = []

    def fill_in_later(y: Tensor, backward: Backward) -> None:
        gradient = graph.like(y)
        from_python.append((replace(gradient, data=_exposed(gradient.data)), backward))

    def detach(node: Node, y: Tensor, backward: Backward) -> Tensor:
        if node.parameter_count:
            fill_in_later(y, backward)
        return replace(y, needs_gradient=False)

    graph.watch = detach if training.is_numerical else None
    logits, backward = run_layers(graph, architecture.nodes, architecture.read(graph), flat=True)
    row_losses, pause = _exposed(graph.per_row((1, 1))), len(graph.phases)
    if training.scoring:
        backward(score(graph, training.scoring, logits, row_losses))
    else:
        _exposed(logits.data)
        if not training.is_numerical:
            fill_in_later(logits, backward)
        graph.barrier()
        for gradient, its_backward in from_python:
            its_backward(gradient)
    graph.barrier()
    record_loss(graph, row_losses, training.scoring.divisor if training.scoring else 1.0)
    for add_update in graph.updates:  # The list may grow meanwhile.
        add_update()
    program = Program(graph)
    threads = min(useful, graph.chunks) if program.follows_chunks else useful
    gradients = [gradient for gradient, _ in from_python]
    pause += program.first_phase
    return TrainingProgram(
        program, work, threads, graph.skips_idle_inputs, pause, logits.data, row_losses, gradients
    )


@functools.lru_cache(64)
def predicting_program(
    architecture: Architecture, batch_size: int, is_packed: bool, every_layer: bool
) -> Program:
    """Writes the given array "0" or, for `every_layer`, "0", "1" and so on."""
    graph = Graph(architecture.dtype, batch_size, is_packed=is_packed)
    names = {id(node): str(index) for index, node in enumerate(architecture.nodes)}

    def write(node: Node, y: Tensor, backward: Backward) -> Tensor:
        if id(node) in names:
            write_out(graph, run_layers(graph, (), y, flat=True)[0], names[id(node)])
        return y

    graph.watch = write if every_layer else None
    logits, _ = run_layers(graph, architecture.nodes, architecture.read(graph), flat=True)
    if not every_layer:
        write_out(graph, logits, "0")
    return Program(graph)


class ProbingProgram(NamedTuple):
    """A forward pass that can start again after any layer with parameters."""

    program: Program
    outputs: Sequence[Tensor]  # of those layers; each ends a phase
    carried: Sequence[Sequence[Buffer]]  # for each, all that the later phases read from before
    logits: Buffer


@functools.lru_cache(16)
def probing_program(architecture: Architecture, batch_size: int) -> ProbingProgram:
    graph, outputs = Graph(architecture.dtype, batch_size), []

    def pause(node: Node, y: Tensor, backward: Backward) -> Tensor:
        if node.parameter_count:
            outputs.append(replace(y, data=_exposed(y.data)))
            graph.barrier()
        return y

    graph.watch = pause
    logits, _ = run_layers(graph, architecture.nodes, architecture.read(graph), flat=True)
    used = [
        {b.allocation: b for call in phase.calls for b in call.buffers if b.per_row}
        for phase in graph.phases
    ]
    used[-1][logits.data.allocation] = _exposed(logits.data)
    carried = [
        [
            _exposed(buffer.by_row)
            for memory, buffer in {k: v for phase in used[:end] for k, v in phase.items()}.items()
            if any(memory in phase for phase in used[end:])
        ]
        for end in range(1, len(used))
    ]
    return ProbingProgram(Program(graph), outputs, carried, logits.data)
