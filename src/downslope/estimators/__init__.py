"""Networks with every choice made for you, behind scikit-learn's interface."""

from importlib import import_module
from typing import TYPE_CHECKING

from downslope.estimators.ensemble.jobs import DivergedError
from downslope.estimators.files import load

_MODULES = {"MLPClassifier": "mlp", "MLPRegressor": "mlp", "ImageClassifier": "images"}

if TYPE_CHECKING:
    from downslope.estimators.images import ImageClassifier
    from downslope.estimators.mlp import MLPClassifier, MLPRegressor
else:

    def __getattr__(name: str) -> object:
        # Importing scikit-learn takes longer than loading a model and predicting with it.
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


__all__ = ["DivergedError", "ImageClassifier", "MLPClassifier", "MLPRegressor", "load"]
