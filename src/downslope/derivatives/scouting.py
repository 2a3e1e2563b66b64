"""A first guess at a function's own scale, from as few as two values."""

import math

from downslope.derivatives.line import Line, Sampling
from downslope.derivatives.stencils import rung


def scout(line: Line) -> Sampling[tuple[float, int]]:
    """Return a step for the first fit, and the side to sample (0 for both).

    Pairs of points move in until one lies on a nearly straight piece of the function. Slope over
    curvature is then the distance to the nearest pole, peak or turn. A bad guess costs only time.
    """
    step = line.scout_step
    bends: list[float] = []
    while True:
        points = line.place([step, -step])
        above, below = yield from line.changes(points)
        if math.isfinite(above + below):
            line.witnesses = [(points[0] - line.origin, above), (points[1] - line.origin, below)]
            rise, bend = abs(above - below) / 2, abs(above + below)
            bends.append(bend / step / step)
            reach = _reach(line, step, rise, bend)
            if reach > 8 * step:
                return _step_for(line, reach, rise / step * reach), 0
            if len(bends) > 1 and abs(bends[-1] - bends[-2]) < 0.1 * bends[-1]:
                return _step_for(line, line.scale, math.inf), 0  # The tip of a parabola.
            if len(bends) == 3 or step <= line.finest:
                return 1e3 * step, 0
        elif step <= line.finest or line.room == 0:
            side = 1 if math.isfinite(above) or line.origin == line.lower else -1
            return _step_for(line, line.scale, math.inf), side
        step = rung(_closer(line, step)) if step > 1e3 * line.finest else line.finest


def _closer(line: Line, step: float) -> float:
    if line.room < step:
        return max(line.room * 1e-3, line.finest)
    # A huge argument says little about the scale, which is often still near 1.
    return max(min(line.narrower(step), 1e-4), min(line.narrower(step), 8 * line.finest))


def _reach(line: Line, step: float, rise: float, bend: float) -> float:
    """The distance over which the slope changes by about its own size."""
    height = abs(line.centre)
    if rise == 0 and bend == 0:
        return line.scale
    # Where the curvature happens to vanish, the distance to a zero is the better guide.
    limit = max(line.scale, step * height / rise) if rise else line.scale
    if bend <= 4 * line.precision * height or bend == 0:
        return min(limit, 1e3 * line.scale) if rise < 1e-9 * height else min(limit, 1e9 * step)
    reach = step * (rise / bend)
    turn = step * math.sqrt(height / bend)
    if reach < 1e-2 * line.scale < turn < 1e2 * line.scale:
        return min(turn, line.scale)  # Close to an extremum of an ordinary function.
    return min(reach, limit)


def _step_for(line: Line, reach: float, change: float) -> float:
    """The step at which the seventh-degree term sinks into the rounding."""
    relative = line.precision * max(1.0, abs(line.centre) / change if change else 1.0)
    share: float = (2 if line.order == 1 else 4) * min(relative, 1e-7) ** (1 / 7)
    return min(reach * share, 1e300)
