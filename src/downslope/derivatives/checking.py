"""Checking a gradient derived by hand against differences of the function."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from downslope._checks import Array, number, real_array
from downslope.derivatives.directions import Directions
from downslope.derivatives.estimate import JUMP, KINK, OK, UNRELIABLE
from downslope.derivatives.layout import Layout
from downslope.derivatives.lines import Lines
from downslope.derivatives.methods import differentiate
from downslope.derivatives.precision import DOUBLE, SINGLE, looks_single, precision_of
from downslope.derivatives.problem import Problem, posed
from downslope.derivatives.verdict import Comparison, GradientCheck, Verdict, explain_fault
from downslope.derivatives.workers import Workers

_MOST_ENTRYWISE = 500
# Once a fault is found, no further entry is measured after this many evaluations.
_BUDGET = 140

_KINK = (
    "f has a kink or a jump at x{}, so it has no gradient there. Nothing else was found wrong;"
    " move x slightly and check again."
)
_INCONCLUSIVE = (
    "noise or rounding in f hides its slope, so an error of 0.1% could pass unseen. Compute f in"
    " float64, fix any random seed, and leave out large constant terms."
)


def check_gradient(
    f: Callable[[Any], Any],
    grad: Callable[[Any], Any],
    x: Any,
    *,
    rtol: float | None = None,
    entrywise: bool | None = None,
    bounds: Any = None,
    vectorized: bool = False,
    workers: Workers = None,
    in_place: bool = False,
) -> GradientCheck:
    """Compare `grad(x)` with numerical derivatives of `f`, to within their measured error.

    Args:
        f: Returns one number.
        grad: A function of `x` that returns the gradient in the form of `x`.
        x: A number, a list, an array, or a dict of them.
        rtol: The relative error allowed to `grad` itself. The default suits its precision:
            1e-8 for float64 and 1e-4 for float32.
        entrywise: Whether to measure every entry, or to check along random directions and narrow
            down to a faulty entry. The default is to measure every entry of up to 500.
        bounds, vectorized, workers, in_place: As for `gradient`; `grad` gets one point.

    >>> check_gradient(lambda x: (x**2).sum(), lambda x: -2 * x, [3.0, 4.0]).message
    'the gradient has its sign flipped.'
    """
    if not callable(grad):
        raise TypeError("grad must be a function of x; for a fixed array, pass lambda x: array")
    layout = Layout(x)
    lower, upper, _ = layout.limits(bounds, None)
    with posed(f, layout, vectorized=vectorized, workers=workers, in_place=in_place) as problem:
        problem.require_scalar("check a weighted sum of its values")
        given, precision = _flat_gradient(grad(x if in_place else layout.point()), layout)
        if rtol is None:
            rtol = 1e-8 if precision == DOUBLE else max(1e-4, 8 * precision)
        checker = _Checker(
            problem, problem.coordinates(lower, upper), given, number(rtol, "rtol", at_least=0)
        )
        if not np.isfinite(given).all():
            return checker.report(checker.compare(np.flatnonzero(~np.isfinite(given))[:5]))
        if layout.size <= _MOST_ENTRYWISE if entrywise is None else entrywise:
            return checker.report(checker.compare(np.arange(layout.size)))
        return checker.along_directions()


def assert_gradient(
    f: Callable[[Any], Any], grad: Callable[[Any], Any], x: Any, **options: Any
) -> GradientCheck:
    """Raise an AssertionError with the report of `check_gradient`, unless its verdict is "ok"."""
    __tracebackhide__ = True  # pytest then points at the caller's line.
    check = check_gradient(f, grad, x, **options)
    if not check.ok:
        raise AssertionError(str(check))
    return check


def _flat_gradient(result: Any, layout: Layout) -> tuple[Array, float]:
    """The gradient as one vector, and its precision."""
    keys = [block.key for block in layout.blocks]
    if layout.is_dict and not (isinstance(result, Mapping) and set(result) == set(keys)):
        found = list(result) if isinstance(result, Mapping) else type(result).__name__
        raise ValueError(f"grad must return a dict with x's keys {keys}, but returned {found}")
    arrays = []
    for block in layout.blocks:
        array = real_array(result[block.key] if layout.is_dict else result, "the value of grad")
        if array.shape != block.shape and not array.size == block.stop - block.start == 1:
            hint = "; it looks transposed" if array.shape[::-1] == block.shape else ""
            raise ValueError(
                f"grad returned shape {array.shape} for {block.name} of shape {block.shape}{hint}"
            )
        arrays.append(array.ravel())
    flat = np.concatenate(arrays, dtype=np.float64)
    hidden = SINGLE * bool(looks_single(flat))
    return flat, max(hidden, *(precision_of(array.dtype) for array in arrays))


class _Checker:
    def __init__(self, problem: Problem, axes: Lines, given: Array, rtol: float) -> None:
        self.problem, self.axes, self.given, self.rtol = problem, axes, given, rtol
        self.layout = problem.layout
        # How much f changes, by the gradient's own account, along its steepest coordinate.
        self.largest = np.max(np.abs(given) * axes.scale, where=np.isfinite(given), initial=0)

    def compare(self, index: Array) -> Comparison:
        given, axes = self.given[index], self.axes.select(index)
        enough = np.nan_to_num(3e-5 * np.abs(given), posinf=0)
        # Short steps cross few kinks, and a check needs fewer digits than long ones would give.
        short = replace(axes, scale=axes.scale * max(axes.precision, axes.storage) ** 0.125)
        value, error, status, step, steepness = (
            column[:, 0] for column in differentiate(short, 1, tolerance=enough)
        )
        # Noise that most entries show is there for all, even those that sit on a tread of rounding.
        noises = (error * step)[(steepness > 0) & (status == OK)]
        if noises.size > 1:
            error = np.maximum(error, np.median(noises) / step)
        # An entry that is a small difference of large terms carries their rounding.
        cancellation = self.rtol**1.6 * self._block_maxima()[index] / axes.scale
        tolerance = 3 * error + self.rtol * np.abs(value) + cancellation
        visible = max(self.largest, np.nan_to_num(steepness * axes.scale).max())
        verdicts = np.full(len(index), "ok", dtype=object)
        verdicts[(error * axes.scale > 3e-4 * visible) & (visible > 0)] = "inconclusive"
        gap = np.abs(given - value)
        verdicts[~(gap <= tolerance)] = "wrong"
        # A blurred measurement may have kinks hidden in its noise, so it needs a wider margin.
        blurred = (error > 1e-3 * np.abs(value)) & (gap > tolerance) & (gap < 3 * tolerance)
        verdicts[blurred] = "inconclusive"
        verdicts[status == UNRELIABLE] = "inconclusive"
        verdicts[np.isin(status, (KINK, JUMP))] = "kink"
        idle = {self.layout.block_of(entry).key for entry in index[(value == 0) & (given != 0)]}
        blocks = [block for block in self.layout.blocks if block.key in idle]
        self.problem.refuse_ignored_argument(blocks, self.axes.lower, self.axes.upper)
        return Comparison(index, given, value, tolerance, verdicts)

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
        message = f"all {len(comparison.index)} entries agree with the numerical gradient."
        return self._check("ok", message, worst)

    def _check(self, verdict: Verdict, message: str, worst: Any = ()) -> GradientCheck:
        return GradientCheck(verdict, message, worst, self.problem.evaluations)

    def along_directions(self) -> GradientCheck:
        directions = Directions(self.problem, self.axes, self.given, self.rtol)
        verdict, suspect = directions.examine()
        if suspect is None:
            count = directions.count
            agreed = f"the gradient agrees with f along {count} random directions."
            return self._check(verdict, agreed if verdict == "ok" else _INCONCLUSIVE)
        parts = []
        for entry in dict.fromkeys(self._telling_entries(suspect)):
            parts.append(self.compare(np.array([entry])))
            if self.problem.evaluations > _BUDGET:
                break
        return self.report(Comparison(*map(np.concatenate, zip(*parts, strict=True))), verdict)

    def _telling_entries(self, suspect: int) -> Iterator[int]:
        """The suspect, then large entries that show how far its fault extends."""
        own = self.layout.block_of(suspect)
        yield suspect
        for block in sorted(self.layout.blocks, key=lambda block: block is not own):
            ranked = np.argsort(-np.abs(self.given[block.start : block.stop]))
            yield from (block.start + ranked[: 3 if block is own else 2]).tolist()
