"""The mini-batch loop. A step is a few phases, and a phase is a set of stages."""

import functools
from typing import Any, NamedTuple

import numpy as np
from numba import types

from downslope._checks import Array
from downslope._compiled.policy import array_type, call, kernel, part
from downslope._compiled.prefetch import prefetch, start_of
from downslope._compiled.vectors import add_wide, filled, lanes_of, load_first, sum_lanes
from downslope.network.engine import teamwork
from downslope.network.engine.layout import Model, model_type
from downslope.network.engine.reading import Source, source_type
from downslope.network.engine.scoring import Scorer, scorer_type
from downslope.network.engine.teamwork import DISMISSED, FINISHED, HALT, RELEASED
from downslope.network.engine.updates import GRADIENT, UPDATE, Updater, updater_type

FORWARD, LOSS, BACKWARD = 1, 2, 4  # on rows; GRADIENT and UPDATE are on weights
BAD_INPUT, BLEW_UP = 1, 2  # reasons to halt
_ROWS_AT_ONCE = 256


class Kernels(NamedTuple):
    forward: int
    score: int
    backward: int
    update_dense: int
    update_sparse: int


class Job(NamedTuple):
    """A stretch of steps, with all that they read and write."""

    model: Model
    source: Source
    scorer: Scorer
    updater: Updater
    kernels: Kernels
    signals: Array
    scratch: Array  # an equal part for each share
    masks: Array
    row_losses: Array
    phases: Array  # the stages in each phase of a step
    order: Array  # the rows of these steps
    coefficients: Array  # of the rule, for each step
    losses: Array  # receives each step's loss
    counters: Array
    limit: float  # a loss above this halts the run before the update
    batch_size: int
    first_key: int  # of the dropout masks
    shares: int
    mirror: int  # if not 0, each of two shares has its own weights and moments, this far apart
    patience: int  # spins after which another thread is taken to have lost its core


def _job_type(dtype: np.dtype[Any]) -> Any:
    flat, whole, matrix = array_type(dtype), array_type(np.int64), array_type(dtype, 2)
    parts = model_type(dtype), source_type(dtype), scorer_type(dtype), updater_type(dtype)
    kernels = types.NamedUniTuple(types.int64, len(Kernels._fields), Kernels)
    table = types.Array(types.float64, 2, "C")
    arrays = flat, flat, flat, matrix, whole, whole, table, array_type(np.float64), whole
    return types.NamedTuple([*parts, kernels, *arrays, types.float64, *[types.int64] * 5], Job)


@part
def _prefetch_starts(array: Array, rows: Array) -> None:
    for row in rows[: len(rows) if array.size else 0]:
        prefetch(start_of(array) + row * array.strides[0])


@functools.cache
def share_kernel(dtype: np.dtype[Any]) -> Any:
    """Does one share of one phase, and returns a reason to halt or 0."""

    def do_share(job: Job, phase: int, share: int) -> float:
        step, stages = phase // len(job.phases), job.phases[phase % len(job.phases)]
        batch = job.order[step * job.batch_size : (step + 1) * job.batch_size]
        following = job.order[(step + 1) * job.batch_size : (step + 2) * job.batch_size]
        model, updater, kernels, signals = job.model, job.updater, job.kernels, job.signals
        room = len(job.scratch) // job.shares
        scratch, factors = job.scratch[share * room : (share + 1) * room], job.coefficients[step]
        top, bottom = len(batch) * share // job.shares, len(batch) * (share + 1) // job.shares
        next_rows, place, span = following[top:bottom], (share, job.shares), (0, len(batch))
        weight_stages = stages & (GRADIENT | UPDATE)

        if job.mirror:
            own = share * job.mirror
            model = Model(model.layers, model.weights[own:], model.multiply, model.activate)
            weight_stages = GRADIENT if stages & BACKWARD else stages & UPDATE
            gradients = updater.gradients[own if stages & BACKWARD else 0 :]
            moments = updater.moments[:, own:]
            updater = Updater(moments, gradients, updater.touched, updater.apply, True, job.mirror)
            place, span = (0, 1), (top, bottom)

        if stages & (GRADIENT | UPDATE):
            sums, row_losses = filled(job.losses, 0), job.row_losses
            for i in range(0, len(batch), lanes_of(signals)):
                sums = add_wide(sums, load_first(row_losses, (0, i), len(batch) - i, 0))
            loss = sum_lanes(sums) / (len(batch) * job.scorer.divisor)
            if share == 0:
                job.losses[step] = loss
            if not abs(loss) <= job.limit:
                return BLEW_UP

        for first in range(top, bottom, _ROWS_AT_ONCE):
            stop, key = min(first + _ROWS_AT_ONCE, bottom), job.first_key + step
            if stages & FORWARD:
                arguments = model, job.source, batch[first:stop], signals, first, job.masks, key
                if call(kernels.forward, arguments) != 0:
                    return BAD_INPUT
            if stages & LOSS:
                call(kernels.score, (job.scorer, batch, first, stop, job.row_losses.T))
            if stages & BACKWARD:
                call(kernels.backward, (model, signals, first, stop - first, scratch, batch[:0]))

        if weight_stages & GRADIENT:
            _prefetch_starts(job.source.numbers, next_rows)
            _prefetch_starts(job.scorer.targets, next_rows)
            _prefetch_starts(job.scorer.labels, next_rows)
        if weight_stages:
            given = (
                model,
                job.source,
                updater,
                batch,
                next_rows,
                signals,
                scratch,
                factors,
                place,
                span,
                weight_stages,
            )
            call(kernels.update_dense, given)
            if kernels.update_sparse:
                call(kernels.update_sparse, given)
        return 0

    return kernel(do_share, types.float64(_job_type(dtype), types.int64, types.int64), str(dtype))


@functools.cache
def loop_kernel(dtype: np.dtype[Any]) -> Any:
    """Works on the job until `until` phases are finished, and returns how many are.

    Member 0 leads. If it waits past its patience, the cores are busy with other work: it dismisses
    the helpers, and returns at the end of the step.
    """

    def run_phases(job: Job, do_share: int, member: int, until: int) -> int:
        counters, shares = job.counters, job.shares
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
                until = min(until, (phase // len(job.phases) + 1) * len(job.phases))
            if member == 0 or phase < released:
                share = teamwork.claim(counters, phase, member, shares, spins)
                if share >= 0:
                    reason = call(do_share, (job, phase, share))
                    if reason:
                        teamwork.write(counters, (HALT, int(reason)))
                    else:
                        teamwork.add(counters, (FINISHED, 1))
                    continue
                spins += 1
            idle += 1
            teamwork.pause()
        return phase

    whole = types.int64
    return kernel(run_phases, whole(_job_type(dtype), whole, whole, whole), str(dtype))
