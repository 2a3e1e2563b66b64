"""Update rules, schedules, `minimize` and the diagnosis of a run."""

from downslope.descent.minimization import minimize, scipy_method
from downslope.descent.schedules import CosineDecay, ExponentialDecay, OneCycle, StepDecay
from downslope.descent.starts import find_minima

__all__ = [
    "CosineDecay",
    "ExponentialDecay",
    "OneCycle",
    "StepDecay",
    "find_minima",
    "minimize",
    "scipy_method",
]
