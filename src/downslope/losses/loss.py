"""The object behind each public loss: options, input checks and reductions."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, NoReturn, cast, overload

import numpy as np
from numpy.typing import ArrayLike

from downslope._checks import (
    Array,
    InputError,
    InputTypeError,
    is_traced,
    number,
    one_of,
    real_array,
    watched_means,
)
from downslope.losses import kernels
from downslope.losses.domains import LOGITS, PROBABILITIES, Domain
from downslope.losses.formulas import FORMULAS
from downslope.losses.inputs import class_labels, class_weights, sample_weights
from downslope.losses.kernels import NO_LABELS, NO_WEIGHTS, SOFTMAX_FORMULAS, Operands, Variant

# A softmax, or a division by the sum, leaves a row up to this many units in the last place from 1.
_SUM_ULPS = 8
_FLOAT32, _FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
_REDUCTIONS = ("mean", "sum", "none")
_POSITIVE = Domain("finite and above 0", math.ulp(0))


class Settings(NamedTuple):
    """A loss's options, checked and laid out for its kernel."""

    formula: str
    numbers: Array
    class_weight: Array | None  # of a row loss; a binary loss has its two among the numbers
    first_option: Array | None  # if it differs between elements
    fits_float32: bool
    long_rows: bool

    def variant(self, dtype: np.dtype[Any], given: str) -> Variant:
        plain = given == "labels" and self.formula in (*SOFTMAX_FORMULAS, "cross_entropy")
        plain = plain and self.class_weight is None and not self.numbers[1]
        varying_option = self.first_option is not None
        return Variant(self.formula, dtype, given, plain, varying_option, self.long_rows)


