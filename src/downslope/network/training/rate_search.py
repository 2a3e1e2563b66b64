"""Find a learning rate by short trials, on request or to advise a run that went wrong."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from downslope._checks import Array, InputError, whole_number
from downslope.descent.curves import Finding
from downslope.descent.rules import SGD, Optimizer
from downslope.network.network import Network, Seed, generator
from downslope.network.objective import DEFAULT_LOSS
from downslope.network.stepper import AnyLoss, Stepper
from downslope.network.training.epochs import EpochRunner

_RATES = np.logspace(-9, 3, 37)  # three to a decade, for inputs of any likely size
_STEPS = 30  # enough for a rate that is too high to show it
_JUDGED_ROWS = 1024
_NEAR_TIE = 0.02  # of the best fall. The lower rate wins: a network killed by a huge one scores too
_WORK_IN_A_MOMENT = 5e10  # rows × parameters: a few seconds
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
    loss: AnyLoss = DEFAULT_LOSS,
    optimizer: Optimizer | None = None,
    batch_size: int = 100,
    random_state: Seed = 0,
) -> RateSearch:
    """Try each rate for a few steps on a copy of `network`, which is left as it is.

    Every trial takes the same batches and is judged on the same rows, so the curve has no
    mini-batch noise. `optimizer` gives the rule, plain SGD by default; its own rate is ignored.
    """
    rows, optimizer = network.rows(X), optimizer or SGD(1.0)
    batch_size = min(whole_number(batch_size, "batch_size"), rows.used)
    stepper = Stepper(network.copy(), rows, loss, batch_size, optimizer)
    stepper.use(rows, stepper.objective.targets(rows, y, None))
    search = _search(stepper, optimizer, generator(random_state))
    if search is None:
        raise InputError(
            "no learning rate lowers the loss; standardise the data, and check the loss"
        )
    return search


def _search(
    stepper: Stepper[Network], optimizer: Optimizer, rng: np.random.Generator
) -> RateSearch | None:
    """Run the trials on the stepper's network, which they spoil. None if no rate helps."""
    trial, rows, batch_size = stepper.network, stepper.rows, stepper.batch_size
    start_values, shuffled = trial.values.copy(), rng.permutation(rows.indices())
    order = np.resize(shuffled, _STEPS * batch_size)
    judged = rows._replace(subset=shuffled[-_JUDGED_ROWS:])

    def loss_after(rate: float) -> float:
        at_rate = replace(optimizer, learning_rate=rate)  # type: ignore[type-var]
        table = at_rate.coefficients(np.arange(_STEPS), _STEPS, 0)
        trial.values = start_values
        stepper.load()
        stepper.reset_rule_state()
        step, blew_up = 0, False
        while step < _STEPS and not blew_up:
            rest = order[step * batch_size :]
            done, blew_up = stepper.run(rest, table[step:], np.empty(_STEPS), math.inf, step)
            step += done
        if blew_up or (values := stepper.unload()) is None:
            return math.inf
        trial.values = values
        reached = trial.mean_loss(judged, stepper.objective, stepper.targets, None)
        return math.inf if math.isnan(reached) else reached

    start = trial.mean_loss(judged, stepper.objective, stepper.targets, None)
    losses: list[float] = []
    for rate in _RATES.tolist():
        losses.append(loss_after(rate))
        if len(losses) >= 3 and min(losses[-3:]) > start + abs(start):
            break
    # A rate is only as good as the worst of itself and its neighbours: no lucky point can win.
    guarded = np.lib.stride_tricks.sliding_window_view(np.pad(losses, 1, "edge"), 3).max(axis=1)
    if not guarded.min() < start:
        return None
    best = int(np.argmax(guarded <= guarded.min() + _NEAR_TIE * (start - guarded.min())))
    suggestion = float(f"{_RATES[best] / _SAFETY:.2g}")
    return RateSearch(_RATES[: len(losses)].copy(), np.array(losses), suggestion)


def rate_adviser(
    runner: EpochRunner, start: Array, loss: AnyLoss, rate: float
) -> Callable[[list[Finding]], list[Finding]] | None:
    """A function that puts the search's rate into the findings of a run from `start` at `rate`.

    A curve shows which way the rate is off, but not how far. None if the search would cost more
    than the run did, and more than a moment.
    """
    (rows, y, weights), optimizer = runner.in_hand, runner.optimizer
    network, batch_size = runner.stepper.network, runner.stepper.batch_size
    steps = _STEPS * len(_RATES)
    if steps > runner.total_steps and steps * batch_size * len(start) > _WORK_IN_A_MOMENT:
        return None

    def advise(findings: list[Finding]) -> list[Finding]:
        trial = network.copy()
        trial.values = start
        try:
            stepper = Stepper(trial, rows, loss, batch_size, optimizer)
            stepper.use(rows, stepper.objective.targets(rows, y, weights))
            search = _search(stepper, optimizer, generator(0))
        except ValueError:  # The caller has since put other values into X.
            search = None
        return [_advised(finding, rate, search) for finding in findings]

    return advise


def _advised(finding: Finding, rate: float, search: RateSearch | None) -> Finding:
    if search is None or finding.suggested_learning_rate is None:
        return finding
    too_low = finding.suggested_learning_rate > rate
    if search.suggestion > _SAFETY * rate if too_low else search.suggestion < rate:
        return Finding.about_rate(finding.kind, finding.observation, rate, search.suggestion)
    if not too_low:  # The rate failed later than a short trial can see.
        return finding
    advice = "A higher learning rate does no better in short trials: train for longer."
    return Finding(finding.kind, f"{finding.observation} {advice}")


def find_learning_rate(
    network: Network,
    X: object,
    y: ArrayLike,
    *,
    loss: AnyLoss = DEFAULT_LOSS,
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
