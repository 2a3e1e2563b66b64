"""The compiled loop that takes a program through its steps, on one thread or several."""

import functools
from typing import Any, NamedTuple

from downslope._checks import Array
from downslope._compiled.deferred import numba, types
from downslope._compiled.policy import Function, kernel, part, unchecked
from downslope._compiled.prefetch import start_of
from downslope.engine import teamwork
from downslope.engine.graph import Sweep, When
from downslope.engine.operations import Span, call_operation
from downslope.engine.teamwork import DISMISSED, FINISHED, HALT, RELEASED

BAD_INPUT, BLEW_UP = 1, 2  # reasons to halt
_ONCE, _BY_CHUNKS = int(Sweep.ONCE), int(Sweep.BY_CHUNKS)


class Job(NamedTuple):
    """A stretch of steps of one program."""

    words: Array
    call_starts: Array
    runs: Array
    phase_starts: Array
    tables: Array  # for each share: where the spaces start, and the given arrays
    counters: Array
    rows: int  # in all the steps
    batch_size: int
    chunks: int
    shares: int
    follows_chunks: bool  # whether shares must be whole chunks
    skipped: int  # the `When` of the runs to leave out
    first_key: int
    key_step: int
    patience: int  # spins after which another thread is taken to have lost its core


def skipped_runs(mirrored: bool) -> int:
    return int(When.NOT_MIRRORED if mirrored else When.MIRRORED)


@part
def _do_share(job: Job, phase: int, share: int) -> int:
    """Do one share of one phase, and return a reason to halt or 0."""
    step, index = divmod(phase, len(job.phase_starts) - 1)
    start, key = step * job.batch_size, (job.first_key + step) * job.key_step
    rows, shares = min(job.batch_size, job.rows - start), job.shares
    chunks = min(job.chunks, rows)
    low, high = chunks * share // shares, chunks * (share + 1) // shares
    top, bottom = rows * low // chunks, rows * high // chunks
    if not job.follows_chunks and shares != chunks:
        top, bottom = rows * share // shares, rows * (share + 1) // shares
    words, table = start_of(job.words), start_of(job.tables) + share * job.tables.strides[0]
    for position in range(job.phase_starts[index], job.phase_starts[index + 1]):
        run = job.runs[position]
        if run.when == job.skipped:
            continue
        for chunk in range(low, high if run.sweep == _BY_CHUNKS else low + 1):
            first, end = top, bottom
            if run.sweep == _BY_CHUNKS:
                first, end = rows * chunk // chunks, rows * (chunk + 1) // chunks
            is_due = run.sweep == _ONCE or first < end
            while is_due:
                stop = end if run.sweep == _ONCE else min(first + run.block_rows, end)
                span = Span(step, start, rows, first, stop, chunk, chunks, share, shares, key)
                for call in range(run.first_call, run.end_call):
                    at = job.call_starts[call]
                    reason: int = call_operation(job.words[at], words + 8 * (at + 1), table, span)
                    if reason:
                        return reason
                first, is_due = stop, stop < end
    return 0


def _run_phases(job: Job, member: int, until: int) -> int:
    """Work on the job until `until` phases are finished, and return how many are.

    Member 0 leads. If it waits past its patience, the cores are busy with other work: it dismisses
    the helpers, and returns at the end of the step.
    """
    counters, shares, length = job.counters, job.shares, len(job.phase_starts) - 1
    if member == 0 and teamwork.read(counters, (RELEASED,)) != DISMISSED:
        teamwork.write(counters, (RELEASED, until))
    phase, spins, idle = 0, 0, 0
    while phase < until and not teamwork.read(counters, (HALT,)):
        current = teamwork.read(counters, (FINISHED,)) // shares
        if current != phase:
            phase, spins, idle = current, 0, 0
            continue
        released = teamwork.read(counters, (RELEASED,))
        if member and (released == DISMISSED or idle > job.patience):
            break
        if idle > job.patience and released != DISMISSED:
            teamwork.write(counters, (RELEASED, DISMISSED))
            until = min(until, (phase // length + 1) * length)
        if member == 0 or phase < released:
            share = teamwork.claim(counters, phase, member, shares, spins)
            if share >= 0:
                reason = _do_share(job, phase, share)
                if reason:
                    teamwork.write(counters, (HALT, reason))
                else:
                    teamwork.add(counters, (FINISHED, 1))
                continue
            spins += 1
        idle += 1
        teamwork.pause()
    return phase


@functools.cache
def _loop(job_type: Any) -> Function:
    return unchecked(kernel(_run_phases, types.int64(job_type, types.int64, types.int64), "jobs"))


def loop_for(job: Job) -> Function:
    """`_run_phases`, compiled for the types in this job. Finding those out takes a while."""
    return _loop(numba.typeof(job))
