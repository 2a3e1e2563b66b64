"""Mini-batch training."""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from downslope._checks import Array, number, require_finite, whole_number
from downslope.descent.curves import Finding, blow_up_limit, read_curve, read_validation
from downslope.descent.rules import Adam, Optimizer
from downslope.losses import softmax_cross_entropy
from downslope.network.findings import dead_units
from downslope.network.history import History, TrainingState
from downslope.network.network import Network, Seed, generator
from downslope.network.rows import row_major
from downslope.network.stepper import AnyLoss, Stepper, objective_for

_TESTED_ROWS, _ROWS_IF_SUSPECTED = 16, 1024
_OPENING_STEPS = 10  # whose mean loss judges the weights that an epoch began with


class Shards(NamedTuple):
    """Training rows that do not fit in memory at once, each shard a random sample of the whole."""

    sizes: Sequence[int]
    load: Callable[[int], tuple[object, ArrayLike | None, ArrayLike | None]]  # X, y and weights


def train(
    network: Network,
    X: object,
    y: ArrayLike | None = None,
    *,
    loss: AnyLoss = softmax_cross_entropy,
    optimizer: Optimizer | None = None,
    batch_size: int = 100,
    epochs: int = 10,
    gradient: str = "backprop",
    validation: tuple[Any, ...] | None = None,
    sample_weight: ArrayLike | None = None,
    dropout: float = 0.0,
    shuffle: bool = True,
    callback: Callable[[History], bool | None] | None = None,
    progress: Callable[[float], None] | None = None,
    state: TrainingState | None = None,
    resume: History | None = None,
    threads: int | None = None,
    random_state: Seed = None,
) -> History:
    """Train `network` in place, for every epoch asked for unless it diverges or is stopped.

    `y` holds class labels, or one row of targets for each row of `X`. `validation` is (X, y) or
    (X, y, sample_weight). `callback` gets the history after each epoch, and stops the run by
    returning True; `progress` gets the share of the run that is done, many times a second.
    `state=history.state` carries an earlier run's moments and shuffling into this one, and
    `resume=history` finishes a run that stopped at the end of an epoch. The default optimiser is
    `Adam()`.

    >>> X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    >>> network = Network([2, 8, 2], "tanh", random_state=0)
    >>> train(network, X, y, optimizer=Adam(0.1), epochs=100, random_state=0).status
    'finished'
    >>> network(X).argmax(axis=1).tolist()
    [0, 1, 1, 0]
    """
    if not isinstance(network, Network):
        raise TypeError(f"the first argument must be a Network, not {type(network).__name__}")
    optimizer = Adam() if optimizer is None else optimizer
    if not isinstance(optimizer, Optimizer):
        raise TypeError(
            f"optimizer must be downslope.SGD(...) or downslope.Adam(...), not {optimizer!r}"
        )
    batch_size, epochs = whole_number(batch_size, "batch_size"), whole_number(epochs, "epochs")
    dropout = number(dropout, "dropout", at_least=0, below=1)
    threads = None if threads is None else whole_number(threads, "threads")
    if isinstance(X, Shards):
        shards, rows = X, network.rows(X.load(0)[0])
    else:
        rows = row_major(network.rows(X))
        shards = Shards([rows.used], lambda _: (rows, y, sample_weight))
    batch_size = min(batch_size, max(shards.sizes))
    stepper = Stepper(network, rows, loss, batch_size, optimizer.rule, gradient, dropout, threads)
    run = _Run(stepper, shards, optimizer, epochs, shuffle, generator(random_state), progress)
    validate = None if validation is None else _validator(network, validation, loss, threads)
    if resume is not None:
        run.resume(resume)
    elif state is not None:
        run.restore(state)

    history = run.history
    try:
        while history.status == "running" and history.epochs < epochs:
            run.epoch()
            if history.status == "running" and validate:
                history.validation_loss.append(validate())
            if history.status == "running" and callback and callback(history):
                history.status = "stopped"
    except KeyboardInterrupt:
        history.status = "interrupted"
    run.conclude()
    return history


