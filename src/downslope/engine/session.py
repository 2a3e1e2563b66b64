"""The memory of one run of a program, and the calls that drive the threads over it."""

import itertools
import operator
import time
from collections.abc import Callable, Mapping
from typing import ClassVar

import numpy as np

from downslope._checks import Array
from downslope._compiled.alignment import address_of, aligned_zeros
from downslope._compiled.policy import Function
from downslope._compiled.threads import with_helpers
from downslope.engine import driver, teamwork
from downslope.engine.buffers import Buffer, Space
from downslope.engine.driver import Job
from downslope.engine.parameters import repack_kernel
from downslope.engine.program import Program

_BYTES = np.dtype(np.uint8)
_LONGEST_CALL = 0.1  # seconds with Python in the loop, so that progress is reported


class Session:
    """Everything that a step needs, allocated once."""

    _loop: ClassVar[Function | None] = None

    def __init__(self, program: Program, shares: int = 1) -> None:
        self.program, self.shares = program, shares
        self._may_mirror = program.may_mirror and shares == 2
        sizes, mirrors = program.sizes, 1 + self._may_mirror
        copies = 1, shares, mirrors, mirrors  # of each space but the program's own constants
        *starts, end = itertools.accumulate(map(operator.mul, sizes, copies), initial=0)
        self._memory = aligned_zeros(end, _BYTES)
        all_weights = self._memory[starts[Space.WEIGHTS] :].view(program.dtype).reshape(mirrors, -1)
        self.weights, self._mirror = all_weights[0], all_weights[-1]
        self._tables = np.zeros((shares, len(Space) + len(program.slots)), np.int64)
        base = address_of(self._memory)
        for share, table in enumerate(self._tables):
            own = (
                base + at + share % n * size
                for at, n, size in zip(starts, copies, sizes, strict=False)
            )
            table[: len(Space)] = *own, address_of(program.constants)
        self._own_table, self._given = memoryview(self._tables[0]), dict[str, Array]()
        self._job: Job | None = None

    def give(self, arrays: Mapping[str, Array]) -> None:
        """Have the program use arrays in place. Their dtypes must be those that it declared."""
        slots, table = self.program.slots, self._own_table
        for name, array in arrays.items():
            if name in slots:
                table[len(Space) + slots[name]] = id(array)
        self._given.update(arrays)

    def borrow_weights(self, weights: Array) -> None:
        """Read these in place of the session's own."""
        self._own_table[Space.WEIGHTS], self._given["borrowed"] = address_of(weights), weights

    def forget(self) -> None:
        """Let go of all that was given or borrowed, which must come again before the next run."""
        self._given.clear()

    def view(self, buffer: Buffer) -> Array:
        """An exposed buffer, for all rows of the batch."""
        memory = buffer.allocation
        assert memory.is_exposed
        whole = buffer.for_batch(self.program.batch_size) if buffer.per_row else buffer
        strides = [stride * memory.dtype.itemsize for stride in whole.strides]
        start = memory.start + whole.offset * memory.dtype.itemsize
        return np.ndarray(whole.shape, memory.dtype, self._memory, start, strides)

    def pack(self, flat: Array, level: int = 0) -> bool:
        """Copy in a network's values, or part `level` of the rule's state; are all finite?"""
        flat = np.require(flat, self.program.dtype, ["C", "W"])
        return self._repack(flat, level, True)

    def unpack(self, flat: Array, level: int = 0) -> bool:
        """The reverse of `pack`."""
        return self._repack(flat, level, False)

    def _repack(self, flat: Array, level: int, inwards: bool) -> bool:
        repack = repack_kernel(self.program.dtype)
        return bool(repack(self.program.packing, self.weights, flat, level, inwards))

    def run(
        self,
        rows: int,
        *,
        shares: int = 1,
        key: int = 0,
        patience: int = 1 << 62,
        phase_starts: Array | None = None,
        pause: tuple[int, Callable[[int], None]] | None = None,
    ) -> tuple[int, int]:
        """Take the steps that cover `rows` rows of the given order, or some of them.

        A `pause` is a number of phases, and what to call with each step's number after those.
        Returns the number of steps finished, and a reason to halt or 0.
        """
        program, job = self.program, self._job
        phase_starts = program.phase_starts if phase_starts is None else phase_starts
        if not (
            job
            and (job.rows, job.shares, job.first_key, job.patience) == (rows, shares, key, patience)
            and job.phase_starts is phase_starts
        ):
            mirrored = self._may_mirror and shares == 2
            job = self._job = Job(
                words=program.words,
                call_starts=program.call_starts,
                runs=program.runs,
                phase_starts=phase_starts,
                tables=self._tables,
                counters=teamwork.new_counters(shares),
                rows=rows,
                batch_size=program.batch_size,
                chunks=program.chunks,
                shares=shares,
                follows_chunks=program.follows_chunks or mirrored,
                skipped=driver.skipped_runs(mirrored),
                first_key=key,
                key_step=program.random_streams + 1,
                patience=patience,
            )
        counters = job.counters
        counters.fill(0)
        if shares > 1:
            self._tables[1:, len(Space) :] = self._tables[0, len(Space) :]
            if self._may_mirror:
                self._mirror[:] = self.weights
        loop = Session._loop = Session._loop or driver.loop_for(job)
        length, steps = len(job.phase_starts) - 1, -(-rows // program.batch_size)
        if shares == 1 and pause is None:
            finished = loop(job, 0, steps * length)
            return finished // length, int(counters[teamwork.HALT])

        def work(member: int) -> None:
            try:
                if member or pause is None:
                    loop(job, member, steps * length)
                else:
                    _lead_with_pauses(loop, job, steps, *pause)
            except BaseException:
                counters[teamwork.HALT] = driver.BLEW_UP  # Nobody may wait for this thread now.
                raise
            finally:
                if not member:
                    counters[teamwork.RELEASED] = teamwork.DISMISSED

        if shares == 1:
            work(0)
        else:
            with_helpers(work, shares)
        return int(counters[teamwork.FINISHED]) // (shares * length), int(counters[teamwork.HALT])


def _lead_with_pauses(
    loop: Function, job: Job, steps: int, phases: int, in_python: Callable[[int], None]
) -> None:
    counters, length, started = job.counters, len(job.phase_starts) - 1, time.perf_counter()

    def advance(until: int) -> bool:
        while loop(job, 0, until) < until and not counters[teamwork.HALT]:
            pass
        return not counters[teamwork.HALT]

    for step in range(steps):
        if not advance(step * length + phases):
            return
        in_python(step)
        dismissed = counters[teamwork.RELEASED] == teamwork.DISMISSED
        if dismissed or time.perf_counter() - started > _LONGEST_CALL:
            break
    advance((step + 1) * length)
