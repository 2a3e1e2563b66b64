"""A loss as training sees it: a function of the last layer's logits and a row's target."""

import contextlib
import functools
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from downslope._checks import Array, InputError, InputTypeError, real_array
from downslope.engine.kernels.scoring import Scoring
from downslope.losses import kernels, sigmoid, softmax, softmax_cross_entropy
from downslope.losses.inputs import class_labels, sample_weights
from downslope.losses.kernels import NO_LABELS, NO_WEIGHTS, Operands, Variant
from downslope.losses.loss import Loss
from downslope.network.rows import Rows

LINKS = {"softmax": softmax, "sigmoid": sigmoid}

# A loss on probabilities, the link that produces them, and the formula that does both at once.
_FUSED = {
    "cross_entropy": ("softmax", "softmax_cross_entropy"),
    "softmax_cross_entropy": ("softmax", "softmax_cross_entropy"),
    "kl_divergence": ("softmax", "softmax_divergence"),
    "binary_cross_entropy": ("sigmoid", "sigmoid_cross_entropy"),
    "sigmoid_cross_entropy": ("sigmoid", "sigmoid_cross_entropy"),
}
_LINK_FORMULAS = {"softmax": "softmax_cross_entropy", "sigmoid": "sigmoid"}

# An object of its own, so that a `loss` that was left out can be told from one that was chosen.
DEFAULT_LOSS = replace(softmax_cross_entropy)
_ROUNDED_SUM = 0.05  # Probabilities that were rounded to two places may miss 1 by so much.


class Targets(NamedTuple):
    """The target of each row, as values or as labels, and weights whose mean is 1."""

    values: Array
    labels: Array
    weights: Array

    def take(self, rows: Array) -> "Targets":
        return Targets(*(part[rows] if len(part) else part for part in self))

    def repeated(self, times: int) -> "Targets":
        """The values or labels of `times` copies of the rows, one copy after another."""
        values, labels = (
            part[None].repeat(times, 0).reshape(-1, *part.shape[1:]) if len(part) else part
            for part in self[:2]
        )
        return Targets(values, labels, NO_WEIGHTS)


class LogitLoss(ABC):
    def __init__(self, outputs: int, link: str | None, dtype: np.dtype[Any]) -> None:
        self.outputs, self.link, self.dtype = outputs, link, dtype

    @abstractmethod
    def _target(self, y: object, name: str) -> tuple[Array, Array]:
        """The checked values and labels, of which one is empty."""

    @abstractmethod
    def row_losses(self, logits: Array, targets: Targets) -> Array:
        """One loss for each row, without its weight. Logits that are not finite give NaN."""

    def targets(self, rows: Rows, y: object, sample_weight: object, name: str = "y") -> Targets:
        count = len(rows.numbers)
        if y is None:
            raise InputTypeError(f"{name} is missing: training needs a target for each row")
        y = real_array(y, name)
        y = y[None] if count == 1 and y.shape in ((), (self.outputs,)) else np.atleast_1d(y)
        if len(y) != count:
            raise InputError(f"X has {count} rows, but {name} has {len(y)}; the lengths must match")
        weights = NO_WEIGHTS
        if sample_weight is not None:
            weights, total = sample_weights(sample_weight, [(count,)])
            total = weights[rows.subset].sum() if len(rows.subset) else total
            if total == 0:
                raise InputError("sample_weight is all zeros, so there is nothing to learn from")
            weights = weights / (total / rows.used)
        return Targets(*self._target(y, name), weights)

    def weighted_losses(self, logits: Array, targets: Targets) -> Array:
        losses = self.row_losses(logits, targets)
        if len(targets.weights):
            return np.where(targets.weights > 0, losses, 0) * targets.weights
        return losses

    def linked(self, logits: Array) -> Array:
        if self.link is None:
            return logits
        return LINKS[self.link](logits) if np.isfinite(logits).all() else logits * np.nan

    def scoring(self, targets: Targets) -> Scoring | None:
        """How the engine scores a batch, or None if that is left to Python."""
        return None

    def given_arrays(self, targets: Targets, batch_size: int) -> dict[str, Array]:
        """What it reads in order to do so."""
        return {}


def builtin_loss(loss: object) -> Loss | None:
    """The built-in loss that `loss` stands for, also through `functools.partial`."""
    if isinstance(loss, functools.partial) and isinstance(loss.func, Loss):
        return loss.func.with_options(**loss.keywords)
    return loss if isinstance(loss, Loss) else None


def link_of(loss: object) -> str | None:
    """The link whose probabilities a built-in loss is about, if there is one."""
    builtin = builtin_loss(loss)
    return _FUSED[builtin.formula][0] if builtin and builtin.formula in _FUSED else None


