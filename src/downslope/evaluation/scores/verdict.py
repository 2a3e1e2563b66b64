"""Whether a model is of any use, in a few sentences."""

import math
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from downslope._checks import Array
from downslope.evaluation.scores.metrics import Scorecard
from downslope.evaluation.scores.thresholds import ThresholdCurve
from downslope.evaluation.scores.wording import number

Standing: TypeAlias = Literal["better", "unclear", "worse"]

_FEW_ROWS = 30  # A score on fewer is called rough.
_FEW_RARE_ROWS = 20  # So is a ranking with fewer of the rare class.
_STANDARD_ERRORS = 2
_LEAST_GAIN = 0.01  # as a share of the baseline's loss
_PLAIN_GAIN = 0.5  # One outlier can make even this much look like noise.
_TOP = 0.1  # the share of the rows that someone might go through
_CONCLUSIONS = {
    "better": "",
    "unclear": " That is not clearly better than guessing.",
    "worse": " That is worse than guessing; do not use this model.",
}


class Verdict(NamedTuple):
    standing: Standing  # against the baseline
    text: str


def verdict(card: Scorecard, baseline: Scorecard, kind_of_rows: str = "") -> Verdict:
    """`kind_of_rows` is a word such as "held-out" or "later"."""
    rows = f"{len(card.y):,} {kind_of_rows}".rstrip() + (" rows" if len(card.y) > 1 else " row")
    standing = _standing(card.losses, baseline.losses)
    if card.rare_class is not None:
        return _on_ranking(card, card.rare_class, rows, standing)
    if card.labels and not card.is_multilabel and not np.ptp(card.y):
        text = f"The {rows} hold no class but {card.labels[card.y[0]]!r}, so it cannot be judged."
        return Verdict("unclear", text)
    if card.labels:
        right, trivial = (int(np.count_nonzero(c.predicted == c.y)) for c in (card, baseline))
        rows = f"{card.y.size:,} labels in {rows}" if card.is_multilabel else rows
        text = f"It gets {right:,} of {rows} right; the commonest class would get {trivial:,}."
        if standing == "better" and right <= trivial:
            text += " Its probabilities are still better than the class shares."
    else:
        own, mean = card.metrics, baseline.metrics
        text = (
            f"On {rows} it is off by {number(own['mae'])} on average, and on half of them by under"
            f" {number(own['median_absolute_error'])}; always guessing the mean is off by"
            f" {number(mean['mae'])}."
        )
        if standing == "better" and own["r2"] < 0:
            standing = "unclear"  # It has the level of these rows, and nothing of how they differ.
            text += " It does not follow the differences between these rows."
    rough = " So few rows make this a rough figure." * (len(card.y) < _FEW_ROWS)
    return Verdict(standing, text + _CONCLUSIONS[standing] + rough)


def _standing(losses: Array, trivial: Array) -> Standing:
    """By the gain in each row's loss, against its standard error."""
    known = np.isfinite(trivial)  # A class that training lacked says nothing of either.
    if not np.isfinite(losses[known]).all():
        return "worse"
    if not known.any():
        return "unclear"
    gains, level = trivial[known] - losses[known], trivial[known].mean()
    noise = _STANDARD_ERRORS * gains.std() / math.sqrt(len(gains))
    if abs(gains.mean()) <= np.clip(noise, _LEAST_GAIN * level, _PLAIN_GAIN * level):
        return "unclear"
    return "better" if gains.mean() > 0 else "worse"


def _on_ranking(card: Scorecard, rare: int, rows: str, of_probabilities: Standing) -> Verdict:
    truth, label, auc = card.truth_of(rare), card.labels[rare], card.metrics["roc_auc"]
    count, curve = int(truth.sum()), ThresholdCurve.of(truth, card.values[:, rare])
    # The spread of the AUC of a random order (Mann and Whitney).
    noise = _STANDARD_ERRORS * math.sqrt((len(truth) + 1) / (12 * count * (len(truth) - count)))
    standing: Standing = "better" if auc > 0.5 else "worse"
    standing = standing if abs(auc - 0.5) > max(noise, _LEAST_GAIN) else "unclear"
    top = curve.flagging(_TOP)
    text = (
        f"Only {count:,} of {rows} are {label!r}, so it is judged on how it ranks them. The"
        f" {curve.flagged[top]:.0%} of rows that it ranks highest hold {curve.recall[top]:.0%} of"
        f" them (AUC {auc:.2f}; guessing gives 0.50).{_CONCLUSIONS[standing]}"
    )
    if standing == "better" and of_probabilities == "worse":
        text += " Use its order only: its probabilities are worse than the class shares."
    rough = f" So few {label!r} rows make this a rough figure." * (count < _FEW_RARE_ROWS)
    return Verdict(standing, text + rough)
