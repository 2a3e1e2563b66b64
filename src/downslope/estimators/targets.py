"""Targets as the networks see them, and the way back from their outputs."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, cast

import numpy as np

from downslope._checks import Array, InputError
from downslope.losses import sigmoid_cross_entropy, softmax_cross_entropy
from downslope.losses.loss import Loss
from downslope.network.links import linked
from downslope.network.objective import builtin_loss, link_of
from downslope.network.own_loss import OwnLoss, RowFunction
from downslope.network.stepper import AnyLoss

MAX_OUTPUTS = 100_000

_ROUNDING = 1e-14  # of a target's size: a smaller spread is that of a constant
_MOST_LOG_TEMPERATURE = 1.5  # A network that is further off needs more than a temperature.
# What never happened in n rows is given the chance that Agresti and Coull's estimate gives it, as
# if this many more rows had been shared evenly among the outcomes.
_IMAGINED_ROWS = 4


def link_for(task: str, loss: AnyLoss) -> str | None:
    """What turns the logits that `loss` trains into a prediction. None is a change of scale."""
    link, builtin = link_of(loss), builtin_loss(loss)
    if task == "multilabel" and link == "softmax":
        raise InputError(
            f"{loss} is for one class in a row; for several labels use sigmoid_cross_entropy"
        )
    if task != "regression":
        return link or ("sigmoid" if task == "multilabel" else "softmax")
    return "exp" if builtin and builtin.formula == "poisson" else link


def network_output(task: str, loss: AnyLoss) -> str | None:
    """A network's `output`: a loss such as squared error compares probabilities with labels."""
    on_probabilities = task != "regression" and builtin_loss(loss) and not link_of(loss)
    return link_for(task, loss) if on_probabilities else None


def _needs_one_scale(loss: AnyLoss) -> bool:
    """Huber's loss has one delta for all the outputs."""
    builtin = builtin_loss(loss)
    return builtin is not None and builtin.formula == "huber"


