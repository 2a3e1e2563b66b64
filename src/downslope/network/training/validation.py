"""Score a network after each epoch: its validation loss, its metrics, and the one monitored."""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from downslope._checks import Array, InputTypeError, one_of, real_array, require_finite
from downslope.network.network import Network
from downslope.network.objective import LINKS, link_of
from downslope.network.stepper import AnyLoss, objective_for
from downslope.network.training.datasets import Dataset, spread_sample
from downslope.network.training.history import History
from downslope.network.training.metrics import Metric, Metrics, named_metrics

Monitor: TypeAlias = str | Callable[[Network], float]

_MEASURED_TRAINING_ROWS = 10_000  # enough for an accuracy to within half a point


class ValidationLoss:
    """A loss on fixed rows, which are checked once."""

    def __init__(
        self, network: Network, validation: tuple[Any, ...], loss: AnyLoss, threads: int | None
    ) -> None:
        if not isinstance(validation, tuple | list) or len(validation) not in (2, 3):
            raise InputTypeError("validation must be a pair (X, y), or (X, y, sample_weight)")
        X, y, weights = (*validation, None)[:3]
        rows = network.rows(X, "the validation X")
        if network.features is None:
            require_finite(rows.numbers, "the validation X")
        self._objective = objective_for(loss, network, rows, network.dtype)
        self._targets = self._objective.targets(rows, y, weights, "the validation y")
        self._threads = threads
        self.dataset = as_dataset(network, (rows, y, weights))

    def of_network(self, network: Network) -> float:
        rows, name = self.dataset.rows, "the validation X"
        return network.mean_loss(rows, self._objective, self._targets, self._threads, name)

    def of_logits(self, logits: Array) -> Array:
        """The weighted loss of each row."""
        targets = self._targets.take(self.dataset.rows.indices())
        with np.errstate(all="ignore"):
            return self._objective.weighted_losses(logits, targets).astype(np.float64)


def as_dataset(network: Network, given: tuple[Any, Any, Any]) -> Dataset:
    """X, y and sample weights that a loss has already accepted, as arrays."""
    rows, y = network.rows(given[0]), real_array(given[1], "y")
    y = y if y.ndim and len(y) == len(rows.numbers) else y[None]
    return Dataset(rows, y, None if given[2] is None else real_array(given[2], "sample_weight"))


class EpochScorer:
    """Adds each epoch's validation loss, metrics and score to the history."""

    def __init__(
        self,
        network: Network,
        loss: AnyLoss,
        *,
        training: tuple[Any, Any, Any] | None,
        validation: tuple[Any, ...] | None,
        metrics: Metrics,
        monitor: Monitor,
        threads: int | None,
    ) -> None:
        self._monitor, self._threads = monitor, threads
        self.validation = None
        if validation is not None:
            self.validation = ValidationLoss(network, validation, loss, threads)
        self.metrics: dict[str, Metric] = {}
        if metrics:
            self.metrics = named_metrics(metrics, network.output, link_of(loss))
        if monitor == "accuracy" and monitor not in self.metrics:
            self.metrics |= named_metrics(monitor, network.output, link_of(loss))
        if not callable(monitor):
            one_of(monitor, "monitor", dict.fromkeys(["loss", "accuracy", *self.metrics]))
        self._training = None
        if training is not None:
            whole = as_dataset(network, training)
            self._training = whole._replace(rows=spread_sample(whole.rows, _MEASURED_TRAINING_ROWS))

    def record(self, network: Network, history: History) -> None:
        if self._training:
            _extend(history.metrics, self._measured(network, self._training))
        if self.validation is None:
            return
        loss = self.validation.of_network(network)
        measured = self._measured(network, self.validation.dataset)
        score = self._score(network, loss, measured)
        history.validation_loss.append(loss)
        history.validation_score.append(score)
        _extend(history.validation_metrics, measured)

    def score(self, network: Network) -> float:
        """What is monitored, with the sign that makes higher better."""
        assert self.validation is not None
        measured = self._measured(network, self.validation.dataset)
        return self._score(network, self.validation.of_network(network), measured)

    def _score(self, network: Network, loss: float, measured: dict[str, float]) -> float:
        if self._monitor == "loss" or not math.isfinite(loss):
            score = -loss
        elif callable(self._monitor):
            score = float(self._monitor(network))
        else:
            sign = 1 if self.metrics[self._monitor].higher_is_better else -1
            score = sign * measured[self._monitor]
        return -math.inf if math.isnan(score) else score

    def _measured(self, network: Network, dataset: Dataset) -> dict[str, float]:
        if not self.metrics:
            return {}
        outputs = network.logits(dataset.rows, self._threads)
        if not np.isfinite(outputs).all():  # A blow-up is reported by the run's status.
            return dict.fromkeys(self.metrics, math.nan)
        if network.output:
            outputs = LINKS[network.output](outputs)
        y, weights = dataset.used_y, dataset.used_weights
        return {name: metric.measure(outputs, y, weights) for name, metric in self.metrics.items()}


def _extend(curves: dict[str, list[float]], measured: dict[str, float]) -> None:
    for name, value in measured.items():
        curves.setdefault(name, []).append(value)
