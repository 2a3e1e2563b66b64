"""Targets as the networks see them, and the way back from their outputs."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, cast

import numpy as np

from downslope._checks import Array
from downslope.losses import sigmoid, sigmoid_cross_entropy, softmax, softmax_cross_entropy
from downslope.losses.loss import Loss
from downslope.network.objective import builtin_loss, link_of
from downslope.network.own_loss import OwnLoss, RowFunction
from downslope.network.stepper import AnyLoss

MAX_OUTPUTS = 100_000


@dataclass(frozen=True, eq=False)
class Coding:
    """`task` is "classes", "soft" (class probabilities), "multilabel" or "regression".

    A prediction is link(outputs · scale + offset). For classes, `scale` is the calibration.
    """

    task: str
    link: str | None
    offset: Array
    scale: Array
    classes: Array = field(default_factory=lambda: np.empty(0))
    flat: bool = False  # whether a regression's target had one dimension

    @classmethod
    def learn(
        cls, task: str, y: Array, classes: Array, loss: AnyLoss, weights: Array | None
    ) -> "Coding":
        outputs = y[0].size if task == "regression" else len(classes)
        if outputs > MAX_OUTPUTS:
            raise ValueError(f"y has {outputs:,} classes or outputs; the limit is {MAX_OUTPUTS:,}")
        offset, scale, link, builtin = (
            np.zeros(outputs),
            np.ones(outputs),
            link_of(loss),
            builtin_loss(loss),
        )
        if task == "multilabel" and link == "softmax":
            raise ValueError(
                f"{loss} is for one class in a row; for several labels use sigmoid_cross_entropy"
            )
        if task != "regression":
            link = link or ("sigmoid" if task == "multilabel" else "softmax")
        elif builtin and builtin.formula == "poisson":
            link = "exp"
        elif link is None:
            columns = y.reshape(len(y), -1)
            offset = np.average(columns, axis=0, weights=weights)
            reach = abs(columns - offset).max(axis=0).clip(1e-300)  # Squares must not overflow.
            squares = ((columns - offset) / reach) ** 2
            scale = reach * np.sqrt(np.average(squares, axis=0, weights=weights))
            if builtin and builtin.formula == "huber":  # Its one delta needs one scale.
                scale[:] = scale.mean()
            scale = np.where(scale > 1e-14 * abs(offset), scale, np.maximum(abs(offset), 1))
        return cls(task, link, offset, scale, classes, task == "regression" and y.ndim == 1)

    @property
    def outputs(self) -> int:
        return len(self.scale)

    def encode(self, y: Array, loss: AnyLoss) -> Array:
        """Class indices, rows of probabilities or standardised values."""
        if self.task == "classes":
            indices = np.searchsorted(self.classes, y).clip(max=len(self.classes) - 1)
            if (unknown := self.classes[indices] != y).any():
                raise ValueError(
                    f"y has the label {y[unknown.argmax()]!s}, which is not among the model's"
                    f" classes {self.classes[:20].tolist()}"
                )
            return indices
        if y[0].size != self.outputs:
            raise ValueError(f"y has {y[0].size} columns, but the model has {self.outputs} outputs")
        if self.task != "regression" or builtin_loss(loss) is None:
            return y
        standardised: Array = (y.reshape(len(y), -1) - self.offset) / self.scale
        return standardised

    def decode(self, coded: Array, loss: AnyLoss) -> Array:
        """The truth that a metric holds predictions against."""
        if self.task in ("classes", "soft"):
            labels: Array = self.classes[coded if self.task == "classes" else coded.argmax(axis=1)]
            return labels
        if self.task == "regression" and builtin_loss(loss):
            coded = coded * self.scale + self.offset
        return coded.reshape(-1) if self.flat else coded

    def training_loss(self, loss: AnyLoss, smoothing: float) -> AnyLoss:
        """`loss` as a function of the networks' outputs. The user's own sees the original units."""
        if builtin := builtin_loss(loss):
            return self._with_options(builtin, smoothing)
        own = loss if isinstance(loss, OwnLoss) else OwnLoss(cast(RowFunction, loss))
        if self.task != "regression":
            return own
        return OwnLoss(
            _InUnits(own.function, self, False), own.gradient and _InUnits(own.gradient, self, True)
        )

    def _with_options(self, loss: Loss, smoothing: float) -> Loss:
        if loss.formula == "huber" and self.task == "regression":
            return loss.with_options(delta=loss.options["delta"] / self.scale[0])
        if smoothing and loss.options.get("label_smoothing") == 0:
            return loss.with_options(label_smoothing=smoothing)
        return loss

    def mean_target(self, coded: Array, weights: Array | None) -> Array:
        if self.task != "classes":
            return np.average(coded.reshape(len(coded), -1), axis=0, weights=weights)
        counts = np.bincount(coded, weights, self.outputs)
        shares: Array = counts / counts.sum()
        return shares

    def starting_biases(self, coded: Array, weights: Array | None) -> Array:
        """Outputs that predict the average target, so that rare classes start out rare."""
        if self.link is None:
            return np.zeros(self.outputs)
        mean, floor = self.mean_target(coded, weights), 0.5 / len(coded)
        odds = (mean.clip(0) + floor) / (
            (1 - mean).clip(0) + floor if self.link == "sigmoid" else 1
        )
        biases: Array = np.log(odds)
        return biases - biases.mean() if self.link == "softmax" else biases

    def values(self, outputs: Array) -> Array:
        """Probabilities, or predictions in the target's units."""
        z = outputs * self.scale
        z += self.offset
        if self.link == "softmax":
            z = softmax(z)
        elif self.link == "sigmoid" and self.task in ("classes", "soft"):
            z = softmax(-np.logaddexp(0, -z))  # Each class against the rest, made to sum to 1.
        elif self.link:
            z = sigmoid(z) if self.link == "sigmoid" else np.exp(z)
        return z[:, 0] if self.flat else z

    def predictions(self, outputs: Array) -> Array:
        if self.task == "regression":
            return self.values(outputs)
        if self.task == "multilabel":
            return (outputs > 0).astype(np.int64)
        labels: Array = self.classes[outputs.argmax(axis=1)]
        return labels

    def calibrated(self, outputs: Array, coded: Array, weights: Array | None) -> "Coding":
        """With the temperature that fits held-out rows best."""
        from scipy.optimize import minimize_scalar

        loss = softmax_cross_entropy if self.link == "softmax" else sigmoid_cross_entropy
        if self.task == "classes" and self.link == "sigmoid":
            coded = coded[:, None] == np.arange(self.outputs)
        # Platt's smoothing and a weak pull to 1 keep a few easy rows from breeding certainty.
        loss, z = (
            loss.with_options(label_smoothing=1 / (len(coded) + 2)),
            outputs.astype(np.float64),
        )

        def cost(log_factor: float) -> float:
            misfit = loss(z * math.exp(log_factor), target=coded, sample_weight=weights)
            return misfit + log_factor**2 / len(coded)

        best = minimize_scalar(cost, bounds=(-1.5, 1.5), method="bounded", options={"xatol": 0.003})
        return replace(self, scale=np.full(self.outputs, math.exp(best.x)))

    def to_tree(self) -> dict[str, Any]:
        kind = self.classes.dtype.kind
        classes = self.classes.astype(str) if kind in "SMm" else self.classes
        return vars(self) | {"classes": classes.tolist(), "class_dtype": self.classes.dtype.str}

    @classmethod
    def from_tree(cls, tree: Mapping[str, Any]) -> "Coding":
        classes = np.array(tree["classes"], tree["class_dtype"])
        return cls(tree["task"], tree["link"], tree["offset"], tree["scale"], classes, tree["flat"])


@dataclass(frozen=True)
class _InUnits:
    """A user's loss or its gradient, called with outputs in the target's units."""

    function: Any
    coding: Coding
    is_gradient: bool

    def __call__(self, outputs: Array, target: Array) -> Array:
        scale = self.coding.scale
        result = np.asarray(self.function(outputs * scale + self.coding.offset, target))
        # Dividing keeps gradients near 1, where the optimiser's defaults expect them.
        scaled: Array = result * ((scale if self.is_gradient else 1) / scale.mean())
        return scaled