@dataclass(frozen=True, eq=False)
class TargetTransform:
    """`task` is "classes", "soft" (class probabilities), "multilabel" or "regression".

    A prediction is link(outputs · scale + offset). For classes, `scale` is the calibration, and a
    share `doubt` of each row's probability is spread evenly over the outcomes.
    """

    task: str
    link: str | None
    offset: Array
    scale: Array
    classes: Array = field(default_factory=lambda: np.empty(0))
    flat: bool = False  # whether a regression's target had one dimension
    doubt: float = 0.0

    @classmethod
    def learn(
        cls, task: str, y: Array, classes: Array, loss: AnyLoss, weights: Array | None
    ) -> "TargetTransform":
        outputs = y[0].size if task == "regression" else len(classes)
        if outputs > MAX_OUTPUTS:
            raise InputError(f"y has {outputs:,} classes or outputs; the limit is {MAX_OUTPUTS:,}")
        link = link_for(task, loss)
        flat = task == "regression" and y.ndim == 1
        plain = cls(task, link, np.zeros(outputs), np.ones(outputs), classes, flat)
        if link not in (None, "exp"):
            return plain
        columns = y.reshape(len(y), -1)
        mean = np.average(columns, axis=0, weights=weights)
        if link == "exp":  # Weight decay then pulls counts towards their mean, and not towards 1.
            return replace(plain, offset=np.log(np.where(mean > 0, mean, 1)))
        reach = abs(columns - mean).max(axis=0).clip(1e-300)  # Squares must not overflow.
        squares = ((columns - mean) / reach) ** 2
        deviation = reach * np.sqrt(np.average(squares, axis=0, weights=weights))
        return plain.standardizing(mean, deviation, loss)

    def standardizing(self, mean: Array, deviation: Array, loss: AnyLoss) -> "TargetTransform":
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
        """Class indices, rows of probabilities or standardised values."""
        if self.task == "classes":
            try:
                indices = np.searchsorted(self.classes, y).clip(max=len(self.classes) - 1)
            except TypeError:  # Text and numbers have no order.
                indices = np.zeros(len(y), int)
            if (unknown := self.classes[indices] != y).any():
                raise InputError(
                    f"y has the label {y[unknown.argmax()]!s}, which is not among the model's"
                    f" classes {self.classes[:20].tolist()}"
                )
            return indices
        if y[0].size != self.n_outputs:
            raise InputError(
                f"y has {y[0].size} columns, but the model has {self.n_outputs} outputs"
            )
        if self.task != "regression" or builtin_loss(loss) is None:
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

    def class_totals(self, coded: Array, weights: Array | None) -> Array:
        """The weight of each class's rows; in general, the weighted sum of each target."""
        if self.task == "classes":
            return np.bincount(coded, weights, self.n_outputs).astype(float)
        columns = coded.reshape(len(coded), -1)
        totals: Array = (columns if weights is None else columns * weights[:, None]).sum(0, float)
        return totals

    def starting_biases(self, coded: Array, weights: Array | None) -> Array:
        """Outputs that predict the average target, so that rare classes start out rare."""
        if self.link is None:
            return np.zeros(self.n_outputs)
        total = len(coded) if weights is None else weights.sum()
        mean, floor = self.class_totals(coded, weights) / total, 0.5 / len(coded)  # half a row
        odds = (mean.clip(0) + floor) / (
            (1 - mean).clip(0) + floor if self.link == "sigmoid" else 1
        )
        biases: Array = np.log(odds)
        return biases - biases.mean() if self.link == "softmax" else biases

    def values(self, outputs: Array) -> Array:
        """Probabilities, or predictions in the target's units."""
        z = outputs * self.scale
        z += self.offset
        if self.link == "sigmoid" and self.task in ("classes", "soft"):
            z = linked("softmax", -np.logaddexp(0, -z))  # Each against the rest, summing to 1.
        elif self.link:
            z = np.exp(z) if self.link == "exp" else linked(self.link, z)
        if self.doubt:
            z *= 1 - self.doubt
            z += self.doubt / (2 if self.task == "multilabel" else self.n_outputs)
        return z[:, 0] if self.flat else z

    def predictions(self, outputs: Array) -> Array:
        if self.task == "regression":
            return self.values(outputs)
        if self.task == "multilabel":
            return (outputs > 0).astype(np.int64)
        labels: Array = self.classes[outputs.argmax(axis=1)]
        return labels

    def calibrated(self, outputs: Array, coded: Array, weights: Array | None) -> "TargetTransform":
        """With the temperature that fits held-out rows best."""
        from scipy.optimize import minimize_scalar

        loss = softmax_cross_entropy if self.link == "softmax" else sigmoid_cross_entropy
        if self.task == "classes" and self.link == "sigmoid":
            coded = coded[:, None] == np.arange(self.n_outputs)
        # Platt's smoothing and a weak pull to 1 keep a few easy rows from breeding certainty.
        loss = loss.with_options(label_smoothing=1 / (len(coded) + 2))

        def cost(log_factor: float) -> float:
            misfit = loss(outputs * math.exp(log_factor), target=coded, sample_weight=weights)
            return misfit + log_factor**2 / len(coded)

        bounds = -_MOST_LOG_TEMPERATURE, _MOST_LOG_TEMPERATURE
        best = minimize_scalar(cost, bounds=bounds, method="bounded", options={"xatol": 0.003})
        return replace(self, scale=np.full(self.n_outputs, math.exp(best.x)))

    def doubting(self, rows: int) -> "TargetTransform":
        """With no more certainty than so many rows can support, or than more did before."""
        doubt = _IMAGINED_ROWS / (rows + _IMAGINED_ROWS)
        return replace(self, doubt=min(doubt, self.doubt or doubt))

    def to_tree(self) -> dict[str, Any]:
        classes, kind = self.classes, self.classes.dtype.kind
        if kind == "S":
            classes = np.char.decode(classes, "latin-1")
        elif kind in "Mm":
            classes = classes.astype(str if kind == "M" else np.int64)
        return {
            "task": self.task,
            "link": self.link,
            "offset": self.offset,
            "scale": self.scale,
            "classes": classes.tolist(),
            "class_dtype": self.classes.dtype.str,
            "flat": self.flat,
            "doubt": self.doubt,
        }

    @classmethod
    def from_tree(cls, tree: Mapping[str, Any]) -> "TargetTransform":
        labels, dtype = tree["classes"], np.dtype(tree["class_dtype"])
        classes = np.array(
            np.char.encode(labels, "latin-1") if dtype.kind == "S" else labels, dtype
        )
        return cls(
            tree["task"],
            tree["link"],
            tree["offset"],
            tree["scale"],
            classes,
            tree["flat"],
            tree["doubt"],
        )


@dataclass(frozen=True)
class _InUnits:
    """A user's loss or its gradient, called with outputs in the target's units."""

    function: Any
    transform: TargetTransform
    is_gradient: bool

    def __call__(self, outputs: Array, target: Array) -> Array:
        scale = self.transform.scale
        result = np.asarray(self.function(outputs * scale + self.transform.offset, target))
        # Dividing keeps gradients near 1, where the optimiser's defaults expect them.
        scaled: Array = result * ((scale if self.is_gradient else 1) / scale.mean())
        return scaled
