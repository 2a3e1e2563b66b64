"""Update rules, schedules, `minimize` and the diagnosis of a run."""

from importlib import import_module
from typing import TYPE_CHECKING

from downslope.descent.schedules import CosineDecay, ExponentialDecay, OneCycle, StepDecay

_MODULES = {"minimize": "minimization", "scipy_method": "minimization", "find_minima": "starts"}

if TYPE_CHECKING:
    from downslope.descent.minimization import minimize, scipy_method
    from downslope.descent.starts import find_minima
else:

    def __getattr__(name: str) -> object:
        # A network needs only the rules, and the minimiser is a sixth of a prediction's imports.
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


__all__ = [
    "CosineDecay",
    "ExponentialDecay",
    "OneCycle",
    "StepDecay",
    "find_minima",
    "minimize",
    "scipy_method",
]
