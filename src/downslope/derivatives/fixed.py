"""The textbook's difference formulas, and the complex step."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from downslope._checks import Array
from downslope.derivatives.estimate import UNRELIABLE
from downslope.derivatives.lines import Lines, Slopes
from downslope.derivatives.precision import DOUBLE, SINGLE, looks_single


class _Formula(NamedTuple):
    """The first order + 1 nodes give the value; the others measure its leading error term."""

    nodes: tuple[float, ...]
    power: int
    constant: float


_FORMULAS = {
    ("central", 1): _Formula((-1, 1, 0, 0.5), 2, 1),
    ("central", 2): _Formula((-1, 0, 1, 0.5, -0.5), 2, 2),
    ("forward", 1): _Formula((0, 1, 0.5), 1, 1),
    ("forward", 2): _Formula((0, 1, 2, 0.5), 1, 6),
    ("backward", 1): _Formula((0, -1, -0.5), 1, 1),
    ("backward", 2): _Formula((0, -1, -2, -0.5), 1, 6),
}


def differences(lines: Lines, order: int, method: str, step: Array | None) -> Slopes:
    """Apply one formula. Where it leaves the domain, shrink a chosen step or change sides."""
    if step is not None and (step < 2 * lines.storage * np.abs(lines.origin)).any():
        raise ValueError("step is so small beside x that x + step rounds to x; take a larger one")
    slopes = Slopes.unknown(lines.centre.shape)
    slopes.value[:], slopes.error[:] = np.nan, np.inf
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
            slopes.adopt(index, found, cramped[index] & (found.error < slopes.error[index]))
            cramped[index] &= left_domain & ~(found.error < 1e-4 * np.abs(found.value))
    slopes.status[~np.isfinite(slopes.error)] = UNRELIABLE
    return slopes


def _with_own_step(lines: Lines, order: int, formula: _Formula) -> tuple[Slopes, Array]:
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
    for _ in range(3):
        unsettled = ~(excess <= 1e3).all(axis=1) & (step > 1e3 * lines.storage * size[index])
        index, step, excess = index[unsettled], step[unsettled], excess[unsettled]
        if not index.size:
            break
        straddles = (size[index] > 0) & (size[index] < step)
        shrink = np.fmax(excess.max(axis=1) ** -exponent, 1e-3)
        step = np.where(straddles, size[index] * precision**exponent, step * shrink)
        found, excess, _ = _apply(lines.select(index), order, formula, step)
        before = best.error[index] / np.abs(best.value[index])
        better = found.error / np.abs(found.value) < np.fmin(before / 2, 0.1)
        best.adopt(index, found, better | ~np.isfinite(best.error[index]))
        excess[~better & (before < 0.1)] = 0
    return best, left_domain


def _apply(lines: Lines, order: int, formula: _Formula, step: Array) -> tuple[Slopes, Array, float]:
    """Return the slopes, their truncation error over their rounding error, and the precision."""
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
    status = UNRELIABLE * ((excess > 1e3) & (truncation > 0.5 * np.abs(value)))
    steps = np.broadcast_to(step, value.shape).copy()
    return Slopes(value, truncation + rounding, status, steps, np.abs(value)), excess, precision


def complex_slopes(lines: Lines, step: Array | None) -> Lines:
    """The lines' first derivatives, Im f(x + ih) / h, as lines in their own right."""
    size = np.abs(lines.origin)
    height = 1e-20 * np.where(size > 1e-280, np.minimum(size, 1), 1) if step is None else step

    def evaluate(index: Array, points: Array) -> Array:
        values: Array = lines.evaluate(index, points + 1j * height[index]).imag
        return np.asarray(values / height[index, None])

    return replace(lines, evaluate=evaluate, centre=evaluate(np.arange(size.size), lines.origin))


def complex_step(lines: Lines, step: Array | None) -> Slopes:
    """No values are subtracted, so a tiny step leaves only the rounding of the result."""
    value = complex_slopes(lines, step).centre
    error = 16 * lines.precision * np.abs(value)
    if step is not None:
        error += 3 * np.abs(value - complex_slopes(lines, step / 2).centre)
    status = UNRELIABLE * ~np.isfinite(value)
    return Slopes(value, error, status, np.zeros_like(value), np.abs(value))
