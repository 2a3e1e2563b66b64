"""One pass over the training rows: shuffling, the calls to the engine, and the record of steps."""

import functools
import math
import threading
from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple

import numpy as np

from downslope._checks import Array, InputError
from downslope.descent.curves import blow_up_limit
from downslope.descent.rules import Optimizer
from downslope.network.network import Network, Seed, generator
from downslope.network.stepper import Stepper
from downslope.network.training.datasets import Shards
from downslope.network.training.history import History, KeptWeights, TrainingState

_OPENING_STEPS = 10  # whose mean loss judges the weights that an epoch began with
_NO_LIMIT = float(np.finfo(float).max)
_RANDOM_KEYS = 2**30  # leaves room to add the step's number within 32 bits


class EpochResult(NamedTuple):
    ending: Literal["complete", "diverged", "cancelled"]
    loss: float  # the mean over the rows, if it is complete
    opening_loss: float


class EpochRunner:
    """Takes the steps of a run. The network is not changed until `commit`."""

    def __init__(
        self,
        stepper: Stepper[Network],
        shards: Shards,
        optimizer: Optimizer,
        *,
        epochs: int,
        shuffle: bool,
        mean_weight: float | None,
        random_state: Seed,
        progress: Callable[[float], None] | None,
        cancel: threading.Event | None,
    ) -> None:
        self.stepper, self.shards, self.optimizer = stepper, shards, optimizer
        self._shuffle, self._mean_weight, self._random_state = shuffle, mean_weight, random_state
        self._progress, self._cancel = progress, cancel
        self.steps_per_epoch = sum(-(-size // stepper.batch_size) for size in shards.sizes)
        self.total_steps = epochs * self.steps_per_epoch
        self.limit: float | None = None  # a loss above it is a blow-up
        self._step = self._earlier_updates = 0
        self._shard = -1
        self._use(0)

    @functools.cached_property
    def _rng(self) -> np.random.Generator:
        """Made on first use, since `restore` may bring another, and seeding one is slow."""
        return generator(self._random_state)

    def state(self, kept: KeptWeights) -> TrainingState:
        return TrainingState(
            rule=self.optimizer.rule,
            rule_state=self.stepper.rule_state,
            updates=self._earlier_updates + self._step,
            generator=dict(self._rng.bit_generator.state),
            kept=kept,
        )

    def restore(self, state: TrainingState, steps_done: int = 0) -> None:
        """Go on from `state`, with so many steps of this run's schedule behind it."""
        shape = self.stepper.network.parameters.shape
        if state.rule != self.optimizer.rule or any(
            array.shape != shape for array in state.rule_state.values()
        ):
            raise InputError("this state comes from another kind of optimiser or another network")
        self.stepper.rule_state = state.rule_state
        self._step, self._earlier_updates = steps_done, state.updates - steps_done
        kinds = {kind.__name__: kind for kind in np.random.BitGenerator.__subclasses__()}
        kind = kinds[state.generator["bit_generator"]]
        # A resumed run moves the caller's generator on, as it would have if it had never stopped.
        if not (steps_done and isinstance(self._rng.bit_generator, kind)):
            self._rng = np.random.Generator(kind(0))
        self._rng.bit_generator.state = state.generator

    def run(self, history: History) -> EpochResult:
        """One epoch, from the network's weights as they are now."""
        stepper, size = self.stepper, self.stepper.batch_size
        stepper.load()
        first_step, total = self._step, 0.0

        def result(ending: Literal["complete", "diverged", "cancelled"]) -> EpochResult:
            opening = history.loss[first_step : min(self._step, first_step + _OPENING_STEPS)]
            opening_loss = math.fsum(opening.tolist()) / len(opening) if len(opening) else math.inf
            return EpochResult(ending, float(total) / sum(self.shards.sizes), opening_loss)

        for order in self._orders():
            key = int(self._rng.integers(_RANDOM_KEYS)) if stepper.is_random else 0
            start = self._step
            while (done := (self._step - start) * size) < len(order):
                if self._cancel is not None and self._cancel.is_set():
                    return result("cancelled")
                if not self._take_steps(order[done:], key, history):
                    return result("diverged")
                if self._progress:
                    self._progress(self._step / self.total_steps)
            losses = history.loss[start : self._step]
            missing = done - len(order)  # rows of the last batch
            total += losses.sum() * size - losses[-1] * missing
        return result("complete")

    def commit(self) -> bool:
        """Give the network the weights in hand, unless they have overflowed."""
        values = self.stepper.unload()
        if values is not None:
            self.stepper.network.values = values
        return values is not None

    def _take_steps(self, order: Array, key: int, history: History) -> bool:
        """One call to the engine, short enough for Ctrl-C to be answered. False on a blow-up."""
        size = self.stepper.batch_size
        steps = min(self.stepper.steps_in_a_call, -(-len(order) // size))
        numbers, losses = np.arange(self._step, self._step + steps), np.empty(steps)
        table = self.optimizer.coefficients(numbers, self.total_steps, self._earlier_updates)
        done, blew_up = self.stepper.run(
            order[: steps * size], table, losses, self.limit or _NO_LIMIT, key + self._step
        )
        if self.limit is None:  # The very first loss sets it, so this call is checked afterwards.
            self.limit = blow_up_limit(losses[0])
            if (over := losses[:done] > self.limit).any():
                done, blew_up = int(over.argmax()), True
        history.record(losses[: done + blew_up], table[: done + blew_up, 0])
        self._step += done
        return not blew_up

    def _orders(self) -> Iterator[Array]:
        """The rows of each shard in turn, in the order of this epoch."""
        count = len(self.shards.sizes)
        for shard in self._rng.permutation(count) if self._shuffle and count > 1 else range(count):
            self._use(int(shard))
            order = self.stepper.rows.indices()
            yield self._rng.permutation(order) if self._shuffle else order

    def _use(self, shard: int) -> None:
        if shard == self._shard:
            return
        X, y, weights = self.shards.load(shard)
        rows = self.stepper.network.rows(X)
        if rows.used != self.shards.sizes[shard]:
            raise InputError(f"shard {shard} has {rows.used} rows, not {self.shards.sizes[shard]}")
        targets = self.stepper.objective.targets(rows, y, weights)
        if self._mean_weight is not None:
            given = np.ones(len(rows.numbers)) if weights is None else np.asarray(weights, float)
            targets = targets._replace(weights=given / self._mean_weight)
        self.stepper.use(rows, targets)
        self._shard, self.in_hand = shard, (rows, y, weights)
