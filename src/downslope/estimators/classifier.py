"""What the classifiers of tables and of images share."""

from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin

from downslope._checks import Array
from downslope.data.targets import TargetValues
from downslope.estimators.base import Auto, NetworkEstimator
from downslope.estimators.labels import class_targets


@dataclass(eq=False, repr=False, kw_only=True)
class NetworkClassifier(ClassifierMixin, NetworkEstimator):  # type: ignore[misc]
    class_weight: dict[Any, float] | Literal["balanced"] | None = None
    label_smoothing: float | Auto = "auto"
    soft_labels: bool = False
    calibrate: bool = True

    def _checked_y(self, y: object) -> TargetValues:
        return class_targets(y, self.soft_labels)

    def partial_fit(
        self,
        X: object,
        y: ArrayLike,
        classes: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """One more epoch, on these rows. Name the `classes` if the first rows may lack some."""
        return self._partial_fit(X, y, sample_weight, classes)

    def predict_proba(self, X: object) -> Array:
        """Calibrated probabilities, one column for each of `classes_`."""
        return self._fitted().predict_proba(X, self.threads)

    def predict_log_proba(self, X: object) -> Array:
        with np.errstate(divide="ignore"):
            logarithms: Array = np.log(self.predict_proba(X))
        return logarithms

    def score(self, X: object, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The accuracy. With soft labels, the likeliest class counts as the true one."""
        return float(
            super().score(X, np.argmax(y, axis=1) if self.soft_labels else y, sample_weight)
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label, tags.target_tags.multi_output = True, False
        return tags
