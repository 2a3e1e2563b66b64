"""The buffers of one training run, and the calls that drive the kernels over them."""

import functools
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from downslope._checks import Array
from downslope._compiled.policy import address, unchecked
from downslope._compiled.threads import thread_count, with_helpers
from downslope.network.engine import layout, steps, teamwork
from downslope.network.engine.activations import MASK_STARTS, activation_kernel
from downslope.network.engine.layout import Architecture, Model
from downslope.network.engine.pace import pace_of
from downslope.network.engine.passes import backward_kernel, forward_kernel
from downslope.network.engine.reading import Source
from downslope.network.engine.scoring import Scorer, score_kernel
from downslope.network.engine.steps import BACKWARD, FORWARD, LOSS, Job, Kernels
from downslope.network.engine.tiles import product_kernel
from downslope.network.engine.updates import (
    BLOCK_ROWS,
    DEPTH,
    GRADIENT,
    RULES,
    UPDATE,
    Updater,
    dense_update_kernel,
    rule_kernel,
    sparse_update_kernel,
)

COMPILED_STEP = (FORWARD | LOSS | BACKWARD, GRADIENT | UPDATE)
# In these, Python fills in the row losses and the last layer's deltas, or those of every layer.
PYTHON_LOSS_STEP = (FORWARD, BACKWARD, GRADIENT | UPDATE)
PYTHON_DELTAS_STEP = (FORWARD, GRADIENT | UPDATE)

# Work is counted in multiplications of the forward pass.
_WORK_FOR_A_THREAD = 100_000
_ROWS_FOR_A_THREAD = 16
_MIRRORED_BYTES = 400 << 10
_WORK_FOR_A_TEAM = 4e6  # in a call; less does not repay waking the helpers
_UPDATE_IN_ROWS = 6  # updating a weight costs about as much as this many more rows


@functools.lru_cache(16)
def _masks(rate: float, width: int, dtype: np.dtype[Any]) -> Array:
    """A repeating sequence of zeros and 1 / (1 − rate), whose mean is exactly 1."""
    kept = np.random.default_rng(0).permutation(MASK_STARTS) >= int(rate * MASK_STARTS)
    return np.resize(kept / kept.mean(), MASK_STARTS + width + layout.line_of(dtype)).astype(dtype)


