"""The textbook's difference formulas, and the complex step."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from downslope._checks import Array, InputError
from downslope.derivatives.estimate import UNRELIABLE
from downslope.derivatives.lines import Derivatives, Lines
from downslope.derivatives.precision import DOUBLE, SINGLE, looks_single

# Truncation this many times the rounding shows that the step is far from its best.
_TOO_WIDE = 1e3
# A step shrinks at most this often, and by at most this factor at a time.
_RETRIES, _MOST_SHRINKING = 3, 1e-3
# A step of fewer units in the last place than this is mostly rounding.
_FEWEST_ULPS = 1e3
# Relative errors: one that needs no second try from another side, and one that still means much.
_GOOD_ENOUGH, _USABLE = 1e-4, 0.1
# The complex step's share of x. Its square is far below rounding, and it does not underflow.
_IMAGINARY_STEP, _SMALLEST_SCALED = 1e-20, 1e-280
# Complex arithmetic rounds several times in each operation.
_COMPLEX_ULPS = 16


class _DifferenceFormula(NamedTuple):
    """The first order + 1 nodes give the value; the others measure its leading error term."""

    nodes: tuple[float, ...]
    power: int
    constant: float


_FORMULAS = {
    ("central", 1): _DifferenceFormula((-1, 1, 0, 0.5), 2, 1),
    ("central", 2): _DifferenceFormula((-1, 0, 1, 0.5, -0.5), 2, 2),
    ("forward", 1): _DifferenceFormula((0, 1, 0.5), 1, 1),
    ("forward", 2): _DifferenceFormula((0, 1, 2, 0.5), 1, 6),
    ("backward", 1): _DifferenceFormula((0, -1, -0.5), 1, 1),
    ("backward", 2): _DifferenceFormula((0, -1, -2, -0.5), 1, 6),
}


def differences(lines: Lines, order: int, method: str, step: Array | None) -> Derivatives:
    """Apply one formula. Where it leaves the domain, shrink a chosen step or change sides."""
    if step is not None and (step < 2 * lines.storage * np.abs(lines.origin)).any():
        raise InputError("step is so small beside x that x + step rounds to x; take a larger one")
    derivatives = Derivatives.unknown(lines.centre.shape)
    derivatives.value[:], derivatives.error[:] = np.nan, np.inf
    cramped = np.ones(lines.centre.shape, bool)
    for name in dict.fromkeys((method, "forward", "backward")):
        index = np.flatnonzero(cramped.any(axis=1))
        if index.size:
            chosen, formula = lines.select(index), _FORMULAS[name, order]
            if step is None:
                found, left_domain = _with_own_step(chosen, order, formula)
            else:
                found = _apply(chosen, order, formula, step[index])[0]
                left_domain = ~np.isfinite(found.error)
            derivatives.adopt(
                index, found, cramped[index] & (found.error < derivatives.error[index])
            )
            cramped[index] &= left_domain & ~(found.error < _GOOD_ENOUGH * np.abs(found.value))
    derivatives.status[~np.isfinite(derivatives.error)] = UNRELIABLE
    return derivatives


def _with_own_step(
    lines: Lines, order: int, formula: _DifferenceFormula
) -> tuple[Derivatives, Array]:
    """Start where truncation and rounding balance at the line's scale; shrink while it helps.

    Also returns where the first step left the domain.
    """
    exponent = 1 / (formula.power + order)
    step = lines.scale * max(lines.precision, lines.storage) ** exponent
    best, excess, precision = _apply(lines, order, formula, step)
    if precision > lines.precision:
        return _with_own_step(replace(lines, precision=precision), order, formula)
    size, left_domain = np.abs(lines.origin), ~np.isfinite(best.error)
    index = np.arange(len(step))
    for _ in range(_RETRIES):
        unsettled = ~(excess <= _TOO_WIDE).all(axis=1) & (
            step > _FEWEST_ULPS * lines.storage * size[index]
        )
        index, step, excess = index[unsettled], step[unsettled], excess[unsettled]
        if not index.size:
            break
        straddles = (size[index] > 0) & (size[index] < step)
        shrink = np.fmax(excess.max(axis=1) ** -exponent, _MOST_SHRINKING)
        step = np.where(straddles, size[index] * precision**exponent, step * shrink)
        found, excess, _ = _apply(lines.select(index), order, formula, step)
        before = best.error[index] / np.abs(best.value[index])
        better = found.error / np.abs(found.value) < np.fmin(before / 2, _USABLE)
        best.adopt(index, found, better | ~np.isfinite(best.error[index]))
        excess[~better & (before < _USABLE)] = 0
    return best, left_domain


def _apply(
    lines: Lines, order: int, formula: _DifferenceFormula, step: Array
) -> tuple[Derivatives, Array, float]:
    """The derivatives, their truncation error over their rounding error, and the precision."""
    nodes = np.array(formula.nodes)
    points = lines.origin + np.multiply.outer(nodes, step)
    if lines.storage > DOUBLE:
        points = points.astype(np.float32).astype(np.float64)
    values = np.empty((len(nodes), *lines.centre.shape))
    values[nodes == 0] = lines.centre
    values[nodes != 0] = lines.sample(np.arange(len(step)), points[nodes != 0])
    single = looks_single(values.reshape(-1, values.shape[2])).any()
    precision = max(lines.precision, SINGLE * bool(single))
    # Divided differences over the points really taken, in units of the step.
    places, step = ((points - lines.origin) / step)[:, :, None], step[:, None]
    table = [values]
    for gap in range(1, len(nodes)):
        table.append(np.diff(table[-1], axis=0) / (places[gap:] - places[:-gap]))
    to_derivative = step**-order
    value = order * table[order][0] * to_derivative
    truncation = 2 * formula.constant * np.abs(table[-1][0]) * to_derivative
    moved = np.abs(lines.origin[:, None] * table[1][0] / step)
    rounding = 2 * order**2 * precision * (np.abs(values).max(axis=0) + moved) * to_derivative
    excess = np.where(truncation == 0, 0, truncation / rounding)
    status = UNRELIABLE * ((excess > _TOO_WIDE) & (truncation > 0.5 * np.abs(value)))
    steps = np.broadcast_to(step, value.shape).copy()
    return (
        Derivatives(value, truncation + rounding, status, steps, np.abs(value)),
        excess,
        precision,
    )


def complex_step_lines(lines: Lines, step: Array | None) -> Lines:
    """The lines' first derivatives, Im f(x + ih) / h, as lines in their own right."""
    size = np.abs(lines.origin)
    scale = np.where(size > _SMALLEST_SCALED, np.minimum(size, 1), 1)
    height = _IMAGINARY_STEP * scale if step is None else step

    def evaluate(index: Array, points: Array) -> Array:
        values: Array = lines.evaluate(index, points + 1j * height[index]).imag
        return np.asarray(values / height[index, None])

    return replace(lines, evaluate=evaluate, centre=evaluate(np.arange(size.size), lines.origin))


def complex_step(lines: Lines, step: Array | None) -> Derivatives:
    """No values are subtracted, so a tiny step leaves only the rounding of the result."""
    value = complex_step_lines(lines, step).centre
    error = _COMPLEX_ULPS * lines.precision * np.abs(value)
    if step is not None:
        error += 3 * np.abs(value - complex_step_lines(lines, step / 2).centre)
    status = UNRELIABLE * ~np.isfinite(value)
    return Derivatives(value, error, status, np.zeros_like(value), np.abs(value))