@dataclass(frozen=True, eq=False, repr=False)
class Loss:
    """A loss function: call it for the value, or `value_and_grad` for the gradient too."""

    name: str
    formula: str
    by_row: bool  # Row losses sum over the last axis; the others count every element.
    options: Mapping[str, Any] = field(default_factory=dict)
    takes: str = "predicted"  # what messages call the first argument
    _settings: dict[int, Settings] = field(default_factory=dict, init=False)

    def __repr__(self) -> str:
        return f"{self.name}({', '.join(f'{k}={v!r}' for k, v in self.options.items())})"

    def with_options(self, **options: Any) -> "Loss":
        """The same loss with other defaults, as `train` needs it."""
        if unknown := options.keys() - self.options.keys():
            known = ", ".join(self.options) or "none"
            raise InputTypeError(
                f"{self.name} has no option {min(unknown)!r}; its options are: {known}"
            )
        return replace(self, options={**self.options, **options})

    @overload
    def __call__(
        self,
        predicted: ArrayLike,
        *,
        target: ArrayLike | None = None,
        reduction: Literal["mean", "sum"] = "mean",
        sample_weight: ArrayLike | None = None,
        **options: Any,
    ) -> float: ...

    @overload
    def __call__(
        self,
        predicted: ArrayLike,
        *,
        target: ArrayLike | None = None,
        reduction: Literal["none"],
        sample_weight: ArrayLike | None = None,
        **options: Any,
    ) -> Array: ...

    def __call__(
        self,
        predicted: ArrayLike,
        *misplaced: object,
        target: ArrayLike | None = None,
        reduction: str = "mean",
        sample_weight: ArrayLike | None = None,
        **options: Any,
    ) -> float | Array:
        """The mean loss, the sum, or with reduction="none" one for each row or element."""
        loss = self.with_options(**options) if options else self
        if not is_traced(predicted):
            return loss._evaluate(predicted, misplaced, target, reduction, sample_weight, False)[0]

        def with_pullback(y: Array) -> tuple[Any, Callable[[Any], Array]]:
            value, slopes = loss._evaluate(y, misplaced, target, reduction, sample_weight, True)
            to_rows = (..., *[None] * (slopes.ndim - np.ndim(value)))
            return np.asarray(value), lambda g: np.asarray(g)[to_rows] * slopes

        return cast(Array, predicted.through(with_pullback))

    def value_and_grad(
        self,
        predicted: ArrayLike,
        *misplaced: object,
        target: ArrayLike | None = None,
        reduction: str = "mean",
        sample_weight: ArrayLike | None = None,
        **options: Any,
    ) -> tuple[Any, Array]:
        """The loss and its gradient in `predicted`; with reduction="none", that of the sum."""
        loss = self.with_options(**options) if options else self
        return loss._evaluate(predicted, misplaced, target, reduction, sample_weight, True)

    def domains(self) -> tuple[Domain, Domain]:
        """Where the predictions and the targets may lie."""
        formula = "poisson_from_log" if self.options.get("log_input") else self.formula
        if formula in SOFTMAX_FORMULAS:
            return LOGITS, PROBABILITIES
        return FORMULAS[formula].predicted, FORMULAS[formula].target

    def settings(self, columns: int) -> Settings:
        """The checked options, for rows of `columns` predictions."""
        classes = columns if self.by_row else 2
        if classes in self._settings:
            return self._settings[classes]
        options, varying, weights = self.options, None, None
        smoothing = number(
            options.get("label_smoothing", 0), "label_smoothing", at_least=0, at_most=1
        )
        first = number(options.get("eps", 0), "eps", at_least=0)
        if "delta" in options:
            first = number(options["delta"], "delta", above=0)
        if "variance" in options:
            variance = real_array(options["variance"], "variance")
            _POSITIVE.require(variance, "variance")
            first, varying = (1.0, variance) if variance.ndim else (float(variance), None)
        if options.get("class_weight") is not None:
            weights = class_weights(options["class_weight"], classes)
        pair = (1.0, 1.0) if weights is None or self.by_row else weights
        numbers = [1 - smoothing, smoothing / classes, first, *pair]
        settings = self._settings[classes] = Settings(
            "poisson_from_log" if options.get("log_input") else self.formula,
            np.array(numbers),
            weights if self.by_row else None,
            varying,
            all(value == 0 or 1e-36 < value < 1e36 for value in numbers),
            kernels.has_long_rows(self.formula, classes),
        )
        return settings

    def _target(self, y: Array, target: object) -> tuple[Array | None, Array]:
        """The target as an array like `y`, or else as labels."""
        if (target is None) != (self.formula == "entropy"):
            problem = "needs target=" if target is None else "takes no target"
            raise InputTypeError(f"{self.name} {problem}")
        if target is None:
            return None, NO_LABELS
        t = real_array(target, "target")
        if t.shape == y.shape:
            return t, NO_LABELS
        over_classes = self.takes != "predicted"
        may_be_labels = self.by_row and (over_classes or (t.dtype.kind != "f" and y.shape[-1] > 1))
        one_label = over_classes and y.ndim == 1 and t.shape == (1,) and t.dtype.kind != "f"
        if may_be_labels and (t.shape == y.shape[:-1] or one_label):
            return None, class_labels(t, y.shape[-1], "target")
        labels = f", or class indices of shape {y.shape[:-1]}" if self.by_row else ""
        raise InputError(
            f"{self.takes} has shape {y.shape} but target has shape {t.shape}, and nothing is"
            f" broadcast; reshape the target to the same shape{labels}"
        )

    def _precision(self, y: Array, t: Array | None, settings: Settings) -> np.dtype[Any]:
        """float32 if it holds every input exactly, so that no target is rounded on the way in."""
        if y.dtype.kind != "f" or y.itemsize > 4 or not settings.fits_float32:
            return _FLOAT64
        for other in (t, settings.first_option):
            if other is None or other.dtype == _FLOAT32 or other.itemsize < 4:
                continue
            if other.dtype.kind == "f" or not -(2**24) <= other.min() <= other.max() <= 2**24:
                return _FLOAT64
        return _FLOAT32

    def _evaluate(
        self,
        predicted: ArrayLike,
        misplaced: tuple[object, ...],
        target: object,
        reduction: str,
        sample_weight: object,
        with_gradient: bool,
    ) -> tuple[float | Array, Array]:
        if misplaced:
            raise InputTypeError(
                f"pass the target by name, as in {self.name}({self.takes}, target=t): libraries"
                " disagree on the order, and a swap would be silent"
            )
        if reduction not in _REDUCTIONS:
            one_of(reduction, "reduction", _REDUCTIONS)
        y = real_array(predicted, self.takes)
        if y.size == 0:
            raise InputError(
                f"{self.takes} is empty (shape {y.shape}); a loss needs at least one value"
            )
        if self.by_row and y.ndim == 0:
            raise InputError(f"{self.name} needs a row of values, not a single number")
        t, labels = self._target(y, target)
        settings = self.settings(y.shape[-1] if self.by_row else 1)
        dtype = self._precision(y, t, settings)
        nothing = kernels.absent(dtype)
        each = reduction == "none"

        # One long row fills every vector, so rows stay apart only where they must.
        shape = (1, y.size)
        weights, factors, option = NO_WEIGHTS, nothing, nothing
        count: float = y.size // y.shape[-1] if self.by_row else y.size
        if self.by_row and (
            each
            or len(labels)
            or sample_weight is not None
            or settings.class_weight is not None
            or self.formula in SOFTMAX_FORMULAS
        ):
            shape = (int(count), y.shape[-1])
        if settings.class_weight is not None:
            factors = np.broadcast_to(settings.class_weight.astype(dtype), shape)
        if sample_weight is not None:
            allowed = [y.shape[:-1]] if self.by_row else [y.shape[:1], y.shape]
            given, count = sample_weights(sample_weight, allowed)
            if self.by_row:
                weights = given.reshape(-1)
            elif given.size == y.size:
                weights = np.array([given.max() or 1.0])  # What is left fits float32.
                factors = given.reshape(shape) / weights
            else:
                weights, shape = given, (len(y), y.size // len(y))
                count *= shape[1]
            if reduction == "mean" and count == 0:
                raise InputError("sample_weight is all zeros, so the mean is undefined")
        if settings.first_option is not None:
            if settings.first_option.shape != y.shape:
                raise InputError(
                    f"variance has shape {settings.first_option.shape}; give one number, or an"
                    f" array of shape {y.shape}"
                )
            option = settings.first_option.reshape(shape)

        numbers = settings.numbers
        if self.formula == "kl_divergence" and settings.class_weight is None:
            numbers = numbers.copy()
            numbers[2] = _rounding_of_a_sum(y, t)

        divisor = count if reduction == "mean" else 1.0
        losses = np.empty((shape[0], 1) if self.by_row else shape, dtype) if each else nothing
        gradient = np.empty(shape, dtype) if with_gradient else nothing
        total = kernels.run(
            settings.variant(dtype, "labels" if len(labels) else "none" if t is None else "rows"),
            Operands(
                y.reshape(shape),
                nothing if t is None else t.reshape(shape),
                labels,
                weights,
                factors,
                option,
                numbers,
                1 / divisor,
                losses,
                gradient,
            ),
        )
        if total != total:
            self.explain_refusal(y, t)
        if with_gradient:
            gradient = _like(y, gradient.reshape(y.shape))
        if each:
            return _like(y, losses.reshape(y.shape[:-1] if self.by_row else y.shape)), gradient
        if divisor > 1 and (means := watched_means.get()) is not None:
            means.append(total / divisor)
        return total / divisor, gradient

    def explain_refusal(self, y: Array, t: Array | None) -> NoReturn:
        """Raise the error for input that the kernel found outside its domain."""
        for_predicted, for_target = self.domains()
        advice = ""
        if for_predicted is PROBABILITIES:
            link = "softmax" if self.by_row else "sigmoid"
            advice = f"; if these are logits, apply {link} first or use {link}_cross_entropy"
        for_predicted.require(y, self.takes, advice)
        if t is not None:
            advice = "; a target of the same shape holds probabilities, not class indices"
            for_target.require(t, "target", advice if for_target is PROBABILITIES else "")
        if self.formula in SOFTMAX_FORMULAS and np.isneginf(y).all(axis=-1).any():
            raise InputError("a row of logits is all -inf, which makes every class impossible")
        raise InputError(f"{self.name} overflows on these inputs; scale them down, or use float64")


def _rounding_of_a_sum(y: Array, t: Array | None) -> float:
    """By how much the sums of two distributions may differ, in the coarser of their types."""
    types = [array.dtype for array in (y, t) if array is not None and array.dtype.kind == "f"]
    return _SUM_ULPS * max(float(np.finfo(dtype).eps) for dtype in (_FLOAT64, *types))


def _like(predicted: Array, result: Array) -> Array:
    """Results are float32 for float32 predictions, even if the target called for float64."""
    if result.dtype == _FLOAT32 or predicted.dtype != _FLOAT32:
        return result
    with np.errstate(over="ignore"):
        return result.astype(_FLOAT32)
