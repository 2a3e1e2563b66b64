"""From probabilities to decisions."""

from typing import NamedTuple

import numpy as np

from downslope._checks import Array, InputError
from downslope.data.names import listed
from downslope.data.spelling.words import class_positions
from downslope.data.targets import Target


def positive_class(target: Target, named: str | None, threshold: float | None) -> int | None:
    """The `named` class, or else the target's own positive one. The `threshold` must suit it."""
    labels, is_multilabel = target.labels, target.kind == "multilabel"
    positive = target.positive if named is None else class_positions([named], labels)[0]
    if positive == -1:
        known = f"the classes are {listed(labels)}" if labels else "the target holds numbers"
        raise InputError(f"`positive` names {named!r}, but {known}")
    if threshold is not None:
        if not 0 <= threshold <= 1:
            raise InputError(f"`threshold` must be a probability from 0 to 1, not {threshold}")
        if not labels:
            raise InputError("`threshold` is for classes, but this target holds numbers")
        if positive is None and not is_multilabel:
            raise InputError(
                f"there are {len(labels)} classes; name the one that `threshold` is for with"
                f" `positive`: {listed(labels)}"
            )
    return None if is_multilabel else positive


def decisions(
    chances: Array, positive: int | None, threshold: float | None, *, multilabel: bool = False
) -> Array:
    """The `positive` class from `threshold` up, and else the likeliest of the others."""
    if multilabel:
        return (chances > 0.5 if threshold is None else chances >= threshold).astype(np.int8)
    if threshold is None or positive is None:
        return np.asarray(chances.argmax(axis=1))
    others = np.where(np.arange(chances.shape[1]) == positive, -1, chances).argmax(axis=1)
    return np.where(chances[:, positive] >= threshold, positive, others)


class ThresholdCurve(NamedTuple):
    """What each threshold gives, from the highest down."""

    thresholds: Array
    precision: Array
    recall: Array
    flagged: Array  # the share of all rows

    @classmethod
    def of(cls, truth: Array, chances: Array) -> "ThresholdCurve":
        """Some rows must be true."""
        from sklearn.metrics import precision_recall_curve

        precision, recall, thresholds = precision_recall_curve(truth, chances)
        flagged = 1 - np.searchsorted(np.sort(chances), thresholds) / len(chances)
        return cls(thresholds[::-1], precision[-2::-1], recall[-2::-1], flagged[::-1])

    def flagging(self, share: float) -> int:
        """The place whose threshold flags nearest to this share of the rows."""
        return int(abs(self.flagged - share).argmin())

    def best_f1(self) -> int:
        return int((self.precision * self.recall / (self.precision + self.recall + 1e-12)).argmax())
