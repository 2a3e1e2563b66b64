"""Turn a graph into tables that the driver can run, and give its buffers their places."""

import itertools
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from downslope._checks import Array
from downslope._compiled.alignment import aligned_zeros
from downslope._compiled.prefetch import CACHE_LINE
from downslope.engine.buffers import Allocation, Given, Space, rounded_up
from downslope.engine.graph import Call, Graph, Sweep, When
from downslope.engine.operations import address_for, leaves, words_of
from downslope.engine.parameters import packing_table


class CallRun(NamedTuple):
    """Neighbouring calls that take each block of rows in turn, while it is in the cache."""

    first_call: int
    end_call: int
    sweep: int
    block_rows: int
    when: int


class _Use(NamedTuple):
    phase: int
    run: int
    call: int


class Program:
    """It holds no address of data, so any number of sessions can run it at once."""

    def __init__(self, graph: Graph) -> None:
        self.dtype, self.batch_size, self.chunks = graph.dtype, graph.batch_size, graph.chunks
        self.may_mirror, self.random_streams = graph.may_mirror, graph.random_streams
        phases = [graph.before] * bool(graph.before.calls) + [*graph.phases, graph.closing]
        self.first_phase = len(phases) - len(graph.phases) - 1  # where `graph.phases` begin
        calls: list[Call] = []
        runs: list[CallRun] = []
        starts = [0]
        self.uses: dict[Allocation, list[_Use]] = defaultdict(list)
        for index, phase in enumerate(phases):
            for key, group in itertools.groupby(
                phase.opening + phase.calls, lambda call: (call.sweep, call.block_rows, call.when)
            ):
                first = len(calls)
                for call in group:
                    for buffer in call.buffers:
                        self.uses[buffer.allocation].append(_Use(index, len(runs), len(calls)))
                    calls.append(call)
                runs.append(CallRun(first, len(calls), *key))
            starts.append(len(runs))
        self.runs = np.array(runs, [(name, np.int64) for name in CallRun._fields])
        self.phase_starts, self.closing_starts = np.array(starts[:-1]), np.array(starts[-2:])
        self.follows_chunks = any(
            run.sweep == Sweep.BY_CHUNKS and run.when != When.MIRRORED for run in runs
        )
        self.sizes = [0] * len(Space)
        self._place([*self.uses, *(memory for memory, _ in graph.packing)], runs, graph.is_packed)
        self.packing = packing_table(graph)
        self.constants = aligned_zeros(self.sizes[Space.CONSTANTS], np.dtype(np.uint8))
        for memory, values in graph.constants.items():
            if memory in self.uses:
                self.constants[memory.start :][: values.nbytes] = values.reshape(-1).view(np.uint8)
        self._write(calls)

    def _place(
        self, allocations: Iterable[Allocation], runs: list[CallRun], is_packed: bool
    ) -> None:
        """Rows that live within one run need room for only a block. Dead buffers are reused."""
        placed: dict[tuple[Space, int], list[tuple[int, int]]] = defaultdict(list)
        for memory in dict.fromkeys(allocations):
            if memory.space == Space.WEIGHTS and not is_packed:
                continue
            rows, uses = 1, self.uses.get(memory, [])
            if memory.per_row:
                rows = self.batch_size
                if uses[0].run == uses[-1].run and not memory.is_exposed:
                    memory.space, memory.holds_all_rows = Space.PRIVATE, False
                    rows = min(rows, runs[uses[0].run].block_rows)
                elif not memory.is_exposed:
                    memory.space = Space.BATCH
            # A vector that starts in the last line may reach past its end.
            size = rounded_up(rows * memory.size * memory.dtype.itemsize, CACHE_LINE) + CACHE_LINE
            memory.start = self.sizes[memory.space]
            if memory.reusable and not memory.is_exposed:
                # Threads are in step only at barriers, so shared memory changes hands only there.
                times = [use.call if memory.space == Space.PRIVATE else use.phase for use in uses]
                others = placed[memory.space, size]
                if free := [other for other in others if other[0] < times[0]]:
                    memory.start = max(free)[1]
                    others.remove(max(free))
                others.append((times[-1], memory.start))
            self.sizes[memory.space] = max(self.sizes[memory.space], memory.start + size)

    def _write(self, calls: list[Call]) -> None:
        arguments = [list(leaves(call.arguments)) for call in calls]
        names = (leaf.name for leaf in itertools.chain(*arguments) if isinstance(leaf, Given))
        self.slots = {name: slot for slot, name in enumerate(dict.fromkeys(names))}
        words: list[int] = []
        self.call_starts: Array = np.empty(len(calls), np.int64)
        for index, call in enumerate(calls):
            self.call_starts[index] = len(words)
            words.append(address_for(call.operation, call.arguments))
            for leaf in arguments[index]:
                words += words_of(leaf, self.slots)
        self.words = np.array([*words, 0], np.int64)  # of each call: its address, then arguments
