"""Find a learning rate by short trials."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from downslope._checks import Array, whole_number
from downslope.descent.rules import SGD, Optimizer
from downslope.losses import softmax_cross_entropy
from downslope.network.network import Network, Seed, generator
from downslope.network.stepper import AnyLoss, Stepper

_RATES = np.logspace(-9, 3, 37)
_STEPS = 30
_JUDGED_ROWS = 1024
_SAFETY = 2  # A short trial flatters a rate that a long run could not bear.


class RateSearch(NamedTuple):
    """The loss that a short trial reached at each rate, and the rate to use."""

    rates: Array
    losses: Array
    suggestion: float


def learning_rate_search(
    network: Network,
    X: object,
    y: ArrayLike,
    *,
    loss: AnyLoss = softmax_cross_entropy,
    optimizer: Optimizer | None = None,
    batch_size: int = 100,
    random_state: Seed = 0,
) -> RateSearch:
    """Try each rate for a few steps on a copy of `network`, which is left as it is.

    Every trial takes the same batches and is judged on the same rows, so the curve has no
    mini-batch noise. `optimizer` gives the rule, plain SGD by default; its own rate is ignored.
    """
    trial, rng = network.copy(), generator(random_state)
    rows, optimizer = trial.rows(X), optimizer or SGD(1.0)
    batch_size = min(whole_number(batch_size, "batch_size"), rows.used)
    stepper = Stepper(trial, rows, loss, batch_size, optimizer.rule)
    targets = stepper.objective.targets(rows, y, None)
    stepper.use(rows, targets)
    shuffled = rng.permutation(rows.indices())
    order, judged = (
        np.resize(shuffled, _STEPS * batch_size),
        rows._replace(subset=shuffled[-_JUDGED_ROWS:]),
    )

    def loss_after(rate: float) -> float:
        table = replace(optimizer, learning_rate=rate).coefficients(np.arange(_STEPS), _STEPS)  # type: ignore[type-var]
        trial.parameters = network.parameters
        stepper.load()
        stepper.session.updater.moments[:] = 0
        step, blew_up = 0, False
        while step < _STEPS and not blew_up:
            done, blew_up = stepper.run(order[step * batch_size :], table[step:], np.empty(_STEPS))
            step += done
        if blew_up or (parameters := stepper.unload()) is None:
            return np.inf
        trial.parameters = parameters
        return float(
            np.nan_to_num(
                trial.mean_loss(judged, stepper.objective, targets, None), nan=np.inf, posinf=np.inf
            )
        )

    start = trial.mean_loss(judged, stepper.objective, targets, None)
    losses: list[float] = []
    for rate in _RATES.tolist():
        losses.append(loss_after(rate))
        if len(losses) >= 3 and min(losses[-3:]) > start + abs(start):
            break
    # A rate is only as good as the worst of itself and its neighbours: no lucky point can win.
    guarded = np.lib.stride_tricks.sliding_window_view(np.pad(losses, 1, "edge"), 3).max(axis=1)
    if not guarded.min() < start:
        raise ValueError(
            "no learning rate lowers the loss; standardise the data, and check the loss"
        )
    # Near-ties go to the lower rate: a network that a huge rate has killed can score well too.
    best = int(np.argmax(guarded <= guarded.min() + 0.02 * (start - guarded.min())))
    return RateSearch(
        _RATES[: len(losses)].copy(), np.array(losses), float(f"{_RATES[best] / _SAFETY:.2g}")
    )


def find_learning_rate(
    network: Network,
    X: object,
    y: ArrayLike,
    *,
    loss: AnyLoss = softmax_cross_entropy,
    optimizer: Optimizer | None = None,
    batch_size: int = 100,
    random_state: Seed = 0,
) -> float:
    """The rate that `learning_rate_search` suggests. The network's weights are left alone."""
    return learning_rate_search(
        network,
        X,
        y,
        loss=loss,
        optimizer=optimizer,
        batch_size=batch_size,
        random_state=random_state,
    ).suggestion
