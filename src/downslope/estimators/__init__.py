"""Networks with every choice made for you, behind scikit-learn's interface."""

from typing import TYPE_CHECKING

from downslope.estimators.ensemble.members import DivergedError
from downslope.estimators.files import load

if TYPE_CHECKING:
    from downslope.estimators.mlp import MLPClassifier, MLPRegressor
else:

    def __getattr__(name: str) -> object:
        # Importing scikit-learn takes longer than loading a model and predicting with it.
        if name not in ("MLPClassifier", "MLPRegressor"):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from downslope.estimators import mlp

        return getattr(mlp, name)


__all__ = ["DivergedError", "MLPClassifier", "MLPRegressor", "load"]