def _validator(
    network: Network, validation: tuple[Any, ...], loss: AnyLoss, threads: int | None
) -> Callable[[], float]:
    if not isinstance(validation, tuple | list) or len(validation) not in (2, 3):
        raise TypeError("validation must be a pair (X, y), or (X, y, sample_weight)")
    X, y, weights = (*validation, None)[:3]
    rows = network.rows(X, "the validation X")
    if network.features is None:
        require_finite(rows.numbers, "the validation X")
    objective = objective_for(loss, network, rows, network.dtype)
    targets = objective.targets(rows, y, weights, "the validation y")
    return lambda: network.mean_loss(rows, objective, targets, threads, "the validation X")


class _Run:
    """The epochs of one call to `train`. The network changes only when an epoch ends."""

    def __init__(
        self,
        stepper: Stepper,
        shards: Shards,
        optimizer: Optimizer,
        epochs: int,
        shuffle: bool,
        rng: np.random.Generator,
        progress: Callable[[float], None] | None,
    ) -> None:
        self.stepper, self.network, self.batch_size = (
            stepper,
            stepper.network,
            stepper.session.batch_size,
        )
        self.shards, self.optimizer, self.shuffle = shards, optimizer, shuffle
        self.rng, self.progress = rng, progress
        self.history = History(sum(-(-size // self.batch_size) for size in shards.sizes))
        self.history.state = self._capture
        self.step, self.total, self.earlier = 0, epochs * self.history.steps_per_epoch, 0
        self.limit: float | None = None
        self.best: tuple[float, int, Array] | None = None  # opening loss, epoch, parameters
        self.shard = -1
        self._use(0)

    def _use(self, shard: int) -> None:
        if shard != self.shard:
            X, y, weights = self.shards.load(shard)
            rows = self.network.rows(X)
            if rows.used != self.shards.sizes[shard]:
                raise ValueError(
                    f"shard {shard} has {rows.used} rows, not {self.shards.sizes[shard]}"
                )
            self.stepper.use(rows, self.stepper.objective.targets(rows, y, weights))
            self.shard = shard

    def _capture(self) -> TrainingState:
        session = self.stepper.session
        moments = np.empty(
            (len(session.updater.moments), len(self.network.parameters)), session.dtype
        )
        for packed, flat in zip(session.updater.moments, moments, strict=True):
            session.unpack(packed, flat)
        shuffling = dict(self.rng.bit_generator.state)
        return TrainingState(self.optimizer.rule, moments, self.earlier + self.step, shuffling)

    def restore(self, state: TrainingState) -> None:
        session = self.stepper.session
        expected = len(session.updater.moments), len(self.network.parameters)
        if state.rule != self.optimizer.rule or state.moments.shape != expected:
            raise ValueError("this state comes from another kind of optimiser or another network")
        for packed, flat in zip(session.updater.moments, state.moments, strict=True):
            session.pack(flat, packed)
        self.earlier = state.updates
        kinds = {kind.__name__: kind for kind in np.random.BitGenerator.__subclasses__()}
        self.rng = np.random.Generator(kinds[state.generator["bit_generator"]](0))
        self.rng.bit_generator.state = state.generator

    def resume(self, history: History) -> None:
        state, self.step = history.state, len(history.loss)
        if state is None or self.step != history.epochs * self.history.steps_per_epoch:
            raise ValueError(
                "resume needs the history of the same run, stopped at the end of an epoch; to"
                " train on from anywhere else, pass state=history.state"
            )
        self.restore(state)
        self.earlier -= self.step
        self.history.record(history.loss, history.learning_rate)
        self.history.epoch_loss = copy.copy(history.epoch_loss)
        self.history.validation_loss = copy.copy(history.validation_loss)

    def _orders(self) -> Iterator[Array]:
        """The rows of each shard in turn, in the order of this epoch."""
        count = len(self.shards.sizes)
        for shard in self.rng.permutation(count) if self.shuffle and count > 1 else range(count):
            self._use(int(shard))
            order = self.stepper.rows.indices()
            if self.shuffle:
                order = order.copy() if len(self.stepper.rows.subset) else order
                self.rng.shuffle(order)
            yield order

    def _calls(self, order: Array) -> Iterator[tuple[Array, int]]:
        """Step through `order`; yields each call's losses and the rows that they cover."""
        size = self.batch_size
        key = int(self.rng.integers(2**30)) if len(self.stepper.session.masks) else 0
        while len(order):
            # The very first loss sets the limit for all the others.
            steps = 1 if self.limit is None else self.stepper.session.pace.steps
            steps = min(steps, -(-len(order) // size))
            numbers = np.arange(self.step, self.step + steps)
            table, losses = (
                self.optimizer.coefficients(numbers, self.total, self.earlier),
                np.empty(steps),
            )
            limit = self.limit or np.finfo(float).max
            done, blew_up = self.stepper.run(
                order[: steps * size], table, losses, limit, key + self.step
            )
            self.history.record(losses[: done + blew_up], table[: done + blew_up, 0])
            self.limit = self.limit or blow_up_limit(self.history.loss[0])
            self.step += done
            if blew_up:
                self.history.status = "diverged"
                return
            yield losses[:done], min(done * size, len(order))
            order = order[done * size :]
            if self.progress:
                self.progress(self.step / self.total)

    def epoch(self) -> None:
        self.stepper.load()
        opening: list[float] = []
        total = 0.0
        try:
            for order in self._orders():
                for losses, rows in self._calls(order):
                    opening += losses[: _OPENING_STEPS - len(opening)].tolist()
                    missing = len(losses) * self.batch_size - rows  # from a short last batch
                    total += losses.sum() * self.batch_size - losses[-1] * missing
                if self.history.status == "diverged":
                    return
        except KeyboardInterrupt:
            self._commit()
            raise
        finally:
            self._remember(opening)
        self.history.epoch_loss.append(float(total) / sum(self.shards.sizes))
        if not self._commit():
            self.history.status = "diverged"

    def _remember(self, opening: list[float]) -> None:
        """Keep the weights that this epoch began with, if they are the best to fall back on."""
        score = math.fsum(opening) / len(opening) if opening else math.inf
        if self.best is None or score <= self.best[0]:
            self.best = score, self.history.epochs, self.network.parameters.copy()

    def _commit(self) -> bool:
        parameters = self.stepper.unload()
        if parameters is not None:
            self.network.parameters = parameters
        return parameters is not None

    def conclude(self) -> None:
        history = self.history
        rate = float(history.learning_rate.max(initial=0))
        noisy = history.steps_per_epoch > 1 or len(self.stepper.session.masks) > 0
        findings = read_curve(history.loss, rate=rate, noisy=noisy)
        blow_up = next((finding for finding in findings if finding.kind == "diverged"), None)
        if history.status == "diverged" or self._ended_badly(suspected=blow_up is not None):
            overflow = f"The last step blew the weights up. Try a learning rate of {rate / 10:.1g}."
            self._conclude_diverged(blow_up or Finding("diverged", overflow, rate / 10))
            return
        findings = [finding for finding in findings if finding is not blow_up]
        history.status = "finished" if history.status == "running" else history.status
        history.state = self._capture()
        history.findings = findings + read_validation(history.epoch_loss, history.validation_loss)
        history.findings += dead_units(self.network, self.stepper.rows, self.stepper.session)
        epochs = "1 epoch" if history.epochs == 1 else f"{history.epochs} epochs"
        outcome = f"{history.status.capitalize()} after {epochs}"
        if history.epoch_loss:
            outcome += f", at a training loss of {history.epoch_loss[-1]:.4g}"
        history.message = " ".join([f"{outcome}.", *map(str, history.findings)])

    def _ended_badly(self, suspected: bool) -> bool:
        """Test the final weights on fixed rows.

        No step's loss has seen the last update, and a noisy curve alone must not undo a run.
        """
        stepper, rows = self.stepper, self.stepper.rows
        if self.limit is None or self.best is None:
            return False
        count = _ROWS_IF_SUSPECTED if suspected else _TESTED_ROWS
        sample = rows._replace(subset=rows.indices(step=max(1, rows.used // count)))
        limit = self.limit
        if suspected:
            fallback = self.network.copy()
            fallback.parameters = self.best[2]
            limit = fallback.mean_loss(sample, stepper.objective, stepper.targets, 1)
        return not self.network.mean_loss(sample, stepper.objective, stepper.targets, 1) <= limit

    def _conclude_diverged(self, finding: Finding) -> None:
        history, epoch = self.history, self.history.epochs
        if self.best is not None:
            _, epoch, self.network.parameters = self.best
        kept = f"its weights from the end of epoch {epoch}" if epoch else "its starting weights"
        history.status, history.state, history.findings = "diverged", None, [finding]
        history.message = f"Training diverged. {finding} The network keeps {kept}."
