"""Measures of a network's outputs, to be taken after each epoch."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from downslope._checks import Array, InputError, one_of
from downslope.network.objective import builtin_loss

MetricFunction: TypeAlias = Callable[..., float]
Metrics: TypeAlias = (
    str | MetricFunction | Iterable[str | MetricFunction] | Mapping[str, str | MetricFunction]
)


def takes_sample_weight(function: Callable[..., Any]) -> bool:
    """Whether a function names `sample_weight`. As in scikit-learn, no other is given it."""
    try:
        return "sample_weight" in inspect.signature(function).parameters
    except ValueError:  # A compiled function may have no signature.
        return False


class Metric(NamedTuple):
    measure: Callable[[Array, Array, Array | None], float]  # of outputs, y and weights
    higher_is_better: bool


def _accuracy(threshold: float, multilabel: bool) -> Metric:
    def measure(outputs: Array, y: Array, weights: Array | None) -> float:
        y = y.reshape(len(y), -1)
        if outputs.shape[1] == 1 or (multilabel and y.shape[1] > 1):
            right = ((outputs > threshold) == (y > 0.5)).all(axis=1)
        else:
            right = outputs.argmax(axis=1) == (y[:, 0] if y.shape[1] == 1 else y.argmax(axis=1))
        return float(np.average(right, weights=weights))

    return Metric(measure, higher_is_better=True)


def _like(outputs: Array, y: Array) -> Array:
    """The target in the outputs' shape. Labels stand for one-hot rows, as they do in training."""
    y = y.reshape(len(y), -1)
    return y if y.shape == outputs.shape else np.asarray(y == np.arange(outputs.shape[1]))


def _mean_error(power: int) -> Metric:
    def measure(outputs: Array, y: Array, weights: Array | None) -> float:
        errors = abs(np.subtract(outputs, _like(outputs, y), dtype=np.float64)) ** power
        return float(np.average(errors.mean(axis=1), weights=weights) ** (1 / power))

    return Metric(measure, higher_is_better=False)


def _own(function: MetricFunction) -> Metric:
    if loss := builtin_loss(function):
        return Metric(lambda z, y, w: float(loss(z, target=_like(z, y), sample_weight=w)), False)
    weighted = takes_sample_weight(function)

    def measure(outputs: Array, y: Array, weights: Array | None) -> float:
        options = {"sample_weight": weights} if weighted and weights is not None else {}
        return float(function(outputs, y, **options))

    return Metric(measure, higher_is_better=True)


def named_metrics(metrics: Metrics, output: str | None, loss_link: str | None) -> dict[str, Metric]:
    """`metrics` by name, for a network with this `output` under a loss with this link."""
    built_in = {
        "accuracy": _accuracy(
            threshold=0.5 if output == "sigmoid" or not (output or loss_link) else 0.0,
            multilabel="sigmoid" in (output, loss_link),
        ),
        "mae": _mean_error(1),
        "rmse": _mean_error(2),
    }

    def name_of(metric: Any) -> str:
        if loss := builtin_loss(metric):
            return loss.name
        return str(getattr(metric, "__name__", metric))

    def checked(metric: Any) -> Metric:
        if callable(metric):
            return _own(metric)
        one_of(metric, "a metric that is not a function", built_in)
        return built_in[metric]

    if isinstance(metrics, Mapping):
        return {name: checked(metric) for name, metric in metrics.items()}
    listed = [metrics] if isinstance(metrics, str) or callable(metrics) else list(metrics)
    by_name = {name_of(metric): checked(metric) for metric in listed}
    if len(by_name) < len(listed):
        raise InputError("two metrics have the same name; pass a dict that names each")
    return by_name
