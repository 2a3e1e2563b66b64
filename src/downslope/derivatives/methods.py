"""From a method's name to the derivatives of any number of lines."""

from dataclasses import replace
from typing import Literal, TypeAlias, get_args

import numpy as np

from downslope._checks import Array, InputError, one_of
from downslope.derivatives.adaptive.driver import adaptive
from downslope.derivatives.formulas import complex_step, complex_step_lines, differences
from downslope.derivatives.lines import Derivatives, Lines

Method: TypeAlias = Literal["adaptive", "central", "forward", "backward", "complex"]
_METHODS = get_args(Method)

# Lines are taken in groups of about this many entries, which bounds the working memory.
_GROUP = 1 << 14
# A first fit reaches a small share of the scale, so this scale keeps it within the caller's step.
_SCALE_PER_STEP = 16


def check_method(method: str, in_place: bool = False) -> None:
    one_of(method, "method", _METHODS)
    if in_place and method == "complex":
        raise InputError(
            'in_place=True cannot write the points of method="complex" into real arrays'
        )


def differentiate(
    lines: Lines,
    order: int,
    method: Method = "adaptive",
    step: Array | None = None,
    tolerance: Array | None = None,
) -> Derivatives:
    """Differentiate each output along each line. An error within `tolerance` is good enough."""
    count, outputs = lines.centre.shape
    tolerance = np.zeros(count) if tolerance is None else tolerance
    group = max(1, _GROUP // max(1, outputs))
    if count > group:
        derivatives = Derivatives.unknown((count, outputs))
        for start in range(0, count, group):
            index = np.arange(start, min(count, start + group))
            steps = None if step is None else step[index]
            found = differentiate(lines.select(index), order, method, steps, tolerance[index])
            derivatives.adopt(index, found, np.array(True))
        return derivatives
    if method == "complex":
        if order == 1:
            return complex_step(lines, step)
        return differentiate(complex_step_lines(lines, None), 1, "adaptive", step, tolerance)
    if method != "adaptive":
        return differences(lines, order, method, step)
    if step is not None:
        lower = np.maximum(lines.lower, lines.origin - step)
        upper = np.minimum(lines.upper, lines.origin + step)
        lines = replace(
            lines, lower=lower, upper=upper, scale=np.minimum(lines.scale, _SCALE_PER_STEP * step)
        )
    return adaptive(lines, order, tolerance)
