"""Update rules, schedules, `minimize` and the diagnosis of a run."""

from downslope.descent.rules import SGD, Adam
from downslope.descent.schedules import CosineDecay, ExponentialDecay, OneCycle, StepDecay

__all__ = ["SGD", "Adam", "CosineDecay", "ExponentialDecay", "OneCycle", "StepDecay"]
