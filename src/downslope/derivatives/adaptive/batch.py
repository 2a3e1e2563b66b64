"""Settling the plainly smooth entries of many lines with array arithmetic."""

from typing import Any

import numpy as np

from downslope._checks import Array
from downslope.derivatives.adaptive import stencils
from downslope.derivatives.lines import Derivatives, Lines
from downslope.derivatives.precision import (
    DOUBLE,
    EXPLAINED,
    ROUNDING,
    SAFETY,
    SINGLE,
    common_grid,
    goal,
    looks_single,
)

# For each order: the first step is this multiple of the noise to this power, and at most this
# share of the scale. There truncation and rounding about balance for an ordinary function.
_FIRST_STEP = {1: (3, 1 / 5, 0.1), 2: (4, 1 / 7, 0.3)}
# For each order, the multiples of the first step to try next; a search takes what these leave.
_GROWTHS = {1: (16, 256, 4096), 2: (4, 32, 256)}
_SHRINKS = {1: (1, 32), 2: (4, 32)}
# A search costs ten times as much, so a batch settles for this multiple of the goal, or for the
# larger one once widening has stopped helping.
_SLACK, _LAST_SLACK = 5.0, 50.0
# A residual that rounding does not explain is a single sample of something unknown.
_UNEXPLAINED_MARGIN = 3
# A fit with a relative error below this is near enough to be mended by a narrower one.
_PROMISING = 1e-2
# Between these shares of the scale, a function that changes fast most often does so on the scale
# of x. Closer still to zero, it may be a tread of rounding, which only a search can tell.
_SMALL_X = (1e-5, 1 / 8)
# From this many outputs on, they are taken for one curve, like a model's residuals. Its tails
# need no more digits than the rest of their row and column.
_CURVE_OUTPUTS = 16
# Values that all lie on a grid this much finer than their changes were rounded to it.
_FINE_GRID = 1e-6


