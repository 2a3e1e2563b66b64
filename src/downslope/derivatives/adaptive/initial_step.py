"""A first guess at a function's own scale, from as few as two values."""

import math

from downslope.derivatives.adaptive.sampler import LineSampler, Sampling
from downslope.derivatives.adaptive.stencils import LARGEST_STEP, TAIL_DEGREE, ladder_step

# A pair lies on a nearly straight piece if the slope holds for this many steps.
_STRAIGHT = 8
# Two second differences that agree this well have found a parabola.
_SAME_CURVATURE = 0.1
# After this many curved pairs, the narrowing takes over, from this multiple of the last step.
_MOST_PAIRS, _STRIDE = 3, 1e3
# The second pair is no wider than this, which resolves a function whose scale is near 1.
_UNIT_SCALE_STEP = 1e-4
# A rise below this share of the value has too few digits to extrapolate from.
_FAINT = 1e-9
# Lengths within this factor of the line's scale are ordinary.
_ORDINARY = 1e2
# Relative rounding beyond this would ask for a step as wide as the function's own scale.
_COARSEST = 1e-7


def initial_step(line: LineSampler) -> Sampling[tuple[float, int]]:
    """Return a step for the first fit, and the side to sample (0 for both).

    Pairs of points move in until one lies on a nearly straight piece of the function. Slope over
    curvature is then the distance to the nearest pole, peak or turn. A bad guess costs only time.
    """
    step = line.pilot_step
    curvatures: list[float] = []
    while True:
        points = line.place([step, -step])
        above, below = yield from line.changes(points)
        if math.isfinite(above + below):
            line.check_points = [(points[0] - line.origin, above), (points[1] - line.origin, below)]
            rise, second_difference = abs(above - below) / 2, abs(above + below)
            curvatures.append(second_difference / step / step)
            reach = _reach(line, step, rise, second_difference)
            if reach > _STRAIGHT * step:
                return _step_for(line, reach, rise / step * reach), 0
            if (
                len(curvatures) > 1
                and abs(curvatures[-1] - curvatures[-2]) < _SAME_CURVATURE * curvatures[-1]
            ):
                return _step_for(line, line.scale, math.inf), 0  # The tip of a parabola.
            if len(curvatures) == _MOST_PAIRS or step <= line.finest:
                return _STRIDE * step, 0
        elif step <= line.finest or line.room == 0:
            side = 1 if math.isfinite(above) or line.origin == line.lower else -1
            return _step_for(line, line.scale, math.inf), side
        step = ladder_step(_closer(line, step)) if step > _STRIDE * line.finest else line.finest


def _closer(line: LineSampler, step: float) -> float:
    if line.room < step:
        return max(line.room / _STRIDE, line.finest)
    # A huge argument says little about the scale, which is often still near 1.
    return max(
        min(line.narrower(step), _UNIT_SCALE_STEP), min(line.narrower(step), 8 * line.finest)
    )


def _reach(line: LineSampler, step: float, rise: float, second_difference: float) -> float:
    """The distance over which the slope changes by about its own size."""
    height = abs(line.centre)
    if rise == 0 and second_difference == 0:
        return line.scale
    # Where the curvature happens to vanish, the distance to a zero is the better guide.
    limit = max(line.scale, step * height / rise) if rise else line.scale
    if second_difference <= 4 * line.precision * height or second_difference == 0:
        return min(limit, _STRIDE * line.scale if rise < _FAINT * height else step / _FAINT)
    reach = step * (rise / second_difference)
    turn = step * math.sqrt(height / second_difference)
    if reach < line.scale / _ORDINARY < turn < _ORDINARY * line.scale:
        return min(turn, line.scale)  # Close to an extremum of an ordinary function.
    return min(reach, limit)


def _step_for(line: LineSampler, reach: float, change: float) -> float:
    """The step at which the seventh-degree term sinks into the rounding."""
    relative = line.precision * max(1.0, abs(line.centre) / change if change else 1.0)
    share: float = (2 if line.order == 1 else 4) * min(relative, _COARSEST) ** (1 / TAIL_DEGREE)
    return min(reach * share, LARGEST_STEP)
