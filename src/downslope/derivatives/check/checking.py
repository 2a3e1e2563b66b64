"""Checking a gradient derived by hand against differences of the function."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from downslope._checks import Array, InputTypeError, number
from downslope.derivatives.calling.bounds import read_bounds
from downslope.derivatives.calling.evaluator import Evaluator, evaluator_for
from downslope.derivatives.calling.layout import PointLayout
from downslope.derivatives.calling.policy import with_args
from downslope.derivatives.calling.workers import Workers
from downslope.derivatives.check.directions import DirectionalCheck
from downslope.derivatives.check.verdict import (
    ERROR_MARGIN,
    ROWS,
    SMALLEST_SLIP,
    Comparison,
    GradientCheck,
    Verdict,
    explain_fault,
)
from downslope.derivatives.estimate import JUMP, KINK, OK, UNRELIABLE
from downslope.derivatives.lines import Lines
from downslope.derivatives.methods import differentiate
from downslope.derivatives.precision import DOUBLE, SINGLE, looks_single, precision_of

_MOST_ENTRYWISE = 500  # at about ten evaluations each
# Once a fault is found, no further entry is measured after this many evaluations.
_BUDGET = 140
# The rounding that a long backward pass gathers, in float64 and in float32.
_DOUBLE_RTOL, _SINGLE_RTOL = 1e-8, 1e-4
# An entry that is a small difference of large terms carries their rounding. This power of rtol
# is some hundreds of units in the last place of float64, and a few of float32.
_CANCELLATION_POWER = 1.6
# The relative error that will do for a measurement: a tenth of the smallest slip.
_ENOUGH = SMALLEST_SLIP / 10
# Short steps cross few kinks. This power of the precision shortens them about 90 times in float64.
_SHORT_POWER = 0.125
# A measurement with a relative error above this may have kinks hidden in its noise.
_BLURRED = 1e-3
# An eps weighs more in some rows of a batch than in the typical one, by up to about this factor.
_ROW_SPREAD = 30
# How often the directions are tried again with more allowance for such an eps.
_RETRIES = 3

_KINK = (
    "f has a kink or a jump at x{}, so it has no gradient there. Nothing else was found wrong;"
    " move x slightly and check again."
)
_INCONCLUSIVE = (
    "noise or rounding in f hides its slope, so an error of 0.1% could pass unseen. Compute f in"
    " float64, fix any random seed, and leave out large constant terms."
)


def check_gradient(
    f: Callable[..., Any],
    grad: Callable[..., Any],
    x: Any,
    *,
    rtol: float | None = None,
    entrywise: bool | None = None,
    bounds: Any = None,
    args: Any = (),
    vectorized: bool = False,
    workers: Workers = None,
    in_place: bool = False,
) -> GradientCheck:
    """Compare `grad(x)` with numerical derivatives of `f`, to within their measured error.

    Args:
        f: Returns one number.
        grad: A function of `x` that returns the gradient in the form of `x`.
        x: A number, a list, an array, or a dict of them.
        rtol: The relative error allowed to `grad` itself. By default up to 3e-4 passes, as from
            an eps in a logarithm that `grad` leaves out, and `digits` says how many agree.
        entrywise: Whether to measure every entry, or to check along random directions and narrow
            down to a faulty entry. The default is to measure every entry of up to 500.
        bounds, args, vectorized, workers, in_place: As for `gradient`. `grad` gets `args` too.

    >>> check_gradient(lambda x: (x**2).sum(), lambda x: -2 * x, [3.0, 4.0]).message
    'the gradient has its sign flipped.'
    """
    if not callable(grad):
        raise InputTypeError(
            "grad must be a function of x; for a fixed array, pass lambda x: array"
        )
    layout = PointLayout(x)
    f, grad = with_args(f, args), with_args(grad, args, "grad")
    lower, upper = read_bounds(bounds, layout)
    with evaluator_for(
        f, layout, vectorized=vectorized, workers=workers, in_place=in_place
    ) as evaluator:
        evaluator.require_scalar("check a weighted sum of its values")
        given, precision = _flat_gradient(grad(x if in_place else layout.point()), layout)
        leniency = SMALLEST_SLIP if rtol is None else 0.0
        if rtol is None:
            rtol = _DOUBLE_RTOL if precision == DOUBLE else max(_SINGLE_RTOL, 8 * precision)
        rtol = number(rtol, "rtol", at_least=0)
        checker = _Checker(evaluator, evaluator.coordinates(lower, upper), given, rtol, leniency)
        if not np.isfinite(given).all():
            return checker.report(checker.compare(np.flatnonzero(~np.isfinite(given))[:ROWS]))
        if layout.size <= _MOST_ENTRYWISE if entrywise is None else entrywise:
            return checker.report(checker.compare(np.arange(layout.size)))
        return checker.along_directions()


def assert_gradient(
    f: Callable[..., Any], grad: Callable[..., Any], x: Any, **options: Any
) -> GradientCheck:
    """Raise an AssertionError with the report of `check_gradient`, unless its verdict is "ok"."""
    __tracebackhide__ = True  # pytest then points at the caller's line.
    check = check_gradient(f, grad, x, **options)
    if not check.ok:
        raise AssertionError(str(check))
    return check


def _flat_gradient(result: Any, layout: PointLayout) -> tuple[Array, float]:
    """The gradient as one vector, and its precision."""
    arrays = layout.parts(result)
    flat = np.concatenate(arrays, dtype=np.float64)
    hidden = SINGLE * bool(looks_single(flat))
    return flat, max(hidden, *(precision_of(array.dtype) for array in arrays))


class _Checker:
    """`rtol` is the gradient's rounding; `leniency` is the relative gap that is still no slip."""

    def __init__(
        self, evaluator: Evaluator, axes: Lines, given: Array, rtol: float, leniency: float
    ) -> None:
        self.leniency = leniency
        self.evaluator, self.axes, self.given, self.rtol = evaluator, axes, given, rtol
        self.layout = evaluator.layout
        # How much f changes, by the gradient's own account, along its steepest coordinate.
        self.largest = np.max(np.abs(given) * axes.scale, where=np.isfinite(given), initial=0)

    def compare(self, index: Array) -> Comparison:
        given, axes = self.given[index], self.axes.select(index)
        enough = np.nan_to_num(_ENOUGH * np.abs(given), posinf=0)
        short = replace(axes, scale=axes.scale * max(axes.precision, axes.storage) ** _SHORT_POWER)
        value, error, status, step, steepness = (
            column[:, 0] for column in differentiate(short, 1, tolerance=enough)
        )
        # Noise that most entries show is there for all, even those that sit on a tread of rounding.
        noises = (error * step)[(steepness > 0) & (status == OK)]
        if noises.size > 1:
            error = np.maximum(error, np.median(noises) / step)
        gap, block_size = np.abs(given - value), self._block_maxima()[index] / axes.scale
        cancellation = self.rtol**_CANCELLATION_POWER * block_size
        tolerance = ERROR_MARGIN * error + self.rtol * np.abs(value) + cancellation
        tolerance = np.maximum(tolerance, self._approximation(gap, np.abs(value), block_size))
        visible = max(self.largest, np.nan_to_num(steepness * axes.scale).max())
        verdicts = np.full(len(index), "ok", dtype=object)
        verdicts[(error * axes.scale > SMALLEST_SLIP * visible) & (visible > 0)] = "inconclusive"
        verdicts[~(gap <= tolerance)] = "wrong"
        marginal = (gap > tolerance) & (gap < ERROR_MARGIN * tolerance)
        verdicts[marginal & (error > _BLURRED * np.abs(value))] = "inconclusive"
        verdicts[status == UNRELIABLE] = "inconclusive"
        verdicts[np.isin(status, (KINK, JUMP))] = "kink"
        idle = {self.layout.block_of(entry).key for entry in index[(value == 0) & (given != 0)]}
        blocks = [block for block in self.layout.blocks if block.key in idle]
        self.evaluator.refuse_ignored_argument(blocks, self.axes.lower, self.axes.upper)
        return Comparison(index, given, value, tolerance, verdicts)

    def _approximation(self, gap: Array, size: Array, block_size: Array) -> Array:
        """The gap allowed to a gradient that belongs to a function very close to f.

        Such a gradient is a little off everywhere, so the typical entry shows by how much. Entries
        that are small by cancellation then carry that share of the large ones. A slip in one entry
        of an otherwise exact gradient earns no such allowance.
        """
        relative = (gap / size)[(size > 0) & np.isfinite(gap)]
        typical = float(np.quantile(relative, 0.5, method="lower")) if relative.size else 0.0
        shared = min(_ROW_SPREAD * typical, self.leniency) if typical <= self.leniency else 0.0
        return np.maximum(self.leniency * size, shared * block_size)

    def _block_maxima(self) -> Array:
        sizes: Array = np.nan_to_num(np.abs(self.given) * self.axes.scale, posinf=0)
        for block in self.layout.blocks:
            sizes[block.start : block.stop] = sizes[block.start : block.stop].max(initial=0)
        return sizes

    def report(self, comparison: Comparison, fallback: Verdict = "ok") -> GradientCheck:
        """`fallback` is what is known apart from these entries."""
        found = {*comparison.verdicts, fallback}
        worst = comparison.worst(self.layout)
        if "wrong" in found:
            fault = explain_fault(comparison, self.layout, self.given) or (
                "the gradient disagrees with f along a random direction, though no single entry"
                " was shown to be at fault"
            )
            return self._check("wrong", fault if fault.endswith("?") else f"{fault}.", worst)
        if "kink" in found:
            places = [entry.label for entry in worst if entry.verdict == "kink"]
            return self._check("kink", _KINK.format(f" along {places[0]}" if places else ""), worst)
        if "inconclusive" in found:
            return self._check("inconclusive", _INCONCLUSIVE, worst)
        scale = self.axes.scale[comparison.index]
        gap = np.abs(comparison.given - comparison.numerical) * scale
        agreed = f"all {len(comparison.index)} entries agree with the numerical gradient"
        return self._agreement(agreed, gap.max() / (self.largest or math.inf), worst)

    def _agreement(self, message: str, relative_gap: float, worst: Any = ()) -> GradientCheck:
        digits = max(0, math.floor(-math.log10(max(relative_gap, DOUBLE))))
        message = f"{message}, to {digits} digits."
        return GradientCheck("ok", message, worst, self.evaluator.evaluations, digits)

    def _check(self, verdict: Verdict, message: str, worst: Any = ()) -> GradientCheck:
        return GradientCheck(verdict, message, worst, self.evaluator.evaluations)

    def along_directions(self) -> GradientCheck:
        rtol = self.rtol
        for _ in range(1 + _RETRIES):
            directions = DirectionalCheck(self.evaluator, self.axes, self.given, rtol)
            verdict, suspect = directions.examine()
            if suspect is None:
                if verdict != "ok":
                    return self._check(verdict, _INCONCLUSIVE)
                agreed = f"the gradient agrees with f along {directions.count} random directions"
                return self._agreement(agreed, directions.relative_gap)
            # A small gap is a slip in a few entries, or else spread over all and harmless.
            is_small = verdict != "kink" and directions.relative_gap < self.leniency
            if not is_small or self.compare(np.array([suspect])).verdicts[0] != "ok":
                break
            rtol = min(_ROW_SPREAD * directions.relative_gap, self.leniency)
        assert suspect is not None
        parts = []
        for entry in dict.fromkeys(self._telling_entries(suspect)):
            parts.append(self.compare(np.array([entry])))
            if self.evaluator.evaluations > _BUDGET:
                break
        return self.report(Comparison(*map(np.concatenate, zip(*parts, strict=True))), verdict)

    def _telling_entries(self, suspect: int) -> Iterator[int]:
        """The suspect, then large entries that show how far its fault extends."""
        own = self.layout.block_of(suspect)
        yield suspect
        for block in sorted(self.layout.blocks, key=lambda block: block is not own):
            ranked = np.argsort(-np.abs(self.given[block.start : block.stop]))
            yield from (block.start + ranked[: 3 if block is own else 2]).tolist()