class BatchFits:
    """Fits at a few fixed multiples of each line's scale.

    Attributes:
        noise: For each output, the rounding of terms that cancel in it, as in data − model.
    """

    def __init__(self, lines: Lines, order: int, tolerance: Array) -> None:
        self.lines, self.order, self.tolerance = lines, order, tolerance
        self.precision: float | Array = lines.precision
        self.noise = np.zeros(lines.centre.shape[1])
        self._seeks_noise = lines.related

    def run(self) -> tuple[Derivatives, Array]:
        """Return the derivatives, and a mask of the entries that still need a search."""
        lines = self.lines
        # A sum of many terms has more rounding for each term's slope, so it takes a wider step.
        noise = lines.precision * (len(lines.origin) if lines.related else 1)
        factor, power, widest = _FIRST_STEP[self.order]
        shape = stencils.quick() if self.order == 1 else stencils.guarded()
        share = stencils.ladder_step(min(factor * noise**power, widest))
        best, clean = self._fit(np.arange(len(lines.origin)), shape, share * lines.scale)
        settled = self._is_accurate(best, slice(None)) | (best.steepness == 0)
        if not settled.all():
            settled |= self._is_negligible(best, best)
        if not settled.all():
            self._widen(best, clean & ~settled, settled, share)
            self._narrow(best, ~clean & ~settled, settled, share)
        return best, ~settled

    def _fit(self, index: Array, shape: stencils.Stencil, step: Array) -> tuple[Derivatives, Array]:
        """Fit at these steps; also say where rounding accounts for the residual."""
        lines, order = self.lines, self.order
        origin, centre = lines.origin[index], lines.centre[index]
        grid = np.spacing(np.abs(origin) + step) * (lines.storage / DOUBLE)
        spacing = stencils.node_spacing(step, grid)
        values = lines.sample(index, origin + np.multiply.outer(shape.nodes[1:], spacing))
        single = looks_single(values.reshape(-1, values.shape[2]))
        if single.any():
            self.precision = np.maximum(self.precision, SINGLE * single)
        changes = (values - centre).reshape(len(values), -1)
        rows = (shape.matrix[[order, *range(-shape.tail, 0)], 1:] @ changes).reshape(
            -1, *centre.shape
        )
        step = (spacing * stencils.SPAN)[:, None]
        variation = np.abs(changes).max(axis=0).reshape(centre.shape)
        moved = np.maximum(self.precision, lines.storage) * (np.abs(origin)[:, None] / step + 2)
        rounding = ROUNDING * (self.precision * np.abs(centre) + moved * variation)
        residual = np.abs(rows[1:]).max(axis=0)
        if self._seeks_noise and (residual > EXPLAINED * rounding).any():
            self.noise = self._cancelled_rounding(values, variation, residual, moved)
        self._seeks_noise = False
        rounding = np.maximum(rounding, self.noise)
        clean = residual <= EXPLAINED * rounding
        noise = np.where(clean, np.maximum(residual, rounding), _UNEXPLAINED_MARGIN * residual)
        to_derivative = 1 / step if order == 1 else 2 / step / step
        derivatives = Derivatives(
            rows[0] * to_derivative,
            noise * (SAFETY * shape.gains[order] * to_derivative),
            np.zeros(centre.shape, np.int8),
            step.repeat(centre.shape[1], axis=1),
            variation * to_derivative,
        )
        return derivatives, clean

    def _cancelled_rounding(
        self, values: Array, variation: Array, residual: Array, moved: Array
    ) -> Array:
        """The noise of each output, where large terms inside it account for the residuals.

        Such terms show in how much x moves the output, or in the grid on which its values lie.
        """
        variation = np.where(residual < _PROMISING * variation, variation, 0.0)
        terms = (moved * variation).sum(axis=0)
        grid = common_grid(values[:, variation.argmax(axis=0), np.arange(values.shape[2])])
        grid = np.where(grid < _FINE_GRID * variation.max(axis=0), grid, 0.0)
        expected = ROUNDING * np.maximum(terms, 2 * grid)
        seen = np.max(residual, axis=0, where=residual <= EXPLAINED * expected, initial=0.0)
        noise: Array = np.maximum(np.minimum(expected, _UNEXPLAINED_MARGIN * seen), ROUNDING * grid)
        return noise

    def _is_negligible(
        self, found: Derivatives, best: Derivatives, index: Any = slice(None)
    ) -> Array:
        """Where a curve's error is small beside both its row and its column of the Jacobian."""
        if best.value.shape[1] < _CURVE_OUTPUTS or not self.lines.related:
            return np.zeros(found.value.shape, bool)
        size = np.where(best.error < _PROMISING * np.abs(best.value), np.abs(best.value), 0.0)
        weight = self.lines.scale[:, None] ** self.order
        row = np.maximum((size * weight).max(axis=0), np.abs(self.lines.centre[0]))
        beside = np.minimum(size.max(axis=1, keepdims=True), row / weight)
        negligible: Array = found.error <= _SLACK * goal(self.precision, self.order) * beside[index]
        return negligible

    def _is_accurate(
        self, derivatives: Derivatives, index: Array | slice, slack: float = _SLACK
    ) -> Array:
        allowed = slack * goal(self.precision, self.order) * self._size(derivatives)
        accurate: Array = derivatives.error <= np.maximum(allowed, self.tolerance[index])
        return accurate & np.isfinite(derivatives.error)

    def _size(self, derivatives: Derivatives) -> Array:
        if self.order == 1:
            return derivatives.steepness
        # The steepness of a straight line says nothing about its curvature, unless that is zero.
        size = np.abs(derivatives.value)
        return np.where(size > derivatives.error, size, derivatives.steepness)

    def _widen(self, best: Derivatives, noisy: Array, settled: Array, share: float) -> None:
        """Widen the step for entries that are limited by rounding."""
        growing = noisy.copy()
        for growth in _GROWTHS[self.order]:
            index = np.flatnonzero(growing.any(axis=1))
            if not index.size:
                break
            step = growth * share * self.lines.scale[index]
            wider, clean = self._fit(index, stencils.guarded(), step)
            error = best.error[index]
            better = growing[index] & clean & (wider.error < error)
            better &= np.abs(wider.value - best.value[index]) <= wider.error + error
            best.adopt(index, wider, better)
            done = self._is_accurate(wider, index) | self._is_negligible(wider, best, index)
            if self.order == 1:
                done |= np.abs(wider.value) <= wider.error
            settled[index] |= better & done
            growing[index] = better & ~done
        if self.lines.related:
            # An entry that is tiny beside the others has as many digits as the function allows.
            weight = self.lines.scale[:, None] ** self.order
            largest = np.max(np.abs(best.value) * weight, axis=0, where=settled | noisy, initial=0)
            small = best.error * weight <= _SLACK * goal(self.precision, self.order) * largest
            settled |= noisy & ~growing & small
        settled |= noisy & ~growing & self._is_accurate(best, slice(None), slack=_LAST_SLACK)

    def _narrow(self, best: Derivatives, unresolved: Array, settled: Array, share: float) -> None:
        """Narrow the step, at a higher degree, for entries that change too fast."""
        size, scale = np.abs(self.lines.origin), self.lines.scale
        is_small = (size > _SMALL_X[0] * scale) & (size < _SMALL_X[1] * scale)
        hopeful = unresolved & (is_small[:, None] | (best.error < _PROMISING * best.steepness))
        scale = np.where(is_small, 4 * size, scale)
        for shrink in _SHRINKS[self.order]:
            index = np.flatnonzero(hopeful.any(axis=1))
            if not index.size:
                break
            narrower, _ = self._fit(index, stencils.guarded(), share / shrink * scale[index])
            done = self._is_accurate(narrower, index) & (narrower.steepness > 0)
            negligible = self._is_negligible(narrower, best, index) & ~settled[index]
            done = (hopeful[index] & done) | negligible
            best.adopt(index, narrower, done)
            settled[index] |= done
            hopeful[index] &= ~done & (narrower.error < _PROMISING * narrower.steepness)
