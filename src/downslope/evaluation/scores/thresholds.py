"""From probabilities to decisions."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from downslope._checks import Array, InputError
from downslope.data.names import listed
from downslope.data.spelling.words import TRUTH, class_positions

_CLEARLY_RARER = 0.35  # Nearer to a half, another sample could make the other class the rarer.


def positive_class(
    labels: Sequence[str], shares: Sequence[float] | Array = (), named: str | None = None
) -> int | None:
    """The class that is looked for: the `named` one, or of two, the yes, the rare or the later."""
    if named is not None:
        if (position := class_positions([named], labels)[0]) < 0:
            known = f"the classes are {listed(labels)}" if labels else "the target holds numbers"
            raise InputError(f"`positive` names {named!r}, but {known}")
        return position
    if len(labels) != 2:
        return None
    answers = [TRUTH.get(label.lower().lstrip("+")) for label in labels]
    if True in answers and (False in answers or "-1" in labels):
        return answers.index(True)
    return 0 if len(shares) == 2 and shares[0] < _CLEARLY_RARER else 1


def check_threshold(
    threshold: float | None, labels: Sequence[str], positive: int | None, multilabel: bool
) -> None:
    if threshold is None:
        return
    if not 0 <= threshold <= 1:
        raise InputError(f"`threshold` must be a probability from 0 to 1, not {threshold}")
    if not labels:
        raise InputError("`threshold` is for classes, but this target holds numbers")
    if positive is None and not multilabel:
        raise InputError(
            f"there are {len(labels)} classes; name the one that `threshold` is for with"
            f" `positive`: {listed(labels)}"
        )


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
