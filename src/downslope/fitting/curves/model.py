"""The caller's model, called with one set of parameters or with a whole block of them."""

import math
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from downslope._checks import Array, InputError, InputTypeError
from downslope.derivatives.calling.policy import DOMAIN_ERRORS, real_or_nan
from downslope.fitting.curves.data import Block, as_real
from downslope.fitting.curves.tracing import UNTRACED, trace
from downslope.fitting.kernels.formulas import Formula
from downslope.problem.function import BudgetSpentError

_CALL_VALUES = 1 << 15  # in one call, so that the model's temporary arrays stay in the cache
_SAME = 1e-11  # of the largest value: NumPy may round a block otherwise than a row
_SPOT_CHECKED = 64  # From this many rows, one is also computed alone, which adds little.
_one_at_a_time = threading.RLock()  # A model that loops may keep state.


class Model:
    """`f(x, *parameters)`. Outside its domain, the values are NaN.

    In a block, each parameter is an array that broadcasts against x. Plain calls check that this
    gives the same values; once it has not, the model is only ever called row by row. A traced
    formula is checked in the same way.

    Attributes:
        calls: Of `f`, with a block or a row. A step of the runs on its formula counts as one.
    """

    def __init__(self, f: Callable[..., Any], is_complex: bool, budget: float = math.inf) -> None:
        self.f, self.is_complex, self.budget = f, is_complex, budget
        self.calls, self.broadcasts, self.traces = 0, True, not is_complex

    def curve(self, x: Any, parameters: Any, points: int) -> Array:
        """The real values of one call. It is not counted, and errors pass through."""
        values = self._real(self.f(x, *parameters))
        if values.shape == (points,):
            return as_real(values) if self.is_complex else values
        if values.size != 1:
            raise InputError(
                f"the model returned shape {values.shape} for {points} points; it must return one"
                " value for each point of a curve"
            )
        values = np.full(points, values.item())
        return as_real(values) if self.is_complex else values

    def check(self, block: Block, parameters: Array) -> None:
        """Compare a block with plain calls, for the first curve, at these parameters and others."""
        self._together(block, np.zeros(1, np.int64), parameters[None], range(len(parameters)))

    def formula(self, block: Block, count: int, free: Array) -> Formula:
        """The model of `count` parameters, traced at the block's x if it can be."""
        if self.traces and self.broadcasts:
            self.spend()
            with suppress(Exception):  # A true error is raised again by a plain call.
                if block.places is None:
                    return trace(self.f, block.x, count, free, (1, block.y.shape[1]))
                x = block.x.take(block.places, block.axis)
                return trace(self.f, x, count, free, block.y.shape)
        self.traces = False
        return UNTRACED

    def gives(self, values: Array, block: Block, curve: int, parameters: Array) -> bool:
        """Whether a plain call gives these values."""
        return _agree(values, self._alone(block, curve, parameters), block.weights[curve] > 0)

    def values(self, block: Block, curves: Array, parameters: Array) -> Array:
        """From curves × sets × parameters, to curves × sets × points."""
        count = parameters.shape[0] * parameters.shape[1]
        checked = [self.calls % count] if count >= _SPOT_CHECKED else []
        if count > 1 and (values := self._together(block, curves, parameters, checked)) is not None:
            return values
        with _one_at_a_time:
            pairs = zip(curves.tolist(), parameters, strict=True)
            return np.array([[self._alone(block, at, row) for row in rows] for at, rows in pairs])

    def batch(self, block: Block, sets: int) -> int:
        """How many curves to take in one call, with this many sets of parameters each."""
        return max(1, _CALL_VALUES // (sets * block.y.shape[1]))

    def _together(self, block: Block, curves: Array, sets: Array, checked: Any) -> Array | None:
        if not self.broadcasts:
            return None
        self.spend()
        x, values = block.x, None
        shape = (*sets.shape[:2], block.y.shape[1] // (1 + self.is_complex))
        # A model can refuse arrays in many ways. A true error is raised again by a plain call.
        with suppress(Exception):
            if block.places is not None:
                x = x.take(block.places[curves, None], block.axis)
            found = self._real(self.f(x, *sets.transpose(2, 0, 1).copy()[..., None]))
            found = found if found.shape == shape else np.broadcast_to(found, shape).copy()
            values = as_real(found) if self.is_complex else np.ascontiguousarray(found)
        self.broadcasts &= values is not None
        for place in checked:
            at, row = divmod(place, shape[1])
            if self.broadcasts and values is not None:
                self.broadcasts &= self.gives(values[at, row], block, curves[at], sets[at, row])
        return values if self.broadcasts else None

    def _alone(self, block: Block, curve: int, parameters: Array) -> Array:
        self.spend()
        length, width = block.lengths[curve], block.y.shape[1]
        try:
            values = self.curve(block.x_of(curve), parameters, length)
        except InputError:
            raise
        except DOMAIN_ERRORS:
            return np.full(width, math.nan)
        if len(values) == width:
            return values.copy()  # f may reuse its array.
        padded = np.zeros((1 + self.is_complex, width // (1 + self.is_complex)))
        padded[:, :length] = values.reshape(-1, length)
        return padded.ravel()

    def _real(self, values: Any) -> Array:
        """Or complex, if y is."""
        if self.is_complex:
            return np.asarray(values, np.complex128)
        if type(values) is np.ndarray and values.dtype == np.float64:
            return values
        if values is None:
            raise InputTypeError("the model returned None; it must return its values at x")
        return real_or_nan(values, "the result of the model")

    def spend(self, calls: int = 1) -> None:
        if self.calls + calls > self.budget:
            raise BudgetSpentError
        self.calls += calls


def _agree(first: Array, second: Array, counted: Array) -> bool:
    if first.tobytes() == second.tobytes():
        return True
    first, second = first[counted], second[counted]
    if not (np.isfinite(first).all() or np.isfinite(second).all()):
        return True
    return bool(np.abs(first - second).max(initial=0) <= _SAME * np.abs(second).max(initial=0))
