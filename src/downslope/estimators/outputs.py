"""Targets as the networks see them, and the way back from their outputs."""

import math
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from downslope._checks import Array, InputError
from downslope.data.targets import Target
from downslope.inference.links import linked
from downslope.losses import sigmoid_cross_entropy, softmax_cross_entropy
from downslope.losses.loss import Loss
from downslope.network.objective import builtin_loss, link_of
from downslope.network.own_loss import OwnLoss, RowFunction
from downslope.network.stepper import AnyLoss

MAX_OUTPUTS = 100_000

_ROUNDING = 1e-14  # of a target's size: a smaller spread is that of a constant
_MOST_LOG_TEMPERATURE = 1.5  # A network that is further off needs more than a temperature.
# What never happened in n rows is given the chance that Agresti and Coull's estimate gives it, as
# if this many more rows had been shared evenly among the outcomes.
_IMAGINED_ROWS = 4


def link_for(kind: str, loss: AnyLoss) -> str | None:
    """What turns the logits that `loss` trains into a prediction. None is a change of scale."""
    link, builtin = link_of(loss), builtin_loss(loss)
    if kind == "multilabel" and link == "softmax":
        raise InputError(
            f"{loss} is for one class in a row; for several labels use sigmoid_cross_entropy"
        )
    if kind != "regression":
        return link or ("sigmoid" if kind == "multilabel" else "softmax")
    return "exp" if builtin and builtin.formula == "poisson" else link


def network_output(kind: str, loss: AnyLoss) -> str | None:
    """A network's `output`: a loss such as squared error compares probabilities with labels."""
    on_probabilities = kind != "regression" and builtin_loss(loss) and not link_of(loss)
    return link_for(kind, loss) if on_probabilities else None


def _needs_one_scale(loss: AnyLoss) -> bool:
    """Huber's loss has one delta for all the outputs."""
    builtin = builtin_loss(loss)
    return builtin is not None and builtin.formula == "huber"


