"""A loss written by the user in NumPy."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from downslope._checks import Array, InputError, require_finite
from downslope.engine.kernels.scoring import through_link_kernel
from downslope.losses.kernels import NO_LABELS
from downslope.network.differences import output_slopes
from downslope.network.objective import LogitLoss, Targets

RowFunction = Callable[[Array, Array], ArrayLike]

_PROBE_ROWS = 7


@dataclass(frozen=True)
class OwnLoss:
    """`function(outputs, target)` gives one loss for each row.

    `gradient(outputs, target)` gives each row's derivative in its outputs, and is checked against
    differences before training. Without it, pass the bare function as `loss=`.
    """

    function: RowFunction
    gradient: RowFunction | None = None


class OwnLogitLoss(LogitLoss):
    """Calls the user's function in float64. `sample` gives the logits of the first rows."""

    def __init__(
        self, loss: OwnLoss, outputs: int, link: str | None, dtype: np.dtype[Any], sample: Array
    ) -> None:
        super().__init__(outputs, link, dtype)
        self._loss, self._sample = loss, self.linked(sample[:_PROBE_ROWS].astype(np.float64))
        self._form: Callable[[Array], Array] | None = None

    def _target(self, y: Any, name: str) -> tuple[Array, Array]:
        require_finite(y, name)
        if self._form is None:
            self._form = self._working_form(y)
            self._check_gradient(self._form(y[: len(self._sample)]))
        return y, NO_LABELS

    def _working_form(self, y: Array) -> Callable[[Array], Array]:
        """The first shape of target with which the function treats every row on its own.

        A flat target against a column of outputs would broadcast to a square, and train on
        nonsense without a word. Which shape the function expects can only be found by trying.
        """
        forms: list[Callable[[Array], Array]] = [np.asarray]
        if y.ndim == 1:
            forms = [lambda t: t[:, None], np.asarray]
            if self.outputs > 1 and y.dtype.kind in "iu" and 0 <= y.min() <= y.max() < self.outputs:
                forms.insert(0, lambda t: (t[:, None] == np.arange(self.outputs)).astype(float))
        # Rows must differ for a mix-up to show, so take targets from all over.
        targets = (
            np.sort(y, axis=0)[np.linspace(0, len(y) - 1, len(self._sample)).astype(int)]
            if y.ndim == 1
            else y[: len(self._sample)]
        )
        failures = []
        for form in forms:
            try:
                self._require_rowwise(form(targets))
            except (ValueError, IndexError, TypeError) as error:
                failures.append(error)
            else:
                return form
        raise InputError(f"the loss function does not work: {failures[0]}") from failures[0]

    def _require_rowwise(self, target: Array) -> None:
        picks = np.arange(_PROBE_ROWS + (self.outputs == _PROBE_ROWS)) % len(target)
        together = self._call(self._sample[picks], target[picks])
        pairs = [picks[[row, row]] for row in range(len(picks))]
        apart = [self._call(self._sample[pair], target[pair])[0] for pair in pairs]
        if not np.allclose(together, apart, rtol=1e-5, atol=0, equal_nan=True):
            raise InputError(
                f"a row's loss depends on other rows; outputs have shape (rows, {self.outputs}),"
                " so look for broadcasting, or a sum or mean over the rows"
            )

    def _call(self, outputs: Array, target: Array) -> Array:
        losses = np.asarray(self._loss.function(outputs, target), np.float64)
        if losses.shape not in ((len(outputs),), (len(outputs), 1)):
            raise InputError(
                f"it must return one loss for each row, but for outputs of shape {outputs.shape} it"
                f" returned shape {losses.shape}"
            )
        return losses.reshape(-1)

    def _gradient(self, outputs: Array, target: Array) -> Array:
        assert self._loss.gradient is not None
        gradient = np.array(self._loss.gradient(outputs, target), np.float64)
        if gradient.shape != outputs.shape and (
            self.outputs > 1 or gradient.shape != (len(outputs),)
        ):
            raise InputError(
                f"the loss's gradient must have the shape of the outputs, {outputs.shape}, not"
                f" {gradient.shape}"
            )
        return gradient.reshape(outputs.shape)

    def _check_gradient(self, target: Array) -> None:
        if self._loss.gradient is None:
            return
        from downslope.derivatives import check_gradient

        check = check_gradient(
            lambda outputs: self._call(outputs, target).sum(),
            lambda outputs: self._gradient(outputs, target),
            self._sample,
        )
        if check.verdict == "wrong":
            raise InputError(f"the gradient given with the loss does not match it. {check}")

    def row_losses(self, logits: Array, targets: Targets) -> Array:
        assert self._form is not None
        outputs = self.linked(logits.astype(np.float64))
        return self._call(outputs, self._form(targets.values.copy()))

    def slopes(self, logits: Array, targets: Targets) -> Array:
        """The derivative of each row's loss in its logits."""
        assert self._form is not None
        logits = logits.astype(np.float64)
        if self._loss.gradient is None:
            return output_slopes(logits, self, targets)
        outputs = self.linked(logits)
        gradient = self._gradient(outputs, self._form(targets.values))
        if self.link:
            through_link_kernel()(outputs, gradient, self.link == "softmax")
        return gradient