class Session:
    """Working copies of a network's weights, with everything a step needs allocated once."""

    def __init__(
        self,
        architecture: Architecture,
        batch_size: int,
        rule: str,
        phases: tuple[int, ...],
        *,
        entries_in_a_row: float = 0,
        dropout: float = 0.0,
        threads: int | None = 1,
    ) -> None:
        sizes, activation, dtype, sparse_rows = architecture
        self.dtype, self.batch_size, self.phases = dtype, batch_size, np.array(phases)
        self.layers, weights, signals = layout.lay_out(architecture, batch_size, True)
        used = weights + (entries_in_a_row - sparse_rows) * sizes[1]
        self._step_work = int((batch_size + _UPDATE_IN_ROWS) * (used + 200))
        useful = min(
            self._step_work * dtype.itemsize // (4 * _WORK_FOR_A_THREAD),
            batch_size // _ROWS_FOR_A_THREAD,
        )
        self._threads = min(useful, thread_count(threads)) if useful > 1 else 1
        self.pace = pace_of((architecture, rule, phases), self._step_work, self._threads)

        # If the weights fit in a core's cache, two threads do better to keep a copy each, and
        # exchange only the gradients of their halves of the batch. Any other number of threads
        # then sums the halves apart too, to get the same bits.
        halved = useful > 1 and weights * dtype.itemsize < _MIRRORED_BYTES
        halved = halved and batch_size <= 2 * DEPTH and not sparse_rows
        halved = halved and phases in (COMPILED_STEP, PYTHON_LOSS_STEP)
        self._room = weights + layout.spare(dtype)
        self._mirrored = halved and self._threads == 2
        size, moments = self._room * (1 + self._mirrored), len(RULES[rule].state_names)

        keeps = "slopes" if any(phase & BACKWARD for phase in phases) else "inputs"
        self.model = Model(
            self.layers,
            layout.zeros(size, dtype),
            address(product_kernel(dtype)),
            address(activation_kernel(activation, dtype, keeps)),
        )
        self.signals = layout.zeros(signals, dtype)
        self.row_losses = np.zeros((1, batch_size), dtype)
        self.masks = _masks(dropout, max(sizes[1:]), dtype) if dropout else np.empty(0, dtype)

        # Moving every sparse input in every step, as for dense ones, could cost far more than the
        # non-zeros do. Only then do inputs that a batch does not use stand still.
        resting = sparse_rows > max(8 * batch_size * entries_in_a_row, 2**17 / sizes[1])
        keeps_gradients = sparse_rows or self._mirrored or GRADIENT | UPDATE not in phases
        self.updater = Updater(
            layout.zeros(moments * size, dtype)[: moments * size].reshape(moments, size),
            layout.zeros(size if keeps_gradients else 0, dtype),
            np.zeros(sparse_rows if resting else 0, np.uint8),
            address(rule_kernel(rule, dtype)),
            halved,
        )
        self.kernels = Kernels(
            address(forward_kernel(dtype)),
            address(score_kernel(dtype)) if phases[0] & LOSS else 0,
            address(backward_kernel(dtype)),
            address(dense_update_kernel(dtype)),
            address(sparse_update_kernel(dtype)) if sparse_rows else 0,
        )
        line = layout.line_of(dtype)
        tallest = max([BLOCK_ROWS + line, *(size + line for size in sizes[2:])])
        self._scratch_size = tallest * layout.panel_width(dtype)
        self._scratch = layout.zeros(self._threads * self._scratch_size, dtype)

    def pack(self, flat: Array, packed: Array) -> bool:
        """Copy values in the order of `Network.parameters` in; say whether all were finite."""
        flat = np.require(flat, self.dtype, ["C", "W"])
        return bool(layout.repack_kernel(self.dtype)(self.layers, packed, flat, True) == 0)

    def unpack(self, packed: Array, flat: Array) -> bool:
        """Copy values out, in the order of `Network.parameters`; say whether all are finite."""
        return bool(layout.repack_kernel(self.dtype)(self.layers, packed, flat, False) == 0)

    def matrix(self, layer: int, kind: str) -> Array:
        """A view of a layer's "outputs" or "deltas", one row for each in the batch."""
        place = self.layers[layer]
        start, stride = int(place[kind]), int(place["output_stride"])
        rows = self.signals[start : start + self.batch_size * stride].reshape(-1, stride)
        return rows[:, : place["fan_out"]]

    def run(
        self,
        source: Source,
        scorer: Scorer,
        order: Array,
        coefficients: Array,
        losses: Array,
        limit: float,
        first_key: int = 0,
        between: Callable[[Array], None] | None = None,
    ) -> tuple[int, int]:
        """Take up to one step for each row of `coefficients`, on the rows `order`.

        `between` gets each batch after its forward pass. Returns the number of steps finished,
        which may be fewer than asked for, and a reason to halt or 0.
        """
        worthwhile = len(coefficients) * self._step_work >= _WORK_FOR_A_TEAM
        shares = self._threads if self.pace.team and worthwhile else 1
        counters = teamwork.new_counters(shares)
        mirror = self._room if self._mirrored and shares == 2 else 0
        for packed in (self.model.weights, *self.updater.moments) if mirror else ():
            packed[mirror : 2 * mirror] = packed[:mirror]
        job = Job(
            *(
                self.model,
                source,
                scorer,
                self.updater,
                self.kernels,
                self.signals,
            ),
            self._scratch[: shares * self._scratch_size],
            *(self.masks, self.row_losses, self.phases, order, coefficients, losses, counters),
            *(limit, self.batch_size, first_key, shares, mirror, 30_000 + self._step_work // 200),
        )
        loop, do_share = (
            unchecked(steps.loop_kernel(self.dtype)),
            address(steps.share_kernel(self.dtype)),
        )
        length, started = len(self.phases), time.perf_counter()

        def advance(until: int) -> bool:
            while loop(job, do_share, 0, until) < until and not counters[teamwork.HALT]:
                pass
            return not counters[teamwork.HALT]

        def lead() -> None:
            if between is None:
                loop(job, do_share, 0, len(coefficients) * length)
                return
            for step in range(len(coefficients)):
                if not advance(step * length + 1):
                    return
                between(order[step * self.batch_size : (step + 1) * self.batch_size])
                dismissed = counters[teamwork.RELEASED] == teamwork.DISMISSED
                if dismissed or time.perf_counter() - started > 0.1:
                    break
            advance((step + 1) * length)

        def work(member: int) -> None:
            try:
                if member:
                    loop(job, do_share, member, len(coefficients) * length)
                else:
                    lead()
            except BaseException:
                counters[teamwork.HALT] = steps.BLEW_UP  # Nobody may wait for this thread now.
                raise
            finally:
                if not member:
                    counters[teamwork.RELEASED] = teamwork.DISMISSED

        if shares == 1:
            lead()
        else:
            with_helpers(work, shares)
        done = int(counters[teamwork.FINISHED]) // (shares * length)
        self.pace.report(shares > 1, done, time.perf_counter() - started)
        return done, int(counters[teamwork.HALT])