@dataclass(frozen=True, eq=False)
class OutputTransform:
    """A prediction is link(outputs · scale + offset). For classes, `scale` is the calibration."""

    target: Target
    link: str | None
    offset: Array
    scale: Array
    flat: bool = False  # whether a regression's target had one dimension
    floor: float = 0.0  # the share of each row's probability that is spread over all outcomes

    @classmethod
    def learn(
        cls, target: Target, y: Array, weights: Array | None, loss: AnyLoss
    ) -> "OutputTransform":
        outputs = len(target.classes) or y[0].size
        if outputs > MAX_OUTPUTS:
            raise InputError(f"y has {outputs:,} classes or outputs; the limit is {MAX_OUTPUTS:,}")
        link = link_for(target.kind, loss)
        flat = target.kind == "regression" and y.ndim == 1
        plain = cls(target, link, np.zeros(outputs), np.ones(outputs), flat)
        if link not in (None, "exp"):
            return plain
        columns = y.reshape(len(y), -1)
        mean = columns.mean(axis=0) if target.baseline is None else target.baseline
        if link == "exp":  # Weight decay then pulls counts towards their mean, and not towards 1.
            return replace(plain, offset=np.log(np.where(mean > 0, mean, 1)))
        reach = abs(columns - mean).max(axis=0).clip(1e-300)  # Squares must not overflow.
        squares = ((columns - mean) / reach) ** 2
        deviation = reach * np.sqrt(np.average(squares, axis=0, weights=weights))
        return plain.standardizing(mean, deviation, loss)

    def standardizing(self, mean: Array, deviation: Array, loss: AnyLoss) -> "OutputTransform":
        """The transform of a regression whose targets have these moments."""
        if _needs_one_scale(loss):
            deviation = np.full(len(deviation), deviation.mean())
        varies = deviation > _ROUNDING * abs(mean)
        return replace(
            self, offset=mean, scale=np.where(varies, deviation, np.maximum(abs(mean), 1))
        )

    def scale_suits(self, loss: AnyLoss) -> bool:
        return not _needs_one_scale(loss) or bool(np.ptp(self.scale) == 0)

    @property
    def n_outputs(self) -> int:
        return len(self.scale)

    def encode(self, y: Array, loss: AnyLoss) -> Array:
        """The target's values as the networks learn them: a regression's are standardised."""
        if self.target.kind != "regression" or builtin_loss(loss) is None:
            return y
        columns = y.reshape(len(y), -1)
        standardised: Array = (
            columns / np.exp(self.offset)
            if self.link == "exp"
            else (columns - self.offset) / self.scale
        )
        return standardised

    def training_loss(self, loss: AnyLoss, smoothing: float) -> AnyLoss:
        """`loss` as a function of the networks' outputs. The user's own sees the original units."""
        if builtin := builtin_loss(loss):
            return self._with_options(builtin, smoothing)
        own = loss if isinstance(loss, OwnLoss) else OwnLoss(cast(RowFunction, loss))
        if self.target.kind != "regression":
            return own
        return OwnLoss(
            _InUnits(own.function, self, False), own.gradient and _InUnits(own.gradient, self, True)
        )

    def _with_options(self, loss: Loss, smoothing: float) -> Loss:
        if loss.formula == "huber" and self.target.kind == "regression":
            return loss.with_options(delta=loss.options["delta"] / self.scale[0])
        if smoothing and loss.options.get("label_smoothing") == 0:
            return loss.with_options(label_smoothing=smoothing)
        return loss

    def starting_biases(self, coded: Array, weights: Array | None) -> Array:
        """Outputs that predict the average target, so that rare classes start out rare."""
        if self.link is None:
            return np.zeros(self.n_outputs)
        total = len(coded) if weights is None else weights.sum()
        mean, floor = self.target.totals(coded, weights) / total, 0.5 / len(coded)  # half a row
        odds = (mean.clip(0) + floor) / (
            (1 - mean).clip(0) + floor if self.link == "sigmoid" else 1
        )
        biases: Array = np.log(odds)
        return biases - biases.mean() if self.link == "softmax" else biases

    def values(self, outputs: Array) -> Array:
        """Probabilities, or predictions in the target's units."""
        z = outputs * self.scale
        z += self.offset
        if self.link == "sigmoid" and self.target.kind in ("classes", "soft"):
            z = linked("softmax", -np.logaddexp(0, -z))  # Each against the rest, summing to 1.
        elif self.link:
            z = np.exp(z) if self.link == "exp" else linked(self.link, z)
        if self.floor:
            z *= 1 - self.floor
            z += self.floor / (2 if self.target.kind == "multilabel" else self.n_outputs)
        return z[:, 0] if self.flat else z

    def predictions(self, outputs: Array) -> Array:
        if self.target.kind == "regression":
            return self.values(outputs)
        if self.target.kind == "multilabel":
            return (outputs > 0).astype(np.int64)
        labels: Array = self.target.classes[outputs.argmax(axis=1)]
        return labels

    def calibrated(self, outputs: Array, coded: Array, weights: Array | None) -> "OutputTransform":
        """With the temperature that fits held-out rows best."""
        from scipy.optimize import minimize_scalar

        loss = softmax_cross_entropy if self.link == "softmax" else sigmoid_cross_entropy
        if self.target.kind == "classes" and self.link == "sigmoid":
            coded = coded[:, None] == np.arange(self.n_outputs)
        # Platt's smoothing and a weak pull to 1 keep a few easy rows from breeding certainty.
        loss = loss.with_options(label_smoothing=1 / (len(coded) + 2))

        def cost(log_factor: float) -> float:
            misfit = loss(outputs * math.exp(log_factor), target=coded, sample_weight=weights)
            return misfit + log_factor**2 / len(coded)

        bounds = -_MOST_LOG_TEMPERATURE, _MOST_LOG_TEMPERATURE
        best = minimize_scalar(cost, bounds=bounds, method="bounded", options={"xatol": 0.003})
        return replace(self, scale=np.full(self.n_outputs, math.exp(best.x)))

    def with_floor_for(self, rows: int) -> "OutputTransform":
        """With the least probability that so many rows support, unless it was lower already."""
        floor = _IMAGINED_ROWS / (rows + _IMAGINED_ROWS)
        return replace(self, floor=min(floor, self.floor or floor))


@dataclass(frozen=True)
class _InUnits:
    """A user's loss or its gradient, called with outputs in the target's units."""

    function: Any
    transform: OutputTransform
    is_gradient: bool

    def __call__(self, outputs: Array, target: Array) -> Array:
        scale = self.transform.scale
        result = np.asarray(self.function(outputs * scale + self.transform.offset, target))
        # Dividing keeps gradients near 1, where the optimiser's defaults expect them.
        scaled: Array = result * ((scale if self.is_gradient else 1) / scale.mean())
        return scaled