class BuiltinLogitLoss(LogitLoss):
    def __init__(self, loss: Loss, outputs: int, link: str | None, dtype: np.dtype[Any]) -> None:
        if loss.formula == "entropy":
            raise InputError("entropy has no target, so it cannot train; use cross_entropy")
        if needed := link_of(loss):
            if link not in (None, needed):
                raise InputError(
                    f"{loss.name} needs {needed} outputs, but the network has output={link!r}"
                )
            if needed == "softmax" and outputs == 1:
                raise InputError(
                    f"{loss.name} needs one output for each class; with a single output use"
                    " sigmoid_cross_entropy, or mean_squared_error for regression"
                )
            link = needed
            if not loss.options.get("eps"):
                loss, link = replace(loss, formula=_FUSED[loss.formula][1]), None
        elif loss.formula == "poisson" and link is None:
            loss = loss.with_options(log_input=True)
        super().__init__(outputs, link, dtype)
        self._loss, self._settings = loss, loss.settings(outputs)
        self._divisor = 1.0 if loss.by_row else float(outputs)
        if self._settings.first_option is not None:
            raise InputError(
                "in training, variance must be one number; use sample_weight to vary it"
            )

    def _target(self, y: Any, name: str) -> tuple[Array, Array]:
        if self.outputs > 1 and y.size == len(y):
            return kernels.absent(self.dtype), class_labels(y, self.outputs, name)
        if y.size != len(y) * self.outputs:
            raise InputError(
                f"{name} has shape {y.shape}, but the network has {self.outputs} outputs"
            )
        domain = self._loss.domains()[1]
        domain.require(y, name)
        with np.errstate(over="ignore"):
            values = np.require(y.reshape(len(y), -1), self.dtype, ["C", "A"])
        if y.itemsize > values.itemsize:
            domain.require(values, f"{name}, in {self.dtype},", "; scale it down")
        return values, NO_LABELS

    def _variant(self, targets: Targets) -> Variant:
        return self._settings.variant(self.dtype, "labels" if len(targets.labels) else "rows")

    def _class_weights(self, rows: int) -> Array:
        if self._settings.class_weight is None:
            return kernels.absent(self.dtype)
        return np.broadcast_to(self._settings.class_weight.astype(self.dtype), (rows, self.outputs))

    def row_losses(self, logits: Array, targets: Targets) -> Array:
        nothing, losses = kernels.absent(self.dtype), np.empty((len(logits), 1), self.dtype)
        given = targets.values, targets.labels, NO_WEIGHTS, self._class_weights(len(logits))
        operands = Operands(
            self.linked(logits), *given, nothing, self._settings.numbers, 1.0, losses, nothing
        )
        kernels.run(self._variant(targets), operands)
        return losses[:, 0] / self._divisor

    def scoring(self, targets: Targets) -> Scoring:
        link = None
        if self.link:
            link = kernels.Variant.of_link(_LINK_FORMULAS[self.link], self.dtype, self.outputs)
        return Scoring(self._variant(targets), link, self.link == "softmax", self._divisor)

    def given_arrays(self, targets: Targets, batch_size: int) -> dict[str, Array]:
        return {
            "targets": targets.values,
            "labels": np.ascontiguousarray(targets.labels, np.int64),
            "weights": np.ascontiguousarray(targets.weights, np.float64),
            "class weights": self._class_weights(batch_size),
            "settings": self._settings.numbers,
        }


class DefaultLogitLoss(BuiltinLogitLoss):
    """Softmax cross-entropy that nobody asked for, so the targets must clearly be classes."""

    def __init__(self, outputs: int, link: str | None, dtype: np.dtype[Any]) -> None:
        with _naming_the_default():
            super().__init__(DEFAULT_LOSS, outputs, link, dtype)

    def _target(self, y: Any, name: str) -> tuple[Array, Array]:
        with _naming_the_default():
            values, labels = super()._target(y, name)
            if not len(labels) and (misfits := abs(values.sum(axis=1) - 1) > _ROUNDED_SUM).any():
                row = misfits.argmax()
                raise InputError(f"row {row} of {name} sums to {values[row].sum():.4g}, not to 1")
        return values, labels


@contextlib.contextmanager
def _naming_the_default() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise InputError(
            f"{error}. `loss` was left out, so it is softmax_cross_entropy, which takes class"
            " labels or probabilities; pass loss=mean_squared_error for amounts, or"
            " loss=sigmoid_cross_entropy for yes-or-no targets"
        ) from None
