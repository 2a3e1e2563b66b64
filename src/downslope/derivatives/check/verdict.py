"""The outcome of a gradient check, and the words that explain it."""

from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from downslope._checks import Array
from downslope.derivatives.calling.layout import PointBlock, PointLayout

Verdict: TypeAlias = Literal["ok", "wrong", "kink", "inconclusive"]

# A gradient may differ from a measurement by this many times the measurement's error.
ERROR_MARGIN = 3
# A slip of 0.1% must be caught, so no tolerance may pass this share, which leaves a margin.
SMALLEST_SLIP = 3e-4
ROWS = 5  # in a report
# A factor is named if it is known to the first share, and is whole if it is so to the second.
_SHARP_FACTOR, _WHOLE_FACTOR = 1e-3, 1e-4
_NEAR_ONE = 1.05  # a factor below this reads better as a percentage


class Entry(NamedTuple):
    """One entry of the gradient, as given and as measured."""

    name: str
    position: tuple[int, ...]
    given: float
    numerical: float
    tolerance: float
    verdict: Verdict

    @property
    def label(self) -> str:
        return f"{self.name}{list(self.position)}" if self.position else self.name


@dataclass(frozen=True, repr=False)
class GradientCheck:
    """What `check_gradient` found. It is true if the gradient is right; print it for a report.

    Attributes:
        verdict: "ok", "wrong", "kink" (f has no gradient at x) or "inconclusive" (f is too
            noisy to tell).
        message: The verdict in a sentence, with the likely slip if one was recognised.
        worst: The measured entries that are furthest from agreeing, worst first.
        evaluations: The number of points at which f was evaluated.
        digits: If "ok", how many digits agree, relative to the gradient as a whole.
    """

    verdict: Verdict
    message: str
    worst: tuple[Entry, ...]
    evaluations: int
    digits: int | None = None

    @property
    def ok(self) -> bool:
        return self.verdict == "ok"

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        lines = [f"{self.verdict}: {self.message}"]
        faults = [entry for entry in self.worst if entry.verdict != "ok"]
        if faults:
            width = max(5, *(len(entry.label) for entry in faults))
            lines.append(f"  {'entry':{width}} {'given':>16} {'numerical':>16} {'tolerance':>10}")
            lines += [
                f"  {entry.label:{width}} {entry.given:16.9g} {entry.numerical:16.9g}"
                f" {entry.tolerance:10.1e}  {entry.verdict}"
                for entry in faults
            ]
        return "\n".join(lines)


class Comparison(NamedTuple):
    """Entries of the gradient, by their flat `index`, with a verdict on each."""

    index: Array  # type: ignore[assignment]
    given: Array
    numerical: Array
    tolerance: Array
    verdicts: Array

    def worst(self, layout: PointLayout) -> tuple[Entry, ...]:
        excess = np.nan_to_num(np.abs(self.given - self.numerical) / self.tolerance)
        excess[~np.isfinite(self.given)] = np.inf
        ranked = np.lexsort((-excess, self.verdicts == "ok", self.verdicts != "wrong"))[:ROWS]
        rows = zip(*(column[ranked].tolist() for column in self), strict=True)
        return tuple(
            Entry(layout.block_of(index).name, layout.locate(index)[1], *rest)
            for index, *rest in rows
        )

    def select(self, chosen: Array) -> "Comparison":
        return Comparison(*(column[chosen] for column in self))

    def matches(self, proposal: Array, slack: float | Array = 0.0) -> bool:
        return bool((np.abs(proposal - self.numerical) <= self.tolerance + slack).all())


def explain_fault(comparison: Comparison, layout: PointLayout, gradient: Array) -> str:
    """Name the arrays with wrong entries, and the usual slips that would account for them."""
    judged = comparison.select(np.isin(comparison.verdicts, ("ok", "wrong")))
    slips: dict[str, list[str]] = {}
    for block in layout.blocks:
        inside = judged.select((judged.index >= block.start) & (judged.index < block.stop))
        if (inside.verdicts == "wrong").any():
            slips.setdefault(_slip(inside, block, gradient), []).append(block.name)
    return "; ".join(
        f"the gradient for {', '.join(names)} {slip}" if layout.is_dict else f"the gradient {slip}"
        for slip, names in slips.items()
    )


def _slip(entries: Comparison, block: PointBlock, gradient: Array) -> str:
    if not np.isfinite(entries.given).all():
        return "holds NaN or infinity"
    if entries.matches(-entries.given):
        return "has its sign flipped"
    whole = gradient[block.start : block.stop].reshape(block.shape)
    if not whole.any():
        return "is zero where f has a slope; is a term missing?"
    if whole.ndim > 1:
        for turned in (whole.T, whole.swapaxes(-1, -2)):
            if entries.matches(turned.ravel()[entries.index - block.start]):
                return "is transposed"
    wrong = np.flatnonzero(entries.verdicts == "wrong")
    sharpest = wrong[np.argmax(np.abs(entries.numerical[wrong]) / entries.tolerance[wrong])]
    factor = entries.given[sharpest] / entries.numerical[sharpest]
    doubt = entries.tolerance[sharpest] / abs(entries.numerical[sharpest])
    if (
        (len(wrong) > 1 or whole.size == 1)
        and doubt < _SHARP_FACTOR
        and entries.matches(entries.given / factor, doubt * np.abs(entries.numerical))
    ):
        return _describe_factor(factor)
    return (
        f"differs from the numerical one in {len(wrong)} of {len(entries.index)} entries measured"
    )


def _describe_factor(factor: float) -> str:
    sign = "has its sign flipped and " if factor < 0 else ""
    size, direction = (abs(factor), "large") if abs(factor) > 1 else (1 / abs(factor), "small")
    if size < _NEAR_ONE:
        text = f"{sign}is too {direction} by {100 * (size - 1):.2g}% throughout"
        return f"{text} (n − 1 for n, or an eps in f that matters at this x?)"
    text = f"{sign}is too {direction} by a constant factor of {size:.6g}"
    if size > 1.5 and abs(size - round(size)) < _WHOLE_FACTOR * size:
        cause = "the ½ of a square, or " if round(size) == 2 else ""
        return f"{text} ({cause}a sum mixed up with a mean over a batch of {round(size)}?)"
    return text
