"""All that is said of one set of predictions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from downslope._checks import Array
from downslope.evaluation.scores.metrics import Scorecard
from downslope.evaluation.scores.verdict import Verdict, verdict
from downslope.evaluation.scores.wording import (
    NAMES,
    described,
    described_classes,
    described_far_targets,
    described_interval,
    described_threshold,
)


@dataclass(frozen=True, eq=False)
class Assessment:
    card: Scorecard
    trivial: Array  # the prediction of the baseline
    kind_of_rows: str = ""  # such as "held-out" or "later"
    intervals: Sequence[dict[str, float]] = ()  # from `interval_metrics`
    hard_labels: bool = False  # whether the predictions are labels, and so have no probabilities
    more_metrics: dict[str, float] = field(default_factory=dict)

    @cached_property
    def baseline(self) -> Scorecard:
        return self.card.guessing(self.trivial)

    @cached_property
    def metrics(self) -> dict[str, float]:
        hidden = ("cross_entropy", "roc_auc", "average_precision") if self.hard_labels else ()
        return {k: v for k, v in self.card.metrics.items() if k not in hidden} | self.more_metrics

    @cached_property
    def verdict(self) -> Verdict:
        return verdict(self.card, self.baseline, self.kind_of_rows)

    def lines(self, row_numbers: Array) -> Iterator[tuple[str, str]]:
        """Headings and sentences."""
        card = self.card
        if card.positive is not None and card.threshold is not None:
            label = card.labels[card.positive]
            yield "Threshold", f"{label!r} is predicted from a probability of {card.threshold:g}"
        for heading, text in described(self.metrics, self.baseline.metrics):
            if heading == NAMES["average_precision"] and card.positive is not None:
                text += f", for {card.labels[card.positive]!r}"
            yield heading, text
        yield from described_classes(card)
        rare = card.rare_class is not None and card.rare_class == card.positive
        if rare and card.threshold is None and not self.hard_labels and card.curve:
            yield "Threshold", described_threshold(card.curve)
        yield from (("Interval", described_interval(found)) for found in self.intervals)
        if not self.hard_labels:
            yield "Verdict", self.verdict.text
        if len(far := card.deciding_rows()):
            yield "Warning", described_far_targets(card, far, row_numbers)

    def figures(self) -> dict[str, Any]:
        """The same, as JSON data."""
        card = self.card
        figures: dict[str, Any] = {"metrics": self.metrics, "baseline": self.baseline.metrics}
        if card.labels:
            figures["by_class"] = dict(zip(card.labels, card.by_class, strict=True))
            figures["positive"] = None if card.positive is None else card.labels[card.positive]
        if self.intervals:
            figures["intervals"] = list(self.intervals)
        if not self.hard_labels:
            figures |= {"verdict": self.verdict.text, "against_baseline": self.verdict.standing}
        return figures
