"""`train`: its arguments, checked and handed to the trainer."""

import contextlib
import os
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from downslope._checks import InputError, InputTypeError, number, whole_number
from downslope.descent.rules import Adam, Optimizer
from downslope.network.network import Network, Seed
from downslope.network.objective import DEFAULT_LOSS
from downslope.network.rows import row_major
from downslope.network.stepper import AnyLoss, Stepper
from downslope.network.training.checkpoint import Checkpoint, CheckpointEntry, fingerprint
from downslope.network.training.datasets import Shards
from downslope.network.training.epochs import EpochRunner
from downslope.network.training.history import History, TrainingState
from downslope.network.training.metrics import Metrics
from downslope.network.training.trainer import Trainer
from downslope.network.training.validation import EpochScorer, Monitor

_COMPARED_STEPS = 1000  # at which a checkpoint's schedule must match, spread over the run
# A checkpoint compares every argument of `train` as it is, except these. The first have no bearing
# on the result, or none that can be known; the second are compared by their content or effect.
_FREE = {"threads", "checkpoint", "resume", "callback", "progress", "cancel"}
_PROBED = {"network", "random_state", "X", "y", "sample_weight", "validation", "loss"}


def train(
    network: Network,
    X: object,
    y: ArrayLike | None = None,
    *,
    loss: AnyLoss = DEFAULT_LOSS,
    optimizer: Optimizer | None = None,
    batch_size: int = 100,
    epochs: int = 10,
    gradient: str = "backprop",
    sample_weight: ArrayLike | None = None,
    mean_weight: float | None = None,
    shuffle: bool = True,
    dropout: float = 0.0,
    sparsity: float = 0.0,
    weight_averaging: float = 0.0,
    validation: tuple[Any, ...] | None = None,
    metrics: Metrics = (),
    monitor: Monitor = "loss",
    early_stopping: bool = False,
    patience: int | None = None,
    callback: Callable[[History], bool | None] | None = None,
    progress: Callable[[float], None] | None = None,
    cancel: threading.Event | None = None,
    state: TrainingState | None = None,
    resume: History | None = None,
    checkpoint: str | os.PathLike[str] | CheckpointEntry | None = None,
    threads: int | None = None,
    random_state: Seed = None,
) -> History:
    """Train `network` in place, for every epoch asked for unless it diverges or is stopped.

    `y` holds class labels, or one row of targets for each row of `X`. The default optimiser is
    `Adam()`. `sparsity` is a group lasso on the inputs, and `weight_averaging` the share of the
    epochs over which the weights are averaged.

    After each epoch the loss is taken on `validation`, which is (X, y) or (X, y, sample_weight),
    and `metrics` such as "accuracy" on both sets of rows. With `early_stopping` the network ends on
    the epoch that was best by `monitor`; `patience` also ends the run after so many with no gain.

    `callback` gets the history after each epoch, and stops the run by returning True. `progress`
    gets the share that is done, many times a second. Setting `cancel` acts like Ctrl-C.

    `state=history.state` carries an earlier run's moments and shuffling into this one.
    `resume=history` finishes a run that stopped at the end of an epoch, and `checkpoint=path` does
    that through a file. docs/training.md describes every argument.

    >>> X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    >>> network = Network([2, 8, 2], "tanh", random_state=0)
    >>> options = {"optimizer": Adam(0.1), "epochs": 100, "random_state": 0}
    >>> history = train(network, X, y, metrics="accuracy", **options)
    >>> history.status, history.metrics["accuracy"][-1]
    ('finished', 1.0)
    """
    arguments = dict(locals())
    if not isinstance(network, Network):
        raise InputTypeError(f"the first argument must be a Network, not {type(network).__name__}")
    optimizer = Adam() if optimizer is None else optimizer
    if not isinstance(optimizer, Optimizer):
        raise InputTypeError(
            f"optimizer must be one such as downslope.Adam(...), not {optimizer!r}"
        )
    batch_size, epochs = whole_number(batch_size, "batch_size"), whole_number(epochs, "epochs")
    dropout = number(dropout, "dropout", at_least=0, below=1)
    sparsity = number(sparsity, "sparsity", at_least=0)
    weight_averaging = number(weight_averaging, "weight_averaging", at_least=0, at_most=1)
    mean_weight = None if mean_weight is None else number(mean_weight, "mean_weight", above=0)
    patience = None if patience is None else whole_number(patience, "patience")
    threads = None if threads is None else whole_number(threads, "threads")
    early_stopping = bool(early_stopping or patience)
    if validation is None and (early_stopping or monitor != "loss"):
        raise InputError("early_stopping, patience and monitor need rows in validation=(X, y)")
    if sparsity and not network.weights:
        raise InputError("sparsity needs a network with a Dense or Conv layer")

    if isinstance(X, Shards):
        shards, rows = X, network.rows(X.load(0)[0])
    else:
        rows = row_major(network.rows(X))
        shards = Shards([rows.used], lambda _: (rows, y, sample_weight))
    batch_size = min(batch_size, max(shards.sizes))
    runner = EpochRunner(
        Stepper(
            network,
            rows,
            loss,
            batch_size,
            optimizer,
            gradient=gradient,
            dropout=dropout,
            threads=threads,
        ),
        shards,
        optimizer,
        epochs=epochs,
        shuffle=shuffle,
        mean_weight=mean_weight,
        random_state=random_state,
        progress=progress,
        cancel=cancel,
    )
    scorer = None
    if validation is not None or metrics:
        scorer = EpochScorer(
            network,
            loss,
            training=shards.load(0) if metrics or monitor == "accuracy" else None,
            validation=validation,
            metrics=metrics,
            monitor=monitor,
            threads=threads,
        )
    same_start: contextlib.AbstractContextManager[None] = contextlib.nullcontext()
    if not (checkpoint is None or isinstance(checkpoint, CheckpointEntry)):
        steps = np.linspace(0, runner.total_steps - 1, _COMPARED_STEPS).astype(np.int64)
        schedule = optimizer.coefficients(steps, runner.total_steps, 0)
        settings = {name: arguments[name] for name in sorted(arguments.keys() - _FREE - _PROBED)}
        settings |= {  # A function has no lasting text, so its results or its name stand for it.
            "optimizer": (optimizer.rule, vars(optimizer) | {"learning_rate": schedule}),
            "metrics": [*scorer.metrics] if scorer else [],
            "monitor": None if callable(monitor) else monitor,
        }
        held = scorer.validation.dataset if scorer and scorer.validation else None
        score = scorer.score if scorer and held else None
        checkpoint = CheckpointEntry(Checkpoint(checkpoint), "run")
        checkpoint.file.claim(fingerprint(settings, network, shards, held, loss, score))
        same_start = checkpoint.file.starting_from(network, random_state)

    trainer = Trainer(
        runner=runner,
        scorer=scorer,
        loss=loss,
        epochs=epochs,
        sparsity=sparsity,
        weight_averaging=weight_averaging,
        early_stopping=early_stopping,
        patience=patience,
        callback=callback,
        checkpoint=checkpoint,
    )
    with same_start:
        if resume is not None:
            trainer.resume(resume)
        elif state is not None:
            trainer.carry_on(state)
        return trainer.run()
