"""Settling the plainly smooth entries of many lines with array arithmetic."""

import numpy as np

from downslope._checks import Array
from downslope.derivatives import stencils
from downslope.derivatives.lines import Lines, Slopes
from downslope.derivatives.precision import (
    DOUBLE,
    EXPLAINED,
    ROUNDING,
    SAFETY,
    SINGLE,
    goal,
    looks_single,
)


class Sweeps:
    """Fits at a few fixed multiples of each line's scale."""

    def __init__(self, lines: Lines, order: int, tolerance: Array) -> None:
        self.lines, self.order, self.tolerance = lines, order, tolerance
        self.precision: float | Array = lines.precision

    def run(self) -> tuple[Slopes, Array]:
        """Return the slopes, and a mask of the entries that still need a search."""
        lines = self.lines
        # A sum of many terms has more rounding for each term's slope, so it takes a wider step.
        noise = lines.precision * (len(lines.origin) if lines.related else 1)
        if self.order == 1:
            shape, share = stencils.quick(), min(3 * noise ** (1 / 5), 0.1)
        else:
            shape, share = stencils.watchful(), min(4 * noise ** (1 / 7), 0.3)
        share = stencils.rung(share)
        best, clean = self._sweep(np.arange(len(lines.origin)), shape, share * lines.scale)
        settled = self._is_accurate(best, slice(None)) | (best.steepness == 0)
        if not settled.all():
            self._widen(best, clean & ~settled, settled, share)
            self._narrow(best, ~clean & ~settled, settled, share)
        return best, ~settled

    def _sweep(self, index: Array, shape: stencils.Stencil, step: Array) -> tuple[Slopes, Array]:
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
        clean = residual <= EXPLAINED * rounding
        # A residual that rounding does not explain is a single sample of something unknown.
        noise = np.where(clean, np.maximum(residual, rounding), 3 * residual)
        to_derivative = 1 / step if order == 1 else 2 / step / step
        slopes = Slopes(
            rows[0] * to_derivative,
            noise * (SAFETY * shape.gains[order] * to_derivative),
            np.zeros(centre.shape, np.int8),
            step.repeat(centre.shape[1], axis=1),
            variation * to_derivative,
        )
        return slopes, clean

    def _is_accurate(self, slopes: Slopes, index: Array | slice, slack: float = 5.0) -> Array:
        allowed = slack * goal(self.precision, self.order) * self._size(slopes)
        accurate: Array = slopes.error <= np.maximum(allowed, self.tolerance[index])
        return accurate & np.isfinite(slopes.error)

    def _size(self, slopes: Slopes) -> Array:
        if self.order == 1:
            return slopes.steepness
        # The steepness of a straight line says nothing about its curvature, unless that is zero.
        size = np.abs(slopes.value)
        return np.where(size > slopes.error, size, slopes.steepness)

    def _widen(self, best: Slopes, noisy: Array, settled: Array, share: float) -> None:
        """Widen the step for entries that are limited by rounding."""
        growing = noisy.copy()
        for growth in (16, 256, 4096) if self.order == 1 else (4, 32, 256):
            index = np.flatnonzero(growing.any(axis=1))
            if not index.size:
                break
            step = growth * share * self.lines.scale[index]
            wider, clean = self._sweep(index, stencils.watchful(), step)
            error = best.error[index]
            better = growing[index] & clean & (wider.error < error)
            better &= np.abs(wider.value - best.value[index]) <= wider.error + error
            best.adopt(index, wider, better)
            done = self._is_accurate(wider, index)
            if self.order == 1:
                done |= np.abs(wider.value) <= wider.error
            settled[index] |= better & done
            growing[index] = better & ~done
        if self.lines.related:
            # An entry that is tiny beside the others has as many digits as the function allows.
            weight = self.lines.scale[:, None] ** self.order
            largest = np.max(np.abs(best.value) * weight, axis=0, where=settled | noisy, initial=0)
            small = best.error * weight <= 5 * goal(self.precision, self.order) * largest
            settled |= noisy & ~growing & small
        settled |= noisy & ~growing & self._is_accurate(best, slice(None), slack=50)

    def _narrow(self, best: Slopes, unresolved: Array, settled: Array, share: float) -> None:
        """Narrow the step, at a higher degree, for entries that change too fast."""
        size, scale = np.abs(self.lines.origin), self.lines.scale
        # Close to zero, a function that changes fast most often does so on the scale of x. Much
        # closer still, it may be a tread of rounding, which only a search can tell.
        is_small = (size < scale / 8) & (size > 1e-5 * scale)
        hopeful = unresolved & (is_small[:, None] | (best.error < 1e-2 * best.steepness))
        scale = np.where(is_small, 4 * size, scale)
        for shrink in (1, 32) if self.order == 1 else (4, 32):
            index = np.flatnonzero(hopeful.any(axis=1))
            if not index.size:
                break
            narrower, _ = self._sweep(index, stencils.watchful(), share / shrink * scale[index])
            done = hopeful[index] & self._is_accurate(narrower, index) & (narrower.steepness > 0)
            best.adopt(index, narrower, done)
            settled[index] |= done
            hopeful[index] &= ~done & (narrower.error < 1e-2 * narrower.steepness)
